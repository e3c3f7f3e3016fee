"""The `export` and `import` operations, which move a whole log by way of a JSON Lines file."""

import os
from pathlib import Path

from evallog.basics.values import PathLike
from evallog.results import Exported, ImportedLog
from evallog.store.database import Database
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
        return archive.import_archive(writer, source)
