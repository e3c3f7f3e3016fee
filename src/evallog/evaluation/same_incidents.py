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
    return (
        first.series == second.series
        and sum(first.incidents) == sum(second.incidents)
        and math.isclose(sum(first.seconds), sum(second.seconds), rel_tol=_SAME_LENGTH)
    )


def _described(counts: IncidentCounts) -> str:
    incidents = counted(sum(counts.incidents), "incident")
    series = counted(counts.series, "series", "series")
    return f"{incidents} in {series}, over {counted(sum(counts.seconds) / 3600, 'hour')}"


def check_same_incidents(run: RunRecord, on_record: Iterable[RunRecord]) -> None:
    """Raise an error if an earlier run on the same rows read other series or times from them.

    The two runs would be ranked together, although they were scored on different incidents.
    """
    counts = run.measurement.incidents
    for other in on_record:
        known = other.measurement.incidents
        same_set = other.data.fingerprint == run.data.fingerprint and other.split == run.split
        if not (counts and known and known.is_unit and same_set):
            continue
        if not have_same_incidents(counts, known):
            raise InputError(
                f"These rows have {_described(counts)}, but run {other.id} found "
                f"{_described(known)} in the same rows, so the two cannot be compared. Give "
                f"the same {option('time_col')} and {option('cluster_col')} as that run had. "
                "If that run was read wrongly, retract it first."
            )
