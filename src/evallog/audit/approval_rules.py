"""The audit rule `unapproved`, and the runs that wait for a reviewer's approval."""

from collections.abc import Iterable, Iterator

from evallog.audit.context import AuditContext, Found
from evallog.basics.shell import shell_command
from evallog.basics.wording import listed
from evallog.entries.events import Refusal, RunRecord
from evallog.store.oversight import Oversight

# The gate's refusal has these words, by which the log's refusals show what awaits approval.
NEEDS_APPROVAL = "needs a reviewer's approval"


def oversight_of(context: AuditContext) -> Oversight:
    """Return the reviewers and approvals of the audited experiment, which are read only once."""
    return context.once("oversight", lambda: Oversight(context.experiment))


def how_to_approve(oversight: Oversight, run: RunRecord) -> str:
    """Return advice on who can approve a run, which ends in the command to run."""
    if approvers := oversight.possible_approvers(run):
        return f"Ask {' or '.join(approvers)} to run:\n  evallog approve {run.id} --reason WHY"
    flags = []
    for reviewer in [*oversight.reviewers, "NAME"]:
        flags += ["--reviewer", reviewer]
    command = shell_command("plan", [run.experiment], *flags, "--amend", "WHY IT CHANGES")
    return (
        f"Nobody may approve their own run, and this one is by {listed(oversight.reviewers)}. A "
        f"reviewer must first name a further reviewer:\n  {command}"
    )


def holder_unapproved(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a run that holds a protected alias with no approval for its threshold and artifact."""
    oversight, experiment = oversight_of(context), context.experiment
    if not oversight.reviewers:
        return
    held = experiment.aliases_by_run.get(run.id, ())
    aliases = [alias for alias in held if alias in oversight.protected_aliases]
    if not aliases or oversight.approvals_of(run):
        return
    advice = f"A reviewer who did not make the run can `evallog approve {run.id} --reason WHY`."
    promotions = [experiment.promotions_in_force[alias] for alias in aliases]
    if oversight.approvals_ever_given(run):
        detail = f"It holds {listed(aliases)}, but its artifact was attached after its approval."
        yield Found("error", detail, advice)
    elif ungated := list(filter(oversight.needed_approval, promotions)):
        promotion = ungated[0]
        detail = (
            f"It holds {promotion.alias} without a reviewer's approval. The promotion (entry "
            f"{promotion.entry}) was written by {promotion.actor}, bypassing the approval check."
        )
        yield Found("error", detail, f"{advice} Otherwise promote an approved run.")
    else:
        detail = f"It has held {listed(aliases)} since before an approval was needed, and has none."
        yield Found("info", detail, advice)


def entries_round_the_gate(context: AuditContext) -> Iterator[Found]:
    """Report log entries that needed a reviewer's authority or approval, but were made
    without it.
    """
    oversight = oversight_of(context)
    if not oversight.breaches:
        return
    # `holder_unapproved` reports these.
    in_force = {
        promotion.entry
        for alias, promotion in context.experiment.promotions_in_force.items()
        if alias in oversight.protected_aliases
    }
    for breach in oversight.breaches:
        if breach.entry not in in_force:
            yield Found("error", breach.detail)


def approval_note(context: AuditContext, run: RunRecord) -> str | None:
    """Return a caveat about a run's approval, or None if there is no caveat.

    The caveat says that the approval lapsed when a model file was attached later, or that no
    database server checked the approver's name.
    """
    oversight = oversight_of(context)
    approvals = oversight.approvals_of(run)
    if not approvals and (lapsed := oversight.approvals_ever_given(run)):
        names = listed(dict.fromkeys(approval.actor for approval in lapsed))
        return f"No longer: {names} approved the run before its artifact was attached."
    if any(not (approval.login and context.reader.on_server) for approval in approvals):
        return "No server vouches for this: on SQLite, names are the users' own word."
    return None


def awaiting_approval(context: AuditContext, proposed: Iterable[RunRecord]) -> list[RunRecord]:
    """Return the runs that wait for a reviewer's approval, oldest first.

    An unapproved run waits if it is in `proposed`, or has an alias that needs approval. It also
    waits if its promotion was refused for lack of approval, and no alias has been given since.
    """
    oversight, experiment = oversight_of(context), context.experiment
    if not oversight.reviewers:
        return []
    promotions = [
        promotion
        for alias, promotion in experiment.promotions_in_force.items()
        if alias in oversight.protected_aliases
    ]
    since = min((promotion.entry for promotion in promotions), default=0)
    wanted = {run.id for run in proposed} | {promotion.run_id for promotion in promotions}
    wanted |= {
        refusal.run_id
        for refusal in experiment.events(Refusal)
        if refusal.run_id and refusal.entry > since and NEEDS_APPROVAL in refusal.message
    }
    return [
        run for run in experiment.standing if run.id in wanted and not oversight.approvals_of(run)
    ]
