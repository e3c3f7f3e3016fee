"""Draws plausible true values of the metric for models that are ranked by incidents caught.

Runs store their counts for each part of the timeline. Each part gets one random weight, which all
models share, so luck that two models share cancels in their difference. No row is read.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from evallog.comparison.candidates import Candidate
from evallog.comparison.derived import Measured
from evallog.comparison.model_draws import Draws, Jackknife
from evallog.comparison.seeds import seed_noise
from evallog.datasets.predictions import Floats
from evallog.entries.incidents import IncidentCounts
from evallog.metrics.clusters import influences
from evallog.metrics.incident_cells import IncidentCells, IncidentSums
from evallog.metrics.incident_draws import PRIOR_COUNT, effective_blocks
from evallog.metrics.intervals import FOLD_WIDENING, SEED, Uncertainty

# A gap rests on the few incidents and alarms where two candidates differ, so each candidate's
# prior counts this many times over, as it does for clusters of rows (`benchmarks/ranking.py`).
_GAP_PRIOR = 1.7


def _counts(seed: Measured) -> IncidentCounts:
    assert seed.measurement.incidents is not None
    return seed.measurement.incidents


def draw_by_incidents(candidates: Sequence[Candidate], draws: int) -> list[Draws]:
    """Return random draws of each model's metric, counted by incidents, for a ranking's intervals.

    Models whose timeline is divided like the first model's share its random weights, so that their
    differences are paired.
    """
    rng = np.random.default_rng(SEED)
    first = _counts(candidates[0].measured[0])
    weights = rng.standard_normal((draws, len(first.rows)))
    blocks = effective_blocks(np.array(first.incidents, float))
    drawn = []
    for candidate in candidates:
        seeds, terms = candidate.measured, candidate.terms
        by_seed = [
            Uncertainty(seed.measurement, 2, draws, rng).draws(terms.metric, terms)
            for seed in seeds
        ]
        # Seeds share their test rows, so their luck is taken to move together.
        values = rng.permutation(np.sort(by_seed).mean(0))
        paired = all(_counts(seed).layout == first.layout for seed in seeds)
        jackknife, gap_noise = None, np.zeros(draws)
        if paired:
            influence = np.mean([_influence(seed, candidate) for seed in seeds], axis=0)
            jackknife = Jackknife(influence, weights @ influence, blocks)
            gap_noise = _prior_noise(candidate, draws, rng)
        drawn.append(
            Draws(
                candidate.value or 0,
                values,
                seed_noise([candidate], draws, rng),
                paired,
                gap_noise,
                jackknife,
                widened=FOLD_WIDENING if seeds[0].cross_validated else 1.0,
                as_shown_alone=len(seeds) == 1,
            )
        )
    return drawn


def _influence(seed: Measured, candidate: Candidate) -> Floats:
    """Return how far each part of the timeline moves the ranking metric of one run.

    That is found by leaving out each part in turn (the jackknife).
    """
    left_out = IncidentCells.of(IncidentSums.by_block(_counts(seed)).without_each())
    return influences(left_out.metric(candidate.terms.metric, candidate.terms))


def _prior_noise(candidate: Candidate, draws: int, rng: Generator) -> Floats:
    """Return random noise, centred on 0, to add to the difference between two models' metrics.

    The noise allows for incidents and false alarms on which the models could differ, but which this
    test set happens to lack.
    """
    total, terms = IncidentSums.total(_counts(candidate.measured[0])), candidate.terms
    caught, missed, false_alarms = rng.standard_gamma(PRIOR_COUNT, (3, draws))
    with_prior = total._replace(
        incidents=total.incidents + caught + missed,
        caught=total.caught + caught,
        false_alarms=total.false_alarms + false_alarms,
    )
    values = np.nan_to_num(IncidentCells.of(with_prior).metric(terms.metric, terms))
    noise: Floats = (values - values.mean()) * _GAP_PRIOR / len(candidate.measured) ** 0.5
    return noise
