"""The style that all charts share, and the pieces of Plotly's figures, built as plain JSON."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from evallog.basics.values import Json
from evallog.basics.wording import visible
from evallog.report.labels import short_labels, wrapped
from evallog.report.parts import Style

# Every colour is a variable of colours.css, which has a value for each scheme.
INK, QUIET, GRID, PAPER = "var(--ink)", "var(--quiet)", "var(--grid)", "var(--paper)"
STYLES = (
    Style("var(--series-1)", "solid", "circle"),
    Style("var(--series-2)", "8px,4px", "square"),
    Style("var(--series-3)", "2px,3px", "diamond"),
    Style("var(--series-4)", "10px,3px,2px,3px", "triangle-up"),
    Style("var(--series-5)", "4px,4px", "triangle-down"),
    Style("var(--series-6)", "14px,5px", "cross"),
)
OTHERS = Style("var(--faint)", "solid", "circle")
ALLOWED = Style("var(--allowed)", symbol="area")

# Widths in character cells of row labels on a phone, of row labels on a wide screen, and of a
# tooltip. They are judgements from screenshots, and leave a phone room for the chart itself.
_NARROW, _WIDE, _TIP_WIDTH = 21, 42, 34
# The pixels that one line of a label in 11-pixel type takes.
_LABEL_HEIGHT = 15
# A judgement: five digits place a point to well within a pixel.
_DIGITS = 5
# A judgement: a longer line of a tooltip would cover its chart.
_LONGEST_TIP = 400
# A judgement: a reason or a summary is quoted up to about a paragraph.
LONGEST_QUOTE = 1000


def clipped(text: str, most: int = LONGEST_QUOTE) -> str:
    """Cut text to at most `most` characters, ending in an ellipsis if anything was cut."""
    return text if len(text) <= most else text[: most - 1] + "…"


def inert(text: str) -> str:
    """Escape text for a chart, so that Plotly reads no tags, entities, templates or TeX in it."""
    one_line = visible(text).replace("\n", " ")
    return re.sub("[&<>%$]", lambda found: f"&#{ord(found[0])};", one_line)


def hover(*lines: str) -> str:
    """Return the text of a tooltip, escaped and broken into lines that fit on a phone."""
    whole = (visible(clipped(line, _LONGEST_TIP)).replace("\n", " ") for line in lines)
    return "<br>".join(inert(part) for line in whole for part in wrapped(line, _TIP_WIDTH))


def axis_labels(
    names: Sequence[str],
    most_lines: int,
    places: Sequence[int] = (),
    width: int = _NARROW,
    params: Collection[str] = (),
) -> list[str]:
    """Shorten and escape names so that they can label the rows of a chart."""
    labels = short_labels(names, width, most_lines, places, params)
    return ["<br>".join(map(inert, lines)) for lines in labels]


def numbers(values: Iterable[Any]) -> list[float | None]:
    """Round coordinates so that the page stays small. Undefined values become gaps in the chart."""
    return [
        None if value is None or not math.isfinite(value) else float(f"{value:.{_DIGITS}g}")
        for value in values
    ]


def line(x: Iterable[Any], y: Iterable[Any], style: Style, tip: str, width: float = 2.2) -> Json:
    """Return a Plotly trace that draws a line.

    `tip` is a Plotly template, so any text of a user's in it must have been escaped by `hover`.
    """
    return {
        "type": "scatter",
        "mode": "lines",
        "x": numbers(x),
        "y": numbers(y),
        "line": {"color": style.colour, "dash": style.dash, "width": width},
        "hovertemplate": f"{tip}<extra></extra>",
    }


def marks(
    x: Iterable[Any], y: Iterable[Any], style: Style, tips: Sequence[str], size: float = 11
) -> Json:
    """Return a Plotly trace that draws a symbol at each point, each with its own tooltip."""
    hollow = style.symbol.endswith("-open")
    edge = {"color": style.colour if hollow else PAPER, "width": 1.8 if hollow else 1}
    return {
        "type": "scatter",
        "mode": "markers",
        "x": numbers(x),
        "y": numbers(y),
        "marker": {"color": style.colour, "symbol": style.symbol, "size": size, "line": edge},
        "hovertext": list(tips),
        "hoverinfo": "text",
        "cliponaxis": False,
    }


def bars(spans: Iterable[tuple[Sequence[float] | None, float]], colour: str, width: float) -> Json:
    """Return a Plotly trace of horizontal bars, each given as an interval and a height."""
    points = [(x, y) for ends, y in spans if ends for x in (*ends, None)]
    return {
        "type": "scatter",
        "mode": "lines",
        "x": numbers(x for x, _ in points),
        "y": numbers(y for _, y in points),
        "line": {"color": colour, "width": width},
        "hoverinfo": "skip",
    }


def axis(title: str, **more: Any) -> Json:
    return {
        "title": {"text": inert(title), "standoff": 8, "font": {"size": 12}},
        "gridcolor": GRID,
        "zeroline": False,
        "ticks": "",
        "fixedrange": True,
        "automargin": True,
        "ticklabelstandoff": 4,
    } | more


def rate_axis(title: str) -> Json:
    return axis(title, range=[-0.02, 1.02], dtick=0.2, tickangle=0)


def log_axis(title: str, low: float, high: float, ticks: dict[float, str]) -> Json:
    ends = [math.log10(low), math.log10(high)]
    labels = [inert(label) for label in ticks.values()]
    return axis(title, type="log", range=ends, tickvals=list(ticks), ticktext=labels, tickangle=0)


def add_rows(
    drawn: Json,
    names: Sequence[str],
    most_lines: int,
    places: Sequence[int],
    params: Collection[str] = (),
) -> None:
    """Label the rows of a chart with names, from the top down.

    The rows are placed by number, because Plotly would read a name such as 2026 as a date.
    """
    drawn["layout"]["yaxis"] = axis(
        "",
        tickvals=list(range(len(names))),
        ticktext=axis_labels(names, most_lines, places, params=params),
        range=[len(names) - 0.5, -0.5],
        showgrid=False,
        tickfont={"color": INK},
        ticklabelstandoff=8,
    )
    # The page's script uses these longer labels when the chart is wide.
    drawn["wide_labels"] = axis_labels(names, most_lines, places, _WIDE, params)


def figure(data: Sequence[Json], x: Json, y: Json, height: int = 340) -> Json:
    layout = {
        "height": height,
        "margin": {"l": 8, "r": 14, "t": 22, "b": 44},
        "xaxis": x,
        "yaxis": y,
        "paper_bgcolor": PAPER,
        "plot_bgcolor": PAPER,
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": PAPER,
            "bordercolor": QUIET,
            "font": {"color": INK, "size": 12},
            "align": "left",
        },
        "dragmode": False,
        "font": {"size": 12, "color": QUIET},
        "shapes": [],
        "annotations": [],
    }
    return {"data": list(data), "layout": layout}


def rows_figure(
    data: Sequence[Json],
    x: Json,
    names: Sequence[str],
    row_height: int,
    places: Sequence[int] = (),
    params: Collection[str] = (),
) -> Json:
    """Return a Plotly figure with one named row for each name, and every other row shaded."""
    drawn = figure(data, x, {}, 72 + row_height * len(names))
    add_rows(drawn, names, 2, places, params)
    drawn["layout"]["shapes"] = [
        {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5}
        | {"fillcolor": "var(--band)", "line": {"width": 0}, "layer": "below"}
        for row in range(0, len(names), 2)
    ]
    return drawn


def add_rule(
    drawn: Json, along: str, value: float, text: str, anchor: str = "center", dash: str = "3px,3px"
) -> None:
    """Draw a labelled line across a chart, at a value on the axis `along`, which is x or y.

    Each label above a chart gets a line of its own, since a phone has no room for two in a row.
    """
    layout, across = drawn["layout"], "y" if along == "x" else "x"
    layout["shapes"].append(
        {"type": "line", f"{along}0": value, f"{along}1": value}
        | {f"{across}ref": "paper", f"{across}0": 0, f"{across}1": 1}
        | {"line": {"color": INK, "width": 1, "dash": dash}, "layer": "above"}
    )
    # Plotly places a shape by value, but an annotation by its logarithm.
    place = math.log10(value) if layout[f"{along}axis"].get("type") == "log" else value
    above = [label for label in layout["annotations"] if label.get("yref") == "paper"]
    lift = _LABEL_HEIGHT * len(above) if along == "x" else 0
    if lift:
        layout["margin"]["t"] += _LABEL_HEIGHT
        layout["height"] += _LABEL_HEIGHT
    layout["annotations"].append(
        {"text": inert(text), along: place, f"{across}ref": "paper", across: int(along == "x")}
        | {"xanchor": anchor, "yanchor": "bottom", "yshift": lift, "showarrow": False}
        | {"font": {"color": INK, "size": 11}}
    )
