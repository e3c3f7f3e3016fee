"""The audit rule about floors that a model was seen to breach in service."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from evallog.audit.context import AuditContext, Found
from evallog.comparison.floors import is_breached, judged_floors
from evallog.entries.events import RunRecord
from evallog.metrics.cells import holds
from evallog.results.shapes import Breach
from evallog.results.views.breaches import breach_text, is_best_case


class _FloorReading(NamedTuple):
    """What one observation showed of one floor."""

    day: str
    judged: Breach
    # The run that the observation names, which may be a rescoring of the audited run.
    run_id: str


def floor_breached(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report the floors that an observation of a run breached, and whether the model recovered.

    The finding is a warning at most, since an error would stand in the way of a rollback.
    """
    experiment = context.experiment
    if not experiment.observations_naming(run):
        return
    by_floor: dict[str, list[_FloorReading]] = defaultdict(list)
    for observed, event in experiment.observations_of(run):
        for judged in judged_floors(observed, experiment.terms_in_service(observed, event), event):
            # A best case that meets the floor shows nothing.
            if is_breached(judged) or not is_best_case(judged):
                by_floor[judged["floor"]].append(_FloorReading(event.at[:10], judged, observed.id))
    findings = [found for readings in by_floor.values() for found in _of_floor(readings, run)]
    if findings:
        findings.sort(key=lambda found: found.severity != "warning")
        yield Found(findings[0].severity, " ".join(found.detail for found in findings))


def _of_floor(readings: list[_FloorReading], run: RunRecord) -> Iterator[Found]:
    """Describe a run's last breach of one floor, if it has any.

    A breach beyond chance stays a warning until a later observation is clearly better.
    """
    breaches = [place for place, reading in enumerate(readings) if is_breached(reading.judged)]
    of_this_run = [place for place in breaches if readings[place].run_id == run.id]
    if not of_this_run:
        return
    many_classes = not run.binary
    clear = [place for place in of_this_run if readings[place].judged["clear"]]
    last = (clear or of_this_run)[-1]
    breach = readings[last]
    detail = f"On {breach.day} {breach_text(breach.judged, many_classes)}, "
    detail += "more than chance explains." if clear else "which chance may explain."
    met = [reading for reading in readings[last + 1 :] if not is_breached(reading.judged)]
    recovered = [reading for reading in met if _is_clearly_better(reading.judged, breach.judged)]
    if met:
        later = (recovered or met)[-1]
        detail += f" It {'recovered' if recovered else 'was met later'}: on {later.day} "
        detail += breach_text(later.judged, many_classes)
        detail += ", on too few cases to show a recovery." if clear and not recovered else "."
    if len(breaches) > 1:
        detail += f" It was breached in {len(breaches):,} of {len(readings):,} observations"
        detail += ", the latest among them." if breaches[-1] == len(readings) - 1 else "."
    yield Found("warning" if clear and not recovered else "info", detail)


def _is_clearly_better(later: Breach, breach: Breach) -> bool:
    """Return whether a later reading's whole interval is better than the value that breached."""
    return all(holds(breach["floor"], breach["observed"], end) for end in later["interval"])
