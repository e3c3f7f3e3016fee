"""95% intervals. They are seeded, so the same run always gets the same ones."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.random import Generator

from evallog.datasets.predictions import Floats
from evallog.entries.events import Measurement
from evallog.entries.terms import Metric, Terms
from evallog.metrics.cells import Value
from evallog.metrics.clusters import design_effect
from evallog.metrics.draws import DEFAULT_DRAWS, draw_measurement
from evallog.metrics.tally import COUNT_METRICS, Tally
from evallog.results.shapes import Interval

SEED = 20_260_101
# Small classes understate their own spread, and among many classes no prior makes up for it.
_WIDER = 1.1
# For the training rows that the folds of a cross-validation share.
FOLD_WIDENING = 1.2


def metric_range(metric: str) -> tuple[float, float]:
    return {"mcc": (-1.0, 1.0), "expected_cost": (0.0, np.inf)}.get(metric, (0.0, 1.0))


def interval(
    draws: Floats, estimate: Value, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Interval | None:
    """The middle 95% of the draws, stretched to hold the estimate."""
    ordered = draws[np.isfinite(draws)]
    ordered.sort()
    if estimate is None or not math.isfinite(estimate) or not len(ordered):
        return None
    tail = int(0.025 * len(ordered))
    low, high = (min(max(ordered[at], bounds[0]), bounds[1]) for at in (tail, -1 - tail))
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


def inflated(measurement: Measurement, effects: float | Sequence[float]) -> Measurement:
    """As independent rows that tell as much, given one design effect or one for each true class."""
    folds = FOLD_WIDENING**2 if measurement.out_of_fold else 1
    if folds == 1 and effects == 1:
        return measurement
    cells = []
    for cell in measurement.cells:
        effect = effects[cell.true] if isinstance(effects, Sequence) else effects
        squares = cell.squared_weight
        cells.append(cell._replace(squared_weight=squares * folds * effect) if squares else cell)
    return Measurement(measurement.rows, cells)


def by_class_effects(measurement: Measurement) -> Measurement:
    """Right for each class's recall, and for what follows from the recalls alone."""
    return inflated(measurement, measurement.spread.recall_effects if measurement.spread else 1)


class Uncertainty:
    """One measurement with its draws, which allow for its weights, clusters and folds."""

    def __init__(
        self,
        measurement: Measurement,
        classes: int,
        draws: int = DEFAULT_DRAWS,
        rng: Generator | None = None,
    ) -> None:
        self.point = Tally.of(measurement, classes)
        self._measurement, self._sizes, self._rng = measurement, (classes, draws), rng

    def _draw(self, measurement: Measurement) -> tuple[Tally, Tally]:
        return draw_measurement(measurement, *self._sizes, self._rng or np.random.default_rng(SEED))

    @cached_property
    def _both(self) -> tuple[Tally, Tally]:
        return self._draw(by_class_effects(self._measurement))

    @cached_property
    def _row_by_row(self) -> Tally:
        return self._draw(self._measurement)[0]

    @property
    def drawn(self) -> Tally:
        return self._both[1]

    def effect(self, name: str, terms: Terms) -> float:
        """The design effect of a metric."""
        spread = self._measurement.spread
        if spread is None:
            return 1.0
        if self.point.binary and name in ("recall", "specificity"):
            return spread.recall_effects[name == "recall"]
        error, freedom = spread.errors[name]
        values = self._row_by_row.metric(name, terms)
        variance = values[np.isfinite(values)].var() if np.isfinite(values).any() else 0.0
        return float(
            design_effect(
                error**2 / variance if error and variance > 1e-24 else np.nan, spread.size, freedom
            )
        )

    def draws(self, name: str, terms: Terms) -> Floats:
        clustered = self._measurement.spread is not None
        both = (
            self._draw(inflated(self._measurement, self.effect(name, terms)))
            if clustered
            else self._both
        )
        return metric_draws(name, terms, self.point, *both)

    def metric(self, name: str, terms: Terms) -> Interval | None:
        estimate = self.point.metric(name, terms)
        if not np.isfinite(estimate):
            return None
        return interval(self.draws(name, terms), estimate, metric_range(name))

    def metrics(
        self, terms: Terms, names: Iterable[Metric] = COUNT_METRICS
    ) -> dict[Metric, Interval | None]:
        return {name: self.metric(name, terms) for name in names}

    def floor(self, floor: str, terms: Terms, focus: int) -> Interval | None:
        as_measured = floor == "min_precision" and terms.deploy_prevalence is None
        if as_measured or (floor in ("min_precision", "min_specificity") and not self.point.binary):
            return self.metric(floor.removeprefix("min_"), terms)
        return interval(
            self.drawn.floor_value(floor, terms, focus), self.point.floor_value(floor, terms, focus)
        )
