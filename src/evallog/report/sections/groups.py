"""Where the mistakes fall by group. A candidate's warning, chart and table are of one run."""

import math
from collections.abc import Iterator, Sequence

from evallog.basics.blocks import Grid, Heading, Text
from evallog.basics.terms import Metric
from evallog.basics.values import defined
from evallog.basics.wording import amount, by_weight, counted, estimate, listed, quoted, rate
from evallog.comparison.details import group_row
from evallog.metrics.tally import Tally
from evallog.report import drawing as draw
from evallog.report.data import Featured, Leaderboard, run_name
from evallog.report.dots import MOST_IN_A_ROW, MOST_ROWS, Estimate, dots
from evallog.report.parts import Chart, Details, Figure, Part
from evallog.results.shapes import Collapse, GroupRow
from evallog.results.views.comparison import group_blocks

_RATES: tuple[Metric, ...] = ("recall", "precision")
_MOST_FURTHER = 2 * MOST_IN_A_ROW
_MOST_TOLD = 3


def groups(board: Leaderboard) -> Iterator[Part]:
    featured = [each.candidate for each in board.featured]
    collapsing = [each for each in board.by_priority if any(map(board.collapses, each.runs))]
    shown = [
        Featured(each, board.style_of(each), run)
        for each in dict.fromkeys([*featured, *collapsing])
        if (run := board.run_by_group(each)).groups
    ]
    columns = dict.fromkeys(column for each in shown for column in each.run.groups)
    for number, column in enumerate(columns, 1):
        yield Heading(f"By {column}")
        yield from _column(board, [e for e in shown if column in e.run.groups], column, number)
    if reversals := [b for b in group_blocks(board.comparison) if isinstance(b, Grid)]:
        means = Text(f"{board.metric_title}, as a mean over seeds.", "quiet")
        yield Details("Groups in which the order reverses", [*reversals, means])


def _column(
    board: Leaderboard, every: Sequence[Featured], column: str, number: int
) -> Iterator[Part]:
    """The first few candidates, and then those that collapse."""
    rest = {each.candidate: each for each in every[MOST_IN_A_ROW:]}
    further = [
        rest[each]
        for each in board.by_priority
        if each in rest
        and any(c["column"] == column for r in each.runs for c in board.collapses(r))
    ]
    drawn = [*every[:MOST_IN_A_ROW], *further[:_MOST_FURTHER]]
    for start in range(0, len(drawn), MOST_IN_A_ROW):
        shown = _told_apart(drawn[start : start + MOST_IN_A_ROW])
        yield from (text for each in shown for text in _warning(board, each, column))
        yield from _figure(board, shown, column, f"groups-{number}" + f"-{start}" * bool(start))
    if hidden := further[_MOST_FURTHER:]:
        more = counted(len(hidden), "more candidate")
        yield Text(
            f"Not shown: collapses in {more}. The command evallog audit lists them.", "quiet"
        )


def _told_apart(shown: Sequence[Featured]) -> list[Featured]:
    """Candidates without a style of their own are all grey, so each takes another symbol."""
    return [
        Featured(each.candidate, draw.OTHERS._replace(colour=draw.QUIET, symbol=symbol), each.run)
        if each.style is draw.OTHERS
        else each
        for each, symbol in zip(shown, ("circle-open", "square-open", "diamond-open"), strict=False)
    ]


def _warning(board: Leaderboard, each: Featured, column: str) -> Iterator[Text]:
    by_run = {
        run.id: found
        for run in each.candidate.runs
        if (found := [c for c in board.collapses(run) if c["column"] == column])
    }
    own, seeds = by_run.get(each.run.id, []), len(each.candidate.runs)
    if own:
        more = f"; and {len(own) - _MOST_TOLD} more" * (len(own) > _MOST_TOLD)
        often = f" It collapses by {column} in {len(by_run)} of {seeds} seeds." * (seeds > 1)
        told = "; ".join(map(_collapse_text, own[:_MOST_TOLD]))
        yield Text(f"{each.name} collapses in {each.run_name}: {told}{more}.{often}", "warning")
    named = {c["value"] for c in own}
    elsewhere = [
        f"{quoted(c['value'])} ({run_name(run)})"
        for run in each.candidate.runs
        for c in by_run.get(run.id, ())
        if c["value"] not in named
    ]
    if elsewhere:
        where = listed(dict.fromkeys(elsewhere), 4)
        yield Text(
            f"In seeds that are not drawn, {each.name} collapses where {column} is {where}.",
            "warning",
        )


def _collapse_text(found: Collapse) -> str:
    label = "" if found["label"] is None else f" of {quoted(found['label'])}"
    return (
        f"{found['metric']}{label} is {rate(found['rate'])} where {found['column']} is "
        f"{quoted(found['value'])}, against {rate(found['elsewhere'])} elsewhere"
    )


def _weakest(board: Leaderboard, shown: Sequence[Featured], column: str) -> list[str]:
    """Collapses first, since a tiny group can have the lowest recall by chance alone."""
    collapsed = {
        found["value"]
        for each in shown
        for found in [c for c in board.collapses(each.run) if c["column"] == column][:_MOST_TOLD]
    }
    lowest: dict[str, float] = {}
    for each in shown:
        for value, measurement in each.run.groups[column].items():
            tally = Tally.of(measurement, len(each.run.classes))
            recall = defined(tally.metric("recall", board.terms))
            lowest[value] = min(lowest.get(value, math.inf), math.inf if recall is None else recall)
    return sorted(lowest, key=lambda value: (value not in collapsed, lowest[value]))


def _figure(
    board: Leaderboard, shown: Sequence[Featured], column: str, name: str
) -> Iterator[Part]:
    every = _weakest(board, shown, column)
    values = every[:MOST_ROWS]
    labels = [value or "(empty)" for value in values]
    measured = {
        each: {v: group_row(each.run, board.terms, own[v]) for v in values if v in own}
        for each in shown
        for own in [each.run.groups[column]]
    }
    rates = [("" if board.binary else "macro ") + metric for metric in _RATES]
    charts = []
    for metric, title in zip(_RATES, rates, strict=True):
        estimates = {e: [_estimate(measured[e].get(v), metric) for v in values] for e in shown}
        charts.append(Chart(f"{name}-{metric}", title.capitalize(), dots(labels, estimates, title)))
    which = "every group" if values == every else f"{len(values)} of {counted(len(every), 'group')}"
    caption = f"One run of each candidate in {which}, weakest first, with 95% intervals."
    if not board.binary:
        caption += " These are averages over the classes, in which one class's collapse shows less."
    key = [(f"{each.name}, {each.run_name}", each.style._replace(dash="")) for each in shown]
    yield Figure(charts, key, caption + board.shown_note(shown))
    rows = [
        [
            label,
            each.name,
            # An average over the classes rests on all the rows, not on those of the rarest.
            amount(group["support"] if board.binary else group["rows"]),
            estimate(*_estimate(group, board.terms.metric)),
            *(rate(group["metrics"][metric]) for metric in _RATES),
        ]
        for value, label in zip(values, labels, strict=True)
        for each in shown
        if (group := measured[each].get(value))
    ]
    size = "positives" + by_weight(shown[0].run.weighted) if board.binary else "rows"
    header = [column, "candidate", size, board.metric, *rates]
    yield Details(f"The numbers for {which}", [Grid(header, rows, (0, 1))])


def _estimate(group: GroupRow | None, metric: Metric) -> Estimate:
    return (group["metrics"][metric], group["intervals"][metric]) if group else (None, None)
