"""Rules about runs that were submitted first and revealed later."""

from collections.abc import Iterator

from evallog.audit.context import Found
from evallog.events import RunRecord
from evallog.terms import Terms
from evallog.wording import counted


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
