"""The report's section on groups: where each candidate's mistakes fall, and where it collapses.

A candidate's warning, chart and table all describe the same run.
"""

import math
from collections.abc import Iterator, Sequence

from evallog.basics.blocks import Grid, Heading, Text
from evallog.basics.terms import Metric
from evallog.basics.values import defined
from evallog.basics.wording import amount, by_weight, counted, estimate, listed, quoted, rate
from evallog.comparison.group_rows import group_row
from evallog.metrics.tally import Tally
from evallog.report import drawing as draw
from evallog.report.dots import MOST_IN_A_ROW, MOST_ROWS, RateWithInterval, dots
from evallog.report.leaderboard import Featured, Leaderboard, run_name
from evallog.report.parts import Chart, Details, Figure, Part
from evallog.results.shapes import Collapse, GroupRow
from evallog.results.views.comparison import reversals_grid
from evallog.results.views.phrases import FEW_NAMES, group_name

_RATES: tuple[Metric, ...] = ("recall", "precision")
# Judgements: two more charts may show candidates that collapse, and a warning describes three
# collapses before it only counts the rest.
_MOST_FURTHER = 2 * MOST_IN_A_ROW
_MOST_DESCRIBED = 3


def groups(board: Leaderboard) -> Iterator[Part]:
    charted = [featured.candidate for featured in board.featured]
    collapsing = [
        candidate for candidate in board.by_priority if any(map(board.collapses, candidate.runs))
    ]
    shown = [
        Featured(candidate, board.style_of(candidate), run)
        for candidate in dict.fromkeys([*charted, *collapsing])
        if (run := board.run_by_group(candidate)).groups
    ]
    columns = dict.fromkeys(column for featured in shown for column in featured.run.groups)
    for number, column in enumerate(columns, 1):
        yield Heading(f"By {column}")
        yield from _column(
            board, [featured for featured in shown if column in featured.run.groups], column, number
        )
    if reversals := board.comparison.reversals:
        means = Text(f"{board.metric_title}, as a mean over seeds.", "quiet")
        yield Details("Groups in which the order reverses", [reversals_grid(reversals), means])


def _column(
    board: Leaderboard, with_column: Sequence[Featured], column: str, number: int
) -> Iterator[Part]:
    """Yield the charts for one group column: the top few candidates, then any that collapse."""
    rest = {featured.candidate: featured for featured in with_column[MOST_IN_A_ROW:]}
    further = [
        rest[candidate]
        for candidate in board.by_priority
        if candidate in rest
        and any(
            collapse["column"] == column
            for run in candidate.runs
            for collapse in board.collapses(run)
        )
    ]
    drawn = [*with_column[:MOST_IN_A_ROW], *further[:_MOST_FURTHER]]
    for start in range(0, len(drawn), MOST_IN_A_ROW):
        shown = _told_apart(drawn[start : start + MOST_IN_A_ROW])
        yield from (text for featured in shown for text in _warning(board, featured, column))
        name = f"groups-{number}-{start}" if start else f"groups-{number}"
        yield from _figure(board, shown, column, name)
    if hidden := further[_MOST_FURTHER:]:
        more = counted(len(hidden), "more candidate")
        yield Text(
            f"Not shown: collapses in {more}. The command evallog audit lists them.", "quiet"
        )


def _told_apart(shown: Sequence[Featured]) -> list[Featured]:
    """Give each candidate that has no colour of its own a different grey symbol."""
    return [
        Featured(
            featured.candidate, draw.OTHERS._replace(colour=draw.QUIET, symbol=symbol), featured.run
        )
        if featured.style is draw.OTHERS
        else featured
        for featured, symbol in zip(
            shown, ("circle-open", "square-open", "diamond-open"), strict=False
        )
    ]


