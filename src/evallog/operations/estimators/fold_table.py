"""Puts an estimator's out-of-fold outputs beside the labels, as the rows that `record` takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.basics.messages import option, options
from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.datasets.predictions import Floats
from evallog.errors import InputError
from evallog.inputs.columns.cells import canonical_label
from evallog.inputs.columns.roles import Columns, Role
from evallog.inputs.formats.memory import is_pair, named_columns
from evallog.inputs.formats.opening import is_engine, is_path
from evallog.inputs.options import DECLARED, FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.splits import read_splits
from evallog.inputs.table import Column
from evallog.operations.estimators import row_columns
from evallog.operations.estimators.fitting import FoldOutput, Scale, fixed_threshold
from evallog.operations.estimators.held_out import HeldOut
from evallog.operations.estimators.row_columns import as_column
from evallog.operations.estimators.score_direction import for_positive_class

_ABOUT_TEST_TABLE = ("label_col", "score_col", "class_score", "encoding", "sheet")
# The other options for files would change what the estimator's own outputs mean.
_FILE_OPTIONS = ("positive", *_ABOUT_TEST_TABLE, *(f"{role}_col" for role in row_columns.ROLES))
_OTHER_WAYS_TO_RECORD = (
    *("validation", "predictions", "threshold_from"),
    *("tp", "fp", "fn", "tn", "precision", "recall", "support", "prevalence"),
)


class FoldTable:
    """The table of labels and out-of-fold scores that `cross_validate` builds for `record`.

    Its rows are checked before any estimator is fitted, and get their scores afterwards.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        labels: NDArray[Any],
        groups: Any,
        keywords: Mapping[str, Any],
        terms: Terms,
    ) -> None:
        reject_other_predictions(keywords, _FILE_OPTIONS)
        row_columns.require_aligned(X, "y", y)
        described = row_columns.row_columns(X, groups, keywords)
        self.labels, self.clusters = labels, described.clusters()
        self._keywords = {k: v for k, v in keywords.items() if k not in _FILE_OPTIONS}
        self._test = keywords.get("test")
        self._classes = _class_names(labels)
        self._file_options = _file_options(keywords, described, self._classes)

        by_role = {("label", None): as_column("y", labels), **described.by_role}
        by_role |= row_columns.amount_columns(X, terms)
        self._terms = terms
        unnamed = {"label", "score", "class_score", "prediction", "fold", "repeat"}
        if not described.names("id"):
            # Row numbers let runs be paired row by row, even where the labels are sorted.
            by_role["id", 0] = as_column("row number", np.arange(len(labels)))
            unnamed.add("id")
        self._rows = Columns(
            row_columns.SOURCE, by_role, unnamed=frozenset(unnamed | described.from_arrays)
        )

    def check(self, folds: Sequence[HeldOut], wrapper: Any | None) -> None:
        """Raise the errors that `record` would raise for these rows, before any fit is spent.

        `wrapper` is the part of the estimator that applies a threshold of its own, if any does.
        """
        placeholders = self._score_columns(np.zeros((len(self.labels), max(len(self._classes), 2))))
        rows = replace(self._rows, by_role=self._rows.by_role | placeholders)
        given: dict[str, Any] = {"validation": rows}
        test = self._test
        # Standard input can be read only once, and an engine's query may be costly.
        if (is_path(test) and test != "-") or is_pair(test) or named_columns(test):
            given["test"] = test
        purpose = Purpose(thresholded=True, choosing=True)
        splits = read_splits(given, FileOptions.of(self._file_options).under(self._terms), purpose)[
            0
        ]
        self._classes = splits["validation"].classes
        for number, fold in enumerate(folds, 1):
            if (self.labels[fold.train] == self.labels[fold.train[0]]).all():
                raise InputError(
                    f"Split {number} of cv trains on one class only, from which no classifier can "
                    "learn. Use stratified folds, or fewer folds."
                )
        if wrapper is not None:
            self._check_own_threshold(fixed_threshold(wrapper))

    def _check_own_threshold(self, threshold: float | None) -> None:
        """Raise an error for arguments that conflict with a threshold inside the estimator.

        `threshold` is None where the estimator has no single threshold on the positive class.
        """
        way_on = "Pass the classifier without its threshold wrapper, and evallog chooses one."
        stated = self._keywords.get("threshold")
        if stated is not None and (threshold is None or not math.isclose(float(stated), threshold)):
            raise InputError(
                f"{options(threshold=float(stated))} is given, but the estimator applies another "
                f"threshold of its own. Leave out {option('threshold')} to measure the estimator "
                "as it is, or pass the classifier without its threshold wrapper."
            )
        if threshold is None and self._test is not None:
            raise InputError(
                "The estimator decides by a rule of its own, so there is no single threshold to "
                f"apply to the scores in {option('test')}. {way_on}"
            )

    def record_keywords(
        self, folds: Sequence[HeldOut], outputs: Sequence[FoldOutput]
    ) -> dict[str, Any]:
        """Return the keywords with which `record` makes the cross-validated run."""
        rows = self._rows.take(np.concatenate([fold.test for fold in folds]))
        added = fold_columns(folds)
        keywords = self._keywords | self._file_options
        if any(output.scores is None for output in outputs):
            if self._test is not None or any(output.predicted is None for output in outputs):
                raise InputError(
                    "The estimator gives predicted classes but no scores, so there is no threshold "
                    f"to apply to test. Leave out {option('test')}, and give the predicted classes "
                    "of the test rows to `record`."
                )
            added |= _prediction_column(outputs)
            keywords["threshold_source"] = "fixed"
            return keywords | {"validation": replace(rows, by_role=rows.by_role | added)}

        are_margins = any(output.scale == "margins" for output in outputs)
        scale: Scale = "margins" if are_margins else "probabilities"
        scores = np.concatenate([self._score_matrix(output, scale) for output in outputs])
        added |= self._score_columns(scores)
        notes = []
        if all(output.predicted is not None for output in outputs):
            threshold = self._common_threshold(outputs, scores[:, 1])
            self._check_own_threshold(threshold)
            tuned = len({output.fixed_threshold for output in outputs} - {None}) != 1
            keywords.setdefault("threshold_source", "external" if tuned else "fixed")
            keywords["threshold"] = threshold
            if threshold is None:
                added |= _prediction_column(outputs)
            notes.append(
                "The run goes by the threshold in the estimator's wrapper. To have evallog "
                "choose one, pass the classifier without its wrapper."
            )
        if self._test is not None and len(self._classes) == 2:
            keywords["test"] = self._test_for_positive_class(folds, outputs, scores[:, 1], scale)
        return keywords | {"validation": replace(rows, by_role=rows.by_role | added, notes=notes)}

    def _score_columns(self, scores: Floats) -> dict[Role, Column]:
        """Return the positive class's column of a score matrix or, with many classes, each one."""
        if len(self._classes) <= 2:
            return {("score", None): as_column("the estimator's score", scores[:, 1])}
        # Of equal scores the first wins, so the order is scikit-learn's, as in `predict`.
        return {
            ("class_score", name): as_column(
                f"the estimator's score for {name}", scores[:, self._classes.index(name)]
            )
            for name in _class_names(self.labels)
        }

    def _score_matrix(self, output: FoldOutput, scale: Scale) -> Floats:
        """Return a fold's scores with a column for each class, in evallog's order of classes.

        A class that the fold's training rows lacked has the probability 0.
        """
        given = output.scores
        assert given is not None
        if given.size == len(given) and len(output.classes) == 2:
            # A single score a row is that of the class that sorts last.
            given = np.column_stack([-given if scale == "margins" else 1 - given, given])
        if given.shape[1:] != (len(output.classes),):
            raise InputError(
                f"The estimator gave scores of shape {given.shape} for {len(output.classes)} "
                "classes, so they cannot be matched to the classes. Make the out-of-fold scores "
                f"yourself, and pass them to `record` with {option('fold_col')}."
            )
        known = [canonical_label(name) for name in output.classes]
        lacking = [name for name in self._classes if name not in known]
        if lacking and scale == "margins":
            raise InputError(
                f"The training rows of one fold lack the class {quoted(lacking[0])}, so the "
                "estimator gave no score for it. Use stratified folds, or merge that class with "
                "another."
            )
        scores = np.zeros((len(given), len(self._classes)))
        scores[:, [self._classes.index(name) for name in known]] = given
        return scores

    def _common_threshold(self, outputs: Sequence[FoldOutput], scores: Floats) -> float | None:
        """Return the fixed threshold that the estimators of all folds applied, or None.

        The result is also None if applying that threshold to the scores does not reproduce the
        estimators' predicted classes.
        """
        threshold, *others = {output.fixed_threshold for output in outputs}
        if threshold is None or others:
            return None
        predicted = np.concatenate([np.asarray(output.predicted) for output in outputs])
        alerts = predicted == self._positive_label(outputs)
        return threshold if np.array_equal(scores >= threshold, alerts) else None

    def _positive_label(self, outputs: Sequence[FoldOutput]) -> Any:
        """Return the positive class as it is spelled in y."""
        labels = outputs[0].classes
        return next(label for label in labels if canonical_label(label) == self._classes[1])

    def _test_for_positive_class(
        self, folds: Sequence[HeldOut], outputs: Sequence[FoldOutput], scores: Floats, scale: Scale
    ) -> Any:
        positive = self._positive_label(outputs)
        if positive == outputs[0].classes[-1]:
            return self._test
        negative_rows = np.concatenate([self.labels[fold.test] for fold in folds]) != positive
        file_options = FileOptions.of(self._file_options)
        try:
            return for_positive_class(self._test, file_options, scale, scores[negative_rows])
        except InputError as error:
            if error.code == "limit-exceeded" and is_engine(self._test):
                # Only counts of such a table leave its engine, so its scores stay as they are.
                return self._test
            raise


