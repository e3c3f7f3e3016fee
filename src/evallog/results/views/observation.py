"""An observation as blocks."""

from collections.abc import Callable, Iterator

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.wording import UNDEFINED, amount, metric_name, percent, quoted, rate
from evallog.results import Observation
from evallog.results.shapes import Rate
from evallog.results.views.breaches import breach_text

_OBSERVED: dict[Callable[[float | None], str], tuple[Rate, ...]] = {
    amount: ("alerts", "alerts_per_day"),
    percent: ("alert_rate", "prevalence"),
    rate: ("fbeta", "precision", "recall", "accuracy"),
}


def observation_blocks(seen: Observation) -> Iterator[Block]:
    yield Heading(f"Observed for run {seen.run} ({seen.model})")
    if seen.minority_class is not None:
        yield Text(f"For the rarest class, {quoted(seen.minority_class)}, against the rest.")
    rows = [
        [metric_name(name, seen.beta), form(seen.expected[name]), form(seen.observed[name])]
        for form, names in _OBSERVED.items()
        for name in names
        if seen.observed[name] is not None
    ]
    yield Grid(["", "expected", "observed"], rows)
    if seen.change:
        header = ["change in", "from class ratio", "from recall", "from false alarms", "total"]
        rows = [
            [metric_name(name, seen.beta), *map(_signed, parts.values())]
            for name, parts in seen.change.items()
        ]
        yield Grid(header, rows)
    yield from _misses(seen)
    for breach in seen.floors_breached:
        cause = "more than chance explains" if breach["clear"] else "which chance may explain"
        told = breach_text(breach, seen.minority_class is not None)
        yield Text(f"Floor breached: {told}, {cause}.", "warning" if breach["clear"] else "")
    if seen.recall_lost:
        yield Text("Recall has fallen by more than chance explains.", "warning")
    for each in seen.classes_lost[:10]:
        yield Text(
            f"The recall of {quoted(each['class'])} has fallen from {rate(each['expected'])} to "
            f"{rate(each['observed'])}, more than chance explains.",
            "warning",
        )
    if seen.precision_lost:
        yield Text("Precision has fallen by more than chance explains.", "warning")
    if seen.alert_rate_left:
        yield Text("The alert rate has left the range that was expected.", "warning")


def _misses(seen: Observation) -> Iterator[Block]:
    if estimate := seen.missed_estimate:
        value, (low, high) = estimate["value"], map(amount, estimate["interval"])
        source = "the batch's alert rate"
        if seen.audited:
            source = f"{amount(seen.audit_found)} found among {amount(seen.audited)} audited"
        told = f"Missed positives: about {amount(value)} [{low}, {high}], from {source}."
        if seen.audited and seen.confirmed and value:
            told += f" That puts recall near {rate(seen.confirmed / (seen.confirmed + value))}."
        yield Text(told)
    if seen.missed_note:
        yield Text(seen.missed_note, "quiet")


def _signed(change: float | None) -> str:
    # Adding 0 turns -0.0 into 0.0.
    return UNDEFINED if change is None else f"{round(change, 3) + 0:+.3f}"
