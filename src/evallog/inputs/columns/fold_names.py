"""Splits fold names that also name the repeat, such as caret's `Fold1.Rep2`, into two columns."""

import re
from dataclasses import replace

import pyarrow.compute as pc

from evallog.basics import limits
from evallog.datasets.arrays import text_array
from evallog.inputs.table import Column, is_text

_FOLD = r"(?P<fold>fold[ _.-]?\d+)"
_REPEAT = r"(?P<repeat>rep(?:eat|etition)?[ _.-]?\d+)"
_COMBINED = [
    re.compile(rf"\s*{first}[\W_]*{second}\s*", re.I)
    for first, second in ((_FOLD, _REPEAT), (_REPEAT, _FOLD))
]


def fold_and_repeat(column: Column) -> tuple[Column, Column] | None:
    """Return a column of folds and a column of repeats, or None unless the names hold both.

    A cell of another form, such as the empty cell of a test row, stays as it is in both columns.
    """
    if not is_text(column.data):
        return None
    names = pc.unique(column.data)
    if len(names) > limits.GROUP_VALUES**2:
        return None
    pairs = [_parts(name or "") for name in names.to_pylist()]
    if len({repeat for fold, repeat in pairs if fold != repeat}) < 2:
        return None
    codes = pc.index_in(column.data, names)
    folds, repeats = (pc.take(text_array(list(part)), codes) for part in zip(*pairs, strict=True))
    return replace(column, data=folds), replace(column, data=repeats)


def _parts(name: str) -> tuple[str, str]:
    for pattern in _COMBINED:
        if found := pattern.fullmatch(name):
            return found["fold"], found["repeat"]
    return name, name
