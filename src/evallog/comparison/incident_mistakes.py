"""Finds a run's missed incidents and false alarms, and those that differ from another run's.

An incident or an alarm is marked at its first row, so that each is listed and counted once. Every
array has one line for each repeat of a cross-validation, and its rows in the set's own order.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evallog.datasets.predictions import Mask, Rows
from evallog.datasets.series import Places, Timeline
from evallog.metrics.incidents import find_alarms


class IncidentChanges(NamedTuple):
    """The first rows of the incidents and false alarms that only one of two runs has right."""

    newly_caught: Mask
    newly_missed: Mask
    # A false alarm is new, or cleared, if the other run has no alert on any of its rows.
    new_false_alarms: Mask
    cleared_false_alarms: Mask


def _marked(timeline: Timeline, by_repeat: list[Places]) -> Mask:
    """Turn positions in time order into a boolean mask over the set's rows in their own order.

    The mask has one line for each repeat of a cross-validation.
    """
    marked = np.zeros((len(by_repeat), len(timeline)), bool)
    for line, places in zip(marked, by_repeat, strict=True):
        line[timeline.order[places]] = True
    return marked


def _in_time_order(timeline: Timeline, alerts: Mask) -> Iterator[Mask]:
    return (line[timeline.order] for line in alerts)


def missed_and_false(rows: Rows, alerts: Mask) -> tuple[Mask, Mask]:
    """Return the first rows of the missed incidents, and the first rows of the false alarms."""
    timeline = Timeline(rows)
    found = [find_alarms(timeline, line) for line in _in_time_order(timeline, alerts)]
    return (
        _marked(timeline, [timeline.incidents.starts[~alarms.caught] for alarms in found]),
        _marked(timeline, [alarms.stretches.starts[alarms.is_false] for alarms in found]),
    )


def _only_in_first(timeline: Timeline, first: Mask, second: Mask) -> tuple[Mask, Mask]:
    """Mark the incidents that only the first run catches, and the false alarms only it raises."""
    incidents, caught, raised = timeline.incidents, [], []
    lines = zip(_in_time_order(timeline, first), _in_time_order(timeline, second), strict=True)
    for alerts, other_alerts in lines:
        alarms = find_alarms(timeline, alerts)
        caught.append(incidents.starts[alarms.caught & (incidents.count_marked(other_alerts) == 0)])
        unshared = alarms.stretches.count_marked(other_alerts) == 0
        raised.append(alarms.stretches.starts[alarms.is_false & unshared])
    return _marked(timeline, caught), _marked(timeline, raised)


def incident_changes(rows: Rows, before: Mask, after: Mask) -> IncidentChanges:
    """Return the incidents newly caught or missed, and the false alarms raised or cleared.

    The changes are from the alerts `before`, of one run, to the alerts `after`, of another run.
    """
    timeline = Timeline(rows)
    newly_caught, new_false_alarms = _only_in_first(timeline, after, before)
    newly_missed, cleared = _only_in_first(timeline, before, after)
    return IncidentChanges(newly_caught, newly_missed, new_false_alarms, cleared)
