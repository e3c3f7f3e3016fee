"""Finds the rows that `sample` drew in the user's own table, and strips them of any scores."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evallog.basics.messages import Placeholder, option
from evallog.basics.render import csv_cell, csv_text
from evallog.basics.values import Json, as_number, several
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import text_array
from evallog.datasets.predictions import Floats
from evallog.errors import InputError
from evallog.inputs import user_table
from evallog.inputs.columns import cells, ids
from evallog.inputs.columns.roles import USUAL_NAMES
from evallog.inputs.formats.nested import KeyPath
from evallog.inputs.formats.opening import open_table
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column, name_key, nth_row
from evallog.inputs.user_table import Places

_OUTPUT_ROLES = ("score", "prediction", "class_score", "difference")
# Judgements: a column whose ranks correlate so closely with a model's scores, over at least so
# many rows, holds those scores, be it rounded or on another scale.
_SAME_RANKING, _FEWEST_ROWS = 0.98, 10


class RowsToLabel(NamedTuple):
    """The drawn rows of a user's table, as a file for the people who label them."""

    csv: bytes
    # The names of the columns that were left out, because they show what a model said.
    hidden: list[str]
    # By the hash of an id as the file spells it, the hash of the id, where the two differ.
    guarded_ids: dict[str, str]


class UnlabelledTable:
    """A user's table with the ids of a submitted set, and whatever a labeller needs to see."""

    def __init__(self, given: Any, options: FileOptions, submitted_columns: Sequence[Json]) -> None:
        """Read a table. `submitted_columns` names, by role, the columns of each submission."""
        id_names = options.id_col or several(submitted_columns[0].get("id"))
        wanted = [*" ".join(USUAL_NAMES.values()).split(), *id_names]
        table = open_table(
            given, "data", wanted, encoding=options.encoding, sheet=options.sheet, splits=2
        )
        if options.id_col:
            found = [table.require(name, "id_col") for name in id_names]
        else:
            found = [at for name in id_names or ["id"] if (at := table.find(name)) is not None]
        if len(found) < max(len(id_names), 1):
            submitted = ""
            if id_names:
                submitted = f" The submitted scores had them in {listed(map(quoted, id_names))}."
            raise InputError(
                f"Name the column of ids in {table.source} with "
                f"{option('id_col', Placeholder('NAME'))}.{submitted} {table.contents}"
            )
        self._source, self._id_columns = table.source, found
        self._columns = table.read(range(len(table.names)))
        self._test_rows = user_table.rows_of_split(
            table, self._columns, "test", submitted_columns[0]
        )
        self._hashes = ids.hash_ids([self._columns[at] for at in found])[0][self._test_rows]
        self._output_names = _output_names(submitted_columns)

    def count_other_rows(self, submitted: ids.Hashes, validated: Sequence[ids.Hashes]) -> int:
        """Return how many of the table's ids are neither submitted nor in a validation set."""
        if len(self._hashes) == len(submitted) and self._hashes.sum() == submitted.sum():
            # Equal sums of hashes show the same ids, and save sorting them.
            return 0
        others = np.sort(self._hashes)
        for known in (submitted, *validated):
            others = np.delete(others, _matching(others, known)[0])
        return len(np.unique(others))

    def rows_to_label(self, drawn_ids: ids.Hashes, scores: Sequence[Floats]) -> RowsToLabel:
        """Return the rows with some ids, in the order of those ids, without the models' outputs.

        `scores` holds each model's scores for these rows, to recognise them under any name.
        """
        places = self._find(drawn_ids)
        shown: dict[str, list[Any]] = {}
        hidden, written_ids = [], {}
        # A nested field that an option names, such as the id, is a column already.
        column_names = {name_key(column.name) for column in self._columns.values()}
        for at, whole_column in self._columns.items():
            column = whole_column.take(places)
            name = f"{column.name}_{at + 1}" if column.name in shown else column.name
            if at in self._id_columns:
                shown[name] = cells.as_text(column).to_pylist()
                written_ids[at] = _as_written(shown[name])
                continue
            if name_key(column.name) in self._output_names:
                hidden.append(column.name)
                continue
            for keys, values in _fields(list(map(user_table.json_cell, column.data.to_pylist()))):
                dotted = ".".join([column.name, *keys])
                if self._names_an_output(column.name, keys) or _ranks_like(values, scores):
                    hidden.append(dotted)
                elif not keys or name_key(dotted) not in column_names:
                    shown[".".join([name, *keys])] = values
        rows = [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]
        written = ids.hash_ids([written_ids[at] for at in self._id_columns])[0]
        guarded = {
            f"{written[row]:x}": f"{drawn_ids[row]:x}"
            for row in np.flatnonzero(written != drawn_ids)
        }
        return RowsToLabel(csv_text(rows).encode(), hidden, guarded)

    def _names_an_output(self, column: str, keys: KeyPath) -> bool:
        """Return whether a nested field, or an object around it, is named as a model's output."""
        dotted = (".".join([column, *keys[: depth + 1]]) for depth in range(len(keys)))
        return any(name_key(name) in self._output_names for name in (*keys, *dotted))

    def _find(self, drawn_ids: ids.Hashes) -> Places:
        """Return the table's row for each drawn id, or raise an error unless there is just one."""
        id_columns = [self._columns[at] for at in self._id_columns]
        order = np.argsort(drawn_ids)
        rows, matches = _matching(self._hashes, drawn_ids[order])
        for former_spelling in ids.former_hashes(id_columns) if len(rows) < len(order) else ():
            former = former_spelling()[self._test_rows]
            if np.isin(former, drawn_ids).sum() > len(rows):
                self._hashes = former
                rows, matches = _matching(former, drawn_ids[order])
        times = np.bincount(matches, minlength=len(order))
        if lacking := int((times == 0).sum()):
            raise InputError(
                f"{self._source} lacks {lacking:,} of the {counted(len(order), 'row')} to label, "
                f"by the ids in {listed(quoted(column.name) for column in id_columns)}. Give a "
                f"table with every row that was submitted, and check {option('id_col')}."
            )
        if (times > 1).any():
            first, second = self._test_rows[rows[matches == times.argmax()]][:2]
            raise InputError(
                f"{self._source} has the same id at {id_columns[0].place(int(first))} and at "
                f"{id_columns[0].place(int(second))}. Give each row once, so that it is clear "
                "which line is to be labelled."
            )
        places = np.empty(len(order), np.intp)
        places[order[matches]] = self._test_rows[rows]
        return places


