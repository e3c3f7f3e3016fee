"""Corrects the leader's value for luck: the best of many candidates looks better than it is."""

from collections.abc import Sequence

import numpy as np

from evallog.basics.terms import direction
from evallog.comparison.candidates import Candidate
from evallog.comparison.model_draws import Draws
from evallog.comparison.seeds import seed_spread
from evallog.metrics.intervals import SEED, metric_range
from evallog.results.shapes import Selection

# A judgement: among fewer candidates, the correction is small beside the leader's interval.
MANY = 5
# A lucky candidate's draws understate its noise, so they are scaled up.
# The factor was chosen on `benchmarks/dependence.py`.
_NOISE_FACTOR = 1.3


def corrected_leader(eligible: Sequence[tuple[Candidate, Draws]]) -> Selection | None:
    """Return the best model's metric, corrected for the luck of being the best of many.

    Return None if there are only a few models. `eligible` holds the models that meet the plan's
    limits, best first. In each random draw, a winner is picked by the values plus noise, and is
    scored by its value minus that noise. The two are independent, like two halves of the rows (data
    fission; Leiner and others 2023).
    """
    if len(eligible) < MANY:
        return None
    (leader, leader_draws), rng = eligible[0], np.random.default_rng(SEED + 2)
    sign = direction(leader.terms.metric)
    best, scored = np.full(len(leader_draws.rows), -np.inf), np.zeros(len(leader_draws.rows))
    lowest = -np.inf
    for candidate, draws in eligible:
        by_seeds = (seed_spread(candidate) or 0) / len(candidate.measured) ** 0.5
        noise = draws.luck
        if by_seeds:
            noise = noise + by_seeds * rng.standard_normal(len(noise))
        if sign * draws.value + noise.max() <= lowest:
            continue
        noise = np.resize(noise, len(best))
        picked = sign * draws.value + noise > best
        best = np.where(picked, sign * draws.value + noise, best)
        scored = np.where(picked, sign * draws.value - _NOISE_FACTOR * noise, scored)
        lowest = best.min()
    correction = max(sign * leader_draws.value - float(scored.mean()), 0)
    bound = float(np.nanquantile(sign * leader_draws.both, 0.05))
    values = sign * (
        np.array([sign * leader_draws.value, min(bound, sign * leader_draws.value)]) - correction
    )
    corrected, lower_bound = np.clip(values, *metric_range(leader.terms.metric)).tolist()
    return Selection(candidates=len(eligible), corrected=corrected, lower_bound=lower_bound)
