"""Implements `--threshold-from`, by which a new run takes the threshold of an earlier run.

This module decides which earlier runs are allowed, and what else the new run inherits, such as the
model's version.
"""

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
from evallog.results.shapes import ThresholdChoice
from evallog.store import registry
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader


def borrow(reader: Reader, info: RunInfo, terms: Terms) -> tuple[BorrowedThreshold, RunInfo]:
    """Look up the threshold that a new run takes from an earlier run (the source run).

    Also return the new run's description. If both runs are of the same model, the description is
    completed with the source run's model version and saved model file.
    """
    source = source_run(reader, str(info.threshold_from), info, terms)
    # The source run may have taken its threshold from an earlier run in turn.
    chain = [source]
    while (earlier_id := chain[-1].threshold_from) and (earlier := reader.run(earlier_id)):
        chain.append(earlier)
    other_params = sorted({name for run in chain for name in run.other_params(info.params)})
    inherited = _inherited(reader, info, source)
    if terms.goals_moved_from(Experiment(reader, source.experiment).terms_of(source)):
        # `verify` must choose the threshold again under the terms that it was chosen under.
        source = _with_version_of_choice(source)
    load = operations.record_files.Loader(reader)
    if source.multi_label:
        return BorrowedThreshold(
            source, None, other_params, load.labels(source.validation)
        ), inherited
    return BorrowedThreshold(source, load(source.validation), other_params), inherited


def _with_version_of_choice(run: RunRecord) -> RunRecord:
    """Return a run whose choice of each threshold says which plan version it was made under."""

    def marked(choice: ThresholdChoice | None) -> ThresholdChoice | None:
        return {"plan_version": run.plan_version, **choice} if choice else None

    by_label = run.by_label and {
        label: own._replace(choice=marked(own.choice)) for label, own in run.by_label.items()
    }
    return run.with_decision(choice=marked(run.choice), by_label=by_label)


def source_run(reader: Reader, reference: str, info: RunInfo, terms: Terms) -> RunRecord:
    """Return the earlier run whose threshold a new run asks to use, given its id or alias.

    Raise an error if the earlier run is retracted, is of another model or experiment, or was made
    before the plan's goals were amended. A promoted model that is measured again may keep its
    threshold across an amendment. If the earlier run's labels were corrected, return the run that
    replaced it, which has the same threshold.
    """
    run = reader.find_run(reference)
    experiment = Experiment(reader, run.experiment)
    run = experiment.latest_version(run)
    if run.experiment != info.experiment:
        problem = f"belongs to the experiment {quoted(run.experiment)}"
    elif run.multi_label != terms.multi_label:
        problem = f"has {'several labels' if run.multi_label else 'one label'} to a row"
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
    """Complete a new run's description from the earlier run whose threshold it takes.

    If both runs are of the very same model, the new run inherits the model's version and saved
    file. If that model was ever promoted, the new run is also marked as a rescoring: a promoted
    model measured again. Nothing is inherited from a validation run, because its model may have
    been fitted again since. A run made by `retune` is the exception, since its model is one that
    the log already has.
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
    """Return the id of the promoted run whose model a given run measures, or None.

    The given run may be the promoted run itself, a later test of the same model, or another seed on
    the same rows. A promotion counts even if the alias has moved on. The id is the one from before
    any correction of labels, so that all later tests of a model name the same run.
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
