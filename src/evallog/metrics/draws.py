"""Plausible tallies for the population that a sample came from.

Rows are never resampled one by one. Rows with the same label and the same predictions form one
pattern, and a draw gives each pattern a gamma-distributed weight. That is a Dirichlet draw,
because every metric is a ratio.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.predictions import Floats
from evallog.events import Measurement
from evallog.metrics.cells import ratio
from evallog.metrics.tally import Tally, cell_columns
from evallog.terms import ABSTAINED

DEFAULT_DRAWS = 4_000
# Jeffreys' prior: half a hit and half a miss for each class.
_PRIOR = 0.5
_MOST_SOURCES = 2_048
_MOST_VALUES = 2_000_000


def affordable(draws: int, classes: int) -> int:
    """Fewer draws where thousands of classes would fill the memory."""
    return min(draws, max(_MOST_VALUES // classes, 400))


class PatternDraws:
    """Random weights for a table of patterns, shared by every run that predicted them."""

    def __init__(
        self,
        true: NDArray[Any],
        weights: Floats,
        squares: Floats,
        classes: int,
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self._true, self._weights, self._squares, self._classes = true, weights, squares, classes
        self._exact = len(true) <= _MOST_SOURCES
        if self._exact:
            scale = squares / weights
            self._source, self._loading = np.arange(len(true)), scale
            self._noise = rng.standard_gamma(weights / scale, (draws, len(true)))
            return
        # Patterns share sources of normal noise under random signs, which keeps every covariance
        # in expectation. Dealing them out by size keeps the heavy ones apart.
        self._source = np.empty(len(true), np.intp)
        self._source[np.argsort(squares, kind="stable")] = np.arange(len(true)) % _MOST_SOURCES
        self._loading = np.sqrt(squares) * rng.choice([-1.0, 1.0], len(true))
        self._noise = rng.standard_normal((draws, _MOST_SOURCES))

    def tally(self, predicted: NDArray[Any]) -> Tally:
        """One run's tallies, given what it predicts for each pattern."""
        right = predicted == self._true
        hits, misses = self._sum(self._true, right), self._sum(self._true, ~right)
        if self._classes == 2:
            return Tally(hits, misses, misses[:, ::-1])
        return Tally(hits, misses, self._sum(predicted, ~right & (predicted != ABSTAINED)))

    def _sum(self, by_class: NDArray[Any], chosen: NDArray[Any]) -> Floats:
        sources, size, codes = self._noise.shape[1], self._classes, by_class[chosen]
        places = self._source[chosen] * size + codes
        loadings = np.bincount(places, self._loading[chosen], sources * size)
        summed: Floats = self._noise @ loadings.reshape(sources, size)
        if self._exact:
            return summed
        # Wilson and Hilferty's cube turns the normal sum back into a gamma.
        mean = np.bincount(codes, self._weights[chosen], size)
        inverse = np.nan_to_num(ratio(1.0, mean))
        relative_variance = np.bincount(codes, self._squares[chosen], size) * inverse**2
        cubed: Floats = np.maximum(1 - relative_variance / 9 + summed * inverse / 3, 0) ** 3
        return cubed * mean

    def prior(self, rng: np.random.Generator) -> Tally:
        """The half rows to add, each as heavy as a typical row of its class."""
        size, draws = self._classes, len(self._noise)
        weight = np.bincount(self._true, self._weights, size)
        scale = np.nan_to_num(ratio(np.bincount(self._true, self._squares, size), weight))
        if size == 2:
            # A group that lacks one class still has an uncertain precision.
            scale = np.where(weight > 0, scale, scale.max())
        hits, misses = rng.standard_gamma(_PRIOR, (2, draws, size)) * scale
        others = max(np.count_nonzero(scale) - 1, 1)
        spread = (misses.sum(-1, keepdims=True) - misses) / others * (scale > 0)
        return Tally(hits, misses, spread)


def added(first: Tally, second: Tally) -> Tally:
    return Tally(*(a + b for a, b in zip(first.parts, second.parts, strict=True)))


def draw_measurement(
    measurement: Measurement, classes: int, draws: int, rng: np.random.Generator
) -> tuple[Tally, Tally]:
    """Draws from one run's own confusion matrix: without the prior, and with it."""
    true, predicted, weights, squares = cell_columns(measurement)
    patterns = PatternDraws(true, weights, squares, classes, affordable(draws, classes), rng)
    bare = patterns.tally(predicted)
    return bare, added(bare, patterns.prior(rng))
