"""The lines of the report's first screen on the champion, the other aliases, and the audit."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evallog.audit.approval_rules import approval_note, oversight_of
from evallog.audit.rules import rule_sentences
from evallog.audit.state import CHAMPION
from evallog.basics.blocks import Text
from evallog.basics.terms import Severity
from evallog.basics.wording import counted, listed, rate
from evallog.comparison.corrections import describe_relabelling
from evallog.comparison.service import observed_text
from evallog.entries.events import Promotion, Relabelling, RunRecord
from evallog.report.data import ReportData
from evallog.report.drawing import clipped
from evallog.report.leaderboard import Leaderboard
from evallog.report.parts import SEE_FINDINGS
from evallog.report.sections.verdict import ranked_set_name, set_name
from evallog.results.shapes import Finding, Signed
from evallog.results.views.approval import approvals_text
from evallog.results.views.phrases import artifact_text, day, threshold_text

_SERIOUS: tuple[Severity, ...] = ("error", "warning")
# Judgements of what fits on the first screen: a promotion's reason, and audit rules.
_LONGEST_REASON, _MOST_RULES = 600, 5


def holder_facts(
    report: ReportData, of_champion: Sequence[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """Yield a line on each run that holds an alias, the champion first, and on its artifact.

    `of_champion` holds further lines, which follow the first line on the champion.
    """
    promotions = report.experiment.promotions_in_force
    if report.board and CHAMPION not in promotions:
        yield "Champion", "No run holds that alias."
    for alias in sorted(promotions, key=lambda alias: (alias != CHAMPION, alias)):
        yield "Champion" if alias == CHAMPION else "Alias", _holder(report, promotions[alias])
        if alias == CHAMPION:
            yield from of_champion
        findings = report.health_now(report.runs[promotions[alias].run_id]).findings
        yield "Its findings", f"It has {_open_findings_text(findings)}"
        if artifact := report.artifacts.get(promotions[alias].run_id):
            yield "Its artifact", artifact_text(artifact)
        yield from _approval(report, promotions[alias])
        if alias == CHAMPION:
            yield from _in_service(report)


def correction_facts(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield a line on each correction of the labels of a ranked run or an alias's holder."""
    runs = [run for row in report.board.rows for run in row.runs] if report.board else []
    runs += [report.runs[run_id] for run_id in report.experiment.alias_holders]
    superseded = {run_id for run in runs for run_id in run.ids[:-1]}
    for relabelling in report.experiment.events(Relabelling):
        if not superseded.isdisjoint(relabelling.successors):
            reason = clipped(relabelling.reason, _LONGEST_REASON)
            yield "Labels", f"{' '.join(describe_relabelling(relabelling))} The reason: {reason}"


