"""Finds rows that were copied between validation and test by their *twin* scores.

Twins are two rows with one score that no third row has. In an honest split, twins fall on the same
side about as often as on opposite sides. Copied rows always fall on opposite sides.
"""

from typing import NamedTuple

import numpy as np

from evallog.basics.tails import binomial_at_least
from evallog.datasets.ordering import merged
from evallog.datasets.predictions import Floats
from evallog.evaluation.split_rows import LabelsByScore

# A judgement: so many rows on either side of a score show each split's local share of the rows.
_NEIGHBOURS = 50


class Twins(NamedTuple):
    """The scores that occur exactly twice in the two splits together, once in each split."""

    scores: Floats
    # The chance that an honest split has so many.
    chance: float
    # How many more there are than an honest split would have.
    excess: float


def find_twins(validation: Floats, test: Floats) -> Twins:
    """Find the scores that two sorted splits have once each, and test if there are too many."""
    pooled = merged(validation, test)
    equal = np.concatenate([[False], pooled[1:] == pooled[:-1], [False]])
    places = np.flatnonzero(equal[1:-1] & ~equal[:-2] & ~equal[2:])
    if not len(places) or not len(validation) or not len(test):
        return Twins(np.empty(0), 1.0, 0.0)
    twice = pooled[places]
    straddling = twice[_count_between(validation, twice, twice) == 1]
    # Where one split was down-sampled, its share of the rows depends on the score.
    low = pooled[np.maximum(places - _NEIGHBOURS, 0)]
    high = pooled[np.minimum(places + _NEIGHBOURS, len(pooled) - 1)]
    nearby = _count_between(validation, low, high) / _count_between(pooled, low, high)
    overall = len(validation) / len(pooled)
    honest_share = max(2 * overall * (1 - overall), float((2 * nearby * (1 - nearby)).mean()))
    expected = (len(twice) - len(straddling)) * honest_share / (1 - honest_share)
    chance = binomial_at_least(len(straddling), len(twice), honest_share)
    return Twins(straddling, chance, max(len(straddling) - expected, 0.0))


def _count_between(ascending: Floats, low: Floats, high: Floats) -> Floats:
    counts = np.searchsorted(ascending, high, "right") - np.searchsorted(ascending, low)
    return counts.astype(float)


def label_disagreements(
    twin_scores: Floats, validation: LabelsByScore, test: LabelsByScore
) -> tuple[int, int]:
    """Count the validation rows whose label differs from that of their twin in test.

    Also count those whose label differs from that of the twin's neighbour by score, which is how
    many disagreements unrelated rows would give.
    """
    labels = validation.labels[np.searchsorted(validation.scores, twin_scores)]
    twins = np.searchsorted(test.scores, twin_scores)
    neighbours = np.where(twins > 0, twins - 1, 1)
    with_twin = int(np.count_nonzero(test.labels[twins] != labels))
    return with_twin, int(np.count_nonzero(test.labels[neighbours] != labels))
