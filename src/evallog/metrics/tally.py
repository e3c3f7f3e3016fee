"""Works out metrics for any number of classes, from each class's hits, misses and false alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self, cast

import numpy as np

from evallog.basics.terms import (
    ABSTAINED,
    ADDED_METRICS,
    FLOORS_ON_POSITIVES,
    METRICS,
    Metric,
    Terms,
)
from evallog.basics.threads import cached_property
from evallog.basics.values import defined, plain
from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement, Totals
from evallog.metrics.cells import Cells, Value, fbeta, holds, ratio
from evallog.metrics.incident_cells import IncidentCells, IncidentSums
from evallog.results.shapes import Metrics

SCORE_METRICS: tuple[Metric, ...] = ("average_precision", "roc_auc")
COUNT_METRICS = tuple(name for name in METRICS if name not in SCORE_METRICS)


def stored_metrics(terms: Terms) -> list[Metric]:
    """Return the names of the confusion-matrix metrics that the log stores for a run.

    Savings and amount recall are included only if the plan ranks by savings, or has costs that
    differ from row to row.
    """
    left_out = ("npv",) if terms.counts_money else ADDED_METRICS
    return [name for name in COUNT_METRICS if name not in left_out]


def cell_columns(measurement: Measurement) -> tuple[Any, Any, Floats, Floats]:
    """Return a confusion matrix as arrays of true class, predicted class, weight, squared
    weight.
    """
    table = np.fromiter(chain.from_iterable(measurement.cells), float).reshape(-1, 4)
    return table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2], table[:, 3]


@dataclass(frozen=True, eq=False)
class Tally:
    """The weight of each class's hits, misses and false alarms, from which metrics follow.

    Classes lie along the last axis of each array; any axes before it are draws, seeds or groups.
    A row with no answer is a miss of its true class, and a false alarm of no class.
    """

    hits: Floats
    misses: Floats
    false_alarms: Floats
    # Under costs by row, the same tally with each row counted by its cost.
    costs: "Tally | None" = field(default=None, kw_only=True)

    @classmethod
    def of(cls, measurement: Measurement, classes: int, *, squares: bool = False) -> "Tally":
        """Sum a confusion matrix into each class's hits, misses and false alarms.

        The sums are of the rows' weights or, with `squares`, of their squared weights. If the plan
        counts incidents, the sums are of incidents and alarms instead of rows.
        """
        if measurement.by_label:
            by_label = measurement.by_label.items()
            return LabelTally.holding(
                {label: Tally.of(part, 2, squares=squares) for label, part in by_label}
            )
        if measurement.incidents and measurement.by_incident:
            return IncidentTally.holding(
                IncidentCells.of(IncidentSums.total(measurement.incidents))
            )
        if classes == 2:
            # An audit makes several tallies for each run, and four cells are quicker without numpy.
            table = [[0.0, 0.0], [0.0, 0.0]]
            for cell in measurement.cells:
                value = cell.squared_weight if squares else cell.weight
                table[cell.true][cell.predicted] += np.nan if value is None else value
            (tn, fp), (fn, tp) = table
            costs = None
            if measurement.costs:
                of_costs = Measurement(measurement.rows, measurement.costs.cells)
                costs = Tally.of(of_costs, 2, squares=squares)
            return cls(np.array([tn, tp]), np.array([fp, fn]), np.array([fn, fp]), costs=costs)
        true, predicted, weights, squared = cell_columns(measurement)
        mass, right = squared if squares else weights, true == predicted
        alarms = ~right & (predicted != ABSTAINED)
        return cls(
            np.bincount(true[right], mass[right], classes).astype(float),
            np.bincount(true[~right], mass[~right], classes).astype(float),
            np.bincount(predicted[alarms], mass[alarms], classes).astype(float),
        )

    @classmethod
    def by_unit(cls, units: Any, true: Any, predicted: Any, mass: Any, classes: int) -> Self:
        """Sum each class's hits, misses and false alarms separately for each cluster or fold.

        `units` gives the number of each row's cluster or fold, from 0.
        """
        size, right = (int(units.max()) + 1) * classes, true == predicted
        weights = 1.0 if mass is None else mass
        hit, missed = np.where(right, weights, 0.0), np.where(right, 0.0, weights)
        places = units.astype(np.intp) * classes
        alarms = (np.maximum(predicted, 0), np.where(predicted == ABSTAINED, 0.0, missed))
        parts = ((true, hit), (true, missed), alarms)
        return cls(
            *(np.bincount(places + c, w, size).reshape(-1, classes).astype(float) for c, w in parts)
        )

    @classmethod
    def mean(cls, tallies: Sequence[Self]) -> Self:
        if len(tallies) == 1:
            return tallies[0]
        if isinstance(first := tallies[0], LabelTally):
            by_label = first.gathered(tallies).items()
            return first.holding({name: Tally.mean(own) for name, own in by_label})
        stacked = cls.stack(tallies)
        costs = stacked.costs and Tally(*(part.mean(0) for part in stacked.costs.parts))
        return cls(*(part.mean(0) for part in stacked.parts), costs=costs)

    @classmethod
    def stack(cls, tallies: Sequence[Self]) -> Self:
        if isinstance(first := tallies[0], LabelTally):
            by_label = first.gathered(tallies).items()
            return first.holding({name: Tally.stack(own) for name, own in by_label})
        priced = [tally.costs for tally in tallies if tally.costs]
        costs = Tally.stack(priced) if len(priced) == len(tallies) else None
        parts = zip(*(tally.parts for tally in tallies), strict=True)
        return cls(*map(np.stack, parts), costs=costs)

    @property
    def parts(self) -> tuple[Floats, Floats, Floats]:
        return self.hits, self.misses, self.false_alarms

    @property
    def binary(self) -> bool:
        return bool(self.hits.shape[-1] == 2)

    @cached_property
    def support(self) -> Floats:
        return self.hits + self.misses

    @cached_property
    def predicted(self) -> Floats:
        return self.hits + self.false_alarms

    @property
    def recalls(self) -> Value:
        return ratio(self.hits, self.support)

    @property
    def precisions(self) -> Value:
        return ratio(self.hits, self.predicted)

    @property
    def rarest(self) -> int:
        return int(np.where(self.support > 0, self.support, np.inf).argmin())

    def against_rest(self, focus: int) -> Cells:
        """Return TP, FP, FN and TN, taking one class as positive and all others as negative."""
        hits, misses = self.hits[..., focus][()], self.misses[..., focus][()]
        false_alarms = self.false_alarms[..., focus][()]
        if self.binary:
            return Cells(hits, false_alarms, misses, self.hits[..., 1 - focus][()])
        others = self.support.sum(-1) - self.support[..., focus]
        return Cells(hits, false_alarms, misses, np.maximum(others - false_alarms, 0))

    def fbeta(self, beta: Value) -> Value:
        if self.binary:
            return self.against_rest(1).fbeta(beta)
        return self._macro(fbeta(*self.parts, np.asarray(beta)[..., None]))

    def metric(self, name: str, terms: Terms) -> Value:
        """Return a metric by name, or NaN if hits, misses and false alarms do not define it."""
        if self.binary:
            costs = self.costs.against_rest(1) if self.costs else None
            return self.against_rest(1).metric(name, terms, costs)
        total = self._total
        match name:
            case "fbeta" | "f1":
                return self.fbeta(terms.beta if name == "fbeta" else 1.0)
            case "precision":
                return self._macro(self.precisions)
            case "recall":
                return self._macro(self.recalls)
            case "specificity":
                others = total[..., None] - self.support
                return self._mean(1 - ratio(self.false_alarms, others), self._seen & (others > 0))
            case "accuracy":
                return ratio(self.hits.sum(-1), total)
            case "balanced_accuracy":
                return self._mean(self.recalls, self.support > 0)
            case "gmean":
                with np.errstate(divide="ignore"):
                    return np.exp(self._mean(np.log(self.recalls), self.support > 0))
            case "mcc":
                return self._mcc()
        return np.full(np.shape(total), np.nan)

    def floor_value(self, floor: str, terms: Terms, focus: int) -> Value:
        """Return the figure that a limit of the plan, such as a least precision, is checked
        against.

        With many classes, a least recall is checked against the class with the lowest recall.
        """
        if self.binary:
            return self.against_rest(1).floor_value(floor, terms)
        if floor == "min_recall":
            return np.where(self.support > 0, self.recalls, np.inf).min(-1)
        if floor in ("min_precision", "min_specificity"):
            return self.metric(floor.removeprefix("min_"), terms)
        return self.against_rest(focus).floor_value(floor, terms)

    def meets_floors(self, terms: Terms, focus: int) -> bool:
        return all(
            holds(floor, bound, self.floor_value(floor, terms, focus))
            for floor, bound in terms.floors.items()
        )

    def can_judge(self, floor: str) -> Value:
        """Return whether one label's rows can show that it meets a limit of the plan.

        Without positives they say nothing of recall or precision.
        """
        return (self.support[..., 1] > 0) | (floor not in FLOORS_ON_POSITIVES)

    def missed_floors(self, terms: Terms) -> list[str]:
        """Return the limits that one label fails, of those that its rows can judge."""
        return [
            floor
            for floor, bound in terms.floors.items()
            if self.can_judge(floor) and not holds(floor, bound, self.floor_value(floor, terms, 1))
        ]

    @cached_property
    def _total(self) -> Value:
        return self.support.sum(-1)

    @cached_property
    def _seen(self) -> Value:
        return (self.support > 0) | (self.predicted > 0)

    @cached_property
    def _classes_seen(self) -> Value:
        return self._seen.sum(-1)

    def _macro(self, by_class: Value) -> Value:
        """Average over the classes that occur or are predicted, counting an undefined value as 0.

        That is how scikit-learn takes a macro average.
        """
        # The value of a class that is not seen is undefined, so it adds nothing either.
        return ratio(np.fmax(by_class, 0).sum(-1), self._classes_seen)

    @staticmethod
    def _mean(by_class: Value, counted: Value) -> Value:
        return ratio(np.where(counted, by_class, 0).sum(-1), counted.sum(-1))

    def _mcc(self) -> Value:
        """Return Matthews' correlation coefficient for many classes (Gorodkin 2004)."""

        def spread(totals: Floats) -> Value:
            return (totals * (totals.sum(-1, keepdims=True) - totals)).sum(-1)

        agreement = self.hits.sum(-1) * self.support.sum(-1)
        by_chance = (self.support * self.predicted).sum(-1)
        # Giving no answer counts as one more prediction, which is never right. Where every row was
        # answered, the two sums may still differ by a rounding error.
        answered = self.predicted.sum(-1)
        silent = self.support.sum(-1) - answered
        silent = np.where(silent > 1e-12 * answered, silent, 0)
        scale = np.sqrt(spread(self.support) * (spread(self.predicted) + 2 * silent * answered))
        return np.clip(ratio(agreement - by_chance, np.where(scale > 0, scale, np.nan)), -1, 1)


