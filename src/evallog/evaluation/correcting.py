"""Puts corrected labels on a run's kept rows, and measures the run's frozen decision on them."""

from dataclasses import replace

import numpy as np

from evallog.datasets.joins import shared_places
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Codes, Predictions, Rows
from evallog.entries.events import Corrects, DataSet, Decision, PlanVersion, RunRecord
from evallog.evaluation import source_checks
from evallog.evaluation.evaluate import measure
from evallog.evaluation.folds import measure_folds_again
from evallog.evaluation.label_decisions import LabelSplits, join_decisions
from evallog.evaluation.label_runs import measure_labels, with_parts
from evallog.evaluation.overlap import is_refused
from evallog.evaluation.threshold_rules import Splits


def labels_as(rows: Rows, classes: tuple[str, ...]) -> Codes:
    """Return a set's labels as positions in a list of classes, with -1 for any other class."""
    places = [classes.index(name) if name in classes else -1 for name in rows.classes]
    return np.array(places, np.int16)[rows.labels]


def labels_by_id(rows: Rows, corrections: Rows) -> Codes:
    """Return a set's labels, with the label of each row that the corrections name replaced."""
    assert rows.ids is not None and corrections.ids is not None
    in_rows, in_corrections = shared_places(rows.ids, corrections.ids)
    labels = rows.labels.copy()
    labels[in_rows] = labels_as(corrections, rows.classes)[in_corrections]
    return labels


def labels_by_line(rows: Rows, corrections: Rows) -> Codes:
    """Return the labels of a file in the order of its lines, coded by the classes of `rows`."""
    labels = labels_as(corrections, rows.classes)
    return labels if corrections.positions is None else labels[np.argsort(corrections.positions)]


def measure_again(
    run: RunRecord,
    plan: PlanVersion,
    rows: Predictions,
    corrected_set: DataSet,
    validation: Predictions | None,
) -> RunRecord:
    """Measure a run again on corrected labels, and return the new run, which has no id yet.

    No threshold is chosen again, not even for a fold. A blind run stays blind, and any sign of
    tuning on test that the old labels showed is carried over. `validation` holds a test run's
    validation rows.
    """
    if run.test:
        again = measure(run.decision, plan, Splits(validation, rows), corrected_set)
        if validation is None:
            again = source_checks.note_reused_validation(again)
    else:
        decision = _on_corrected_folds(run.decision, plan, rows)
        again = measure(replace(decision, validation=corrected_set), plan, Splits(rows), None)
    return _as_successor(again, run)


def measure_labels_again(
    run: RunRecord,
    plan: PlanVersion,
    rows: LabelPredictions,
    corrected_set: DataSet,
    validation: LabelPredictions | None,
) -> RunRecord:
    """Do for a multi-label run what `measure_again` does for one label to a row."""
    rows = rows.with_fields(lower_is_positive=run.lower_is_positive)
    if run.test:
        again = measure_labels(run.decision, plan, LabelSplits(validation, rows), corrected_set)
        if validation is None:
            again = source_checks.note_reused_validation(again)
    else:
        decisions = {
            label: _on_corrected_folds(own, plan.of_label(label), rows.part(label))
            for label, own in run.decision.parts.items()
        }
        decision = join_decisions(decisions, corrected_set, rows)
        again = measure_labels(decision, plan, LabelSplits(rows), None)
    parts = {label: _as_successor(part, run.parts[label]) for label, part in again.parts.items()}
    return _as_successor(with_parts(again, parts), run)


def _on_corrected_folds(decision: Decision, plan: PlanVersion, rows: Predictions) -> Decision:
    """Return a decision whose folds are measured on corrected labels, at their old thresholds."""
    decision = replace(decision, folds=measure_folds_again(rows, decision.folds or (), plan.terms))
    if decision.choice:
        return replace(decision, choice={**decision.choice, "labels_corrected": True})
    return decision


def _as_successor(again: RunRecord, run: RunRecord) -> RunRecord:
    """Return a newly measured run with what it inherits from the run that it supersedes."""
    overlap_is_graver = again.overlap is not None and is_refused(again.overlap)
    optimum_is_graver = again.optimum is not None and again.optimum.refused
    original = run.corrects or Corrects([], run.entry, run.made_at, run.by, run.login)
    return replace(
        again,
        corrects=original._replace(ids=run.ids),
        notes=run.notes,
        origin=run.origin,
        submitted=run.submitted,
        blind=run.blind,
        overlap=again.overlap if overlap_is_graver else run.overlap or again.overlap,
        optimum=again.optimum if optimum_is_graver else run.optimum or again.optimum,
        # Kept rows forget their order in the file, which this sign may have rested on.
        dependence=run.dependence or again.dependence,
        shared_clusters=run.shared_clusters,
        split_clusters=run.split_clusters,
    )
