"""Draws of each candidate's value: over rows, paired where they can be, and over seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from evallog.basics import progress
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats, Predictions
from evallog.entries.events import ClusterSpread, DataSet, Measurement, RunRecord
from evallog.entries.terms import ABSTAINED
from evallog.metrics.cells import Value, ratio
from evallog.metrics.clusters import (
    SKEW_WIDENING,
    cluster_size,
    clusters_behind,
    freedom_of,
    influences,
    tally_clusters,
    widening,
    without_each,
)
from evallog.metrics.draws import (
    PatternDraws,
    added,
    affordable,
    draw_counts,
    draw_measurement,
    plain_counts,
)
from evallog.metrics.intervals import FOLD_WIDENING, SEED, Uncertainty, inflated, metric_draws
from evallog.metrics.measure import decided
from evallog.metrics.tally import Tally

Load = Callable[[DataSet], Predictions | None]

# The Jeffreys prior gets extra variance in a gap; `benchmarks/ranking.py` sets the factor.
_GAP_PRIOR_FACTOR = 0.7
_MOST_SOURCES = 2_048
# Further down the ranking, an unpaired candidate gets an eighth of the draws, and 500 at least.
_FULLY_DRAWN = 200


class Jackknife(NamedTuple):
    """How a candidate's value depends on each cluster, or on each of several sets."""

    influence: Floats
    # Normal draws with that spread, around 0. Candidates share the clusters' random weights.
    noise: Floats
    clusters: float
    # For sets: the hits by set and class, and the variance that a hit more or less adds.
    hits: Floats | None = None
    variance_of_a_hit: Value = 0.0

    def least_variance(self, other: "Jackknife") -> float:
        """Of a gap. Sets may agree on it by chance, but it rests on the rows that differ."""
        if self.hits is None or other.hits is None:
            return 0.0
        each = np.minimum(self.variance_of_a_hit, other.variance_of_a_hit)
        return float((np.abs(self.hits - other.hits) * each).sum())


@dataclass(frozen=True, eq=False)
class Draws:
    value: float
    # The mean over the candidate's own seeds, as the rows vary.
    rows: Floats
    # What other seeds might have added to that mean. Zeros with one seed.
    seeds: Floats
    paired: bool
    # The prior's further noise, in a gap from another candidate. Zeros if unpaired.
    gap_noise: Floats
    jackknife: Jackknife | None = None
    # Cross-validation widens the spread of the rows by this.
    widened: float = 1.0

    @property
    def both(self) -> Floats:
        return self.rows + self.seeds

    @property
    def joint(self) -> Floats:
        """Draws that may be held against other candidates' one by one."""
        if self.jackknife is None:
            return self.both
        wider = SKEW_WIDENING * self.widened * widening(self.jackknife.clusters - 1)
        joint: Floats = self.value + wider * self.jackknife.noise + self.gap_noise + self.seeds
        return joint

    @property
    def luck(self) -> Floats:
        """What these particular rows may have added to the value."""
        if self.jackknife:
            return self.jackknife.noise
        mean = self.rows.sum() / len(self.rows)
        centred: Floats = self.rows - mean
        if not np.isfinite(mean):
            centred = np.nan_to_num(self.rows - np.nanmean(self.rows))
        return centred / self.widened

    def minus(self, other: "Draws") -> Floats:
        """The gap, as the rows vary."""
        ours, theirs, size = self.jackknife, other.jackknife, min(len(self.rows), len(other.rows))
        prior = self.gap_noise[:size] - other.gap_noise[:size]
        if ours is None or theirs is None:
            return self.rows[:size] - other.rows[:size] + prior
        freedom = freedom_of(ours.influence - theirs.influence, ours.clusters)
        wider = SKEW_WIDENING * widening(freedom) * self.widened
        noise = wider * (ours.noise - theirs.noise)
        if (lacking := ours.least_variance(theirs) - noise.var()) > 0:
            noise += np.random.default_rng(SEED + 3).normal(0, lacking**0.5, len(noise))
        gap: Floats = self.value - other.value + noise + prior
        return gap


