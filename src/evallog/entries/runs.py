"""The two entries that hold a model's predictions: a run, and a submission that awaits labels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from evallog.basics.terms import Split
from evallog.basics.values import Json
from evallog.entries.corrections import Corrects
from evallog.entries.decisions import CandidateKey, DecidedEvent
from evallog.entries.measurements import (
    DataSet,
    Dependence,
    Measurement,
    Optimum,
    Overlap,
    ScoreQuality,
    Totals,
)
from evallog.results.shapes import Clusters, Confusion, Metrics, Origin, SampleFacts

# What a run was measured from. With class_scores, evallog took the class of the highest score.
Basis = Literal["scores", "classes", "class_scores", "counts", "rates"]

# A judgement: sums of weights that differ from the number of rows by less are rounding error.
_ROUNDING_ERROR = 1e-12


class RevealedFrom(NamedTuple):
    """The link from a run to its submission: the scores that were logged before labels were known.

    It also holds what came to light with the labels, such as how many labelled rows had no score.
    """

    id: str
    entry: int
    at: str
    by: str
    # A digest of the labels as they were given, by which a repeated reveal is recognised.
    truth: str
    # The number of labelled rows that the submission did not score.
    withheld: int = 0
    # Where the log had labels for these rows before they were submitted, if it had.
    labelled_by: str | None = None
    # Set if only the rows that `sample` drew were labelled.
    sample: SampleFacts | None = None


class LabelResult(NamedTuple):
    """The fields of a `RunRecord` that each label of a multi-label run has for itself.

    The label's measurements and sets are in the `by_label` of the run's own.
    """

    beta: float
    totals: Totals
    metrics: Metrics
    floors_met: bool
    overlap: Overlap | None = None
    optimum: Optimum | None = None
    clusters: Clusters | None = None
    dependence: Dependence | None = None
    score_quality: ScoreQuality | None = None


def _of_label(data_set: DataSet | None, label: str) -> DataSet | None:
    return data_set.by_label[label] if data_set and data_set.by_label else None


def _kept_files(*data_sets: DataSet | None) -> list[str]:
    return sorted({digest for data_set in data_sets if data_set for digest in data_set.kept})


@dataclass(frozen=True, kw_only=True)
class RunRecord(DecidedEvent):
    """The stored facts of one run: a decision about a model, and what it measured on one set.

    Intervals and findings are not stored. They are computed from these facts on demand.
    """

    id: str = ""
    # A digest that is equal for a run and for a repeat of the command that recorded it.
    identity: str = ""
    split: Split
    beta: float
    beta_rationale: str
    basis: Basis
    classes: list[str]
    measurement: Measurement
    totals: Totals
    metrics: Metrics
    floors_met: bool
    test: DataSet | None = None
    # By group column and then by value, the measurement on those rows alone.
    groups: dict[str, dict[str, Measurement]] = field(default_factory=dict)
    overlap: Overlap | None = None
    optimum: Optimum | None = None
    # Reported rates as they were typed, whose digits tell how they were rounded.
    reported: dict[str, str] | None = None
    origin: Origin | None = None
    notes: list[str] = field(default_factory=list)
    clusters: Clusters | None = None
    # How many clusters are in both splits, and how many are in more than one fold.
    shared_clusters: int | None = None
    split_clusters: int | None = None
    dependence: Dependence | None = None
    # Whether the plan lets this cross-validated run be promoted, so its rows count as test rows.
    stands_for_test: bool = False
    score_quality: ScoreQuality | None = None
    submitted: RevealedFrom | None = None
    blind: bool = False
    # Set if `relabel` made this run, by measuring an earlier run again on corrected labels.
    corrects: Corrects | None = None
    # With several labels to a row, each label's results. The run's own `metrics` are then macro
    # averages, and its `totals` and confusion matrix are sums over the labels.
    label_results: dict[str, LabelResult] | None = None

    @cached_property
    def parts(self) -> dict[str, "RunRecord"]:
        """Return each label's part as a two-class run, or nothing if there is one label.

        A part has the id of the whole run, and `label` says which part it is.
        """
        measured = self.measurement.by_label or {}
        return {
            label: replace(
                self,
                label_results=None,
                decision=self.decision.parts[label],
                measurement=measured[label],
                test=_of_label(self.test, label),
                groups=self._groups_of(label),
                **result._asdict(),
            )
            for label, result in (self.label_results or {}).items()
        }

    def _groups_of(self, label: str) -> dict[str, dict[str, Measurement]]:
        """Return one label's measurements by group, for the groups in which it was assessed."""
        return {
            column: {
                value: group.by_label[label]
                for value, group in by_value.items()
                if group.by_label and label in group.by_label
            }
            for column, by_value in self.groups.items()
        }

    @property
    def ids(self) -> list[str]:
        """Return the ids of the runs that this run supersedes, oldest first, and then its own."""
        return [*self.corrects.ids, self.id] if self.corrects else [self.id]

    @property
    def first_id(self) -> str:
        """Return the id that the run had before any correction of its labels."""
        return self.corrects.ids[0] if self.corrects else self.id

    @property
    def first_entry(self) -> int:
        """Return the number of the entry that recorded the run, before any correction of labels."""
        return self.corrects.entry if self.corrects else self.entry

    @property
    def binary(self) -> bool:
        """Return whether the run has exactly two classes, and one label to a row."""
        return len(self.classes) == 2 and not self.multi_label

    @property
    def data(self) -> DataSet:
        """Return the set that the run's metrics are measured on: test, or else validation."""
        data_set = self.test or self.decision.validation
        assert data_set is not None
        return data_set

    @property
    def tested(self) -> DataSet | None:
        """Return the data set that serves as this run's test set, or None for a mere validation
        run.

        For a cross-validation that stands in for a test, that is the set of out-of-fold rows.
        """
        return self.validation if self.stands_for_test else self.test

    @property
    def cross_validated(self) -> bool:
        """Return whether the run's metrics are measured on out-of-fold predictions."""
        return self.measurement.out_of_fold

    @property
    def kept(self) -> list[str]:
        """Return the digests of the files in which the run's rows and scores are stored."""
        return _kept_files(self.test, self.validation)

    @property
    def chosen_by_weight(self) -> bool:
        """Return whether the validation rows on which the run's threshold was chosen had weights.

        Validation rows that came from another run or from a blind submission are checked directly.
        In all other cases, and where only counts of them are known, the answer is whether this run
        is weighted.
        """
        rows = self.validation
        if rows and (self.threshold_from or self.submitted) and not rows.summary:
            return rows.weights is not None
        return self.weighted

    @property
    def sample(self) -> SampleFacts | None:
        """Return the facts of the sample from which the run's figures are estimated, or None."""
        return self.submitted.sample if self.submitted and self.weighted else None

    @cached_property
    def weighted(self) -> bool:
        """Return whether any of the run's rows has a weight other than 1."""
        if self.basis == "rates":
            # Reported rates have no weights, and some of their cells may be unknown.
            return False
        if self.multi_label:
            return any(part.weighted for part in self.parts.values())
        # Only weights that are all 1 add up to the number of rows both as they are and squared.
        squares = sum(cell.squared_weight or 0 for cell in self.measurement.cells)
        sums = (self.measurement.total_weight, squares)
        return any(abs(total / self.measurement.rows - 1) > _ROUNDING_ERROR for total in sums)

    @property
    def made_at(self) -> str:
        """Return when the run was made, which for an imported run is its original time.

        An imported run with no time gives empty text, which sorts as the oldest. A correction
        of the run's labels does not change the time.
        """
        if self.corrects:
            return self.corrects.at
        return (self.origin["at"] or "") if self.origin else self.at

    @property
    def decided(self) -> int:
        """Return the number of the entry that first put the run's threshold and scores on record.

        For a revealed run, that is the entry of its submission.
        """
        return self.submitted.entry if self.submitted else self.first_entry

    @property
    def alerts(self) -> float | None:
        """Return the number of rows that the model called positive, or None if it is unknown."""
        return self.totals.alerts

    @property
    def focus(self) -> int:
        """Return the position of the positive class or, with many classes, of the rarest class."""
        rarest = self.totals.minority_class
        return 1 if rarest is None else self.classes.index(rarest)

    @cached_property
    def candidate(self) -> CandidateKey:
        """Return the key that this run shares with the runs that differ from it only by seed."""
        return self.decision.candidate

    @property
    def model_name(self) -> str:
        """Return the model's name for display, followed by its version if it has one."""
        return " ".join(filter(None, [self.model, self.model_version]))

    @property
    def confusion(self) -> Confusion | None:
        """Return the run's confusion matrix, or None for a run that was reported as rates."""
        return None if self.basis == "rates" else self.measurement.confusion(self.classes)

    def other_params(self, params: Json) -> list[str]:
        """Return the names of the params to which this run and `params` give different values."""
        return self.decision.other_params(params)


