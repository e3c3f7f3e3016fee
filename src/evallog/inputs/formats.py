"""Opens a file by what is in it: Parquet, xlsx, JSON Lines or delimited text."""

import io
import json
import os
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evallog import limits, progress
from evallog.arrays import to_arrow
from evallog.errors import Error, InputError
from evallog.inputs.delimited import delimited_table
from evallog.inputs.files import File
from evallog.inputs.memory import memory_table, nth_row
from evallog.inputs.table import Place, Table, header_names, name_key
from evallog.inputs.text_rows import HEAD_ROWS, Row, best_header, header_fit, is_blank, to_columns
from evallog.values import Json
from evallog.wording import listed, quoted, suggestion

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel file",
    b"\x93NUMPY": "a numpy array",
    b"ARROW1": "a Feather file",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"X\n\x00\x00\x00": "R data",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}
_ENGINES = re.compile(
    r"pyspark\.sql\..*DataFrame|_?duckdb\..*Relation|(polars|narwhals).*LazyFrame"
)


def is_engine(given: object) -> bool:
    """By the name of its type, so that Narwhals loads only for those who use an engine."""
    return any(_ENGINES.fullmatch(f"{c.__module__}.{c.__name__}") for c in type(given).__mro__)


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def open_table(
    given: Any,
    role: str,
    wanted: Collection[str],
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    splits: int = 1,
) -> Table:
    """`wanted` are the column names by which the header is known; `role` names data in memory."""
    if isinstance(given, Table):
        return given
    if is_engine(given):
        from evallog.inputs.engines_table import EngineTable

        return EngineTable.of(given, role).with_rows(splits)
    if not is_path(given):
        return memory_table(given, role, splits)
    if os.path.isdir(given):
        return _parquet_folder(os.fspath(given), splits)
    keys = {name_key(name) for name in wanted}
    file = File(given, encoding, splits)
    if file.start.startswith(b"PAR1"):
        return _parquet_table(file)
    if file.start.startswith(b"PK\x03\x04"):
        return _workbook_table(file, keys, sheet)
    for start, kind in _OTHER_FORMATS.items():
        if file.start.startswith(start):
            raise InputError(
                f"{file.name} is {kind}. Save it as CSV (plain or gzipped), Parquet, JSON Lines "
                "or xlsx."
            )
    with file.text() as text:
        opening = "".join(text.read(200).split())
    if opening.startswith(("{", "[{")) or {".jsonl", ".ndjson"} & {*file.path.suffixes}:
        return _json_table(file, opening.startswith("["))
    return delimited_table(file, keys)


