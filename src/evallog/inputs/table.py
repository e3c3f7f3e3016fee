"""What every format is read into, and how its header is found."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
from numpy.typing import NDArray

from evallog import limits
from evallog.arrays import to_arrow
from evallog.errors import InputError
from evallog.wording import listed, quoted, suggestion

# How far down a header may stand, under titles and export details.
HEAD_ROWS = 60
_TOTALS = re.compile(
    r"((grand|sub) ?)?totals?|sum|summe|gesamt|totaal|totale|итого|합계|총계|소계|合計|合计|总计",
    re.I,
)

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
        if not len(data[0]):
            raise InputError(f"{self.source} has no rows of data.")
        return {
            index: Column(self.names[index], self.source, _plain(each), place)
            for index, each in zip(wanted, data, strict=True)
        }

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
    return unicodedata.normalize("NFC", text).strip().strip("\x00\ufeff\u200b").strip()


def name_key(name: str) -> str:
    folded = unicodedata.normalize("NFKC", tidy(name)).casefold()
    return re.sub(r"[\s_.]|(?<=\w)-(?=\w)", "", folded)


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
    for at, cell in enumerate(cells):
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
    lines: list[int] = []
    batch: list[Sequence[str]] = []

    def flush() -> None:
        limits.check_rows(len(lines), source, splits)
        for at, column in zip(wanted, chunks, strict=True):
            column.append(pa.array([r[at] if at < len(r) else "" for r in batch], pa.string()))

    for line, cells in rows:
        if is_blank(cells):
            continue
        if len(batch) == 100_000:
            flush()
            batch.clear()
        lines.append(line)
        batch.append(cells)
    flush()
    tail = batch[-HEAD_ROWS:]
    reject_totals(list(zip(lines[len(lines) - len(tail) :], tail, strict=True)), source, unit)
    return [pa.chunked_array(each) for each in chunks], lambda row: f"{unit} {lines[row]}"
