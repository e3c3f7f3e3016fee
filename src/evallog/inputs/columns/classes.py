"""Which classes there are, in what order, and which one is positive."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evallog.basics import limits
from evallog.basics.values import as_number
from evallog.basics.wording import counted, listed, quoted, suggestion
from evallog.datasets.predictions import Categories, Codes, Mask
from evallog.entries.terms import ABSTAINED
from evallog.errors import InputError
from evallog.inputs.columns.cells import canonical_label, natural_order, near_twins, spelling_key
from evallog.inputs.table import DESCRIBING_ROWS, Column

_USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))
_BOOLEAN_SYNONYMS = {"true": "1", "false": "0", "1": "true", "0": "false"}
_LOOK_MISSING = ("na", "nan", "null", "none", "#na", "?", "-", "<na>")


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of true or predicted classes. Where there is no answer, the code is ABSTAINED."""

    column: Column
    found: Categories

    @property
    def values(self) -> tuple[str, ...]:
        return self.found.values

    def rows_of(self, value: str) -> Mask:
        if value not in self.values:
            return np.zeros(len(self.found.codes), bool)
        rows: Mask = self.found.codes == self.values.index(value)
        return rows

    def describe(self, value: str) -> str:
        """The value, how many rows have it, and where it first occurs."""
        rows = self.rows_of(value)
        place = self.column.at(int(rows.argmax()))
        return f"{quoted(value)} ({counted(int(rows.sum()), 'row')}, first at {place})"

    def renamed(self, names: Sequence[str | None]) -> "Labels":
        """With these names for its values, of which several may become one. None is no answer."""
        if tuple(names) == self.values:
            return self
        merged = sorted({name for name in names if name is not None}, key=natural_order)
        code_of = {None: ABSTAINED} | {name: code for code, name in enumerate(merged)}
        codes = np.array([code_of[name] for name in names], np.int16)[self.found.codes]
        return Labels(self.column, Categories(tuple(merged), codes))

    def spelled_as(self, classes: Collection[str]) -> "Labels":
        return self.renamed([class_of(value, classes) for value in self.values])

    def coded(self, classes: Sequence[str]) -> Codes:
        code_of = {name: code for code, name in enumerate(classes)}
        recode = [code_of[class_of(value, code_of)] for value in self.values]
        # ABSTAINED, being -1, picks the last. With two classes it is no alert.
        recode.append(0 if len(classes) == 2 else ABSTAINED)
        codes: Codes = np.array(recode, np.int16)[self.found.codes]
        return codes


def class_of(value: str, classes: Collection[str]) -> str:
    """True and 1 are one class where the other column has only the one spelling."""
    synonym = _BOOLEAN_SYNONYMS.get(value, value)
    return synonym if value not in classes and synonym in classes and len(classes) == 2 else value


def _describe(value: str, columns: Iterable[Labels]) -> str:
    return next((each.describe(value) for each in columns if value in each.values), quoted(value))


def _union(columns: Sequence[Labels], known: Iterable[str] = ()) -> list[str]:
    names = list(known)
    for column in columns:
        seen = set(names)
        names += [value for value in column.values if class_of(value, seen) not in seen]
    return names


def _usual_pair(names: Sequence[str]) -> tuple[str, str] | None:
    by_folded = {name.casefold(): name for name in names}
    for negative, positive in _USUAL_PAIRS:
        if negative in by_folded and positive in by_folded:
            return by_folded[negative], by_folded[positive]
    return None


def _reject_near_duplicates(names: Sequence[str], columns: Sequence[Labels]) -> None:
    if twins := near_twins(names):
        raise InputError(
            f"Two labels differ only in case or punctuation: {_describe(twins[0], columns)} and "
            f"{_describe(twins[1], columns)}. Spell them alike, or rename one if they are two "
            "classes. For a predicted class there is also --map-class THEIRS=OURS."
        )


