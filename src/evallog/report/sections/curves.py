"""The report's section on precision against recall.

Only curves on validation carry their thresholds, so that the page cannot be used to pick a
threshold on test.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from evallog.basics import progress
from evallog.basics.blocks import Block, Grid, Text
from evallog.basics.terms import SPLITS, Terms
from evallog.basics.values import Json, defined
from evallog.basics.wording import estimate, quoted, rate
from evallog.comparison.deployment import run_cells
from evallog.datasets.predictions import Floats, Predictions
from evallog.entries.events import RunRecord
from evallog.metrics.cells import Cells, holds
from evallog.metrics.curves import Curve
from evallog.metrics.incident_curve import IncidentCurve
from evallog.metrics.tally import SCORE_METRICS
from evallog.report import drawing as draw
from evallog.report.leaderboard import Featured, Leaderboard
from evallog.report.parts import Chart, Details, Figure, Part
from evallog.results.views.phrases import threshold_text

# A judgement: with this many points a curve looks smooth at the widest that it is drawn.
_POINTS = 300
# Twenty halvings find a precision to within a millionth.
_BISECTIONS = 20


class _SampledCurve(NamedTuple):
    """A precision-recall curve reduced to a few hundred points, however many rows it has."""

    points: Cells
    # The thresholds are None on test, so that no later step can put one on the page.
    thresholds: Floats | None
    chosen: Cells | None


def precision_recall(board: Leaderboard) -> Iterator[Part]:
    # Each label has a curve of its own, and no one curve stands for them all.
    if board.terms.multi_label:
        return
    charts = [chart for split in SPLITS for chart in _chart(board, split)]
    if not charts:
        return
    first, featured = board.featured[0].run, board.featured
    if not first.binary:
        yield Text(f"The rarest class, {quoted(first.classes[first.focus])}, against the rest.")
    floors = _floors(board.terms, first)
    key = [*board.key, ("allowed by the floors", draw.ALLOWED)] if floors else board.key
    caption = "One run of each candidate, with a mark at its chosen point."
    if board.terms.by_incident:
        caption += " Precision and recall are by incidents, and the areas below by rows."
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
    """Yield a table of each featured run's average precision and ROC AUC."""
    rows = []
    for featured in board.featured:
        quality = board.score_quality.get(featured)
        ends = quality.intervals if quality else {}
        areas = (estimate(featured.run.metrics[name], ends.get(name)) for name in SCORE_METRICS)
        rows.append([featured.name, featured.run_name, *areas])
    yield Grid(["candidate", "run", "average precision", "ROC AUC"], rows, (0, 1))
    averaged = "" if board.binary else " They are averages over the classes."
    has_intervals = any(quality.intervals for quality in board.score_quality.values())
    ranged = ", with 95% intervals" if has_intervals else ""
    pooled = ""
    if board.comparison.cross_validated:
        pooled = " They pool the scores of all folds; `evallog show` also gives the folds' mean."
    yield Text(f"On {board.split}{ranged}.{averaged}{pooled}", "quiet")


def _points_grid(board: Leaderboard) -> Grid:
    rows = [
        [
            featured.name,
            featured.run_name,
            board.threshold_cell(featured.run),
            f"{featured.run.threshold_source}, {featured.run.evidence}",
            rate(defined(run_cells(featured.run).precision)),
            rate(defined(run_cells(featured.run).recall)),
        ]
        for featured in board.featured
    ]
    measured = [f"{board.split} {name}" for name in ("precision", "recall")]
    return Grid(["candidate", "run", "threshold", "source", *measured], rows, (0, 1, 3))


def _chart(board: Leaderboard, split: str) -> Iterator[Chart]:
    curves = {
        featured: _sampled_curve(board, featured.run, split)
        for featured in progress.tracked(board.featured, f"Drawing {split} curves")
    }
    first, sampled = next(
        ((featured, curve) for featured, curve in curves.items() if curve), (None, None)
    )
    if first is None or sampled is None:
        return
    data = _allowed_region(board.terms, first.run, float(sampled.points.prevalence[0]))
    data += [_line(featured, curve) for featured, curve in reversed(curves.items()) if curve]
    for featured, curve in reversed(curves.items()):
        # A run without scores has no curve, but it still has its point.
        chosen = run_cells(featured.run) if featured.run.split == split else None
        if chosen is None and curve:
            chosen = curve.chosen
        if chosen:
            data.append(_point(featured, chosen, split))
    drawn = draw.figure(data, draw.rate_axis("recall"), draw.rate_axis("precision"), 350)
    drawn["layout"]["margin"]["t"] = 8
    yield Chart(f"curves-{split}", split.title(), drawn)


