"""Lays out a result's paragraphs and tables as text for a terminal.

Users' text is never read as markup, and no number is cut or wrapped.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import typer

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.wording import visible

# Widths in characters. Each is a judgement of what still reads well.
_NARROWEST_TERMINAL = 40
_WIDEST_PROSE = 100
_COMFORTABLE_COLUMN = 16
_NARROWEST_COLUMN = 6
_STYLES: dict[str, dict[str, Any]] = {
    "strong": {"bold": True},
    "quiet": {"dim": True},
    "error": {"fg": "red"},
    "warning": {"fg": "yellow"},
    "command": {"fg": "cyan"},
}


def terminal_text(blocks: Iterable[Block]) -> str:
    width = max(shutil.get_terminal_size().columns, _NARROWEST_TERMINAL)
    return "\n\n".join("\n".join(_lines(block, width)) for block in blocks) + "\n"


def command_text(words: Sequence[str]) -> str:
    """Format a shell command for the terminal, with line breaks that keep it runnable."""
    width = min(max(shutil.get_terminal_size().columns, _NARROWEST_TERMINAL), _WIDEST_PROSE)
    phrases = ["$"]
    for word in words:
        if word.startswith("-"):
            phrases.append("")
        phrases[-1] += f" {visible(shlex.quote(word))}"
    lines = phrases[:1]
    for phrase in phrases[1:]:
        if _width(lines[-1] + phrase) > width - 2:
            lines[-1:] = [f"{lines[-1]} \\", "   "]
        lines[-1] += phrase
    return "".join(_styled(line, "command") + "\n" for line in lines)


def _styled(text: str, tone: str) -> str:
    plain = not sys.stdout.isatty() or os.getenv("NO_COLOR") or os.getenv("TERM") == "dumb"
    return text if plain or tone not in _STYLES else typer.style(text, **_STYLES[tone])


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _wrapped(text: str, width: int) -> list[str]:
    lines = []
    for paragraph in visible(text).split("\n"):
        indent = " " * (len(paragraph) - len(paragraph.lstrip(" ")))
        if _width(paragraph) <= width or paragraph.startswith("  evallog "):
            lines.append(paragraph)
        else:
            indent = indent[: width // 2]
            lines += [indent + line for line in _fill_lines(paragraph.split(), width - len(indent))]
    return lines


def _fill_lines(words: list[str], width: int) -> list[str]:
    lines = [""]
    for word in words:
        if lines[-1] and _width(lines[-1]) + 1 + _width(word) <= width:
            lines[-1] += f" {word}"
            continue
        if lines[-1]:
            lines.append("")
        for character in word:
            if _width(lines[-1] + character) > width:
                lines.append("")
            lines[-1] += character
    return lines


def _lines(block: Block, width: int) -> list[str]:
    if isinstance(block, Heading):
        block = Text(block.text, "strong")
    if isinstance(block, Text):
        first, *rest = _wrapped(block.text, min(width, _WIDEST_PROSE))
        rest = [line if line.startswith(" ") else _styled(line, block.tone) for line in rest]
        return [_styled(first, block.tone), *rest]
    if isinstance(block, Facts):
        names = max(len(name) for name, _ in block.pairs)
        widths = [names, min(width, _WIDEST_PROSE) - names - 2]
        return [line for pair in block.pairs for line in _row(pair, widths, (0, 1), 2)]
    widths, gap = _column_widths(block, width)
    header = [
        _styled(line, "strong") for line in _row(block.header, widths, (0, *block.words), gap)
    ]
    return header + [line for row in block.rows for line in _row(row, widths, block.words, gap)]


def _column_widths(grid: Grid, width: int) -> tuple[list[int], int]:
    """Return the widths of a table's columns and the gap between them, to fit the terminal.

    Columns of text are narrowed before columns of numbers, the widest first. A word is broken
    only as a last resort.
    """
    columns = list(zip(grid.header, *grid.rows, strict=True))
    widths = [
        max(_width(line) for cell in column for line in visible(cell).split("\n"))
        for column in columns
    ]
    least = [
        min(size, _NARROWEST_COLUMN)
        if index in grid.words
        else max(map(_width, columns[index][1:]), default=0)
        for index, size in enumerate(widths)
    ]
    unbroken = [
        min(max(map(_width, visible(" ".join(column)).split()), default=0), width // 2)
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
            padding = " " * (widths[index] - _width(part))
            padded.append(part + padding if index in words else padding + part)
        lines.append((" " * gap).join(padded).rstrip())
    return lines
