"""Bootstraps candidates that share independent test rows, all on the same random weights."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
from numpy.random import Generator

from evallog.basics.terms import Terms
from evallog.comparison.candidates import Candidate
from evallog.comparison.model_draws import Draws
from evallog.comparison.pairing import PairedRuns, count_patterns
from evallog.comparison.priors import (
    GAP_PRIOR_FACTOR,
    by_money,
    disagreement_noise,
    priced_priors,
    prior_pull,
    sampled_priors,
)
from evallog.comparison.seeds import seed_noise
from evallog.comparison.unpaired_draws import fold_widening
from evallog.datasets.predictions import Floats, Predictions
from evallog.metrics.draws import (
    Drawn,
    PatternDraws,
    PricedDraws,
    added,
)
from evallog.metrics.intervals import (
    metric_draws,
)
from evallog.metrics.money import cost_sums
from evallog.metrics.tally import Tally


class ByRows:
    """Bootstraps the metrics of several models on the same independent test rows.

    All models get the same random weights. Rows with the same label and the same predictions from
    every run share one weight.
    """

    def __init__(
        self,
        shared: PairedRuns,
        rows: Predictions,
        costs: Floats | None,
        draws: int,
        rng: Generator,
    ) -> None:
        labels = shared.recoded(rows.labels, rows)
        pattern = count_patterns(labels, list(chain(*shared.decided.values())), shared.classes)
        weights = np.bincount(pattern, rows.mass).astype(float)
        squares = (
            weights if rows.weights is None else np.bincount(pattern, rows.squares).astype(float)
        )
        example = np.empty(len(weights), np.intp)
        example[pattern] = np.arange(len(pattern))
        used = weights > 0
        example = example[used]
        # One row for each pattern is all that is needed from here on.
        shared.decided = {
            run: [d[example] for d in repeats] for run, repeats in shared.decided.items()
        }
        true = labels[example].astype(np.intp)
        sums = weights[used], squares[used]
        self._patterns: PatternDraws | PricedDraws
        if costs is None:
            self._patterns = PatternDraws(true, *sums, shared.classes, draws, rng)
        else:
            cost, cost_squares = cost_sums(rows, costs, pattern)
            self._patterns = PricedDraws(true, sums, (cost[used], cost_squares[used]), draws, rng)
        self._tallies = self._patterns.tallies(list(chain(*shared.decided.values())))
        self._shared, self._draws, self._rng = shared, draws, rng

    def __call__(self, candidate: Candidate) -> Draws:
        """Return bootstrap draws of one model's metric.

        Call this for the models in the order in which their predictions were loaded.
        """
        repeats = (len(self._shared.decided[run.id]) for run in candidate.measured)
        tallies = [Tally.mean(list(islice(self._tallies, count))) for count in repeats]
        measurement = self._shared.recoded_measurement(candidate.measured[0])
        priors = sampled_priors(measurement, self._shared.classes, self._draws, self._rng)
        if by_money(candidate.terms):
            priors = priced_priors(measurement, priors, self._draws, self._rng)
        if priors is None:
            rows, noise, of_prior = _paired(candidate, tallies, self._patterns.prior(self._rng))
        else:
            rows = _mean_over_seeds(candidate, tallies, priors.shared, sampled=True)
            noise = disagreement_noise(candidate, tallies[0], priors.separate)
            of_prior = float(noise.var())
        wider = fold_widening(candidate)
        rows = rows if wider == 1 else np.nanmedian(rows) + wider * (rows - np.nanmedian(rows))
        seeds = seed_noise([candidate], self._draws, self._rng)
        return Draws(
            candidate.value or 0,
            rows,
            seeds,
            True,
            noise,
            widened=wider,
            prior_variance=of_prior,
            seed_luck=_seed_luck(tallies, candidate.terms),
        )


def _paired(
    candidate: Candidate, tallies: list[Tally], prior: Tally
) -> tuple[Floats, Floats, float]:
    """Return bootstrap draws of a model's metric, with extra noise for comparing it with others.

    The three results are the draws, the noise to add to a difference from another model, and the
    variance that the prior's imaginary rows add to that difference. Each model gets its own
    imaginary rows, because two models that agree on every test row may yet differ.
    """
    first = tallies[0]
    pull = prior_pull(Drawn(first, added(first, prior)), candidate.terms)
    # Seeds disagree on different rows, and many classes are widened already.
    share = GAP_PRIOR_FACTOR / len(tallies) if first.binary else 0.0
    rows = _mean_over_seeds(candidate, tallies, prior)
    return rows, share * (pull - pull.mean()), float((1 + share) ** 2 * pull.var())


def _seed_luck(tallies: Sequence[Tally], terms: Terms) -> float:
    """Return the variance between seeds that comes from each seed erring on different rows."""
    if len(tallies) < 2:
        return 0.0
    values = np.nan_to_num([tally.metric(terms.metric, terms) for tally in tallies])
    return float((values - values.mean(1, keepdims=True)).var(0, ddof=1).mean())


def _mean_over_seeds(
    candidate: Candidate, tallies: list[Tally], prior: Tally, *, sampled: bool = False
) -> Floats:
    """Return bootstrap draws of a model's ranking metric, averaged over its training seeds.

    The imaginary hits and misses in `prior` are first added to each drawn confusion matrix.
    """
    terms = candidate.terms
    by_seed = [
        metric_draws(terms.metric, terms, point, Drawn(bare, added(bare, prior)), sampled=sampled)
        for point, bare in zip(candidate.tallies, tallies, strict=True)
    ]
    averaged: Floats = np.mean(by_seed, axis=0)
    return averaged
