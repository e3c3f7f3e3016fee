"""Reads all splits of a multi-label run, as two-class predictions for each label on shared rows.

Ids, groups, weights, clusters and folds are read, hashed and sorted once, by the same code as for
any other run. Every label's part then refers to those very arrays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evallog.basics.messages import option
from evallog.basics.threads import ROWS_WORTH_A_THREAD, each_at_once
from evallog.basics.values import Json
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import to_arrow, to_numpy
from evallog.datasets.predictions import Codes, Floats, Outputs, Predictions
from evallog.errors import InputError
from evallog.inputs.columns import cells, numbers
from evallog.inputs.columns.roles import Columns, Role
from evallog.inputs.multilabel import marks
from evallog.inputs.multilabel.arranging import arrange
from evallog.inputs.multilabel.label_sets import for_labels, settle_labels
from evallog.inputs.multilabel.pairing import label_score_form
from evallog.inputs.multilabel.roles import by_label
from evallog.inputs.options import FileOptions
from evallog.inputs.preparing import PreparedSplit, prepare
from evallog.inputs.purpose import Purpose
from evallog.inputs.splits import build, check_sources
from evallog.inputs.table import Column, nth_row

# The file options that are about one class a row, or about incidents.
_NOT_FOR_LABELS = ("class_score", "score_is_confidence", "map_class", "abstain", "time_col")
# Added to a line's rank, so that the rank is never a number that stands for a missing value.
_OFF_WHOLE = 2**-10


class LabelSplits(NamedTuple):
    """The rows of a multi-label run or batch after reading."""

    # By split and then by label, two-class predictions over all rows of the split. Where a label
    # was not assessed in some rows, `has_label` says in which rows it was.
    splits: dict[str, dict[str, Predictions]]
    # By role, the names of the columns that were read, for the run to remember.
    columns: Json
    notes: list[str]


def read_label_splits(
    given: Mapping[str, Any], options: FileOptions, purpose: Purpose
) -> LabelSplits:
    """Read the inputs of a multi-label run or batch. The arguments are those of `read_splits`."""
    check_sources(given, options, purpose)
    for name in _NOT_FOR_LABELS:
        if name in options.in_use:
            raise InputError(
                f"{option(name)} does not go with a multi-label plan, in which each label has its "
                f"own column of scores or of 0/1 decisions ({label_score_form()}). Leave it out."
            )
    arranged, names = arrange(given, options, purpose)
    found = read_arranged(arranged, options, purpose)
    return found._replace(columns=found.columns | names)


def read_arranged(
    arranged: Mapping[str, Columns], options: FileOptions, purpose: Purpose
) -> LabelSplits:
    """Turn each split's columns by label into two-class predictions for each label."""
    labels = settle_labels(arranged, options, purpose)
    splits = {name: for_labels(columns, labels, purpose) for name, columns in arranged.items()}
    classes, splits = _with_coded_labels(splits, options, purpose)
    decided = _with_coded_decisions(splits, classes, options, purpose)
    if decided is not None:
        splits = decided
    read, names, notes = {}, Json(), list[str]()
    for name, columns in splits.items():
        # An empty label is no reason to drop a row, which the other labels still need.
        prepared = prepare(columns, options, replace(purpose, partly_labelled=True))
        rows = _SharedRows(prepared, classes, options)
        part_of = partial(rows.part, decided=decided is not None, purpose=purpose)
        parts = each_at_once(part_of, labels, worthwhile=len(columns) >= ROWS_WORTH_A_THREAD)
        read[name] = dict(zip(labels, parts, strict=True))
        names |= rows.shared.columns
        notes += prepared.columns.notes
        if not purpose.partly_labelled:
            _check_assessed(read[name], prepared.columns, notes)
    return LabelSplits(read, names, list(dict.fromkeys(notes)))


def _with_data(column: Column, values: NDArray[Any]) -> Column:
    return replace(column, data=pa.chunked_array([to_arrow(values)]))


