"""Measures how much an average over labels depends on the rows that happened to be tested.

A row that fools a model on one label often fools it on others, so rows are left out for all labels
at once (the jackknife). They are left out in *blocks*: a cluster, a row, or several of those dealt
together at random. The cost then does not grow with the number of rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import Terms
from evallog.datasets.predictions import Floats, Mask
from evallog.entries.measurements import BINARY_CELLS, Measurement
from evallog.metrics.cells import Cells, ratio
from evallog.metrics.draws import SEED

# The true and the predicted class of TP, FP, FN and TN, which is their order in every array here.
CELLS = list(BINARY_CELLS.values())
# A judgement: with this many blocks, the deal moves a standard error by about 2%.
_MOST_BLOCKS = 1_024
# A judgement, for memory: counted lines are dealt to fewer blocks, but at least this many, if they
# would otherwise fall into more pieces than this.
_FEWEST_BLOCKS, _MOST_PIECES = 16, 5_000_000
# A sum less its only term may miss 0 by a rounding error, which is under this share of the sum.
_ROUNDING = 1e-12


class Blocks(NamedTuple):
    """A division of a set's rows into independent blocks, which is the same for every label."""

    # Each row's block, as a number from 0.
    codes: NDArray[np.intp]
    size: int
    # Where lines stand for several rows, `codes` has the blocks of pieces of those lines. These
    # give each piece's line, and its share of that line's rows.
    lines: NDArray[np.intp] | None = None
    shares: Floats | None = None

    @classmethod
    def of(cls, rows: int, clusters: NDArray[np.intp] | None = None) -> Self:
        """Divide rows into blocks, keeping together the rows that have the same cluster number."""
        units = rows if clusters is None else int(clusters.max()) + 1
        dealt = np.arange(units)
        if units > _MOST_BLOCKS:
            # Dealing in order would give every block of a sorted file the same mix of rows.
            dealt = np.random.default_rng(SEED).permutation(units) % _MOST_BLOCKS
        return cls(dealt if clusters is None else dealt[clusters], min(units, _MOST_BLOCKS))

    @classmethod
    def of_counted(cls, counts: Floats) -> Self:
        """Divide the rows that counted lines stand for, since those rows are independent too."""
        rng, size = np.random.default_rng(SEED), int(min(counts.sum(), _MOST_BLOCKS))
        while size > _FEWEST_BLOCKS and np.minimum(counts, size).sum() > _MOST_PIECES:
            size //= 2
        whole = counts.astype(np.int64)
        small, large = np.flatnonzero(whole <= size), np.flatnonzero(whole > size)
        singles = np.repeat(small, whole[small])
        # A large line gets one piece in every block, as large as dealing its rows would make it.
        dealt = rng.multinomial(whole[large], np.full(size, 1 / size))
        lines = np.concatenate([singles, np.repeat(large, size)])
        codes = [rng.permutation(len(singles)) % size, np.tile(np.arange(size), len(large))]
        rows = np.concatenate([np.ones(len(singles)), dealt.ravel()])
        return cls(np.concatenate(codes), size, lines, rows / whole[lines])

    def cells(
        self,
        labels: NDArray[Any],
        decisions: Sequence[NDArray[Any]],
        mass: Floats | None = None,
        assessed: Mask | None = None,
    ) -> Floats:
        """Return one label's TP, FP, FN and TN in each block, as an array of four lines.

        `decisions` holds the predictions of each repeat of a cross-validation, which are averaged.
        Rows outside `assessed` are not counted.
        """
        if assessed is not None:
            mass = assessed.astype(float) if mass is None else assessed * mass
        if self.lines is not None:
            assert mass is not None and self.shares is not None
            labels, mass = labels[self.lines], mass[self.lines] * self.shares
            decisions = [predicted[self.lines] for predicted in decisions]
        starts = self.codes * 4 + (1 - labels)
        by_repeat = [
            np.bincount(starts + 2 * (1 - predicted), mass, 4 * self.size)
            for predicted in decisions
        ]
        counts: Floats = np.mean(by_repeat, axis=0).reshape(self.size, 4).T
        return counts


class Influence(NamedTuple):
    """What leaving out each block in turn shows about a metric."""

    # The squares of these add up to the metric's variance.
    by_block: Floats
    # How far the metric of a sample like this one lies above the true value, on average.
    bias: float


