"""The end of the page: the history, and the digest that ties the page to the log."""

from collections.abc import Iterator

from evallog import __version__
from evallog.basics.blocks import Text
from evallog.basics.wording import counted
from evallog.comparison.history import folded, story
from evallog.report.data import ReportData
from evallog.report.drawing import clipped
from evallog.report.parts import Code, Event, Part, Timeline
from evallog.results.shapes import HistoryRow
from evallog.results.views.tables import when

_MOST_EVENTS = 100
_ROUTINE = ("run", "leader", "observation", "submission")


def history(report: ReportData) -> Iterator[Part]:
    experiment = report.experiment
    last = (report.as_of or report.head).number
    others = [e for e in experiment.reader.other_events(experiment.name) if e.entry <= last]
    events = list(map(_event, folded(story(experiment, others))))
    # Where there are too many, decisions stay and the oldest of the routine goes.
    by_priority = sorted(range(len(events)), key=lambda at: (events[at].kind in _ROUTINE, -at))
    yield Timeline([events[at] for at in sorted(by_priority[:_MOST_EVENTS])])
    if len(events) > _MOST_EVENTS:
        hidden = counted(len(events) - _MOST_EVENTS, "older event")
        yield Text(f"Not shown: {hidden}. The command evallog history lists every one.", "quiet")


def _event(row: HistoryRow) -> Event:
    return Event(when(row["at"]), row["by"], row["kind"], clipped(row["summary"], 1000))


def digest(report: ReportData) -> Iterator[Part]:
    head = report.head
    yield Text(
        f"evallog {__version__} made this report from a log of "
        f"{counted(head.number, 'entry', 'entries')}, the last written at "
        f"{when(head.event.at)}. This command, which holds the log's head digest, checks that "
        "none of them has changed since:"
    )
    yield Code(f"evallog verify --head {head.digest}")
