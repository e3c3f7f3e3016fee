"""Draws plausible true values of the macro score for each multi-label model in a comparison.

Each block of rows gets one random weight, which all labels and all models share. So luck that two
models share cancels in their gap, and luck that the labels share is not averaged away.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from evallog.basics import progress
from evallog.basics.terms import Terms
from evallog.comparison.candidates import Candidate, leader
from evallog.comparison.model_draws import Draws, Jackknife, no_noise
from evallog.comparison.pairing import LoadLabels, cluster_count
from evallog.comparison.seeds import seed_noise
from evallog.comparison.unpaired_draws import fold_widening
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Floats
from evallog.entries.events import AverageSpread, Measurement, RunRecord
from evallog.metrics.intervals import SEED, Uncertainty
from evallog.metrics.label_blocks import Blocks, LabelBlocks
from evallog.metrics.label_draws import LabelDraws, bias_draws
from evallog.metrics.label_spread import AverageError, Decided, count_blocks
from evallog.metrics.measure import decided

# A judgement: the leader is compared label by label with this many of the best other candidates.
RIVALS_BY_LABEL = 3
# A gap rests on the few rows where two candidates differ, so each candidate's prior counts this
# many times over, as it does for clusters of rows (`benchmarks/ranking.py`).
_GAP_PRIOR = 1.7


@dataclass(frozen=True, eq=False)
class MacroDraws(Draws):
    """The draws of a multi-label model, with the counts by which its labels can be compared."""

    # The mean over the seeds. Only the leading paired candidates keep them, since they are large.
    blocks: LabelBlocks | None = None


def decide_labels(run: RunRecord, rows: LabelPredictions) -> Decided:
    """Apply each label's threshold, or those of its folds, to all the rows of a set."""
    return {
        label: [repeat.decide(None) for repeat in decided(rows.by_label[label], own.cut, own.folds)]
        for label, own in run.decision.parts.items()
    }


class ByLabelBlocks:
    """Bootstraps the macro score of several models by reweighting the same blocks of rows.

    With `of_sets`, each block is a whole test set.
    """

    def __init__(self, size: int, draws: int, rng: Generator, *, of_sets: bool = False) -> None:
        self._size, self._draws, self._rng, self._of_sets = size, draws, rng, of_sets

    @cached_property
    def _weights(self) -> Floats:
        return self._rng.standard_normal((self._draws, self._size))

    def __call__(self, candidate: Candidate, by_seed: Sequence[LabelBlocks]) -> MacroDraws:
        """Return draws of one model's macro score, given each training seed's counts by block."""
        name, first = candidate.terms.metric, by_seed[0]
        influences, biases = zip(*(seed.influence(name) for seed in by_seed), strict=True)
        influence, mean = np.mean(influences, axis=0), LabelBlocks.mean(by_seed)
        jackknife = Jackknife(influence, self._weights @ influence, first.effective_blocks)
        error = AverageError.given(influence, float(np.mean(biases)), first)
        if self._of_sets:
            # A cluster's rows may all be right or all be wrong, but a whole set's never are.
            error = error._replace(worst_effect=1.0)
            per_hit = first.variance_of_a_hit(name)[:, None] / len(by_seed)
            jackknife = jackknife._replace(hits=mean.counts[:, 0], variance_of_a_hit=per_hit)
        spread = AverageSpread({name: list(error)}, {})
        measurements = [
            run.measurement._replace(average_spread=spread) for run in candidate.measured
        ]
        parts = list((measurements[0].by_label or {}).values())
        prior = LabelDraws(parts, self._draws, self._rng).prior_noise(name, first.terms)
        return MacroDraws(
            candidate.value or 0,
            _draw_alone(measurements, candidate.terms, self._draws, self._rng),
            seed_noise([candidate], self._draws, self._rng),
            True,
            prior * _GAP_PRIOR / len(by_seed) ** 0.5 - bias_draws(error.bias, self._draws),
            jackknife,
            fold_widening(candidate),
            blocks=mean,
        )


def _draw_alone(seeds: Sequence[Measurement], terms: Terms, draws: int, rng: Generator) -> Floats:
    """Return draws of a model's macro score from what its runs store, averaged over its seeds.

    Seeds share their test rows, so their luck is taken to move together, not to average out.
    """
    first, *others = (Uncertainty(seed, 2, draws, rng).draws(terms.metric, terms) for seed in seeds)
    # The first seed's order is kept, in which the draws of the bias line up with other models'.
    averaged: Floats = np.sort([first, *others]).mean(0)[first.argsort().argsort()]
    return averaged


