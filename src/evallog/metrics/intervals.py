"""95% intervals. They are seeded, so the same run always gets the same ones."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from evallog.datasets.predictions import Floats
from evallog.events import Measurement
from evallog.metrics.cells import Value
from evallog.metrics.draws import DEFAULT_DRAWS, draw_measurement
from evallog.metrics.tally import COUNT_METRICS, Tally
from evallog.results.shapes import Interval
from evallog.terms import Metric, Terms

SEED = 20_260_101
# Small classes understate their own spread, and among many classes no prior makes up for it.
_WIDER = 1.1


def metric_range(metric: str) -> tuple[float, float]:
    return {"mcc": (-1.0, 1.0), "expected_cost": (0.0, np.inf)}.get(metric, (0.0, 1.0))


def interval(
    draws: Floats, estimate: Value, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Interval | None:
    """The middle 95% of the draws, stretched to hold the estimate."""
    ordered = np.sort(draws[np.isfinite(draws)])
    if estimate is None or not np.isfinite(estimate) or not len(ordered):
        return None
    tail = int(0.025 * len(ordered))
    low, high = np.clip([ordered[tail], ordered[-1 - tail]], *bounds)
    return [float(min(low, estimate)), float(max(high, estimate))]


def metric_draws(name: str, terms: Terms, point: Tally, bare: Tally, drawn: Tally) -> Floats:
    """Draws of one metric. With many classes, the pull of all their priors is taken out again.

    Each class needs its half rows to get an honest spread. Their pull on a macro average adds
    up, though, while its spread shrinks; so the draws move back until one class's share is left.
    """
    values: Floats = drawn.metric(name, terms)
    estimate = point.metric(name, terms)
    if point.binary or not np.isfinite(estimate) or (name == "gmean" and estimate == 0):
        return values
    pull = np.nanmean(values) - estimate
    # A ratio of small counts is biased; the draws without a prior show by how much.
    bias = np.nanmean(bare.metric(name, terms)) - estimate
    share = 1 / np.count_nonzero(point.support)
    moved: Floats = estimate + share * pull + _WIDER * (values - estimate - pull)
    # Every other draw is corrected for it, since the bias is itself only an estimate.
    moved[::2] -= 2 * bias
    return moved


class Uncertainty:
    """One measurement with its draws."""

    def __init__(self, measurement: Measurement, classes: int, draws: int = DEFAULT_DRAWS) -> None:
        self.point = Tally.of(measurement, classes)
        self._arguments = measurement, classes, draws

    @cached_property
    def _both(self) -> tuple[Tally, Tally]:
        return draw_measurement(*self._arguments, np.random.default_rng(SEED))

    @property
    def drawn(self) -> Tally:
        return self._both[1]

    def metric(self, name: str, terms: Terms) -> Interval | None:
        estimate = self.point.metric(name, terms)
        if not np.isfinite(estimate):
            return None
        draws = metric_draws(name, terms, self.point, *self._both)
        return interval(draws, estimate, metric_range(name))

    def metrics(
        self, terms: Terms, names: Iterable[Metric] = COUNT_METRICS
    ) -> dict[Metric, Interval | None]:
        return {name: self.metric(name, terms) for name in names}

    def floor(self, floor: str, terms: Terms, focus: int) -> Interval | None:
        if floor == "min_precision" and not self.point.binary:
            return self.metric("precision", terms)
        return interval(
            self.drawn.floor_value(floor, terms, focus), self.point.floor_value(floor, terms, focus)
        )
