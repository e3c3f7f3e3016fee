"""The report's section on the labels of a multi-label experiment, one by one."""

from collections.abc import Iterator, Mapping, Sequence

from evallog.basics.blocks import Grid, Heading, Text
from evallog.basics.terms import direction, floors_unchecked
from evallog.basics.values import Json
from evallog.basics.wording import amount, by_weight, counted, estimate, rate
from evallog.comparison.details import label_estimate
from evallog.entries.events import RunRecord
from evallog.report import drawing as draw
from evallog.report.dots import MOST_IN_A_ROW, MOST_ROWS, RateWithInterval, dots
from evallog.report.leaderboard import Featured, Leaderboard
from evallog.report.parts import Chart, Figure, Part, Style
from evallog.results.views.comparison import label_reversals_grid
from evallog.results.views.phrases import threshold_text

# A judgement from screenshots: the size in pixels of a mark among hundreds.
_SMALL_MARK = 6


def labels(board: Leaderboard) -> Iterator[Part]:
    """Yield charts and a table of each label's results, and the labels that reverse the order."""
    if not board.terms.multi_label:
        return
    shown = board.featured[:MOST_IN_A_ROW]
    run = shown[0].run
    order = _weakest_first(board, run)
    of_leader = {label: _estimate(board, run, label) for label in order}
    yield _weakest_figure(
        board, shown, [label for label in order if run.parts[label].totals.support]
    )
    if len(order) > MOST_ROWS:
        yield _every_label_figure(board, shown[0], of_leader)
    yield from _reversals(board)
    yield Heading(f"Every label of {shown[0].name}, {shown[0].run_name}")
    if board.has_other_threshold(run):
        yield Text("These are not the thresholds in service, which are the champion's.", "info")
    yield _table(board, shown, of_leader)
    yield Text(_about_the_table(board, shown), "quiet")


def _metric(board: Leaderboard) -> str:
    """Return the name of the plan's metric for single labels, whose βs may differ."""
    return board.metric.removeprefix("macro ")


def _weakest_first(board: Leaderboard, run: RunRecord) -> list[str]:
    """Return a run's labels: those that miss a floor, then the worst, then those with no score."""
    metric = board.terms.metric

    def key(label: str) -> tuple[bool, bool, float, float]:
        part = run.parts[label]
        support, merit = part.totals.support, direction(metric) * (part.metrics[metric] or 0)
        # Of the many rare labels that score 0, those with the most positives matter most.
        return part.floors_met, not support, merit, -support

    return sorted(run.parts, key=key)


def _estimate(board: Leaderboard, run: RunRecord, label: str) -> RateWithInterval:
    return label_estimate(run.parts[label], board.terms.of_label(label))


def _metric_axis(board: Leaderboard) -> Json:
    """Return an axis for the plan's metric, which runs from 0 to 1 only if the metric does."""
    if board.terms.metric in ("fbeta", "balanced_accuracy", "gmean"):
        return draw.rate_axis(_metric(board))
    return draw.axis(_metric(board), tickangle=0)


def _weakest_figure(board: Leaderboard, shown: Sequence[Featured], order: Sequence[str]) -> Figure:
    """Return a chart of a few candidates on the labels where the first of them is weakest."""
    names, metric = order[:MOST_ROWS], _metric(board)
    estimates = {
        featured: [_estimate(board, featured.run, label) for label in names] for featured in shown
    }
    drawn = dots(names, estimates, metric)
    drawn["layout"]["xaxis"] = _metric_axis(board)
    which = "each label" if names == order else f"{len(names)} of {counted(len(order), 'label')}"
    caption = (
        f"One run of each candidate on {which} with positives, with 95% intervals. The labels on "
        f"which {shown[0].name} misses a floor or is weakest come first."
    )
    key = [(f"{one.name}, {one.run_name}", one.style._replace(dash="")) for one in shown]
    chart = Chart("labels", f"{metric[0].upper()}{metric[1:]} by label", drawn)
    return Figure([chart], key, caption + board.shown_note(shown))


