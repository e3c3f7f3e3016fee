"""Draws rates and their intervals as dots on bars, with one row for each class or group."""

from collections.abc import Mapping, Sequence

from evallog.basics.values import Json
from evallog.basics.wording import estimate
from evallog.report import drawing as draw
from evallog.report.leaderboard import Featured

# A judgement: a chart with more rows than this does not fit on a screen.
MOST_ROWS = 12
# A judgement: more candidates than this in one row run together.
MOST_IN_A_ROW = 3

# A rate and its 95% interval.
RateWithInterval = tuple[float | None, Sequence[float] | None]


def dots(
    names: Sequence[str], estimates: Mapping[Featured, Sequence[RateWithInterval]], metric: str
) -> Json:
    """Return a chart with a row for each name, where each candidate has a dot and an interval."""
    data = []
    for place, (featured, rates) in enumerate(estimates.items()):
        shift = (place - (len(estimates) - 1) / 2) * 0.8 / len(estimates)
        heights = [row + shift for row in range(len(names))]
        values, intervals = zip(*rates, strict=True)
        tips = [
            draw.hover(featured.name, featured.run_name, name, estimate(*pair))
            for name, pair in zip(names, rates, strict=True)
        ]
        data.append(draw.bars(zip(intervals, heights, strict=True), featured.style.colour, 1.5))
        data.append(draw.marks(values, heights, featured.style, tips, 9))
    return draw.rows_figure(data, draw.rate_axis(metric), names, max(34, 15 * len(estimates)))
