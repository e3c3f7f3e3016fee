"""Reads what the model gave for each row, and decides between scores and predicted classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.terms import ABSTAINED
from evallog.basics.values import as_number
from evallog.basics.wording import listed, quoted
from evallog.datasets.predictions import Codes, Floats, Outputs
from evallog.datasets.scores import hide_a_threshold
from evallog.errors import InputError
from evallog.inputs.columns import cells, confidences, numbers, vectors
from evallog.inputs.columns.classes import Labels
from evallog.inputs.columns.doubts import ROUNDING
from evallog.inputs.columns.roles import Columns
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.table import Column, is_text

# Judgements: a column's first rows show what it holds, unless they have only a few distinct values.
_SAMPLE = 2_000
_FEW_VALUES = 10
# A judgement: totals that differ by less than this share of the scores' range differ by rounding.
_SAME_TOTAL = 1e-5


def read_labels(column: Column, options: FileOptions, purpose: Purpose) -> Labels | None:
    """Return a column's true classes, or raise an error if any is missing.

    For a batch that may be partly labelled, a row without a label gets the code ABSTAINED instead,
    and the result is None if no row has a label.
    """
    labels = Labels(column, cells.categories(column, options.missing, limits.CLASSES, "classes"))
    if not purpose.partly_labelled:
        cells.reject_missing(column, labels.rows_of(""), "label")
        return labels
    labels = labels.renamed([value or None for value in labels.values])
    return labels if labels.values else None


def _sample(column: Column, options: FileOptions) -> set[str]:
    """Return the distinct values of a column's first rows, or of all rows if those have few."""
    data = column.data if cells.is_number(column.data) else cells.as_text(column)
    found = set(data[:_SAMPLE].to_pylist())
    if len(found) < _FEW_VALUES and len(data) > _SAMPLE:
        found = set(pc.unique(data)[:_SAMPLE].to_pylist())
    return set(map(cells.canonical_label, found)) - {"", *options.missing, *options.abstain}


def _classes_so_far(columns: Columns, options: FileOptions, purpose: Purpose) -> set[str]:
    if purpose.classes or (label := columns.one("label")) is None:
        return set(purpose.classes or ())
    return set(cells.categories(label, options.missing, limits.CLASSES, "classes").values) - {""}


