"""Draws confusion matrices that have very many classes, with less work than `draws.py` would do.

The draws have the same distribution. Classes that do not occur are left out, which matters in a
small group of rows. Where clusters give each metric a variance of its own, one set of random
numbers is stretched to each, and the metrics are worked out a few draws at a time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from evallog.basics.terms import ABSTAINED, Terms
from evallog.basics.threads import cached_property, each_at_once
from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.metrics.draws import Drawn, PatternDraws, PatternSum, added, affordable
from evallog.metrics.tally import Tally, cell_columns

A = TypeVar("A")
B = TypeVar("B")

# A judgement: so many numbers in an array (512 KB) stay in the processor's cache.
_BLOCK_VALUES = 2**16
# A judgement: so many blocks take some milliseconds, which is far longer than starting a thread.
_BLOCKS_WORTH_A_THREAD = 6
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
        # With clusters, a gamma number is drawn for each cell of the matrix anew for each metric.
        redrawn = len(true) if measurement.spread and PatternDraws.are_exact(len(true)) else 0
        self._draws, self._generator = affordable(draws, max(classes, redrawn)), generator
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

    def _each(self, work: Callable[[A], B], blocks: Sequence[A]) -> list[B]:
        return each_at_once(work, blocks, worthwhile=len(blocks) >= _BLOCKS_WORTH_A_THREAD)

    def _by_block(self, effects: Floats, work: Callable[[Drawn], B]) -> list[B]:
        """Apply a function to the draws a few at a time, given an effect for each class in use."""
        # Gamma numbers change their shape with the variance, so they cannot be stretched.
        exact = PatternDraws.are_exact(len(self._true))
        sums, stretch = (self._sums(effects), None) if exact else (self._independent, effects)
        step = max(_BLOCK_VALUES // self._classes, 1)

        def on_block(start: int) -> B:
            some = slice(start, start + step)
            bare = Tally(*(total.part(some).weights(stretch) for total in sums.totals))
            prior = Tally(*(part[some] if exact else part[some] * effects for part in sums.prior))
            return work(Drawn(bare, added(bare, prior)))

        return self._each(on_block, range(0, self._draws, step))

    @cached_property
    def _bare_independent(self) -> list[Tally]:
        return self._by_block(np.ones(self._classes), lambda block: block.without_prior)

    def independent(self, name: str, terms: Terms) -> Floats:
        """Return a metric's value in each draw, without a prior and as if rows were independent."""
        blocks = self._bare_independent
        return np.concatenate(self._each(lambda block: block.metric(name, terms), blocks))

    def metric(
        self, name: str, terms: Terms, effect: float, *, keep: bool
    ) -> tuple[Floats, Floats]:
        """Return a metric's value in each draw, first with the prior and then without it.

        `keep` holds on to the draws, for other metrics that will come with the same effect.
        """

        def in_block(block: Drawn) -> list[Floats]:
            return [tally.metric(name, terms) for tally in block]

        effects = np.full(self._classes, effect)
        if keep and effect not in self._kept:
            self._kept[effect] = self._by_block(effects, lambda block: block)
        kept = self._kept.get(effect)
        values = self._each(in_block, kept) if kept else self._by_block(effects, in_block)
        without_prior, with_prior = map(np.concatenate, zip(*values, strict=True))
        return with_prior, without_prior

    def recalls(self, effects: Floats) -> Floats:
        """Return each class's recall in each draw, given an effect for each class."""
        recalls = np.full((len(self._used), self._draws), np.nan)
        blocks = self._by_block(effects[self._used], lambda block: block.with_prior.recalls)
        recalls[self._used] = np.concatenate(blocks).T
        return recalls.T
