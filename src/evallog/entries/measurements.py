"""What the log keeps of a set of rows, and of a model's results on that set."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from evallog.basics.terms import ABSTAINED, NO_ANSWER, Metric
from evallog.basics.values import plain
from evallog.entries.incidents import IncidentCounts
from evallog.results.shapes import Calibration, Confusion, Interval

# The true and the predicted class of each cell, where there are two classes.
BINARY_CELLS = {"tp": (1, 1), "fp": (0, 1), "fn": (1, 0), "tn": (0, 0)}
# A judgement: with more classes, a matrix's zeros would outweigh the rest of a run's JSON.
_MOST_CLASSES_WITH_ZEROS = 100


class ClusterSpread(NamedTuple):
    """How much a run's metrics vary when one cluster of rows at a time is left out.

    The intervals of a run with clusters are computed from these figures, also after `prune`.
    """

    # By metric: the standard error, and its degrees of freedom.
    errors: dict[str, list[float]]
    # The size of the cluster that a typical positive row is in.
    size: float
    # By class: how many rows tell as much of its recall, or precision, as one independent row.
    recall_effects: list[float]
    precision_effects: list[float]


class AverageSpread(NamedTuple):
    """How much a multi-label run's averages vary when one block of rows at a time is left out.

    The intervals of the averages are computed from these figures, also after `prune`.
    """

    # By metric: the fields of `AverageError` in `metrics.label_spread`.
    macro: dict[str, list[float]]
    micro: dict[str, list[float]]


class Cell(NamedTuple):
    """One cell of a confusion matrix: the rows of one true class that got one prediction."""

    # Positions in the run's classes. `predicted` is ABSTAINED for rows that got no answer.
    true: int
    predicted: int
    # The sums of the rows' weights and of their squares. Both count the rows where there are no
    # weights, and both are None where reported rates leave the cell unknown.
    weight: float | None
    squared_weight: float | None


class Costs(NamedTuple):
    """A confusion matrix in money, for a plan in which each row has its own cost of a mistake.

    Each cell sums what its rows would cost if the model decided them wrongly.
    """

    # In each cell, the sum of the rows' weighted costs and the sum of the squares of those.
    cells: list[Cell]
    # For negatives and for positives, the sum of each row's weight times its squared cost.
    squared_costs: list[float]
    # For negatives and for positives, the fewest rows that carry over half of the class's costs.
    # None where several sets are pooled.
    rows_for_most: list[int] | None


class Measurement(NamedTuple):
    """A model's confusion matrix on one set, with the two metrics that need the model's scores."""

    rows: float
    # Empty cells are left out.
    cells: list[Cell]
    average_precision: float | None = None
    roc_auc: float | None = None
    spread: ClusterSpread | None = None
    # Whether the cells count out-of-fold rows. They are then a mean over the repeats.
    out_of_fold: bool = False
    # Whether the weights show that the labels were sampled by score; see `metrics.sampling`.
    sampled: bool = False
    # For such labels of two classes, the greatest weight of a row on which the model alerts.
    heaviest_alert: float | None = None
    costs: Costs | None = None
    # Where the rows have times, their incidents and alarms. The cells always count rows.
    incidents: IncidentCounts | None = None
    # With several labels to a row, each label's own measurement. The cells are then the sums of
    # the labels' cells, and average precision and ROC AUC are means over the labels.
    by_label: "dict[str, Measurement] | None" = None
    average_spread: AverageSpread | None = None

    @property
    def by_incident(self) -> bool:
        """Return whether the metrics, support and alerts go by incidents and alarms."""
        return self.incidents is not None and self.incidents.is_unit

    @property
    def by_row(self) -> "Measurement":
        """Return a model's results counted by rows, with any counts of incidents and alarms
        removed.
        """
        return self._replace(incidents=None) if self.incidents else self

    @property
    def total_weight(self) -> float:
        """Return the sum of the weights in the confusion matrix's known cells."""
        return sum(cell.weight or 0 for cell in self.cells)

    @property
    def npv(self) -> float | None:
        """Return the share of non-alerts that are negative, for a matrix of two classes."""
        if self.by_incident:
            return None
        quiet = {cell.true: cell.weight for cell in self.cells if cell.predicted == 0}
        tn, fn = quiet.get(0, 0), quiet.get(1, 0)
        return None if tn is None or fn is None or not tn + fn else tn / (tn + fn)

    def confusion(self, classes: Sequence[str]) -> Confusion:
        """Return the confusion matrix as tp, fp, fn and tn or, with many classes, by class name."""
        weights = {(cell.true, cell.predicted): plain(cell.weight) for cell in self.cells}
        if len(classes) == 2:
            return {name: weights.get(place, 0) for name, place in BINARY_CELLS.items()}
        used = sorted({code for place in weights for code in place} - {ABSTAINED})
        zeros = {classes[code]: 0 for code in used} if len(used) <= _MOST_CLASSES_WITH_ZEROS else {}
        matrix = {classes[code]: dict(zeros) for code in sorted({true for true, _ in weights})}
        for (true, predicted), weight in weights.items():
            answer = NO_ANSWER if predicted == ABSTAINED else classes[predicted]
            matrix[classes[true]][answer] = weight
        return matrix