def _from_vectors(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    """Replace a score column that has a vector in each cell by a score column for each class."""
    score, prediction = columns.by_role["score", None], columns.one("prediction")
    by_class = vectors.by_class(score, _classes_so_far(columns, options, purpose))
    if by_class is None or (options.score_is_confidence and len(by_class) > 1):
        problem = (
            f"The column {quoted(score.name)} has several numbers a row, which are read only if "
            "every row has one for each of the classes 0, 1, ..."
        )
        way_on = "Put the positive class's score in a column of its own."
        if fields := [name for name in columns.inner_names if name.startswith(f"{score.name}.")]:
            way_on = (
                f"Its fields are {listed(map(quoted, fields))}. Name the one with the positive "
                f"class's score, as in {option('score_col', fields[0])}."
            )
        if prediction is None or "score" not in columns.guessed or options.score_is_confidence:
            raise InputError(f"{columns.source}: {problem} {way_on}")
        columns.notes.append(f"{problem} So it is not used. {way_on}")
        return columns.without("score")
    if len(by_class) == 1:
        return replace(columns, by_role=columns.by_role | {("score", None): by_class["0"]})
    deciding = purpose.unsourced or (purpose.thresholded and len(by_class) == 2)
    kept = columns.without("score")
    if deciding and not options.prediction_col:
        kept = kept.without("prediction")
    scores = {("class_score", name): column for name, column in by_class.items()}
    return replace(kept, by_role=kept.by_role | scores)


def settle(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    """Keep only the score or prediction columns that the run will use, and correct their roles.

    For example, a column named "prediction" that holds fractions becomes the score.
    """
    if (score := columns.one("score")) and vectors.is_vector(score):
        columns = _from_vectors(columns, options, purpose)
    prediction, label, score = map(columns.one, ("prediction", "label", "score"))
    if options.score_is_confidence and not (prediction and score):
        raise InputError(
            f"{option('score_is_confidence', True)} needs both the predicted class and its score: "
            f"name them with {option('prediction_col')} and {option('score_col')}."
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
    # A run keeps the name of its prediction column only if it went by the predicted classes.
    asked_for |= prediction.name in options.remembered_for("prediction") and not options.score_col
    by_prediction = asked_for or options.score_is_confidence
    if len(classes) > 2 and (by_prediction or not (options.score_col or purpose.thresholded)):
        # One score a row says nothing about many classes.
        columns, score = columns.without("score"), None
    if by_prediction:
        return columns
    if score:
        if len(_sample(prediction, options)) == 2:
            columns.notes.extend(confidences.notes_from_predictions(score, prediction, options))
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
    """Tell the user when predicted classes are used although scores may have been meant.

    A tool such as H2O predicts at a threshold of its own. If a threshold is to be applied and the
    table seems to have scores, using those predictions would be wrong, so that is an error.
    """
    scores = listed(map(quoted, columns.named_after(sorted(classes, key=cells.natural_order))))
    thresholded = purpose.thresholded and len(classes) == 2
    if scores and thresholded:
        raise InputError(
            f"{columns.source} has predicted classes in {quoted(prediction.name)}, and what look "
            f"like scores in {scores}. Name the positive class's score with "
            f"{option('score_col')}, or pass {option('prediction_col', prediction.name)} if the "
            "threshold is applied already."
        )
    if scores:
        columns.notes.append(
            f"The columns {scores} are not used. If they are the classes' scores, give "
            f"{option('class_score', {'CLASS': 'COLUMN'})} for each."
        )
    elif thresholded:
        columns.notes.append(
            f"No score column was found, so the classes in {quoted(prediction.name)} are taken as "
            "predicted at the threshold. To apply it to scores, name them with "
            f"{option('score_col')}.{columns.score_hint}"
        )


def _holds_scores(given: set[str], classes: set[str], pair: bool, purpose: Purpose) -> bool:
    """Return whether a column of predictions with these values holds scores and not classes.

    A column named "prediction" may hold either, and so may the second array of a pair.
    """
    found = [as_number(value.replace(",", ".").removesuffix("%")) for value in given]
    if not given <= classes and any(number is not None and number % 1 for number in found):
        return True
    if None in found or len(classes) > 2:
        return False
    return (pair and purpose.choosing) if len(given) <= 2 else purpose.thresholded


def model_outputs(
    columns: Columns,
    predicted: Labels | None,
    classes: tuple[str, ...],
    options: FileOptions,
    purpose: Purpose,
) -> Outputs:
    """Return the scores and predicted classes of a split, with higher scores for positives."""
    outputs = _scores_and_classes(columns, predicted, classes, options, purpose)
    if predicted and options.abstain:
        return replace(outputs, unanswered=predicted.found.codes == ABSTAINED)
    return outputs


def _scores_and_classes(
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
                f"In {columns.source} two scores of a row are too far apart to subtract. Replace "
                "values near the largest float by smaller ones."
            )
        cut = argmax and hide_a_threshold(*table.T)
        return Outputs(scores, decided, argmax=argmax, cut_given=cut, lower_is_positive=lower)
    column = columns.one("score")
    if column is None or len(classes) > 2:
        if options.lower_is_positive:
            raise InputError(
                f"{option('lower_is_positive', True)} applies to scores, but no score is used in "
                f"{columns.source}. Leave it out, or name a score with {option('score_col')}."
            )
        return Outputs(predicted=decided)
    scores = numbers.finite(column, options.missing, "score")
    if options.score_is_confidence:
        assert predicted and decided is not None
        if lower:
            raise InputError(
                "A confidence is high when the model is sure, so it cannot be lower for positives. "
                f"Give only one of {option('score_is_confidence')} and "
                f"{option('lower_is_positive')}."
            )
        confidence = confidences.checked(column, scores)
        scores = np.where(decided == 1, confidence, 1 - confidence)
        scores[predicted.found.codes == ABSTAINED] = 0
        return Outputs(scores, None if purpose.thresholded else decided)
    if lower:
        return Outputs(0.0 - scores, decided, lower_is_positive=True)
    columns.notes.extend(confidences.notes_from_range(column, scores, decided))
    return Outputs(scores, decided)


def one_score_tells(columns: Columns, classes: tuple[str, ...], options: FileOptions) -> bool:
    """Return whether one class's score determines the other's, as with two probabilities."""
    table = _class_scores(columns.all("class_score"), classes, options)
    with np.errstate(all="ignore"):
        # The scores may be probabilities, percentages or the logarithms of probabilities.
        for probabilities in (table, table / 100, np.exp(table)):
            if probabilities.min() >= 0 and np.abs(probabilities.sum(1) - 1).max() <= ROUNDING:
                return True
        # Votes and opposite logits also have the same total in every row. That is evidence only
        # if the scores vary between rows.
        spread = np.ptp(table[:, 1])
        return bool(spread and np.ptp(table.sum(1)) <= _SAME_TOTAL * spread)


def name_class_scores(columns: Columns, true: Sequence[Labels], known: Sequence[str]) -> Columns:
    """Assign a class to each column of a bare score matrix, in scikit-learn's order of classes."""
    by_place = columns.all("class_score")
    if not any(isinstance(key, int) for key in by_place):
        return columns
    occurring = {*known, *(value for labels in true for value in labels.values)}
    names = sorted(occurring, key=cells.natural_order)
    if true and all(is_text(labels.column.data) for labels in true):
        # As text, "10" sorts before "2", and "True" before "maybe".
        raw = {cell for labels in true for cell in pc.unique(labels.column.data).to_pylist()}
        spelling = {cells.canonical_label(cell): cell for cell in raw}
        names.sort(key=lambda name: spelling.get(name, name))
    if len(names) != len(by_place):
        names = [str(at) for at in by_place]
        # If no label is 0, the classes may count from 1, and the columns cannot be assigned.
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
            f"There is no score for the class {listed(map(quoted, lacking))}. Give "
            f"{option('class_score', {'CLASS': 'COLUMN'})} for every class; for two classes, "
            f"{option('score_col')} is enough."
        )
    table = np.empty((len(classes), len(by_class[classes[0]].data)))
    for code, name in enumerate(classes):
        table[code] = numbers.finite(by_class[name], options.missing, "score")
    return table.T


def _argmax(table: Floats, order: list[int]) -> Codes:
    """Return each row's class with the highest score. In a tie, the class first in `order` wins."""
    winners: Codes = np.array(order, np.int16)[table[:, order].argmax(1)]
    return winners
