"""Joins a user's own table, with its text or features, to the rows that the log keeps of a run.

The log has only hashes of ids, and sorts rows by them. So rows with ids are joined by id alone.
Rows without ids are kept in the order of their file, and are joined by position.
"""

import ast
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.messages import Placeholder, option, warn
from evallog.basics.terms import Split
from evallog.basics.values import Json, several
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.agreement import LabelCounts, judge_labels
from evallog.datasets.arrays import to_arrow, to_numpy
from evallog.datasets.joins import shared_places
from evallog.datasets.predictions import Categories, Floats, Predictions
from evallog.errors import InputError
from evallog.inputs.columns import cells, ids
from evallog.inputs.columns.classes import class_of
from evallog.inputs.columns.roles import USUAL_NAMES
from evallog.inputs.formats.opening import is_path, open_table
from evallog.inputs.options import FileOptions
from evallog.inputs.split_names import SPLIT_OF
from evallog.inputs.table import Column, Table, is_text, nth_row

Places = NDArray[np.intp]

# The place of a kept row that the user's table does not have.
ABSENT = -1
NOT_IN_TABLE = "(not in the table)"
# A plain number. A code such as 007, and an integer too long for a float, stay text.
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?$"
_ISO_TIME_OR_EMPTY = r"^(\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?)?$"
# Judgements of what reads well: a column with more different numbers is cut into so many ranges.
_MOST_NUMBERS, _RANGES = 20, 5
# A judgement: scores that were saved as text may have been rounded by this much.
_SCORE_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class JoinedTable:
    """A user's table, and the row of that table which belongs to each kept row of a run."""

    table: Table
    columns: dict[int, Column]
    # For each kept row, its row in the table counted from 0, or ABSENT.
    places: Places
    # The positions of the table's id columns, which are empty for a join by position.
    id_columns: Sequence[int]

    def ids(self, kept_rows: Places) -> list[str | None]:
        """Return the ids of some kept rows as text. The parts of a combined id are joined by /."""
        parts = [self._taken(cells.as_text(self.columns[at]), kept_rows) for at in self.id_columns]
        return [None if None in row else "/".join(row) for row in zip(*parts, strict=True)]

    def cells(self, kept_rows: Places) -> dict[str, list[Any]]:
        """Return the values that the user's own table has for some of a run's stored rows, ready
        for JSON.
        """
        found: dict[str, list[Any]] = {}
        for at, column in self.columns.items():
            data = column.data if at in self.id_columns else _typed(column.data)
            name = f"{column.name}_{at + 1}" if column.name in found else column.name
            found[name] = list(map(json_cell, self._taken(data, kept_rows)))
        return found

    def _taken(self, data: Any, kept_rows: Places) -> list[Any]:
        places = self.places[kept_rows]
        values = data.take(to_arrow(np.maximum(places, 0))).to_pylist()
        return [None if at == ABSENT else value for at, value in zip(places, values, strict=True)]

    def groups(self, name: str) -> Categories:
        """Return the value that each kept row has in a column. Many numbers become ranges."""
        present = self.places != ABSENT
        column = self.columns[self.table.require(name, "by")].take(self.places[present])
        found = _ranges(column) or cells.categories(
            column, (), limits.GROUP_VALUES, "different values", texts=False
        )
        codes = np.full(len(present), len(found.values), np.int16)
        codes[present] = found.codes
        return Categories((*found.values, NOT_IN_TABLE), codes)


