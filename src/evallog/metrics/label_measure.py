"""Measures multi-label rows at each label's threshold, with the spread of the averages."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import Terms
from evallog.datasets.labels import LabelPredictions
from evallog.entries.events import Decision, Measurement
from evallog.metrics.label_spread import average_spread
from evallog.metrics.measure import decided, joined, measure_decided


def measure_at(rows: LabelPredictions, decision: Decision, terms: Terms) -> Measurement:
    """Return the measurement of multi-label rows at the thresholds of a decision.

    A label that was assessed on none of the rows is left out.
    """
    by_label = {
        label: measure_decided(decided(part, own.cut, own.folds), terms.of_label(label))
        for label, own in decision.parts.items()
        if len(part := rows.part(label))
    }
    return joined_on(rows, by_label, decision, terms)


def joined_on(
    rows: LabelPredictions,
    by_label: Mapping[str, Measurement],
    decision: Decision,
    terms: Terms,
) -> Measurement:
    """Join the labels' measurements on some rows into one, whose averages have intervals."""
    measured = LabelPredictions({label: rows.by_label[label] for label in by_label})
    alerts: dict[str, list[NDArray[np.int16]]] = {}
    for label in by_label:
        own = decision.parts[label]
        repeats = decided(rows.by_label[label], own.cut, own.folds)
        alerts[label] = [repeat.decide(None) for repeat in repeats]
    whole = joined(by_label, rows.shared.rows)
    return whole._replace(average_spread=average_spread(measured, alerts, terms))