@dataclass(frozen=True, kw_only=True)
class Submission(DecidedEvent):
    """A decision about a model and its test scores, put on record before the labels are known."""

    id: str = ""
    classes: list[str]
    # False where only scores were seen, so that the labels will say what the classes are called.
    classes_known: bool = False
    rows: float
    # None with more than two classes.
    alerts: float | None
    # The kept rows of this set have 0 for every label.
    test: DataSet
    notes: list[str] = field(default_factory=list)
    # Where the log seemed to have labels for these rows already. `reveal` settles the question.
    labelled_by: str | None = None
    # The id, group, weight and cluster columns that the user named. The labels may bring them.
    named: Json | None = None
    # With several labels to a row, the alerts of each label. `alerts` is then their sum.
    label_alerts: dict[str, float] | None = None

    @cached_property
    def parts(self) -> dict[str, "Submission"]:
        """Return each label's part as a two-class submission, or nothing if there is one label."""
        sets = self.test.by_label or {}
        return {
            label: replace(
                self,
                label_alerts=None,
                decision=self.decision.parts[label],
                test=sets[label],
                alerts=alerts,
            )
            for label, alerts in (self.label_alerts or {}).items()
        }

    @property
    def data(self) -> DataSet:
        """Return the test set that the submission scored."""
        return self.test

    @property
    def kept(self) -> list[str]:
        """Return the digests of the files in which the submission's rows and scores are stored."""
        return _kept_files(self.test, self.validation)

    @cached_property
    def candidate(self) -> CandidateKey:
        """Return the key that this submission shares with those that differ only by seed."""
        return self.decision.candidate
