"""Rules about runs that were submitted first and revealed later."""

from collections.abc import Iterator

from evallog.audit.context import AuditContext, Found
from evallog.basics.wording import counted, listed
from evallog.entries.events import RunRecord
from evallog.entries.terms import Terms, direction


def rows_withheld(run: RunRecord, terms: Terms) -> Iterator[Found]:
    if run.submitted and run.submitted.withheld:
        yield Found(
            "error" if terms.require_blind else "warning",
            f"The labels had {counted(run.submitted.withheld, 'row')} that no submission scored. "
            "Leaving out hard rows flatters a model.",
        )


def not_blind(run: RunRecord, terms: Terms) -> Iterator[Found]:
    if run.submitted and not run.blind:
        yield Found(
            "error" if terms.require_blind else "warning",
            f"When it was submitted, the log had labels for {run.submitted.labelled_by}.",
        )


def seeds_retracted(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    if not run.submitted or not (retracted := context.experiment.retractions):
        return
    metric = context.terms(run).metric

    def merit(each: RunRecord) -> float:
        return direction(metric) * (each.metrics[metric] or 0)

    worse = [
        each.id
        for each in context.events_with(RunRecord, "candidate", run.candidate)
        if each.id in retracted
        and each.submitted
        and each.data.fingerprint == run.data.fingerprint
        and merit(each) < merit(run)
    ]
    if worse:
        yield Found(
            "warning",
            f"Of this candidate's runs that were revealed with it, {len(worse)} scored worse and "
            f"{'was' if len(worse) == 1 else 'were'} then retracted: {listed(worse, 4)}.",
        )
