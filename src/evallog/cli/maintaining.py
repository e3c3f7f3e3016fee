"""The commands that move, fill, shrink or upgrade the log."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from evallog.cli.command import Call, Experiment, Many, Text, argument, command, option, pairs
from evallog.errors import Refused

if TYPE_CHECKING:
    from evallog.api.sharing import Imported


@command("export", "Data", "evallog export backup.jsonl.gz")
def export(
    call: Call, file: Annotated[str, argument("FILE", "Gzipped if it ends in .gz.")]
) -> None:
    """Write the whole log to one file."""
    call.out.result(call.log.export(file))


@command("import", "Data", "evallog import backup.jsonl.gz --db copy.db")
def import_log(
    call: Call, file: Annotated[str, argument("FILE", "A file that `export` wrote.")]
) -> None:
    """Read an export into an empty log, or one it continues."""
    call.out.result(call.log.import_log(file))


def _importing(
    map: Annotated[
        Many,
        option(
            "Options",
            "OURS=THEIRS",
            "Where to read a field or params.K from. End THEIRS with % for percentages; leave it "
            "empty to read nothing. Repeatable.",
            "--map",
        ),
    ] = None,
    default: Annotated[
        Many,
        option("Options", "OURS=VALUE", "For runs that state none. Repeatable.", "--default"),
    ] = None,
    dry_run: Annotated[
        bool, option("Options", None, "Show what would happen, and write nothing.", "--dry-run")
    ] = False,
    skip_malformed: Annotated[
        bool,
        option("Options", None, "List malformed runs instead of stopping.", "--skip-malformed"),
    ] = False,
) -> None:
    """Only the signature is used."""


def _import(call: Call, method: Callable[..., "Imported"]) -> int:
    named = {name: pairs(call.options[name], f"--{name}") for name in ("map", "default")}
    result = method(**call.options | named)
    call.out.result(result)
    return Refused.exit_code if result.refused else 0


@command(
    "import-mlflow",
    "Data",
    "evallog import-mlflow disk-faults sqlite:///mlflow.db \\\n    --map model=params.algo "
    "--dry-run",
    _importing,
)
def import_mlflow(
    call: Call,
    experiment: Experiment,
    uri: Annotated[str, argument("URI", "An mlruns folder, a database or a tracking server.")],
    from_experiment: Annotated[
        Text,
        option(
            "Options",
            "NAME|ID",
            "MLflow's experiment. By default the one of the same name, else the only one.",
        ),
    ] = None,
) -> int:
    """Bring in MLflow's runs, under an existing plan."""
    return _import(call, call.log.import_mlflow)


@command(
    "import-table",
    "Data",
    "evallog import-table disk-faults results.xlsx --map model=Method --dry-run",
    _importing,
)
def import_table(
    call: Call,
    experiment: Experiment,
    file: Annotated[str, argument("FILE", "CSV, xlsx, Parquet or JSON Lines: one run a row.")],
    sheet: Annotated[
        Text, option("Options", "NAME", "The sheet of a workbook that has several.")
    ] = None,
    encoding: Annotated[
        Text, option("Options", "NAME", "Of a text file; by default UTF-8.")
    ] = None,
    date_format: Annotated[
        Text, option("Options", "PATTERN", "For dates that are ambiguous, such as %d/%m/%Y.")
    ] = None,
) -> int:
    """Bring in a spreadsheet of past runs, under an existing plan."""
    return _import(call, call.log.import_table)


@command("prune", "Data", "evallog prune disk-faults --split validation --before 2026-01-01")
def prune(
    call: Call,
    experiment: Experiment,
    split: Annotated[
        Text,
        option("Options", "SPLIT", "Only of validation runs, or only of test runs.", "--split"),
    ] = None,
    before: Annotated[
        Text, option("Options", "TIME", "Only of runs recorded before this ISO date or time.")
    ] = None,
) -> None:
    """Drop kept predictions. Runs and their numbers stay."""
    call.out.result(call.log.prune(**call.options))


@command("db upgrade", "Data", "evallog db upgrade --db postgresql://owner@localhost/evallog")
def upgrade(call: Call) -> None:
    """Bring the database to this version's schema."""
    call.out.result(call.log.upgrade())
