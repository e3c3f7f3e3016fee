"""The style that all charts share, and the pieces of Plotly's figures, as plain JSON."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len, chop_cells

from evallog.report.page.parts import Style
from evallog.values import Json
from evallog.wording import visible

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

_LABEL_WIDTH = 21


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def inert(text: str) -> str:
    """Plotly reads tags, entities, %{templates} and $TeX$ in a label. This leaves it none."""
    one_line = visible(text).replace("\n", " ")
    return re.sub("[&<>%$]", lambda found: f"&#{ord(found[0])};", one_line)


def hover(*lines: str) -> str:
    return "<br>".join(inert(clipped(line, 60)) for line in lines)


def _elided(text: str, width: int) -> str:
    """Cut in the middle: names that start alike mostly differ at the end."""
    if cell_len(text) <= width:
        return text
    tail = width // 3
    return f"{chop_cells(text, width - tail - 1)[0]}…{chop_cells(text[::-1], tail)[0][::-1]}"


def axis_label(text: str, most_lines: int) -> str:
    """One short line or two, so that a phone has room left for the chart."""
    words = visible(text).split() or [""]
    whole = " ".join(words)
    if most_lines == 1 or cell_len(whole) <= _LABEL_WIDTH:
        return inert(_elided(whole, _LABEL_WIDTH))
    last = words.pop()
    while len(words) > 1 and cell_len(f"{words[-1]} {last}") <= _LABEL_WIDTH:
        last = f"{words.pop()} {last}"
    if cell_len(last) > _LABEL_WIDTH:
        lines = chop_cells(_elided(whole, 2 * _LABEL_WIDTH - 1), _LABEL_WIDTH)
    else:
        lines = [_elided(" ".join(words), _LABEL_WIDTH), last]
    return "<br>".join(map(inert, lines))


def numbers(values: Iterable[Any], digits: int = 5) -> list[float | None]:
    """Short enough to embed. What is undefined leaves a gap."""
    return [
        None if each is None or not math.isfinite(each) else float(f"{each:.{digits}g}")
        for each in values
    ]


def line(x: Iterable[Any], y: Iterable[Any], style: Style, tip: str, width: float = 2.2) -> Json:
    """`tip` is a Plotly template: users' text must have been through `hover`."""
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
    """Horizontal bars, each from an interval and a height."""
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
    labels = [inert(each) for each in ticks.values()]
    return axis(title, type="log", range=ends, tickvals=list(ticks), ticktext=labels, tickangle=0)


def rows_axis(names: Sequence[str], most_lines: int = 2) -> Json:
    """Rows from the top down. They go by number, or a name such as 2026 would become a date."""
    return axis(
        "",
        tickvals=list(range(len(names))),
        ticktext=[axis_label(each, most_lines) for each in names],
        range=[len(names) - 0.5, -0.5],
        showgrid=False,
        tickfont={"color": INK},
        ticklabelstandoff=8,
    )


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
        "hoverlabel": {"bgcolor": PAPER, "bordercolor": QUIET, "font": {"color": INK}},
        "dragmode": False,
        "font": {"size": 12, "color": QUIET},
        "shapes": [],
        "annotations": [],
    }
    return {"data": list(data), "layout": layout}


def rows_figure(data: Sequence[Json], x: Json, names: Sequence[str], row_height: int = 38) -> Json:
    drawn = figure(data, x, rows_axis(names), 72 + row_height * len(names))
    drawn["layout"]["shapes"] = [
        {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": row - 0.5, "y1": row + 0.5}
        | {"fillcolor": "var(--band)", "line": {"width": 0}, "layer": "below"}
        for row in range(0, len(names), 2)
    ]
    return drawn


def add_rule(
    drawn: Json, along: str, value: float, text: str, anchor: str = "center", dash: str = "3px,3px"
) -> None:
    """A named line across the chart, at a value on the axis `along`: x or y."""
    layout, across = drawn["layout"], "y" if along == "x" else "x"
    layout["shapes"].append(
        {"type": "line", f"{along}0": value, f"{along}1": value}
        | {f"{across}ref": "paper", f"{across}0": 0, f"{across}1": 1}
        | {"line": {"color": INK, "width": 1, "dash": dash}, "layer": "above"}
    )
    # Plotly places a shape by value, but an annotation by its logarithm.
    place = math.log10(value) if layout[f"{along}axis"].get("type") == "log" else value
    layout["annotations"].append(
        {"text": inert(text), along: place, f"{across}ref": "paper", across: int(along == "x")}
        | {"xanchor": anchor, "yanchor": "bottom", "showarrow": False}
        | {"font": {"color": INK, "size": 11}}
    )