def _fields(values: list[Any], keys: KeyPath = ()) -> Iterator[tuple[KeyPath, list[Any]]]:
    """Yield each field of a column of nested objects, with the keys that lead to the field.

    Any other column is yielded whole. A model's score may lie beside the text in one object, and
    only the score is to be hidden.
    """
    objects = [value if isinstance(value, dict) else {} for value in values]
    plain_values = [None if isinstance(value, dict) else value for value in values]
    if not any(objects) or any(value is not None for value in plain_values):
        yield keys, plain_values
    for key in dict.fromkeys(key for found in objects for key in found):
        yield from _fields([found.get(key) for found in objects], (*keys, key))


def _matching(hashes: ids.Hashes, wanted: ids.Hashes) -> tuple[Places, Places]:
    """Find which hashed ids are in the sorted array `wanted`, and return their positions in both
    arrays.
    """
    nearest = np.minimum(np.searchsorted(wanted, hashes), len(wanted) - 1)
    found = np.flatnonzero(wanted[nearest] == hashes)
    return found, nearest[found]


def _output_names(submitted_columns: Sequence[Json]) -> set[str]:
    """Return the names under which the submissions, or most other files, hold a model's outputs."""
    names = f"{USUAL_NAMES['score']} {USUAL_NAMES['prediction']}".split()
    for columns in submitted_columns:
        for role in _OUTPUT_ROLES:
            given = columns.get(role)
            names += several(given.values() if isinstance(given, dict) else given)
    return set(map(name_key, names))


def _ranks(numbers: Floats) -> Floats:
    """Return each number's rank, centred on 0. Equal numbers share the mean of their ranks."""
    ascending = np.sort(numbers)
    first, after = (np.searchsorted(ascending, numbers, side) for side in ("left", "right"))
    return (first + after - len(numbers)) / 2


def _ranks_like(values: Sequence[Any], scores: Sequence[Floats]) -> bool:
    """Return whether a column orders the rows as some model's scores do, in either direction.

    Percentages count as numbers. Cells that hold no number, such as empty cells, are skipped.
    """
    texts = (str(cell).removesuffix("%") for cell in values)
    numbers = np.array(list(map(as_number, texts)), float)
    filled = ~np.isnan(numbers)
    if filled.sum() < _FEWEST_ROWS:
        return False
    ranks = _ranks(numbers[filled])
    return any(
        abs(ranks @ of_model) > _SAME_RANKING * np.sqrt((ranks @ ranks) * (of_model @ of_model))
        for of_model in (_ranks(of_rows[filled]) for of_rows in scores)
    )


def _as_written(texts: Sequence[str | None]) -> Column:
    """Return a column of ids as it will be read back from the CSV file that `sample` writes."""
    written = text_array([csv_cell(text or "") for text in texts])
    return Column("id", "the sample", pa.chunked_array([written]), nth_row)