def _every_label_figure(
    board: Leaderboard, featured: Featured, estimates: Mapping[str, RateWithInterval]
) -> Figure:
    """Return a chart with a mark for each label, which sets its score against its positives."""
    parts, metric = featured.run.parts, _metric(board)
    support = {label: part.totals.support for label, part in parts.items() if part.totals.support}
    styles = {
        True: ("a label", Style(featured.style.colour, symbol="circle")),
        False: ("a label that misses a floor", Style(draw.INK, symbol="diamond-open")),
    }
    data, key = [], []
    for floors_met, (meaning, style) in styles.items():
        names = [label for label in support if parts[label].floors_met == floors_met]
        if not names:
            continue
        values = [estimates[label][0] for label in names]
        tips = [
            draw.hover(label, estimate(*estimates[label]), counted(support[label], "positive"))
            for label in names
        ]
        data.append(draw.marks(map(support.get, names), values, style, tips, _SMALL_MARK))
        key.append((meaning, style))
    low, high = min(support.values()) / 1.5, max(support.values()) * 1.5
    steps = [step * 10.0**power for power in range(-6, 13) for step in (1, 2, 5)]
    inside = [step for step in steps if low <= step <= high]
    ticks = {step: amount(step) for step in inside[:: 1 + len(inside) // 6]}
    x = draw.log_axis(f"positives{by_weight(featured.run.weighted)}", low, high, ticks)
    chart = Chart("every-label", "Every label", draw.figure(data, x, _metric_axis(board)))
    caption = (
        f"The {metric} of {featured.name} on each label, against that label's positives. To the "
        "left, chance alone scatters the scores widely."
    )
    return Figure([chart], key, caption)


def _reversals(board: Leaderboard) -> Iterator[Part]:
    """Yield the labels on which a candidate beats one that ranks above it, beyond chance."""
    if len(board.rows) < 2:
        return
    yield Heading("Where the order reverses")
    if not (reversals := board.comparison.label_reversals):
        yield Text("No label was found on which the order reverses by more than chance explains.")
        return
    yield Text(
        "On these labels, a candidate that ranks lower is the better one, by more than chance "
        f"explains among so many labels. The figures are the {_metric(board)} on that label, as a "
        "mean over seeds."
    )
    yield label_reversals_grid(reversals)


def _table(
    board: Leaderboard, shown: Sequence[Featured], estimates: Mapping[str, RateWithInterval]
) -> Grid:
    """Return a table of the first candidate's labels, beside its rivals' scores on each."""
    run, metric = shown[0].run, _metric(board)
    parts = [run.parts[label] for label in estimates]
    columns = [
        ("label", list(estimates)),
        (f"positives{by_weight(run.weighted)}", [amount(part.totals.support) for part in parts]),
        (metric, [estimate(*pair) for pair in estimates.values()]),
    ]
    if any(part.beta != run.beta for part in parts):
        columns.append(("β", [f"{part.beta:g}" for part in parts]))
    columns += [
        ("precision", [rate(part.metrics["precision"]) for part in parts]),
        ("recall", [rate(part.metrics["recall"]) for part in parts]),
        ("alerts", [amount(part.alerts) for part in parts]),
    ]
    if any(board.terms.of_label(label).floors for label in estimates):
        columns.append(("floors", [_floors(board, part) for part in parts]))
    for rival in shown[1:]:
        values = (rival.run.parts[label].metrics[board.terms.metric] for label in estimates)
        cells = [
            rate(value if part.totals.support else None)
            for part, value in zip(parts, values, strict=True)
        ]
        columns.append((f"{metric} of {rival.name}", cells))
    if any(part.threshold is not None for part in parts):
        columns.append(("threshold", list(map(_threshold, parts))))
    header, cells_by_column = zip(*columns, strict=True)
    return Grid(header, list(zip(*cells_by_column, strict=True)), sortable=True)


def _floors(board: Leaderboard, part: RunRecord) -> str:
    assert part.label is not None
    if not part.floors_met:
        return "MISSED"
    if not (floors := board.terms.of_label(part.label).floors):
        return "none"
    return "unchecked" if floors_unchecked(floors, part.totals.support) else "met"


def _threshold(part: RunRecord) -> str:
    text = threshold_text(part.threshold, part.lower_is_positive)
    return f"shared: {text}" if part.shared_threshold else text


def _about_the_table(board: Leaderboard, shown: Sequence[Featured]) -> str:
    parts = shown[0].run.parts.values()
    notes = [f"On {board.split}, with 95% intervals for each label alone."]
    if any(part.shared_threshold for part in parts):
        notes.append(
            "A label with too few validation positives has the shared threshold, which is the best "
            "for all labels pooled."
        )
    if not all(part.totals.support for part in parts):
        notes.append("A label without positives is left out of the macro averages.")
    return " ".join(notes)