def join_table(
    given: Any,
    options: FileOptions,
    rows: Predictions,
    split: Split,
    run_columns: Json,
    by: Sequence[str] = (),
) -> JoinedTable:
    """Find a run's kept rows in a user's table, or raise an error if it holds other rows.

    `run_columns` names, by role, the columns that the run itself was read from. `by` names
    the columns that rows will be grouped by, which may be nested fields.
    """
    usual = " ".join(USUAL_NAMES.values()).split()
    remembered = [name for role in ("id", "label") for name in several(run_columns.get(role))]
    wanted = [*usual, *remembered, *options.named_columns, *by]
    table = open_table(
        given, "data", wanted, encoding=options.encoding, sheet=options.sheet, splits=2
    )
    if not is_path(given):
        table = replace(table, source="the given table")
    columns = table.read(range(len(table.names)))
    candidates = rows_of_split(table, columns, split, run_columns)
    id_columns, places = [], None
    if not options.id_col and not any(
        table.find(name) is not None for name in several(run_columns.get("id"))
    ):
        places = _by_row_number(table, columns, candidates, rows)
    if places is None:
        id_columns = _id_columns(table, options, rows, run_columns)
        if rows.ids is None:
            places = _by_position(table, candidates, rows, split)
        else:
            places = _by_id([columns[at] for at in id_columns], candidates, rows, split)
    joined = JoinedTable(table, columns, places, id_columns)
    _check_same_rows(joined, options, rows, split, run_columns)
    return joined


def _find(table: Table, role: str, run_columns: Json) -> int | None:
    """Return the column that a run used for a role or, failing that, has a usual name for it."""
    names = [*several(run_columns.get(role)), *USUAL_NAMES.get(role, "").split()[:1]]
    if role not in run_columns:
        names += USUAL_NAMES.get(role, "").split()
    return next((at for at in map(table.find, names) if at is not None), None)


def rows_of_split(
    table: Table, columns: dict[int, Column], split: Split, run_columns: Json
) -> Places:
    """Return the table's rows, without those that it marks as another split or a later repeat."""
    chosen = np.arange(len(columns[0].data))
    if (at := _find(table, "split", run_columns)) is not None:
        found = _categories_if_few(columns[at])
        splits = [SPLIT_OF.get(cells.spelling_key(word)) for word in found.values] if found else []
        if found and split in splits:
            chosen = np.flatnonzero(np.array([name == split for name in splits])[found.codes])
    at = _find(table, "repeat", run_columns) if split == "validation" else None
    if at is not None and (found := _categories_if_few(columns[at].take(chosen))):
        chosen = chosen[found.codes == 0]
    return chosen


def _categories_if_few(column: Column) -> Categories | None:
    """Return a column's distinct values and codes, or None if it cannot hold classes or splits."""
    try:
        return cells.categories(column, (), limits.CLASSES, "classes", texts=False)
    except InputError:
        return None


def _id_columns(
    table: Table, options: FileOptions, rows: Predictions, run_columns: Json
) -> list[int]:
    """Return the table's id columns: those that the user names, or else those that the run had."""
    if options.id_col:
        return [table.require(name, "id_col") for name in options.id_col]
    if rows.ids is None:
        return []
    names = several(run_columns.get("id"))
    found = [table.find(name) for name in names]
    if len(names) < 2:
        found = [_find(table, "id", run_columns)]
    if None in found:
        recorded = f" in {listed(map(quoted, names))}" if names else ""
        raise InputError(
            f"The run's rows had ids{recorded}, and the log does not keep their order, so "
            f"{table.source} can be joined only by id. Name its column of ids with "
            f"{option('id_col', Placeholder('NAME'))}. {table.contents}"
        )
    return [at for at in found if at is not None]


def row_numbers(rows: Predictions, among: int) -> Places | None:
    """Return the row of X that each kept row of `cross_validate` came from, if X had no ids.

    `cross_validate` then takes the row numbers as ids, so hashing the numbers below `among` finds
    them again. Return None for any other rows.
    """
    if rows.ids is None or not rows.repeats:
        return None
    numbers = Column("row", "X", pa.chunked_array([to_arrow(np.arange(among))]), nth_row)
    hashes = ids.hash_ids([numbers])[0]
    order = np.argsort(hashes)
    found, places = shared_places(rows.ids, hashes[order])
    return order[places] if len(found) == len(rows) else None


