"""How the ranking moves with β."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from evallog.basics.blocks import Grid, Text
from evallog.basics.values import Json
from evallog.basics.wording import counted, listed, rate
from evallog.comparison.betas import fbeta_curve
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats
from evallog.report import drawing as draw
from evallog.report.data import Leaderboard
from evallog.report.parts import Chart, Details, Figure, Part, Style
from evallog.results.shapes import ModelRow
from evallog.results.views.comparison import beside_grid

_MOST_LISTED = 12
_MOST_LINES = 60
# Crossovers further out than this would squeeze the part of the chart that matters.
_WIDEST_BETAS = (0.1, 10.0)
# For the two rivals that the sentence on β may name, where they have no style of their own.
_RIVALS = (Style(draw.QUIET, "12px,3px,2px,3px,2px,3px"), Style(draw.QUIET, "1px,2px"))
_CROSSOVER = Style(draw.INK, symbol="circle-open")


def betas(board: Leaderboard) -> Iterator[Part]:
    featured, beta = board.featured, board.terms.beta
    if all(each.candidate.metric("fbeta") is None for each in featured):
        return
    nearest = _nearest_crossovers(board)
    unstyled = dict.fromkeys(each for _, each in nearest if board.style_of(each) is draw.OTHERS)
    rivals = dict(zip(unstyled, _RIVALS, strict=False))
    by_name = {each.name: each for each in (*(f.candidate for f in featured), *rivals)}
    crossovers = [
        (pair["crossover_beta"], pair["a"], pair["b"])
        for pair in board.comparison.pairs
        if pair["crossover_beta"] is not None and pair["a"] in by_name and pair["b"] in by_name
    ]
    if len(board.rows) > 1:
        yield Text(_crossover_sentence(board, nearest))
    # Those that the sentence names come first, and so get their labels.
    named = {place for place, _ in nearest}
    near = sorted((p for p in crossovers if _on_chart(p[0])), key=lambda p: p[0] not in named)
    marked = [0.4, 4, beta, *(place for place, _, _ in near)]
    grid = np.geomspace(min(marked) / 1.6, max(marked) * 1.6, 61)
    others = [each for each in board.top(_MOST_LINES) if each.name not in by_name]
    data = [_beta_line(each, grid, draw.OTHERS, 0.7) for each in others]
    data += [_beta_line(each, grid, style, 2.2) for each, style in rivals.items()]
    for each in reversed(featured):
        value = each.candidate.metric("fbeta")
        data.append(_beta_line(each.candidate, grid, each.style, 2.2))
        data.append(draw.marks([beta], [value], each.style, [draw.hover(each.name, rate(value))]))
    data.append(_crossover_marks(near, by_name))
    ticks = {each: f"{each:g}" for each in (0.1, 0.25, 0.5, 1, 2, 4, 10)}
    title = "← precision counts more · β · recall counts more →"
    x = draw.log_axis(title, grid[0], grid[-1], ticks)
    drawn = draw.figure(data, x, draw.axis("F-beta"), 360)
    draw.add_rule(drawn, "x", beta, f"plan: β = {beta:g}")
    key = board.key + [(each.name, style) for each, style in rivals.items()]
    key += [(counted(len(others), "other"), draw.OTHERS._replace(symbol=""))] * bool(others)
    key += [("crossover", _CROSSOVER)] * bool(near)
    caption = "Each run keeps its own threshold; only β moves. Lines are means over seeds."
    caption += board.shown_note([*featured, *rivals, *others])
    yield Figure([Chart("beta", "F-beta against β", drawn)], key, caption)
    tabled = {*board.top(_MOST_LISTED), *rivals}
    rows = [row for each, row in board.rows.items() if each in tabled]
    yield Details(board.titled("F-beta in numbers", rows), [_beside(board, rows)])


def _beside(board: Leaderboard, rows: list[ModelRow]) -> Grid:
    grid = beside_grid(rows)
    if board.binary:
        return grid
    # The alerts are those of one class, and have no place among averages.
    kept = [at for at, name in enumerate(grid.header) if name != "alerts"]
    header = [grid.header[0], *(f"macro {grid.header[at]}" for at in kept[1:])]
    return Grid(header, [[row[at] for at in kept] for row in grid.rows])


def _on_chart(beta: float) -> bool:
    return _WIDEST_BETAS[0] <= beta <= _WIDEST_BETAS[1]


def _beta_line(candidate: Candidate, grid: Floats, style: Style, width: float) -> Json:
    tip = draw.hover(candidate.name) + "<br>%{y:.3f} at β %{x:.2f}"
    return draw.line(grid, fbeta_curve(candidate, grid), style, tip, width)


def _crossover_marks(found: list[tuple[float, str, str]], by_name: dict[str, Candidate]) -> Json:
    places = [place for place, _, _ in found]
    heights = [fbeta_curve(by_name[a], [place])[0] for place, a, _ in found]
    tips = [draw.hover(a, b, f"swap at β {place:.3f}") for place, a, b in found]
    trace = draw.marks(places, heights, _CROSSOVER, tips, 10)
    labels = [""] * len(places)
    for at, place in enumerate(places):
        # Pairs come best first, and a label that would run into an earlier one is left to hover.
        labelled = compress(places, labels)
        if not any(1 / 1.5 < place / other < 1.5 for other in labelled):
            labels[at] = f"{place:.2f}"
    return trace | {"mode": "markers+text", "text": labels, "textposition": "top center"}


def _nearest_crossovers(board: Leaderboard) -> list[tuple[float, Candidate]]:
    """The nearest β on each side of the plan's at which the leader changes places with another."""
    first, beta = board.first.name, board.terms.beta
    by_name = {each.name: each for each in board.rows}
    crossovers = sorted(
        (pair["crossover_beta"], pair["b"] if pair["a"] == first else pair["a"])
        for pair in board.comparison.pairs
        if pair["crossover_beta"] is not None and first in (pair["a"], pair["b"])
    )
    nearest = [each for each in crossovers if each[0] < beta][-1:]
    nearest += [each for each in crossovers if each[0] >= beta][:1]
    return [(place, by_name[name]) for place, name in nearest]


def _crossover_sentence(board: Leaderboard, nearest: Sequence[tuple[float, Candidate]]) -> str:
    first, beta = board.first.name, board.terms.beta
    if not nearest:
        return f"By F-beta, {first} keeps its place at every β."
    rivals = listed(
        f"with {each.name}{' (which misses a floor)' * bool(each.missed_floors)} at "
        f"β = {place:.3g}{'' if _on_chart(place) else ' (beyond the chart)'}"
        for place, each in nearest
    )
    return f"The order depends on β: {first} changes places {rivals}. The plan has β = {beta:g}."
