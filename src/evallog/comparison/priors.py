"""Draws the imaginary rows that widen a comparison, for the cases that the test set lacks."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evallog.basics.terms import MONEY_METRICS, Terms
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.metrics.draws import (
    Drawn,
    PatternDraws,
    added,
    sampled_prior,
    with_costs,
)
from evallog.metrics.intervals import (
    SEED,
)
from evallog.metrics.sampling import unseen_weights
from evallog.metrics.tally import Tally, cell_columns

# A gap rests on the few rows where two candidates disagree, so the prior's noise is raised by this
# share in a gap. The value was chosen on `benchmarks/ranking.py`.
GAP_PRIOR_FACTOR = 0.7
# Under costs by row, such a row is dearer than the mean by this share of what a row of the prior
# is. The value was chosen on `benchmarks/money.py`.
_GAP_COST_SHARE = 0.25


def by_money(terms: Terms) -> bool:
    """Return whether the plan ranks by costs that differ from row to row."""
    return terms.metric in MONEY_METRICS and bool(terms.amount_columns)


def prior_pull(drawn: Drawn, terms: Terms) -> Floats:
    """Return how far a prior's imaginary rows move the ranking metric in each bootstrap draw."""
    before, after = (tally.metric(terms.metric, terms) for tally in drawn)
    pull: Floats = np.nan_to_num(after - before)
    return pull


class SampledPriors(NamedTuple):
    """Random extra hits and errors for one model's bootstrap, for rows that the test set may lack.

    They widen the intervals where only a sample chosen by score was labelled, or where rare rows
    have very large costs.
    """

    # Heavy rows on which no candidate alerts. All candidates miss the same positives there, so
    # they use the same random numbers, and most of this noise cancels in a gap.
    shared: Tally
    # Rows on which candidates disagree. They weigh as much as this candidate's alerts do.
    separate: Tally


def sampled_priors(
    measurement: Measurement, classes: int, draws: int, rng: Generator
) -> SampledPriors | None:
    """Draw random extra hits and errors for a run's bootstrap, to allow for unlabelled rows.

    Return None unless the run's rows were chosen for labelling by their scores.
    """
    unseen = unseen_weights(measurement, classes)
    if unseen is None:
        return None
    support = Tally.of(measurement, classes).support
    # With many classes, an alert is a prediction of any class but the commonest.
    quiet = 0 if unseen.binary else int(support.argmax())
    alert_weights = unseen.hits.copy()
    alert_weights[quiet] = np.delete(alert_weights, quiet)[np.delete(support, quiet).argmax()]
    light = Tally(alert_weights, alert_weights, alert_weights)
    return SampledPriors(
        sampled_prior(unseen, support, draws, np.random.default_rng(SEED + 4)),
        sampled_prior(light, support, draws, rng),
    )


def priced_priors(
    measurement: Measurement, sampled: SampledPriors | None, draws: int, rng: Generator
) -> SampledPriors:
    """Draw random extra hits and errors, with costs, for the bootstrap of a run ranked by cost.

    They allow for rows that the test set lacks. Rows with very large amounts are lacking for all
    models, so all models share those draws. Rows on which models disagree get more ordinary
    amounts. If `sampled` already holds extra rows, those rows are given the costs.
    """

    def jeffreys(generator: Generator) -> Tally:
        true, _, weights, squares = cell_columns(measurement)
        return PatternDraws(true, weights, squares, 2, draws, generator).prior(generator)

    shared, separate = sampled or (jeffreys(np.random.default_rng(SEED + 4)), jeffreys(rng))
    return SampledPriors(
        with_costs(shared, measurement), with_costs(separate, measurement, _GAP_COST_SHARE)
    )


def disagreement_noise(candidate: Candidate, tally: Tally, prior: Tally) -> Floats:
    """Return random noise, centred on 0, to add to the difference between two models' metrics.

    The noise allows for rows on which the models would disagree, but which the test set lacks.
    """
    pull = prior_pull(Drawn(tally, added(tally, prior)), candidate.terms)
    noise: Floats = (pull - pull.mean()) * (1 + GAP_PRIOR_FACTOR) / len(candidate.measured) ** 0.5
    return noise
