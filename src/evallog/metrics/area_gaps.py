"""Gives the paired difference between two models' average precision and ROC AUC on the same rows.

The variance of a difference is the sum of the squared differences of the rows' influences, or of
the clusters'. For ROC AUC on independent rows, that is the test of DeLong and others (1988).
"""

import math
from typing import NamedTuple

import numpy as np

from evallog.basics.tails import Z
from evallog.basics.terms import Metric
from evallog.datasets.predictions import Floats, Predictions
from evallog.metrics.areas import Areas
from evallog.metrics.clusters import MORE_THAN_ONE_CLUSTER, SKEW_WIDENING, freedom_of, widening
from evallog.metrics.curves import Curve
from evallog.metrics.intervals import FOLD_WIDENING
from evallog.metrics.tally import SCORE_METRICS
from evallog.results.shapes import Estimate


class _AreasByRow(NamedTuple):
    """Average precision and ROC AUC, and how far a unit of each row's weight moves each area."""

    values: Floats
    influences: Floats


def area_differences(first: Predictions, second: Predictions) -> dict[Metric, Estimate] | None:
    """Return the second model's average precision and ROC AUC minus the first model's.

    Each difference has a 95% interval. Both models must have scored the same rows, in the same
    order and with the same weights. Return None if a model has no scores, or the rows have one
    class.
    """
    before, after = _areas_by_row(first), _areas_by_row(second)
    if before is None or after is None:
        return None
    # Where only one run names clusters, or one names larger clusters, those hold for both.
    rows = min(first, second, key=_cluster_count)
    folds = FOLD_WIDENING if first.folds or second.folds else 1.0
    found: dict[Metric, Estimate] = {}
    changes = (after.values - before.values).tolist(), after.influences - before.influences
    for name, value, influence in zip(SCORE_METRICS, *changes, strict=True):
        reach = folds * _reach(rows, influence, name)
        ends = [max(value - reach, -1.0), min(value + reach, 1.0)]
        found[name] = Estimate(value=value, interval=ends if math.isfinite(reach) else None)
    return found


def _cluster_count(rows: Predictions) -> float:
    return math.inf if rows.cluster_codes is None else int(rows.cluster_codes.max()) + 1


def _areas_by_row(rows: Predictions) -> _AreasByRow | None:
    """Return a model's average precision and ROC AUC, and how far each row moves them.

    The results are means over the classes, and over the repeats of a cross-validation. Return None
    if the model has no scores or the rows have only one class.
    """
    present = np.flatnonzero(np.bincount(rows.labels, rows.mass))
    if rows.row_scores is None or len(present) < 2:
        return None
    values, influences, parts = np.zeros(2), np.zeros((2, len(rows))), 0
    for repeat in rows.repeats.values() or [rows]:
        for code in [1] if repeat.class_scores is None else present:
            scores = repeat.scores if repeat.class_scores is None else repeat.class_scores[:, code]
            assert scores is not None
            positive = rows.labels == code
            areas = Areas(Curve(positive, scores, rows.mass))
            influences[:, positive] += areas.influence(True, scores[positive])
            influences[:, ~positive] += areas.influence(False, scores[~positive])
            values, parts = values + areas.values, parts + 1
    return _AreasByRow(values / parts, influences / parts)


def _reach(rows: Predictions, influence: Floats, name: Metric) -> float:
    """Return half the width of the 95% interval of two models' difference in a metric.

    Return NaN if some class has only one row or one cluster, so that no spread can be measured.
    """
    mass = np.ones(len(rows)) if rows.mass is None else rows.mass
    units = np.arange(len(rows)) if rows.cluster_codes is None else rows.cluster_codes
    by_unit = np.bincount(units, influence * mass)
    # Each unit's greatest share of any class, and the least effective number of units in a class.
    shares, effective = np.zeros(len(by_unit)), math.inf
    for code in np.flatnonzero(np.bincount(rows.labels, mass)):
        members = rows.labels == code
        of_class = np.bincount(units[members], mass[members], len(by_unit)) / mass[members].sum()
        shares, effective = np.maximum(shares, of_class), min(effective, 1 / (of_class @ of_class))
    if effective <= MORE_THAN_ONE_CLUSTER:
        return math.nan
    # A unit pulls the area towards itself, and so hides part of its own influence. For plain rows
    # this gives the n - 1 in DeLong's variance.
    left_out = by_unit / np.sqrt(1 - shares)
    reach = Z * math.sqrt(left_out @ left_out)
    if name == "roc_auc" and rows.cluster_codes is None and rows.weights is None:
        return reach
    reach *= float(widening(freedom_of(left_out, effective)))
    return reach if rows.cluster_codes is None else SKEW_WIDENING * reach