def count_patterns(labels: NDArray[Any], decisions: Sequence[NDArray[Any]], classes: int) -> Any:
    """For each row, the number of its pattern of label and predictions."""
    codes, size = labels.astype(np.int64), classes
    silent = classes > 2
    answers = classes + silent
    for each in decisions:
        if size * answers >= 2**62:
            codes, size = _renumbered(codes, size)
            if size == len(codes):
                return codes
        codes *= answers
        codes += each - ABSTAINED if silent else each
        size *= answers
    return _renumbered(codes, size)[0]


def _renumbered(codes: NDArray[np.int64], size: int) -> tuple[NDArray[np.int64], int]:
    if size <= 4 * len(codes):
        numbers = np.cumsum(np.bincount(codes) > 0) - 1
        return numbers[codes], int(numbers[-1]) + 1
    used, inverse = np.unique(codes, return_inverse=True)
    return inverse, len(used)


def _cluster_count(run: RunRecord) -> float:
    return run.clusters["count"] if run.clusters else np.inf


class _SharedRows:
    """The decisions of every run whose predictions are kept for the same rows, a list a repeat."""

    def __init__(self, candidates: Sequence[Candidate], load: Load) -> None:
        runs = [run for candidate in candidates for run in candidate.runs]
        names = dict.fromkeys(name for run in runs if not run.binary for name in run.classes)
        self._code_of = {name: code for code, name in enumerate(names)}
        self.classes = len(names) or 2
        self.decided: dict[str, list[NDArray[Any]]] = {}
        # The rows of the run that has the fewest clusters, or of the first if none has any.
        self.rows: Predictions | None = None
        self._clusters = np.inf
        if len(runs) < 2:
            return
        for candidate in progress.tracked(candidates, "Loading predictions"):
            if all(run.data.pairable for run in candidate.runs):
                decided = {run.id: self._decide(run, load) for run in candidate.runs}
                if all(decided.values()):
                    self.decided |= decided

    def recoded(self, codes: Any, rows: Predictions) -> Any:
        if rows.binary:
            return codes.astype(np.uint8)
        # ABSTAINED, being -1, picks the last.
        return np.array([*map(self._code_of.get, rows.classes), ABSTAINED], np.int16)[codes]

    def _decide(self, run: RunRecord, load: Load) -> list[NDArray[Any]]:
        rows = load(run.data)
        if rows is None:
            return []
        clusters = _cluster_count(run)
        if self.rows is None or clusters < self._clusters:
            self.rows, self._clusters = rows, clusters
        return [self.recoded(each.predicted, rows) for each in decided(rows, run.cut, run.folds)]


class _ByRows:
    """Rows with the same label and decisions share one random weight."""

    def __init__(self, shared: _SharedRows, rows: Predictions, draws: int, rng: Generator) -> None:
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
        shared.decided = {run: [d[example] for d in each] for run, each in shared.decided.items()}
        true = labels[example].astype(np.intp)
        self._patterns = PatternDraws(
            true, weights[used], squares[used], shared.classes, draws, rng
        )
        self._tallies = self._patterns.tallies(list(chain(*shared.decided.values())))
        self._decided, self._draws, self._rng = shared.decided, draws, rng

    def __call__(self, candidate: Candidate) -> Draws:
        """Candidates must come in the order in which they were loaded."""
        repeats = (len(self._decided[run.id]) for run in candidate.runs)
        tallies = [Tally.mean(list(islice(self._tallies, each))) for each in repeats]
        rows, noise = _paired(candidate, tallies, self._patterns.prior(self._rng))
        wider = _fold_widening(candidate)
        rows = rows if wider == 1 else np.nanmedian(rows) + wider * (rows - np.nanmedian(rows))
        seeds = seed_noise([candidate], self._draws, self._rng)
        return Draws(candidate.value or 0, rows, seeds, True, noise, widened=wider)


