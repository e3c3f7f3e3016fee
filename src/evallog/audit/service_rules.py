"""The audit rules about what a model was seen to do in service: breached floors, and shifts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evallog.audit.context import AuditContext, Found
from evallog.basics.wording import counted
from evallog.comparison.floors import is_breached, judged_floors
from evallog.comparison.service import departures, observations_in_service, unresolved
from evallog.entries.events import RunRecord
from evallog.metrics.cells import holds
from evallog.results.shapes import Breach
from evallog.results.views.breaches import breach_text, is_best_case

# A judgement: a finding lists at most so many observations, and so many figures of each.
_MOST_SHIFTS = 4
_RECOVERED = "Nothing needs doing now. Keep observing the model."


class _FloorReading(NamedTuple):
    """How a model in service did on one occasion against one limit of the plan, such as least
    recall.
    """

    day: str
    judged: Breach
    # The run that the observation names, which may be a rescoring of the audited run.
    run_id: str
    entry: int


def floor_breached(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report the plan's limits, such as a least recall, that a run's model broke while in service.

    The finding also says whether the model recovered. It is a warning at most, since an error would
    stand in the way of a rollback.
    """
    experiment = context.experiment
    if not experiment.observations_naming(run):
        return
    by_floor: dict[tuple[str, str | None], list[_FloorReading]] = defaultdict(list)
    for observed, event in experiment.observations_of(run):
        for judged in judged_floors(observed, experiment.terms_in_service(observed, event), event):
            # A best case that meets the floor shows nothing.
            if is_breached(judged) or not is_best_case(judged):
                reading = _FloorReading(event.at[:10], judged, observed.id, event.entry)
                by_floor[judged["floor"], judged["label"]].append(reading)
    findings = [found for readings in by_floor.values() for found in _of_floor(readings, run)]
    if findings:
        findings.sort(key=lambda found: found.severity != "warning")
        gravest = [found for found in findings if found.severity == findings[0].severity]
        details = [found.detail for found in findings[:_MOST_SHIFTS]]
        if others := len(findings) - len(details):
            details.append(f"So it is with {counted(others, 'more floor')} of single labels.")
        yield Found(
            findings[0].severity,
            " ".join(details),
            _RECOVERED if all(found.advice == _RECOVERED for found in findings) else None,
            max(found.since for found in findings),
            _distinct(label for found in gravest for label in found.labels),
        )


def _distinct(labels: Iterable[str | None]) -> tuple[str, ...]:
    """Return each label once, without the None that stands for a run with one label to a row."""
    return tuple(dict.fromkeys(label for label in labels if label is not None))


def _of_floor(readings: list[_FloorReading], run: RunRecord) -> Iterator[Found]:
    """Describe the last time that a run's model, in service, broke one limit of the plan, if it
    did.

    A breach that chance cannot explain stays a warning until the model is later observed to do
    clearly better.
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
    labels = _distinct([breach.judged["label"]])
    if clear and not recovered:
        yield Found("warning", detail, since=breach.entry, labels=labels)
    else:
        yield Found("info", detail, _RECOVERED if recovered else None, labels=labels)


def _is_clearly_better(later: Breach, breach: Breach) -> bool:
    """Return whether a model in service has clearly improved since it broke a limit of the plan.

    The whole interval of the later figure must be at least as good as the value that broke the
    limit.
    """
    return all(holds(breach["floor"], breach["observed"], end) for end in later["interval"])


def prior_shift(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report where a model's recall, precision or alert rate in service is far from its run's
    figure.

    Such a shift stays a warning until a later observation of the model shows that the figure is
    back.
    """
    entries = {event.id: event.entry for event in context.experiment.observations_naming(run)}
    if not entries:
        return
    observations = observations_in_service(context.experiment, run)
    shifts = [
        shift
        for observation in observations
        if observation.id in entries
        for shift in departures(observation)
    ]
    lasting = [shift for shift in unresolved(observations) if shift.observation.id in entries]
    texts: dict[tuple[int, str], list[str]] = defaultdict(list)
    described = lasting or shifts
    if run.multi_label:
        # Many labels may shift in many periods, so each figure is given only as it was last seen.
        latest = {shift.subject: shift for shift in described}
        described = [shift for shift in described if latest[shift.subject] is shift]
    for shift in described:
        texts[entries[shift.observation.id], shift.observation.recorded_at].append(shift.text)
    sentences = []
    for (_, at), figures in texts.items():
        if run.multi_label and (others := len(figures[_MOST_SHIFTS:])):
            figures[_MOST_SHIFTS - 1] += f"; and {counted(others, 'more figure')} moved"
        sentences.append(f"On {at[:10]} {'; '.join(figures[:_MOST_SHIFTS])}.")
    detail = " ".join(sentences[-_MOST_SHIFTS:])
    labels = _distinct(shift.of_label for shift in described)
    if lasting:
        yield Found("warning", detail, since=entries[lasting[-1].observation.id], labels=labels)
    elif shifts:
        detail += " Later observations were as expected again."
        yield Found("info", detail, _RECOVERED, labels=labels)
