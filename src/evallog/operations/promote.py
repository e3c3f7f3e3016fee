"""`promote`. The gate is passed under the write lock, so nothing can change in between."""

from evallog.audit.gate import pass_gate, superseded
from evallog.basics import values
from evallog.basics.messages import inform, warn
from evallog.basics.wording import quoted
from evallog.entries.events import Promotion, Refusal, RunRecord
from evallog.errors import InputError, Refused
from evallog.operations.registry import alias_change
from evallog.results import Promoted
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.writer import Writer


def promote(
    database: Database, reference: str, reason: str, alias: str, require_better: bool
) -> Promoted:
    reason, alias = values.filled(reason, "--reason"), values.name(alias, "--alias")
    require_better = values.boolean(require_better, "--require-better")
    if "@" in alias:
        raise InputError(f"--alias {quoted(alias)} cannot hold an @; give the part after it.")
    with database.write() as writer:
        run = writer.find_run(reference)
        try:
            event = _promotion(writer, run, alias, reason, require_better)
        except Refused as error:
            refusal = error
            writer.append(
                Refusal(
                    experiment=run.experiment,
                    action="promote",
                    code=error.code,
                    message=error.message,
                    model=run.model,
                    run_id=run.id,
                    beta=run.beta,
                    threshold_source=run.threshold_source,
                )
            )
        else:
            change = vars(alias_change(event))
            return Promoted(**change, threshold=run.threshold, comparison=event.comparison)
    raise refusal


def _promotion(writer: Writer, run: RunRecord, alias: str, reason: str, better: bool) -> Promotion:
    experiment = Experiment(writer, run.experiment)
    held = next((each["run"] for each in experiment.aliases if each["alias"] == alias), None)
    if held == run.id:
        inform(f"Run {held} already holds {run.experiment}@{alias}; nothing changed.")
        return [each for each in experiment.events(Promotion) if each.alias == alias][-1]
    comparison = pass_gate(experiment, run, held, require_better=better)
    if caution := superseded(experiment, run):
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
