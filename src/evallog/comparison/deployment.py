"""Forecasts what a run's model will do in service, and compares that with what it then did."""

import math
from dataclasses import replace
from statistics import NormalDist
from typing import get_args

import numpy as np

from evallog.basics.tails import binomial_at_least, fisher_lower
from evallog.basics.terms import MONEY_METRICS, Terms
from evallog.basics.values import defined
from evallog.comparison.derived import Measured
from evallog.comparison.floors import is_breached, judged_floors_among
from evallog.comparison.incident_figures import incident_figures
from evallog.comparison.label_service import over_labels
from evallog.comparison.missed import estimated_misses
from evallog.entries.events import Cell, Measurement, ObservedCounts, RunRecord
from evallog.metrics.cells import Cells, from_rates
from evallog.metrics.intervals import SEED, Uncertainty, interval, metric_range, recall_rows
from evallog.metrics.tally import Tally
from evallog.results import Observation
from evallog.results.shapes import Cause, ClassLost, Deployment, Interval, Rate

# A change is reported only if it is both large enough to matter and unlikely to be chance. All of
# these limits are judgements.
# Recall must fall by this much.
_NOTABLE_LOSS = 0.05
# Precision must fall under this share of the forecast.
_NOTABLE_PRECISION_SHARE = 0.75
# The alert rate must move by this factor, and by this many standard errors (0.5% by chance).
_NOTABLE_ALERT_FACTOR, _ALERT_STANDARD_ERRORS = 1.25, 2.8
# Chance must explain a fall in recall or precision less often than this.
_CHANCE = 0.01


def run_cells(run: Measured) -> Cells:
    """Return a run's TP, FP, FN and TN. With many classes, the rarest counts as positive."""
    return Tally.of(run.measurement, len(run.classes)).against_rest(run.focus)


def deployment(run: Measured, terms: Terms) -> Deployment | None:
    """Forecast a run's precision, alerts, misses and cost in service.

    Return None if the plan gives neither a deployment prevalence nor a number of events a day. A
    multi-label run has a forecast only for each of its labels.
    """
    if terms.multi_label or (terms.deploy_prevalence is None and terms.events_per_day is None):
        return None
    shares = run_cells(run).at(terms.deploy_prevalence)
    events, cost = terms.events_per_day or math.nan, run.metrics["expected_cost"]
    return {
        "prevalence": terms.deploy_prevalence or defined(shares.prevalence),
        "precision": defined(shares.precision),
        "alerts_per_day": defined(shares.alerts * events),
        "missed_per_day": defined(shares.fn * events),
        "cost_per_day": None if cost is None else defined(cost * events),
    }


def _described(cells: Cells, events: float, beta: float) -> dict[Rate, float | None]:
    """Return the rates of a confusion matrix, and the alerts it implies among so many events."""
    rates: tuple[Rate, ...] = ("prevalence", "alert_rate", "precision", "recall", "accuracy")
    return {
        **{name: defined(getattr(cells, name)) for name in rates},
        "fbeta": defined(cells.fbeta(beta)),
        "alerts": defined(cells.alert_rate * events),
    }


def _money(counts: Tally | Cells, terms: Terms) -> dict[Rate, float | None]:
    """Return the expected cost, the savings, and the share of the positives' money caught.

    A figure that is unknown is None.
    """
    names: tuple[Rate, ...] = ("expected_cost", "savings", "amount_recall")
    return {name: defined(counts.metric(name, terms)) for name in names}


def compare_observation(run: RunRecord, terms: Terms, event: ObservedCounts) -> Observation:
    """Compare what a model was seen to do in service with what its run forecast.

    Figures that were not counted in service are None.
    """
    if not event.by_label:
        return _compared(run, terms, event, 1)
    by_label = {
        label: _compared(run.parts[label], terms.of_label(label), part, len(run.parts))
        for label, part in event.parts.items()
    }
    return over_labels(by_label, event, terms)


