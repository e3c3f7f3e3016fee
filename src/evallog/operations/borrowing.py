"""`--threshold-from`: which run may be the source of a threshold, and what comes along with it."""

from dataclasses import replace

from evallog import operations
from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.entries.events import Promotion, RunRecord
from evallog.errors import InputError
from evallog.evaluation.planning import describe_changes
from evallog.evaluation.requests import RunInfo
from evallog.evaluation.threshold_rules import BorrowedThreshold
from evallog.operations.artifact import artifact_of
from evallog.store import registry
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader


def borrow(reader: Reader, info: RunInfo, terms: Terms) -> tuple[BorrowedThreshold, RunInfo]:
    """Look up the source run's threshold for a new run.

    Also return the new run's description, completed with the version and artifact that it inherits
    if it is the same model as the source run.
    """
    source = source_run(reader, str(info.threshold_from), info, terms)
    # The source run may have taken its threshold from an earlier run in turn.
    chain = [source]
    while (earlier_id := chain[-1].threshold_from) and (earlier := reader.run(earlier_id)):
        chain.append(earlier)
    other_params = sorted({name for run in chain for name in run.other_params(info.params)})
    validation = operations.record_files.Loader(reader)(source.validation)
    inherited = _inherited(reader, info, source)
    if (
        terms.goals_moved_from(Experiment(reader, source.experiment).terms_of(source))
        and source.choice
    ):
        # `verify` must choose the threshold again under the terms that it was chosen under.
        source = source.with_decision(choice={"plan_version": source.plan_version, **source.choice})
    return BorrowedThreshold(source, validation, other_params), inherited


def source_run(reader: Reader, reference: str, info: RunInfo, terms: Terms) -> RunRecord:
    """Find a run by id or alias, and raise an error unless the new run may use its threshold.

    After an amendment, only a rescoring may keep a threshold that was chosen under the old terms.
    A superseded run stands for its successor, which has the same threshold.
    """
    run = reader.find_run(reference)
    experiment = Experiment(reader, run.experiment)
    run = experiment.latest_version(run)
    if run.experiment != info.experiment:
        problem = f"belongs to the experiment {quoted(run.experiment)}"
    elif run.model != info.model:
        problem = f"is of the model {quoted(run.model)}, not {quoted(info.model)}"
    elif (changes := terms.goals_moved_from(experiment.terms_of(run))) and not _inherited(
        reader, info, run
    ).rescores:
        problem = f"was made under other plan terms ({describe_changes(changes)})"
    elif run.id in experiment.retractions:
        problem = "is retracted"
    else:
        return run
    raise InputError(
        f"The threshold of run {run.id} cannot be used here: that run {problem}. Give "
        f"{option('validation')} instead, to have a threshold chosen."
    )


def _inherited(reader: Reader, info: RunInfo, source: RunRecord) -> RunInfo:
    """Give a new run the source run's version and artifact, if both are the very same model.

    The new run is then also marked as a rescoring, if that model was ever promoted. Nothing is
    inherited from a validation run, because its model may have been fitted again since. A retuned
    run is the exception, since it is of a model on record.
    """
    if not source.tested and not source.retuned_from:
        return info
    model = replace(source.decision, artifact=artifact_of(reader, source))
    if source.rescores and (promoted := reader.run(source.rescores)):
        # A rescoring need not repeat the params and seed of the run that it measures again.
        seed = promoted.seed if model.seed is None else model.seed
        model = replace(model, params=promoted.params | model.params, seed=seed)
    if not model.fits_description(info.params, None, info.model_version, info.artifact):
        return info
    if info.seed not in (None, model.seed):
        # Where a version was trained with several seeds, this may be another of those seeds.
        return info if model.seed is None else replace(info, model_version=model.model_version)
    return replace(
        info,
        model_version=model.model_version,
        artifact=info.artifact or model.artifact,
        rescores=_promoted_run_behind(reader, source),
    )


def _promoted_run_behind(reader: Reader, source: RunRecord) -> str | None:
    """Return the id of the once promoted run that the source run is, rescores, or is a seed of.

    Return None if the source run's model was never promoted. The id is the run's first, so that a
    model's rescorings all name one run, also after that run's labels are corrected.
    """
    promoted = [promotion.run_id for promotion in reader.events(source.experiment, Promotion)]
    if source.rescores or not set(source.ids).isdisjoint(promoted):
        return source.rescores or source.first_id
    if source.retuned_from:
        return None
    for run in registry.runs_by_id(reader, promoted).values() if promoted else ():
        if run.candidate == source.candidate and run.data.fingerprint == source.data.fingerprint:
            return run.first_id
    return None
