"""One reader's unchanging view of a SQLite file, which does not keep writers waiting for long.

A reader locks the file against commits. If a writer comes to wait for it, a thread copies the file
to a private temporary one and lets go, and the reader carries on in the copy.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from operator import methodcaller
from typing import Any

from evallog.errors import DatabaseError
from evallog.store import forks
from evallog.store.file_handle import FileHandle
from evallog.store.forks import OwnConnection

# How often a reader looks for a waiting writer. A shorter read never makes a copy.
_POLL_SECONDS = 0.1
_PAGES_A_STEP = 2000


class View:
    """As much of a driver's connection as SQLAlchemy and `sql` use."""

    def __init__(self, source: OwnConnection) -> None:
        self._source = source
        self._configured = source
        self._settings: list[Callable[[OwnConnection], object]] = []

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in ("create_function", "set_authorizer", "set_progress_handler"):
            raise AttributeError(name)

        def remember(*arguments: Any, **keywords: Any) -> None:
            self._settings.append(methodcaller(name, *arguments, **keywords))
            with forks.held_off():
                self._settings[-1](self._configured)

        return remember

    def cursor(self) -> "Cursor":
        return Cursor(self)

    def close(self) -> None:
        """Whoever made the view ends it."""

    commit = rollback = close

    def fetch(self, query: str, parameters: Any) -> tuple[Any, list[Any]]:
        """A query that was under way when the file was let go is run again, on the copy."""
        while True:
            with forks.held_off():
                source = self._source
                if source.inherited:
                    raise forks.refusal()
                if source is not self._configured:
                    self._configured = source
                    for setting in self._settings:
                        setting(source)
                try:
                    with closing(source.execute(query, parameters)) as cursor:
                        found = cursor.description, cursor.fetchall()
                    if source is self._source:
                        return found
                except sqlite3.Error:
                    if source is self._source:
                        raise

    @contextmanager
    def giving_way(self, file: FileHandle, holder: OwnConnection | None) -> Iterator[None]:
        """`holder` has SQLite's lock on the file. Without one, a change can only be noticed."""
        first, state, done = self._source, file.state(), threading.Event()
        watcher = threading.Thread(
            target=self._watch, args=(file, holder, state, done), daemon=True
        )
        # No thread can start while Python exits.
        with suppress(RuntimeError):
            watcher.start()
        try:
            yield
        finally:
            done.set()
            if watcher.is_alive():
                watcher.join()
            if self._source is not first:
                self._source.close()
            elif not first.inherited and file.state() != state:
                raise DatabaseError(
                    f"{file.path} changed while it was being read, and evallog could not lock it "
                    "there. Try again.",
                    "database-locked",
                )

    def _watch(
        self, file: FileHandle, holder: OwnConnection | None, state: object, done: threading.Event
    ) -> None:
        def stop_if_done(*_: int) -> None:
            if done.is_set():
                raise InterruptedError

        while holder and not done.wait(_POLL_SECONDS):
            if file.writer_waits() or file.has("-journal"):
                # With no room for a copy, the writer has to wait for the reader.
                with forks.held_off(urgent=True), suppress(sqlite3.Error, InterruptedError):
                    copy = forks.connect("", OwnConnection)
                    try:
                        holder.backup(copy, pages=_PAGES_A_STEP, progress=stop_if_done)
                        if file.state() == state:
                            copy.execute("PRAGMA query_only = ON")
                            first, self._source = self._source, copy
                            first.interrupt()
                            holder.close()
                            file.unlock()
                    finally:
                        if self._source is not copy:
                            copy.close()
                return


class Cursor:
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
