"""The lock timeout, and the failures of both databases as evallog's errors."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from evallog.basics import values
from evallog.errors import DatabaseError
from evallog.store.location import Location
from evallog.store.sqlite_file import BUSY

_WAIT = "Try again, or wait longer by setting EVALLOG_LOCK_TIMEOUT (seconds)."
_NOT_OURS = "Check --db or EVALLOG_DB."
_FULL = "Nothing was written. Free some space and try again; `evallog prune` can then free more."
_NO_WRITE = "Nothing was written; it can still be read."
_NO_SPACE = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100")
# By the start of SQLite's error name or of Postgres's SQLSTATE.
_CAUSES = [
    ((*BUSY, "55P03"), "database-locked", "is locked by another writer", _WAIT),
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
