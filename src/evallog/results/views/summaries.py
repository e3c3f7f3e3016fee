"""Picks the summary for each kind of result, and lays a result out for a screen."""

from collections.abc import Sequence

from evallog import results
from evallog.basics.blocks import Block
from evallog.basics.messages import on_command_line
from evallog.basics.screen import Line, all_lines, screen_width
from evallog.basics.summary import Summary, fitted_lines
from evallog.results.views.audit import audit_summary
from evallog.results.views.comparison_summary import comparison_summary
from evallog.results.views.diff import diff_summary
from evallog.results.views.run_summary import run_summary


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
    return None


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
