"""What a page is made of, besides the blocks that every result has. All text here is plain."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from evallog.basics.blocks import Block
from evallog.basics.values import Json


class Style(NamedTuple):
    """How one series is drawn. Dash and symbol say again what the colour says."""

    colour: str
    dash: str = ""
    symbol: str = ""


class Chart(NamedTuple):
    name: str
    # Also what a screen reader says.
    title: str
    # Plotly's `data` and `layout`.
    figure: Json


class Figure(NamedTuple):
    """Charts that stand side by side and share a key."""

    charts: Sequence[Chart]
    key: Sequence[tuple[str, Style]]
    caption: str


class Details(NamedTuple):
    """Closed on a screen; open in print and in Markdown."""

    title: str
    blocks: Sequence[Block]


class Tile(NamedTuple):
    name: str
    value: str
    remark: str


class Tiles(NamedTuple):
    title: str
    tiles: Sequence[Tile]


class Quote(NamedTuple):
    text: str
    source: str


class Finding(NamedTuple):
    severity: str
    rule: str
    how_many: str
    details: Sequence[str]
    advice: str


class MatrixRow(NamedTuple):
    name: str
    # Each count, and its share of the row.
    cells: Sequence[tuple[str, float]]
    recall: str


class Matrix(NamedTuple):
    title: str
    remark: str
    columns: Sequence[str]
    rows: Sequence[MatrixRow]


class Matrices(NamedTuple):
    matrices: Sequence[Matrix]
    caption: str


class Event(NamedTuple):
    when: str
    by: str
    kind: str
    summary: str


class Timeline(NamedTuple):
    events: Sequence[Event]


class Code(NamedTuple):
    text: str


Part = Block | Figure | Details | Tiles | Quote | Finding | Matrices | Timeline | Code


class Section(NamedTuple):
    name: str
    title: str
    parts: Sequence[Part]


class Page(NamedTuple):
    experiment: str
    # The verdict in plain words, and as `compare` has it.
    headline: str
    verdict: str
    # What stands beneath the headline.
    summary: Sequence[Part]
    sections: Sequence[Section]
    # The ids that its text may hold.
    runs: Collection[str] = ()
