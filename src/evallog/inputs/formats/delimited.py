"""Reads CSV, TSV and similar text into a `Table`.

Arrow reads a file in which every line is one row. Python's slower csv module reads all other files.
"""

import importlib.util
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv

from evallog.basics import limits, progress
from evallog.basics.messages import option
from evallog.basics.values import as_number
from evallog.basics.wording import counted
from evallog.datasets.arrays import to_numpy
from evallog.errors import InputError
from evallog.inputs.formats import text_rows
from evallog.inputs.formats.files import BLOCK, File
from evallog.inputs.formats.text_rows import (
    HEAD_ROWS,
    Row,
    best_header,
    header_fit,
    is_blank,
    to_columns,
)
from evallog.inputs.table import UNNAMED, Place, Table, header_names, name_key

_SEPARATORS = ",;\t|"
# A character that real text lacks, which serves as the separator of a file with one column.
_NO_SEPARATOR = "\x1f"
_COMMENT = re.compile(r"^# +(?=\w)")
# Judgements: the lines searched for the first rows, which may span lines or have blank lines
# between them, and the characters of a faulty line that an error quotes.
_HEAD_LINES = 10 * HEAD_ROWS
_QUOTED_CHARACTERS = 80


def _private_csv_module() -> Any:
    """Return a private copy of the csv module, with a higher limit on the length of a field.

    The limit is global to the module, so raising it in the shared copy would affect the caller's
    program.
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Long text in a column that is not used must not make the file unreadable.
    module.field_size_limit(2 * limits.LINE + 2)
    return module


csv = _private_csv_module()


def delimited_table(file: File, wanted: Collection[str], header: Sequence[str] = ()) -> Table:
    """Open delimited text as a table. `header` names the columns if the file has no header row."""
    head = file.head(_HEAD_LINES)
    if not "".join(head).strip():
        raise InputError(f"{file.name} is empty. Check that the export finished.")
    bare = ["" if _COMMENT.match(line) else line for line in head]
    separator, (header_line, cells) = _find_header(bare, wanted)
    if bare != head and header_fit(cells, wanted).known_names < 2:
        # numpy's savetxt writes its header as a comment.
        uncommented = [_COMMENT.sub("", line) for line in head]
        separator, (header_line, cells) = _find_header(uncommented, wanted)
    if len(cells) > limits.COLUMNS:
        raise limits.exceeded(
            f"{file.name} is over the limit of {limits.COLUMNS:,} columns. Save only the columns "
            "that are needed."
        )
    if "".join(cells).count("\x00") > len(cells):
        raise InputError(
            f"{file.name} is not UTF-8 text. If it is UTF-16, pass {option('encoding', 'utf-16')}."
        )
    headed = (
        not header
        or _is_header(head, separator, (header_line, cells), wanted)
        # One name cannot be meant for a file whose first row names several columns.
        or (len(header) == 1 and _are_several_words(cells))
    )
    if headed:
        row_names = _has_row_names(head[header_line - 1 :], separator)
        names = header_names(["", *cells] if row_names else cells)
    else:
        header_line = next((at for at, line in enumerate(bare) if line.strip()), 0)
        separator, given = _separator_for(head[header_line:], header, file)
        names = header_names(given)
    below = [row for _, row in _first_rows(head[header_line:], separator) if len(row) == len(names)]
    fetch = _Body(file, separator, header_line, names).fetch
    return Table(file.name, names, fetch, text_rows.peek_at(below), names_from_line=headed)


def _are_several_words(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return len(filled) > 1 and all(as_number(cell) is None for cell in filled)


def _is_header(head: list[str], separator: str, row: Row, wanted: Collection[str]) -> bool:
    """Return whether a row with a known column name in it is the header, and not data.

    A class may be called "y" or "target" too. Such a word is data if it recurs in other rows, or
    if it is the row's only known name and other rows stand above.
    """
    line, cells = row
    others = [other for at, other in _first_rows(head, separator) if at != line]
    values = {cell.strip() for other in others for cell in other}
    named = [cell for cell in cells if name_key(cell) in wanted and cell.strip() not in values]
    return len(named) > 1 or (bool(named) and not _first_rows(head[: line - 1], separator))


def _separator_for(lines: list[str], header: Sequence[str], file: File) -> tuple[str, list[str]]:
    """Return the separator that splits headerless lines into the given columns, and their names.

    If every line ends in the separator, an empty name is added for the empty last field.
    """

    def width(separator: str) -> int:
        widths = [len(cells) for _, cells in _first_rows(lines, separator)]
        return max(widths, key=widths.count, default=1)

    # In a file of one column, a space is part of the label.
    candidates = _SEPARATORS + " " if len(header) > 1 else _SEPARATORS
    widths = {separator: width(separator) for separator in candidates}
    if (widest := max(widths.values())) == len(header) == 1:
        return _NO_SEPARATOR, [*header]
    # A comma may be a decimal one, and so is tried after the others.
    for separator in ";\t|, ":
        if widths.get(separator) == len(header) > 1:
            return separator, [*header]
    for separator in _SEPARATORS:
        rows = (cells for _, cells in _first_rows(lines, separator))
        if widths[separator] == len(header) + 1 and not any(cells[-1].strip() for cells in rows):
            return separator, [*header, ""]
    raise InputError(
        f"{file.name} has no header with a known name, and its lines have "
        f"{counted(widest, 'field')} for {counted(len(header), 'name')} ({', '.join(header)}). "
        f"Name each column, in a first line or with {option('header')}."
    )


def _find_header(head: list[str], wanted: Collection[str]) -> tuple[str, Row]:
    """Return the separator and the row that together give the most convincing header."""
    headers = {
        separator: best_header(_first_rows(head, separator) or [(1, [])], wanted)
        for separator in _SEPARATORS + " "
    }
    fits = {separator: header_fit(cells, wanted) for separator, (_, cells) in headers.items()}
    best = max(_SEPARATORS, key=fits.__getitem__)
    # Titles have spaces too, so a space is the separator only if no other separator occurs.
    spaced_line, _ = headers[" "]
    if fits[" "].known_names > fits[best].known_names and not any(
        separator in head[-1] or separator in head[spaced_line - 1] for separator in _SEPARATORS
    ):
        best = " "
    return best, headers[best]


def _first_rows(lines: list[str], separator: str) -> list[Row]:
    """Split the first lines into rows, without blank rows. Each has the number of its last line."""
    trimmed = (line.rstrip(" \r\n") + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, cells) for cells in reader if not is_blank(cells))
    return list(islice(rows, HEAD_ROWS))


def _has_row_names(lines: list[str], separator: str) -> bool:
    """Return whether each row starts with a quoted row name that the header has no cell for.

    R's write.table writes files in this way.
    """
    rows = [cells for _, cells in _first_rows(lines, separator)]
    if len(rows) < 2 or not all(line.startswith('"') for line in lines[:2]):
        return False
    header, *below = rows
    # In a file separated by commas, the extra field may instead be half of a number such as 0,25.
    decimal_commas = separator == "," and all(
        row[-1].isdigit() and row[-2].isdigit() for row in below
    )
    return (
        all(len(row) == len(header) + 1 and row[-1] for row in below)
        and len({row[0] for row in below}) == len(below)
        and not decimal_commas
    )


class _Body:
    """Reads the lines below the header of a delimited file into columns."""

    def __init__(self, file: File, separator: str, header_line: int, names: list[str]) -> None:
        self.file, self.separator = file, separator
        self.header_line, self.names = header_line, names

    def fetch(self, wanted: list[int]) -> tuple[list[Any], Place]:
        lines, last = self.file.count_lines()
        plain = self.file.encoding == "utf-8" and last
        columns = self._by_arrow(wanted, lines, last[-HEAD_ROWS:]) if plain else None
        if columns is None:
            return to_columns(self._rows(lines), wanted, self.file.name, "line", self.file.splits)
        return columns, lambda row: f"line {self.header_line + 1 + row}"

    def _by_arrow(self, wanted: list[int], lines: int, last: list[bytes]) -> list[Any] | None:
        """Read the wanted columns with Arrow's fast parser, or return None if it might misread
        them.

        The result is used only if every line gave exactly one row, so that no row is lost
        unnoticed.
        """
        progress.report(f"Parsing {self.file.name}")
        keys = [str(at) for at in range(len(self.names))]
        chosen = [keys[at] for at in wanted]
        types = dict.fromkeys(chosen, pa.string())
        read = pcsv.ReadOptions(skip_rows=self.header_line, column_names=keys, block_size=BLOCK)
        parse = pcsv.ParseOptions(delimiter=self.separator)
        convert = pcsv.ConvertOptions(column_types=types, include_columns=chosen)
        with self.file.open_for_arrow() as stream:
            try:
                table = pcsv.read_csv(stream, read, parse, convert)
            except (pa.ArrowInvalid, OSError):
                return None
            ending = [line.decode().replace("\r", "") for line in last]
        if not table.num_rows or table.num_rows != lines - self.header_line:
            return None
        if _arrow_may_misread(table.columns) or last[-1].count(b'"') % 2:
            return None
        numbered = enumerate(ending, lines - len(last) + 1)
        rows = [(at, self._cells(line)) for at, line in numbered if at > self.header_line]
        text_rows.reject_totals(rows, self.file.name, "line")
        return list(table.columns)

    def _cells(self, line: str) -> Sequence[str]:
        return next((cells for _, cells in _first_rows([line], self.separator)), [])

    def _rows(self, total: int) -> Iterator[Row]:
        width = len(self.names)
        named = [at for at, name in enumerate(self.names) if name != f"{UNNAMED}{at}"]
        least = max(named, default=0) + 1
        with self.file.text() as text:
            lines = (line.rstrip(" \r\n") + "\n" for line in islice(text, self.header_line, None))
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            line = self.header_line + 1
            try:
                for cells in reader:
                    if not least <= len(cells) <= width:
                        self._check_width(line, cells, least)
                    if line % text_rows.PROGRESS_LINES == 0:
                        progress.report(f"Reading {self.file.name}", line, max(total, line))
                    yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                if "field limit" in str(error):
                    limits.check_line(csv.field_size_limit(), self.file.name)
                raise InputError(
                    f"{self.file.name}, line {line}: a quote is not closed, or text follows a "
                    f"closing quote ({error}). Write a quote inside a field twice."
                ) from None

    def _check_width(self, line: int, cells: list[str], least: int) -> None:
        width = len(self.names)
        if is_blank(cells if len(cells) < least else cells[width:]):
            return
        advice = "Complete the line if it is cut short, or delete it if it is a note."
        if len(cells) > width:
            advice = "Quote fields that hold the separator, decimal commas included."
        if self.separator == " ":
            advice = (
                "Where spaces separate the fields, no cell may be empty or hold a space. "
                "Save as CSV."
            )
        raise InputError(
            f"{self.file.name}, line {line} has {len(cells)} fields where the header has {width}: "
            f"{self.separator.join(cells)[:_QUOTED_CHARACTERS]!r}. {advice}"
        )


def _arrow_may_misread(columns: list[Any]) -> bool:
    """Return whether Arrow's result has a blank row, or an unparsed quote after a space."""
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= to_numpy(pc.binary_length(column)) > 0
        spaced = pc.starts_with(column, " ")
        if pc.any(spaced).as_py():
            doubtful = pc.match_substring_regex(column.filter(spaced), r'^ +("|$)')
            if pc.any(doubtful).as_py():
                return True
    return not filled.all()
