"""Declares the commands that export, import, prune or upgrade the log."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from evallog.cli.command import EXPERIMENT, Argument, Call, Option, command
from evallog.errors import Refused

if TYPE_CHECKING:
    from evallog.results import Imported

_IMPORTING = (
    Option(
        "--map FIELD=NAME",
        "Where to read a field or params.K from. End NAME with % for percentages; leave it "
        "empty to read nothing.",
        repeatable=True,
    ),
    Option(
        "--default FIELD=VALUE", "A value for runs that do not state the field.", repeatable=True
    ),
    Option("--dry-run", "Show what would happen, and write nothing."),
    Option("--skip-malformed", "List malformed runs instead of stopping."),
)


@command("export", "Data", "backup.jsonl.gz", Argument("FILE", "Gzipped if it ends in .gz."))
def export(call: Call) -> None:
    """Write the whole log to one file."""
    call.out.result(call.log.export(*call.args))


@command(
    "import",
    "Data",
    "backup.jsonl.gz --db copy.db",
    Argument("FILE", "A file that `export` wrote."),
)
def import_log(call: Call) -> None:
    """Read an export into an empty log, or an older copy."""
    call.out.result(call.log.import_log(*call.args))


@command(
    "copy",
    "Data",
    "disk-faults --source laptop.db",
    EXPERIMENT,
    Option("--source LOG_OR_EXPORT", "The other log's path or URL, or its export.", required=True),
    Option("--run ID", "Copy only this run of the source.", repeatable=True),
)
def copy(call: Call) -> int:
    """Record another log's runs again, under this log's plan."""
    result = call.log.copy(*call.args, **call.options)
    call.out.result(result)
    return Refused.exit_code if result.refused else 0


def _import(call: Call, method: Callable[..., "Imported"]) -> int:
    named = {name: call.pairs(name) for name in ("map", "default")}
    result = method(*call.args, **named, **call.options)
    call.out.result(result)
    return Refused.exit_code if result.refused else 0


@command(
    "import-mlflow",
    "Data",
    "disk-faults sqlite:///mlflow.db \\\n    --map model=params.algo --dry-run",
    EXPERIMENT,
    Argument("URI", "An mlruns folder, a database or a tracking server."),
    Option(
        "--from-experiment NAME|ID",
        "MLflow's experiment. By default the one of the same name, else the only one.",
    ),
    *_IMPORTING,
)
def import_mlflow(call: Call) -> int:
    """Bring in MLflow's runs, under an existing plan."""
    return _import(call, call.log.import_mlflow)


@command(
    "import-table",
    "Data",
    "disk-faults results.xlsx --map model=Method --dry-run",
    EXPERIMENT,
    Argument("FILE", "CSV, xlsx, Parquet or JSON Lines: one run a row."),
    Option("--sheet NAME", "The sheet of a workbook that has several."),
    Option("--encoding NAME", "The encoding of a text file; by default UTF-8."),
    Option("--date-format PATTERN", "For dates that are ambiguous, such as %d/%m/%Y."),
    *_IMPORTING,
)
def import_table(call: Call) -> int:
    """Bring in a spreadsheet of past runs, under an existing plan."""
    return _import(call, call.log.import_table)


@command(
    "prune",
    "Data",
    "disk-faults --split validation --before 2026-01-01",
    EXPERIMENT,
    Option("--split SPLIT", "Prune only validation runs, or only test runs."),
    Option("--before TIME", "Prune only runs recorded before this ISO date or time."),
)
def prune(call: Call) -> None:
    """Drop kept predictions. Runs and their numbers stay."""
    call.out.result(call.log.prune(*call.args, **call.options))


@command("db upgrade", "Data", "--db postgresql://owner@localhost/evallog")
def upgrade(call: Call) -> None:
    """Bring the database to this version's schema."""
    call.out.result(call.log.upgrade())
