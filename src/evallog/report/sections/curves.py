"""Precision against recall. Only a validation curve carries its thresholds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from evallog.basics import progress
from evallog.basics.blocks import Block, Grid, Text
from evallog.basics.terms import SPLITS, Terms
from evallog.basics.values import Json, defined
from evallog.basics.wording import estimate, quoted, rate
from evallog.comparison.deployment import run_cells
from evallog.datasets.predictions import Floats
from evallog.entries.events import RunRecord
from evallog.metrics.cells import Cells, holds
from evallog.metrics.curves import Curve
from evallog.metrics.tally import SCORE_METRICS
from evallog.report import drawing as draw
from evallog.report.data import Featured, Leaderboard
from evallog.report.parts import Chart, Details, Figure, Part
from evallog.results.views.tables import threshold_text

_POINTS = 300


class _SampledCurve(NamedTuple):
    """A curve in a few hundred points, however many rows lie behind it."""

    points: Cells
    # None on test, so that no later step can put one on the page.
    thresholds: Floats | None
    chosen: Cells | None


def precision_recall(board: Leaderboard) -> Iterator[Part]:
    charts = [chart for split in SPLITS for chart in _chart(board, split)]
    if not charts:
        return
    first, featured = board.featured[0].run, board.featured
    if not first.binary:
        yield Text(f"The rarest class, {quoted(first.classes[first.focus])}, against the rest.")
    floors = _floors(board.terms, first)
    key = board.key + [("allowed by the floors", draw.ALLOWED)] * bool(floors)
    caption = "One run of each candidate, with a mark at its chosen point."
    if first.binary:
        caption += (
            " Pointing at a validation curve shows its thresholds. Test curves have none, so that "
            "they cannot be used to pick one."
        )
        if board.comparison.cross_validated:
            caption += " A mark pools folds with thresholds of their own, so it may miss its curve."
    else:
        caption += " A row goes to its highest-scoring class, so a mark need not lie on its curve."
    if board.terms.deploy_prevalence and floors.keys() - {"min_recall", "min_specificity"}:
        caption += " Floors that hold in deployment are carried over to each split's prevalence."
    yield Figure(charts, key, caption + board.shown_note(featured))
    yield Details(board.titled("The chosen points", featured), [_points_grid(board)])
    yield Details(board.titled("The areas under the curves", featured), list(_areas(board)))


def _areas(board: Leaderboard) -> Iterator[Block]:
    rows = []
    for each in board.featured:
        quality = board.score_quality.get(each)
        ends = quality.intervals if quality else {}
        areas = (estimate(each.run.metrics[name], ends.get(name)) for name in SCORE_METRICS)
        rows.append([each.name, each.run_name, *areas])
    yield Grid(["candidate", "run", "average precision", "ROC AUC"], rows, (0, 1))
    averaged = "" if board.binary else " They are averages over the classes."
    ranged = ", with 95% intervals" * any(q.intervals for q in board.score_quality.values())
    yield Text(f"On {board.split}{ranged}.{averaged}", "quiet")


def _points_grid(board: Leaderboard) -> Grid:
    rows = [
        [
            each.name,
            each.run_name,
            threshold_text(each.run.threshold, each.run.lower_is_positive),
            f"{each.run.threshold_source}, {each.run.evidence}",
            rate(defined(run_cells(each.run).precision)),
            rate(defined(run_cells(each.run).recall)),
        ]
        for each in board.featured
    ]
    measured = [f"{board.split} {name}" for name in ("precision", "recall")]
    return Grid(["candidate", "run", "threshold", "source", *measured], rows, (0, 1, 3))


def _chart(board: Leaderboard, split: str) -> Iterator[Chart]:
    curves = {
        each: _sampled_curve(board, each.run, split)
        for each in progress.tracked(board.featured, f"Drawing {split} curves")
    }
    first, sampled = next(((e, s) for e, s in curves.items() if s), (None, None))
    if first is None or sampled is None:
        return
    data = _allowed_region(board.terms, first.run, float(sampled.points.prevalence[0]))
    data += [_line(each, found) for each, found in reversed(curves.items()) if found]
    for each, found in reversed(curves.items()):
        # A run without scores has no curve, but it still has its point.
        chosen = run_cells(each.run) if each.run.split == split else found and found.chosen
        if chosen:
            data.append(_point(each, chosen, split))
    drawn = draw.figure(data, draw.rate_axis("recall"), draw.rate_axis("precision"), 350)
    drawn["layout"]["margin"]["t"] = 8
    yield Chart(f"curves-{split}", split.title(), drawn)


def _sampled_curve(board: Leaderboard, run: RunRecord, split: str) -> _SampledCurve | None:
    rows = board.load(getattr(run, split))
    if rows is None:
        return None
    if rows.binary and rows.scores is not None:
        focus, curve = 1, Curve.of(rows)
    elif rows.class_scores is not None and run.classes[run.focus] in rows.classes:
        focus = rows.classes.index(run.classes[run.focus])
        curve = Curve(rows.labels == focus, rows.class_scores[:, focus], rows.mass)
    else:
        return None
    scores = curve.positive_scores
    if not len(scores):
        return None
    # Evenly spaced in recall, which falls as the score rises.
    places = np.searchsorted(-curve.at(scores).recall, -np.linspace(1, 0, _POINTS), "right") - 1
    thresholds = scores[np.unique(places.clip(0))]
    chosen = None
    if rows.predicted is not None or run.threshold is not None:
        outcome = 2 * (rows.labels == focus) + (rows.decide(run.cut) == focus)
        tn, fp, fn, tp = np.bincount(outcome, rows.mass, 4)
        chosen = Cells(tp, fp, fn, tn)
    # The kept scores are negated where lower is positive.
    users = -thresholds if run.lower_is_positive else thresholds
    shown = users if split == "validation" and rows.binary else None
    return _SampledCurve(curve.at(thresholds), shown, chosen)


def _line(each: Featured, sampled: _SampledCurve) -> Json:
    tip = draw.hover(each.name) + "<br>recall %{x:.3f}, precision %{y:.3f}"
    if sampled.thresholds is not None:
        tip += "<br>threshold %{customdata}" + " or lower" * each.run.lower_is_positive
    trace = draw.line(sampled.points.recall, sampled.points.precision, each.style, tip, 1.8)
    # Steps, since a straight line between two points promises precision that no threshold has.
    trace["line"]["shape"] = "hv"
    if sampled.thresholds is not None:
        trace["customdata"] = draw.numbers(sampled.thresholds, 6)
    return trace


def _point(each: Featured, chosen: Cells, split: str) -> Json:
    recall, precision = defined(chosen.recall), defined(chosen.precision)
    lines = [each.name, each.run_name, f"recall {rate(recall)}, precision {rate(precision)}"]
    if split == "validation" and each.run.threshold is not None:
        lines.append(f"threshold {threshold_text(each.run.threshold, each.run.lower_is_positive)}")
    return draw.marks([recall], [precision], each.style, [draw.hover(*lines)], 13)


def _floors(terms: Terms, run: RunRecord) -> dict[str, float]:
    """With many classes two floors are on a macro average, which one curve cannot show."""
    on_average = ("min_precision", "min_specificity")
    return {f: bound for f, bound in terms.floors.items() if run.binary or f not in on_average}


def _allowed_region(terms: Terms, run: RunRecord, prevalence: float) -> list[Json]:
    """At each recall, the least precision that meets the floors, by the test that judges runs."""
    floors = _floors(terms, run)
    if not floors:
        return []
    recall = np.linspace(floors.get("min_recall") or 1e-6, 1, 120)

    def allowed(precision: Floats) -> Any:
        hits = prevalence * recall
        false_alarms = hits * (1 - precision) / precision
        cells = Cells(hits, false_alarms, prevalence - hits, 1 - prevalence - false_alarms)
        return np.all([holds(f, b, cells.floor_value(f, terms)) for f, b in floors.items()], 0)

    low, high = np.zeros_like(recall), np.ones_like(recall)
    possible = allowed(high)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = np.where(allowed(middle), (low, middle), (middle, high))
    if not possible.any():
        return []
    recalls, least = recall[possible].tolist(), high[possible].tolist()
    area = {
        "type": "scatter",
        "mode": "lines",
        "x": draw.numbers([*recalls, recalls[-1], recalls[0], recalls[0]]),
        "y": draw.numbers([*least, 1, 1, least[0]]),
        "fill": "toself",
        "fillcolor": draw.ALLOWED.colour,
        "line": {"color": draw.OTHERS.colour, "width": 1},
        "hoverinfo": "skip",
    }
    return [area]
