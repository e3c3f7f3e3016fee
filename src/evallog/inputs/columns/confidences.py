"""Handles scores that are the confidence of the predicted class, whichever class that is.

Such a score is high for sure negatives as well as for sure positives, so reading it as the
positive class's score gives wrong metrics.
"""

import numpy as np

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.datasets.predictions import Codes, Floats
from evallog.errors import InputError
from evallog.inputs.columns import cells, numbers
from evallog.inputs.columns.doubts import ALMOST_ONE
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column

# A judgement: this many rows show the lowest score of each predicted class.
_FIRST_ROWS = 100_000
# A judgement: in fewer rows, ordinary scores may all lie above one half by chance.
_ROWS_TO_TRUST_THE_RANGE = 20
# Two confidences that add up to 1 add up to at least this after rounding to three decimals.
_NEARLY_ONE = 0.999


def checked(column: Column, scores: Floats) -> Floats:
    """Return scores that the user declared to be confidences, or raise if any is not in 0 to 1."""
    if (outside := (scores < 0) | (scores > ALMOST_ONE)).any():
        raise InputError(
            f"{column.at(int(outside.argmax()))}: a confidence lies from 0 to 1, and this value "
            "does not. Divide a percentage by 100, and undo a logarithm."
        )
    return np.minimum(scores, 1)


def notes_from_range(column: Column, scores: Floats, decided: Codes | None) -> list[str]:
    """Return a note if all scores lie from 0.5 to 1, or from 50 to 100, as confidences do."""
    if _in_upper_half(scores, decided):
        return [_range_note(column, 1)]
    if scores.max() > ALMOST_ONE and _in_upper_half(scores / 100, decided):
        return [_range_note(column, 100)]
    return []


def _in_upper_half(scores: Floats, decided: Codes | None) -> bool:
    if scores.min() < 0.5 or scores.max() > ALMOST_ONE:
        return False
    if decided is None or decided.min() == decided.max():
        return len(scores) >= _ROWS_TO_TRUST_THE_RANGE
    # An ordinary score would put every predicted negative below every predicted positive.
    return bool(scores[decided == 0].max() > scores[decided == 1].min())


def notes_from_predictions(score: Column, prediction: Column, options: FileOptions) -> list[str]:
    """Return a note if the scores are high for both predicted classes, as confidences are."""
    first = np.arange(min(len(score.data), _FIRST_ROWS))
    scores, absent = numbers.with_gaps(score.take(first), options.missing, "score")
    found = cells.categories(prediction.take(first), options.missing, limits.CLASSES, "classes")
    top = 100 if scores.max() > 50 else 1
    sides = [
        scores[(found.codes == code) & ~absent] / top
        for code, name in enumerate(found.values)
        if name
    ]
    are_probabilities = all(
        len(side) and side.min() >= 0 and side.max() <= ALMOST_ONE for side in sides
    )
    if len(sides) != 2 or not are_probabilities:
        return []
    lowest = [float(side.min()) for side in sides]
    if min(lowest) >= 0.5:
        # With more rows, `notes_from_range` gives this same note.
        return [_range_note(score, top)] if len(score.data) < _ROWS_TO_TRUST_THE_RANGE else []
    # With a threshold t, one class's confidences start at t and the other's at 1 - t.
    if max(lowest) < min(side.max() for side in sides) and sum(lowest) >= _NEARLY_ONE:
        return [
            f"The scores in {quoted(score.name)} are high for both classes in "
            f"{quoted(prediction.name)}, {_advice()}"
        ]
    return []


def _range_note(score: Column, top: int) -> str:
    note = f"Every score in {quoted(score.name)} lies between {top / 2:g} and {top}, {_advice()}"
    return f"{note} Divide it by 100 first." if top > 1 else note


def _advice() -> str:
    return (
        "like the confidence of the predicted class. If it is that, the metrics that use it are "
        f"wrong: record with {option('score_is_confidence', True)}."
    )
