"""Fetches the unrounded scores of a sample of rows, so that copied rows can be recognised.

A row that is in both splits shows by its exact score, and rounding hides that. Two independent
samples would seldom hold a row and its copy. So the sample is every row whose score lies in one of
a few narrow windows: it holds both the row and its copy, or neither.
"""

from collections.abc import Mapping, Sequence

import narwhals as nw
import numpy as np

from evallog.basics import limits, progress
from evallog.datasets.predictions import Floats
from evallog.inputs.columns import cells
from evallog.inputs.engines.counts import CountedRows, EngineSplit
from evallog.inputs.engines.evidence import ExactScores, ScoreSample, Window
from evallog.inputs.engines.grid import as_floats
from evallog.inputs.engines.table import collect

# The rows to aim for in the sample of the largest split. A judgement: if one row in 1,000 is
# positive, this holds enough positives to show that a twentieth of them were copied.
SAMPLED_ROWS = 1_000_000
# The windows that are spread over all rows, and as many again over the rarest class's rows. A
# judgement: few enough that each is much wider than the last digit of a saved score.
_WINDOWS = 8


def sample_scores(
    splits: Mapping[str, EngineSplit], counted: Mapping[str, CountedRows]
) -> ScoreSample | None:
    """Return the rows of each split whose scores lie in some windows, or None if too many do."""
    progress.report("Sampling unrounded scores")
    largest = max(splits, key=lambda name: counted[name].sizes.sum())
    if not (windows := _windows(splits[largest], counted[largest])):
        return None
    by_split = {}
    for name, split in splits.items():
        if (rows := _rows_in(split, windows)) is None:
            return None
        by_split[name] = rows
    return ScoreSample(windows, by_split)


def _windows(split: EngineSplit, counted: CountedRows) -> list[Window]:
    """Choose narrow ranges of scores that hold about equally many rows, from a split's rounded
    counts.
    """
    assert split.score is not None
    scores, sizes = as_floats(counted.column(split.score).data), counted.sizes
    labels = cells.categories(counted.column(split.label), (), limits.CLASSES, "classes")
    labelled = np.array([bool(name) for name in labels.values])[labels.codes]
    lines = np.flatnonzero(np.isfinite(scores) & labelled & (sizes > 0))
    if not len(lines):
        return []
    lines = lines[np.argsort(scores[lines])]
    scores, sizes, codes = scores[lines], sizes[lines], labels.codes[lines]
    rows_up_to = np.cumsum(sizes)
    if rows_up_to[-1] <= SAMPLED_ROWS:
        return [Window(-np.inf, np.inf)]
    by_class = np.bincount(codes, sizes)
    rarest = np.where(by_class > 0, by_class, np.inf).argmin()
    rare_up_to = np.cumsum(sizes * (codes == rarest))
    quantiles = (np.arange(_WINDOWS) + 0.5) / _WINDOWS
    rare_middles = rows_up_to[np.searchsorted(rare_up_to, quantiles * rare_up_to[-1])]
    middles = np.concatenate([quantiles * rows_up_to[-1], rare_middles])
    half_width = SAMPLED_ROWS / len(middles) / 2

    def score_at(ranks: Floats) -> Floats:
        return scores[np.minimum(np.searchsorted(rows_up_to, ranks), len(scores) - 1)]

    lows, highs = score_at(middles - half_width), score_at(middles + half_width)
    return [Window(float(low), float(high)) for low, high in zip(lows, highs, strict=True)]


def _rows_in(split: EngineSplit, windows: Sequence[Window]) -> ExactScores | None:
    """Return a split's labels and scores within the windows, or None if they are over the limit."""
    assert split.score is not None
    score = split.col(split.score).cast(nw.Float64)
    inside = (score.is_between(window.low, window.high) for window in windows)
    frame = split.complete_rows.filter(
        score.is_finite() & nw.any_horizontal(*inside, ignore_nulls=True)
    )
    frame = frame.select(label=split.col(split.label), score=score, rows=split.rows_in_line)
    most = max(limits.ROWS, 2 * SAMPLED_ROWS)
    lines = collect(frame.group_by("label", "score").agg(nw.col("rows").sum()).head(most + 1))
    if len(lines) > most:
        return None
    return ExactScores(
        split.labels_of(lines["label"]), as_floats(lines["score"]), as_floats(lines["rows"])
    )
