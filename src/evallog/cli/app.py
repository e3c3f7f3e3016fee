"""Builds the Typer application, runs it, and turns every error into a message and an exit code."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from evallog import __version__
from evallog.cli import maintaining, presenting, querying, recording, reviewing  # noqa: F401
from evallog.cli.command import COMMANDS, GroupedCommand, as_given
from evallog.cli.output import closed_pipe, prepare_streams, report_error, say
from evallog.errors import Error, InputError

GROUPS = ("Record", "Query", "Registry", "Review", "Data")
_INTERRUPTED = 130
_ABOUT = """An evaluation log and registry for classifiers on imbalanced data.

Say which mistake costs more, choose the threshold on validation, and only then look at test.
"""
_EXITS = (
    "Exit codes: 0 done, 1 audit or verify found something, 2 bad input, 3 refused, 4 database "
    "unusable."
)


class _Commands(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return as_given(super().get_params(ctx))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        for title in GROUPS:
            rows = [
                (name.ljust(13), each.help.splitlines()[0])
                for name, each in commands.items()
                if each.rich_help_panel == title
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        typer.echo(f"evallog {__version__}" if version else context.get_help())


def build(only: str | None = None) -> Any:
    """The whole application or, to start sooner, one with just the command that was asked for."""
    settings: dict[str, Any] = {
        "rich_markup_mode": None,
        "context_settings": {"help_option_names": ["-h", "--help"]},
    }
    app = typer.Typer(
        cls=_Commands, help=_ABOUT, epilog=_EXITS, add_completion=only is None, **settings
    )
    app.callback(invoke_without_command=True)(_root)
    database = typer.Typer(help="Manage the database: `db upgrade`.", **settings)
    for name, each in COMMANDS.items():
        if only in (None, name):
            parent, _, own = name.rpartition(" ")
            about: dict[str, Any] = {"help": each.function.__doc__, "epilog": each.example}
            register = (database if parent else app).command(
                own, cls=GroupedCommand, rich_help_panel=each.group, **about
            )
            register(each.callback())
    if only is None:
        app.add_typer(database, name="db", rich_help_panel="Data")
    return typer.main.get_command(app)


def run(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    prepare_streams()
    try:
        try:
            status = _dispatch(words)
        except Error as error:
            report_error(error, as_json="--json" in words)
            status = error.exit_code
        sys.stdout.flush()
    except BrokenPipeError:
        return closed_pipe()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except OSError as error:
        say(f"Error: {error.strerror or error}. Anything that was recorded before this is kept.")
        closed_pipe()
        return InputError.exit_code
    if status == _INTERRUPTED:
        say("Interrupted. A write either landed whole or not at all; repeating it is safe.")
    return status


def _dispatch(words: list[str]) -> int:
    application = build(words[0] if words and words[0] in COMMANDS else None)
    try:
        return int(application.main(words, "evallog", standalone_mode=False) or 0)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        path = context.command_path if context else "evallog"
        raise InputError(f"{error.format_message()}\nSee `{path} --help`.", "usage") from None
    except MemoryError:
        raise InputError("There is not enough memory for this input.", "limit-exceeded") from None
