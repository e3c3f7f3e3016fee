"""Connections, set up around each database's traps, and its failures in our words."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool, QueuePool

from evallog import values
from evallog.errors import DatabaseError
from evallog.store.location import Location

_ADVISORY_LOCK = int.from_bytes(b"evallog")
_BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED", "55P03")
_WAIT = "Try again, or wait longer by setting EVALLOG_LOCK_TIMEOUT (seconds)."
_NOT_OURS = "Check --db or EVALLOG_DB."
_FULL = "Nothing was written. Free some space (`evallog prune` can) and try again."
_NO_WRITE = "Nothing was written; it can still be read."
# By the start of SQLite's error name or of Postgres's SQLSTATE.
_CAUSES = [
    (_BUSY, "database-locked", "is locked by another writer", _WAIT),
    (("SQLITE_NOTADB",), "database-foreign", "is not a SQLite database", _NOT_OURS),
    (("SQLITE_CORRUPT",), "database-damaged", "is damaged", "Restore a backup or an export."),
    (("SQLITE_FULL", "53100"), "database-full", "is out of disk space", _FULL),
    (("SQLITE_IOERR",), "database-unusable", "failed on disk", "Is the disk full?"),
    (("SQLITE_READONLY", "25006"), "database-read-only", "is read-only", _NO_WRITE),
    (("42501",), "database-read-only", "does not let this role do that", "Check its grants."),
    (("SQLITE_CANTOPEN",), "database-unusable", "cannot be opened", "Check the path and rights."),
]


def lock_timeout() -> float:
    given = os.environ.get("EVALLOG_LOCK_TIMEOUT") or 20
    return values.number(given, "EVALLOG_LOCK_TIMEOUT", 0.001, 86_400)


def make_engine(location: Location) -> Engine:
    if location.sqlite:
        return _sqlite_engine(location.path)
    patience = {} if "connect_timeout" in location.url.query else {"connect_timeout": 10}
    try:
        return create_engine(
            location.url,
            pool_pre_ping=True,
            max_overflow=-1,
            # Unprepared statements also work behind a pooler such as PgBouncer.
            connect_args={"client_encoding": "utf8", "prepare_threshold": None, **patience},
        )
    except ImportError:
        raise DatabaseError(
            "Postgres needs the psycopg driver. Install evallog with its `postgres` extra: "
            'pip install ".[postgres]" in a checkout.'
        ) from None


def _sqlite_engine(path: Path | None) -> Engine:
    timeout = lock_timeout()

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            path.as_uri() + _read_only_mode(path) if path else ":memory:",
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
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
    if not os.path.isfile(path) or all(os.access(each, os.W_OK) for each in (path, path.parent)):
        return ""
    return "?mode=ro" if os.path.exists(f"{path}-wal") else "?immutable=1"


def begin(connection: Connection, *, write: bool) -> None:
    """Readers get one snapshot. Writers queue for one lock, so the chain never forks."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
    elif write:
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL lock_timeout = {round(lock_timeout() * 1000)}; "
            f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"
        )
    else:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")


def prepare_new_file(connection: Connection) -> None:
    """Settings that a SQLite file takes only outside a transaction, and then keeps."""
    deadline = time.monotonic() + lock_timeout()
    while True:
        try:
            connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
            return
        except DBAPIError as error:
            # The switch fails at once on a busy file, whatever the timeout.
            if not error_code(error).startswith(_BUSY) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def error_code(error: BaseException) -> str:
    cause = getattr(error, "orig", error)
    return getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""


def error_detail(error: BaseException) -> str:
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        detail, code = error_detail(error), error_code(error)
        for prefixes, ours, problem, advice in _CAUSES:
            if code.startswith(prefixes):
                raise DatabaseError(f"{location} {problem} ({detail}). {advice}", ours) from None
        if not location.sqlite and (not code or code.startswith(("08", "28", "3D", "57"))):
            raise DatabaseError(
                f"Cannot reach {location}: {detail}. Check the server and the URL, then repeat "
                "the command; what was already recorded is not added twice.",
                "database-unreachable",
            ) from None
        raise DatabaseError(f"{location} cannot be used: {detail}.") from None
