"""Gives a reader an unchanging view of a SQLite file, without keeping writers waiting for long.

A reader locks the file against commits. If a writer starts to wait, a background thread copies
the file to a private temporary one and releases the lock, and the reader carries on in the copy.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from operator import methodcaller
from queue import Empty, SimpleQueue
from typing import Any

from evallog.errors import DatabaseError
from evallog.store import forks
from evallog.store.cleanup import Cleanup, raise_hidden_interrupt, release_if_held
from evallog.store.file_handle import FileHandle
from evallog.store.forks import ForkSafeConnection

# How often a reader looks for a waiting writer. A judgement: most reads are shorter, and so never
# make a copy, and a writer hardly notices this wait.
_POLL_SECONDS = 0.1
# A judgement: about 8 MB, so that a copy which is no longer needed stops within milliseconds.
_PAGES_PER_STEP = 2000


class View:
    """A stand-in for a SQLite connection, which can move to a copy of the file between queries.

    It offers only the methods that SQLAlchemy and the `sql` command use.
    """

    def __init__(self, source: ForkSafeConnection) -> None:
        self.source = source
        self._configured = source
        self._settings: list[Callable[[ForkSafeConnection], object]] = []

    def __getattr__(self, name: str) -> Callable[..., None]:
        """Return a method that applies a connection setting now, and again after any move."""
        if name not in ("create_function", "set_authorizer", "set_progress_handler"):
            raise AttributeError(name)

        def remember(*arguments: Any, **keywords: Any) -> None:
            self._settings.append(methodcaller(name, *arguments, **keywords))
            with forks.NoFork():
                self._settings[-1](self._configured)

        return remember

    def cursor(self) -> "ViewCursor":
        return ViewCursor(self)

    def close(self) -> None:
        """Do nothing, because the transaction that opened the real connection also closes it."""

    commit = rollback = close

    def fetch(self, query: str, parameters: Any) -> tuple[Any, list[Any]]:
        """Run a query, and return the description of its columns and all of its rows.

        If the view moves to a copy of the file meanwhile, the query is run again on the copy.
        """
        while True:
            with forks.NoFork():
                source = self.source
                if source.inherited:
                    raise forks.forked_error()
                if source is not self._configured:
                    self._configured = source
                    for setting in self._settings:
                        setting(source)
                try:
                    with closing(source.cursor()) as cursor:
                        cursor.execute(query, parameters)
                        result = cursor.description, cursor.fetchall()
                    if source is self.source:
                        return result
                except sqlite3.Error:
                    if source is self.source:
                        raise


class WriterWatch:
    """A background thread that moves a reader to a copy of the SQLite file when a writer waits.

    `lock_holder` is the connection that has SQLite's read lock. Where there is none, no thread
    runs, and a change to the file is only noticed at the end of the read.
    """

    def __init__(self, view: View, file: FileHandle, lock_holder: ForkSafeConnection | None):
        self._view, self._file, self._lock_holder = view, file, lock_holder
        self._original, self._state = view.source, file.state()
        self._stopped = False
        # Unlike a threading.Event, a SimpleQueue still works after Ctrl-C has landed inside it.
        self._wake_up: SimpleQueue[None] = SimpleQueue()
        self._copying = threading.RLock()
        self._thread = threading.Thread(target=self._watch, args=[lock_holder], daemon=True)

    def start(self, cleanup: Cleanup) -> None:
        cleanup.add(self._stop)
        if self._lock_holder:
            try:
                self._thread.start()
            except RuntimeError as error:
                # No thread can start while Python exits, and the read goes on without one.
                raise_hidden_interrupt(error)

    def _stop(self) -> None:
        """End the watch. Raise if the reader stayed on a file that changed under it."""
        if self._original.inherited:
            return
        self._stopped = True
        self._wake_up.put(None)
        # Ctrl-C can leave the mutex locked, and the thread needs it in order to finish.
        release_if_held(forks.process.mutex)
        with self._copying:
            moved = self._view.source is not self._original
        if self._thread.is_alive():
            # The thread is about to end. The limit is for one whose start was interrupted.
            self._thread.join(timeout=1)
        if moved:
            self._view.source.close()
        elif self._file.state() != self._state:
            raise DatabaseError(
                f"{self._file.path} changed while it was being read, because evallog could not "
                "lock the file in that place. Repeat the command.",
                "database-locked",
            )

    def _watch(self, lock_holder: ForkSafeConnection) -> None:
        while not self._stopped:
            with suppress(Empty):
                self._wake_up.get(timeout=_POLL_SECONDS)
            with self._copying:
                if not self._stopped and (self._file.writer_waits() or self._file.has("-journal")):
                    # With no room for a copy, the writer has to wait for the reader.
                    with forks.NoFork(urgent=True), suppress(sqlite3.Error, InterruptedError):
                        self._move_to_copy(lock_holder)
                    return

    def _move_to_copy(self, lock_holder: ForkSafeConnection) -> None:
        def give_up_if_stopped(*_: int) -> None:
            if self._stopped:
                raise InterruptedError

        copy = forks.connect("", ForkSafeConnection)
        try:
            lock_holder.backup(copy, pages=_PAGES_PER_STEP, progress=give_up_if_stopped)
            if self._file.state() == self._state:
                copy.execute("PRAGMA query_only = ON")
                self._view.source = copy
                self._original.interrupt()
                lock_holder.close()
                self._file.unlock()
        finally:
            if self._view.source is not copy:
                copy.close()


class ViewCursor:
    """A database cursor that fetches all rows of a query at once, and then hands them out."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._rows: Iterator[Any] = iter(())
        self.description, self.rowcount, self.lastrowid = None, -1, None

    def execute(self, query: str, parameters: Any = ()) -> None:
        self.description, rows = self._view.fetch(query, parameters)
        self._rows = iter(rows)

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        return list(islice(self._rows, size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())
