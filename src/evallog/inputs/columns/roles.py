"""Which column is the label, which the score, and so on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.wording import flag, listed, quoted
from evallog.errors import InputError
from evallog.inputs.columns import doubts
from evallog.inputs.columns.cells import canonical_label
from evallog.inputs.columns.numbers import compact, decimal_mark
from evallog.inputs.formats.opening import open_table
from evallog.inputs.options import FileOptions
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
_ONLY_BY_FLAG = {
    "count": ["count", "count(*)", "count(1)", "cnt", "n", "n_rows"],
    "weight": ["weight", "weights", "sample_weight"],
}
_ROW_NUMBERS = ["row", "row_ids", "row_index", "row_number", "row_num", "index", "idx", "inst#"]
# A column may have these roles beside another.
_MAY_SHARE = ("group", "id", "cluster", "fold")

Role = tuple[str, Any]


@dataclass(frozen=True, eq=False)
class Columns:
    """One table's columns by (role, key). Ids, groups and class scores have several keys."""

    source: str
    by_role: dict[Role, Column]
    guessed: frozenset[str] = frozenset()
    dropped: int = 0
    notes: list[str] = field(default_factory=list)
    header: Sequence[str] = ()
    # Where no score was found, a sentence on the columns that may hold it.
    score_hint: str = ""
    # By role, what speaks against the guess of its column.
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
        """A column of the table for each class, as H2O and caret name their scores; or none."""
        by_key = {name_key(name): name for name in self.header}
        for prefix in (*_BEFORE_A_CLASS, "p", ""):
            keys = [name_key(prefix + name) for name in classes]
            if all(key in by_key for key in keys):
                return [by_key[key] for key in keys]
        return []

    def names(self) -> dict[str, Any]:
        """By role: a name, a list for ids and groups, and a dict for class scores."""
        names: dict[str, Any] = {}
        for (role, key), column in self.without(*self.unnamed).by_role.items():
            if role in ("id", "group"):
                names.setdefault(role, []).append(column.name)
            elif role == "class_score":
                names.setdefault(role, {})[key] = column.name
            else:
                names[role] = column.name
        return {} if "pair" in self.guessed else names

    def without(self, *roles: str) -> Self:
        return replace(self, by_role={r: c for r, c in self.by_role.items() if r[0] not in roles})

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(self, by_role={role: each.take(rows) for role, each in self.by_role.items()})

    def drop(self, unwanted: NDArray[np.bool_], stand_for: int | None = None) -> Self:
        """`stand_for` is the number of dropped rows, where they are counted rows."""
        if not unwanted.any():
            return self
        if unwanted.all():
            raise InputError(f"{self.source} has no rows left once the missing ones are dropped.")
        kept = self.take(np.flatnonzero(~unwanted))
        dropped = int(unwanted.sum()) if stand_for is None else stand_for
        return replace(kept, dropped=self.dropped + dropped)


def _positive_score_names(options: FileOptions) -> list[str]:
    positive = canonical_label(options.positive)
    # Without --positive, these are the only labels that can be the positive class.
    classes = [positive] if positive else ["1", "true", "yes"]
    names = [prefix + name for prefix in _BEFORE_A_CLASS for name in classes]
    return names + ["p1"] * ("1" in classes)


def open_with(given: Any, role: str, options: FileOptions, splits: int = 1) -> Table:
    header = options.header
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
    )


