"""Finds which column of a table is the label, which is the score, and so on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted
from evallog.errors import InputError
from evallog.inputs.columns import doubts, fold_names
from evallog.inputs.columns.cells import canonical_label
from evallog.inputs.columns.numbers import compact, decimal_mark
from evallog.inputs.formats.opening import open_table
from evallog.inputs.options import FileOptions, class_named_twice
from evallog.inputs.table import Column, Table, name_key

USUAL_NAMES = {
    "label": "label labels y y_true y_test y_val target truth actual class ground_truth "
    "true_label true_class obs observed outcome",
    "score": "score scores y_score probability prob proba y_prob y_proba y_pred_proba pred_proba "
    "predicted_probability prediction_score anomaly_score",
    "prediction": "prediction predictions pred predict predicted y_pred y_hat predicted_label "
    "prediction_label predicted_class pred_class pred_label",
    "id": "id row_id sample_id event_id record_id case_id transaction_id uuid",
    "split": "split set subset partition",
}
_USUAL = {name_key(name) for names in USUAL_NAMES.values() for name in names.split()}
# What tidymodels, mlr3, PyCaret and others put before a class to name its score. H2O has p1.
_BEFORE_A_CLASS = ("pred_", "prob_", "proba_", "probability_", "prediction_score_")
# Columns with these names get a note, but are used only if an option names them.
_ONLY_BY_FLAG = {
    "count": ["count", "count(*)", "count(1)", "cnt", "n", "n_rows"],
    "weight": ["weight", "weights", "sample_weight"],
}
_ROW_NUMBERS = ["row", "row_ids", "row_index", "row_number", "row_num", "index", "idx", "inst#"]
_OUTPUT_ROLES = ("score", "prediction", "class_score")
# A column may have one of these roles in addition to another role.
_MAY_SHARE = ("group", "id", "cluster", "fold", "time", "amount")
# A column with one of these roles may still be guessed to have another role.
_BESIDE_ANY = ("group", "cluster", "amount")

# A role such as "label", and a key that tells apart several columns with that role.
Role = tuple[str, Any]


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns of a user's table that a run reads, by role, such as label, score or id.

    A role with several columns, such as groups or class scores, tells them apart by a key. The key
    is None for a role with one column.
    """

    source: str
    by_role: dict[Role, Column]
    guessed: frozenset[str] = frozenset()
    dropped: int = 0
    notes: list[str] = field(default_factory=list)
    header: Sequence[str] = ()
    # The dotted names of the fields inside the table's nested columns.
    inner_names: Sequence[str] = ()
    # If no score was found, a sentence that names the columns which may hold the score.
    score_hint: str = ""
    # For each role whose column was guessed, the notes that cast doubt on the guess.
    doubts: dict[str, list[str]] = field(default_factory=dict)
    # The roles whose values came as bare arrays. Messages can name them, but no table has them.
    unnamed: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(next(iter(self.by_role.values())).data)

    def one(self, role: str) -> Column | None:
        return self.by_role.get((role, None))

    def all(self, role: str) -> dict[Any, Column]:
        return {key: column for (kind, key), column in self.by_role.items() if kind == role}

    def named_after(self, classes: Sequence[str]) -> list[str]:
        """Return the name of a column for each class, such as "prob_yes", or an empty list.

        H2O and caret name their score columns after the classes in this way.
        """
        by_key = {name_key(name): name for name in self.header}
        for prefix in (*_BEFORE_A_CLASS, "p", ""):
            keys = [name_key(prefix + name) for name in classes]
            if all(key in by_key for key in keys):
                return [by_key[key] for key in keys]
        return []

    def names(self) -> dict[str, Any]:
        """Return the names of the used columns by role, as a run stores them.

        Ids, groups and amounts have a list of names, and class scores a dict from class to name.
        """
        names: dict[str, Any] = {}
        for (role, key), column in self.without(*self.unnamed).by_role.items():
            if role in ("id", "group", "amount"):
                names.setdefault(role, []).append(column.name)
            elif role == "class_score":
                names.setdefault(role, {})[key] = column.name
            else:
                names[role] = column.name
        return {} if "pair" in self.guessed else names

    def without(self, *roles: str) -> Self:
        kept = {
            (role, key): column for (role, key), column in self.by_role.items() if role not in roles
        }
        return replace(self, by_role=kept)

    def only(self, *roles: str) -> Self:
        return self.without(*(role for role, _ in self.by_role if role not in roles))

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(
            self, by_role={role: column.take(rows) for role, column in self.by_role.items()}
        )

    def drop(self, unwanted: NDArray[np.bool_], stand_for: int | None = None) -> Self:
        """Return the columns without the unwanted rows, and add those to the count of dropped rows.

        If each line stands for several rows, `stand_for` gives the number of rows that are dropped.
        """
        if not unwanted.any():
            return self
        if unwanted.all():
            raise InputError(
                f"{self.source} has no rows left once those with missing values are dropped. Check "
                "whether one of the used columns is empty throughout."
            )
        kept = self.take(np.flatnonzero(~unwanted))
        dropped = int(unwanted.sum()) if stand_for is None else stand_for
        return replace(kept, dropped=self.dropped + dropped)


