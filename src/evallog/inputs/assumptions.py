"""Notes on what was assumed of a split, where its rows say otherwise."""

import numpy as np

from evallog.basics.wording import percent, quoted
from evallog.datasets.predictions import Predictions

# A balanced set may lean this far by chance.
_MAJORITY = 0.55


def positive_is_majority(rows: Predictions) -> list[str]:
    """For a positive class that nobody named."""
    if not rows.binary or not rows.labelled:
        return []
    share = float(np.average(rows.labels, weights=rows.mass))
    return [
        f"{quoted(rows.classes[1])} is assumed to be the positive class, but is the majority "
        f"({percent(share)}). If the rare class is the one to find, pass --positive "
        f"{quoted(rows.classes[0])}."
    ] * (share > _MAJORITY)


def threshold_off_scale(rows: Predictions, threshold: float | None) -> list[str]:
    if threshold is None or rows.scores is None or rows.predicted is not None:
        return []
    sign = -1 if rows.lower_is_positive else 1
    low, high = sorted(0.0 + sign * float(end) for end in (rows.scores.min(), rows.scores.max()))
    scores = f"the scores, which run from {low:g} to {high:g}"
    if not low <= threshold <= high:
        alerts = "every" if (threshold < low) == (sign > 0) else "no"
        return [
            f"The threshold {threshold:g} lies outside {scores}, so {alerts} row alerts. Is it on "
            "their scale?"
        ]
    if low >= 0 and 50 < high <= 100 and 0 < threshold < 1 and np.median(sign * rows.scores) >= 1:
        return [
            f"The threshold {threshold:g} looks like a probability, and {scores}, like percentages."
        ]
    return []
