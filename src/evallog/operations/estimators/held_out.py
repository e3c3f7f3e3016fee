"""Any splitter's splits, as the folds and repeats of a cross-validation."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.wording import counted
from evallog.errors import InputError

Positions = NDArray[np.intp]


class HeldOut(NamedTuple):
    repeat: int
    fold: int
    train: Positions
    test: Positions


def arrange(splits: Iterable[Any], rows: int) -> tuple[list[HeldOut], list[str]]:
    """Within a repeat no row is held out twice. The notes say what was left out to that end."""
    folds: list[HeldOut] = []
    covered = [np.zeros(rows, bool)]
    for number, split in enumerate(splits, 1):
        train, test = _checked(split, rows, number)
        again = covered[-1][test].any()
        if again:
            covered.append(np.zeros(rows, bool))
        covered[-1][test] = True
        fold = 0 if again or not folds else folds[-1].fold + 1
        if max(fold, len(covered) - 1) >= limits.GROUP_VALUES:
            raise limits.exceeded(
                f"cv is over the limit of {limits.GROUP_VALUES:,} folds, or as many repeats."
            )
        folds.append(HeldOut(len(covered) - 1, fold, train, test))
    if not folds:
        raise InputError("cv gave no splits. A generator of splits can be used only once.")
    notes = []
    whole = sum(each.fold == 1 for each in folds) == len(covered)
    if len(covered) > 1 and not (whole and all((each == covered[0]).all() for each in covered)):
        folds = _first_times(folds, rows)
        notes.append(
            "cv holds some rows out more often than others, so each row counts once, with the "
            "first score that it got. RepeatedStratifiedKFold would use every score."
        )
    if never := rows - int(np.any(covered, axis=0).sum()):
        notes.append(
            f"cv never holds out {never:,} of {counted(rows, 'row')}; those are not scored."
        )
    if len(folds) == 1:
        notes.append("With one split, this is a validation run and no cross-validation.")
    return folds, notes


def _checked(split: Any, rows: int, number: int) -> tuple[Positions, Positions]:
    everything = np.arange(rows)
    try:
        train, test = (everything[np.asarray(part)] for part in split)
    except (IndexError, TypeError, ValueError):
        train = test = everything[:0]
    if train.ndim != 1 or test.ndim != 1 or not len(train) or not len(test):
        raise InputError(
            f"Split {number} of cv is not a pair (train, test) of positions among the {rows:,} "
            "rows of X, with some rows in each."
        )
    held = np.zeros(rows, bool)
    held[test] = True
    if shared := int(held[train].sum()):
        raise InputError(
            f"Split {number} of cv trains on {counted(shared, 'row')} that it also holds out, so "
            "its scores would not be out-of-fold."
        )
    return train, np.flatnonzero(held)


def _first_times(folds: list[HeldOut], rows: int) -> list[HeldOut]:
    kept: list[HeldOut] = []
    seen = np.zeros(rows, bool)
    for each in folds:
        if len(fresh := each.test[~seen[each.test]]):
            kept.append(HeldOut(0, len(kept), each.train, fresh))
            seen[fresh] = True
    return kept
