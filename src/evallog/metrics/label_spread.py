"""Works out what a multi-label run stores so that its averages have intervals without its rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import MONEY_METRICS, Terms
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Floats
from evallog.entries.events import AverageSpread
from evallog.metrics.clusters import freedom_of
from evallog.metrics.label_blocks import Blocks, LabelBlocks
from evallog.metrics.tally import COUNT_METRICS

# By label, the predicted class of every row of a set, once for each repeat of a cross-validation.
Decided = Mapping[str, Sequence[NDArray[Any]]]


class AverageError(NamedTuple):
    """How far an average over labels may lie from its true value, as the jackknife shows it."""

    standard_error: float
    freedom: float
    bias: float
    # How many times the variance would exceed that of independent rows and labels, if all the
    # positives of a block were caught or missed together.
    worst_effect: float

    @classmethod
    def of(cls, blocks: LabelBlocks, name: str) -> Self:
        """Measure the error of the macro average of a metric."""
        return cls.given(*blocks.influence(name), blocks)

    @classmethod
    def given(cls, influence: Floats, bias: float, blocks: LabelBlocks) -> Self:
        """Return the error of an average on which some blocks have the given influences."""
        freedom = freedom_of(influence, blocks.effective_blocks)
        return cls(float(np.sqrt(influence @ influence)), freedom, bias, blocks.worst_effect)


def count_blocks(
    rows: LabelPredictions, decided: Decided, terms: Terms, blocks: Blocks | None = None
) -> LabelBlocks:
    """Count each label's TP, FP, FN and TN in each block of a set's rows.

    The blocks follow the rows' own clusters, unless others are given.
    """
    shared = rows.shared
    if blocks is None and shared.counts is not None and shared.clusters is None:
        blocks = Blocks.of_counted(shared.counts)
    blocks, mass = blocks or Blocks.of(len(rows), shared.cluster_codes), shared.mass
    counts, squares, row_squares = [], [], shared.squares
    for label in rows.labels:
        own = rows.by_label[label]
        counts.append(blocks.cells(own.labels, decided[label], mass, own.has_label))
        positive = own.labels == 1
        squares.append(positive.sum() if row_squares is None else row_squares[positive].sum())
    by_label = [terms.of_label(label) for label in rows.labels]
    return LabelBlocks(np.array(counts, float), np.array(squares, float), by_label)


def spread_of(blocks: LabelBlocks, terms: Terms) -> AverageSpread:
    """Return the errors of the macro and micro average of every metric that the counts define."""
    names = [name for name in COUNT_METRICS if terms.has_costs or name not in MONEY_METRICS]
    macro, micro = (
        {str(name): list(AverageError.of(averaged, name)) for name in names}
        for averaged in (blocks, blocks.pooled(terms))
    )
    return AverageSpread(macro, micro)


def average_spread(rows: LabelPredictions, decided: Decided, terms: Terms) -> AverageSpread:
    """Measure how much a model's macro and micro averages depend on the rows that were tested."""
    return spread_of(count_blocks(rows, decided, terms), terms)