def _by_row_number(
    table: Table, columns: dict[int, Column], candidates: Places, rows: Predictions
) -> Places | None:
    """Join the X of `cross_validate` to its kept rows, or return None if the rows had real ids."""
    numbers = row_numbers(rows, len(candidates))
    # Some splitters hold out only a part of X, whose length is then not known.
    if numbers is None or (rows.positional and numbers.max() + 1 != len(candidates)):
        return None
    if (at := table.find("id")) is not None:
        assert rows.ids is not None
        hashes = ids.hash_ids([columns[at]])[0][candidates]
        if np.isin(rows.ids, hashes).all() and (hashes[numbers] != rows.ids).any():
            raise InputError(
                f"The run's ids may be the row numbers of {table.source}, or its column 'id', "
                f"which has the same numbers in another order. Pass {option('id_col', 'id')} if "
                "the run was given those ids, and otherwise leave that column out."
            )
    return candidates[numbers]


def _by_position(table: Table, candidates: Places, rows: Predictions, split: Split) -> Places:
    if rows.counts is not None:
        raise InputError(
            f"The run's {split} rows were counted and have no ids, so no line of {table.source} "
            f"can be matched to them. Leave out {option('data')}."
        )
    if len(candidates) != len(rows):
        raise InputError(
            f"{table.source} has {counted(len(candidates), 'row')}, and the run has "
            f"{len(rows):,} {split} rows. The run has no ids, so the two are joined by position. "
            f"Give exactly the {split} rows in the order in which they were recorded, without any "
            f"that were dropped.{_other_split_advice(split)}"
        )
    return candidates


def _by_id(
    id_columns: Sequence[Column], candidates: Places, rows: Predictions, split: Split
) -> Places:
    assert rows.ids is not None
    source, hashes = id_columns[0].source, ids.hash_ids(id_columns)[0][candidates]
    for former_spelling in ids.former_hashes(id_columns):
        former = former_spelling()[candidates]
        if np.isin(rows.ids, former).sum() > np.isin(rows.ids, hashes).sum():
            hashes = former
    order = np.argsort(hashes, kind="stable")
    first, after = (np.searchsorted(hashes[order], rows.ids, side) for side in ("left", "right"))
    matches = after - first
    if not matches.any():
        names = listed(quoted(column.name) for column in id_columns)
        raise InputError(
            f"None of the ids in {names} of {source} is among the run's {len(rows):,} {split} "
            f"rows. Check the table and {option('id_col')}.{_other_split_advice(split)}"
        )
    # The file of a repeated cross-validation lists every row once in each repeat.
    if (repeated := matches > max(len(rows.repeats), 1)).any():
        start = first[repeated.argmax()]
        one, another = (id_columns[0].place(int(row)) for row in candidates[order[start:][:2]])
        raise InputError(
            f"{source} has {counted(int(repeated.sum()), 'id')} of the run's {split} rows more "
            f"than once, such as at {one} and {another}. Give each row once, so that it is clear "
            "which line is meant."
        )
    if lacking := int((matches == 0).sum()):
        warn(
            f"{source} lacks {lacking:,} of the run's {len(rows):,} {split} rows. They are given "
            "without its columns."
        )
    return np.where(matches > 0, candidates[order[np.minimum(first, len(order) - 1)]], ABSENT)


def _other_split_advice(split: Split) -> str:
    if split == "test":
        return ""
    return f" If these are the test rows, pass {option('split', 'test')}; that goes on record."


