"""Keeps `fork` and SQLite apart.

A child inherits SQLite's belief that it holds its parent's locks, and any mutex that another
thread held. So a fork waits until no other thread is inside SQLite or in mid-write.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from evallog.errors import DatabaseError


@dataclass
class _Process:
    # Held during a fork, so what it guards is whole in the child.
    mutex: threading.Condition = field(default_factory=threading.Condition)
    # A thread's id, once for each `held_off` that it is in.
    inside: list[int] = field(default_factory=list)
    connections: set["OwnConnection"] = field(default_factory=set)
    waiting_forks: int = 0
    timeout: float = 0
    forked_in_use: bool = False


process = _Process()


class OwnConnection(sqlite3.Connection):
    """A connection that a child neither ends nor closes: that would undo its parent's write."""

    # Such a connection never writes and is never inside a long call, so a child can close it.
    only_holds_lock = False

    @property
    def inherited(self) -> bool:
        return self not in process.connections

    def rollback(self) -> None:
        if not self.inherited:
            super().rollback()

    def close(self) -> None:
        if not self.inherited:
            with held_off(urgent=True):
                try:
                    # Otherwise a cursor that lives on would keep the transaction open.
                    self.rollback()
                finally:
                    super().close()
                    process.connections.discard(self)


C = TypeVar("C", bound=OwnConnection)


def connect(uri: str, kind: type[C]) -> C:
    """Without SQLite's own wait for locks, which ignores Ctrl-C."""
    if process.forked_in_use:
        raise refusal()
    with held_off(urgent=True):
        connection = sqlite3.connect(
            uri, timeout=0, isolation_level=None, check_same_thread=False, factory=kind, uri=True
        )
        process.connections.add(connection)
    return connection


def refusal() -> DatabaseError:
    return DatabaseError(
        "This process was forked in the middle of a transaction on a SQLite log, so it cannot use "
        "one safely. Fork before or after that call, or start workers with the method `spawn`.",
        "database-unsafe",
    )


@contextmanager
def held_off(*, urgent: bool = False) -> Iterator[None]:
    """No fork happens in here. Urgent work, which others may be waiting for, goes before one."""
    me = threading.get_ident()
    with process.mutex:
        if not urgent and me not in process.inside:
            process.mutex.wait_for(lambda: not process.waiting_forks)
        process.inside.append(me)
    try:
        yield
    finally:
        with process.mutex:
            process.inside.remove(me)
            process.mutex.notify_all()


def let_through() -> None:
    """A progress handler that pauses a long query, unless it holds locks, while a fork happens."""
    me = threading.get_ident()
    with process.mutex:
        if process.waiting_forks and process.inside.count(me) == 1:
            process.inside.remove(me)
            try:
                process.mutex.notify_all()
                process.mutex.wait_for(lambda: not process.waiting_forks)
            finally:
                process.inside.append(me)


def _before() -> None:
    process.mutex.acquire()
    process.waiting_forks += 1
    # The wait has an end, because the other thread may be waiting for this one.
    process.mutex.wait_for(lambda: set(process.inside) <= {threading.get_ident()}, process.timeout)


def _in_parent() -> None:
    process.waiting_forks -= 1
    process.mutex.notify_all()
    process.mutex.release()


def _in_child() -> None:
    process.mutex, process.waiting_forks = threading.Condition(), 0
    process.forked_in_use |= bool(process.inside)
    process.inside = [each for each in process.inside if each == threading.get_ident()]
    while process.connections:
        connection = process.connections.pop()
        if connection.only_holds_lock and not process.forked_in_use:
            sqlite3.Connection.close(connection)
        else:
            import ctypes

            # Python would close it when it is collected, or at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
