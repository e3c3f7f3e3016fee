"""How a function becomes a command, with the options that all commands share."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from evallog.cli.output import Output, closed_pipe, watching
from evallog.errors import InputError

if TYPE_CHECKING:
    from evallog.api import Log

Text = str | None
Many = list[str] | None


def option(group: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=group, show_default=False
    )


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


Experiment = Annotated[str, argument("EXPERIMENT", "One question, such as disk-faults.")]
AnyExperiment = Annotated[Text, argument("[EXPERIMENT]", "By default, all.")]
RunName = Annotated[str, argument("RUN", "An id, the start of one, or EXPERIMENT@ALIAS.")]
Reason = Annotated[str, option("Options", "TEXT", "Why. It stays on the record.")]
AsOf = Annotated[
    Text, option("Options", "TIME", "What was known then: an ISO date or time, UTC by default.")
]


def pairs(given: Many, flag: str) -> dict[str, str]:
    """A repeatable KEY=VALUE option."""
    found: dict[str, str] = {}
    for each in given or ():
        key, sign, value = each.partition("=")
        if not sign or not key.strip():
            raise InputError(f"{flag} {each!r} must have the form NAME=VALUE.")
        if found.setdefault(key.strip(), value) != value:
            raise InputError(f"{flag} {key.strip()} is given twice, with different values.")
    return found


def _common(
    db: Annotated[
        Text, option("Output", "PATH|URL", "The log; else EVALLOG_DB, else ./evallog.db.")
    ] = None,
    json: Annotated[
        bool, option("Output", None, "Print strict JSON at full precision.", "--json")
    ] = False,
    csv: Annotated[bool, option("Output", None, "Print the main table as CSV.", "--csv")] = False,
    md: Annotated[bool, option("Output", None, "Print Markdown.", "--md")] = False,
) -> None:
    """Only the signature is used."""


@dataclass(frozen=True)
class Call:
    """What a command works with. `options` holds its own, by their Python names."""

    log: "Log"
    out: Output
    options: dict[str, Any]
    db: Text


@dataclass(frozen=True)
class Command:
    name: str
    group: str
    example: str
    function: Callable[..., int | None]
    # Functions whose parameters are further options.
    shared: Sequence[Callable[..., None]]

    def callback(self) -> Callable[..., int]:
        own = list(inspect.signature(self.function).parameters.values())[1:]
        more = [
            p
            for each in (*self.shared, _common)
            for p in inspect.signature(each).parameters.values()
        ]

        def invoke(db: Text, json: bool, csv: bool, md: bool, **options: Any) -> int:
            out = Output(json=json, csv=csv, md=md)
            try:
                with watching():
                    from evallog.api import connect

                    # The demo has a log of its own, whatever the user's setting is.
                    with connect(":memory:" if self.name == "demo" else db) as log:
                        call = Call(log, out, options, db)
                        return self.function(call, **{p.name: options[p.name] for p in own}) or 0
            except BrokenPipeError:
                return closed_pipe()

        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in own + more]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {each.name: each.annotation for each in parameters}
        return invoke


COMMANDS: dict[str, Command] = {}


def command(
    name: str, group: str, example: str, *shared: Callable[..., None]
) -> Callable[[Any], Any]:
    def register(function: Callable[..., int | None]) -> Any:
        COMMANDS[name] = Command(name, group, example, function, shared)
        return function

    return register


class _AsGiven:
    """Values stay text for `Log` to check. Typer's own conversion would load pydantic first."""

    def coerce(self, value: Any, **_: Any) -> Any:
        return value


def as_given(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        parameter.get_runtime_param = _AsGiven
    return parameters


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


class GroupedCommand(TyperCommand):
    """Plain help with its options in groups. It starts in half the time of rich help."""

    def get_params(self, ctx: Any) -> list[Any]:
        return as_given(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if _is_argument(each))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        def title(parameter: Any) -> str:
            return "Arguments" if _is_argument(parameter) else parameter.rich_help_panel or "Output"

        def row(parameter: Any) -> Any:
            if _is_argument(parameter):
                return parameter.metavar, parameter.help
            return parameter.get_help_record(ctx)

        for name, members in groupby(self.get_params(ctx), title):
            with formatter.section(name):
                formatter.write_dl(list(map(row, members)))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"\nExample:\n  {self.epilog}\n")