def _other_coding(true: Sequence[Labels], predicted: Sequence[Labels]) -> InputError | None:
    """Two columns with two values each, and not the same two."""
    first, *others = true
    for other in (*others, *predicted) if len(first.values) == 2 else ():
        strays = _union([other], first.values)[2:]
        if strays and len(other.values) <= 2:
            way_on = "Write the labels alike."
            if other in predicted:
                way_on = (
                    "Say which label each predicted class means with --map-class THEIRS=OURS; for "
                    "one that is no answer there is --abstain."
                )
            return InputError(
                f"The codings differ: {quoted(other.column.name)} has "
                f"{listed(map(quoted, other.values))}, where the labels in {first.column.source} "
                f"are {listed(map(quoted, first.values))}. That makes a third label: "
                f"{other.describe(strays[0])}. {way_on}"
            )
    return None


def _describing_rows(labels: Labels) -> bool:
    """Whether the first two rows have values of their own, as where they give types and roles."""
    codes = labels.found.codes
    return len(codes) >= 10 and codes[0] != codes[1] and not np.isin(codes[2:], codes[:2]).any()


def _stray_advice(stray: str, true: Sequence[Labels]) -> str:
    """Dropping rows is offered only for a label that is unknown, never for one that is hard."""
    holding = [each for each in true if stray in each.values]
    if not holding:
        return (
            f"If it is no answer, pass --abstain {quoted(stray)}; if it means a label, say which "
            "with --map-class THEIRS=OURS."
        )
    if _describing_rows(holding[0]):
        return DESCRIBING_ROWS
    if _looks_missing(stray) or spelling_key(stray) in ("unknown", "unlabeled", "unlabelled"):
        return f"Correct it, or pass --missing {quoted(stray)} --drop-missing."
    return "Correct it or, if it marks a label that is not known, declare it with --missing."


def _third_label(
    names: Sequence[str],
    true: Sequence[Labels],
    predicted: Sequence[Labels],
    why: str,
    otherwise: str,
) -> InputError:
    if true and (error := _other_coding(true, predicted)):
        return error
    columns, occurring = [*true, *predicted], _union(true)

    def size(name: str) -> int:
        return sum(int(each.rows_of(name).sum()) for each in columns)

    pair = (
        occurring
        if len(occurring) == 2
        else _usual_pair(names) or sorted(names[:50], key=size)[-2:]
    )
    stray = next(name for name in names if name not in pair)
    return InputError(
        f"A two-class run ({why}) has a third label: {_describe(stray, columns)}. The values are "
        f"{listed(map(quoted, names))}. {_stray_advice(stray, true)} If there are many classes, "
        f"{otherwise}."
    )


def resolve_classes(
    true: Sequence[Labels],
    predicted: Sequence[Labels],
    scored: Sequence[str],
    positive: Any,
    *,
    by_score: bool,
    notes: list[str],
) -> tuple[str, ...]:
    """(negative, positive), or the classes that occur followed by those that are only predicted."""
    occurring = sorted(_union(true), key=natural_order)
    seen = _union(predicted, occurring)
    names = list(dict.fromkeys([*seen, *scored]))
    columns = [*true, *predicted]
    limits.check_classes(len(names))
    _reject_near_duplicates(names, columns)
    if len(occurring) < 2:
        raise one_class(true[0].column.source, occurring[0])
    if len(names) == 2:
        return _ordered_pair(names, positive, true[0].column.source)
    if by_score:
        advice = "give --prediction-col or --class-score"
        raise _third_label(names, true, predicted, "one score a row", advice)
    if positive is not None:
        raise _third_label(names, true, predicted, "--positive is given", "leave --positive out")
    _reject_stray_labels(names, occurring, true, predicted, scored)
    if only_predicted := seen[len(occurring) :]:
        notes.append(
            f"Predicted, but never a label: {listed(map(quoted, only_predicted))}. Each counts as "
            "a class, which lowers the macro averages. If it is no answer, pass --abstain "
            f"{quoted(only_predicted[0] if len(only_predicted) == 1 else '*')}."
        )
    if len(occurring) == 4 and _usual_pair(occurring) and _describing_rows(true[0]):
        notes.append(f"Two of the classes occur only in the first two rows. {DESCRIBING_ROWS}")
    if len(names) == 3 and not scored and len(predictions := _union(predicted)) == 2:
        # Words have no usual pair by which a mistyped label could be told from a rare class.
        third = next(name for name in names if name not in predictions)
        notes.append(
            f"The label {_describe(third, columns)} is never predicted, and makes this a run of "
            "three classes. If there are two, correct it."
        )
    if odd := [name for name in occurring if _looks_missing(name)]:
        notes.append(
            f"Taken as classes: {listed(map(quoted, odd))}. If they stand for missing values, "
            "pass --missing and --drop-missing."
        )
    return tuple(names)


