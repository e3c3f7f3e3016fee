"""Builds a Typer application from the declared commands, for parsing, help and completion."""

import inspect
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from evallog import __version__
from evallog.basics.wording import suggestion
from evallog.cli.command import COMMANDS, Command, Option
from evallog.errors import InputError

GROUPS = ("Record", "Query", "Registry", "Review", "Data")
_ABOUT = """An evaluation log and registry for classifiers on imbalanced data.

Say which mistake costs more, choose the threshold on validation, and only then look at test.
"""
_EXIT_CODES = (
    "Exit codes: 0 done, 1 audit or verify found something, 2 bad input, 3 refused, 4 database "
    "unusable."
)
_HELP = {"help_option_names": ["-h", "--help"]}
_SETTINGS: dict[str, Any] = {"rich_markup_mode": None, "context_settings": _HELP}
# Typer has no name for this class that all its versions share.
_UsageError: Any = typer.BadParameter.__base__


class Parsed(NamedTuple):
    command: Command
    args: list[str]
    options: dict[str, Any]


def parse(words: list[str]) -> Parsed | int:
    """Parse a command line into the command to run, with its arguments and options.

    If it asks only for help, the version or completion, print that and return an exit code.
    """
    # To start sooner, a command that is named runs as an application of its own.
    name = next((name for name in COMMANDS if name.split() == words[: len(name.split())]), "")
    app = _register(typer.Typer(add_completion=False, **_SETTINGS), name) if name else _full_app()
    rest = words[len(name.split()) :] if words else ["--help"]
    try:
        found = typer.main.get_command(app).main(
            rest, f"evallog {name}".strip(), standalone_mode=False
        )
    except _UsageError as error:
        path = error.ctx.command_path if error.ctx else "evallog"
        raise InputError(f"{error.format_message()}\nSee `{path} --help`.", "usage") from None
    return found or 0


def _full_app() -> typer.Typer:
    app = typer.Typer(cls=_Root, help=_ABOUT, epilog=_EXIT_CODES, callback=_root, **_SETTINGS)
    database = typer.Typer(help="Manage the database: `db upgrade`.", **_SETTINGS)
    app.add_typer(database, name="db")
    for name in COMMANDS:
        _register(database if name.startswith("db ") else app, name)
    return app


def _register(app: typer.Typer, name: str) -> typer.Typer:
    """Add a command to a Typer application, through a stand-in function with its options."""

    def function() -> None: ...

    parameters = [
        inspect.Parameter(
            option.keyword,
            inspect.Parameter.KEYWORD_ONLY,
            default=typer.Option(None, *option.flags, help=option.help),
            annotation=_type_of(option),
        )
        for option in COMMANDS[name].options
    ]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    about = COMMANDS[name].action.__doc__
    app.command(name.split()[-1], cls=_Subcommand, help=about, context_settings=_HELP)(function)
    return app


def _type_of(option: Option) -> type:
    if option.repeatable:
        return list[str]
    return str if option.takes_value else bool


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"evallog {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", help="Print the version and exit.", callback=_print_version, is_eager=True
)


def _root(version: Annotated[bool, _VERSION] = False) -> None: ...


class _Root(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.{suggestion(args[0], self.commands)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        longest = max(map(len, COMMANDS))
        for title in GROUPS:
            rows = [
                (name.ljust(longest), str(command.action.__doc__).splitlines()[0])
                for name, command in COMMANDS.items()
                if command.group == title
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


class _Subcommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse a command's words, keeping values as text. Converting them would load pydantic."""
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        given, arguments, order = self.make_parser(ctx).parse_args(args)
        if any("--help" in parameter.opts for parameter in order):
            typer.echo(ctx.get_help())
            ctx.exit()
        command = _command_of(ctx)
        _check_arguments(ctx, command, arguments)
        for option in command.options:
            if option.required and option.keyword not in given:
                ctx.fail(f"Missing option {' / '.join(map(repr, option.flags))}.")
            if option.keyword in given and not option.takes_value:
                given[option.keyword] = True
        ctx.obj = Parsed(command, arguments, given)
        return []

    def invoke(self, ctx: Any) -> Any:
        return ctx.obj

    def format_help(self, ctx: Any, formatter: Any) -> None:
        command = _command_of(ctx)
        sections = {"Arguments": [(item.usage, item.help) for item in command.arguments]}
        for title, options in command.sections.items():
            sections[title] = [(option.usage, option.description) for option in options]
        sections["Output"].append(("-h, --help", "Show this message and exit."))
        usage = ["[OPTIONS]", *(argument.usage for argument in command.arguments)]
        formatter.write_usage(ctx.command_path, " ".join(usage))
        self.format_help_text(ctx, formatter)
        formatter.write(f"\nExample:\n  {command.example}\n")
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _command_of(ctx: Any) -> Command:
    return COMMANDS[ctx.command_path.removeprefix("evallog ")]


def _check_arguments(ctx: Any, command: Command, given: list[str]) -> None:
    usages = [argument.usage for argument in command.arguments]
    if lacking := [usage for usage in usages[len(given) :] if not usage.startswith("[")]:
        ctx.fail(f"Missing argument {lacking[0]!r}.")
    if (extra := given[len(usages) :]) and not "".join(usages).endswith("..."):
        ctx.fail(f"Got unexpected extra argument(s) ({' '.join(extra)})")
