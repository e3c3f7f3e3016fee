"""Runs a user's own SQL query. The database itself keeps the query from writing."""

import sqlite3
from sqlite3 import SQLITE_FUNCTION, SQLITE_READ, SQLITE_RECURSIVE, SQLITE_SELECT
from typing import Any

from sqlalchemy.exc import DBAPIError

from evallog.errors import InputError
from evallog.store import forks
from evallog.store.engines import error_code, error_detail
from evallog.store.reader import Reader

_READS = (SQLITE_SELECT, SQLITE_READ, SQLITE_FUNCTION, SQLITE_RECURSIVE)
_DESCRIBING = ("table_info", "table_list", "index_list", "index_info", "foreign_key_list")
_NOT_THE_QUERYS_FAULT = ("SQLITE_BUSY", "SQLITE_CORRUPT", "SQLITE_IOERR", "SQLITE_FULL")
# SQLite instructions between checks for Ctrl-C. A judgement: about a millisecond of work.
_PROGRESS_STEPS = 100_000


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    """Tell SQLite whether a step of a query is allowed. Only steps that read are."""
    allowed = (
        action in _READS
        or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _DESCRIBING)
        # SQLite asks this when it first sets up json_each; the statement itself cannot write there.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def run_query(reader: Reader, query: str) -> tuple[list[str], list[Any]]:
    """Run one SELECT that the user wrote, and return the names of its columns and its rows."""
    driver: Any = reader.connection.connection.driver_connection
    sqlite = reader.connection.dialect.name == "sqlite"
    if sqlite:
        driver.set_authorizer(_authorize)
        # Gives Ctrl-C and a fork a chance during a long query.
        driver.set_progress_handler(forks.let_fork_through, _PROGRESS_STEPS)
    # On Postgres the transaction is read-only, and a named cursor takes one SELECT and no more.
    cursor = driver.cursor() if sqlite else driver.cursor("evallog_sql")
    try:
        cursor.execute(query)
        return [name for name, *_ in cursor.description or ()], cursor.fetchall()
    except reader.connection.dialect.loaded_dbapi.Error as error:
        if error_code(error) == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        if error_code(error).startswith(_NOT_THE_QUERYS_FAULT) or (not sqlite and driver.broken):
            raise DBAPIError(None, None, error) from None
        raise InputError(
            f"The query failed: {error_detail(error)}. `sql` is read-only and takes one SELECT.",
            "bad-query",
        ) from None
    finally:
        cursor.close()
        if sqlite:
            driver.set_authorizer(None)
            driver.set_progress_handler(None, 0)
        else:
            # Closing the connection drops any settings and locks that the query gave the session.
            reader.connection.invalidate()
            reader.connection.rollback()
