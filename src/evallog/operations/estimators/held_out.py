"""Arranges any splitter's splits as the folds and repeats of a cross-validation."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.wording import counted
from evallog.errors import InputError

Positions = NDArray[np.intp]


class HeldOut(NamedTuple):
    """One fold of one repeat: the positions in X of the rows to train on and the rows to score."""

    repeat: int
    fold: int
    train: Positions
    test: Positions


def arrange(splits: Iterable[Any], rows: int) -> tuple[list[HeldOut], list[str]]:
    """Return the splits as numbered folds, with notes for the user on any rows that are left out.

    No row is held out twice within a repeat, so a split that holds one out again begins a new
    repeat. If the repeats then cover different rows, each row keeps only its first score.
    """
    folds: list[HeldOut] = []
    held_out_by_repeat = [np.zeros(rows, bool)]
    for number, split in enumerate(splits, 1):
        train, test = _checked(split, rows, number)
        begins_repeat = held_out_by_repeat[-1][test].any()
        if begins_repeat:
            held_out_by_repeat.append(np.zeros(rows, bool))
        held_out_by_repeat[-1][test] = True
        repeat = len(held_out_by_repeat) - 1
        fold = 0 if begins_repeat or not folds else folds[-1].fold + 1
        if max(fold, repeat) >= limits.GROUP_VALUES:
            raise limits.exceeded(
                f"cv is over the limit of {limits.GROUP_VALUES:,} folds, or as many repeats. Use "
                "fewer, such as cv=10."
            )
        folds.append(HeldOut(repeat, fold, train, test))
    if not folds:
        raise InputError(
            "cv gave no splits. A generator of splits can be used only once, so pass the splitter "
            "itself or a list."
        )
    notes = []
    if len(held_out_by_repeat) > 1 and not _are_whole_repeats(folds, held_out_by_repeat):
        folds = _with_each_row_once(folds, rows)
        notes.append(
            "cv holds some rows out more often than others, so each row counts once, with the "
            "first score that it got. RepeatedStratifiedKFold would use every score."
        )
    if never := rows - int(np.any(held_out_by_repeat, axis=0).sum()):
        notes.append(
            f"cv never holds out {never:,} of {counted(rows, 'row')}; those are not scored."
        )
    if len(folds) == 1:
        notes.append("cv has only one split, so this is a validation run, not a cross-validation.")
    return folds, notes


def _are_whole_repeats(folds: list[HeldOut], held_out_by_repeat: list[NDArray[np.bool_]]) -> bool:
    """Return whether every repeat has at least two folds, and all hold out the same rows."""
    second_folds = sum(fold.fold == 1 for fold in folds)
    same_rows = all((held_out == held_out_by_repeat[0]).all() for held_out in held_out_by_repeat)
    return second_folds == len(held_out_by_repeat) and same_rows


def _checked(split: Any, rows: int, number: int) -> tuple[Positions, Positions]:
    """Return a split's training and held-out positions, or raise an error if they share a row."""
    everything = np.arange(rows)
    try:
        train, test = (everything[np.asarray(part)] for part in split)
    except (IndexError, TypeError, ValueError):
        train = test = everything[:0]
    if train.ndim != 1 or test.ndim != 1 or not len(train) or not len(test):
        raise InputError(
            f"Split {number} of cv is not a pair (train, test) of positions among the {rows:,} "
            "rows of X, with some rows in each. Positions count from 0, as in `iloc`."
        )
    held_out = np.zeros(rows, bool)
    held_out[test] = True
    if shared := int(held_out[train].sum()):
        raise InputError(
            f"Split {number} of cv trains on {counted(shared, 'row')} that it also holds out, so "
            "its scores would not be out-of-fold. Take those rows out of its training set."
        )
    return train, np.flatnonzero(held_out)


def _with_each_row_once(folds: list[HeldOut], rows: int) -> list[HeldOut]:
    """Return the folds as one repeat, in which a row is held out only the first time."""
    kept: list[HeldOut] = []
    seen = np.zeros(rows, bool)
    for fold in folds:
        if len(fresh := fold.test[~seen[fold.test]]):
            kept.append(HeldOut(0, len(kept), fold.train, fresh))
            seen[fresh] = True
    return kept
