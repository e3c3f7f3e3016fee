"""The last two sections of the report: the history, and the digest that ties it to the log."""

from collections.abc import Iterator, Sequence

from evallog import __version__
from evallog.basics.blocks import Text
from evallog.basics.wording import counted
from evallog.comparison.history import folded
from evallog.report.data import ReportData
from evallog.report.drawing import clipped
from evallog.report.parts import Code, HistoryItem, HistoryList, Part
from evallog.results.shapes import HistoryRow
from evallog.results.views.approval import author_text
from evallog.results.views.phrases import when

# A judgement of how long a timeline may be and still be read.
_MOST_EVENTS = 100
_ROUTINE = ("run", "leader", "observation", "submission")


def history(report: ReportData) -> Iterator[Part]:
    """Yield the experiment's history, with each stretch of runs as one item."""
    return timeline(folded(report.story))


def timeline(rows: Sequence[HistoryRow]) -> Iterator[Part]:
    """Yield rows of a history as a timeline, dropping old routine items if it is long."""
    events = list(map(history_item, rows))
    # If there are too many items, decisions are kept and the oldest routine items are dropped.
    by_priority = sorted(
        range(len(events)), key=lambda position: (events[position].kind in _ROUTINE, -position)
    )
    yield HistoryList([events[position] for position in sorted(by_priority[:_MOST_EVENTS])])
    if len(events) > _MOST_EVENTS:
        hidden = counted(len(events) - _MOST_EVENTS, "older event")
        yield Text(f"Not shown: {hidden}. The command evallog history lists every one.", "quiet")


def history_item(row: HistoryRow) -> HistoryItem:
    """Return one row of an experiment's history as a line of the report's timeline."""
    return HistoryItem(when(row["at"]), author_text(row), row["kind"], clipped(row["summary"]))


def digest(report: ReportData) -> Iterator[Part]:
    """Yield the command that checks that the log has not changed since the report was made."""
    head = report.head
    yield Text(
        f"evallog {__version__} made this report from a log of "
        f"{counted(head.number, 'entry', 'entries')}, the last written at "
        f"{when(head.event.at)}. This command, which holds the log's head digest, checks that "
        "none of them has changed since:"
    )
    yield Code(f"evallog verify --head {head.digest}")
