"""The audit's findings: a card for each rule, with its count."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from evallog.audit.rules import place
from evallog.basics.blocks import Grid
from evallog.basics.terms import Severity
from evallog.basics.wording import counted, listed
from evallog.entries.events import RunRecord
from evallog.report.data import ReportData, run_name
from evallog.report.drawing import clipped
from evallog.report.parts import Details, Finding, Part
from evallog.results import shapes

_MOST_DETAILS = 4


def findings(report: ReportData) -> Iterator[Part]:
    alike: dict[tuple[Severity, str], list[shapes.Finding]] = defaultdict(list)
    waived: Counter[tuple[str, str, str]] = Counter()
    for each in report.findings:
        if waiver := each["waiver"]:
            by = f"{waiver['by']}, {waiver['at'][:10]}"
            waived[each["rule"], by, clipped(waiver["reason"], 1000)] += each["count"]
        else:
            alike[each["severity"], each["rule"]].append(each)
    for (severity, rule), group in sorted(alike.items(), key=lambda item: place(*item[0])):
        count = counted(len(group), "note" if severity == "info" else severity)
        if (runs := len({run for each in group for run in each["runs"]})) > len(group):
            count += f", about {counted(runs, 'run')}"
        yield Finding(severity, rule, count, _details(report, group), group[0]["advice"])
    if waived:
        rows = [[rule, str(count), by, reason] for (rule, by, reason), count in waived.items()]
        grid = Grid(["rule", "findings", "waived by", "reason"], rows, (0, 2, 3))
        yield Details(counted(waived.total(), "waived finding"), [grid])


def _priority(report: ReportData, run: RunRecord, rule: str) -> tuple[float, ...]:
    """The champion, the leader, then down the ranking; of seeds, the one that the charts show."""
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
    """Seeds mostly repeat each other, so one finding speaks for each candidate."""
    lines = [each["detail"] for each in group if each["run"] is None]
    of_runs = [(report.runs[each["run"]], each) for each in group if each["run"]]
    ranked = report.board.candidate_of if report.board else {}
    by_candidate: dict[Hashable, list[tuple[RunRecord, shapes.Finding]]] = defaultdict(list)
    for run, each in sorted(of_runs, key=lambda pair: _priority(report, pair[0], pair[1]["rule"])):
        by_candidate[run.candidate, run.id in ranked].append((run, each))
    seeds = list(by_candidate.values())
    for (run, first), *rest in seeds[:_MOST_DETAILS]:
        apart = " (not ranked here)" * bool(ranked and run.id not in ranked)
        also = f" Also in {counted(len(rest), 'more run')} of this candidate." if rest else ""
        lines.append(f"{report.name_of(run)}, {run_name(run)}{apart}: {first['detail']}{also}")
    if others := [run for each in seeds[_MOST_DETAILS:] for run, _ in each]:
        models = listed(dict.fromkeys(run.model for run in others), 6)
        lines.append(f"Also in {counted(len(others), 'more run')}, of {models}.")
    return lines
