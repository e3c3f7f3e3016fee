"""Reads a table of ids and labels alone, for predictions that were submitted without labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evallog.basics.messages import option
from evallog.datasets.predictions import Predictions
from evallog.errors import InputError
from evallog.inputs import splits, truth_join
from evallog.inputs.columns.classes import resolve_classes
from evallog.inputs.options import ABOUT_SCORES, FileOptions
from evallog.inputs.preparing import prepare
from evallog.inputs.purpose import Purpose


def read_truth(
    given: Any, options: FileOptions, known_classes: Sequence[str], positive: str | None
) -> tuple[Predictions, list[str]]:
    """Return the labelled rows of a truth file, which have no scores, and notes for the user."""
    if options.count_col is not None or options.by_line:
        raise InputError(
            "These labels are matched to predictions by id, so "
            f"{option('count_col')} and {option('by_line')} do not apply. Leave them out."
        )
    columns = truth_join.truth_finder(given, options, 1).read()
    options = options.without(*ABOUT_SCORES)
    part = prepare(replace(columns, guessed=columns.guessed - {"id"}), options, Purpose())
    assert part.true is not None
    part = replace(part, true=(true := part.true.spelled_as(known_classes)))
    notes = part.columns.notes
    if options.positive is not None or len({*true.values, *known_classes}) > 2:
        # A model that predicted only two classes may have had more to choose from.
        positive = options.positive
    classes = resolve_classes([true], [], known_classes, positive, by_score=False, notes=notes)
    return splits.build(part, classes, options, Purpose()), notes
