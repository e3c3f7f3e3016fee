"""Works out a run's figures in one group of its rows. The intervals are most of the work."""

from collections.abc import Sequence
from functools import partial

from evallog.basics.terms import Metric, Terms
from evallog.basics.threads import each_at_once
from evallog.entries.events import Measurement, RunRecord
from evallog.metrics.draws import WIDE_CLASSES
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.sampling import as_whole
from evallog.metrics.tally import COUNT_METRICS, all_metrics, totals
from evallog.results.shapes import GroupRow

# Judgements: a group gets fewer draws than a run, since a column may have a thousand groups. Past
# 50 classes it gets fewer still. At the least, chance moves an end by about 3% of the width.
_MOST_DRAWS, _FEWEST_DRAWS, _DRAWS_TIMES_CLASSES = 2_000, 500, 100_000


def group_row(
    run: RunRecord,
    terms: Terms,
    measurement: Measurement,
    intervals: Sequence[Metric] = COUNT_METRICS,
) -> GroupRow:
    """Return the counts and metrics of one group of a run's rows, with the named intervals."""
    return _row(run, terms, run.measurement, intervals, measurement)


def _row(
    run: RunRecord,
    terms: Terms,
    whole: Measurement,
    intervals: Sequence[Metric],
    measurement: Measurement,
) -> GroupRow:
    classes = len(run.classes)
    draws = min(max(_DRAWS_TIMES_CLASSES // classes, _FEWEST_DRAWS), _MOST_DRAWS)
    group = Uncertainty(measurement, classes, draws, within=whole)
    support, prevalence, alerts, _ = totals(group.point, run.focus)
    return GroupRow(
        rows=measurement.rows,
        support=support,
        prevalence=prevalence,
        alerts=alerts,
        confusion=measurement.confusion(run.classes),
        metrics=all_metrics(group.point, measurement, terms),
        intervals=group.metrics(terms, intervals),
    )


def group_rows(
    run: RunRecord, terms: Terms, intervals: Sequence[Metric] = COUNT_METRICS
) -> dict[str, dict[str, GroupRow]]:
    """Return the figures of every group of a run by column and value, with the named intervals."""
    classes, by_column = len(run.classes), {}
    row_of = partial(_row, run, terms, as_whole(run.measurement, classes), intervals)
    # With few classes the arrays are so small that two threads would wait for each other.
    worthwhile = bool(intervals) and classes >= WIDE_CLASSES
    for column, groups in run.groups.items():
        rows = each_at_once(row_of, list(groups.values()), worthwhile=worthwhile)
        by_column[column] = dict(zip(groups, rows, strict=True))
    return by_column
