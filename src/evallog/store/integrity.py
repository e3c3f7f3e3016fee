"""Verifies the log: its hash chain, and that derived tables and stored predictions match it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Boolean, Integer, Select, Table, func, inspect, select, type_coerce

from evallog.basics import progress
from evallog.basics.values import Json
from evallog.basics.wording import quoted
from evallog.entries.codec import Entry, UnknownFact
from evallog.results.shapes import Change, Problem
from evallog.store import schema
from evallog.store.derive import KnownPlans, derive
from evallog.store.reader import NEEDED_FILES, Reader, newer_evallog
from evallog.store.writer import GENESIS, link

# Digests fetched in one query. Any size works; this one matches the reader's pages.
_PAGE = 500
# For each database: a query for the active triggers, and how the names of a table's triggers end.
_TRIGGERS = {
    "sqlite": (
        "SELECT name FROM sqlite_master WHERE type = 'trigger'",
        ("guard_update", "guard_delete", "guard_insert"),
    ),
    "postgresql": (
        "SELECT tgname FROM pg_trigger WHERE tgenabled IN ('O', 'A') "
        "AND pg_table_is_visible(tgrelid)",
        ("guard",),
    ),
}
_KEYS = {table: table.primary_key.columns.keys() for table in schema.metadata.tables.values()}
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, AssertionError, RecursionError)


def problem(
    table: str,
    change: Change,
    message: str,
    entry: int | None = None,
    run: str | None = None,
    field: str | None = None,
) -> Problem:
    return Problem(table=table, change=change, message=message, entry=entry, run=run, field=field)


@dataclass
class ChainCheck:
    """One pass that verifies the whole log, holding only a page of entries in memory at a time."""

    reader: Reader
    entries: int = 0
    head: str = GENESIS
    _number: int = 0
    _plans: KnownPlans = field(default_factory=KnownPlans)

    def pages(self) -> Iterator[tuple[list[Entry], list[Problem]]]:
        """Yield, for each page of the log, its undamaged entries and the problems found there."""
        if lost := list(_lost_columns(self.reader)):
            # Nothing else can be read with trust.
            yield [], lost
            return
        last, after = self.reader.head(), None
        for page in self.reader.pages():
            progress.report("Verifying", page[0].number, last.number if last else None)
            problems = [found for entry in page for found in self._check_link(entry)]
            problems += self._check_rows(page, after, page[-1].number, _with_bad_bodies(problems))
            broken = _with_bad_bodies(problems)
            after = page[-1].number
            yield [entry for entry in page if entry.number not in broken], problems
        yield [], self._check_rows([], after, None, set())
        for found in _check_predictions(self.reader):
            yield [], [found]

    def _check_link(self, entry: Entry) -> Iterator[Problem]:
        """Yield a problem if entries are missing before an entry, or its digest is wrong."""
        if entry.number != self._number + 1:
            first, final = self._number + 1, entry.number - 1
            gone = f"entry {first} was" if first == final else f"entries {first} to {final} were"
            yield problem("entries", "removed", f"entries: {gone} removed.", first)
        elif link(self.head, entry.body) != entry.digest:
            run = _run_of(entry)
            message = (
                f"entries: entry {entry.number}{_run_note(run)} does not match its digest; its "
                "body, its digest or the digest before it was changed."
            )
            yield problem("entries", "changed", message, entry.number, run, "body")
        self._number, self.head, self.entries = entry.number, entry.digest, self.entries + 1

    def _check_rows(
        self, page: list[Entry], after: int | None, last: int | None, edited: set[int | None]
    ) -> list[Problem]:
        """Compare the stored rows of a page of entries with the rows that the entries imply.

        The rows checked are those of the entries numbered above `after`, up to `last`.
        """
        expected: dict[Table, dict[Any, Json]] = defaultdict(dict)
        run_of = {entry.number: _run_of(entry) for entry in page}
        problems, unreadable = [], set()
        for entry in page:
            try:
                if entry.number not in edited:
                    self._plans.note(entry.event)
                rows = [(table, _key(table, row), row) for table, row in derive(entry, self._plans)]
                # An edited body could hold a list where a key belongs, which cannot be hashed.
                hash(tuple(key for _, key, _ in rows))
            except (UnknownFact, *_UNREADABLE) as error:
                if isinstance(error, UnknownFact) and entry.number not in edited:
                    raise newer_evallog(entry, error) from None
                message = f"entries: the body of entry {entry.number} cannot be read."
                problems.append(problem("entries", "changed", message, entry.number, None, "body"))
                unreadable.add(entry.number)
                continue
            for table, key, row in rows:
                expected[table][key] = row
        for table in (schema.entries, *schema.DERIVED):
            actual = self._rows(table, after, last)
            if actual == expected[table]:
                continue
            for key in sorted(expected[table].keys() | actual.keys(), key=repr):
                wanted, found = expected[table].get(key), actual.get(key)
                number, *_ = key
                if wanted != found and number not in unreadable:
                    problems += _differences(table, key, wanted, found, run_of)
        return problems

    def _rows(self, table: Table, after: int | None, last: int | None) -> dict[Any, Json]:
        number, names = table.columns[0], table.columns.keys()
        # Read as they are stored, so that a 2 does not pass for true.
        stored = (
            type_coerce(column, Integer) if isinstance(column.type, Boolean) else column
            for column in table.c
        )
        query = select(*stored)
        query = query if after is None else query.where(number > after)
        query = query if last is None else query.where(number <= last)
        found = self.reader.connection.execute(query).all()
        rows = (dict(zip(names, row, strict=True)) for row in found)
        return {_key(table, row): row for row in rows}


def _with_bad_bodies(problems: list[Problem]) -> set[int | None]:
    """Return the numbers of the entries whose own JSON was found to be changed."""
    return {
        found["entry"]
        for found in problems
        if (found["table"], found["field"]) == ("entries", "body")
    }


def _lost_columns(reader: Reader) -> Iterator[Problem]:
    """Yield a problem for each table or column that is missing from the database."""
    tables = schema.metadata.tables
    present = inspect(reader.connection).get_multi_columns(filter_names=list(tables))
    for name, table in tables.items():
        columns = {column["name"] for column in present.get((None, name), ())}
        if not columns:
            yield problem(name, "removed", f"{name}: the table was removed.")
            continue
        for column in table.columns.keys():  # noqa: SIM118
            if column not in columns:
                message = f"{name}.{column}: the column was removed."
                yield problem(name, "removed", message, field=column)


def _in_pages(reader: Reader, digests: Select[Any]) -> Iterator[str]:
    digest = digests.selected_columns[0]
    query = first = digests.order_by(digest).limit(_PAGE)
    while page := reader.connection.execute(query).scalars().all():
        yield from page
        query = first.where(digest > page[-1])


def needed_files(reader: Reader) -> Iterator[str]:
    """Yield the digests of the prediction files that should still be stored, in sorted order."""
    return _in_pages(reader, NEEDED_FILES)


def needed_parts(reader: Reader, task: str) -> Iterator[tuple[str, list[bytes]]]:
    """Yield each prediction file that should be stored, with its pieces, and report progress."""
    total = reader.connection.scalar(select(func.count()).select_from(NEEDED_FILES.subquery()))
    for done, file in enumerate(reader.files(needed_files(reader))):
        progress.report(task, done, total)
        yield file


def needed_among(reader: Reader, digests: Collection[str]) -> set[str]:
    """Return those of the given digests whose prediction files should still be stored."""
    query = NEEDED_FILES.where(schema.prediction_uses.c.digest.in_(digests))
    return set(reader.connection.execute(query).scalars())


def file_problem(reader: Reader, digest: str, parts: Sequence[bytes]) -> Problem | None:
    """Return a problem if a prediction file is missing or changed, with the run that needs it."""
    from evallog.store.prediction_files import whole_file

    if whole_file(digest, parts):
        return None
    uses, runs = schema.prediction_uses, schema.runs
    # A submission keeps files too, and is no run.
    users = select(uses.c.entry, runs.c.id).outerjoin_from(uses, runs, uses.c.entry == runs.c.entry)
    first = users.where(uses.c.digest == digest, ~uses.c.pruned).order_by(uses.c.entry).limit(1)
    entry, run = reader.connection.execute(first).first() or (None, None)
    change: Change = "changed" if parts else "removed"
    message = f"predictions: the kept file {digest!s:.12}{_run_note(run)} was {change}."
    return problem("predictions", change, message, entry, run, "data")


def _check_predictions(reader: Reader) -> Iterator[Problem]:
    """Yield a problem for each prediction file that is missing, changed or not needed."""
    for digest, parts in needed_parts(reader, "Verifying predictions"):
        if found := file_problem(reader, digest, parts):
            yield found
    kept = schema.predictions.c.digest
    needed = NEEDED_FILES.where(schema.prediction_uses.c.digest == kept).exists()
    for digest in _in_pages(reader, select(kept).where(~needed).distinct()):
        message = f"predictions: the kept file {digest!s:.12} was added; no run needs it."
        yield problem("predictions", "added", message, field="data")


def _key(table: Table, row: Json) -> tuple[Any, ...]:
    return tuple(map(row.__getitem__, _KEYS[table]))


def _run_of(entry: Entry) -> str | None:
    """Return the id of the run that an entry is about, or None if that cannot be told."""
    try:
        return _run_in(entry.facts)
    except _UNREADABLE:
        return None


def _run_in(row: Json) -> str | None:
    run = row.get("run_id") or row.get("id")
    return run if isinstance(run, str) else None


def _run_note(run: str | None) -> str:
    return f" (run {run})" if run else ""


def _differences(
    table: Table,
    key: tuple[Any, ...],
    wanted: Json | None,
    found: Json | None,
    run_of: dict[int, str | None],
) -> Iterator[Problem]:
    """Yield the ways in which a stored row differs from the row that its entry implies."""
    number, *rest_of_key = key
    name, run = str(table.name), run_of.get(number)
    # SQLite lets any value into any column.
    entry = number if isinstance(number, int) else None
    field = str(rest_of_key[0]) if "key" in table.columns else None
    if wanted is None and found:
        run = _run_in(found) or run
    place = f"entry {number}{_run_note(run)}" + "".join(
        f" for {quoted(part)}" for part in rest_of_key
    )
    if wanted is None or found is None:
        change: Change = "added" if wanted is None else "removed"
        or_else = "" if number in run_of else ", or its entry was removed"
        message = f"{name}: the row of {place} was {change}{or_else}."
        yield problem(name, change, message, entry, run, field)
        return
    for column, value in wanted.items():
        if found[column] != value:
            message = (
                f"{name}.{column} of {place} was changed: it is {quoted(found[column])}, "
                f"and the log says {quoted(value)}."
            )
            yield problem(name, "changed", message, entry, run, str(column))


class LostTriggers(NamedTuple):
    """The triggers that a log should have, and that are missing or disabled."""

    # The tables that lack any of the triggers which keep them append-only.
    unguarded: list[str]
    # Whether a Postgres log has lost the trigger that puts a login on each new entry.
    login: bool


def lost_triggers(reader: Reader) -> LostTriggers:
    query, endings = _TRIGGERS[reader.connection.dialect.name]
    triggers = set(reader.connection.exec_driver_sql(query).scalars())
    unguarded = [
        str(table)
        for table in schema.metadata.tables
        if not triggers >= {f"{table}_{ending}" for ending in endings}
    ]
    return LostTriggers(unguarded, reader.on_server and "entries_login" not in triggers)
