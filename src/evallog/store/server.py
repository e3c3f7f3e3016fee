"""Runs transactions on a log that is kept in Postgres, in the schema that holds the log."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import URL, Connection, Table, create_engine, event
from sqlalchemy.exc import ArgumentError

from evallog.basics.values import Json
from evallog.errors import DatabaseError, InputError
from evallog.store.cleanup import Cleanup, cleaning_up, safe_contextmanager
from evallog.store.engines import lock_timeout
from evallog.store.location import Location
from evallog.store.schema import VERSION_TABLE

_ADVISORY_LOCK = int.from_bytes(b"evallog")
# A server's or a role's own defaults could round floats, or print times that psycopg cannot read.
_EXACT_VALUES = "SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO"
_DURABLE_COMMIT = (
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_LOGS = (
    "FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
    f"WHERE relname = '{VERSION_TABLE}' AND relkind = 'r'"
)
# Moves the first schema that holds a log to the front of the search path. No other table can then
# hide one of the log's, and the log is read, written and upgraded in the same schema.
_LOG_FIRST = (
    "SELECT set_config('search_path', "
    "quote_ident(nspname) || ', ' || current_setting('search_path'), true) "
    f"FROM (SELECT nspname {_LOGS} AND nspname = ANY(current_schemas(false)) "
    "ORDER BY array_position(current_schemas(false), nspname) LIMIT 1) AS first"
)
_OTHER_LOGS = (
    "SELECT quote_ident(nspname), has_schema_privilege(relnamespace, 'USAGE') "
    "AND has_table_privilege(pg_class.oid, 'SELECT') "
    f"AND (SELECT source = 'default' FROM pg_settings WHERE name = 'search_path') {_LOGS} "
    "ORDER BY 2 DESC, 1 LIMIT 1"
)
# What nearly every transaction needs to know, and so fetches with the statement that begins it.
_OPENING_FACTS = f"SELECT session_user, (SELECT version_num FROM {VERSION_TABLE} LIMIT 1)"
# Seconds. A judgement: libpq's default is to wait for ever.
_CONNECT_TIMEOUT = 10
# The search path in libpq's `options`, where a backslash escapes the next character.
_SEARCH_PATH_OPTION = re.compile(r"(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|[^\s\\])*)", re.I)


class OtherLog(NamedTuple):
    """An evallog log in a Postgres schema that the role's search path does not reach."""

    # A sentence for the user on how to reach that log.
    advice: str
    # The role can read that log, and nobody has set a search path.
    probably_meant: bool


def _take_search_path(url: URL) -> tuple[URL, str]:
    """Return a URL without the search path in its `options`, and SQL that sets that path.

    PgBouncer rejects `options`, and shares sessions, so the path is set in each transaction.
    """
    options = " ".join(url.normalized_query.get("options", ()))
    if not (paths := _SEARCH_PATH_OPTION.findall(options)):
        return url, ""
    url = url.difference_update_query(["options"])
    if other_options := _SEARCH_PATH_OPTION.sub("", options).strip():
        url = url.update_query_dict({"options": other_options})
    # Several statements in one round trip cannot take parameters, and hex needs no quoting.
    path = re.sub(r"\\(.)", r"\1", paths[-1]).encode().hex()
    as_text = f"convert_from(decode('{path}', 'hex'), 'UTF8')"
    return url, f"SELECT set_config('search_path', {as_text}, true);"


