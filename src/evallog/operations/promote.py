"""The `promote` command, which gives a run an alias such as `champion`.

The conditions for promotion are checked under the write lock, so they still hold when the promotion
is written.
"""

from evallog.audit.gate import cautions_on_promoting, check_approval, pass_gate
from evallog.audit.rules import signed
from evallog.basics import values
from evallog.basics.messages import inform, option, warn
from evallog.basics.wording import quoted
from evallog.entries.events import Promotion, RunRecord
from evallog.errors import InputError, Refused
from evallog.operations.refused import refusal_entry
from evallog.operations.registry import alias_change
from evallog.operations.reviewers import OWN_WORD, acting_user
from evallog.results import Promoted
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.oversight import Oversight
from evallog.store.writer import Writer


def promote(
    database: Database, reference: str, reason: str, alias: str, require_better: bool
) -> Promoted:
    """Give an alias to a run that passes the gate. A refusal is put on record, and then raised."""
    reason, alias = values.filled(reason, option("reason")), values.name(alias, option("alias"))
    require_better = values.boolean(require_better, option("require_better"))
    if "@" in alias:
        raise InputError(
            f"{option('alias')} {quoted(alias)} cannot hold an @; give the part after it."
        )
    with database.write() as writer:
        run = writer.find_run(reference)
        try:
            event = _promotion(writer, run, alias, reason, require_better)
        except Refused as error:
            refusal = error
            writer.append(refusal_entry(error, run.experiment, "promote", run))
        else:
            return _result(Experiment(writer, run.experiment), run, event)
    raise refusal


def _result(experiment: Experiment, run: RunRecord, promotion: Promotion) -> Promoted:
    oversight = Oversight(experiment)
    held_before = any(
        earlier.alias == promotion.alias and earlier.run_id in run.ids
        for earlier in experiment.events(Promotion)
        if earlier.entry < promotion.entry
    )
    approvals = oversight.approvals_of(run)
    return Promoted(
        **vars(alias_change(promotion)),
        threshold=run.threshold,
        comparison=promotion.comparison,
        rollback=held_before,
        approvals=list(map(signed, approvals)),
        notes=[OWN_WORD] if approvals and not experiment.reader.on_server else [],
    )


def _promotion(writer: Writer, run: RunRecord, alias: str, reason: str, better: bool) -> Promotion:
    experiment = Experiment(writer, run.experiment)
    in_force = experiment.promotions_in_force.get(alias)
    held = in_force.run_id if in_force else None
    if in_force and held == run.id:
        inform(f"Run {held} already holds {run.experiment}@{alias}; nothing changed.")
        return in_force
    comparison = pass_gate(experiment, run, held, alias=alias, require_better=better)
    # This check comes last, so that no reviewer is asked to approve what the gate would refuse.
    oversight = Oversight(experiment)
    check_approval(oversight, run, alias)
    if oversight.reviewers:
        writer.sign_as(acting_user(writer))
    for caution in cautions_on_promoting(experiment, run):
        warn(caution)
    return writer.append(
        Promotion(
            experiment=run.experiment,
            alias=alias,
            run_id=run.id,
            previous_run_id=held,
            reason=reason,
            comparison=comparison,
        )
    )
