"""Builds the entry by which the log remembers that a command was refused."""

from evallog.entries.events import Refusal, RunRecord
from evallog.errors import Refused


def refusal_entry(
    refusal: Refused,
    experiment: str,
    action: str,
    run: RunRecord | None = None,
    *,
    beta: float | None = None,
) -> Refusal:
    """Return the entry for a refused command, which names any run that the command was about."""
    return Refusal(
        experiment=experiment,
        action=action,
        code=refusal.code,
        message=refusal.message,
        beta=run.beta if run else beta,
        model=run.model if run else None,
        run_id=run.id if run else None,
        # Only a promotion is judged by where the run's threshold came from.
        threshold_source=run.threshold_source if run and action == "promote" else None,
    )
