"""Shows an observation: what a run did in service, beside what was expected of the run."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.wording import (
    UNDEFINED,
    amount,
    listed,
    metric_name,
    percent,
    quoted,
    rate,
)
from evallog.results import Observation
from evallog.results.shapes import Rate
from evallog.results.views.breaches import breach_text
from evallog.results.views.incidents import main_figures

# The quantities in the order in which they are shown, each with the function that formats it.
_QUANTITIES: dict[Rate, Callable[[float | None], str]] = {
    "alerts": amount,
    "alerts_per_day": amount,
    "alert_rate": percent,
    "prevalence": percent,
    "fbeta": rate,
    "precision": rate,
    "recall": rate,
    "accuracy": rate,
    "savings": rate,
    "amount_recall": rate,
    "expected_cost": rate,
}
# A judgement of how many warnings about single classes are still read.
_MOST_CLASSES = 10
_BY_INCIDENT = "By incidents and alarms, as the run's plan says."
_COUNTS_BY_INCIDENT = (
    "The alerts are taken as alarms, and each confirmed or missed one as an incident of its own."
)


def observation_blocks(observation: Observation) -> Iterator[Block]:
    yield Heading(f"Observed for run {observation.run} ({observation.model})")
    yield from observation_body(observation)


def only_label(observation: Observation) -> str | None:
    """Return the label's name if an observation is of just one label of a multi-label model."""
    labels = list(observation.by_label or ())
    return labels[0] if len(labels) == 1 else None


def observation_body(observation: Observation) -> Iterator[Block]:
    """Yield the display of how a model did in service, without a heading, any warnings first."""
    if label := only_label(observation):
        yield Text(f"For the label {quoted(label)} alone.")
        observation = (observation.by_label or {})[label]
    if observation.minority_class is not None:
        yield Text(f"For the rarest class, {quoted(observation.minority_class)}, against the rest.")
    yield from _outcome(observation)
    expected, observed, beta = observation.expected, observation.observed, observation.beta
    titles = {name: metric_name(name, beta) for name in _QUANTITIES}
    if any(part.beta != beta for part in (observation.by_label or {}).values()):
        titles["fbeta"] = "F-beta"
    if observation.unit == "incident":
        yield Text(_BY_INCIDENT if observation.batch else f"{_BY_INCIDENT} {_COUNTS_BY_INCIDENT}")
        titles |= {"alerts": "alarms", "alerts_per_day": "alarms a day", "alert_rate": "alarm rate"}
    rows = [
        [titles[name], formatted(expected[name]), formatted(observed[name])]
        for name, formatted in _QUANTITIES.items()
        if observed[name] is not None
    ]
    yield Grid(["", "expected", "observed"], rows)
    if observation.by_label:
        yield from _labels(observation.by_label)
        return
    if observation.incidents:
        figures = main_figures(observation.incidents)
        cells = [f"{value} {interval}".rstrip() for _, value, interval in figures]
        yield Grid([name for name, _, _ in figures], [cells], range(len(cells)))
    if observation.change:
        header = ["change in", "from class ratio", "from recall", "from false alarms", "total"]
        rows = [
            [metric_name(name, beta), *map(_signed, by_cause.values())]
            for name, by_cause in observation.change.items()
        ]
        yield Grid(header, rows)
    yield from _misses(observation)


def _outcome(observation: Observation) -> list[Text]:
    """Return the warnings about a period in service, or a sentence that says there are none."""
    if observation.by_label:
        warnings = list(_label_warnings(observation.by_label))
    else:
        found = list(_warnings(observation))
        warnings = [_as_one(found)] if found else []
    return warnings or [Text("These figures raise no warning.", "strong")]


def _as_one(warnings: Sequence[Text]) -> Text:
    """Join warnings into one paragraph, which is grave if any of them is."""
    grave = any(warning.tone == "warning" for warning in warnings)
    return Text(" ".join(warning.text for warning in warnings), "warning" if grave else "")


