"""CSV and TSV. Arrow reads a file with one row to each line; Python's csv reads any other."""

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
from evallog.inputs.table import Place, Table, header_names, name_key

_SEPARATORS = ",;\t|"
# For a file of one column.
_NO_SEPARATOR = "\x1f"
_COMMENT = re.compile(r"^# +(?=\w)")


def _private_csv_module() -> Any:
    """A separate instance of the csv reader's module, since its limit on a field is a global."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # A column of long text that we do not even read must not stop us.
    module.field_size_limit(2 * limits.LINE + 2)
    return module


csv = _private_csv_module()


def delimited_table(file: File, wanted: Collection[str], header: Sequence[str] = ()) -> Table:
    """`header` names the columns if the file does not."""
    head = file.head(10 * HEAD_ROWS)
    if not "".join(head).strip():
        raise InputError(f"{file.name} is empty.")
    bare = ["" if _COMMENT.match(line) else line for line in head]
    separator, (header_line, cells) = _find_header(bare, wanted)
    if bare != head and header_fit(cells, wanted)[0] < 2:
        # numpy's savetxt writes its header as a comment.
        uncommented = [_COMMENT.sub("", line) for line in head]
        separator, (header_line, cells) = _find_header(uncommented, wanted)
    if len(cells) > limits.COLUMNS:
        raise limits.exceeded(f"{file.name} is over the limit of {limits.COLUMNS:,} columns.")
    if "".join(cells).count("\x00") > len(cells):
        raise InputError(f"{file.name} is not UTF-8 text. If it is UTF-16, pass --encoding.")
    headed = not header or _is_header(head, separator, (header_line, cells), wanted)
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


def _is_header(head: list[str], separator: str, row: Row, wanted: Collection[str]) -> bool:
    """A label may be called y or target too, but then it recurs, or has rows above it."""
    line, cells = row
    others = [each for at, each in _first_rows(head, separator) if at != line]
    values = {cell.strip() for each in others for cell in each}
    named = [cell for cell in cells if name_key(cell) in wanted and cell.strip() not in values]
    return len(named) > 1 or (bool(named) and not _first_rows(head[: line - 1], separator))


def _separator_for(lines: list[str], header: Sequence[str], file: File) -> tuple[str, list[str]]:
    """Also the names, with an empty one where every line ends in the separator."""

    def width(separator: str) -> int:
        widths = [len(cells) for _, cells in _first_rows(lines, separator)]
        return max(widths, key=widths.count, default=1)

    # Spaces are part of a label, where there is only one column.
    widths = {each: width(each) for each in _SEPARATORS + " " * (len(header) > 1)}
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
        f"{file.name} has no header with a known name, and {counted(widest, 'field')} a line where "
        f"{counted(len(header), 'name')} would fit ({', '.join(header)}). Name each column, in a "
        "first line or with --header."
    )


def _find_header(head: list[str], wanted: Collection[str]) -> tuple[str, Row]:
    headers = {
        separator: best_header(_first_rows(head, separator) or [(1, [])], wanted)
        for separator in _SEPARATORS + " "
    }
    fits = {separator: header_fit(row[1], wanted) for separator, row in headers.items()}
    best = max(_SEPARATORS, key=fits.__getitem__)
    # Titles have spaces too, so a space separates only where nothing else does.
    if fits[" "][0] > fits[best][0] and not any(
        each in head[-1] or each in head[headers[" "][0] - 1] for each in _SEPARATORS
    ):
        best = " "
    return best, headers[best]


def _first_rows(lines: list[str], separator: str) -> list[Row]:
    """Those that are not blank, each under the number of its last line."""
    trimmed = (line.rstrip(" \r\n") + "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, cells) for cells in reader if not is_blank(cells))
    return list(islice(rows, HEAD_ROWS))


def _has_row_names(lines: list[str], separator: str) -> bool:
    """R's write.table quotes its row names and leaves their column out of the header."""
    rows = [cells for _, cells in _first_rows(lines, separator)]
    if len(rows) < 2 or not all(line.startswith('"') for line in lines[:2]):
        return False
    header, *below = rows
    # Between commas, one field too many is as likely a decimal comma.
    halves = separator == "," and all(row[-1].isdigit() and row[-2].isdigit() for row in below)
    return (
        all(len(row) == len(header) + 1 and row[-1] for row in below)
        and len({row[0] for row in below}) == len(below)
        and not halves
    )


class _Body:
    """The lines below the header."""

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
        """None unless every line is one whole row, so that nothing can be lost unseen."""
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
        named = [at for at, name in enumerate(self.names) if name != f"Unnamed: {at}"]
        least = max(named, default=0) + 1
        with self.file.text() as text:
            lines = (line.rstrip(" \r\n") + "\n" for line in islice(text, self.header_line, None))
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            line = self.header_line + 1
            try:
                for cells in reader:
                    if not least <= len(cells) <= width:
                        self._check_width(line, cells, least)
                    if line % 50_000 == 0:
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
        advice = "Is the line cut short, or is it a note below the table?"
        if len(cells) > width:
            advice = "Quote fields that hold the separator, decimal commas included."
        if self.separator == " ":
            advice = (
                "Between spaces, an empty cell or a space in a cell cannot be told. Save as CSV."
            )
        raise InputError(
            f"{self.file.name}, line {line} has {len(cells)} fields where the header has {width}: "
            f"{self.separator.join(cells)[:80]!r}. {advice}"
        )


def _arrow_may_misread(columns: list[Any]) -> bool:
    """A row of empty cells may be a blank row, and Arrow misses a quote that follows a space."""
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= to_numpy(pc.binary_length(column)) > 0
        spaced = pc.starts_with(column, " ")
        if pc.any(spaced).as_py():
            doubtful = pc.match_substring_regex(column.filter(spaced), r'^ +("|$)')
            if pc.any(doubtful).as_py():
                return True
    return not filled.all()
