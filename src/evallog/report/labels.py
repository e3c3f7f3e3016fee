"""Long names, cut so that they still differ."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells

from evallog.basics.wording import visible

_PARAM = re.compile(r"(?<= )[^\s=]+_[^\s=]+(?==)")


def wrapped(text: str, width: int) -> list[str]:
    """Lines that break after a space where they can. A Korean syllable is two cells wide."""
    lines = [""]
    for word in re.findall(r"\S+ *| +", text):
        fits = cell_len(lines[-1] + word.rstrip()) <= width
        if fits:
            lines[-1] += word
        else:
            lines += [word] if cell_len(word.rstrip()) <= width else chop_cells(word, width)
    return [line.rstrip() for line in lines if line.strip()] or [""]


def short_labels(
    names: Sequence[str], width: int, most_lines: int, numbers: Sequence[int] = ()
) -> list[list[str]]:
    """Each name in a few lines, after its number if it has one. No two are the same."""
    whole = [" ".join(visible(name).split()) for name in names]
    starts = [f"{number}. " for number in numbers] or [""] * len(names)
    # A wide character may leave the last cell of a line empty.
    room = width * most_lines - (most_lines - 1) - max(map(len, starts), default=0)
    if max(map(cell_len, whole), default=0) > room:
        whole = [_PARAM.sub(_initials, name) for name in whole]
    labels = [
        _in_lines(start + _cut(name, whole, room), width, most_lines)
        for start, name in zip(starts, whole, strict=True)
    ]
    if max(Counter(map("".join, labels)).values(), default=1) > 1 and not numbers:
        return short_labels(names, width, most_lines, range(1, len(names) + 1))
    return labels


def _initials(param: re.Match[str]) -> str:
    """A sweep's names differ in their values, so learning_rate=0.1 becomes lr=0.1."""
    return "".join(word[:1] for word in param[0].split("_"))


def _in_lines(text: str, width: int, most_lines: int) -> list[str]:
    lines = wrapped(text, width)
    return lines if len(lines) <= most_lines else chop_cells(text, width)


def _cut(name: str, others: Sequence[str], room: int) -> str:
    """Keeps both ends, and each place at which the name parts from another."""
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
    differing = (at for at, (a, b) in enumerate(zip(name, other, strict=False)) if a != b)
    return next(differing, min(len(name), len(other)))


def _outwards(anchors: Sequence[int], length: int, reach: int) -> Iterator[int]:
    for step in range(reach):
        for anchor in anchors:
            yield from (at for at in (anchor + step, anchor - step) if 0 <= at < length)


def _only(name: str, kept: set[int]) -> str:
    text, after = "", 0
    for place in sorted(kept):
        text += "…" * (place > after) + name[place]
        after = place + 1
    return text + "…" * (after < len(name))
