"""Opens a second log, or an export of one, so that runs can be read from it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from evallog.basics.messages import option
from evallog.basics.values import PathLike
from evallog.basics.wording import visible
from evallog.errors import InputError
from evallog.store.database import Database
from evallog.store.location import locate
from evallog.store.places import database_behind
from evallog.transfer.archive import Archive, import_archive


class SourceLog(NamedTuple):
    """A log that runs are copied from, and the name under which the copies remember it."""

    database: Database
    # A file's name without its folder, or a server's address without its password.
    name: str


@contextmanager
def other_log(source: PathLike, target: Database) -> Iterator[SourceLog]:
    """Open the log that the user named as a source. An export is unpacked into a temporary log."""
    location = locate(source, "source")
    if location == target.location:
        raise InputError(
            f"{option('source')} names the log that is being copied into. Name the other log "
            f"there, and this log with {option('db')}."
        )
    path = location.path
    name = visible(path.name if path else str(location))
    if path and not os.path.exists(path):
        raise InputError(
            f"There is no file {path}. Give {option('source')} the path of a log, the URL of a "
            "Postgres log, or a file that `evallog export` wrote.",
            "not-found",
        )
    if path is None or database_behind(path):
        with closing(Database(source)) as database:
            yield SourceLog(database, name)
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(Path(folder, "export.db"))) as database,
    ):
        # Making the schema first spares the user a message about a new log that is not theirs.
        database.upgrade()
        with database.write() as writer:
            import_archive(writer, Archive(path))
        yield SourceLog(database, name)
