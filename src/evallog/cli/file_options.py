"""The flags for reading predictions, made from their declarations in `FileKeywords`."""

from typing import Any

from evallog.basics.wording import flag
from evallog.cli.command import Call, Option
from evallog.errors import InputError
from evallog.inputs.options import COLUMNS, DECLARED, READING, ByClass, Names


def section(title: str) -> list[Option]:
    return [
        Option(
            f"{flag(name)} {about.metavar}".strip(), about.text, repeatable=kind in (Names, ByClass)
        )
        for name, (kind, about) in DECLARED.items()
        if about.section == title
    ]


FILE_SECTIONS = {title: section(title) for title in (COLUMNS, READING)}


def file_keywords(call: Call) -> dict[str, Any]:
    """Takes the options that are dicts in Python out of the call's options."""
    return {name: _by_class(call, name) for name, (kind, _) in DECLARED.items() if kind == ByClass}


def _by_class(call: Call, name: str) -> dict[str, str]:
    by_class: dict[str, str] = {}
    for each in call.options.pop(name, ()):
        # A class, and a column named after it, may hold equals signs, as in <=50K=<=50K.
        signs = [at for at in range(1, len(each)) if each[at] == "=" and each[at - 1] not in "<>!"]
        if not signs:
            form = DECLARED[name][1].metavar
            raise InputError(f"{flag(name)} {each!r} must have the form {form}.")
        key, value = each[: signs[0]], each[signs[0] + 1 :]
        if by_class.setdefault(key, value) != value:
            raise InputError(f"{flag(name)} is given twice for {key!r}.")
    return by_class