def _check_same_rows(
    joined: JoinedTable, options: FileOptions, rows: Predictions, split: Split, run_columns: Json
) -> None:
    """Check a join by the table's labels and scores, and warn where nothing can confirm it."""
    table = joined.table
    label_at = _find(table, "label", run_columns)
    if options.label_col:
        label_at = table.require(options.label_col, "label_col")
    labels = None if label_at is None else _label_codes(joined, label_at, rows.classes)
    same_scores = _scores_agree(joined, rows, run_columns)
    if labels is not None and label_at is not None:
        _check_labels(joined, joined.columns[label_at], labels, rows, split, bool(same_scores))
    by_id = rows.ids is not None and bool(joined.id_columns)
    if by_id and not rows.positional:
        return
    how = "by ids that only number the rows" if by_id else "by position"
    if same_scores is False:
        raise InputError(
            f"{table.source} has the run's scores in another order than they were recorded in, "
            f"so joining {how} would show the wrong rows. Give the rows in their original order."
        )
    if by_id and any(column_numbers(joined.columns[at]) is None for at in joined.id_columns):
        # Sorting or filtering a table may renumber its rows, but leaves names such as t-17 alone.
        return
    # Labels that are sorted by class would agree under any order within each class.
    in_table_order = rows.labels[np.argsort(joined.places)]
    labels_tell = np.count_nonzero(np.diff(in_table_order)) >= len(rows.classes)
    if not same_scores and (labels is None or not labels_tell):
        needed = f"it holds the {split} rows in the order in which they were recorded"
        if by_id:
            needed = "its rows were not numbered anew after sorting or filtering"
        warn(
            f"{table.source} is joined {how}, and has no labels or scores that can confirm the "
            f"match. Make sure that {needed}. If it has the labels, name them with "
            f"{option('label_col')}."
        )


def _label_codes(joined: JoinedTable, at: int, classes: Sequence[str]) -> NDArray[Any] | None:
    """Return the class that the table gives each kept row, as a position in the run's classes.

    An empty cell or another word gives ABSENT. Return None if no cell names a class of the run.
    """
    found = _categories_if_few(joined.columns[at].take(np.maximum(joined.places, 0)))
    if found is None:
        return None
    code_of = {name: code for code, name in enumerate(classes)}
    recode = np.array([code_of.get(class_of(value, classes), ABSENT) for value in found.values])
    codes = np.where(joined.places == ABSENT, ABSENT, recode[found.codes])
    return codes if (codes != ABSENT).any() else None


def _check_labels(
    joined: JoinedTable,
    column: Column,
    codes: NDArray[Any],
    rows: Predictions,
    split: Split,
    same_scores: bool,
) -> None:
    """Raise an error if a table's labels show other rows, and warn if only a few labels differ."""
    known = codes != ABSENT
    differing = known & (codes != rows.labels)
    if not differing.any():
        return
    problem = (
        f"In {column.source}, {quoted(column.name)} differs from the label on record in "
        f"{int(differing.sum()):,} of the run's {len(rows):,} {split} rows, such as at "
        f"{column.place(int(joined.places[differing].min()))}."
    )
    by_id = rows.ids is not None and bool(joined.id_columns)
    if same_scores or (by_id and _mostly_same(codes[known], rows, known)):
        warn(f"{problem} The labels on record are used.")
        return
    cause = " under the same ids" if by_id else ", or rows in another order"
    raise InputError(
        f"{problem} So the table seems to hold other rows{cause}, and is not joined. "
        f"If only its labels were changed, leave that column out.{_other_split_advice(split)}"
    )


def _mostly_same(codes: NDArray[Any], rows: Predictions, known: NDArray[np.bool_]) -> bool:
    """Return whether a table's labels differ so little from a run's that they are the same set,
    corrected.
    """
    on_record = rows.labels[known]
    commonest = np.bincount(on_record).argmax()
    rare_in_table, rare_on_record = codes != commonest, on_record != commonest
    both = rare_in_table & (codes == on_record)
    counts = LabelCounts(
        len(codes), int(rare_in_table.sum()), int(rare_on_record.sum()), int(both.sum())
    )
    return judge_labels(counts, numbered=rows.positional) != "other"


def _scores_agree(joined: JoinedTable, rows: Predictions, run_columns: Json) -> bool | None:
    """Compare the scores in a user's table with a run's stored scores, to check the order of the
    rows.

    Return True if they match row by row, and False if they are the same scores in another order.
    Return None if the table has no scores, those of another model, or too few different ones.
    """
    at = _find(joined.table, "score", run_columns)
    if at is None or rows.scores is None or (joined.places == ABSENT).any():
        return None
    scores = column_numbers(joined.columns[at].take(joined.places))
    if scores is None or len(np.unique(scores)) <= _MOST_NUMBERS:
        return None
    kept = -rows.scores if rows.lower_is_positive else rows.scores
    if np.allclose(scores, kept, rtol=_SCORE_ROUNDING, atol=0):
        return True
    reordered = np.allclose(np.sort(scores), np.sort(kept), rtol=_SCORE_ROUNDING, atol=0)
    return False if reordered else None


