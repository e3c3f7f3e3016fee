"""Rounding scores inside an engine, so that a table of any size comes back as few counts.

Steps are those of a float with fewer bits: they shrink towards 0, and here towards 1 too, where
probabilities crowd. All of it is exact in binary, so every engine finds the same steps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from evallog.datasets.arrays import to_numpy
from evallog.datasets.predictions import Floats
from evallog.inputs.engines.table import Frame, collect

# Scores nearer to 0 share one power of two, whose steps are still normal floats.
_TINY = 2.0**-960


class Rounded(NamedTuple):
    # For each line of the counts.
    scores: Floats
    # The most that a score moved, and the most rows in a step that holds several scores.
    furthest: float
    fullest: int


def count_by_step(
    frame: Frame, score: str, keys: list[str], mass: nw.Expr, steps: int, cuts: Sequence[float]
) -> Frame:
    """The `rows` for each step and value of `keys`. No step reaches across or onto a cut."""
    frame = _with_powers(frame, score)
    y, origin = nw.col("y"), nw.col("origin")
    ends = y.min().alias("low"), y.max().alias("high")
    powers = frame.with_columns(below=y < origin).group_by("origin", "power", "below")
    step = nw.col("power") * 2.0 ** -_bits_for(collect(powers.agg(*ends, rows=nw.len())), steps)
    side = y.is_null().cast(nw.Int32)
    for cut in cuts:
        side = side + (y >= cut).cast(nw.Int32) + (y > cut).cast(nw.Int32)
    edge = origin + ((y - origin) / step).floor().cast(nw.Float64) * step
    # Whole numbers add up alike in any order.
    digits = (nw.col("gap") / nw.col("power") * 2.0**20).floor()
    digits = nw.when(~y.is_null()).then(digits).otherwise(0).cast(nw.Int64)
    frame = frame.with_columns(edge=edge, side=side, checksum=digits)
    checksum = nw.col("checksum").sum().cast(nw.Int64)
    return frame.group_by(*keys, "edge", "side", "odd").agg(*ends, checksum, rows=mass)


def _with_powers(frame: Frame, score: str) -> Frame:
    """Adds a finite score `y` or an `odd` one; `origin`, 0 or 1; and their gap's `power` of two."""
    given, y, gap, power = nw.col(score).cast(nw.Float64), *map(nw.col, ("y", "gap", "power"))
    finite = given.is_finite()
    frame = frame.with_columns(y=nw.when(finite).then(given), odd=nw.when(~finite).then(given))
    frame = frame.with_columns(origin=((y >= 0.5) & (y < 1.5)).cast(nw.Float64))
    frame = frame.with_columns(gap=(y - nw.col("origin")).abs().clip(lower_bound=_TINY))
    exponent = gap.log(2.0).floor().clip(upper_bound=1022).cast(nw.Float64)
    frame = frame.with_columns(power=2.0**exponent)
    # A logarithm may be off in its last bit.
    exact = nw.when(power > gap).then(power / 2).otherwise(power)
    return frame.with_columns(power=nw.when(power * 2 <= gap).then(power * 2).otherwise(exact))


def _floats(table: Any, *names: str) -> list[Floats]:
    return [to_numpy(table[name].cast(pa.float64()).fill_null(np.nan)) for name in names]


def _bits_for(powers: Any, steps: int) -> int:
    """The most bits that leave so many steps, from each power's `rows`, `low` and `high`."""
    power, rows, low, high = _floats(powers.drop_null(), "power", "rows", "low", "high")
    spans = high / power - low / power
    fitting = (b for b in range(52, 1, -1) if np.minimum(rows, spans * 2.0**b + 1).sum() <= steps)
    return next(fitting, 1)


def round_scores(counts: Any) -> Rounded:
    """A step's score is halfway between its lowest and highest, whatever the label or group."""
    edge, side, low, high, odd, rows = _floats(counts, "edge", "side", "low", "high", "odd", "rows")
    finite = ~np.isnan(low)
    found, step = np.unique(edge[finite] + 1j * side[finite], return_inverse=True)
    least, most = np.full(len(found), np.inf), np.full(len(found), -np.inf)
    np.minimum.at(least, step, low[finite])
    np.maximum.at(most, step, high[finite])
    moved, scores = (most - least) / 2, odd.copy()
    scores[finite] = (least + moved)[step]
    fullest = np.bincount(step, rows[finite])[least < most].max(initial=0)
    return Rounded(scores, float(moved.max(initial=0)), int(fullest))
