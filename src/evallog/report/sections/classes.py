"""The report's section on mistakes by class: confusion matrices, and each class's recall."""

import heapq
import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from evallog.basics.blocks import Grid, Heading
from evallog.basics.terms import ABSTAINED, NO_ANSWER
from evallog.basics.wording import amount, estimate, percent, rate
from evallog.report import drawing as draw
from evallog.report.dots import MOST_IN_A_ROW, MOST_ROWS, RateWithInterval, dots
from evallog.report.leaderboard import Featured, Leaderboard
from evallog.report.parts import Chart, Details, Figure, Matrices, Matrix, MatrixRow, Part
from evallog.results.shapes import ClassRow

# Judgements from screenshots: how many classes fit in a table, and how many in a heat map.
_WIDEST_TABLE, _WIDEST_HEATMAP = 8, 40
# A judgement of how many of the commonest mistakes are worth listing.
_MOST_MISTAKES = 8
# A judgement of how many character cells the names of all columns may take together.
_WIDEST_HEADER = 40


def classes(board: Leaderboard) -> Iterator[Part]:
    with_counts = [featured for featured in board.featured if featured.run.confusion is not None]
    if not with_counts or board.terms.multi_label:
        return
    first = with_counts[0]
    shown = with_counts if first.run.binary else with_counts[:MOST_IN_A_ROW]
    if all(len(featured.run.classes) <= _WIDEST_TABLE for featured in shown):
        sums = " Every count is a sum of weights." if first.run.weighted else ""
        if board.terms.by_incident:
            sums = " These counts are of rows, not of incidents."
        caption = f"One run of each candidate.{sums}" + board.shown_note(shown)
        yield Matrices([_matrix(featured) for featured in shown], caption)
    else:
        yield from _heatmap(first)
        yield from _most_confused(first)
    if not first.run.binary:
        yield from _recall_by_class(board, shown)


def _matrix(featured: Featured) -> Matrix:
    """Return the confusion matrix of a featured run. Long class names make the columns numbered."""
    run, by_class = featured.run, featured.classes
    weights = {(true, predicted): weight for true, predicted, weight, _ in run.measurement.cells}
    order = [1, 0] if run.binary else list(range(len(run.classes)))
    shown = ["negative", "positive"] if run.classes == ["0", "1"] else run.classes
    names = columns = [shown[at] for at in order]
    if sum(map(cell_len, names)) > _WIDEST_HEADER:
        columns = [str(at) for at in range(1, len(names) + 1)]
        names = [f"{at}. {name}" for at, name in zip(columns, names, strict=True)]
    numbered, answers = names is not columns, order
    if any(predicted == ABSTAINED for _, predicted in weights):
        answers, columns = [*order, ABSTAINED], [*columns, NO_ANSWER]
    rows = []
    for true, name in zip(order, names, strict=True):
        class_row = by_class.get(run.classes[true])
        if class_row and class_row["support"]:
            counts = [weights.get((true, answer)) or 0 for answer in answers]
            cells = [(amount(count), count / class_row["support"]) for count in counts]
            rows.append(MatrixRow(name, cells, rate(class_row["recall"])))
        elif numbered:
            # A class without rows is still listed, or nothing would say what its number stands for.
            rows.append(MatrixRow(name, [("0", 0)] * len(answers), rate(None)))
    return Matrix(featured.name, featured.run_name, columns, rows)


def _heatmap(featured: Featured) -> Iterator[Part]:
    """Yield a run's confusion matrix as a heat map, unless there are too many classes."""
    confusion, by_class = featured.run.confusion, featured.classes
    if confusion is None or len(by_class) > _WIDEST_HEATMAP:
        return
    names = list(by_class)
    abstains = any(NO_ANSWER in row for row in confusion.values())
    answers = [*names, NO_ANSWER] if abstains else names
    counts = [
        [confusion.get(true, {}).get(predicted, 0) for predicted in answers] for true in names
    ]
    trace = {
        "type": "heatmap",
        "z": [draw.numbers(count / sum(row) if count else None for count in row) for row in counts],
        "hovertext": [
            [
                draw.hover(f"actual {true}", f"predicted {predicted}", amount(count))
                if count
                else ""
                for predicted, count in zip(answers, row, strict=True)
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
    x |= {"showgrid": False, "tickangle": 0, "range": [-0.5, len(answers) - 0.5]}
    drawn = draw.figure([trace], x, {}, 80 + 19 * len(names))
    draw.add_rows(drawn, names, 1, range(1, len(names) + 1))
    caption = (
        f"{featured.name}, {featured.run_name}. Rows are actual classes, lowest recall first; "
        "the stronger a cell, the larger its share of its row."
    )
    if abstains:
        caption += " The last column is no answer."
    yield Figure([Chart("confusion", "Confusion matrix", drawn)], [], caption)


def _most_confused(featured: Featured) -> Iterator[Part]:
    """Yield a table of the pairs of classes that a run confuses most often."""
    names, by_class = featured.run.classes, featured.classes
    errors = (cell for cell in featured.run.measurement.cells if cell.true != cell.predicted)
    rows = []
    for true, predicted, count, _ in heapq.nlargest(
        _MOST_MISTAKES, errors, key=lambda cell: cell.weight or 0
    ):
        share = (count or 0) / (by_class[names[true]]["support"] or 1)
        answer = NO_ANSWER if predicted == ABSTAINED else names[predicted]
        rows.append([names[true], answer, amount(count), percent(share)])
    if rows:
        yield Heading(f"The commonest mistakes of {featured.name}")
        yield Grid(["actual", "predicted", "rows", "of its class"], rows, (0, 1))


def _recall_by_class(board: Leaderboard, shown: Sequence[Featured]) -> Iterator[Part]:
    """Yield a chart and a table of recall in the classes where the first candidate is weakest."""
    present = {name: row for name, row in shown[0].classes.items() if row["support"]}
    names = list(present)[:MOST_ROWS]
    estimates = {
        featured: [_recall(featured.classes.get(name)) for name in names] for featured in shown
    }
    drawn = dots(names, estimates, "recall")
    if board.terms.min_recall is not None:
        draw.add_rule(drawn, "x", board.terms.min_recall, "floor")
    shows_all = len(names) == len(present)
    which = "Every class" if shows_all else f"{len(names)} of {len(present):,} classes"
    caption = f"{which}, from the lowest recall of {shown[0].name} up, with 95% intervals."
    key = [
        (f"{featured.name}, {featured.run_name}", featured.style._replace(dash=""))
        for featured in shown
    ]
    yield Figure([Chart("classes", "Recall by class", drawn)], key, caption)
    rows = [
        [
            name,
            amount(present[name]["support"]),
            *(estimate(*estimates[featured][at]) for featured in shown),
        ]
        for at, name in enumerate(names)
    ]
    header = ["class", "support", *(featured.name for featured in shown)]
    yield Details(f"Recall by class in numbers: {which.lower()}", [Grid(header, rows)])


def _recall(row: ClassRow | None) -> RateWithInterval:
    return (row["recall"], row["recall_interval"]) if row else (None, None)
