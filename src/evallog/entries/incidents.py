"""What the log keeps of a model's incidents and alarms on one set of timed rows."""

from typing import NamedTuple


class IncidentCounts(NamedTuple):
    """The counts of incidents and alarms in each block of a set, and the time to detect.

    A block is a whole series, a few whole series, or a stretch of a lone series. The blocks are
    taken as independent of each other, so intervals and paired gaps follow from these counts,
    also after `prune`. In a repeated cross-validation the counts are means over the repeats.
    """

    # These four lists follow from the labels and times, and so are the same for every model.
    rows: list[float]
    negatives: list[float]
    seconds: list[float]
    incidents: list[float]
    # The incidents with at least one alert, all alarms, and the alarms that touch no incident.
    caught: list[float]
    alarms: list[float]
    false_alarms: list[float]
    # The negative rows with an alert.
    alerted_negatives: list[float]
    series: int
    # Over the caught incidents, the median seconds from the first row to the first alert.
    median_delay: float | None = None
    delay_interval: list[float] | None = None
    # How many incidents would be caught by as many false alarms, as long, at random places.
    caught_by_chance: float | None = None
    # Whether the plan's unit is the incident. If not, these counts are only shown beside the rows'.
    is_unit: bool = False

    @property
    def division(self) -> tuple[int, int]:
        """Return how many series and how many incidents a set of timed rows was divided into."""
        return self.series, round(sum(self.incidents))

    @property
    def layout(self) -> list[list[float]]:
        """Return the rows, negatives, seconds and incidents in each block of a set of timed rows.

        These counts do not depend on the model, so they are equal for two runs whose rows were cut
        into the same blocks.
        """
        return [self.rows, self.negatives, self.seconds, self.incidents]
