"""Predicted classes that are written in other terms than the labels, or are no answer."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.wording import counted, flag, listed, quoted
from evallog.datasets.arrays import to_arrow
from evallog.datasets.predictions import Mask
from evallog.entries.terms import ABSTAINED
from evallog.errors import InputError
from evallog.inputs.columns import cells, numbers
from evallog.inputs.columns.classes import Labels, class_of
from evallog.inputs.columns.roles import Columns
from evallog.inputs.options import FileOptions

ANY_OTHER = "*"


def require_answers(columns: Columns, options: FileOptions) -> None:
    for name in ("map_class", "abstain"):
        if getattr(options, name) and columns.one("prediction") is None:
            raise InputError(
                f"{flag(name)} applies to predicted classes, but {columns.source} is read by its "
                "scores. Name the predicted classes with --prediction-col."
            )


def _answers(
    columns: Columns, options: FileOptions, known: Collection[str]
) -> tuple[Labels, Labels]:
    """As they are written, and as they are meant. An empty answer is the value ""."""
    column = columns.by_role["prediction", None]
    silent = {cells.canonical_label(each) for each in options.abstain}
    meant = {
        cells.canonical_label(k): cells.canonical_label(v) for k, v in options.map_class.items()
    }
    tokens = [
        each for each in options.missing if cells.canonical_label(each) not in {*silent, *meant}
    ]
    most = 2**15 - 1 if ANY_OTHER in silent else limits.CLASSES
    written = Labels(column, cells.categories(column, tokens, most, "classes", texts=not silent))
    names: list[str | None] = [meant.get(class_of(each, meant), each) for each in written.values]
    if not silent:
        return written, written.renamed(names)
    true = set(known)
    if label := columns.one("label"):
        true |= set(cells.categories(label, options.missing, limits.CLASSES, "classes").values) - {
            ""
        }
    if both := sorted(silent & true):
        raise InputError(
            f"--abstain {quoted(both[0])} is also a label in {columns.source}, so it is an answer."
        )
    if ANY_OTHER in silent and not true:
        raise InputError("Without labels nothing says what is an answer. Name each for --abstain.")
    for at, (value, name) in enumerate(zip(written.values, names, strict=True)):
        if {value, name} & silent or (
            ANY_OTHER in silent and class_of(str(name), true) not in true
        ):
            names[at] = None
    return written, written.renamed(names)


def lacking(columns: Columns, options: FileOptions, known: Collection[str]) -> Mask:
    """An abstention is not missing."""
    return _answers(columns, options, known)[1].rows_of("")


def with_lowest_scores(columns: Columns, options: FileOptions, known: Collection[str]) -> Columns:
    """A row without an answer may have no score either. It then ranks last."""
    score = columns.one("score")
    if not options.abstain or score is None:
        return columns
    scores, absent = numbers.with_gaps(score, options.missing, "score")
    filling = absent & (_answers(columns, options, known)[1].found.codes == ABSTAINED)
    if not filling.any() or absent.all():
        return columns
    last = scores[~absent].max() if options.lower_is_positive else scores[~absent].min()
    filled = to_arrow(np.where(filling, last, np.where(absent, np.nan, scores)))
    score = replace(score, data=pa.chunked_array([filled]))
    return replace(columns, by_role=columns.by_role | {("score", None): score})


def read_answers(columns: Columns, options: FileOptions, known: Collection[str]) -> Labels:
    written, meant = _answers(columns, options, known)
    if (empty := meant.rows_of("")).any():
        raise InputError(
            f"{meant.column.at(int(empty.argmax()))}: the predicted class is empty or missing "
            f"({counted(int(empty.sum()), 'such row')}). If the model gave no answer, pass "
            "--abstain ''."
        )
    if (silent := meant.found.codes == ABSTAINED).any():
        words = listed(
            (quoted(written.values[at]) for at in np.unique(written.found.codes[silent])), 5
        )
        if ANY_OTHER in options.abstain and not meant.values:
            raise InputError(
                f"No answer in {columns.source} ({words}) is among the labels. Say which label "
                "each means with --map-class THEIRS=OURS."
            )
        columns.notes.append(
            f"No answer in {counted(int(silent.sum()), 'row')} of {columns.source} ({words}). With "
            "two classes that is no alert, and with more a wrong answer."
        )
    return meant
