"""Works out the confusion matrix, average precision and ROC AUC of a split and its groups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics.terms import ABSTAINED, Terms
from evallog.basics.values import defined, mean, plain
from evallog.datasets.predictions import Categories, Predictions
from evallog.entries.events import Cell, Fold, Measurement
from evallog.metrics.clusters import cluster_spread, tally_clusters
from evallog.metrics.curves import Curve
from evallog.metrics.incidents import count_incidents, has_incidents, pooled_incidents
from evallog.metrics.money import measure_costs, pooled_costs, row_costs
from evallog.metrics.sampling import sampled_by_score


def measure(
    split: Predictions,
    threshold: float | None,
    curve: Curve | None = None,
    terms: Terms | None = None,
) -> Measurement:
    """Return the rows' confusion matrix at a threshold, with average precision and ROC AUC.

    The last two need scores. If the plan's terms give each row its own cost, the result also sums
    those costs.
    """
    # There is one more place than there are classes, for rows that got no answer.
    size = len(split.classes) + 1
    predicted = split.decide(threshold)
    places = split.labels.astype(np.int32) * size + predicted - ABSTAINED
    if size * size <= max(len(split), 10_000):
        used = np.arange(size * size)
    else:
        used, places = np.unique(places, return_inverse=True)
    weights = np.bincount(places, split.mass, len(used))
    squares = weights if split.weights is None else np.bincount(places, split.squares, len(used))
    cells = [
        Cell(true, answer + ABSTAINED, plain(float(weights[at])), plain(float(squares[at])))
        for at in np.flatnonzero(weights)
        for true, answer in [divmod(int(used[at]), size)]
    ]
    areas = _score_metrics(split, curve)
    measurement = Measurement(
        split.rows, cells, *areas, costs=measure_costs(split, predicted, terms)
    )
    if split.weights is None or not sampled_by_score(split):
        return measurement
    heaviest = float(split.weights[predicted == 1].max(initial=0)) if split.binary else 0
    return measurement._replace(sampled=True, heaviest_alert=heaviest or None)


def _score_metrics(split: Predictions, curve: Curve | None) -> tuple[float | None, float | None]:
    """Return average precision and ROC AUC, which are macro averages for many classes."""
    if split.class_scores is not None:
        present = np.flatnonzero(np.bincount(split.labels, split.mass))
        curves = (
            Curve(split.labels == code, split.class_scores[:, code], split.mass) for code in present
        )
        both = [(of_class.average_precision(), of_class.roc_auc()) for of_class in curves]
    elif split.scores is not None:
        curve = curve or Curve.of(split)
        both = [(curve.average_precision(), curve.roc_auc())]
    else:
        both = []
    precision, area = np.mean(both, axis=0) if both else (None, None)
    return defined(precision), defined(area)


def pooled(parts: Sequence[Measurement], over: int = 1) -> Measurement:
    """Add up several confusion matrices and divide the sums by `over`.

    Their average precision and ROC AUC are averaged.
    """
    if labels := sorted({label for part in parts for label in part.by_label or ()}):
        by_label = {
            label: pooled([own[label] for own in _by_label(parts) if label in own], over)
            for label in labels
        }
        return joined(by_label, plain(sum(part.rows for part in parts) / over))
    sums: dict[tuple[int, int], Any] = defaultdict(float)
    for true, predicted, *both in chain.from_iterable(part.cells for part in parts):
        sums[true, predicted] += np.array(both, float)
    cells = [Cell(*place, *plain((sums[place] / over).tolist())) for place in sorted(sums)]
    areas = zip(*((part.average_precision, part.roc_auc) for part in parts), strict=True)
    precision, area = map(mean, areas)
    rows = plain(sum(part.rows for part in parts) / over)
    return Measurement(
        rows,
        cells,
        precision,
        area,
        sampled=any(part.sampled for part in parts),
        heaviest_alert=max(part.heaviest_alert or 0 for part in parts) or None,
        costs=pooled_costs([part.costs for part in parts], over),
        incidents=pooled_incidents([part.incidents for part in parts], over),
    )


def _by_label(parts: Sequence[Measurement]) -> Iterator[dict[str, Measurement]]:
    return (part.by_label for part in parts if part.by_label)


def joined(by_label: Mapping[str, Measurement], rows: float) -> Measurement:
    """Return the measurement of so many multi-label rows, given each label's own measurement."""
    parts = list(by_label.values())
    precisions = [part.average_precision for part in parts if part.average_precision is not None]
    areas = [part.roc_auc for part in parts if part.roc_auc is not None]
    return pooled(parts)._replace(
        rows=rows,
        average_precision=mean(precisions) if precisions else None,
        roc_auc=mean(areas) if areas else None,
        out_of_fold=any(part.out_of_fold for part in parts),
        by_label=dict(by_label),
    )


def decided(
    rows: Predictions, threshold: float | None, folds: Sequence[Fold] | None
) -> list[Predictions]:
    """Apply thresholds to the rows' scores, and return the rows with their predicted classes.

    The list has one item for each repeat of a cross-validation, whose rows use their own fold's
    threshold. Without cross-validation it has a single item, decided at `threshold`.
    """
    if not rows.repeats:
        return [replace(rows, predicted=rows.decide(threshold))]
    by_fold = {(fold.repeat, fold.name): fold.threshold for fold in folds or ()}
    repeats = []
    for name, outputs in rows.repeats.items():
        assert outputs.folds
        # A label of a multi-label run has no threshold for a fold in which it was not assessed.
        thresholds = np.array([by_fold.get((name, fold)) for fold in outputs.folds.values], float)
        predicted = outputs.decide(thresholds[outputs.folds.codes])
        repeats.append(rows.with_outputs(replace(outputs, predicted=predicted)))
    return repeats


def measure_decided(
    repeats: Sequence[Predictions], terms: Terms, curve: Curve | None = None
) -> Measurement:
    """Return the confusion matrix and related results of rows that have predicted classes.

    The repeats of a cross-validation are averaged. If the rows have clusters, the result also says
    how much the metrics vary between clusters.
    """
    rows, size = repeats[0], len(repeats[0].classes)
    parts = [measure(repeat, None, curve, terms) for repeat in repeats]
    whole = parts[0] if len(parts) == 1 else pooled(parts, len(parts))
    if has_incidents(rows):
        whole = whole._replace(incidents=count_incidents(repeats, is_unit=terms.by_incident))
    # Counts by incidents hold their own spread between series.
    if not terms.by_incident and rows.cluster_codes is not None and whole.cells:
        decisions = [repeat.predicted for repeat in repeats]
        by_cluster = tally_clusters(
            rows.cluster_codes, rows.labels, decisions, rows.mass, size, row_costs(rows, terms)
        )
        whole = whole._replace(spread=cluster_spread(by_cluster, whole, terms))
    return whole._replace(out_of_fold=rows.folds is not None)


def rows_by_value(column: Categories) -> Iterator[tuple[str, NDArray[np.intp]]]:
    """Yield each value that occurs in a column, with the positions of the rows that have it."""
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
    """Measure each group of rows separately. The result is keyed by column and then by value."""
    bare = [replace(rows, groups={}, ids=None, positions=None, recurring={}) for rows in repeats]
    if not terms.by_incident:
        # A group may then hold parts of series, whose incidents would mean nothing.
        bare = [replace(rows, times=None, time_ranks=None) for rows in bare]
    return {
        column: {
            value: measure_decided([repeat.take(rows) for repeat in bare], terms)
            for value, rows in rows_by_value(group)
        }
        for column, group in repeats[0].groups.items()
    }
