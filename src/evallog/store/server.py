"""Transactions on Postgres, in the schema that holds the log."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import Connection, Table, create_engine
from sqlalchemy.exc import ArgumentError

from evallog.basics.values import Json
from evallog.errors import DatabaseError, InputError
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
# The first log on the path goes to its front, so that no other table hides one of the log's, and
# so that it is found, written and upgraded in one and the same schema.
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


class Server:
    def __init__(self, location: Location) -> None:
        self._process = os.getpid()
        # Unprepared statements also work behind a pooler such as PgBouncer.
        fixed = {"client_encoding": "utf8", "prepare_threshold": None, "autocommit": False}
        wait = {} if "connect_timeout" in location.url.query else {"connect_timeout": 10}
        try:
            self._engine = create_engine(
                location.url, pool_pre_ping=True, max_overflow=-1, connect_args=fixed | wait
            )
        except ArgumentError as error:
            raise InputError(f"The options of {location} cannot be used: {error}") from None
        except ImportError:
            raise DatabaseError(
                "Postgres needs the psycopg driver. Install evallog with its `postgres` extra: "
                'pip install ".[postgres]" in a checkout.'
            ) from None

    def close(self) -> None:
        # A forked worker must neither use nor close its parent's connections.
        self._engine.dispose(close=self._process == os.getpid())
        self._process = os.getpid()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Readers get one snapshot. Writers queue for one lock, so the chain never forks."""
        if self._process != os.getpid():
            self.close()
        begin = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_EXACT_VALUES}"
        if write:
            begin = (
                f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_EXACT_VALUES}; "
                f"SET LOCAL lock_timeout = {round(lock_timeout() * 1000)}; "
                f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK}), {_DURABLE_COMMIT}"
            )
        with self._engine.begin() as connection:
            connection.exec_driver_sql(f"{begin}; {_LOG_FIRST}")
            yield connection


def insert_together(connection: Connection, rows: Mapping[Table, list[Json]]) -> None:
    """Rows for several tables in one statement. Foreign keys are checked at its end."""
    inserts = []
    for table in rows:
        names = ", ".join(f'"{column.name}"' for column in table.columns)
        inserts.append(
            f"new_{table.name} AS (INSERT INTO {table.name} ({names}) "
            f"SELECT {names} FROM json_populate_recordset(NULL::{table.name}, %s::json))"
        )
    batches = tuple(json.dumps(batch, ensure_ascii=False) for batch in rows.values())
    connection.exec_driver_sql(f"WITH {', '.join(inserts)} SELECT 1", batches)


def log_elsewhere(connection: Connection) -> tuple[str, bool]:
    """Where the role's path has no log: advice on one in another schema, if there is one.

    Also whether it is probably the one meant: the role can read it, and nobody set the path.
    """
    found = None
    if connection.dialect.name == "postgresql":
        found = connection.exec_driver_sql(_OTHER_LOGS).first()
    if found is None:
        return "", False
    advice = (
        f" The schema {found[0]} has a log, but is not on this role's search_path, or the role "
        f"lacks USAGE on it. To use it, add options=-csearch_path={found[0]} to the URL's query."
    )
    return advice, found[1]
