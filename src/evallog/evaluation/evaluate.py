"""The second of a run's two steps: measure a decision on labelled rows, and look for leaks.

The first step is `deciding.decide`. Neither step reads a file or the log.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evallog.basics import progress
from evallog.basics.messages import option
from evallog.basics.terms import DEFAULT_THRESHOLD, Split, Terms
from evallog.basics.threads import ROWS_WORTH_A_THREAD, at_once
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import Relation
from evallog.entries.events import (
    Basis,
    DataSet,
    Decision,
    Optimum,
    Overlap,
    PlanVersion,
    RunRecord,
    accepted_choice,
    was_declined,
)
from evallog.evaluation import refusals
from evallog.evaluation.dependence import find_dependence
from evallog.evaluation.folds import clusters_in_several_folds
from evallog.evaluation.optimum import (
    ENOUGH_TO_CHOOSE,
    find_coincidence,
    mirrors_test,
    validation_size,
)
from evallog.evaluation.overlap import OverlapCheck, describe_overlap, is_refused
from evallog.evaluation.runs import run_record
from evallog.evaluation.series_checks import check_series, series_in_both
from evallog.evaluation.threshold_rules import Splits
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.incident_curve import curve_in_unit
from evallog.metrics.measure import decided, measure_decided, measure_groups
from evallog.metrics.quality import score_quality


def too_coarse_note() -> str:
    """Return the note for scores that cannot show whether validation and test share rows."""
    return (
        "These scores are too coarse to show whether validation and test share some rows. Give "
        f"each row an id ({option('id_col')}) to have that checked."
    )


def measure(
    decision: Decision,
    plan: PlanVersion,
    splits: Splits,
    test_set: DataSet | None,
    notes: Sequence[str] = (),
) -> RunRecord:
    """Apply a decision's frozen threshold to labelled rows, and return the run without its id.

    The run is measured on `splits.test`, which `test_set` identifies, or else on validation.
    `splits.validation` holds the rows behind the threshold, if they are kept. Signs of tuning on
    test are noted in the run and never refused here, because a revealed run must not be hidden.
    """
    if splits.test and splits.test.lower_is_positive != decision.lower_is_positive:
        # Rows that were loaded from the log do not know the direction of the user's scores.
        test = replace(splits.test, lower_is_positive=decision.lower_is_positive)
        splits = replace(splits, test=test)
    rows, by_row = splits.measured, not plan.terms.by_incident
    check_series(rows, plan.terms)
    # Score quality takes rows as the unit. It is as much work as the rest, and needs none of it.
    run, quality = at_once(
        partial(_checked_and_counted, decision, plan, splits, list(notes)),
        partial(score_quality, rows, splits.curve) if by_row else lambda: None,
        worthwhile=by_row and len(rows) >= ROWS_WORTH_A_THREAD,
    )
    return replace(run, test=test_set, score_quality=quality)


def _checked_and_counted(
    decision: Decision, plan: PlanVersion, splits: Splits, notes: list[str]
) -> RunRecord:
    """Return a run with its confusion matrices, and with any signs of a leak or of dependence."""
    rows, terms = splits.measured, plan.terms
    if splits.test and splits.curve and decision.choice and "smaller_class" in decision.choice:
        size = validation_size(decision.choice, splits.test)
        decision = replace(decision, choice={**decision.choice, "smaller_class": size})
    if not rows.binary and terms.cost_fn is not None:
        notes.append("The plan's costs are for two classes, so this run has no expected cost.")
    progress.report("Checking the splits")
    overlap, optimum = _overlap(splits, notes), _optimum(splits, decision, terms)
    progress.report("Measuring")
    repeats = decided(rows, decision.cut, decision.folds)
    measurement = measure_decided(repeats, terms, None if rows.repeats else splits.curve)
    split: Split = "test" if splits.test else "validation"
    run = run_record(decision, plan, measurement, split, _basis(rows), list(rows.classes))
    own_validation = None if decision.threshold_from else splits.validation
    split_clusters = clusters_in_several_folds(own_validation) if own_validation else 0
    return replace(
        run,
        notes=notes,
        groups=measure_groups(repeats, terms),
        overlap=overlap,
        optimum=optimum,
        clusters=describe_clusters(repeats[0], [repeat.predicted for repeat in repeats], run.focus),
        shared_clusters=_shared_clusters(splits, terms) or None,
        split_clusters=split_clusters or None,
        # This takes rows as the unit, and those of a lone series as independent.
        dependence=None if terms.by_incident else find_dependence(repeats[0], run.focus),
    )


def refuse_leaks(run: RunRecord) -> None:
    """Raise `Refused` if measuring a run showed that its threshold was tuned on its test rows."""
    if run.overlap and is_refused(run.overlap):
        raise refusals.splits_overlap(describe_overlap(run.overlap))
    if run.optimum and run.optimum.refused:
        raise refusals.test_optimum() if run.split == "test" else refusals.folds_optimum()


def _basis(rows: Predictions) -> Basis:
    if rows.predicted is None:
        return "scores"
    return "class_scores" if rows.argmax else "classes"


def _shared_clusters(splits: Splits, terms: Terms) -> int:
    """Return how many clusters have rows in both validation and test."""
    validation, test = splits.validation, splits.test
    if not validation or not test or validation.clusters is None or test.clusters is None:
        return 0
    if terms.by_incident and validation.times is not None:
        return series_in_both(validation, test)
    return len(np.intersect1d(validation.clusters, test.clusters))


def _overlap(splits: Splits, notes: list[str]) -> Overlap | None:
    """Look for rows that validation and test share, and add a note if the check could miss some."""
    if splits.validation is None or splits.test is None:
        return None
    by_ids = Relation(shared_rows=0) if splits.ids_apart else None
    check = OverlapCheck(splits.validation, splits.test, by_ids=by_ids)
    overlap = Overlap("copy", splits.validation.rows, 1.0) if splits.same_source else check.run()
    if check.could_miss:
        notes.append(too_coarse_note())
    return overlap


def _optimum(splits: Splits, decision: Decision, terms: Terms) -> Optimum | None:
    """Check whether a threshold is suspiciously close to the best one for the test rows."""
    rows, validation, cut = splits.test, splits.validation, decision.cut
    if not rows and terms.promote_on_folds and decision.folds and was_declined(decision.choice):
        # Out-of-fold rows stand for test here, and a stated threshold is judged on all of them.
        rows, validation = validation, None
    if not rows or not splits.curve or (rows.argmax and not decision.doubt):
        return None
    if decision.shared_threshold or not (
        splits.curve.positives.total and splits.curve.negatives.total
    ):
        # A label without both classes has no optimum, and a shared threshold is not the label's.
        return None
    chosen = accepted_choice(decision.choice)
    size = chosen.get("smaller_class") if chosen else None
    found = find_coincidence(rows, splits.curve, cut, terms, size)
    if found is None:
        return None
    if chosen:
        # evallog chose the threshold, so only a validation set made to fit test can be at fault.
        suspect = (size or ENOUGH_TO_CHOOSE) < ENOUGH_TO_CHOOSE or found.refused
        if validation is None and cut is not None:
            # The validation rows were pruned, so a copy of test shows only in their stored totals.
            suspect |= mirrors_test(
                chosen, rows.rows, curve_in_unit(rows, splits.curve, terms).at(cut)
            )
        return Optimum(found.objective, found.chance) if suspect else None
    scores = validation.scores if validation else None
    # A threshold that equals a validation score has an honest way to have got its digits.
    explained = scores is not None and bool((scores == cut).any())
    refused = bool(found.refused) and not explained and decision.threshold != DEFAULT_THRESHOLD
    return Optimum(found.objective, 1.0 if explained else found.chance, refused)
