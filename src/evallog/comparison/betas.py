"""How a ranking depends on β."""

from collections.abc import Sequence

import numpy as np

from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats
from evallog.values import defined

SIDE_BY_SIDE = (0.5, 1.0, 2.0)
_GRID = np.geomspace(1e-3, 1e3, 241)


def fbeta_curve(candidate: Candidate, betas: Sequence[float] | Floats) -> Floats:
    """The mean over seeds of F-beta, at each β and the runs' own thresholds."""
    curve: Floats = np.mean([tally.fbeta(np.asarray(betas)) for tally in candidate.tallies], axis=0)
    return curve


def by_beta(candidate: Candidate) -> dict[str, float | None]:
    values = fbeta_curve(candidate, SIDE_BY_SIDE)
    return {f"{beta:g}": defined(value) for beta, value in zip(SIDE_BY_SIDE, values, strict=True)}


def crossover(first: Candidate, second: Candidate) -> float | None:
    """The β at which two candidates swap; of several, the nearest to the plan's."""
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
