"""A few scores of each class, at fixed ranks.

Unlike hashes, they barely move when scores are rounded, jittered, shuffled or counted.
"""

import base64
from collections.abc import Sequence

import numpy as np

from evallog.datasets.predictions import Floats, Predictions
from evallog.entries.events import DataSet

# Kept outlines depend on it, so it can never change.
_PER_CLASS = 16
# With fewer clearly different scores, as where all are near 0 or 1, other models agree too.
_LEVELS = 8


def outline(split: Predictions) -> str:
    """Most ranks are among the worst mistakes, where models differ however large the set."""
    assert split.scores is not None
    picked = []
    for label, sign in ((0, -1), (1, 1)):
        ours = split.labels == label
        scores = sign * split.scores[ours]
        rows = len(scores) if split.counts is None else split.counts[ours].sum()
        places = (np.geomspace(1, rows, _PER_CLASS) - 0.5).astype(np.int64)
        if split.counts is not None:
            running = np.cumsum(split.counts[ours][np.argsort(scores)])
            places = np.searchsorted(running, places, "right")
        picked.append(sign * np.sort(scores)[places])
    return base64.b64encode(np.concatenate(picked).astype("<f8").tobytes()).decode()


class Outlines:
    """Those of several sets with the same rows and support."""

    def __init__(self, sets: Sequence[DataSet]) -> None:
        raw = b"".join(base64.b64decode(each.sketches["outline"]) for each in sets)
        self._scores = scores = np.frombuffer(raw, "<f8").reshape(len(sets), -1)
        self._steps = np.zeros(len(sets))
        with np.errstate(all="ignore"):
            self._scaled = (scores - scores.min(1)[:, None]) / np.ptp(scores, axis=1)[:, None]
            for decimals in range(9, 1, -1):
                self._steps[(scores.round(decimals) == scores).all(1)] = 10.0**-decimals

    def telling(self, at: int) -> bool:
        """Whether another model would hardly have this outline, or one near it."""
        levels = (self._scaled[at] * 50).round()
        return len(set(levels[np.isfinite(levels)])) >= _LEVELS

    def apart(self, at: int, *, equal: float = 0.0) -> Floats:
        """How far each earlier one lies from this, as a share of the range.

        It is 0 for one that was only rounded, or rescaled linearly.
        """
        with np.errstate(all="ignore"):
            gaps = np.abs(self._scores[:at] - self._scores[at]).max(1)
        steps, step = self._steps[:at], self._steps[at]
        rounded = (steps != step) & (gaps <= 0.51 * np.maximum(steps, step))
        scaled = np.abs(self._scaled[:at] - self._scaled[at]).max(1)
        return np.select([gaps == 0, rounded], [equal, 0.0], scaled)
