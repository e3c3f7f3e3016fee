"""The report's section on the audit: one card for each rule that has open findings."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from evallog.audit.rules import RULES, place, rule_sentence
from evallog.basics.blocks import Grid
from evallog.basics.terms import Severity
from evallog.basics.wording import counted, listed
from evallog.entries.events import RunRecord
from evallog.report.data import ReportData
from evallog.report.drawing import clipped
from evallog.report.leaderboard import run_name
from evallog.report.links import finding_anchor
from evallog.report.parts import Details, FindingCard, Part
from evallog.results import shapes
from evallog.results.views.phrases import day

# Judgements of how many candidates a card describes in full, and how many more models it names.
_MOST_DETAILS, _MOST_MODELS = 4, 6


def findings(report: ReportData) -> Iterator[Part]:
    by_rule: dict[tuple[Severity, str], list[shapes.Finding]] = defaultdict(list)
    waived: Counter[tuple[str, str, str]] = Counter()
    for finding in report.findings:
        if waiver := finding["waiver"]:
            by = f"{waiver['by']}, {day(waiver['at'])}"
            waived[finding["rule"], by, clipped(waiver["reason"])] += finding["count"]
        else:
            by_rule[finding["severity"], finding["rule"]].append(finding)
    anchored = set()
    for (severity, rule), group in sorted(by_rule.items(), key=lambda item: place(*item[0])):
        count = counted(len(group), _noun(severity))
        if (runs := len({run for finding in group for run in finding["runs"]})) > len(group):
            count += f", about {counted(runs, 'run')}"
        details, title = _details(report, group), RULES[rule].title
        anchor = "" if rule in anchored else finding_anchor(rule)
        anchored.add(rule)
        yield FindingCard(severity, rule, count, details, group[0]["advice"], title, anchor)
    if waived:
        rows = [
            [rule_sentence(rule), str(count), by, reason]
            for (rule, by, reason), count in waived.items()
        ]
        grid = Grid(["what was found", "findings", "waived by", "reason"], rows, (0, 2, 3))
        yield Details(counted(waived.total(), "waived finding"), [grid])


def run_cards(of_run: Sequence[shapes.Finding]) -> Iterator[FindingCard]:
    """Yield a card for each finding on one run, for that run's own page."""
    anchored = set()
    for finding in of_run:
        rule, severity, advice, state = finding["rule"], finding["severity"], finding["advice"], ""
        if waiver := finding["waiver"]:
            advice = f"Waived by {waiver['by']} on {day(waiver['at'])}: {waiver['reason']}"
            severity, state = "info", f"a waived {_noun(severity)}"
        anchor = "" if rule in anchored else finding_anchor(rule)
        anchored.add(rule)
        details = [finding["detail"]]
        yield FindingCard(severity, rule, state, details, advice, RULES[rule].title, anchor)


def _noun(severity: Severity) -> str:
    return "note" if severity == "info" else severity


def _priority(report: ReportData, run: RunRecord, rule: str) -> tuple[float, ...]:
    """Return a sort key that puts the runs which matter most to a reviewer first.

    Alias holders come first, then the leader, then the rest in ranked order. Among a candidate's
    seeds, the run that the charts show comes first.
    """
    board, holds = report.board, run.id in report.now.alias_holders
    candidate = board and board.candidate_of.get(run.id)
    if not board or not candidate:
        return (not holds, True, float("inf"), -run.entry)
    shown = board.run_by_group if rule == "group-collapse" else board.typical_run
    return (
        not holds,
        candidate is not board.first,
        board.places[candidate],
        run.id != shown(candidate).id,
    )


def _details(report: ReportData, group: Sequence[shapes.Finding]) -> list[str]:
    """Return the lines of a rule's card. Each candidate gets one line for all its seeds."""
    lines = [finding["detail"] for finding in group if finding["run"] is None]
    of_runs = [finding for finding in group if finding["run"]]
    ranked = report.board.candidate_of if report.board else {}
    by_candidate: dict[Hashable, list[tuple[RunRecord, shapes.Finding]]] = defaultdict(list)
    of_runs.sort(
        key=lambda finding: _priority(report, report.runs[finding["run"] or ""], finding["rule"])
    )
    for finding in of_runs:
        run = report.runs[finding["run"] or ""]
        by_candidate[run.candidate, run.id in ranked].append((run, finding))
    seeds = list(by_candidate.values())
    for (run, first), *rest in seeds[:_MOST_DETAILS]:
        apart = " (not ranked here)" if ranked and run.id not in ranked else ""
        also = f" Also in {counted(len(rest), 'more run')} of this candidate." if rest else ""
        lines.append(f"{report.name_of(run)}, {run_name(run)}{apart}: {first['detail']}{also}")
    if others := [run for pairs in seeds[_MOST_DETAILS:] for run, _ in pairs]:
        models = listed(dict.fromkeys(run.model for run in others), _MOST_MODELS)
        lines.append(f"Also in {counted(len(others), 'more run')}, of {models}.")
    return lines