def _compared(run: RunRecord, terms: Terms, event: ObservedCounts, labels: int) -> Observation:
    """Compare the service of a model with one label, or of one of its `labels`, with the forecast.

    The labels share the chance of a false warning, so that many labels do not raise it.
    """
    events, alerts, confirmed, missed, days = (
        math.nan if count is None else float(count) for count in event.counts.values()
    )
    if math.isnan(events):
        events = days * (terms.events_per_day or math.nan)
    tested = run_cells(run)
    expected = tested.at(terms.deploy_prevalence)
    seen = Cells(confirmed, alerts - confirmed, missed, max(events - alerts - missed, 0.0))
    if event.measurement and event.measurement.by_incident:
        seen = Tally.of(event.measurement, 2).against_rest(1)
    if event.all_events is not None and event.all_alerts is not None:
        events, alerts = event.all_events, event.all_alerts
    observed, projected = (_described(cells, events, terms.beta) for cells in (seen, expected))
    projected["alerts_per_day"] = defined(expected.alerts * events / days)
    if run.label is not None and not run.totals.support:
        # Without positives every alert was false, which forecasts nothing for rows that have some.
        projected["fbeta"] = projected["precision"] = None
    if terms.by_incident and math.isnan(events):
        daily = tested.floor_value("max_alerts_per_day", terms)
        projected["alerts"], projected["alerts_per_day"] = defined(daily * days), defined(daily)
    if terms.by_incident and not event.measurement:
        # Counts of incidents and alarms do not say how many rows were positive.
        observed["prevalence"] = observed["accuracy"] = None
    observed["alerts"], observed["alert_rate"] = defined(alerts), defined(alerts / events)
    observed["alerts_per_day"] = defined(alerts / days)
    projected |= _money(Tally.of(run.measurement, len(run.classes)), terms)
    as_seen = replace(terms, deploy_prevalence=None)
    if event.measurement:
        observed |= _money(Tally.of(event.measurement, len(run.classes)), as_seen)
    else:
        observed |= _money(seen, as_seen)
    loses_money, savings_interval = _judge_savings(observed["savings"], seen, event, as_seen)
    missed_estimate, missed_note = estimated_misses(event, by_incident=terms.by_incident)
    return Observation(
        run=run.id,
        experiment=run.experiment,
        model=run.model,
        beta=terms.beta,
        events=event.events,
        alerts=event.alerts,
        confirmed=event.confirmed,
        missed=event.missed,
        days=event.days,
        batch=event.batch,
        expected=projected,
        observed=observed,
        change=None if terms.by_incident else _decomposed(expected, seen, terms.beta),
        minority_class=run.totals.minority_class,
        recall_lost=_recall_lost(run, tested, seen, event.measurement, _CHANCE / labels),
        amount_recall_lost=_amount_recall_lost(run, terms, event.measurement),
        loses_money=loses_money,
        savings_interval=savings_interval,
        classes_lost=_classes_lost(run, event.measurement),
        precision_lost=_precision_lost(run, terms, seen, _CHANCE / labels),
        alert_rate_left=_alert_rate_left(run, terms, alerts, events, labels),
        audited=event.audited,
        audit_found=event.audit_found,
        missed_estimate=missed_estimate,
        missed_note=missed_note,
        floors_breached=list(filter(is_breached, judged_floors_among(run, terms, event, labels))),
        recorded_at=event.at,
        recorded_by=event.by,
        id=event.id,
        unit=terms.unit,
        incidents=event.measurement and incident_figures(event.measurement, terms),
    )


def _decomposed(
    expected: Cells, seen: Cells, beta: float
) -> dict[Rate, dict[Cause, float | None]] | None:
    """Explain why each metric of a model in service differs from its forecast.

    The difference is split into three parts that add up to it, by changing first the prevalence,
    then recall, and then the false-alarm rate from the forecast to the observed value. Return None
    if the rows seen in service do not have both classes.
    """
    if not 0 < seen.prevalence < 1:
        return None
    steps = [
        expected,
        expected.at(seen.prevalence),
        from_rates(seen.prevalence, seen.recall, expected.false_alarm_rate),
        seen,
    ]
    described = [_described(step, 1, beta) for step in steps]
    change = {}
    metrics: tuple[Rate, ...] = ("fbeta", "precision", "recall", "accuracy")
    for metric in metrics:
        values = np.array([step[metric] for step in described], float)
        parts = map(defined, [*np.diff(values), values[-1] - values[0]])
        change[metric] = dict(zip(get_args(Cause), parts, strict=True))
    return change


def _recall_lost(
    run: RunRecord, tested: Cells, seen: Cells, batch: Measurement | None, level: float
) -> bool | None:
    """Return whether recall in service is notably lower than on test, and not by chance.

    Return None if no recall was observed in service.
    """
    if not seen.support > 0 or not tested.support > 0:
        return None
    positives = recall_rows(run.measurement, len(run.classes), run.focus)
    now = seen.support
    if batch:
        now = recall_rows(batch, len(run.classes), run.focus)
    chance = fisher_lower(seen.recall * now, now, tested.recall * positives, positives)
    return bool(tested.recall - seen.recall >= _NOTABLE_LOSS and chance < level)


