"""Rows of text cells: which is the header, and the rest as columns."""

import re
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa

from evallog.basics import limits
from evallog.basics.wording import listed, quoted
from evallog.datasets.arrays import text_array
from evallog.errors import InputError
from evallog.inputs.table import Place, name_key, tidy

# How far down a header may stand, under titles and export details.
HEAD_ROWS = 60
_TOTALS = re.compile(
    r"((grand|sub) ?)?totals?|sum|summe|gesamt|totaal|totale|итого|합계|총계|소계|合計|合计|总计",
    re.I,
)

# A line number and that line's cells.
Row = tuple[int, Sequence[str]]


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def header_fit(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """The header names most of our columns; where no row names any, it is the fullest."""
    named = len({name_key(cell) for cell in set(cells)} & set(wanted))
    return named, sum(bool(cell.strip()) for cell in cells) if not named else 0


def best_header(rows: Sequence[Row], wanted: Collection[str]) -> Row:
    return max(rows, key=lambda row: header_fit(row[1], wanted))


def peek_at(rows: Sequence[Sequence[str]]) -> Callable[[list[int]], list[list[str]]]:
    return lambda wanted: [[row[at] if at < len(row) else "" for row in rows] for at in wanted]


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


def to_columns(
    rows: Iterable[Row], wanted: Sequence[int], source: str, unit: str, splits: int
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
