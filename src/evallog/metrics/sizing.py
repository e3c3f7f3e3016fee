"""Works out how much larger a test set must be to narrow an interval or tell models apart.

The larger set is taken to be like the present set: the same rates, the same way of sampling, and
more clusters of the same kind. See docs/background/methods.md.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from evallog.basics.tails import Z
from evallog.basics.terms import Terms
from evallog.entries.events import AverageSpread, Cell, Measurement
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.label_spread import AverageError

# The standard normal's 80% point, for a gap that is found four times in five.
Z_POWER = 0.8416
# A judgement: no set with more positives than this is ever labelled.
MOST_POSITIVES = 1e9
# These halvings find a size between 1 and MOST_POSITIVES to within 0.04%.
_BISECTIONS = 16
# A judgement: a size is an estimate, so more digits would only pretend to precision.
_DIGITS = 3
# Intervals by incidents are measured from this many incidents up (`benchmarks/incidents.py`).
_FEWEST_INCIDENTS = 20


def rounded_up(amount: float) -> int:
    """Round a number of rows or positives up to three significant digits."""
    unit = 10 ** max(math.floor(math.log10(max(amount, 1))) + 1 - _DIGITS, 0)
    return int(math.ceil(amount / unit) * unit)


def least_growth(is_enough: Callable[[float], bool], positives: float) -> float | None:
    """Return the least factor by which a set's positives must grow to pass a check.

    The factor may be below 1. Return None if no set that could be labelled would pass.
    """
    low, high = 1 / positives, MOST_POSITIVES / positives
    if not is_enough(high):
        return None
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def assumed_measurement(recall: float, precision: float, prevalence: float) -> Measurement:
    """Return the confusion matrix that some rates imply for a set with one positive row."""
    rows, false_alarms = 1 / prevalence, recall * (1 - precision) / precision
    counts = {
        (0, 0): rows - 1 - false_alarms,
        (0, 1): false_alarms,
        (1, 0): 1 - recall,
        (1, 1): recall,
    }
    return Measurement(rows, [Cell(*at, count, count) for at, count in counts.items() if count > 0])


def grown(measurement: Measurement, growth: float) -> Measurement:
    """Return the confusion matrix expected of a like test set that is `growth` times as large."""

    def larger(cell: Cell) -> Cell:
        if cell.weight is None or cell.squared_weight is None:
            return cell
        return cell._replace(
            weight=cell.weight * growth, squared_weight=cell.squared_weight * growth
        )

    cells, costs = list(map(larger, measurement.cells)), measurement.costs
    if costs:
        squared = [of_class * growth for of_class in costs.squared_costs]
        costs = costs._replace(cells=list(map(larger, costs.cells)), squared_costs=squared)
    spread = measurement.spread
    if spread:
        errors = {
            name: [error / math.sqrt(growth), max(freedom * growth, 1)]
            for name, (error, freedom) in spread.errors.items()
        }
        spread = spread._replace(errors=errors)
    if measurement.by_label:
        measurement = _with_grown_labels(measurement, growth)
    return measurement._replace(
        rows=measurement.rows * growth, cells=cells, spread=spread, costs=costs
    )


def _with_grown_labels(measurement: Measurement, growth: float) -> Measurement:
    """Return a multi-label measurement whose labels and macro errors are those of a larger set."""
    assert measurement.by_label and measurement.average_spread
    errors = {}
    for name, stored in measurement.average_spread.macro.items():
        error, freedom, bias, worst = AverageError(*stored)
        errors[name] = [error / math.sqrt(growth), max(freedom * growth, 1), bias / growth, worst]
    return measurement._replace(
        by_label={label: grown(part, growth) for label, part in measurement.by_label.items()},
        average_spread=AverageSpread(errors, {}),
    )


def interval_width(measurement: Measurement, classes: int, terms: Terms) -> float | None:
    """Return the distance between the ends of the 95% interval of the plan's metric."""
    ends = Uncertainty(measurement, classes).metric(terms.metric, terms)
    return None if ends is None else ends[1] - ends[0]


def growth_for_width(
    measurement: Measurement, classes: int, terms: Terms, positives: float, width: float
) -> float | None:
    """Return how many times larger a set must be for an interval of at most the given width."""
    if measurement.by_incident:
        # Stored blocks cannot be multiplied, so the width is taken to fall with the root of size.
        present = interval_width(measurement, classes, terms)
        growth = (
            None if present is None else max((present / width) ** 2, _FEWEST_INCIDENTS / positives)
        )
        return growth if growth and growth * positives <= MOST_POSITIVES else None

    def is_enough(growth: float) -> bool:
        reached = interval_width(grown(measurement, growth), classes, terms)
        return reached is not None and reached <= width

    return least_growth(is_enough, positives)


def width_for_difference(difference: float) -> float:
    """Return how narrow one model's 95% interval must be to detect a given lead with 80% power.

    The lead is over a second model that is measured as precisely, and whose mistakes are
    independent of the first model's.
    """
    return difference / (Z + Z_POWER) / math.sqrt(2) * 2 * Z


class GapNoise(NamedTuple):
    """The variance of the difference between two models' results, split by its sources.

    Each source shrinks at its own rate as the test set grows, which gives the size of set that is
    needed to tell the models apart.
    """

    # The variance from the choice of rows or clusters, which falls as one over the growth.
    sampling: float
    # The variance that the interval's prior adds, which falls as the square of that.
    prior: float = 0.0
    # How many times wider than 1.96 standard errors the interval is made, at a given growth.
    widening: Callable[[float], float] = lambda growth: 1.0
    # The variance from training with other seeds, which does not fall.
    seeds: float = 0.0
    # Seeds also differ by the luck of the rows. That variance falls as one over the growth, and
    # is in `sampling` already, but an interval counts it again as seed noise.
    seed_luck: float = 0.0
    # How many standard errors of the seeds' mean reach to the end of its 95% interval.
    seed_factor: float = 0.0

    def least_gap(self, growth: float) -> float:
        """Return the smallest true difference between two models that is detected with 80% power.

        The test set is taken to be `growth` times its present size. A difference is detected if its
        95% interval leaves out 0.
        """
        by_rows = self.widening(growth) ** 2 * self.sampling / growth + self.prior / growth**2
        by_seeds = self.seeds + self.seed_luck / growth
        reach = math.hypot(Z * math.sqrt(by_rows), self.seed_factor * math.sqrt(by_seeds))
        return reach + Z_POWER * math.sqrt(self.sampling / growth + self.seeds)

    def growth_for(self, difference: float, positives: float) -> float | None:
        """Return how many times larger a test set must be to detect a difference with 80% power.

        Return None if no set that could be labelled is large enough.
        """
        return least_growth(lambda growth: self.least_gap(growth) <= difference, positives)

    @property
    def without_seeds(self) -> "GapNoise":
        """Return the variance of two models' difference without the part due to training seeds.

        That is what would be left if both models were trained with very many seeds.
        """
        return self._replace(seeds=0.0, seed_luck=0.0)
