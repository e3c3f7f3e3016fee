"""Lists runs. The database filters, sorts and limits them, using only the `runs` table."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from math import inf
from typing import Any, Self, cast

from sqlalchemy import ColumnElement, Connection, Select, false, func, null, select

from evallog.basics import limits, values
from evallog.basics.messages import option
from evallog.basics.terms import METRICS, SPLITS, Terms, direction
from evallog.basics.values import Json, plain, text
from evallog.entries.events import RunRecord
from evallog.results.shapes import RunRow
from evallog.store import where
from evallog.store.derive import run_columns
from evallog.store.reader import Reader
from evallog.store.savings import metrics_under
from evallog.store.schema import runs

# The listed runs, as one list of values for each column.
Columns = dict[str, list[Any]]

_CELLS = ("tp", "fp", "fn", "tn")
_LEAST_FIRST = ("fp", "fn", "alerts", "seed")
# SQLite allows an expression 1,000 levels deep, and a list of 500 values takes half of those.
_MOST_CONDITIONS = 100
# With only this many rows alive at once, Python's garbage collector (at 700 objects) stays idle.
_ROWS_PER_FETCH = 100
# A judgement: so many take under a millisecond, and leave a twentieth of the runs for a first page.
_RUNS_THAT_SET_THE_BAR = 1_000
# SQLite counts a whole table without reading its rows, so only one split needs to be gone through.
_COUNT = select(func.count()).select_from(runs)
_WHOLE_LOG = select(
    _COUNT.scalar_subquery(), _COUNT.where(runs.c.split == "validation").scalar_subquery()
)


@dataclass(frozen=True)
class Listing:
    """The options that say which runs to list, and in which order."""

    experiment: str | None = None
    model: str | None = None
    split: str | None = None
    where: str | Iterable[str] | None = None
    sort: str | None = None
    limit: int | None = None
    as_of: values.Moment | None = None
    retracted: bool = False

    def checked(self) -> Self:
        """Return the options with their values checked and converted, or raise for a bad value."""
        return replace(
            self,
            experiment=values.optional(values.experiment, self.experiment),
            model=values.optional(values.name, self.model, option("model")),
            split=values.optional(values.choice, self.split, option("split"), SPLITS),
            limit=values.optional(values.whole, self.limit, option("limit")),
            retracted=values.boolean(self.retracted, option("retracted")),
        )


def list_runs(reader: Reader, listing: Listing) -> Columns:
    """Return the runs that match the options, as one list of values for each column."""
    until = reader.last_entry_at(listing.as_of)
    query = _filtered(listing, until, reader.connection)
    names = query.selected_columns.keys()
    cells: list[Any] = []
    for part in _in_order(query, listing, until, reader.connection):
        room = None if listing.limit is None else listing.limit - len(cells) // len(names)
        if room == 0:
            break
        found = reader.connection.execute(part.order_by(runs.c.entry.desc()).limit(room))
        for rows in found.partitions(_ROWS_PER_FETCH):
            cells += chain.from_iterable(rows)
    return {name: cells[position :: len(names)] for position, name in enumerate(names)}


def count_runs(reader: Reader, listing: Listing) -> dict[str, int]:
    """Return how many runs of each split match the options, whatever the limit is.

    Withdrawn runs are few, so it is quicker to subtract them than to check every run.
    """
    until, connection = reader.last_entry_at(listing.as_of), reader.connection
    matching = _filtered(replace(listing, retracted=True), until, connection)
    query = matching.with_only_columns(runs.c.split, func.count()).group_by(runs.c.split)
    if matching.whereclause is None:
        total, validated = connection.execute(_WHOLE_LOG).one()
        counts = +Counter(test=total - validated, validation=validated)
    else:
        counts = Counter(dict(connection.execute(query).all()))
    if not listing.retracted:
        # As a subquery on the entries, this keeps SQLite from walking the experiment's index.
        withdrawn = runs.c.entry.in_(where.withdrawn_entries(until))
        counts -= Counter(dict(connection.execute(query.where(withdrawn)).all()))
    return dict(counts)


def _in_order(
    query: Select[Any], listing: Listing, until: int | None, connection: Connection
) -> Iterator[Select[Any]]:
    """Yield queries whose rows, taken one query after another, make the sorted list of runs."""
    if not listing.sort:
        yield query
        return
    key = where.field_name(text(listing.sort, option("sort")).removeprefix("-"), option("sort"))
    reverse = listing.sort.startswith("-")
    if beta := where.named_beta(listing.sort.removeprefix("-")):
        # A run with another β has no such score, so it comes after those that do.
        by_fbeta = replace(listing, sort="-fbeta" if reverse else "fbeta")
        for condition in (where.has_beta(beta), ~where.has_beta(beta)):
            yield from _in_order(query.where(condition), by_fbeta, until, connection)
        return
    if key not in METRICS:
        yield _sorted(query, key, reverse, until, connection)
        return
    metric = where.field_column(key, until)
    descending = (direction(key) > 0) != reverse
    order = metric.desc() if descending else metric.asc()
    # Validation scores are optimistic, so they are never ranked among test scores.
    for split in [listing.split] if listing.split else ["test", "validation"]:
        part = query if listing.split else query.where(runs.c.split == split)
        # NULLS LAST would say this in one query, but Postgres could not use the index for it.
        valued = part.where(metric.is_not(None)).order_by(order)
        if key != "fbeta" and _is_top_of_whole_log(listing):
            best = _best(metric, descending, split, listing, until)
            valued = valued.where(runs.c.entry.in_(best))
        yield valued
        yield part.where(metric.is_(None))


def _is_top_of_whole_log(listing: Listing) -> bool:
    """Return whether a listing asks for its first few runs, and has no filter but the split."""
    filtered = listing.experiment or listing.model or values.several(listing.where)
    return listing.limit is not None and not filtered


def _best(
    metric: ColumnElement[Any], descending: bool, split: str, listing: Listing, until: int | None
) -> Select[Any]:
    """Return a query for the entries of the best runs by a metric, up to the listing's limit.

    It reads only the index `ix_runs_metrics`, so whole rows are fetched for the listed runs alone.
    """
    eligible = [runs.c.split == split]
    if until is not None:
        eligible.append(runs.c.entry <= until)
    if not listing.retracted:
        eligible.append(runs.c.entry.not_in(where.withdrawn_entries(until)))
    # The newest runs set a bar that the best must reach. Most others fail it, and need no sorting.
    newest = select(metric.label("value")).where(*eligible).order_by(runs.c.entry.desc())
    value = newest.limit(_RUNS_THAT_SET_THE_BAR).correlate(None).subquery().c.value
    ranked = select(value).where(value.is_not(None)).order_by(value.desc() if descending else value)
    bar = ranked.offset(listing.limit).limit(1).scalar_subquery()
    if descending:
        reaches_bar, order = metric >= func.coalesce(bar, -inf), metric.desc()
    else:
        reaches_bar, order = metric <= func.coalesce(bar, inf), metric.asc()
    best = select(runs.c.entry).where(reaches_bar, *eligible).order_by(order, runs.c.entry.desc())
    return best.limit(listing.limit).correlate(None)


@lru_cache(8)
def _all_runs(until: int | None, withdrawn_too: bool) -> Select[Any]:
    """Return the query that every listing narrows. It is kept, because it is slow to build."""
    retracted, successor = where.is_retracted(until), where.superseded_by(until)
    query: Select[Any] = select(*(column for column in runs.c if column.name not in where.UNLISTED))
    if until is not None:
        query = query.where(runs.c.entry <= until)
    if withdrawn_too:
        return query.add_columns(retracted.label("retracted"), successor.label("superseded_by"))
    live = query.where(~retracted, successor.is_(None))
    return live.add_columns(false().label("retracted"), null().label("superseded_by"))


def _filtered(listing: Listing, until: int | None, connection: Connection) -> Select[Any]:
    conditions = values.several(listing.where)
    if len(conditions) > _MOST_CONDITIONS:
        raise limits.exceeded(
            f"{option('where')} can be given at most {_MOST_CONDITIONS} times. Join conditions on "
            "one field with `in`."
        )
    query = _all_runs(until, listing.retracted)
    for name in ("experiment", "model", "split"):
        if (wanted := getattr(listing, name)) is not None:
            query = query.where(runs.c[name] == wanted)
    return query.where(*(where.parse(condition, until, connection) for condition in conditions))


def _sorted(
    query: Select[Any], key: str, reverse: bool, until: int | None, connection: Connection
) -> Select[Any]:
    """Order runs by a param, a tag or a field that is no metric, with undefined values last."""
    group, _, setting = key.partition(".")
    if setting:
        table = where.SETTINGS[group].alias()
        query = query.outerjoin(table, (table.c.entry == runs.c.entry) & (table.c.key == setting))
        spelled = func.nullif(table.c.value, "null", type_=table.c.value.type)
        columns: list[tuple[Any, bool]] = [(table.c.number, True), (spelled, False)]
    elif key not in runs.c:
        columns = [(where.field_column(key, until), False)]
    else:
        is_text = type(runs.c[key].type) is type(runs.c.model.type)
        columns = [(runs.c[key], not is_text and key not in _LEAST_FIRST)]
    nullable = setting or key == "superseded_by" or (key in runs.c and runs.c[key].nullable)
    for column, descending in columns:
        ordered = where.bytewise(column, connection)
        # SQLite has NULLS LAST only from 3.30.
        nulls_last = [column.is_(None)] if nullable else []
        query = query.order_by(*nulls_last, ordered.desc() if descending != reverse else ordered)
    return query


def run_row(row: Json) -> RunRow:
    """Turn a row of the `runs` table into the record of a run that `list` returns."""
    confusion = {name: plain(row.get(name)) for name in _CELLS}
    if row.get("class_confusion"):
        confusion = json.loads(row["class_confusion"])
    shown = {name: row.get(name) for name in RunRow.__annotations__}
    shown |= {name: plain(row[name]) for name in ("rows", "support", "alerts")}
    shown |= {name: json.loads(row[name]) for name in ("params", "tags")}
    shown["confusion"] = None if None in confusion.values() else confusion
    shown["metrics"] = {name: row[name] for name in METRICS}
    return cast(RunRow, shown)


def row_of(
    run: RunRecord, terms: Terms, *, retracted: bool, superseded_by: str | None = None
) -> RunRow:
    """Return the record that `list` would give for a run, without asking the database."""
    stamps = {"recorded_at": run.at, "recorded_by": run.by, "retracted": retracted}
    stamps |= {"superseded_by": superseded_by, "savings": metrics_under(run, terms)["savings"]}
    return run_row(vars(run) | vars(run.decision) | run_columns(run) | stamps)
