"""Turns lists, numpy arrays, tensors and pandas, Polars or Arrow tables into a `Table`."""

from collections.abc import Mapping, Set
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.wording import listed, quoted
from evallog.datasets.arrays import text_array, to_arrow
from evallog.errors import InputError
from evallog.inputs.table import PEEK, Place, Table, first_cells, header_names, nth_row


def is_pair(given: object) -> bool:
    """Return whether an input is a pair of arrays, such as (labels, scores), and not a table."""
    return isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[0], Mapping)


def named_columns(given: Any) -> list[tuple[Any, Any]] | None:
    """Return the name and values of each column of a table in memory, or None for a non-table."""
    if isinstance(given, Mapping):
        return list(given.items())
    if isinstance(given, pa.Table | pa.RecordBatch):
        return list(zip(given.schema.names, given.columns, strict=True))
    if isinstance(given, np.ndarray) and given.dtype.names:
        return [(name, given[name]) for name in given.dtype.names]
    if isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
        names = dict.fromkeys(chain.from_iterable(given))
        return [(name, [row.get(name) for row in given]) for name in names]
    if hasattr(type(given), "get_columns"):
        return [(column.name, column) for column in given.get_columns()]
    if _is_pandas(given) and given.ndim == 2:
        return list(given.items())
    return None


def _is_pandas(given: Any) -> bool:
    return hasattr(type(given), "iloc")


def _index_levels(given: Any) -> list[tuple[Any, Any]]:
    """Return the named levels of a DataFrame's index, which count as columns."""
    names = given.index.names if _is_pandas(given) else ()
    levels = [name for name in names if name is not None and name not in given]
    return [(name, given.index.get_level_values(name)) for name in levels]


def length(values: Any) -> int | None:
    """Return the length of a list or array, or None for a number, a text, a dict or a set."""
    try:
        return None if isinstance(values, str | bytes | Mapping | Set) else len(values)
    except TypeError:
        return None


def memory_table(given: Any, role: str, splits: int) -> Table:
    columns = named_columns(given)
    if columns is None:
        raise InputError(
            f"{role} must be a path, a DataFrame, or a pair (labels, scores), "
            f"not {quoted(type(given).__name__)}."
        )
    return columns_table(columns + _index_levels(given), f"the {role} data", splits)


def columns_table(columns: list[tuple[Any, Any]], source: str, splits: int) -> Table:
    if not columns:
        raise InputError(f"There are no columns in {source}. It needs labels and scores.")
    for name, values in columns:
        if (rows := length(values)) is None:
            raise InputError(
                f"In {source}, {quoted(name)} is not a list or an array. Give one value a row."
            )
        limits.check_rows(rows, source, splits)

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        chosen = [columns[at] for at in wanted]
        if len({len(values) for _, values in chosen}) > 1:
            lengths = listed(f"{name} has {len(values):,}" for name, values in chosen)
            raise InputError(
                f"In {source} the lengths differ: {lengths}. Each needs one value for every row."
            )
        reject_misaligned(chosen, source)
        return [_as_arrow(name, values, source) for name, values in chosen], nth_row

    def peek(wanted: list[int]) -> list[list[str]]:
        return [_first_cells(*columns[at]) for at in wanted]

    return Table(source, header_names(name for name, _ in columns), fetch, peek)


def _first_cells(name: Any, values: Any) -> list[str]:
    try:
        first = getattr(values, "iloc", values)[:PEEK] if hasattr(values, "__getitem__") else values
        return first_cells(_as_arrow(name, first, ""))
    except (InputError, TypeError, ValueError, KeyError):
        # A column that is not used may hold anything.
        return []


def _is_tensor(values: Any) -> bool:
    """Return whether a value is a PyTorch, TensorFlow or JAX tensor, without importing those."""
    kind = type(values)
    return hasattr(kind, "__dlpack__") and hasattr(kind, "ndim") and kind is not np.ndarray


def from_tensors(values: Any) -> Any:
    """Convert a tensor to a numpy array, and a list of tensors to lists. Return the rest as is."""
    if hasattr(type(values), "detach"):
        # numpy has no bfloat16, and takes nothing from a GPU or with a gradient.
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    if getattr(getattr(values, "dtype", None), "name", None) == "bfloat16":
        return np.asarray(values).astype(float)
    listlike = isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"
    if listlike and length(values) and _is_tensor(next(iter(values))):
        return [np.asarray(from_tensors(tensor)).tolist() for tensor in values]
    return values


def reject_misaligned(columns: list[tuple[Any, Any]], source: str) -> None:
    """Raise an error if two pandas columns have the same index in different orders.

    pandas would pair their rows by index and scikit-learn by position, so the user must choose.
    """
    indexed = [(name, values.index) for name, values in columns if _is_pandas(values)]
    for (name, index), (other_name, other) in pairwise(indexed):
        comparable = index.nlevels == other.nlevels and not index.equals(other)
        if comparable and index.isin(other).all() and other.isin(index).all():
            raise InputError(
                f"In {source}, {name} and {other_name} have the same index in different orders. "
                "To pair rows by index, call .sort_index() on both; to pair them by position, "
                "pass .to_numpy()."
            )


def _as_arrow(name: Any, values: Any, source: str) -> Any:
    inner = named_columns(values)
    # A list of dicts with several keys is kept as one column, since it may hold Spark's vectors.
    if inner is not None and not (isinstance(values, list) and len(inner) > 1):
        if len(inner) != 1:
            raise InputError(
                f"In {source}, {quoted(name)} has {len(inner)} columns; it needs one value a row."
            )
        values = inner[0][1]
    values = from_tensors(values)
    if hasattr(type(values), "to_arrow"):
        try:
            values = values.to_arrow()
        except pa.ArrowException:
            # Polars has types that Arrow lacks, such as Int128.
            values = list(values)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _convert(_flat(values, f"In {source}, {quoted(name)}"))
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def _flat(values: Any, where: str) -> Any:
    """Return a column with one entry a row, flattening an array of shape (n, 1) as from Keras."""
    nested = isinstance(values, list | tuple) and values and length(values[0]) is not None
    if not nested and (hasattr(values, "dropna") or not hasattr(values, "__array__")):
        return values
    try:
        array = np.asanyarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        if nested and all(isinstance(cell, list | tuple | set) for cell in values):
            # Lists of unequal lengths stay lists, so that the error can say what they are.
            return pa.array([[str(item) for item in cell] for cell in values])
        raise InputError(f"{where} cannot be read as an array: {error}") from None
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "fiub":
        # This may be a score for each class. In any other role, the column is rejected later.
        return pa.FixedSizeListArray.from_arrays(
            to_arrow(array.astype(float).ravel()), array.shape[1]
        )
    if array.shape[1:] not in ((), (1,)):
        raise InputError(f"{where} has shape {array.shape}; it needs one value a row.")
    return np.ravel(array)


def _convert(values: Any) -> Any:
    if isinstance(values, pa.Array):
        return values
    import pandas as pd

    try:
        array = pa.array(values, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType):
            return array
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    # Mixed types such as ["cat", 7], and pandas' intervals and periods, become text as in a CSV.
    cells = ("" if pd.isna(value) is True else str(value) for value in values)
    return text_array([cell.encode(errors="backslashreplace").decode() for cell in cells])
