"""Tables and arrays that are already in memory: lists, numpy, pandas, Polars and Arrow."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from evallog import limits
from evallog.errors import InputError
from evallog.inputs.table import Place, Table, header_names
from evallog.wording import quoted


def nth_row(row: int) -> str:
    return f"row {row + 1}"


def is_pair(given: object) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[0], Mapping)


def named_columns(given: Any) -> list[tuple[Any, Any]] | None:
    """The columns of anything that is a table; None for anything else."""
    if isinstance(given, Mapping):
        return list(given.items())
    if isinstance(given, pa.Table | pa.RecordBatch):
        return list(zip(given.schema.names, given.columns, strict=True))
    if hasattr(given, "get_columns"):
        return [(column.name, column) for column in given.get_columns()]
    if hasattr(given, "iloc") and hasattr(given, "columns"):
        levels = [name for name in given.index.names if name is not None and name not in given]
        return [*given.items(), *((name, given.index.get_level_values(name)) for name in levels)]
    return None


def memory_table(given: Any, role: str, splits: int) -> Table:
    source = f"the {role} data"
    columns = named_columns(given)
    if not columns:
        raise InputError(
            f"{role} must be a path, a DataFrame, or a pair (labels, scores), "
            f"not {quoted(type(given).__name__)}."
        )
    for name, values in columns:
        if not isinstance(values, Sized) or isinstance(values, str | Mapping | set):
            raise InputError(f"In {source}, {quoted(name)} is not a list or an array.")
        limits.check_rows(len(values), source, splits)

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        arrays = {columns[at][0]: _as_arrow(*columns[at], source) for at in wanted}
        if len({len(each) for each in arrays.values()}) > 1:
            lengths = ", ".join(f"{name} has {len(each):,}" for name, each in arrays.items())
            raise InputError(f"In {source} the lengths differ: {lengths}.")
        return list(arrays.values()), nth_row

    return Table(source, header_names(name for name, _ in columns), fetch)


def _as_arrow(name: Any, values: Any, source: str) -> Any:
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        if hasattr(values, "__array__") and not hasattr(values, "dropna"):
            values = np.asanyarray(values)
            if values.ndim == 2 and values.shape[1] == 1:
                values = values[:, 0]
            if values.ndim != 1:
                raise InputError(
                    f"In {source}, {quoted(name)} has shape {values.shape}; it needs one "
                    "value a row."
                )
        values = _convert(values)
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def _convert(values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        import pandas as pd

        # Mixed types, such as ["cat", 7], are read as the text that a CSV would hold.
        return pa.array([None if pd.isna(each) is True else str(each) for each in values])
