"""Makes sure that all runs by incidents on one set divide that set into the same incidents."""

import math
from collections.abc import Iterable

from evallog.basics.messages import option
from evallog.basics.wording import counted
from evallog.entries.events import RunRecord
from evallog.entries.incidents import IncidentCounts
from evallog.errors import InputError

# A judgement: times that were saved to the second, and not finer, change a set's length by less.
_SAME_LENGTH = 0.01


def have_same_incidents(first: IncidentCounts, second: IncidentCounts) -> bool:
    """Return whether two runs found as many series and incidents, over as long a time."""
    same_length = math.isclose(sum(first.seconds), sum(second.seconds), rel_tol=_SAME_LENGTH)
    return first.division == second.division and same_length


def _described(counts: IncidentCounts) -> str:
    incidents = counted(sum(counts.incidents), "incident")
    series = counted(counts.series, "series", "series")
    return f"{incidents} in {series}, over {counted(sum(counts.seconds) / 3600, 'hour')}"


def _contradiction(run: RunRecord, on_record: Iterable[RunRecord]) -> str | None:
    """Say how a run's series and incidents differ from an earlier run's on the same rows.

    Return None if every earlier run on those rows agrees with the run.
    """
    counts = run.measurement.incidents
    for other in on_record:
        known = other.measurement.incidents
        same_set = other.data.fingerprint == run.data.fingerprint and other.split == run.split
        if not (counts and known and known.is_unit and same_set):
            continue
        if not have_same_incidents(counts, known):
            return (
                f"{_described(counts)}, but run {other.id} found {_described(known)} in the same "
                "rows, so the two cannot be compared"
            )
    return None


def check_same_incidents(run: RunRecord, on_record: Iterable[RunRecord]) -> None:
    """Raise an error if an earlier run on the same rows read other series or times from them.

    The two runs would be scored on different incidents, although they share a set.
    """
    if contradiction := _contradiction(run, on_record):
        raise InputError(
            f"These rows have {contradiction}. Give the same {option('time_col')} and "
            f"{option('cluster_col')} as that run had. If that run was read wrongly, retract it "
            "first."
        )


def other_incidents_notes(revealed: Iterable[RunRecord], on_record: list[RunRecord]) -> list[str]:
    """Return a note on each revealed run that found other incidents than an earlier run did.

    This is no error, because a submission cannot be withdrawn, and would block its set for good.
    """
    notes = []
    for run in revealed:
        earlier = (other for other in on_record if other.entry < run.entry)
        if run.measurement.by_incident and (contradiction := _contradiction(run, earlier)):
            notes.append(
                f"Run {run.id} found {contradiction}. They were given other times or series. "
                "Retract the run that was read wrongly, with `evallog retract`."
            )
    return notes
