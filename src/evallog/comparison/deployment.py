"""What a run will do in deployment, and what it was then seen to do."""

import math
from typing import get_args

import numpy as np

from evallog.basics.tails import binomial_at_least, fisher_lower
from evallog.basics.values import defined
from evallog.comparison.floors import is_breached, judged_floors
from evallog.comparison.missed import estimated_misses
from evallog.entries.events import Measurement, ObservedCounts, RunRecord
from evallog.entries.terms import Terms
from evallog.metrics.cells import Cells, from_rates
from evallog.metrics.intervals import Uncertainty, by_class_effects
from evallog.metrics.tally import Tally, effective_support
from evallog.results import Observation
from evallog.results.shapes import Cause, ClassLost, Deployment, Rate

_NOTABLE_LOSS = 0.05
_CHANCE = 0.01


def run_cells(run: RunRecord) -> Cells:
    """The four cells; with many classes, those of the rarest against the rest."""
    return Tally.of(run.measurement, len(run.classes)).against_rest(run.focus)


def deployment(run: RunRecord, terms: Terms) -> Deployment | None:
    if terms.deploy_prevalence is None and terms.events_per_day is None:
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
    rates: tuple[Rate, ...] = ("prevalence", "alert_rate", "precision", "recall", "accuracy")
    return {
        **{name: defined(getattr(cells, name)) for name in rates},
        "fbeta": defined(cells.fbeta(beta)),
        "alerts": defined(cells.alert_rate * events),
    }


def compare_observation(run: RunRecord, terms: Terms, event: ObservedCounts) -> Observation:
    """Expected against observed. What was not counted is NaN on the way and null at the end."""
    events, alerts, confirmed, missed, days = (
        math.nan if count is None else float(count) for count in event.counts.values()
    )
    if math.isnan(events):
        events = days * (terms.events_per_day or math.nan)
    tested = run_cells(run)
    expected = tested.at(terms.deploy_prevalence)
    seen = Cells(confirmed, alerts - confirmed, missed, max(events - alerts - missed, 0.0))
    observed, projected = (_described(each, events, terms.beta) for each in (seen, expected))
    projected["alerts_per_day"] = defined(expected.alerts * events / days)
    observed["alerts"], observed["alert_rate"] = defined(alerts), defined(alerts / events)
    observed["alerts_per_day"] = defined(alerts / days)
    missed_estimate, missed_note = estimated_misses(event)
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
        change=_decomposed(expected, seen, terms.beta),
        minority_class=run.totals.minority_class,
        recall_lost=_recall_lost(run, tested, seen, event.measurement),
        classes_lost=_classes_lost(run, event.measurement),
        precision_lost=_precision_lost(run, terms, seen),
        alert_rate_left=_alert_rate_left(run, terms, alerts, events),
        audited=event.audited,
        audit_found=event.audit_found,
        missed_estimate=missed_estimate,
        missed_note=missed_note,
        floors_breached=list(filter(is_breached, judged_floors(run, terms, event))),
        recorded_at=event.at,
        recorded_by=event.by,
    )


def _decomposed(
    expected: Cells, seen: Cells, beta: float
) -> dict[Rate, dict[Cause, float | None]] | None:
    """Moves from expected to observed in three steps, which add up to the whole change."""
    if not 0 < seen.prevalence < 1:
        return None
    steps = [
        expected,
        expected.at(seen.prevalence),
        from_rates(seen.prevalence, seen.recall, expected.false_alarm_rate),
        seen,
    ]
    described = [_described(each, 1, beta) for each in steps]
    change = {}
    metrics: tuple[Rate, ...] = ("fbeta", "precision", "recall", "accuracy")
    for metric in metrics:
        values = np.array([each[metric] for each in described], float)
        parts = map(defined, [*np.diff(values), values[-1] - values[0]])
        change[metric] = dict(zip(get_args(Cause), parts, strict=True))
    return change


def _recall_lost(
    run: RunRecord, tested: Cells, seen: Cells, batch: Measurement | None
) -> bool | None:
    if not seen.support > 0:
        return None
    positives = effective_support(by_class_effects(run.measurement), len(run.classes), run.focus)
    now = seen.support
    if batch:
        now = effective_support(by_class_effects(batch), len(run.classes), run.focus)
    chance = fisher_lower(seen.recall * now, now, tested.recall * positives, positives)
    return bool(tested.recall - seen.recall >= _NOTABLE_LOSS and chance < _CHANCE)


def _classes_lost(run: RunRecord, batch: Measurement | None) -> list[ClassLost]:
    """The classes other than the rarest whose recall fell, allowing for how many there are."""
    if batch is None or run.binary:
        return []
    size, measurements = len(run.classes), (run.measurement, batch)
    before, after = (Tally.of(each, size).recalls for each in measurements)
    lost: list[ClassLost] = []
    for at in map(int, np.flatnonzero(before - after >= _NOTABLE_LOSS)):
        then, now = (effective_support(each, size, at) for each in measurements)
        chance = fisher_lower(after[at] * now, now, before[at] * then, then)
        if at != run.focus and chance < _CHANCE / size:
            expected, observed = float(before[at]), float(after[at])
            lost.append({"class": run.classes[at], "expected": expected, "observed": observed})
    return sorted(lost, key=lambda each: each["observed"] - each["expected"])


def _precision_lost(run: RunRecord, terms: Terms, seen: Cells) -> bool | None:
    """By a quarter or more, and beyond what the test set's size and the alerts' number explain."""
    expected = run_cells(run).at(terms.deploy_prevalence).precision
    if not seen.alerts > 0 or math.isnan(expected):
        return None
    drawn = Uncertainty(run.measurement, len(run.classes)).drawn.against_rest(run.focus)
    lowest = float(np.nanquantile(drawn.at(terms.deploy_prevalence).precision, _CHANCE))
    chance = binomial_at_least(round(seen.fp), round(seen.alerts), 1 - lowest)
    return bool(seen.precision < 0.75 * expected and chance < _CHANCE)


def _alert_rate_left(run: RunRecord, terms: Terms, alerts: float, events: float) -> bool | None:
    """Beyond what the test set's size and the batch's own explain, and by a quarter or more."""
    expected, seen = run_cells(run).at(terms.deploy_prevalence).alert_rate, alerts / events
    if math.isnan(seen) or math.isnan(expected):
        return None
    drawn = Uncertainty(run.measurement, len(run.classes)).drawn.against_rest(run.focus)
    rates = drawn.at(terms.deploy_prevalence).alert_rate
    # On the square-root scale a count's noise is the same whatever its size.
    noise = math.sqrt(np.sqrt(rates).var() + 0.25 / events)
    far = abs(math.sqrt(seen) - math.sqrt(expected)) > 2.8 * noise
    return bool(far and not expected / 1.25 < seen < expected * 1.25)
