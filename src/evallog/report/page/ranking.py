"""The ranking, how it moves with β, and what accuracy hides."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from evallog.comparison.betas import fbeta_curve
from evallog.comparison.candidates import Candidate
from evallog.comparison.details import majority_baseline
from evallog.datasets.predictions import Floats
from evallog.report.blocks import Grid, Text
from evallog.report.comparison_view import beside_grid, pairs_grid, ranking_grid
from evallog.report.page import drawing as draw
from evallog.report.page.data import Leaderboard
from evallog.report.page.parts import Chart, Code, Details, Figure, Part, Style
from evallog.terms import direction
from evallog.values import Json
from evallog.wording import counted, listed, rate, span

_MOST_CHARTED = 12
_MOST_LISTED = 200
_MOST_LINES = 60
# Crossovers further out than this would squeeze the part of the chart that matters.
_WIDEST_BETAS = (0.1, 10.0)
_SEED = Style(draw.INK, symbol="line-ns-open")
_CROSSOVER = Style(draw.INK, symbol="circle-open")


def ranking(board: Leaderboard) -> Iterator[Part]:
    result, shown = board.comparison, board.top(_MOST_CHARTED)
    yield from _ranking_figure(board, shown)
    yield _ranking_table(board, shown)
    if rest := [each for each in board.top(_MOST_LISTED) if each not in shown]:
        others = len(board.rows) - len(shown)
        title = counted(len(rest), "more candidate") + f", of {others:,}" * (len(rest) < others)
        yield Details(title, [_ranking_table(board, rest)])
    names = {each.name for each in shown}
    if pairs := [pair for pair in result.pairs if {pair["a"], pair["b"]} <= names]:
        yield Details("Differences, pair by pair", [pairs_grid(pairs)])
    yield from (Text(note, "info") for note in result.notes)
    for item in result.left_out[:_MOST_CHARTED]:
        runs = counted(item["runs"], "run")
        yield Text(f"Left out: {runs} of {listed(item['models'], 4)}, {item['reason']}.", "quiet")
        yield Code(item["see"])
    if more := result.left_out[_MOST_CHARTED:]:
        yield Text(f"Also left out: {counted(sum(i['runs'] for i in more), 'run')}.", "quiet")


def _ranking_table(board: Leaderboard, shown: Sequence[Candidate]) -> Grid:
    grid = ranking_grid(board.comparison, [board.rows[each] for each in shown])
    rows = [[str(board.places[each]), *row] for each, row in zip(shown, grid.rows, strict=True)]
    return Grid(["rank", *grid.header], rows, (1,))


def _ranking_figure(board: Leaderboard, shown: Sequence[Candidate]) -> Iterator[Figure]:
    if all(each.value is None for each in shown):
        return
    data = []
    for at, candidate in enumerate(shown):
        row, style = board.rows[candidate], board.style_of(candidate)
        if candidate.missed_floors:
            style = style._replace(symbol=f"{style.symbol}-open")
        seeds = row["seed_values"] if len(row["seeds"]) > 1 else []
        by_seed = zip(row["seeds"], seeds, strict=False)
        tips = [draw.hover(f"seed {seed}: {rate(value)}") for seed, value in by_seed]
        tip = draw.hover(candidate.name, f"{rate(row['value'])} {span(row['interval'])}")
        height = at - 0.1 * bool(seeds)
        data += [
            draw.bars([(row["interval"], height)], style.colour, 2.5),
            draw.marks(seeds, [at + 0.24] * len(seeds), _SEED, tips, 6),
            draw.marks([row["value"]], [height], style, [tip], 12),
        ]
    better = "higher" if direction(board.terms.metric) > 0 else "lower"
    x = draw.axis(f"{board.metric} ({better} is better)", tickangle=0)
    x["range"] = _padded_range([v for trace in data for v in trace["x"] if v is not None])
    drawn = draw.rows_figure(data, x, _numbered(board, shown), 42)
    key = [("mean, with its 95% interval", Style(draw.INK, "solid", "circle"))]
    key += [("one seed", _SEED)] * any(len(each.runs) > 1 for each in shown)
    key += [("hollow: misses a floor", _CROSSOVER)] * any(each.missed_floors for each in shown)
    caption = "An interval allows for the luck of the rows and, given several, of the seeds."
    if len(shown) > 1 and board.comparison.paired:
        caption += " Candidates share their rows, so two can differ clearly and yet overlap here."
    title = f"{board.metric[0].upper()}{board.metric[1:]} on {board.ranked.split}"
    yield Figure([Chart("ranking", title, drawn)], key, caption + board.shown_note(shown))


def _padded_range(values: Sequence[float]) -> list[float]:
    """An interval that touched the chart's edge would look cut off."""
    room = 0.06 * (max(values) - min(values)) or 0.05
    return [min(values) - room, max(values) + room]


