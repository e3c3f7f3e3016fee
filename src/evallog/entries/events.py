"""What the log holds: one frozen dataclass for each kind of entry. `codec` stores them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from evallog.basics.values import Json, canonical, digest, plain
from evallog.entries.terms import ABSTAINED, NO_ANSWER, Evidence, Metric, Split, Terms
from evallog.results.shapes import (
    Artifact,
    Calibration,
    Clusters,
    Confusion,
    Git,
    Interval,
    Metrics,
    MissedEstimate,
    Origin,
    SavedRanking,
    ThresholdChoice,
)

# What a run was measured from. class_scores is evallog's own argmax.
Basis = Literal["scores", "classes", "class_scores", "counts", "rates"]


@dataclass(frozen=True, kw_only=True)
class Event:
    experiment: str
    # Set when it is written. A retry equals its original all the same.
    entry: int = field(default=0, compare=False)
    at: str = field(default="", compare=False)
    by: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class PlanVersion(Event):
    version: int
    terms: Terms
    rationale: str
    amendment: str | None = None


def last_change(plans: Sequence[PlanVersion]) -> PlanVersion:
    """The version that set the latest terms. Those after it only reword."""
    at = len(plans) - 1
    while at and plans[at - 1].terms == plans[at].terms:
        at -= 1
    return plans[at]


class ClusterSpread(NamedTuple):
    """What leaving out one cluster at a time showed. Intervals rest on it, also after `prune`."""

    # By metric: the standard error, and its degrees of freedom.
    errors: dict[str, list[float]]
    # Of the cluster that a typical positive is in.
    size: float
    # By class: how many rows tell as much of its recall, or precision, as one independent row.
    recall_effects: list[float]
    precision_effects: list[float]


class Cell(NamedTuple):
    """One cell of a confusion matrix: the rows of one true class that got one prediction."""

    # Positions in the run's classes. `predicted` is ABSTAINED for rows that got no answer.
    true: int
    predicted: int
    # The sums of the rows' weights and of their squares. Both count the rows where there are no
    # weights, and both are None where reported rates leave the cell unknown.
    weight: float | None
    squared_weight: float | None


def was_declined(choice: ThresholdChoice | None) -> bool:
    """Return whether the user stated another threshold than evallog chose on validation."""
    return choice is not None and choice.get("declined") is not None


def accepted_choice(choice: ThresholdChoice | None) -> ThresholdChoice | None:
    """Return what validation gave if the threshold in use was chosen there, and else None."""
    return None if was_declined(choice) else choice


class Measurement(NamedTuple):
    """A confusion matrix, and the two metrics that need the scores."""

    rows: float
    # Empty cells are left out.
    cells: list[Cell]
    average_precision: float | None = None
    roc_auc: float | None = None
    spread: ClusterSpread | None = None
    # The cells are of out-of-fold rows, and a mean over the repeats.
    out_of_fold: bool = False

    @property
    def total_weight(self) -> float:
        """Return the sum of the weights in the cells that are known."""
        return sum(cell.weight or 0 for cell in self.cells)

    def confusion(self, classes: Sequence[str]) -> Confusion:
        weights = {(cell.true, cell.predicted): plain(cell.weight) for cell in self.cells}
        if len(classes) == 2:
            places = {"tp": (1, 1), "fp": (0, 1), "fn": (1, 0), "tn": (0, 0)}
            return {name: weights.get(place, 0) for name, place in places.items()}
        used = sorted({code for place in weights for code in place} - {ABSTAINED})
        # Past a hundred classes the zeros would outweigh everything else in the run.
        zeros = {classes[code]: 0 for code in used} if len(used) <= 100 else {}
        matrix = {classes[code]: dict(zeros) for code in sorted({true for true, _ in weights})}
        for (true, predicted), weight in weights.items():
            said = NO_ANSWER if predicted == ABSTAINED else classes[predicted]
            matrix[classes[true]][said] = weight
        return matrix


class Totals(NamedTuple):
    """Of the positive class or, with many, of the rarest."""

    support: float
    prevalence: float
    alerts: float | None
    minority_class: str | None = None


@dataclass(frozen=True)
class DataSet:
    """What identifies the rows of one split, also after they are pruned."""

    fingerprint: str
    name: str | None = None
    prevalence: float | None = None
    # Digests of the kept predictions: what the set's runs share, and this run's own.
    rows: str | None = None
    outputs: str | None = None
    # Digest of the (label, score) pairs in any order.
    scores: str | None = None
    weights: str | None = None
    # Row i is the same case in every run with this fingerprint.
    pairable: bool = False
    # Known by its name, or by rows and support, rather than row by row.
    summary: bool = False
    # Samples of hashes, by which a renamed or trimmed set is known again.
    sketches: dict[str, str] = field(default_factory=dict)
    dropped: int = 0

    @property
    def kept(self) -> list[str]:
        return [each for each in (self.rows, self.outputs) if each]


class Overlap(NamedTuple):
    """Rows that validation and test share."""

    # By ids with the same rows, by ids with the same labels, as a copy, by scores, as a copy in
    # another form; ids with other labels; the same order of labels.
    evidence: Literal["ids", "labels", "copy", "scores", "alike", "recurring", "order"]
    rows: int
    # The largest share that they are of the rows, or of the positives, of either split.
    share: float
    certain: bool = True


class Fold(NamedTuple):
    repeat: str
    name: str
    threshold: float | None
    measurement: Measurement


class Dependence(NamedTuple):
    """A sign that rows share their luck, where no clusters were named."""

    # An id that recurs; else labels and mistakes come in runs.
    column: str | None
    # Rows for each id, or positives in each run.
    length: float


class Optimum(NamedTuple):
    """That a threshold scores a test optimum. The optimum itself is never kept."""

    objective: str
    # How often an honest threshold would come so close.
    chance: float
    # `record` would have refused it. Only a revealed run can have this.
    refused: bool = False


class ScoreQuality(NamedTuple):
    """What only the scores can tell. It is kept with the run, so that it outlasts `prune`."""

    # Of average precision and ROC AUC.
    intervals: dict[Metric, Interval | None]
    calibration: Calibration | None = None


class Submitted(NamedTuple):
    """The submission that a run was revealed from."""

    id: str
    entry: int
    at: str
    by: str
    # A digest of the labels as they were given, by which a repeated reveal is known.
    truth: str
    # Labelled rows that no submission covered.
    withheld: int = 0
    # Where the log had labels for these rows first, if it had.
    labelled_by: str | None = None


def own_scale(threshold: float | None, lower_is_positive: bool) -> float | None:
    """From the user's scale to that of the kept scores, or back."""
    return 0.0 - threshold if lower_is_positive and threshold is not None else threshold


