"""Builds the addresses of pages, reads their options, and spells the equivalent commands."""

from collections.abc import Mapping, Sequence
from urllib.parse import quote, urlencode

from flask import request

from evallog.basics.messages import flag_of
from evallog.basics.shell import shell_command
from evallog.basics.wording import listed, quoted, suggestion
from evallog.errors import InputError

Options = Mapping[str, str | bool | Sequence[str] | None]

# The words by which the forms show their fields, and by which errors therefore name them.
FIELD_LABELS = {
    "model": "Model",
    "split": "Split",
    "test_set": "Set",
    "where": "Where",
    "sort": "Sort by",
    "as_of": "As of",
    "retracted": "Retracted and superseded too",
}


def address(path: str, options: Options) -> str:
    """Return a page's address with its options, leaving out those that are empty."""
    given = {name: "true" if value is True else value for name, value in options.items() if value}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def experiment_address(name: str, options: Options | None = None) -> str:
    if name_in_path(name):
        return address(f"/experiments/{quote(name)}", options or {})
    return address("/experiments/", {"name": name, **(options or {})})


def name_in_path(name: str) -> bool:
    """Return whether an experiment's name can stand in the path of an address.

    Browsers and proxies rewrite slashes, lone dots and control codes in a path, so such a name
    goes in the query.
    """
    return "/" not in name and name not in (".", "..") and name.isprintable()


def run_address(run_id: str) -> str:
    return f"/runs/{run_id}"


def several(name: str) -> list[str]:
    """Return every value that the request gives for an option, without a form's empty fields."""
    return [value.strip() for value in request.args.getlist(name) if value.strip()]


def one(name: str) -> str | None:
    """Return the value that the request gives for an option, or None. Two values are an error."""
    given = set(several(name))
    if len(given) > 1:
        raise InputError(f"The address gives {name} more than once. Keep only one value.")
    return next(iter(given), None)


def allow_only(*names: str) -> None:
    """Raise an error if the request has an option that the page does not take.

    If a mistyped filter were ignored, the page would answer a different question without saying so.
    """
    names = (*names, "format")
    for name in request.args:
        if name not in (*names, "bom"):
            raise InputError(
                f"This page has no option {quoted(name)}.{suggestion(name, names)} "
                f"It takes {listed(names, len(names))}."
            )


def command(name: str, arguments: Sequence[str], options: Options) -> str:
    """Return an evallog command with the given arguments and options, quoted for copying."""
    words: list[str] = []
    for keyword, value in options.items():
        if value is True:
            words.append(flag_of(keyword))
        elif isinstance(value, str):
            words += [flag_of(keyword), value]
        else:
            for item in value or ():
                words += [flag_of(keyword), item]
    return shell_command(name, arguments, *words)
