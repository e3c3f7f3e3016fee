"""A chart of rates with their intervals, a row for each class or group."""

from collections.abc import Mapping, Sequence

from evallog.basics.values import Json
from evallog.basics.wording import estimate
from evallog.report import drawing as draw
from evallog.report.data import Featured

MOST_ROWS = 12
# More marks than this in one row run together.
MOST_IN_A_ROW = 3

# A rate and its interval.
Estimate = tuple[float | None, Sequence[float] | None]


def dots(
    names: Sequence[str], estimates: Mapping[Featured, Sequence[Estimate]], metric: str
) -> Json:
    data = []
    for place, (each, found) in enumerate(estimates.items()):
        shift = (place - (len(estimates) - 1) / 2) * 0.8 / len(estimates)
        heights = [at + shift for at in range(len(names))]
        values, ends = zip(*found, strict=True)
        tips = [
            draw.hover(each.name, each.run_name, name, estimate(*one))
            for name, one in zip(names, found, strict=True)
        ]
        data.append(draw.bars(zip(ends, heights, strict=True), each.style.colour, 1.5))
        data.append(draw.marks(values, heights, each.style, tips, 9))
    return draw.rows_figure(data, draw.rate_axis(metric), names, max(34, 15 * len(estimates)))
