"""Defines `Purpose`, by which an operation tells the readers what the rows are needed for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Purpose:
    """What the caller will do with the rows, which settles how a doubtful table is read."""

    # True if a threshold is going to be chosen or applied.
    thresholded: bool = False
    # True if evallog itself is going to choose the threshold.
    choosing: bool = False
    # The classes of the run that a batch is observed for.
    classes: Sequence[str] | None = None
    # The labels of the multi-label run that is observed, or whose thresholds are used.
    labels: Sequence[str] | None = None
    # The positive class of the source run, whose threshold is used.
    positive: str | None = None
    # True if the test rows come without labels, and must not have any.
    unlabelled_test: bool = False
    # True if rows without a label are kept, as in a batch of which only the alerts were reviewed.
    partly_labelled: bool = False
    # True if the source run, or the observed run, has lower scores for positives.
    lower_is_positive: bool = False
    # The threshold that was stated or taken from another run, in the scale of the user's scores.
    threshold: float | None = None
    # True if the user did not say where a threshold came from. Predicted classes alone are then
    # not enough.
    unsourced: bool = False
    # Whether two scores a row are reduced to their difference. With None, the scores decide.
    by_difference: bool | None = None


def takes_difference(columns: Mapping[str, Any] | None) -> bool | None:
    """Return whether a run's threshold applies to the difference of two scores, from its columns.

    The answer is None for a run with a single score column, which leaves the question open.
    """
    if columns and "score" in columns:
        return None
    return "difference" in (columns or ())
