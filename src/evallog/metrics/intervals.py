"""Gives the 95% intervals of one run's metrics. They are seeded, so they never vary for a run."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from evallog.basics.terms import MONEY_METRICS, Metric, Terms
from evallog.datasets.predictions import Floats
from evallog.entries.events import Cell, Measurement
from evallog.metrics.cells import Cells, Value
from evallog.metrics.clusters import design_effect
from evallog.metrics.draws import (
    DEFAULT_DRAWS,
    WIDE_CLASSES,
    Drawn,
    draw_counts,
    draw_measurement,
    plain_counts,
)
from evallog.metrics.draws import SEED as SEED
from evallog.metrics.incident_cells import IncidentSums
from evallog.metrics.incident_draws import IncidentDraws, recall_effect
from evallog.metrics.label_draws import LabelDraws
from evallog.metrics.label_spread import AverageError
from evallog.metrics.sampling import rows_worth, unseen_weights
from evallog.metrics.tally import COUNT_METRICS, IncidentTally, Tally, effective_support
from evallog.metrics.wide_draws import WideDraws
from evallog.results.shapes import Interval

# The share of the draws that a 95% interval leaves out at each end.
TAIL = 0.025
# Small classes understate their own spread, and among many classes no prior makes up for it. The
# factor was chosen on `benchmarks/intervals.py`.
_MANY_CLASS_WIDENING = 1.1
# The folds of a cross-validation share training rows, so their errors are not independent. The
# factor was chosen on `benchmarks/dependence.py`.
FOLD_WIDENING = 1.2
_UNUSUAL_RANGES = {"mcc": (-1.0, 1.0), "expected_cost": (0.0, np.inf), "savings": (-np.inf, 1.0)}


def metric_range(metric: str) -> tuple[float, float]:
    """Return the lowest and the highest value that a metric can take."""
    return _UNUSUAL_RANGES.get(metric, (0.0, 1.0))


def interval(
    draws: Floats, estimate: Value, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Interval | None:
    """Return the middle 95% of the draws, kept within `bounds` and stretched to hold the estimate.

    Return None if the estimate or every draw is undefined.
    """
    finite = np.isfinite(draws)
    ordered = draws.flatten() if np.count_nonzero(finite) == finite.size else draws[finite]
    if estimate is None or not math.isfinite(estimate) or not len(ordered):
        return None
    ordered.sort()
    tail = int(TAIL * len(ordered))
    low, high = (min(max(ordered.item(at), bounds[0]), bounds[1]) for at in (tail, -1 - tail))
    return [float(min(low, estimate)), float(max(high, estimate))]


def metric_draws(
    name: str, terms: Terms, point: Tally, drawn: Drawn, *, sampled: bool = False
) -> Floats:
    """Return a metric's value in each bootstrap draw of the observed confusion matrix `point`.

    A prior adds half a hit and half a miss to each class, so that small classes get an honest
    spread. With many classes those additions pile up and shift a macro average, so the values are
    moved back until only one class's share of the shift is left.

    If the rows to label were `sampled` by score the shift may be real, since every class may have
    unlabelled misses. Half the draws then keep the whole shift.
    """
    values: Floats = drawn.with_prior.metric(name, terms)
    if point.binary:
        return values
    bare = drawn.without_prior.metric(name, terms)
    return _moved_back(name, terms, point, values, bare, sampled=sampled)


def _moved_back(
    name: str, terms: Terms, point: Tally, values: Floats, bare: Floats, *, sampled: bool = False
) -> Floats:
    """Take the prior's shift out of a macro average's draws, given its `bare` draws without it."""
    estimate = point.metric(name, terms)
    if not np.isfinite(estimate) or (name == "gmean" and estimate == 0):
        return values
    pull = np.nanmean(values) - estimate
    # A ratio of small counts is biased; the draws without a prior show by how much.
    bias = np.nanmean(bare) - estimate
    share = 1 / np.count_nonzero(point.support)
    moved: Floats = estimate + share * pull + _MANY_CLASS_WIDENING * (values - estimate - pull)
    # Only every other draw is corrected for the bias, since the bias is itself an estimate.
    moved[::2] -= 2 * bias
    if sampled:
        moved[1::2] = values[1::2]
    return moved


def inflated(measurement: Measurement, effects: float | Sequence[float]) -> Measurement:
    """Return a confusion matrix whose variances are raised to allow for clusters and folds.

    `effects` is the factor by which clusters raise the variance: one number, or one for each true
    class. Intervals can be taken from the result as if its rows were independent.
    """
    folds = _fold_effect(measurement)
    if folds == 1 and effects == 1:
        return measurement

    def raised(cell: Cell) -> Cell:
        effect = effects[cell.true] if isinstance(effects, Sequence) else effects
        squares = cell.squared_weight
        return cell._replace(squared_weight=squares * folds * effect) if squares else cell

    cells, costs = list(map(raised, measurement.cells)), measurement.costs
    if costs:
        costs = costs._replace(cells=list(map(raised, costs.cells)))
    return measurement._replace(cells=cells, costs=costs, spread=None, out_of_fold=False)


def _generator(rng: Generator | None) -> Generator:
    return rng or np.random.default_rng(SEED)


def _fold_effect(measurement: Measurement) -> float:
    return FOLD_WIDENING**2 if measurement.out_of_fold else 1


def _recall_effects(measurement: Measurement) -> float | list[float]:
    return measurement.spread.recall_effects if measurement.spread else 1


def recall_rows(measurement: Measurement, classes: int, code: int) -> float:
    """Return how many independent, unweighted rows would give a class's recall as precisely.

    This allows for weights, clusters, folds, and labels that were sampled by score.
    """
    if measurement.incidents and measurement.by_incident:
        blocks = IncidentSums.by_block(measurement.incidents)
        effect = recall_effect(blocks.caught, blocks.incidents) * _fold_effect(measurement)
        return float(blocks.incidents.sum() / effect)
    effects = _recall_effects(measurement)
    rows = effective_support(inflated(measurement, effects), classes, code)
    unseen = unseen_weights(measurement, classes)
    if unseen is None or not rows:
        return rows
    weights, squares = Tally.of(measurement, classes), Tally.of(measurement, classes, squares=True)
    worth = rows_worth(weights.hits, weights.misses, squares.hits, squares.misses, unseen.misses)
    worth = worth / np.asarray(effects) / _fold_effect(measurement)
    return min(rows, float(worth[code]))


class Uncertainty:
    """Gives 95% intervals for the metrics of one confusion matrix.

    The intervals allow for row weights, clusters and cross-validation folds. For a subgroup of a
    run's rows, give the whole run's results as `within`: only the whole shows reliably whether the
    rows to label were sampled by score. With several labels to a row, the metrics are macro
    averages.
    """

    def __init__(
        self,
        measurement: Measurement,
        classes: int,
        draws: int = DEFAULT_DRAWS,
        rng: Generator | None = None,
        *,
        within: Measurement | None = None,
    ) -> None:
        self.point = Tally.of(measurement, classes)
        # Only the metrics of money are drawn with the costs, so amounts move no other interval.
        self._priced = measurement if measurement.costs else None
        self._measurement = measurement._replace(costs=None) if self._priced else measurement
        self._within = within
        self._classes, self._draws, self._rng = classes, draws, rng

    @cached_property
    def unseen(self) -> Tally | None:
        """Return the weight that one more hit, miss or false alarm would have in each class.

        This serves sets in which only a sample, chosen by score, was labelled, since such a sample
        may lack heavily weighted errors. Return None for any other set.
        """
        return unseen_weights(self._measurement, self._classes, self._within)

    def _draw(self, effects: float | Sequence[float], priced: Measurement | None = None) -> Drawn:
        unseen = self.unseen
        if unseen is not None:
            scale = np.asarray(effects) * _fold_effect(self._measurement)
            unseen = Tally(*(weights * scale for weights in unseen.parts))
        measurement = inflated(priced or self._measurement, effects)
        return draw_measurement(measurement, self._classes, self._draws, self._generator(), unseen)

    def _generator(self) -> Generator:
        return _generator(self._rng)

    @cached_property
    def _drawn_for_recalls(self) -> Drawn:
        return self._draw(_recall_effects(self._measurement))

    @cached_property
    def _drawn_as_independent(self) -> Tally:
        rng = self._generator()
        return draw_measurement(self._measurement, self._classes, self._draws, rng).without_prior

    @cached_property
    def _wide(self) -> WideDraws | None:
        """Return the quicker draws for very many classes, or None if they do not apply."""
        if self._classes < WIDE_CLASSES or self._measurement.by_label or self.unseen is not None:
            return None
        # A bound method would form a cycle, and keep the draws in memory after their use.
        generator = partial(_generator, self._rng)
        return WideDraws(self._measurement, self._classes, self._draws, generator)

    @property
    def drawn_recalls(self) -> Floats:
        """Return bootstrap draws of each class's recall, with a column for each class."""
        if self._wide is None:
            recalls: Floats = self.drawn.recalls
            return recalls
        effects = np.ones(self._classes) * _recall_effects(self._measurement)
        return self._wide.recalls(effects * _fold_effect(self._measurement))

    @cached_property
    def _drawn_counts(self) -> Cells | None:
        counts = plain_counts(self._measurement, self._classes)
        if counts is None or self.unseen is not None:
            return None
        return draw_counts(counts, self._draws, self._rng)

    @cached_property
    def incident_draws(self) -> IncidentDraws:
        """Return random draws of the run's counts of incidents and alarms, for their intervals."""
        counts, fold_effect = self._measurement.incidents, _fold_effect(self._measurement)
        assert counts is not None
        return IncidentDraws(counts, self._draws, self._generator(), fold_effect)

    @cached_property
    def drawn(self) -> Tally:
        """Return bootstrap draws of each class's hits, misses and false alarms.

        Their spread is right for the interval of each class's recall, and of any figure that is
        computed from recalls alone.
        """
        if self._measurement.by_label:
            # Labels are drawn one by one, from the parts of the run. The whole has no such draws.
            return Tally(*np.full((3, 1, 2), np.nan))
        if self._measurement.by_incident:
            return IncidentTally.holding(self.incident_draws.cells)
        if self._drawn_counts is None:
            return self._drawn_for_recalls.with_prior
        tp, fp, fn, tn = self._drawn_counts
        return Tally(*map(np.column_stack, ([tn, tp], [fp, fn], [fn, fp])))

    def effect(self, name: str, terms: Terms) -> float:
        """Return a metric's design effect: how many times greater clusters make its variance."""
        spread = self._measurement.spread
        if spread is None:
            return 1.0
        if self.point.binary and name in ("recall", "specificity"):
            of_negatives, of_positives = spread.recall_effects
            return of_positives if name == "recall" else of_negatives
        # Where the run keeps no error for a metric, the cluster size gives the worst case.
        error, freedom = spread.errors.get(name) or (0.0, spread.errors["fbeta"][1])
        if self._priced and name in MONEY_METRICS:
            drawn = draw_measurement(self._priced, 2, self._draws, self._generator())
            values = drawn.without_prior.metric(name, terms)
        elif self._wide:
            values = self._wide.independent(name, terms)
        else:
            values = self._drawn_as_independent.metric(name, terms)
        variance = values[np.isfinite(values)].var() if np.isfinite(values).any() else 0.0
        # A variance this small is a rounding error: the metric is the same in every draw.
        measured = error**2 / variance if error and variance > 1e-24 else np.nan
        return float(design_effect(measured, spread.size, freedom))

    def draws(self, name: str, terms: Terms) -> Floats:
        """Return bootstrap draws of the named metric, whose middle 95% make its interval."""
        if self._measurement.by_label:
            return self._macro_draws(name, terms)
        if self._measurement.by_incident:
            return self.incident_draws.metric(name, terms)
        if self._priced and name in MONEY_METRICS:
            drawn = self._draw(self.effect(name, terms), self._priced)
            of_money: Floats = drawn.with_prior.metric(name, terms)
            return of_money
        if self._drawn_counts is not None:
            values: Floats = self._drawn_counts.metric(name, terms)
            return values
        if self._wide:
            effect = self.effect(name, terms) * _fold_effect(self._measurement)
            both = self._wide.metric(name, terms, effect, keep=self._measurement.spread is None)
            return _moved_back(name, terms, self.point, *both)
        if self._measurement.spread is None:
            drawn = self._drawn_for_recalls
        else:
            drawn = self._draw(self.effect(name, terms))
        return metric_draws(name, terms, self.point, drawn, sampled=self.unseen is not None)

    def metric(self, name: str, terms: Terms) -> Interval | None:
        """Return a metric's 95% interval, or None if the metric is undefined."""
        estimate = self.point.metric(name, terms)
        if not math.isfinite(estimate):
            return None
        return interval(self.draws(name, terms), estimate, metric_range(name))

    @cached_property
    def label_draws(self) -> LabelDraws:
        """Return bootstrap draws of the confusion matrix of each label of a multi-label run."""
        parts = list((self._measurement.by_label or {}).values())
        return LabelDraws(parts, self._draws, self._generator())

    @cached_property
    def _pooled_draws(self) -> LabelDraws:
        return LabelDraws([self._measurement], self._draws, self._generator())

    def _macro_draws(self, name: str, terms: Terms) -> Floats:
        """Return draws of a macro average, which are NaN if the run stores no error for it."""
        spread, estimate = self._measurement.average_spread, float(self.point.metric(name, terms))
        if spread is None or name not in spread.macro or not math.isfinite(estimate):
            return np.full(self._draws, np.nan)
        by_label = [terms.of_label(label) for label in self._measurement.by_label or ()]
        error, folds = AverageError(*spread.macro[name]), _fold_effect(self._measurement)
        return self.label_draws.average(name, by_label, estimate, error, folds)

    def micro(self, name: str, terms: Terms) -> Interval | None:
        """Return the 95% interval of a multi-label run's metric on the sum of its labels' cells."""
        spread, pooled = self._measurement.average_spread, self.point.against_rest(1)
        estimate = float(pooled.metric(name, terms))
        if spread is None or name not in spread.micro or not pooled.support:
            return None
        error, folds = AverageError(*spread.micro[name]), _fold_effect(self._measurement)
        draws = self._pooled_draws.average(name, [terms], estimate, error, folds)
        return interval(draws, estimate, metric_range(name))

    def metrics(
        self, terms: Terms, names: Iterable[Metric] = COUNT_METRICS
    ) -> dict[Metric, Interval | None]:
        """Return the 95% interval of each named metric."""
        return {name: self.metric(name, terms) for name in names}

    def floor(self, floor: str, terms: Terms, focus: int) -> Interval | None:
        """Return the 95% interval of the figure that a limit of the plan checks, such as recall."""
        as_measured = floor == "min_precision" and terms.deploy_prevalence is None
        if as_measured or (floor in ("min_precision", "min_specificity") and not self.point.binary):
            return self.metric(floor.removeprefix("min_"), terms)
        return interval(
            self.drawn.floor_value(floor, terms, focus), self.point.floor_value(floor, terms, focus)
        )
