"""Reads the cells that say whether a row has a label, however they spell yes and no."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow.compute as pc

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted
from evallog.datasets.predictions import Codes
from evallog.errors import InputError
from evallog.inputs.columns import cells
from evallog.inputs.columns.classes import Labels
from evallog.inputs.multilabel.pairing import label_score_form
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.table import Column

# The code of a cell that is empty: the label was not assessed, or the model gave no decision.
EMPTY = -1
_MEANING = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# Judgements: a column of scores shows more values than marks have spellings, in its first rows.
_FIRST_ROWS = 2_000
_MOST_SPELLINGS = 20


def _meaning(value: str) -> str:
    return _MEANING.get(value.casefold(), value)


def are_marks(sample: Iterable[str]) -> bool:
    """Return whether some cells hold nothing but usual spellings of yes and no, or -1."""
    found = {_meaning(cells.canonical_label(cell)) for cell in set(sample)}
    return bool(found) and found <= {"0", "1", "-1"}


def read(column: Column, missing: Collection[str]) -> Labels:
    """Return a column's values, with every usual spelling of yes and no turned into 1 and 0."""
    labels = Labels(column, cells.categories(column, missing, limits.CLASSES, "classes"))
    return labels.renamed([_meaning(value) for value in labels.values])


def classes_of(true: Sequence[Labels], options: FileOptions, purpose: Purpose) -> tuple[str, ...]:
    """Return the two values (absent, present) that the columns of all labels are written in."""
    if purpose.classes:
        return tuple(purpose.classes)
    named = purpose.positive if options.positive is None else options.positive
    positive = _meaning(cells.canonical_label(named)) or "1"
    others = sorted({value for labels in true for value in labels.values} - {"", positive})
    if "0" in others or not others:
        return "1" if positive == "0" else "0", positive
    if named is None:
        return "-1" if "-1" in others else "0", positive
    return max(
        others, key=lambda value: sum(labels.rows_of(value).sum() for labels in true)
    ), positive


def coded(labels: Labels, classes: Sequence[str]) -> Codes:
    """Return 1 for each row that has the label, 0 for each that does not, and else EMPTY."""
    code_of = {classes[0]: 0, classes[1]: 1, "": EMPTY}
    if strays := [value for value in labels.values if value not in code_of]:
        raise InputError(
            f"A label is {listed(map(quoted, classes))}, or empty where it was not assessed, but "
            f"there is also {labels.describe(strays[0])}. If that means not assessed, pass "
            f"{option('missing', strays[0])}. If two other words mean no and yes, name the one "
            f"for yes with {option('positive')}. If the column is no label, give "
            f"{label_score_form()} for each label."
        )
    codes: Codes = np.array([code_of[value] for value in labels.values], np.int16)
    return codes.take(labels.found.codes)


def decisions(column: Column, classes: Sequence[str], missing: Collection[str]) -> Codes | None:
    """Return a model's outputs coded like labels, or None if they are not all yes or no."""
    for rows in (column.data[:_FIRST_ROWS], column.data):
        if len(pc.unique(rows)) > _MOST_SPELLINGS:
            return None
    found = read(column, missing)
    return coded(found, classes) if set(found.values) <= {"", *classes} else None
