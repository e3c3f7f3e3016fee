"""Engines and transactions on either database, and their failures in our words."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.exc import ArgumentError, DBAPIError

from evallog import values
from evallog.errors import DatabaseError, InputError
from evallog.store import sqlite_file
from evallog.store.location import Location
from evallog.store.sqlite_file import FileConnection

_ADVISORY_LOCK = int.from_bytes(b"evallog")
# A server's or a role's own defaults could round floats, or print times that psycopg cannot read.
_EXACT_VALUES = "SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO"
_DURABLE_COMMIT = (
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_WAIT = "Try again, or wait longer by setting EVALLOG_LOCK_TIMEOUT (seconds)."
_NOT_OURS = "Check --db or EVALLOG_DB."
_FULL = "Nothing was written. Free some space and try again; `evallog prune` can then free more."
_NO_WRITE = "Nothing was written; it can still be read."
_NO_SPACE = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100")
# By the start of SQLite's error name or of Postgres's SQLSTATE.
_CAUSES = [
    ((*sqlite_file.BUSY, "55P03"), "database-locked", "is locked by another writer", _WAIT),
    (("SQLITE_NOTADB",), "database-foreign", "is not a SQLite database", _NOT_OURS),
    (("SQLITE_CORRUPT",), "database-damaged", "is damaged", "Restore a backup or an export."),
    (_NO_SPACE, "database-full", "is out of disk space", _FULL),
    (("SQLITE_IOERR",), "database-unusable", "failed on disk", "Is the disk or a quota full?"),
    (("SQLITE_READONLY", "25006"), "database-read-only", "is read-only", _NO_WRITE),
    (("42501",), "database-read-only", "does not let this role do that", "Check its grants."),
    (("SQLITE_CANTOPEN",), "database-unusable", "cannot be opened", "Check the path and rights."),
]
_UNREACHABLE = ("08", "28", "3D", "57P")


def lock_timeout() -> float:
    given = os.environ.get("EVALLOG_LOCK_TIMEOUT") or 20
    return values.number(given, "EVALLOG_LOCK_TIMEOUT", 0.001, 86_400)


def make_engine(location: Location) -> Engine:
    if location.sqlite:
        return sqlite_file.make_engine(location.path, lock_timeout())
    # Unprepared statements also work behind a pooler such as PgBouncer.
    fixed = {"client_encoding": "utf8", "prepare_threshold": None, "autocommit": False}
    patience = {} if "connect_timeout" in location.url.query else {"connect_timeout": 10}
    try:
        return create_engine(
            location.url, pool_pre_ping=True, max_overflow=-1, connect_args=fixed | patience
        )
    except ArgumentError as error:
        raise InputError(f"The options of {location} cannot be used: {error}") from None
    except ImportError:
        raise DatabaseError(
            "Postgres needs the psycopg driver. Install evallog with its `postgres` extra: "
            'pip install ".[postgres]" in a checkout.'
        ) from None


def file_of(connection: Connection) -> FileConnection | None:
    """The driver's own connection, if it is SQLite's."""
    driver = connection.connection.driver_connection
    return driver if isinstance(driver, FileConnection) else None


@contextmanager
def begun(connection: Connection, *, write: bool) -> Iterator[None]:
    """Readers get one snapshot. Writers queue for one lock, so the chain never forks."""
    file = file_of(connection)
    if file is None:
        connection.exec_driver_sql(_postgres_begin(write))
    elif write:
        file.take_turn("BEGIN IMMEDIATE")
    else:
        file.execute("BEGIN")
    try:
        yield
    finally:
        if file:
            file.require_undisturbed()


def _postgres_begin(write: bool) -> str:
    if not write:
        return f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_EXACT_VALUES}"
    return (
        f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_EXACT_VALUES}; "
        f"SET LOCAL lock_timeout = {round(lock_timeout() * 1000)}; "
        f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK}), {_DURABLE_COMMIT}"
    )


def error_code(error: BaseException) -> str:
    cause = getattr(error, "orig", error)
    return getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""


def error_detail(error: BaseException) -> str:
    return str(getattr(error, "orig", error)).strip().partition("\n")[0].removesuffix(".")


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        detail, code = error_detail(error), error_code(error)
        for prefixes, ours, problem, advice in _CAUSES:
            if code.startswith(prefixes):
                raise DatabaseError(f"{location} {problem} ({detail}). {advice}", ours) from None
        if not location.sqlite and (not code or code.startswith(_UNREACHABLE)):
            raise DatabaseError(
                f"Cannot reach {location}: {detail}. Check the server and the URL, then repeat "
                "the command; what was already recorded is not added twice.",
                "database-unreachable",
            ) from None
        raise DatabaseError(f"{location} cannot be used: {detail}.") from None