def _in_service(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield a line on the champion's latest observation, unless its trouble heads the page."""
    champion = report.state.champion
    if champion is None or champion.trouble_in_service:
        return
    if not champion.observations:
        yield "In service", "It has not been observed yet."
        return
    latest, times = champion.observations[-1], counted(len(champion.observations), "observation")
    figures = observed_text(latest)
    yield "In service", f"It has {times}. The latest, on {day(latest.recorded_at)}, had {figures}."


def _approval(report: ReportData, promotion: Promotion) -> Iterator[tuple[str, str]]:
    """Yield a line on who approved an alias's holder, or on the approval that it lacks."""
    context, run = report.state.context, report.runs[promotion.run_id]
    oversight = oversight_of(context)
    approvals = [
        Signed(by=approval.actor, at=approval.at, reason=clipped(approval.reason, _LONGEST_REASON))
        for approval in oversight.approvals_of(run)
    ]
    if text := approvals_text(approvals, approval_note(context, run)):
        yield "Its approval", text
    elif promotion.alias in oversight.protected_aliases:
        yield "Its approval", "By no reviewer, though the plan protects this alias."


def _holder(report: ReportData, promotion: Promotion) -> str:
    """Say which run holds an alias, whether it was blind, how it ranks, and who promoted it."""
    run = report.runs[promotion.run_id]
    sentences = [f"The {promotion.alias} is {report.name_of(run)}, run {run.id}."]
    if run.retuned_from:
        sentences.append(_retuning(report, promotion.alias, run))
    if run.origin:
        sentences.append("It was first recorded outside this log.")
    sentences.append(_blindness(run))
    if report.board:
        sentences += _place_in_ranking(report, report.board, promotion)
    reason = clipped(promotion.reason, _LONGEST_REASON)
    return f"{' '.join(sentences)} Promoted by {promotion.by} on {day(promotion.at)}: {reason}"


def _retuning(report: ReportData, alias: str, run: RunRecord) -> str:
    """Say which run a holder was retuned from, and to what, unless another line gives that."""
    text = f"It is the model of run {run.retuned_from}, retuned on validation"
    if alias != CHAMPION and run.threshold is not None:
        text += f" to the threshold {threshold_text(run.threshold, run.lower_is_positive)}"
        if report.has_other_threshold(run):
            text += ", which is not the champion's"
    return f"{text}."


def _blindness(run: RunRecord) -> str:
    """Say which set a run was measured on, and whether it was submitted before the labels came."""
    name = set_name(run)
    if not run.tested:
        return f"It was measured on {name}, so not in a blind test."
    if run.blind:
        return f"It was tested blind, on {name}."
    return f"It was tested on {name}, not blind."


def _place_in_ranking(
    report: ReportData, board: Leaderboard, promotion: Promotion
) -> Iterator[str]:
    """Yield sentences on whether an alias's holder is ranked in the report, and if it leads."""
    alias = promotion.alias
    holders = (candidate for candidate in board.rows if alias in board.ranked.aliases_of(candidate))
    holder, ranked_set = next(holders, None), ranked_set_name(board)
    if holder is None:
        yield f"It is not among the runs ranked here, on {ranked_set}."
        run = report.runs[promotion.run_id]
        if report.experiment.terms_of(run) != board.terms:
            yield (
                f"It was measured under version {run.plan_version} of the plan, and they under "
                f"the terms of version {board.ranked.plan.version}."
            )
        return
    if (run := holder.runs[-1]).rescores:
        blind = "blind " if run.blind else ""
        yield f"Run {run.id} measures it again {blind}on {ranked_set}, at its frozen threshold."
    if holder is not board.first:
        floor = ", and misses a floor" if holder.missed_floors else ""
        score = f"{board.metric} {rate(holder.value)}"
        yield f"It does not lead on {ranked_set}: it has {score}{floor}."


def audit_outcome(report: ReportData) -> Text:
    """Say in one line whether the audit passes, with the numbers of open errors and warnings."""
    text = f"The audit {'fails' if report.open_errors else 'passes'}, with "
    text += _tally(report.open_findings) or "no open error or warning"
    waived = [finding for finding in report.findings if finding["waived"]]
    if serious := sum(finding["severity"] in _SERIOUS for finding in waived):
        text += f"; {counted(serious, 'finding is', 'findings are')} waived"
    text += f". {SEE_FINDINGS}" if report.findings else "."
    return Text(text, "error" if report.open_errors else "passed")


def audit_facts(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield lines on what the audit found: about the leader, and in the whole experiment."""
    findings, board = report.open_findings, report.board
    # A leader that holds an alias has its findings in the line on that alias.
    if board and not board.ranked.aliases_of(board.first):
        run_ids = {run.id for run in board.first.runs}
        about_leader = [finding for finding in findings if run_ids & set(finding["runs"])]
        which = "Leader" if board.ranking.leader else "Top scorer"
        yield which, f"{board.first.name} has {_open_findings_text(about_leader)}"
    if any(finding["severity"] in _SERIOUS for finding in findings):
        yield "Audit", f"All runs and the plan together have {_open_findings_text(findings)}"


def _open_findings_text(findings: Sequence[Finding]) -> str:
    """Count the open errors and warnings, and add a plain sentence for each of their rules."""
    serious = [finding for finding in findings if finding["severity"] in _SERIOUS]
    if not serious:
        return "no open warning of its own."
    lines = rule_sentences(serious)
    if more := lines[_MOST_RULES:]:
        lines[_MOST_RULES:] = [f"And {counted(len(more), 'more kind')}. {SEE_FINDINGS}"]
    return " ".join([f"{_tally(serious)}:", *lines])


def _tally(findings: Sequence[Finding]) -> str:
    """Count errors and warnings, as in "1 open error and 2 open warnings", or return ""."""
    counts = Counter(finding["severity"] for finding in findings)
    return listed(counted(counts[kind], f"open {kind}") for kind in _SERIOUS if counts[kind])
