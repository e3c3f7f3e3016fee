"""Makes and compares score profiles. A profile is a few scores of each class, at fixed ranks.

Unlike hashes, those scores barely move when a file is rounded, jittered, shuffled or counted. So a
profile shows that two runs have nearly the same scores, also after their rows are pruned.
"""

import base64
from collections.abc import Sequence

import numpy as np

from evallog.datasets.predictions import Floats, Predictions
from evallog.datasets.scores import HALF_A_DIGIT
from evallog.datasets.sketches import PROFILE_KEY
from evallog.entries.events import DataSet

# Within this distance of their profiles, two sets' scores are the same. A judgement, checked by
# benchmarks/integrity.py.
SAME_SCORES = 1e-5
# Stored profiles depend on this, so it can never change.
_SCORES_PER_CLASS = 16
# Judgements, checked by benchmarks/integrity.py. A profile is distinctive if its scores fall on so
# many of so many even steps. Where all scores are near 0 or 1, other models have that profile too.
_LEAST_STEPS_USED, _STEPS = 8, 50
# The score that is compared first: a negative's that is high, but seldom the highest of all.
_FIRST_LOOK = 3
# The numbers of decimals that scores may have been rounded to, finest first.
_DECIMALS = range(9, 1, -1)


def score_profile(split: Predictions) -> str:
    """Return a few scores of each class, taken at fixed ranks and encoded as text for the log.

    This profile lets nearly equal scores be recognised later. Most of the ranks are among the
    model's worst mistakes, where models differ however large the set is.
    """
    assert split.scores is not None
    picked = []
    for label, sign in ((0, -1), (1, 1)):
        in_class, ascending = split.labels == label, split.sorted_by_class[label]
        rows = len(ascending) if split.counts is None else split.counts[in_class].sum()
        places = (np.geomspace(1, rows, _SCORES_PER_CLASS) - 0.5).astype(np.int64)
        if split.counts is not None:
            running = np.cumsum(split.counts[in_class][np.argsort(sign * split.scores[in_class])])
            places = np.searchsorted(running, places, "right")
        picked.append(ascending[::sign][places])
    return base64.b64encode(np.concatenate(picked).astype("<f8").tobytes()).decode()


class ScoreProfiles:
    """Compares the scores on several equally large sets, by a stored profile of each set's scores.

    A profile is a few scores of each class, taken at fixed ranks.
    """

    def __init__(self, sets: Sequence[DataSet]) -> None:
        stored = b"".join(base64.b64decode(data.sketches[PROFILE_KEY]) for data in sets)
        # Each set is a column, since numpy is slow to find the largest value of many short rows.
        self._scores = scores = np.frombuffer(stored, "<f8").reshape(len(sets), -1).T.copy()
        # The size of each profile's last digit, or 0 where its scores were not rounded.
        self._last_digits = np.zeros(len(sets))
        with np.errstate(all="ignore"):
            self._scaled = (scores - scores.min(0)) / np.ptp(scores, axis=0)
            for decimals in _DECIMALS:
                self._last_digits[(scores.round(decimals) == scores).all(0)] = 10.0**-decimals

    def is_distinctive(self, place: int) -> bool:
        """Return whether a stored sample of scores is too varied for another model to match by
        chance.
        """
        steps = (self._scaled[:, place] * _STEPS).round()
        return len(set(steps[np.isfinite(steps)].tolist())) >= _LEAST_STEPS_USED

    def distances_to_earlier(
        self, place: int, *, if_equal: float = 0.0, exact_up_to: float = np.inf
    ) -> Floats:
        """Return how far one set's stored sample of scores lies from each earlier set's sample.

        The distance is the largest difference, after scaling each sample to run from 0 to 1. It is
        0 for scores that were only rounded or rescaled linearly, and `if_equal` for exactly equal
        samples. A distance above `exact_up_to` may be understated, but stays above that limit.
        """
        # In a sweep, one score is enough to tell most pairs of profiles apart.
        distances: Floats = np.abs(
            self._scaled[_FIRST_LOOK, :place] - self._scaled[_FIRST_LOOK, place]
        )
        (close,) = np.nonzero(distances <= exact_up_to)
        distances[close] = _largest_gaps(self._scaled[:, close], self._scaled[:, place])
        digit = self._last_digits[place]
        # Only these samples can be equal to the given one, or be a rounding of the same scores.
        (others,) = np.nonzero(~(distances > 0) | (self._last_digits[:place] != digit))
        if len(others):
            with np.errstate(all="ignore"):
                gaps = _largest_gaps(self._scores[:, others], self._scores[:, place])
            digits = self._last_digits[others]
            rounded = (digits != digit) & (gaps <= HALF_A_DIGIT * np.maximum(digits, digit))
            distances[others] = np.select([gaps == 0, rounded], [if_equal, 0.0], distances[others])
        return distances


def _largest_gaps(columns: Floats, column: Floats) -> Floats:
    """Return the largest difference between one column and each of some others."""
    differences = columns - column[:, None]
    largest: Floats = np.abs(differences, out=differences).max(0)
    return largest
