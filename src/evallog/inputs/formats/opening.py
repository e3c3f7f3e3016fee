"""Recognises the format of an input from its content, and opens the input as a `Table`."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallog.errors import InputError
from evallog.inputs.formats.delimited import delimited_table
from evallog.inputs.formats.files import GZIP, File
from evallog.inputs.formats.folders import folder_table
from evallog.inputs.formats.json_rows import json_table
from evallog.inputs.formats.memory import memory_table
from evallog.inputs.formats.nested import with_struct_fields
from evallog.inputs.formats.parquet import parquet_table
from evallog.inputs.table import Table, name_key

_PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"
# The first bytes of formats that evallog does not read, so that an error can name the format.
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
# A judgement: enough characters to get past the white space before a JSON file's first brace.
_OPENING_CHARACTERS = 200
_ENGINES = re.compile(
    r"pyspark\.sql\..*DataFrame|_?duckdb\..*Relation|(polars|narwhals).*LazyFrame"
)


def is_engine(given: object) -> bool:
    """Return whether an input is a Spark, DuckDB or lazy Polars table.

    The test goes by the name of the input's type, so that none of those libraries is imported.
    """
    return any(
        _ENGINES.fullmatch(f"{kind.__module__}.{kind.__name__}") for kind in type(given).__mro__
    )


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def delimited_bytes(given: object) -> int:
    """Return the size of an input that is a plain CSV or TSV file, and 0 for any other input.

    Such a file can be read in any thread. The readers of some other formats silence warnings for
    the whole process, and a pipe or a table in memory belongs to the caller.
    """
    if not isinstance(given, str | os.PathLike):
        return 0
    with suppress(OSError, ValueError):
        path = Path(os.path.expanduser(given))
        if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
            with path.open("rb") as file:
                return 0 if file.read(4).startswith((_PARQUET, _ZIP, GZIP)) else path.stat().st_size
    return 0


def open_table(
    given: Any,
    role: str,
    wanted: Collection[str],
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    splits: int = 1,
    header: Sequence[str] = (),
    timed: bool = False,
) -> Table:
    """Open a file, a folder, an engine's query or a table in memory as a `Table`.

    `wanted` lists the column names that are looked for, by which the header row is recognised.
    `role`, such as "test", names data in memory in messages. `header` names the columns of a text
    file that has no header row. `timed` rows may lie in a folder with one file for each series.
    """
    if isinstance(given, Table):
        return given
    dotted = [name for name in dict.fromkeys(wanted) if "." in name]
    if is_engine(given):
        from evallog.inputs.engines.table import EngineTable

        return with_struct_fields(EngineTable.of(given, role).with_rows(splits), dotted)
    if not is_path(given):
        return with_struct_fields(memory_table(given, role, splits), dotted)
    keys = {name_key(name) for name in (*wanted, *header)}
    if not os.path.isdir(os.path.expanduser(given)):
        return _file_table(File(given, encoding, splits), keys, sheet, header, dotted)

    def open_part(path: str) -> Table | None:
        file = File(path, encoding, splits)
        empty = not file.start.strip() and ".parquet" not in file.path.suffixes
        return None if empty else _file_table(file, keys, sheet, header, dotted)

    return folder_table(os.fspath(given), open_part, splits, timed=timed)


def _file_table(
    file: File, keys: set[str], sheet: str | None, header: Sequence[str], dotted: Sequence[str]
) -> Table:
    if file.start.startswith(_PARQUET):
        file.check_size()
        return with_struct_fields(parquet_table(file), dotted)
    if file.start.startswith(_ZIP):
        from evallog.inputs.formats.archives import archive_table

        file.check_size()
        return archive_table(file, keys, sheet)
    for start, kind in _OTHER_FORMATS.items():
        if file.start.startswith(start):
            raise InputError(
                f"{file.name} is {kind}, which evallog does not read. Save it as CSV (plain or "
                "gzipped), Parquet, JSON Lines or xlsx."
            )
    with file.text() as text:
        opening = "".join(text.read(_OPENING_CHARACTERS).split())
    if opening.startswith(("{", "[{")) or {".jsonl", ".ndjson"} & {*file.path.suffixes}:
        return json_table(file, opening.startswith("["), dotted)
    return delimited_table(file, keys, header)
