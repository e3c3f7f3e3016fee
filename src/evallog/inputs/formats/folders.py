"""Reads a folder of part files, as Spark, Hive, Dask and warehouses write them, as one table."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from evallog.basics import limits, progress
from evallog.basics.messages import option
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import text_array
from evallog.errors import InputError
from evallog.inputs.formats.files import read_as
from evallog.inputs.table import PEEK, Place, Table, plain

# These formats keep replaced files beside the current ones, and only their log tells them apart.
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_SPARK_PART = re.compile(r"part-\d{5}-.*c\d{3}\.")
_NUMBERED_PART = re.compile(r"part[-._]\d")
_NUMBERING = re.compile(r"[0-9a-f]*\d[0-9a-f]*")
# A judgement: how many folders above a partition the log of its table may lie.
_PARTITION_DEPTH = 3
# In a folder of timed rows, the column under which each row's file name can be read.
FILE_COLUMN = "file"


class _PartFile(NamedTuple):
    """One file of a folder, with the column values that folders such as `day=3/` give its rows."""

    # The file's path within the folder.
    name: str
    table: Table
    partition: dict[str, str]


def folder_table(
    source: str, open_part: Callable[[str], Table | None], splits: int, *, timed: bool = False
) -> Table:
    """Open all part files of a folder as one table. `open_part` returns None for an empty file.

    The files of `timed` rows may be named after their series, so their names become a column.
    """
    root, notes = Path(os.path.expanduser(source)), list[str]()
    with read_as("a folder", source):
        _reject_table_formats(root, source)
        paths = sorted(_part_files(root, source))
    parts = []
    for at, path in enumerate(paths):
        progress.report(f"Opening {source}", at, len(paths))
        if table := open_part(os.path.join(source, path)):
            parts.append(_PartFile(path.as_posix(), table, _partition(path)))
    if not parts:
        raise InputError(
            f"{source} is a folder with no Parquet files, CSV or JSON Lines in it. Check the path."
        )
    limits.check_rows(sum(part.table.rows for part in parts), source, splits)
    _check_alike(parts, source, notes, timed=timed)
    named_by_file = timed and _may_be_series(parts)
    if named_by_file:
        for part in parts:
            part.partition[FILE_COLUMN] = _without_extension(part.name)
    if _SPARK_PART.match(paths[0].name) and not (_table_root(root) / "_SUCCESS").exists():
        notes.append(
            f"{source} has Spark's part files but no _SUCCESS, the file that marks a finished job. "
            "Check that no part is missing."
        )
    first = parts[0].table
    every = (name for part in parts for name in (*_stored(part.table), *part.partition))
    names = _stored(first) + [name for name in dict.fromkeys(every) if name not in _stored(first)]

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        pieces, places, starts = [], [], [0]
        for part in parts:
            columns, place = _read(part, [names[at] for at in wanted])
            pieces.append(columns)
            places.append(place)
            starts.append(starts[-1] + len(columns[0]))
            limits.check_rows(starts[-1], source, splits)

        def place_of(row: int) -> str:
            at = bisect_right(starts, row) - 1
            return f"{parts[at].name}, {places[at](row - starts[at])}"

        with read_as("one table", source):
            return [_joined(column_pieces) for column_pieces in zip(*pieces, strict=True)], place_of

    def peek(wanted: list[int]) -> list[list[str]]:
        stored = [at for at in wanted if at < len(_stored(first))]
        found = dict(zip(stored, first.peek(stored), strict=True))
        return [found.get(at, [parts[0].partition.get(names[at], "")] * PEEK) for at in wanted]

    return Table(
        source,
        names,
        fetch,
        peek,
        names_from_line=first.names_from_line,
        notes=notes,
        inner_names=first.inner_names,
        file_column=names.index(FILE_COLUMN) if named_by_file and len(parts) > 1 else None,
    )


def _may_be_series(parts: list[_PartFile]) -> bool:
    """Return whether each file's name in a folder should be added to the table as the column
    `file`.

    That is so if the files have individual names, such as those of machines, and the table has no
    such column.
    """
    return not any(
        part.partition
        or _NUMBERED_PART.match(part.name)
        or part.table.find(FILE_COLUMN) is not None
        for part in parts
    )


def _without_extension(name: str) -> str:
    """Return a file's path without its extension, and without any .gz after the extension."""
    return os.path.splitext(name.removesuffix(".gz"))[0]


def _stored(table: Table) -> list[str]:
    """Return the names of a table's columns, without a pandas index that is only implied."""
    return [name for at, name in enumerate(table.names) if at not in table.implied]


def _table_root(folder: Path) -> Path:
    """Return a table's top folder, given that folder or a partition in it such as `day=3/`."""
    folder = folder.resolve()
    return next(candidate for candidate in (folder, *folder.parents) if "=" not in candidate.name)


