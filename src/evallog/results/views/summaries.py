"""Picks the summary for each kind of result, and lays a result out for a screen."""

from collections.abc import Iterable, Sequence

from evallog import results
from evallog.basics.blocks import Block, Grid
from evallog.basics.messages import on_command_line
from evallog.basics.screen import Line, all_lines, screen_width
from evallog.basics.summary import TALL_SCREEN_LINES, Detail, Need, Summary, fitted_lines
from evallog.results.views.audit import audit_summary
from evallog.results.views.comparison_summary import comparison_summary
from evallog.results.views.diff import diff_summary
from evallog.results.views.run_summary import run_summary

# A judgement, which leaves room for every figure of an observation.
_ROWS_NEVER_CUT = 11


def summary_of(result: results.Result, *, notes: bool = True) -> Summary | None:
    """Return the summary of a result, or None if the result is always shown whole."""
    match result:
        case results.Run():
            return run_summary(result, notes=notes)
        case results.Comparison():
            return comparison_summary(result)
        case results.Audit():
            return audit_summary(result)
        case results.Diff():
            return diff_summary(result)
        case results.Revealed() | results.Relabelled():
            return _with_short_tables(result.blocks(notes=notes), "all runs")
        case results.Observation():
            return _with_short_tables(result.blocks(notes=notes), "the whole table")
    return None


def _with_short_tables(blocks: Iterable[Block], rest: str) -> Summary:
    """Return a summary that keeps every sentence, and cuts long tables to the room that is left."""
    parts = [
        Detail(rest, Need.HIGH, [block], least=_ROWS_NEVER_CUT)
        if isinstance(block, Grid)
        else block
        for block in blocks
    ]
    return Summary(parts, TALL_SCREEN_LINES)


def screen_lines(
    result: results.Result,
    *,
    full: bool,
    notes: bool = True,
    advice: Sequence[Block] = (),
    taken: int = 0,
) -> list[Line]:
    """Lay out a result and any advice: whole, or in the part of a screen that is not `taken`."""
    summary = None if full else summary_of(result, notes=notes)
    if summary is None:
        return all_lines([*result.blocks(notes=notes), *advice], screen_width())
    way_to_rest = f"`{summary.command}`" if summary.command else "--full"
    if not on_command_line.get():
        way_to_rest = "to_text(full=True)"
    summary = summary._replace(parts=[*summary.parts, *advice])
    return fitted_lines(summary, screen_width(), way_to_rest, taken)
