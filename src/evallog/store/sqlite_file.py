"""Transactions on a database that is only a file.

The file has a rollback journal, so between transactions it is whole and nobody holds a lock. One
that an earlier version left in WAL mode is switched by the first write that has it to itself.
"""

import errno
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.pool import NullPool, Pool, QueuePool

from evallog.errors import DatabaseError
from evallog.store import forks, places
from evallog.store.file_handle import COMMITTING, READING, WRITING, FileHandle, busy
from evallog.store.forks import OwnConnection
from evallog.store.sqlite_view import View

T = TypeVar("T")

BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED")
# EXTRA also flushes the journal's removal, which is the commit. Readers are shut out once a write
# spills from memory to the file, which it does at about 80 MB.
_SETTINGS = (
    "PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA; PRAGMA cache_spill = 20000; "
    "PRAGMA schema_version"
)
# SQLAlchemy's `creator` takes no arguments, so a reader leaves its view here.
_next = threading.local()


@cache
def _view_engine() -> Engine:
    return create_engine("sqlite://", creator=lambda: _next.view, poolclass=NullPool)


def _uri(path: str, options: str = "mode=rw") -> str:
    return f"{Path(path).as_uri()}?{options}"


def _is_busy(error: sqlite3.OperationalError) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(BUSY)


def _retry_while_busy(attempt: Callable[[], T], timeout: float) -> T:
    deadline, pause = time.monotonic() + timeout, 0.001
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.01)


def _writable(path: str) -> bool:
    needed = (path, os.path.dirname(path))
    return all(os.access(each, os.W_OK) or not os.path.exists(each) for each in needed)


class _WriteConnection(OwnConnection):
    path: str | None
    timeout: float

    def commit(self) -> None:
        try:
            _retry_while_busy(super().commit, self.timeout)
        except sqlite3.OperationalError as error:
            if not _is_busy(error):
                raise
            raise DatabaseError(
                f"{self.path} is locked by a reader that does not give way, such as another "
                "program or a suspended command. Nothing was written. End it, or wait longer by "
                "setting EVALLOG_LOCK_TIMEOUT (seconds).",
                "database-locked",
            ) from None


def _connect_writer(path: str | None, timeout: float) -> _WriteConnection:
    """Opening one also undoes a write that was cut off."""
    connection = forks.connect(_uri(path) if path else ":memory:", _WriteConnection)
    connection.path, connection.timeout = path, timeout
    try:
        _retry_while_busy(partial(connection.executescript, _SETTINGS), timeout)
    except BaseException:
        connection.close()
        raise
    return connection


