"""Bootstraps a candidate's value from its confusion matrices alone, without its rows."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from evallog.comparison.candidates import Candidate
from evallog.comparison.derived import Measured
from evallog.comparison.priors import by_money
from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.metrics.draws import (
    draw_counts,
    plain_counts,
)
from evallog.metrics.intervals import (
    FOLD_WIDENING,
    Uncertainty,
)


def draw_unpaired(
    candidate: Candidate, draws: int, rng: Generator, adjusted: Callable[[Measured], Measurement]
) -> Floats:
    """Return draws of a candidate's value from its confusion matrices alone, averaged over seeds.

    Seeds share their test rows, so their luck is taken to move together, not to average out.
    """
    terms, by_seed = candidate.terms, []
    for run in candidate.measured:
        measurement, classes = adjusted(run), len(run.classes)
        counts = None if by_money(terms) else plain_counts(measurement, classes)
        if counts:
            by_seed.append(draw_counts(counts, draws, rng).metric(terms.metric, terms))
            continue
        uncertainty = Uncertainty(measurement, classes, draws, rng)
        values, point = uncertainty.draws(terms.metric, terms), uncertainty.point
        # Rates with no hits leave cells unknown, but not F-beta.
        by_seed.append(np.where(np.isnan(values), point.metric(terms.metric, terms), values))
    averaged: Floats = by_seed[0]
    if len(by_seed) > 1 or not counts:
        averaged = np.sort(by_seed).mean(0)
        rng.shuffle(averaged)
    return averaged


def fold_widening(candidate: Candidate) -> float:
    return FOLD_WIDENING if candidate.measured[0].cross_validated else 1.0
