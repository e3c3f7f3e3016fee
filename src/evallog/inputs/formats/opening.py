"""Opens a file by what is in it: Parquet, xlsx, npz, JSON Lines or delimited text."""

import os
import re
from collections.abc import Collection, Sequence
from typing import Any

from evallog.errors import InputError
from evallog.inputs.formats.delimited import delimited_table
from evallog.inputs.formats.files import File
from evallog.inputs.formats.folders import folder_table
from evallog.inputs.formats.json_rows import json_table
from evallog.inputs.formats.memory import memory_table
from evallog.inputs.formats.parquet import parquet_table
from evallog.inputs.table import Table, name_key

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
    header: Sequence[str] = (),
) -> Table:
    """`wanted` are the column names by which the header is known; `role` names data in memory.

    `header` names the columns of a text file that has none.
    """
    if isinstance(given, Table):
        return given
    if is_engine(given):
        from evallog.inputs.engines.table import EngineTable

        return EngineTable.of(given, role).with_rows(splits)
    if not is_path(given):
        return memory_table(given, role, splits)
    keys = {name_key(name) for name in (*wanted, *header)}
    if not os.path.isdir(os.path.expanduser(given)):
        return _file_table(File(given, encoding, splits), keys, sheet, header)

    def open_part(path: str) -> Table | None:
        file = File(path, encoding, splits)
        empty = not file.start.strip() and ".parquet" not in file.path.suffixes
        return None if empty else _file_table(file, keys, sheet, header)

    return folder_table(os.fspath(given), open_part, splits)


def _file_table(file: File, keys: set[str], sheet: str | None, header: Sequence[str]) -> Table:
    if file.start.startswith(b"PAR1"):
        file.check_size()
        return parquet_table(file)
    if file.start.startswith(b"PK\x03\x04"):
        from evallog.inputs.formats.archives import archive_table

        file.check_size()
        return archive_table(file, keys, sheet)
    for start, kind in _OTHER_FORMATS.items():
        if file.start.startswith(start):
            raise InputError(
                f"{file.name} is {kind}. Save it as CSV (plain or gzipped), Parquet, JSON Lines "
                "or xlsx."
            )
    with file.text() as text:
        opening = "".join(text.read(200).split())
    if opening.startswith(("{", "[{")) or {".jsonl", ".ndjson"} & {*file.path.suffixes}:
        return json_table(file, opening.startswith("["))
    return delimited_table(file, keys, header)
