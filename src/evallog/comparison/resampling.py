"""Draws plausible true values for each candidate in a comparison, as rows and seeds vary.

Candidates whose predictions are kept for the same rows are *paired*: they are scored on the same
random weights, so luck that they share cancels in the gap between them.
See docs/background/methods.md.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from evallog.basics import progress
from evallog.basics.terms import ABSTAINED, MONEY_METRICS, Terms
from evallog.comparison.candidates import Candidate
from evallog.comparison.derived import Measured
from evallog.datasets.predictions import Floats, Predictions
from evallog.entries.events import ClusterSpread, DataSet, Measurement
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
    MOST_NOISE_SOURCES,
    Drawn,
    PatternDraws,
    PricedDraws,
    added,
    affordable,
    draw_counts,
    draw_measurement,
    plain_counts,
    priced,
    sampled_prior,
    size_weighted_costs,
    with_costs,
)
from evallog.metrics.intervals import (
    FOLD_WIDENING,
    SEED,
    Uncertainty,
    inflated,
    interval,
    metric_draws,
    metric_range,
)
from evallog.metrics.measure import decided
from evallog.metrics.money import cost_sums, row_costs
from evallog.metrics.sampling import unseen_weights
from evallog.metrics.tally import Tally, cell_columns
from evallog.results.shapes import Interval

Load = Callable[[DataSet], Predictions | None]

# A gap rests on the few rows where two candidates disagree, so the prior's noise is raised by this
# share in a gap. The value was chosen on `benchmarks/ranking.py`.
_GAP_PRIOR_FACTOR = 0.7
# Under costs by row, such a row is dearer than the mean by this share of what a row of the prior
# is. The value was chosen on `benchmarks/money.py`.
_GAP_COST_SHARE = 0.25
# Judgements, for speed: past this place in the ranking, an unpaired candidate gets this share of
# the draws, but no fewer than this many.
_FULLY_DRAWN, _SHARE_OF_DRAWS, _FEWEST_DRAWS = 200, 1 / 8, 500


class Jackknife(NamedTuple):
    """The influence of each cluster, or of each pooled test set, on a candidate's value."""

    influence: Floats
    # Normal draws around 0 with the jackknife's variance.
    # All candidates use the same random weight for a cluster.
    noise: Floats
    clusters: float
    # For sets: the hits by set and class, and the variance that a hit more or less adds.
    hits: Floats | None = None
    variance_of_a_hit: Value = 0.0

    def least_variance(self, other: "Jackknife") -> float:
        """Return a lower limit on the variance of two models' difference over several test sets.

        A few sets may show the same difference by chance, which would make it look certain. The
        limit comes from the rows on which the models must disagree, given their numbers of hits on
        each set.
        """
        if self.hits is None or other.hits is None:
            return 0.0
        per_hit = np.minimum(self.variance_of_a_hit, other.variance_of_a_hit)
        return float((np.abs(self.hits - other.hits) * per_hit).sum())


@dataclass(frozen=True, eq=False)
class Draws:
    """Bootstrap draws of one model's ranking metric, kept apart by source of randomness.

    The sources are the choice of test rows and the choice of training seeds.
    """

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
    # The candidate is a single run, and the comparison does not change how its rows are clustered.
    as_shown_alone: bool = False
    # How much of a paired gap's variance this candidate's prior makes up.
    prior_variance: float = 0.0
    # How much of the variance between the seeds is only the luck of these rows, where known.
    seed_luck: float = 0.0

    def interval_of(self, candidate: Candidate) -> Interval | None:
        """Return the 95% interval of a model's ranking metric.

        A model with a single run normally gets the same interval that the `show` command prints.
        """
        terms, run = candidate.terms, candidate.measured[0]
        if self.as_shown_alone and candidate.value is not None:
            return Uncertainty(run.measurement, len(run.classes)).metric(terms.metric, terms)
        return interval(self.both, candidate.value, metric_range(terms.metric))

    @property
    def both(self) -> Floats:
        """Return bootstrap draws of a model's metric as both test rows and training seeds vary."""
        return self.rows + self.seeds

    @property
    def joint(self) -> Floats:
        """Return bootstrap draws of a model's metric that line up with the other models' draws.

        Comparing the models within each draw shows how often each model is the best.
        """
        if self.jackknife is None:
            return self.both
        wider = SKEW_WIDENING * self.widened * widening(self.jackknife.clusters - 1)
        joint: Floats = self.value + wider * self.jackknife.noise + self.gap_noise + self.seeds
        return joint

    @property
    def luck(self) -> Floats:
        """Return random draws, centred on 0, of the error in a model's metric due to the
        test rows.
        """
        if self.jackknife:
            return self.jackknife.noise
        mean = self.rows.sum() / len(self.rows)
        centred: Floats = self.rows - mean
        if not np.isfinite(mean):
            centred = np.nan_to_num(self.rows - np.nanmean(self.rows))
        return centred / self.widened

    def minus(self, other: "Draws") -> Floats:
        """Return bootstrap draws of this model's metric minus another model's, as test
        rows vary.
        """
        first, second, size = self.jackknife, other.jackknife, min(len(self.rows), len(other.rows))
        prior = self.gap_noise[:size] - other.gap_noise[:size]
        if first is None or second is None:
            return self.rows[:size] - other.rows[:size] + prior
        freedom = freedom_of(first.influence - second.influence, first.clusters)
        wider = SKEW_WIDENING * widening(freedom) * self.widened
        noise = wider * (first.noise - second.noise)
        if (lacking := first.least_variance(second) - noise.var()) > 0:
            noise += np.random.default_rng(SEED + 3).normal(0, lacking**0.5, len(noise))
        gap: Floats = self.value - other.value + noise + prior
        return gap


