"""Fits the summary of a result into one screen, by giving room to what matters most.

A view lists plain blocks, which are always shown whole, and `Detail`s, which get the room that is
left. The last line names what was left out, and says how to see it.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from evallog.basics.blocks import Block, Facts, Grid, Text
from evallog.basics.screen import Line, block_lines, is_command, text_width, words_of
from evallog.basics.wording import listed

# The height and the width of the classic terminal.
SCREEN_LINES, SCREEN_COLUMNS = 24, 80
# A judgement: a result about several runs is worth a taller window than one run.
TALL_SCREEN_LINES = 40
# A judgement of how many things that were left out can be named on the last line.
_MOST_NAMED = 3
_CUT = " …"


class Need(IntEnum):
    """How much a reader needs a detail. Room goes to the details in this order."""

    ANSWER = 0
    WARNING = 1
    HIGH = 2
    MEDIUM = 3
    LOW = 4
    # It is named on the last line, but never shown in a summary.
    ONLY_IN_FULL = 5


class Detail(NamedTuple):
    """Blocks that a summary shows as far as it has room.

    Its size is counted in the rows of its tables, which are all cut alike, or else in lines. Text
    whose `least` is 0 is shown at its largest size or not at all, since half a sentence misleads.
    """

    # What the last line calls it, if some of it is left out.
    name: str
    need: Need
    blocks: Sequence[Block]
    # The size that is shown even without room, and the size that is never passed.
    least: int = 0
    most: int = SCREEN_LINES
    # The positions of table rows that stay when the rows before them are cut.
    pinned: Sequence[int] = ()
    # Whether it follows a detail of the same group without an empty line.
    group: str = ""


class Summary(NamedTuple):
    """What a result shows by default in a terminal, and in how many lines."""

    parts: Sequence[Block | Detail]
    height: int = SCREEN_LINES
    # A command that prints the whole result, if it is not the same command with --full.
    command: str | None = None


def fact_details(facts: Sequence[Detail]) -> list[Detail]:
    """Join details that each hold one fact into a group, so that their values line up."""
    names = [block.pairs[0][0] for fact in facts for block in fact.blocks if type(block) is Facts]
    longest = max(map(len, names), default=0)
    return [
        fact._replace(blocks=[Facts([(name.ljust(longest), value)])], group="facts")
        for fact in facts
        for block in fact.blocks
        if isinstance(block, Facts)
        for name, value in block.pairs
    ]


def fitted_lines(summary: Summary, width: int, way_to_rest: str, taken: int = 0) -> list[Line]:
    """Lay out a summary in its height, less the lines that messages have already taken.

    `way_to_rest` names what prints the whole result, such as "--full".
    """
    parts = [_Part(part, width) for part in summary.parts]
    by_need = sorted(parts, key=lambda part: part.detail.need)
    room = summary.height - taken

    def lines() -> list[Line]:
        return _joined(parts) + _last_lines(by_need, way_to_rest, width)

    for part in by_need:
        smallest = part.size
        for size in part.larger_sizes():
            part.size = size
            if len(lines()) <= room:
                break
        else:
            part.size = smallest
    shown = lines()
    # What must be shown can pass the height, and then the empty lines go, from the last one up.
    gaps = [position for position, line in enumerate(shown) if not line.text]
    dropped = set(gaps[::-1][: max(len(shown) - room, 0)])
    return [line for position, line in enumerate(shown) if position not in dropped]


class _Part:
    """One part of a summary, at the size that it has been given so far."""

    def __init__(self, part: Block | Detail, width: int) -> None:
        self.detail = part if isinstance(part, Detail) else Detail("", Need.ANSWER, [part])
        self._width = width
        self._rows = [len(block.rows) for block in self.detail.blocks if isinstance(block, Grid)]
        self._laid_out: dict[int, list[Line]] = {}
        self.whole = max(self._rows) if self._rows else len(self._text_lines())
        self.size = min(part.least, self.whole) if isinstance(part, Detail) else self.whole

    def larger_sizes(self) -> Sequence[int]:
        """Return the sizes above the present size that the part may take, the largest first."""
        largest = min(self.whole, self.detail.most)
        if self.detail.need is Need.ONLY_IN_FULL or largest <= self.size:
            return []
        if not self._rows and not self.size:
            return [largest]
        # One row of a longer table says too little to be worth the header.
        return range(largest, max(self.size, min(largest - 1, 1)), -1)

    def lines(self) -> list[Line]:
        if not self.size:
            return []
        if self.size not in self._laid_out:
            self._laid_out[self.size] = self._cut_tables() if self._rows else self._cut_text()
        return self._laid_out[self.size]

    def _text_lines(self) -> list[Line]:
        return [line for block in self.detail.blocks for line in block_lines(block, self._width)]

    def _cut_text(self) -> list[Line]:
        lines = self._text_lines()[: self.size]
        if self.size < self.whole:
            text = lines[-1].text
            if is_command(text):
                # A command must run as it is printed, so it is neither shortened nor marked.
                return lines
            while text_width(text + _CUT) > self._width:
                # Whole words go, so that no number is left with only its first digits.
                last = words_of(text, self._width)[-1]
                text = text.rstrip().removesuffix(last).rstrip() or text[:-1]
            lines[-1] = lines[-1]._replace(text=text + _CUT)
        return lines

    def _cut_tables(self) -> list[Line]:
        kept = sorted({*range(self.size), *self.detail.pinned})
        lines: list[Line] = []
        for block in self.detail.blocks:
            if not isinstance(block, Grid):
                lines += block_lines(block, self._width)
                continue
            if lines:
                lines.append(Line(""))
            rows = [block.rows[position] for position in kept if position < len(block.rows)]
            lines += block_lines(block._replace(rows=rows), self._width)
        if hidden := self.whole - len(kept):
            lines.append(Line(f"And {hidden:,} more.", "quiet"))
        return lines


def _joined(parts: Sequence[_Part]) -> list[Line]:
    """Return the lines of all parts, with an empty line between parts of different groups."""
    lines: list[Line] = []
    group = ""
    for part in parts:
        if own_lines := part.lines():
            if lines and not (group and group == part.detail.group):
                lines.append(Line(""))
            lines += own_lines
            group = part.detail.group
    return lines


def _last_lines(by_need: Sequence[_Part], way_to_rest: str, width: int) -> list[Line]:
    """Return a line that names the most needed of what was left out, or nothing if all is shown."""
    names = list(dict.fromkeys(part.detail.name for part in by_need if part.size < part.whole))
    if not names:
        return []
    for named in range(min(len(names), _MOST_NAMED), 0, -1):
        some = names if named == len(names) else [*names[:named], "more"]
        lines = block_lines(Text(f"{way_to_rest} adds {listed(some)}.", "quiet"), width)
        if len(lines) == 1:
            break
    return [Line(""), *lines]