class Finder:
    """Finds a table's columns: first those that options name, then those with a usual name."""

    def __init__(self, table: Table, options: FileOptions) -> None:
        self.table, self.options = table, options
        self.found: dict[Role, int] = {}
        self._guessed: set[str] = set()
        self._notes = list(table.notes)

    def named(self, *roles: str, optional: bool = False) -> None:
        for role in roles:
            option = "class_score" if role == "class_score" else f"{role}_col"
            given = getattr(self.options, option)
            names: dict[Any, str]
            if role == "class_score":
                limits.check_classes(len(given))
                names = {canonical_label(key): name for key, name in given.items()}
                if len(names) < len(given):
                    raise InputError("--class-score names one class twice, in two spellings.")
            elif isinstance(given, tuple):
                names = dict(enumerate(given)) if role == "id" else {name: name for name in given}
            else:
                names = {} if given is None else {None: given}
            for key, name in names.items():
                lacking = self.table.find(name) is None
                if lacking and not optional and (error := doubts.no_header(self.table)):
                    raise error
                if not (lacking and optional):
                    self.found[role, key] = self.table.require(name, flag(option))

    def has(self, role: str) -> bool:
        return any(kind == role for kind, _ in self.found)

    @property
    def _free(self) -> list[int]:
        return [at for at in range(len(self.table.names)) if at not in self.found.values()]

    def _with_names(self, names: list[str]) -> list[int]:
        keys = set(map(name_key, names))
        taken = {at for (role, _), at in self.found.items() if role not in ("group", "cluster")}
        free = [at for at in range(len(self.table.names)) if at not in taken]
        return [at for at in free if name_key(self.table.names[at]) in keys]

    def guess(self, role: str, *, insist: bool = False) -> None:
        """With `insist`, several fitting columns are an error rather than none."""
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
                f"No score column was found.{hint} {problem} Choose one with --prediction-col."
            )
        elif fitting and insist:
            raise InputError(f"{problem} Choose one with --{role}-col.")
        elif fitting and role == "id":
            self._notes.append(f"{problem} None is used; choose with --id-col.")

    def require(self, role: str) -> None:
        self.guess(role, insist=True)
        if not self.has(role):
            usual = ", ".join(USUAL_NAMES[role].split()[:4])
            raise doubts.no_header(self.table) or InputError(
                f"{self.table.source} has no {role} column with a usual name ({usual}, ...). "
                f"Name it with --{role}-col. {self.table.contents}"
            )

    def outputs(self) -> None:
        """The model's side of the table: scores, predicted classes or both."""
        if self.has("class_score"):
            if self.has("score"):
                raise InputError("Give --score-col or --class-score, not both.")
            return
        self.guess("score", insist=not self.has("prediction"))
        self.guess("prediction", insist=not self.has("score"))
        if not self.has("score") and not self.has("prediction"):
            raise doubts.no_header(self.table) or InputError(
                f"{self.table.source} has no score column with a usual name (score, y_score, "
                "probability, ...). Name it with --score-col, or give --prediction-col or a "
                f"--class-score for each class. {self.table.contents}"
                + doubts.score_hint(self.table, self._free)
            )

    def mention_unused(self) -> None:
        for role, names in _ONLY_BY_FLAG.items():
            if getattr(self.options, f"{role}_col") is None and (unused := self._with_names(names)):
                self._notes.append(
                    f"The column {quoted(self.table.names[unused[0]])} is not used. If it is each "
                    f"row's {role}, pass --{role}-col."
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

    def _row_numbers(self) -> list[int]:
        """Columns that should tell the rows apart, unless an option says how they repeat."""
        if self.has("repeat") or (self.has("id") and "id" not in self._guessed):
            return []
        found = [at for (role, _), at in self.found.items() if role == "id"]
        others = {at for (role, _), at in self.found.items() if role != "id"}
        return [at for at in found + self._with_names(_ROW_NUMBERS)[:1] if at not in others]

    def read(self) -> Columns:
        role_of: dict[int, str] = {}
        for (role, _), at in self.found.items():
            if role not in _MAY_SHARE and at in role_of:
                raise InputError(
                    f"{self.table.source}: column {quoted(self.table.names[at])} is given both as "
                    f"the {role_of[at]} and as the {role}.".replace("class_score", "class score")
                )
            if role not in _MAY_SHARE:
                role_of[at] = role
        table, free, numbering = self.table, self._free, self._row_numbers()
        notes = self._notes + doubts.header_notes(table, list(self.found.values()), _USUAL)
        rivals = self._rivals()
        columns = table.read([*self.found.values(), *numbering])
        for at in numbering:
            others = [each for each in free if each != at]
            notes += doubts.copies(table, at, columns[at], self.found.get(("split", None)), others)
        by_role = {role: columns[at] for role, at in self.found.items()}
        scores = {r: compact(c) for r, c in by_role.items() if r[0] in ("score", "class_score")}
        mark = decimal_mark(list(scores.values()))
        by_role |= scores | {
            role: replace(column, decimal=mark)
            for role, column in by_role.items()
            if role[0] in ("weight", "count")
        }
        unscored = self.has("prediction") and not scores
        return Columns(
            table.source,
            by_role,
            frozenset(self._guessed),
            notes=notes,
            header=table.names,
            score_hint=doubts.score_hint(table, free) if unscored else "",
            doubts=rivals,
        )
