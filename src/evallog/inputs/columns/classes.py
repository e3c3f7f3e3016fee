"""Works out which classes a run has, their order, and which class is the positive one."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from evallog.basics import limits
from evallog.basics.messages import option, options
from evallog.basics.terms import ABSTAINED
from evallog.basics.values import as_number
from evallog.basics.wording import counted, listed, quoted, suggestion
from evallog.datasets.predictions import Categories, Codes, Mask
from evallog.errors import InputError
from evallog.inputs.columns.cells import canonical_label, natural_order, near_twins, spelling_key
from evallog.inputs.table import DESCRIBING_ROWS, Column

# The (negative, positive) labels for which the positive class need not be named.
_USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))
_BOOLEAN_SYNONYMS = {"true": "1", "false": "0", "1": "true", "0": "false"}
_LOOK_MISSING = ("na", "nan", "null", "none", "#na", "?", "-", "<na>")
# A judgement: in fewer rows, the first two may have labels of their own by chance.
_ROWS_TO_TELL_DESCRIPTIONS = 10
# Counting a label's rows takes a pass over the column, so only this many labels are counted.
_LABELS_COUNTED = 50


def map_class_form() -> str:
    """Return the option that maps a predicted class to a label, with placeholders for both."""
    return option("map_class", {"THEIRS": "OURS"})


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of true or predicted classes. A row without an answer has the code ABSTAINED."""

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
        """Return a label with its number of rows and its first place, for use in a message."""
        rows = self.rows_of(value)
        place = self.column.at(int(rows.argmax()))
        return f"{quoted(value)} ({counted(int(rows.sum()), 'row')}, first at {place})"

    def renamed(self, names: Sequence[str | None]) -> "Labels":
        """Return the labels with a new name for each distinct value.

        Values that get the same name are merged, and the name None turns a value into an
        abstention.
        """
        if tuple(names) == self.values:
            return self
        merged = sorted({name for name in names if name is not None}, key=natural_order)
        code_of = {None: ABSTAINED} | {name: code for code, name in enumerate(merged)}
        codes = np.array([code_of[name] for name in names], np.int16)[self.found.codes]
        return Labels(self.column, Categories(tuple(merged), codes))

    def spelled_as(self, classes: Collection[str]) -> "Labels":
        return self.renamed([class_of(value, classes) for value in self.values])

    def coded(self, classes: Sequence[str]) -> Codes:
        """Return each row's class as its position in `classes`."""
        code_of = {name: code for code, name in enumerate(classes)}
        recode = [code_of[class_of(value, code_of)] for value in self.values]
        # The code ABSTAINED is -1, and so picks this last entry. With two classes, an abstention
        # counts as the negative class.
        recode.append(0 if len(classes) == 2 else ABSTAINED)
        codes: Codes = np.array(recode, np.int16)[self.found.codes]
        return codes


def class_of(value: str, classes: Collection[str]) -> str:
    """Return the class that a value means, taking true for 1 and false for 0 or the reverse.

    A value is translated only if there are two classes and it is not one of them itself.
    """
    synonym = _BOOLEAN_SYNONYMS.get(value, value)
    return synonym if value not in classes and synonym in classes and len(classes) == 2 else value


def _describe(value: str, columns: Iterable[Labels]) -> str:
    return next(
        (column.describe(value) for column in columns if value in column.values), quoted(value)
    )


def _union(columns: Sequence[Labels], known: Iterable[str] = ()) -> list[str]:
    """Return the `known` classes, followed by the other classes that the columns hold."""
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
            f"classes. For a predicted class there is also {map_class_form()}."
        )


def _other_coding(true: Sequence[Labels], predicted: Sequence[Labels]) -> InputError | None:
    """Return an error if two columns spell their two classes differently, as 0/1 and no/yes."""
    first, *others = true
    for other in (*others, *predicted) if len(first.values) == 2 else ():
        strays = _union([other], first.values)[2:]
        if strays and len(other.values) <= 2:
            way_on = "Write the labels alike."
            if other in predicted:
                way_on = (
                    f"Say which label each predicted class means with {map_class_form()}; for "
                    f"one that is no answer there is {option('abstain')}."
                )
            return InputError(
                f"The codings differ: {quoted(other.column.name)} has "
                f"{listed(map(quoted, other.values))}, where the labels in {first.column.source} "
                f"are {listed(map(quoted, first.values))}. That makes a third label: "
                f"{other.describe(strays[0])}. {way_on}"
            )
    return None


