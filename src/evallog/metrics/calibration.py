"""Measures calibration: whether scores that are probabilities match how often rows are positive.

Observed over expected and the calibration slope (Cox 1958) are the usual figures for risk models.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.datasets.scores import distinct
from evallog.metrics.curves import Curve

# These three are judgements, made for speed. Newton's method usually ends within ten steps.
_MOST_STEPS = 60
# A calibration chart has no more points than this.
_MOST_POINTS = 400
# The fit to all rows starts from a fit to this many rows of each class.
_SAMPLE = 1_000

# Rows of one class: whether they are positive, their log odds, and their weights.
_Block = tuple[bool, Floats, Floats]


def are_probabilities(rows: Predictions) -> bool:
    """Return whether the scores could be probabilities of the positive one of two classes.

    They must lie from 0 to 1, rise with the positive class, and take more than two values.
    """
    if not rows.binary or rows.scores is None or getattr(rows, "lower_is_positive", False):
        return False
    for repeat in rows.repeats.values() or [rows]:
        assert repeat.scores is not None
        low, high = repeat.scores.min(), repeat.scores.max()
        if low < 0 or high > 1 or not ((repeat.scores > low) & (repeat.scores < high)).any():
            return False
    return True


class _LogisticFit(NamedTuple):
    """A logistic regression of the label on the log odds of the score."""

    intercept: float
    slope: float
    # The slope's row of the inverse information matrix, which gives each row's influence on it.
    sensitivity: tuple[float, float] = (0.0, 0.0)

    def against(self, positive: bool, odds: Floats) -> Floats:
        """Return the log odds that the fitted regression gives to the wrong class of each row.

        The values are capped, so that their exponential is finite.
        """
        sign = -1 if positive else 1
        return np.minimum(sign * self.slope * odds + sign * self.intercept, 700.0)


class CalibrationFigures:
    """Three measures of how well probabilities are calibrated, with each row's influence on them.

    `values` holds observed over expected positives, the calibration slope, and the Brier score
    divided by that of always predicting the prevalence.
    """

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
        """Return how much each measure of calibration changes if a row is added at each score.

        The change is for each unit of the row's weight. `positive` gives the class of the added
        rows.
        """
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
    """Return the log odds of the scores strictly between 0 and 1, and an index of those scores."""
    every = not len(scores) or (scores.min() > 0 and scores.max() < 1)
    inside = slice(None) if every else (scores > 0) & (scores < 1)
    kept = scores[inside]
    return np.log(kept / (1 - kept)), inside


def _fit(curve: Curve) -> _LogisticFit | None:
    """Fit a logistic regression of the label on the log odds of the score.

    Return None if the scores separate the classes completely, since no slope is then the best.
    """
    samples: list[_Block] = []
    for positive, side in ((True, curve.positives), (False, curve.negatives)):
        inside = side.scores[side.scores.searchsorted(0, "right") : side.scores.searchsorted(1)]
        if not len(inside):
            return None
        picks = np.linspace(0, len(inside) - 1, min(len(inside), _SAMPLE)).round().astype(int)
        scores = inside[picks]
        # Each picked score stands for the rows around it, so that the total weight is kept.
        above = side.above(np.append(scores[0], scores[:-1] / 2 + scores[1:] / 2))
        mass = -np.diff(above, append=side.above(1.0))
        samples.append((positive, _log_odds(scores)[0], mass))
    (_, positive_odds, positives), (_, negative_odds, negatives) = samples
    if positive_odds[0] >= negative_odds[-1] or negative_odds[0] >= positive_odds[-1]:
        return None
    flat = _LogisticFit(math.log(positives.sum() / negatives.sum()), 0.0)
    start = _newton(lambda: samples, flat) or flat

    def blocks() -> Iterator[_Block]:
        for positive, scores, mass in curve.blocks():
            odds, inside = _log_odds(scores)
            yield positive, odds, mass[inside]

    return _newton(blocks, start)


def _newton(blocks: Callable[[], Iterable[_Block]], line: _LogisticFit) -> _LogisticFit | None:
    """Improve a logistic fit by Newton's method, or return None if the fit does not converge.

    A step that raises the loss, or that ends where the loss is flat, is halved.
    """
    least, last = math.inf, line
    for _ in range(_MOST_STEPS):
        loss, by_intercept, by_slope, flat, cross, steep = sum(
            (_sums(line, *block) for block in blocks()), np.zeros(6)
        ).tolist()
        determinant = flat * steep - cross * cross
        if loss > least or not determinant > 1e-13 * flat * steep:
            line = _LogisticFit(
                (line.intercept + last.intercept) / 2, (line.slope + last.slope) / 2
            )
            continue
        up = (steep * by_intercept - cross * by_slope) / determinant
        tilt = (flat * by_slope - cross * by_intercept) / determinant
        least, last = loss, line
        sensitivity = (-cross / determinant, flat / determinant)
        line = _LogisticFit(line.intercept + up, line.slope + tilt, sensitivity)
        # The method converges quadratically, so any further step would be negligible.
        if up * by_intercept + tilt * by_slope < 1e-8 * loss:
            return line
    return None


def _sums(line: _LogisticFit, positive: bool, odds: Floats, mass: Floats) -> Floats:
    """Return the six sums over some rows that one Newton step of a logistic regression needs.

    They are the log loss, its negative gradient by intercept and by slope, and the three different
    entries of its matrix of second derivatives.
    """
    against = np.exp(line.against(positive, odds))
    whole = 1 + against
    wrong = mass * (against / whole)
    spread = wrong / whole
    tilted, sign = spread * odds, 1 if positive else -1
    descent = sign * wrong.sum(), sign * (wrong @ odds)
    return np.array([mass @ np.log(whole), *descent, spread.sum(), tilted.sum(), tilted @ odds])


class _Level(NamedTuple):
    """A range of scores to which the isotonic regression gives one share of positives."""

    lowest_score: float
    positives: float
    size: float


def reliability(rows: Predictions) -> tuple[Floats, Floats]:
    """Return the points of a calibration chart: scores, and the share of positives at each score.

    The shares are the isotonic regression, found by pooling adjacent violators. Each flat level
    is given by its lowest and its highest score. Where the positives have too many different
    scores for a chart, neighbouring scores are pooled first.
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
    hits, sizes = (-np.diff(above, append=0.0) for above in (cells.tp, cells.alerts))
    levels: list[_Level] = []
    for start, found, size in zip(starts, hits, sizes, strict=True):
        while levels and levels[-1].positives * size >= found * levels[-1].size:
            start, more, larger = levels.pop()
            found, size = found + more, size + larger
        levels.append(_Level(start, found, size))
    lowest, found, size = np.array(levels).T
    highest = np.append(curve.scores[curve.scores.searchsorted(lowest[1:]) - 1], curve.scores[-1])
    return np.column_stack([lowest, highest]).ravel(), np.repeat(found / size, 2)