def _in_trouble_first(by_label: Mapping[str, Observation]) -> dict[str, Text]:
    """Return each label's warnings as one paragraph, which may be empty, the gravest first."""
    found = {label: _as_one(list(_warnings(part))) for label, part in by_label.items()}
    return dict(sorted(found.items(), key=lambda item: (not item[1].tone, not item[1].text)))


def _label_warnings(by_label: Mapping[str, Observation]) -> Iterator[Text]:
    warned = [item for item in _in_trouble_first(by_label).items() if item[1].text]
    for label, warning in warned[:_MOST_CLASSES]:
        yield warning._replace(text=f"{label}: {warning.text}")
    if others := [quoted(label) for label, _ in warned[_MOST_CLASSES:]]:
        yield Text(f"Also off their floors or their forecast: {listed(others)}.", "warning")


def _labels(by_label: Mapping[str, Observation]) -> Iterator[Block]:
    """Yield a table of each label's figures, those in trouble first."""
    names: list[Rate] = ["alerts", "precision", "recall"]
    names = [n for n in names if any(part.observed[n] is not None for part in by_label.values())]
    labelled = any(part.missed is not None for part in by_label.values())
    rows = []
    for label in _in_trouble_first(by_label):
        part = by_label[label]
        positives = None if part.missed is None else (part.confirmed or 0) + part.missed
        sides = (part.observed, part.expected)
        figures = [_QUANTITIES[name](side[name]) for name in names for side in sides]
        rows.append([label, amount(positives), *figures] if labelled else [label, *figures])
    yield Text("Above, rates are means over the labels, and alerts are their sum.", "quiet")
    if untested := [label for label, part in by_label.items() if part.expected["recall"] is None]:
        names_text = listed(map(quoted, untested))
        yield Text(f"The expected means leave out {names_text}, with no positives in the run.")
    header = ["label", "positives"] if labelled else ["label"]
    header += [title for name in names for title in (name, "expected")]
    yield Grid(header, rows, sortable=True)


def _warnings(observation: Observation) -> Iterator[Text]:
    for breach in observation.floors_breached:
        cause = "more than chance explains" if breach["clear"] else "which chance may explain"
        text = breach_text(breach, many_classes=observation.minority_class is not None)
        yield Text(f"Floor breached: {text}, {cause}.", "warning" if breach["clear"] else "")
    if observation.loses_money:
        yield Text(
            "The model loses money: it costs more than the cheaper of alerting on nothing and on "
            "everything, by more than chance explains.",
            "warning",
        )
    if observation.recall_lost:
        yield Text("Recall has fallen by more than chance explains.", "warning")
    if observation.amount_recall_lost:
        yield Text(
            "The share of the money caught has fallen by more than chance explains.", "warning"
        )
    for lost in observation.classes_lost[:_MOST_CLASSES]:
        yield Text(
            f"The recall of {quoted(lost['class'])} has fallen from {rate(lost['expected'])} to "
            f"{rate(lost['observed'])}, more than chance explains.",
            "warning",
        )
    if observation.precision_lost:
        yield Text("Precision has fallen by more than chance explains.", "warning")
    if observation.alert_rate_left:
        yield Text("The alert rate has left the range that was expected.", "warning")


def _misses(observation: Observation) -> Iterator[Block]:
    """Yield the estimate of how many positives were missed in service, and what it rests on."""
    if estimate := observation.missed_estimate:
        missed, (low, high) = estimate["value"], map(amount, estimate["interval"])
        audited, confirmed = observation.audited, observation.confirmed
        source = "the batch's alert rate"
        if audited:
            source = f"{amount(observation.audit_found)} found among {amount(audited)} audited"
        text = f"Missed positives: about {amount(missed)} [{low}, {high}], from {source}."
        if audited and confirmed and missed:
            text += f" That puts recall near {rate(confirmed / (confirmed + missed))}."
        yield Text(text)
    if observation.missed_note:
        yield Text(observation.missed_note, "quiet")


def _signed(change: float | None) -> str:
    # Adding 0 turns -0.0 into 0.0.
    return UNDEFINED if change is None else f"{round(change, 3) + 0:+.3f}"
