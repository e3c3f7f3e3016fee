"""`export` and `import`."""

import os
from pathlib import Path

from evallog.basics.values import PathLike
from evallog.results import Exported, ImportedLog
from evallog.store.database import Database
from evallog.transfer import archive
from evallog.transfer.output import output_path


def export(database: Database, file: PathLike) -> Exported:
    path = output_path(file, database, "an export is .jsonl. For a table, use `list --csv`.")
    with database.read() as reader:
        return archive.export(reader, path)


def import_log(database: Database, file: PathLike) -> ImportedLog:
    source = archive.Archive(Path(os.path.expanduser(file)))
    if database.revision() is None and not source.is_pipe:
        # A damaged file must not leave a new, empty database behind.
        for _ in source:
            pass
    with database.write(create=True) as writer:
        return archive.import_archive(writer, source)
