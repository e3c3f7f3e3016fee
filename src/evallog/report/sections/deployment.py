"""What the candidates would do in deployment, and what was seen there."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from evallog.basics.blocks import Grid, Heading, Text
from evallog.basics.values import Json
from evallog.basics.wording import amount, counted, listed, percent, quoted, rate
from evallog.comparison.candidates import Candidate
from evallog.comparison.deployment import compare_observation, run_cells
from evallog.datasets.predictions import Floats
from evallog.entries.events import ObservedCounts
from evallog.metrics.cells import Cells, Value
from evallog.report import drawing as draw
from evallog.report.data import Leaderboard, ReportData
from evallog.report.parts import Chart, Details, Figure, Part
from evallog.results import Observation
from evallog.results.views.comparison import deployment_grid
from evallog.results.views.observation import observation_body
from evallog.results.views.phrases import ASSUMPTION, day

_MOST_CANDIDATES = 12
_IN_FULL = 2
_MOST_OBSERVATIONS = 100


def prevalence(board: Leaderboard) -> Iterator[Part]:
    """Yield charts of each candidate's alerts and cost at other prevalences."""
    terms, first = board.terms, board.featured[0].run
    stated = (terms.deploy_prevalence, terms.events_per_day, terms.cost_fn)
    measured = board.comparison.prevalence
    if all(term is None for term in stated) or not 0 < (measured or 0) < 1:
        return
    yield Text(f"What each candidate would do if positives were rarer or commoner. {ASSUMPTION}")
    if not first.binary:
        rarest = quoted(first.classes[first.focus])
        yield Text(f"Alerts are predictions of the rarest class, {rarest}.")
    events = terms.events_per_day or 1000
    unit = "a day" if terms.events_per_day else "in 1,000 events"
    alerts = _against_prevalence(board, lambda cells: cells.alerts * events)
    if terms.max_alerts_per_day:
        draw.add_rule(alerts, "y", terms.max_alerts_per_day, "capacity", "left", "solid")
    charts = [Chart("alerts", f"Alerts {unit}", alerts)]
    if board.first.metric("expected_cost") is not None:
        unprojected = replace(terms, deploy_prevalence=None)
        cost = _against_prevalence(board, lambda cells: cells.expected_cost(unprojected) * events)
        charts.append(Chart("cost", f"Cost {unit}", cost))
    caption = "Means over seeds, each at its own threshold."
    yield Figure(charts, board.key, caption + board.shown_note(board.featured))
    rows = [board.rows[candidate] for candidate in board.top(_MOST_CANDIDATES)]
    if grid := deployment_grid(rows):
        yield grid
    if some := board.shown_note(rows):
        yield Text(some.strip(), "quiet")


def _projected(candidate: Candidate, at: Floats, quantity: Callable[[Cells], Value]) -> Value:
    """Return a quantity's mean over a candidate's seeds, carried over to each given prevalence."""
    return np.mean([quantity(run_cells(run).at(at)) for run in candidate.runs], axis=0)


def _against_prevalence(board: Leaderboard, quantity: Callable[[Cells], Value]) -> Json:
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


def observations(report: ReportData) -> Iterator[Part]:
    """Newest first."""
    experiment = report.experiment
    every, runs = experiment.events(ObservedCounts), {run.id: run for run in experiment.runs}
    latest = every[-_MOST_OBSERVATIONS:][::-1]
    seen = [
        compare_observation(runs[e.run_id], experiment.terms_of(runs[e.run_id]), e) for e in latest
    ]
    for event, each in zip(latest[:_IN_FULL], seen, strict=False):
        yield Heading(f"{each.model}, run {each.run}, on {day(event.at)}")
        known = {name: n for name, n in event.counts.items() if n is not None and name != "days"}
        counts = listed(f"{amount(n)} {name}" for name, n in known.items())
        period = f" in {counted(event.days, 'day')}" if event.days else ""
        yield Text(f"{counts}{period}. {event.note or ''}".strip())
        yield from observation_body(each)
    if earlier := seen[_IN_FULL:]:
        header = ["recorded", "run", "alert rate", "expected", "recall", "expected", "precision"]
        title = counted(len(earlier), "earlier observation")
        title += f", of {len(every) - _IN_FULL:,}" * (len(seen) < len(every))
        yield Details(title, [Grid(header, list(map(_observation_row, earlier)), (1,))])


def _observation_row(seen: Observation) -> list[str]:
    observed, expected = seen.observed, seen.expected
    return [
        day(seen.recorded_at),
        f"{seen.model} {seen.run}",
        *(percent(each["alert_rate"]) for each in (observed, expected)),
        *(rate(each["recall"]) for each in (observed, expected)),
        rate(observed["precision"]),
    ]
