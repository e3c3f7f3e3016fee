"""Noticing that rows share their luck, where no clusters were named."""

import numpy as np
from numpy.typing import NDArray

from evallog.basics.tails import poisson_at_most
from evallog.datasets.predictions import Codes, Mask, Predictions
from evallog.entries.events import Dependence

_BEYOND_CHANCE = 4.0
# Lag-one correlations. Rows that are merely grouped by site or by month stay well under them.
_LABELS_IN_RUNS = 0.3
_MISTAKES_IN_RUNS = 0.1


def find_dependence(rows: Predictions, focus: int) -> Dependence | None:
    """The rows have their classes predicted."""
    if rows.clusters is not None or rows.counts is not None:
        return None
    return _by_ids(rows, focus) or _by_order(rows, focus)


def _by_ids(rows: Predictions, focus: int) -> Dependence | None:
    for column, hashes in rows.recurring.items():
        codes = np.unique(hashes, return_inverse=True)[1]
        size = len(rows) / (codes.max() + 1)
        # Part of a combined id always recurs, be it the machine or the hour, so it must matter too.
        marks = (rows.labels == focus, rows.labels != rows.predicted)
        if (
            size >= 1.1
            and codes.max()
            and (rows.ids is None or any(_bunched(m, codes) for m in marks))
        ):
            return Dependence(column, round(float(size), 1))
    return None


def _bunched(marked: Mask, codes: NDArray[np.intp]) -> bool:
    """Whether the marks' variance between ids is twice that of independent rows, beyond chance."""
    residuals = marked - marked.mean()
    between, within = (np.bincount(codes, residuals) ** 2).sum(), (residuals**2).sum()
    units = min(codes.max() + 1, marked.sum())
    return bool(units >= 10 and between > within * max(2, 1 + _BEYOND_CHANCE * (2 / units) ** 0.5))


def _by_order(rows: Predictions, focus: int) -> Dependence | None:
    assert rows.predicted is not None
    order = slice(None) if rows.positions is None else np.argsort(rows.positions, kind="stable")
    labels = rows.labels[order]
    same_label, positive = labels[1:] == labels[:-1], labels == focus
    if np.count_nonzero(~same_label) < len(rows.classes) or _lag_one(positive) < _LABELS_IN_RUNS:
        return None
    if rows.folds and _sorted_in_each(labels, rows.folds.codes[order], len(rows.classes)):
        return None
    if rows.row_scores is not None:
        steps = np.sign(np.diff(rows.row_scores[order]))[same_label]
        if abs(steps.sum()) > 0.9 * np.count_nonzero(steps):
            # Sorted by score, at least within each class.
            return None
    wrong = labels != rows.predicted[order]
    # Within a class: one with more mistakes would put them in runs wherever labels are.
    for own in (positive, labels == np.bincount(labels[~positive]).argmax()):
        if _lag_one(wrong[own]) >= _MISTAKES_IN_RUNS:
            stretches = np.count_nonzero(positive[1:] & ~positive[:-1]) + int(positive[0])
            return Dependence(None, round(float(positive.sum() / stretches), 1))
    return None


def _sorted_in_each(labels: Codes, folds: Codes, classes: int) -> bool:
    """Out-of-fold rows of a table that was sorted by label are sorted within each fold."""
    order = np.argsort(folds, kind="stable")
    labels, folds = labels[order], folds[order]
    changes = (labels[1:] != labels[:-1]) & (folds[1:] == folds[:-1])
    return bool(np.bincount(folds[1:], changes).max() < classes)


def _lag_one(marked: Mask) -> float:
    """The correlation of neighbours, or 0 where chance explains it."""
    rare = marked if marked.mean() <= 0.5 else ~marked
    count, pairs = int(rare.sum()), int(np.count_nonzero(rare[1:] & rare[:-1]))
    expected = count * (count - 1) / max(len(rare), 1)
    if pairs < 3 or poisson_at_most(pairs - 1, expected) < 1 - 1e-3:
        return 0.0
    return float((pairs - expected) / (count - expected))