def _with_coded_labels(
    splits: Mapping[str, Columns], options: FileOptions, purpose: Purpose
) -> tuple[tuple[str, ...], dict[str, Columns]]:
    """Return the two values that labels are written in, and the splits with their labels coded."""
    true, read = {}, partial(marks.read, missing=options.missing)
    for name, columns in splits.items():
        given, worthwhile = by_label(columns, "label"), len(columns) >= ROWS_WORTH_A_THREAD
        marked = each_at_once(read, list(given.values()), worthwhile=worthwhile)
        true[name] = dict(zip(given, marked, strict=True))
    everywhere = [labels for found in true.values() for labels in found.values()]
    classes = marks.classes_of(everywhere, options, purpose)
    coded = {}
    for name, columns in splits.items():
        by_role: dict[Role, Column] = {
            ("label", label): _with_data(labels.column, marks.coded(labels, classes))
            for label, labels in true[name].items()
        }
        coded[name] = replace(columns, by_role=columns.by_role | by_role)
    return classes, coded


def _with_coded_decisions(
    splits: Mapping[str, Columns], classes: Sequence[str], options: FileOptions, purpose: Purpose
) -> dict[str, Columns] | None:
    """Return the splits with their outputs coded as 0 and 1, or None if the outputs are scores.

    Outputs are decisions if those of every label are only yes or no. Numbers stay scores where a
    threshold is waiting to be applied, since a small batch may well have only the scores 0 and 1.
    """
    outputs = [column for columns in splits.values() for column in columns.all("score").values()]
    numeric = all(
        cells.is_number(column.data) and not pa.types.is_boolean(column.data.type)
        for column in outputs
    )
    if not outputs or (numeric and purpose.thresholded and not purpose.choosing):
        return None
    coded = {}
    for name, columns in splits.items():
        by_role = dict(columns.by_role)
        for label, column in by_label(columns, "score").items():
            if (codes := marks.decisions(column, classes, options.missing)) is None:
                return None
            values = np.where(codes == marks.EMPTY, np.nan, codes).astype(np.float32)
            by_role["score", label] = _with_data(column, values)
        coded[name] = replace(columns, by_role=by_role)
    if purpose.unsourced:
        raise InputError(
            f"{outputs[0].source} has decisions and no scores, so there are no thresholds to "
            "choose. Give each label's scores or, to record the decisions as they are, say where "
            f"their thresholds came from with {option('threshold_source')}: validation, fixed (a "
            "default, chosen without data) or external."
        )
    if options.lower_is_positive:
        raise InputError(
            f"{option('lower_is_positive', True)} applies to scores, but {outputs[0].source} has "
            "only decisions. Leave it out."
        )
    return coded