def _typed(data: Any) -> Any:
    """Return a column of text as numbers if each filled cell is a plain number, else as it is."""
    if not is_text(data):
        return data
    filled = pc.if_else(pc.equal(data, ""), pa.scalar(None, data.type), data)
    # The first cells settle most columns of text without a pass over all of them.
    for part in (filled[:_MOST_NUMBERS], filled):
        if pc.all(pc.match_substring_regex(part, _PLAIN_NUMBER)).as_py() is False:
            return data
    try:
        return filled.cast(pa.int64())
    except pa.ArrowInvalid:
        return filled.cast(pa.float64())


def column_numbers(column: Column) -> Floats | None:
    """Return a column as floats, with NaN for empty cells, or None if it holds anything else."""
    data = _typed(column.data)
    if not cells.is_number(data) and not pa.types.is_decimal(data.type):
        return None
    return to_numpy(pc.fill_null(data.cast(pa.float64(), safe=False), math.nan))


def _ranges(column: Column) -> Categories | None:
    """Cut a column of many different numbers or times into ranges of about equally many rows."""
    numbers = column_numbers(column)
    if numbers is not None:
        return _cut(numbers, lambda number: f"{number:.12g}")
    text = pc.fill_null(cells.as_text(column), "")
    if not pc.all(pc.match_substring_regex(text, _ISO_TIME_OR_EMPTY)).as_py():
        return None
    # Times in ISO form sort as their text does, so their ranks can stand in for numbers.
    times = pc.unique(text).sort()
    ranks = to_numpy(pc.index_in(text, times)).astype(float)
    ranks[to_numpy(pc.equal(text, ""))] = math.nan
    return _cut(ranks, lambda rank: times[int(rank)].as_py())


def _cut(numbers: Floats, spell: Callable[[float], str]) -> Categories | None:
    """Sort a column's numbers into ranges that are named by their lowest and highest values.

    Return None if the column has so few different numbers that each can be a group of its own.
    """
    filled = ~np.isnan(numbers)
    if len(np.unique(numbers[filled])) <= _MOST_NUMBERS:
        return None
    shares = np.arange(1, _RANGES) / _RANGES
    upper_ends = np.unique(np.quantile(numbers[filled], shares, method="lower"))
    codes = np.where(filled, np.searchsorted(upper_ends, numbers), len(upper_ends) + 1)
    names = []
    for code in range(len(upper_ends) + 1):
        members = numbers[codes == code]
        ends = (members.min(), members.max()) if len(members) else ()
        names.append(" to ".join(dict.fromkeys(map(spell, ends))))
    return Categories((*names, ""), codes.astype(np.int16))


def _nested_json(text: str) -> Any:
    """Return the object or list that a nested cell of a JSON file held.

    `json_table` gives such a cell as Python would print it, with each number as text.
    """
    if text.startswith(("{", "[")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json_cell(_with_numbers(ast.literal_eval(text)))
    return _with_numbers(text) if text else None


def _with_numbers(value: Any) -> Any:
    """Return a nested value in which each text that is a plain number has become that number."""
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    if isinstance(value, str) and re.fullmatch(_PLAIN_NUMBER, value):
        return int(value) if value.removeprefix("-").isdigit() else float(value)
    return value


def json_cell(value: Any) -> Any:
    """Return one cell of a user's table as a value that strict JSON can hold."""
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        if list(value) == ["json"] and isinstance(value["json"], str):
            return _nested_json(value["json"])
        return {str(key): json_cell(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(json_cell, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.isoformat() if isinstance(value, date | time) else str(value)
