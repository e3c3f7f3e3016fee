"""The report's section on incidents: what each candidate catches, and a timeline of its alarms.

The timeline shows only alarms at a run's own threshold and no scores, so it cannot be used to pick
a threshold on test.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evallog.basics.blocks import Grid, Text
from evallog.basics.values import Json
from evallog.basics.wording import counted
from evallog.comparison.incident_figures import incident_figures
from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.datasets.series import SECONDS_PER_DAY, TICKS_PER_SECOND, Places, Stretches, Timeline
from evallog.metrics.incidents import Alarms, find_alarms, has_incidents
from evallog.metrics.measure import decided
from evallog.report import drawing as draw
from evallog.report.leaderboard import Featured, Leaderboard
from evallog.report.parts import Chart, Figure, Part, Style
from evallog.results.views.incidents import duration, incidents_text, main_figures

# Judgements from screenshots: the series and the candidates that are drawn, and the marks of one
# kind that fit side by side in a lane.
_MOST_SERIES, _MOST_CANDIDATES, _MARKS_ACROSS = 12, 2, 250
_WATCHED = Style(draw.GRID, "solid")


class _Kind(NamedTuple):
    """One kind of mark on the timeline."""

    name: str
    style: Style
    # How far below the middle of its lane the mark lies, in lanes.
    offset: float
    size: float


_CAUGHT = _Kind("incident caught", Style("var(--series-1)", symbol="square"), -0.2, 9)
_MISSED = _Kind("incident missed", Style(draw.INK, symbol="cross"), -0.2, 11)
_ALARM = _Kind("alarm in an incident", Style("var(--series-1)", symbol="triangle-up"), 0.2, 8)
_FALSE_ALARM = _Kind("false alarm", Style("var(--series-2)", symbol="diamond"), 0.2, 8)


def incidents(board: Leaderboard) -> Iterator[Part]:
    """Yield a table of the featured runs' figures by incidents, and timelines of the first few."""
    figures = {
        featured: found
        for featured in board.featured
        if (found := incident_figures(featured.run.measurement, board.terms))
    }
    if not figures:
        return
    first = next(iter(figures.values()))
    ranked_by = "" if board.terms.by_incident else " The plan ranks by rows, and not by these."
    yield Text(
        f"On {board.split}: {incidents_text(first)}. An incident is an unbroken stretch of "
        "positive rows, and is caught by one alert. An alarm is an unbroken stretch of alerts, and "
        f"is false if it touches no incident.{ranked_by}"
    )
    rows = [
        [featured.name, *(f"{value} {ends}" for _, value, ends in main_figures(found))]
        for featured, found in figures.items()
    ]
    yield Grid(["candidate", *(name for name, _, _ in main_figures(first))], rows)
    yield Text("One run of each candidate, with 95% intervals.", "quiet")
    yield from _timelines(board, list(figures)[:_MOST_CANDIDATES])


def _timelines(board: Leaderboard, shown: list[Featured]) -> Iterator[Part]:
    lanes, charts = None, []
    for number, featured in enumerate(shown, 1):
        rows = board.load(featured.run.data)
        if rows is None or not has_incidents(rows):
            continue
        lanes = _Lanes(rows)
        alerts = decided(rows, featured.run.cut, featured.run.folds)[0].decide(None) == 1
        alarms = find_alarms(lanes.timeline, alerts[lanes.timeline.order])
        name = "timeline" if number == 1 else f"timeline-{number}"
        charts.append(Chart(name, f"Incidents and alarms of {featured.name}", lanes.figure(alarms)))
    if lanes is None:
        yield Text("The predictions were pruned, so there is no timeline.", "quiet")
        return
    key = [(kind.name, kind.style) for kind in (_CAUGHT, _MISSED, _ALARM, _FALSE_ALARM)]
    caption = "Incidents lie above each line and alarms below it, each marked where it starts."
    series = len(lanes.timeline.series.starts)
    if series > 1:
        caption += " The log keeps no names of series; a group column with their names labels them."
    if series > len(lanes.shown):
        caption += f" Shown: the {len(lanes.shown)} of {series:,} series with the most incidents."
    yield Figure(charts, key, caption + board.shown_note(charts))


