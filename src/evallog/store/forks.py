"""Delays `fork` until no other thread is inside SQLite or in the middle of a write.

A forked child inherits SQLite's belief that it holds its parent's locks, and any mutex that
another thread held at that moment. Either could make the child hang or damage the log.
"""

import os
import sqlite3
import threading
import weakref
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from evallog.errors import DatabaseError
from evallog.store.cleanup import Cleanup, release_if_held


class _Process:
    """The state by which all threads of this process keep `fork` from interrupting SQLite work."""

    def __init__(self) -> None:
        # Held during a fork, so that everything it guards is consistent in the child.
        self.mutex = threading.RLock()
        self.changed = threading.Condition(self.mutex)
        # The ids of the threads that a fork must wait for, once for each hold that they have.
        self.holds: list[int] = []
        self.connections: set[ForkSafeConnection] = set()
        self.waiting_forks = 0
        self.timeout = 0.0
        # True in a child that was forked while SQLite was in use.
        self.forked_in_use = False


process = _Process()


class ForkSafeConnection(sqlite3.Connection):
    """A SQLite connection that a forked child neither rolls back nor closes.

    Doing either in the child would undo a write that the parent is still making.
    """

    # True if the connection never writes and is never inside a long call, so a child can close it.
    only_holds_lock = False

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._cursors: list[weakref.ref[sqlite3.Cursor]] = []

    @property
    def inherited(self) -> bool:
        """Return whether the connection is not this process's to use: a parent's, or closed."""
        return self not in process.connections

    def cursor(self) -> sqlite3.Cursor:  # type: ignore[override]
        cursor = super().cursor()
        self._cursors.append(weakref.ref(cursor))
        return cursor

    def rollback(self) -> None:
        """Undo any open transaction, and give up all of SQLite's locks on the file."""
        if self.inherited:
            return
        # A half-read cursor holds a read lock, and a traceback can keep such a cursor for good.
        for reference in self._cursors:
            if cursor := reference():
                cursor.close()
        self._cursors.clear()
        super().rollback()

    def close(self) -> None:
        if self.inherited:
            return
        with NoFork(urgent=True):
            with suppress(sqlite3.Error):
                self.rollback()
            super().close()
            process.connections.discard(self)


C = TypeVar("C", bound=ForkSafeConnection)


def connect(uri: str, factory: type[C]) -> C:
    """Open a SQLite connection that never waits for a lock, since that wait would ignore Ctrl-C."""
    if process.forked_in_use:
        raise forked_error()
    with NoFork(urgent=True):
        connection = sqlite3.connect(
            uri, timeout=0, isolation_level=None, check_same_thread=False, factory=factory, uri=True
        )
        process.connections.add(connection)
    return connection


def forked_error() -> DatabaseError:
    return DatabaseError(
        "This process was forked in the middle of a transaction on a SQLite log, so it cannot use "
        "a SQLite log safely. Fork while no call to evallog is running, or start the workers with "
        "multiprocessing's `spawn` method.",
        "database-unsafe",
    )


def hold(*, urgent: bool = False) -> None:
    """Make any `fork` of the process wait for this thread until it calls `release_holds`.

    A fork that is already waiting goes first, unless the work is `urgent`. Other threads may be
    waiting for urgent work while the fork waits for those threads.
    """
    thread = threading.get_ident()
    with process.mutex:
        if not urgent and thread not in process.holds:
            process.changed.wait_for(lambda: not process.waiting_forks)
        process.holds.append(thread)


def count_holds() -> int:
    """Return how many times this thread has asked that any `fork` of the process wait for it."""
    return process.holds.count(threading.get_ident())


def release_holds(keep: int) -> None:
    """Let the process `fork` again as far as this thread goes, except for its first `keep`
    requests.
    """
    with process.mutex:
        while count_holds() > keep:
            process.holds.remove(threading.get_ident())
        process.changed.notify_all()


def release_holds_at_end(cleanup: Cleanup) -> None:
    """Arrange that when a transaction ends, this thread stops delaying any `fork` of the
    process.
    """
    cleanup.add(partial(release_if_held, process.mutex))
    cleanup.add(partial(release_holds, count_holds()))


class NoFork:
    """A `with` block during which no other thread forks the process."""

    def __init__(self, *, urgent: bool = False) -> None:
        self._urgent = urgent
        self._earlier_holds = count_holds()

    def __enter__(self) -> None:
        hold(urgent=self._urgent)

    def __exit__(self, *_: object) -> None:
        release_holds(self._earlier_holds)


def let_fork_through() -> None:
    """Pause a long query while another thread forks, unless the query's thread holds locks.

    SQLite calls this as its progress handler.
    """
    with process.mutex:
        if process.waiting_forks and count_holds() == 1:
            try:
                release_holds(keep=0)
                process.changed.wait_for(lambda: not process.waiting_forks)
            finally:
                process.holds.append(threading.get_ident())


def _before_fork() -> None:
    process.mutex.acquire()
    process.waiting_forks += 1
    # The wait has a limit, because another thread may be waiting for the thread that forks.
    process.changed.wait_for(lambda: len(process.holds) == count_holds(), process.timeout)


def _after_fork_in_parent() -> None:
    process.waiting_forks -= 1
    process.changed.notify_all()
    process.mutex.release()


def _after_fork_in_child() -> None:
    process.mutex = threading.RLock()
    process.changed = threading.Condition(process.mutex)
    process.waiting_forks = 0
    process.forked_in_use |= bool(process.holds)
    process.holds = [thread for thread in process.holds if thread == threading.get_ident()]
    while process.connections:
        connection = process.connections.pop()
        if connection.only_holds_lock and not process.forked_in_use:
            sqlite3.Connection.close(connection)
        else:
            import ctypes

            # Leak the connection. Python would otherwise close it when collected, or at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
