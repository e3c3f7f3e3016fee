"""Warns the user where the predictions contradict the assumed positive class or the threshold."""

import numpy as np

from evallog.basics.messages import option
from evallog.basics.wording import counted, exact, percent, quoted
from evallog.datasets.predictions import Predictions

# A judgement: the larger class of a balanced set may reach this share by chance.
_MAJORITY = 0.55


def positive_is_majority(rows: Predictions) -> list[str]:
    """Return a note if the class that was assumed to be positive is the more common class."""
    if not rows.binary or not rows.labelled:
        return []
    share = float(np.average(rows.labels, weights=rows.mass))
    if share <= _MAJORITY:
        return []
    negative, positive = rows.classes
    return [
        f"{quoted(positive)} is assumed to be the positive class, but is the majority "
        f"({percent(share)}). If the rare class is the one to find, pass "
        f"{option('positive', negative)}."
    ]


def threshold_off_scale(rows: Predictions, threshold: float | None) -> list[str]:
    """Return a note if a given threshold seems to be on another scale than the scores."""
    if threshold is None or rows.scores is None or rows.predicted is not None:
        return []
    sign = -1 if rows.lower_is_positive else 1
    low, high = sorted(0.0 + sign * float(end) for end in (rows.scores.min(), rows.scores.max()))
    scores = f"the scores, which run from {_shown(low, threshold)} to {_shown(high, threshold)}"
    way_on = "Check that the threshold and the scores are on one scale."
    if not low <= threshold <= high:
        alerts = "every" if (threshold < low) == (sign > 0) else "no"
        return [
            f"The threshold {exact(threshold)} lies outside {scores}, so {alerts} row alerts. "
            f"{way_on}"
        ]
    if low >= 0 and 50 < high <= 100 and 0 < threshold < 1 and np.median(sign * rows.scores) >= 1:
        return [
            f"The threshold {exact(threshold)} looks like a probability, and {scores}, like "
            f"percentages. {way_on}"
        ]
    return []


def _shown(score: float, threshold: float) -> str:
    """Format a score briefly, or in full if rounding would move it onto or past the threshold."""
    brief = f"{score:g}"
    same_side = np.sign(float(brief) - threshold) == np.sign(score - threshold)
    return brief if same_side else exact(score)


def threshold_between_floats(rows: Predictions, threshold: float | None) -> list[str]:
    """Return a note if float32 or float16 scores miss a threshold that they equal when printed.

    The float32 nearest to 0.7 is 0.699999988. evallog compares exact values, so that score misses
    a threshold of 0.7. NumPy first rounds the threshold to float32, and so calls it an alert. The
    scores' type is told from their values, which survive any conversion to float64.
    """
    if threshold is None or rows.scores is None or rows.predicted is not None:
        return []
    sign = -1 if rows.lower_is_positive else 1
    for narrow in (np.float16, np.float32):
        with np.errstate(over="ignore"):
            rounded = float(narrow(threshold))
            if sign * rounded >= sign * threshold:
                continue
            missing_it = rows.scores == sign * rounded
            if not missing_it.any() or (rows.scores.astype(narrow) != rows.scores).any():
                continue
        number = missing_it.sum() if rows.counts is None else rows.counts[missing_it].sum()
        return [
            f"The scores are {narrow.__name__}, in which the threshold {threshold!r} becomes "
            f"{rounded!r}. That score, found in {counted(int(number), 'row')}, just misses the "
            "threshold and is no alert here, though NumPy would count it as one. If your service "
            f"compares in {narrow.__name__}, convert its scores to float64 first, so that it "
            "decides as measured here, or state that score as the threshold of later runs "
            f"({option('threshold', rounded)})."
        ]
    return []
