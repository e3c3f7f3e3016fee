"""Checks of a run against the source run whose threshold it uses, once its test set is known."""

from dataclasses import replace

from evallog.datasets.policies import reuses_rows
from evallog.datasets.relation import KnownSet, Relation, relate
from evallog.entries.events import Overlap, RunRecord
from evallog.errors import Refused
from evallog.evaluation import refusals


def unmark_on_same_set(run: RunRecord, source: RunRecord) -> RunRecord:
    """Remove a run's mark as a rescoring if it is on the promoted source run's own test set.

    A rescoring is on a later set. On the same set, the run is one more run of the same candidate.
    """
    if run.rescores and not source.rescores and run.data.fingerprint == source.data.fingerprint:
        return run.with_decision(rescores=None)
    return run


def note_reused_validation(run: RunRecord) -> RunRecord:
    """Mark a run whose test rows are its validation rows, as far as sketches can show that.

    This is the only check for overlap that is left once the validation rows are pruned.
    """
    if _reused_validation(run):
        return replace(run, overlap=Overlap("labels", int(run.measurement.rows), 1.0))
    return run


def check_pruned_validation(run: RunRecord, source: RunRecord) -> RunRecord:
    """Compare a run's test set with the source run's validation set, whose rows were pruned.

    Raise `Refused` if the sketches prove that they are the same rows. Otherwise return the run
    with a note that a small overlap could have gone unseen.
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


def copies_validation_of(source: RunRecord) -> Refused:
    """Return the refusal for test rows that are mostly the source run's validation rows."""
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
