"""The ways in which a run gets its threshold. Each rule gives an operating point."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.predictions import Predictions
from evallog.datasets.scores import are_hard
from evallog.entries.events import Fold, RunRecord, own_scale
from evallog.entries.terms import Evidence, Terms
from evallog.errors import InputError
from evallog.evaluation.folds import cross_fit, measure_folds
from evallog.evaluation.requests import RunInfo, required_source
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.curves import Curve
from evallog.results.shapes import ThresholdChoice


@dataclass(frozen=True, eq=False)
class Splits:
    validation: Predictions | None = None
    test: Predictions | None = None
    # Both were read from one file or object.
    same_source: bool = False

    @property
    def measured(self) -> Predictions:
        rows = self.test or self.validation
        assert rows is not None
        return rows

    @cached_property
    def curve(self) -> Curve | None:
        """That of the measured split, sorted once for all who need it."""
        return None if self.measured.scores is None else Curve.of(self.measured)


@dataclass(frozen=True)
class OperatingPoint:
    # On the scale of the kept scores, where higher is always positive.
    threshold: float | None
    source: str
    evidence: Evidence = "declared"
    choice: ThresholdChoice | None = None
    lender: str | None = None
    notes: list[str] = field(default_factory=list)
    # Why a threshold that evallog applied itself is only declared.
    doubt: str | None = None
    folds: list[Fold] | None = None

    def doubted(self, why: str) -> "OperatingPoint":
        if self.evidence != "verified":
            return self
        notes = [*self.notes, f"{why} So the run is only declared."]
        return replace(self, evidence="declared", notes=notes, doubt=why)


class ChosenThreshold(NamedTuple):
    """evallog chooses on validation. A stated threshold is verified only if it is that one."""

    stated: float | None = None
    source: str | None = None

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        assert splits.validation
        curve = Curve.of(splits.validation) if splits.test or not splits.curve else splits.curve
        threshold, choice, notes = choose_threshold(splits.validation, curve, terms)
        lower = splits.validation.lower_is_positive
        stated = own_scale(self.stated, lower)
        # A spreadsheet may have lost the last digits.
        if stated is None or (
            math.isclose(stated, threshold, rel_tol=1e-12)
            and curve.at(stated) == curve.at(threshold)
        ):
            return OperatingPoint(threshold, "validation", "verified", choice, notes=notes)
        note = (
            f"On this validation set evallog chooses {own_scale(threshold, lower)!r}, not "
            f"{self.stated!r}, so the threshold is only declared. Leave out --threshold to have it "
            "verified."
        )
        choice["declined"] = threshold
        return OperatingPoint(stated, required_source(self.source), choice=choice, notes=[note])


class CrossFittedThreshold(NamedTuple):
    """Each fold's is chosen on the other folds, and the one to deploy on all of them."""

    whole: ChosenThreshold

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        assert splits.validation
        point = self.whole.apply(splits, terms)
        if point.evidence != "verified" and point.source == "validation" and not splits.test:
            raise InputError(
                "A threshold that was chosen on these rows would be judged on them too, which is "
                "not cross-validation. Leave out --threshold to have each fold's chosen on the "
                "others."
            )
        # A threshold that was stated, and is not evallog's, is judged as it is.
        return (
            replace(point, folds=cross_fit(splits.validation, terms))
            if point.evidence == "verified"
            else point
        )


class DeclaredThreshold(NamedTuple):
    """The user's word. Predicted classes need no threshold."""

    threshold: float | None
    source: str

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        rows, notes = splits.measured, []
        cut = own_scale(self.threshold, rows.lower_is_positive)
        if cut is not None and rows.scores is not None and rows.predicted is not None:
            differing = int(np.count_nonzero((rows.scores >= cut) != rows.predicted))
            notes += [
                f"In {counted(differing, 'row')} the predicted class is not what the score gives "
                f"at {self.threshold!r}. The run goes by the predicted classes."
            ] * bool(differing)
        return OperatingPoint(cut, self.source, notes=notes)


