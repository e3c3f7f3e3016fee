"""Puts corrected labels on a run's kept rows, and measures the run's frozen decision on them."""

from dataclasses import replace

import numpy as np

from evallog.datasets.joins import shared_places
from evallog.datasets.predictions import Codes, Predictions, Rows
from evallog.entries.events import Corrects, DataSet, PlanVersion, RunRecord
from evallog.evaluation import source_checks
from evallog.evaluation.evaluate import measure
from evallog.evaluation.folds import measure_folds_again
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
        folds = measure_folds_again(rows, run.folds or (), plan.terms)
        decision = replace(run.decision, validation=corrected_set, folds=folds)
        if run.choice:
            decision = replace(decision, choice={**run.choice, "labels_corrected": True})
        again = measure(decision, plan, Splits(rows), None)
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