class _SharedRows:
    """One split's rows in canonical order, from which the part of each label is made."""

    def __init__(
        self, prepared: PreparedSplit, classes: tuple[str, ...], options: FileOptions
    ) -> None:
        self.columns, self.options = prepared.columns, options
        self.true = {
            label: to_numpy(column.data)
            for label, column in by_label(self.columns, "label").items()
        }
        self.scores = {
            label: numbers.finite(column, options.missing, "score")
            for label, column in by_label(self.columns, "score").items()
        }
        order = np.arange(len(self.columns))
        if self.columns.one("count") and prepared.hashes is None:
            # Counted lines are told apart by their values, whatever order the file has them in.
            order = np.lexsort([*self.scores.values(), *self.true.values()])
        # `build` sorts rows and divides them by repeat. Given each line's rank as its score, it
        # shows where every line went, so that all labels can follow.
        ranks = pa.chunked_array([to_arrow(np.argsort(order) + _OFF_WHOLE)])
        by_role = self.columns.without("label", "score").by_role
        by_role["score", None] = Column("rank", self.columns.source, ranks, nth_row)
        ranked = replace(self.columns, by_role=by_role, unnamed=frozenset({"score"}))
        plain = options.without("lower_is_positive")
        self.shared = build(
            replace(prepared, columns=ranked, former_ids=[]), classes, plain, Purpose()
        )
        self.lines = self._lines(self.shared, order)
        self.lines_of_repeat = {
            name: self._lines(repeat, order) for name, repeat in self.shared.repeats.items()
        }

    @staticmethod
    def _lines(ranked: Outputs, order: NDArray[np.intp]) -> NDArray[np.intp]:
        assert ranked.scores is not None
        return order[ranked.scores.astype(np.intp)]

    def part(self, label: str, decided: bool, purpose: Purpose) -> Predictions:
        """Return the two-class predictions of one label."""
        lower = (self.options.lower_is_positive or purpose.lower_is_positive) and not decided

        def outputs(lines: NDArray[np.intp], ranked: Outputs) -> Outputs:
            if label not in self.scores:
                return Outputs()
            scores: Floats = self.scores[label][lines]
            if decided:
                return Outputs(predicted=scores.astype(np.int16), folds=ranked.folds)
            scores = 0.0 - scores if lower else scores
            return Outputs(scores, folds=ranked.folds, lower_is_positive=lower)

        codes = self._codes(label)
        assessed = codes != marks.EMPTY
        labelled = bool(assessed.any())
        return replace(
            self.shared.with_outputs(outputs(self.lines, self.shared)),
            labels=np.maximum(codes, 0),
            labelled=labelled,
            has_label=assessed if labelled and not assessed.all() else None,
            repeats={
                name: outputs(lines, self.shared.repeats[name])
                for name, lines in self.lines_of_repeat.items()
            },
        )

    def _codes(self, label: str) -> Codes:
        if label not in self.true:
            return np.full(len(self.lines), marks.EMPTY, np.int16)
        codes: Codes = self.true[label][self.lines]
        for name, lines in self.lines_of_repeat.items():
            if (self.true[label][lines] != codes).any():
                raise InputError(
                    f"In {self.columns.source}, the repeat {quoted(name)} has other labels for "
                    f"{quoted(label)} than the first. Every repeat must score the same rows. If "
                    f"their order differs, name their ids with {option('id_col')}."
                )
        return codes


def _check_assessed(parts: Mapping[str, Predictions], columns: Columns, notes: list[str]) -> None:
    """Raise an error for a label that cannot be measured, and note those with empty cells."""
    true, scores = by_label(columns, "label"), by_label(columns, "score")
    for label, column in true.items():
        part, where = parts[label], f"In {column.source}, the label {quoted(label)}"
        if not part.labelled:
            # A file of labels alone is read for runs whose labels are settled.
            other_way = f", or choose the labels to measure with {label_score_form()}"
            raise InputError(
                f"{where} is empty in every row. Fill it in{other_way if scores else ''}."
            )
        if part.has_label is not None and part.labels[part.has_label].all():
            raise InputError(
                f"{where} is present wherever it is filled in, so no alert could be false. An "
                "empty cell means that the label was not assessed. Where it means that the row "
                f"does not have the label, write {part.classes[0]}."
            )
        in_both_files = label in scores and scores[label].name == column.name
        copied = part.scores is not None and (part.scores == part.labels).all()
        if in_both_files and copied and part.labels.any():
            notes.append(
                f"The column {quoted(column.name)} is the same in the scores and in the truth "
                "file, so it is measured as a label without any mistake. If it is no label, give "
                f"{label_score_form()} for each label."
            )
    gaps = {
        label: int((~part.has_label).sum())
        for label, part in parts.items()
        if part.has_label is not None
    }
    if gaps:
        shown = listed((f"{quoted(label)} ({counted(n, 'row')})" for label, n in gaps.items()), 4)
        notes.append(
            f"Not assessed in some rows of {columns.source}: {shown}. Each label is measured on "
            "the rows in which it was assessed."
        )
