"""Counts the incidents that a model catches and its alarms, and measures its time to detect.

The counts are made separately for each time series, or for each stretch of a lone series.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics.messages import option
from evallog.basics.tails import Z
from evallog.basics.terms import Terms
from evallog.basics.values import plain
from evallog.basics.wording import quoted
from evallog.datasets.predictions import Floats, Mask, Predictions, Rows
from evallog.datasets.series import TICKS_PER_SECOND, Places, Stretches, Timeline
from evallog.entries.incidents import IncidentCounts
from evallog.errors import InputError
from evallog.metrics.incident_cells import IncidentSums
from evallog.metrics.incident_draws import recall_effect

# A judgement, checked by `benchmarks/incidents.py`: a lone series is cut into this many stretches.
# With more, a bad week would span several, and with fewer the intervals widen for nothing.
_STRETCHES = 15
# A judgement: more series than this share blocks, so that a run's entry stays small. Intervals
# gain less than 1% from further blocks.
_MOST_BLOCKS = 100


class Alarms(NamedTuple):
    """One model's alarms (unbroken stretches of alerts), and which incidents they catch
    how soon.
    """

    stretches: Stretches
    # For each alarm, whether it touches no incident.
    is_false: Mask
    # For each incident, whether it has an alert.
    caught: Mask
    # For each caught incident, the seconds from its first row to its first alert.
    delays: Floats


def find_alarms(timeline: Timeline, alerts: Mask) -> Alarms:
    """Return the alarms and caught incidents, given each row's alert in the timeline's order."""
    stretches, incidents = timeline.stretches(alerts), timeline.incidents
    caught = incidents.count_marked(alerts) > 0
    places, starts = np.flatnonzero(alerts), incidents.starts[caught]
    waited = timeline.times[places[np.searchsorted(places, starts)]] - timeline.times[starts]
    is_false = stretches.count_marked(timeline.positive) == 0
    return Alarms(stretches, is_false, caught, waited / TICKS_PER_SECOND)


def has_incidents(rows: Rows) -> bool:
    """Return whether incidents can be counted: the rows have times, two classes and no weights."""
    return rows.times is not None and rows.binary and rows.mass is None and len(rows) > 0


def check_whole_series(rows: Predictions, terms: Terms) -> None:
    """Raise an error if the plan counts incidents and one time series spans two groups or folds."""
    if not terms.by_incident or not (rows.groups or rows.repeats):
        return
    timeline = Timeline(rows)
    for name, group in rows.groups.items():
        if timeline.splits_a_series(group.codes):
            raise InputError(
                f"The column {quoted(name)} changes within a series, so its groups would cut "
                f"incidents apart. Under {option('unit', 'incident')} a group must hold whole "
                "series: group by a fact about each series, such as its site."
            )
    for outputs in rows.repeats.values():
        if outputs.folds and timeline.splits_a_series(outputs.folds.codes):
            raise InputError(
                "A series has rows in more than one fold, so the folds would cut incidents apart. "
                f"Under {option('unit', 'incident')} a fold must hold whole series. Split by "
                f"series, and name the series with {option('cluster_col')}; for a lone series, "
                "name its periods that way."
            )


class Blocks:
    """Divides a timeline into the blocks that intervals take as independent of each other.

    A block is a series or, where there is only one series, a stretch of it. An incident or an
    alarm belongs to the block in which it starts.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._starts = timeline.series.starts
        if len(self._starts) == 1:
            self._starts = np.unique(np.arange(_STRETCHES) * len(timeline) // _STRETCHES)
        self._size = min(len(self._starts), _MOST_BLOCKS)

    def count(self, places: Places) -> Floats:
        """Return how many of the given row positions lie in each part (block) of the timeline."""
        parts = np.searchsorted(self._starts, places, "right") - 1
        return np.bincount(parts % self._size, minlength=self._size).astype(float)

    def sum(self, by_row: NDArray[Any]) -> Floats:
        """Add up a value that is given for every row, separately for each part of the timeline."""
        sums = np.add.reduceat(by_row, self._starts, dtype=float)
        return np.bincount(np.arange(len(sums)) % self._size, sums).astype(float)


def count_incidents(repeats: Sequence[Predictions], *, is_unit: bool) -> IncidentCounts:
    """Count the incidents and alarms of rows with predicted classes, averaged over any repeats."""
    timeline = Timeline(repeats[0])
    blocks, starts, negative = Blocks(timeline), timeline.incidents.starts, ~timeline.positive
    layout = [blocks.sum(np.ones(len(timeline), bool)), blocks.sum(negative)]
    layout += [blocks.sum(timeline.seconds), blocks.count(starts)]
    by_repeat, delays, caught_at = [], [], []
    for repeat in repeats:
        alerts = repeat.decide(None)[timeline.order] == 1
        found = find_alarms(timeline, alerts)
        alarm_starts = found.stretches.starts
        by_repeat.append(
            [
                blocks.count(starts[found.caught]),
                blocks.count(alarm_starts),
                blocks.count(alarm_starts[found.is_false]),
                blocks.sum(alerts & negative),
            ]
        )
        delays.append(found.delays)
        caught_at.append(starts[found.caught])
    sums = IncidentSums(*layout, *np.mean(by_repeat, axis=0))
    counts = _stored(sums, len(timeline.series.starts), is_unit=is_unit)
    counts = counts._replace(caught_by_chance=_caught_by_chance(timeline, sums))
    all_delays, places = np.concatenate(delays), np.concatenate(caught_at)
    if not len(all_delays):
        return counts
    median = float(np.median(all_delays))
    quick = blocks.count(places[all_delays <= median]) / len(repeats)
    ends = _median_interval(all_delays, quick, sums.caught, _longest_incident(timeline))
    return counts._replace(median_delay=plain(median), delay_interval=plain(ends))


def _stored(sums: IncidentSums, series: int, *, is_unit: bool) -> IncidentCounts:
    lists = {name: plain(by_block.tolist()) for name, by_block in sums._asdict().items()}
    return IncidentCounts(**lists, series=series, is_unit=is_unit)


def _caught_by_chance(timeline: Timeline, by_block: IncidentSums) -> float:
    """Return how many incidents a model would catch by chance, given its false alarms.

    This assumes that the model alerts during incidents just as it does on negative rows. It then
    misses an incident if it has no alert on the first row, and starts no alarm on a later row.
    """
    starts, ends = timeline.incidents
    negatives = by_block.negatives.sum()
    quiet = negatives - by_block.alerted_negatives.sum()
    if not quiet:
        return float(len(starts))
    stays_quiet = 1 - min(by_block.false_alarms.sum() / quiet, 1)
    return float((1 - quiet / negatives * stays_quiet ** (ends - starts - 1)).sum())


def _longest_incident(timeline: Timeline) -> float:
    starts, ends = timeline.incidents
    return float((timeline.times[ends - 1] - timeline.times[starts]).max() / TICKS_PER_SECOND)


def _median_interval(delays: Floats, quick: Floats, caught: Floats, longest: float) -> list[float]:
    """Return a 95% interval of the median time to detect an incident (Woodruff 1952).

    An interval is found for the share of delays up to the median, and its ends are turned back into
    delays. For each part of the timeline, `quick` counts the delays up to the median and `caught`
    counts all delays. With too few delays, the interval runs from 0 to the longest incident's
    length.
    """
    effect = recall_effect(quick, caught)
    reach = Z * 0.5 * np.sqrt(effect / caught.sum())
    bounded = np.concatenate([[0.0], np.sort(delays), [longest]])
    # The place of a share among n sorted delays is that share of n + 1.
    low = max(int(np.floor((0.5 - reach) * (len(delays) + 1))), 0)
    return [float(bounded[low]), float(bounded[-1 - low])]


def pooled_incidents(
    parts: Sequence[IncidentCounts | None], over: int = 1
) -> IncidentCounts | None:
    """Combine several results' counts of incidents and alarms, and divide them by `over`.

    Each result's totals stay a separate item, so that the spread between results can be measured.
    Return None unless every result is judged by incidents. The time to detect is left out.
    """
    known = [part for part in parts if part and part.is_unit]
    if len(known) < len(parts):
        return None
    by_part = np.array([IncidentSums.total(part) for part in known]) / over
    return _stored(IncidentSums(*by_part.T), sum(p.series for p in known) // over, is_unit=True)