def _describing_rows(labels: Labels) -> bool:
    """Return whether the labels of the first two rows never occur again.

    That happens where a tool writes each column's type and role in two rows under the header.
    """
    codes = labels.found.codes
    return (
        len(codes) >= _ROWS_TO_TELL_DESCRIPTIONS
        and codes[0] != codes[1]
        and not np.isin(codes[2:], codes[:2]).any()
    )


def _stray_advice(stray: str, true: Sequence[Labels]) -> str:
    """Return the advice for an error about an unexpected label or predicted class.

    Dropping the rows is offered only where the label means "unknown". It is never offered for a
    label that marks a case as hard to judge.
    """
    holding = [labels for labels in true if stray in labels.values]
    if not holding:
        return (
            f"If it is no answer, pass {option('abstain', stray)}; if it means a label, say which "
            f"with {map_class_form()}."
        )
    if _describing_rows(holding[0]):
        return DESCRIBING_ROWS
    if _looks_missing(stray) or spelling_key(stray) in ("unknown", "unlabeled", "unlabelled"):
        for labels in holding:
            if advice := labels.column.instead_of_dropping(labels.rows_of(stray)):
                return f"These rows seem to lack a label. {advice}"
        return f"Correct it, or pass {options(missing=stray, drop_missing=True)}."
    return f"Correct it or, if it marks an unknown label, declare it with {option('missing')}."


def _third_label(
    names: Sequence[str],
    true: Sequence[Labels],
    predicted: Sequence[Labels],
    why: str,
    otherwise: str,
) -> InputError:
    """Return the error for a third label in a run that must have two classes.

    `why` says why there must be two, and `otherwise` says what to do if there really are more.
    """
    if true and (error := _other_coding(true, predicted)):
        return error
    columns, occurring = [*true, *predicted], _union(true)

    def size(name: str) -> int:
        return sum(int(column.rows_of(name).sum()) for column in columns)

    pair = (
        occurring
        if len(occurring) == 2
        else _usual_pair(names) or sorted(names[:_LABELS_COUNTED], key=size)[-2:]
    )
    stray = next(name for name in names if name not in pair)
    return InputError(
        f"A two-class run ({why}) has a third label: {_describe(stray, columns)}. The values are "
        f"{listed(map(quoted, names))}. {_stray_advice(stray, true)} If there are many classes, "
        f"{otherwise}."
    )


def _many_classes_with_positive(
    names: Sequence[str], true: Sequence[Labels], predicted: Sequence[Labels]
) -> InputError:
    named = option("positive")
    return _third_label(names, true, predicted, f"{named} is given", f"leave {named} out")


def resolve_classes(
    true: Sequence[Labels],
    predicted: Sequence[Labels],
    scored: Sequence[str],
    positive: str | None,
    *,
    by_score: bool,
    notes: list[str],
) -> tuple[str, ...]:
    """Return the classes of labelled rows, or raise an error for labels that look mistaken.

    Two classes come as (negative, positive). With more, the classes that occur as labels come
    first, and the classes that are only predicted follow. `scored` lists the classes that have a
    score column, and `by_score` says that a split has only one score a row.
    """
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
        advice = f"give {option('prediction_col')} or {option('class_score')}"
        raise _third_label(names, true, predicted, "one score a row", advice)
    if positive is not None:
        raise _many_classes_with_positive(names, true, predicted)
    _reject_stray_labels(names, occurring, true, predicted, scored)
    if only_predicted := seen[len(occurring) :]:
        notes.append(
            f"Predicted, but never a label: {listed(map(quoted, only_predicted))}. Each counts as "
            "a class, which lowers the macro averages. If it is no answer, pass "
            f"{option('abstain', only_predicted[0] if len(only_predicted) == 1 else '*')}."
        )
    if len(occurring) == 4 and _usual_pair(occurring) and _describing_rows(true[0]):
        notes.append(f"Two of the classes occur only in the first two rows. {DESCRIBING_ROWS}")
    if len(names) == 3 and not scored and len(predictions := _union(predicted)) == 2:
        # Among labels that are words, a typing error cannot be told from a rare class.
        third = next(name for name in names if name not in predictions)
        notes.append(
            f"The label {_describe(third, columns)} is never predicted, and makes this a run of "
            "three classes. If there are two, correct it."
        )
    if odd := [name for name in occurring if _looks_missing(name)]:
        notes.append(
            f"Taken as classes: {listed(map(quoted, odd))}. If they stand for missing values, "
            f"declare them with {option('missing')}."
        )
    return tuple(names)