class ByClusters:
    """Each cluster has one random weight. So has each set, where sets are pooled."""

    def __init__(self, draws: int, rng: Generator, *, of_sets: bool = False) -> None:
        self._draws, self._rng, self._of_sets = draws, rng, of_sets
        self._weights = np.empty((draws, 0))
        self._signs = np.empty(0)

    def __call__(self, candidate: Candidate, by_seed: Sequence[Tally]) -> Draws:
        """`by_seed` has a tally for each cluster."""
        terms, first, parts = candidate.terms, candidate.runs[0], Tally.mean(by_seed)
        influence = np.mean(
            [influences(without_each(e).metric(terms.metric, terms)) for e in by_seed], 0
        )
        clusters = clusters_behind(parts)
        if not len(self._signs):
            self._weights = self._rng.standard_normal(
                (self._draws, min(len(influence), _MOST_SOURCES))
            )
            self._signs = self._rng.choice([-1.0, 1.0], len(influence))
        # Clusters that share a source under random signs keep every covariance in expectation.
        sources = np.bincount(np.arange(len(influence)) % _MOST_SOURCES, influence * self._signs)
        error, ones = float(np.sqrt((influence**2).sum())), [1.0] * len(first.classes)
        # A whole set never goes one way, as a cluster may.
        size = 1.0 if self._of_sets else cluster_size(parts, first.measurement, len(first.classes))
        errors = {str(terms.metric): [error, freedom_of(influence, clusters)]}
        spread = ClusterSpread(errors, size, ones, ones)
        rows = _unpaired(
            candidate, self._draws, self._rng, lambda run: run.measurement._replace(spread=spread)
        )
        bare, drawn = draw_measurement(
            first.measurement, len(first.classes), self._draws, self._rng
        )
        pull = np.nan_to_num(drawn.metric(terms.metric, terms) - bare.metric(terms.metric, terms))
        noise = (pull - pull.mean()) * (1 + _GAP_PRIOR_FACTOR) / len(by_seed) ** 0.5
        jackknife = Jackknife(sources.astype(float), self._weights @ sources, clusters)
        if self._of_sets:
            each = _variance_of_a_hit(candidate) / len(by_seed)
            jackknife = jackknife._replace(hits=parts.hits, variance_of_a_hit=each)
        seeds = seed_noise([candidate], self._draws, self._rng)
        return Draws(
            candidate.value or 0, rows, seeds, True, noise, jackknife, _fold_widening(candidate)
        )


def _variance_of_a_hit(candidate: Candidate) -> Floats:
    """By class, for each unit of weight that turns from a hit into a miss."""
    terms, whole, classes = candidate.terms, candidate.tallies[0], len(candidate.runs[0].classes)
    squares = Tally.of(candidate.runs[0].measurement, classes, squares=True).support
    weight = np.nan_to_num(ratio(squares, whole.support))
    step = np.diag(np.where(whole.hits >= weight, weight, -weight))
    # With many classes, which one gets the false alarm is unknown.
    alarms = step[:, ::-1] * whole.binary
    moved = Tally(whole.hits - step, whole.misses + step, whole.false_alarms + alarms)
    change = moved.metric(terms.metric, terms) - whole.metric(terms.metric, terms)
    variances: Floats = np.nan_to_num(ratio(change**2, weight))
    return variances


def _fold_widening(candidate: Candidate) -> float:
    return FOLD_WIDENING if candidate.runs[0].cross_validated else 1.0


def _paired_draws(
    shared: _SharedRows, draws: int, rng: Generator
) -> Callable[[Candidate], Draws] | None:
    rows = shared.rows
    if rows is None or not shared.decided:
        return None
    if rows.cluster_codes is None:
        return _ByRows(shared, rows, draws, rng)
    by_clusters, labels = ByClusters(draws, rng), shared.recoded(rows.labels, rows)
    tally = partial(
        tally_clusters, rows.cluster_codes, labels, mass=rows.mass, classes=shared.classes
    )
    return lambda each: by_clusters(each, [tally(shared.decided[run.id]) for run in each.runs])


