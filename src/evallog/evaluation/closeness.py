"""Tests whether two samples of scores are closer than independent samples ever are.

Rounding, jitter, counting rows or dropping a few leave the sampling noise of a set in its copy.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.predictions import Floats
from evallog.datasets.scores import distinct

# A judgement: finer bins are thrown by rounding and jitter, which move rows across their edges.
_MOST_BINS = 100
# A judgement: so many evenly spaced rows for each bin place the edges of a large sample well.
_ROWS_PER_EDGE = 200
# A judgement: with fewer rows in a bin, its count is too rough to show a lack of noise.
_SMOOTHNESS_BIN_ROWS = 10
# The variance of rounding to whole rows.
_ROUNDING_VARIANCE = 1 / 12
# A second difference of three counts has 1 + 4 + 1 times the variance of one count.
_BEND_COUNTS, _BEND_VARIANCE = 3, 6
# The median of |z| is 0.67 for sampling noise, and near 0 for a function of the ranks.
_SMOOTH = 0.3


class SortedScores(NamedTuple):
    """Sorted scores, each of which may stand for several rows."""

    ascending: Floats
    # How many rows lie below each score, and last how many there are. None for one row each.
    running: Floats | None = None

    @property
    def size(self) -> float:
        """Return the number of rows that the scores stand for."""
        return len(self.ascending) if self.running is None else float(self.running[-1])

    def at(self, rows: NDArray[Any]) -> Floats:
        """Return the scores at the given ranks, counted from 0 at the lowest score."""
        places = rows if self.running is None else np.searchsorted(self.running, rows, "right") - 1
        return self.ascending[places.astype(np.intp)]

    def edges(self, bins: int) -> Floats:
        """Cut the scores into bins of about equal size, and return each bin's lowest score."""
        return distinct(self.at(np.arange(bins) * self.size // bins))

    def counts(self, edges: Floats) -> Floats:
        """Count the rows in each bin of scores, given the lowest score of each bin."""
        places = np.searchsorted(self.ascending, edges)
        below = places if self.running is None else self.running[places]
        return np.diff(below, append=self.size)


class Closeness(NamedTuple):
    """How close two samples of scores are, and about how many shared rows would explain that."""

    # The log of a bound on the chance that independent samples are this close.
    log_chance: float
    shared_rows: float
    bins: int


def closeness(first: SortedScores, second: SortedScores, bin_rows: int) -> Closeness:
    """Measure how much less two samples of scores differ than sampling noise would make them.

    This is the lower tail of the chi-squared test that they have one distribution, bounded by
    Chernoff's inequality. `bin_rows` is the least number of rows for a bin of scores.
    """
    total = first.size + second.size
    bins = int(min(_MOST_BINS, total // bin_rows))
    if bins < 2 or not first.size or not second.size:
        return Closeness(0.0, 0.0, 0)
    step = max(total // (_ROWS_PER_EDGE * bins), 1)
    spaced = [sample.at(np.arange(0, sample.size, step)) for sample in (first, second)]
    pooled = SortedScores(np.sort(np.concatenate(spaced)))
    cuts = pooled.edges(bins)[1:]
    # Halfway between scores, so that a row and its jittered copy are seldom cut apart.
    lower = pooled.ascending[np.searchsorted(pooled.ascending, cuts) - 1]
    edges = np.append(-np.inf, lower / 2 + cuts / 2)
    in_first, both = first.counts(edges), first.counts(edges) + second.counts(edges)
    in_first, both, share = in_first[both > 0], both[both > 0], first.size / total
    if len(both) < 2:
        return Closeness(0.0, 0.0, 0)
    squares = ((in_first - both * share) ** 2 + _ROUNDING_VARIANCE) / (both * share * (1 - share))
    ratio = min(float(squares.sum()) / (len(both) - 1), 1.0)
    chernoff = (len(both) - 1) / 2 * (math.log(ratio) + 1 - ratio)
    return Closeness(chernoff, min((1 - ratio) * total / 2, first.size, second.size), len(both))


def is_smooth(sample: SortedScores) -> bool:
    """Return whether scores are spread too smoothly to be a random sample.

    Scores that were computed from ranks, such as percentiles, lack sampling noise in this way.
    """
    edges = sample.edges(int(min(_MOST_BINS, max(sample.size // _SMOOTHNESS_BIN_ROWS, 1))))
    counts = sample.counts(edges)[:-1]
    if len(counts) < _BEND_COUNTS:
        return False
    with np.errstate(all="ignore"):
        bends = np.diff(np.log(counts / np.diff(edges)), 2) / np.sqrt(_BEND_VARIANCE / counts[1:-1])
    return bool(np.median(np.abs(bends)) < _SMOOTH)
