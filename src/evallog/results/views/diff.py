"""Shows what changed from one run to another. Two values that differ never print alike."""

import math
from collections.abc import Iterator
from typing import Any

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.wording import UNDEFINED, amount, counted, metric_name, percent, rate, span
from evallog.results import Diff
from evallog.results.shapes import GroupChange
from evallog.results.views.phrases import SHORT_ID, distinct_numbers, distinct_settings, group_name

# A judgement of how many groups fit on a screen beside the rest of a diff.
_MOST_GROUPS = 20
_DIGESTS = ("artifact.sha256", "git.commit")
# A judgement: twelve digits are the length at which people quote a commit.
_SHORT_DIGEST = 12


def diff_blocks(diff: Diff) -> Iterator[Block]:
    yield Heading(f"From run {diff.a} to run {diff.b}")
    yield from diff_body(diff)


def diff_body(diff: Diff) -> Iterator[Block]:
    """Yield a diff without its heading: the changed settings, metrics, groups and rows."""
    ids = [diff.a[:SHORT_ID], diff.b[:SHORT_ID]]
    if diff.changed:
        rows = [[key, *_settings(key, *values)] for key, values in diff.changed.items()]
        yield Grid(["changed", *ids], rows, range(3))
    else:
        yield Text("No setting differs.")
    yield Grid(["", *ids, "change"], list(_figures(diff)))
    if diff.groups:
        rows = [_group_row(change) for change in diff.groups[:_MOST_GROUPS]]
        yield Grid(["group", "support", "F-beta", "precision", "recall"], rows)
    if len(diff.groups) > _MOST_GROUPS:
        yield Text(f"And {len(diff.groups) - _MOST_GROUPS:,} more; --json has them all.", "quiet")
    if moved := diff.rows:
        yield Text(
            f"On the same rows: {counted(moved['newly_caught'], 'positive')} newly caught and "
            f"{amount(moved['newly_missed'])} newly missed; "
            f"{counted(moved['new_false_alarms'], 'new false alarm')} and "
            f"{amount(moved['cleared_false_alarms'])} cleared. `errors --against` lists them.",
            "strong",
        )
    if rows := list(_paired_rows(diff)):
        yield Grid(["paired change", "", "95% interval", "beyond chance"], rows, (0, 3))
        yield Text("These allow for the luck of the rows; `compare` adds that of seeds.", "quiet")
    yield from (Text(note, "info") for note in diff.notes)


def _paired_rows(diff: Diff) -> Iterator[list[str]]:
    """Yield a table row for each metric's change on the same rows, with its interval."""
    for metric, change in (diff.differences or {}).items():
        if change and (ends := change["interval"]):
            name = "F-beta" if metric == "fbeta" else metric_name(metric, beta=1)
            low, high = ends
            clear = "yes" if low > 0 or high < 0 else "no"
            yield [name, _change(0.0, change["value"]), span(ends), clear]


def _settings(key: str, before: Any, after: Any) -> tuple[str, str]:
    """Format both values of a changed setting, shortening digests if they still differ then."""
    first, second = distinct_settings(before, after)
    if key in _DIGESTS and first[:_SHORT_DIGEST] != second[:_SHORT_DIGEST]:
        return first[:_SHORT_DIGEST], second[:_SHORT_DIGEST]
    return first, second


def _figures(diff: Diff) -> Iterator[list[str]]:
    """Yield a table row for each metric and each total, with its value in both runs."""
    for metric, (before, after) in diff.metrics.items():
        if before is not None or after is not None:
            name = "F-beta" if metric == "fbeta" else metric_name(metric, beta=1)
            yield [name, *distinct_numbers(before, after, rate), _change(before, after)]
    for total, (before, after) in diff.totals.items():
        second = before if _nearly_equal(before, after) else after
        if total == "prevalence":
            yield [total, *distinct_numbers(before, second, percent, "%"), ""]
        else:
            yield [total, *distinct_numbers(before, second, amount), ""]


def _change(before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return UNDEFINED
    return rate(after - before) if after < before else f"+{rate(after - before)}"


def _nearly_equal(first: float | None, second: float | None) -> bool:
    """Return whether two sums of weights differ only as sums taken in another order may."""
    return first is not None and second is not None and math.isclose(first, second)


def _group_row(change: GroupChange) -> list[str]:
    before, after = change["support"]
    support = " → ".join(distinct_numbers(before, after, amount))
    return [
        f"{change['column']} = {group_name(change['value'])}",
        amount(before) if before == after or _nearly_equal(before, after) else support,
        *(
            " → ".join(distinct_numbers(first, second, rate))
            for first, second in change["metrics"].values()
        ),
    ]
