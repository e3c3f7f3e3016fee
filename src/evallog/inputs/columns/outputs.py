"""The model's side of a table: whether a run goes by scores or by predicted classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from evallog.basics import limits
from evallog.basics.values import as_number
from evallog.basics.wording import listed, quoted
from evallog.datasets.predictions import Codes, Floats, Outputs
from evallog.datasets.scores import hide_a_threshold
from evallog.entries.terms import ABSTAINED
from evallog.errors import InputError
from evallog.inputs.columns import cells, numbers, vectors
from evallog.inputs.columns.classes import Labels
from evallog.inputs.columns.doubts import ALMOST_ONE
from evallog.inputs.columns.roles import Columns
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column, is_text

_SAMPLE = 2_000
_FIRST_ROWS = 100_000
_CONFIDENCE_ADVICE = (
    "like the confidence of the predicted class. If it is that, the metrics that use it are "
    "wrong: record with --score-is-confidence."
)


@dataclass(frozen=True)
class Purpose:
    """What the caller will do with the rows, where a table leaves room for doubt."""

    # A threshold is going to be chosen or applied.
    thresholded: bool = False
    # evallog is going to choose it.
    choosing: bool = False
    # The classes of the run that a batch is observed for.
    classes: Sequence[str] | None = None
    # The positive class of the run that lends its threshold.
    positive: str | None = None
    # The test rows come without labels, and must not have any.
    unlabelled_test: bool = False
    # The run that lends its threshold, or is observed, has lower scores for positives.
    lower_is_positive: bool = False
    # The declared or borrowed threshold, in the user's scale.
    threshold: float | None = None
    # Nothing says where a threshold came from, so predicted classes alone will not do.
    unsourced: bool = False
    # Whether two scores a row become their difference. None leaves it to the scores.
    by_difference: bool | None = None


def takes_difference(columns: Mapping[str, Any] | None) -> bool | None:
    """`Purpose.by_difference` for the threshold of a run that used these columns."""
    if columns and "score" in columns:
        return None
    return "difference" in (columns or ())


def read_labels(column: Column, options: FileOptions) -> Labels:
    labels = Labels(column, cells.categories(column, options.missing, limits.CLASSES, "classes"))
    cells.reject_missing(column, labels.rows_of(""), "label")
    return labels


def _sample(column: Column, options: FileOptions) -> set[str]:
    """Some of the column's values; all of them, if the first rows have only a few."""
    data = column.data if cells.is_number(column.data) else cells.as_text(column)
    found = set(data[:_SAMPLE].to_pylist())
    if len(found) < 10 and len(data) > _SAMPLE:
        found = set(pc.unique(data)[:_SAMPLE].to_pylist())
    return set(map(cells.canonical_label, found)) - {"", *options.missing, *options.abstain}


def _classes_so_far(columns: Columns, options: FileOptions, purpose: Purpose) -> set[str]:
    if purpose.classes or (label := columns.one("label")) is None:
        return set(purpose.classes or ())
    return set(cells.categories(label, options.missing, limits.CLASSES, "classes").values) - {""}


