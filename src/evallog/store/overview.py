"""Finds out what the latest entries are about, so that `ui` knows which pages are out of date."""

from typing import NamedTuple

from sqlalchemy import select

from evallog.store import schema
from evallog.store.reader import Reader
from evallog.store.schema import runs


class Changes(NamedTuple):
    """The experiments and sets that a stretch of the log's entries concerns."""

    experiments: set[str]
    # The fingerprints of the sets that the new runs were measured on.
    sets: set[str]
    # Whether an entry is of a kind that may bear on any experiment, such as a reveal or a prune.
    far_reaching: bool


def changes_after(reader: Reader, number: int) -> Changes:
    """Return the experiments and sets that the entries after a given entry concern."""
    entries = schema.entries
    query = (
        select(
            *entries.c["experiment", "kind"],
            *runs.c["test_set", "validation_set"],
            runs.c.submission.is_not(None),
        )
        .outerjoin_from(entries, runs, runs.c.entry == entries.c.number)
        .where(entries.c.number > number)
    )
    rows = set(map(tuple, reader.connection.execute(query)))
    return Changes(
        {experiment for experiment, *_ in rows},
        {test or validation for _, _, test, validation, _ in rows if test or validation},
        any(
            kind in ("submission", "observation", "inspection", "prune") or revealed
            for _, kind, _, _, revealed in rows
        ),
    )
