"""Two sections of the report: the ranking of candidates, and what plain accuracy hides."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from evallog.basics.blocks import Block, Grid, Text
from evallog.basics.terms import direction
from evallog.basics.wording import counted, listed, rate, span
from evallog.comparison.candidates import Candidate
from evallog.comparison.details import majority_baseline
from evallog.entries.events import RunRecord
from evallog.report import drawing as draw
from evallog.report.leaderboard import Leaderboard, run_name
from evallog.report.parts import Chart, Code, Details, Figure, Part, Style
from evallog.results.views.comparison import (
    floors_divide,
    grid_of_columns,
    has_floors,
    pairs_grid,
    ranking_columns,
    scope_sentence,
)
from evallog.results.views.phrases import FEW_NAMES, artifact_text, day

# Judgements of what is still read: candidates in a chart and in the tables, and seeds of each.
_MOST_CHARTED, _MOST_LISTED, _MOST_SEEDS = 12, 200, 20
_SEED = Style(draw.INK, symbol="line-ns-open")
_HOLLOW = Style(draw.INK, symbol="circle-open")


def ranking(board: Leaderboard) -> Iterator[Part]:
    result, shown = board.comparison, board.top(_MOST_CHARTED)
    yield from _ranking_figure(board, shown)
    yield _ranking_table(board, shown)
    yield Text(_about_the_table(board), "quiet")
    if rest := [candidate for candidate in board.top(_MOST_LISTED) if candidate not in shown]:
        others = len(board.rows) - len(shown)
        title = counted(len(rest), "more candidate")
        if len(rest) < others:
            title += f", of {others:,}"
        yield Details(title, [_ranking_table(board, rest)])
    names = {candidate.name for candidate in shown}
    if pairs := [pair for pair in result.pairs if {pair["a"], pair["b"]} <= names]:
        yield Details("Differences, pair by pair", [pairs_grid(pairs, result.metric)])
    yield Details(board.titled("The runs", shown), list(_runs(board, shown)))
    yield from (Text(note, "info") for note in result.notes)
    for command, items in groupby(result.left_out[:_MOST_CHARTED], lambda item: item["see"]):
        for item in items:
            runs, models = counted(item["runs"], "run"), listed(item["models"], FEW_NAMES)
            yield Text(f"Left out: {runs} of {models}, {item['reason']}.", "quiet")
        yield Code(command)
    if more := result.left_out[_MOST_CHARTED:]:
        yield Text(f"Also left out: {counted(sum(item['runs'] for item in more), 'run')}.", "quiet")


def _ranking_table(board: Leaderboard, shown: Sequence[Candidate]) -> Grid:
    """Return the table of the ranking, without columns that apply to no candidate."""
    rows = [board.rows[candidate] for candidate in shown]
    columns = {"rank": [str(board.places[candidate]) for candidate in shown]}
    columns |= ranking_columns(board.comparison, rows, board.metric)
    if all(len(candidate.runs) == 1 for candidate in board.rows):
        del columns["seed SD"]
    if not has_floors(board.comparison):
        del columns["floors"]
    if any(row.get("blind") for row in board.rows.values()):
        columns["blind"] = ["yes" if row.get("blind") else "no" for row in rows]
    return grid_of_columns(columns, (1,))


def _about_the_table(board: Leaderboard) -> str:
    among = " among those that meet the floors" if floors_divide(board.comparison) else ""
    return f"{scope_sentence(board.comparison)} P(best) is the chance of being the best{among}."


def _runs(board: Leaderboard, shown: Sequence[Candidate]) -> Iterator[Block]:
    """Yield a table of the given candidates' runs, and a table of those runs' artifacts."""
    runs = [(candidate, run) for candidate in shown for run in candidate.runs[:_MOST_SEEDS]]
    rows = [
        [
            candidate.name,
            run_name(run),
            rate(run.metrics[board.terms.metric]),
            "by label" if run.multi_label else board.threshold_cell(run),
            f"{run.evidence}, blind" if run.blind else run.evidence,
            _provenance(run),
        ]
        for candidate, run in runs
    ]
    header = ["candidate", "run", board.metric, "threshold", "evidence", "recorded"]
    yield Grid(header, rows, (0, 1, 4, 5))
    if hidden := sum(len(candidate.runs) for candidate in shown) - len(runs):
        yield Text(f"Not shown: {counted(hidden, 'more seed')}.", "quiet")
    files = [
        [candidate.name, run_name(run), artifact_text(file)]
        for candidate, run in runs
        if (file := board.artifacts.get(run.id))
    ]
    if files:
        yield Grid(["candidate", "run", "artifact"], files, range(3))


def _provenance(run: RunRecord) -> str:
    made = f"{day(run.at)} by {run.by}"
    if sent := run.submitted:
        made = f"submitted {day(sent.at)} by {sent.by}, revealed {made}"
    return f"{made}; rescores run {run.rescores}" if run.rescores else made


def _ranking_figure(board: Leaderboard, shown: Sequence[Candidate]) -> Iterator[Figure]:
    """Yield a chart of each candidate's mean, its 95% interval, and the values of its seeds."""
    if all(candidate.value is None for candidate in shown):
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
        height = at - 0.1 if seeds else at
        data += [
            draw.bars([(row["interval"], height)], style.colour, 2.5),
            draw.marks(seeds, [at + 0.24] * len(seeds), _SEED, tips, 6),
            draw.marks([row["value"]], [height], style, [tip], 12),
        ]
    better = "higher" if direction(board.terms.metric) > 0 else "lower"
    x = draw.axis(f"{board.metric} ({better} is better)", tickangle=0)
    x["range"] = _padded_range(
        [value for trace in data for value in trace["x"] if value is not None]
    )
    drawn = draw.rows_figure(
        data, x, [candidate.name for candidate in shown], 42, _places(board, shown), _params(shown)
    )
    key = [("mean, with its 95% interval", Style(draw.INK, "solid", "circle"))]
    if any(len(candidate.runs) > 1 for candidate in shown):
        key.append(("one seed", _SEED))
    if any(candidate.missed_floors for candidate in shown):
        key.append(("hollow: misses a floor", _HOLLOW))
    caption = "An interval allows for the luck of the rows and, given several, of the seeds."
    if len(shown) > 1 and board.comparison.paired:
        caption += " Candidates share their rows, so two can differ clearly and yet overlap here."
    title = f"{board.metric_title} on {board.split}"
    yield Figure([Chart("ranking", title, drawn)], key, caption + board.shown_note(shown))


