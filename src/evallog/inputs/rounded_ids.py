"""Recognises long ids that lost their last digits by passing through floating-point numbers."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evallog.basics.values import as_number
from evallog.datasets.arrays import to_numpy
from evallog.inputs.table import PEEK, Column, is_text

CAUSE = (
    "Long ids lose their last digits when they pass through floating-point numbers, as in Excel or "
    "in a pandas column with a gap. Export the file again from its source, with the ids as text."
)
# Excel saves a number of 12 or more digits as 1.23457E+11. Python writes a float from 2**53,
# which has 16 digits, as 9007199254740992.0 or 1.5426584035350326e+18.
_WRITTEN_AS_FLOAT = re.compile(r"\d[.,]\d+[eE]\+?(1[1-9]|[2-9]\d)|\d{16,}\.0+")


def first_rounded(column: Column, rows: NDArray[np.intp]) -> int | None:
    """Return the first of these rows whose id is a float too large to be exact, or None."""
    for row in map(int, rows[:PEEK]):
        cell = column.data[row].as_py()
        if isinstance(cell, float):
            exact_below = 2**24 if pa.types.is_float32(column.data.type) else 2**53
            if abs(cell) >= exact_below:
                return row
        elif is_text(column.data) and _WRITTEN_AS_FLOAT.fullmatch((cell or "").strip()):
            return row
    return None


def nearest_row(column: Column, rounded_id: object) -> int:
    """Return the row whose id is numerically nearest to a rounded id, or else the first row."""
    target = as_number(str(rounded_id).replace(",", "."))
    with suppress(pa.ArrowException, ValueError):
        numbers = to_numpy(column.data.cast(pa.float64(), safe=False))
        if target is not None:
            return int(np.nanargmin(np.abs(numbers - target)))
    return 0
