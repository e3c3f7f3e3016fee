"""Opens transactions on a log, after checking that it is evallog's and has the current schema."""

import os
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import finalize

from sqlalchemy import Connection

from evallog.basics.messages import inform, option, warn
from evallog.basics.wording import listed
from evallog.errors import DatabaseError
from evallog.store import engines, schema
from evallog.store.cleanup import safe_contextmanager
from evallog.store.location import Target, locate
from evallog.store.reader import Reader
from evallog.store.server import Server, log_elsewhere
from evallog.store.sqlite_file import SqliteFile
from evallog.store.sqlite_memory import SqliteMemory
from evallog.store.writer import Writer

if TYPE_CHECKING:
    from alembic.config import Config

_TABLE_NAMES = {
    "sqlite": "SELECT lower(name) FROM sqlite_master WHERE type IN ('table', 'view')",
    "postgresql": "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') "
    "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())",
}
# Alembic keeps the running migration in module globals, so only one thread may migrate at a time.
_ALEMBIC = threading.Lock()


class NoLogYet(DatabaseError):
    """The error for a file or database in which no log has been made yet."""

    code = "database-missing"


def migrations_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    # An editable install has no bundled copy, which would go stale.
    bundled = package / "_migrations"
    return bundled if bundled.is_dir() else package.parents[1] / "migrations"


def _alembic_config() -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(migrations_folder()).replace("%", "%%"))
    return config


def _migrate(connection: Connection, config: "Config") -> None:
    from alembic import command

    config.attributes["connection"] = connection
    with _ALEMBIC:
        command.upgrade(config, "head")


