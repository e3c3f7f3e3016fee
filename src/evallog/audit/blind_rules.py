"""Audit rules about runs that were submitted first and revealed later."""

from collections.abc import Iterator

from evallog.audit.context import AuditContext, Found
from evallog.basics.terms import Terms, direction
from evallog.basics.wording import counted, listed
from evallog.datasets.policies import is_part
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import RunRecord
from evallog.store import registry


def rows_withheld(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a revealed run whose submission left out some of the labelled rows."""
    if run.submitted and run.submitted.withheld:
        source = "The sampled table or its labels" if run.submitted.sample else "The labels"
        yield Found(
            "error" if terms.require_blind else "warning",
            f"{source} had {counted(run.submitted.withheld, 'row')} that no submission scored. "
            "Leaving out hard rows flatters a model.",
        )


def sample_unweighted(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a run that was measured without weights on rows which `sample` drew for labelling.

    Such rows are mostly alerts, so recall and precision are biased without the sampling weights.
    """
    if run.weighted or run.submitted:
        return
    for sampled in context.once("sampled sets", lambda: _sampled_sets(context)):
        relation = relate(KnownSet.of(run), KnownSet.of(sampled), context.load.rows)
        if is_part(relation) and relation.match == "same":
            yield Found(
                "error",
                f"These rows were drawn by `sample` for run {sampled.id} and others, by those "
                "models' scores. Without their weights they are unlike the set that they came "
                "from, so recall and precision are biased.",
            )
            return


def _sampled_sets(context: AuditContext) -> list[RunRecord]:
    """Return one run for each set, in any experiment, that was revealed from a sample."""
    names = {(sample.experiment, sample.test_set) for sample in registry.samples(context.reader)}
    revealed = (registry.revealed_runs(context.reader, *name) for name in sorted(names))
    return [runs[0] for runs in revealed if runs and runs[0].weighted]


def not_blind(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a revealed run whose labels were in the log before its scores were submitted."""
    if run.submitted and not run.blind:
        yield Found(
            "error" if terms.require_blind else "warning",
            f"When this run was submitted, the log had labels for {run.submitted.labelled_by}. "
            "So its scores could have been tuned on them.",
        )


def seeds_retracted(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a revealed run whose worse seeds on the same set were retracted after the reveal."""
    if not run.submitted or not (retracted := context.experiment.retractions):
        return
    metric = context.terms(run).metric

    def merit(seed: RunRecord) -> float:
        return direction(metric) * (seed.metrics[metric] or 0)

    worse = [
        seed.id
        for seed in context.events_with(RunRecord, "candidate", run.candidate)
        if seed.id in retracted
        and seed.submitted
        and seed.data.fingerprint == run.data.fingerprint
        and merit(seed) < merit(run)
    ]
    if worse:
        yield Found(
            "warning",
            f"Of this candidate's runs that were revealed with it, {len(worse)} scored worse and "
            f"{'was' if len(worse) == 1 else 'were'} then retracted: {listed(worse, 4)}.",
        )