def _pairable(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates whose runs all have the commonest order of rows."""
    sets = [run.data for candidate in candidates for run in candidate.measured]
    fingerprints = Counter(data.fingerprint for data in sets if data.pairable)
    if len(sets) < 2 or not fingerprints:
        return []
    [(commonest, _)] = fingerprints.most_common(1)
    return [
        candidate
        for candidate in candidates
        if all(
            run.data.pairable and run.data.fingerprint == commonest for run in candidate.measured
        )
    ]


def _count(candidate: Candidate, blocks: Blocks, load: LoadLabels) -> list[LabelBlocks] | None:
    """Return each seed's counts by label and block, or None if any predictions were pruned."""
    by_seed = []
    for run in candidate.runs:
        if (rows := load(run.data)) is None:
            return None
        by_seed.append(count_blocks(rows, decide_labels(run, rows), candidate.terms, blocks))
    return by_seed


def _coarsest_blocks(
    candidates: Sequence[Candidate], load: LoadLabels
) -> tuple[Blocks, float] | None:
    """Return the blocks of the kept run that has the fewest clusters, and how many it has."""
    runs = [pair for found in candidates for pair in zip(found.runs, found.measured, strict=True)]
    for run, measured in sorted(runs, key=lambda pair: cluster_count(pair[1])):
        if rows := load(run.data):
            return Blocks.of(len(rows), rows.shared.cluster_codes), cluster_count(measured)
    return None


def draw_by_labels(candidates: Sequence[Candidate], load: LoadLabels, draws: int) -> list[Draws]:
    """Return random draws of each multi-label model's macro score, for a ranking's intervals.

    Models with kept predictions on the same rows are paired. All are judged by the coarsest
    clusters that any of them names.
    """
    rng, terms, pairable = np.random.default_rng(SEED), candidates[0].terms, _pairable(candidates)
    coarsest = min((run for found in candidates for run in found.measured), key=cluster_count)
    blocks, clusters = _coarsest_blocks(pairable, load) or (None, None)
    if clusters != cluster_count(coarsest):
        # Only a pruned run knew the clusters, and finer blocks would make every gap look too sure.
        blocks = None
    paired = blocks and ByLabelBlocks(blocks.size, draws, rng)
    compared_by_label = {leader(candidates), *candidates[: RIVALS_BY_LABEL + 1]}
    drawn: list[Draws] = []
    for candidate in progress.tracked(candidates, "Resampling"):
        own_clusters = all(
            cluster_count(run) == cluster_count(coarsest) for run in candidate.measured
        )
        by_seed = _count(candidate, blocks, load) if blocks and candidate in pairable else None
        if paired and by_seed:
            found = paired(candidate, by_seed)
            if candidate not in compared_by_label:
                found = replace(found, blocks=None)
        else:
            seeds = [run.measurement for run in candidate.measured]
            if not own_clusters:
                seeds = [_as_clustered(seed, coarsest.measurement, terms) for seed in seeds]
            found = MacroDraws(
                candidate.value or 0,
                _draw_alone(seeds, terms, draws, rng),
                seed_noise([candidate], draws, rng),
                False,
                no_noise(draws),
                widened=fold_widening(candidate),
            )
        drawn.append(replace(found, as_shown_alone=own_clusters and len(candidate.measured) == 1))
    return drawn


def draw_by_label_sets(
    by_candidate: Mapping[Candidate, Sequence[Sequence[Measurement]]], draws: int
) -> list[Draws]:
    """Return draws of each multi-label model's macro score on several pooled test sets.

    `by_candidate` holds, for each of a model's seeds, its results on each set.
    """
    sets = len(next(iter(by_candidate.values()))[0])
    by_sets = ByLabelBlocks(sets, draws, np.random.default_rng(SEED), of_sets=True)
    return [
        by_sets(candidate, [LabelBlocks.of(on_sets, candidate.terms) for on_sets in by_seed])
        for candidate, by_seed in by_candidate.items()
    ]


def _as_clustered(measurement: Measurement, coarsest: Measurement, terms: Terms) -> Measurement:
    """Return a run's results with at least the error of a run that names coarser clusters."""
    assert measurement.average_spread and coarsest.average_spread
    own, other = (
        AverageError(*spread.macro[terms.metric])
        for spread in (measurement.average_spread, coarsest.average_spread)
    )
    largest = max(own.standard_error, other.standard_error)
    error = other._replace(standard_error=largest, bias=own.bias)
    return measurement._replace(average_spread=AverageSpread({terms.metric: list(error)}, {}))