class Totals(NamedTuple):
    """The support, prevalence and alerts of the positive class or, with many, the rarest class."""

    support: float
    prevalence: float
    alerts: float | None
    minority_class: str | None = None


@dataclass(frozen=True)
class DataSet:
    """The hashes that identify the rows of one split, even after the stored rows are deleted.

    They are digests of the whole split, and small samples of its hashed ids and scores.
    """

    fingerprint: str
    name: str | None = None
    prevalence: float | None = None
    # The digests of the two kept files: the ids and labels that all runs on the set share, and
    # this model's scores or predicted classes.
    rows: str | None = None
    outputs: str | None = None
    # A digest of the (label, score) pairs, which does not depend on their order.
    scores: str | None = None
    # A digest of the rows' weights.
    weights: str | None = None
    # Whether row i is the same case in every run with this fingerprint.
    pairable: bool = False
    # Whether the set is known only by its name or its size, rather than row by row.
    summary: bool = False
    # Samples of hashes, by which a renamed or trimmed set is recognised.
    sketches: dict[str, str] = field(default_factory=dict)
    # The number of rows that were left out for missing values.
    dropped: int = 0
    # A digest of the amounts that price the rows, under a plan with costs by row.
    amounts: str | None = None
    # With several labels to a row, the two-class set of each label. All name the same two files.
    by_label: "dict[str, DataSet] | None" = None
    # In such a two-class set, the label whose columns are read from those files.
    label: str | None = None

    @property
    def kept(self) -> list[str]:
        """Return the digests of the files in which this set's rows and scores are stored."""
        return [digest for digest in (self.rows, self.outputs) if digest]

    def without_files(self) -> "DataSet":
        """Return the description of the same set, for when its stored files are gone."""
        by_label = self.by_label and {
            label: part.without_files() for label, part in self.by_label.items()
        }
        return replace(self, rows=None, outputs=None, by_label=by_label)


class Overlap(NamedTuple):
    """Evidence that a run's validation set and test set have rows in common."""

    # ids: the same ids with the same rows. labels: the same ids with the same labels.
    # copy: one split copies the other. scores: the same scores. alike: a copy in another form.
    # recurring: the same ids with other labels. order: the same order of labels.
    evidence: Literal["ids", "labels", "copy", "scores", "alike", "recurring", "order"]
    rows: int
    # The largest share that the common rows make up of either split's rows or positives.
    share: float
    certain: bool = True


class Fold(NamedTuple):
    """One fold of a cross-validation: the threshold that was applied to it, and the result."""

    repeat: str
    name: str
    threshold: float | None
    measurement: Measurement


class Dependence(NamedTuple):
    """A sign that a set's rows are not independent, although the user named no clusters."""

    # An id column whose values recur. None means that labels and mistakes come in stretches.
    column: str | None
    # The rows for each value of that column, or else the positives in each stretch.
    length: float


class Optimum(NamedTuple):
    """The finding that a run's threshold is the best possible one on its test set.

    That suggests tuning on test. The best threshold itself is never stored.
    """

    objective: str
    # How often an honestly chosen threshold would come so close.
    chance: float
    # Whether `record` refuses such a run. So only a revealed run is stored with this set.
    refused: bool = False


class ScoreQuality(NamedTuple):
    """A run's calibration, and the intervals of its metrics that need scores, such as ROC AUC.

    They are stored with the run, so that they remain after `prune` has deleted the scores.
    """

    # The intervals of average precision and ROC AUC.
    intervals: dict[Metric, Interval | None]
    calibration: Calibration | None = None
