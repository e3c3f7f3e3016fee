"""Bootstraps candidates that share clusters or test sets, all on the same random weights."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from evallog.comparison.candidates import Candidate
from evallog.comparison.model_draws import Draws, Jackknife
from evallog.comparison.priors import (
    GAP_PRIOR_FACTOR,
    by_money,
    disagreement_noise,
    priced_priors,
    prior_pull,
    sampled_priors,
)
from evallog.comparison.seeds import seed_noise
from evallog.comparison.unpaired_draws import draw_unpaired, fold_widening
from evallog.datasets.predictions import Floats
from evallog.entries.events import ClusterSpread
from evallog.metrics.cells import ratio
from evallog.metrics.clusters import (
    cluster_size,
    clusters_behind,
    freedom_of,
    influences,
    without_each,
)
from evallog.metrics.draws import (
    MOST_NOISE_SOURCES,
    Drawn,
    added,
    draw_measurement,
    priced,
    size_weighted_costs,
)
from evallog.metrics.tally import Tally


class ByClusters:
    """Bootstraps the metrics of several models by reweighting whole clusters or whole test sets.

    All models get the same random weight for a cluster or set, so that their differences are
    paired.
    """

    def __init__(self, draws: int, rng: Generator, *, of_sets: bool = False) -> None:
        self._draws, self._rng, self._of_sets = draws, rng, of_sets
        self._weights = np.empty((draws, 0))
        self._signs = np.empty(0)

    def __call__(self, candidate: Candidate, by_seed: Sequence[Tally]) -> Draws:
        """Return bootstrap draws of one model's metric, resampling whole clusters.

        `by_seed` gives, for each training seed, the hits, misses and false alarms in each cluster.
        """
        terms, first, parts = candidate.terms, candidate.measured[0], Tally.mean(by_seed)
        influence = np.mean(
            [influences(without_each(seed).metric(terms.metric, terms)) for seed in by_seed], 0
        )
        clusters = clusters_behind(parts)
        if not len(self._signs):
            self._weights = self._rng.standard_normal(
                (self._draws, min(len(influence), MOST_NOISE_SOURCES))
            )
            self._signs = self._rng.choice([-1.0, 1.0], len(influence))
        # Clusters that share a source under random signs keep every covariance in expectation.
        sources = np.bincount(
            np.arange(len(influence)) % MOST_NOISE_SOURCES, influence * self._signs
        )
        error, ones = float(np.sqrt((influence**2).sum())), [1.0] * len(first.classes)
        # A cluster's rows may all be right or all be wrong, but a whole set's never are.
        size = 1.0 if self._of_sets else cluster_size(parts, first.measurement, len(first.classes))
        errors = {str(terms.metric): [error, freedom_of(influence, clusters)]}
        spread = ClusterSpread(errors, size, ones, ones)
        rows = draw_unpaired(
            candidate, self._draws, self._rng, lambda run: run.measurement._replace(spread=spread)
        )
        drawn = draw_measurement(first.measurement, len(first.classes), self._draws, self._rng)
        priors = sampled_priors(
            first.measurement, len(first.classes), len(drawn.with_prior.hits), self._rng
        )
        if by_money(terms):
            priors = priced_priors(first.measurement, priors, self._draws, self._rng)
        if priors is None:
            pull = prior_pull(drawn, terms)
            noise = (pull - pull.mean()) * (1 + GAP_PRIOR_FACTOR) / len(by_seed) ** 0.5
        else:
            observed = candidate.tallies[0]
            noise = prior_pull(Drawn(observed, added(observed, priors.shared)), terms)
            noise += disagreement_noise(candidate, observed, priors.separate)
        jackknife = Jackknife(sources.astype(float), self._weights @ sources, clusters)
        if self._of_sets:
            per_hit = _variance_of_a_hit(candidate) / len(by_seed)
            hits = parts.costs.hits if parts.costs and by_money(terms) else parts.hits
            jackknife = jackknife._replace(hits=hits, variance_of_a_hit=per_hit)
        seeds = seed_noise([candidate], self._draws, self._rng)
        return Draws(
            candidate.value or 0, rows, seeds, True, noise, jackknife, fold_widening(candidate)
        )


def _variance_of_a_hit(candidate: Candidate) -> Floats:
    """Return, for each class, the variance that one uncertain row adds to the ranking metric.

    That is the squared change in the metric if a typical hit becomes a miss, divided by the row's
    weight. Where models are ranked by each row's own cost, it is divided by the row's cost too.
    """
    terms, whole, classes = (
        candidate.terms,
        candidate.tallies[0],
        len(candidate.measured[0].classes),
    )
    squares = Tally.of(candidate.measured[0].measurement, classes, squares=True).support
    weight = np.nan_to_num(ratio(squares, whole.support))
    step = np.diag(np.where(whole.hits >= weight, weight, -weight))
    # With many classes, which class gets the false alarm is unknown.
    change_of_one = Tally(-step, step, step[:, ::-1] if whole.binary else np.zeros_like(step))
    if by_money(terms):
        costs = size_weighted_costs(candidate.measured[0].measurement)
        change_of_one, weight = priced(change_of_one, costs, costs), weight * costs
    moved = added(whole, change_of_one)
    change = moved.metric(terms.metric, terms) - whole.metric(terms.metric, terms)
    variances: Floats = np.nan_to_num(ratio(change**2, weight))
    return variances
