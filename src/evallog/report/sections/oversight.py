"""The report's section on approvals and corrections: who vouched for what, and what was changed."""

from collections.abc import Iterator

from evallog.audit.approval_rules import oversight_of
from evallog.basics.blocks import Text
from evallog.basics.wording import counted, listed
from evallog.report.data import ReportData
from evallog.report.parts import HistoryItem, HistoryList, Part
from evallog.report.sections.history import history_item
from evallog.results.shapes import HistoryRow
from evallog.results.views.phrases import threshold_text

_KINDS = ("approval", "relabelling", "retraction", "waiver")
# A judgement of how many items a reviewer reads. A sweep may retract hundreds of runs.
_MOST_ITEMS = 30


def approvals_and_corrections(report: ReportData) -> Iterator[Part]:
    """Yield what waits for approval, and every approval, correction, retuning and waiver."""
    if waiting := waiting_text(report):
        yield Text(waiting, "info")
    rows = [row for row in report.story if row["kind"] in _KINDS or _is_retuning(report, row)]
    # If there are too many, retractions are dropped first, and the oldest of them first.
    kept = sorted(rows, key=lambda row: (row["kind"] == "retraction", -row["entry"]))[:_MOST_ITEMS]
    if kept:
        kept.sort(key=lambda row: row["entry"])
        yield HistoryList([_item(report, row) for row in kept])
    if hidden := len(rows) - len(kept):
        more = counted(hidden, "more entry", "more entries")
        yield Text(f"Not shown: {more}. The command evallog history lists every one.", "quiet")


def waiting_text(report: ReportData) -> str:
    """Say which runs wait for whose approval, or return "" if none does."""
    if not (waiting := report.state.awaiting_approval):
        return ""
    runs = listed(
        f"{report.name_of(run)}{' at a new threshold' if run.retuned_from else ''} (run {run.id})"
        for run in waiting
    )
    reviewers = " or ".join(oversight_of(report.state.context).reviewers)
    return f"Waiting for the approval of {reviewers}: {runs}."


def _item(report: ReportData, row: HistoryRow) -> HistoryItem:
    """Return a line of the section. A retuning gives its two thresholds and its reason."""
    if not _is_retuning(report, row):
        return history_item(row)
    run = report.runs[str(row["run"])]
    before = report.runs[str(run.retuned_from)]
    change = "new thresholds"
    if run.threshold is not None:
        old, new = (threshold_text(one.threshold, one.lower_is_positive) for one in (before, run))
        change = f"the threshold {new} in place of {old}"
    summary = f"Gave {run.model_name} ({before.id}) {change}, as run {run.id}: {run.note}"
    return history_item({**row, "summary": summary})._replace(kind="retuning")


def _is_retuning(report: ReportData, row: HistoryRow) -> bool:
    if row["kind"] != "run":
        return False
    # A retuned run that is measured again on corrected labels is no second retuning.
    run = report.runs[str(row["run"])]
    return run.retuned_from in report.runs and not run.corrects
