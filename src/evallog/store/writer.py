"""Appends entries to the log's hash chain, and stores predictions, under the write lock."""

import getpass
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, cast

from sqlalchemy import Connection, Table, bindparam, delete, exists, select
from sqlalchemy.exc import DataError, IntegrityError, StatementError

from evallog.basics import values
from evallog.basics.values import Json
from evallog.entries.codec import Entry, UnknownFact, encode
from evallog.errors import InputError
from evallog.store import schema
from evallog.store.derive import KnownPlans, derive
from evallog.store.engines import error_code, error_detail
from evallog.store.reader import BATCH_BYTES, PRUNED_FILES, E, Reader, T
from evallog.store.server import insert_together

# The digest that stands before the first entry.
GENESIS = "0" * 64
# Predictions are stored in pieces of this size. A judgement: far below both databases' limit of
# about 1 GB for one value.
PART_BYTES = 4 * 2**20
# The most rows in one statement. A piece is three values, and old versions of SQLite take 999.
_MOST_ITEMS = 300

# The trigger `entries_login` reads this setting, and checks the ownership again by itself.
_KEEP_LOGINS = (
    "SELECT pg_has_role(session_user, relowner, 'MEMBER'), "
    "set_config('evallog.importing', 'on', true) FROM pg_class WHERE oid = 'entries'::regclass"
)

_INSERTS = {table: table.insert() for table in schema.metadata.tables.values()}
_LAST = (
    select(schema.entries.c.number, schema.entries.c.digest, schema.entries.c.recorded_at)
    .order_by(schema.entries.c.number.desc())
    .limit(1)
)
_RUNS, _END = schema.runs, _LAST.subquery()
_LAST_AND_TWINS = select(
    _END, _RUNS.c.id, exists().where(schema.retractions.c.run_id == _RUNS.c.id)
).outerjoin_from(_END, _RUNS, _RUNS.c.identity == bindparam("identity"))


def link(previous: str, body: str) -> str:
    """Return an entry's digest, made from the previous entry's digest and this entry's body."""
    return hashlib.sha256(f"{previous}\n{body}".encode()).hexdigest()


def current_user() -> str:
    """Return the name that new entries are signed with: EVALLOG_USER, or else the login name."""
    try:
        user = os.environ.get("EVALLOG_USER", "").strip() or getpass.getuser()
    except (KeyError, OSError):
        # A container may run under a number that has no name.
        user = "unknown"
    return values.name(user, "EVALLOG_USER")


