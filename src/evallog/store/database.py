"""Transactions on a database that is known to be ours and of this version."""

import logging
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet, finalize

from sqlalchemy import Connection

from evallog.errors import DatabaseError
from evallog.store import engines, schema
from evallog.store.location import Target, locate
from evallog.store.reader import Reader
from evallog.store.writer import Writer
from evallog.wording import listed

if TYPE_CHECKING:
    from alembic.config import Config

messages = logging.getLogger("evallog")

_TABLE_NAMES = {
    "sqlite": "SELECT lower(name) FROM sqlite_master WHERE type IN ('table', 'view')",
    "postgresql": "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') "
    "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())",
}
# Alembic keeps the running migration in module globals.
_ALEMBIC = threading.Lock()
_FILE_LOGS: "WeakSet[Database]" = WeakSet()


def _close_files() -> None:
    """A child would believe it holds its parent's file locks, and could lose what it writes."""
    for database in _FILE_LOGS.copy():
        database.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_files)


class NoLogYet(DatabaseError):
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
    def __init__(self, target: Target = None) -> None:
        self.location = locate(target)
        self._engine = engines.make_engine(self.location)
        self._process = os.getpid()
        self._has_tables = False
        self._inode: tuple[int, int] | None = None
        if self.location.path:
            _FILE_LOGS.add(self)
            # A dropped log's connections would stay open until the next garbage collection.
            finalize(self, self._engine.dispose)

    def __reduce__(self) -> tuple[type["Database"], tuple[Target]]:
        """Another process gets its own connections."""
        return Database, (self.location.url,)

    def close(self) -> None:
        # A forked worker must neither use nor close its parent's connections.
        self._engine.dispose(close=self._process == os.getpid())
        self._process = os.getpid()

    @contextmanager
    def read(self) -> Iterator[Reader]:
        """One consistent view of the log. Never creates anything."""
        self._require_file()
        with self._current(write=False) as connection:
            yield Reader(connection)

    @contextmanager
    def write(self, *, create: bool = False) -> Iterator[Writer]:
        """One transaction. With `create`, a new log is made within it, so both land or neither."""
        if not create:
            self._require_file()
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
            messages.info("Created a new log at %s", self.location)

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        """The write lock on a database that is new, or ours at any version that we know."""
        if self.revision() is None and (path := self.location.path):
            if not os.path.isdir(path.parent):
                raise DatabaseError(f"Cannot create {path}: there is no folder {path.parent}.")
            with self._connect() as connection:
                if file := engines.file_of(connection):
                    file.prepare_new_file()
        with self._transaction(write=True) as connection:
            yield connection

    def upgrade(self) -> tuple[str | None, str]:
        """Bring the schema to this version. Returns the revisions before and after."""
        config = _alembic_config()
        with self.migrating() as connection:
            before = self._revision(connection)
            _migrate(connection, config)
        return before, schema.REVISIONS[-1]

    def revision(self) -> str | None:
        if not self._file_is_there():
            return None
        with self._transaction(write=False) as connection:
            return self._revision(connection)

    def give_back_space(self) -> None:
        """Postgres reuses freed space by itself; a SQLite file has to be told to shrink."""
        try:
            with self._connect() as connection:
                if file := engines.file_of(connection):
                    file.give_back_space()
        except DatabaseError as error:
            # The prune itself has landed, and later writes reuse the space.
            messages.warning("The file was not shrunk (%s). Repeat `prune` later.", error.code)

    def _file_is_there(self) -> bool:
        """True also where the log needs no file. Notices one that was deleted or replaced."""
        if (path := self.location.path) is None:
            return True
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            found = None
        except OSError as error:
            raise DatabaseError(f"{path} cannot be opened: {error.strerror}.") from None
        if found and not stat.S_ISREG(found.st_mode):
            raise DatabaseError(f"{path} is not a file. Give --db a file's path or a URL.")
        inode = (found.st_dev, found.st_ino) if found else None
        if inode != self._inode:
            # Pooled connections would go on writing to the old file.
            self.close()
            self._has_tables, self._inode = False, inode
        return found is not None

    def _require_file(self) -> None:
        if not self._file_is_there():
            self._require_current(None)

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        if self._process != os.getpid():
            self.close()
        with engines.explained(self.location), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Connection]:
        with self._connect() as connection, engines.begun(connection, write=write):
            yield connection

    @contextmanager
    def _current(self, *, write: bool) -> Iterator[Connection]:
        with self._transaction(write=write) as connection:
            self._require_current(self._revision(connection))
            self._has_tables = True
            yield connection

    def _revision(self, connection: Connection) -> str | None:
        if not self._has_tables:
            names = set(connection.exec_driver_sql(_TABLE_NAMES[connection.dialect.name]).scalars())
            if schema.VERSION_TABLE not in names:
                self._require_free(names)
                return None
        query = f"SELECT version_num FROM {schema.VERSION_TABLE}"
        revision: str | None = connection.exec_driver_sql(query).scalar()
        if revision is not None and revision not in schema.REVISIONS:
            raise DatabaseError(
                f"{self.location} was written by a newer evallog (schema {revision}; this one "
                f"knows up to {schema.REVISIONS[-1]}). It was left untouched. Upgrade evallog.",
                "database-newer",
            )
        return revision

    def _require_free(self, names: set[str]) -> None:
        if taken := sorted(names & set(schema.metadata.tables)):
            raise DatabaseError(
                f"{self.location} is not an evallog log: another tool has tables there named "
                f"{listed(taken)}. It was left untouched. Give evallog a database of its own "
                "with --db.",
                "database-foreign",
            )

    def _require_current(self, revision: str | None) -> None:
        if revision is None:
            raise NoLogYet(
                f"There is no log at {self.location} yet. Start one with `evallog plan`, or name "
                "another with --db or EVALLOG_DB."
            )
        if revision != schema.REVISIONS[-1]:
            raise DatabaseError(
                f"{self.location} has the older schema {revision}. Back it up, then run "
                "`evallog db upgrade`.",
                "database-older",
            )
