"""Works out what each row's mistake would cost, and sums those costs for a confusion matrix.

Amounts enter only the metrics of money. They never weigh rows, alerts, precision or recall.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evallog.basics.terms import Terms
from evallog.basics.values import plain
from evallog.datasets.predictions import Codes, Floats, Predictions, Rows
from evallog.entries.measurements import Cell, Costs
from evallog.metrics.cells import Cells, Value
from evallog.metrics.curves import Curve


def row_costs(rows: Rows, terms: Terms | None) -> Floats | None:
    """Return what a mistake on each row costs: a miss if it is positive, else a false alarm.

    Return None unless the plan names columns of costs and the rows have those columns.
    """
    if terms is None or not terms.amount_columns or not rows.binary:
        return None
    if any(name not in rows.amounts for name in terms.amount_columns):
        return None

    def priced(cost: float | None, column: str | None) -> Value:
        return (1.0 if cost is None else cost) * (1.0 if column is None else rows.amounts[column])

    miss, alarm = priced(terms.cost_fn, terms.cost_fn_col), priced(terms.cost_fp, terms.cost_fp_col)
    costs: Floats = np.where(rows.labels == 1, np.asarray(miss, float), np.asarray(alarm, float))
    return costs


def costs_at(rows: Predictions, thresholds: Value, terms: Terms) -> Cells | None:
    """Return the total cost of the rows in each of TP, FP, FN and TN, at each threshold.

    Return None unless the plan gives each row its own cost.
    """
    costs = row_costs(rows, terms)
    if costs is None:
        return None
    weights = costs if rows.weights is None else costs * rows.weights
    return Curve.of(replace(rows, weights=weights)).at(thresholds)


def cost_sums(rows: Rows, costs: Floats, places: Value, size: int = 0) -> tuple[Floats, Floats]:
    """Return the sum of the rows' weighted costs, and the sum of their squares, in each bin.

    `places` gives the number of each row's bin.
    """
    weighted = costs if rows.mass is None else costs * rows.mass
    squared = costs**2 if rows.squares is None else costs**2 * rows.squares
    sums, squares = (np.bincount(places, of_rows, size) for of_rows in (weighted, squared))
    return sums.astype(float), squares.astype(float)


def measure_costs(rows: Rows, predicted: Codes, terms: Terms | None) -> Costs | None:
    """Sum the rows' costs in each cell of the confusion matrix, if the plan has costs by row."""
    costs = row_costs(rows, terms)
    if costs is None:
        return None
    sums, squares = cost_sums(rows, costs, 2 * rows.labels + predicted, 4)
    cells = [
        Cell(*divmod(int(place), 2), plain(float(sums[place])), plain(float(squares[place])))
        for place in np.flatnonzero(sums)
    ]
    mass = 1.0 if rows.mass is None else rows.mass
    return Costs(
        cells,
        plain(np.bincount(rows.labels, mass * costs**2, 2).tolist()),
        [_rows_for_most(rows, costs, label) for label in (0, 1)],
    )


def _rows_for_most(rows: Rows, costs: Floats, label: int) -> int:
    """Return the fewest rows of one class that together carry over half of that class's costs."""
    in_class = rows.labels == label
    sizes = costs[in_class] * (1.0 if rows.weights is None else rows.weights[in_class])
    if not sizes.any():
        return 0
    if rows.counts is None:
        running = np.cumsum(np.sort(sizes)[::-1])
        return int(np.searchsorted(running, running[-1] / 2, "right")) + 1
    order = np.argsort(-sizes)
    sizes, counts = sizes[order], rows.counts[in_class][order]
    running = np.cumsum(sizes * counts)
    last = int(np.searchsorted(running, running[-1] / 2, "right"))
    spare = np.ceil((running[last] - running[-1] / 2) / sizes[last]) - 1
    return int(counts[: last + 1].sum() - spare)


def pooled_costs(parts: Sequence[Costs | None], over: int) -> Costs | None:
    """Add up the costs in several confusion matrices, and divide the sums by `over`.

    Return None if any matrix lacks costs. Where `over` is the number of matrices, they are repeats
    or seeds on the very same rows, and the result is their mean.
    """
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    sums = np.zeros((2, 2, 2))
    for part in known:
        for cell in part.cells:
            sums[cell.true, cell.predicted] += np.array([cell.weight, cell.squared_weight], float)
    cells = [
        Cell(int(true), int(predicted), *plain((sums[true, predicted] / over).tolist()))
        for true, predicted in np.argwhere(sums[..., 0])
    ]
    squared = plain((np.sum([part.squared_costs for part in known], 0) / over).tolist())
    return Costs(cells, squared, known[0].rows_for_most if over == len(known) else None)