def _positive_score_names(options: FileOptions) -> list[str]:
    positive = canonical_label(options.positive)
    # Unless the user names the positive class, it can only be one of these labels.
    classes = [positive] if positive else ["1", "true", "yes"]
    names = [prefix + name for prefix in _BEFORE_A_CLASS for name in classes]
    if "1" in classes:
        names.append("p1")
    return names


def open_with(given: Any, role: str, options: FileOptions, splits: int = 1) -> Table:
    """Open an input as a table, recognising its header by the usual and the named columns."""
    header: Sequence[str] = options.header
    if role == "truth":
        header = [options.label_col or "label"] if options.by_line else []
    wanted = " ".join(USUAL_NAMES.values()).split() + _positive_score_names(options)
    wanted += options.named_columns
    return open_table(
        given,
        role,
        wanted,
        encoding=options.encoding,
        sheet=options.sheet,
        splits=splits,
        header=header,
        timed=bool(options.time_col or options.remembered_for("time")),
    )


def _by_key(role: str, names: Sequence[str], classes: Iterable[str]) -> dict[Any, str]:
    """Return the names of the columns that have one role, each under its key within that role.

    For score columns with one column a class, the keys are the `classes`.
    """
    if role == "class_score":
        limits.check_classes(len(names))
        by_class = dict(zip(map(canonical_label, classes), names, strict=True))
        if len(by_class) < len(names):
            raise class_named_twice()
        return by_class
    if role == "id":
        return dict(enumerate(names))
    if role in ("group", "amount"):
        return {name: name for name in names}
    return {None: names[0]} if names else {}


