"""The ways in which a model gets its threshold. Applying a rule gives an `OperatingPoint`."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from evallog.basics.features import require_combination
from evallog.basics.messages import Placeholder, option
from evallog.basics.terms import MONEY_METRICS, Evidence, Terms
from evallog.basics.threads import cached_property
from evallog.basics.wording import counted, listed, metric_name, quoted
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.datasets.scores import are_hard
from evallog.entries.events import Fold, RunRecord, own_scale
from evallog.errors import InputError
from evallog.evaluation.folds import cross_fit, measure_folds
from evallog.evaluation.requests import RunInfo, required_source
from evallog.evaluation.series_checks import check_series
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.curves import Curve
from evallog.results.shapes import ThresholdChoice

# A spreadsheet keeps 15 digits, so a threshold that went through one may differ by less than this.
_SPREADSHEET_ERROR = 1e-12


@dataclass(frozen=True, eq=False)
class Splits:
    """One model's predictions on validation rows, on test rows, or on both."""

    validation: Predictions | None = None
    test: Predictions | None = None
    # Whether both splits were read from one and the same file or object.
    same_source: bool = False
    # Whether the splits are already known to have no id in common.
    ids_apart: bool = False

    @property
    def measured(self) -> Predictions:
        """Return the split that a run's metrics are measured on: test, or else validation."""
        rows = self.test or self.validation
        assert rows is not None
        return rows

    @cached_property
    def curve(self) -> Curve | None:
        """Return the measured split's counts at every threshold, or None if it has no scores."""
        return None if self.measured.scores is None else Curve.of(self.measured)


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold, where it came from, and whether evallog could verify that."""

    # On the scale of the kept scores, where higher is always positive.
    threshold: float | None
    source: str
    evidence: Evidence = "declared"
    choice: ThresholdChoice | None = None
    # The id of the run that the threshold was taken from, if any.
    source_run: str | None = None
    notes: list[str] = field(default_factory=list)
    # Why a threshold that evallog applied itself counts only as declared.
    doubt: str | None = None
    folds: list[Fold] | None = None

    def doubted(self, why: str) -> "OperatingPoint":
        """Return a copy of a threshold that no longer counts as verified, with a note that says
        why.

        The copy counts as declared, which means that it rests on the user's word. A threshold that
        was not verified is returned unchanged.
        """
        if self.evidence != "verified":
            return self
        notes = [*self.notes, f"{why} So the run is only declared."]
        return replace(self, evidence="declared", notes=notes, doubt=why)


class ChosenThreshold(NamedTuple):
    """The rule by which evallog chooses the threshold on the validation rows.

    If the user also stated a threshold, that one is used. It is verified only if it equals
    evallog's choice.
    """

    stated: float | None = None
    source: str | None = None

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        assert splits.validation
        curve = Curve.of(splits.validation) if splits.test or not splits.curve else splits.curve
        threshold, choice, notes = choose_threshold(splits.validation, curve, terms)
        lower = splits.validation.lower_is_positive
        stated = own_scale(self.stated, lower)
        if stated is None or (
            math.isclose(stated, threshold, rel_tol=_SPREADSHEET_ERROR)
            and curve.at(stated) == curve.at(threshold)
        ):
            return OperatingPoint(threshold, "validation", "verified", choice, notes=notes)
        note = (
            f"On this validation set evallog chooses {own_scale(threshold, lower)!r}, not "
            f"{self.stated!r}, so the threshold is only declared. To have it verified, give no "
            "threshold and let evallog choose."
        )
        choice["declined"] = threshold
        return OperatingPoint(stated, required_source(self.source), choice=choice, notes=[note])


class CrossFittedThreshold(NamedTuple):
    """The rule for out-of-fold rows: each fold is judged at a threshold chosen on the other folds.

    The threshold to deploy is chosen on all folds together.
    """

    on_all_folds: ChosenThreshold

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        assert splits.validation
        point = self.on_all_folds.apply(splits, terms)
        if point.evidence == "verified":
            return replace(point, folds=cross_fit(splits.validation, terms))
        if point.source == "validation" and not splits.test:
            raise InputError(
                "A threshold that was chosen on these rows would be judged on them too, which is "
                "not cross-validation. Give no threshold, and evallog chooses each fold's on the "
                "other folds."
            )
        # A stated threshold that differs from evallog's choice is applied to every fold as it is.
        return point


class DeclaredThreshold(NamedTuple):
    """The rule that takes the user's word for the threshold and for where it came from.

    The threshold may be None where the file already holds predicted classes.
    """

    threshold: float | None
    source: str

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        rows, notes = splits.measured, []
        cut = own_scale(self.threshold, rows.lower_is_positive)
        if cut is not None and rows.scores is not None and rows.predicted is not None:
            differing = int(np.count_nonzero((rows.scores >= cut) != rows.predicted))
            if differing:
                notes.append(
                    f"In {counted(differing, 'row')} the predicted class is not what the score "
                    f"gives at {self.threshold!r}. The run goes by the predicted classes."
                )
        return OperatingPoint(cut, self.source, notes=notes)


class BorrowedThreshold(NamedTuple):
    """The rule that takes the threshold of a run on record, which is called the source run."""

    run: RunRecord
    # The source run's validation rows, unless they were pruned.
    validation: Predictions | None
    # The params that had other values in the run for which the threshold was chosen.
    other_params: list[str]
    # What stands for `validation` where the source run has several labels to a row.
    label_validation: LabelPredictions | None = None

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        rows, run = splits.measured, self.run
        self._check_fit(rows)
        notes = []
        if run.clusters and rows.clusters is None:
            notes.append(
                f"Run {run.id} has clusters and this run has none, so this run's intervals take "
                f"rows as independent. Give {option('cluster_col')} here too."
            )
        point = OperatingPoint(
            run.cut, run.threshold_source, run.evidence, run.choice, run.id, notes
        )
        if not self.other_params or rows.argmax:
            return point
        names = listed(map(quoted, self.other_params))
        return point.doubted(
            f"The threshold of run {run.id} was chosen for other values of {names}."
        )

    def _check_fit(self, rows: Predictions) -> None:
        """Raise an error if a threshold that is taken from an earlier run cannot be applied to
        these rows.
        """
        run = self.run
        if run.threshold is None and rows.predicted is not None and not rows.argmax:
            raise InputError(
                f"Run {run.id} has no threshold to apply, and predicted classes need none. Leave "
                f"out {option('threshold_from')}, give the options that say how to read the file, "
                f"and say where the model's rule came from with {option('threshold_source')}."
            )
        if run.threshold is None and not (run.basis == "class_scores" and rows.argmax):
            raise InputError(
                f"Run {run.id} has no threshold to apply. Give {option('validation')} instead, to "
                "have one chosen."
            )
        if run.threshold is not None and rows.predicted is not None:
            raise InputError(
                f"{option('threshold_from')} needs scores to apply the threshold to, and these "
                f"rows have predicted classes. Name the scores with {option('score_col')}."
            )
        if run.binary and list(rows.classes) == run.classes[::-1]:
            raise InputError(
                f"In run {run.id} the positive class is {quoted(run.classes[1])}, and its "
                f"threshold is for that class. Leave out {option('positive')}."
            )
        if rows.lower_is_positive and not run.lower_is_positive:
            raise InputError(
                f"In run {run.id} higher scores are positive, and its threshold is meant that way. "
                f"Leave out {option('lower_is_positive', True)}."
            )


class Argmax:
    """The rule that predicts the class with the highest score, which needs no threshold."""

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        return OperatingPoint(None, "fixed", "verified")


class ThresholdRule(Protocol):
    """A way in which a model gets its threshold."""

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint: ...


def rule_for(info: RunInfo, splits: Splits) -> ThresholdRule:
    """Return the threshold rule that the user's options and columns call for.

    A threshold that is taken from another run is looked up in the log instead.
    """
    rows = splits.measured
    if not rows.binary and info.threshold is not None:
        raise InputError(
            f"A run with more than two classes has no threshold. Leave out {option('threshold')}."
        )
    if rows.argmax:
        return Argmax()
    if rows.predicted is not None or (info.threshold is not None and not splits.validation):
        return DeclaredThreshold(info.threshold, required_source(info.source))
    if splits.validation and (info.threshold is not None or info.source in (None, "validation")):
        chosen = ChosenThreshold(info.threshold, info.source)
        return CrossFittedThreshold(chosen) if splits.validation.repeats else chosen
    raise InputError(
        f"Scores need a threshold. Give {option('validation', Placeholder('FILE'))} alone to have "
        f"evallog choose it, or {option('threshold_from', Placeholder('RUN'))}, or "
        f"{option('threshold', Placeholder('X'))} with {option('threshold_source')}."
    )


def operating_point(splits: Splits, rule: ThresholdRule, terms: Terms) -> OperatingPoint:
    """Apply a threshold rule to a model's predictions, under the plan's terms.

    The result is not verified if the scores are really decisions that were made beforehand.
    """
    rows = splits.measured
    if not rows.binary:
        require_combination(terms, "many_classes")
    if not rows.binary and terms.metric in MONEY_METRICS:
        raise InputError(
            f"The plan ranks by {metric_name(terms.metric, terms.beta)}, which needs two classes, "
            f"and these rows have {len(rows.classes)}. Record them in an experiment with another "
            f"{option('metric')}."
        )
    for name in terms.amount_columns:
        if rows.labelled and name not in rows.amounts:
            raise InputError(
                f"The plan now prices each row by the column {quoted(name)}, and these rows were "
                "read without that column. Give the predictions again, in a file that has it "
                f"({option('validation', Placeholder('FILE'))})."
            )
    check_series(splits.validation, terms)
    point = rule.apply(splits, terms)
    if splits.validation and splits.validation.repeats and not point.folds:
        threshold = point.threshold
        point = replace(point, folds=measure_folds(splits.validation, lambda *_: threshold, terms))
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
