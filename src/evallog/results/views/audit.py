"""Shows an audit and its findings: as paragraphs in a terminal, and as a table in a notebook."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from evallog.basics.blocks import Block, Grid, Text
from evallog.basics.summary import SCREEN_LINES, TALL_SCREEN_LINES, Detail, Need, Summary
from evallog.basics.wording import counted, listed
from evallog.results import Audit
from evallog.results.shapes import Finding

# Judgements of what is still read: findings in full for one rule, further runs by their ids, and
# rows of a notebook's table.
_MOST_IN_FULL, _MOST_IDS, _MOST_ROWS = 3, 6, 100
# The kinds in which findings are counted, the gravest first, each with its plural.
_KINDS = {"error": "errors", "warning": "warnings", "info": "info", "waived": "waived"}


def audit_blocks(audit: Audit) -> Iterator[Block]:
    yield _outcome(audit)
    yield from findings_blocks(audit.findings)


def audit_summary(audit: Audit) -> Summary:
    """Return the summary of an audit: its outcome, every error, and a line for each other rule."""
    whole = _gravest_first(findings_blocks(audit.findings))
    brief = _gravest_first(findings_blocks(audit.findings, most_in_full=1))
    parts: list[Block | Detail] = [_outcome(audit)]
    rest = "the rest of the findings"
    for paragraph, short in zip(whole, brief, strict=True):
        if paragraph.tone == "error":
            parts.append(paragraph)
            continue
        need = Need.WARNING if paragraph.tone == "warning" else Need.LOW
        parts.append(Detail(rest, need, [short], least=1, group="rules"))
        if short != paragraph:
            parts.append(Detail(rest, Need.ONLY_IN_FULL, [paragraph]))
    return Summary(parts, TALL_SCREEN_LINES)


def _gravest_first(paragraphs: Iterable[Text]) -> list[Text]:
    return sorted(paragraphs, key=lambda paragraph: list(_KINDS).index(paragraph.tone))


def findings_blocks(
    findings: Sequence[Finding], *, name_runs: bool = True, most_in_full: int = _MOST_IN_FULL
) -> Iterator[Text]:
    """Yield one paragraph for each audit rule, with its findings and then its advice."""
    by_rule: dict[tuple[str, str, str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        key = finding["experiment"], finding["severity"], finding["rule"], _waiver_text(finding)
        by_rule[key].append(finding)
    several_experiments = len({finding["experiment"] for finding in findings}) > 1
    for (experiment, severity, rule, waiver), group in by_rule.items():
        title = f"{severity}: {rule}"
        if several_experiments:
            title += f" in {experiment}"
        lines = [f"{title} (waived)" if waiver else title]
        for finding in group[:most_in_full]:
            run = f"{finding['model']} {finding['run']}: " if finding["run"] and name_runs else ""
            lines.append(f"  {run}{finding['detail']}")
        if rest := group[most_in_full:]:
            run_ids = listed((finding["run"] or "" for finding in rest), _MOST_IDS)
            runs = "run" if len(rest) == 1 else "the runs"
            lines.append(f"  The same audit rule also applies to {runs} {run_ids}.")
        lines.append(f"  {waiver or group[0]['advice']}")
        yield Text("\n".join(lines), "info" if waiver else severity)


def findings_details(findings: Sequence[Finding], *, name_runs: bool = True) -> list[Detail]:
    """Return findings for a summary: a count that is always shown, then each rule's paragraph."""
    if not findings:
        return []
    rules_by_kind: dict[str, list[str]] = {kind: [] for kind in _KINDS}
    for finding in findings:
        rule = finding["rule"]
        if (rule, finding["severity"]) == ("floor-missed", "info"):
            # The rule's name alone would contradict the line that says that the floors are met.
            rule += ": met, but not surely"
        rules_by_kind["waived" if finding["waived"] else finding["severity"]].append(rule)
    present = {kind: rules for kind, rules in rules_by_kind.items() if rules}
    counts = [
        f"{counted(len(rules), kind, _KINDS[kind])} ({', '.join(dict.fromkeys(rules))})"
        for kind, rules in present.items()
    ]
    count = Text(f"Findings: {'; '.join(counts)}.", next(iter(present)))
    always = Detail("findings", Need.ANSWER, [count], least=SCREEN_LINES, group="findings")
    return [always, *_rule_details(findings, name_runs)]


def _rule_details(findings: Sequence[Finding], name_runs: bool) -> Iterator[Detail]:
    """Yield the paragraph of each rule, the gravest first. Info gets room last."""
    paragraphs = findings_blocks(findings, name_runs=name_runs)
    for position, paragraph in enumerate(_gravest_first(paragraphs)):
        need = Need.WARNING if position == 0 or paragraph.tone == "error" else Need.MEDIUM
        if paragraph.tone == "info":
            need = Need.LOW
        yield Detail("findings", need, [paragraph], group="findings")


def audit_table_blocks(audit: Audit) -> Iterator[Block]:
    """Yield an audit as a table with a row for each finding, for a notebook's wider page."""
    yield _outcome(audit)
    findings = sorted(audit.findings, key=lambda finding: finding["waived"])
    several_experiments = len({finding["experiment"] for finding in findings}) > 1
    rows = [_table_row(finding, several_experiments) for finding in findings[:_MOST_ROWS]]
    if rows:
        header = ["severity", "rule", "about", "finding", "what to do"]
        yield Grid(header, rows, range(len(header)))
    if hidden := len(findings) - len(rows):
        yield Text(f"And {hidden:,} more; to_frame() has them all.", "quiet")


def _table_row(finding: Finding, name_experiment: bool) -> list[str]:
    about = []
    if name_experiment or not finding["run"]:
        about.append(finding["experiment"])
    if finding["run"]:
        about.append(f"{finding['model']} {finding['run']}")
    waiver = _waiver_text(finding)
    return [
        f"{finding['severity']} (waived)" if waiver else finding["severity"],
        finding["rule"],
        ": ".join(about),
        finding["detail"],
        waiver or finding["advice"],
    ]


def _waiver_text(finding: Finding) -> str:
    waiver = finding["waiver"]
    return f"Waived by {waiver['by']}: {waiver['reason']}" if waiver else ""


def _outcome(audit: Audit) -> Text:
    """Say whether the audit passes, and count its findings by severity."""
    counts = audit.counts
    tallies = [
        counted(counts["error"], "error"),
        counted(counts["warning"], "warning"),
        f"{counts['info']} info",
    ]
    if counts["waived"]:
        tallies.append(f"{counts['waived']} waived")
    text = f"The audit {'passes' if audit.ok else 'fails'}: {', '.join(tallies)}."
    if audit.blind_runs:
        text += f" {counted(len(audit.blind_runs), 'run is', 'runs are')} blind."
    return Text(text, "strong")