def _numbered(board: Leaderboard, shown: Sequence[Candidate]) -> list[str]:
    """The place tells apart two long names that are cut alike."""
    return [f"{board.places[each]}. {each.name}" for each in shown]


def betas(board: Leaderboard) -> Iterator[Part]:
    featured, beta = board.featured, board.terms.beta
    if all(each.candidate.metric("fbeta") is None for each in featured):
        return
    by_name = {each.name: each.candidate for each in featured}
    crossovers = [
        (pair["crossover_beta"], pair["a"], pair["b"])
        for pair in board.comparison.pairs
        if pair["crossover_beta"] is not None and pair["a"] in by_name and pair["b"] in by_name
    ]
    if len(board.rows) > 1:
        yield Text(_crossover_sentence(board))
    near = [p for p in crossovers if _WIDEST_BETAS[0] <= p[0] <= _WIDEST_BETAS[1]]
    marked = [0.4, 4, beta, *(place for place, _, _ in near)]
    grid = np.geomspace(min(marked) / 1.6, max(marked) * 1.6, 61)
    others = [each for each in board.top(_MOST_LINES) if each.name not in by_name]
    data = [_beta_line(each, grid, draw.OTHERS, 0.7) for each in others]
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
    key = list(board.key)
    key += [(counted(len(others), "other"), draw.OTHERS._replace(symbol=""))] * bool(others)
    key += [("crossover", _CROSSOVER)] * bool(near)
    caption = "Each run keeps its own threshold; only β moves. Lines are means over seeds."
    caption += board.shown_note([*featured, *others])
    yield Figure([Chart("beta", "F-beta against β", drawn)], key, caption)
    rows = [board.rows[each] for each in board.top(_MOST_CHARTED)]
    yield Details(board.titled("F-beta in numbers", rows), [beside_grid(rows)])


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


def _crossover_sentence(board: Leaderboard) -> str:
    """The nearest β on each side of the plan's at which the leader changes places with another."""
    first, beta = board.first.name, board.terms.beta
    crossovers = sorted(
        (pair["crossover_beta"], pair["b"] if pair["a"] == first else pair["a"])
        for pair in board.comparison.pairs
        if pair["crossover_beta"] is not None and first in (pair["a"], pair["b"])
    )
    nearest = [each for each in crossovers if each[0] < beta][-1:]
    nearest += [each for each in crossovers if each[0] >= beta][:1]
    if not nearest:
        return f"By F-beta, {first} keeps its place at every β."
    rivals = listed(f"with {name} at β = {place:.3g}" for place, name in nearest)
    return f"The order depends on β: {first} changes places {rivals}. The plan's is {beta:g}."


def accuracy(board: Leaderboard) -> Iterator[Part]:
    shown = [c for c in board.top(_MOST_CHARTED) if c.metric("accuracy") is not None]
    first = board.featured[0]
    baseline = majority_baseline(first.uncertainty)
    if not shown or baseline is None:
        return
    chance = 1 / sum(bool(each["support"]) for each in first.classes.values())
    yield Text(
        f"Always answering with the commonest class has an accuracy of {rate(baseline)}, and a "
        f"balanced accuracy of {rate(chance)}."
    )
    styles = {
        "accuracy": Style(draw.QUIET, symbol="square-open"),
        "balanced accuracy": Style(draw.INK, symbol="diamond"),
    }
    pairs = [[c.metric("accuracy") or 0.0, c.metric("balanced_accuracy") or 0.0] for c in shown]
    data = [draw.bars(((pair, at) for at, pair in enumerate(pairs)), draw.OTHERS.colour, 1.5)]
    for (name, style), values in zip(styles.items(), zip(*pairs, strict=True), strict=True):
        tips = [draw.hover(c.name, f"{name} {rate(v)}") for c, v in zip(shown, values, strict=True)]
        data.append(draw.marks(values, range(len(shown)), style, tips, 10))
    low = min(chance, *(value for pair in pairs for value in pair))
    x = draw.axis("", range=[low - 0.03, 1.02], tickangle=0)
    drawn = draw.rows_figure(data, x, _numbered(board, shown), 36)
    side = "right" if baseline > (1 + low) / 2 else "left"
    draw.add_rule(drawn, "x", baseline, f"baseline {rate(baseline)}", side)
    if baseline - chance > 0.25:
        draw.add_rule(drawn, "x", chance, "chance", "left")
    caption = (
        "Balanced accuracy is the mean of each class's recall, so a rare class counts in full."
    )
    chart = Chart("accuracy", "Accuracy and balanced accuracy", drawn)
    yield Figure([chart], list(styles.items()), caption + board.shown_note(shown))
    rows = [[c.name, *map(rate, [*pair, baseline])] for c, pair in zip(shown, pairs, strict=True)]
    grid = Grid(["candidate", *styles, "baseline"], rows)
    yield Details(board.titled("Accuracy in numbers", rows), [grid])
