"""Converts columns between Arrow and numpy.

Arrow's own conversions import pandas, which takes longer than reading a million rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(column: Any) -> NDArray[Any]:
    """Convert an Arrow column of numbers or booleans, which must have no nulls, to numpy."""
    if pa.types.is_boolean(column.type):
        return to_numpy(column.cast(pa.uint8())).view(bool)
    dtype = np.dtype({"double": "f8", "float": "f4"}.get(str(column.type), str(column.type)))
    parts = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in getattr(column, "chunks", [column])
        if len(chunk)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])


def to_arrow(values: NDArray[Any]) -> Any:
    """Convert a numpy array of numbers to an Arrow array."""
    packed = np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(packed.dtype)
    return pa.Array.from_buffers(kind, len(packed), [None, pa.py_buffer(packed)])


def text_array(cells: Sequence[str]) -> Any:
    """Convert Python strings to an Arrow array of text."""
    encoded = [cell.encode() for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(cells), buffers)
