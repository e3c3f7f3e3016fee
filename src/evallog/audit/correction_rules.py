"""Audit rules about corrected labels, and about thresholds that were chosen again in service."""

from collections.abc import Iterator

from evallog.audit.context import AuditContext, Found
from evallog.basics.terms import Severity
from evallog.basics.wording import exact, quoted
from evallog.comparison.corrections import describe_relabelling
from evallog.datasets.seen import SeenSets
from evallog.entries.events import Relabelling, RunRecord
from evallog.store.experiment import is_same_model


def labels_corrected(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report each correction of the labels that a run was measured on.

    Also warn if the run still has labels that were corrected for other runs on its test set.
    """
    experiment = context.experiment
    if not (relabellings := experiment.events(Relabelling)):
        return
    for relabelling in relabellings:
        if not relabelling.successors.keys().isdisjoint(run.ids[:-1]):
            severity: Severity = "warning" if relabelling.is_suspect else "info"
            yield Found(severity, " ".join(describe_relabelling(relabelling)))
    if (missed := experiment.correction_missed_by(run)) and run.id not in experiment.successors:
        yield Found(
            "warning",
            f"This run has the labels that {quoted(missed.test_set)} had before {missed.by} "
            f"corrected {missed.changed:,} of them on {missed.at[:10]}, so it is not ranked with "
            "the corrected runs. If its predictions are kept, `evallog relabel` measures it again; "
            "otherwise record it with the corrected labels.",
        )


def retuned_untested(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a retuned run whose threshold no later labels have measured yet."""
    has_threshold = run.threshold is not None or run.multi_label
    if run.retuned_from and has_threshold and not _is_measured_since(context, run):
        experiment, parent = context.experiment, context.run(run.retuned_from)
        retracted = ""
        if parent and experiment.latest_version(parent).id in experiment.retractions:
            retracted = " The parent run, whose test it stands on, has been retracted."
        which = "of each label" if run.threshold is None else exact(run.threshold)
        yield Found(
            "warning",
            f"The threshold {which} was chosen on validation on {run.at[:10]}, for "
            f"the model of run {run.retuned_from}. No later labels have measured that threshold, "
            f"so this run's figures are optimistic.{retracted}",
        )


def _is_measured_since(context: AuditContext, retuned: RunRecord) -> bool:
    """Return whether a test run or an observation has measured a retuned threshold on new labels.

    A test set that was seen before the retuning does not count. An observation counts if it says
    both how many alerts were real and how many positives were missed.
    """
    experiment = context.experiment
    earlier = [run for run in experiment.runs if run.test and run.first_entry < retuned.entry]
    seen_before = context.once(("seen before", retuned.entry), lambda: SeenSets(earlier))
    for run in experiment.measurements_of(retuned):
        if run.test and not seen_before.first(run):
            return True
    looks = context.looks
    old_sets = {run.data.fingerprint for run in earlier}
    for observed, observation in experiment.observations_of(retuned):
        knows_misses = observation.missed is not None or observation.audited is not None
        knows_misses &= len(observation.parts) == len(observed.parts)
        if is_same_model(observed, retuned) and observation.confirmed is not None and knows_misses:
            reused = {known.data.fingerprint for known in looks.test_sets_in(observation)}
            own_rows = observation.data and observation.data.scores == retuned.data.scores
            if not own_rows and old_sets.isdisjoint(reused):
                return True
    return False
