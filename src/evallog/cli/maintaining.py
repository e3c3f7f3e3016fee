"""The commands that move, shrink or upgrade the log."""

from typing import Annotated

from evallog.cli.command import Call, Experiment, Text, argument, command, option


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