def draw_candidates(candidates: Sequence[Candidate], load: Load, draws: int) -> list[Draws]:
    rng = np.random.default_rng(SEED)
    shared = _SharedRows(candidates, load)
    draws = affordable(draws, shared.classes)
    paired = _paired_draws(shared, draws, rng)
    # Runs that name finer clusters, or none, are on the same rows as those with the coarsest.
    runs, terms = [run for each in candidates for run in each.runs], candidates[0].terms
    coarsest = min(runs, key=_cluster_count)
    effect = (
        Uncertainty(coarsest.measurement, len(coarsest.classes)).effect(terms.metric, terms)
        if coarsest.clusters
        else 1.0
    )

    def as_clustered(run: RunRecord) -> Measurement:
        if run.measurement.spread and _cluster_count(run) == _cluster_count(coarsest):
            return run.measurement
        return inflated(run.measurement._replace(spread=None), effect)

    drawn = []
    eligible = 0
    for candidate in progress.tracked(candidates, "Resampling"):
        if paired and candidate.runs[0].id in shared.decided:
            drawn.append(paired(candidate))
        else:
            leads = eligible < _FULLY_DRAWN and not candidate.missed_floors
            size = draws if leads or len(drawn) < _FULLY_DRAWN else max(draws // 8, min(draws, 500))
            rows = _unpaired(candidate, size, rng, as_clustered)
            seeds, wider = seed_noise([candidate], size, rng), _fold_widening(candidate)
            drawn.append(Draws(candidate.value or 0, rows, seeds, False, _zeros(size), None, wider))
        eligible += not candidate.missed_floors
    return drawn


@cache
def _zeros(draws: int) -> Floats:
    """They take no memory, which counts in a sweep of thousands."""
    return np.broadcast_to(0.0, draws)


def _paired(candidate: Candidate, tallies: list[Tally], prior: Tally) -> tuple[Floats, Floats]:
    """Each candidate draws its own prior: two that agree on every row may yet differ."""
    terms = candidate.terms
    by_seed = [
        metric_draws(terms.metric, terms, point, bare, added(bare, prior))
        for point, bare in zip(candidate.tallies, tallies, strict=True)
    ]
    first = tallies[0]
    pull = added(first, prior).metric(terms.metric, terms) - first.metric(terms.metric, terms)
    pull = np.nan_to_num(pull)
    # Seeds disagree on different rows, and many classes are widened already.
    share = _GAP_PRIOR_FACTOR / len(tallies) if first.binary else 0.0
    return np.mean(by_seed, axis=0), share * (pull - pull.mean())


def _unpaired(
    candidate: Candidate, draws: int, rng: Generator, adjusted: Callable[[RunRecord], Measurement]
) -> Floats:
    """Seeds share their test rows, so their luck is taken to move together, not to average out."""
    terms, by_seed = candidate.terms, []
    for run in candidate.runs:
        measurement, classes = adjusted(run), len(run.classes)
        if counts := plain_counts(measurement, classes):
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


def seed_spread(candidate: Candidate) -> float | None:
    if len(candidate.runs) < 2 or candidate.value is None:
        return None
    by_seed = np.array([run.metrics[candidate.terms.metric] for run in candidate.runs], float)
    return float(by_seed.std(ddof=1))


def seed_noise(candidates: Sequence[Candidate], draws: int, rng: Generator | int) -> Floats:
    """What other seeds might have added to one candidate's mean, or to the gap between two.

    Student's t, since a few seeds also leave their own spread uncertain.
    """
    spread = [(sd, len(each.runs)) for each in candidates if (sd := seed_spread(each))]
    if not spread:
        return _zeros(draws)
    deviations, seeds = np.array(spread).T
    variances = deviations**2 / seeds
    welch = 1 / ((variances / variances.sum()) ** 2 / (seeds - 1)).sum()
    # Welch's degrees of freedom alone crown equals too often where few seeds differ in noise.
    freedom = (welch + seeds.min() - 1) / 2
    noise: Floats = np.random.default_rng(rng).standard_t(freedom, draws) * np.sqrt(variances.sum())
    return noise