class SqliteFile:
    def __init__(self, path: Path | None, timeout: float) -> None:
        self._path, self._timeout = path, timeout
        self._wait = partial(_retry_while_busy, timeout=timeout)
        self._mount = cache(places.mount_of)
        sizes = {"max_overflow": -1} if path else {"pool_size": 1, "max_overflow": 0}
        creator = partial(_connect_writer, str(path) if path else None, timeout)
        self._engine = create_engine("sqlite://", creator=creator, poolclass=QueuePool, **sizes)
        self._process = os.getpid()
        self._real_path: str | None = None

    def close(self) -> None:
        self._engine.dispose(close=self._process == os.getpid())
        self._process = os.getpid()
        self._mount.cache_clear()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        path = os.path.realpath(self._path) if self._path else None
        # A connection keeps its journal beside the name that the file had when it was opened.
        if self._process != os.getpid() or path != self._real_path:
            self.close()
            self._real_path = path
        forks.process.timeout = self._timeout
        with ExitStack() as stack:
            if path is None:
                connection = stack.enter_context(self._engine.begin())
                connection.exec_driver_sql("BEGIN")
                yield connection
            else:
                begin = self._writing if write else self._reading
                yield stack.enter_context(begin(path))

    def _open(self, path: str, *, write: bool) -> FileHandle:
        if forks.process.forked_in_use:
            raise forks.refusal()
        try:
            if write and not _writable(path):
                raise OSError(errno.EROFS, "no right to write the file or its folder")
            return FileHandle(path, write=write)
        except OSError as error:
            names = {errno.EROFS: "SQLITE_READONLY", errno.ENOSPC: "SQLITE_FULL"}
            failure = sqlite3.OperationalError(error.strerror)
            failure.sqlite_errorname = names.get(error.errno or 0, "SQLITE_CANTOPEN")
            raise failure from None

    @contextmanager
    def _write_lock(self, path: str, *, recovering: bool = False) -> Iterator[FileHandle]:
        """Only in here may SQLite change the file, even to undo what looks like a dead write."""
        if hazard := places.hazard(path, self._mount(path), recovering=recovering):
            raise hazard
        with self._open(path, write=True) as file:
            self._wait(partial(file.lock, WRITING))
            self._refresh_folder(path)
            with forks.held_off():
                yield file

    def _refresh_folder(self, path: str) -> None:
        """NFS remembers that there was no journal until the folder is opened again."""
        if self._mount(path).network:
            with suppress(OSError):
                os.scandir(os.path.dirname(path)).close()

    @contextmanager
    def _writing(self, path: str) -> Iterator[Connection]:
        with self._write_lock(path) as file, ExitStack() as stack:
            if file.in_wal_mode():
                self._leave_wal_mode(file)
            connection = stack.enter_context(self._engine.connect())
            stack.callback(self._release, file, connection, self._engine.pool)
            driver: Any = connection.connection.driver_connection
            if not file.header():
                # A file takes this only while it is empty, and outside a transaction.
                self._wait(partial(driver.execute, "PRAGMA auto_vacuum = INCREMENTAL"))
            with connection.begin():
                self._wait(partial(driver.execute, "BEGIN IMMEDIATE"))
                yield connection
                if driver.inherited:
                    raise forks.refusal()
                # Keeps new readers out, and tells those who are in to give way.
                file.lock(COMMITTING)

    def _leave_wal_mode(self, file: FileHandle) -> None:
        mount = self._mount(file.path)
        if not file.wal_is_open():
            with closing(_connect_writer(file.path, self._timeout)) as connection:
                switch = partial(connection.executescript, "PRAGMA journal_mode = DELETE")
                with suppress(sqlite3.OperationalError):
                    _retry_while_busy(switch, self._timeout if mount.network else 0)
        if not file.in_wal_mode():
            return
        if mount.network:
            raise places.unsafe(
                file.path,
                f"is on {mount.point} ({mount.kind}), and another program has it open in WAL "
                "mode, which is unsafe there. Close that program, such as an older evallog.",
            )
        # While this is held, nobody removes the WAL that both programs write to.
        self._wait(partial(file.lock, READING))

    def _release(self, file: FileHandle, connection: Connection, pool: Pool) -> None:
        driver: Any = None if connection.invalidated else connection.connection.driver_connection
        if driver is None or driver.inherited:
            return
        driver.rollback()
        # Cached pages would outlive a backup that is copied over the file.
        driver.execute("PRAGMA shrink_memory")
        # In WAL mode even an idle connection depends on a lock.
        if file.in_wal_mode() or pool is not self._engine.pool:
            _checkpoint(driver)
            connection.invalidate()

    @contextmanager
    def _reading(self, path: str) -> Iterator[Connection]:
        with self._open(path, write=False) as file, ExitStack() as stack:
            if holder := self._wait(partial(self._read_lock, file)):
                stack.callback(holder.close)
            if holder is None and (options := self._wal_options(file)):
                view = stack.enter_context(self._wal_view(file, options))
            else:
                # This connection takes no locks, so they can be let go in the middle of a query.
                source = forks.connect(_uri(path, "mode=ro&immutable=1"), OwnConnection)
                view = View(stack.enter_context(closing(source)))
                stack.enter_context(view.giving_way(file, holder))
            with forks.held_off():
                _next.view = view
                connection = stack.enter_context(_view_engine().begin())
                del _next.view
            yield connection

    def _read_lock(self, file: FileHandle) -> OwnConnection | None:
        """Blocks commits. Returns the connection with SQLite's shared lock, or None for WAL."""
        try:
            file.lock(READING)
            if file.writer_waits():
                raise busy()
            self._refresh_folder(file.path)
            if file.in_wal_mode() and not file.has("-journal"):
                return None
            return _lock_holder(file, unlocked=bool(self._mount(file.path).unshared_locks))
        except sqlite3.OperationalError as error:
            file.unlock()
            if error.sqlite_errorname != "SQLITE_READONLY_ROLLBACK":
                raise
        self._recover(file.path)
        raise busy()

    def _recover(self, path: str) -> None:
        if not _writable(path):
            raise DatabaseError(
                f"A write to {path} was cut off, and undoing it takes the right to write there. "
                "Run any evallog command on it with that right, or copy it together with "
                f"{path}-journal.",
                "database-read-only",
            )
        with self._write_lock(path, recovering=True):
            _connect_writer(path, self._timeout).close()

    def _wal_options(self, file: FileHandle) -> str | None:
        """Reading in WAL mode makes side files, which is not for every reader or place to do."""
        mount = self._mount(file.path)
        if _writable(file.path) and not mount.network and not places.hazard(file.path, mount):
            return "mode=rw"
        return "mode=ro" if file.has("-wal") else None

    @contextmanager
    def _wal_view(self, file: FileHandle, options: str) -> Iterator[View]:
        shared = file.wal_is_open()
        uri = _uri(file.path, options)
        with forks.held_off(), closing(forks.connect(uri, OwnConnection)) as source:
            source.execute("BEGIN")
            self._wait(lambda: source.execute("PRAGMA schema_version").fetchall())
            try:
                yield View(source)
            finally:
                if not source.inherited:
                    source.rollback()
                    _checkpoint(source)
                if not shared:
                    # Lets the last to close remove the side files.
                    file.unlock()


def _lock_holder(file: FileHandle, *, unlocked: bool) -> OwnConnection | None:
    """Read-only, so that it never undoes a live write whose locks were lost."""
    # Urgent, because a writer may be waiting for this reader, and a fork for that writer.
    with forks.held_off(urgent=True), ExitStack() as undo:
        holder = forks.connect(_uri(file.path, f"mode=ro&nolock={unlocked:d}"), OwnConnection)
        holder.only_holds_lock = True
        undo.callback(holder.close)
        holder.executescript("BEGIN; PRAGMA schema_version")
        if file.in_wal_mode():
            return None
        undo.pop_all()
        return holder


def _checkpoint(connection: OwnConnection) -> None:
    """Moves the WAL into the main file, so that a copy of that is whole."""
    with suppress(sqlite3.Error):
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
