"""A run from predictions: where its threshold comes from, and the checks on the data."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evallog import progress
from evallog.errors import InputError
from evallog.inputs.formats import is_path
from evallog.inputs.options import FileOptions
from evallog.inputs.outputs import Purpose
from evallog.inputs.splits import read_splits
from evallog.metrics.curves import Curve, are_hard
from evallog.metrics.measure import measure, measure_groups
from evallog.predictions import Predictions
from evallog.protocol import identity
from evallog.protocol.drafts import Draft, assemble
from evallog.protocol.optimum import ENOUGH_TO_CHOOSE, find_coincidence
from evallog.protocol.overlap import Check, Overlap, describe_overlap
from evallog.protocol.submission import Submission
from evallog.protocol.thresholds import choose_threshold
from evallog.records import DEFAULT_THRESHOLD, DataSet, Json, PlanVersion, RunRecord, Terms
from evallog.store.kept import pack
from evallog.wording import counted, listed, quoted

_BLIND = (
    "These scores are too coarse to show whether validation and test share some rows. "
    "Give each row an id (--id-col) to have that checked."
)


@dataclass(frozen=True, eq=False)
class Lender:
    """The run whose frozen threshold is applied, with its validation rows if they are kept."""

    run: RunRecord
    validation: Predictions | None
    # The params that had other values where the threshold was chosen or passed on.
    other_params: list[str]


@dataclass(frozen=True)
class _OperatingPoint:
    threshold: float | None
    source: str
    evidence: str
    choice: Json | None = None
    notes: list[str] = field(default_factory=list)
    # Why a threshold that evallog applied itself is only declared.
    doubt: str | None = None


class Evaluation:
    """Reads the files once; `draft` may then be asked again if the plan moves meanwhile."""

    def __init__(
        self, submission: Submission, lender: Lender | None, on_record: Callable[[], list[DataSet]]
    ) -> None:
        self.submission, self.lender = submission, lender
        options = FileOptions.of(submission.file_options)
        self.as_read, self.notes = read_splits(submission.files, options, self._purpose(options))
        self.splits = {
            name: identity.as_on_record(rows, submission.test_set, on_record)
            for name, rows in self.as_read.items()
        }
        self.split = "test" if "test" in self.splits else "validation"
        self.measured = self.splits[self.split]
        self._check_splits_alike()

    def _purpose(self, options: FileOptions) -> Purpose:
        asked, lent = self.submission, self.lender and self.lender.run
        if lent:
            named = lent.binary and lent.basis not in ("counts", "rates")
            return Purpose(lent.threshold is not None, positive=lent.classes[1] if named else None)
        choosing = asked.files.keys() != {"test"} and asked.source in (None, "validation")
        return Purpose(
            choosing or asked.threshold is not None, choosing and asked.threshold is None
        )

    def _check_splits_alike(self) -> None:
        if len({each.predicted is None for each in self.splits.values()}) > 1:
            raise InputError(
                "One split has scores and the other only predicted classes. Give both the same "
                "columns, or name them with --score-col or --prediction-col."
            )

    def draft(self, plan: PlanVersion) -> Draft:
        progress.report("Choosing the threshold")
        curve = None if self.measured.scores is None else Curve.of(self.measured)
        point = self._vouched_for(self._operating_point(plan.terms, curve))
        notes = self.notes + point.notes
        if not self.measured.binary and plan.terms.cost_fn is not None:
            notes.append("The plan's costs are for two classes, so this run has no expected cost.")
        progress.report("Checking the splits")
        overlap = self._overlap(notes)
        optimum = self._optimum(point, plan.terms, curve)
        progress.report("Measuring")
        measurement = measure(self.measured, point.threshold, curve)
        del curve
        files: dict[str, bytes] = {}
        sets = {name: self._describe(name, files) for name in self.splits}
        if self.lender:
            sets["validation"] = self._lent_set(sets["test"], notes)
        run = assemble(
            self.submission,
            plan,
            list(self.measured.classes),
            measurement,
            split=self.split,
            basis=_basis(self.measured),
            threshold=point.threshold,
            threshold_source=point.source,
            evidence=point.evidence,
            threshold_from=self.lender and self.lender.run.id,
            choice=point.choice,
            overlap=overlap and dict(vars(overlap)),
            optimum=optimum,
            groups=measure_groups(self.measured, point.threshold),
            notes=notes,
            **sets,
        )
        return Draft(run, files, point.doubt)

    def _describe(self, name: str, files: dict[str, bytes]) -> Any:
        progress.report("Keeping the predictions")
        shared, own = pack(self.splits[name])
        files |= {each.digest: each.encode() for each in (shared, own)}
        set_name = self.submission.test_set if name == self.split else None
        return identity.describe(self.splits[name], set_name, shared.digest, own.digest)

    def _operating_point(self, terms: Terms, curve: Curve | None) -> _OperatingPoint:
        asked, rows = self.submission, self.measured
        if self.lender:
            return self._lent_point(self.lender.run)
        if not rows.binary and asked.threshold is not None:
            raise InputError("A run with more than two classes has no --threshold.")
        if not rows.binary and terms.metric == "expected_cost":
            raise InputError("The plan ranks by expected cost, which needs two classes.")
        if rows.argmax:
            return _OperatingPoint(None, "fixed", "verified")
        if rows.predicted is not None:
            notes = _disagreement(rows, asked.threshold)
            return _OperatingPoint(asked.threshold, asked.require_source(), "declared", None, notes)
        validation = self.splits.get("validation")
        if asked.threshold is None and (not validation or asked.source not in (None, "validation")):
            raise InputError(
                "Scores need a threshold. Give --validation FILE alone to have evallog choose it, "
                "or --threshold-from RUN, or --threshold X with --threshold-source."
            )
        if not validation:
            return _OperatingPoint(asked.threshold, asked.require_source(), "declared")
        own_curve = curve if curve and validation is rows else Curve.of(validation)
        choice = choose_threshold(validation, own_curve, terms)
        if asked.threshold is None or _is_same(asked.threshold, choice.threshold, own_curve):
            return _OperatingPoint(
                choice.threshold, "validation", "verified", choice.facts, choice.notes
            )
        note = (
            f"On this validation set evallog chooses {choice.threshold!r}, not "
            f"{asked.threshold!r}, "
            "so the threshold is only declared. Leave out --threshold to have it verified."
        )
        facts = choice.facts | {"declined": choice.threshold}
        return _OperatingPoint(asked.threshold, asked.require_source(), "declared", facts, [note])

    def _vouched_for(self, point: _OperatingPoint) -> _OperatingPoint:
        if point.evidence != "verified" or not (doubt := self._doubt(point)):
            return point
        notes = [*point.notes, f"{doubt} So the run is only declared."]
        return replace(point, evidence="declared", notes=notes, doubt=doubt)

    def _doubt(self, point: _OperatingPoint) -> str | None:
        rows = self.measured
        assert rows.row_scores is not None
        if self.lender and self.lender.other_params and not rows.argmax:
            return (
                f"The threshold of run {self.lender.run.id} was chosen for other values of "
                f"{listed(map(quoted, self.lender.other_params))}."
            )
        columns = [rows.row_scores] if rows.class_scores is None else rows.class_scores.T
        if rows.cut_given or all(map(are_hard, columns)) or (point.choice or {}).get("hard_scores"):
            return "The scores only repeat decisions that were made before evallog saw them."
        return None

    def _lent_point(self, lent: RunRecord) -> _OperatingPoint:
        rows = self.measured
        if lent.threshold is None and not (lent.basis == "class_scores" and rows.argmax):
            raise InputError(f"Run {lent.id} has no threshold to apply.")
        if lent.threshold is not None and rows.predicted is not None:
            raise InputError(
                "--threshold-from needs scores to apply the threshold to (--score-col)."
            )
        if lent.binary and list(rows.classes) == lent.classes[::-1]:
            raise InputError(f"In run {lent.id} the positive class is {quoted(lent.classes[1])}.")
        return _OperatingPoint(lent.threshold, lent.threshold_source, lent.evidence, lent.choice)

    def _overlap(self, notes: list[str]) -> Overlap | None:
        validation = self.lender.validation if self.lender else self.as_read.get("validation")
        if self.split != "test" or validation is None:
            return None
        check = Check(validation, self.measured if self.lender else self.as_read["test"])
        files = self.submission.files
        same = _same_source(files.get("validation"), files.get("test"))
        overlap = Overlap("copy", validation.rows, 1.0) if same else check.run()
        if overlap and overlap.refused:
            raise self.submission.attempt.splits_overlap(describe_overlap(overlap))
        if check.blind:
            notes.append(_BLIND)
        return overlap

    def _lent_set(self, test: DataSet, notes: list[str]) -> DataSet | None:
        assert self.lender is not None
        lent = self.lender.run.validation
        if lent is None or lent.scores is None or self.lender.validation is not None:
            return lent
        if identity.same_rows(test, lent):
            raise self.submission.attempt.splits_overlap(
                f"Most test rows are among the validation rows of run {self.lender.run.id}."
            )
        notes.append(
            f"The validation rows of run {self.lender.run.id} were pruned, so only a large overlap "
            "with test could have been seen."
        )
        return replace(lent, rows=None, outputs=None)

    def _optimum(self, point: _OperatingPoint, terms: Terms, curve: Curve | None) -> Json | None:
        if self.split != "test" or curve is None or (self.measured.argmax and not point.doubt):
            return None
        chosen = point.choice if point.choice and "declined" not in point.choice else {}
        size = chosen.get("smaller_class")
        found = find_coincidence(self.measured, curve, point.threshold, terms, size)
        if found is None:
            return None
        if chosen:
            # evallog chose it, so only a validation set that was made to fit can be at fault.
            suspect = (size or ENOUGH_TO_CHOOSE) < ENOUGH_TO_CHOOSE or found.refused
            return {"objective": found.objective, "chance": found.chance} if suspect else None
        validation = self.lender.validation if self.lender else self.splits.get("validation")
        scores = validation.scores if validation else None
        # A threshold that is a validation score has an honest way to have got its digits.
        explained = scores is not None and bool((scores == point.threshold).any())
        if found.refused and not explained and point.threshold != DEFAULT_THRESHOLD:
            raise self.submission.attempt.test_optimum()
        return {"objective": found.objective, "chance": 1.0 if explained else found.chance}


def _basis(rows: Predictions) -> str:
    if rows.predicted is None:
        return "scores"
    return "class_scores" if rows.argmax else "classes"


def _is_same(declared: float, chosen: float, curve: Curve) -> bool:
    """The chosen threshold, give or take the digits lost in a spreadsheet."""
    close = math.isclose(declared, chosen, rel_tol=1e-12)
    return close and curve.at(declared) == curve.at(chosen)


def _same_source(validation: Any, test: Any) -> bool:
    if is_path(validation) and is_path(test):
        paths = [os.path.expanduser(each) for each in (validation, test)]
        return all(map(os.path.isfile, paths)) and os.path.samefile(*paths)
    if isinstance(validation, tuple) and isinstance(test, tuple):
        return all(ours is theirs for ours, theirs in zip(validation, test, strict=False))
    # Where one table holds both splits, neither is given.
    return validation is not None and validation is test


def _disagreement(rows: Predictions, threshold: float | None) -> list[str]:
    if threshold is None or rows.scores is None:
        return []
    differing = int(np.count_nonzero((rows.scores >= threshold) != rows.predicted))
    if not differing:
        return []
    return [
        f"In {counted(differing, 'row')} the predicted class is not what the score gives at "
        f"{threshold!r}. The run goes by the predicted classes."
    ]
