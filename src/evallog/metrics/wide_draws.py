"""Draws confusion matrices that have very many classes, with less work than `draws.py` would do.

The draws have the same distribution. Classes that do not occur are left out, which matters in a
small group of rows. Where clusters give each metric a variance of its own, one set of random
numbers is stretched to each, and the metrics are worked out a few draws at a time.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evallog.basics.terms import ABSTAINED, Terms
from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.metrics.draws import Drawn, PatternDraws, PatternSum, added, affordable
from evallog.metrics.tally import Tally, cell_columns

# A judgement: so many numbers in an array (512 KB) stay in the processor's cache.
_BLOCK_VALUES = 2**16
# With two classes, the metrics would be those of the positive class instead of macro averages.
_FEWEST_CLASSES = 3


class _Sums(NamedTuple):
    """The drawn hits, misses and false alarms of every class, and what the prior adds to them."""

    totals: list[PatternSum]
    prior: tuple[Floats, Floats, Floats]


class WideDraws:
    """Bootstrap draws of one confusion matrix with very many classes.

    An `effect` is the factor by which clusters and folds raise the variance.
    """

    def __init__(
        self,
        measurement: Measurement,
        classes: int,
        draws: int,
        generator: Callable[[], np.random.Generator],
    ) -> None:
        true, predicted, self._weights, self._squares = cell_columns(measurement)
        answered = predicted != ABSTAINED
        self._used = np.arange(classes) < _FEWEST_CLASSES
        self._used[true] = self._used[predicted[answered]] = True
        code_of = np.cumsum(self._used) - 1
        self._true = code_of[true]
        self._predicted = np.where(answered, code_of[predicted], ABSTAINED)
        self._classes = int(self._used.sum())
        self._draws, self._generator = affordable(draws, classes), generator
        self._kept: dict[float, list[Drawn]] = {}

    def _sums(self, effects: Floats) -> _Sums:
        rng, squares = self._generator(), self._squares * effects[self._true]
        patterns = PatternDraws(self._true, self._weights, squares, self._classes, self._draws, rng)
        return _Sums(patterns.sums(self._predicted), patterns.prior(rng).parts)

    @cached_property
    def _independent(self) -> _Sums:
        sums = self._sums(np.ones(self._classes))
        # These are read many times, a few draws at once, so each draw's numbers should be together.
        totals = [total._replace(noise=np.asfortranarray(total.noise)) for total in sums.totals]
        return sums._replace(totals=totals)

    def _slices(self) -> Iterator[slice]:
        step = max(_BLOCK_VALUES // self._classes, 1)
        return (slice(start, start + step) for start in range(0, self._draws, step))

    def _blocks(self, effects: Floats) -> Iterator[Drawn]:
        """Yield the draws a few at a time, given an effect for each class that occurs."""
        # Gamma numbers change their shape with the variance, so they cannot be stretched.
        exact = PatternDraws.are_exact(len(self._true))
        sums, stretch = (self._sums(effects), None) if exact else (self._independent, effects)
        for some in self._slices():
            bare = Tally(*(total.part(some).weights(stretch) for total in sums.totals))
            prior = Tally(*(part[some] if exact else part[some] * effects for part in sums.prior))
            yield Drawn(bare, added(bare, prior))

    @cached_property
    def _bare_independent(self) -> list[Tally]:
        return [block.without_prior for block in self._blocks(np.ones(self._classes))]

    def independent(self, name: str, terms: Terms) -> Floats:
        """Return a metric's value in each draw, without a prior and as if rows were independent."""
        return np.concatenate([block.metric(name, terms) for block in self._bare_independent])

    def metric(
        self, name: str, terms: Terms, effect: float, *, keep: bool
    ) -> tuple[Floats, Floats]:
        """Return a metric's value in each draw, first with the prior and then without it.

        `keep` holds on to the draws, for other metrics that will come with the same effect.
        """
        blocks = self._kept.get(effect) or self._blocks(np.full(self._classes, effect))
        if keep:
            blocks = self._kept[effect] = list(blocks)
        values = [[tally.metric(name, terms) for tally in block] for block in blocks]
        without_prior, with_prior = map(np.concatenate, zip(*values, strict=True))
        return with_prior, without_prior

    def recalls(self, effects: Floats) -> Floats:
        """Return each class's recall in each draw, given an effect for each class."""
        recalls = np.full((len(self._used), self._draws), np.nan)
        blocks = self._blocks(effects[self._used])
        recalls[self._used] = np.concatenate([block.with_prior.recalls for block in blocks]).T
        return recalls.T
