"""One split's labels and scores, arranged in the ways that the checks for shared rows need."""

from typing import NamedTuple

import numpy as np

from evallog.datasets.joins import Places
from evallog.datasets.ordering import order_of_positions
from evallog.datasets.predictions import Codes, Floats, Predictions, class_totals
from evallog.evaluation.closeness import SortedScores

# The checks ask only whether a score occurs once, twice or more often.
_MOST_REPEATS = 3


class DistinctRows(NamedTuple):
    """The different (label, score) pairs of a split in sorted order, and how many rows each has."""

    labels: Floats
    scores: Floats
    sizes: Floats


class LabelsByScore(NamedTuple):
    """A split's scores in rising order, and the label of each."""

    scores: Floats
    labels: Codes


class SplitRows:
    """One split, with its labels in the codes of the given classes, so that two splits compare."""

    def __init__(self, split: Predictions, classes: tuple[str, ...]) -> None:
        self.split = split
        code_of = {name: code for code, name in enumerate(dict.fromkeys(classes + split.classes))}
        recode = np.array([code_of[name] for name in split.classes], np.int16)
        self.labels: Codes = split.labels if split.binary else recode[split.labels]
        scores = split.row_scores
        self.has_scores = scores is not None
        if scores is None:
            decided = split.decide(None)
            scores = (decided if split.binary else recode[decided]).astype(float)
        # Where the split has only predicted classes, their codes stand in for scores.
        self.scores: Floats = scores
        self.class_sizes = class_totals(self.labels, split.counts, len(code_of))

    def file_order(self) -> slice | Places | None:
        """Return an index that puts the rows in their file's order, or None if that is not known.

        Rows with ids are held in the order of their hashes, and kept rows forget their places.
        """
        if self.split.ids is None:
            return slice(None)
        return None if self.split.positions is None else order_of_positions(self.split.positions)

    def ascending(self, label: int | None = None) -> Floats:
        """Return a split's scores in rising order, for one class or for all rows.

        Where one line of the table counts several rows, its score is repeated, but at most three
        times.
        """
        if label is None and self.has_scores and self.split.counts is None:
            return self.split.sorted_scores
        chosen = slice(None) if label is None else self.labels == label
        scores = self.scores[chosen]
        if self.split.counts is not None:
            repeats = np.minimum(self.split.counts[chosen], _MOST_REPEATS)
            scores = np.repeat(scores, repeats.astype(np.intp))
        return np.sort(scores)

    def sample(self, label: int | None = None) -> SortedScores:
        """Return the scores of one class or all, with the number of rows that each stands for.

        Whole weights count as rows, since a table of counts can be passed as either.
        """
        weights = self.split.weights
        whole = weights is not None and (weights == weights.round()).all()
        times = self.split.mass if whole else self.split.counts
        if times is None:
            return SortedScores(self.ascending(label))
        chosen = np.flatnonzero((times > 0) & (label is None or self.labels == label))
        chosen = chosen[np.argsort(self.scores[chosen])]
        return SortedScores(self.scores[chosen], np.append(0, np.cumsum(times[chosen])))

    def labels_by_score(self) -> LabelsByScore:
        """Sort the rows by score, leaving out lines whose count is 0."""
        present = slice(None) if self.split.counts is None else self.split.counts > 0
        order = np.argsort(self.scores[present])
        return LabelsByScore(self.scores[present][order], self.labels[present][order])

    def distinct_rows(self, decimals: int | None = None) -> DistinctRows:
        """Count the rows of each (label, score) pair, after rounding the scores if asked to."""
        order = np.lexsort((self.scores, self.labels))
        labels, scores = self.labels[order], self.scores[order]
        if decimals is not None:
            scores = scores.round(decimals)
        starts = np.flatnonzero(np.append(True, (np.diff(labels) != 0) | (np.diff(scores) != 0)))
        counts = np.ones(len(order)) if self.split.counts is None else self.split.counts[order]
        sizes = np.add.reduceat(counts, starts)
        present = starts[sizes > 0]
        return DistinctRows(labels[present].astype(float), scores[present], sizes[sizes > 0])
