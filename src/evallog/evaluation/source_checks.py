"""Checks a run's test rows against the earlier run that its threshold was taken from."""

from dataclasses import replace

from evallog.datasets.policies import reuses_rows
from evallog.datasets.relation import KnownSet, Relation, relate, scores_within
from evallog.entries.events import DataSet, Decision, Overlap, RunRecord
from evallog.errors import Refused
from evallog.evaluation import refusals
from evallog.evaluation.label_refusals import check_each_label


def unmark_on_same_set(run: RunRecord, source: RunRecord) -> RunRecord:
    """Return a run without its mark as a rescoring, if it uses the promoted run's own test set.

    A rescoring measures a promoted model again on a later test set. On the original set, the run is
    just one more run of the same candidate. Any other run is returned unchanged.
    """
    if run.rescores and not source.rescores and run.data.fingerprint == source.data.fingerprint:
        return run.with_decision(rescores=None)
    return run


def note_reused_validation(run: RunRecord) -> RunRecord:
    """Return a run, marked as overlapping if stored hashes show that its test is its validation
    set.

    This is the only check for shared rows that is possible once the validation rows are pruned.
    """
    if _reused_validation(run):
        return replace(run, overlap=Overlap("labels", int(run.measurement.rows), 1.0))
    return run


def check_pruned_validation(run: RunRecord, source: RunRecord) -> RunRecord:
    """Check a run's test set against the validation set behind its threshold, whose rows were
    pruned.

    The threshold was taken from an earlier run, and only small samples of hashes remain of that
    run's validation rows. Raise `Refused` if those samples prove that both sets are the same rows.
    Otherwise return the run with a note that a small overlap could have gone unseen.
    """
    validation = run.validation
    if validation is None or validation.scores is None:
        return run
    if relation := _reused_validation(run):
        # The same ids and labels with other scores may be the same machines in another period.
        same_scores = relation.same_scores or run.data.scores == validation.scores
        if same_scores or "ids" not in validation.sketches:
            raise copies_validation_of(source)
    note = (
        f"The validation rows of run {source.id} were pruned, so only a large overlap with test "
        "could have been seen."
    )
    return replace(note_reused_validation(run), notes=[*run.notes, note])


def check_pruned_labels(decision: Decision, test: DataSet, source: RunRecord) -> None:
    """Refuse a multi-label test set if any label has the scores of its pruned validation rows."""
    sets = test.by_label or {}

    def check_label(label: str) -> None:
        if scores_within(sets[label], decision.parts[label].validation):
            raise copies_validation_of(source)

    check_each_label(sets, check_label)


def copies_validation_of(source: RunRecord) -> Refused:
    """Return the refusal of test rows that are mostly the rows on which the threshold was chosen.

    Those are the validation rows of the earlier run that the threshold was taken from.
    """
    return refusals.splits_overlap(
        f"Most test rows are among the validation rows of run {source.id}."
    )


def _reused_validation(run: RunRecord) -> Relation | None:
    """Return how a run's test set relates to its validation set, if they are the same rows."""
    validation = KnownSet.validation_of(run)
    if validation is None or run.test is None:
        return None
    relation = relate(KnownSet.of(run), validation)
    return relation if reuses_rows(relation) else None
