"""Draws plausible true counts of incidents and alarms, from which their intervals follow.

Counts are first taken as Poisson, with Jeffreys' prior. Incidents and false alarms bunch by series,
though, so the jackknife leaves out one block at a time, and the counts are drawn as if there were
as many times fewer as that design effect says. See docs/incidents.md.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from evallog.basics.terms import Terms
from evallog.datasets.predictions import Floats
from evallog.entries.incidents import IncidentCounts
from evallog.metrics.cells import Value, ratio
from evallog.metrics.clusters import (
    MORE_THAN_ONE_CLUSTER,
    SKEW_WIDENING,
    freedom_of,
    influences,
    widening,
)
from evallog.metrics.incident_cells import IncidentCells, IncidentSums

# Jeffreys' prior: half an incident caught, half missed, and half a false alarm.
PRIOR_COUNT = 0.5
# False alarms are far more skewed between series than Student's t allows for: a few series raise
# most of them. The factor on their standard error was chosen on `benchmarks/incidents.py`.
_ALARM_WIDENING = 1.25
# The weight, in blocks, of the belief that a block's incidents are all caught or all missed. This
# and the factor for the skew of the other figures are those for clusters of rows.
_PRIOR_BLOCKS = 0.15


def effective_blocks(by_block: Floats) -> float:
    """Return how many blocks with equal counts would tell as much as these blocks (Kish)."""
    return float(np.nan_to_num(ratio(by_block.sum() ** 2, (by_block**2).sum())))


def _cautious(measured: float, worst: float, freedom: float, skew: float = SKEW_WIDENING) -> float:
    """Return a design effect that allows for having been measured on few blocks.

    An interval then is the wider of two: the jackknife's, by Student's t, and that of independent
    counts. `worst` is the effect if all in a block go alike; it stands in where `measured` is NaN.
    """
    if not np.isfinite(measured):
        return max(worst, 1.0)
    shrunk = (freedom * measured + _PRIOR_BLOCKS * max(worst, measured)) / (freedom + _PRIOR_BLOCKS)
    return max(float(shrunk * (skew * widening(freedom)) ** 2), 1.0)


def recall_effect(caught: Floats, incidents: Floats) -> float:
    """Return how many incidents tell as much of recall as one independent incident would.

    Both arrays have a count for each block.
    """
    total, blocks = incidents.sum(), effective_blocks(incidents)
    if not total:
        return 1.0
    recall = caught.sum() / total
    influence = influences(ratio(caught.sum() - caught, total - incidents))
    measurable = 0 < recall < 1 and blocks > MORE_THAN_ONE_CLUSTER
    measured = (influence**2).sum() * total / (recall * (1 - recall)) if measurable else np.nan
    return _cautious(measured, total / blocks, freedom_of(influence, blocks))


class IncidentDraws:
    """Plausible true values of one run's figures by incidents.

    `fold_effect` is the factor by which cross-validation raises every variance.
    """

    def __init__(
        self, counts: IncidentCounts, draws: int, rng: Generator, fold_effect: float = 1.0
    ) -> None:
        self.blocks, self.total = IncidentSums.by_block(counts), IncidentSums.total(counts)
        self._draws, self._seed, self._fold_effect = draws, rng.integers(2**62), fold_effect

    @cached_property
    def left_out(self) -> IncidentCells:
        """Return the confusion matrix with each block left out in turn."""
        return IncidentCells.of(self.blocks.without_each())

    @cached_property
    def cells(self) -> IncidentCells:
        """Return draws that suit recall, specificity, and the alarms or false alarms a day."""
        blocks = self.blocks
        return self._draw(
            recall_effect(blocks.caught, blocks.incidents),
            self._count_effect(blocks.false_alarms, blocks.rows),
        )

    def metric(self, name: str, terms: Terms) -> Floats:
        """Return plausible true values of a metric."""
        if name not in ("fbeta", "f1", "precision"):
            by_rate: Floats = self.cells.metric(name, terms)
            return by_rate
        influence = influences(self.left_out.metric(name, terms))
        variance = np.nanvar(self._draw(1.0, 1.0).metric(name, terms)) / self._fold_effect
        measured = (influence**2).sum() / variance if influence.any() and variance else np.nan
        incidents = self.blocks.incidents
        # Where no incident is known, the false alarms are spread over all blocks.
        blocks = effective_blocks(incidents) or len(incidents)
        size = max(self.total.incidents / blocks, 1)
        effect = _cautious(measured, size, freedom_of(influence, blocks))
        values: Floats = self._draw(effect, effect).metric(name, terms)
        return values

    def _count_effect(self, counts: Floats, exposure: Floats) -> float:
        """Return how many times more a count varies between blocks than a Poisson count would."""
        total = counts.sum()
        influence = influences(ratio(total - counts, exposure.sum() - exposure)) * exposure.sum()
        measured = (influence**2).sum() / total if total else np.nan
        freedom = freedom_of(influence, effective_blocks(exposure))
        return _cautious(measured, 1.0, freedom, _ALARM_WIDENING)

    def _draw(self, incident_effect: float, alarm_effect: float) -> IncidentCells:
        """Draw all counts, given the design effects of the incidents and of the false alarms."""
        rng, total, blocks = np.random.default_rng(self._seed), self.total, self.blocks

        def count(seen: Value, effect: float) -> Floats:
            scale = effect * self._fold_effect
            drawn: Floats = scale * rng.standard_gamma(seen / scale + PRIOR_COUNT, self._draws)
            return drawn

        caught = count(total.caught, incident_effect)
        missed = count(total.incidents - total.caught, incident_effect)
        alerted = count(total.alerted_negatives, self._row_effect)
        quiet = count(total.negatives - total.alerted_negatives, self._row_effect)
        return IncidentCells.of(
            total._replace(
                incidents=caught + missed,
                caught=caught,
                false_alarms=count(total.false_alarms, alarm_effect),
                alarms=count(total.alarms, self._count_effect(blocks.alarms, blocks.rows)),
                alerted_negatives=total.negatives * alerted / (alerted + quiet),
            )
        )

    @cached_property
    def _row_effect(self) -> float:
        """Return the design effect of the share of negative rows that have an alert."""
        blocks, total = self.blocks, self.total
        rarer = blocks.alerted_negatives
        if 2 * total.alerted_negatives > total.negatives:
            rarer = blocks.negatives - rarer
        return self._count_effect(rarer, blocks.negatives) if total.negatives else 1.0
