"""A result as blocks of plain text. Each medium escapes them in its own way."""

from collections.abc import Sequence
from typing import NamedTuple


class Heading(NamedTuple):
    text: str


class Text(NamedTuple):
    text: str
    # strong, quiet, or a finding's severity.
    tone: str = ""


class Facts(NamedTuple):
    pairs: Sequence[tuple[str, str]]


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold words: they align left and may wrap. The others hold numbers.
    words: Sequence[int] = (0,)


Block = Heading | Text | Facts | Grid
