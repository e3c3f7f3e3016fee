"""Shows what changed from one run to another. Two values that differ never print alike."""

import math
from collections.abc import Collection, Iterator
from typing import Any

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.summary import TALL_SCREEN_LINES, Detail, Need, Summary
from evallog.basics.wording import UNDEFINED, amount, counted, metric_name, percent, rate, span
from evallog.results import Diff
from evallog.results.shapes import GroupChange, LabelChange
from evallog.results.views.phrases import SHORT_ID, distinct_numbers, distinct_settings, group_name

# Judgements of how many groups are read in the whole diff, and groups or labels in its summary.
_MOST_GROUPS, _GROUPS_IN_SUMMARY = 20, 4
_MAIN_FIGURES = (
    "fbeta",
    "precision",
    "recall",
    "savings",
    "expected_cost",
    "support",
    "prevalence",
    "alerts",
)
_DIGESTS = ("artifact.sha256", "git.commit")
# A judgement: twelve digits are the length at which people quote a commit.
_SHORT_DIGEST = 12


def diff_blocks(diff: Diff) -> Iterator[Block]:
    yield _heading(diff)
    yield from diff_body(diff)


def diff_body(diff: Diff) -> Iterator[Block]:
    """Yield a diff without its heading: what changed on the same rows, and then the details."""
    yield from _on_the_same_rows(diff)
    yield from (Text(note, "info") for note in diff.notes)
    yield _figures_grid(diff, [*diff.metrics, *diff.totals])
    yield _settings_block(diff)
    for grid in _grids_by_part(diff).values():
        if grid.sortable:
            yield grid
            continue
        yield grid._replace(rows=grid.rows[:_MOST_GROUPS])
        if len(grid.rows) > _MOST_GROUPS:
            yield Text(f"And {len(grid.rows) - _MOST_GROUPS:,} more; --json has them all.", "quiet")


def diff_summary(diff: Diff) -> Summary:
    """Return the summary of a diff: the main figures, and the first settings and groups."""
    others = [name for name in [*diff.metrics, *diff.totals] if name not in _MAIN_FIGURES]
    parts: list[Block | Detail] = [
        _heading(diff),
        *_on_the_same_rows(diff),
        *(Text(note, "info") for note in diff.notes),
        _figures_grid(diff, _MAIN_FIGURES),
        Detail("other scores", Need.ONLY_IN_FULL, [_figures_grid(diff, others)]),
        Detail("settings", Need.HIGH, [_settings_block(diff)], least=1),
    ]
    for name, grid in _grids_by_part(diff).items():
        parts.append(Detail(name, Need.MEDIUM, [grid], most=_GROUPS_IN_SUMMARY))
    return Summary(parts, TALL_SCREEN_LINES)


def _heading(diff: Diff) -> Heading:
    return Heading(f"From run {diff.a} to run {diff.b}")


def _on_the_same_rows(diff: Diff) -> Iterator[Block]:
    """Yield how many rows changed sides, and whether the scores changed by more than chance."""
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


def _figures_grid(diff: Diff, names: Collection[str]) -> Grid:
    header = ["", diff.a[:SHORT_ID], diff.b[:SHORT_ID], "change"]
    return Grid(header, [row for name, row in _figures(diff) if name in names])


def _settings_block(diff: Diff) -> Block:
    if not diff.changed:
        return Text("No setting differs.")
    rows = [[key, *_settings(key, *values)] for key, values in diff.changed.items()]
    # Each label's threshold is a setting, and on a page only a sortable table scrolls.
    header = ["changed", diff.a[:SHORT_ID], diff.b[:SHORT_ID]]
    return Grid(header, rows, range(3), sortable=bool(diff.by_label))


def _grids_by_part(diff: Diff) -> dict[str, Grid]:
    """Return a table of how the labels changed and one of how the groups did, if there are any."""
    rows = {
        "label": [_part_row(change["label"], change) for change in diff.by_label or ()],
        "group": [
            _part_row(f"{change['column']} = {group_name(change['value'])}", change)
            for change in diff.groups
        ],
    }
    columns = ["support", "F-beta", "precision", "recall"]
    return {
        f"{kind}s": Grid([kind, *columns], own, sortable=kind == "label")
        for kind, own in rows.items()
        if own
    }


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


def _figures(diff: Diff) -> Iterator[tuple[str, list[str]]]:
    """Yield the key and the table row of each metric and total, with its value in both runs."""
    for metric, (before, after) in diff.metrics.items():
        if before is not None or after is not None:
            name = "F-beta" if metric == "fbeta" else metric_name(metric, beta=1)
            yield metric, [name, *distinct_numbers(before, after, rate), _change(before, after)]
    for total, (before, after) in diff.totals.items():
        second = before if _nearly_equal(before, after) else after
        if total == "prevalence":
            yield total, [total, *distinct_numbers(before, second, percent, "%"), ""]
        else:
            yield total, [total, *distinct_numbers(before, second, amount), ""]


def _change(before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return UNDEFINED
    return rate(after - before) if after < before else f"+{rate(after - before)}"


def _nearly_equal(first: float | None, second: float | None) -> bool:
    """Return whether two sums of weights differ only as sums taken in another order may."""
    return first is not None and second is not None and math.isclose(first, second)


def _part_row(name: str, change: GroupChange | LabelChange) -> list[str]:
    before, after = change["support"]
    support = " → ".join(distinct_numbers(before, after, amount))
    return [
        name,
        amount(before) if before == after or _nearly_equal(before, after) else support,
        *(
            " → ".join(distinct_numbers(first, second, rate))
            for first, second in change["metrics"].values()
        ),
    ]
