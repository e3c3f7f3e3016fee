"""Looks for rows that validation and test share, where a split came from an engine as counts.

The rules are those of `overlap.py`. They are given the engine's join of the ids in place of the
ids, and a sample of unrounded scores in place of all the scores.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import relate_joined
from evallog.entries.events import Overlap
from evallog.evaluation.evaluate import too_coarse_note
from evallog.evaluation.overlap import OverlapCheck, overlap_by_ids
from evallog.inputs.columns.classes import class_of
from evallog.inputs.engines.evidence import EngineEvidence, ScoreSample, in_windows

# Up to so many rows of a sample are written out one by one, which the check of a rounded copy
# needs. Only a sample of very coarse scores is larger. A judgement: they take about 100 MB.
_MOST_ROWS_WRITTEN_OUT = 5_000_000


class CountedOverlap(NamedTuple):
    """What the check of counted splits found, with notes on what it could have missed."""

    overlap: Overlap | None
    notes: list[str]


def counted_overlap(
    evidence: EngineEvidence, validation: Predictions, test: Predictions, *, borrowed: bool
) -> CountedOverlap:
    """Return the strongest evidence that validation and test share rows, where an engine counted
    rows.

    One or both splits came from a query engine as counts. `validation` holds the run's validation
    rows. If `borrowed` is true, they belong to the earlier run that the threshold was taken from.
    """
    shared, sample = evidence.shared_ids, evidence.score_sample
    relation = relate_joined(shared.join) if shared else None
    compared = validation, test
    if sample and validation.scores is not None and test.scores is not None:
        # The engine has the user's scores, and `Predictions` has them rising with the positives.
        sign = -1 if test.lower_is_positive else 1
        sampled = (
            _sampled(validation, sample, "validation", sign),
            _sampled(test, sample, "test", sign),
        )
        if all(map(len, sampled)):
            compared = sampled
    check = OverlapCheck(*compared, by_ids=relation)
    overlap = check.run()
    if overlap and shared and relation and overlap == overlap_by_ids(relation):
        overlap = overlap._replace(rows=round(overlap.rows * shared.rows_per_id))
    elif overlap and compared[0] is not validation:
        overlap = overlap._replace(rows=_rows_in_whole(overlap, compared, (validation, test)))
    notes = []
    if borrowed and validation.counts is not None:
        notes.append(
            "The run whose threshold is used kept its validation rows only as counts, so rows that "
            "they share with test could pass unseen. To have that checked, give validation and "
            "test in one call."
        )
    elif check.could_miss:
        notes.append(too_coarse_note())
    return CountedOverlap(overlap, notes)


def _rows_in_whole(
    overlap: Overlap, samples: Sequence[Predictions], splits: Sequence[Predictions]
) -> int:
    """Estimate how many rows two splits share, from the overlap that their samples show."""
    share_of_rows = overlap.rows / min(sample.rows for sample in samples)
    if share_of_rows >= overlap.share / 2:
        return round(share_of_rows * min(split.rows for split in splits))
    # The shared rows are mostly positives, of which the samples hold far more than their share.
    positives = min(np.bincount(split.labels, split.counts, 2)[1] for split in splits)
    return max(overlap.rows, round(overlap.share * float(positives)))


def _sampled(rows: Predictions, sample: ScoreSample, split: str, sign: int) -> Predictions:
    """Return the rows of one split whose scores lie in the sampled ranges, with unrounded scores.

    A query engine rounds scores to count the rows, and returns exact scores only for a few ranges.
    """
    assert rows.scores is not None
    if exact := sample.by_split.get(split):
        names = [class_of(name, rows.classes) for name in exact.labels.values]
        codes = [rows.classes.index(name) if name in rows.classes else -1 for name in names]
        labels = np.array(codes, np.int16)[exact.labels.codes]
        scores, counts, wanted = sign * exact.scores, exact.counts, labels >= 0
    else:
        labels, scores = rows.labels, rows.scores
        counts = np.ones(len(rows)) if rows.counts is None else rows.counts
        wanted = in_windows(sign * scores, sample.windows)
    lines = np.flatnonzero(wanted)
    lines = lines[np.lexsort((labels[lines], scores[lines]))]
    found = Predictions(rows.classes, labels, scores=scores)
    if counts[lines].sum() > _MOST_ROWS_WRITTEN_OUT:
        return replace(found, counts=counts).take(lines)
    return found.take(np.repeat(lines, counts[lines].astype(np.intp)))
