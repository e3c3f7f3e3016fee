"""Works out precision, recall and F-beta by incidents, from counts of incidents and alarms.

These are the corrected event-wise scores of Sehili and Zhang (2023). Recall is the share of
incidents with an alert. Precision is caught / (caught + false alarms), times the share of negative
rows without an alert. That last factor makes alerting on everything score 0.
"""

from typing import NamedTuple, Self

import numpy as np

from evallog.basics.terms import Terms
from evallog.datasets.series import SECONDS_PER_DAY
from evallog.entries.incidents import IncidentCounts
from evallog.metrics.cells import Cells, Value, fbeta, ratio

# The metrics that are defined by incidents. Specificity, which counts rows, is a factor of three.
INCIDENT_METRICS = ("fbeta", "f1", "precision", "recall", "specificity")


class IncidentSums(NamedTuple):
    """Counts of incidents (stretches of positive rows) and of alarms (stretches of alerts).

    Each field is one number, or an array with a number for each part of the timeline, each
    bootstrap draw or each threshold.
    """

    rows: Value
    negatives: Value
    seconds: Value
    incidents: Value
    caught: Value
    alarms: Value
    false_alarms: Value
    alerted_negatives: Value

    @classmethod
    def by_block(cls, counts: IncidentCounts) -> Self:
        """Return a run's stored counts of incidents and alarms, as arrays by part of the
        timeline.
        """
        return cls(*(np.array(getattr(counts, name), float) for name in cls._fields))

    @classmethod
    def total(cls, counts: IncidentCounts) -> Self:
        """Return a run's stored counts of incidents and alarms, summed over the whole timeline."""
        return cls(*(np.float64(sum(getattr(counts, name))) for name in cls._fields))

    def without_each(self) -> "IncidentSums":
        """Return the total counts of incidents and alarms with each part of the timeline
        left out.
        """
        return IncidentSums(*(np.maximum(by_block.sum() - by_block, 0) for by_block in self))

    @property
    def days(self) -> Value:
        """Return the total days that the time series cover, each from its first row to its last."""
        return self.seconds / SECONDS_PER_DAY

    def per_day(self, count: Value) -> Value:
        """Return a count divided by the total days of all time series, or NaN if they
        span no time.
        """
        return ratio(count, np.where(self.seconds > 0, self.days, np.nan))


class IncidentCells(Cells):
    """A confusion matrix that counts incidents (stretches of positive rows) instead of rows.

    TP and FN count the incidents caught and missed, FP the false alarms, and TN the negative rows
    without an alert. `alerts` is the number of alarms, and `support` the number of incidents.
    """

    sums: IncidentSums

    @classmethod
    def of(cls, sums: IncidentSums) -> Self:
        """Return the confusion matrix that follows from counts of incidents and alarms."""
        missed, quiet = sums.incidents - sums.caught, sums.negatives - sums.alerted_negatives
        cells = cls(sums.caught, sums.false_alarms, missed, quiet)
        cells.sums = sums
        return cells

    @property
    def total(self) -> Value:
        return self.sums.rows

    @property
    def alerts(self) -> Value:
        return self.sums.alarms

    @property
    def prevalence(self) -> Value:
        return 1 - ratio(self.sums.negatives, self.sums.rows)

    @property
    def specificity(self) -> Value:
        return ratio(self.tn, self.sums.negatives)

    @property
    def false_alarm_rate(self) -> Value:
        return ratio(self.sums.alerted_negatives, self.sums.negatives)

    @property
    def _correction(self) -> Value:
        """Return the share of negative rows without an alert, or 1 if there are no such rows."""
        return np.where(self.sums.negatives > 0, self.specificity, 1.0)

    @property
    def precision(self) -> Value:
        return ratio(self.tp, self.tp + self.fp) * self._correction

    @property
    def equivalent_false_alarms(self) -> Value:
        """Return the number of false alarms, FP, for which TP / (TP + FP) equals this precision.

        Precision by incidents is also multiplied by the share of negative rows without an alert, so
        the result is at least the real number. It is infinite where every negative row has an
        alert.
        """
        return ratio(self.tp + self.fp, self._correction) - self.tp

    @property
    def accuracy(self) -> Value:
        return np.full(np.shape(self.tp), np.nan)

    def fbeta(self, beta: Value) -> Value:
        return fbeta(self.tp, self.fn, self.equivalent_false_alarms, beta)

    def at(self, prevalence: Value) -> "IncidentCells":
        """Return the counts of incidents and alarms divided by the number of rows.

        `prevalence` must be None, since a plan that counts incidents cannot assume another
        prevalence.
        """
        assert prevalence is None
        return IncidentCells.of(IncidentSums(*(ratio(count, self.total) for count in self.sums)))

    def metric(self, name: str, terms: Terms, costs: Cells | None = None) -> Value:
        """Return the named metric, counted by incidents, or NaN if it is defined only for rows."""
        if name not in INCIDENT_METRICS:
            return np.full(np.shape(self.tp), np.nan)
        return super().metric(name, terms)

    def floor_value(self, floor: str, terms: Terms) -> Value:
        """Return the figure, counted by incidents, that a limit of the plan is checked against.

        A limit on alerts a day counts alarms (unbroken stretches of alerts). They are counted in
        one day's rows if the plan says how many rows a day has, and otherwise in one day of one
        time series.
        """
        if floor != "max_alerts_per_day":
            return self.metric(floor.removeprefix("min_"), terms)
        if terms.events_per_day is None:
            return self.sums.per_day(self.alerts)
        return self.alert_rate * terms.events_per_day
