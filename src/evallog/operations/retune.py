"""`retune`: choose a new threshold for a model on record, on validation, under the current plan."""

import shlex
from dataclasses import replace
from typing import Any

from evallog.basics import values
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet, relate, scores_within
from evallog.entries.events import DataSet, PlanVersion, RunRecord, Submission, last_change
from evallog.errors import InputError, Refused
from evallog.evaluation.deciding import decide
from evallog.evaluation.evaluate import measure
from evallog.evaluation.planning import PlanRequest
from evallog.evaluation.requests import Files, RunInfo
from evallog.evaluation.runs import identity_of, run_id_of
from evallog.evaluation.threshold_rules import Splits, rule_for
from evallog.inputs.options import FileOptions
from evallog.operations import record, record_files
from evallog.operations.artifact import artifact_of
from evallog.operations.remembering import changed_columns, options_as_run
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.store.writer import Writer


def retune(
    database: Database, reference: str, reason: str, validation: Any, options: FileOptions
) -> tuple[RunRecord, Terms]:
    """Append a validation run of a model at a newly chosen threshold, and return it with its terms.

    The threshold is chosen on the table `validation`, or else on the parent run's kept rows.
    """
    reason = values.filled(reason, option("reason"))
    with database.read() as reader:
        named = reader.find_run(reference)
        experiment = Experiment(reader, named.experiment)
        parent = experiment.latest_version(named)
        _check_parent(experiment, parent)
        info, plan = _description(experiment, parent, reason), experiment.plans[-1]
        kept = _kept_rows(experiment, parent, options) if validation is None else None
    files = Files(validation, None, None, _as_parent(options, parent))
    if kept is None:
        files.check(info)
    loaded = record_files.load(database, info, files, None, plan.terms) if kept is None else None

    def draft_under(plan: PlanVersion) -> record.RunDraft:
        packed: record_files.Packed = {}
        splits = loaded.splits() if loaded else Splits(kept)
        _check_rows(parent, splits.measured)
        if loaded:
            decision, notes = record_files.decide_on_files(loaded, plan, splits, packed)
            notes += changed_columns(parent, decision.columns, options)
        else:
            decision, notes = decide(info, plan, splits, rule_for(info, splits), parent.validation)
            decision = replace(
                decision, columns=parent.columns, output_options=parent.output_options
            )
        decision = replace(decision, retuned_from=parent.id, git=parent.git)
        if decision.threshold == parent.threshold:
            notes.append(f"The current plan gives the same threshold as run {parent.id} has.")
        run = measure(decision, plan, splits, None, notes)
        # Even folds that the plan would promote on are no test of a threshold chosen afterwards.
        return record.RunDraft(replace(run, stands_for_test=False), packed)

    def commit(
        writer: Writer, plans: list[PlanVersion], draft: record.RunDraft
    ) -> tuple[RunRecord, Terms]:
        return _commit(writer, parent, plans, draft), plans[-1].terms

    try:
        run, terms = record.under_latest_plan(
            database, PlanRequest(parent.experiment, {}), plan, draft_under, commit
        )
    except Refused as refusal:
        with database.write() as writer:
            record.keep_refusal(writer, refusal, replace(info, source="validation"), None, "retune")
        raise
    for note in run.notes:
        warn(note)
    return run, terms


def _check_parent(experiment: Experiment, parent: RunRecord) -> None:
    if parent.id in experiment.retractions:
        raise InputError(
            f"Run {parent.id} is retracted, so its model cannot be retuned. Name a run that is not."
        )
    if not parent.binary:
        raise InputError(
            f"Run {parent.id} has more than two classes, so it has no threshold to choose again. "
            "Change the model's decision rule, and record it as a new run."
        )


def _description(experiment: Experiment, parent: RunRecord, reason: str) -> RunInfo:
    """Return the description for a run that gives an earlier run's model a new threshold.

    If the earlier run measured a promoted model again, it may lack the params and the seed. They
    are then taken from the promoted run.
    """
    promoted = (experiment.reader.run(parent.rescores) if parent.rescores else None) or parent
    return RunInfo(
        parent.experiment,
        parent.model,
        seed=promoted.seed if parent.seed is None else parent.seed,
        params=promoted.params | parent.params,
        tags=parent.tags,
        note=reason,
        model_version=parent.model_version,
        artifact=artifact_of(experiment.reader, parent),
    )


def _kept_rows(experiment: Experiment, parent: RunRecord, options: FileOptions) -> Predictions:
    """Return the validation rows that the log keeps for a run, or raise if it keeps none."""
    give_file = option("validation", Placeholder("FILE"))
    if options.in_use:
        raise InputError(
            f"{option(options.in_use[0])} says how to read a file, so it goes with {give_file}."
        )
    rows = Loader(experiment.reader)(parent.validation)
    if rows is None or rows.scores is None or rows.predicted is not None:
        raise InputError(
            f"The log keeps no validation scores for run {parent.id}: there were none, or they "
            f"were pruned. Give the model's scores on labelled rows with {give_file}."
        )
    if experiment.plans[-1].terms.by_incident and rows.times is None:
        raise InputError(
            f"The plan now counts incidents, and the kept validation rows of run {parent.id} have "
            f"no times. Give the model's scores with {give_file} and {option('time_col')}."
        )
    return replace(rows, lower_is_positive=parent.lower_is_positive)