def candidate_of(
    model: str, params: Json, version: str | None, rescores: str | None
) -> tuple[str, str, str | None, str | None]:
    return model, canonical(plain(params)), version, rescores


@dataclass(frozen=True, kw_only=True)
class RunRecord(Event):
    """The facts of one run. Intervals and findings are worked out from them on demand."""

    id: str = ""
    # Equal for a run and its retry.
    identity: str = ""
    model: str
    split: Split
    plan_version: int
    beta: float
    beta_rationale: str
    basis: Basis
    threshold: float | None
    threshold_source: str
    evidence: Evidence
    classes: list[str]
    measurement: Measurement
    totals: Totals
    metrics: Metrics
    floors_met: bool
    test: DataSet | None = None
    validation: DataSet | None = None
    groups: dict[str, dict[str, Measurement]] = field(default_factory=dict)
    threshold_from: str | None = None
    choice: ThresholdChoice | None = None
    overlap: Overlap | None = None
    optimum: Optimum | None = None
    # Rates as they were typed, digits and all.
    reported: dict[str, str] | None = None
    origin: Origin | None = None
    seed: int | None = None
    params: Json = field(default_factory=dict)
    tags: Json = field(default_factory=dict)
    note: str | None = None
    notes: list[str] = field(default_factory=list)
    git: Git | None = None
    clusters: Clusters | None = None
    # How many clusters are in both splits, and how many in more than one fold.
    shared_clusters: int | None = None
    split_clusters: int | None = None
    dependence: Dependence | None = None
    # Of the validation rows, if they are out-of-fold.
    folds: list[Fold] | None = None
    # The plan lets this cross-validated run be promoted, so its rows count as test rows.
    stands_for_test: bool = False
    model_version: str | None = None
    # As it was given with the run. An `Attachment` may add one later.
    artifact: Artifact | None = None
    # The run that held an alias, where this one measures it again on a later test set.
    rescores: str | None = None
    # By role, the columns that were read.
    columns: Json | None = None
    # Thresholds are in the user's scale, but the kept scores are negated.
    lower_is_positive: bool = False
    score_quality: ScoreQuality | None = None
    submitted: Submitted | None = None
    blind: bool = False

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def data(self) -> DataSet:
        """The set that the run's metrics are measured on."""
        own = self.test or self.validation
        assert own is not None
        return own

    @property
    def tested(self) -> DataSet | None:
        """The rows that this run has used up as a test."""
        return self.validation if self.stands_for_test else self.test

    @property
    def cross_validated(self) -> bool:
        return self.measurement.out_of_fold

    @property
    def kept(self) -> list[str]:
        sets = [each for each in (self.test, self.validation) if each]
        return sorted({file for data_set in sets for file in data_set.kept})

    @cached_property
    def weighted(self) -> bool:
        if self.basis == "rates":
            # Their cells may be unknown.
            return False
        # Only weights that are all 1 add up to the number of rows both as they are and squared.
        squares = sum(cell.squared_weight or 0 for cell in self.measurement.cells)
        sums = (self.measurement.total_weight, squares)
        return any(abs(total / self.measurement.rows - 1) > 1e-12 for total in sums)

    @property
    def made_at(self) -> str:
        """An imported run has its original time, and without one counts as the oldest."""
        return (self.origin["at"] or "") if self.origin else self.at

    @property
    def decided(self) -> int:
        """The entry that fixed its threshold and scores."""
        return self.submitted.entry if self.submitted else self.entry

    @property
    def alerts(self) -> float | None:
        return self.totals.alerts

    @property
    def focus(self) -> int:
        """The class that support and alerts speak of: the positive one, or the rarest."""
        rarest = self.totals.minority_class
        return 1 if rarest is None else self.classes.index(rarest)

    @cached_property
    def candidate(self) -> tuple[str, str, str | None, str | None]:
        return candidate_of(self.model, self.params, self.model_version, self.rescores)

    @property
    def model_name(self) -> str:
        return " ".join(filter(None, [self.model, self.model_version]))

    @property
    def cut(self) -> float | None:
        """The threshold on the scale of the kept scores, where higher is always positive."""
        return own_scale(self.threshold, self.lower_is_positive)

    @property
    def confusion(self) -> Confusion | None:
        return None if self.basis == "rates" else self.measurement.confusion(self.classes)

    def other_params(self, params: Json) -> list[str]:
        """The params that both have, with different values."""
        return [name for name, value in self.params.items() if params.get(name, value) != value]