def _warning(board: Leaderboard, featured: Featured, column: str) -> Iterator[Text]:
    """Yield warnings about the groups of one column in which a candidate's rates collapse."""
    by_run = {
        run.id: found
        for run in featured.candidate.runs
        if (
            found := [collapse for collapse in board.collapses(run) if collapse["column"] == column]
        )
    }
    in_shown_run, seeds = by_run.get(featured.run.id, []), len(featured.candidate.runs)
    if in_shown_run:
        more = (
            f"; and {len(in_shown_run) - _MOST_DESCRIBED} more"
            if len(in_shown_run) > _MOST_DESCRIBED
            else ""
        )
        often = f" It collapses by {column} in {len(by_run)} of {seeds} seeds." if seeds > 1 else ""
        described = "; ".join(map(_collapse_text, in_shown_run[:_MOST_DESCRIBED]))
        yield Text(
            f"{featured.name} collapses in {featured.run_name}: {described}{more}.{often}",
            "warning",
        )
    named = {collapse["value"] for collapse in in_shown_run}
    elsewhere = [
        f"{quoted(collapse['value'])} ({run_name(run)})"
        for run in featured.candidate.runs
        for collapse in by_run.get(run.id, ())
        if collapse["value"] not in named
    ]
    if elsewhere:
        where = listed(dict.fromkeys(elsewhere), FEW_NAMES)
        yield Text(
            f"In seeds that are not drawn, {featured.name} collapses where {column} is {where}.",
            "warning",
        )


def _collapse_text(found: Collapse) -> str:
    label = "" if found["label"] is None else f" of {quoted(found['label'])}"
    return (
        f"{found['metric']}{label} is {rate(found['rate'])} where {found['column']} is "
        f"{quoted(found['value'])}, against {rate(found['elsewhere'])} elsewhere"
    )


def _weakest(board: Leaderboard, shown: Sequence[Featured], column: str) -> list[str]:
    """Return the groups of one column, weakest first.

    Groups with a collapse come before all others, since a tiny group can have the lowest recall by
    chance alone.
    """
    collapsed = {
        found["value"]
        for featured in shown
        for found in [
            collapse for collapse in board.collapses(featured.run) if collapse["column"] == column
        ][:_MOST_DESCRIBED]
    }
    lowest: dict[str, float] = {}
    for featured in shown:
        for value, measurement in featured.run.groups[column].items():
            tally = Tally.of(measurement, len(featured.run.classes))
            recall = defined(tally.metric("recall", board.terms))
            lowest[value] = min(lowest.get(value, math.inf), math.inf if recall is None else recall)
    return sorted(lowest, key=lambda value: (value not in collapsed, lowest[value]))


def _figure(
    board: Leaderboard, shown: Sequence[Featured], column: str, name: str
) -> Iterator[Part]:
    """Yield charts of recall and precision in the weakest groups of one column, and their table."""
    all_groups = _weakest(board, shown, column)
    values = all_groups[:MOST_ROWS]
    labels = [group_name(value) for value in values]
    measured = {
        featured: {
            value: group_row(featured.run, board.terms, featured.run.groups[column][value])
            for value in values
            if value in featured.run.groups[column]
        }
        for featured in shown
    }
    rates = [("" if board.binary else "macro ") + metric for metric in _RATES]
    charts = []
    for metric, title in zip(_RATES, rates, strict=True):
        estimates = {
            featured: [_estimate(measured[featured].get(value), metric) for value in values]
            for featured in shown
        }
        charts.append(Chart(f"{name}-{metric}", title.capitalize(), dots(labels, estimates, title)))
    which = (
        "every group"
        if values == all_groups
        else f"{len(values)} of {counted(len(all_groups), 'group')}"
    )
    caption = f"One run of each candidate in {which}, weakest first, with 95% intervals."
    if board.terms.multi_label:
        caption += " These are averages over the labels that have positives in each group."
    elif not board.binary:
        caption += " These are averages over the classes, in which one class's collapse shows less."
    key = [
        (f"{featured.name}, {featured.run_name}", featured.style._replace(dash=""))
        for featured in shown
    ]
    yield Figure(charts, key, caption + board.shown_note(shown))
    rows = [
        [
            label,
            featured.name,
            # An average over the classes rests on all the rows, not on those of the rarest.
            amount(group["support"] if board.binary else group["rows"]),
            estimate(*_estimate(group, board.terms.metric)),
            *(estimate(*_estimate(group, metric)) for metric in _RATES),
        ]
        for value, label in zip(values, labels, strict=True)
        for featured in shown
        if (group := measured[featured].get(value))
    ]
    size = "positives" + by_weight(shown[0].run.weighted) if board.binary else "rows"
    header = [column, "candidate", size, board.metric, *rates]
    yield Details(f"The numbers for {which}", [Grid(header, rows, (0, 1))])


def _estimate(group: GroupRow | None, metric: Metric) -> RateWithInterval:
    return (group["metrics"][metric], group["intervals"][metric]) if group else (None, None)