def _as_parent(options: FileOptions, parent: RunRecord) -> FileOptions:
    """Complete the user's options for reading a file with those of the run that is being retuned.

    That run supplies the columns, the positive class, and whether high or low scores mean positive.
    """
    knows_positive = parent.basis not in ("counts", "rates")
    return replace(
        options_as_run(options, parent, without=("prediction",)),
        positive=options.positive or (parent.classes[1] if knows_positive else None),
        lower_is_positive=options.lower_is_positive or parent.lower_is_positive,
    )


def _check_rows(parent: RunRecord, rows: Predictions) -> None:
    """Raise an error unless the given rows allow choosing a new threshold for an earlier run's
    model.

    The threshold must be for the same positive class as in the earlier run.
    """
    if not rows.binary or rows.scores is None or rows.predicted is not None:
        raise InputError(
            "A threshold is chosen on scores for two classes, and these rows have predicted "
            f"classes or more than two labels. Name the scores with {option('score_col')}."
        )
    if list(rows.classes) == parent.classes[::-1]:
        raise InputError(
            f"In run {parent.id} the positive class is {quoted(parent.classes[1])}. Leave out "
            f"{option('positive')}."
        )


def _commit(
    writer: Writer, parent: RunRecord, plans: list[PlanVersion], draft: record.RunDraft
) -> RunRecord:
    """Check a retuned run against the log and append it, or return the run that it repeats."""
    experiment, run = Experiment(writer, parent.experiment), draft.run
    _check_parent(experiment, experiment.latest_version(parent))
    identity = identity_of(run, last_change(plans).version)
    twins = writer.twins(identity)
    for twin in [parent, *filter(None, map(writer.run, twins))]:
        same_choice = twin.validation == run.validation and twin.threshold == run.threshold
        if (
            twin.retuned_from
            and twin.id not in experiment.retractions
            and (twin.id in twins or (same_choice and experiment.terms_of(twin) == plans[-1].terms))
        ):
            inform(f"Already on record as run {twin.id}; nothing was added.")
            return twin
    if draft.files:
        _check_newer_rows(experiment, parent, run)
    if plans[-1].terms.require_verified and run.evidence != "verified":
        raise Refused(
            "The plan accepts only thresholds that evallog chose on validation. "
            f"{run.doubt} Give the model's own scores:\n  {_command(parent)}",
            "unverified",
        )
    run = record.keep_files(writer, draft.files, run)
    return writer.append(replace(run, id=run_id_of(identity, len(twins)), identity=identity))


def _check_newer_rows(experiment: Experiment, parent: RunRecord, run: RunRecord) -> None:
    """Refuse validation rows that are test rows, or that show the scores of another model.

    An older test set may serve as validation, as it may in `record`. The current set may not, and
    neither may the model's first and latest test sets, because the model's standing rests on them.
    """
    rows, current = KnownSet.of(run), experiment.current_set
    before = parent.validation
    if before and before.outputs and _same_rows_other_scores(before, run.data):
        raise InputError(
            f"These are the validation rows of run {parent.id}, but with other scores, so they "
            "come from another model. `retune` changes only the threshold. Record a new model "
            "with `evallog record`."
        )
    tests: list[RunRecord | Submission | None] = [current.anchor, *current.open_submissions]
    of_model = [other for other in experiment.at_any_threshold(parent) if other.test]
    tests += [parent, *of_model[:1], *of_model[-1:]]
    load = Loader(experiment.reader)
    for test in tests:
        if test is None or test.test is None:
            continue
        if relate(rows, KnownSet.of(test), load.rows).match == "same":
            name = quoted(test.test.name) if test.test.name else test.test.fingerprint
            raise Refused(
                f"Some or all of these rows are in the test set {name}, and a threshold must not "
                f"be chosen on test rows. Leave out {option('validation')} to use the kept "
                "validation rows, or give labelled rows that are not in that "
                f"set:\n  {_command(parent)}",
                "splits-overlap",
            )


def _same_rows_other_scores(before: DataSet, now: DataSet) -> bool:
    """Return whether two sets are the same rows, with scores that are shown to differ."""
    if before.fingerprint != now.fingerprint or before.summary or before.outputs == now.outputs:
        return False
    comparable = "scores" in before.sketches and "scores" in now.sketches
    return comparable and not scores_within(now, before)


def _command(parent: RunRecord) -> str:
    words = ["evallog", "retune", parent.id, "--validation", "VALIDATION_FILE", "--reason", "WHY"]
    return shlex.join(words)
