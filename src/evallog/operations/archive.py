"""The `export` and `import` operations, which move a whole log by way of a JSON Lines file."""

import os
from pathlib import Path

from evallog.basics.shell import shell_command
from evallog.basics.values import PathLike
from evallog.basics.wording import quoted
from evallog.errors import Refused
from evallog.results import Exported, ImportedLog
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.oversight import Oversight
from evallog.store.reader import Reader
from evallog.transfer import archive
from evallog.transfer.output import output_path


def export(database: Database, file: PathLike) -> Exported:
    """Write all the log's entries and kept predictions to a file that `import` can read."""
    path = output_path(file, database, "an export is .jsonl. For a table, use `list --csv`.")
    with database.read() as reader:
        return archive.export(reader, path)


def import_log(database: Database, file: PathLike) -> ImportedLog:
    """Add the entries and kept predictions of an exported file to the log, in one transaction."""
    source = archive.Archive(Path(os.path.expanduser(file)))
    if database.revision() is None and not source.is_pipe:
        # Reading the file through first keeps a damaged one from leaving an empty log behind.
        for _ in source:
            pass
    with database.write(create=True) as writer:
        keeps_logins = writer.keep_imported_logins()
        imported = archive.import_archive(writer, source)
        if imported.added and not keeps_logins:
            _refuse_lost_reviews(writer, imported.entries - imported.added, source.path)
        return imported


def _refuse_lost_reviews(reader: Reader, last_known: int, path: Path) -> None:
    """Refuse to import entries that need a reviewer if they would be signed by a non-reviewer.

    The Postgres server signs imported entries with the importer's login, unless the importer owns
    the log's tables. The refusal is not written into the log, because the exported file would then
    no longer be a continuation of the log.
    """
    for experiment in reader.experiments():
        breaches = Oversight(Experiment(reader, experiment)).breaches
        if any(breach.entry > last_known for breach in breaches):
            raise Refused(
                f"{path} has entries of {quoted(experiment)} that need a reviewer, and the server "
                f"would put your login, {reader.login()}, on all of them. Nothing was imported. "
                "Only the role that owns the log's tables can import entries under their original "
                f"names. As that role, run:\n  {shell_command('import', [str(path)])}",
                "not-a-reviewer",
            )
