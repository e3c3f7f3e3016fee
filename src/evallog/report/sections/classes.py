"""Where the mistakes fall by class."""

import heapq
import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from evallog.basics.blocks import Grid, Heading
from evallog.basics.terms import ABSTAINED, NO_ANSWER
from evallog.basics.wording import amount, estimate, percent, rate
from evallog.report import drawing as draw
from evallog.report.data import Featured, Leaderboard
from evallog.report.dots import MOST_IN_A_ROW, MOST_ROWS, Estimate, dots
from evallog.report.parts import Chart, Details, Figure, Matrices, Matrix, MatrixRow, Part
from evallog.results.shapes import ClassRow

_WIDEST_TABLE = 8
_WIDEST_HEATMAP = 40
# In cells, for the names of all the columns together.
_WIDEST_HEADER = 40


def classes(board: Leaderboard) -> Iterator[Part]:
    with_counts = [each for each in board.featured if each.run.confusion is not None]
    if not with_counts:
        return
    first = with_counts[0]
    shown = with_counts if first.run.binary else with_counts[:MOST_IN_A_ROW]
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
    order = [1, 0] if run.binary else list(range(len(run.classes)))
    shown = ["negative", "positive"] if run.classes == ["0", "1"] else run.classes
    names = columns = [shown[at] for at in order]
    if sum(map(cell_len, names)) > _WIDEST_HEADER:
        columns = [str(at) for at in range(1, len(names) + 1)]
        names = [f"{at}. {name}" for at, name in zip(columns, names, strict=True)]
    abstains = any(predicted == ABSTAINED for _, predicted in weights)
    rows = []
    for true, name in zip(order, names, strict=True):
        own = by_class.get(run.classes[true])
        if own and own["support"]:
            counts = [weights.get((true, said), 0) for said in order + [ABSTAINED] * abstains]
            cells = [(amount(count), count / own["support"]) for count in counts]
            rows.append(MatrixRow(name, cells, rate(own["recall"])))
        elif names is not columns:
            # Its row is all that says which class the column's number stands for.
            rows.append(MatrixRow(name, [("0", 0)] * (len(order) + abstains), rate(None)))
    return Matrix(each.name, each.run_name, columns + [NO_ANSWER] * abstains, rows)


def _heatmap(each: Featured) -> Iterator[Part]:
    confusion, by_class = each.run.confusion, each.classes
    if confusion is None or len(by_class) > _WIDEST_HEATMAP:
        return
    names = list(by_class)
    said = names + [NO_ANSWER] * any(NO_ANSWER in row for row in confusion.values())
    counts = [[confusion.get(true, {}).get(predicted, 0) for predicted in said] for true in names]
    trace = {
        "type": "heatmap",
        "z": [draw.numbers(c / sum(row) if c else None for c in row) for row in counts],
        "hovertext": [
            [
                draw.hover(f"actual {true}", f"predicted {predicted}", amount(n)) if n else ""
                for predicted, n in zip(said, row, strict=True)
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
    ticks = range(0, len(names), math.ceil(len(names) / 10))
    x = draw.axis("predicted", tickvals=list(ticks), ticktext=[str(at + 1) for at in ticks])
    x |= {"showgrid": False, "tickangle": 0, "range": [-0.5, len(said) - 0.5]}
    drawn = draw.figure([trace], x, {}, 80 + 19 * len(names))
    draw.add_rows(drawn, names, 1, range(1, len(names) + 1))
    caption = (
        f"{each.name}, {each.run_name}. Rows are actual classes, lowest recall first; the stronger "
        "a cell, the larger its share of its row."
    )
    caption += " The last column is no answer." * (said != names)
    yield Figure([Chart("confusion", "Confusion matrix", drawn)], [], caption)


def _most_confused(each: Featured) -> Iterator[Part]:
    names, by_class = each.run.classes, each.classes
    errors = (cell for cell in each.run.measurement.cells if cell.true != cell.predicted)
    rows = []
    for true, predicted, count, _ in heapq.nlargest(8, errors, key=lambda cell: cell.weight or 0):
        share = (count or 0) / (by_class[names[true]]["support"] or 1)
        said = NO_ANSWER if predicted == ABSTAINED else names[predicted]
        rows.append([names[true], said, amount(count), percent(share)])
    if rows:
        yield Heading(f"The commonest mistakes of {each.name}")
        yield Grid(["actual", "predicted", "rows", "of its class"], rows, (0, 1))


def _recall_by_class(board: Leaderboard, shown: Sequence[Featured]) -> Iterator[Part]:
    present = {n: c for n, c in shown[0].classes.items() if c["support"]}
    names = list(present)[:MOST_ROWS]
    estimates = {each: [_recall(each.classes.get(name)) for name in names] for each in shown}
    drawn = dots(names, estimates, "recall")
    if board.terms.min_recall is not None:
        draw.add_rule(drawn, "x", board.terms.min_recall, "floor")
    every = len(names) == len(present)
    which = "Every class" if every else f"{len(names)} of {len(present):,} classes"
    caption = f"{which}, from the lowest recall of {shown[0].name} up, with 95% intervals."
    key = [(f"{each.name}, {each.run_name}", each.style._replace(dash="")) for each in shown]
    yield Figure([Chart("classes", "Recall by class", drawn)], key, caption)
    rows = [
        [name, amount(present[name]["support"]), *(estimate(*estimates[e][at]) for e in shown)]
        for at, name in enumerate(names)
    ]
    header = ["class", "support", *(each.name for each in shown)]
    yield Details(f"Recall by class in numbers: {which.lower()}", [Grid(header, rows)])


def _recall(row: ClassRow | None) -> Estimate:
    return (row["recall"], row["recall_interval"]) if row else (None, None)
