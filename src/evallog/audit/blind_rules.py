"""Audit rules about runs that were submitted first and revealed later."""

from collections.abc import Iterator

from evallog.audit.context import AuditContext, Found
from evallog.basics.terms import Terms, direction
from evallog.basics.wording import counted, listed
from evallog.entries.events import RunRecord


def rows_withheld(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a revealed run whose submission left out some of the labelled rows."""
    if run.submitted and run.submitted.withheld:
        yield Found(
            "error" if terms.require_blind else "warning",
            f"The labels had {counted(run.submitted.withheld, 'row')} that no submission scored. "
            "Leaving out hard rows flatters a model.",
        )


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
