"""Reads a Parquet file into a `Table`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evallog.basics import limits
from evallog.datasets.arrays import to_arrow
from evallog.inputs.formats.files import File, read_as
from evallog.inputs.table import PEEK, Place, Table, first_cells, header_names, nth_row

# A judgement: looking at the start of this many text columns is cheap, even if the texts are long.
_PEEKED_TEXT_COLUMNS = 10
_PEEK_BUFFER_BYTES = 2**16
# A judgement: up to this many bytes, any column is cheap to read as a dictionary.
_SMALL_COLUMN_BYTES = 4 * 2**20


def parquet_table(file: File) -> Table:
    with file.open() as stream, read_as("Parquet", file.name):
        described = pq.ParquetFile(stream)
        names, metadata = described.schema_arrow.names, described.metadata
        limits.check_rows(metadata.num_rows, file.name, file.splits)
        ranges = _named_ranges(described)
    stored, names = len(names), [*names, *ranges]

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        with file.open() as stream, read_as("Parquet", file.name):
            chosen = [names[at] for at in wanted if at < stored]
            reader = pq.ParquetFile(
                stream, read_dictionary=_dictionary_columns(metadata, chosen, file.name)
            )
            table = reader.read(chosen, use_threads=False)
        columns = [table[name] for name in chosen]
        for index in (ranges[names[at]] for at in wanted if at >= stored):
            numbers = np.arange(index.start, index.stop, index.step)
            columns.append(pa.chunked_array([to_arrow(numbers)]))
        return columns, nth_row

    def peek(wanted: list[int]) -> list[list[str]]:
        with file.open() as stream, read_as("Parquet", file.name):
            flat = {
                column.path for column in metadata.schema if column.physical_type != "BYTE_ARRAY"
            }
            chosen = [names[at] for at in wanted if at < stored]
            # Text may be long, and is looked at only where few columns are asked for.
            chosen = [name for name in chosen if name in flat or len(chosen) < _PEEKED_TEXT_COLUMNS]
            packed = _dictionary_columns(metadata, chosen, file.name)
            reader = pq.ParquetFile(stream, read_dictionary=packed, buffer_size=_PEEK_BUFFER_BYTES)
            batch = next(reader.iter_batches(PEEK, columns=chosen, use_threads=False), None)
        found = dict(zip(batch.schema.names, batch.columns, strict=True)) if batch else {}
        return [first_cells(found[names[at]]) if names[at] in found else [] for at in wanted]

    implied = range(stored, len(names))
    return Table(file.name, header_names(names), fetch, peek, implied, rows=metadata.num_rows)


def _dictionary_columns(metadata: Any, chosen: list[str], source: str) -> list[str]:
    """Return the text columns to read in dictionary form, so that their size is checked first.

    A column that would unpack to more than the limit allows is an error.
    """
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    found = []
    for at, column in enumerate(metadata.schema):
        if column.path not in chosen and column.path.partition(".")[0] not in chosen:
            continue
        chunks = [group.column(at) for group in groups]
        packed = sum(chunk.total_compressed_size for chunk in chunks)
        list_bytes = 8 * sum(chunk.num_values for chunk in chunks) * column.max_repetition_level
        size = max(list_bytes, sum(chunk.total_uncompressed_size for chunk in chunks))
        limits.check_unpacked(size, packed, source)
        # Arrow reads no dictionary from the delta encodings.
        deltas = any("DELTA" in name for chunk in chunks for name in chunk.encodings)
        text = column.path in chosen and column.physical_type == "BYTE_ARRAY"
        if text and not deltas and packed < max(_SMALL_COLUMN_BYTES, 2 * metadata.num_rows):
            found.append(column.path)
    return found


def _named_ranges(file: Any) -> dict[str, range]:
    """Return each named pandas RangeIndex of a Parquet file, which stores only its start, stop and
    step.
    """
    schema = file.schema_arrow
    ranges = {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names)
    }
    # A file that was filtered by another tool may still describe the whole.
    return {
        name: numbers for name, numbers in ranges.items() if len(numbers) == file.metadata.num_rows
    }