def _from_vectors(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    score, prediction = columns.by_role["score", None], columns.one("prediction")
    by_class = vectors.by_class(score, _classes_so_far(columns, options, purpose))
    if by_class is None or (options.score_is_confidence and len(by_class) > 1):
        problem = (
            f"The column {quoted(score.name)} has several numbers a row, which are read only if "
            "every row has one for each of the classes 0, 1, ..."
        )
        way_on = "Put the positive class's score in a column of its own."
        if prediction is None or "score" not in columns.guessed or options.score_is_confidence:
            raise InputError(f"{columns.source}: {problem} {way_on}")
        columns.notes.append(f"{problem} So it is not used. {way_on}")
        return columns.without("score")
    if len(by_class) == 1:
        return replace(columns, by_role=columns.by_role | {("score", None): by_class["0"]})
    deciding = purpose.unsourced or (purpose.thresholded and len(by_class) == 2)
    kept = columns.without("score", *["prediction"] * (deciding and not options.prediction_col))
    scores = {("class_score", name): each for name, each in by_class.items()}
    return replace(kept, by_role=kept.by_role | scores)


def settle(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    """Keeps the output columns that the run will use, under the roles that they really have."""
    if (score := columns.one("score")) and vectors.is_vector(score):
        columns = _from_vectors(columns, options, purpose)
    prediction, label, score = map(columns.one, ("prediction", "label", "score"))
    if options.score_is_confidence and not (prediction and score):
        raise InputError(
            "--score-is-confidence needs both the predicted class and its score: name them with "
            "--prediction-col and --score-col."
        )
    if prediction is None or columns.all("class_score"):
        return columns
    classes = set(purpose.classes or ())
    if label is not None and not classes and (score or options.prediction_col is None):
        classes = _classes_so_far(columns, options, purpose)
    elif score and not classes:
        # Without labels, only the predicted classes tell how many classes there are.
        classes = _sample(prediction, options)
        classes = set() if _holds_scores(classes, set(), False, Purpose()) else classes
    asked_for = options.prediction_col is not None or "prediction" in columns.unnamed
    by_prediction = asked_for or options.score_is_confidence
    if len(classes) > 2 and (by_prediction or not (options.score_col or purpose.thresholded)):
        # One score a row says nothing about many classes.
        columns, score = columns.without("score"), None
    if by_prediction:
        return columns
    if score:
        _warn_of_confidences(columns, score, prediction, options)
        return columns.without("prediction")
    answers, pair = options.map_class or options.abstain, "pair" in columns.guessed
    if answers or not _holds_scores(_sample(prediction, options), classes, pair, purpose):
        if "prediction" in columns.guessed:
            _mention_unused_scores(columns, prediction, classes, purpose)
        return columns
    by_role = columns.without("prediction").by_role | {("score", None): numbers.compact(prediction)}
    return replace(columns, by_role=by_role)


def _mention_unused_scores(
    columns: Columns, prediction: Column, classes: set[str], purpose: Purpose
) -> None:
    """H2O predicts at a threshold of its own, which must not pass for the one that is given."""
    scores = listed(map(quoted, columns.named_after(sorted(classes, key=cells.natural_order))))
    thresholded = purpose.thresholded and len(classes) == 2
    if scores and thresholded:
        raise InputError(
            f"{columns.source} has predicted classes in {quoted(prediction.name)}, and what look "
            f"like scores in {scores}. Name the positive class's score with --score-col, or pass "
            f"--prediction-col {quoted(prediction.name)} if the threshold is applied already."
        )
    if scores:
        columns.notes.append(
            f"The columns {scores} are not used. If they are the classes' scores, give "
            "--class-score CLASS=COLUMN for each."
        )
    elif thresholded:
        columns.notes.append(
            f"No score column was found, so the classes in {quoted(prediction.name)} are taken as "
            "predicted at the threshold. To apply it to scores, name them with --score-col."
            + columns.score_hint
        )


def _holds_scores(given: set[str], classes: set[str], pair: bool, purpose: Purpose) -> bool:
    """A column named `prediction`, like the second of a pair of arrays, may hold either."""
    found = [as_number(each.replace(",", ".").removesuffix("%")) for each in given]
    if not given <= classes and any(number is not None and number % 1 for number in found):
        return True
    if None in found or len(classes) > 2:
        return False
    return (pair and purpose.choosing) if len(given) <= 2 else purpose.thresholded


def _warn_of_confidences(
    columns: Columns, score: Column, prediction: Column, options: FileOptions
) -> None:
    """Predicted classes give confidences away where their range alone does not."""
    if len(_sample(prediction, options)) != 2:
        return
    first = np.arange(min(len(columns), _FIRST_ROWS))
    scores, absent = numbers.with_gaps(score.take(first), options.missing, "score")
    found = cells.categories(prediction.take(first), options.missing, limits.CLASSES, "classes")
    sides = [scores[(found.codes == at) & ~absent] for at, name in enumerate(found.values) if name]
    top = 100 if scores.max() > 50 else 1
    sides = [side / top for side in sides]
    probabilities = all(
        len(side) and side.min() >= 0 and side.max() <= ALMOST_ONE for side in sides
    )
    if len(sides) != 2 or not probabilities:
        return
    lowest = [float(side.min()) for side in sides]
    if min(lowest) >= 0.5:
        # With more rows the range is enough, and `model_outputs` sees that.
        if len(columns) < 20:
            columns.notes.append(_confidence_note(score, top))
    # Cut at t, one class's confidences start at t and the other's at 1 - t, give or take rounding.
    elif max(lowest) < min(side.max() for side in sides) and sum(lowest) >= 0.999:
        columns.notes.append(
            f"The scores in {quoted(score.name)} are high for both classes in "
            f"{quoted(prediction.name)}, {_CONFIDENCE_ADVICE}"
        )


def _confidence_note(score: Column, top: int = 1) -> str:
    note = f"Every score in {quoted(score.name)} lies between {top / 2:g} and {top}, "
    return note + _CONFIDENCE_ADVICE + " Divide it by 100 first." * (top > 1)


def model_outputs(
    columns: Columns,
    predicted: Labels | None,
    classes: tuple[str, ...],
    options: FileOptions,
    purpose: Purpose,
) -> Outputs:
    lower = options.lower_is_positive or purpose.lower_is_positive
    decided = predicted.coded(classes) if predicted else None
    if by_class := columns.all("class_score"):
        table = _class_scores(by_class, classes, options)
        ranked = 0.0 - table if lower else table
        argmax = decided is None and not (purpose.thresholded and len(classes) == 2)
        if argmax:
            decided = _argmax(ranked, [classes.index(name) for name in by_class])
        if len(classes) > 2:
            return Outputs(None, decided, ranked, argmax, lower_is_positive=lower)
        scores = ranked[:, 1] - ranked[:, 0] if purpose.by_difference else ranked[:, 1].copy()
        if not np.isfinite(scores).all():
            raise InputError(
                f"In {columns.source} two scores of a row are too far apart to subtract."
            )
        cut = argmax and hide_a_threshold(*table.T)
        return Outputs(scores, decided, argmax=argmax, cut_given=cut, lower_is_positive=lower)
    column = columns.one("score")
    if column is None or len(classes) > 2:
        if options.lower_is_positive:
            raise InputError(
                f"No score is used in {columns.source}, so --lower-is-positive has none to turn."
            )
        return Outputs(predicted=decided)
    scores = numbers.finite(column, options.missing, "score")
    if options.score_is_confidence:
        assert predicted and decided is not None
        if lower:
            raise InputError(
                "A confidence rises with its class, so it cannot be lower for positives."
            )
        scores = np.where(decided == 1, confidence := _confidences(column, scores), 1 - confidence)
        scores[predicted.found.codes == ABSTAINED] = 0
        return Outputs(scores, None if purpose.thresholded else decided)
    if lower:
        return Outputs(0.0 - scores, decided, lower_is_positive=True)
    if _look_like_confidences(scores, decided):
        columns.notes.append(_confidence_note(column))
    elif scores.max() > ALMOST_ONE and _look_like_confidences(scores / 100, decided):
        columns.notes.append(_confidence_note(column, 100))
    return Outputs(scores, decided)


def _confidences(column: Column, scores: Floats) -> Floats:
    if (outside := (scores < 0) | (scores > ALMOST_ONE)).any():
        raise InputError(
            f"{column.at(int(outside.argmax()))}: a confidence lies from 0 to 1. Divide a "
            "percentage by 100, and undo a logarithm."
        )
    return np.minimum(scores, 1)


def _look_like_confidences(scores: Floats, decided: Codes | None) -> bool:
    if scores.min() < 0.5 or scores.max() > ALMOST_ONE:
        return False
    if decided is None or decided.min() == decided.max():
        return len(scores) >= 20
    return bool(scores[decided == 0].max() > scores[decided == 1].min())


def one_score_tells(columns: Columns, classes: tuple[str, ...], options: FileOptions) -> bool:
    """Whether one of two classes' scores gives the other, as with probabilities."""
    table = _class_scores(columns.all("class_score"), classes, options)
    with np.errstate(all="ignore"):
        # Probabilities, their percentages and their logarithms, give or take rounding.
        for each in (table, table / 100, np.exp(table)):
            if each.min() >= 0 and np.abs(each.sum(1) - 1).max() <= 0.011:
                return True
        # Votes and opposite logits have one total too, but so has a single row of anything.
        spread = np.ptp(table[:, 1])
        return bool(spread and np.ptp(table.sum(1)) <= 1e-5 * spread)


def name_class_scores(columns: Columns, true: Sequence[Labels], known: Sequence[str]) -> Columns:
    """Names the columns of a bare score matrix as scikit-learn's `classes_` would."""
    by_place = columns.all("class_score")
    if not any(isinstance(key, int) for key in by_place):
        return columns
    occurring = {*known, *(value for each in true for value in each.values)}
    names = sorted(occurring, key=cells.natural_order)
    if true and all(is_text(each.column.data) for each in true):
        # As text, "10" sorts before "2", and "True" before "maybe".
        raw = {cell for each in true for cell in pc.unique(each.column.data).to_pylist()}
        spelling = {cells.canonical_label(cell): cell for cell in raw}
        names.sort(key=lambda name: spelling.get(name, name))
    if len(names) != len(by_place):
        names = [str(at) for at in by_place]
        # Without a 0 among them, the classes may as well count from 1.
        if occurring and not {"0"} <= occurring <= set(names):
            raise InputError(
                f"{columns.source} has {len(by_place)} columns of scores for {len(occurring)} "
                "classes. Pass the scores as a DataFrame whose columns are the classes."
            )
    named = {("class_score", name): by_place[at] for at, name in enumerate(names)}
    return replace(columns, by_role=columns.without("class_score").by_role | named)


def _class_scores(
    by_class: dict[str, Column], classes: tuple[str, ...], options: FileOptions
) -> Floats:
    if lacking := [name for name in classes if name not in by_class]:
        raise InputError(
            f"There is no score for the class {listed(map(quoted, lacking))}. Give --class-score "
            "CLASS=COLUMN for every class; for two classes, --score-col is enough."
        )
    table = np.empty((len(classes), len(by_class[classes[0]].data)))
    for code, name in enumerate(classes):
        table[code] = numbers.finite(by_class[name], options.missing, "score")
    return table.T


def _argmax(table: Floats, order: list[int]) -> Codes:
    """Of equal scores the class given first wins, as with numpy on the user's own columns."""
    winners: Codes = np.array(order, np.int16)[table[:, order].argmax(1)]
    return winners
