"""Measures and draws the noise that training seeds add to a candidate's value."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from evallog.comparison.candidates import Candidate
from evallog.comparison.model_draws import no_noise
from evallog.datasets.predictions import Floats


def seed_spread(candidate: Candidate) -> float | None:
    """Return the standard deviation of a candidate's value over its seeds, if it has several."""
    if len(candidate.measured) < 2 or candidate.value is None:
        return None
    by_seed = np.array([run.metrics[candidate.terms.metric] for run in candidate.measured], float)
    return float(by_seed.std(ddof=1))


def seed_noise(candidates: Sequence[Candidate], draws: int, rng: Generator | int) -> Floats:
    """Draw the random error that training seeds add to a model's mean, or to two models' gap.

    The draws follow Student's t, since a few seeds also leave their own spread uncertain.
    """
    spread = [
        (sd, len(candidate.measured)) for candidate in candidates if (sd := seed_spread(candidate))
    ]
    if not spread:
        return no_noise(draws)
    deviations, seeds = np.array(spread).T
    variances = deviations**2 / seeds
    welch = 1 / ((variances / variances.sum()) ** 2 / (seeds - 1)).sum()
    # With Welch's degrees of freedom alone, one of two equal candidates wins too often where
    # seeds are few and one candidate is noisier (`benchmarks/ranking.py`).
    freedom = (welch + seeds.min() - 1) / 2
    noise: Floats = np.random.default_rng(rng).standard_t(freedom, draws) * np.sqrt(variances.sum())
    return noise