def focus_curve(run: RunRecord, rows: Predictions) -> tuple[int, Curve] | None:
    """Return the code of a run's positive or rarest class in some rows, and that class's curve.

    Return None if the rows have no scores for that class.
    """
    if rows.binary and rows.scores is not None:
        curve = Curve.of(rows)
        return 1, IncidentCurve(rows, curve) if run.measurement.by_incident else curve
    if rows.class_scores is None or run.classes[run.focus] not in rows.classes:
        return None
    focus = rows.classes.index(run.classes[run.focus])
    return focus, Curve(rows.labels == focus, rows.class_scores[:, focus], rows.mass)


def _sampled_curve(board: Leaderboard, run: RunRecord, split: str) -> _SampledCurve | None:
    """Return a run's precision-recall curve on one split, or None if no scores are kept for it."""
    rows = board.load(getattr(run, split))
    found = focus_curve(run, rows) if rows else None
    if rows is None or found is None:
        return None
    focus, curve = found
    scores = curve.positive_scores
    if not len(scores):
        return None
    # The points are evenly spaced in recall, which falls as the score rises.
    places = np.searchsorted(-curve.at(scores).recall, -np.linspace(1, 0, _POINTS), "right") - 1
    thresholds = scores[np.unique(places.clip(0))]
    chosen: Cells | None = None
    if isinstance(curve, IncidentCurve):
        chosen = None if run.cut is None else curve.at(run.cut)
    elif rows.predicted is not None or run.threshold is not None:
        outcome = 2 * (rows.labels == focus) + (rows.decide(run.cut) == focus)
        tn, fp, fn, tp = np.bincount(outcome, rows.mass, 4)
        chosen = Cells(tp, fp, fn, tn)
    # The kept scores are negated where lower is positive.
    on_users_scale = -thresholds if run.lower_is_positive else thresholds
    shown = on_users_scale if split == "validation" and rows.binary else None
    return _SampledCurve(curve.at(thresholds), shown, chosen)


def _line(featured: Featured, sampled: _SampledCurve) -> Json:
    tip = draw.hover(featured.name) + "<br>recall %{x:.3f}, precision %{y:.3f}"
    if sampled.thresholds is not None:
        tip += "<br>threshold %{customdata}"
        if featured.run.lower_is_positive:
            tip += " or lower"
    trace = draw.line(sampled.points.recall, sampled.points.precision, featured.style, tip, 1.8)
    # The curve is drawn in steps: a sloping line would promise precision that no threshold gives.
    trace["line"]["shape"] = "hv"
    if sampled.thresholds is not None:
        # These are not rounded, because a rounded threshold could decide some rows differently.
        trace["customdata"] = [defined(threshold) for threshold in sampled.thresholds]
    return trace


def _point(featured: Featured, chosen: Cells, split: str) -> Json:
    """Return a Plotly trace that marks the precision and recall at a run's chosen threshold."""
    recall, precision = defined(chosen.recall), defined(chosen.precision)
    lines = [
        featured.name,
        featured.run_name,
        f"recall {rate(recall)}, precision {rate(precision)}",
    ]
    if split == "validation" and featured.run.threshold is not None:
        lines.append(
            f"threshold {threshold_text(featured.run.threshold, featured.run.lower_is_positive)}"
        )
    return draw.marks([recall], [precision], featured.style, [draw.hover(*lines)], 13)


def _floors(terms: Terms, run: RunRecord) -> dict[str, float]:
    """Return the floors that a precision-recall chart can show for a run.

    With more than two classes, the floors on precision and specificity apply to an average over the
    classes, which one class's curve cannot show.
    """
    if terms.by_incident:
        # Alarms and specificity do not follow from precision and recall by incidents.
        shown = ("min_recall", "min_precision")
        return {floor: bound for floor, bound in terms.floors.items() if floor in shown}
    on_average = ("min_precision", "min_specificity")
    return {
        floor: bound
        for floor, bound in terms.floors.items()
        if run.binary or floor not in on_average
    }


def _allowed_region(terms: Terms, run: RunRecord, prevalence: float) -> list[Json]:
    """Return a Plotly trace that shades the precisions and recalls which meet the plan's floors.

    At each recall, bisection finds the least precision that passes the same check that judges runs.
    """
    floors = _floors(terms, run)
    if not floors:
        return []
    recall = np.linspace(floors.get("min_recall") or 1e-6, 1, 120)

    def allowed(precision: Floats) -> Any:
        hits = prevalence * recall
        false_alarms = hits * (1 - precision) / precision
        cells = Cells(hits, false_alarms, prevalence - hits, 1 - prevalence - false_alarms)
        return np.all(
            [
                holds(floor, bound, cells.floor_value(floor, terms))
                for floor, bound in floors.items()
            ],
            0,
        )

    low, high = np.zeros_like(recall), np.ones_like(recall)
    possible = allowed(high)
    for _ in range(_BISECTIONS):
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
