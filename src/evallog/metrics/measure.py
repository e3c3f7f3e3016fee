"""From rows to a measurement, for the whole split and for each group."""

from dataclasses import replace

import numpy as np

from evallog.datasets.predictions import Predictions
from evallog.events import Measurement
from evallog.metrics.curves import Curve
from evallog.values import defined, plain


def measure(split: Predictions, threshold: float | None, curve: Curve | None = None) -> Measurement:
    size = len(split.classes)
    places = split.labels.astype(np.int32) * size + split.decide(threshold)
    if size * size <= max(len(split), 10_000):
        used = np.arange(size * size)
    else:
        used, places = np.unique(places, return_inverse=True)
    weights = np.bincount(places, split.mass, len(used))
    squares = weights if split.weights is None else np.bincount(places, split.squares, len(used))
    cells = [
        [*divmod(int(used[at]), size), plain(float(weights[at])), plain(float(squares[at]))]
        for at in np.flatnonzero(weights)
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


def measure_groups(
    split: Predictions, threshold: float | None
) -> dict[str, dict[str, Measurement]]:
    bare = replace(split, groups={}, ids=None)
    measured = {}
    for column, group in split.groups.items():
        order = np.argsort(group.codes, kind="stable")
        ends = np.cumsum(np.bincount(group.codes, minlength=len(group.values)))
        measured[column] = {
            value: measure(bare.take(rows), threshold)
            for value, rows in zip(group.values, np.split(order, ends[:-1]), strict=True)
            if len(rows)
        }
    return measured