class LabelBlocks:
    """Each label's TP, FP, FN and TN in each block of rows, with the terms of each label.

    `counts` has the axes label, cell and block. `squares` holds, for each label, the sum of the
    squared weights of its positives.
    """

    def __init__(self, counts: Floats, squares: Floats, terms: Sequence[Terms]) -> None:
        self.counts, self.squares, self.terms = counts, squares, terms

    @classmethod
    def of(cls, measurements: Sequence[Measurement], terms: Terms) -> Self:
        """Take a model's results on some sets with the same labels, each set as one block."""
        labels = list(measurements[0].by_label or ())
        by_set = [cell_sums(list((whole.by_label or {}).values())) for whole in measurements]
        counts, squares = np.concatenate(by_set, axis=-1)
        of_positives = (squares[:, 0] + squares[:, 2]).sum(-1)
        return cls(counts, of_positives, [terms.of_label(label) for label in labels])

    @classmethod
    def mean(cls, seeds: Sequence[Self]) -> Self:
        """Return the mean counts of several runs on the same blocks."""
        if len(seeds) == 1:
            return seeds[0]
        counts = np.mean([seed.counts for seed in seeds], axis=0)
        return cls(counts, seeds[0].squares, seeds[0].terms)

    @cached_property
    def totals(self) -> Floats:
        """Return each label's TP, FP, FN and TN over all blocks, as a single block."""
        totals: Floats = self.counts.sum(-1, keepdims=True)
        return totals

    @cached_property
    def has_positives(self) -> Mask:
        """Return which labels have a positive row, and so count in a macro average."""
        return _has_positives(self.totals)[:, 0]

    @cached_property
    def _without_each(self) -> Floats:
        rest = self.totals - self.counts
        rest[rest <= _ROUNDING * self.totals] = 0
        return rest

    @cached_property
    def _positives(self) -> Floats:
        """Return the weight of the positives in each block, for each label that has any."""
        positives: Floats = (self.counts[:, 0] + self.counts[:, 2])[self.has_positives]
        return positives

    @cached_property
    def _shares(self) -> Floats:
        """Return each block's share of a label's positives, summed over the labels."""
        shares: Floats = (self._positives / self._positives.sum(-1, keepdims=True)).sum(0)
        return shares

    @property
    def effective_blocks(self) -> float:
        """Return how many equally large blocks would be as informative as the real ones (Kish)."""
        return float(np.nan_to_num(ratio(self._shares.sum() ** 2, self._shares @ self._shares)))

    @property
    def worst_effect(self) -> float:
        """Return the design effect of the macro recall, if a block's positives all fare alike."""
        independent = (self.squares[self.has_positives] / self._positives.sum(-1) ** 2).sum()
        return float(np.fmax(ratio(self._shares @ self._shares, independent), 1))

    def metric(self, name: str, counts: Floats) -> Floats:
        """Return a metric for each label and block of some counts of these labels."""
        return metric_by_label(name, self.terms, counts)

    def changes(self, name: str) -> Floats:
        """Return how far leaving out each block moves each label's metric."""
        changes = self.metric(name, self._without_each) - self.metric(name, self.totals)
        # A label that loses its last positive leaves the average, instead of scoring 0 in it.
        changes[~_has_positives(self._without_each)] = 0
        return changes

    def influence(self, name: str) -> Influence:
        """Return each block's influence on a metric's macro average, and that average's bias."""
        change = self.changes(name).sum(0) / max(np.count_nonzero(self.has_positives), 1)
        blocks = len(change)
        by_block = (change.mean() - change) * np.sqrt(1 - 1 / blocks)
        return Influence(by_block, float((blocks - 1) * change.mean()))

    @cached_property
    def _typical_weights(self) -> Floats:
        """Return the weight of a typical positive row of each label, or 0 if it has none."""
        support = self.totals[:, 0, 0] + self.totals[:, 2, 0]
        weights: Floats = np.nan_to_num(ratio(self.squares, support))
        return weights

    def worth_of_a_hit(self, name: str) -> Floats:
        """Return how far each label's metric moves if a typical positive row is decided anew."""
        hits, misses = self.totals[:, 0, 0], self.totals[:, 2, 0]
        weights = self._typical_weights
        step = np.where(hits >= misses, -np.minimum(weights, hits), np.minimum(weights, misses))
        moved = self.totals + step[:, None, None] * np.array([[1], [0], [-1], [0]])
        worth: Floats = np.abs(self.metric(name, moved) - self.metric(name, self.totals))[:, 0]
        return worth

    def variance_of_a_hit(self, name: str) -> Floats:
        """Return the variance that an uncertain positive of each label adds to the macro average.

        It is given for each unit of the row's weight.
        """
        worth = self.worth_of_a_hit(name) / np.count_nonzero(self.has_positives)
        variances: Floats = np.nan_to_num(ratio(worth**2, self._typical_weights))
        return variances

    def worth_in_average(self, name: str) -> float:
        """Return how far the macro average moves if a positive picked at random is decided anew."""
        worth = self.worth_of_a_hit(name)[self.has_positives]
        return float(np.average(worth, weights=self._positives.sum(-1)) / len(worth))

    def pooled(self, terms: Terms) -> "LabelBlocks":
        """Return the sum of all labels' counts as one label, whose metrics are the micro ones."""
        return LabelBlocks(self.counts.sum(0)[None], self.squares.sum()[None], [terms])


def cell_sums(parts: Sequence[Measurement]) -> Floats:
    """Return the weights and the squared weights in each label's cells, as those of one block."""
    sums = np.zeros((2, len(parts), len(CELLS), 1))
    for place, part in enumerate(parts):
        for true, predicted, weight, square in part.cells:
            sums[:, place, CELLS.index((true, predicted)), 0] = weight, square
    return sums


def metric_by_label(name: str, terms: Sequence[Terms], counts: Floats) -> Floats:
    """Return a metric of each label by that label's own terms, with 0 where it is undefined.

    `counts` has the axes label, cell, and block or draw. The result lacks the second.
    """
    places_by_beta = defaultdict(list)
    for place, own in enumerate(terms):
        # Of the terms that a label may have for itself, only β enters a metric.
        places_by_beta[own.beta].append(place)
    values = np.empty((len(counts), counts.shape[-1]))
    for places in places_by_beta.values():
        chosen = counts if len(places) == len(counts) else counts[places]
        values[places] = Cells(*chosen.swapaxes(0, 1)).metric(name, terms[places[0]])
    values[np.isnan(values)] = 0
    return values


def _has_positives(counts: Floats) -> Mask:
    found: Mask = counts[:, 0] + counts[:, 2] > 0
    return found