@dataclass(frozen=True, kw_only=True)
class Submission(Event):
    """Test scores without labels, and everything that was decided about them."""

    id: str = ""
    model: str
    plan_version: int
    threshold: float | None
    threshold_source: str
    evidence: Evidence
    classes: list[str]
    rows: float
    # None with more than two classes.
    alerts: float | None
    # Its labels are all 0.
    test: DataSet
    validation: DataSet | None = None
    threshold_from: str | None = None
    choice: ThresholdChoice | None = None
    folds: list[Fold] | None = None
    doubt: str | None = None
    seed: int | None = None
    params: Json = field(default_factory=dict)
    tags: Json = field(default_factory=dict)
    note: str | None = None
    notes: list[str] = field(default_factory=list)
    git: Git | None = None
    model_version: str | None = None
    artifact: Artifact | None = None
    rescores: str | None = None
    columns: Json | None = None
    lower_is_positive: bool = False
    # Where the log seemed to have labels for these rows. `reveal` settles it.
    labelled_by: str | None = None
    # The id, group, weight and cluster columns that were named, which the labels may bring.
    named: Json | None = None
    # False where only scores were seen, so that the labels say what the classes are called.
    classes_known: bool = False

    @property
    def data(self) -> DataSet:
        return self.test

    @property
    def kept(self) -> list[str]:
        return sorted({d for each in (self.test, self.validation) if each for d in each.kept})

    @cached_property
    def candidate(self) -> tuple[str, str, str | None, str | None]:
        return candidate_of(self.model, self.params, self.model_version, self.rescores)


@dataclass(frozen=True, kw_only=True)
class Attachment(Event):
    run_id: str
    artifact: Artifact


@dataclass(frozen=True, kw_only=True)
class Refusal(Event):
    action: Literal["plan", "record", "import", "promote", "submit"]
    code: str
    message: str
    beta: float | None = None
    model: str | None = None
    seed: int | None = None
    params: Json | None = None
    origin: Origin | None = None
    threshold_source: str | None = None
    run_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Retraction(Event):
    run_id: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class SavedComparison(Event):
    note: str
    comparison: SavedRanking
    winner: str | None
    verdict: str


@dataclass(frozen=True, kw_only=True)
class Promotion(Event):
    alias: str
    run_id: str
    previous_run_id: str | None
    reason: str
    comparison: SavedRanking | None


@dataclass(frozen=True, kw_only=True)
class Demotion(Event):
    alias: str
    previous_run_id: str
    reason: str
    run_id: None = None


@dataclass(frozen=True, kw_only=True)
class ObservedCounts(Event):
    run_id: str
    events: float | None
    alerts: float
    confirmed: float | None
    missed: float | None
    days: float | None = None
    note: str | None = None
    # The digest of a batch of predictions.
    batch: str | None = None
    # Of a labelled batch with many classes, weights or clusters.
    measurement: Measurement | None = field(default=None, compare=False)
    # Random non-alerts that were labelled, and how many of them were positive.
    audited: int | None = None
    audit_found: int | None = None
    # These follow from the batch, and earlier versions did not keep them.
    missed_estimate: MissedEstimate | None = field(default=None, compare=False)
    no_estimate: str | None = field(default=None, compare=False)
    # A sample of the hashes of a labelled batch's ids.
    labelled_ids: str | None = field(default=None, compare=False)

    @property
    def id(self) -> str:
        """Return the id of an observation that is on record. An export and import keeps it."""
        return digest(["observation", self.run_id, self.entry])[:12]

    @property
    def counts(self) -> dict[str, float | None]:
        return {n: getattr(self, n) for n in ("events", "alerts", "confirmed", "missed", "days")}


@dataclass(frozen=True, kw_only=True)
class Waiver(Event):
    # None for the experiment as a whole.
    run_id: str | None
    rule: str
    reason: str
    findings: list[str]


@dataclass(frozen=True, kw_only=True)
class Prune(Event):
    runs: list[str]
    digests: list[str]
    bytes: int
