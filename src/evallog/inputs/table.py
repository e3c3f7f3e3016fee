"""Defines `Table` and `Column`, the common form into which every file format is read."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted, suggestion
from evallog.datasets.arrays import text_array, to_arrow, to_numpy
from evallog.errors import InputError

_DASHES = re.compile(r":?-{2,}:?")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")

# Turns a row's index into its place in the source, such as "line 12", for error messages.
Place = Callable[[int], str]
# How many rows of an unused column are looked at. A judgement: enough to see what a column holds.
PEEK = 200
# A judgement: this many rows show which columns have few distinct values.
_VARIETY_SAMPLE = 1000
# A judgement: labels, ids and group names take fewer bytes a row than this, on average.
_USUAL_CELL_BYTES = 64
# A judgement: a message with more column names than this is no longer read.
_NAMES_SHOWN = 15
# A column without a name is called this, followed by its position, as pandas calls it.
UNNAMED = "Unnamed: "
DESCRIBING_ROWS = (
    "If the rows under the header describe the columns, delete them, or save as CSV with one "
    "header line."
)


def nth_row(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True, eq=False)
class Column:
    """One column's cells as an Arrow array, with what a message needs to point at a cell."""

    name: str
    source: str
    data: Any
    place: Place
    # The decimal mark of the table's scores, which may settle what 1,250 is in this column.
    decimal: str | None = None
    # True for a pandas index that a Parquet file describes by its ends and does not store.
    implied: bool = False
    # Given a mask of rows that lack a value, returns why they must not be dropped and what to do
    # instead, or None if dropping them is a fair way on. `gaps.with_advice` sets it.
    instead_of_dropping: Callable[[NDArray[np.bool_]], str | None] = lambda lacking: None

    def take(self, rows: NDArray[Any]) -> Self:
        """Return the given rows as a column whose messages still point at the original lines."""

        def instead_of_dropping(lacking: NDArray[np.bool_]) -> str | None:
            among_all = np.zeros(len(self.data), bool)
            among_all[rows[lacking]] = True
            return self.instead_of_dropping(among_all)

        return replace(
            self,
            data=self.data.take(to_arrow(rows)),
            place=lambda row: self.place(int(rows[row])),
            instead_of_dropping=instead_of_dropping,
        )

    def at(self, row: int) -> str:
        """Return the file, line and column of a cell, as the start of an error message."""
        return f"{self.source}, {self.place(row)}, column {quoted(self.name)}"


@dataclass(frozen=True, eq=False)
class Table:
    """A table whose column names are known, and whose columns are read only when asked for."""

    source: str
    names: list[str]
    fetch: Callable[[list[int]], tuple[list[Any], Place]]
    # Returns the first cells of the given columns as text, without reading the whole columns.
    peek: Callable[[list[int]], list[list[str]]] = lambda wanted: [[] for _ in wanted]
    implied: Collection[int] = ()
    # True if the names came from a line of the file, which might really be a row of data.
    names_from_line: bool = False
    # The number of rows, if the file states it.
    rows: int = 0
    notes: Sequence[str] = ()
    # The dotted names of the fields inside nested columns, which an option can ask for.
    inner_names: Sequence[str] = ()
    # For a folder whose files may each be one series, the position of the column of file names.
    file_column: int | None = None

    def read(self, indices: Iterable[int]) -> dict[int, Column]:
        """Read the columns at these positions, leaving out rows that only repeat the header."""
        wanted = sorted(set(indices))
        data, place = self.fetch(wanted)
        columns = {
            index: Column(
                self.names[index],
                self.source,
                plain(cells, f"{self.source}, column {quoted(self.names[index])},"),
                place,
                implied=index in self.implied,
            )
            for index, cells in zip(wanted, data, strict=True)
        }
        if repeated := _header_like_rows(list(columns.values()), self.names):
            rows = np.delete(np.arange(len(data[0])), repeated)
            columns = {index: column.take(rows) for index, column in columns.items()}
        if len(data[0]) == len(repeated):
            raise InputError(f"{self.source} has no rows of data. Check that the export finished.")
        return columns

    def find(self, name: str) -> int | None:
        """Return the position of the column with this name, or None if there is no such column.

        An exact match comes first. Otherwise case, spaces, dots and underscores are ignored.
        """
        for spelling in (tidy, name_key):
            wanted = spelling(str(name))
            found = [at for at, column in enumerate(self.names) if spelling(column) == wanted]
            if len(found) > 1:
                raise InputError(
                    f"{self.source} has {len(found)} columns named {quoted(name)}. Rename all but "
                    "the one that you mean."
                )
            if found:
                return found[0]
        return None

    def require(self, name: str, keyword: str, remark: str = "") -> int:
        """Return the position of the column that an option names, or raise an error if absent."""
        found = self.find(name)
        if found is None:
            nearest = suggestion(str(name), [*self.names, *self.inner_names])
            raise InputError(
                f"{self.source} has no column {quoted(name)} ({option(keyword)}{remark})."
                f"{nearest} {self.contents}"
            )
        return found

    @property
    def contents(self) -> str:
        """Return a sentence that lists the table's columns, for an error about a missing column."""
        sentence = f"Its columns are {listed(map(quoted, self.names), _NAMES_SHOWN)}."
        if self.inner_names:
            inner = listed(map(quoted, self.inner_names), _NAMES_SHOWN)
            sentence += f" A dotted name reaches a nested field: {inner}."
        return sentence