class Server:
    """The source of transactions on one Postgres database."""

    def __init__(self, location: Location) -> None:
        self._process = os.getpid()
        url, self._set_search_path = _take_search_path(location.url)
        # Unprepared statements also work behind a pooler such as PgBouncer.
        settings = {"client_encoding": "utf8", "prepare_threshold": None, "autocommit": False}
        timeout = {} if "connect_timeout" in url.query else {"connect_timeout": _CONNECT_TIMEOUT}
        try:
            self._engine = create_engine(
                url, pool_pre_ping=True, max_overflow=-1, connect_args=settings | timeout
            )
        except ArgumentError as error:
            raise InputError(
                f"The options of {location} cannot be used. Correct the URL: {error}"
            ) from None
        except ImportError:
            raise DatabaseError(
                "Postgres needs the psycopg driver. Install evallog with its `postgres` extra: "
                'pip install ".[postgres]" in a checkout.'
            ) from None
        event.listen(self._engine, "after_cursor_execute", _skip_to_last_result)

    def close(self) -> None:
        # A forked worker must neither use nor close its parent's connections.
        self._engine.dispose(close=self._process == os.getpid())
        self._process = os.getpid()

    @safe_contextmanager
    def transaction(self, *, write: bool, has_log: bool = False) -> Iterator[Connection]:
        """Give a block a connection in a transaction, and commit unless the block raises.

        A reader sees one snapshot. Writers queue for one lock, so the hash chain never branches.
        With `has_log`, the connection's `info` gets the "login" and the log's "revision", which
        saves two round trips.
        """
        if self._process != os.getpid():
            self.close()
        begin = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_EXACT_VALUES}"
        if write:
            begin = (
                f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_EXACT_VALUES}; "
                f"SET LOCAL lock_timeout = {round(lock_timeout() * 1000)}; "
                f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK}), {_DURABLE_COMMIT}"
            )
        with cleaning_up() as cleanup:
            cleanup.add(partial(self._close_if_interrupted, cleanup))
            connection = self._engine.connect()
            cleanup.add(connection.close)
            driver = connection.connection.driver_connection
            cleanup.add(partial(_end_transaction, connection, driver, cleanup))
            begin = f"{begin}; {self._set_search_path} {_LOG_FIRST}"
            connection.info.pop("revision", None)
            if has_log:
                facts = connection.exec_driver_sql(f"{begin}; {_OPENING_FACTS}").one()
                connection.info["login"], connection.info["revision"] = facts
            else:
                connection.exec_driver_sql(begin)
            yield connection
            connection.commit()

    def _close_if_interrupted(self, cleanup: Cleanup) -> None:
        """Discard the pool of connections after Ctrl-C, which may have left it half changed."""
        if cleanup.interrupted:
            self.close()


def _skip_to_last_result(_: Connection, cursor: Any, *__: object) -> None:
    """Have several statements that were sent together give the rows of the last one."""
    while cursor.nextset():
        pass


def _end_transaction(connection: Connection, driver: Any, cleanup: Cleanup) -> None:
    """Undo whatever a Postgres transaction has not committed, which releases its locks."""
    if cleanup.interrupted:
        # Ctrl-C may have left a statement half sent. Hanging up works whatever the state is.
        driver.close()
        connection.invalidate()
    else:
        connection.rollback()


def insert_together(connection: Connection, rows: Mapping[Table, list[Json]]) -> None:
    """Insert rows into several Postgres tables with one statement, to save round trips."""
    inserts = []
    for table in rows:
        names = ", ".join(f'"{column.name}"' for column in table.columns)
        inserts.append(
            f"new_{table.name} AS (INSERT INTO {table.name} ({names}) "
            f"SELECT {names} FROM json_populate_recordset(NULL::{table.name}, %s::json))"
        )
    batches = tuple(json.dumps(batch, ensure_ascii=False) for batch in rows.values())
    connection.exec_driver_sql(f"WITH {', '.join(inserts)} SELECT 1", batches)


def log_elsewhere(connection: Connection) -> OtherLog | None:
    """Look for a log in another Postgres schema, when the role's search path has none."""
    if connection.dialect.name != "postgresql":
        return None
    if (found := connection.exec_driver_sql(_OTHER_LOGS).first()) is None:
        return None
    name, probably_meant = found
    advice = (
        f"The schema {name} has a log, but is not on this role's search_path, or the role lacks "
        f"USAGE on it. To use that log, add options=-csearch_path={name} to the URL's query."
    )
    return OtherLog(advice, probably_meant)
