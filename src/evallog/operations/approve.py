"""The `approve` command, by which a reviewer lets a run take a protected alias."""

from evallog.audit.approval_rules import how_to_approve
from evallog.audit.gate import check_run
from evallog.basics import values
from evallog.basics.messages import inform, option
from evallog.basics.shell import shell_command
from evallog.basics.wording import quoted
from evallog.entries.events import Approval, RunRecord
from evallog.errors import InputError, Refused
from evallog.operations.artifact import artifact_of
from evallog.operations.reviewers import (
    OWN_WORD,
    acting_user,
    keeping_refusal,
    not_a_reviewer,
    who_you_are,
)
from evallog.results import Approved
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.oversight import Oversight
from evallog.store.writer import Writer


def approve(database: Database, reference: str, reason: str) -> Approved:
    """Put a reviewer's approval of a run, with its present threshold and artifact, on record."""
    reason = values.filled(reason, option("reason"))
    with keeping_refusal(database), database.write() as writer:
        run = writer.find_run(reference)
        experiment = Experiment(writer, run.experiment)
        oversight, user = Oversight(experiment), acting_user(writer)
        _check_approver(writer, oversight, run, user)
        if run.id in experiment.retractions:
            raise InputError(f"Run {run.id} is retracted, so it cannot be approved.")
        earlier = [given for given in oversight.approvals_of(run) if given.actor == user]
        if earlier:
            inform(f"You have already approved run {run.id}; nothing changed.")
            approval = earlier[0]
        else:
            writer.sign_as(user)
            approval = writer.append(
                Approval(
                    experiment=run.experiment,
                    run_id=run.id,
                    reason=reason,
                    threshold=run.threshold,
                    artifact_sha256=oversight.artifact_sha256(run),
                )
            )
        notes = _obstacles(experiment, experiment.latest_version(run))
        if not writer.on_server:
            notes.append(OWN_WORD)
        return Approved(
            experiment=run.experiment,
            run=run.id,
            by=approval.actor,
            at=approval.at,
            reason=approval.reason,
            login=approval.login,
            threshold=run.threshold,
            lower_is_positive=run.lower_is_positive,
            artifact=artifact_of(writer, run),
            notes=notes,
            thresholds={label: part.threshold for label, part in run.parts.items()} or None,
        )


def _check_approver(writer: Writer, oversight: Oversight, run: RunRecord, user: str) -> None:
    """Raise unless the acting user is a reviewer who did not record or submit the run."""
    if not oversight.reviewers:
        flags = ["--reviewer", "NAME", "--amend", "WHY IT CHANGES"]
        raise InputError(
            f"The plan of {quoted(run.experiment)} names no reviewers, so its runs need no "
            "approval. To require approvals, name a reviewer:\n"
            f"  {shell_command('plan', [run.experiment], *flags)}"
        )
    if user not in oversight.reviewers:
        why = f"Only a reviewer of {quoted(run.experiment)} may approve a run"
    elif user in oversight.authors_of(run):
        why = f"Run {run.id} needs a reviewer other than {user}, who recorded or submitted it"
    else:
        return
    message = f"{why}, and {who_you_are(writer)}. {how_to_approve(oversight, run)}"
    raise not_a_reviewer(run.experiment, "approve", message, run)


def _obstacles(experiment: Experiment, run: RunRecord) -> list[str]:
    """Return a note if the gate would refuse an approved run for some other reason."""
    if run.id in experiment.alias_holders:
        return []
    try:
        check_run(experiment, run)
    except Refused as refusal:
        return [f"An approval does not lift the gate's other checks. {refusal.message}"]
    return []