@dataclass(frozen=True, eq=False)
class IncidentTally(Tally):
    """Hits, misses and false alarms that count incidents (stretches of positive rows), not rows.

    Every metric comes from the confusion matrix in `cells`. The array of false alarms is raised so
    that TP / (TP + FP) equals the precision by incidents. So recall, precision and F-beta stay
    right if the arrays are copied into a plain `Tally`.
    """

    cells: IncidentCells

    @classmethod
    def holding(cls, cells: IncidentCells) -> Self:
        """Turn a confusion matrix of incidents into each class's hits, misses and false alarms.

        The matrix may hold single counts, or arrays of bootstrap draws.
        """
        false_alarms = cells.equivalent_false_alarms
        parts = ([cells.tn, cells.tp], [false_alarms, cells.fn], [cells.fn, false_alarms])
        hits, misses, alarms = (np.stack(part, axis=-1) for part in parts)
        return cls(hits, misses, alarms, cells)

    def against_rest(self, focus: int) -> Cells:
        """Return TP, FP, FN and TN, counted by incidents.

        `focus` is ignored, because incidents always belong to the positive class.
        """
        return self.cells


@dataclass(frozen=True, eq=False)
class LabelTally(Tally):
    """A two-class tally for each label of a multi-label model. Every metric is a macro average.

    The arrays are sums over the labels, so `against_rest(1)` gives the cells of the micro average.
    """

    by_label: Mapping[str, Tally]

    @classmethod
    def holding(cls, by_label: Mapping[str, Tally]) -> Self:
        """Return the tally of all labels, whose own tallies may hold counts or arrays of draws."""
        parts = zip(*(tally.parts for tally in by_label.values()), strict=True)
        hits, misses, false_alarms = (np.sum(part, axis=0) for part in parts)
        return cls(hits, misses, false_alarms, by_label)

    @staticmethod
    def gathered(tallies: Sequence[Tally]) -> dict[str, list[Tally]]:
        """Return each label's tallies from several multi-label ones, empty where one lacks it."""
        by_label = [cast(LabelTally, tally).by_label for tally in tallies]
        empty = Tally(*map(np.zeros_like, tallies[0].parts))
        labels = sorted({label for own in by_label for label in own})
        return {label: [own.get(label, empty) for own in by_label] for label in labels}

    @property
    def binary(self) -> bool:
        return False

    @property
    def rarest(self) -> int:
        return 1

    def fbeta(self, beta: Value) -> Value:
        """Return the macro F-beta at one β for all labels, whatever β the plan gives each."""
        return self._over_labels([tally.fbeta(beta) for tally in self.by_label.values()])

    def metric(self, name: str, terms: Terms) -> Value:
        """Return a metric's mean over the labels that have positives, each by its own terms."""
        values = [
            tally.metric(name, terms.of_label(label)) for label, tally in self.by_label.items()
        ]
        if name in ("precision", "mcc"):
            # A label that never alerts must not raise the mean, so it counts as 0 (scikit-learn).
            values = [np.nan_to_num(value) for value in values]
        return self._over_labels(values)

    def floor_value(self, floor: str, terms: Terms, focus: int) -> Value:
        """Return the figure that a limit is checked against, for the label where it is worst."""
        sign = -1 if floor.startswith("max") else 1
        values = [
            np.where(
                tally.can_judge(floor),
                sign * tally.floor_value(floor, terms.of_label(label), 1),
                np.inf,
            )
            for label, tally in self.by_label.items()
        ]
        return sign * np.min(values, axis=0)

    def meets_floors(self, terms: Terms, focus: int) -> bool:
        """Return whether every label meets each of its own floors that its rows can judge."""
        return not any(
            tally.missed_floors(terms.of_label(label)) for label, tally in self.by_label.items()
        )

    def _over_labels(self, values: Sequence[Value]) -> Value:
        supports = [tally.support[..., 1] for tally in self.by_label.values()]
        arrays = np.broadcast_arrays(*values, *supports)
        by_label, support = np.stack(arrays[: len(values)], -1), np.stack(arrays[len(values) :], -1)
        return self._mean(by_label, (support > 0) & ~np.isnan(by_label))