class BorrowedThreshold(NamedTuple):
    """Another run's frozen threshold."""

    run: RunRecord
    # That run's validation rows, if they are kept.
    validation: Predictions | None
    # The params that had other values where the threshold was chosen or passed on.
    other_params: list[str]

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        rows, run = splits.measured, self.run
        if run.threshold is None and not (run.basis == "class_scores" and rows.argmax):
            raise InputError(f"Run {run.id} has no threshold to apply.")
        if run.threshold is not None and rows.predicted is not None:
            raise InputError(
                "--threshold-from needs scores to apply the threshold to (--score-col)."
            )
        if run.binary and list(rows.classes) == run.classes[::-1]:
            raise InputError(f"In run {run.id} the positive class is {quoted(run.classes[1])}.")
        if rows.lower_is_positive and not run.lower_is_positive:
            raise InputError(
                f"In run {run.id} higher scores are positive. Leave out --lower-is-positive."
            )
        notes = [
            f"Run {run.id} has clusters and this run has none, so its intervals take rows as "
            "independent. Give --cluster-col here too."
        ] * bool(run.clusters and rows.clusters is None)
        point = OperatingPoint(
            run.cut, run.threshold_source, run.evidence, run.choice, run.id, notes
        )
        if not self.other_params or rows.argmax:
            return point
        names = listed(map(quoted, self.other_params))
        return point.doubted(
            f"The threshold of run {run.id} was chosen for other values of {names}."
        )


class FrozenThreshold(NamedTuple):
    """What a submission decided. Its run is never refused, since that would hide it."""

    point: OperatingPoint
    # The lender's validation rows, if the threshold was borrowed and they are kept.
    validation: Predictions | None = None

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        return self.point


class Argmax:
    """evallog took the class with the highest score."""

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        return OperatingPoint(None, "fixed", "verified")


ThresholdRule = (
    ChosenThreshold
    | CrossFittedThreshold
    | DeclaredThreshold
    | BorrowedThreshold
    | FrozenThreshold
    | Argmax
)


def rule_for(info: RunInfo, splits: Splits) -> ThresholdRule:
    """The rule that the user's words and columns ask for, where no threshold is borrowed."""
    rows = splits.measured
    if not rows.binary and info.threshold is not None:
        raise InputError("A run with more than two classes has no --threshold.")
    if rows.argmax:
        return Argmax()
    if rows.predicted is not None or (info.threshold is not None and not splits.validation):
        return DeclaredThreshold(info.threshold, required_source(info.source))
    if splits.validation and (info.threshold is not None or info.source in (None, "validation")):
        chosen = ChosenThreshold(info.threshold, info.source)
        return CrossFittedThreshold(chosen) if splits.validation.repeats else chosen
    raise InputError(
        "Scores need a threshold. Give --validation FILE alone to have evallog choose it, or "
        "--threshold-from RUN, or --threshold X with --threshold-source."
    )


def validation_behind(rule: ThresholdRule, splits: Splits) -> Predictions | None:
    """The rows that test must not overlap: the run's own validation, or its lender's."""
    lent = rule.validation if isinstance(rule, BorrowedThreshold | FrozenThreshold) else None
    return lent or splits.validation


def operating_point(splits: Splits, rule: ThresholdRule, terms: Terms) -> OperatingPoint:
    rows = splits.measured
    if not rows.binary and terms.metric == "expected_cost":
        raise InputError("The plan ranks by expected cost, which needs two classes.")
    point = rule.apply(splits, terms)
    if splits.validation and splits.validation.repeats and not point.folds:
        threshold = point.threshold
        point = replace(point, folds=measure_folds(splits.validation, lambda *_: threshold))
    if point.evidence != "verified" or rows.row_scores is None:
        return point
    columns = [rows.row_scores] if rows.class_scores is None else rows.class_scores.T
    if (
        rows.cut_given
        or all(map(are_hard, columns))
        or (point.choice and point.choice["hard_scores"])
    ):
        return point.doubted(
            "The scores only repeat decisions that were made before evallog saw them."
        )
    return point
