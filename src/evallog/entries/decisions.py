"""A `Decision` is everything that is settled about a model before its test labels are used."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, Self

from evallog.basics.terms import Evidence
from evallog.basics.values import Json, canonical, plain
from evallog.entries.base import Event
from evallog.entries.measurements import DataSet, Fold
from evallog.results.shapes import Artifact, Git, ThresholdChoice


def was_declined(choice: ThresholdChoice | None) -> bool:
    """Return whether the user stated another threshold than evallog chose on validation."""
    return choice is not None and choice.get("declined") is not None


def accepted_choice(choice: ThresholdChoice | None) -> ThresholdChoice | None:
    """Return evallog's choice of a threshold on validation, unless the user stated another
    threshold.

    Return None in that case, and also if evallog made no choice.
    """
    return None if was_declined(choice) else choice


def own_scale(threshold: float | None, lower_is_positive: bool) -> float | None:
    """Convert a threshold from the user's scale to that of the kept scores, or back again.

    Where low scores mean positive, the log keeps the scores negated, so the sign changes.
    """
    if lower_is_positive and threshold is not None:
        # Subtracting from zero never gives -0.0, which would be stored differently.
        return 0.0 - threshold
    return threshold


class CandidateKey(NamedTuple):
    """The facts that all runs of one candidate share. Such runs differ only by their seed."""

    model: str
    # As canonical JSON.
    params: str
    version: str | None
    rescores: str | None


class LabelDecision(NamedTuple):
    """The fields of a `Decision` that each label of a multi-label model has for itself."""

    threshold: float | None
    threshold_source: str
    evidence: Evidence
    doubt: str | None = None
    choice: ThresholdChoice | None = None
    folds: list[Fold] | None = None
    shared_threshold: bool = False


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A model, its threshold, where that threshold came from, and how the model's files were read.

    `evaluation.deciding.decide` makes a decision, and `evaluation.evaluate.measure` applies it to
    labelled rows. A submission holds a decision that waits for labels, and a run holds a measured
    one.
    """

    # Which model it is.
    model: str
    seed: int | None = None
    params: Json = field(default_factory=dict)
    model_version: str | None = None
    # The artifact that was given with the model. An `Attachment` may add one to a run later.
    artifact: Artifact | None = None
    # The id of the promoted run that this is a rescoring of: the same model on a later set.
    rescores: str | None = None
    # The id of the parent run, if `retune` chose this threshold anew for that run's model.
    retuned_from: str | None = None
    tags: Json = field(default_factory=dict)
    note: str | None = None
    git: Git | None = None

    # The threshold, in the user's scale, and how it came about.
    plan_version: int
    threshold: float | None
    threshold_source: str
    evidence: Evidence
    # Why a threshold that evallog applied itself counts only as declared.
    doubt: str | None = None
    # The id of the source run, if the threshold was taken from another run.
    threshold_from: str | None = None
    # The validation set behind the threshold. With `threshold_from` it is the source run's.
    validation: DataSet | None = None
    choice: ThresholdChoice | None = None
    # The folds of the validation rows, if those rows are out-of-fold predictions.
    folds: list[Fold] | None = None

    # By role, the names of the columns that were read.
    columns: Json | None = None
    # Whether low scores mean positive. The log then keeps the scores negated.
    lower_is_positive: bool = False
    # The other file options that say what the model's outputs mean, by keyword.
    output_options: Json | None = None
    # The share of the scored rows that got no answer, if the user said how to tell those rows.
    no_answer: float | None = None

    # With several labels to a row, what is settled for each label. `threshold` is then None.
    by_label: dict[str, LabelDecision] | None = None
    # Only one of the `parts` has these: its label, and whether that label had too few validation
    # positives for a threshold of its own, and took the one that is best for all labels pooled.
    label: str | None = None
    shared_threshold: bool = False

    @cached_property
    def parts(self) -> dict[str, "Decision"]:
        """Return each label's decision as a two-class one, or nothing if there is one label."""
        sets = (self.validation and self.validation.by_label) or {}
        return {
            label: replace(
                self, by_label=None, label=label, validation=sets.get(label), **own._asdict()
            )
            for label, own in (self.by_label or {}).items()
        }

    @property
    def thresholds(self) -> dict[str | None, float | None]:
        """Return each label's threshold or, with one label to a row, the only one under None."""
        if self.by_label is None:
            return {None: self.threshold}
        return {label: own.threshold for label, own in self.by_label.items()}

    @property
    def cut(self) -> float | None:
        """Return the threshold on the scale of the kept scores, where higher is always positive."""
        return own_scale(self.threshold, self.lower_is_positive)

    @property
    def candidate(self) -> CandidateKey:
        """Return the key that this model shares with its other seeds."""
        params = canonical(plain(self.params))
        return CandidateKey(self.model, params, self.model_version, self.rescores)

    def other_params(self, params: Json) -> list[str]:
        """Return the names of the params to which this model and `params` give different values."""
        return [name for name, value in self.params.items() if params.get(name, value) != value]

    def fits_description(
        self, params: Json, seed: int | None, version: str | None, artifact: Artifact | None
    ) -> bool:
        """Return whether the given params, seed, version and saved model file all agree with this
        model.

        Any of them may be left out. A param or seed that this model lacks, or has with another
        value, means that a different model is described.
        """
        sha256 = self.artifact["sha256"] if self.artifact else None
        return (
            all(name in self.params and self.params[name] == params[name] for name in params)
            and seed in (None, self.seed)
            and version in (None, self.model_version)
            and (artifact is None or artifact["sha256"] == sha256)
        )