def tally_each(measurements: Sequence[Measurement], classes: int) -> tuple[Tally, Tally]:
    """Sum many confusion matrices at once into each one's hits, misses and false alarms by class.

    Return two results: the sums of the rows' weights, and the sums of their squared weights.
    """
    if measurements[0].by_incident:
        tallies = Tally.stack([Tally.of(measurement, classes) for measurement in measurements])
        return tallies, tallies
    if measurements[0].by_label:
        weights, squares = (
            Tally.stack([Tally.of(part, 2, squares=squared) for part in measurements])
            for squared in (False, True)
        )
        return weights, squares
    cells = [cell for measurement in measurements for cell in measurement.cells]
    true, predicted, *masses = cell_columns(Measurement(0, cells))
    size, right = len(measurements) * classes, true == predicted
    starts = np.repeat(np.arange(0, size, classes), [len(m.cells) for m in measurements])
    alarms = ~right & (predicted != ABSTAINED)
    parts = [((starts + true)[right], right), ((starts + true)[~right], ~right)]
    parts.append(((starts + predicted)[alarms], alarms))
    weights, squares = (
        Tally(
            *(
                np.bincount(at, mass[of], size).reshape(-1, classes).astype(float)
                for at, of in parts
            )
        )
        for mass in masses
    )
    return weights, squares


