"""Runs transactions on a log that is kept in a SQLite file.

The file has a rollback journal, so between transactions it is complete and nobody holds a lock.
A file that an earlier version left in WAL mode is switched by the first write that has it alone.
"""

import errno
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePath
from typing import Any, TypeVar
from urllib.parse import quote

from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.pool import NullPool, Pool, QueuePool

from evallog.errors import DatabaseError
from evallog.store import forks, places
from evallog.store.cleanup import Cleanup, cleaning_up, safe_contextmanager
from evallog.store.file_handle import COMMITTING, READING, WRITING, FileHandle, busy_error
from evallog.store.forks import ForkSafeConnection
from evallog.store.sqlite_view import View, WriterWatch

T = TypeVar("T")

BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED")
_WRITER_SETTINGS = (
    "PRAGMA foreign_keys = ON;"
    # EXTRA also flushes the journal's removal, which is the commit.
    "PRAGMA synchronous = EXTRA;"
    # On macOS a plain fsync stops at the disk's own cache. Other systems ignore this setting.
    "PRAGMA fullfsync = ON;"
    # Readers are shut out once a write spills from memory to the file. This is about 80 MB.
    "PRAGMA cache_spill = 20000;"
    # The first read of the file undoes any write that was cut off.
    "PRAGMA schema_version"
)
# Seconds between attempts to take a lock. A judgement: about the time that a short write takes.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.01
# SQLAlchemy's `creator` takes no arguments, so a reader leaves its view here for it.
_next = threading.local()


@cache
def _view_engine() -> Engine:
    return create_engine("sqlite://", creator=lambda: _next.view, poolclass=NullPool)


def file_uri(path: PurePath) -> str:
    """Return the URI by which SQLite opens the file at an absolute path.

    SQLite accepts no host in a URI, so a Windows share goes in the path: file:////host/share/name.
    """
    name = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{name}" if name.startswith("/") else f"file:///{name}"


def _connect_reader(path: str, options: str, cleanup: Cleanup) -> ForkSafeConnection:
    connection = forks.connect(f"{file_uri(Path(path))}?{options}", ForkSafeConnection)
    cleanup.add(connection.close)
    return connection


def _is_busy(error: sqlite3.OperationalError) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(BUSY)


def _retry_while_busy(attempt: Callable[[], T], timeout: float) -> T:
    deadline, pause = time.monotonic() + timeout, _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _is_writable(path: str) -> bool:
    """Return whether this user may write to a file and its folder, as far as they exist yet."""
    needed = (path, os.path.dirname(path))
    # Existence is asked first. Otherwise a file that another writer creates between the two
    # questions would seem to be both there and unwritable.
    return all(not os.path.exists(name) or os.access(name, os.W_OK) for name in needed)


class _WriteConnection(ForkSafeConnection):
    """A SQLite connection whose commit waits for readers, for at most `timeout` seconds."""

    path: str
    timeout: float

    def commit(self) -> None:
        try:
            _retry_while_busy(super().commit, self.timeout)
        except sqlite3.OperationalError as error:
            if not _is_busy(error):
                raise
            raise DatabaseError(
                f"{self.path} is locked by a reader that does not give way, such as another "
                "program or a suspended command. Nothing was written. End that reader, or wait "
                "longer by setting EVALLOG_LOCK_TIMEOUT (seconds).",
                "database-locked",
            ) from None


def _connect_writer(path: str, timeout: float) -> _WriteConnection:
    """Open a SQLite file for writing, which also undoes any earlier write that was cut off."""
    connection = forks.connect(f"{file_uri(Path(path))}?mode=rw", _WriteConnection)
    connection.path, connection.timeout = path, timeout
    try:
        _retry_while_busy(partial(connection.executescript, _WRITER_SETTINGS), timeout)
    except BaseException:
        connection.close()
        raise
    return connection