def _amount_recall_lost(run: RunRecord, terms: Terms, batch: Measurement | None) -> bool | None:
    """Return whether the share of the money that is caught fell notably and beyond chance.

    That may happen while recall holds, as when the largest frauds learn to pass. Return None if
    the observation has no amounts.
    """
    if batch is None or batch.costs is None or run.measurement.costs is None:
        return None
    rng = np.random.default_rng(SEED)
    before, after = (Uncertainty(measured, 2, rng=rng) for measured in (run.measurement, batch))
    fall = before.point.metric("amount_recall", terms) - after.point.metric("amount_recall", terms)
    if math.isnan(fall):
        return None
    no_worse = after.draws("amount_recall", terms) >= before.draws("amount_recall", terms)
    return bool(fall >= _NOTABLE_LOSS and no_worse.mean() < _CHANCE)


def _judge_savings(
    savings: float | None, seen: Cells, event: ObservedCounts, terms: Terms
) -> tuple[bool | None, Interval | None]:
    """Return whether a model's savings in service are under 0 beyond chance, and their interval.

    Such a model costs more than the cheaper of alerting on nothing and alerting on everything.
    Both values are None unless the plan ranks by money and the observation gives savings.
    """
    if savings is None or terms.metric not in MONEY_METRICS:
        return None, None
    counts = {(0, 0): seen.tn, (0, 1): seen.fp, (1, 0): seen.fn, (1, 1): seen.tp}
    cells = [Cell(*place, float(rows), float(rows)) for place, rows in counts.items() if rows]
    measurement = event.measurement or Measurement(float(seen.total), cells)
    draws = Uncertainty(measurement, 2).draws("savings", terms)
    loses_money = bool(savings < 0 and (draws >= 0).mean() < _CHANCE)
    return loses_money, interval(draws, savings, metric_range("savings"))


def _classes_lost(run: RunRecord, batch: Measurement | None) -> list[ClassLost]:
    """Return the classes, other than the rarest, whose recall fell notably and beyond chance.

    The chance of a false finding is shared among all the classes. The worst fall comes first.
    """
    if batch is None or run.binary:
        return []
    size, measurements = len(run.classes), (run.measurement, batch)
    before, after = (Tally.of(measurement, size).recalls for measurement in measurements)
    lost: list[ClassLost] = []
    for at in map(int, np.flatnonzero(before - after >= _NOTABLE_LOSS)):
        then, now = (recall_rows(measurement, size, at) for measurement in measurements)
        chance = fisher_lower(after[at] * now, now, before[at] * then, then)
        if at != run.focus and chance < _CHANCE / size:
            expected, observed = float(before[at]), float(after[at])
            lost.append({"class": run.classes[at], "expected": expected, "observed": observed})
    return sorted(lost, key=lambda loss: loss["observed"] - loss["expected"])


def _precision_lost(run: RunRecord, terms: Terms, seen: Cells, level: float) -> bool | None:
    """Return whether precision fell notably and beyond chance, or None if it was not observed.

    Chance includes both the uncertainty of the forecast and that of the observation.
    """
    expected = run_cells(run).at(terms.deploy_prevalence).precision
    if not seen.alerts > 0 or math.isnan(expected):
        return None
    drawn = Uncertainty(run.measurement, len(run.classes)).drawn.against_rest(run.focus)
    lowest = float(np.nanquantile(drawn.at(terms.deploy_prevalence).precision, level))
    # By incidents, several alarms in one incident are a single trial of precision.
    trials = seen.tp + seen.fp
    chance = binomial_at_least(round((1 - seen.precision) * trials), round(trials), 1 - lowest)
    return bool(seen.precision < _NOTABLE_PRECISION_SHARE * expected and chance < level)


def _alert_rate_left(
    run: RunRecord, terms: Terms, alerts: float, events: float, labels: int
) -> bool | None:
    """Return whether the alert rate rose or fell notably and beyond chance, or None if unknown.

    Chance includes both the uncertainty of the forecast and that of the observation.
    """
    expected, seen = run_cells(run).at(terms.deploy_prevalence).alert_rate, alerts / events
    if math.isnan(seen) or math.isnan(expected):
        return None
    drawn = Uncertainty(run.measurement, len(run.classes)).drawn.against_rest(run.focus)
    rates = drawn.at(terms.deploy_prevalence).alert_rate
    # On the square-root scale a count's noise is the same whatever its size.
    noise = math.sqrt(np.sqrt(rates).var() + 0.25 / events)
    errors = -NormalDist().inv_cdf(NormalDist().cdf(-_ALERT_STANDARD_ERRORS) / labels)
    far = abs(math.sqrt(seen) - math.sqrt(expected)) > errors * noise
    return bool(
        far and not expected / _NOTABLE_ALERT_FACTOR < seen < expected * _NOTABLE_ALERT_FACTOR
    )
