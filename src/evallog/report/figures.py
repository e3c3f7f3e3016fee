"""Turns the report's own charts into Plotly figures for a notebook."""

import re
from collections.abc import Iterator
from typing import Any

from evallog.basics.values import Json
from evallog.basics.wording import listed, quoted
from evallog.errors import InputError
from evallog.report.as_html import style_sheet
from evallog.report.drawing import inert
from evallog.report.leaderboard import Leaderboard
from evallog.report.parts import Chart, Figure
from evallog.report.sections import (
    beta,
    calibration,
    classes,
    curves,
    groups,
    incidents,
    labels,
    ranking,
    resamples,
)

# The sections that draw a ranking. The quickest come first, since they are tried in this order.
_SECTIONS = (
    ranking.ranking,
    ranking.accuracy,
    labels.labels,
    curves.precision_recall,
    beta.betas,
    calibration.calibration,
    resamples.folds,
    classes.classes,
    groups.groups,
    incidents.incidents,
)
# The room, in pixels, that a title and a legend take beyond the report's chart.
_TITLE_HEIGHT, _LEGEND_HEIGHT = 40, 50


def plotly_figure(board: Leaderboard, name: str) -> Any:
    """Return the report's chart of a given name as a Plotly figure, or raise if there is none."""
    names = []
    for chart, figure in _charts(board):
        if chart.name == name:
            return _as_plotly(chart, figure)
        names.append(chart.name)
    why = " A curve needs scores that the log still keeps." if name.startswith("curves-") else ""
    raise InputError(
        f"There is no chart {quoted(name)} here.{why} The charts are "
        f"{listed(map(quoted, names), len(names)) or 'none'}."
    )


def _charts(board: Leaderboard) -> Iterator[tuple[Chart, Figure]]:
    # Pooled sets and shared rows are not the runs' own rows, which the other charts would show.
    sections = _SECTIONS[:1] if board.first.derived else _SECTIONS
    for section in sections:
        for part in section(board):
            if isinstance(part, Figure):
                yield from ((chart, part) for chart in part.charts)


def _as_plotly(chart: Chart, figure: Figure) -> Any:
    """Give a chart what the page gives it: its colours, its title and its key."""
    from plotly import graph_objects

    data = [trace | {"showlegend": False} for trace in chart.figure["data"]]
    for name, style in figure.key:
        matching = (trace for trace in data if _colour_of(trace) == style.colour)
        if trace := next((trace for trace in matching if not trace["showlegend"]), None):
            symbol = trace.get("marker", {}).get("symbol", style.symbol)
            trace |= {"name": inert(name), "showlegend": symbol == style.symbol}
    layout = chart.figure["layout"]
    layout = layout | {
        "title": {"text": inert(chart.title)},
        "height": layout["height"] + _TITLE_HEIGHT + _LEGEND_HEIGHT,
        "margin": layout["margin"] | {"t": layout["margin"]["t"] + _TITLE_HEIGHT},
        "showlegend": True,
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
        "dragmode": "zoom",
        **{axis: layout[axis] | {"fixedrange": False} for axis in ("xaxis", "yaxis")},
    }
    if labels := chart.figure.get("wide_labels"):
        layout["yaxis"]["ticktext"] = labels
    # The light scheme's colours come first in the style sheet, so they are read last.
    colours = dict(reversed(re.findall(r"(--[\w-]+): ([^;]+);", style_sheet())))
    content = _coloured({"data": data, "layout": layout}, colours)
    # Older versions of Plotly lack some settings that only adjust the spacing.
    return graph_objects.Figure(content, skip_invalid=True)


def _colour_of(trace: Json) -> str | None:
    drawn_as = trace.get("marker") or trace.get("line") or {}
    colour: str | None = trace.get("fillcolor") or drawn_as.get("color")
    return colour


def _coloured(value: Any, colours: dict[str, str]) -> Any:
    """Return a figure's JSON with each CSS variable replaced by the colour that it stands for."""
    if isinstance(value, dict):
        return {key: _coloured(item, colours) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_coloured(item, colours) for item in value]
    if isinstance(value, str) and value.startswith("var("):
        return colours.get(value.removeprefix("var(").removesuffix(")"), value)
    return value
