"""Plausible tallies for the population that a sample came from.

Rows are never resampled one by one. Rows with the same label and the same predictions form one
pattern, and a draw gives each pattern a gamma-distributed weight. That is a Dirichlet draw,
because every metric is a ratio.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.entries.terms import ABSTAINED
from evallog.metrics.cells import Cells, ratio
from evallog.metrics.tally import Tally, cell_columns

DEFAULT_DRAWS = 4_000
# Jeffreys' prior: half a hit and half a miss for each class.
_PRIOR = 0.5
_MOST_SOURCES = 2_048
_MOST_VALUES = 2_000_000


def affordable(draws: int, classes: int) -> int:
    """Fewer draws where thousands of classes would fill the memory."""
    return min(draws, max(_MOST_VALUES // classes, 400))


class _Sum(NamedTuple):
    """The weight of some patterns, by class."""

    # What each source of noise adds to it or, once drawn, what each draw does.
    noise: NDArray[Any]
    # Its mean and variance where the noise is normal. Gamma noise is the weight itself.
    moments: NDArray[Any] | None

    def without(self, part: Self) -> "_Sum":
        assert self.moments is not None and part.moments is not None
        left = self.moments - part.moments
        return _Sum(self.noise - part.noise, left * (left > 1e-12 * self.moments))

    def weights(self) -> Floats:
        if self.moments is None:
            return self.noise.T
        # Wilson and Hilferty's cube turns the normal sum back into a gamma.
        mean, variance = self.moments[:, :, None]
        inverse = 1 / np.where(mean > 0, mean, np.inf)
        root = self.noise * (inverse / 3)
        root += 1 - variance * inverse**2 / 9
        np.maximum(root, 0, out=root)
        cubed: Floats = root * root
        root *= mean
        cubed *= root
        return cubed.T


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
            self._noise: NDArray[Any] = rng.standard_gamma(weights / scale, (draws, len(true)))
            return
        # Patterns share sources of normal noise under random signs, which keeps every covariance
        # in expectation. Dealing them out by size keeps the heavy ones apart.
        self._source = np.empty(len(true), np.intp)
        self._source[np.argsort(squares, kind="stable")] = np.arange(len(true)) % _MOST_SOURCES
        self._loading = np.sqrt(squares) * rng.choice([-1.0, 1.0], len(true))
        self._noise = rng.standard_normal((draws, _MOST_SOURCES), np.float32)

    def tallies(self, decisions: Sequence[NDArray[Any]]) -> Iterator[Tally]:
        """Each run's tallies, given what it predicts for each pattern.

        Many runs share one matrix product, since going through the noise is most of the work.
        """
        step = max(_MOST_VALUES // (self._classes * len(self._noise)), 1)
        for start in range(0, len(decisions), step):
            by_run = [list(self._parts(each)) for each in decisions[start : start + step]]
            drawn = iter(self._drawn([part for each in by_run for part in each]))
            for each in by_run:
                misses, *others = islice(drawn, len(each))
                hits = others.pop() if self._exact else self._whole.without(misses)
                missed = misses.weights()
                alarms = others[0].weights() if others else missed[:, ::-1]
                yield Tally(hits.weights(), missed, alarms)

    def _drawn(self, sums: Sequence[_Sum]) -> list[_Sum]:
        loadings = np.concatenate([each.noise for each in sums], dtype=self._noise.dtype)
        summed = (loadings @ self._noise.T).reshape(len(sums), self._classes, -1)
        return [_Sum(noise, each.moments) for noise, each in zip(summed, sums, strict=True)]

    def _parts(self, predicted: NDArray[Any]) -> Iterator[_Sum]:
        """Misses; false alarms unless they are those; hits unless they are the rest of a sum."""
        wrong = np.flatnonzero(predicted != self._true)
        yield self._sum(wrong, self._true[wrong])
        if self._classes > 2:
            alarms = wrong[predicted[wrong] != ABSTAINED]
            yield self._sum(alarms, predicted[alarms].astype(np.intp))
        if self._exact:
            right = np.flatnonzero(predicted == self._true)
            yield self._sum(right, self._true[right])

    @cached_property
    def _whole(self) -> _Sum:
        return self._drawn([self._sum(np.arange(len(self._true)), self._true)])[0]

    def _sum(self, patterns: NDArray[Any], codes: NDArray[Any]) -> _Sum:
        sources, size = self._noise.shape[1], self._classes
        places = codes * sources + self._source[patterns]
        loadings = np.bincount(places, self._loading[patterns], size * sources).reshape(size, -1)
        if self._exact:
            return _Sum(loadings, None)
        moments = (np.bincount(codes, e[patterns], size) for e in (self._weights, self._squares))
        return _Sum(loadings, np.array([*moments]))

    def prior(self, rng: np.random.Generator) -> Tally:
        """The half rows to add, each as heavy as a typical row of its class."""
        size, draws, scale = self._classes, len(self._noise), self._typical_weight
        if self._exact:
            hits, misses = rng.standard_gamma(_PRIOR, (2, draws, size)) * scale
        else:
            # Half a squared normal is a gamma of shape 0.5, in a quarter of the time.
            hits, misses = rng.standard_normal((2, draws, size)) ** 2 * (scale / 2)
        if size == 2:
            return Tally(hits, misses, misses[:, ::-1])
        others = max(np.count_nonzero(scale) - 1, 1)
        spread = (misses.sum(-1, keepdims=True) - misses) / others * (scale > 0)
        return Tally(hits, misses, spread)

    @cached_property
    def _typical_weight(self) -> Floats:
        weight = np.bincount(self._true, self._weights, self._classes)
        squares = np.bincount(self._true, self._squares, self._classes)
        scale: Floats = np.nan_to_num(ratio(squares, weight))
        # A group that lacks one class still has an uncertain precision.
        return np.where(weight > 0, scale, scale.max()) if self._classes == 2 else scale


def added(first: Tally, second: Tally) -> Tally:
    return Tally(*(a + b for a, b in zip(first.parts, second.parts, strict=True)))


def draw_measurement(
    measurement: Measurement, classes: int, draws: int, rng: np.random.Generator
) -> tuple[Tally, Tally]:
    """Draws from one run's own confusion matrix: without the prior, and with it."""
    true, predicted, weights, squares = cell_columns(measurement)
    patterns = PatternDraws(true, weights, squares, classes, affordable(draws, classes), rng)
    [bare] = patterns.tallies([predicted])
    return bare, added(bare, patterns.prior(rng))


def plain_counts(measurement: Measurement, classes: int) -> Cells | None:
    """The four cells, where they count independent rows of two classes."""
    if classes != 2 or measurement.spread or measurement.out_of_fold:
        return None
    table = [[0.0, 0.0], [0.0, 0.0]]
    for true, predicted, weight, square in measurement.cells:
        if weight is None or weight != square:
            return None
        table[true][predicted] = weight
    (tn, fp), (fn, tp) = table
    return Cells(tp, fp, fn, tn)


def draw_counts(counts: Cells, draws: int, rng: np.random.Generator) -> Cells:
    """What `draw_measurement` gives for `plain_counts`, in one step: gammas of one scale add up."""
    return Cells(*(rng.standard_gamma(each + _PRIOR, draws) for each in counts))
