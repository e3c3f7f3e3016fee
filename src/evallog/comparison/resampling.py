"""Draws plausible true values for each candidate in a comparison, as rows and seeds vary.

Candidates whose predictions are kept for the same rows are *paired*: they are scored on the same
random weights, so luck that they share cancels in the gap between them.
See docs/background/methods.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from evallog.basics import progress
from evallog.basics.terms import Terms
from evallog.comparison.candidates import Candidate
from evallog.comparison.cluster_draws import ByClusters
from evallog.comparison.derived import Measured
from evallog.comparison.label_draws import draw_by_labels
from evallog.comparison.model_draws import Draws, no_noise
from evallog.comparison.pairing import Load, PairedRuns, cluster_count, labels_loader
from evallog.comparison.priors import by_money
from evallog.comparison.row_draws import ByRows
from evallog.comparison.seeds import seed_noise
from evallog.comparison.unpaired_draws import draw_unpaired, fold_widening
from evallog.entries.events import Measurement
from evallog.metrics.clusters import (
    tally_clusters,
)
from evallog.metrics.draws import (
    affordable,
)
from evallog.metrics.intervals import (
    SEED,
    Uncertainty,
    inflated,
)
from evallog.metrics.money import row_costs

# Judgements, for speed: past this place in the ranking, an unpaired candidate gets this share of
# the draws, but no fewer than this many.
_FULLY_DRAWN, _SHARE_OF_DRAWS, _FEWEST_DRAWS = 200, 1 / 8, 500


def draw_candidates(candidates: Sequence[Candidate], load: Load, draws: int) -> list[Draws]:
    """Return bootstrap draws of each model's ranking metric.

    Models with stored predictions on the same rows share their random weights, so that their
    differences are paired.
    """
    if candidates[0].terms.by_incident:
        # That module builds on this one, so it cannot be imported at the top.
        from evallog.comparison.incident_gaps import draw_by_incidents

        return draw_by_incidents(candidates, draws)
    if candidates[0].terms.multi_label:
        return draw_by_labels(candidates, labels_loader(load), draws)
    rng = np.random.default_rng(SEED)
    shared = PairedRuns(candidates, load)
    draws = affordable(draws, shared.classes)
    paired = _paired_draws(shared, candidates[0].terms, draws, rng)
    # Runs that name finer clusters, or none, are on the same rows as those with the coarsest.
    runs, terms = (
        [run for candidate in candidates for run in candidate.measured],
        candidates[0].terms,
    )
    coarsest = min(runs, key=cluster_count)
    fewest_clusters = cluster_count(coarsest)
    effect = (
        Uncertainty(coarsest.measurement, len(coarsest.classes)).effect(terms.metric, terms)
        if coarsest.clusters
        else 1.0
    )

    def as_clustered(run: Measured) -> Measurement:
        if not run.measurement.spread:
            return inflated(run.measurement, effect)
        if cluster_count(run) == fewest_clusters:
            return run.measurement
        return inflated(run.measurement._replace(spread=None), effect)

    drawn = []
    eligible = 0
    for candidate in progress.tracked(candidates, "Resampling"):
        run, *other_seeds = candidate.measured
        alone = not other_seeds and cluster_count(run) == fewest_clusters
        if paired and run.id in shared.decided:
            drawn.append(replace(paired(candidate), as_shown_alone=alone))
        else:
            leads = eligible < _FULLY_DRAWN and not candidate.missed_floors
            size = draws
            if not leads and len(drawn) >= _FULLY_DRAWN:
                size = max(int(draws * _SHARE_OF_DRAWS), min(draws, _FEWEST_DRAWS))
            rows = draw_unpaired(candidate, size, rng, as_clustered)
            seeds, wider = seed_noise([candidate], size, rng), fold_widening(candidate)
            value, noise = candidate.value or 0, no_noise(size)
            drawn.append(
                Draws(value, rows, seeds, False, noise, widened=wider, as_shown_alone=alone)
            )
        if not candidate.missed_floors:
            eligible += 1
    return drawn


def _paired_draws(
    shared: PairedRuns, terms: Terms, draws: int, rng: Generator
) -> Callable[[Candidate], Draws] | None:
    """Return a function that bootstraps a model's metric with weights that all models share.

    Return None if the models have no stored predictions on the same rows.
    """
    rows = shared.rows
    if rows is None or not shared.decided:
        return None
    costs = row_costs(rows, terms) if by_money(terms) else None
    if rows.cluster_codes is None:
        return ByRows(shared, rows, costs, draws, rng)
    by_clusters, labels = ByClusters(draws, rng), shared.recoded(rows.labels, rows)
    tally = partial(
        tally_clusters,
        rows.cluster_codes,
        labels,
        mass=rows.mass,
        classes=shared.classes,
        costs=costs,
    )
    return lambda candidate: by_clusters(
        candidate, [tally(shared.decided[run.id]) for run in candidate.measured]
    )
