"""Shows how candidates' F-beta, and so their ranking, would change under another β."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evallog.basics.values import defined
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats

# The three β that are in common use, which a comparison shows beside the plan's own.
SIDE_BY_SIDE = (0.5, 1.0, 2.0)
_KEYS = {beta: f"{beta:g}" for beta in SIDE_BY_SIDE}
# A judgement: outside this range, F-beta is all but equal to precision or to recall.
_GRID = np.geomspace(1e-3, 1e3, 241)
# Each pass narrows the search for a crossing 240-fold, so five reach a float's last digits.
_PASSES = 5


def fbeta_curve(candidate: Candidate, betas: Sequence[float] | Floats) -> Floats:
    """Return a candidate's F-beta at each β, averaged over its training seeds.

    Each run keeps the decision threshold that it was recorded with.
    """
    grid, seeds = np.asarray(betas), candidate.by_seed
    curves = seeds.fbeta(grid) if seeds else [tally.fbeta(grid) for tally in candidate.tallies]
    curve: Floats = np.mean(curves, axis=0)
    return curve


class _InverseRates(NamedTuple):
    """1 / precision and 1 / recall, of which 1 / F-beta is a weighted mean."""

    precision: float
    recall: float


def _inverse_rates(candidate: Candidate) -> _InverseRates | None:
    """Return 1 / precision and 1 / recall if the candidate is one two-class run, or else None."""
    run = candidate.measured[0]
    precision, recall = run.metrics["precision"], run.metrics["recall"]
    if len(candidate.measured) == 1 and run.binary and precision and recall:
        return _InverseRates(1 / precision, 1 / recall)
    return None


def by_beta(candidate: Candidate) -> dict[str, float | None]:
    """Return a candidate's F0.5, F1 and F2, keyed by β."""
    if rates := _inverse_rates(candidate):
        precision, recall = rates
        return {key: (1 + b * b) / (precision + b * b * recall) for b, key in _KEYS.items()}
    values = fbeta_curve(candidate, SIDE_BY_SIDE)
    return dict(zip(_KEYS.values(), map(defined, values), strict=True))


def crossover(first: Candidate, second: Candidate) -> float | None:
    """Return the β at which two candidates swap places, or None if they never do.

    If they swap more than once, return the β that is nearest to the plan's.
    """
    if (of_first := _inverse_rates(first)) and (of_second := _inverse_rates(second)):
        precision, recall = (
            of_first.precision - of_second.precision,
            of_second.recall - of_first.recall,
        )
        if precision * recall <= 0 or min(abs(precision), abs(recall)) < 1e-12:
            return None
        beta = math.sqrt(precision / recall)
        return beta if _GRID[0] < beta < _GRID[-1] else None
    grid, aim = _GRID, np.log(first.terms.beta)
    for level in range(_PASSES):
        gap = fbeta_curve(first, grid) - fbeta_curve(second, grid)
        apart = np.flatnonzero(np.abs(gap) > (0 if level else 1e-13))
        flips = np.flatnonzero(np.diff(np.sign(gap[apart])))
        if not len(flips):
            return float(grid.mean()) if level else None
        nearest = flips[np.abs(np.log(grid[apart[flips]]) - aim).argmin()]
        grid = np.linspace(grid[apart[nearest]], grid[apart[nearest + 1]], len(_GRID))
    return float(grid.mean())
