"""Notices rows that are not independent of each other, where the user named no clusters.

Intervals take rows as independent. Two things contradict that: an id that recurs, such as a
patient's, and labels and mistakes that come in stretches, as in a time series.
"""

import numpy as np
from numpy.typing import NDArray

from evallog.basics.tails import poisson_at_most
from evallog.datasets.ordering import order_of_positions
from evallog.datasets.predictions import Codes, Mask, Predictions
from evallog.entries.events import Dependence

# All of these are judgements. `benchmarks/dependence.py` measures how often they flag independent
# rows, and how often they miss dependent ones.
# An id recurs if it has this many rows on average.
_ROWS_PER_ID = 1.1
# The variance between ids must rest on this many ids, be this many times that of independent
# rows, and exceed it by this many standard errors.
_FEWEST_IDS, _VARIANCE_RATIO, _STANDARD_ERRORS = 10, 2, 4.0
# Correlations between neighbouring rows. Rows that are merely grouped by site or by month stay
# well under them.
_LABELS_IN_STRETCHES, _MISTAKES_IN_STRETCHES = 0.3, 0.1
# Such a correlation must rest on this many pairs of neighbours, and be this unlikely by chance.
_FEWEST_PAIRS, _CHANCE = 3, 1e-3
# Rows are sorted by score if steps in one direction outnumber the others by this share of all.
_SORTED_SHARE = 0.9


def find_dependence(rows: Predictions, focus: int) -> Dependence | None:
    """Return a sign that rows depend on each other, or None if there is none.

    The rows must have predicted classes. `focus` is the position of the positive or rarest class.
    """
    if rows.clusters is not None or rows.counts is not None:
        return None
    return _by_ids(rows, focus) or _by_order(rows, focus)


def _by_ids(rows: Predictions, focus: int) -> Dependence | None:
    """Return the id column whose values recur, with the mean number of rows for each value."""
    for column, hashes in rows.recurring.items():
        codes = np.unique(hashes, return_inverse=True)[1]
        size = len(rows) / (codes.max() + 1)
        if size < _ROWS_PER_ID or not codes.max():
            continue
        # Each part of a combined id recurs, be it the machine or the hour. A part counts only if
        # the positives or the mistakes bunch by it.
        marks = (rows.labels == focus, rows.labels != rows.predicted)
        if rows.ids is None or any(_bunched(marked, codes) for marked in marks):
            return Dependence(column, round(float(size), 1))
    return None


def _bunched(marked: Mask, codes: NDArray[np.intp]) -> bool:
    """Return whether flagged rows are concentrated under a few ids far more than chance explains.

    `marked` has a flag for each row, and `codes` has a number for each row's id.
    """
    residuals = marked - marked.mean()
    between, within = (np.bincount(codes, residuals) ** 2).sum(), (residuals**2).sum()
    ids = min(codes.max() + 1, marked.sum())
    if ids < _FEWEST_IDS:
        return False
    return bool(between > within * max(_VARIANCE_RATIO, 1 + _STANDARD_ERRORS * (2 / ids) ** 0.5))


def _by_order(rows: Predictions, focus: int) -> Dependence | None:
    """Return the mean length of a stretch of positives, if labels and mistakes come in stretches.

    Rows that were merely sorted by label or by score do not count.
    """
    assert rows.predicted is not None
    order = slice(None) if rows.positions is None else order_of_positions(rows.positions)
    labels = rows.labels[order]
    same_label, positive = labels[1:] == labels[:-1], labels == focus
    if np.count_nonzero(~same_label) < len(rows.classes):
        return None
    if _neighbour_correlation(positive) < _LABELS_IN_STRETCHES:
        return None
    if rows.folds and _sorted_in_each_fold(labels, rows.folds.codes[order], len(rows.classes)):
        return None
    if rows.row_scores is not None:
        steps = np.sign(np.diff(rows.row_scores[order]))[same_label]
        if abs(steps.sum()) > _SORTED_SHARE * np.count_nonzero(steps):
            return None
    wrong = labels != rows.predicted[order]
    # Mistakes are examined within a class. Otherwise a class with more mistakes would put them in
    # stretches wherever the labels are in stretches.
    for in_class in (positive, labels == np.bincount(labels[~positive]).argmax()):
        if _neighbour_correlation(wrong[in_class]) >= _MISTAKES_IN_STRETCHES:
            stretches = np.count_nonzero(positive[1:] & ~positive[:-1]) + int(positive[0])
            return Dependence(None, round(float(positive.sum() / stretches), 1))
    return None


def _sorted_in_each_fold(labels: Codes, folds: Codes, classes: int) -> bool:
    """Return whether each fold's rows are sorted by label, as when the whole table was sorted."""
    order = np.argsort(folds, kind="stable")
    labels, folds = labels[order], folds[order]
    changes = (labels[1:] != labels[:-1]) & (folds[1:] == folds[:-1])
    return bool(np.bincount(folds[1:], changes).max() < classes)


def _neighbour_correlation(marked: Mask) -> float:
    """Return the correlation between each row's true-or-false flag and the flag of the next row.

    Return 0 if flagged rows follow each other no more often than chance explains.
    """
    rare = marked if marked.mean() <= 0.5 else ~marked
    count, pairs = int(rare.sum()), int(np.count_nonzero(rare[1:] & rare[:-1]))
    expected = count * (count - 1) / max(len(rare), 1)
    if pairs < _FEWEST_PAIRS or poisson_at_most(pairs - 1, expected) < 1 - _CHANCE:
        return 0.0
    return float((pairs - expected) / (count - expected))
