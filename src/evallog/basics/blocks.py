"""The blocks of plain text that a result is shown in: headings, paragraphs, facts and tables.

The terminal, Markdown and HTML each lay the blocks out, and escape their text, in their own way.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Heading(NamedTuple):
    """A line that titles the blocks which follow it."""

    text: str


class Text(NamedTuple):
    """A paragraph. Its `tone` is empty, "strong", "quiet", or the severity of a finding."""

    text: str
    tone: str = ""


class Facts(NamedTuple):
    """A list of facts, each given as a short name and a value."""

    pairs: Sequence[tuple[str, str]]


class Grid(NamedTuple):
    """A table of text with one header row."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The positions of the columns that hold words, which align left and may wrap. All other
    # columns hold numbers, which align right.
    words: Sequence[int] = (0,)
    # Whether a browser lets the reader sort the rows by any column.
    sortable: bool = False


Block = Heading | Text | Facts | Grid
