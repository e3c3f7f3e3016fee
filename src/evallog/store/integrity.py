"""Holds the chain, every typed row and every kept prediction against the entries."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Boolean, Integer, Table, select, type_coerce

from evallog import progress
from evallog.records import Entry, Json
from evallog.store import schema
from evallog.store.derive import derive
from evallog.store.reader import Reader
from evallog.store.writer import GENESIS, link
from evallog.wording import quoted

_TRIGGERS = {
    "sqlite": ("SELECT name FROM sqlite_master WHERE type = 'trigger'", "{}_guard_update"),
    "postgresql": ("SELECT tgname FROM pg_trigger WHERE tgenabled <> 'D'", "{}_guard"),
}


@dataclass(frozen=True)
class Problem:
    table: str
    # changed, removed or added
    change: str
    message: str
    entry: int | None = None
    run: str | None = None
    field: str | None = None


@dataclass
class Walk:
    """One pass over the log, holding a page of it at a time."""

    reader: Reader
    entries: int = 0
    head: str = GENESIS
    _number: int = 0
    # Kept predictions that should be there, each with a run that needs it.
    _needed: dict[str, str | None] = field(default_factory=dict)

    def pages(self) -> Iterator[tuple[list[Entry], list[Problem]]]:
        """Each page's sound entries, and what is wrong in that stretch of the log."""
        last, after = self.reader.head(), None
        for page in self.reader.pages():
            progress.report("Verifying", page[0].number, last.number if last else None)
            problems = [problem for entry in page for problem in self._check_link(entry)]
            broken = {problem.entry for problem in problems if problem.change == "changed"}
            problems += self._check_rows(page, after, page[-1].number)
            after = page[-1].number
            yield [entry for entry in page if entry.number not in broken], problems
        yield [], [*self._check_rows([], after, None), *self._check_predictions()]

    def _check_link(self, entry: Entry) -> Iterator[Problem]:
        if entry.number != self._number + 1:
            first, final = self._number + 1, entry.number - 1
            gone = f"entry {first} was" if first == final else f"entries {first} to {final} were"
            yield Problem("entries", "removed", f"entries: {gone} removed.", first)
        elif link(self.head, entry.body) != entry.digest:
            yield Problem(
                "entries",
                "changed",
                f"entries: entry {entry.number}{_of(_run_of(entry))} does not match its digest; "
                "its body, its digest or the digest before it was changed.",
                entry.number,
                _run_of(entry),
                "body",
            )
        self._number, self.head, self.entries = entry.number, entry.digest, self.entries + 1

    def _check_rows(self, page: list[Entry], after: int | None, last: int | None) -> list[Problem]:
        expected: dict[Table, dict[Any, Json]] = defaultdict(dict)
        run_of = {entry.number: _run_of(entry) for entry in page}
        problems, unreadable = [], set()
        for entry in page:
            try:
                rows = list(derive(entry))
            except (ValueError, LookupError, TypeError, AttributeError, AssertionError):
                message = f"entries: the body of entry {entry.number} cannot be read."
                problems.append(Problem("entries", "changed", message, entry.number, None, "body"))
                unreadable.add(entry.number)
                continue
            for table, row in rows:
                expected[table][_key(table, row)] = row
                if table is schema.prediction_uses:
                    self._note_use(row, run_of[entry.number])
        for table in (schema.entries, *schema.DERIVED):
            actual = self._rows(table, after, last)
            for key in sorted(expected[table].keys() | actual.keys(), key=repr):
                wanted, found = expected[table].get(key), actual.get(key)
                if wanted != found and key[0] not in unreadable:
                    problems += _differences(table, key, wanted, found, run_of.get(key[0]))
        return problems

    def _note_use(self, use: Json, run: str | None) -> None:
        if use["pruned"]:
            self._needed.pop(use["digest"], None)
        else:
            self._needed.setdefault(use["digest"], run)

    def _rows(self, table: Table, after: int | None, last: int | None) -> dict[Any, Json]:
        number, names = table.columns[0], table.columns.keys()
        # Read as they are stored, so that a 2 does not pass for true.
        query = select(
            *(
                type_coerce(column, Integer) if isinstance(column.type, Boolean) else column
                for column in table.columns
            )
        )
        query = query if after is None else query.where(number > after)
        query = query if last is None else query.where(number <= last)
        rows = (dict(zip(names, row, strict=True)) for row in self.reader.connection.execute(query))
        return {_key(table, row): row for row in rows}

    def _check_predictions(self) -> Iterator[Problem]:
        present = self.reader.kept_sizes()
        for digest in progress.tracked(sorted(present | self._needed), "Verifying predictions"):
            from evallog.store.kept import is_whole

            run = self._needed.get(digest)
            if digest not in self._needed:
                change = "added"
            elif digest not in present:
                change = "removed"
            elif not is_whole(self.reader, digest):
                change = "changed"
            else:
                continue
            message = f"predictions: the kept file {digest[:12]}{_of(run)} was {change}."
            yield Problem("predictions", change, message, None, run, "data")


_KEYS = {table: table.primary_key.columns.keys() for table in schema.metadata.tables.values()}


def _key(table: Table, row: Json) -> tuple[Any, ...]:
    return tuple([row[name] for name in _KEYS[table]])


def _run_of(entry: Entry) -> str | None:
    try:
        run: str | None = entry.facts.get("id") or entry.facts.get("run_id")
    except (ValueError, TypeError, AttributeError):
        return None
    return run


def _of(run: str | None) -> str:
    return f" (run {run})" if run else ""


def _differences(
    table: Table, key: tuple[Any, ...], wanted: Json | None, found: Json | None, run: str | None
) -> Iterator[Problem]:
    name = str(table.name)
    if wanted is None and found:
        run = found.get("id") or found.get("run_id") or run
    place = f"entry {', '.join(map(str, key))}{_of(run)}"
    if wanted is None or found is None:
        change = "added" if wanted is None else "removed"
        yield Problem(name, change, f"{name}: the row of {place} was {change}.", key[0], run)
        return
    for column, value in wanted.items():
        if found[column] != value:
            message = (
                f"{name}.{column} of {place} was changed: it is {quoted(found[column])}, "
                f"and the log says {quoted(value)}."
            )
            yield Problem(name, "changed", message, key[0], run, str(column))


def unguarded_tables(reader: Reader) -> list[str]:
    query, name = _TRIGGERS[reader.connection.dialect.name]
    triggers = set(reader.connection.exec_driver_sql(query).scalars())
    return [str(table) for table in schema.metadata.tables if name.format(table) not in triggers]
