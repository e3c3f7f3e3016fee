"""Counts the incidents caught, the alarms and the false alarms at any threshold.

Lowering the threshold joins neighbouring alerts into one alarm. Every such join happens at a known
score, so each count is a sum of binary searches in sorted scores, and no row is visited twice:

- An incident is caught from its highest score down.
- An alarm begins at a score that is above both its neighbours, and two alarms merge at a score that
  is below both.
- The alarms that are not false are the stretches of alerting positive rows, less the alerting
  stretches of negative rows that bridge two incidents.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from evallog.basics.terms import Terms
from evallog.datasets.predictions import Floats, Predictions
from evallog.datasets.scores import distinct
from evallog.datasets.series import Stretches, Timeline
from evallog.metrics.cells import Value
from evallog.metrics.curves import Curve
from evallog.metrics.incident_cells import IncidentCells, IncidentSums
from evallog.metrics.incident_draws import effective_blocks, recall_effect
from evallog.metrics.incidents import Blocks


class _Steps(NamedTuple):
    """The scores at which the counts of incidents and alarms change."""

    # Each incident's highest score.
    peaks: Floats
    # The lower score of each two positive rows that are neighbours.
    positive_pairs: Floats
    # The lowest score from the last row of one incident to the first row of the next.
    bridges: Floats
    # The scores at which an alarm begins, and those at which two alarms merge.
    crests: Floats
    dips: Floats


def _over_stretches(extreme: np.ufunc, scores: Floats, stretches: Stretches) -> Floats:
    """Return the highest or lowest score in each stretch, as `extreme` is maximum or minimum."""
    if not len(stretches.starts):
        return np.empty(0)
    # One further item lets a stretch end at the last row.
    edges = np.column_stack(stretches).ravel()
    found: Floats = extreme.reduceat(np.append(scores, 0.0), edges)[::2]
    return found


def _steps(timeline: Timeline, scores: Floats) -> _Steps:
    """Find the thresholds at which one model's counts of caught incidents and alarms change.

    `scores` is in the order of the set's rows, not in time order.
    """
    ordered, joined = scores[timeline.order], timeline.continues[1:]
    paired = np.flatnonzero(timeline.positive[1:] & timeline.positive[:-1] & joined)
    starts, ends = timeline.incidents
    series = np.searchsorted(timeline.series.starts, starts, "right")
    same_series = series[1:] == series[:-1]
    between = Stretches(ends[:-1][same_series] - 1, starts[1:][same_series] + 1)
    # Of two neighbours with equal scores, the earlier row counts as the lower.
    rising = ordered[:-1] <= ordered[1:]
    under_next, under_previous = (
        np.append(rising & joined, False),
        np.append(False, ~rising & joined),
    )
    return _Steps(
        _over_stretches(np.maximum, ordered, timeline.incidents),
        np.minimum(ordered[paired], ordered[paired + 1]),
        _over_stretches(np.minimum, ordered, between),
        ordered[~under_next & ~under_previous],
        ordered[under_next & under_previous],
    )


class IncidentCurve(Curve):
    """The scores of timed rows, arranged to count caught incidents and alarms at any threshold.

    For a repeated cross-validation, the counts are averages over the repeats. `by_rows` holds the
    same scores, arranged to count single rows.
    """

    def __init__(self, split: Predictions, by_rows: Curve) -> None:
        self.positives, self.negatives, self.by_rows = by_rows.positives, by_rows.negatives, by_rows
        self.timeline = Timeline(split)
        outputs = split.repeats.values() or [split]
        by_repeat = [_steps(self.timeline, one.scores) for one in outputs if one.scores is not None]
        self._repeats, self._first_peaks = len(by_repeat), by_repeat[0].peaks
        self._changes = _Steps(*(np.sort(np.concatenate(s)) for s in zip(*by_repeat, strict=True)))
        self._seconds = float(self.timeline.seconds.sum())

    @cached_property
    def scores(self) -> Floats:
        """Return the scores of all rows, in ascending order."""
        return self.by_rows.scores

    @cached_property
    def positive_scores(self) -> Floats:
        """Return the different scores at which one more incident is caught."""
        return distinct(self._changes.peaks)

    @property
    def corners(self) -> Floats:
        """Return the scores worth trying as a threshold when incidents, not rows, are counted.

        They are the scores of positive rows, the scores at which two alarms merge, and the highest
        score. Any other score only starts or lengthens an alarm on a negative row, which improves
        nothing.
        """
        return distinct(np.sort(np.append(self.by_rows.corners, self._changes.dips), kind="stable"))

    def at(self, thresholds: Value) -> IncidentCells:
        """Return the counts by incidents at a threshold, or at each of an array of thresholds."""

        def above(ascending: Floats) -> Value:
            return (len(ascending) - np.searchsorted(ascending, thresholds)) / self._repeats

        steps, alerted_negatives = self._changes, self.negatives.above(thresholds)
        alarms = above(steps.crests) - above(steps.dips)
        in_incidents = above(self.positives.scores) - above(steps.positive_pairs)
        same_everywhere = np.ones(np.shape(thresholds))[()]
        return IncidentCells.of(
            IncidentSums(
                rows=len(self.timeline) * same_everywhere,
                negatives=self.negatives.total * same_everywhere,
                seconds=self._seconds * same_everywhere,
                incidents=len(self.timeline.incidents.starts) * same_everywhere,
                caught=above(steps.peaks),
                alarms=alarms,
                false_alarms=np.maximum(alarms - in_incidents + above(steps.bridges), 0),
                alerted_negatives=alerted_negatives,
            )
        )

    def independent_incidents(self, recall: float | None) -> int:
        """Return how many independent incidents would measure recall as precisely as this set's.

        The result is lower where incidents in one time series tend to be caught or missed together.
        That is measured at the threshold that just gives `recall`. If `recall` is None, all
        incidents count.
        """
        starts = self.timeline.incidents.starts
        if recall is None or not len(starts):
            return len(starts)
        blocks, peaks = Blocks(self.timeline), self._first_peaks
        caught = peaks >= np.quantile(peaks, 1 - recall, method="lower")
        incidents = blocks.count(starts)
        effect = recall_effect(blocks.count(starts[caught]), incidents)
        # At worst, each block tells as much as a single incident.
        return max(int(len(starts) / effect), int(effective_blocks(incidents)), 1)

    def plateau(self, score: float) -> float:
        """Return how far a threshold can fall from a given score before the results change.

        More alerts within an incident that is already caught change nothing, so the threshold can
        fall to the score of the next negative row, or of the next incident to be caught.
        """
        lower = []
        for ascending in (self.negatives.scores, self._changes.peaks):
            if place := int(np.searchsorted(ascending, score)):
                lower.append(float(ascending[place - 1]))
        return score - max(lower, default=float(self.scores[0]))


def curve_in_unit(split: Predictions, by_rows: Curve, terms: Terms) -> Curve:
    """Return a split's scores, arranged to count rows or incidents as the plan asks.

    `by_rows` gives the confusion matrix of rows at any threshold. It is returned unchanged unless
    the plan counts incidents.
    """
    return IncidentCurve(split, by_rows) if terms.by_incident else by_rows
