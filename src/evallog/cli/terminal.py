"""Writes laid-out lines and shell commands as text for a terminal, in colour where it has any."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import typer

from evallog.basics.blocks import Block
from evallog.basics.screen import WIDEST_PROSE, Line, all_lines, screen_width, text_width
from evallog.basics.wording import visible

_STYLES: dict[str, dict[str, Any]] = {
    "strong": {"bold": True},
    "quiet": {"dim": True},
    "error": {"fg": "red"},
    "warning": {"fg": "yellow"},
    "command": {"fg": "cyan"},
}


def terminal_text(blocks: Iterable[Block]) -> str:
    """Return blocks, whole, as text for this terminal."""
    return coloured(all_lines(blocks, screen_width()))


def coloured(lines: Iterable[Line]) -> str:
    """Join lines into text, each in the colour of its tone."""
    return "\n".join(_styled(*line) for line in lines) + "\n"


def command_text(words: Sequence[str]) -> str:
    """Format a shell command for the terminal, with line breaks that keep it runnable."""
    width = min(screen_width(), WIDEST_PROSE)
    phrases = ["$"]
    for word in words:
        if word.startswith("-"):
            phrases.append("")
        phrases[-1] += f" {visible(shlex.quote(word))}"
    lines = phrases[:1]
    for phrase in phrases[1:]:
        if text_width(lines[-1] + phrase) > width - 2:
            lines[-1:] = [f"{lines[-1]} \\", "   "]
        lines[-1] += phrase
    return "".join(_styled(line, "command") + "\n" for line in lines)


def _styled(text: str, tone: str) -> str:
    plain = not sys.stdout.isatty() or os.getenv("NO_COLOR") or os.getenv("TERM") == "dumb"
    return text if plain or tone not in _STYLES else typer.style(text, **_STYLES[tone])
