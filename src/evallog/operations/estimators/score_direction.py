"""Finds out which class a single column of test scores is for, where that is in doubt.

scikit-learn's `decision_function`, like `predict_proba(X)[:, 1]`, scores the class that sorts last.
`record` takes a score to be the positive class's. The two differ when the positive class sorts
first, as "fault" does before "ok", and users pass both kinds.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from evallog.basics.wording import quoted
from evallog.datasets.arrays import to_arrow
from evallog.datasets.predictions import Floats
from evallog.inputs import layouts
from evallog.inputs.columns import numbers
from evallog.inputs.columns.outputs import settle
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.splits import read_splits
from evallog.operations.estimators.fitting import Scale

# How many standard deviations the negative rows' mean score must lie from the middle of the scale
# to be on one side of it. A judgement: with 30 such rows, two samples of one model are on opposite
# sides by this much in less than 1 case of 100.
_CLEARLY_ON_ONE_SIDE = 0.25


def for_positive_class(
    test: Any, options: FileOptions, scale: Scale, out_of_fold_negatives: Floats
) -> Any:
    """Return the test rows with their one column of scores turned to favour the positive class.

    This is for a positive class whose name sorts first, where the column may score either class.
    The negative test rows should score on the same side of the scale's middle as the negative rows
    did in cross-validation. The positive rows are not consulted, so the choice does not favour the
    better result. Where the sides are unclear, margins are taken as `decision_function` gives them,
    and probabilities as the positive class's.
    """
    purpose = Purpose(thresholded=True, choosing=True)
    columns = settle(layouts.find_columns(test, "test", options, labelled=True), options, purpose)
    column = columns.one("score")
    if column is None:
        return columns
    rows = read_splits({"test": columns}, options, purpose)[0]["test"]
    assert rows.scores is not None
    middle = 0.0 if scale == "margins" else 0.5
    agreement = _side(rows.scores[rows.labels == 0], middle) * _side(out_of_fold_negatives, middle)
    if agreement > 0 or (agreement == 0 and scale == "probabilities"):
        return columns
    turned = 2 * middle - numbers.finite(column, options.missing, "score")
    how = "negated" if scale == "margins" else "subtracted from 1"
    note = (
        f"The test scores were taken to be those of {quoted(rows.classes[0])}, the class that "
        f"scikit-learn scores since it sorts last. They were {how} to score the positive class, "
        f"{quoted(rows.classes[1])}."
    )
    column = replace(column, data=pa.chunked_array([to_arrow(turned)]))
    by_role = columns.by_role | {("score", None): column}
    return replace(columns, by_role=by_role, notes=[*columns.notes, note])


def _side(scores: Floats, middle: float) -> int:
    """Return 1 if the scores lie clearly above the middle on average, -1 if below, else 0."""
    distance = scores.mean() - middle
    return int(np.sign(distance)) if abs(distance) > _CLEARLY_ON_ONE_SIDE * scores.std() else 0
