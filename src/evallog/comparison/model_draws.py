"""Holds one candidate's bootstrap draws, from which its interval, gaps and luck are read."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats
from evallog.metrics.cells import Value
from evallog.metrics.clusters import (
    SKEW_WIDENING,
    freedom_of,
    widening,
)
from evallog.metrics.intervals import (
    SEED,
    Uncertainty,
    interval,
    metric_range,
)
from evallog.results.shapes import Interval


class Jackknife(NamedTuple):
    """The influence of each cluster, or of each pooled test set, on a candidate's value."""

    influence: Floats
    # Normal draws around 0 with the jackknife's variance.
    # All candidates use the same random weight for a cluster.
    noise: Floats
    clusters: float
    # For sets: the hits by set and class, and the variance that a hit more or less adds.
    hits: Floats | None = None
    variance_of_a_hit: Value = 0.0

    def least_variance(self, other: "Jackknife") -> float:
        """Return a lower limit on the variance of two models' difference over several test sets.

        A few sets may show the same difference by chance, which would make it look certain. The
        limit comes from the rows on which the models must disagree, given their numbers of hits on
        each set.
        """
        if self.hits is None or other.hits is None:
            return 0.0
        per_hit = np.minimum(self.variance_of_a_hit, other.variance_of_a_hit)
        return float((np.abs(self.hits - other.hits) * per_hit).sum())


@dataclass(frozen=True, eq=False)
class Draws:
    """Bootstrap draws of one model's ranking metric, kept apart by source of randomness.

    The sources are the choice of test rows and the choice of training seeds.
    """

    value: float
    # The mean over the candidate's own seeds, as the rows vary.
    rows: Floats
    # What other seeds might have added to that mean. Zeros with one seed.
    seeds: Floats
    paired: bool
    # The prior's further noise, in a gap from another candidate. Zeros if unpaired.
    gap_noise: Floats
    jackknife: Jackknife | None = None
    # Cross-validation widens the spread of the rows by this.
    widened: float = 1.0
    # The candidate is a single run, and the comparison does not change how its rows are clustered.
    as_shown_alone: bool = False
    # How much of a paired gap's variance this candidate's prior makes up.
    prior_variance: float = 0.0
    # How much of the variance between the seeds is only the luck of these rows, where known.
    seed_luck: float = 0.0

    def interval_of(self, candidate: Candidate) -> Interval | None:
        """Return the 95% interval of a model's ranking metric.

        A model with a single run normally gets the same interval that the `show` command prints.
        """
        terms, run = candidate.terms, candidate.measured[0]
        if self.as_shown_alone and candidate.value is not None:
            return Uncertainty(run.measurement, len(run.classes)).metric(terms.metric, terms)
        return interval(self.both, candidate.value, metric_range(terms.metric))

    @property
    def both(self) -> Floats:
        """Return bootstrap draws of a model's metric as both test rows and training seeds vary."""
        return self.rows + self.seeds

    @property
    def joint(self) -> Floats:
        """Return bootstrap draws of a model's metric that line up with the other models' draws.

        Comparing the models within each draw shows how often each model is the best.
        """
        if self.jackknife is None:
            return self.both
        wider = SKEW_WIDENING * self.widened * widening(self.jackknife.clusters - 1)
        joint: Floats = self.value + wider * self.jackknife.noise + self.gap_noise + self.seeds
        return joint

    @property
    def luck(self) -> Floats:
        """Return random draws, centred on 0, of the error in a model's metric due to the
        test rows.
        """
        if self.jackknife:
            return self.jackknife.noise
        mean = self.rows.sum() / len(self.rows)
        centred: Floats = self.rows - mean
        if not math.isfinite(mean):
            centred = np.nan_to_num(self.rows - np.nanmean(self.rows))
        return centred / self.widened

    def minus(self, other: "Draws") -> Floats:
        """Return bootstrap draws of this model's metric minus another model's, as test
        rows vary.
        """
        first, second, size = self.jackknife, other.jackknife, min(len(self.rows), len(other.rows))
        prior = self.gap_noise[:size] - other.gap_noise[:size]
        if first is None or second is None:
            return self.rows[:size] - other.rows[:size] + prior
        freedom = freedom_of(first.influence - second.influence, first.clusters)
        wider = SKEW_WIDENING * widening(freedom) * self.widened
        noise = wider * (first.noise - second.noise)
        if (lacking := first.least_variance(second) - noise.var()) > 0:
            noise += np.random.default_rng(SEED + 3).normal(0, lacking**0.5, len(noise))
        gap: Floats = self.value - other.value + noise + prior
        return gap


@cache
def no_noise(draws: int) -> Floats:
    """Return an array of zeros that takes no memory, which matters in a sweep of thousands."""
    return np.broadcast_to(0.0, draws)
