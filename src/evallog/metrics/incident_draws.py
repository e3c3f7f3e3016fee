"""Draws plausible true counts of incidents and alarms, to give their confidence intervals.

Counts are taken as Poisson, with Jeffreys' prior. Incidents and false alarms bunch in some time
series, though, which makes the counts vary more. That extra variance is measured by leaving out one
part of the timeline at a time, and the draws are widened to match. See docs/background/methods.md.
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
# most of them. This factor on their error is a judgement, checked by `benchmarks/incidents.py`.
_ALARM_WIDENING = 1.25
# The weight, in blocks, of the belief that a block's incidents are all caught or all missed. This
# and the factor for the skew of the other figures are those for clusters of rows.
_PRIOR_BLOCKS = 0.15


def effective_blocks(by_block: Floats) -> float:
    """Return the effective number of parts of a timeline, given a count for each part.

    That is how many parts with equal counts would be as informative, by Kish's formula.
    """
    return float(np.nan_to_num(ratio(by_block.sum() ** 2, (by_block**2).sum())))


def _cautious(measured: float, worst: float, freedom: float, skew: float = SKEW_WIDENING) -> float:
    """Return a cautious estimate of the factor by which bunching raises a count's variance.

    `measured` is the factor as seen between parts of the timeline. It is raised to allow for skew
    and for few degrees of freedom, and is never left under 1. `worst` is the factor if everything
    in one part has the same outcome, and is used where `measured` is NaN.
    """
    if not np.isfinite(measured):
        return max(worst, 1.0)
    shrunk = (freedom * measured + _PRIOR_BLOCKS * max(worst, measured)) / (freedom + _PRIOR_BLOCKS)
    return max(float(shrunk * (skew * widening(freedom)) ** 2), 1.0)


def recall_effect(caught: Floats, incidents: Floats) -> float:
    """Return the factor by which the bunching of incidents raises the variance of recall.

    The factor is 1 for independent incidents. `caught` and `incidents` each have a count for every
    part of the timeline.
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
    """Random draws of one run's metrics by incidents, from which their intervals are taken.

    `fold_effect` is the factor by which cross-validation raises every variance.
    """

    def __init__(
        self, counts: IncidentCounts, draws: int, rng: Generator, fold_effect: float = 1.0
    ) -> None:
        self.blocks, self.total = IncidentSums.by_block(counts), IncidentSums.total(counts)
        self._draws, self._seed, self._fold_effect = draws, rng.integers(2**62), fold_effect

    @cached_property
    def left_out(self) -> IncidentCells:
        """Return the confusion matrix of incidents with each part of the timeline left
        out in turn.
        """
        return IncidentCells.of(self.blocks.without_each())

    @cached_property
    def cells(self) -> IncidentCells:
        """Return random draws of the confusion matrix of incidents, for confidence intervals.

        Their spread is right for recall, specificity, and the alarms or false alarms a day.
        Precision and F-beta need another spread, which `metric` gives.
        """
        blocks = self.blocks
        return self._draw(
            recall_effect(blocks.caught, blocks.incidents),
            self._count_effect(blocks.false_alarms, blocks.rows),
        )

    def metric(self, name: str, terms: Terms) -> Floats:
        """Return random draws of the named metric, counted by incidents, to give its interval."""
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
        """Return a count's variance between parts of the timeline, as a multiple of Poisson
        variance.

        The estimate is cautious, and at least 1.
        """
        total = counts.sum()
        influence = influences(ratio(total - counts, exposure.sum() - exposure)) * exposure.sum()
        measured = (influence**2).sum() / total if total else np.nan
        freedom = freedom_of(influence, effective_blocks(exposure))
        return _cautious(measured, 1.0, freedom, _ALARM_WIDENING)

    def _draw(self, incident_effect: float, alarm_effect: float) -> IncidentCells:
        """Draw plausible true counts of incidents and alarms from the observed counts.

        The two arguments multiply the variances of the counts of incidents and of false alarms.
        """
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
        """Return the factor by which bunching in time raises the variance of the false-alarm rate.

        That rate is the share of negative rows that have an alert.
        """
        blocks, total = self.blocks, self.total
        rarer = blocks.alerted_negatives
        if 2 * total.alerted_negatives > total.negatives:
            rarer = blocks.negatives - rarer
        return self._count_effect(rarer, blocks.negatives) if total.negatives else 1.0
