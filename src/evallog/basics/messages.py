"""Names options the way the caller writes them, and passes notes and warnings to the caller.

The same option is `--label-col` on the command line and `label_col=` in Python. A message is
therefore built from parts: its sentences as plain text, and each option through `option`.
"""

import json
import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

on_command_line: ContextVar[bool] = ContextVar("on_command_line", default=False)
# While options are spelled as fields, this holds the labels of those that have one.
_field_labels: ContextVar[Mapping[str, str] | None] = ContextVar("field_labels", default=None)

# A repeatable flag is singular where its keyword is plural.
_SINGULAR_FLAGS = {"params": "param", "tags": "tag"}


class Placeholder(str):
    """A word such as NAME or FILE that stands for a value which the user must fill in."""


OptionValue = str | float | bool | Mapping[str, str]


def flag_of(keyword: str) -> str:
    """Return the command line's flag for a keyword of `Log`: `label_col` gives --label-col."""
    return "--" + _SINGULAR_FLAGS.get(keyword, keyword).replace("_", "-")


def option(keyword: str, value: OptionValue | None = None) -> str:
    """Spell an option for the present caller, with its value if one is given.

    `option("sheet", "Q1")` is `--sheet Q1` on the command line and `sheet="Q1"` in Python. Give
    True for a switch. Call this while the message is built, never when a module is imported,
    because the caller is not known before then.
    """
    if (labels := _field_labels.get()) is not None:
        field = f"“{labels[keyword]}”" if keyword in labels else keyword
        return field if value is None or value is True else f"{field} {value}"
    if on_command_line.get():
        return _as_flag(keyword, value)
    if value is None:
        # Inside a sentence, a keyword such as `test` would pass for an ordinary word.
        return keyword if "_" in keyword else f"`{keyword}`"
    if isinstance(value, Placeholder | bool):
        return f"{keyword}={value}"
    return f"{keyword}={json.dumps(value, ensure_ascii=False)}"


def options(**values: OptionValue) -> str:
    """Spell several options with their values, as the present caller would write them in a row."""
    separator = " " if on_command_line.get() else ", "
    return separator.join(option(keyword, value) for keyword, value in values.items())


@contextmanager
def naming_fields(**labels: str) -> Iterator[None]:
    """Spell options as plain field names, for values that came from a file or a form.

    `labels` gives the words by which a form shows its fields, as in as_of="As of".
    """
    token = _field_labels.set(labels)
    try:
        yield
    finally:
        _field_labels.reset(token)


def _as_flag(keyword: str, value: OptionValue | None) -> str:
    flag = flag_of(keyword)
    if value is None or value is True:
        return flag
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in value.items())
    if isinstance(value, Placeholder):
        return f"{flag} {value}"
    return f"{flag} {shlex.quote(str(value))}"


def inform(message: str) -> None:
    """Tell the caller something harmless, through the logger named evallog."""
    logging.getLogger("evallog").info("%s", message)


def warn(message: str) -> None:
    """Warn the caller, through the logger named evallog."""
    logging.getLogger("evallog").warning("%s", message)
