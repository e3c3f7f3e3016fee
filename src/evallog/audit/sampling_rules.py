"""Checks whether labels that were sampled by score are enough to show the plan's recall floor."""

import math

import numpy as np

from evallog.basics.terms import Terms
from evallog.basics.wording import amount, quoted, rate
from evallog.entries.events import RunRecord
from evallog.metrics.cells import ratio
from evallog.metrics.sampling import DIFFERENT_WEIGHTS, UNSEEN_ROWS, is_sampled, unseen_weights
from evallog.metrics.tally import Tally


def unclear_sampling(run: RunRecord, terms: Terms) -> str | None:
    """Return a caveat if a run may meet the plan's least recall only by an assumption on sampling.

    The intervals assume that heavily weighted rows were sampled from known negatives. They may
    instead have been sampled from all rows without an alert, which can hide missed positives. The
    two cases look alike when the run has no miss and no false alarm. Return None for any other run.
    """
    cells = {(cell.true, cell.predicted): cell for cell in run.measurement.cells}
    if not run.binary or cells.keys() != {(0, 0), (1, 1)} or not terms.min_recall:
        return None
    if not run.weighted or is_sampled(run.measurement, 2):
        return None
    weights = Tally.of(run.measurement, 2).hits
    negative, positive = Tally.of(run.measurement, 2, squares=True).hits / weights
    low = float(weights[1] / (weights[1] + UNSEEN_ROWS * negative))
    if negative < DIFFERENT_WEIGHTS * positive or low >= terms.min_recall:
        return None
    return (
        "Recall's interval assumes that the heavy rows were sampled from known negatives. If they "
        f"were sampled from all rows without an alert, recall could be as low as {rate(low)}."
    )


def unsupported_recall_floor(run: RunRecord, terms: Terms) -> str | None:
    """Explain why the run's sample is too thin to show the recall floor, or else return None.

    The sample is too thin if recall's interval would reach under the floor even with no miss
    found. That is a fault of the sampling, and a better model would not mend it.
    """
    floor, classes = terms.min_recall, len(run.classes)
    unseen = unseen_weights(run.measurement, classes) if floor else None
    if floor is None or unseen is None:
        return None
    support = Tally.of(run.measurement, classes).support
    low_ends = ratio(support, support + UNSEEN_ROWS * unseen.misses)
    worst = 1 if run.binary else int(np.where(support > 0, low_ends, np.inf).argmin())
    if not low_ends[worst] < floor:
        return None
    of_class = "" if run.binary else f" for the class {quoted(run.classes[worst])}"
    heaviest_allowed = support[worst] * (1 - floor) / floor / UNSEEN_ROWS
    if heaviest_allowed >= 2:
        remedy = f"at least 1 in {math.floor(heaviest_allowed):,} of those rows must be labelled"
    else:
        remedy = "nearly all of those rows must be labelled"
    return (
        f"This sample cannot support the recall floor of {floor:g}{of_class}. Only about 1 in "
        f"{amount(float(unseen.misses[worst]))} of the rows that could hide a miss was labelled, "
        f"so recall could be as low as {rate(float(low_ends[worst]))} with no miss found. To show "
        f"the floor, {remedy}."
    )