def is_text(data: Any) -> bool:
    return bool(pa.types.is_string(data.type) or pa.types.is_large_string(data.type))


def _header_like_rows(columns: list[Column], names: list[str]) -> list[int]:
    """Return the rows that are not data: a rule of dashes under the header, and repeated headers.

    The header is repeated where several files were joined end to end.
    """
    named = [column for column in columns if not column.name.startswith(UNNAMED)]
    if len(named) < 2 or not all(is_text(column.data) and len(column.data) for column in named):
        return []

    def cells_of(row: int) -> list[str]:
        return [tidy(column.data[row].as_py() or "").strip('"') for column in named]

    # Two dashes alone stand for a missing value.
    rule = all(map(_DASHES.fullmatch, cells_of(0))) and "---" in " ".join(cells_of(0))
    rows = [0] if rule else []
    header_keys, known = [name_key(column.name) for column in named], set(map(name_key, names))
    # Only names with letters reveal a header, because a column named 1 may well hold the value 1.
    worded = {key for key in header_keys if any(map(str.isalpha, key))}
    for row in _rows_naming_columns(named, known, worded):
        keys = list(map(name_key, cells_of(row)))
        if keys == header_keys and worded:
            rows.append(row)
        elif len(set(keys) & known) == len(keys) and worded & set(keys):
            raise InputError(
                f"{named[0].source}, {named[0].place(row)}: the header comes again, with its "
                "columns in another order. Give the joined files one order of columns."
            )
    return rows


def _rows_naming_columns(columns: list[Column], names: set[str], worded: set[str]) -> list[int]:
    """Return the rows that might be a header, because two of their cells are column names.

    For speed, only the two columns with the fewest distinct values are searched. `worded` holds
    the column names that contain a letter, and one of the two cells must be such a name.
    """
    first, second, *_ = sorted(
        columns, key=lambda column: len(pc.unique(column.data[:_VARIETY_SAMPLE]))
    )
    rows = _rows_holding(first.data, names)
    if not len(rows):
        return []
    first_cells, second_cells = (column.data.take(to_arrow(rows)) for column in (first, second))
    with_words = np.union1d(_rows_holding(first_cells, worded), _rows_holding(second_cells, worded))
    found = np.intersect1d(with_words, _rows_holding(second_cells, names))
    pair = (cells.take(to_arrow(found)) for cells in (first_cells, second_cells))
    return [int(row) for row in rows[found[to_numpy(pc.not_equal(*pair))]]]


def _rows_holding(data: Any, names: set[str]) -> NDArray[np.intp]:
    # A column with more values than this holds no classes, so a header cannot be taken for a class.
    values = pc.unique(data)[: 2 * limits.CLASSES].to_pylist()
    naming = [value for value in values if value and name_key(value.replace('"', "")) in names]
    if not naming:
        return np.empty(0, np.intp)
    return np.flatnonzero(to_numpy(pc.is_in(data, text_array(naming).cast(data.type))))


def first_cells(data: Any) -> list[str]:
    """Return an array's first cells as text, or an empty list if they have no text form."""
    try:
        text = data[:PEEK].cast(pa.large_string())
    except pa.ArrowException:
        return []
    return [cell or "" for cell in text.to_pylist()]


def _check_repeated_text(data: Any, where: str) -> None:
    """Raise an error if a dictionary-encoded column would take too much memory once decoded.

    Such a column stores each text once, so a small file can stand for gigabytes.
    """
    size = sum(
        pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
        for chunk in data.chunks
    )
    if size > max(limits.UNPACKED, _USUAL_CELL_BYTES * len(data)):
        raise limits.exceeded(
            f"{where} repeats long texts, which written out are over the limit of "
            f"{limits.UNPACKED >> 20} MB. Is it the right column? If so, shorten its values."
        )


def plain(data: Any, where: str) -> Any:
    """Return an Arrow array without dictionary encoding, in a type that Arrow can compute on."""
    if pa.types.is_dictionary(data.type):
        data = data.cast(pa.dictionary(pa.int32(), _plain_type(data.type.value_type)))
        if str(data.type.value_type).endswith(("string", "binary")):
            _check_repeated_text(data, where)
        return data.cast(data.type.value_type)
    return data.cast(_plain_type(data.type))


def _plain_type(kind: Any) -> Any:
    if pa.types.is_float16(kind):
        # Older Arrow can cast half-precision floats, but cannot compute on them.
        return pa.float64()
    textual = pa.types.is_string_view(kind) or pa.types.is_null(kind)
    return pa.large_string() if textual else kind


def tidy(text: str) -> str:
    """Return text with composed accents and ordinary spaces, and with its padding removed."""
    # Fixed-width exports pad with NULs, and joined files leave a BOM mid-way.
    spaced = _ODD_SPACE.sub(" ", unicodedata.normalize("NFC", text))
    return spaced.strip().strip("\x00\ufeff\u200b").strip()


def name_key(name: str) -> str:
    """Return the form in which column names are compared, without case, spaces or separators."""
    folded = unicodedata.normalize("NFKC", tidy(name)).casefold()
    # The hyphen in a name such as prob_-1 is a minus sign, and is kept.
    return re.sub(r"[\s_.]|(?<=[^\W_])-(?=\w)", "", folded)


def header_names(cells: Iterable[object]) -> list[str]:
    return [tidy(str(cell)) or f"{UNNAMED}{at}" for at, cell in enumerate(cells)]