def count_patterns(labels: NDArray[Any], decisions: Sequence[NDArray[Any]], classes: int) -> Any:
    """Give each row a number, which rows share if their label and all their predictions agree."""
    codes, size = labels.astype(np.int64), classes
    # With many classes, giving no answer is one more possible prediction.
    may_abstain = classes > 2
    answers = classes + 1 if may_abstain else classes
    for predicted in decisions:
        if size * answers >= 2**62:
            codes, size = _renumbered(codes, size)
            if size == len(codes):
                return codes
        codes *= answers
        codes += predicted - ABSTAINED if may_abstain else predicted
        size *= answers
    return _renumbered(codes, size)[0]


def _renumbered(codes: NDArray[np.int64], size: int) -> tuple[NDArray[np.int64], int]:
    """Renumber codes from 0 without gaps. Return the new codes and how many are in use."""
    # Counting is quicker than sorting while the possible codes are not many more than the rows.
    if size <= 4 * len(codes):
        numbers = np.cumsum(np.bincount(codes) > 0) - 1
        return numbers[codes], int(numbers[-1]) + 1
    used, inverse = np.unique(codes, return_inverse=True)
    return inverse, len(used)


def _cluster_count(run: Measured) -> float:
    return run.clusters["count"] if run.clusters else np.inf


class _SharedRows:
    """The rows that several runs were tested on, and each run's predicted classes by repeat."""

    def __init__(self, candidates: Sequence[Candidate], load: Load) -> None:
        runs = [run for candidate in candidates for run in candidate.measured]
        names = dict.fromkeys(name for run in runs if not run.binary for name in run.classes)
        self._code_of = {name: code for code, name in enumerate(names)}
        self.classes = len(names) or 2
        self.decided: dict[str, list[NDArray[Any]]] = {}
        # The rows of the run that has the fewest clusters, or of the first if none has any.
        self.rows: Predictions | None = None
        self._clusters = np.inf
        if len(runs) < 2:
            return
        # The same rows are kept in another order with ids than without, and then have another
        # fingerprint. Only runs with the commonest fingerprint are paired.
        fingerprints = Counter(run.data.fingerprint for run in runs if run.data.pairable)
        commonest = max(fingerprints, key=fingerprints.__getitem__, default=None)
        for candidate in progress.tracked(candidates, "Loading predictions"):
            sets = [run.data for run in candidate.measured]
            if all(data.pairable and data.fingerprint == commonest for data in sets):
                decided = {run.id: self._decide(run, load) for run in candidate.measured}
                if all(decided.values()):
                    self.decided |= decided

    def recoded(self, codes: Any, rows: Predictions) -> Any:
        """Translate one run's class codes into the codes that all the compared runs share."""
        if rows.binary:
            return codes.astype(np.uint8)
        # ABSTAINED is -1, so it picks the last item.
        return np.array([*map(self._code_of.get, rows.classes), ABSTAINED], np.int16)[codes]

    def recoded_measurement(self, run: Measured) -> Measurement:
        """Return a run's confusion matrix in the class codes that all the compared runs share."""
        if run.binary:
            return run.measurement
        codes = [*(self._code_of[name] for name in run.classes), ABSTAINED]
        cells = [
            cell._replace(true=codes[cell.true], predicted=codes[cell.predicted])
            for cell in run.measurement.cells
        ]
        return run.measurement._replace(cells=cells)

    def _decide(self, run: Measured, load: Load) -> list[NDArray[Any]]:
        rows = load(run.data)
        if rows is None:
            return []
        clusters = _cluster_count(run)
        if self.rows is None or clusters < self._clusters:
            self.rows, self._clusters = rows, clusters
        return [
            self.recoded(repeat.predicted, rows) for repeat in decided(rows, run.cut, run.folds)
        ]


