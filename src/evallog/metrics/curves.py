"""Counts at any threshold, and the metrics that take in every threshold."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.datasets.scores import distinct
from evallog.metrics.cells import Cells, Value

# Rows are worked through in blocks that stay in the processor's cache.
BLOCK = 16_384


class _Side:
    """One class's scores in ascending order. Rows that weigh nothing are left out."""

    def __init__(self, scores: Floats, mass: Floats | None) -> None:
        self._tail: Floats | None = None
        if mass is None:
            self.scores = np.sort(scores)
            return
        order = np.flatnonzero(mass > 0)
        order = order[np.argsort(scores[order])]
        self.scores = scores[order]
        self._tail = np.append(np.cumsum(mass[order][::-1])[::-1], 0.0)

    @property
    def total(self) -> float:
        return float(len(self.scores) if self._tail is None else self._tail[0])

    def above(self, thresholds: Value, *, inclusive: bool = True) -> Value:
        start = np.searchsorted(self.scores, thresholds, "left" if inclusive else "right")
        return (len(self.scores) - start) * 1.0 if self._tail is None else self._tail[start]

    def blocks(self) -> Iterator[tuple[Floats, Floats]]:
        """The scores and their weights."""
        for start in range(0, len(self.scores), BLOCK):
            scores = self.scores[start : start + BLOCK]
            if self._tail is None:
                yield scores, np.ones(len(scores))
            else:
                yield scores, -np.diff(self._tail[start : start + BLOCK + 1])


class Curve:
    """Positives and negatives sorted apart, so that a count is one binary search."""

    def __init__(self, positive: Mask, scores: Floats, mass: Floats | None = None) -> None:
        self.positives, self.negatives = (
            _Side(scores[side], None if mass is None else mass[side])
            for side in (positive, ~positive)
        )

    @classmethod
    def of(cls, split: Predictions) -> Self:
        """Of a cross-validation, the repeats together, as a mean."""
        assert split.scores is not None
        if (times := len(split.repeats)) > 1:
            scores = np.ravel([each.scores for each in split.repeats.values()])
            mass = np.ones(len(split)) if split.mass is None else split.mass
            return cls(np.tile(split.labels == 1, times), scores, np.tile(mass / times, times))
        return cls(split.labels == 1, split.scores, split.mass)

    @cached_property
    def scores(self) -> Floats:
        """Every row's score, ascending."""
        both = np.concatenate([self.positives.scores, self.negatives.scores])
        both.sort()
        return both

    @cached_property
    def positive_scores(self) -> Floats:
        return distinct(self.positives.scores)

    @property
    def corners(self) -> Floats:
        """The scores that can be an optimum. Any other only adds false alarms to the one above."""
        return distinct(np.append(self.positive_scores, self.scores[-1]))

    def blocks(self) -> Iterator[tuple[bool, Floats, Floats]]:
        """Rows of one class at a time: whether they are positive, their scores and weights."""
        for positive, side in ((True, self.positives), (False, self.negatives)):
            for scores, mass in side.blocks():
                yield positive, scores, mass

    def at(self, thresholds: Value) -> Cells:
        tp, fp = self.positives.above(thresholds), self.negatives.above(thresholds)
        return Cells(tp, fp, self.positives.total - tp, self.negatives.total - fp)

    def below(self, score: float) -> float | None:
        """The next lower score."""
        place = np.searchsorted(self.scores, score)
        return float(self.scores[place - 1]) if place else None

    def midpoint(self, score: float) -> float:
        """Halfway to the next lower score; the score itself if no float lies between."""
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