@contextmanager
def _read_as(kind: str, source: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # openpyxl remarks on styles and extensions, which hold no values.
            warnings.simplefilter("ignore")
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # A damaged file fails in whichever layer first meets the damage.
        raise InputError(f"{source} cannot be read as {kind}: {error}.") from None


def _parquet_table(file: File) -> Table:
    with file.open() as stream, _read_as("Parquet", file.name):
        described = pq.ParquetFile(stream)
        names = described.schema_arrow.names
        limits.check_rows(described.metadata.num_rows, file.name, file.splits)
        ranges = _named_ranges(described)
    stored, names = len(names), [*names, *ranges]

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        with file.open() as stream, _read_as("Parquet", file.name):
            chosen = [names[at] for at in wanted if at < stored]
            table = pq.ParquetFile(stream).read(chosen, use_threads=False)
        columns = [table[name] for name in chosen]
        for index in (ranges[names[at]] for at in wanted if at >= stored):
            numbers = np.arange(index.start, index.stop, index.step)
            columns.append(pa.chunked_array([to_arrow(numbers)]))
        return columns, nth_row

    return Table(file.name, header_names(names), fetch, range(stored, len(names)))


def _named_ranges(file: Any) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers as its ends, and no column."""
    schema = file.schema_arrow
    ranges = {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names)
    }
    # A file that was filtered by another tool may still describe the whole.
    return {name: each for name, each in ranges.items() if len(each) == file.metadata.num_rows}


def _parquet_folder(folder: str, splits: int) -> Table:
    """The part files that Spark writes."""
    import pyarrow.dataset as ds

    with _read_as("a folder of Parquet files", folder):
        dataset = ds.dataset(os.path.abspath(folder), format="parquet", partitioning="hive")
        names = dataset.schema.names
        limits.check_rows(dataset.count_rows(), folder, splits)
    if not names:
        raise InputError(f"{folder} is a folder with no Parquet files in it. Name a file.")

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        with _read_as("a folder of Parquet files", folder):
            return list(dataset.to_table([names[at] for at in wanted]).columns), nth_row

    return Table(folder, header_names(names), fetch)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    # Some writers state a size that is too small, which would cut the table short.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(min_row=1, min_col=1, values_only=True), 1):
        if number % 5_000 == 0:
            progress.report(f"Reading sheet {sheet.title}", number)
        cells = ["" if value is None else str(value) for value in row]
        if not is_blank(cells):
            yield number, cells


def _workbook_table(file: File, wanted: Collection[str], named: str | None) -> Table:
    import zipfile

    import openpyxl

    with file.open() as stream, _read_as("an xlsx workbook", file.name):
        if "[Content_Types].xml" not in zipfile.ZipFile(stream).namelist():
            raise InputError(
                f"{file.name} is a zip archive but no xlsx workbook. Unpack it, or save it as "
                "xlsx or CSV."
            )
        stream.seek(0)
        book = openpyxl.load_workbook(io.BytesIO(stream.read()), read_only=True, data_only=True)
        heads = {each.title: list(islice(_sheet_rows(each), HEAD_ROWS)) for each in book.worksheets}
    headers = {title: best_header(rows, wanted) for title, rows in heads.items() if rows}
    title = _choose_sheet(file.name, headers, wanted, named)
    header_row, cells = headers[title]
    source = file.name if len(heads) == 1 else f"{file.name} (sheet {quoted(title)})"

    def fetch(indices: list[int]) -> tuple[list[Any], Place]:
        with _read_as("an xlsx workbook", file.name):
            rows = (row for row in _sheet_rows(book[title]) if row[0] > header_row)
            return to_columns(rows, indices, source, "row", file.splits)

    return Table(source, header_names(cells), fetch)


def _choose_sheet(
    source: str, headers: dict[str, Row], wanted: Collection[str], named: str | None
) -> str:
    if not headers:
        raise InputError(f"{source} is empty.")
    if named is not None:
        if named not in headers:
            raise InputError(
                f"{source} has no sheet {quoted(named)} with data in it."
                f"{suggestion(named, headers)} It has {listed(map(quoted, headers))}."
            )
        return named
    fits = {title: header_fit(cells, wanted)[0] for title, (_, cells) in headers.items()}
    enough = min(max(fits.values()), 2)
    fitting = [title for title, fit in fits.items() if fit >= enough]
    if len(fitting) > 1 and enough:
        raise InputError(
            f"{source} has several sheets that could be meant: {listed(map(quoted, fitting))}. "
            "Choose one with --sheet."
        )
    return fitting[0]


def _unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key is repeated")
    return record


# Numbers stay as they are spelled, so that they are read exactly as a CSV's are.
_JSON = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_unique_keys
)


def _json_records(file: File, array: bool, total: int | None = None) -> Iterator[tuple[int, Json]]:
    with file.text() as text:
        for line, content in enumerate([text.read()] if array else text, 1):
            if not content.strip():
                continue
            if line % 50_000 == 0:
                progress.report(f"Reading {file.name}", line, total)
            try:
                value = _JSON.decode(content)
                records = list(enumerate(value, 1)) if array else [(line, value)]
                if not all(isinstance(record, dict) for _, record in records):
                    raise ValueError("it is not an object")
            except (ValueError, RecursionError) as error:
                place = getattr(error, "lineno", 1) if array else line
                raise InputError(
                    f"{file.name}, line {place} is not a JSON object "
                    f"({getattr(error, 'msg', error)}). JSON Lines has one whole object a line."
                ) from None
            yield from records


def _json_table(file: File, array: bool) -> Table:
    opening = [record for _, record in islice(_json_records(file, array), 1_000)]
    keys = list(dict.fromkeys(chain.from_iterable(opening)))
    if not keys:
        raise InputError(f"{file.name} is empty.")
    nested = {key for key, cell in opening[0].items() if isinstance(cell, dict | list)}
    if len(nested) == len(keys):
        raise InputError(
            f"{file.name} holds whole columns, where JSON Lines has one row a line. From pandas, "
            'write it with orient="records", lines=True.'
        )
    unit = "item" if array else "line"

    def rows(chosen: list[str]) -> Iterator[Row]:
        total = None if array else file.count_lines()[0]
        for line, record in _json_records(file, array, total):
            cells = []
            for key in chosen:
                cell = record.get(key)
                if type(cell) in (dict, list) and key not in nested:
                    raise InputError(
                        f"{file.name}, {unit} {line}: {quoted(key)} holds several values, where "
                        "evallog needs one number or word."
                    )
                cells.append("" if cell is None else str(cell))
            # A record of nulls is a row with missing values, not a blank line.
            yield line, [*cells, "{}"]

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        chosen = [keys[at] for at in wanted]
        with file.reading():
            data, place = to_columns(rows(chosen), range(len(chosen)), file.name, unit, file.splits)
        # Typed as nested, such a column cannot pass for one of classes.
        for at, key in enumerate(chosen):
            if key in nested:
                data[at] = pc.make_struct(data[at], field_names=["json"])
        return data, place

    return Table(file.name, header_names(keys), fetch)
