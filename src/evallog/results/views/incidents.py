"""Shows figures by incidents: the incidents caught, false alarms a day, and the time to detect."""

from collections.abc import Sequence

from evallog.basics.blocks import Grid
from evallog.basics.wording import UNDEFINED, amount, counted, percent
from evallog.results.shapes import Incidents, Interval, ModelRow

# Each unit of time, with its length in seconds. A time is given in the largest unit that it holds
# twice over.
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def duration(seconds: float | None) -> str:
    """Format a length of time in a unit that suits it, such as "90 min" or "2.5 h"."""
    if seconds is None:
        return UNDEFINED
    unit, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("s", 1))
    return f"{amount(seconds / size)} {unit}"


def incidents_text(figures: Incidents) -> str:
    """Say how many incidents a set has, and in how many series and days."""
    series = counted(figures["series"], "series", "series")
    days = counted(figures["days"], "day")
    in_all = " in all" if figures["series"] > 1 else ""
    return f"{counted(figures['count'], 'incident')} in {series}, over {days}{in_all}"


def main_figures(figures: Incidents) -> list[tuple[str, str, str]]:
    """Return the name, the value and the 95% interval of the three main figures, as text."""

    def between(ends: Interval | None, *formatted: str) -> str:
        return f"[{', '.join(formatted)}]" if ends else ""

    intervals = figures["intervals"]
    recall, daily, delay = (
        intervals[name] for name in ("recall", "false_alarms_per_day", "median_delay_seconds")
    )
    daily_name = "false alarms a day" + (", per series" if figures["series"] > 1 else "")
    return [
        (
            "incidents caught",
            f"{amount(figures['caught'])} of {amount(figures['count'])}",
            between(recall, *map(percent, recall or ())),
        ),
        (
            daily_name,
            amount(figures["false_alarms_per_day"]),
            between(daily, *map(amount, daily or ())),
        ),
        (
            "median time to detect",
            duration(figures["median_delay_seconds"]),
            between(delay, *map(duration, delay or ())),
        ),
    ]


def incidents_grid(models: Sequence[ModelRow]) -> Grid | None:
    """Return a table of each candidate's figures by incidents, or None if no candidate has any."""
    rows = [
        [
            model["candidate"],
            f"{amount(figures['caught'])} of {amount(figures['count'])}",
            amount(figures["false_alarms"]),
            amount(figures["false_alarms_per_day"]),
            duration(figures["median_delay_seconds"]),
        ]
        for model in models
        if (figures := model.get("incidents"))
    ]
    header = ["candidate", "incidents caught", "false alarms", "a day", "time to detect"]
    return Grid(header, rows) if rows else None
