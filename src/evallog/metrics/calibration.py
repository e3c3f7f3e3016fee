"""Whether scores that are probabilities mean what they say."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.datasets.scores import distinct
from evallog.metrics.curves import Curve

_MOST_STEPS = 60
_MOST_POINTS = 400
# A fit to this many rows of each class is where the fit to all of them starts.
_SAMPLE = 1_000

# Rows of one class: whether they are positive, their log odds, and their weights.
_Block = tuple[bool, Floats, Floats]


def are_probabilities(rows: Predictions) -> bool:
    """Scores from 0 to 1 for the positive one of two classes, and more than bare decisions."""
    if not rows.binary or rows.scores is None or getattr(rows, "lower_is_positive", False):
        return False
    for each in rows.repeats.values() or [rows]:
        assert each.scores is not None
        low, high = each.scores.min(), each.scores.max()
        if low < 0 or high > 1 or not ((each.scores > low) & (each.scores < high)).any():
            return False
    return True


class _Line(NamedTuple):
    """A logistic regression of the label on the log odds."""

    intercept: float
    slope: float
    # The slope's row of the inverse of the information.
    sensitivity: tuple[float, float] = (0.0, 0.0)

    def against(self, positive: bool, odds: Floats) -> Floats:
        """The log odds against the rows' own class."""
        sign = -1 if positive else 1
        return np.minimum(sign * self.slope * odds + sign * self.intercept, 700.0)


class Figures:
    """Observed over expected positives, the slope, and the Brier score over a constant's."""

    def __init__(self, curve: Curve) -> None:
        positives, negatives = curve.positives.total, curve.negatives.total
        expected = brier = 0.0
        for positive, scores, mass in curve.blocks():
            expected += float(mass @ scores)
            brier += float(mass @ (scores - positive) ** 2)
        self._prevalence = positives / (positives + negatives)
        self._expected = expected if expected > 1e-100 * positives else math.nan
        self._constant = negatives * self._prevalence
        self._line = _fit(curve)
        slope = self._line.slope if self._line else math.nan
        self.values = np.array([positives / self._expected, slope, brier / self._constant])

    def influence(self, positive: bool, scores: Floats) -> Floats:
        """What a unit of weight at each score adds to the three figures."""
        ratio, _, loss = self.values
        moves = np.zeros((3, len(scores)))
        moves[0] = (positive - ratio * scores) / self._expected
        moves[2] = (scores - positive) ** 2 - loss * (positive - self._prevalence) ** 2
        moves[2] /= self._constant
        if line := self._line:
            odds, inside = _log_odds(scores)
            against = np.exp(line.against(positive, odds))
            residual = against / (1 + against) * (1 if positive else -1)
            moves[1, inside] = residual * (line.sensitivity[0] + line.sensitivity[1] * odds)
        return moves


def _log_odds(scores: Floats) -> tuple[Floats, slice | Mask]:
    """Of the scores that have them, and which those are: 0 and 1 have none."""
    every = not len(scores) or (scores.min() > 0 and scores.max() < 1)
    inside = slice(None) if every else (scores > 0) & (scores < 1)
    kept = scores[inside]
    return np.log(kept / (1 - kept)), inside


def _fit(curve: Curve) -> _Line | None:
    """None where no score of one class lies beyond the other's, since no slope is then best."""
    samples: list[_Block] = []
    for positive, side in ((True, curve.positives), (False, curve.negatives)):
        inside = side.scores[side.scores.searchsorted(0, "right") : side.scores.searchsorted(1)]
        if not len(inside):
            return None
        picks = np.linspace(0, len(inside) - 1, min(len(inside), _SAMPLE)).round().astype(int)
        scores = inside[picks]
        # Each stands for the rows up to the next, so that the weights are kept.
        above = side.above(np.append(scores[0], scores[:-1] / 2 + scores[1:] / 2))
        mass = -np.diff(above, append=side.above(1.0))
        samples.append((positive, _log_odds(scores)[0], mass))
    (_, ours, positives), (_, theirs, negatives) = samples
    if ours[0] >= theirs[-1] or theirs[0] >= ours[-1]:
        return None
    flat = _Line(math.log(positives.sum() / negatives.sum()), 0.0)
    start = _newton(lambda: samples, flat) or flat

    def blocks() -> Iterator[_Block]:
        for positive, scores, mass in curve.blocks():
            odds, inside = _log_odds(scores)
            yield positive, odds, mass[inside]

    return _newton(blocks, start)


def _newton(blocks: Callable[[], Iterable[_Block]], line: _Line) -> _Line | None:
    least, last = math.inf, line
    for _ in range(_MOST_STEPS):
        loss, by_intercept, by_slope, flat, cross, steep = sum(
            (_sums(line, *block) for block in blocks()), np.zeros(6)
        ).tolist()
        determinant = flat * steep - cross * cross
        if loss > least or not determinant > 1e-13 * flat * steep:
            line = _Line((line.intercept + last.intercept) / 2, (line.slope + last.slope) / 2)
            continue
        up = (steep * by_intercept - cross * by_slope) / determinant
        tilt = (flat * by_slope - cross * by_intercept) / determinant
        least, last = loss, line
        sensitivity = (-cross / determinant, flat / determinant)
        line = _Line(line.intercept + up, line.slope + tilt, sensitivity)
        # The step after one this small would be its square.
        if up * by_intercept + tilt * by_slope < 1e-8 * loss:
            return line
    return None


def _sums(line: _Line, positive: bool, odds: Floats, mass: Floats) -> Floats:
    """The log loss, its descent in the intercept and the slope, and its curvature."""
    against = np.exp(line.against(positive, odds))
    whole = 1 + against
    wrong = mass * (against / whole)
    spread = wrong / whole
    tilted, sign = spread * odds, 1 if positive else -1
    descent = sign * wrong.sum(), sign * (wrong @ odds)
    return np.array([mass @ np.log(whole), *descent, spread.sum(), tilted.sum(), tilted @ odds])


def reliability(rows: Predictions) -> tuple[Floats, Floats]:
    """Scores, ascending, and the share of positives at each: the isotonic regression.

    Each level is given by its lowest and its highest score. Where the positives have more than
    `_MOST_POINTS` / 2 different scores, neighbours are pooled first.
    """
    curve = Curve.of(rows)
    steps = curve.positive_scores
    if len(steps) >= _MOST_POINTS // 2:
        steps = steps[np.linspace(0, len(steps) - 1, _MOST_POINTS // 2 - 1).astype(int)]
    if not len(curve.scores):
        return np.empty(0), np.empty(0)
    # The share can rise only at a positive.
    starts = distinct(np.append(curve.scores[0], steps))
    cells = curve.at(starts)
    hits, sizes = (-np.diff(each, append=0.0) for each in (cells.tp, cells.alerts))
    levels: list[tuple[float, float, float]] = []
    for start, found, size in zip(starts, hits, sizes, strict=True):
        while levels and levels[-1][1] * size >= found * levels[-1][2]:
            start, more, larger = levels.pop()
            found, size = found + more, size + larger
        levels.append((start, found, size))
    lowest, found, size = np.array(levels).T
    highest = np.append(curve.scores[curve.scores.searchsorted(lowest[1:]) - 1], curve.scores[-1])
    return np.column_stack([lowest, highest]).ravel(), np.repeat(found / size, 2)
