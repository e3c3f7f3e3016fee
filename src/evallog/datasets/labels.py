"""One split of a multi-label model: a two-class problem for each label, on shared rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics.threads import ROWS_WORTH_A_THREAD
from evallog.datasets.predictions import Categories, Outputs, Predictions

# A judgement: with fewer labels, working on two at once would add noticeably to the memory.
_LABELS_WORTH_A_THREAD = 10


@dataclass(frozen=True, eq=False)
class LabelPredictions:
    """A model's predictions for several labels on the same rows.

    Each label's `Predictions` covers all the rows, in one order and with the same ids, weights,
    groups, clusters and folds. Its `has_label` says on which rows the label was assessed.
    """

    by_label: Mapping[str, Predictions]

    def __len__(self) -> int:
        return len(self.shared)

    @cached_property
    def labels(self) -> list[str]:
        """Return the names of the labels, in the order in which the log stores them."""
        return sorted(self.by_label)

    @property
    def shared(self) -> Predictions:
        """Return the first label's predictions, for the ids and weights that all labels share."""
        return self.by_label[self.labels[0]]

    @property
    def worth_a_thread(self) -> bool:
        """Return whether there are enough rows and labels to work on two labels at once."""
        return len(self) >= ROWS_WORTH_A_THREAD and len(self.labels) >= _LABELS_WORTH_A_THREAD

    def assessed(self, label: str) -> NDArray[np.intp] | None:
        """Return the positions of the rows on which a label was assessed, or None for all rows."""
        has_label = self.by_label[label].has_label
        return None if has_label is None else np.flatnonzero(has_label)

    def part(self, label: str) -> Predictions:
        """Return one label's two-class predictions, on the rows on which it was assessed."""
        rows, assessed = self.by_label[label], self.assessed(label)
        return rows if assessed is None else replace(rows, has_label=None).take(assessed)

    def pooled(self) -> Predictions:
        """Return the assessed rows of all labels, one label after another, as one two-class set."""
        parts = [self.part(label) for label in self.labels]
        repeats = {
            name: _stacked_outputs([part.repeats[name] for part in parts])
            for name in self.shared.repeats
        }
        return Predictions(
            classes=self.shared.classes,
            **{name: _stacked(parts, name) for name in ("labels", "weights", "counts", "clusters")},
            **vars(_stacked_outputs(parts)),
            repeats=repeats,
        )

    def with_fields(self, **changes: Any) -> Self:
        """Return a copy in which some fields of every label's `Predictions` are changed."""
        return type(self)({label: replace(own, **changes) for label, own in self.by_label.items()})

    def take(self, rows: NDArray[Any]) -> Self:
        """Return the predictions of only the given rows, in the given order."""
        return type(self)({label: self.by_label[label].take(rows) for label in self.labels})


def _stacked(parts: Sequence[object], column: str) -> Any:
    arrays = [getattr(part, column) for part in parts]
    return None if arrays[0] is None else np.concatenate(arrays)


def _stacked_outputs(parts: Sequence[Outputs]) -> Outputs:
    folds = [part.folds for part in parts if part.folds]
    return Outputs(
        scores=_stacked(parts, "scores"),
        predicted=_stacked(parts, "predicted"),
        folds=Categories(folds[0].values, _stacked(folds, "codes")) if folds else None,
        lower_is_positive=parts[0].lower_is_positive,
    )
