"""A user's own query. The database, not a look at the text, keeps it from writing."""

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


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in _READS
        or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _DESCRIBING)
        # SQLite asks this when it first sets up json_each; the statement itself cannot write there.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def run_query(reader: Reader, query: str) -> tuple[list[str], list[Any]]:
    driver: Any = reader.connection.connection.driver_connection
    sqlite = reader.connection.dialect.name == "sqlite"
    if sqlite:
        driver.set_authorizer(_authorize)
        # Gives Ctrl-C and a fork a chance during a long query.
        driver.set_progress_handler(forks.let_through, 100_000)
    # On Postgres the transaction is read-only, and a named cursor takes one SELECT and no more.
    cursor = driver.cursor() if sqlite else driver.cursor("evallog_sql")
    try:
        cursor.execute(query)
        return [column[0] for column in cursor.description or ()], cursor.fetchall()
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
            # Settings and locks that the query took for the session go with the connection.
            reader.connection.invalidate()
            reader.connection.rollback()
