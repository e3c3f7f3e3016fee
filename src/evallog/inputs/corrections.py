"""Reads a table of corrected labels, which may cover all of a set's rows or only a few."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evallog.basics.messages import flag_of
from evallog.basics.values import several
from evallog.basics.wording import listed, quoted
from evallog.datasets.predictions import Predictions
from evallog.errors import InputError
from evallog.inputs import splits, truth_join
from evallog.inputs.options import CORRECTION_OPTIONS, FileOptions
from evallog.inputs.preparing import prepare
from evallog.inputs.purpose import Purpose


def correction_flags(options: FileOptions) -> list[str]:
    """Return the flags and values with which `relabel` reads a file as the given options do."""
    words = []
    for keyword in options.without("truth").in_use:
        value = getattr(options, keyword)
        if keyword in CORRECTION_OPTIONS and value is True:
            words.append(flag_of(keyword))
        elif keyword in CORRECTION_OPTIONS:
            words += [word for item in several(value) for word in (flag_of(keyword), item)]
    return words


def read_corrections(
    given: Any, options: FileOptions, classes: Sequence[str]
) -> tuple[Predictions, list[str]]:
    """Return the ids and labels in a table of corrections, and notes for the user.

    Unlike a whole set, a few corrections may all be of one class. Every label must be one of
    `classes`, so that a typing error cannot become a class of its own.
    """
    columns = truth_join.truth_finder(given, options, 1).read().only("label", "id")
    purpose = Purpose(classes=tuple(classes))
    part = prepare(replace(columns, guessed=columns.guessed - {"id"}), options, purpose)
    assert part.true is not None
    labels = part.true.spelled_as(classes)
    if unknown := [name for name in labels.values if name not in classes]:
        raise InputError(
            f"The corrections have the label {listed(map(quoted, unknown), 4)}, but the classes of "
            f"the runs on this set are {listed(map(quoted, classes))}. Nothing was changed. Spell "
            "the labels as the runs do. If there is a new class, record the runs again."
        )
    rows = splits.build(replace(part, true=labels), tuple(classes), options, purpose)
    return rows, part.columns.notes
