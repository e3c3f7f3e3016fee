"""The report's section on the alerts and the cost that candidates are forecast to have."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from evallog.basics.blocks import Text
from evallog.basics.terms import Terms
from evallog.basics.values import Json
from evallog.basics.wording import amount, percent, quoted, rate
from evallog.comparison.candidates import Candidate
from evallog.comparison.deployment import deployment, run_cells
from evallog.datasets.predictions import Floats
from evallog.entries.events import RunRecord
from evallog.metrics.cells import Value
from evallog.metrics.tally import Tally
from evallog.report import drawing as draw
from evallog.report.data import ReportData
from evallog.report.leaderboard import Leaderboard
from evallog.report.parts import Chart, Figure, Part
from evallog.results.views.comparison import deployment_grid, grid_of_columns
from evallog.results.views.phrases import ASSUMPTION

# A figure of a run, as a function of the run and an array of prevalences.
_Quantity = Callable[[RunRecord, Floats], Value]

# A judgement: this matches the number of candidates in the main ranking.
_MOST_CANDIDATES = 12


def prevalence(report: ReportData) -> Iterator[Part]:
    """Yield charts of each candidate's alerts and cost at other prevalences."""
    board = report.board
    # Alarms do not scale with the share of positive rows, as alerts on single rows do.
    if board is None or board.terms.by_incident:
        return
    if board.terms.multi_label:
        yield from _by_label(report, board)
        return
    terms, first = board.terms, board.featured[0].run
    stated = (terms.deploy_prevalence, terms.events_per_day, terms.has_costs or None)
    measured = board.comparison.prevalence
    if all(term is None for term in stated) or not 0 < (measured or 0) < 1:
        return
    yield Text(f"What each candidate would do if positives were rarer or commoner. {ASSUMPTION}")
    for candidate in board.top(_MOST_CANDIDATES):
        if contradiction := report.contradiction(candidate.runs):
            yield Text(f"{candidate.name}: {contradiction}", "warning")
    if not first.binary:
        rarest = quoted(first.classes[first.focus])
        yield Text(f"Alerts are predictions of the rarest class, {rarest}.")
    events = terms.events_per_day or 1000
    unit = "a day" if terms.events_per_day else "in 1,000 events"
    alerts = _against_prevalence(board, lambda run, at: run_cells(run).at(at).alerts * events)
    if terms.max_alerts_per_day:
        draw.add_rule(alerts, "y", terms.max_alerts_per_day, "capacity", "left", "solid")
    charts = [Chart("alerts", f"Alerts {unit}", alerts)]
    if board.first.metric("expected_cost") is not None:
        cost = _against_prevalence(board, lambda run, at: _cost_at(run, terms, at) * events)
        charts.append(Chart("cost", f"Cost {unit}", cost))
    caption = "Means over seeds, each at its own threshold."
    yield Figure(charts, board.key, caption + board.shown_note(board.featured))
    rows = [board.rows[candidate] for candidate in board.top(_MOST_CANDIDATES)]
    if grid := deployment_grid(rows):
        yield grid
    if some := board.shown_note(rows):
        yield Text(some.strip(), "quiet")


def _by_label(report: ReportData, board: Leaderboard) -> Iterator[Part]:
    """Yield a table of what the leader is forecast to do in service, for each of its labels."""
    featured = board.featured[0]
    forecasts = {
        label: forecast
        for label, part in featured.run.parts.items()
        if 0 < part.totals.prevalence < 1
        and (forecast := deployment(part, board.terms.of_label(label)))
    }
    if not forecasts:
        return
    yield Text(f"What {featured.name} ({featured.run_name}) would do in service. {ASSUMPTION}")
    if contradiction := report.contradiction(featured.candidate.runs):
        yield Text(contradiction, "warning")
    columns = {
        "label": list(forecasts),
        "prevalence": [percent(forecast["prevalence"]) for forecast in forecasts.values()],
        "precision": [rate(forecast["precision"]) for forecast in forecasts.values()],
    }
    daily = {
        "alerts a day": [forecast["alerts_per_day"] for forecast in forecasts.values()],
        "misses a day": [forecast["missed_per_day"] for forecast in forecasts.values()],
        "cost a day": [forecast["cost_per_day"] for forecast in forecasts.values()],
    }
    for title, figures in daily.items():
        if any(figure is not None for figure in figures):
            columns[title] = list(map(amount, figures))
    yield grid_of_columns(columns)._replace(sortable=True)


def _cost_at(run: RunRecord, terms: Terms, prevalences: Value) -> Value:
    """Return a run's expected cost for each event, at each of the given prevalences."""
    deployed = replace(terms, deploy_prevalence=prevalences)
    return Tally.of(run.measurement, 2).metric("expected_cost", deployed)


def _projected(candidate: Candidate, at: Floats, quantity: _Quantity) -> Value:
    """Return a quantity's mean over a candidate's seeds, carried over to each given prevalence."""
    return np.mean([quantity(run, at) for run in candidate.runs], axis=0)


def _against_prevalence(board: Leaderboard, quantity: _Quantity) -> Json:
    """Return a chart of one quantity against prevalence, with a line for each candidate."""
    measured, planned = board.comparison.prevalence, board.terms.deploy_prevalence
    marked = planned or measured
    least, most = sorted((marked, measured))
    grid = np.geomspace(least / 5, min(most * 3, (1 + most) / 2), 41)
    data = []
    for featured in reversed(board.featured):
        tip = draw.hover(featured.name) + "<br>%{y:,.4~r} at %{x:.3~p}"
        data.append(
            draw.line(grid, _projected(featured.candidate, grid, quantity), featured.style, tip)
        )
        projected = _projected(featured.candidate, np.array([marked]), quantity)
        value = amount(draw.numbers(projected)[0])
        data.append(
            draw.marks([marked], projected, featured.style, [draw.hover(featured.name, value)], 10)
        )
    steps = [step * 10.0**power for power in range(-12, 0) for step in (1, 2, 5)]
    inside = [step for step in steps if grid[0] <= step <= grid[-1]]
    ticks = {step: percent(step) for step in inside[:: 1 + len(inside) // 6]}
    x = draw.log_axis("prevalence", grid[0], grid[-1], ticks)
    drawn = draw.figure(data, x, draw.axis("", rangemode="tozero"), 310)
    if planned:
        draw.add_rule(drawn, "x", planned, "deployed", "right" if planned <= measured else "left")
    draw.add_rule(
        drawn, "x", measured, board.ranked.split, "left" if marked <= measured else "right"
    )
    return drawn
