"""Whether two samples of scores are closer than independent samples ever are.

Rounding, jitter, counting rows or dropping a few leave the sampling noise of a set in its copy.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.predictions import Floats
from evallog.datasets.scores import distinct

_MOST_BINS = 100
# The median of |z| is 0.67 for sampling noise, and near 0 for a function of the ranks.
_SMOOTH = 0.3


class Sample(NamedTuple):
    ascending: Floats
    # How many rows lie below each score, and last how many there are. None for one row each.
    running: Floats | None = None

    @property
    def size(self) -> float:
        return len(self.ascending) if self.running is None else float(self.running[-1])

    def at(self, rows: NDArray[Any]) -> Floats:
        places = rows if self.running is None else np.searchsorted(self.running, rows, "right") - 1
        return self.ascending[places.astype(np.intp)]

    def edges(self, bins: int) -> Floats:
        """The lowest score of each bin of about equal size. Equal scores share a bin."""
        return distinct(self.at(np.arange(bins) * self.size // bins))

    def counts(self, edges: Floats) -> Floats:
        places = np.searchsorted(self.ascending, edges)
        below = places if self.running is None else self.running[places]
        return np.diff(below, append=self.size)


class Closeness(NamedTuple):
    # The log of a bound on the chance that independent samples are this close.
    log_chance: float
    shared_rows: float
    bins: int


def closeness(first: Sample, second: Sample, bin_rows: int) -> Closeness:
    """The lower tail of the chi-squared test that the two have one distribution."""
    total = first.size + second.size
    bins = int(min(_MOST_BINS, total // bin_rows))
    if bins < 2 or not first.size or not second.size:
        return Closeness(0.0, 0.0, 0)
    # Of large samples, evenly spaced rows place the edges well enough.
    step = max(total // (200 * bins), 1)
    spaced = [each.at(np.arange(0, each.size, step)) for each in (first, second)]
    pooled = Sample(np.sort(np.concatenate(spaced)))
    cuts = pooled.edges(bins)[1:]
    # Halfway between scores, so that a row and its jittered copy are seldom cut apart.
    lower = pooled.ascending[np.searchsorted(pooled.ascending, cuts) - 1]
    edges = np.append(-np.inf, lower / 2 + cuts / 2)
    ours, both = first.counts(edges), first.counts(edges) + second.counts(edges)
    ours, both, share = ours[both > 0], both[both > 0], first.size / total
    if len(both) < 2:
        return Closeness(0.0, 0.0, 0)
    # A twelfth is the variance of rounding to whole rows.
    squares = ((ours - both * share) ** 2 + 1 / 12) / (both * share * (1 - share))
    ratio = min(float(squares.sum()) / (len(both) - 1), 1.0)
    chernoff = (len(both) - 1) / 2 * (math.log(ratio) + 1 - ratio)
    return Closeness(chernoff, min((1 - ratio) * total / 2, first.size, second.size), len(both))


def is_smooth(sample: Sample) -> bool:
    """Whether scores lack sampling noise, as percentiles and normal scores of ranks do."""
    edges = sample.edges(int(min(_MOST_BINS, max(sample.size // 10, 1))))
    counts = sample.counts(edges)[:-1]
    if len(counts) < 3:
        return False
    with np.errstate(all="ignore"):
        bends = np.diff(np.log(counts / np.diff(edges)), 2) / np.sqrt(6 / counts[1:-1])
    return bool(np.median(np.abs(bends)) < _SMOOTH)
