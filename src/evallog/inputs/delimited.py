"""CSV and TSV. Arrow reads a file with one row to each line; Python's csv reads any other."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from evallog import limits, progress
from evallog.arrays import to_numpy
from evallog.errors import InputError
from evallog.inputs.files import File
from evallog.inputs.table import (
    HEAD_ROWS,
    Place,
    Row,
    Table,
    best_header,
    collect,
    header_merit,
    header_names,
    is_blank,
    reject_totals,
)

_SEPARATORS = ",;\t|"
_BLOCK = 4 * 2**20
_TAIL = 2**16


def delimited_table(file: File, wanted: Collection[str], splits: int) -> Table:
    with file.text() as text:
        head = list(islice((each for each in enumerate(text, 1) if each[1].strip()), HEAD_ROWS))
    if not head:
        raise InputError(f"{file.name} is empty.")
    # A column of long text that we do not even read must not stop us.
    csv.field_size_limit(max(csv.field_size_limit(), 2**27))
    by_separator = {
        separator: best_header([(n, _split(line, separator)) for n, line in head], wanted)
        for separator in _SEPARATORS
    }
    separator = max(by_separator, key=lambda each: header_merit(by_separator[each][1], wanted))
    header_line, cells = by_separator[separator]
    if "".join(cells).count("\x00") > len(cells):
        raise InputError(f"{file.name} is not UTF-8 text. If it is UTF-16, pass --encoding.")
    below = [_split(line, separator) for n, line in head if n > header_line]
    opening = next((line for n, line in head if n > header_line), "")
    # R's write.table leaves the column of row names out of the header.
    row_names = (
        opening.startswith('"')
        and all(len(row) == len(cells) + 1 and row[-1] for row in below)
        and all(row[0].isdigit() for row in below)
        and len({row[0] for row in below}) == len(below)
    )
    names = header_names(["", *cells] if row_names else cells)
    return Table(file.name, names, _Body(file, separator, header_line, names, splits).fetch)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])


class _Body:
    def __init__(
        self, file: File, separator: str, header_line: int, names: list[str], splits: int
    ) -> None:
        self.file, self.separator, self.splits = file, separator, splits
        self.header_line, self.names = header_line, names

    def fetch(self, wanted: list[int]) -> tuple[list[Any], Place]:
        columns = self._by_arrow(wanted) if self.file.encoding == "utf-8" else None
        if columns is None:
            return collect(self._rows(), wanted, self.file.name, "line", self.splits)
        return columns, lambda row: f"line {self.header_line + 1 + row}"

    def _count_lines(self) -> tuple[int, list[bytes]]:
        """Lines up to the last that is not blank, and the last few of them."""
        breaks, done, tail = 0, 0, b""
        with self.file.open() as stream:
            while block := stream.read(_BLOCK):
                breaks += block.count(b"\n")
                done += len(block)
                tail = (tail + block[-_TAIL:])[-_TAIL:]
                progress.report(f"Reading {self.file.name}", done, self.file.size)
                limits.check_rows(breaks - 10 * HEAD_ROWS, self.file.name, self.splits)
        filled = tail.rstrip(b"\r\n")
        return breaks - tail[len(filled) :].count(b"\n") + 1, filled.split(b"\n")[1:][-HEAD_ROWS:]

    def _by_arrow(self, wanted: list[int]) -> list[Any] | None:
        """None unless every line is one whole row, so that nothing can be lost unseen."""
        lines, last = self._count_lines()
        progress.report(f"Parsing {self.file.name}")
        keys = [str(at) for at in range(len(self.names))]
        chosen = [keys[at] for at in wanted]
        with self.file.open() as stream:
            try:
                table = arrow_csv.read_csv(
                    stream,
                    arrow_csv.ReadOptions(
                        skip_rows=self.header_line, column_names=keys, block_size=_BLOCK
                    ),
                    arrow_csv.ParseOptions(delimiter=self.separator),
                    arrow_csv.ConvertOptions(
                        column_types=dict.fromkeys(chosen, pa.string()), include_columns=chosen
                    ),
                )
            except pa.ArrowInvalid:
                return None
            ending = [line.decode() for line in last]
        if not table.num_rows or table.num_rows != lines - self.header_line:
            return None
        if any(_needs_care(column) for column in table.columns) or last[-1].count(b'"') % 2:
            return None
        numbered = enumerate(
            (_split(each, self.separator) for each in ending), lines - len(last) + 1
        )
        reject_totals(
            [row for row in numbered if row[0] > self.header_line], self.file.name, "line"
        )
        return list(table.columns)

    def _rows(self) -> Iterator[Row]:
        width = len(self.names)
        least = max(
            at + 1 for at, name in enumerate(self.names) if name != f"Unnamed: {at}" or not at
        )
        with self.file.text() as text:
            lines = (line.rstrip(" \r\n") + "\n" for line in islice(text, self.header_line, None))
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            line = self.header_line + 1
            try:
                for cells in reader:
                    if not least <= len(cells) <= width:
                        self._check_width(line, cells, least)
                    if line % 50_000 == 0:
                        progress.report(f"Reading {self.file.name}", line)
                    yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.file.name}, line {line}: a quote is not closed, or text follows a "
                    f"closing quote ({error}). Write a quote inside a field twice."
                ) from None

    def _check_width(self, line: int, cells: list[str], least: int) -> None:
        width = len(self.names)
        if is_blank(cells if len(cells) < least else cells[width:]):
            return
        advice = "Is the line cut short, or is it a note below the table?"
        if len(cells) > width:
            advice = "Quote fields that hold the separator, decimal commas included."
        raise InputError(
            f"{self.file.name}, line {line} has {len(cells)} fields where the header has {width}: "
            f"{self.separator.join(cells)[:80]!r}. {advice}"
        )


def _needs_care(column: Any) -> bool:
    """An empty cell may be a blank row, and Arrow misses a quote that follows a space."""
    if not to_numpy(pc.binary_length(column)).all():
        return True
    spaced = pc.starts_with(column, " ")
    if not pc.any(spaced).as_py():
        return False
    return bool(pc.any(pc.match_substring_regex(column.filter(spaced), r'^ +("|$)')).as_py())
