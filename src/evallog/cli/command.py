"""How a command is declared, and what it is given when it runs."""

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
    # As `--help` shows it: RUN, [RUN] if it is optional, or [RUN]... for any number.
    usage: str
    help: str


@dataclass(frozen=True)
class Option:
    """Its value stays text for `Log` to check, and one that is not given is not passed on."""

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
        return self.help + " Repeatable." * self.repeatable + " Required." * self.required


EXPERIMENT = Argument("EXPERIMENT", "One question, such as disk-faults.")
ANY_EXPERIMENT = Argument("[EXPERIMENT]", "By default, all.")
RUN = Argument("RUN", "An id, the start of one, or EXPERIMENT@ALIAS.")
REASON = Option("--reason TEXT", "Why. It stays on the record.", required=True)
ARTIFACT = [
    Option("--artifact PATH|URI", "The model's file or folder, which is hashed; or its URI."),
    Option("--artifact-sha256 HEX", "Needed for a URI, which is never fetched."),
]
OUTPUT = [
    Option("--db PATH|URL", "The log; else EVALLOG_DB, else ./evallog.db."),
    Option("--json", "Print strict JSON at full precision."),
    Option("--csv", "Print the main table as CSV."),
    Option("--md", "Print Markdown."),
]


class Call(ExitStack):
    """One use of a command. `args` and `options` are ready for the method of `Log`."""

    def __init__(
        self, args: list[str], options: dict[str, Any], run: Callable[[list[str]], int]
    ) -> None:
        super().__init__()
        self.args, self.options = args, options
        # Runs another command line, as the demo does.
        self.run = run
        self.db: str | None = options.pop("db", None)
        self.out = Output(**{form: options.pop(form, False) for form in ("json", "csv", "md")})

    @cached_property
    def log(self) -> "Log":
        self.enter_context(showing_messages())
        from evallog.log import connect

        return self.enter_context(connect(self.db))

    def pairs(self, keyword: str) -> dict[str, str]:
        """Takes a repeatable NAME=VALUE option out of `options`."""
        found: dict[str, str] = {}
        for each in self.options.pop(keyword, ()):
            key, sign, value = each.partition("=")
            key = key.strip()
            if not sign or not key:
                raise InputError(f"--{keyword} {each!r} must have the form NAME=VALUE.")
            if found.setdefault(key, value) != value:
                raise InputError(f"--{keyword} {key} is given twice, with different values.")
        return found


# It returns the exit code, unless that is 0.
Action = Callable[[Call], int | None]


@dataclass(frozen=True)
class Command:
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
    """Declares a command. The function's docstring is its description."""
    arguments = [each for each in takes if isinstance(each, Argument)]
    options = [each for each in takes if isinstance(each, Option)]
    titled = {"Options": options, **(sections or {}), "Output": OUTPUT}
    example = f"evallog {name} {example}".strip()

    def register(action: Action) -> Action:
        COMMANDS[name] = Command(action, group, example, arguments, titled)
        return action

    return register
