"""Joins two sets on their ids, and sums up how their labels and scores agree on the shared rows.

The result, an `IdJoin`, holds only counts. So an external data engine can compute it too, without
handing over its rows.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics.tails import fisher_lower, poisson_at_most
from evallog.datasets.agreement import FEW_LABELS, LabelCounts
from evallog.datasets.predictions import Floats, Rows
from evallog.datasets.sketches import HASH_BYTES, IdSketches, Sketch

Places = NDArray[np.intp]

# Keeps the logarithm of a chance finite.
_LEAST_CHANCE = 1e-300


class LabelPair(NamedTuple):
    """One cell of a cross-table of two datasets' labels: the shared ids with a given pair of
    labels.
    """

    first_label: Hashable
    second_label: Hashable
    rows: int
    # How many of these rows have the same score in both sets, but for rounding.
    same_score: int


class ScoreAgreement(NamedTuple):
    """How closely two sets' scores agree on the ids that both have.

    The default values mean that there is no evidence of agreement.
    """

    # The chance that unrelated scores agree so well within each class.
    chance: float = 1.0
    # Whether the scores have one order within each class, as in two files sorted by score.
    sorted_alike: bool = False
    # The chance that the first set's scores would all be met by an unrelated file of such scores.
    chance_all_equal: float = 1.0


@dataclass(frozen=True)
class IdJoin:
    """Counts that say how two sets' labels and scores agree on the rows with the same ids.

    Both sets must use the same names for their classes.
    """

    pairs: Sequence[LabelPair]
    # The number of rows in each class of each whole set.
    first_classes: Mapping[Any, int]
    second_classes: Mapping[Any, int]
    scores: ScoreAgreement
    # Whether each set's ids only number its rows.
    first_numbered: bool = False
    second_numbered: bool = False
    # Whether the second set's file lists its rows class by class, or in another regular order.
    sorted_by_class: bool = False

    @property
    def rows(self) -> int:
        """Return the number of shared rows."""
        return sum(pair.rows for pair in self.pairs)

    def label_counts(self) -> LabelCounts:
        """Count the rows that two sets share, and those with a rare label in either set or in both.

        A rare label is any label but the second set's commonest class.
        """
        usual = max(self.second_classes, key=self.second_classes.__getitem__)
        rare_in_first = [pair for pair in self.pairs if pair.first_label != usual]
        return LabelCounts(
            self.rows,
            sum(pair.rows for pair in rare_in_first),
            sum(pair.rows for pair in self.pairs if pair.second_label != usual),
            sum(pair.rows for pair in rare_in_first if pair.second_label != usual),
        )


def shared_places(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> tuple[Places, Places]:
    """Return where the ids that two sorted arrays have in common stand in each array."""
    places = np.minimum(np.searchsorted(second, first), len(second) - 1)
    in_first = np.flatnonzero(second[places] == first)
    return in_first, places[in_first]


def upper_half_agreement(first: Floats, second: Floats) -> tuple[float, float]:
    """Compare which rows lie above the median in two scorings of the same rows.

    Return the chance that unrelated scores would have so many of those rows in common (Fisher's
    exact test), and the share that they do have in common.
    """
    first_high, second_high = first > np.median(first), second > np.median(second)
    both = int((first_high & second_high).sum())
    first_size, second_size = int(first_high.sum()), int(second_high.sum())
    chance = fisher_lower(second_size - both, len(first) - first_size, both, first_size)
    return chance, both / max(first_size, second_size, 1)


def in_one_order(first: Floats, second: Floats) -> bool:
    """Return whether two scorings of the same rows never order a pair in opposite ways."""
    return bool((np.diff(second[np.lexsort((second, first))]) >= 0).all())


def score_agreement(labels: NDArray[Any], first: Floats, second: Floats) -> ScoreAgreement:
    """Measure how two sets' scores agree on their shared rows, or on a random sample of those.

    The classes are tested one by one, because any two useful models agree across classes. The
    tests are combined by Fisher's method.
    """
    if not len(labels):
        return ScoreAgreement()
    classes = [labels == label for label in np.unique(labels)]
    chances = [upper_half_agreement(first[rows], second[rows])[0] for rows in classes]
    surprise = -sum(math.log(max(chance, _LEAST_CHANCE)) for chance in chances)
    shares = np.unique(first, return_counts=True)[1] / len(first)
    return ScoreAgreement(
        chance=poisson_at_most(len(chances) - 1, surprise),
        sorted_alike=all(in_one_order(first[rows], second[rows]) for rows in classes),
        chance_all_equal=float((shares**2).sum()) ** len(first),
    )


def count_shared_labels(first: Rows, second: Rows) -> tuple[int, LabelCounts | None]:
    """Return how many ids two sets share and, if both have labels, how those labels agree.

    The sets may be of different experiments, and so may code their classes differently.
    """
    assert first.ids is not None and second.ids is not None
    in_first, in_second = shared_places(first.ids, second.ids)
    if not len(in_first) or not first.labelled or not second.labelled:
        return len(in_first), None
    first_labels, second_labels = first.labels[in_first], second.labels[in_second]
    first_rare = first_labels != np.bincount(first_labels).argmax()
    second_rare = second_labels != np.bincount(second_labels[~first_rare]).argmax()
    shared, both = len(in_first), int((first_rare & second_rare).sum())
    return shared, LabelCounts(shared, int(first_rare.sum()), int(second_rare.sum()), both)


def look_up_sketches(rows: Rows, sketches: IdSketches) -> tuple[bool, LabelCounts | None]:
    """Search one set's rows for the stored sample of ids of a set whose rows were deleted.

    Return whether any id was found and, if both sets have labels, how those labels agree.
    """
    assert rows.ids is not None
    shortened = rows.ids >> np.uint64(64 - 8 * HASH_BYTES)

    def places_of(sketch: Sketch | None) -> Places:
        hashes = np.array(sorted(sketch.hashes) if sketch else [], np.uint64)
        return shared_places(hashes, shortened)[1]

    found, found_rare = places_of(sketches.ids), places_of(sketches.rare)
    if not rows.labelled or sketches.rare is None or len(found_rare) < FEW_LABELS:
        return bool(len(found) or len(found_rare)), None
    rare = rows.labels != np.bincount(rows.labels).argmax()
    both = int(rare[found_rare].sum())
    # The pruned set's rare rows are known up to a limit. The share of the rows below that limit
    # which the pruned set has at all is estimated from the sample of all its ids.
    in_reach = shortened <= sketches.rare.limit
    share = max(len(found), 1) / max(int((shortened <= sketches.ids.limit).sum()), 1)
    rare_here = max(both, int((rare & in_reach).sum()) * share)
    shared = max(int(in_reach.sum()) * share, rare_here + len(found_rare) - both)
    return True, LabelCounts(shared, rare_here, len(found_rare), both, exact=False)
