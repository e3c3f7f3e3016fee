"""The report's section on how the ranking would change with another β."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from evallog.basics.blocks import Text
from evallog.basics.terms import MONEY_METRICS
from evallog.basics.values import Json
from evallog.basics.wording import counted, listed, rate
from evallog.comparison.betas import fbeta_curve
from evallog.comparison.candidates import Candidate
from evallog.datasets.predictions import Floats
from evallog.report import drawing as draw
from evallog.report.leaderboard import Leaderboard
from evallog.report.parts import Chart, Details, Figure, Part, Style
from evallog.results.views.comparison import rates_grid

# Judgements of how many candidates the table lists, and how many lines the chart can bear.
_MOST_LISTED, _MOST_LINES = 12, 60
# A judgement from screenshots: the labels of two βs overlap if their ratio is less than this.
_LABEL_GAP = 1.5
# Crossovers further out than this would squeeze the part of the chart that matters.
_WIDEST_BETAS = (0.1, 10.0)
# Styles for the two rivals that the opening sentence may name, if they are not featured.
_RIVALS = (Style(draw.QUIET, "12px,3px,2px,3px,2px,3px"), Style(draw.QUIET, "1px,2px"))
_CROSSOVER = Style(draw.INK, symbol="circle-open")


class _Crossover(NamedTuple):
    """A β at which two candidates, given by their names, have the same F-beta."""

    beta: float
    first: str
    second: str


def betas(board: Leaderboard) -> Iterator[Part]:
    """Yield a chart of each candidate's F-beta against β, marking where two candidates swap."""
    featured, beta = board.featured, board.terms.beta
    if all(shown.candidate.metric("fbeta") is None for shown in featured):
        return
    nearest = _nearest_crossovers(board)
    unstyled = dict.fromkeys(
        candidate for _, candidate in nearest if board.style_of(candidate) is draw.OTHERS
    )
    rivals = dict(zip(unstyled, _RIVALS, strict=False))
    by_name = {
        candidate.name: candidate
        for candidate in (*(shown.candidate for shown in featured), *rivals)
    }
    crossovers = [
        _Crossover(pair["crossover_beta"], pair["a"], pair["b"])
        for pair in board.comparison.pairs
        if pair["crossover_beta"] is not None and pair["a"] in by_name and pair["b"] in by_name
    ]
    if len(board.rows) > 1:
        yield Text(_crossover_sentence(board, nearest))
    # The crossovers that the opening sentence names come first, so that they get labels.
    named = {place for place, _ in nearest}
    near = [crossover for crossover in crossovers if _on_chart(crossover.beta)]
    near.sort(key=lambda crossover: crossover.beta not in named)
    marked = [0.4, 4, beta, *(place for place, _, _ in near)]
    grid = np.geomspace(min(marked) / 1.6, max(marked) * 1.6, 61)
    others = [candidate for candidate in board.top(_MOST_LINES) if candidate.name not in by_name]
    data = [_beta_line(candidate, grid, draw.OTHERS, 0.7) for candidate in others]
    data += [_beta_line(candidate, grid, style, 2.2) for candidate, style in rivals.items()]
    for shown in reversed(featured):
        (value,) = fbeta_curve(shown.candidate, [beta])
        data.append(_beta_line(shown.candidate, grid, shown.style, 2.2))
        data.append(draw.marks([beta], [value], shown.style, [draw.hover(shown.name, rate(value))]))
    data.append(_crossover_marks(near, by_name))
    ticks = {tick: f"{tick:g}" for tick in (0.1, 0.25, 0.5, 1, 2, 4, 10)}
    title = "← favours precision · β · favours recall →"
    x = draw.log_axis(title, grid[0], grid[-1], ticks)
    drawn = draw.figure(data, x, draw.axis("F-beta"), 360)
    draw.add_rule(drawn, "x", beta, f"plan: β = {beta:g}")
    key = board.key + [(candidate.name, style) for candidate, style in rivals.items()]
    if others:
        key.append((counted(len(others), "other"), draw.OTHERS._replace(symbol="")))
    if near:
        key.append(("crossover", _CROSSOVER))
    caption = "Each run keeps its own threshold; only β moves. Lines are means over seeds."
    if board.terms.own_betas:
        caption += " Here every label takes the same β, also those that have their own in the plan."
    caption += board.shown_note([*featured, *rivals, *others])
    yield Figure([Chart("beta", "F-beta against β", drawn)], key, caption)
    tabled = {*board.top(_MOST_LISTED), *rivals}
    rows = [row for candidate, row in board.rows.items() if candidate in tabled]
    yield Details(
        board.titled("F-beta in numbers", rows),
        [rates_grid(rows, macro=not board.binary, unit=board.terms.unit)],
    )


def _on_chart(beta: float) -> bool:
    lowest, highest = _WIDEST_BETAS
    return lowest <= beta <= highest


def _beta_line(candidate: Candidate, grid: Floats, style: Style, width: float) -> Json:
    tip = draw.hover(candidate.name) + "<br>%{y:.3f} at β %{x:.2f}"
    return draw.line(grid, fbeta_curve(candidate, grid), style, tip, width)


def _crossover_marks(crossovers: list[_Crossover], by_name: dict[str, Candidate]) -> Json:
    """Return a Plotly trace that marks each β at which two candidates change places."""
    places = [place for place, _, _ in crossovers]
    heights = [fbeta_curve(by_name[a], [place])[0] for place, a, _ in crossovers]
    tips = [draw.hover(a, b, f"swap at β {place:.3f}") for place, a, b in crossovers]
    trace = draw.marks(places, heights, _CROSSOVER, tips, 10)
    labels = [""] * len(places)
    for at, place in enumerate(places):
        # Pairs come best first. A label that would overlap an earlier one shows only as a tooltip.
        labelled = compress(places, labels)
        if not any(1 / _LABEL_GAP < place / other < _LABEL_GAP for other in labelled):
            labels[at] = f"{place:.2f}"
    return trace | {"mode": "markers+text", "text": labels, "textposition": "top center"}


def _nearest_crossovers(board: Leaderboard) -> list[tuple[float, Candidate]]:
    """Return the nearest β on each side of the plan's β at which the leader swaps with a rival.

    Each β is returned together with that rival.
    """
    first, beta = board.first.name, board.terms.beta
    by_name = {candidate.name: candidate for candidate in board.rows}
    crossovers = sorted(
        (pair["crossover_beta"], pair["b"] if pair["a"] == first else pair["a"])
        for pair in board.comparison.pairs
        if pair["crossover_beta"] is not None and first in (pair["a"], pair["b"])
    )
    nearest = [(place, name) for place, name in crossovers if place < beta][-1:]
    nearest += [(place, name) for place, name in crossovers if place >= beta][:1]
    return [(place, by_name[name]) for place, name in nearest]


def _crossover_sentence(board: Leaderboard, nearest: Sequence[tuple[float, Candidate]]) -> str:
    first, beta = board.first.name, board.terms.beta
    if not nearest:
        return f"By F-beta, {first} keeps its place at every β."
    rivals = listed(
        f"with {rival.name}{' (which misses a floor)' if rival.missed_floors else ''} at "
        f"β = {place:.3g}{'' if _on_chart(place) else ' (beyond the chart)'}"
        for place, rival in nearest
    )
    if board.terms.metric in MONEY_METRICS:
        return (
            "The ranking goes by money, so β does not affect it. "
            f"Ranked by F-beta, {first} would change places {rivals}."
        )
    return f"The order depends on β: {first} changes places {rivals}. The plan has β = {beta:g}."
