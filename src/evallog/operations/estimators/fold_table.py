"""An estimator's out-of-fold outputs, as the table that `record` reads."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evallog.basics.values import several
from evallog.basics.wording import flag, quoted
from evallog.datasets.arrays import to_arrow
from evallog.errors import InputError
from evallog.inputs.columns.cells import canonical_label
from evallog.inputs.columns.outputs import Purpose
from evallog.inputs.formats.memory import is_pair, length, memory_table, named_columns
from evallog.inputs.formats.opening import is_path
from evallog.inputs.options import DECLARED, FileOptions
from evallog.inputs.splits import read_splits
from evallog.inputs.table import name_key
from evallog.operations.estimators.held_out import HeldOut

# These name columns of X, or are the values themselves.
_BESIDE = ("id_col", "group_col", "weight_col", "cluster_col")
# The other options for files would change what the estimator's own outputs mean.
_FILE_OPTIONS = (*_BESIDE, "positive", "label_col", "score_col", "class_score", "encoding", "sheet")
_OTHER_WAYS = (
    "validation predictions threshold_from tp fp fn tn precision recall support prevalence"
)


class Output(NamedTuple):
    """What one fitted estimator said about its held-out rows."""

    kind: Literal["probabilities", "margins", "classes"]
    classes: list[Any]
    values: NDArray[Any]


class FoldTable:
    def __init__(
        self, X: Any, y: Any, labels: NDArray[Any], groups: Any, keywords: Mapping[str, Any]
    ) -> None:
        for name in keywords:
            if name in _OTHER_WAYS.split() or (name in DECLARED and name not in _FILE_OPTIONS):
                raise InputError(
                    f"cross_validate makes the predictions itself, so it takes no {flag(name)}. "
                    "Use `record` for predictions from elsewhere."
                )
        self.labels, self._test = labels, keywords.get("test")
        self._options = {name: keywords[name] for name in _FILE_OPTIONS if name in keywords}
        self._columns: dict[str, Any] = {}
        self._classes: tuple[str, ...] = ()
        _require_aligned(X, "y", y)
        if groups is not None and "cluster_col" in keywords and _are_values(groups):
            # Then cluster_col only says what the column is called, in a test table too.
            self._columns[str(keywords["cluster_col"])] = _values(X, "groups", groups)
        elif groups is not None:
            self._options["cluster_col"] = groups
        for option in [each for each in _BESIDE if each in self._options]:
            self._options[option] = self._take_from(X, option, self._options[option])
        cluster = self._options.get("cluster_col")
        self.groups = None if cluster is None else _as_groups(self._columns[cluster])
        self._add_own("label_col", "label", _values(X, "y", labels))
        if "id_col" not in self._options:
            # Row numbers, so that runs pair even where the labels are sorted.
            self._add_own("id_col", "id", to_arrow(np.arange(len(labels))))

    def _take_from(self, X: Any, option: str, given: Any) -> str | tuple[str, ...]:
        if _are_values(given) or (option in _BESIDE[2:] and not isinstance(given, str | int)):
            name = self._free(getattr(given, "name", None) or option.removesuffix("_col"))
            self._columns[name] = _values(X, "groups" if option == "cluster_col" else option, given)
            return name
        for name in several(given):
            if name in self._columns:
                continue
            if named_columns(X) is None:
                raise InputError(
                    f"X has no named columns, so {quoted(name)} is not one ({flag(option)}). Pass "
                    "the values themselves, as an array."
                )
            table = memory_table(X, "X", 1)
            at = table.require(name, flag(option))
            self._columns[name] = table.fetch([at])[0][0]
        return several(given) if option in _BESIDE[:2] else str(given)

    def _free(self, wanted: object) -> str:
        name = str(wanted)
        while name_key(name) in map(name_key, self._columns):
            name += "2"
        return name

    def _add_own(self, option: str, usual: str, data: Any) -> None:
        self._columns[self._name_own(option, usual)] = data

    def _name_own(self, option: str, usual: str) -> str:
        """A test table may have other usual names, so beside one ours are left to be found."""
        name = str(self._options.get(option) or self._free(usual))
        if name in self._columns:
            raise InputError(f"{quoted(name)} cannot be {flag(option)} and another column too.")
        if self._test is None or name != usual:
            self._options[option] = name
        return name

    def check(self, folds: Sequence[HeldOut]) -> None:
        """Reads the rows with made-up scores, so that bad input costs no fit."""
        found = dict.fromkeys(map(canonical_label, dict.fromkeys(self.labels.tolist())))
        zeros, names = np.zeros(len(self.labels)), [name for name in found if name]
        if len(names) > 2:
            by_class = {name: self._free(f"score {name}") for name in names}
            given = self._options.get("class_score", by_class)
            self._options["class_score"] = {canonical_label(k): v for k, v in given.items()}
            scores = dict.fromkeys(given.values(), zeros)
        elif "class_score" in self._options:
            raise InputError("With two classes, name the test table's score with --score-col.")
        else:
            scores = {self._name_own("score_col", "score"): zeros}
        self._scores = list(scores)
        if is_pair(self._test):
            self._test = self._as_table(self._test)
        tables: dict[str, Any] = {"validation": self._columns | scores}
        if (is_path(self._test) and self._test != "-") or named_columns(self._test):
            tables["test"] = self._test
        options = FileOptions.of(self._options)
        self._classes = read_splits(tables, options, Purpose(True, True))[0]["validation"].classes
        for number, each in enumerate(folds, 1):
            if (self.labels[each.train] == self.labels[each.train[0]]).all():
                raise InputError(
                    f"Split {number} of cv trains on one class only. Use stratified folds, or "
                    "fewer."
                )

    def _as_table(self, pair: Any) -> dict[str, Any]:
        """A pair of arrays, in the columns of the out-of-fold rows."""
        if len(getattr(pair[0], "shape", ())) > 1 and pair[0].shape[1] > 1:
            raise InputError(
                "test takes the labels and scores of the refitted estimator, not its features: "
                "test=(y_test, estimator.fit(X, y).predict_proba(X_test))."
            )
        if named := [name for each in _BESIDE for name in several(self._options.get(each))]:
            raise InputError(
                f"test is a pair of arrays, so it lacks {quoted(named[0])}. Pass a DataFrame or a "
                "dict with that column, the label and the score."
            )
        options = FileOptions.of({"positive": self._options.get("positive")})
        rows = read_splits({"test": pair}, options, Purpose(True, True))[0]["test"]
        table = {self._options.get("label_col", "label"): np.array(rows.classes)[rows.labels]}
        if rows.scores is not None and len(self._scores) == 1:
            return table | {self._scores[0]: rows.scores}
        by_class = self._options.get("class_score", {})
        if rows.class_scores is None or set(rows.classes) != set(by_class):
            raise InputError("test needs a score for each class of y, as predict_proba gives.")
        return table | {by_class[c]: rows.class_scores[:, at] for at, c in enumerate(rows.classes)}

    def keywords(self, folds: Sequence[HeldOut], outputs: Sequence[Output]) -> dict[str, Any]:
        rows = to_arrow(np.concatenate([each.test for each in folds]))
        table = {name: column.take(rows) for name, column in self._columns.items()}
        options, sizes = dict(self._options), [len(each.test) for each in folds]
        for role in ("fold", "repeat"):
            if any(numbers := [getattr(each, role) for each in folds]):
                options[f"{role}_col"] = name = self._free(role)
                table[name] = np.repeat(numbers, sizes)
        if any(each.kind == "classes" for each in outputs):
            return self._without_scores(table, options, outputs)
        scores = np.concatenate([self._scores_of(each) for each in outputs])
        if len(self._classes) > 2:
            by_class = options["class_score"]
            table |= {by_class[name]: scores[:, at] for at, name in enumerate(self._classes)}
        else:
            table[self._scores[0]] = scores[:, 1]
        return {**options, "validation": table, "test": self._test}

    def _scores_of(self, output: Output) -> NDArray[np.float64]:
        """A column for each class. One that training lacked has probability 0."""
        given = output.values.astype(float)
        if output.kind == "margins" and given.size == len(given):
            given = np.column_stack([-given, given])
        lacking = len(output.classes) < len(self._classes)
        if given.shape[1:] != (len(output.classes),) or (lacking and output.kind == "margins"):
            raise InputError(
                f"The estimator did not give a score for each of the {len(self._classes)} classes. "
                "If a class is too rare to be in every training set, use fewer folds."
            )
        scores = np.zeros((len(given), len(self._classes)))
        scores[:, [self._classes.index(canonical_label(c)) for c in output.classes]] = given
        return scores

    def _without_scores(
        self, table: dict[str, Any], options: dict[str, Any], outputs: Sequence[Output]
    ) -> dict[str, Any]:
        if self._test is not None or any(each.kind != "classes" for each in outputs):
            raise InputError("The estimator gives no scores, so record its test run on its own.")
        name = self._free("prediction")
        table[name] = np.concatenate([each.values for each in outputs])
        options |= {"prediction_col": name, "score_col": None, "class_score": None}
        return {**options, "validation": table, "threshold_source": "fixed"}


def _are_values(given: Any) -> bool:
    return bool(getattr(given, "shape", ())) or isinstance(given, pa.Array | pa.ChunkedArray)


def _values(X: Any, what: str, given: Any) -> Any:
    _require_aligned(X, what, given)
    return memory_table({what: given}, "given", 1).fetch([0])[0][0]


def _require_aligned(X: Any, what: str, given: Any) -> None:
    rows = X.shape[0] if getattr(X, "shape", ()) else length(X)
    if rows is None or length(given) != rows:
        raise InputError(
            f"{what} needs one value for each row of X. It has {length(given) or 0:,}, and X has "
            f"{rows or 0:,}."
        )
    if hasattr(X, "iloc") and hasattr(given, "iloc") and not X.index.equals(given.index):
        # Reading them as one table rejects the same index in another order.
        memory_table({"X": X.index.to_series().isna(), what: given}, "given", 1).fetch([0, 1])


def _as_groups(column: Any) -> Any:
    """The values as scikit-learn's splitters take them."""
    if column.null_count:
        raise InputError(f"groups has no value in {column.null_count:,} of its rows.")
    return np.array(column.to_pylist())