def all_metrics(tally: Tally, measurement: Measurement, terms: Terms) -> Metrics:
    """Return all the metrics of one evaluation result by name, with None where undefined."""
    table = tally.against_rest(1) if tally.binary and not tally.costs else tally
    return {
        name: getattr(measurement, name)
        if name in SCORE_METRICS
        else defined(table.metric(name, terms))
        for name in METRICS
    }


def totals(tally: Tally, focus: int, minority_class: str | None = None) -> Totals:
    """Return the support, prevalence and number of alerts of the class at position `focus`."""
    cells = tally.against_rest(focus)
    support, prevalence, alerts = map(defined, (cells.support, cells.prevalence, cells.alerts))
    # Only a group whose weights are all 0 has no prevalence.
    return Totals(plain(support), cast(float, prevalence), plain(alerts), minority_class)


def summarize(
    measurement: Measurement, classes: Sequence[str], terms: Terms
) -> tuple[Totals, Metrics, bool]:
    """Return a confusion matrix's totals, its metrics, and whether it meets the plan's limits.

    The totals are the positives, the prevalence and the alerts. A limit is, say, a least recall.
    """
    tally = Tally.of(measurement, len(classes))
    focus = 1 if tally.binary else tally.rarest
    run_totals = totals(tally, focus, None if len(classes) == 2 else classes[focus])
    return run_totals, all_metrics(tally, measurement, terms), tally.meets_floors(terms, focus)


def effective_support(measurement: Measurement, classes: int, focus: int) -> float:
    """Return how many unweighted rows would tell as much as one class's weighted rows (Kish)."""
    if measurement.incidents and measurement.by_incident:
        return float(sum(measurement.incidents.incidents))
    cells = [cell for cell in measurement.cells if cell.true == focus]
    weight = sum(np.nan if cell.weight is None else cell.weight for cell in cells)
    square = sum(cell.squared_weight or 0 for cell in cells)
    return float(weight * (weight / square)) if square > 0 else 0.0