def by_size(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield the items in batches that fit both in memory and in one SQL statement."""
    batch: list[T] = []
    batch_bytes = 0
    for item in items:
        batch.append(item)
        batch_bytes += size(item)
        if batch_bytes >= BATCH_BYTES or len(batch) == _MOST_ITEMS:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


class Writer(Reader):
    """A reader of the log that holds the write lock, and so can also append entries."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # The last entry's number, digest and time. Nobody else appends while the lock is held.
        self._last: Sequence[Any] | None = None
        self._waiting: list[Entry] | None = None
        self._signature: str | None = None

    def sign_as(self, name: str) -> None:
        """Sign the rest of this transaction's entries with a name, in place of EVALLOG_USER."""
        self._signature = name

    def keep_imported_logins(self) -> bool:
        """Ask the database to let imported entries keep their original logins, and return whether
        it will.

        Postgres grants this only to the owner of the tables. For any other role, the server puts
        that role's own login on each entry.
        """
        if not self.on_server:
            return True
        return bool(self.connection.exec_driver_sql(_KEEP_LOGINS).scalar())

    @contextmanager
    def batched(self) -> Iterator[None]:
        """Insert a block's new entries hundreds at a time. Reads in the block may not see them."""
        self._waiting = []
        try:
            yield
            self._insert(self._waiting)
        finally:
            self._waiting = self._last = None

    def twins(self, identity: str) -> dict[str, bool]:
        """Return the ids of the runs that a new run would repeat, and whether each is retracted.

        An append usually follows, so the same statement also fetches the end of the chain.
        """
        found = self.connection.execute(_LAST_AND_TWINS, {"identity": identity}).all()
        if found and self._last is None:
            end = found[0]
            self._last = end.number, end.digest, end.recorded_at
        return {run_id: bool(retracted) for *_, run_id, retracted in found if run_id}

    def append(self, event: E) -> E:
        """Add an event to the log, and return it as stored, with its entry, time and user."""
        last = self._last or self.connection.execute(_LAST).first()
        number, previous, last_at = last or (0, GENESIS, "")
        # Times never run backwards, so that "as of" a time is a prefix of the log.
        at = max(values.timestamp(datetime.now(UTC)), last_at)
        body = values.canonical(encode(event, at, self._signature or current_user()))
        entry = Entry(number + 1, body, link(previous, body), self.login())
        if self._waiting is None:
            self._insert([entry])
        else:
            self._waiting.append(entry)
            if len(self._waiting) == _MOST_ITEMS:
                self._insert(self._waiting)
                self._waiting.clear()
        self._last = entry.number, entry.digest, at
        return cast(E, entry.event)

    def adopt(self, entries: Sequence[Entry]) -> None:
        """Add entries from another log, which the caller has checked to extend this log's chain."""
        self._last = None
        try:
            self._insert(entries)
        except UnknownFact as unknown:
            raise InputError(
                f"The file was written by a newer evallog: this version does not know "
                f"{unknown}. Nothing was imported. Upgrade evallog.",
                "bad-export",
            ) from None
        except (StatementError, LookupError, TypeError, ValueError, ArithmeticError, AttributeError,
                AssertionError) as error:  # fmt: skip
            if error_code(error) and not isinstance(error, IntegrityError | DataError):
                raise
            raise InputError(
                f"One of entries {entries[0].number} to {entries[-1].number} is not one that "
                f"evallog would write ({error_detail(error)}). Nothing was imported. The file "
                "may have been edited: export the log again."
            ) from None

    def _insert(self, entries: Iterable[Entry]) -> None:
        """Insert entries with their derived rows, and delete any files that they prune."""
        rows: dict[Table, list[Json]] = {table: [] for table in (schema.entries, *schema.DERIVED)}
        plans = KnownPlans(self.plans)
        for entry in entries:
            plans.note(entry.event)
            for table, row in derive(entry, plans):
                rows[table].append(row)
        if rows[schema.plans]:
            self._plans.clear()
        if len(rows[schema.entries]) > len(rows[schema.runs]):
            self._small_entries.clear()
        filled = {table: batch for table, batch in rows.items() if batch}
        if filled and self.connection.dialect.name == "postgresql":
            insert_together(self.connection, filled)
        else:
            for table, batch in filled.items():
                self.connection.execute(_INSERTS[table], batch)
        if any(use["pruned"] for use in rows[schema.prediction_uses]):
            files = schema.predictions
            self.connection.execute(delete(files).where(files.c.digest.in_(PRUNED_FILES)))

    def keep(self, files: Mapping[str, bytes], also: Iterable[str] = ()) -> set[str]:
        """Store the prediction files that the log does not have yet.

        Return the digests, among `files` and `also`, of the files that the log now has.
        """
        kept = self.kept_among({*files, *also})
        self.keep_parts(
            (digest, part, memoryview(data)[start : start + PART_BYTES])
            for digest, data in files.items()
            if digest not in kept
            for part, start in enumerate(range(0, len(data), PART_BYTES))
        )
        return kept | files.keys()

    def keep_parts(self, parts: Iterable[tuple[str, int, bytes | memoryview]]) -> None:
        """Store pieces of prediction files, each given as a digest, a part number and bytes."""

        def size(piece: tuple[str, int, bytes | memoryview]) -> int:
            _, _, data = piece
            return len(data)

        insert = _INSERTS[schema.predictions]
        for batch in by_size(parts, size):
            if self.on_server:
                self.connection.execute(insert.values(batch))
            else:
                # SQLite has no round trips to save, and would hold a copy of a whole statement.
                names = schema.predictions.columns.keys()
                rows = [dict(zip(names, piece, strict=True)) for piece in batch]
                self.connection.execute(insert, rows)
