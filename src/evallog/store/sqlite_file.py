"""SQLite connections, set up around the traps of a database that is only a file."""

import os
import sqlite3
import time
from pathlib import Path

from sqlalchemy import Engine, create_engine
from sqlalchemy.pool import NullPool, QueuePool

from evallog.errors import DatabaseError

BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED")
_IMMUTABLE = "?immutable=1"
_TURN_MS = 50


class FileConnection(sqlite3.Connection):
    patience: float
    # Set where the file is read without locks: its path, and its state when it was opened.
    unlocked: tuple[Path, tuple[int, int]] | None = None

    def take_turn(self, statement: str) -> None:
        """Waits for the write lock in short steps, because SQLite's own wait ignores Ctrl-C."""
        deadline = time.monotonic() + self.patience
        self.execute(f"PRAGMA busy_timeout = {_TURN_MS}")
        try:
            while True:
                try:
                    self.execute(statement).fetchall()
                    return
                except sqlite3.OperationalError as error:
                    if not error.sqlite_errorname.startswith(BUSY) or time.monotonic() > deadline:
                        raise
                    # The switch to WAL fails at once on a busy file, whatever the timeout.
                    time.sleep(0.005)
        finally:
            self.execute(f"PRAGMA busy_timeout = {round(self.patience * 1000)}")

    def prepare_new_file(self) -> None:
        """Settings that a file takes only outside a transaction, and then keeps."""
        self.take_turn("PRAGMA auto_vacuum = INCREMENTAL")
        self.take_turn("PRAGMA journal_mode = WAL")

    def give_back_space(self) -> None:
        self.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    def require_undisturbed(self) -> None:
        if self.unlocked and _state(self.unlocked[0]) != self.unlocked[1]:
            raise DatabaseError(
                f"{self.unlocked[0]} changed while it was being read, and without the right to "
                "write there evallog cannot lock it. Try again.",
                "database-locked",
            )


def make_engine(path: Path | None, patience: float) -> Engine:
    def connect() -> FileConnection:
        mode = _read_only_mode(path) if path else ""
        unlocked = (path, _state(path)) if path and mode == _IMMUTABLE else None
        connection = sqlite3.connect(
            path.as_uri() + mode if path else ":memory:",
            timeout=patience,
            isolation_level=None,
            check_same_thread=False,
            factory=FileConnection,
            uri=True,
        )
        connection.patience, connection.unlocked = patience, unlocked
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    if path and _read_only_mode(path):
        # An immutable connection would never see later writes, so none is reused.
        return create_engine("sqlite://", creator=connect, poolclass=NullPool)
    sizes = {"max_overflow": -1} if path else {"pool_size": 1, "max_overflow": 0}
    return create_engine("sqlite://", creator=connect, poolclass=QueuePool, **sizes)


def _read_only_mode(path: Path) -> str:
    """Reading a WAL database creates side files, which a reader without rights must not do."""
    real = os.path.realpath(path)
    places = (real, os.path.dirname(real))
    if not os.path.isfile(real) or all(os.access(each, os.W_OK) for each in places):
        return ""
    return "?mode=ro" if os.path.exists(f"{real}-wal") else _IMMUTABLE


def _state(path: Path) -> tuple[int, int]:
    try:
        found = path.stat()
    except OSError:
        return 0, 0
    return found.st_mtime_ns, found.st_size
