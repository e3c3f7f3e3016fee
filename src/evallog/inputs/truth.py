"""A table of ids and labels alone, for predictions that were handed in before it was seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evallog.datasets.predictions import Predictions
from evallog.errors import InputError
from evallog.inputs import splits, truth_join
from evallog.inputs.columns.classes import resolve_classes
from evallog.inputs.columns.outputs import Purpose
from evallog.inputs.options import ABOUT_SCORES, FileOptions


def read_truth(
    given: Any, options: FileOptions, known_classes: Sequence[str], positive: str | None
) -> tuple[Predictions, list[str]]:
    """The rows as `read_splits` would give them, and notes for the user."""
    if options.count_col is not None or options.by_line:
        raise InputError(
            "These labels are matched to predictions by id, so --count-col and --by-line do not "
            "apply."
        )
    columns = truth_join.truth_finder(given, options, 1).read()
    options = FileOptions.of({k: v for k, v in vars(options).items() if k not in ABOUT_SCORES})
    part = splits.prepare(replace(columns, guessed=columns.guessed - {"id"}), options, Purpose())
    assert part.true is not None
    part = replace(part, true=(true := part.true.spelled_as(known_classes)))
    notes = part.columns.notes
    if options.positive is not None or len({*true.values, *known_classes}) > 2:
        # A model that predicted only two classes may have had more to choose from.
        positive = options.positive
    classes = resolve_classes([true], [], known_classes, positive, by_score=False, notes=notes)
    return splits.build(part, classes, options, Purpose()), notes
