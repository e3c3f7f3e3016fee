"""Provides the declaration of a command and its options, and the object that a command runs on."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evallog.cli.messages import showing_messages
from evallog.cli.output import Output
from evallog.errors import InputError

if TYPE_CHECKING:
    from evallog.log import Log


@dataclass(frozen=True)
class Argument:
    """A positional argument of a command, as `--help` describes it."""

    # As `--help` shows it: RUN, [RUN] if it is optional, or [RUN]... for any number.
    usage: str
    help: str


@dataclass(frozen=True)
class Option:
    """A flag of a command.

    A flag's value is passed to `Log` as text, to be checked there. A flag that the user leaves out
    is not passed at all, so that the default in `Log` holds.
    """

    # As `--help` shows it: "--dry-run", "--seed N" or "-o, --output FILE".
    usage: str
    help: str
    required: bool = False
    repeatable: bool = False

    @property
    def flags(self) -> list[str]:
        return [word.rstrip(",") for word in self.usage.split() if word.startswith("-")]

    @property
    def takes_value(self) -> bool:
        return not self.usage.endswith(self.flags[-1])

    @property
    def keyword(self) -> str:
        return self.flags[-1].removeprefix("--").replace("-", "_")

    @property
    def description(self) -> str:
        sentences = [self.help]
        if self.repeatable:
            sentences.append("Repeatable.")
        if self.required:
            sentences.append("Required.")
        return " ".join(sentences)


EXPERIMENT = Argument("EXPERIMENT", "The name of the experiment, such as disk-faults.")
ANY_EXPERIMENT = Argument("[EXPERIMENT]", "One experiment. By default, all of them.")
RUN = Argument("RUN", "A run's id, the start of its id, or EXPERIMENT@ALIAS.")
AS_OF = Option("--as-of TIME", "What was known then: an ISO date or time, UTC by default.")
REASON = Option("--reason TEXT", "Why. It stays on the record.", required=True)
ARTIFACT = [
    Option("--artifact PATH|URI", "The model's file or folder, which is hashed; or its URI."),
    Option("--artifact-sha256 HEX", "Needed for a URI, which is never fetched."),
]
OUTPUT = [
    Option("--db PATH|URL", "The log; else EVALLOG_DB, else ./evallog.db."),
    Option("--full", "Print it all, not only what fits a screen."),
    Option("--json", "Print strict JSON at full precision."),
    Option("--csv", "Print the main table as CSV."),
    Option("--md", "Print Markdown."),
]


class Call(ExitStack):
    """One call of a command, with its parsed arguments, the open log, and where output goes."""

    def __init__(
        self, args: list[str], options: dict[str, Any], run: Callable[[list[str]], int]
    ) -> None:
        super().__init__()
        self.args, self.options = args, options
        # Runs another command line, as the demo does.
        self.run = run
        self.db: str | None = options.pop("db", None)
        forms = ("json", "csv", "md", "full")
        self.out = Output(**{form: options.pop(form, False) for form in forms})

    @cached_property
    def log(self) -> "Log":
        self.enter_context(showing_messages())
        from evallog.log import connect

        return self.enter_context(connect(self.db))

    def pairs(self, keyword: str) -> dict[str, str]:
        """Remove a repeatable NAME=VALUE option from a call's options, and return its pairs."""
        found: dict[str, str] = {}
        for pair in self.options.pop(keyword, ()):
            key, sign, value = pair.partition("=")
            key = key.strip()
            if not sign or not key:
                raise InputError(f"--{keyword} {pair!r} must have the form NAME=VALUE.")
            if found.setdefault(key, value) != value:
                raise InputError(
                    f"--{keyword} {key} is given twice, with different values. Give it once."
                )
        return found


# The function behind a command. It returns the exit code, or None for 0.
Action = Callable[[Call], int | None]


@dataclass(frozen=True)
class Command:
    """A declared command: the function that runs it, and all that `--help` says of it."""

    action: Action
    group: str
    example: str
    arguments: Sequence[Argument]
    # Its options, under their titles in `--help`.
    sections: Mapping[str, Sequence[Option]]

    @property
    def options(self) -> list[Option]:
        return [option for section in self.sections.values() for option in section]


COMMANDS: dict[str, Command] = {}


def command(
    name: str,
    group: str,
    example: str,
    *takes: Argument | Option,
    sections: Mapping[str, Sequence[Option]] | None = None,
) -> Callable[[Action], Action]:
    """Declare a function as a command. The function's docstring becomes the command's help."""
    arguments = [item for item in takes if isinstance(item, Argument)]
    options = [item for item in takes if isinstance(item, Option)]
    titled = {"Options": options, **(sections or {}), "Output": OUTPUT}
    example = f"evallog {name} {example}".strip()

    def register(action: Action) -> Action:
        COMMANDS[name] = Command(action, group, example, arguments, titled)
        return action

    return register
