"""Reads the two formats that are zip archives: xlsx workbooks and numpy's npz files."""

import io
import math
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from evallog.basics import limits, progress
from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted, suggestion
from evallog.errors import InputError
from evallog.inputs.formats.files import File, read_as
from evallog.inputs.formats.memory import columns_table
from evallog.inputs.formats.text_rows import (
    HEAD_ROWS,
    Row,
    best_header,
    header_fit,
    is_blank,
    peek_at,
    to_columns,
)
from evallog.inputs.table import Place, Table, header_names

# All of these are judgements. XML is slow to parse, so a workbook that is suspiciously well
# compressed may unpack to less than other files may.
_UNPACKED_XML = 8 * 2**20
# A sheet may have this many empty cells, and some more for each filled cell. Each row also uses up
# a few, so that a sheet of empty rows reaches the limit too.
_EMPTY_CELLS = 20_000_000
_EMPTY_PER_FILLED_CELL = 50
_CELLS_PER_ROW = 5
# An array is read whole or not at all, so unused arrays are not looked at in a larger npz.
_PEEKED_NPZ_BYTES = 2**26
_PROGRESS_ROWS = 5_000


def archive_table(file: File, wanted: Collection[str], sheet: str | None) -> Table:
    with file.open() as stream, read_as("an xlsx workbook or npz", file.name):
        content = io.BytesIO(stream.read())
        archive = zipfile.ZipFile(content)
    names, size = archive.namelist(), sum(member.file_size for member in archive.infolist())
    if "[Content_Types].xml" in names:
        limits.check_unpacked(size, file.packed_size, file.name, _UNPACKED_XML)
        return _workbook_table(file, content, wanted, sheet)
    if names and all(name.endswith(".npy") for name in names):
        limits.check_unpacked(size, file.packed_size, file.name)
        arrays = {name.removesuffix(".npy"): _NpzArray(archive, name, file.name) for name in names}
        # Beside its columns, such a file often holds a threshold or the classes' names.
        columns = [(name, array) for name, array in arrays.items() if array.shape]
        table = columns_table(columns, file.name, file.splits)
        if size > _PEEKED_NPZ_BYTES:
            return replace(table, peek=lambda wanted: [[] for _ in wanted])
        return table
    raise InputError(
        f"{file.name} is a zip archive but no xlsx workbook. Unpack it, or save it as xlsx or CSV."
    )


class _NpzArray:
    """One array of an npz file, which is read only when it is used and is never unpickled."""

    def __init__(self, archive: zipfile.ZipFile, name: str, source: str) -> None:
        self.archive, self.name, self.source = archive, name, source
        with read_as("npz", source), archive.open(name) as stream:
            first = np.lib.format.read_magic(stream) == (1, 0)
            read = getattr(np.lib.format, f"read_array_header_{1 if first else 2}_0")
            self.shape, _, self.kind = read(stream)
            size = math.prod(self.shape) * self.kind.itemsize
            if not self.kind.hasobject and size > archive.getinfo(name).file_size:
                raise ValueError(f"{quoted(name)} is cut short")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        if self.kind.hasobject:
            raise InputError(
                f"In {self.source}, {quoted(self.name[:-4])} holds Python objects, and evallog "
                "never unpickles. Save it with .astype(str) or .astype(float)."
            )
        with read_as("npz", self.source), self.archive.open(self.name) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)


class _SheetReader:
    """Reads the rows of a workbook's sheets, and stops at a sheet that is almost all empty cells.

    A file does not store its empty cells, but openpyxl creates them all, so a tiny file could take
    hours.
    """

    def __init__(self, source: str) -> None:
        self.source, self.spare = source, _EMPTY_CELLS

    def rows(self, sheet: Any) -> Iterator[Row]:
        # Some writers state a size that is too small, which would cut the table short.
        sheet.reset_dimensions()
        for number, row in enumerate(sheet.iter_rows(min_row=1, min_col=1, values_only=True), 1):
            if number % _PROGRESS_ROWS == 0:
                progress.report(f"Reading sheet {sheet.title}", number)
            empty = row.count(None)
            self.spare += _EMPTY_PER_FILLED_CELL * (len(row) - empty) - empty - _CELLS_PER_ROW
            if number > limits.SHEET_ROWS or self.spare < 0:
                raise limits.exceeded(
                    f"{self.source}: sheet {quoted(sheet.title)} is over the limit of "
                    f"{limits.SHEET_ROWS:,} rows, or of {_EMPTY_CELLS:,} empty cells. Delete the "
                    "rows and columns around the table, or save it as CSV."
                )
            if empty < len(row):
                cells = ["" if value is None else str(value) for value in row]
                if not is_blank(cells):
                    yield number, cells


def _workbook_table(
    file: File, content: io.BytesIO, wanted: Collection[str], named: str | None
) -> Table:
    import openpyxl

    with read_as("an xlsx workbook", file.name):
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        reader = _SheetReader(file.name)
        heads = {
            sheet.title: list(islice(reader.rows(sheet), HEAD_ROWS)) for sheet in book.worksheets
        }
    headers = {title: best_header(rows, wanted) for title, rows in heads.items() if rows}
    title = _choose_sheet(file.name, headers, wanted, named)
    header_row, cells = headers[title]
    source = file.name if len(heads) == 1 else f"{file.name} (sheet {quoted(title)})"

    def fetch(indices: list[int]) -> tuple[list[Any], Place]:
        with read_as("an xlsx workbook", file.name):
            rows = (
                (number, cells)
                for number, cells in _SheetReader(file.name).rows(book[title])
                if number > header_row
            )
            return to_columns(rows, indices, source, "row", file.splits)

    peek = peek_at([row for number, row in heads[title] if number > header_row])
    return Table(source, header_names(cells), fetch, peek, names_from_line=True)


def _choose_sheet(
    source: str, headers: dict[str, Row], wanted: Collection[str], named: str | None
) -> str:
    """Return the sheet that the user named, or else the only sheet with the wanted columns."""
    if not headers:
        raise InputError(f"{source} is empty. Check that the export finished.")
    if named is not None:
        if named not in headers:
            raise InputError(
                f"{source} has no sheet {quoted(named)} with data in it."
                f"{suggestion(named, headers)} It has {listed(map(quoted, headers))}."
            )
        return named
    fits = {title: header_fit(cells, wanted).known_names for title, (_, cells) in headers.items()}
    enough = min(max(fits.values()), 2)
    fitting = [title for title, fit in fits.items() if fit >= enough]
    if len(fitting) > 1 and enough:
        raise InputError(
            f"{source} has several sheets that could be meant: {listed(map(quoted, fitting))}. "
            f"Choose one with {option('sheet')}."
        )
    return fitting[0]
