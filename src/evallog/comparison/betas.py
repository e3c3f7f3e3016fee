"""How a ranking depends on β."""

import math
from collections.abc import Sequence

import numpy as np

from evallog.basics.values import defined
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats

SIDE_BY_SIDE = (0.5, 1.0, 2.0)
_GRID = np.geomspace(1e-3, 1e3, 241)


def fbeta_curve(candidate: Candidate, betas: Sequence[float] | Floats) -> Floats:
    """The mean over seeds of F-beta, at each β and the runs' own thresholds."""
    grid, seeds = np.asarray(betas), candidate.by_seed
    curves = seeds.fbeta(grid) if seeds else [each.fbeta(grid) for each in candidate.tallies]
    curve: Floats = np.mean(curves, axis=0)
    return curve


def _inverse_rates(candidate: Candidate) -> tuple[float, float] | None:
    """1 / precision and 1 / recall. For one run of two classes, they give F-beta at every β."""
    run = candidate.runs[0]
    precision, recall = run.metrics["precision"], run.metrics["recall"]
    if len(candidate.runs) == 1 and run.binary and precision and recall:
        return 1 / precision, 1 / recall
    return None


def by_beta(candidate: Candidate) -> dict[str, float | None]:
    if rates := _inverse_rates(candidate):
        return {f"{b:g}": (1 + b * b) / (rates[0] + b * b * rates[1]) for b in SIDE_BY_SIDE}
    values = fbeta_curve(candidate, SIDE_BY_SIDE)
    return {f"{beta:g}": defined(value) for beta, value in zip(SIDE_BY_SIDE, values, strict=True)}


def crossover(first: Candidate, second: Candidate) -> float | None:
    """The β at which two candidates swap; of several, the nearest to the plan's."""
    if (ours := _inverse_rates(first)) and (theirs := _inverse_rates(second)):
        precision, recall = ours[0] - theirs[0], theirs[1] - ours[1]
        if precision * recall <= 0 or min(abs(precision), abs(recall)) < 1e-12:
            return None
        beta = math.sqrt(precision / recall)
        return beta if _GRID[0] < beta < _GRID[-1] else None
    grid, aim = _GRID, np.log(first.terms.beta)
    # Each pass narrows the bracket 240-fold, down to the last digits.
    for level in range(5):
        gap = fbeta_curve(first, grid) - fbeta_curve(second, grid)
        apart = np.flatnonzero(np.abs(gap) > (0 if level else 1e-13))
        flips = np.flatnonzero(np.diff(np.sign(gap[apart])))
        if not len(flips):
            return float(grid.mean()) if level else None
        nearest = flips[np.abs(np.log(grid[apart[flips]]) - aim).argmin()]
        grid = np.linspace(grid[apart[nearest]], grid[apart[nearest + 1]], len(_GRID))
    return float(grid.mean())
