"""Appending to the chain, under the write lock."""

import getpass
import hashlib
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import cast

from sqlalchemy import Table, delete, select
from sqlalchemy.exc import DataError, IntegrityError, StatementError

from evallog import values
from evallog.codec import Entry, UnknownFact, encode
from evallog.errors import InputError
from evallog.store import schema
from evallog.store.derive import derive
from evallog.store.engines import error_code, error_detail
from evallog.store.reader import PRUNED_FILES, E, Reader
from evallog.values import Json

GENESIS = "0" * 64
# Predictions are stored in pieces, which keeps every value far below the databases' limits.
PART_BYTES = 4 * 2**20

_INSERTS = {table: table.insert() for table in schema.metadata.tables.values()}
_LAST = (
    select(schema.entries.c.number, schema.entries.c.digest, schema.entries.c.recorded_at)
    .order_by(schema.entries.c.number.desc())
    .limit(1)
)


def link(previous: str, body: str) -> str:
    return hashlib.sha256(f"{previous}\n{body}".encode()).hexdigest()


def current_user() -> str:
    try:
        user = os.environ.get("EVALLOG_USER", "").strip() or getpass.getuser()
    except (KeyError, OSError):
        # A container may run under a number that has no name.
        user = "unknown"
    return values.name(user, "EVALLOG_USER")


class Writer(Reader):
    def append(self, event: E) -> E:
        """Returns the event as it now reads from the log, with its entry, time and user."""
        number, previous, last_at = self.connection.execute(_LAST).first() or (0, GENESIS, "")
        # Times never run backwards, so that "as of" a time is a prefix of the log.
        at = max(values.timestamp(datetime.now(UTC)), last_at)
        body = values.canonical(encode(event, at, current_user()))
        entry = Entry(number + 1, body, link(previous, body))
        self._insert([entry])
        return cast(E, entry.event)

    def adopt(self, entries: Sequence[Entry]) -> None:
        """Add entries that another log wrote. The caller has checked that they extend the chain."""
        try:
            self._insert(entries)
        except UnknownFact as unknown:
            raise InputError(
                f"The file was written by a newer evallog: this one does not know {unknown}. "
                "Nothing was imported. Upgrade evallog.",
                "bad-export",
            ) from None
        except (StatementError, LookupError, TypeError, ValueError, ArithmeticError, AttributeError,
                AssertionError) as error:  # fmt: skip
            if error_code(error) and not isinstance(error, IntegrityError | DataError):
                raise
            raise InputError(
                f"One of entries {entries[0].number} to {entries[-1].number} is not one that "
                f"evallog would write ({error_detail(error)}). Nothing was imported."
            ) from None

    def _insert(self, entries: Iterable[Entry]) -> None:
        rows: dict[Table, list[Json]] = {table: [] for table in (schema.entries, *schema.DERIVED)}
        for entry in entries:
            for table, row in derive(entry):
                rows[table].append(row)
        for table, batch in rows.items():
            if batch:
                self.connection.execute(_INSERTS[table], batch)
        if any(use["pruned"] for use in rows[schema.prediction_uses]):
            files = schema.predictions
            self.connection.execute(delete(files).where(files.c.digest.in_(PRUNED_FILES)))

    def keep(self, digest: str, data: bytes) -> None:
        if self.is_kept(digest):
            return
        for part, start in enumerate(range(0, len(data), PART_BYTES)):
            self.keep_part(digest, part, data[start : start + PART_BYTES])

    def keep_part(self, digest: str, part: int, data: bytes) -> None:
        row = {"digest": digest, "part": part, "data": data}
        self.connection.execute(_INSERTS[schema.predictions], row)
