"""Counts hits and false alarms at any threshold, and gives the areas under the curves."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from evallog.basics.threads import cached_property
from evallog.datasets.ordering import merged
from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.datasets.scores import distinct
from evallog.metrics.cells import Cells, Value

# Rows are worked through in blocks that stay in the processor's cache: 64 KB of floats. Past
# 10,000 numbers OpenBLAS shares a dot product among threads, which on a busy machine wait for each
# other far longer than the product takes.
BLOCK = 8_192


class _SortedScores:
    """The scores of one class, in ascending order. Rows that weigh nothing are left out."""

    def __init__(self, scores: Floats, mass: Floats | None, *, in_order: bool = False) -> None:
        self._weight_from: Floats | None = None
        if mass is None:
            self.scores = scores if in_order else np.sort(scores)
            return
        order = np.flatnonzero(mass > 0)
        order = order[np.argsort(scores[order])]
        self.scores = scores[order]
        self._weight_from = np.append(np.cumsum(mass[order][::-1])[::-1], 0.0)

    @property
    def total(self) -> float:
        return float(len(self.scores) if self._weight_from is None else self._weight_from[0])

    def above(self, thresholds: Value, *, inclusive: bool = True) -> Value:
        """Return the weight of the rows that score at or above each threshold."""
        start = np.searchsorted(self.scores, thresholds, "left" if inclusive else "right")
        return (
            (len(self.scores) - start) * 1.0
            if self._weight_from is None
            else self._weight_from[start]
        )

    def blocks(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield the scores and their weights, a block of rows at a time."""
        for start in range(0, len(self.scores), BLOCK):
            scores = self.scores[start : start + BLOCK]
            if self._weight_from is None:
                yield scores, np.ones(len(scores))
            else:
                yield scores, -np.diff(self._weight_from[start : start + BLOCK + 1])


class Curve:
    """The scores of a two-class problem, arranged to give the confusion matrix at any threshold.

    Positives and negatives are sorted separately, so that a count is one binary search.
    """

    def __init__(self, positive: Mask, scores: Floats, mass: Floats | None = None) -> None:
        self.positives, self.negatives = (
            _SortedScores(scores[side], None if mass is None else mass[side])
            for side in (positive, ~positive)
        )

    @classmethod
    def of(cls, split: Predictions) -> Self:
        """Arrange a split's scores so that the confusion matrix can be read at any threshold.

        For a repeated cross-validation, the counts are averages over the repeats.
        """
        assert split.scores is not None
        if (times := len(split.repeats)) > 1:
            scores = np.ravel([repeat.scores for repeat in split.repeats.values()])
            mass = np.ones(len(split)) if split.mass is None else split.mass
            return cls(np.tile(split.labels == 1, times), scores, np.tile(mass / times, times))
        if split.mass is not None:
            return cls(split.labels == 1, split.scores, split.mass)
        # The split's fingerprints and the checks for shared rows need the same sorted scores.
        curve = cls.__new__(cls)
        curve.negatives, curve.positives = (
            _SortedScores(scores, None, in_order=True) for scores in split.sorted_by_class
        )
        return curve

    @cached_property
    def scores(self) -> Floats:
        """Return the scores of all rows, in ascending order."""
        return merged(self.positives.scores, self.negatives.scores)

    @cached_property
    def positive_scores(self) -> Floats:
        return distinct(self.positives.scores)

    @property
    def corners(self) -> Floats:
        """Return the scores worth trying as a threshold: each positive row's, and the highest.

        Any other threshold catches no more positives than the next of these scores above it, and
        raises more false alarms.
        """
        return distinct(np.append(self.positive_scores, self.scores[-1]))

    def blocks(self) -> Iterator[tuple[bool, Floats, Floats]]:
        """Yield the rows in chunks of one class each, as (whether positive, scores, weights)."""
        for positive, side in ((True, self.positives), (False, self.negatives)):
            for scores, mass in side.blocks():
                yield positive, scores, mass

    def at(self, thresholds: Value) -> Cells:
        """Return TP, FP, FN and TN at a threshold, or at each of an array of thresholds."""
        tp, fp = self.positives.above(thresholds), self.negatives.above(thresholds)
        return Cells(tp, fp, self.positives.total - tp, self.negatives.total - fp)

    def below(self, score: float) -> float | None:
        """Return the highest score under the given one, or None if no row scores lower."""
        place = np.searchsorted(self.scores, score)
        return float(self.scores[place - 1]) if place else None

    def midpoint(self, score: float) -> float:
        """Return the point halfway between a score and the next lower score of any row.

        Return the score itself if no row scores lower, or if no float lies between the two.
        """
        lower = self.below(score)
        if lower is None:
            return score
        middle = lower / 2 + score / 2
        return middle if lower < middle < score else score

    def average_precision(self) -> float:
        if not self.positives.total:
            return np.nan
        cells = self.at(self.positive_scores)
        return min(float((self._steps(cells) * cells.precision).sum() / self.positives.total), 1.0)

    def roc_auc(self) -> float:
        if not self.positives.total or not self.negatives.total:
            return np.nan
        cells = self.at(self.positive_scores)
        strictly_above = self.negatives.above(self.positive_scores, inclusive=False)
        beaten = self.negatives.total - (cells.fp + strictly_above) / 2
        pairs = self.positives.total * self.negatives.total
        return float(np.clip((self._steps(cells) * beaten).sum() / pairs, 0, 1))

    @staticmethod
    def _steps(cells: Cells) -> Value:
        return cells.tp - np.append(cells.tp[1:], 0.0)
