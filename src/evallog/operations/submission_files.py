"""The part of `submit` that turns a model's files into a submission, without the log."""

from dataclasses import replace
from typing import NamedTuple

from evallog.basics import values
from evallog.datasets import fingerprints
from evallog.datasets.label_sets import any_label
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import scores_within
from evallog.entries.events import PlanVersion, RunRecord, Submission
from evallog.evaluation import source_checks
from evallog.evaluation.evaluate import measure
from evallog.evaluation.label_decisions import LabelSplits
from evallog.evaluation.label_runs import measure_labels
from evallog.evaluation.revealing import check_label_overlap, check_overlap
from evallog.evaluation.threshold_rules import Splits
from evallog.operations import record_files, record_labels
from evallog.operations.record_files import Packed


class Decided(NamedTuple):
    """A submission without its id, the files to store with it, and the rows that were read."""

    submission: Submission
    files: Packed
    test: Predictions
    validation: Predictions | None
    # What is known of the plan's floors: the source run, or else the run that `record` makes of
    # the validation rows. That run is never stored, and is made only if the plan has floors.
    trial: RunRecord | None


def decided(loaded: record_files.Loaded | record_labels.Loaded, plan: PlanVersion) -> Decided:
    """Settle a model's thresholds for a submission, unless its test rows are validation rows."""
    if isinstance(loaded, record_labels.Loaded):
        return _with_several_labels(loaded, plan)
    return _with_one_label(loaded, plan)


def _with_one_label(loaded: record_files.Loaded, plan: PlanVersion) -> Decided:
    packed: Packed = {}
    splits = loaded.splits()
    test = splits.measured
    decision, notes = record_files.decide_on_files(loaded, plan, splits, packed)
    test_set = record_files.keep(loaded.kept["test"], loaded.info.test_set, packed)
    if splits.validation:
        check_overlap(splits.validation, test, decision.cut)
    elif loaded.borrowed and scores_within(test_set, decision.validation):
        raise source_checks.copies_validation_of(loaded.borrowed.run)
    submission = Submission(
        experiment=plan.experiment,
        decision=decision,
        classes=list(test.classes),
        classes_known="validation" in loaded.compared or test.predicted is not None,
        rows=test.rows,
        alerts=_alerts(test, decision.cut) if test.binary else None,
        test=replace(test_set, fingerprint=fingerprints.of_ids(test)),
        notes=notes,
    )
    trial = loaded.borrowed.run if loaded.borrowed else None
    if not trial and splits.validation and plan.terms.floors:
        trial = measure(decision, plan, Splits(splits.validation), None)
    validation = loaded.compared.get("validation")
    return Decided(submission, packed, loaded.kept["test"], validation, trial)


def _with_several_labels(loaded: record_labels.Loaded, plan: PlanVersion) -> Decided:
    packed: Packed = {}
    splits = loaded.splits()
    test = splits.measured
    decision, notes = record_labels.decide_on_files(loaded, plan, splits, packed)
    test_set = record_labels.keep(test, loaded.info.test_set, packed)
    fingerprint = fingerprints.of_ids(test.shared)
    sets = {
        label: replace(own, fingerprint=fingerprint)
        for label, own in (test_set.by_label or {}).items()
    }
    if splits.validation:
        check_label_overlap(splits.validation, test, decision)
    elif loaded.borrowed:
        source_checks.check_pruned_labels(decision, test_set, loaded.borrowed.run)
    alerts = {label: _alerts(test.part(label), own.cut) for label, own in decision.parts.items()}
    validation = loaded.kept.get("validation")
    submission = Submission(
        experiment=plan.experiment,
        decision=decision,
        classes=list(test.shared.classes),
        classes_known=validation is not None or loaded.borrowed is not None,
        rows=test.shared.rows,
        alerts=sum(alerts.values()),
        label_alerts=alerts,
        test=replace(test_set, fingerprint=fingerprint, by_label=sets),
        notes=notes,
    )
    trial = loaded.borrowed.run if loaded.borrowed else None
    if not trial and validation and any(plan.terms.of_label(label).floors for label in test.labels):
        trial = measure_labels(decision, plan, LabelSplits(validation), None)
    rows = any_label(validation) if validation else None
    return Decided(submission, packed, test.shared, rows, trial)


def _alerts(test: Predictions, cut: float | None) -> float:
    """Return how many two-class test rows raise an alert, by weight."""
    raised = test.decide(cut) == 1
    alerts: float = values.plain(float((raised if test.mass is None else test.mass[raised]).sum()))
    return alerts