def unlabelled_classes(
    predicted: Sequence[Labels], scored: Sequence[str], positive: str | None, source: str
) -> tuple[str, ...]:
    """Return the class names for submitted predictions whose true labels are not known yet.

    If the predictions name only one class, the second class is its usual opposite (no for yes), or
    else 0.
    """
    names = sorted(_union(predicted, scored), key=natural_order)
    limits.check_classes(len(names))
    _reject_near_duplicates(names, predicted)
    if len(names) > 2:
        if positive is not None:
            raise _many_classes_with_positive(names, [], predicted)
        return tuple(names)
    if len(names) < 2 and positive is not None:
        names = list(dict.fromkeys([*names, canonical_label(positive)]))
    if len(names) < 2:
        only = names[0] if names else "1"
        pair = next((usual for usual in _USUAL_PAIRS if only.casefold() in usual), ("0",))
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
    """Raise an error where stray values would silently add classes to a run.

    That is so for one or two odd values beside a usual pair such as 0 and 1, and for a column of
    predictions that shares no value with the labels.
    """
    pair, columns = _usual_pair(occurring), [*true, *predicted]
    others = [name for name in names if name not in (pair or ())]
    if pair and len(others) <= 2 and not set(others) <= set(scored):
        words = pair[1] in ("1", "true") and all(as_number(name) is None for name in others)
        # A word that the model predicts too, as in true, false and neither, is a class.
        everywhere = all(name in column.values for name in others for column in columns)
        if len(occurring) == 2 or (words and not everywhere) or all(map(_looks_missing, others)):
            why = f"the labels are {pair[0]} and {pair[1]}"
            raise _third_label(
                names, true, predicted, why, f"give {option('class_score')} for each"
            )
    for column in columns:
        if column.values and not set(column.values) & set(occurring):
            raise InputError(
                f"{column.column.source}: no value of {quoted(column.column.name)} "
                f"({listed(map(quoted, column.values), 4)}) is among the labels "
                f"({listed(map(quoted, occurring), 4)}). Say which label each means with "
                f"{map_class_form()}; a column of scores goes with {option('score_col')}."
            )


def one_class(source: str, name: str) -> InputError:
    return InputError(
        f"{source} has only one class, {quoted(name)}. Add rows of the other class: nothing can "
        "be measured without both."
    )


def _ordered_pair(names: list[str], positive: str | None, source: str) -> tuple[str, str]:
    """Return two classes as (negative, positive), or raise an error if that is unclear."""
    shown = listed(map(quoted, names))
    if positive is None:
        if pair := _usual_pair(names):
            return pair
        raise InputError(
            f"The labels in {source} are {shown}. Say which is the positive class with "
            f"{option('positive')}."
        )
    wanted = class_of(canonical_label(positive), names)
    matching = [name for name in names if name.casefold() == wanted.casefold()]
    if not matching:
        raise InputError(
            f"The positive class {quoted(positive)} is not a label in {source}, which has {shown}. "
            f"Give one of those to {option('positive')}." + suggestion(wanted, names)
        )
    return names[1 - names.index(matching[0])], matching[0]


def known_classes(
    true: Sequence[Labels], predicted: Sequence[Labels], classes: Sequence[str]
) -> tuple[str, ...]:
    """Return a run's classes for a later batch, or raise an error if the batch has a new class."""
    columns = [*true, *predicted]
    if strays := _union(columns, classes)[len(classes) :]:
        raise InputError(
            f"The label {_describe(strays[0], columns)} is not one of the run's classes, "
            f"{listed(map(quoted, classes))}. {_stray_advice(strays[0], true)}"
        )
    return tuple(classes)
