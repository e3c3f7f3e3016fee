"""Puts a set's rows in time order within each series, and finds the incidents among them.

A *series* is the rows of one cluster, or all rows if no clusters are named. An *incident* is an
unbroken stretch of positive rows in one series, and an *alarm* is an unbroken stretch of alerts.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.predictions import Floats, Mask, Rows

Places = NDArray[np.intp]
# Times are kept as whole microseconds since 1970.
TICKS_PER_SECOND = 1_000_000
SECONDS_PER_DAY = 86_400


def time_ranks(
    times: NDArray[np.int64],
    clusters: NDArray[np.uint64] | None,
    tie_breaker: NDArray[Any] | None = None,
) -> NDArray[np.int32]:
    """Return each row's place when the rows are sorted by series and then by time.

    Rows of one series with equal times go by `tie_breaker`, or else keep their present order.
    """
    order = np.lexsort([key for key in (tie_breaker, times, clusters) if key is not None])
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks


class Stretches(NamedTuple):
    """Unbroken stretches of rows, each given by its first place and the place after its last."""

    starts: Places
    ends: Places

    def count_marked(self, marked: Mask) -> Places:
        """Return how many marked rows each stretch holds."""
        places = np.flatnonzero(marked)
        return np.searchsorted(places, self.ends) - np.searchsorted(places, self.starts)


class Timeline:
    """A set's rows in time order, one series after another.

    Every array here is in that order, and `order` converts other columns of the set to it.
    """

    def __init__(self, rows: Rows) -> None:
        assert rows.times is not None and rows.time_ranks is not None
        # A part of a set keeps the ranks that its rows had in the whole set.
        ranks = rows.time_ranks
        if ranks.max() == len(ranks) - 1:
            self.order: Places = np.empty(len(ranks), np.intp)
            self.order[ranks] = np.arange(len(ranks))
        else:
            self.order = np.argsort(ranks)
        self.times = rows.times[self.order]
        self.positive: Mask = rows.labels[self.order] == 1
        # Whether each row is in the same series as the row before.
        self.continues: Mask = np.ones(len(ranks), bool)
        if rows.clusters is not None:
            clusters = rows.clusters[self.order]
            self.continues[1:] = clusters[1:] == clusters[:-1]
        self.continues[0] = False

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def series(self) -> Stretches:
        """Return the stretch of rows that each series takes up."""
        starts = np.flatnonzero(~self.continues)
        return Stretches(starts, np.append(starts[1:], len(self)))

    @cached_property
    def incidents(self) -> Stretches:
        """Return the unbroken stretches of positive rows."""
        return self.stretches(self.positive)

    @cached_property
    def seconds(self) -> Floats:
        """Return the time from the row before to each row, which is 0 where a series begins."""
        steps = np.diff(self.times, prepend=self.times[0])
        return np.where(self.continues, steps / TICKS_PER_SECOND, 0.0)

    def stretches(self, marked: Mask) -> Stretches:
        """Return the unbroken stretches of marked rows. No stretch runs on into the next series."""
        joined = np.zeros(len(marked) + 1, bool)
        joined[1:-1] = marked[1:] & marked[:-1] & self.continues[1:]
        return Stretches(
            np.flatnonzero(marked & ~joined[:-1]), np.flatnonzero(marked & ~joined[1:]) + 1
        )

    def splits_a_series(self, codes: NDArray[Any]) -> bool:
        """Return whether a column, given in the set's own order, changes within any series."""
        ordered = codes[self.order]
        return bool(((ordered[1:] != ordered[:-1]) & self.continues[1:]).any())
