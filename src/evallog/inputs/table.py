"""What every format is read into: a header, and columns on demand."""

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
from evallog.basics.wording import listed, quoted, suggestion
from evallog.datasets.arrays import text_array, to_arrow, to_numpy
from evallog.errors import InputError

_DASHES = re.compile(r":?-{2,}:?")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")

Place = Callable[[int], str]
# How many rows are looked at in a column that is not used.
PEEK = 200
DESCRIBING_ROWS = (
    "If the rows under the header describe the columns, delete them, or save as CSV with one "
    "header line."
)


def nth_row(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    source: str
    data: Any
    place: Place
    # The decimal mark of the table's scores, which may settle what 1,250 is in this column.
    decimal: str | None = None
    # Not stored row by row, but implied by a Parquet file's description of a pandas index.
    implied: bool = False

    def take(self, rows: NDArray[Any]) -> Self:
        data = self.data.take(to_arrow(rows))
        return replace(self, data=data, place=lambda row: self.place(int(rows[row])))

    def at(self, row: int) -> str:
        return f"{self.source}, {self.place(row)}, column {quoted(self.name)}"


@dataclass(frozen=True, eq=False)
class Table:
    """A header, and a way to read just the columns that are needed."""

    source: str
    names: list[str]
    fetch: Callable[[list[int]], tuple[list[Any], Place]]
    # The first cells of these columns as text, for a look at columns that are not read.
    peek: Callable[[list[int]], list[list[str]]] = lambda wanted: [[] for _ in wanted]
    implied: Collection[int] = ()
    # The names were a line of text, which could as well be a row of data.
    names_from_line: bool = False
    # The number of rows, if the file states it.
    rows: int = 0
    notes: Sequence[str] = ()

    def read(self, indices: Iterable[int]) -> dict[int, Column]:
        wanted = sorted(set(indices))
        data, place = self.fetch(wanted)
        columns = {
            index: Column(
                self.names[index],
                self.source,
                plain(each, f"{self.source}, column {quoted(self.names[index])},"),
                place,
                implied=index in self.implied,
            )
            for index, each in zip(wanted, data, strict=True)
        }
        if repeated := _header_like_rows(list(columns.values()), self.names):
            rows = np.delete(np.arange(len(data[0])), repeated)
            columns = {index: column.take(rows) for index, column in columns.items()}
        if len(data[0]) == len(repeated):
            raise InputError(f"{self.source} has no rows of data.")
        return columns

    def find(self, name: str) -> int | None:
        """The column of this name; failing that, of this name in another case or spacing."""
        for spelling in (tidy, name_key):
            wanted = spelling(str(name))
            found = [at for at, each in enumerate(self.names) if spelling(each) == wanted]
            if len(found) > 1:
                raise InputError(
                    f"{self.source} has {len(found)} columns named {quoted(name)}. Rename all but "
                    "the one that you mean."
                )
            if found:
                return found[0]
        return None

    def require(self, name: str, option: str) -> int:
        found = self.find(name)
        if found is None:
            raise InputError(
                f"{self.source} has no column {quoted(name)} ({option})."
                f"{suggestion(str(name), self.names)} {self.contents}"
            )
        return found

    @property
    def contents(self) -> str:
        return f"Its columns are {listed(map(quoted, self.names), 15)}."


def is_text(data: Any) -> bool:
    return bool(pa.types.is_string(data.type) or pa.types.is_large_string(data.type))


def _header_like_rows(columns: list[Column], names: list[str]) -> list[int]:
    """A rule of dashes under the header, and the header again where files were joined."""
    named = [column for column in columns if not column.name.startswith("Unnamed: ")]
    if len(named) < 2 or not all(is_text(each.data) and len(each.data) for each in named):
        return []

    def cells_of(row: int) -> list[str]:
        return [tidy(column.data[row].as_py() or "").strip('"') for column in named]

    # Two dashes alone stand for a missing value.
    rule = all(map(_DASHES.fullmatch, cells_of(0))) and "---" in " ".join(cells_of(0))
    rows = [0] if rule else []
    own, known = [name_key(column.name) for column in named], set(map(name_key, names))
    # A column named 1 may well hold a 1.
    worded = {key for key in own if any(map(str.isalpha, key))}
    for row in _rows_naming_columns(named, known, worded):
        keys = list(map(name_key, cells_of(row)))
        if keys == own and worded:
            rows.append(row)
        elif len(set(keys) & known) == len(keys) and worded & set(keys):
            raise InputError(
                f"{named[0].source}, {named[0].place(row)}: the header comes again, with its "
                "columns in another order. Give the joined files one order of columns."
            )
    return rows


def _rows_naming_columns(columns: list[Column], names: set[str], worded: set[str]) -> list[int]:
    """Rows that could be a header, going by the two least varied columns."""
    first, second, *_ = sorted(columns, key=lambda each: len(pc.unique(each.data[:1000])))
    rows = _rows_holding(first.data, names)
    if not len(rows):
        return []
    ours, theirs = (each.data.take(to_arrow(rows)) for each in (first, second))
    with_words = np.union1d(_rows_holding(ours, worded), _rows_holding(theirs, worded))
    found = np.intersect1d(with_words, _rows_holding(theirs, names))
    differing = to_numpy(pc.not_equal(*(each.take(to_arrow(found)) for each in (ours, theirs))))
    return [int(row) for row in rows[found[differing]]]


def _rows_holding(data: Any, names: set[str]) -> NDArray[np.intp]:
    # With more values than this it is no column of classes, and a header cannot pass for one.
    values = pc.unique(data)[: 2 * limits.CLASSES].to_pylist()
    naming = [each for each in values if each and name_key(each.replace('"', "")) in names]
    if not naming:
        return np.empty(0, np.intp)
    return np.flatnonzero(to_numpy(pc.is_in(data, text_array(naming).cast(data.type))))


def first_cells(data: Any) -> list[str]:
    """Nothing for what is neither numbers nor words."""
    try:
        text = data[:PEEK].cast(pa.large_string())
    except pa.ArrowException:
        return []
    return [cell or "" for cell in text.to_pylist()]


def _check_repeated_text(data: Any, where: str) -> None:
    """A dictionary holds a text once, however long it is and however many rows have it."""
    size = sum(
        pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
        for chunk in data.chunks
    )
    if size > max(limits.UNPACKED, 64 * len(data)):
        raise limits.exceeded(
            f"{where} repeats long texts, which written out are over the limit of "
            f"{limits.UNPACKED >> 20} MB. Is it the right column? If so, shorten its values."
        )


def plain(data: Any, where: str) -> Any:
    if pa.types.is_dictionary(data.type):
        data = data.cast(pa.dictionary(pa.int32(), _plain_type(data.type.value_type)))
        if str(data.type.value_type).endswith(("string", "binary")):
            _check_repeated_text(data, where)
        return data.cast(data.type.value_type)
    return data.cast(_plain_type(data.type))


def _plain_type(kind: Any) -> Any:
    if pa.types.is_float16(kind):
        # Older Arrow can cast these, but compute nothing on them.
        return pa.float64()
    textual = pa.types.is_string_view(kind) or pa.types.is_null(kind)
    return pa.large_string() if textual else kind


def tidy(text: str) -> str:
    # Fixed-width exports pad with NULs, and joined files leave a BOM mid-way.
    spaced = _ODD_SPACE.sub(" ", unicodedata.normalize("NFC", text))
    return spaced.strip().strip("\x00\ufeff\u200b").strip()


def name_key(name: str) -> str:
    folded = unicodedata.normalize("NFKC", tidy(name)).casefold()
    # The hyphen of prob_-1 is a sign.
    return re.sub(r"[\s_.]|(?<=[^\W_])-(?=\w)", "", folded)


def header_names(cells: Iterable[object]) -> list[str]:
    return [tidy(str(cell)) or f"Unnamed: {at}" for at, cell in enumerate(cells)]
