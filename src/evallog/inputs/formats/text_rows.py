"""Finds the header among rows of text cells, and turns the rows below the header into columns."""

import re
from array import array
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from evallog.basics import limits
from evallog.basics.wording import listed, quoted
from evallog.datasets.arrays import text_array
from evallog.errors import InputError
from evallog.inputs.table import Place, name_key, tidy

# How many rows are searched for the header. A judgement: titles and export details take fewer.
HEAD_ROWS = 60
# Progress is reported once in this many lines. A judgement: a few times a second.
PROGRESS_LINES = 50_000
# Rows are turned into Arrow arrays this many at a time. Any size gives the same columns.
_BATCH_ROWS = 20_000
_TOTALS = re.compile(
    r"((grand|sub) ?)?totals?|sum|summe|gesamt|totaal|totale|итого|합계|총계|소계|合計|合计|总计",
    re.I,
)

# A line number and that line's cells.
Row = tuple[int, Sequence[str]]


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


class HeaderFit(NamedTuple):
    """How much a row looks like the header. Of two rows, the one with the greater value wins."""

    # How many of the column names that are looked for stand in the row.
    known_names: int
    # How many columns the row would name. Counted only for a row without any known name.
    width: int


def header_fit(cells: Sequence[str], wanted: Collection[str]) -> HeaderFit:
    """Rate a row as the header, by the wanted column names in it or else by how full it is."""
    if known_names := len({name_key(cell) for cell in set(cells)} & set(wanted)):
        return HeaderFit(known_names, 0)
    filled = [bool(cell.strip()) for cell in cells]
    # pandas leaves the header cells above its index empty, and those still stand for columns.
    index_columns = filled.index(True) if any(filled) else 0
    if all(filled[index_columns:]) and index_columns <= sum(filled):
        return HeaderFit(0, len(cells))
    return HeaderFit(0, sum(filled))


def best_header(rows: Sequence[Row], wanted: Collection[str]) -> Row:
    """Return the first of the rows that look most like the header."""
    fits = [header_fit(cells, wanted) for _, cells in rows]
    return rows[fits.index(max(fits))]


def peek_at(rows: Sequence[Sequence[str]]) -> Callable[[list[int]], list[list[str]]]:
    return lambda wanted: [[row[at] if at < len(row) else "" for row in rows] for at in wanted]


def reject_totals(last_rows: Sequence[Row], source: str, unit: str) -> None:
    """Raise an error if the last row, unlike the rows above, begins with a word like "Total"."""
    if len(last_rows) < 2:
        return
    line, cells = last_rows[-1]
    # Only the first cells count. Further right the word is data: a merchant may be called Total.
    opening = next((at for at, cell in enumerate(cells) if cell.strip()), 0)
    for at, cell in enumerate(cells[: opening + 2]):
        word = tidy(cell).rstrip(":").strip()
        earlier = (row[at] for _, row in last_rows[:-1] if at < len(row))
        if _TOTALS.fullmatch(word) and cell not in earlier:
            raise InputError(
                f"{source}, {unit} {line}: this looks like a totals row "
                f"({listed(map(quoted, cells))}). Delete that row, so that it is not read as data."
            )


def to_columns(
    rows: Iterable[Row], wanted: Sequence[int], source: str, unit: str, splits: int
) -> tuple[list[Any], Place]:
    """Collect the wanted cells of numbered rows into Arrow text columns, skipping blank rows."""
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
        if len(batch) == _BATCH_ROWS:
            flush()
            batch.clear()
        lines.append(line)
        batch.append(cells)
    flush()
    tail = batch[-HEAD_ROWS:]
    reject_totals(list(zip(lines[len(lines) - len(tail) :], tail, strict=True)), source, unit)
    return [pa.chunked_array(pieces) for pieces in chunks], lambda row: f"{unit} {lines[row]}"
