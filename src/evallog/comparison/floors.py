"""Checks a model's results in service against the plan's limits, such as a least recall."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from evallog.basics.tails import exact_count, exact_share
from evallog.basics.terms import Terms
from evallog.comparison.missed import from_audit
from evallog.entries.events import Measurement, ObservedCounts, RunRecord
from evallog.metrics.cells import holds
from evallog.metrics.intervals import TAIL, Uncertainty, recall_rows
from evallog.metrics.tally import Tally
from evallog.results.shapes import Breach


class _Reading(NamedTuple):
    """The value seen in service, with its 95% interval, of a figure that the plan sets a
    limit on.
    """

    floor: str
    value: float
    low: float
    high: float


def judged_floors(run: RunRecord, terms: Terms, event: ObservedCounts) -> list[Breach]:
    """Check a model's results in service against each limit of the plan, such as a least recall.

    Every limit that the results have a figure for is returned, met or not. Where the results give
    only an upper bound on a rate, that bound is the value, and the interval starts at 0.
    """
    if not event.by_label:
        return judged_floors_among(run, terms, event, 1)
    return [
        judged
        for label, part in event.parts.items()
        for judged in judged_floors_among(
            run.parts[label], terms.of_label(label), part, len(run.parts)
        )
    ]


def judged_floors_among(
    run: RunRecord, terms: Terms, event: ObservedCounts, labels: int
) -> list[Breach]:
    """Check the results of a model with one label, or of one of its `labels`, against the limits.

    One of many labels is low by luck too, so the labels share the tails of their intervals.
    """
    if not terms.floors:
        return []
    if terms.by_incident and not event.measurement:
        # Specificity counts negative rows, which counts of incidents and alarms do not give.
        terms = replace(terms, min_specificity=None)
    tail = TAIL / labels
    if event.measurement:
        rates = _measured(run, terms, event.measurement, tail)
    else:
        rates = _counted(run, event, tail)
    judged: list[Breach] = []
    for floor, value, low, high in (*rates, *_capacity(terms, event, tail)):
        if (bound := terms.floors.get(floor)) is not None:
            ends = [float(min(low, value)), float(max(high, value))]
            clear = not any(holds(floor, bound, end) for end in ends)
            judged.append(
                Breach(
                    floor=floor,
                    bound=bound,
                    observed=float(value),
                    interval=ends,
                    clear=clear,
                    label=run.label,
                )
            )
    return judged


def is_breached(judged: Breach) -> bool:
    """Return whether a value seen in service breaks the plan's limit, such as a least recall."""
    return not holds(judged["floor"], judged["bound"], judged["observed"])


def _counted(run: RunRecord, event: ObservedCounts, tail: float) -> Iterator[_Reading]:
    """Yield recall, precision and specificity, with intervals, from counts reported from service.

    Misses that were estimated from unlabelled scores are never used, because that estimate assumes
    that recall has not changed.
    """
    known = event.confirmed is not None
    hits = event.alerts if event.confirmed is None else event.confirmed
    alarms = event.alerts - hits
    quiet = None if event.events is None else event.events - event.alerts
    # The misses that were seen, how many each stands for, and the fewest and most in all.
    found, weight = event.missed, 1.0
    fewest, most = (0.0, None) if found is None else (found, found)
    if event.audited and event.audit_found is not None and quiet:
        found, weight = event.audit_found, quiet / event.audited
        fewest, most = from_audit(quiet, event.audited, event.audit_found)["interval"]
    if found is not None and hits + found > 0:
        low, high = exact_share(hits, found, weight, tail)
        yield _Reading("min_recall", hits / (hits + found * weight), low if known else 0.0, high)
    # With many classes the other floors are macro averages, which one class's counts cannot show.
    if not run.binary or not known:
        return
    if event.alerts:
        yield _Reading("min_precision", hits / event.alerts, *exact_share(hits, alarms, tail=tail))
    if quiet is not None and (right := max(quiet - (found or 0) * weight, 0)) + alarms > 0:
        low = 0.0 if most is None else exact_share(max(quiet - most, 0), alarms, tail=tail)[0]
        high = exact_share(max(quiet - fewest, 0), alarms, tail=tail)[1]
        yield _Reading("min_specificity", right / (right + alarms), low, high)


def _measured(run: RunRecord, terms: Terms, batch: Measurement, tail: float) -> Iterator[_Reading]:
    """Yield recall, precision and specificity of a batch with many classes, weights or clusters."""
    size = len(run.classes)
    tally = Tally.of(batch, size)
    classes = [at for at in np.flatnonzero(tally.support).tolist() if at or not run.binary]
    if classes and "min_recall" in terms.floors:
        recalls = tally.recalls[classes]
        sizes = (recall_rows(batch, size, at) for at in classes)
        # The lowest of many recalls is low by luck too, so the classes share the tail.
        ends = [
            exact_share(recall * rows, (1 - recall) * rows, tail=tail / len(classes))
            for recall, rows in zip(recalls, sizes, strict=True)
        ]
        yield _Reading("min_recall", recalls.min(), *np.min(ends, axis=0))
    uncertainty = Uncertainty(batch, size)
    for name in ("precision", "specificity"):
        if f"min_{name}" in terms.floors and (span := uncertainty.metric(name, terms)):
            value = tally.metric(name, terms)
            if tail < TAIL:
                # The draws are too few to show so thin a tail, so their interval is stretched.
                stretch = NormalDist().inv_cdf(tail) / NormalDist().inv_cdf(TAIL)
                span = [float(np.clip(value + stretch * (end - value), 0, 1)) for end in span]
            yield _Reading(f"min_{name}", value, *span)


def _capacity(terms: Terms, event: ObservedCounts, tail: float) -> Iterator[_Reading]:
    """Yield a model's alerts a day in service, with an interval, if the number of days is known.

    The days may also be inferred from the number of events and the plan's events a day.
    """
    days, (events, alerts) = event.days, event.volume
    if days is None and events and terms.events_per_day:
        days = events / terms.events_per_day
    if days:
        ends = (end / days for end in exact_count(alerts, tail))
        yield _Reading("max_alerts_per_day", alerts / days, *ends)
