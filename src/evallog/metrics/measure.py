"""From rows to a measurement, for the whole split and for each group."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics.values import defined, mean, plain
from evallog.datasets.predictions import Categories, Predictions
from evallog.entries.events import Cell, Fold, Measurement
from evallog.entries.terms import ABSTAINED, Terms
from evallog.metrics.clusters import cluster_spread, tally_clusters
from evallog.metrics.curves import Curve


def measure(split: Predictions, threshold: float | None, curve: Curve | None = None) -> Measurement:
    # One more place than there are classes, for no answer.
    size = len(split.classes) + 1
    places = split.labels.astype(np.int32) * size + split.decide(threshold) - ABSTAINED
    if size * size <= max(len(split), 10_000):
        used = np.arange(size * size)
    else:
        used, places = np.unique(places, return_inverse=True)
    weights = np.bincount(places, split.mass, len(used))
    squares = weights if split.weights is None else np.bincount(places, split.squares, len(used))
    cells = [
        Cell(true, said + ABSTAINED, plain(float(weights[at])), plain(float(squares[at])))
        for at in np.flatnonzero(weights)
        for true, said in [divmod(int(used[at]), size)]
    ]
    return Measurement(split.rows, cells, *_score_metrics(split, curve))


def _score_metrics(split: Predictions, curve: Curve | None) -> tuple[float | None, float | None]:
    if split.class_scores is not None:
        present = np.flatnonzero(np.bincount(split.labels, split.mass))
        curves = (
            Curve(split.labels == code, split.class_scores[:, code], split.mass) for code in present
        )
        both = [(each.average_precision(), each.roc_auc()) for each in curves]
    elif split.scores is not None:
        curve = curve or Curve.of(split)
        both = [(curve.average_precision(), curve.roc_auc())]
    else:
        both = []
    precision, area = np.mean(both, axis=0) if both else (None, None)
    return defined(precision), defined(area)


def pooled(parts: Sequence[Measurement], over: int = 1) -> Measurement:
    """The sum of their cells, divided by `over`, and the mean of their areas."""
    sums: dict[tuple[int, int], Any] = defaultdict(float)
    for true, predicted, *both in chain.from_iterable(each.cells for each in parts):
        sums[true, predicted] += np.array(both, float)
    cells = [Cell(*place, *plain((sums[place] / over).tolist())) for place in sorted(sums)]
    areas = zip(*((each.average_precision, each.roc_auc) for each in parts), strict=True)
    precision, area = map(mean, areas)
    return Measurement(plain(sum(each.rows for each in parts) / over), cells, precision, area)


def decided(
    rows: Predictions, threshold: float | None, folds: Sequence[Fold] | None
) -> list[Predictions]:
    """With classes predicted. Out-of-fold rows come once a repeat, at their folds' thresholds."""
    if not rows.repeats:
        return [replace(rows, predicted=rows.decide(threshold))]
    by_fold = {(fold.repeat, fold.name): fold.threshold for fold in folds or ()}
    repeats = []
    for name, outputs in rows.repeats.items():
        assert outputs.folds
        own = np.array([by_fold[name, fold] for fold in outputs.folds.values], float)
        predicted = outputs.decide(own[outputs.folds.codes])
        repeats.append(rows.with_outputs(replace(outputs, predicted=predicted)))
    return repeats


def measure_decided(
    repeats: Sequence[Predictions], terms: Terms, curve: Curve | None = None
) -> Measurement:
    """Of rows whose classes are predicted: one set, or the repeats of a cross-validation."""
    rows, size = repeats[0], len(repeats[0].classes)
    parts = [measure(each, None, curve) for each in repeats]
    whole = parts[0] if len(parts) == 1 else pooled(parts, len(parts))
    if rows.cluster_codes is not None and whole.cells:
        decisions = [each.predicted for each in repeats]
        by_cluster = tally_clusters(rows.cluster_codes, rows.labels, decisions, rows.mass, size)
        whole = whole._replace(spread=cluster_spread(by_cluster, whole, terms))
    return whole._replace(out_of_fold=rows.folds is not None)


def rows_by_value(column: Categories) -> Iterator[tuple[str, NDArray[np.intp]]]:
    order = np.argsort(column.codes, kind="stable")
    ends = np.cumsum(np.bincount(column.codes, minlength=len(column.values)))
    return (
        (v, rows)
        for v, rows in zip(column.values, np.split(order, ends[:-1]), strict=True)
        if len(rows)
    )


def measure_groups(
    repeats: Sequence[Predictions], terms: Terms
) -> dict[str, dict[str, Measurement]]:
    bare = [replace(each, groups={}, ids=None, positions=None, recurring={}) for each in repeats]
    return {
        column: {
            value: measure_decided([each.take(rows) for each in bare], terms)
            for value, rows in rows_by_value(group)
        }
        for column, group in repeats[0].groups.items()
    }
