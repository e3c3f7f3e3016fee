"""What the library tells its caller along the way, in the caller's own names for options."""

import logging
import re
from contextvars import ContextVar

on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)

_QUOTED = r"""(?<!\w)'(?:[^'\\\n]|\\.)*'|(?<!\w)"(?:[^"\\\n]|\\.)*\""""
_VALUE = rf"{_QUOTED}|(?:[A-Z]+|\d+(?:\.\d+)?)(?![\w=])"
# A command to copy, or the user's own text; else a flag, with the value that follows it.
_FLAG = re.compile(
    rf"^  .*|`[^`]*`|{_QUOTED}|(?<![^\s(])--([a-z][a-z-]*[a-z])(?![\w/=-]|\.\w)(?: ({_VALUE}))?",
    re.M,
)
_KEYWORDS = {"param": "params", "tag": "tags"}
_NO_KEYWORD = ("json", "csv", "md", "help")


def for_caller(message: str) -> str:
    """Messages are written with flags. In Python, --label-col becomes label_col."""
    return message if on_command_line.get() else _FLAG.sub(_as_keyword, message)


def _as_keyword(found: re.Match[str]) -> str:
    if not found[1] or found[1] in _NO_KEYWORD:
        return found[0]
    keyword = _KEYWORDS.get(found[1], found[1]).replace("-", "_")
    if found[2]:
        return f"{keyword}={found[2]}"
    # Inside a sentence, a keyword such as `test` would pass for a word.
    return keyword if "_" in keyword or not found.start() else f"`{keyword}`"


def inform(message: str) -> None:
    logging.getLogger("evallog").info("%s", for_caller(message))


def warn(message: str) -> None:
    logging.getLogger("evallog").warning("%s", for_caller(message))