class _ByRows:
    """Bootstraps the metrics of several models on the same independent test rows.

    All models get the same random weights. Rows with the same label and the same predictions from
    every run share one weight.
    """

    def __init__(
        self,
        shared: _SharedRows,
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
        priors = _sampled_priors(measurement, self._shared.classes, self._draws, self._rng)
        if _by_money(candidate.terms):
            priors = _priced_priors(measurement, priors, self._draws, self._rng)
        if priors is None:
            rows, noise, of_prior = _paired(candidate, tallies, self._patterns.prior(self._rng))
        else:
            rows = _mean_over_seeds(candidate, tallies, priors.shared, sampled=True)
            noise = _disagreement_noise(candidate, tallies[0], priors.separate)
            of_prior = float(noise.var())
        wider = _fold_widening(candidate)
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


class ByClusters:
    """Bootstraps the metrics of several models by reweighting whole clusters or whole test sets.

    All models get the same random weight for a cluster or set, so that their differences are
    paired.
    """

    def __init__(self, draws: int, rng: Generator, *, of_sets: bool = False) -> None:
        self._draws, self._rng, self._of_sets = draws, rng, of_sets
        self._weights = np.empty((draws, 0))
        self._signs = np.empty(0)

    def __call__(self, candidate: Candidate, by_seed: Sequence[Tally]) -> Draws:
        """Return bootstrap draws of one model's metric, resampling whole clusters.

        `by_seed` gives, for each training seed, the hits, misses and false alarms in each cluster.
        """
        terms, first, parts = candidate.terms, candidate.measured[0], Tally.mean(by_seed)
        influence = np.mean(
            [influences(without_each(seed).metric(terms.metric, terms)) for seed in by_seed], 0
        )
        clusters = clusters_behind(parts)
        if not len(self._signs):
            self._weights = self._rng.standard_normal(
                (self._draws, min(len(influence), MOST_NOISE_SOURCES))
            )
            self._signs = self._rng.choice([-1.0, 1.0], len(influence))
        # Clusters that share a source under random signs keep every covariance in expectation.
        sources = np.bincount(
            np.arange(len(influence)) % MOST_NOISE_SOURCES, influence * self._signs
        )
        error, ones = float(np.sqrt((influence**2).sum())), [1.0] * len(first.classes)
        # A cluster's rows may all be right or all be wrong, but a whole set's never are.
        size = 1.0 if self._of_sets else cluster_size(parts, first.measurement, len(first.classes))
        errors = {str(terms.metric): [error, freedom_of(influence, clusters)]}
        spread = ClusterSpread(errors, size, ones, ones)
        rows = _unpaired(
            candidate, self._draws, self._rng, lambda run: run.measurement._replace(spread=spread)
        )
        drawn = draw_measurement(first.measurement, len(first.classes), self._draws, self._rng)
        priors = _sampled_priors(
            first.measurement, len(first.classes), len(drawn.with_prior.hits), self._rng
        )
        if _by_money(terms):
            priors = _priced_priors(first.measurement, priors, self._draws, self._rng)
        if priors is None:
            pull = _pull(drawn, terms)
            noise = (pull - pull.mean()) * (1 + _GAP_PRIOR_FACTOR) / len(by_seed) ** 0.5
        else:
            observed = candidate.tallies[0]
            noise = _pull(Drawn(observed, added(observed, priors.shared)), terms)
            noise += _disagreement_noise(candidate, observed, priors.separate)
        jackknife = Jackknife(sources.astype(float), self._weights @ sources, clusters)
        if self._of_sets:
            per_hit = _variance_of_a_hit(candidate) / len(by_seed)
            hits = parts.costs.hits if parts.costs and _by_money(terms) else parts.hits
            jackknife = jackknife._replace(hits=hits, variance_of_a_hit=per_hit)
        seeds = seed_noise([candidate], self._draws, self._rng)
        return Draws(
            candidate.value or 0, rows, seeds, True, noise, jackknife, _fold_widening(candidate)
        )


def _by_money(terms: Terms) -> bool:
    """Return whether the plan ranks by costs that differ from row to row."""
    return terms.metric in MONEY_METRICS and bool(terms.amount_columns)


def _variance_of_a_hit(candidate: Candidate) -> Floats:
    """Return, for each class, the variance that one uncertain row adds to the ranking metric.

    That is the squared change in the metric if a typical hit becomes a miss, divided by the row's
    weight. Where models are ranked by each row's own cost, it is divided by the row's cost too.
    """
    terms, whole, classes = (
        candidate.terms,
        candidate.tallies[0],
        len(candidate.measured[0].classes),
    )
    squares = Tally.of(candidate.measured[0].measurement, classes, squares=True).support
    weight = np.nan_to_num(ratio(squares, whole.support))
    step = np.diag(np.where(whole.hits >= weight, weight, -weight))
    # With many classes, which class gets the false alarm is unknown.
    change_of_one = Tally(-step, step, step[:, ::-1] if whole.binary else np.zeros_like(step))
    if _by_money(terms):
        costs = size_weighted_costs(candidate.measured[0].measurement)
        change_of_one, weight = priced(change_of_one, costs, costs), weight * costs
    moved = added(whole, change_of_one)
    change = moved.metric(terms.metric, terms) - whole.metric(terms.metric, terms)
    variances: Floats = np.nan_to_num(ratio(change**2, weight))
    return variances


def _fold_widening(candidate: Candidate) -> float:
    return FOLD_WIDENING if candidate.measured[0].cross_validated else 1.0


def _paired_draws(
    shared: _SharedRows, terms: Terms, draws: int, rng: Generator
) -> Callable[[Candidate], Draws] | None:
    """Return a function that bootstraps a model's metric with weights that all models share.

    Return None if the models have no stored predictions on the same rows.
    """
    rows = shared.rows
    if rows is None or not shared.decided:
        return None
    costs = row_costs(rows, terms) if _by_money(terms) else None
    if rows.cluster_codes is None:
        return _ByRows(shared, rows, costs, draws, rng)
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


def draw_candidates(candidates: Sequence[Candidate], load: Load, draws: int) -> list[Draws]:
    """Return bootstrap draws of each model's ranking metric.

    Models with stored predictions on the same rows share their random weights, so that their
    differences are paired.
    """
    if candidates[0].terms.by_incident:
        # That module builds on this one, so it cannot be imported at the top.
        from evallog.comparison.incident_gaps import draw_by_incidents

        return draw_by_incidents(candidates, draws)
    rng = np.random.default_rng(SEED)
    shared = _SharedRows(candidates, load)
    draws = affordable(draws, shared.classes)
    paired = _paired_draws(shared, candidates[0].terms, draws, rng)
    # Runs that name finer clusters, or none, are on the same rows as those with the coarsest.
    runs, terms = (
        [run for candidate in candidates for run in candidate.measured],
        candidates[0].terms,
    )
    coarsest = min(runs, key=_cluster_count)
    effect = (
        Uncertainty(coarsest.measurement, len(coarsest.classes)).effect(terms.metric, terms)
        if coarsest.clusters
        else 1.0
    )

    def as_clustered(run: Measured) -> Measurement:
        if run.measurement.spread and _cluster_count(run) == _cluster_count(coarsest):
            return run.measurement
        return inflated(run.measurement._replace(spread=None), effect)

    drawn = []
    eligible = 0
    for candidate in progress.tracked(candidates, "Resampling"):
        if paired and candidate.measured[0].id in shared.decided:
            drawn.append(paired(candidate))
        else:
            leads = eligible < _FULLY_DRAWN and not candidate.missed_floors
            size = draws
            if not leads and len(drawn) >= _FULLY_DRAWN:
                size = max(int(draws * _SHARE_OF_DRAWS), min(draws, _FEWEST_DRAWS))
            rows = _unpaired(candidate, size, rng, as_clustered)
            seeds, wider = seed_noise([candidate], size, rng), _fold_widening(candidate)
            drawn.append(Draws(candidate.value or 0, rows, seeds, False, _zeros(size), None, wider))
        run, *other_seeds = candidate.measured
        if not other_seeds and _cluster_count(run) == _cluster_count(coarsest):
            drawn[-1] = replace(drawn[-1], as_shown_alone=True)
        if not candidate.missed_floors:
            eligible += 1
    return drawn


@cache
def _zeros(draws: int) -> Floats:
    """Return an array of zeros that takes no memory, which matters in a sweep of thousands."""
    return np.broadcast_to(0.0, draws)


def _paired(
    candidate: Candidate, tallies: list[Tally], prior: Tally
) -> tuple[Floats, Floats, float]:
    """Return bootstrap draws of a model's metric, with extra noise for comparing it with others.

    The three results are the draws, the noise to add to a difference from another model, and the
    variance that the prior's imaginary rows add to that difference. Each model gets its own
    imaginary rows, because two models that agree on every test row may yet differ.
    """
    first = tallies[0]
    pull = _pull(Drawn(first, added(first, prior)), candidate.terms)
    # Seeds disagree on different rows, and many classes are widened already.
    share = _GAP_PRIOR_FACTOR / len(tallies) if first.binary else 0.0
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


def _pull(drawn: Drawn, terms: Terms) -> Floats:
    """Return how far a prior's imaginary rows move the ranking metric in each bootstrap draw."""
    before, after = (tally.metric(terms.metric, terms) for tally in drawn)
    pull: Floats = np.nan_to_num(after - before)
    return pull


class _SampledPriors(NamedTuple):
    """Random extra hits and errors for one model's bootstrap, for rows that the test set may lack.

    They widen the intervals where only a sample chosen by score was labelled, or where rare rows
    have very large costs.
    """

    # Heavy rows on which no candidate alerts. All candidates miss the same positives there, so
    # they use the same random numbers, and most of this noise cancels in a gap.
    shared: Tally
    # Rows on which candidates disagree. They weigh as much as this candidate's alerts do.
    separate: Tally


def _sampled_priors(
    measurement: Measurement, classes: int, draws: int, rng: Generator
) -> _SampledPriors | None:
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
    return _SampledPriors(
        sampled_prior(unseen, support, draws, np.random.default_rng(SEED + 4)),
        sampled_prior(light, support, draws, rng),
    )


def _priced_priors(
    measurement: Measurement, sampled: _SampledPriors | None, draws: int, rng: Generator
) -> _SampledPriors:
    """Draw random extra hits and errors, with costs, for the bootstrap of a run ranked by cost.

    They allow for rows that the test set lacks. Rows with very large amounts are lacking for all
    models, so all models share those draws. Rows on which models disagree get more ordinary
    amounts. If `sampled` already holds extra rows, those rows are given the costs.
    """

    def jeffreys(generator: Generator) -> Tally:
        true, _, weights, squares = cell_columns(measurement)
        return PatternDraws(true, weights, squares, 2, draws, generator).prior(generator)

    shared, separate = sampled or (jeffreys(np.random.default_rng(SEED + 4)), jeffreys(rng))
    return _SampledPriors(
        with_costs(shared, measurement), with_costs(separate, measurement, _GAP_COST_SHARE)
    )


def _disagreement_noise(candidate: Candidate, tally: Tally, prior: Tally) -> Floats:
    """Return random noise, centred on 0, to add to the difference between two models' metrics.

    The noise allows for rows on which the models would disagree, but which the test set lacks.
    """
    pull = _pull(Drawn(tally, added(tally, prior)), candidate.terms)
    noise: Floats = (pull - pull.mean()) * (1 + _GAP_PRIOR_FACTOR) / len(candidate.measured) ** 0.5
    return noise


def _unpaired(
    candidate: Candidate, draws: int, rng: Generator, adjusted: Callable[[Measured], Measurement]
) -> Floats:
    """Return draws of a candidate's value from its confusion matrices alone, averaged over seeds.

    Seeds share their test rows, so their luck is taken to move together, not to average out.
    """
    terms, by_seed = candidate.terms, []
    for run in candidate.measured:
        measurement, classes = adjusted(run), len(run.classes)
        counts = None if _by_money(terms) else plain_counts(measurement, classes)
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
        return _zeros(draws)
    deviations, seeds = np.array(spread).T
    variances = deviations**2 / seeds
    welch = 1 / ((variances / variances.sum()) ** 2 / (seeds - 1)).sum()
    # With Welch's degrees of freedom alone, one of two equal candidates wins too often where
    # seeds are few and one candidate is noisier (`benchmarks/ranking.py`).
    freedom = (welch + seeds.min() - 1) / 2
    noise: Floats = np.random.default_rng(rng).standard_t(freedom, draws) * np.sqrt(variances.sum())
    return noise
