"""The report's section of decision curves: whether acting on a model's risks does any good."""

from collections.abc import Iterator

import numpy as np

from evallog.basics.blocks import Grid, Text
from evallog.basics.wording import percent
from evallog.datasets.predictions import Floats
from evallog.metrics.calibration import are_probabilities
from evallog.metrics.curves import Curve
from evallog.metrics.net_benefit import net_benefit, of_alerting_on_all
from evallog.report import drawing as draw
from evallog.report.leaderboard import Featured, Leaderboard
from evallog.report.parts import Chart, Details, Figure, Part, Style

_ALL, _NONE = Style(draw.QUIET, "3px,3px"), Style(draw.OTHERS.colour, "solid")
# The risk thresholds in the table. All are judgements of what readers look up.
_LISTED_RISKS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5])
# Judgements of what reads well. The chart ends where no candidate keeps this share of the greatest
# possible benefit, and reaches that far under 0.
_LEAST_BENEFIT = 0.1
_WHY_NOT_TEST = "A curve on test would show how every threshold does there."


def decision_curves(board: Leaderboard) -> Iterator[Part]:
    """Yield the decision curves, on validation, of the candidates whose scores are risks."""
    if board.terms.by_incident or board.terms.multi_label:
        return
    curves: dict[Featured, Curve] = {}
    for featured in board.featured:
        rows = None if featured.run.lower_is_positive else board.load(featured.run.validation)
        if rows is not None and are_probabilities(rows):
            curves[featured] = Curve.of(rows)
    if not curves:
        if any(quality.calibration for quality in board.score_quality.values()):
            yield Text(
                f"No validation scores are kept, so there is no decision curve. {_WHY_NOT_TEST}",
                "quiet",
            )
        return
    yield Text(
        "Whether acting on the scores does more good than alerting on every row, or on none. "
        "Someone who acts from a risk of 10% on accepts nine false alarms for one hit. Net benefit "
        "is the hits per row that are left after paying for the false alarms at that rate. A model "
        "helps where its curve lies above both grey lines."
    )
    prevalences = [float(curve.at(0.0).prevalence) for curve in curves.values()]
    yield _figure(board, curves, prevalences[0])
    if not np.allclose(prevalences, prevalences[0]):
        yield Text(
            "These candidates were validated on rows with different shares of positives, so their "
            "curves cannot be compared with each other. The line for alerting on all is that of "
            f"{next(iter(curves)).name}.",
            "warning",
        )
    lines = {featured.name: _benefit(curve, _LISTED_RISKS) for featured, curve in curves.items()}
    named = [*lines.items(), ("alert on all", of_alerting_on_all(prevalences[0], _LISTED_RISKS))]
    table = [[name, *(f"{value:.4f}" for value in values)] for name, values in named]
    header = ["at a risk of", *map(percent, _LISTED_RISKS)]
    yield Details("Net benefit on validation, where alerting on none has 0", [Grid(header, table)])


def _benefit(curve: Curve, risks: Floats) -> Floats:
    benefit: Floats = net_benefit(curve.at(risks), risks)
    return benefit


def _figure(board: Leaderboard, curves: dict[Featured, Curve], prevalence: float) -> Figure:
    """Return the chart of net benefit against the risk threshold, with its key and caption."""
    # Every whole percent, and finer steps around a small prevalence, where alerting on all fails.
    around_prevalence = np.geomspace(prevalence / 10, prevalence * 30, 40)
    risks = np.union1d(np.arange(100) / 100, around_prevalence[around_prevalence < 0.01])
    benefits = {featured: _benefit(curve, risks) for featured, curve in curves.items()}
    best = np.max(list(benefits.values()), axis=0)
    useful = risks[best >= _LEAST_BENEFIT * prevalence]
    end = min(max(1.2 * useful.max(initial=0), 3 * prevalence), 1)

    def line(name: str, benefit: Floats, style: Style, width: float) -> dict[str, object]:
        tip = draw.hover(name) + "<br>net benefit %{y:.3~r} at a risk of %{x:.3~p}"
        return draw.line(risks, benefit, style, tip, width)

    data = [
        line("alert on none", np.zeros(len(risks)), _NONE, 1.5),
        line("alert on all", of_alerting_on_all(prevalence, risks), _ALL, 1.5),
        *(line(shown.name, benefits[shown], shown.style, 2) for shown in reversed(benefits)),
    ]
    x = draw.axis("risk threshold", range=[0, end], tickformat="~%", tickangle=0)
    heights = [-_LEAST_BENEFIT * prevalence, 1.05 * float(best.max())]
    y = draw.axis("net benefit", range=heights, exponentformat="none")
    key = [(featured.name, featured.style._replace(symbol="")) for featured in curves]
    caption = (
        f"One run of each candidate, on validation rows of which {percent(prevalence)} are "
        f"positive. Each score is read as a risk, and amounts play no part. {_WHY_NOT_TEST}"
    )
    chart = draw.figure(data, x, y, 350)
    # The label of a tick at the axis's end, such as 100%, is wider than the usual margin allows.
    chart["layout"]["margin"]["r"] *= 2
    return Figure(
        [Chart("decision", "Net benefit on validation", chart)],
        [*key, ("alert on all", _ALL), ("alert on none", _NONE)],
        caption + board.shown_note(list(curves)),
    )
