"""Decides whether rows with missing values can be dropped without bending the result.

A value is often missing for a reason: only alerts were reviewed, or only faults have an incident
number. Dropping such rows removes a whole class, or one whole side of the threshold.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.datasets.predictions import Categories, Mask
from evallog.errors import InputError
from evallog.inputs.columns import cells, numbers
from evallog.inputs.columns.roles import Columns
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose

# A judgement: with this share gone, what is left of a class or side no longer stands for it.
_NEARLY_ALL = 0.9
# A judgement: fewer rows than this may be the lowest-scoring ones by chance.
_ROWS_THAT_MAKE_A_SIDE = 10


def with_advice(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    """Return the columns, each with a check of whether dropping its incomplete rows would bias the
    run.
    """
    # Only these are kept alive, so that the text of the ids can be freed once it is hashed.
    deciding = columns.only("label", "score", "prediction")
    by_role = {
        (role, key): replace(
            column, instead_of_dropping=partial(advice, deciding, options, purpose, role)
        )
        for (role, key), column in columns.by_role.items()
    }
    return replace(columns, by_role=by_role)


def advice(
    columns: Columns, options: FileOptions, purpose: Purpose, role: str, lacking: Mask
) -> str | None:
    """Return why rows that lack a value must be kept, and what to do, or None if they can go."""
    loss = lost_by_dropping(columns, options, purpose, lacking, unlabelled=role == "label")
    if loss is None:
        return None
    return f"They cannot be left out, because that would remove {loss}. {_way_on(role)}"


def loss_notes(columns: Columns, loss: str | None) -> list[str]:
    """Return a note if the dropped rows were a whole class, or all rows on one side of the
    threshold.
    """
    if loss is None:
        return []
    return [
        f"{option('drop_missing', True)} removed {loss} from {columns.source}, so the metrics do "
        "not describe the whole set. Fill in the missing values instead."
    ]


def _way_on(role: str) -> str:
    if role == "label":
        return (
            "If an empty cell stands for a class, write that class there. If the rows were never "
            "reviewed, label a random sample of them, remove the rest, and say how many rows each "
            f"labelled row stands for with {option('weight_col')}."
        )
    if role == "cluster":
        return (
            "Give each of these rows a cluster too: its machine or day or, if the row is "
            "independent of all others, a value of its own, such as its id."
        )
    if role == "amount":
        return "Fill in each row's amount, or 0 where a mistake on that row costs nothing."
    if role in ("weight", "count"):
        return f"Fill in the {role} 1 for each row that stands only for itself."
    return f"Fill in the {role} of each of these rows."


def lost_by_dropping(
    columns: Columns,
    options: FileOptions,
    purpose: Purpose,
    dropped: Mask,
    *,
    unlabelled: bool = False,
) -> str | None:
    """Describe the class or side of the threshold that dropping these rows would remove, if any.

    With `unlabelled`, the labels of the dropped rows are words for "unknown", and not classes.
    """
    not_classes = {""}
    # A column that cannot be read gets its own error once the missing values are dealt with.
    with suppress(InputError):
        if label := columns.one("label"):
            labels = cells.categories(label, options.missing, limits.CLASSES, "classes")
            if unlabelled:
                not_classes |= _values_in(labels, dropped)
            if lost := _lost_value(labels, dropped, not_classes, "of the class"):
                return lost
            kept = _values_in(labels, ~dropped)
            # A batch from service may well hold one class only.
            if len(kept) == 1 and not purpose.classes:
                return f"every row that is not of the class {quoted(kept.pop())}"
    if dropped.sum() < _ROWS_THAT_MAKE_A_SIDE:
        return None
    with suppress(InputError):
        if prediction := columns.one("prediction"):
            answers = cells.categories(prediction, options.missing, limits.CLASSES, "classes")
            return _lost_value(answers, dropped, not_classes, "predicted as")
        return _lost_side(columns, options, purpose, dropped)
    return None


def lost_class(columns: Columns, options: FileOptions, dropped: Mask) -> str | None:
    """Describe a class of which no row at all would be left if these rows were dropped, if any."""
    if (label := columns.one("label")) is None:
        return None
    labels = cells.categories(label, options.missing, limits.CLASSES, "classes")
    return _lost_value(labels, dropped, {"", *_values_in(labels, ~dropped)}, "of the class")


def _values_in(found: Categories, rows: Mask) -> set[str]:
    return {found.values[code] for code in np.unique(found.codes[rows])}


def _lost_value(found: Categories, dropped: Mask, ignored: set[str], relation: str) -> str | None:
    totals = np.bincount(found.codes, minlength=len(found.values))
    lost = np.bincount(found.codes[dropped], minlength=len(found.values))
    for value, total, gone in zip(found.values, totals, lost, strict=True):
        if value not in ignored and gone and gone >= _NEARLY_ALL * total:
            return _share(int(gone), int(total), f"{relation} {quoted(value)}")
    return None


def _lost_side(
    columns: Columns, options: FileOptions, purpose: Purpose, dropped: Mask
) -> str | None:
    score = columns.one("score")
    if score is None:
        return None
    scores, absent = numbers.with_gaps(score, options.missing, "score")
    scores, dropped = scores[~absent], dropped[~absent]
    if dropped.sum() < _ROWS_THAT_MAKE_A_SIDE or dropped.all():
        return None
    if purpose.threshold is not None:
        lower = options.lower_is_positive or purpose.lower_is_positive
        alerts = scores <= purpose.threshold if lower else scores >= purpose.threshold
        if lost := lost_side_of_threshold(alerts, dropped):
            return lost
    if scores[dropped].max() < (lowest_kept := scores[~dropped].min()):
        return f"every row with a score below {lowest_kept:g}"
    if scores[dropped].min() > (highest_kept := scores[~dropped].max()):
        return f"every row with a score above {highest_kept:g}"
    return None


def lost_side_of_threshold(alerts: Mask, dropped: Mask) -> str | None:
    """Describe the side of a threshold that dropping these rows would nearly empty, if any."""
    if dropped.sum() < _ROWS_THAT_MAKE_A_SIDE:
        return None
    for side, description in ((alerts, "that alert"), (~alerts, "that do not alert")):
        gone = int((dropped & side).sum())
        if gone and gone >= _NEARLY_ALL * side.sum():
            return _share(gone, int(side.sum()), description)
    return None


def _share(gone: int, total: int, description: str) -> str:
    if gone == total:
        return f"all rows {description}"
    return f"{gone:,} of the {total:,} rows {description}"