class _Lanes:
    """Lays out a set's series as the lanes of a chart, each measured from its own first row."""

    def __init__(self, rows: Predictions) -> None:
        self._rows, self.timeline = rows, Timeline(rows)
        starts, ends = self.timeline.series
        counts = np.bincount(self._series_of(self.timeline.incidents.starts), minlength=len(starts))
        self.shown = np.argsort(-counts, kind="stable")[:_MOST_SERIES]
        self._lane_of = np.full(len(starts), -1)
        self._lane_of[self.shown] = np.arange(len(self.shown))
        self._lengths = self._days(ends[self.shown] - 1)
        self._longest = float(self._lengths.max()) or 1.0

    def _series_of(self, places: Places) -> Places:
        return np.searchsorted(self.timeline.series.starts, places, "right") - 1

    def _days(self, places: Places) -> Floats:
        """Return the days from the first row of a series to each of the given rows in it."""
        times, first = self.timeline.times, self.timeline.series.starts[self._series_of(places)]
        return (times[places] - times[first]) / (TICKS_PER_SECOND * SECONDS_PER_DAY)

    def _names(self) -> list[str]:
        """Name each time series in a timeline chart by its value in a group column, or else by a
        number.
        """
        numbers = [f"series {lane}" for lane in range(1, len(self.shown) + 1)]
        whole = [
            group
            for group in self._rows.groups.values()
            if not self.timeline.splits_a_series(group.codes)
        ]
        if not whole:
            return numbers
        group = max(whole, key=lambda group: len(group.values))
        first_rows = self.timeline.order[self.timeline.series.starts[self.shown]]
        values = [group.values[code] for code in group.codes[first_rows]]
        if len(set(values)) == len(values):
            return values
        return [f"{number}, {value}" for number, value in zip(numbers, values, strict=True)]

    def figure(self, alarms: Alarms) -> Json:
        """Return a Plotly figure of the set's incidents, with one run's alarms beneath them."""
        watched = (([0, length], lane) for lane, length in enumerate(self._lengths.tolist()))
        data = [draw.bars(watched, _WATCHED.colour, 1.5)]
        for kind, stretches, chosen in (
            (_FALSE_ALARM, alarms.stretches, alarms.is_false),
            (_ALARM, alarms.stretches, ~alarms.is_false),
            (_CAUGHT, self.timeline.incidents, alarms.caught),
            (_MISSED, self.timeline.incidents, ~alarms.caught),
        ):
            data += self._traces(kind, stretches, chosen)
        room = 0.02 * self._longest
        x = draw.axis("days from the start of the series", range=[-room, self._longest + room])
        return draw.rows_figure(data, x | {"tickangle": 0}, self._names(), 38)

    def _traces(self, kind: _Kind, stretches: Stretches, chosen: Mask) -> list[Json]:
        """Return chart marks for some incidents or alarms: a point at each start, and a bar along
        long ones.

        Those that would be drawn on top of each other share one mark, so that the page stays small.
        """
        lanes = self._lane_of[self._series_of(stretches.starts)]
        drawn = np.flatnonzero(chosen & (lanes >= 0))
        starts, lasts, lanes = stretches.starts[drawn], stretches.ends[drawn] - 1, lanes[drawn]
        first_day, last_day, heights = self._days(starts), self._days(lasts), lanes + kind.offset
        step = self._longest / _MARKS_ACROSS
        slots = lanes * (_MARKS_ACROSS + 1) + (first_day / step).astype(int)
        _, marked, sharing = np.unique(slots, return_index=True, return_counts=True)
        tips = []
        for at, count in zip(marked.tolist(), sharing.tolist(), strict=True):
            began = np.datetime64(int(self.timeline.times[starts[at]]), "us").astype("M8[s]")
            length = duration(round((last_day[at] - first_day[at]) * SECONDS_PER_DAY, 3))
            lines = [kind.name, f"from {str(began).replace('T', ' ')}, for {length}"]
            if count > 1:
                lines.append(f"and {counted(count - 1, 'more', 'more')} soon after")
            tips.append(draw.hover(*lines))
        long = np.flatnonzero(last_day - first_day > step)
        bars = (([first_day[at], last_day[at]], heights[at]) for at in long)
        return [
            draw.bars(bars, kind.style.colour, 4),
            draw.marks(first_day[marked], heights[marked], kind.style, tips, kind.size),
        ]
