"""The types that hold one split's rows in memory, which the readers make and the store keeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics.threads import cached_property
from evallog.datasets.ordering import merged

Floats = NDArray[np.float64]
Codes = NDArray[np.int16]
Mask = NDArray[np.bool_]

_PER_ROW = (
    "labels",
    "scores",
    "predicted",
    "class_scores",
    "ids",
    "weights",
    "counts",
    "clusters",
    "times",
    "time_ranks",
    "positions",
    "has_label",
    "unanswered",
)


def class_totals(labels: Codes, weights: Floats | None, classes: int) -> NDArray[Any]:
    """Return the sum of the rows' weights in each class, or without weights the number of rows."""
    if weights is None and classes == 2:
        # This is many times quicker than `bincount`.
        positives = np.count_nonzero(labels)
        return np.array([len(labels) - positives, positives])
    return np.bincount(labels, weights, classes)


class Categories(NamedTuple):
    """A column of text as its distinct values and, for each row, an index into them."""

    values: tuple[str, ...]
    codes: NDArray[Any]

    def take(self, rows: NDArray[Any]) -> "Categories":
        """Return the column of only the given rows."""
        return Categories(self.values, self.codes[rows])


@dataclass(frozen=True, eq=False)
class Rows:
    """The labels, ids, weights and groups of a set, which are the same for every model.

    Rows that have ids are sorted by the hashes of those ids.
    """

    # Two classes are in the order (negative, positive).
    classes: tuple[str, ...]
    labels: Codes
    _: KW_ONLY
    ids: NDArray[np.uint64] | None = None
    # Whether the ids only number the file's rows.
    positional: bool = False
    weights: Floats | None = None
    counts: Floats | None = None
    groups: Mapping[str, Categories] = field(default_factory=dict)
    # By the name that the plan gives it, each column of amounts that prices the rows' mistakes.
    amounts: Mapping[str, Floats] = field(default_factory=dict)
    # Each row's cluster, as a hash of its name.
    clusters: NDArray[np.uint64] | None = None
    # Each row's time in microseconds, and its place in order of series, time and line in the file.
    times: NDArray[np.int64] | None = None
    time_ranks: NDArray[np.int32] | None = None
    dropped: int = 0
    # Not kept: each row's place in its file, and the hashes of id columns whose values recur.
    positions: NDArray[Any] | None = None
    recurring: Mapping[str, NDArray[np.uint64]] = field(default_factory=dict)
    # False for a batch without labels, whose `labels` are then all 0.
    labelled: bool = True
    # For a batch in which only some rows have labels, which rows do. The others have the label 0.
    has_label: Mask | None = None
    # Whether `sample` drew these rows by their scores, and `reveal` gave them their weights.
    sampled: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def binary(self) -> bool:
        """Return whether the set has exactly two classes."""
        return len(self.classes) == 2

    @property
    def rows(self) -> int:
        """Return the number of cases, where one line of a table of counts stands for many."""
        return len(self) if self.counts is None else int(self.counts.sum())

    @cached_property
    def cluster_codes(self) -> NDArray[np.intp] | None:
        """Return each row's cluster as a number from 0, or None if no clusters were named."""
        return None if self.clusters is None else np.unique(self.clusters, return_inverse=True)[1]

    @property
    def mass(self) -> Floats | None:
        """Return each row's weight times its count, or None if every row counts as 1."""
        if self.weights is None or self.counts is None:
            return self.counts if self.weights is None else self.weights
        return self.weights * self.counts

    @property
    def squares(self) -> Floats | None:
        """Return each row's squared weight times its count, or None if every row counts as 1."""
        if self.weights is None:
            return self.counts
        return self.weights**2 * (1 if self.counts is None else self.counts)


@dataclass(frozen=True, eq=False)
class Outputs:
    """One model's scores or predicted classes for each row of a set."""

    scores: Floats | None = None
    # Set when the run goes by predicted classes rather than by a threshold on the scores.
    predicted: Codes | None = None
    class_scores: Floats | None = None
    # evallog itself took `predicted` from a score for each class.
    argmax: bool = False
    # The scores of two classes are a threshold by another name, as where one is a constant.
    cut_given: bool = False
    # For out-of-fold predictions, the fold that each row was held out in.
    folds: Categories | None = None
    # The user's scores fall as the positive class gets likelier, and `scores` is their negative.
    lower_is_positive: bool = False
    # Not kept: the rows for which the model gave no answer, if the user said how to tell those.
    unanswered: Mask | None = None

    @cached_property
    def row_scores(self) -> Floats | None:
        """Return one score for each row. With a score for every class, that is the highest."""
        return self.scores if self.class_scores is None else self.class_scores.max(1)

    def decide(self, threshold: float | Floats | None) -> Codes:
        """Return each row's predicted class: as it was given, or by the threshold on its score."""
        if self.predicted is not None:
            return self.predicted
        assert self.scores is not None and threshold is not None
        return (self.scores >= threshold).astype(np.int16)


@dataclass(frozen=True, eq=False)
class Predictions(Outputs, Rows):
    """One split's rows together with one model's outputs for them."""

    # In cross-validation, each repeat's outputs by name. The first also stands as the set's own.
    repeats: Mapping[str, Outputs] = field(default_factory=dict)
    # The same rows as earlier versions would have kept them, where that differs.
    former: Sequence[Callable[[], "Predictions"]] = ()
    # By role, the names of the columns that were used.
    columns: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def sorted_by_class(self) -> tuple[Floats, Floats]:
        """Return the scores of the negative rows and of the positive rows, each in rising order."""
        assert self.scores is not None
        positive = self.labels == 1
        negatives, positives = self.scores[~positive], self.scores[positive]
        negatives.sort()
        positives.sort()
        return negatives, positives

    @cached_property
    def sorted_scores(self) -> Floats:
        """Return the rows' scores in rising order."""
        if self.scores is not None and self.class_scores is None:
            return merged(*self.sorted_by_class)
        assert self.row_scores is not None
        return np.sort(self.row_scores)

    @property
    def outputs(self) -> Outputs:
        """Return the model's outputs alone, without the labels and ids."""
        return Outputs(**{part.name: getattr(self, part.name) for part in fields(Outputs)})

    def with_outputs(self, outputs: Outputs) -> Self:
        """Return the same rows with other outputs, such as one repeat of a cross-validation."""
        return replace(
            self, repeats={}, **{part.name: getattr(outputs, part.name) for part in fields(Outputs)}
        )

    def take(self, rows: NDArray[Any]) -> Self:
        """Return the predictions of only the given rows, in the given order."""
        columns = {name: getattr(self, name) for name in _PER_ROW}
        repeats = {name: self.with_outputs(outputs) for name, outputs in self.repeats.items()}
        return replace(
            self,
            groups={name: group.take(rows) for name, group in self.groups.items()},
            amounts={name: column[rows] for name, column in self.amounts.items()},
            recurring={name: hashes[rows] for name, hashes in self.recurring.items()},
            folds=self.folds and self.folds.take(rows),
            repeats={name: repeat.take(rows).outputs for name, repeat in repeats.items()},
            **{name: column[rows] for name, column in columns.items() if column is not None},
        )
