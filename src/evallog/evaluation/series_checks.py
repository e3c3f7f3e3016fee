"""Checks that rows can be measured by incidents, before a threshold is chosen or applied."""

import numpy as np

from evallog.basics.features import require_combination
from evallog.basics.messages import Placeholder, option
from evallog.basics.terms import Terms
from evallog.datasets.predictions import Predictions, Rows
from evallog.datasets.series import Timeline
from evallog.errors import InputError
from evallog.metrics.incidents import check_whole_series


def check_series(rows: Predictions | None, terms: Terms) -> None:
    """Raise an error if the plan goes by incidents and these rows cannot be counted that way."""
    if rows is None or not terms.by_incident:
        return
    if not rows.binary:
        require_combination(terms, "many_classes")
    if rows.mass is not None:
        require_combination(terms, "weights")
    if rows.times is None:
        raise InputError(
            f"The plan has {option('unit', 'incident')}, and incidents need each row's time. Give "
            f"the predictions with {option('time_col', Placeholder('NAME'))} and, if they hold "
            f"several series, with {option('cluster_col', Placeholder('NAME'))}."
        )
    check_whole_series(rows, terms)


def series_in_both(validation: Rows, test: Rows) -> int:
    """Return how many series have validation rows and test rows from overlapping periods.

    A detector is meant to go on watching the same machines, so a later period of a series is a
    fair test.
    """
    spans = []
    for rows in (validation, test):
        assert rows.clusters is not None
        timeline = Timeline(rows)
        starts, ends = timeline.series
        names = rows.clusters[timeline.order[starts]]
        spans.append((names, timeline.times[starts], timeline.times[ends - 1]))
    (names, first, last), (test_names, test_first, test_last) = spans
    _, here, there = np.intersect1d(names, test_names, return_indices=True)
    overlapping = (first[here] <= test_last[there]) & (test_first[there] <= last[here])
    return int(overlapping.sum())