class Database:
    """A log's database, SQLite or Postgres, from which transactions are opened."""

    def __init__(self, target: Target = None) -> None:
        self.location = locate(target)
        self._backend: SqliteFile | SqliteMemory | Server
        if self.location.sqlite:
            path = self.location.path
            self._backend = SqliteFile(path, engines.lock_timeout()) if path else SqliteMemory()
            # A dropped log's connections would stay open until the next garbage collection.
            finalize(self, self._backend.close)
        else:
            self._backend = Server(self.location)
        self._has_tables = False
        self._inode: tuple[int, int] | None = None

    def __reduce__(self) -> tuple[type["Database"], tuple[Target]]:
        """Pickle only the database's address, so that another process opens its own connections."""
        return Database, (self.location.url,)

    def close(self) -> None:
        self._backend.close()

    @safe_contextmanager
    def read(self) -> Iterator[Reader]:
        """Give a block one consistent view of the log, without creating anything."""
        self._require_file()
        with self._current(write=False) as connection:
            yield Reader(connection)

    @safe_contextmanager
    def write(self, *, create: bool = False) -> Iterator[Writer]:
        """Give a block the write lock, and commit what it writes unless it raises.

        With `create`, a missing log is made in the same transaction, so a failure leaves no log.
        """
        if not create:
            self._require_file()
            if self.location.path and not self._has_tables:
                # A write changes the file's journal mode, so first make sure that it is a log.
                self._require_current(self.revision())
        if not create or (self._file_is_there() and (self._has_tables or self.revision())):
            with self._current(write=True) as connection:
                yield Writer(connection)
            return
        # Importing Alembic is slow, so it is done before the lock is taken.
        config = _alembic_config()
        with self.migrating() as connection:
            revision = self._revision(connection)
            if revision is None:
                _migrate(connection, config)
            else:
                self._require_current(revision)
            yield Writer(connection)
        if revision is None:
            inform(f"Created a new log at {self.location}")

    @safe_contextmanager
    def migrating(self) -> Iterator[Connection]:
        """Give a block the write lock on a new database, or on a log of any known schema."""
        path = self.location.path
        if self.revision() is None and path and not os.path.isdir(path.parent):
            raise DatabaseError(
                f"Cannot create {path}: there is no folder {path.parent}. Make the folder first."
            )
        with self._transaction(write=True) as connection:
            if self._revision(connection) is None:
                self._require_no_other(connection)
            yield connection

    def upgrade(self) -> tuple[str | None, str]:
        """Upgrade the log's schema, and return the schema versions before and after."""
        config = _alembic_config()
        with self.migrating() as connection:
            before = self._revision(connection)
            _migrate(connection, config)
        return before, schema.REVISIONS[-1]

    def revision(self) -> str | None:
        """Return the log's schema version, or None if there is no log yet."""
        if not self._file_is_there():
            return None
        with self._transaction(write=False) as connection:
            return self._revision(connection)

    def give_back_space(self) -> None:
        """Shrink a SQLite file after a prune. Postgres reuses freed space by itself."""
        try:
            if self.location.path:
                with self._transaction(write=True) as connection:
                    driver: Any = connection.connection.driver_connection
                    # Only `executescript` runs the pragma to its end. It would first commit the
                    # open transaction without waiting for readers, hence the rollback.
                    driver.rollback()
                    driver.executescript("BEGIN IMMEDIATE; PRAGMA incremental_vacuum")
        except DatabaseError as error:
            # The prune itself has landed, and later writes reuse the space.
            warn(
                f"The predictions were pruned, but the log's file was not shrunk ({error.code}). "
                "Repeat `prune` later to give the space back."
            )

    def _file_is_there(self) -> bool:
        """Return whether the log's file exists, or True for a log on a server or in memory.

        Connections to a file that has since been deleted or replaced are closed.
        """
        if (path := self.location.path) is None:
            return True
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            found = None
        except OSError as error:
            raise DatabaseError(
                f"{path} cannot be opened: {error.strerror}. Check the path and your rights."
            ) from None
        if found and not stat.S_ISREG(found.st_mode):
            raise DatabaseError(
                f"{path} is not a file, so it cannot hold a log. Set {option('db')} to a file's "
                "path or a Postgres URL."
            )
        inode = (found.st_dev, found.st_ino) if found else None
        if inode != self._inode:
            # Pooled connections would go on writing to the old file.
            self.close()
            self._has_tables, self._inode = False, inode
        return found is not None

    def _require_file(self) -> None:
        if not self._file_is_there():
            self._require_current(None)

    @safe_contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Connection]:
        if isinstance(self._backend, Server):
            transaction = self._backend.transaction(write=write, has_log=self._has_tables)
        else:
            transaction = self._backend.transaction(write=write)
        with engines.explained(self.location), transaction as connection:
            yield connection

    @safe_contextmanager
    def _current(self, *, write: bool) -> Iterator[Connection]:
        """Open a transaction, and raise unless the database holds a log of the current schema."""
        with self._transaction(write=write) as connection:
            revision = self._revision(connection)
            other_log = None if revision else log_elsewhere(connection)
            self._require_current(revision, f" {other_log.advice}" if other_log else "")
            self._has_tables = True
            yield connection

    def _revision(self, connection: Connection) -> str | None:
        if not self._has_tables:
            names = set(connection.exec_driver_sql(_TABLE_NAMES[connection.dialect.name]).scalars())
            if schema.VERSION_TABLE not in names:
                self._require_free(names)
                return None
        query = f"SELECT version_num FROM {schema.VERSION_TABLE}"
        # A server has usually told the revision as the transaction began.
        told: str | None = connection.info.pop("revision", None)
        revision = told or connection.exec_driver_sql(query).scalar()
        if revision is not None and revision not in schema.REVISIONS:
            raise DatabaseError(
                f"{self.location} was written by a newer evallog (schema {revision}; this "
                f"version knows up to {schema.REVISIONS[-1]}). The log was left untouched. "
                "Upgrade evallog.",
                "database-newer",
            )
        return revision

    def _require_free(self, names: set[str]) -> None:
        """Raise if another tool's tables have any of the names that evallog's tables need."""
        if taken := sorted(names & set(schema.metadata.tables)):
            raise DatabaseError(
                f"{self.location} is not an evallog log: another tool has tables there named "
                f"{listed(taken)}. It was left untouched. Give evallog a database of its own "
                f"with {option('db')}.",
                "database-foreign",
            )

    def _require_no_other(self, connection: Connection) -> None:
        """Raise or warn before a second log is made in one database, as each misses some runs."""
        if (other_log := log_elsewhere(connection)) is None:
            return
        if other_log.probably_meant:
            raise DatabaseError(
                f"No second log was made at {self.location}. {other_log.advice} To make a second "
                "log after all, name another schema in the same way.",
                "database-ambiguous",
            )
        warn(f"This makes a second log in {self.location}. {other_log.advice}")

    def _require_current(self, revision: str | None, advice: str = "") -> None:
        if revision is None:
            raise NoLogYet(
                f"There is no log at {self.location} yet. Start one with `evallog plan`, or name "
                f"another with {option('db')} or EVALLOG_DB.{advice}"
            )
        if revision != schema.REVISIONS[-1]:
            raise DatabaseError(
                f"{self.location} has the older schema {revision}, which this version of evallog "
                "cannot use. Back the log up, then run `evallog db upgrade`.",
                "database-older",
            )
