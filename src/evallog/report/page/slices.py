"""Where the mistakes fall: by class, and by group."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence

from evallog.comparison.details import group_row
from evallog.metrics.tally import Tally
from evallog.report.blocks import Grid, Heading, Text
from evallog.report.comparison_view import group_blocks
from evallog.report.page import drawing as draw
from evallog.report.page.data import Featured, Leaderboard
from evallog.report.page.parts import Chart, Details, Figure, Matrices, Matrix, MatrixRow, Part
from evallog.results.shapes import ClassRow, GroupRow
from evallog.terms import Metric
from evallog.values import Json, defined
from evallog.wording import amount, by_weight, counted, estimate, percent, rate

_WIDEST_TABLE = 8
_WIDEST_HEATMAP = 40
_MOST_ROWS = 12
_RATES: tuple[Metric, ...] = ("recall", "precision")
# More marks than this in one row of a chart run together.
_MOST_IN_A_ROW = 3

# A rate and its interval.
Estimate = tuple[float | None, Sequence[float] | None]


def classes(board: Leaderboard) -> Iterator[Part]:
    with_counts = [each for each in board.featured if each.run.confusion is not None]
    if not with_counts:
        return
    first = with_counts[0]
    shown = with_counts if first.run.binary else with_counts[:_MOST_IN_A_ROW]
    if all(len(each.run.classes) <= _WIDEST_TABLE for each in shown):
        sums = " Every count is a sum of weights." * first.run.weighted
        caption = f"One run of each candidate.{sums}" + board.shown_note(shown)
        yield Matrices([_matrix(each) for each in shown], caption)
    else:
        yield from _heatmap(first)
        yield from _most_confused(first)
    if not first.run.binary:
        yield from _recall_by_class(board, shown)


def _matrix(each: Featured) -> Matrix:
    run, by_class = each.run, each.classes
    weights = {(true, predicted): weight for true, predicted, weight, _ in run.measurement.cells}
    order = [1, 0] if run.binary else range(len(run.classes))
    names = ["negative", "positive"] if run.classes == ["0", "1"] else run.classes
    rows = []
    for true in order:
        own = by_class.get(run.classes[true])
        if own and own["support"]:
            counts = [weights.get((true, predicted), 0) for predicted in order]
            cells = [(amount(count), count / own["support"]) for count in counts]
            rows.append(MatrixRow(names[true], cells, rate(own["recall"])))
    return Matrix(each.name, each.run_name, [names[at] for at in order], rows)


def _heatmap(each: Featured) -> Iterator[Part]:
    confusion, by_class = each.run.confusion, each.classes
    if confusion is None or len(by_class) > _WIDEST_HEATMAP:
        return
    names = list(by_class)
    counts = [[confusion.get(true, {}).get(predicted, 0) for predicted in names] for true in names]
    trace = {
        "type": "heatmap",
        "z": [draw.numbers(c / sum(row) if c else None for c in row) for row in counts],
        "hovertext": [
            [
                draw.hover(f"actual {true}", f"predicted {predicted}", amount(n)) if n else ""
                for predicted, n in zip(names, row, strict=True)
            ]
            for true, row in zip(names, counts, strict=True)
        ],
        "hoverinfo": "text",
        "hoverongaps": False,
        "colorscale": [
            [0, "var(--heat-low)"],
            [0.2, "var(--heat-middle)"],
            [1, "var(--heat-high)"],
        ],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "xgap": 1,
        "ygap": 1,
    }
    # Columns go by number: at a phone's width there is no room for their names.
    numbered = [f"{at}. {name}" for at, name in enumerate(names, 1)]
    ticks = range(0, len(names), math.ceil(len(names) / 10))
    x = draw.axis("predicted", tickvals=list(ticks), ticktext=[str(at + 1) for at in ticks])
    x |= {"showgrid": False, "tickangle": 0, "range": [-0.5, len(names) - 0.5]}
    drawn = draw.figure([trace], x, draw.rows_axis(numbered, 1), 80 + 19 * len(names))
    caption = (
        f"{each.name}, {each.run_name}. Rows are actual classes, lowest recall first; the stronger "
        "a cell, the larger its share of its row."
    )
    yield Figure([Chart("confusion", "Confusion matrix", drawn)], [], caption)


def _most_confused(each: Featured) -> Iterator[Part]:
    names, by_class = each.run.classes, each.classes
    errors = (cell for cell in each.run.measurement.cells if cell[0] != cell[1])
    rows = []
    for true, predicted, count, _ in heapq.nlargest(8, errors, key=lambda cell: cell[2]):
        share = count / (by_class[names[true]]["support"] or 1)
        rows.append([names[true], names[predicted], amount(count), percent(share)])
    if rows:
        yield Heading(f"The commonest mistakes of {each.name}")
        yield Grid(["actual", "predicted", "rows", "of its class"], rows, (0, 1))


def _recall_by_class(board: Leaderboard, shown: Sequence[Featured]) -> Iterator[Part]:
    present = {n: c for n, c in shown[0].classes.items() if c["support"]}
    names = list(present)[:_MOST_ROWS]
    estimates = {each: [_recall(each.classes.get(name)) for name in names] for each in shown}
    drawn = _dots(names, estimates, "recall")
    if board.terms.min_recall is not None:
        draw.add_rule(drawn, "x", board.terms.min_recall, "floor")
    every = len(names) == len(present)
    which = "Every class" if every else f"{len(names)} of {len(present):,} classes"
    caption = f"{which}, from the lowest recall of {shown[0].name} up, with 95% intervals."
    key = [(each.name, each.style._replace(dash="")) for each in shown]
    yield Figure([Chart("classes", "Recall by class", drawn)], key, caption)
    rows = [
        [name, amount(present[name]["support"]), *(estimate(*estimates[e][at]) for e in shown)]
        for at, name in enumerate(names)
    ]
    header = ["class", "support", *(each.name for each in shown)]
    yield Details(f"Recall by class in numbers: {which.lower()}", [Grid(header, rows)])


def _recall(row: ClassRow | None) -> Estimate:
    return (row["recall"], row["recall_interval"]) if row else (None, None)


def _dots(
    names: Sequence[str], estimates: Mapping[Featured, Sequence[Estimate]], metric: str
) -> Json:
    """A row for each name, and in it each candidate's rate with its interval."""
    data = []
    for place, (each, found) in enumerate(estimates.items()):
        shift = (place - (len(estimates) - 1) / 2) * 0.8 / len(estimates)
        heights = [at + shift for at in range(len(names))]
        values, ends = zip(*found, strict=True)
        tips = [draw.hover(each.name, n, estimate(*e)) for n, e in zip(names, found, strict=True)]
        data.append(draw.bars(zip(ends, heights, strict=True), each.style.colour, 1.5))
        data.append(draw.marks(values, heights, each.style, tips, 9))
    return draw.rows_figure(data, draw.rate_axis(metric), names, max(34, 15 * len(estimates)))


