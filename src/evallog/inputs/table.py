"""What every format is read into, and how its header is found."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evallog import limits
from evallog.arrays import text_array, to_arrow, to_numpy
from evallog.errors import InputError
from evallog.wording import listed, quoted, suggestion

# How far down a header may stand, under titles and export details.
HEAD_ROWS = 60
_TOTALS = re.compile(
    r"((grand|sub) ?)?totals?|sum|summe|gesamt|totaal|totale|итого|합계|총계|소계|合計|合计|总计",
    re.I,
)
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")

Place = Callable[[int], str]
# A line number and that line's cells.
Row = tuple[int, Sequence[str]]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    source: str
    data: Any
    place: Place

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

    def read(self, indices: Iterable[int]) -> dict[int, Column]:
        wanted = sorted(set(indices))
        data, place = self.fetch(wanted)
        columns = {
            index: Column(self.names[index], self.source, _plain(each), place)
            for index, each in zip(wanted, data, strict=True)
        }
        if len(repeated := _repeated_headers(list(columns.values()))):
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


def _repeated_headers(columns: list[Column]) -> list[int]:
    """Where files were joined end to end, each with its header."""
    named = [column for column in columns if not column.name.startswith("Unnamed: ")]
    # A column named 1 may well hold a 1.
    worded = [column for column in named if any(map(str.isalpha, column.name))]
    if len(named) < 2 or not worded or not all(is_text(column.data) for column in named):
        return []
    shortest = min(worded, key=lambda column: column.data.nbytes)
    found = pc.match_substring(shortest.data, shortest.name)
    rows = np.flatnonzero(to_numpy(pc.and_kleene(found, pc.is_valid(found))))
    for column in named:
        cells = column.data.take(to_arrow(rows)).to_pylist() if len(rows) else []
        rows = rows[np.array([tidy(cell or "").strip('"') == column.name for cell in cells], bool)]
    return list(rows)


def _plain(data: Any) -> Any:
    if pa.types.is_dictionary(data.type):
        data = data.cast(pa.dictionary(pa.int32(), _plain_type(data.type.value_type)))
        return data.cast(data.type.value_type)
    return data.cast(_plain_type(data.type))


def _plain_type(kind: Any) -> Any:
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


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def header_merit(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """The header names most of our columns; where no row names any, it is the fullest."""
    named = len({name_key(cell) for cell in cells} & set(wanted))
    return named, sum(bool(cell.strip()) for cell in cells) if not named else 0


def best_header(rows: Sequence[Row], wanted: Collection[str]) -> Row:
    return max(rows, key=lambda row: header_merit(row[1], wanted))


def reject_totals(last_rows: Sequence[Row], source: str, unit: str) -> None:
    """A last row that opens with "Total", where no row before it does, sums the others up."""
    if len(last_rows) < 2:
        return
    line, cells = last_rows[-1]
    # Further along, it is a value: a merchant may be called Total.
    opening = next((at for at, cell in enumerate(cells) if cell.strip()), 0)
    for at, cell in enumerate(cells[: opening + 2]):
        word = tidy(cell).rstrip(":").strip()
        earlier = (row[at] for _, row in last_rows[:-1] if at < len(row))
        if _TOTALS.fullmatch(word) and cell not in earlier:
            raise InputError(
                f"{source}, {unit} {line}: this looks like a totals row "
                f"({listed(map(quoted, cells))}). Delete it."
            )


def collect(
    rows: Iterable[Row], wanted: list[int], source: str, unit: str, splits: int
) -> tuple[list[Any], Place]:
    """Columns of text from rows that were split in Python."""
    chunks: list[list[Any]] = [[] for _ in wanted]
    lines = array("q")
    batch: list[Sequence[str]] = []

    def flush() -> None:
        limits.check_rows(len(lines), source, splits)
        for at, column in zip(wanted, chunks, strict=True):
            column.append(text_array([row[at] if at < len(row) else "" for row in batch]))

    for line, cells in rows:
        if is_blank(cells):
            continue
        if len(batch) == 20_000:
            flush()
            batch.clear()
        lines.append(line)
        batch.append(cells)
    flush()
    tail = batch[-HEAD_ROWS:]
    reject_totals(list(zip(lines[len(lines) - len(tail) :], tail, strict=True)), source, unit)
    return [pa.chunked_array(each) for each in chunks], lambda row: f"{unit} {lines[row]}"
