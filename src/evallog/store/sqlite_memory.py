"""Runs transactions on a SQLite log that exists only in this process's memory."""

import threading
from collections.abc import Iterator
from functools import partial

from sqlalchemy import Connection, create_engine
from sqlalchemy.pool import NullPool

from evallog.store import forks
from evallog.store.cleanup import cleaning_up, release_if_held, safe_contextmanager
from evallog.store.forks import ForkSafeConnection


class _LastingConnection(ForkSafeConnection):
    """A connection that stays open when SQLAlchemy closes it, since closing would erase the log."""

    def close(self) -> None:
        self.rollback()


class SqliteMemory:
    """The source of transactions on a log in memory. Threads take turns on its one connection."""

    def __init__(self) -> None:
        self._driver: _LastingConnection | None = None
        self._turn = threading.RLock()
        self._engine = create_engine("sqlite://", creator=lambda: self._driver, poolclass=NullPool)

    def close(self) -> None:
        if self._driver:
            ForkSafeConnection.close(self._driver)

    @safe_contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Give a block a connection in a transaction, and commit unless the block raises."""
        with cleaning_up() as cleanup:
            forks.release_holds_at_end(cleanup)
            cleanup.add(partial(release_if_held, self._turn))
            self._turn.acquire()
            if self._driver is None or self._driver.inherited:
                self._driver = forks.connect(":memory:", _LastingConnection)
            cleanup.add(self._driver.rollback)
            self._driver.execute("PRAGMA foreign_keys = ON")
            connection = self._engine.connect()
            cleanup.add(connection.close)
            connection.exec_driver_sql("BEGIN")
            yield connection
            connection.commit()
