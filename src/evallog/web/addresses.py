"""A view's address, the options in it, and the command that gives the same answer."""

import shlex
from collections.abc import Mapping, Sequence
from urllib.parse import quote, urlencode

from flask import request

from evallog.basics.wording import flag, listed, quoted, suggestion
from evallog.errors import InputError

Options = Mapping[str, str | bool | Sequence[str] | None]


def address(path: str, options: Options) -> str:
    given = {name: "true" if value is True else value for name, value in options.items() if value}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def experiment_address(name: str, options: Options | None = None) -> str:
    if name_in_path(name):
        return address(f"/experiments/{quote(name)}", options or {})
    return address("/experiments/", {"name": name, **(options or {})})


def name_in_path(name: str) -> bool:
    """Browsers and proxies rewrite the dots and slashes of a path."""
    return "/" not in name and name not in (".", "..")


def run_address(run_id: str) -> str:
    return f"/runs/{run_id}"


def several(name: str) -> list[str]:
    """A form sends its empty fields too."""
    return [each.strip() for each in request.args.getlist(name) if each.strip()]


def one(name: str) -> str | None:
    given = set(several(name))
    if len(given) > 1:
        raise InputError(f"The address gives {name} more than once.")
    return next(iter(given), None)


def allow_only(*names: str) -> None:
    """A mistyped filter that was passed over would give an answer to another question."""
    names = (*names, "format")
    for name in request.args:
        if name not in names:
            raise InputError(
                f"This page has no option {quoted(name)}.{suggestion(name, names)} "
                f"It takes {listed(names, 12)}."
            )


def command(name: str, arguments: Sequence[str], options: Options) -> str:
    words = []
    for keyword, value in options.items():
        if isinstance(value, bool):
            words += [flag(keyword)] * value
        else:
            for each in [value] if isinstance(value, str) else value or ():
                words += [flag(keyword), each]
    like_flags = any(each.startswith("-") for each in arguments)
    words = [*words, "--", *arguments] if like_flags else [*arguments, *words]
    return shlex.join(["evallog", name, *words])