def _reject_table_formats(folder: Path, source: str) -> None:
    root = _table_root(folder)
    # Iceberg keeps its files in data/, and Hudi its partitions in folders of any name.
    within = root.name == "data" or any(folder.glob(".hoodie_partition_metadata*"))
    for candidate in (folder, root, *(root.parents[:_PARTITION_DEPTH] if within else ())):
        for pattern, kind in _TABLE_LOGS.items():
            if any(candidate.glob(pattern)):
                raise InputError(
                    f"{source} belongs to a {kind} table, whose folder also keeps rows that were "
                    f"overwritten or deleted. Load it with a reader for {kind}; then pass the "
                    "DataFrame in Python, or write it out as plain Parquet."
                )


def _part_files(root: Path, source: str) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    _reject_unfinished(_table_root(root), source)
    for at, folders, files in os.walk(root, onerror=fail, followlinks=True):
        if {"_delta_log", ".hoodie"} & {*folders}:
            _reject_table_formats(Path(at), at)
        _reject_unfinished(Path(at), source)
        # A partition's column may well be called _day.
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        yield from (Path(at, name).relative_to(root) for name in files if name[0] not in "._")


def _reject_unfinished(folder: Path, source: str) -> None:
    pending = folder / "_temporary"
    writing = pending.is_dir() and (
        not (folder / "_SUCCESS").exists() or any(path.is_file() for path in pending.rglob("*"))
    )
    # Databricks has no _temporary folder. It leaves a file at the start and the end of each write.
    started = (path.name.replace("started", "committed") for path in folder.glob("_started_*"))
    if writing or not all((folder / name).exists() for name in started):
        raise InputError(
            f"{source} is unfinished: it has {'_temporary' if writing else 'a _started file'} "
            "from a job that failed or is still writing, so rows may be missing. Wait for "
            "_SUCCESS, or run the job again."
        )


def _partition(path: Path) -> dict[str, str]:
    """Return the column values that folder names such as `zip=02139` give to a part file.

    The values stay text, so that a postcode keeps its leading zero.
    """
    pairs = (name.split("=", 1) for name in path.parts[:-1] if "=" in name)
    return {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
    }


def _check_alike(parts: list[_PartFile], source: str, notes: list[str], *, timed: bool) -> None:
    """Raise an error unless the files in a folder look like parts of one table.

    The names of parts differ only in their numbers, whereas val.csv and test.csv are two tables.
    Files of `timed` rows may have any names, since each may be named after its machine.
    """
    names = [part.name.rpartition("/")[2] for part in parts]
    shown = listed((quoted(part.name) for part in parts), 3)
    if any(not part.table.rows for part in parts if not part.name.endswith(".parquet")):
        bare = {re.sub(r"[-_\W]+|\b[a-f]{4,}\b", "", _NUMBERING.sub("", name)) for name in names}
        if len(bare) > 1 and not timed:
            raise InputError(
                f"The folder {source} holds {shown}, which are not parts of one table. Give the "
                "path of one file."
            )
    for part in parts[1:]:
        if part.table.names_from_line and {*part.table.names} != {*parts[0].table.names}:
            raise InputError(
                f"In {source}, {quoted(parts[0].name)} and {quoted(part.name)} start with "
                "different lines. If the parts have no header, name the columns with "
                f"{option('header')}."
            )
    if len({*names}) > 1 and not parts[0].partition and not names[0].startswith("part"):
        notes.append(f"{counted(len(parts), 'file')} in {source} are read as one table: {shown}.")


def _read(part: _PartFile, wanted: list[str]) -> tuple[list[Any], Place]:
    """Read the named columns of one part file, including those given by its folders' names."""
    table = part.table
    positions = sorted(table.names.index(name) for name in wanted if name in table.names) or [0]
    data, place = table.fetch(positions)
    found = {
        table.names[at]: plain(cells, table.source)
        for at, cells in zip(positions, data, strict=True)
    }
    for name in {*wanted} - {*found}:
        # JSON leaves out a key whose value is null.
        value = text_array([part.partition.get(name, "")])[0]
        found[name] = pa.chunked_array([pa.repeat(value, len(data[0]))])
    return [found[name] for name in wanted], place


def _joined(pieces: tuple[Any, ...]) -> Any:
    """Join the pieces of one column. If the part files disagree on its type, it becomes text."""
    filled = [piece for piece in pieces if len(piece)] or [pieces[0]]
    kind = filled[0].type if len({piece.type for piece in filled}) == 1 else pa.large_string()
    return pa.chunked_array([chunk for piece in filled for chunk in piece.cast(kind).chunks], kind)