def groups(board: Leaderboard) -> Iterator[Part]:
    grouped = [each for each in board.featured if each.run.groups]
    if not grouped:
        return
    blocks = list(group_blocks(board.comparison))
    if collapses := [block for block in blocks if isinstance(block, Text)]:
        yield from collapses
        yield Text("These figures are from each candidate's worst seed.", "quiet")
    columns = dict.fromkeys(column for each in grouped for column in each.run.groups)
    for number, column in enumerate(columns, 1):
        shown = [each for each in grouped if column in each.run.groups][:_MOST_IN_A_ROW]
        yield Heading(f"By {column}")
        yield from _column(board, shown, column, f"groups-{number}")
    if reversals := [block for block in blocks if isinstance(block, Grid)]:
        yield Details("Groups in which the order reverses", reversals)


def _weakest(board: Leaderboard, shown: Sequence[Featured], column: str) -> list[str]:
    """Collapses first, since a tiny group can have the lowest recall by chance alone."""
    collapsed = {c["value"] for c in board.comparison.collapses if c["column"] == column}
    lowest: dict[str, float] = {}
    for each in shown:
        for value, measurement in each.run.groups[column].items():
            tally = Tally.of(measurement, len(each.run.classes))
            recall = defined(tally.metric("recall", board.terms))
            lowest[value] = min(lowest.get(value, math.inf), math.inf if recall is None else recall)
    return sorted(lowest, key=lambda value: (value not in collapsed, lowest[value]))


def _column(
    board: Leaderboard, shown: Sequence[Featured], column: str, name: str
) -> Iterator[Part]:
    every = _weakest(board, shown, column)
    values = every[:_MOST_ROWS]
    labels = [value or "(empty)" for value in values]
    measured = {
        each: {v: group_row(each.run, board.terms, own[v]) for v in values if v in own}
        for each in shown
        for own in [each.run.groups[column]]
    }
    charts = []
    for metric in _RATES:
        estimates = {e: [_estimate(measured[e].get(v), metric) for v in values] for e in shown}
        title = metric.title() if shown[0].run.binary else f"Macro {metric}"
        charts.append(Chart(f"{name}-{metric}", title, _dots(labels, estimates, metric)))
    which = "every group" if values == every else f"{len(values)} of {counted(len(every), 'group')}"
    caption = f"One run of each candidate in {which}, weakest first, with 95% intervals."
    key = [(each.name, each.style._replace(dash="")) for each in shown]
    yield Figure(charts, key, caption + board.shown_note(shown))
    rows = [
        [
            label,
            each.name,
            amount(group["support"]),
            estimate(*_estimate(group, board.terms.metric)),
            *(rate(group["metrics"][metric]) for metric in _RATES),
        ]
        for value, label in zip(values, labels, strict=True)
        for each in shown
        if (group := measured[each].get(value))
    ]
    support = "support" + by_weight(shown[0].run.weighted)
    header = [column, "candidate", support, board.metric, "recall", "precision"]
    yield Details(f"The numbers for {which}", [Grid(header, rows, (0, 1))])


def _estimate(group: GroupRow | None, metric: Metric) -> Estimate:
    return (group["metrics"][metric], group["intervals"][metric]) if group else (None, None)
