"""Shortens long names for the axes of charts, in such a way that the names still differ."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from rich.cells import cell_len, chop_cells

from evallog.basics.wording import visible


def wrapped(text: str, width: int) -> list[str]:
    """Break text into lines of at most `width` cells, after a space where possible.

    A wide character, such as a Korean syllable, takes two cells.
    """
    lines = [""]
    for word in re.findall(r"\S+ *| +", text):
        fits = cell_len(lines[-1] + word.rstrip()) <= width
        if fits:
            lines[-1] += word
        else:
            lines += [word] if cell_len(word.rstrip()) <= width else chop_cells(word, width)
    return [line.rstrip() for line in lines if line.strip()] or [""]


def short_labels(
    names: Sequence[str],
    width: int,
    most_lines: int,
    numbers: Sequence[int] = (),
    params: Collection[str] = (),
) -> list[list[str]]:
    """Fit each name into a few short lines, so that no two labels are the same.

    Each label begins with its entry in `numbers`, if those are given. Labels that would still be
    equal are numbered from 1. `params` are the names of the params that candidates' names may
    hold, which are cut to their initials where there is too little room.
    """
    whole = [" ".join(visible(name).split()) for name in names]
    starts = [f"{number}. " for number in numbers] or [""] * len(names)
    # A wide character may leave the last cell of a line empty.
    room = width * most_lines - (most_lines - 1) - max(map(len, starts), default=0)
    if max(map(cell_len, whole), default=0) > room:
        whole = [_with_initials(name, params) for name in whole]
    labels = [
        _in_lines(start + _cut(name, whole, room), width, most_lines)
        for start, name in zip(starts, whole, strict=True)
    ]
    if max(Counter(map("".join, labels)).values(), default=1) > 1 and not numbers:
        return short_labels(names, width, most_lines, range(1, len(names) + 1), params)
    return labels


def _with_initials(name: str, params: Collection[str]) -> str:
    """Shorten each param of several words in a name, so that learning_rate=0.1 becomes lr=0.1."""
    for param in params:
        if "_" in param.strip("_"):
            initials = "".join(word[:1] for word in param.split("_"))
            name = name.replace(f" {param}=", f" {initials}=")
    return name


def _in_lines(text: str, width: int, most_lines: int) -> list[str]:
    lines = wrapped(text, width)
    return lines if len(lines) <= most_lines else chop_cells(text, width)


def _cut(name: str, others: Sequence[str], room: int) -> str:
    """Shorten a name to `room` cells, keeping its ends and the places where other names differ."""
    if cell_len(name) <= room:
        return name
    forks = sorted({_shared_start(name, other) for other in others} - {0, len(name)})
    kept: set[int] = set()
    for place in _outwards([*forks, 0, len(name) - 1], len(name), room):
        if cell_len(_only(name, kept | {place})) <= room:
            kept.add(place)
        elif len(kept) > len(forks) + 2:
            break
    return _only(name, kept)


def _shared_start(name: str, other: str) -> int:
    """Return how many characters two names have in common at their start."""
    differing = (at for at, (a, b) in enumerate(zip(name, other, strict=False)) if a != b)
    return next(differing, min(len(name), len(other)))


def _outwards(anchors: Sequence[int], length: int, reach: int) -> Iterator[int]:
    """Yield the character positions of a name, nearest first to those positions that must stay
    visible.
    """
    for step in range(reach):
        for anchor in anchors:
            yield from (at for at in (anchor + step, anchor - step) if 0 <= at < length)


def _only(name: str, kept: set[int]) -> str:
    """Return the characters of a name at the kept positions, with an ellipsis for each gap."""
    text, after = "", 0
    for place in sorted(kept):
        if place > after:
            text += "…"
        text += name[place]
        after = place + 1
    return f"{text}…" if after < len(name) else text
