"""Makes the flags for reading predictions from their declarations in `FileKeywords`."""

from typing import Any

from evallog.basics.messages import flag_of
from evallog.cli.command import Call, Option
from evallog.errors import InputError
from evallog.inputs.options import COLUMNS, DECLARED, READING, ByClass, Names


def section(title: str) -> list[Option]:
    return [
        Option(
            f"{flag_of(name)} {about.metavar}".strip(),
            about.text,
            repeatable=kind in (Names, ByClass),
        )
        for name, (kind, about) in DECLARED.items()
        if about.section == title
    ]


FILE_SECTIONS = {title: section(title) for title in (COLUMNS, READING)}


def file_keywords(call: Call) -> dict[str, Any]:
    """Remove the file options of the form CLASS=VALUE from a call, and return them as dicts."""
    return {name: _by_class(call, name) for name, (kind, _) in DECLARED.items() if kind == ByClass}


def _by_class(call: Call, name: str) -> dict[str, str]:
    by_class: dict[str, str] = {}
    for pair in call.options.pop(name, ()):
        # A class, and a column named after it, may hold equals signs, as in <=50K=<=50K.
        signs = [i for i in range(1, len(pair)) if pair[i] == "=" and pair[i - 1] not in "<>!"]
        if not signs:
            form = DECLARED[name][1].metavar
            raise InputError(f"{flag_of(name)} {pair!r} must have the form {form}.")
        key, value = pair[: signs[0]], pair[signs[0] + 1 :]
        if by_class.setdefault(key, value) != value:
            raise InputError(f"{flag_of(name)} is given twice for {key!r}. Give it once.")
    return by_class
