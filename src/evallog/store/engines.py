"""Reads the lock timeout, and turns failures of SQLite and Postgres into evallog's errors."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy.exc import DBAPIError

from evallog.basics import values
from evallog.basics.messages import option
from evallog.errors import DatabaseError
from evallog.store.cleanup import raise_hidden_interrupt
from evallog.store.location import Location
from evallog.store.sqlite_file import BUSY

# Seconds. A judgement: longer than any ordinary write, and short enough for a person to wait.
_DEFAULT_LOCK_TIMEOUT = 20
# The starts of Postgres's SQLSTATE codes for a failed connection, login, database name or server.
_UNREACHABLE = ("08", "28", "3D", "57P")


class _Cause(NamedTuple):
    """A known reason why a database fails, with the error that evallog raises for it."""

    # The starts of SQLite's error names, or of Postgres's SQLSTATE codes.
    prefixes: tuple[str, ...]
    code: str
    problem: str
    advice: str


def _causes() -> list[_Cause]:
    return [
        _Cause(
            (*BUSY, "55P03"),
            "database-locked",
            "is locked by another writer",
            "Try again, or wait longer by setting EVALLOG_LOCK_TIMEOUT (seconds).",
        ),
        _Cause(
            ("SQLITE_NOTADB",),
            "database-foreign",
            "is not a SQLite database",
            f"Check that {option('db')} or EVALLOG_DB names the right file.",
        ),
        _Cause(
            ("SQLITE_CORRUPT",), "database-damaged", "is damaged", "Restore a backup or an export."
        ),
        _Cause(
            ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100"),
            "database-full",
            "is out of disk space",
            "Nothing was written. Free some space and try again; `evallog prune` can then free "
            "more.",
        ),
        _Cause(
            ("SQLITE_IOERR",),
            "database-unusable",
            "failed on disk",
            "Check whether the disk or a quota is full, and try again.",
        ),
        _Cause(
            ("SQLITE_READONLY", "25006"),
            "database-read-only",
            "is read-only",
            "Nothing was written; it can still be read. To write, get the right to do so, or use "
            "another log.",
        ),
        _Cause(
            ("42501",),
            "database-read-only",
            "does not let this role do that",
            "Check its grants with the database's owner.",
        ),
        _Cause(
            ("SQLITE_CANTOPEN",),
            "database-unusable",
            "cannot be opened",
            "Check the path, and your rights to the file and its folder.",
        ),
    ]


def lock_timeout() -> float:
    """Return how many seconds to wait for another process's lock on the log."""
    given = os.environ.get("EVALLOG_LOCK_TIMEOUT") or _DEFAULT_LOCK_TIMEOUT
    return values.number(given, "EVALLOG_LOCK_TIMEOUT", 0.001, 86_400)


def error_code(error: BaseException) -> str:
    """Return SQLite's name or Postgres's SQLSTATE for a database error, or "" if it has none."""
    cause = getattr(error, "orig", error)
    return getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""


def error_detail(error: BaseException) -> str:
    """Return the first line of the database's own message for an error."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0].removesuffix(".")


@contextmanager
def explained(location: Location) -> Iterator[None]:
    """Turn a database driver's error in a block into a DatabaseError that says what to do."""
    try:
        yield
    except AssertionError as error:
        # SQLAlchemy checks its state in `finally` blocks, which Ctrl-C can make fail.
        raise_hidden_interrupt(error)
        raise
    except (DBAPIError, sqlite3.Error) as error:
        detail, code = error_detail(error), error_code(error)
        for cause in _causes():
            if code.startswith(cause.prefixes):
                message = f"{location} {cause.problem} ({detail}). {cause.advice}"
                raise DatabaseError(message, cause.code) from None
        if not location.sqlite and (not code or code.startswith(_UNREACHABLE)):
            raise DatabaseError(
                f"Cannot reach {location}: {detail}. Check the server and the URL, then repeat "
                "the command; what was already recorded is not added twice.",
                "database-unreachable",
            ) from None
        raise DatabaseError(f"The database {location} cannot be used: {detail}.") from None