def _padded_range(values: Sequence[float]) -> list[float]:
    """Return an axis range with a margin, since an interval at the very edge would look cut off."""
    room = 0.06 * (max(values) - min(values)) or 0.05
    return [min(values) - room, max(values) + room]


def _params(shown: Sequence[Candidate]) -> list[str]:
    """Return the names of all the params that some candidates have."""
    return sorted({param for candidate in shown for param in candidate.runs[-1].params})


def _places(board: Leaderboard, shown: Sequence[Candidate]) -> list[int]:
    return [board.places[candidate] for candidate in shown]


def accuracy(board: Leaderboard) -> Iterator[Part]:
    """Yield a chart of accuracy beside balanced accuracy and the majority baseline."""
    if board.terms.multi_label:
        return
    shown = [
        candidate
        for candidate in board.top(_MOST_CHARTED)
        if candidate.metric("accuracy") is not None
    ]
    first = board.featured[0]
    baseline = majority_baseline(first.uncertainty)
    if not shown or baseline is None:
        return
    chance = 1 / sum(bool(row["support"]) for row in first.classes.values())
    yield Text(
        f"Always answering with the commonest class has an accuracy of {rate(baseline)}, and a "
        f"balanced accuracy of {rate(chance)}."
    )
    styles = {
        "accuracy": Style(draw.QUIET, symbol="square-open"),
        "balanced accuracy": Style(draw.INK, symbol="diamond"),
    }
    pairs = [
        [candidate.metric("accuracy") or 0.0, candidate.metric("balanced_accuracy") or 0.0]
        for candidate in shown
    ]
    data = [draw.bars(((pair, at) for at, pair in enumerate(pairs)), draw.OTHERS.colour, 1.5)]
    for (name, style), values in zip(styles.items(), zip(*pairs, strict=True), strict=True):
        tips = [
            draw.hover(candidate.name, f"{name} {rate(value)}")
            for candidate, value in zip(shown, values, strict=True)
        ]
        data.append(draw.marks(values, range(len(shown)), style, tips, 10))
    low = min(chance, *(value for pair in pairs for value in pair))
    x = draw.axis("", range=[low - 0.03, 1.02], tickangle=0)
    drawn = draw.rows_figure(
        data, x, [candidate.name for candidate in shown], 36, _places(board, shown), _params(shown)
    )
    side = "right" if baseline > (1 + low) / 2 else "left"
    draw.add_rule(drawn, "x", baseline, f"baseline {rate(baseline)}", side)
    draw.add_rule(drawn, "x", chance, f"chance {rate(chance)}", "left")
    caption = (
        "Balanced accuracy is the mean of each class's recall, so a rare class counts in full."
    )
    chart = Chart("accuracy", "Accuracy and balanced accuracy", drawn)
    yield Figure([chart], list(styles.items()), caption + board.shown_note(shown))
    rows = [
        [candidate.name, *map(rate, [*pair, baseline])]
        for candidate, pair in zip(shown, pairs, strict=True)
    ]
    grid = Grid(["candidate", *styles, "baseline"], rows)
    yield Details(board.titled("Accuracy in numbers", rows), [grid])
