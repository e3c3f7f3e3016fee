"""Measures how much less certain a metric is because rows in one cluster resemble each other.

The jackknife leaves out one cluster at a time, which gives each metric a standard error. The
*design effect* (Kish 1965) is that variance over the variance of independent rows: the number of
clustered rows that tell as much as one independent row. See docs/background/methods.md.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import Terms
from evallog.datasets.predictions import Floats, Rows
from evallog.entries.events import ClusterSpread, Measurement
from evallog.metrics.cells import Value, ratio
from evallog.metrics.tally import Tally, stored_metrics
from evallog.results.shapes import Clusters

# A judgement: the most numbers in one array, which is 32 MB.
_MOST_VALUES = 4_000_000
# An effective number of clusters up to this is a single cluster and a rounding error.
MORE_THAN_ONE_CLUSTER = 1.001
# The next two constants were chosen on `benchmarks/dependence.py`.
# The weight, in clusters, of the belief that a cluster's rows are all right or all wrong.
_PRIOR_CLUSTERS = 0.15
# Clusters' influences are skewed, which Student's t does not allow for.
SKEW_WIDENING = 1.1
# Student's t at 97.5%, which is nearly linear in 1/df between these points.
_FREEDOM = (np.inf, 30, 10, 5, 4, 3, 2.5, 2, 1.5, 1)
_T = (1.960, 2.042, 2.228, 2.571, 2.776, 3.182, 3.575, 4.303, 6.017, 12.706)


def widening(freedom: Value) -> Value:
    """Return how many times wider a 95% interval is by Student's t than by the normal curve.

    `freedom` is the number of degrees of freedom.
    """
    return np.interp(1 / np.maximum(freedom, 1), 1 / np.array(_FREEDOM), _T) / _T[0]


def tally_clusters(
    codes: NDArray[Any],
    true: Any,
    decisions: Sequence[Any],
    mass: Floats | None,
    classes: int,
    costs: Floats | None = None,
) -> Tally:
    """Return each cluster's hits, misses and false alarms, averaged over any repeats.

    `costs` holds each row's cost, under a plan with costs by row.
    """
    if costs is not None:
        weighted = costs if mass is None else costs * mass
        by_cost = tally_clusters(codes, true, decisions, weighted, classes)
        return replace(tally_clusters(codes, true, decisions, mass, classes), costs=by_cost)
    # Merged clusters are still independent of each other, and fit in memory with many classes.
    codes = codes % (_MOST_VALUES // classes) if codes.max() * classes > _MOST_VALUES else codes
    return Tally.mean(
        [Tally.by_unit(codes, true, predicted, mass, classes) for predicted in decisions]
    )


def effective_clusters(parts: Tally) -> Floats:
    """Return each class's effective number of clusters, by Kish's formula.

    That is how many equally large clusters would be as informative as the real, unequal clusters.
    """
    effective: Floats = np.nan_to_num(ratio(parts.support.sum(0) ** 2, (parts.support**2).sum(0)))
    return effective


def without_each(parts: Tally) -> Tally:
    """Return the total hits, misses and false alarms with each cluster left out in turn."""
    # A sum less its only term may miss 0 by a rounding error.
    rests = ((part.sum(0) - part, part.sum(0)) for part in parts.parts)
    kept = (np.where(rest > 1e-12 * whole, rest, 0.0) for rest, whole in rests)
    return Tally(*kept, costs=parts.costs and without_each(parts.costs))


def influences(left_out: Floats) -> Floats:
    """Return each cluster's influence on a metric, given the metric with each cluster left out.

    The squares of the influences add up to the jackknife's variance of the metric.
    """
    known = np.isfinite(left_out)
    if known.sum() < 2:
        return np.zeros(len(left_out))
    shrink = np.sqrt(1 - 1 / known.sum())
    return np.where(known, (left_out[known].mean() - left_out) * shrink, 0.0)


def freedom_of(influence: Floats, clusters: float) -> float:
    """Return the degrees of freedom of a variance that was estimated from clusters.

    That is the number of clusters less one, or fewer where a few clusters make up most of the
    variance (Satterthwaite 1946).
    """
    squares = influence**2
    by_kurtosis = 3 * squares.sum() ** 2 / (squares**2).sum() if (squares**2).any() else np.inf
    return float(max(min(clusters - 1, by_kurtosis), 1))


def design_effect(measured: Value, size: Value, freedom: Value) -> Value:
    """Return a cautious estimate of the factor by which clustering raises a metric's variance.

    `measured` is that factor (the design effect) as the data show it, and `size` is the size of a
    typical cluster, which is the worst case. `size` is used where `measured` is NaN, as when all
    rows were right or all wrong. The result is pulled a little towards `size`, and is raised to
    allow for skew and for few degrees of freedom.
    """
    known = np.maximum(np.where(np.isfinite(measured), measured, size), 1)
    shrunk = (freedom * known + _PRIOR_CLUSTERS * np.maximum(size, known)) / (
        freedom + _PRIOR_CLUSTERS
    )
    return (1 + (shrunk - 1) * SKEW_WIDENING**2) * widening(freedom) ** 2


def rate_effects(hits: Value, base: Value, squares: Floats) -> Floats:
    """Return, for each class, the factor by which clustering raises the variance of a rate.

    The rate is hits / base, such as a recall or a precision. `hits` and `base` have a row for each
    cluster. `squares` sums the rows' squared weights.
    """
    total, overall = base.sum(0), ratio(hits.sum(0), base.sum(0))
    changes = np.nan_to_num(ratio(hits - overall * base, total - base), posinf=0, neginf=0)
    clusters = np.nan_to_num(ratio(total**2, (base**2).sum(0)))
    variance = (changes**2).sum(0) * (1 - 1 / np.maximum(np.count_nonzero(base, axis=0), 1))
    measured = ratio(variance, ratio(overall * (1 - overall) * squares, total**2))
    freedom = np.array(
        [freedom_of(*of_class) for of_class in zip(changes.T, clusters, strict=True)]
    )
    size = np.maximum(np.nan_to_num(ratio((base**2).sum(0), squares)), 1)
    effects: Floats = design_effect(
        np.where(clusters > MORE_THAN_ONE_CLUSTER, measured, np.nan), size, freedom
    )
    return effects


def clusters_behind(parts: Tally) -> float:
    """Return how many equally large clusters would be as informative as a run's real clusters.

    With two classes only the clusters of the positive rows count. With many classes every class
    counts, because the metrics are averages over the classes.
    """
    effective = effective_clusters(parts)
    present = effective[effective > 0]
    if parts.binary:
        return float(effective[1] or effective[0])
    rows = parts.support.sum(1)
    return float(min(len(present) ** 2 / (1 / present).sum(), rows.sum() ** 2 / (rows**2).sum()))


def cluster_size(parts: Tally, whole: Measurement, classes: int) -> float:
    """Return how many positive rows there are in the cluster of a typical positive row.

    With many classes, the rarest class counts as positive.
    """
    focus = 1 if parts.binary else Tally(*(part.sum(0) for part in parts.parts)).rarest
    by_class = Tally.of(whole, classes, squares=True).support
    squares = by_class[1 if parts.binary else Tally.of(whole, classes).rarest]
    return float(max(np.nan_to_num(ratio((parts.support[:, focus] ** 2).sum(), squares)), 1))


def cluster_spread(parts: Tally, whole: Measurement, terms: Terms) -> ClusterSpread:
    """Measure how much a run's metrics vary between clusters, by leaving out each in turn.

    The result holds the standard errors and the factors by which clustering raises variances, so
    that intervals can be worked out later without the rows.
    """
    classes = parts.hits.shape[1]
    rest, clusters = without_each(parts), clusters_behind(parts)
    errors = {}
    for name in stored_metrics(terms):
        influence = influences(rest.metric(name, terms))
        errors[str(name)] = [float(np.sqrt((influence**2).sum())), freedom_of(influence, clusters)]
    squares = Tally.of(whole, classes, squares=True)
    recall = rate_effects(parts.hits, parts.support, squares.support)
    precision = rate_effects(parts.hits, parts.predicted, squares.predicted)
    return ClusterSpread(
        errors, cluster_size(parts, whole, classes), recall.tolist(), precision.tolist()
    )


def describe_clusters(rows: Rows, decisions: Sequence[Any], focus: int) -> Clusters | None:
    """Count the clusters, those with positives, and those where a positive was caught."""
    codes, positive = rows.cluster_codes, rows.labels == focus
    if codes is None:
        return None
    mass = positive * (1.0 if rows.mass is None else rows.mass)
    support = np.bincount(codes, mass)
    caught = [
        np.count_nonzero(np.bincount(codes, mass * (predicted == focus))) for predicted in decisions
    ]
    return Clusters(
        count=len(support),
        with_positives=int(np.count_nonzero(support)),
        effective=float(support.sum() ** 2 / (support**2).sum()),
        caught=float(np.mean(caught) / np.count_nonzero(support)),
    )
