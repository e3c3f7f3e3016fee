"""`--threshold-from`: which run may lend its threshold, and what else travels with it."""

from dataclasses import replace

from evallog import operations
from evallog.basics.wording import quoted
from evallog.entries.events import Promotion, RunRecord
from evallog.entries.terms import Terms
from evallog.errors import InputError
from evallog.evaluation.planning import describe_changes
from evallog.evaluation.requests import RunInfo
from evallog.evaluation.threshold_rules import BorrowedThreshold
from evallog.operations.artifact import artifact_of
from evallog.store import registry
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader


def borrow(reader: Reader, info: RunInfo, terms: Terms) -> tuple[BorrowedThreshold, RunInfo]:
    """The threshold, and the run's description with what it inherits."""
    chain = [lender(reader, str(info.threshold_from), info, terms)]
    while (source := chain[-1].threshold_from) and (earlier := reader.run(source)):
        chain.append(earlier)
    other = sorted({name for each in chain for name in each.other_params(info.params)})
    validation = operations.record_files.Loader(reader)(chain[0].validation)
    return BorrowedThreshold(chain[0], validation, other), _inherited(reader, info, chain[0])


def lender(reader: Reader, reference: str, info: RunInfo, terms: Terms) -> RunRecord:
    run = reader.find_run(reference)
    experiment = Experiment(reader, run.experiment)
    if run.experiment != info.experiment:
        problem = f"belongs to the experiment {quoted(run.experiment)}"
    elif run.model != info.model:
        problem = f"is of the model {quoted(run.model)}, not {quoted(info.model)}"
    elif changes := terms.goals_moved_from(experiment.terms_of(run)):
        problem = f"was made under other plan terms ({describe_changes(changes)})"
    elif run.id in experiment.retractions:
        problem = "is retracted"
    else:
        return run
    raise InputError(
        f"Run {run.id} cannot lend its threshold: it {problem}. Give --validation instead."
    )


def _inherited(reader: Reader, info: RunInfo, lent: RunRecord) -> RunInfo:
    """A tested model is a finished one. After a validation run it may yet be fitted again."""
    if not lent.tested or lent.other_params(info.params):
        return info
    artifact = artifact_of(reader, lent)
    if info.model_version not in (None, lent.model_version):
        return info
    if info.artifact and artifact and info.artifact["sha256"] != artifact["sha256"]:
        return info
    info = replace(info, model_version=lent.model_version)
    if None not in (info.seed, lent.seed) and info.seed != lent.seed:
        return info
    return replace(info, artifact=info.artifact or artifact, rescores=_holder(reader, lent))


def _holder(reader: Reader, lent: RunRecord) -> str | None:
    """The run that holds an alias or once did, if the lender is it, a seed of it or rescores it."""
    promoted = [each.run_id for each in reader.events(lent.experiment, Promotion)]
    if lent.rescores or lent.id in promoted:
        return lent.rescores or lent.id
    ours = lent.candidate, lent.data.fingerprint
    holders = registry.runs_by_id(reader, promoted).values() if promoted else ()
    return next((run.id for run in holders if (run.candidate, run.data.fingerprint) == ours), None)
