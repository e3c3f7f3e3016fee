"""Lays out a result's paragraphs and tables as lines of text for a screen of a given width.

Users' text is never read as markup, and no number is cut or wrapped.
"""

import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.wording import visible

# Widths in characters. Each is a judgement of what still reads well.
_NARROWEST_TERMINAL = 40
WIDEST_PROSE = 100
_COMFORTABLE_COLUMN = 16
_NARROWEST_COLUMN = 6
# A word, in which anything between backticks may have spaces.
_WORD = re.compile(r"(?:`[^`]*`|\S)+")


class Line(NamedTuple):
    """One line on a screen, with the tone in which a terminal may colour it."""

    text: str
    tone: str = ""


def screen_width() -> int:
    """Return the terminal's width in characters, which is 80 where there is no terminal."""
    return max(shutil.get_terminal_size().columns, _NARROWEST_TERMINAL)


def all_lines(blocks: Iterable[Block], width: int) -> list[Line]:
    """Lay out blocks whole, with an empty line between them."""
    return [line for block in blocks for line in (Line(""), *block_lines(block, width))][1:]


def block_lines(block: Block, width: int) -> list[Line]:
    """Lay out one block."""
    if isinstance(block, Heading):
        block = Text(block.text, "strong")
    if isinstance(block, Text):
        first, *rest = _wrapped(block.text, min(width, WIDEST_PROSE))
        further = (Line(line, "" if line.startswith(" ") else block.tone) for line in rest)
        return [Line(first, block.tone), *further]
    if isinstance(block, Facts):
        names = max(len(name) for name, _ in block.pairs)
        widths = [names, min(width, WIDEST_PROSE) - names - 2]
        return [Line(line) for pair in block.pairs for line in _row(pair, widths, (0, 1), 2)]
    widths, gap = _column_widths(block, width)
    header = [Line(line, "strong") for line in _row(block.header, widths, (0, *block.words), gap)]
    rows = (Line(line) for row in block.rows for line in _row(row, widths, block.words, gap))
    return [*header, *rows]


def text_width(text: str) -> int:
    """Return the columns that text takes up, where a Korean letter takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def is_command(line: str) -> bool:
    """Return whether a line of text is a command for the user to copy."""
    return line.startswith("  evallog ")


def _wrapped(text: str, width: int) -> list[str]:
    lines = []
    for paragraph in visible(text).split("\n"):
        indent = " " * (len(paragraph) - len(paragraph.lstrip(" ")))
        if text_width(paragraph) <= width or is_command(paragraph):
            lines.append(paragraph)
        else:
            indent = indent[: width // 2]
            room = width - len(indent)
            lines += [indent + line for line in _fill_lines(words_of(paragraph, room), room)]
    return lines


def words_of(text: str, width: int) -> list[str]:
    """Split text where a line may end, which is not inside a command in backticks that fits one."""
    words: list[str] = []
    for word in _WORD.findall(" ".join(text.split())):
        words += [word] if text_width(word) <= width else word.split()
    return words


def _fill_lines(words: list[str], width: int) -> list[str]:
    lines = [""]
    for word in words:
        if lines[-1] and text_width(lines[-1]) + 1 + text_width(word) <= width:
            lines[-1] += f" {word}"
            continue
        if lines[-1]:
            lines.append("")
        for character in word:
            if text_width(lines[-1] + character) > width:
                lines.append("")
            lines[-1] += character
    return lines


def _column_widths(grid: Grid, width: int) -> tuple[list[int], int]:
    """Return the widths of a table's columns and the gap between them, to fit the terminal.

    Columns of text are narrowed before columns of numbers, the widest first. A word is broken
    only as a last resort.
    """
    columns = list(zip(grid.header, *grid.rows, strict=True))
    widths = [
        max(text_width(line) for cell in column for line in visible(cell).split("\n"))
        for column in columns
    ]
    least = [
        min(size, _NARROWEST_COLUMN)
        if index in grid.words
        else max(map(text_width, columns[index][1:]), default=0)
        for index, size in enumerate(widths)
    ]
    unbroken = [
        min(max(map(text_width, visible(" ".join(column)).split()), default=0), width // 2)
        for column in columns
    ]
    numbers = sum(size for index, size in enumerate(widths) if index not in grid.words)
    words = sum(min(widths[index], _COMFORTABLE_COLUMN) for index in grid.words)
    gap = 2 if numbers + words + 2 * (len(widths) - 1) <= width else 1
    excess = sum(widths) + gap * (len(widths) - 1) - width
    for _ in range(excess):
        wide = [
            index
            for index, size in enumerate(widths)
            if size > max(least[index], _NARROWEST_COLUMN)
        ]
        if not wide:
            break
        chosen = max(
            wide,
            key=lambda index: (index in grid.words, widths[index] > unbroken[index], widths[index]),
        )
        widths[chosen] -= 1
    return widths, gap


def _row(cells: Sequence[str], widths: Sequence[int], words: Sequence[int], gap: int) -> list[str]:
    wrapped = [_wrapped(cell, size) for cell, size in zip(cells, widths, strict=True)]
    lines = []
    for parts in zip_longest(*wrapped, fillvalue=""):
        padded = []
        for index, part in enumerate(parts):
            padding = " " * (widths[index] - text_width(part))
            padded.append(part + padding if index in words else padding + part)
        lines.append((" " * gap).join(padded).rstrip())
    return lines