def _from_decision(name: str) -> Any:
    """Return a read-only property that gives the attribute `name` of an entry's decision."""
    return property(attrgetter(f"decision.{name}"))


class _DecisionFields:
    """Lets a run or submission be read flat, so that `run.model` is `run.decision.model`."""

    model: str = _from_decision("model")
    seed: int | None = _from_decision("seed")
    params: Json = _from_decision("params")
    model_version: str | None = _from_decision("model_version")
    artifact: Artifact | None = _from_decision("artifact")
    rescores: str | None = _from_decision("rescores")
    retuned_from: str | None = _from_decision("retuned_from")
    tags: Json = _from_decision("tags")
    note: str | None = _from_decision("note")
    git: Git | None = _from_decision("git")
    plan_version: int = _from_decision("plan_version")
    threshold: float | None = _from_decision("threshold")
    threshold_source: str = _from_decision("threshold_source")
    evidence: Evidence = _from_decision("evidence")
    doubt: str | None = _from_decision("doubt")
    threshold_from: str | None = _from_decision("threshold_from")
    validation: DataSet | None = _from_decision("validation")
    choice: ThresholdChoice | None = _from_decision("choice")
    folds: list[Fold] | None = _from_decision("folds")
    columns: Json | None = _from_decision("columns")
    lower_is_positive: bool = _from_decision("lower_is_positive")
    output_options: Json | None = _from_decision("output_options")
    no_answer: float | None = _from_decision("no_answer")
    cut: float | None = _from_decision("cut")
    by_label: dict[str, LabelDecision] | None = _from_decision("by_label")
    label: str | None = _from_decision("label")
    shared_threshold: bool = _from_decision("shared_threshold")


@dataclass(frozen=True, kw_only=True)
class DecidedEvent(_DecisionFields, Event):
    """An entry that holds a decision about a model: either a run or a submission."""

    decision: Decision

    @property
    def multi_label(self) -> bool:
        """Return whether the model gives several labels to a row, each at its own threshold."""
        return self.decision.by_label is not None

    def with_decision(self, **changes: Any) -> Self:
        """Return a copy of this run or submission with some fields of its decision changed."""
        return replace(self, decision=replace(self.decision, **changes))