def reject_other_predictions(keywords: Mapping[str, Any], allowed: Sequence[str]) -> None:
    """Raise an error for a keyword that brings predictions, or a file option not in `allowed`."""
    for name in keywords:
        if name in _OTHER_WAYS_TO_RECORD or (name in DECLARED and name not in allowed):
            raise InputError(
                f"cross_validate makes the predictions itself, so it takes no {option(name)}. "
                "Use `record` for predictions from elsewhere."
            )


def _class_names(labels: NDArray[Any]) -> tuple[str, ...]:
    """Return the names of the classes in y, sorted as scikit-learn sorts them."""
    distinct = [label for label in dict.fromkeys(labels.tolist()) if canonical_label(label)]
    comparable = len({isinstance(label, str) for label in distinct}) == 1
    return tuple(dict.fromkeys(map(canonical_label, sorted(distinct) if comparable else distinct)))


def _file_options(
    keywords: Mapping[str, Any], described: row_columns.RowColumns, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the options for `record`: the positive class, and how to read the test rows."""
    found, test = {"positive": keywords.get("positive")}, keywords.get("test")
    if len(classes) <= 2 and "class_score" in keywords:
        raise InputError(
            f"{option('class_score')} is for more than two classes. Name the test table's score "
            f"with {option('score_col')}."
        )
    if is_pair(test):
        _reject_features(test)
        check_test_pair(described)
    elif test is not None:
        found |= {name: keywords.get(name) for name in _ABOUT_TEST_TABLE}
        if len(classes) > 2 and "class_score" not in keywords:
            found["class_score"] = {name: f"score {name}" for name in classes}
        found |= described.test_options()
    return found


def _reject_features(pair: Any) -> None:
    shape: tuple[int, ...] = getattr(pair[0], "shape", ())
    if len(shape) > 1 and shape[1] > 1:
        raise InputError(
            "test takes the labels and scores of the refitted estimator, not its features: "
            "test=(y_test, estimator.fit(X, y).predict_proba(X_test))."
        )


def check_test_pair(described: row_columns.RowColumns) -> None:
    """Raise an error if ids, groups, weights or clusters were given for the rows of X.

    The test rows need them too, and `test=(labels, scores)` has no place for them.
    """
    if described.by_role:
        name = next(iter(described.by_role.values())).name
        raise InputError(
            f"The rows of X have the column {quoted(name)}, which test needs too, but test is a "
            "pair of arrays. Pass a DataFrame or a dict with that column, the label and the score."
        )


def fold_columns(folds: Sequence[HeldOut]) -> dict[Role, Column]:
    """Return each held-out row's fold and repeat, where there are several of them."""
    sizes = [len(fold.test) for fold in folds]
    numbers = {"fold": [fold.fold for fold in folds], "repeat": [fold.repeat for fold in folds]}
    return {
        (role, None): as_column(role, np.repeat(by_fold, sizes))
        for role, by_fold in numbers.items()
        if any(by_fold)
    }


def _prediction_column(outputs: Sequence[FoldOutput]) -> dict[Role, Column]:
    predicted = np.concatenate([np.asarray(output.predicted) for output in outputs])
    return {("prediction", None): as_column("the estimator's prediction", predicted)}