class Finder:
    """Finds a table's columns: first those that options name, then those with a usual name."""

    def __init__(self, table: Table, options: FileOptions) -> None:
        self.table, self.options = table, options
        self.found: dict[Role, int] = {}
        self._guessed: set[str] = set()
        self.notes = list(table.notes)

    def named(self, *roles: str, optional: bool = False) -> None:
        """Find the columns that the options name for these roles. `optional` ones may be absent."""
        for role in roles:
            names = self.options.columns_for(role)
            for key, name in _by_key(role, names, self.options.class_score).items():
                lacking = self.table.find(name) is None
                if lacking and optional:
                    continue
                if lacking and (error := doubts.no_header(self.table)):
                    raise error
                keyword = self.options.keyword_for(role, name)
                remark = ", in the plan" if role == "amount" else ""
                self.found[role, key] = self.table.require(name, keyword, remark)

    def remembered(self, *roles: str) -> None:
        """Reuse the column names of an earlier run, where this table has them and no option
        overrides them.
        """
        outputs_named = any(map(self.options.columns_for, _OUTPUT_ROLES))
        for role in roles:
            if self.options.columns_for(role) or (outputs_named and role in _OUTPUT_ROLES):
                continue
            names = self.options.remembered_for(role)
            found = {}
            for key, name in _by_key(role, names, self.options.remembered.get(role, ())).items():
                at = self.table.find(name)
                if at is not None and (role in _MAY_SHARE or at in self._free):
                    found[role, key] = at
            if names and len(found) == len(names):
                self.found |= found
                # Like a guessed id, a single remembered id is ignored if its values repeat.
                if role == "id" and len(names) == 1:
                    self._guessed.add(role)

    def files_as_series(self) -> None:
        """Treat each file of a folder as one time series, if the rows have times but no cluster
        column.
        """
        has_clusters = self.has("cluster") or self.options.cluster_col is not None
        if self.table.file_column is not None and self.has("time") and not has_clusters:
            self.found["cluster", None] = self.table.file_column
            self._guessed.add("cluster")

    def has(self, role: str) -> bool:
        return any(kind == role for kind, _ in self.found)

    @property
    def _free(self) -> list[int]:
        taken = set(self.found.values())
        return [at for at in range(len(self.table.names)) if at not in taken]

    def _with_names(self, names: list[str]) -> list[int]:
        keys = set(map(name_key, names))
        taken = {at for (role, _), at in self.found.items() if role not in _BESIDE_ANY}
        free = [at for at in range(len(self.table.names)) if at not in taken]
        return [at for at in free if name_key(self.table.names[at]) in keys]

    def guess(self, role: str, *, insist: bool = False) -> None:
        """Take the column with a usual name for this role, if exactly one column has such a name.

        With `insist`, several such columns are an error. Otherwise none of them is taken.
        """
        if self.has(role):
            return
        fitting = self._with_names(USUAL_NAMES[role].split())
        if role == "score" and not fitting:
            fitting = self._with_names(_positive_score_names(self.options))
        names = listed(quoted(self.table.names[at]) for at in fitting)
        problem = f"{self.table.source} has several columns that could be the {role}: {names}."
        if len(fitting) == 1:
            self.found[role, 0 if role == "id" else None] = fitting[0]
            self._guessed.add(role)
        elif fitting and insist and role == "prediction":
            hint = doubts.score_hint(self.table, self._free)
            raise InputError(
                f"No score column was found.{hint} {problem} Choose one with "
                f"{option('prediction_col')}."
            )
        elif fitting and insist:
            raise InputError(f"{problem} Choose one with {option(f'{role}_col')}.")
        elif fitting and role == "id":
            self.notes.append(f"{problem} None is used; choose with {option('id_col')}.")

    def require(self, role: str) -> None:
        self.guess(role, insist=True)
        if not self.has(role):
            usual = ", ".join(USUAL_NAMES[role].split()[:4])
            hint = doubts.several_labels_hint(self.table, self._free) if role == "label" else ""
            raise doubts.no_header(self.table) or InputError(
                f"{self.table.source} has no {role} column with a usual name ({usual}, ...). "
                f"Name it with {option(f'{role}_col')}. {self.table.contents}{hint}"
            )

    def ids_and_split(self, *, by_id: bool, both: bool) -> None:
        """Find the ids and the column that names each row's split.

        Ids are required if labels are joined `by_id`, and the split if the table has `both`.
        """
        for role, required in (("id", by_id), ("split", both)):
            if required:
                self.require(role)
            else:
                self.guess(role)

    def outputs(self) -> None:
        """Find the columns with the model's scores or predicted classes, or raise an error."""
        if self.has("class_score"):
            if self.has("score"):
                raise InputError(
                    f"Give {option('score_col')} or {option('class_score')}, not both."
                )
            return
        self.guess("score", insist=not self.has("prediction"))
        self.guess("prediction", insist=not self.has("score"))
        if not self.has("score") and not self.has("prediction"):
            raise doubts.no_header(self.table) or InputError(
                f"{self.table.source} has no score column with a usual name (score, y_score, "
                f"probability, ...). Name it with {option('score_col')}, or give "
                f"{option('prediction_col')}, or {option('class_score')} for each class. "
                f"{self.table.contents}" + doubts.score_hint(self.table, self._free)
            )

    def mention_unused(self) -> None:
        """Add a note for a column that is named like a weight or a count but is not used."""
        for role, names in _ONLY_BY_FLAG.items():
            if not self.options.columns_for(role) and (unused := self._with_names(names)):
                self.notes.append(
                    f"The column {quoted(self.table.names[unused[0]])} is not used. If it is each "
                    f"row's {role}, pass {option(f'{role}_col')}."
                )

    def _rivals(self) -> dict[str, list[str]]:
        found = {}
        if "label" in self._guessed:
            found["label"] = doubts.rival_labels(self.table, self.found["label", None], self._free)
        if "score" in self._guessed:
            at = self.found["score", None]
            weak = name_key(self.table.names[at]) not in _USUAL and not self.options.prediction_col
            found["score"] = doubts.rival_scores(self.table, at, self._free, weak=weak)
        return found

    @property
    def _has_repeat_column(self) -> bool:
        """Return whether the repeats of a cross-validation have a column apart from the folds."""
        return self.has("repeat") and self.found["repeat", None] != self.found.get(("fold", None))

    def _row_numbers(self) -> list[int]:
        """Return the guessed id and row-number columns, whose values are expected to be unique."""
        if self._has_repeat_column or (self.has("id") and "id" not in self._guessed):
            return []
        found = [at for (role, _), at in self.found.items() if role == "id"]
        others = {at for (role, _), at in self.found.items() if role != "id"}
        return [at for at in found + self._with_names(_ROW_NUMBERS)[:1] if at not in others]

    def _reject_two_roles(self) -> None:
        role_of: dict[int, str] = {}
        priced = [at for (role, _), at in self.found.items() if role == "amount"]
        for (role, _), at in self.found.items():
            if role in ("weight", "count") and at in priced:
                raise InputError(
                    f"The plan already prices each row by {quoted(self.table.names[at])}. As a "
                    f"{role} too, each amount would count twice and inflate the alerts. Leave out "
                    f"{option(f'{role}_col')}."
                )
            if role in _MAY_SHARE:
                continue
            if at in role_of:
                raise InputError(
                    f"{self.table.source}: column {quoted(self.table.names[at])} is given both as "
                    f"the {role_of[at]} and as the {role.replace('_', ' ')}. Name another column "
                    "for one of them."
                )
            role_of[at] = role.replace("_", " ")

    def read(self) -> Columns:
        """Read the columns that were found, with notes on whatever casts doubt on the guesses."""
        self._reject_two_roles()
        table, free, numbering = self.table, self._free, self._row_numbers()
        notes = self.notes + doubts.header_notes(table, list(self.found.values()), _USUAL)
        rivals, guessed = self._rivals(), set(self._guessed)
        columns = table.read([*self.found.values(), *numbering])
        by_role = {role: columns[at] for role, at in self.found.items()}
        fold = None if self._has_repeat_column else by_role.get(("fold", None))
        if fold and (parts := fold_names.fold_and_repeat(fold)):
            by_role["fold", None], by_role["repeat", None] = parts
            notes.append(
                f"The column {quoted(fold.name)} names both the fold and the repeat of each row, "
                "so the rows are read as a repeated cross-validation."
            )
            # Each repeat lists the rows in another order, so row numbers must match them up.
            if numbering and not self.has("id"):
                by_role["id", 0] = columns[numbering[0]]
                guessed.add("id")
        else:
            split = self.found.get(("split", None))
            for at in numbering:
                others = [other for other in free if other != at]
                notes += doubts.copies(table, at, columns[at], split, others)
        unscored = self.has("prediction") and not self.has("score") and not self.has("class_score")
        return Columns(
            table.source,
            _with_number_formats(by_role),
            frozenset(guessed),
            notes=notes,
            header=table.names,
            inner_names=table.inner_names,
            score_hint=doubts.score_hint(table, free) if unscored else "",
            doubts=rivals,
        )


def _with_number_formats(by_role: dict[Role, Column]) -> dict[Role, Column]:
    """Convert score text to floats, and read the other numeric columns with the scores' decimal
    mark.
    """
    scores = {
        (role, key): compact(column)
        for (role, key), column in by_role.items()
        if role in ("score", "class_score")
    }
    mark = decimal_mark(list(scores.values()))
    amounts = {
        (role, key): replace(column, decimal=mark)
        for (role, key), column in by_role.items()
        if role in ("weight", "count", "amount")
    }
    return by_role | scores | amounts