class SqliteFile:
    """The source of transactions on one SQLite file."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self._timeout = path, timeout
        self._wait = partial(_retry_while_busy, timeout=timeout)
        self._mount = cache(places.mount_of)
        creator = partial(_connect_writer, str(path), timeout)
        self._engine = create_engine(
            "sqlite://", creator=creator, poolclass=QueuePool, max_overflow=-1
        )
        self._process = os.getpid()
        self._real_path: str | None = None

    def close(self) -> None:
        self._engine.dispose(close=self._process == os.getpid())
        self._process = os.getpid()
        self._mount.cache_clear()

    @safe_contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Give a block a connection in a transaction, and commit unless the block raises."""
        path = os.path.realpath(self._path)
        # A connection keeps its journal beside the name that the file had when it was opened.
        if self._process != os.getpid() or path != self._real_path:
            self.close()
            self._real_path = path
        forks.process.timeout = self._timeout
        with cleaning_up() as cleanup:
            forks.release_holds_at_end(cleanup)
            if write:
                yield from self._write(path, cleanup)
            else:
                yield self._begin_read(path, cleanup)

    def _open(self, path: str, cleanup: Cleanup, *, write: bool) -> FileHandle:
        if forks.process.forked_in_use:
            raise forks.forked_error()
        file = FileHandle(path, write=write)
        cleanup.add(file.close)
        try:
            if write and not _is_writable(path):
                raise OSError(errno.EROFS, "no right to write the file or its folder")
            return file.open()
        except OSError as error:
            names = {errno.EROFS: "SQLITE_READONLY", errno.ENOSPC: "SQLITE_FULL"}
            failure = sqlite3.OperationalError(error.strerror)
            failure.sqlite_errorname = names.get(error.errno or 0, "SQLITE_CANTOPEN")
            raise failure from None

    def _take_write_lock(
        self, path: str, cleanup: Cleanup, *, recovering: bool = False
    ) -> FileHandle:
        """Take evallog's own write lock on the file, and make forks wait, until `cleanup` runs.

        SQLite may change the file only under this lock, even to undo a write that looks dead.
        """
        if hazard := places.hazard(path, self._mount(path), recovering=recovering):
            raise hazard
        file = self._open(path, cleanup, write=True)
        self._wait(partial(file.lock, WRITING))
        self._refresh_folder(path)
        forks.release_holds_at_end(cleanup)
        forks.hold()
        return file

    def _refresh_folder(self, path: str) -> None:
        """Open the SQLite file's folder, which makes NFS notice a journal file that was created
        there.
        """
        if self._mount(path).network:
            with suppress(OSError):
                os.scandir(os.path.dirname(path)).close()

    def _write(self, path: str, cleanup: Cleanup) -> Iterator[Connection]:
        """Take the write lock, yield a connection in a transaction once, and then commit."""
        file = self._take_write_lock(path, cleanup)
        if file.in_wal_mode():
            self._leave_wal_mode(file, cleanup)
        cleanup.add(partial(self._close_if_interrupted, cleanup))
        connection = self._engine.connect()
        cleanup.add(connection.close)
        driver: Any = connection.connection.driver_connection
        cleanup.add(partial(self._end_write, file, connection, driver, self._engine.pool))
        if not file.header():
            # A file takes this setting only while it is empty, and outside a transaction.
            self._wait(partial(driver.execute, "PRAGMA auto_vacuum = INCREMENTAL"))
        connection.begin()
        self._wait(partial(driver.execute, "BEGIN IMMEDIATE"))
        yield connection
        if driver.inherited:
            raise forks.forked_error()
        # Keeps new readers out, and tells the present readers to give way.
        file.lock(COMMITTING)
        connection.commit()

    def _close_if_interrupted(self, cleanup: Cleanup) -> None:
        """Discard the pool of connections after Ctrl-C, which may have left it half changed."""
        if cleanup.interrupted:
            self.close()

    def _leave_wal_mode(self, file: FileHandle, cleanup: Cleanup) -> None:
        """Switch the file to a rollback journal or, if others use it, make WAL mode safe."""
        mount = self._mount(file.path)
        if not file.wal_is_open():
            connection = _connect_writer(file.path, self._timeout)
            cleanup.add(connection.close)
            switch = partial(connection.executescript, "PRAGMA journal_mode = DELETE")
            with suppress(sqlite3.OperationalError):
                _retry_while_busy(switch, self._timeout if mount.network else 0)
            connection.close()
        if not file.in_wal_mode():
            return
        if mount.network:
            raise places.unsafe_error(
                file.path,
                f"is on {mount.point} ({mount.kind}), and another program has it open in WAL "
                "mode, which is unsafe there. Close that program, such as an older evallog.",
            )
        # While this lock is held, nobody removes the WAL that both programs write to.
        self._wait(partial(file.lock, READING))

    def _end_write(
        self, file: FileHandle, connection: Connection, driver: ForkSafeConnection, pool: Pool
    ) -> None:
        """Undo whatever was not committed, and leave the connection without locks or cache."""
        if driver.inherited:
            return
        driver.rollback()
        # Cached pages would outlive a backup that is copied over the file.
        driver.execute("PRAGMA shrink_memory")
        # In WAL mode even an idle connection depends on a lock.
        if file.in_wal_mode() or pool is not self._engine.pool:
            _checkpoint(driver)
            driver.close()
            connection.invalidate()

    def _begin_read(self, path: str, cleanup: Cleanup) -> Connection:
        """Return a connection that sees the file as it is now, until `cleanup` runs."""
        file = self._open(path, cleanup, write=False)
        lock_holder = self._wait(partial(self._take_read_lock, file, cleanup))
        if lock_holder is None and (options := self._wal_options(file)):
            view = self._wal_view(file, options, cleanup)
        else:
            # This connection takes no locks, so they can be released in the middle of a query.
            view = View(_connect_reader(path, "mode=ro&immutable=1", cleanup))
            WriterWatch(view, file, lock_holder).start(cleanup)
        with forks.NoFork():
            _next.view = view
            connection = _view_engine().connect()
            cleanup.add(connection.close)
            del _next.view
            connection.begin()
        return connection

    def _take_read_lock(self, file: FileHandle, cleanup: Cleanup) -> ForkSafeConnection | None:
        """Stop other writers from committing to a SQLite file while it is being read.

        Return the connection that holds SQLite's read lock, or None in WAL mode.
        """
        try:
            file.lock(READING)
            if file.writer_waits():
                raise busy_error()
            self._refresh_folder(file.path)
            if file.in_wal_mode() and not file.has("-journal"):
                return None
            return self._take_sqlite_read_lock(file, cleanup)
        except sqlite3.OperationalError as error:
            file.unlock()
            if error.sqlite_errorname != "SQLITE_READONLY_ROLLBACK":
                raise
        self._undo_dead_write(file.path)
        raise busy_error()

    def _take_sqlite_read_lock(
        self, file: FileHandle, cleanup: Cleanup
    ) -> ForkSafeConnection | None:
        """Return a connection that holds SQLite's read lock, or None if the file is in WAL mode.

        The connection is read-only, so it never undoes a live write whose locks were lost.
        """
        without_locks = bool(self._mount(file.path).unshared_locks)
        # Urgent, because a writer may be waiting for this reader, and a fork for that writer.
        with forks.NoFork(urgent=True):
            connection = _connect_reader(file.path, f"mode=ro&nolock={without_locks:d}", cleanup)
            connection.only_holds_lock = True
            try:
                connection.executescript("BEGIN; PRAGMA schema_version")
            except sqlite3.Error:
                connection.close()
                raise
            if file.in_wal_mode():
                connection.close()
                return None
            return connection

    def _undo_dead_write(self, path: str) -> None:
        if not _is_writable(path):
            raise DatabaseError(
                f"A write to {path} was cut off, and you lack the right to write there, which is "
                "needed to undo it. Run any evallog command on the file as a user with that "
                f"right, or copy the file together with {path}-journal and use the copy.",
                "database-read-only",
            )
        with cleaning_up() as cleanup:
            self._take_write_lock(path, cleanup, recovering=True)
            _connect_writer(path, self._timeout).close()

    def _wal_options(self, file: FileHandle) -> str | None:
        """Return the URI options with which SQLite should read a file that is in WAL mode.

        Such a read creates side files, so the file is opened for writing where that is allowed and
        safe. Otherwise it is opened read-only if it has a write-ahead log. The result is None if it
        has none, and the file can be read as it stands.
        """
        mount = self._mount(file.path)
        if _is_writable(file.path) and not mount.network and not places.hazard(file.path, mount):
            return "mode=rw"
        return "mode=ro" if file.has("-wal") else None

    def _wal_view(self, file: FileHandle, options: str, cleanup: Cleanup) -> View:
        """Return a view of a file in WAL mode, where SQLite itself keeps a reader's snapshot."""
        used_by_others = file.wal_is_open()
        forks.release_holds_at_end(cleanup)
        forks.hold()
        source = _connect_reader(file.path, options, cleanup)

        def end_read() -> None:
            if not source.inherited:
                source.rollback()
                _checkpoint(source)
            if not used_by_others:
                # Lets the last connection that closes remove the side files.
                file.unlock()

        source.execute("BEGIN")
        self._wait(lambda: source.execute("PRAGMA schema_version").fetchall())
        cleanup.add(end_read)
        return View(source)


def _checkpoint(connection: ForkSafeConnection) -> None:
    """Move the write-ahead log into the main file, so that a copy of the main file is complete."""
    with suppress(sqlite3.Error):
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
