"""Recognises labels that were sampled by score, and weighs the errors that such a sample may lack.

Teams often label every alert and a sliver of the other rows, and give each row of the sliver a
large weight. One miss in the sliver then stands for many, and often none is found. An interval
must allow for an unseen error that weighs as much as the rows among which the error would lie
(Fay and Feuer 1997). That weight is taken from a *side*: the rows that got one prediction.

Weights that depend on the label alone, as after down-sampling the negatives, need none of this,
because a miss then weighs as much as any other positive.
"""

import numpy as np

from evallog.basics.terms import ABSTAINED
from evallog.datasets.predictions import Floats, Rows
from evallog.entries.events import Measurement
from evallog.metrics.cells import Value, ratio
from evallog.metrics.tally import Tally, cell_columns

# Two weights within this factor count as alike, and two that are this other factor apart count as
# different. Both are judgements: an unseen row under twice as heavy changes an interval little.
_ALIKE_WEIGHTS = 1.5
DIFFERENT_WEIGHTS = 2.0
# Where a sample shows no error, the 95% interval reaches to this many. It is -ln(0.05), the upper
# end of the mid-p interval for a Poisson count of 0.
UNSEEN_ROWS = 3.0


def sampled_by_score(rows: Rows) -> bool:
    """Return whether the rows' weights seem to come from sampling by score, not by label.

    Sampling by score leaves two marks. The rare classes are lighter than the commonest class,
    since they gather where nearly every row was labelled. And some class has both light and heavy
    rows, since whoever drew the sample did not know the labels. The answer depends only on labels
    and weights, so it is the same for every model and threshold on a set.

    Rows that evallog sampled itself say so, and need no such marks.
    """
    if rows.sampled:
        return True
    if rows.weights is None:
        return False
    used = rows.weights > 0
    labels, weights = rows.labels[used], rows.weights[used]
    counts = np.ones(len(labels)) if rows.counts is None else rows.counts[used]
    if not len(labels):
        return False
    common = labels == (0 if rows.binary else np.bincount(labels, weights * counts).argmax())
    if not counts[common].any() or not counts[~common].any():
        return False
    rare_weight = _median(weights[~common], counts[~common])
    common_weight = np.average(weights[common], weights=counts[common])
    if common_weight < DIFFERENT_WEIGHTS * rare_weight:
        return False
    light = weights <= _ALIKE_WEIGHTS * rare_weight
    heavy = weights >= max(common_weight / _ALIKE_WEIGHTS, DIFFERENT_WEIGHTS * rare_weight)
    has_light, has_heavy = (
        np.bincount(labels[chosen], minlength=len(rows.classes)) > 0 for chosen in (light, heavy)
    )
    return bool((has_light & has_heavy).any())


def _median(values: Floats, counts: Floats) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(counts[order]), counts.sum() / 2)]])


def is_sampled(measurement: Measurement, classes: int) -> bool:
    """Return whether a confusion matrix counts rows that were chosen for labelling by score.

    Newer runs store the answer. For a run from before schema 0003 it is inferred from the weights:
    rows with the same prediction weigh alike, while rows of one true class weigh differently
    according to their prediction.
    """
    if measurement.sampled:
        return True
    if all(cell.weight == cell.squared_weight for cell in measurement.cells):
        return False
    weights, squares = Tally.of(measurement, classes), Tally.of(measurement, classes, squares=True)
    hit, miss, false_alarm = map(ratio, squares.parts, weights.parts)
    side_is_even = np.abs(np.log(hit / false_alarm)) <= np.log(_ALIKE_WEIGHTS)
    class_is_uneven = np.abs(np.log(hit / miss)) >= np.log(DIFFERENT_WEIGHTS)
    return bool(side_is_even.any() and class_is_uneven.any())


def as_whole(measurement: Measurement, classes: int) -> Measurement:
    """Return what `unseen_weights` needs of a whole run, for use with many of its subgroups.

    A run that was not sampled is returned without its cells, which need not be read again.
    """
    return measurement if is_sampled(measurement, classes) else measurement._replace(cells=[])


def unseen_weights(
    measurement: Measurement, classes: int, within: Measurement | None = None
) -> Tally | None:
    """Return the weight that one more hit, miss and false alarm would have in each class.

    Intervals need this where the rows to label were sampled by score, since such a sample may lack
    heavily weighted errors. Return None for any other set. For a subgroup of a run's rows, `within`
    is the whole run's confusion matrix. It says how the rows were sampled, and supplies the weight
    for any class that is never predicted in the subgroup.
    """
    if not is_sampled(within or measurement, classes):
        return None
    sides = _side_weights(measurement, classes)
    if within:
        sides = np.where(sides > 0, sides, _side_weights(within, classes))
    if heaviest_alert := (within or measurement).heaviest_alert:
        # One heavy alert among many light ones shows that this model alerts on rows of the sliver,
        # though it hardly moves the typical weight.
        sides[1] = max(sides[1], heaviest_alert)
    # A class is missed on any side but its own, so a miss weighs as the heaviest other side.
    second_heaviest, heaviest = np.sort(sides)[-2:]
    missed = np.where(sides[:classes] == heaviest, second_heaviest, heaviest)
    # A model that never predicts a class may do so on any row that was not sampled.
    predicted = np.where(sides[:classes] > 0, sides[:classes], heaviest)
    return Tally(predicted, np.where(missed > 0, missed, heaviest), predicted)


def _side_weights(measurement: Measurement, classes: int) -> Floats:
    """Return the typical weight, Σw²/Σw, of the rows predicted as each class; 0 if there are none.

    One more value at the end is for the rows that got no answer.
    """
    _, predicted, weights, squares = cell_columns(measurement)
    sides = np.where(predicted == ABSTAINED, classes, predicted)
    typical = ratio(*(np.bincount(sides, sums, classes + 1) for sums in (squares, weights)))
    known: Floats = np.nan_to_num(typical)
    return known


def draw_unseen_rows(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Draw random numbers of errors that a labelled sample may have missed, to widen intervals.

    The caller multiplies each number by the weight of such a row. Half the draws are 0 and the rest
    average one row, which gives the mid-p gamma interval of Fay and Kim (2017). Jeffreys' prior
    adds the same half row on average, but its interval ends at 2.5 rows where none was seen, and so
    misses the truth up to 8% of the time.
    """
    drawn: Floats = np.maximum(rng.standard_exponential(shape) - np.log(2), 0)
    return drawn


def rows_worth(
    hits: Value, errors: Value, hit_squares: Value, error_squares: Value, unseen_weight: Value
) -> Value:
    """Return how many unweighted rows would give a rate as precisely as these sampled rows do.

    The rate is hits / (hits + errors). The squares are the sums of the rows' squared weights, and
    `unseen_weight` is the weight of an error that the sample may lack, of which half is added.
    """
    errors, error_squares = errors + unseen_weight / 2, error_squares + unseen_weight**2 / 2
    total = hits + errors
    by_variance = ratio(total**2, ratio(errors * hit_squares, hits) + hits * error_squares / errors)
    return np.fmin(by_variance, ratio(total**2, hit_squares + error_squares))
