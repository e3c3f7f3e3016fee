"""What an observation shows of each of the plan's floors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evallog.basics.tails import exact_count, exact_share
from evallog.basics.wording import amount, rate
from evallog.comparison.missed import from_audit
from evallog.entries.events import Measurement, ObservedCounts, RunRecord
from evallog.entries.terms import Terms
from evallog.metrics.cells import holds
from evallog.metrics.intervals import Uncertainty, by_class_effects
from evallog.metrics.tally import Tally, effective_support
from evallog.results.shapes import Breach

_NAMES = {
    "min_recall": "recall",
    "min_precision": "precision",
    "min_specificity": "specificity",
    "max_alerts_per_day": "alerts a day",
}


class _Reading(NamedTuple):
    floor: str
    value: float
    low: float
    high: float


def judged_floors(run: RunRecord, terms: Terms, event: ObservedCounts) -> list[Breach]:
    """Every floor that the observation can speak of, met or not.

    Where only the best case is known, that is the value, and its interval starts at 0.
    """
    if not terms.floors:
        return []
    rates = _measured(run, terms, event.measurement) if event.measurement else _counted(run, event)
    judged: list[Breach] = []
    for floor, value, low, high in (*rates, *_capacity(terms, event)):
        if (bound := terms.floors.get(floor)) is not None:
            ends = [float(min(low, value)), float(max(high, value))]
            clear = not any(holds(floor, bound, end) for end in ends)
            judged.append(
                Breach(floor=floor, bound=bound, observed=float(value), interval=ends, clear=clear)
            )
    return judged


def is_breached(judged: Breach) -> bool:
    return not holds(judged["floor"], judged["bound"], judged["observed"])


def is_best_case(judged: Breach) -> bool:
    return judged["interval"][0] == 0 < judged["observed"]


def breach_text(judged: Breach, many_classes: bool) -> str:
    """Such as: recall was 0.508 (0.496 to 0.520) against the plan's 0.6."""
    floor = judged["floor"]
    shown, verb = (amount, "were") if floor.startswith("max") else (rate, "was")
    name = _NAMES[floor]
    if many_classes and floor.startswith("min"):
        name = f"the lowest {name}" if floor == "min_recall" else f"macro {name}"
    value, (low, high) = shown(judged["observed"]), map(shown, judged["interval"])
    seen = f"at best {value}" if is_best_case(judged) else f"{value} [{low}, {high}]"
    return f"{name} {verb} {seen} against the plan's {judged['bound']:,g}"


def _counted(run: RunRecord, event: ObservedCounts) -> Iterator[_Reading]:
    """Never from an adjusted count, which assumes that recall held."""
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
        low, high = exact_share(hits, found, weight)
        yield _Reading("min_recall", hits / (hits + found * weight), low * known, high)
    # With many classes the other floors are macro averages, which one class cannot show.
    if not run.binary or not known:
        return
    if event.alerts:
        yield _Reading("min_precision", hits / event.alerts, *exact_share(hits, alarms))
    if quiet is not None and (right := max(quiet - (found or 0) * weight, 0)) + alarms > 0:
        low = 0.0 if most is None else exact_share(max(quiet - most, 0), alarms)[0]
        high = exact_share(max(quiet - fewest, 0), alarms)[1]
        yield _Reading("min_specificity", right / (right + alarms), low, high)


def _measured(run: RunRecord, terms: Terms, batch: Measurement) -> Iterator[_Reading]:
    """Of a labelled batch with many classes, weights or clusters."""
    size, independent = len(run.classes), by_class_effects(batch)
    tally = Tally.of(batch, size)
    classes = [at for at in np.flatnonzero(tally.support).tolist() if at or not run.binary]
    if classes and "min_recall" in terms.floors:
        recalls = tally.recalls[classes]
        sizes = (effective_support(independent, size, at) for at in classes)
        # The lowest of many recalls is low by luck too, so each gets its part of the tail.
        ends = [
            exact_share(recall * rows, (1 - recall) * rows, tail=0.025 / len(classes))
            for recall, rows in zip(recalls, sizes, strict=True)
        ]
        yield _Reading("min_recall", recalls.min(), *np.min(ends, axis=0))
    uncertainty = Uncertainty(batch, size)
    for name in ("precision", "specificity"):
        if f"min_{name}" in terms.floors and (span := uncertainty.metric(name, terms)):
            yield _Reading(f"min_{name}", tally.metric(name, terms), *span)


def _capacity(terms: Terms, event: ObservedCounts) -> Iterator[_Reading]:
    days = event.days
    if days is None and event.events and terms.events_per_day:
        days = event.events / terms.events_per_day
    if days:
        ends = (end / days for end in exact_count(event.alerts))
        yield _Reading("max_alerts_per_day", event.alerts / days, *ends)
