"""Rows that share their luck: the jackknife over clusters, and the design effects that it gives.

A design effect is how many rows tell as much as one independent row. docs/methods.md has the
method, and `benchmarks/dependence.py` sets its constants.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.datasets.predictions import Floats, Rows
from evallog.entries.events import ClusterSpread, Measurement
from evallog.entries.terms import Terms
from evallog.metrics.cells import Value, ratio
from evallog.metrics.tally import COUNT_METRICS, Tally
from evallog.results.shapes import Clusters

_MOST_VALUES = 4_000_000
# The weight, in clusters, of the belief that a cluster's rows all go the same way.
_PRIOR_CLUSTERS = 0.15
# For the skew of what clusters add, which Student's t does not allow for.
SKEW_WIDENING = 1.1
# Student's t at 97.5%, which is nearly linear in 1/df between these points.
_FREEDOM = (np.inf, 30, 10, 5, 4, 3, 2.5, 2, 1.5, 1)
_T = (1.960, 2.042, 2.228, 2.571, 2.776, 3.182, 3.575, 4.303, 6.017, 12.706)


def widening(freedom: Value) -> Value:
    """For a standard error that rests on so few clusters."""
    return np.interp(1 / np.maximum(freedom, 1), 1 / np.array(_FREEDOM), _T) / _T[0]


def tally_clusters(
    codes: NDArray[Any], true: Any, decisions: Sequence[Any], mass: Floats | None, classes: int
) -> Tally:
    """A tally for each cluster, as a mean over the repeats of a cross-validation."""
    # Merged clusters are still independent of each other, and fit in memory with many classes.
    codes = codes % (_MOST_VALUES // classes) if codes.max() * classes > _MOST_VALUES else codes
    return Tally.mean([Tally.by_unit(codes, true, each, mass, classes) for each in decisions])


def effective_clusters(parts: Tally) -> Floats:
    """By class: how many equal clusters would tell as much as these unequal ones (Kish)."""
    effective: Floats = np.nan_to_num(ratio(parts.support.sum(0) ** 2, (parts.support**2).sum(0)))
    return effective


def without_each(parts: Tally) -> Tally:
    # A sum less its only term may miss 0 by a rounding error.
    rests = ((part.sum(0) - part, part.sum(0)) for part in parts.parts)
    return Tally(*(np.where(rest > 1e-12 * whole, rest, 0.0) for rest, whole in rests))


def influences(left_out: Floats) -> Floats:
    """From a value with each cluster left out. Their squares add up to its variance."""
    known = np.isfinite(left_out)
    if known.sum() < 2:
        return np.zeros(len(left_out))
    shrink = np.sqrt(1 - 1 / known.sum())
    return np.where(known, (left_out[known].mean() - left_out) * shrink, 0.0)


def freedom_of(influence: Floats, clusters: float) -> float:
    """The degrees of freedom. They are few where a few clusters make most of the variance."""
    squares = influence**2
    by_kurtosis = 3 * squares.sum() ** 2 / (squares**2).sum() if (squares**2).any() else np.inf
    return float(max(min(clusters - 1, by_kurtosis), 1))


def design_effect(measured: Value, size: Value, freedom: Value) -> Value:
    """From the one that was measured, which is undefined where all rows went the same way."""
    known = np.maximum(np.where(np.isfinite(measured), measured, size), 1)
    shrunk = (freedom * known + _PRIOR_CLUSTERS * np.maximum(size, known)) / (
        freedom + _PRIOR_CLUSTERS
    )
    return (1 + (shrunk - 1) * SKEW_WIDENING**2) * widening(freedom) ** 2


def rate_effects(hits: Value, base: Value, squares: Floats) -> Floats:
    """The design effect of a rate in each class. `squares` sums the rows' squared weights."""
    total, overall = base.sum(0), ratio(hits.sum(0), base.sum(0))
    changes = np.nan_to_num(ratio(hits - overall * base, total - base), posinf=0, neginf=0)
    clusters = np.nan_to_num(ratio(total**2, (base**2).sum(0)))
    variance = (changes**2).sum(0) * (1 - 1 / np.maximum(np.count_nonzero(base, axis=0), 1))
    measured = ratio(variance, ratio(overall * (1 - overall) * squares, total**2))
    freedom = np.array([freedom_of(*each) for each in zip(changes.T, clusters, strict=True)])
    size = np.maximum(np.nan_to_num(ratio((base**2).sum(0), squares)), 1)
    effects: Floats = design_effect(np.where(clusters > 1.001, measured, np.nan), size, freedom)
    return effects


def clusters_behind(parts: Tally) -> float:
    """The effective clusters of the positives. A macro average draws on those of every class."""
    effective = effective_clusters(parts)
    present = effective[effective > 0]
    if parts.binary:
        return float(effective[1] or effective[0])
    rows = parts.support.sum(1)
    return float(min(len(present) ** 2 / (1 / present).sum(), rows.sum() ** 2 / (rows**2).sum()))


def cluster_size(parts: Tally, whole: Measurement, classes: int) -> float:
    """The size of the cluster that a typical row of the positive, or rarest, class is in."""
    focus = 1 if parts.binary else Tally(*(part.sum(0) for part in parts.parts)).rarest
    own = Tally.of(whole, classes, squares=True)
    squares = own.support[1 if parts.binary else Tally.of(whole, classes).rarest]
    return float(max(np.nan_to_num(ratio((parts.support[:, focus] ** 2).sum(), squares)), 1))


def cluster_spread(parts: Tally, whole: Measurement, terms: Terms) -> ClusterSpread:
    classes = parts.hits.shape[1]
    rest, clusters = without_each(parts), clusters_behind(parts)
    errors = {}
    for name in COUNT_METRICS:
        influence = influences(rest.metric(name, terms))
        errors[str(name)] = [float(np.sqrt((influence**2).sum())), freedom_of(influence, clusters)]
    squares = Tally.of(whole, classes, squares=True)
    recall = rate_effects(parts.hits, parts.support, squares.support)
    precision = rate_effects(parts.hits, parts.predicted, squares.predicted)
    return ClusterSpread(
        errors, cluster_size(parts, whole, classes), recall.tolist(), precision.tolist()
    )


def describe_clusters(rows: Rows, decisions: Sequence[Any], focus: int) -> Clusters | None:
    codes, positive = rows.cluster_codes, rows.labels == focus
    if codes is None:
        return None
    mass = positive * (1.0 if rows.mass is None else rows.mass)
    support = np.bincount(codes, mass)
    caught = [np.count_nonzero(np.bincount(codes, mass * (each == focus))) for each in decisions]
    return Clusters(
        count=len(support),
        with_positives=int(np.count_nonzero(support)),
        effective=float(support.sum() ** 2 / (support**2).sum()),
        caught=float(np.mean(caught) / np.count_nonzero(support)),
    )
