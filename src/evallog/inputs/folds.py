"""Turns out-of-fold predictions into one set of rows, with the outputs and folds of each repeat."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.datasets.predictions import Categories, Mask, Predictions
from evallog.errors import InputError
from evallog.inputs.columns import cells, ids
from evallog.inputs.columns.roles import Columns
from evallog.inputs.options import FileOptions


def _values(columns: Columns, role: str, options: FileOptions) -> Categories:
    """Return each row's fold or repeat. Without such a column, all rows have the same value."""
    column = columns.one(role)
    if column is None:
        return Categories(("0",), np.zeros(len(columns), np.int16))
    return cells.categories(column, options.missing, limits.GROUP_VALUES, f"{role}s")


def first_repeat(columns: Columns, options: FileOptions) -> Columns:
    """Return only the rows of the first repeat of a cross-validation."""
    if columns.one("repeat") is None:
        return columns
    codes = _values(columns, "repeat", options).codes
    return columns.take(np.flatnonzero(codes == codes[0]))


def in_any_repeat(marked: Mask, columns: Columns, options: FileOptions) -> Mask:
    """Extend a mask of rows to drop, so that a row marked in one repeat is marked in all."""
    if id_columns := list(columns.all("id").values()):
        keys = ids.hash_ids(id_columns)[0]
    else:
        repeats, keys = _values(columns, "repeat", options), np.zeros(len(marked), np.uint64)
        for code in range(len(repeats.values)):
            in_repeat = repeats.codes == code
            keys[in_repeat] = np.arange(in_repeat.sum())
        if "" in repeats.values:
            # A line that lacks its repeat cannot be matched to the lines of other repeats.
            return marked
    return np.isin(keys, keys[marked])


def by_repeat(split: Predictions, columns: Columns, options: FileOptions) -> Predictions:
    """Return the rows once, with each repeat's outputs. Raise an error if the repeats differ."""
    found = {role: _values(columns, role, options) for role in ("fold", "repeat")}
    for role, (names, codes) in found.items():
        if "" in names and (column := columns.one(role)):
            cells.reject_missing(column, codes == names.index(""), role)
    repeats = found["repeat"]
    if len(repeats.values) > 1 and split.counts is not None:
        raise InputError(
            f"Rows that are counted ({option('count_col')}) cannot be matched between the repeats "
            "of a cross-validation. Give one line for each row, or only one repeat."
        )
    parts = {}
    for code, name in enumerate(repeats.values):
        rows: NDArray[Any] = np.flatnonzero(repeats.codes == code)
        rows = rows if split.ids is None else rows[np.argsort(split.ids[rows])]
        used, codes = np.unique(found["fold"].codes[rows], return_inverse=True)
        folds = Categories(tuple(found["fold"].values[at] for at in used), codes.astype(np.int16))
        if len(used) < 2:
            where = f"repeat {quoted(name)} of " if len(repeats.values) > 1 else ""
            raise InputError(
                f"There is only one fold, {quoted(folds.values[0])}, in {where}{columns.source}. "
                "Cross-validation needs two or more; for one validation set, leave out "
                f"{option('fold_col')}."
            )
        parts[name] = replace(split.take(rows), folds=folds)
    (first_name, first), *others = parts.items()
    for name, other in others:
        if difference := _difference(first, other):
            rule = "Every repeat must score the same rows."
            if first.ids is None:
                rule += f" If their order differs, name their ids with {option('id_col')}."
            raise InputError(
                f"In {columns.source}, the repeats {quoted(first_name)} and {quoted(name)} have "
                f"other {difference}. {rule}"
            )
    return replace(first, repeats={name: part.outputs for name, part in parts.items()})


def _difference(first: Predictions, second: Predictions) -> str | None:
    """Name the first thing in which the rows of two repeats differ, or return None."""
    if len(first) != len(second):
        return f"numbers of rows, {len(first):,} and {len(second):,}"
    shared: dict[str, Any] = {
        name: (getattr(first, name), getattr(second, name))
        for name in ("ids", "labels", "weights", "clusters", "times")
    }
    for name, group in first.groups.items():
        shared[f"values of {quoted(name)}"] = group.codes, second.groups[name].codes
    for name, amounts in first.amounts.items():
        shared[f"values of {quoted(name)}"] = amounts, second.amounts[name]
    return next((name for name, pair in shared.items() if not np.array_equal(*pair)), None)
