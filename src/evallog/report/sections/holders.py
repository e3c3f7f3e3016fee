"""The lines of the report's first screen on the champion, the other aliases, and the audit."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evallog.audit.approval_rules import approval_note, oversight_of
from evallog.audit.state import CHAMPION
from evallog.basics.wording import counted, listed, rate
from evallog.comparison.corrections import describe_relabelling
from evallog.entries.events import Promotion, Relabelling
from evallog.report.data import ReportData
from evallog.report.drawing import clipped
from evallog.report.leaderboard import Leaderboard
from evallog.results.shapes import Finding, Signed
from evallog.results.views.approval import approvals_text
from evallog.results.views.phrases import artifact_text, day, threshold_text

_SERIOUS = ("error", "warning")
# Judgements of what fits on the first screen: a promotion's reason, and the names of rules.
_LONGEST_REASON, _MOST_RULES = 600, 5


def holder_facts(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield a line on each run that holds an alias, the champion first, and on its artifact."""
    promotions = report.experiment.promotions_in_force
    if report.board and CHAMPION not in promotions:
        yield "Champion", "No run holds that alias."
    for alias in sorted(promotions, key=lambda alias: (alias != CHAMPION, alias)):
        yield "Champion" if alias == CHAMPION else "Alias", _holder(report, promotions[alias])
        if artifact := report.artifacts.get(promotions[alias].run_id):
            yield "Its artifact", artifact_text(artifact)
        yield from _approval(report, promotions[alias])


def correction_facts(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield a line on each correction of the labels that the ranked runs are measured on."""
    runs = [run for row in report.board.rows for run in row.runs] if report.board else []
    superseded = {run_id for run in runs for run_id in run.ids[:-1]}
    for relabelling in report.experiment.events(Relabelling):
        if not superseded.isdisjoint(relabelling.successors):
            reason = clipped(relabelling.reason, _LONGEST_REASON)
            yield "Labels", f"{' '.join(describe_relabelling(relabelling))} The reason: {reason}"


def _approval(report: ReportData, promotion: Promotion) -> Iterator[tuple[str, str]]:
    """Yield a line on who approved an alias's holder, or on the approval that it lacks."""
    context, run = report.state.context, report.runs[promotion.run_id]
    oversight = oversight_of(context)
    approvals = [
        Signed(by=approval.actor, at=approval.at, reason=clipped(approval.reason, _LONGEST_REASON))
        for approval in oversight.approvals_of(run)
    ]
    if text := approvals_text(approvals, approval_note(context, run)):
        yield "Approved", text
    elif promotion.alias in oversight.protected_aliases:
        yield "Approved", "By no reviewer, though the plan protects this alias."


def _holder(report: ReportData, promotion: Promotion) -> str:
    """Say which run holds an alias, how it ranks, what warnings it has, and who promoted it."""
    run = report.runs[promotion.run_id]
    sentences = [f"The {promotion.alias} is {report.name_of(run)}, run {run.id}."]
    if run.retuned_from:
        sentences.append(
            f"It is the model of run {run.retuned_from}, retuned on validation to the threshold "
            f"{threshold_text(run.threshold, run.lower_is_positive)}."
        )
    if report.board:
        sentences += _place_in_ranking(report.board, promotion.alias)
    sentences.append(f"It has {_open_findings_text(report.health_now(run).findings)}.")
    reason = clipped(promotion.reason, _LONGEST_REASON)
    return f"{' '.join(sentences)} Promoted by {promotion.by} on {day(promotion.at)}: {reason}"


def _place_in_ranking(board: Leaderboard, alias: str) -> Iterator[str]:
    """Yield sentences on whether an alias's holder is ranked in the report, and if it leads."""
    holders = (candidate for candidate in board.rows if alias in board.ranked.aliases_of(candidate))
    holder = next(holders, None)
    if holder is None:
        yield "It is not among the runs ranked here."
        return
    if (run := holder.runs[-1]).rescores:
        yield f"Run {run.id} measures it again on this set, at its frozen threshold."
    if holder is not board.first:
        floor = ", and misses a floor" if holder.missed_floors else ""
        yield f"It does not lead here: it has {board.metric} {rate(holder.value)}{floor}."


def audit_text(report: ReportData) -> str:
    """Say whether the audit passes, and count its open errors and warnings by rule."""
    findings, board = report.open_findings, report.board
    errors, warnings = (_tally(findings, severity, severity) for severity in _SERIOUS)
    text = f"{'Fails' if report.open_errors else 'Passes'}: {errors}, {warnings}."
    # A leader that holds an alias has its findings counted in the line on that alias.
    if board and not board.ranked.aliases_of(board.first):
        run_ids = {run.id for run in board.first.runs}
        about_leader = [finding for finding in findings if run_ids & set(finding["runs"])]
        which = "leader" if board.ranking.leader else "top scorer"
        text += f" The {which} has {_open_findings_text(about_leader)}."
    return text


def _open_findings_text(findings: Sequence[Finding]) -> str:
    present = {finding["severity"] for finding in findings}
    tallies = [
        _tally(findings, severity, f"open {severity}")
        for severity in _SERIOUS
        if severity in present
    ]
    return listed(tallies) or "no open warning of its own"


def _tally(findings: Sequence[Finding], severity: str, noun: str) -> str:
    """Count the findings of one severity and name their rules, as in 1 warning (one-seed)."""
    rules = Counter(finding["rule"] for finding in findings if finding["severity"] == severity)
    total = counted(rules.total(), noun)
    if not rules:
        return total
    names = (f"{count:,} {rule}" if len(rules) > 1 else rule for rule, count in rules.most_common())
    return f"{total} ({listed(names, _MOST_RULES)})"
