"""A user's own query. The database, not a look at the text, keeps it from writing."""

import sqlite3
from typing import Any

from evallog.errors import InputError
from evallog.store.engines import error_detail
from evallog.store.reader import Reader

_READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_DESCRIBING = ("table_info", "table_list", "index_list", "index_info", "foreign_key_list")


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in _READS
        or (action == sqlite3.SQLITE_PRAGMA and subject in _DESCRIBING)
        # SQLite asks this when it first sets up json_each; the statement itself cannot write there.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def run_query(reader: Reader, query: str) -> tuple[list[str], list[Any]]:
    driver: Any = reader.connection.connection.driver_connection
    sqlite = isinstance(driver, sqlite3.Connection)
    if sqlite:
        driver.set_authorizer(_authorize)
        # Gives Ctrl-C a chance during a long query.
        driver.set_progress_handler(lambda: 0, 100_000)
    # On Postgres the transaction is read-only, and a named cursor takes one SELECT and no more.
    cursor = driver.cursor() if sqlite else driver.cursor("evallog_sql")
    try:
        cursor.execute(query)
        return [column[0] for column in cursor.description or ()], cursor.fetchall()
    except reader.connection.dialect.loaded_dbapi.Error as error:
        if getattr(error, "sqlite_errorname", None) == "SQLITE_INTERRUPT":
            raise KeyboardInterrupt from None
        raise InputError(
            f"The query failed: {error_detail(error)}. `sql` is read-only and takes one SELECT.",
            "bad-query",
        ) from None
    finally:
        cursor.close()
        if sqlite:
            driver.set_authorizer(None)
            driver.set_progress_handler(None, 0)
        # Whatever the query set for the session goes with its transaction.
        reader.connection.connection.rollback()
