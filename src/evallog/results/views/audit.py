"""An audit as a table, for a notebook, which has the width that a terminal lacks."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Grid, Text
from evallog.results import Audit
from evallog.results.shapes import Finding
from evallog.results.views.tables import audit_outcome

_MOST_FINDINGS = 100


def audit_table_blocks(audit: Audit) -> Iterator[Block]:
    findings = sorted(audit.findings, key=lambda each: each["waived"])
    several = len({each["experiment"] for each in findings}) > 1
    rows = [_row(each, several) for each in findings[:_MOST_FINDINGS]]
    if rows:
        yield Grid(["severity", "rule", "about", "finding", "what to do"], rows, range(5))
    if more := len(findings) - len(rows):
        yield Text(f"And {more:,} more; to_frame() has them all.", "quiet")
    yield audit_outcome(audit)


def _row(finding: Finding, several: bool) -> list[str]:
    waiver, run = finding["waiver"], finding["run"]
    about = [finding["experiment"]] * (several or not run)
    about += [f"{finding['model']} {run}"] * bool(run)
    return [
        finding["severity"] + " (waived)" * bool(waiver),
        finding["rule"],
        ": ".join(about),
        finding["detail"],
        f"Waived by {waiver['by']}: {waiver['reason']}" if waiver else finding["advice"],
    ]
