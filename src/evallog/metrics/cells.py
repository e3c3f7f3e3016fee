"""Works out two-class metrics from TP, FP, FN and TN, which need not be whole numbers."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from evallog.basics.terms import MONEY_METRICS, Terms

# A float, or an array of them with one for each threshold or draw.
Value = Any

# A sum that meets a floor exactly may miss it by a rounding error, which is under this share.
_SLACK = 1e-12


def ratio(top: Value, bottom: Value) -> Value:
    """Divide without a warning: 0 / 0 gives NaN, which stands for an undefined value."""
    # Silencing numpy takes longer than one division.
    if isinstance(bottom, float) and 0 < bottom < np.inf:
        return top / bottom
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


def _limited_square(beta: Value) -> Value:
    """Return β², with β limited so that its square neither overflows nor vanishes."""
    return np.minimum(np.maximum(beta, 1e-100), 1e100) ** 2


# For a single number, numpy's calls take longer than all the rest of F-beta.
_cached_square = lru_cache(maxsize=16)(_limited_square)


def fbeta(hits: Value, misses: Value, false_alarms: Value, beta: Value) -> Value:
    """Return F-beta, the harmonic mean in which recall counts β² times as much as precision."""
    square = _limited_square(beta) if isinstance(beta, np.ndarray) else _cached_square(beta)
    weighed = (1 + square) * hits
    value = ratio(weighed, weighed + square * misses + false_alarms)
    no_hits = hits == 0
    if not np.count_nonzero(no_hits):
        return value
    # With no hits F-beta is 0, also where the number of false alarms is unknown.
    return np.where(no_hits & (misses > 0), 0.0, value)


def holds(floor: str, bound: float, value: Value) -> Value:
    """Return whether a value meets a limit of the plan, such as a least recall or most alerts.

    An undefined value (NaN) never meets a limit.
    """
    if floor.startswith("max"):
        return value <= bound * (1 + _SLACK)
    return value >= bound * (1 - _SLACK)


class Cells(NamedTuple):
    """The four cells of a two-class confusion matrix, with the metrics that follow from them."""

    tp: Value
    fp: Value
    fn: Value
    tn: Value

    @property
    def total(self) -> Value:
        return self.tp + self.fp + self.fn + self.tn

    @property
    def support(self) -> Value:
        return self.tp + self.fn

    @property
    def alerts(self) -> Value:
        return self.tp + self.fp

    @property
    def prevalence(self) -> Value:
        return ratio(self.support, self.total)

    @property
    def alert_rate(self) -> Value:
        return ratio(self.alerts, self.total)

    @property
    def precision(self) -> Value:
        return ratio(self.tp, self.alerts)

    @property
    def recall(self) -> Value:
        return ratio(self.tp, self.support)

    @property
    def specificity(self) -> Value:
        return ratio(self.tn, self.tn + self.fp)

    @property
    def npv(self) -> Value:
        return ratio(self.tn, self.tn + self.fn)

    @property
    def false_alarm_rate(self) -> Value:
        return ratio(self.fp, self.tn + self.fp)

    @property
    def accuracy(self) -> Value:
        return ratio(self.tp + self.tn, self.total)

    @property
    def balanced_accuracy(self) -> Value:
        first, second = self._class_recalls()
        return (first + second) / 2

    @property
    def gmean(self) -> Value:
        first, second = self._class_recalls()
        return np.sqrt(first * second)

    @property
    def mcc(self) -> Value:
        spread = self.alerts * self.support * (self.tn + self.fp) * (self.tn + self.fn)
        return np.clip(ratio(self.tp * self.tn - self.fp * self.fn, np.sqrt(spread)), -1, 1)

    def _class_recalls(self) -> tuple[Value, Value]:
        """Return the recalls of the positive and of the negative class.

        A class that does not occur takes the other class's recall, and so drops out of a mean.
        """
        recall, specificity = self.recall, self.specificity
        return (
            np.where(self.support == 0, specificity, recall),
            np.where(self.tn + self.fp == 0, recall, specificity),
        )

    def fbeta(self, beta: Value) -> Value:
        return fbeta(self.tp, self.fn, self.fp, beta)

    def at(self, prevalence: Value) -> "Cells":
        """Return TP, FP, FN and TN as shares of all rows, at another prevalence if one is given.

        This assumes that recall and the false-alarm rate stay the same when the share of positives
        changes.
        """
        if prevalence is None:
            return Cells(*(ratio(cell, self.total) for cell in self))
        return from_rates(prevalence, self.recall, self.false_alarm_rate)

    def _stakes(self, terms: Terms, costs: "Cells | None") -> "Cells":
        """Return the money at stake in each of TP, FP, FN and TN, divided by the number of events.

        The stake of a positive row is the cost of missing it, and that of a negative row is the
        cost of a false alarm. The result is at the prevalence that the plan expects in service, and
        is NaN where the costs are unknown.
        """
        prevalence = terms.deploy_prevalence
        if costs is None:
            shares = self.at(prevalence)
            miss, alarm = terms.cost_fn, terms.cost_fp
            if miss is None or alarm is None or terms.amount_columns:
                miss = alarm = np.nan
            return Cells(miss * shares.tp, alarm * shares.fp, miss * shares.fn, alarm * shares.tn)
        if prevalence is None:
            return Cells(*(ratio(cell, self.total) for cell in costs))
        positives, negatives = self.support / prevalence, (self.fp + self.tn) / (1 - prevalence)
        return Cells(*map(ratio, costs, (positives, negatives, positives, negatives)))

    def expected_cost(self, terms: Terms, costs: "Cells | None" = None) -> Value:
        """Return the mean cost of misses and false alarms per event, or NaN if costs are
        unknown.
        """
        stakes = self._stakes(terms, costs)
        return stakes.fn + stakes.fp

    def savings(self, terms: Terms, costs: "Cells | None" = None) -> Value:
        """Return the share of the cost that a model saves, against the best policy without one.

        That policy is the cheaper of alerting on nothing and alerting on everything (Bahnsen and
        others 2014). Savings are negative where the model costs more.
        """
        stakes = self._stakes(terms, costs)
        baseline = np.minimum(stakes.tp + stakes.fn, stakes.fp + stakes.tn)
        return 1 - ratio(stakes.fn + stakes.fp, np.where(baseline > 0, baseline, np.nan))

    def amount_recall(self, terms: Terms, costs: "Cells | None" = None) -> Value:
        """Return recall by money: the share of the positive rows' total amount that is caught.

        Return NaN unless the plan names a column that gives the cost of missing each row.
        """
        if costs is None or terms.cost_fn_col is None:
            return np.full(np.shape(self.tp), np.nan)
        return costs.recall

    def metric(self, name: str, terms: Terms, costs: "Cells | None" = None) -> Value:
        """Return the value of the named metric for this two-class confusion matrix.

        Where each row has its own cost, `costs` gives the total cost of the rows in TP, FP, FN and
        TN.
        """
        if name in ("fbeta", "f1"):
            return self.fbeta(terms.beta if name == "fbeta" else 1.0)
        if name not in MONEY_METRICS:
            return getattr(self, name)
        if costs is None and not terms.has_costs:
            return self.tp * np.nan
        return getattr(self, name)(terms, costs)

    def floor_value(self, floor: str, terms: Terms) -> Value:
        """Return the recall, specificity, precision or alerts a day that a limit of the plan
        checks.

        Precision and alerts are taken at the prevalence that the plan expects in service, if it has
        one.
        """
        if floor == "min_recall":
            return self.recall
        if floor == "min_specificity":
            return self.specificity
        deployed = self.at(terms.deploy_prevalence)
        if floor == "min_precision":
            return deployed.precision
        return deployed.alerts * terms.events_per_day


def from_rates(prevalence: Value, recall: Value, false_alarm_rate: Value) -> Cells:
    """Return the four cells, as shares of all events, that a prevalence and two rates imply."""
    negatives = 1 - prevalence
    return Cells(
        tp=prevalence * recall,
        fp=negatives * false_alarm_rate,
        fn=prevalence * (1 - recall),
        tn=negatives * (1 - false_alarm_rate),
    )