def unlabelled_classes(
    predicted: Sequence[Labels], scored: Sequence[str], positive: Any, source: str
) -> tuple[str, ...]:
    """Where no label is known yet. A class that nothing names is 0, or the usual other one."""
    names = sorted(_union(predicted, scored), key=natural_order)
    limits.check_classes(len(names))
    _reject_near_duplicates(names, predicted)
    if len(names) > 2:
        if positive is not None:
            raise _third_label(names, [], predicted, "--positive is given", "leave --positive out")
        return tuple(names)
    if len(names) < 2 and positive is not None:
        names = list(dict.fromkeys([*names, canonical_label(positive)]))
    if len(names) < 2:
        only = names[0] if names else "1"
        pair = next((each for each in _USUAL_PAIRS if only.casefold() in each), ("0",))
        names = [next(name for name in pair if name != only.casefold()), only]
    return _ordered_pair(names, positive, source)


def _looks_missing(name: str) -> bool:
    return spelling_key(name) in _LOOK_MISSING or name == "\\N"


def _reject_stray_labels(
    names: list[str],
    occurring: list[str],
    true: Sequence[Labels],
    predicted: Sequence[Labels],
    scored: Sequence[str],
) -> None:
    """Catches what would turn two classes into many, or predictions into classes of their own."""
    pair, columns = _usual_pair(occurring), [*true, *predicted]
    others = [name for name in names if name not in (pair or ())]
    if pair and len(others) <= 2 and not set(others) <= set(scored):
        words = pair[1] in ("1", "true") and all(as_number(name) is None for name in others)
        # A word that the model predicts too, as in true, false and neither, is a class.
        everywhere = all(name in column.values for name in others for column in columns)
        if len(occurring) == 2 or (words and not everywhere) or all(map(_looks_missing, others)):
            why = f"the labels are {pair[0]} and {pair[1]}"
            raise _third_label(names, true, predicted, why, "give a --class-score for each")
    for column in columns:
        if column.values and not set(column.values) & set(occurring):
            raise InputError(
                f"{column.column.source}: no value of {quoted(column.column.name)} "
                f"({listed(map(quoted, column.values), 4)}) is among the labels "
                f"({listed(map(quoted, occurring), 4)}). Say which label each means with "
                "--map-class THEIRS=OURS; a column of scores goes with --score-col."
            )


def one_class(source: str, name: str) -> InputError:
    return InputError(
        f"{source} has only one class, {quoted(name)}. A split needs rows of at least two."
    )


def _ordered_pair(names: list[str], positive: Any, source: str) -> tuple[str, str]:
    shown = listed(map(quoted, names))
    if positive is None:
        if pair := _usual_pair(names):
            return pair
        raise InputError(
            f"The labels in {source} are {shown}. Say which is the positive class with --positive."
        )
    wanted = class_of(canonical_label(positive), names)
    matching = [name for name in names if name.casefold() == wanted.casefold()]
    if not matching:
        raise InputError(
            f"--positive {quoted(positive)} is not a label in {source}, which has {shown}."
            + suggestion(wanted, names)
        )
    return names[1 - names.index(matching[0])], matching[0]


def known_classes(
    true: Sequence[Labels], predicted: Sequence[Labels], classes: Sequence[str]
) -> tuple[str, ...]:
    """For a later batch, which may lack some of its run's classes but can bring no new one."""
    columns = [*true, *predicted]
    if strays := _union(columns, classes)[len(classes) :]:
        raise InputError(
            f"The label {_describe(strays[0], columns)} is not one of the run's classes, "
            f"{listed(map(quoted, classes))}. {_stray_advice(strays[0], true)}"
        )
    return tuple(classes)
