"""Finds the candidates that were tested on the same rows, and what each predicted for each row."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from evallog.basics import progress
from evallog.basics.terms import ABSTAINED
from evallog.comparison.candidates import Candidate
from evallog.comparison.derived import Measured
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet, Measurement
from evallog.metrics.measure import decided

Load = Callable[[DataSet], Predictions | None]
LoadLabels = Callable[[DataSet], LabelPredictions | None]


@runtime_checkable
class _LoadsLabels(Protocol):
    def labels(self, data: DataSet) -> LabelPredictions | None: ...


def labels_loader(load: Load) -> LoadLabels:
    """Return the method with which a loader of predictions reads those of a multi-label run."""
    assert isinstance(load, _LoadsLabels)
    return load.labels


def count_patterns(labels: NDArray[Any], decisions: Sequence[NDArray[Any]], classes: int) -> Any:
    """Give each row a number, which rows share if their label and all their predictions agree."""
    codes, size = labels.astype(np.int64), classes
    # With many classes, giving no answer is one more possible prediction.
    may_abstain = classes > 2
    answers = classes + 1 if may_abstain else classes
    for predicted in decisions:
        if size * answers >= 2**62:
            codes, size = _renumbered(codes, size)
            if size == len(codes):
                return codes
        codes *= answers
        codes += predicted - ABSTAINED if may_abstain else predicted
        size *= answers
    return _renumbered(codes, size)[0]


def _renumbered(codes: NDArray[np.int64], size: int) -> tuple[NDArray[np.int64], int]:
    """Renumber codes from 0 without gaps. Return the new codes and how many are in use."""
    # Counting is quicker than sorting while the possible codes are not many more than the rows.
    if size <= 4 * len(codes):
        numbers = np.cumsum(np.bincount(codes) > 0) - 1
        return numbers[codes], int(numbers[-1]) + 1
    used, inverse = np.unique(codes, return_inverse=True)
    return inverse, len(used)


def cluster_count(run: Measured) -> float:
    return run.clusters["count"] if run.clusters else np.inf


class PairedRuns:
    """The rows that several runs were tested on, and each run's predicted classes by repeat."""

    def __init__(self, candidates: Sequence[Candidate], load: Load) -> None:
        runs = [run for candidate in candidates for run in candidate.measured]
        names = dict.fromkeys(name for run in runs if not run.binary for name in run.classes)
        self._code_of = {name: code for code, name in enumerate(names)}
        self.classes = len(names) or 2
        self.decided: dict[str, list[NDArray[Any]]] = {}
        # The rows of the run that has the fewest clusters, or of the first if none has any.
        self.rows: Predictions | None = None
        self._clusters = np.inf
        if len(runs) < 2:
            return
        # The same rows are kept in another order with ids than without, and then have another
        # fingerprint. Only runs with the commonest fingerprint are paired.
        fingerprints = Counter(run.data.fingerprint for run in runs if run.data.pairable)
        commonest = max(fingerprints, key=fingerprints.__getitem__, default=None)
        for candidate in progress.tracked(candidates, "Loading predictions"):
            sets = [run.data for run in candidate.measured]
            if all(data.pairable and data.fingerprint == commonest for data in sets):
                decided = {run.id: self._decide(run, load) for run in candidate.measured}
                if all(decided.values()):
                    self.decided |= decided

    def recoded(self, codes: Any, rows: Predictions) -> Any:
        """Translate one run's class codes into the codes that all the compared runs share."""
        if rows.binary:
            return codes.astype(np.uint8)
        # ABSTAINED is -1, so it picks the last item.
        return np.array([*map(self._code_of.get, rows.classes), ABSTAINED], np.int16)[codes]

    def recoded_measurement(self, run: Measured) -> Measurement:
        """Return a run's confusion matrix in the class codes that all the compared runs share."""
        if run.binary:
            return run.measurement
        codes = [*(self._code_of[name] for name in run.classes), ABSTAINED]
        cells = [
            cell._replace(true=codes[cell.true], predicted=codes[cell.predicted])
            for cell in run.measurement.cells
        ]
        return run.measurement._replace(cells=cells)

    def _decide(self, run: Measured, load: Load) -> list[NDArray[Any]]:
        rows = load(run.data)
        if rows is None:
            return []
        clusters = cluster_count(run)
        if self.rows is None or clusters < self._clusters:
            self.rows, self._clusters = rows, clusters
        return [
            self.recoded(repeat.predicted, rows) for repeat in decided(rows, run.cut, run.folds)
        ]
