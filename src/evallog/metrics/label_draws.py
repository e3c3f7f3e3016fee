"""Draws plausible true values of an average over the labels of a multi-label run.

Each label is first drawn alone, like a two-class run. The mean of those draws is then stretched to
the error that the run stores, which allows for clusters and for errors that labels share.
See docs/background/methods.md.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator

from evallog.basics.terms import Terms
from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.metrics.cells import ratio
from evallog.metrics.clusters import design_effect
from evallog.metrics.label_blocks import cell_sums, metric_by_label
from evallog.metrics.label_spread import AverageError
from evallog.metrics.sampling import unseen_weights

# Jeffreys' prior: half a row in each cell of each label.
_PRIOR_ROWS = 0.5
# A judgement: the mean of more labels than this is as good as normal, so their own draws need
# only give its variance, for which this many numbers in all are enough.
_NORMAL_FROM_LABELS, _VALUES_FOR_A_VARIANCE, _FEWEST_DRAWS = 12, 10_000, 50
# The next two constants were chosen on `benchmarks/multi_label.py`.
# The jackknife's bias is itself an estimate, so half the draws take none of it, and half this much.
_BIAS_FACTOR = 1.5
# The jackknife cannot see the bias of a label with one or two positives. That bias is taken to have
# this standard deviation, over the square of the positives.
_UNSEEN_BIAS = 0.04


def bias_draws(bias: float, draws: int) -> Floats:
    """Return draws of an average's bias. They line up for all runs, so a shared bias cancels."""
    return np.resize([0.0, _BIAS_FACTOR * bias], draws)


class LabelDraws:
    """Bootstrap draws of each label's confusion matrix, as if all rows were independent.

    Labels without a positive row are left out, as they are from a macro average.
    """

    def __init__(self, parts: Sequence[Measurement], draws: int, rng: Generator) -> None:
        sums = cell_sums(parts)
        self._counted: list[int] = np.flatnonzero(sums[0, :, 0, 0] + sums[0, :, 2, 0]).tolist()
        self._parts = [parts[place] for place in self._counted]
        self._weights, self._squares = sums[:, self._counted]
        self._draws, self._rng = draws, rng
        self._own_draws = draws
        if len(self._parts) > _NORMAL_FROM_LABELS:
            self._own_draws = max(_VALUES_FOR_A_VARIANCE // len(self._parts), _FEWEST_DRAWS)

    @cached_property
    def _typical_weights(self) -> Floats:
        """Return the weight of a typical row of each cell's true class, for each label."""
        weights, squares = (sums[:, :2] + sums[:, 2:] for sums in (self._weights, self._squares))
        typical = np.nan_to_num(ratio(squares, weights))
        return np.tile(np.where(typical > 0, typical, typical[:, :1]), (1, 2, 1))

    @cached_property
    def _prior_weights(self) -> Floats:
        """Return the weight of a row that the prior adds to each cell of each label."""
        weights = self._typical_weights.copy()
        for place, part in enumerate(self._parts):
            if part.sampled and (unseen := unseen_weights(part, 2)):
                weights[place, :, 0] = unseen.against_rest(1)
        return weights

    @cached_property
    def _prior(self) -> Floats:
        shape = (*self._weights.shape[:2], self._own_draws)
        return self._rng.standard_gamma(_PRIOR_ROWS, shape) * self._prior_weights

    @cached_property
    def _drawn(self) -> Floats:
        scale = np.nan_to_num(ratio(self._squares, self._weights), nan=1.0)
        rows = self._rng.standard_gamma(self._weights / scale, self._prior.shape)
        drawn: Floats = rows * scale + self._prior
        return drawn

    @cached_property
    def _normal(self) -> Floats:
        return self._rng.standard_normal((2, self._draws))

    def _metric(self, name: str, terms: Sequence[Terms], counts: Floats) -> Floats:
        return metric_by_label(name, [terms[place] for place in self._counted], counts)

    def prior_noise(self, name: str, terms: Sequence[Terms]) -> Floats:
        """Return draws, centred on 0, of how far one label's imaginary rows move the average.

        Imaginary rows in every label would add up to far more than the test set lacks, so each draw
        gives them to a single label.
        """
        pulls = self._metric(name, terms, self._weights + self._prior)
        pulls -= pulls.mean(-1, keepdims=True)
        noise: Floats = self._rng.choice(pulls.ravel(), self._draws) / len(pulls)
        return noise

    def average(
        self, name: str, terms: Sequence[Terms], estimate: float, error: AverageError, folds: float
    ) -> Floats:
        """Return draws of the mean of a metric over the labels.

        `terms` has an item for each label, and `folds` is the factor by which cross-validation
        raises the variance.
        """
        values, labels = self._metric(name, terms, self._drawn), len(self._parts)
        variance = values.var(-1, ddof=1).sum() / labels**2
        noise = values.mean(0) - values.mean()
        if self._own_draws != self._draws:
            noise = self._normal[0] * np.sqrt(variance)
        measured = ratio(error.standard_error**2, variance) if error.standard_error else np.nan
        effect = float(design_effect(measured, error.worst_effect, error.freedom)) * folds
        # Every label's prior pulls towards the middle, and the pulls would not average out. Only
        # one label's share is kept, or more where labels err together.
        pull = values.mean() - estimate
        shift = pull * min(effect / labels, 1) - bias_draws(error.bias, self._draws)
        if any(part.sampled for part in self._parts):
            # Every label may then have heavy misses among the rows that got no label.
            shift[::2] = pull
        positives = (self._weights[:, 0] + self._weights[:, 2]) / self._typical_weights[:, 0]
        unseen = self._normal[1] * _UNSEEN_BIAS * np.mean(1 / positives**2)
        drawn: Floats = estimate + shift + noise * np.sqrt(effect) + unseen
        return drawn
