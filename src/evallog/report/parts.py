"""The parts that a page is made of, besides the blocks that every result has.

All text in these parts is plain. It is escaped only when the page is written as HTML or Markdown.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from evallog.basics.blocks import Block
from evallog.basics.values import Json

# In HTML, this sentence is a link to the section on findings.
SEE_FINDINGS = "See the findings."


class Style(NamedTuple):
    """How one series of a chart is drawn. Its dash and symbol tell it apart without colour."""

    colour: str
    dash: str = ""
    symbol: str = ""


class Chart(NamedTuple):
    """One Plotly chart. Its name is unique within the page."""

    name: str
    # The title is also what a screen reader says for the chart.
    title: str
    # Plotly's `data` and `layout`.
    figure: Json


class Figure(NamedTuple):
    """One or more charts that stand side by side, with a shared key and caption."""

    charts: Sequence[Chart]
    key: Sequence[tuple[str, Style]]
    caption: str


class Details(NamedTuple):
    """Tables under a title. They are folded away on a screen, and open in print and Markdown."""

    title: str
    blocks: Sequence[Block]


class Tile(NamedTuple):
    """One number in large type, with a name above it and a remark beneath it."""

    name: str
    value: str
    remark: str


class Tiles(NamedTuple):
    """A row of large numbers, under a title that may be empty."""

    title: str
    tiles: Sequence[Tile]


class Quote(NamedTuple):
    """A user's words, with a line that says who wrote them and when."""

    text: str
    source: str


class FindingCard(NamedTuple):
    """A card that holds the open findings of one audit rule, and that rule's advice."""

    severity: str
    rule: str
    how_many: str
    details: Sequence[str]
    advice: str
    # What the rule finds, in plain words.
    title: str
    # The card's id in the page. Of several cards for one rule, only the gravest has an id.
    anchor: str


class MatrixRow(NamedTuple):
    """The row of a confusion matrix for one actual class."""

    name: str
    # Each cell is a formatted count, and that count's share of the row.
    cells: Sequence[tuple[str, float]]
    recall: str


class Matrix(NamedTuple):
    """The confusion matrix of one run, shown as a shaded table."""

    title: str
    remark: str
    columns: Sequence[str]
    rows: Sequence[MatrixRow]


class Matrices(NamedTuple):
    """Several confusion matrices that stand side by side and share a caption."""

    matrices: Sequence[Matrix]
    caption: str


class HistoryItem(NamedTuple):
    """One line of an experiment's history."""

    when: str
    by: str
    kind: str
    summary: str


class HistoryList(NamedTuple):
    """An experiment's history, as a list with the oldest item first."""

    events: Sequence[HistoryItem]


class Code(NamedTuple):
    """A command for the reader to copy."""

    text: str


Part = Block | Figure | Details | Tiles | Quote | FindingCard | Matrices | HistoryList | Code


class Section(NamedTuple):
    """A titled section of a page. Its name is also its anchor in the page's address."""

    name: str
    title: str
    parts: Sequence[Part]


class Page(NamedTuple):
    """A whole report, ready to be written as HTML or Markdown."""

    experiment: str
    # The main message in plain words.
    headline: str
    # The verdict as `compare` prints it.
    verdict: str
    # The parts that stand between the headline and the first section.
    summary: Sequence[Part]
    sections: Sequence[Section]
    # The ids of the runs that the page may mention, so that a server can turn them into links.
    runs: Collection[str] = ()
