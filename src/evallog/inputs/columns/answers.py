"""Reads predicted classes, including those spelled unlike the labels and those that abstain."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.terms import ABSTAINED
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import to_arrow
from evallog.datasets.predictions import Mask
from evallog.errors import InputError
from evallog.inputs.columns import cells, numbers
from evallog.inputs.columns.classes import Labels, class_of, map_class_form
from evallog.inputs.columns.roles import Columns
from evallog.inputs.options import FileOptions

# As a value of the option `abstain`, this stands for every answer that is not one of the labels.
ANY_OTHER = "*"
# Free-text answers may be many. They are limited only by the 16-bit codes that number them.
_MOST_FREE_ANSWERS = 2**15 - 1
# A judgement: a note that quotes more answers than this is no longer read.
_SHOWN = 5


def require_answers(columns: Columns, options: FileOptions) -> None:
    """Raise an error if an option about predicted classes is given for a table without any."""
    for name in ("map_class", "abstain"):
        if getattr(options, name) and columns.one("prediction") is None:
            raise InputError(
                f"{option(name)} applies to predicted classes, but {columns.source} is read by its "
                f"scores. Name the predicted classes with {option('prediction_col')}."
            )


class _Answers(NamedTuple):
    """A column of predicted classes, both as the file spells them and as the user's options map
    them.

    In both forms, a row without a prediction has the value "".
    """

    written: Labels
    # After the options `map_class` and `abstain` have been applied.
    meant: Labels


def _true_classes(columns: Columns, options: FileOptions, known: Collection[str]) -> set[str]:
    """Return the classes among a table's labels, together with the `known` classes."""
    true = set(known)
    if label := columns.one("label"):
        labels = cells.categories(label, options.missing, limits.CLASSES, "classes")
        true |= set(labels.values) - {""}
    return true


def _answers(columns: Columns, options: FileOptions, known: Collection[str]) -> _Answers:
    """Return the predicted classes as the file has them, and as the user's options translate them.

    `known` holds classes that are known from elsewhere, such as those of an observed run.
    """
    column = columns.by_role["prediction", None]
    abstentions = set(map(cells.canonical_label, options.abstain))
    label_for = {
        cells.canonical_label(answer): cells.canonical_label(label)
        for answer, label in options.map_class.items()
    }
    explained = {*abstentions, *label_for}
    tokens = [token for token in options.missing if cells.canonical_label(token) not in explained]
    most = _MOST_FREE_ANSWERS if ANY_OTHER in abstentions else limits.CLASSES
    found = cells.categories(column, tokens, most, "classes", texts=not abstentions)
    written = Labels(column, found)
    names: list[str | None] = [
        label_for.get(class_of(answer, label_for), answer) for answer in written.values
    ]
    if not abstentions:
        return _Answers(written, written.renamed(names))
    true = _true_classes(columns, options, known)
    if both := sorted(abstentions & true):
        raise InputError(
            f"{quoted(both[0])} is also a label in {columns.source}, so predicting it is an "
            f"answer. Leave out {option('abstain', both[0])}."
        )
    if ANY_OTHER in abstentions and not true:
        raise InputError(
            f"{option('abstain', ANY_OTHER)} stands for every answer that is not a label, but "
            f"{columns.source} has no labels. Give each abstaining answer to {option('abstain')}."
        )
    for at, (value, name) in enumerate(zip(written.values, names, strict=True)):
        if {value, name} & abstentions or (
            ANY_OTHER in abstentions and class_of(str(name), true) not in true
        ):
            names[at] = None
    return _Answers(written, written.renamed(names))


def lacking(columns: Columns, options: FileOptions, known: Collection[str]) -> Mask:
    """Return the rows whose predicted class is missing. An abstention does not count as missing."""
    return _answers(columns, options, known).meant.rows_of("")


def with_lowest_scores(columns: Columns, options: FileOptions, known: Collection[str]) -> Columns:
    """Fill in the score of each row where the model gave neither a class nor a score.

    Such a row gets the column's score that is least likely to raise an alert.
    """
    score = columns.one("score")
    if not options.abstain or score is None:
        return columns
    scores, absent = numbers.with_gaps(score, options.missing, "score")
    filling = absent & (_answers(columns, options, known).meant.found.codes == ABSTAINED)
    if not filling.any() or absent.all():
        return columns
    last = scores[~absent].max() if options.lower_is_positive else scores[~absent].min()
    filled = to_arrow(np.where(filling, last, np.where(absent, np.nan, scores)))
    score = replace(score, data=pa.chunked_array([filled]))
    return replace(columns, by_role=columns.by_role | {("score", None): score})


def read_answers(columns: Columns, options: FileOptions, known: Collection[str]) -> Labels:
    """Return the predicted classes spelled as the true labels are, with a note on rows left
    unanswered.
    """
    written, meant = _answers(columns, options, known)
    if (empty := meant.rows_of("")).any():
        raise InputError(
            f"{meant.column.at(int(empty.argmax()))}: the predicted class is empty or missing "
            f"({counted(int(empty.sum()), 'such row')}). If the model gave no answer, pass "
            f"{option('abstain', '')}."
        )
    if (abstaining := meant.found.codes == ABSTAINED).any():
        words = listed(
            (quoted(written.values[at]) for at in np.unique(written.found.codes[abstaining])),
            _SHOWN,
        )
        if ANY_OTHER in options.abstain and not meant.values:
            raise InputError(
                f"No answer in {columns.source} ({words}) is among the labels. Say which label "
                f"each means with {map_class_form()}."
            )
        columns.notes.append(
            f"No answer in {counted(int(abstaining.sum()), 'row')} of {columns.source} ({words}). "
            "With two classes such a row counts as no alert, and with more as a wrong answer."
            + _misspelled_labels(
                written, abstaining, _true_classes(columns, options, known), options
            )
        )
    return meant


def _misspelled_labels(
    written: Labels, abstaining: Mask, true: Collection[str], options: FileOptions
) -> str:
    """Return a remark on the answers that count as none only because of case or punctuation."""
    label_of = {cells.spelling_key(label): label for label in sorted(true)}
    named = set(map(cells.canonical_label, options.abstain))
    codes, rows = np.unique(written.found.codes[abstaining], return_counts=True)
    rows_of = {
        answer: count
        for code, count in zip(codes, rows.tolist(), strict=True)
        if (answer := written.values[code]) not in named and cells.spelling_key(answer) in label_of
    }
    if not rows_of:
        return ""
    label_for = {answer: label_of[cells.spelling_key(answer)] for answer in list(rows_of)[:_SHOWN]}
    return (
        f" But in {counted(sum(rows_of.values()), 'such row')} the answer "
        f"({listed(map(quoted, rows_of), _SHOWN)}) differs from a label only in case or "
        f"punctuation. If it means that label, record again with {option('map_class', label_for)}."
    )
