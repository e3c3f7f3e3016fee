"""The flags for reading predictions, made from their declarations in `FileKeywords`."""

from evallog.cli.command import Call, Option
from evallog.errors import InputError
from evallog.inputs.options import COLUMNS, DECLARED, READING, ByClass, Names
from evallog.wording import flag


def section(title: str) -> list[Option]:
    return [
        Option(
            f"{flag(name)} {about.metavar}".strip(), about.text, repeatable=kind in (Names, ByClass)
        )
        for name, (kind, about) in DECLARED.items()
        if about.section == title
    ]


FILE_SECTIONS = {title: section(title) for title in (COLUMNS, READING)}


def class_scores(call: Call) -> dict[str, str]:
    """Takes --class-score out of the call's options."""
    by_class = {}
    for each in call.options.pop("class_score", ()):
        # A class, and a column named after it, may hold equals signs, as in <=50K=<=50K.
        signs = [at for at in range(1, len(each)) if each[at] == "=" and each[at - 1] not in "<>!"]
        if not signs:
            raise InputError(f"--class-score {each!r} must have the form CLASS=COLUMN.")
        by_class[each[: signs[0]]] = each[signs[0] + 1 :]
    return by_class
