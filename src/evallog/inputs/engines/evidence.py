"""What an engine reports about tables whose rows are too many to fetch, beyond their counts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evallog.datasets.joins import IdJoin
from evallog.datasets.predictions import Categories, Floats, Mask


class Window(NamedTuple):
    """A range of scores, with both ends included."""

    low: float
    high: float


def in_windows(scores: Floats, windows: Sequence[Window]) -> Mask:
    """Return which scores lie in any of the windows."""
    inside = np.zeros(len(scores), bool)
    for window in windows:
        inside |= (scores >= window.low) & (scores <= window.high)
    return inside


class ExactScores(NamedTuple):
    """The labels and unrounded scores of some rows of one split."""

    labels: Categories
    scores: Floats
    # How many rows each line stands for.
    counts: Floats


class ScoreSample(NamedTuple):
    """The rows of each split in a query engine whose scores fall in a few chosen narrow ranges."""

    windows: Sequence[Window]
    by_split: Mapping[str, ExactScores]


class SharedIds(NamedTuple):
    """The outcome of matching the ids of validation with the ids of test."""

    join: IdJoin
    # Where only a sample of one split's ids was looked up, the rows that each of those stands for.
    rows_per_id: float = 1.0


class EngineEvidence(NamedTuple):
    """Facts that a query engine gave about a run's rows, which are lost once the scores are
    rounded.
    """

    # The names of the measured split's columns, by role.
    columns: dict[str, Any]
    # For each split whose scores were rounded, a digest of the scores before rounding.
    digests: dict[str, str]
    # None where the ids of validation and test could not be matched.
    shared_ids: SharedIds | None
    # None where the counts have every score exactly, or there is no other split to compare with.
    score_sample: ScoreSample | None
