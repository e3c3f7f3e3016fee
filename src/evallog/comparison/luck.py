"""The leader's luck: the best of many looks better than it is, for having been picked."""

from collections.abc import Sequence

import numpy as np

from evallog.comparison.candidates import Candidate
from evallog.comparison.resampling import Draws, seed_spread
from evallog.entries.terms import direction
from evallog.metrics.intervals import SEED, metric_range
from evallog.results.shapes import Selection

MANY = 5
# A lucky candidate's draws understate its noise; `benchmarks/dependence.py` sets the factor.
_FURTHER = 1.3


def corrected_leader(eligible: Sequence[tuple[Candidate, Draws]]) -> Selection | None:
    """The leader comes first. None unless there are many.

    The values plus a draw of their noise are independent of the values less that same draw. So
    the leader is picked by the one and scored by the other, as if on two halves of the rows.
    """
    if len(eligible) < MANY:
        return None
    (leader, own), rng = eligible[0], np.random.default_rng(SEED + 2)
    sign = direction(leader.terms.metric)
    best, scored = np.full(len(own.rows), -np.inf), np.zeros(len(own.rows))
    lowest = -np.inf
    for candidate, draws in eligible:
        by_seeds = (seed_spread(candidate) or 0) / len(candidate.runs) ** 0.5
        noise = draws.luck
        if by_seeds:
            noise = noise + by_seeds * rng.standard_normal(len(noise))
        if sign * draws.value + noise.max() <= lowest:
            continue
        noise = np.resize(noise, len(best))
        picked = sign * draws.value + noise > best
        best = np.where(picked, sign * draws.value + noise, best)
        scored = np.where(picked, sign * draws.value - _FURTHER * noise, scored)
        lowest = best.min()
    correction = max(sign * own.value - float(scored.mean()), 0)
    bound = float(np.nanquantile(sign * own.both, 0.05))
    values = sign * (np.array([sign * own.value, min(bound, sign * own.value)]) - correction)
    corrected, lower_bound = np.clip(values, *metric_range(leader.terms.metric)).tolist()
    return Selection(candidates=len(eligible), corrected=corrected, lower_bound=lower_bound)
