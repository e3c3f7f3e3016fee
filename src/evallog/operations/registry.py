"""The commands that withdraw a run (`retract`), clear an alias (`demote`) and list `aliases`."""

from evallog.basics import values
from evallog.basics.messages import inform, option
from evallog.basics.shell import shell_command
from evallog.basics.terms import Terms
from evallog.basics.wording import listed
from evallog.entries.events import Demotion, Promotion, Retraction, RunRecord
from evallog.errors import InputError
from evallog.operations.reviewers import keeping_refusal, require_reviewer
from evallog.results import AliasChange
from evallog.results.shapes import AliasRow
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment


def retract(database: Database, reference: str, reason: str) -> tuple[RunRecord, Terms]:
    """Withdraw a run from rankings and the audit, and return the run with its plan's terms."""
    reason = values.filled(reason, option("reason"))
    with keeping_refusal(database), database.write() as writer:
        run = writer.find_run(reference)
        command = ["evallog", "retract", run.id, "--reason", reason]
        require_reviewer(writer, run.experiment, "retract", command, made=run)
        experiment = Experiment(writer, run.experiment)
        if run.id in experiment.successors:
            raise InputError(
                f"Run {run.id} {experiment.why_withdrawn(run)}, so it no longer counts. To "
                "withdraw the model's result, retract that run:\n"
                f"  evallog retract {experiment.latest_version(run).id} --reason WHY"
            )
        held = [f"{run.experiment}@{alias}" for alias in experiment.aliases_by_run.get(run.id, ())]
        if held:
            raise InputError(
                f"Run {run.id} holds {listed(held)}, so it cannot be retracted. First "
                "promote another run, or clear the alias:\n"
                f"  {shell_command('demote', held[:1], '--reason', 'WHY')}",
                "holds-alias",
            )
        if run.id in experiment.retractions:
            inform(f"Run {run.id} is already retracted; nothing changed.")
        else:
            writer.append(Retraction(experiment=run.experiment, run_id=run.id, reason=reason))
    return run, experiment.terms_of(run)


def demote(database: Database, name: str, reason: str) -> AliasChange:
    """Clear an alias that is named as EXPERIMENT@ALIAS, so that no run holds it."""
    name, reason = values.filled(name, "The alias"), values.filled(reason, option("reason"))
    experiment, at, alias = name.rpartition("@")
    if not at:
        raise InputError(f"Name the alias as EXPERIMENT@ALIAS, such as {name}@champion.")
    with database.write() as writer:
        held = writer.holder(name)
        event = Demotion(experiment=experiment, alias=alias, previous_run_id=held, reason=reason)
        return alias_change(writer.append(event))


def alias_change(event: Promotion | Demotion) -> AliasChange:
    """Return a promotion or demotion as the result that the user is shown."""
    return AliasChange(
        experiment=event.experiment,
        alias=event.alias,
        reason=event.reason,
        at=event.at,
        by=event.by,
        run=event.run_id,
        previous=event.previous_run_id,
    )


def aliases(
    database: Database, experiment: str | None, as_of: values.Moment | None = None
) -> list[AliasRow]:
    """Return the aliases that are held, each with its run's version, artifact and direction."""
    with database.read() as reader:
        name = values.optional(values.experiment, experiment)
        if name is not None:
            reader.require_plans(name)
        until = reader.last_entry_at(as_of)
        held = reader.aliases(name, until)
        ids = {row["run"] for row in held}
        runs, artifacts = registry.runs_by_id(reader, ids), registry.artifacts(reader, ids, until)
    return [
        {
            **row,
            "model_version": runs[row["run"]].model_version,
            "artifact": artifacts.get(row["run"]),
            "lower_is_positive": runs[row["run"]].lower_is_positive,
            "labels": len(runs[row["run"]].parts) or None,
        }
        for row in held
    ]
