"""Rounds scores inside an engine, so that a table of any size comes back as few counts.

Scores are sorted into steps, which are spaced like the values of a float with few bits. The steps
get narrower towards 0 and also towards 1, because probabilities crowd at both ends. Every operation
is exact in binary, so every engine finds the same steps.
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
# The bits of a score that go into the checksum. Stored digests depend on this, so it cannot change.
_CHECKSUM_BITS = 20
# The bits in the fraction of a float64, beyond which steps cannot be told apart.
_MOST_BITS = 52


class Rounded(NamedTuple):
    """The rounded score of each line of a grouped table, and how much rounding may have changed
    results.
    """

    scores: Floats
    # The most that a score moved, and the most rows in a step that holds several scores.
    furthest: float
    fullest: int


def count_by_step(
    frame: Frame, score: str, keys: list[str], rows: nw.Expr, steps: int, cuts: Sequence[float]
) -> Frame:
    """Return the query that counts rows for each step of the score and each value of `keys`.

    There are at most about `steps` steps. No step holds scores from both sides of a value in
    `cuts`, and a score that equals a cut has a step of its own.
    """
    frame = _with_powers(frame, score)
    y, origin = nw.col("y"), nw.col("origin")
    ends = y.min().alias("low"), y.max().alias("high")
    powers = frame.with_columns(below=y < origin).group_by("origin", "power", "below")
    step = nw.col("power") * 2.0 ** -_bits_for(collect(powers.agg(*ends, rows=nw.len())), steps)
    side = y.is_null().cast(nw.Int32)
    for cut in cuts:
        side = side + (y >= cut).cast(nw.Int32) + (y > cut).cast(nw.Int32)
    edge = origin + ((y - origin) / step).floor().cast(nw.Float64) * step
    # The checksum adds whole numbers, whose sum does not depend on the order of the rows.
    digits = (nw.col("gap") / nw.col("power") * 2.0**_CHECKSUM_BITS).floor()
    digits = nw.when(~y.is_null()).then(digits).otherwise(0).cast(nw.Int64)
    frame = frame.with_columns(edge=edge, side=side, checksum=digits)
    checksum = nw.col("checksum").sum().cast(nw.Int64)
    return frame.group_by(*keys, "edge", "side", "odd").agg(*ends, checksum, rows=rows)


def _with_powers(frame: Frame, score: str) -> Frame:
    """Add the columns from which a score's step is worked out.

    `y` is the score if it is finite, and `odd` holds the score otherwise. `origin` is 1 for scores
    around 1, and else 0. `gap` is the distance from `y` to `origin`, and `power` is the largest
    power of two that is not above `gap`.
    """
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


def as_floats(column: Any) -> Floats:
    """Return an Arrow column of numbers as a NumPy array of floats, with NaN for null."""
    return to_numpy(column.cast(pa.float64()).fill_null(np.nan))


def _floats(table: Any, *names: str) -> list[Floats]:
    return [as_floats(table[name]) for name in names]


def _bits_for(powers: Any, steps: int) -> int:
    """Return the most bits that a rounded score can keep without making more than `steps` steps.

    `powers` has a line for each power of two, with its `rows` and its `low` and `high` scores.
    """
    power, rows, low, high = _floats(powers.drop_null(), "power", "rows", "low", "high")
    spans = high / power - low / power
    fitting = (
        b for b in range(_MOST_BITS, 1, -1) if np.minimum(rows, spans * 2.0**b + 1).sum() <= steps
    )
    return next(fitting, 1)


def round_scores(counts: Any) -> Rounded:
    """Give each line of a grouped table the midpoint of the scores in its rounding interval.

    All the lines of one interval get the same score, whatever their label or group.
    """
    edge, side, low, high, odd, rows = _floats(counts, "edge", "side", "low", "high", "odd", "rows")
    finite = ~np.isnan(low)
    # A complex number holds the two values that together identify a step.
    found, step = np.unique(edge[finite] + 1j * side[finite], return_inverse=True)
    least, most = np.full(len(found), np.inf), np.full(len(found), -np.inf)
    np.minimum.at(least, step, low[finite])
    np.maximum.at(most, step, high[finite])
    moved, scores = (most - least) / 2, odd.copy()
    scores[finite] = (least + moved)[step]
    fullest = np.bincount(step, rows[finite])[least < most].max(initial=0)
    return Rounded(scores, float(moved.max(initial=0)), int(fullest))
