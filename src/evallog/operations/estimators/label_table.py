"""Puts a multi-output estimator's out-of-fold outputs beside the labels, for a multi-label run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, quoted
from evallog.errors import InputError
from evallog.inputs.columns.roles import Columns, Role
from evallog.inputs.formats.memory import named_columns
from evallog.inputs.formats.opening import is_path
from evallog.inputs.multilabel.matrices import BY_POSITION, is_label_pair
from evallog.inputs.multilabel.splits import read_label_splits
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.table import Column, tidy
from evallog.operations.estimators import row_columns
from evallog.operations.estimators.fitting import FoldOutput
from evallog.operations.estimators.fold_table import (
    check_test_pair,
    fold_columns,
    reject_other_predictions,
)
from evallog.operations.estimators.held_out import HeldOut
from evallog.operations.estimators.row_columns import as_column

_ABOUT_TEST_TABLE = ("label_col", "score_col", "label_score", "encoding", "sheet")
_FILE_OPTIONS = (*_ABOUT_TEST_TABLE, *(f"{role}_col" for role in row_columns.ROLES))
# Any score will do before the fits, except 0 and 1, which would be read as decisions.
_PLACEHOLDER = 0.5


class LabelTable:
    """The labels and out-of-fold scores that `cross_validate` builds under a multi-label plan.

    As in `FoldTable`, the rows are checked before any estimator is fitted.
    """

    def __init__(
        self, X: Any, y: Any, groups: Any, keywords: Mapping[str, Any], terms: Terms
    ) -> None:
        reject_other_predictions(keywords, _FILE_OPTIONS)
        self._names, self.labels = _label_matrix(y)
        row_columns.require_aligned(X, "y", y if hasattr(y, "iloc") else self.labels)
        described = row_columns.row_columns(X, groups, keywords)
        self.clusters, self._terms = described.clusters(), terms
        self._keywords = {k: v for k, v in keywords.items() if k not in _FILE_OPTIONS}
        self._test = keywords.get("test")
        self._file_options = _test_options(keywords, described)

        by_role = self._by_label("label", self.labels) | described.by_role
        unnamed = {"label", "score", "fold", "repeat", *described.from_arrays}
        if not described.names("id"):
            # Row numbers let runs be paired row by row, even where the labels are sorted.
            by_role["id", 0] = as_column("row number", np.arange(len(self.labels)))
            unnamed.add("id")
        self._rows = Columns(
            row_columns.SOURCE, by_role, frozenset({BY_POSITION}), unnamed=frozenset(unnamed)
        )

    def _by_label(self, role: str, matrix: NDArray[Any]) -> dict[Role, Column]:
        return {
            (role, name): as_column(f"{role}s of {name}", np.ascontiguousarray(column))
            for name, column in zip(self._names, matrix.T, strict=True)
        }

    def check(self, folds: Sequence[HeldOut], wrapper: Any | None) -> None:
        """Raise the errors that `record` would raise for these rows, before any fit is spent."""
        if wrapper is not None:
            raise InputError(
                f"{type(wrapper).__name__} takes one label a row. Pass the classifier without its "
                "threshold wrapper, and evallog chooses a threshold for each label."
            )
        placeholders = self._by_label("score", np.full(self.labels.shape, _PLACEHOLDER))
        rows = replace(self._rows, by_role=self._rows.by_role | placeholders)
        given: dict[str, Any] = {"validation": rows}
        test = self._test
        # Standard input can be read only once.
        if (is_path(test) and test != "-") or is_label_pair(test) or named_columns(test):
            given["test"] = test
        options = FileOptions.of(self._file_options).under(self._terms)
        read_label_splits(given, options, Purpose(thresholded=True, choosing=True))
        for number, fold in enumerate(folds, 1):
            trained_on = self.labels[fold.train]
            if len(constant := np.flatnonzero((trained_on == trained_on[0]).all(axis=0))):
                raise InputError(
                    f"In the training rows of split {number} of cv, the label "
                    f"{quoted(self._names[constant[0]])} never varies, so no classifier can learn "
                    "it. Use shuffled folds, such as cv=KFold(5, shuffle=True, random_state=0), "
                    "or leave that label out of y."
                )

    def record_keywords(
        self, folds: Sequence[HeldOut], outputs: Sequence[FoldOutput]
    ) -> dict[str, Any]:
        """Return the keywords with which `record` makes the cross-validated run."""
        keywords = self._keywords | self._file_options
        if any(output.scores is None for output in outputs):
            if self._test is not None:
                raise InputError(
                    "The estimator gives predicted labels but no scores, so there are no "
                    f"thresholds to apply to test. Leave out {option('test')}, and give the "
                    "predicted labels of the test rows to `record`."
                )
            keywords["threshold_source"] = "fixed"
        matrix = np.concatenate([self._matrix(output) for output in outputs])
        rows = self._rows.take(np.concatenate([fold.test for fold in folds]))
        by_role = rows.by_role | fold_columns(folds) | self._by_label("score", matrix)
        return keywords | {"validation": replace(rows, by_role=by_role)}

    def _matrix(self, output: FoldOutput) -> NDArray[Any]:
        """Return a fold's scores, or else its decisions, with a column for each label."""
        given: Any = output.scores
        if given is None:
            given = np.asarray(output.predicted).astype(bool)
        elif given.ndim == 3:
            # Most multi-output estimators give a matrix for each label: its absence and presence.
            given = given[:, :, 1].T
        if given.shape[1:] != (len(self._names),):
            raise InputError(
                f"The estimator gave outputs of shape {given.shape} for "
                f"{counted(len(self._names), 'label')}. Make the out-of-fold scores yourself, and "
                f"pass them to `record` with {option('fold_col')}."
            )
        return np.asarray(given)


def _label_matrix(y: Any) -> tuple[list[str], NDArray[np.int8]]:
    """Return the labels' names, and y as a matrix of 0 and 1 with a column for each label."""
    dense = y.toarray() if hasattr(y, "toarray") else y
    named = named_columns(dense)
    try:
        if named is not None:
            dense = np.column_stack([np.asarray(column, float) for _, column in named])
        matrix = np.asarray(dense, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.shape[1] < 2 or not np.isin(matrix, (0, 1)).all():
        raise InputError(
            "The plan is multi-label, so y needs a column for each of two or more labels, with 0 "
            "or 1 in every cell. Pass a DataFrame, whose columns name the labels, or a matrix. For "
            "lists of labels, use scikit-learn's MultiLabelBinarizer. If some cells were not "
            "assessed, make the out-of-fold scores yourself, and pass them to `record` with "
            f"{option('fold_col')}."
        )
    names = [tidy(str(name)) for name, _ in named or enumerate(matrix.T)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"y has two columns {quoted(twice)}. Rename one.")
    return names, matrix.astype(np.int8)


def _test_options(keywords: Mapping[str, Any], described: row_columns.RowColumns) -> dict[str, Any]:
    """Return the options by which `record` reads the test rows."""
    test = keywords.get("test")
    if test is None:
        return {}
    if is_label_pair(test):
        check_test_pair(described)
        return {}
    return {name: keywords.get(name) for name in _ABOUT_TEST_TABLE} | described.test_options()
