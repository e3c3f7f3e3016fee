"""`retune`: choose a new threshold for a model on record, on validation, under the current plan."""

import shlex
from dataclasses import replace
from itertools import starmap
from typing import Any

from evallog.basics import values
from evallog.basics.label_notes import labels_text
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet, relate, scores_within
from evallog.entries.events import DataSet, PlanVersion, RunRecord, Submission, last_change
from evallog.errors import InputError, Refused
from evallog.evaluation.deciding import decide
from evallog.evaluation.evaluate import measure
from evallog.evaluation.label_decisions import LabelSplits, decide_labels
from evallog.evaluation.label_runs import measure_labels
from evallog.evaluation.planning import PlanRequest
from evallog.evaluation.requests import Files, RunInfo
from evallog.evaluation.runs import identity_of, run_id_of
from evallog.evaluation.threshold_rules import Splits, rule_for
from evallog.inputs.options import FileOptions
from evallog.operations import record, record_files, record_labels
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
    load = record_labels.load if parent.multi_label else record_files.load
    source = load(database, info, files, None, plan.terms) if kept is None else kept

    def draft_under(plan: PlanVersion) -> record.RunDraft:
        _check_plan(parent, plan.terms)
        packed: record_files.Packed = {}
        if isinstance(source, LabelPredictions | record_labels.Loaded):
            run = _with_several_labels(parent, info, plan, source, packed)
        else:
            run = _with_one_label(parent, info, plan, source, packed)
        notes = list(run.notes)
        if kept is None:
            notes += changed_columns(parent, run.columns, options)
        else:
            run = run.with_decision(columns=parent.columns, output_options=parent.output_options)
        if run.decision.thresholds == parent.decision.thresholds:
            same = "thresholds" if run.multi_label else "threshold"
            notes.append(f"The current plan gives the same {same} as run {parent.id} has.")
        run = run.with_decision(retuned_from=parent.id, git=parent.git)
        # Even folds that the plan would promote on are no test of a threshold chosen afterwards.
        return record.RunDraft(replace(run, notes=notes, stands_for_test=False), packed)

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


def _with_one_label(
    parent: RunRecord,
    info: RunInfo,
    plan: PlanVersion,
    source: Predictions | record_files.Loaded,
    packed: record_files.Packed,
) -> RunRecord:
    """Choose a threshold on kept rows or on a file's, and return the run on those rows."""
    splits = Splits(source) if isinstance(source, Predictions) else source.splits()
    _check_rows(parent, splits.measured)
    if isinstance(source, Predictions):
        decision, notes = decide(info, plan, splits, rule_for(info, splits), parent.validation)
    else:
        decision, notes = record_files.decide_on_files(source, plan, splits, packed)
    return measure(decision, plan, splits, None, notes)


def _with_several_labels(
    parent: RunRecord,
    info: RunInfo,
    plan: PlanVersion,
    source: LabelPredictions | record_labels.Loaded,
    packed: record_files.Packed,
) -> RunRecord:
    """Do for every label of a multi-label model what `_with_one_label` does."""
    splits = LabelSplits(source) if isinstance(source, LabelPredictions) else source.splits()
    _check_rows(parent, splits.measured.shared)
    if other := sorted(parent.parts.keys() ^ set(splits.measured.labels)):
        raise InputError(
            f"These rows and run {parent.id} differ in {labels_text(other)}. `retune` changes only "
            "the thresholds, so give the run's own labels, or use `evallog record`."
        )
    if isinstance(source, LabelPredictions):
        decision, notes = decide_labels(info, plan, splits, parent.validation)
    else:
        decision, notes = record_labels.decide_on_files(source, plan, splits, packed)
    return measure_labels(decision, plan, splits, None, notes)


def _check_plan(parent: RunRecord, terms: Terms) -> None:
    if parent.multi_label != terms.multi_label:
        raise InputError(
            f"Run {parent.id} has {'several labels' if parent.multi_label else 'one label'} to a "
            "row, which the plan no longer has. Record the model again with `evallog record`."
        )


def _check_parent(experiment: Experiment, parent: RunRecord) -> None:
    if parent.id in experiment.retractions:
        raise InputError(
            f"Run {parent.id} is retracted, so its model cannot be retuned. Name a run that is not."
        )
    _check_plan(parent, experiment.plans[-1].terms)
    if len(parent.classes) > 2:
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


def _kept_rows(
    experiment: Experiment, parent: RunRecord, options: FileOptions
) -> Predictions | LabelPredictions:
    """Return the validation rows that the log keeps for a run, or raise if it keeps none."""
    give_file = option("validation", Placeholder("FILE"))
    if options.in_use:
        raise InputError(
            f"{option(options.in_use[0])} says how to read a file, so it goes with {give_file}."
        )
    load = Loader(experiment.reader)
    labels = load.labels(parent.validation)
    rows = (labels and labels.shared) if parent.multi_label else load(parent.validation)
    if not rows or rows.scores is None or rows.predicted is not None:
        raise InputError(
            f"The log keeps no validation scores for run {parent.id}: there were none, or they "
            f"were pruned. Give the model's scores on labelled rows with {give_file}."
        )
    if experiment.plans[-1].terms.by_incident and rows.times is None:
        raise InputError(
            f"The plan now counts incidents, and the kept validation rows of run {parent.id} have "
            f"no times. Give the model's scores with {give_file} and {option('time_col')}."
        )
    if labels:
        return labels.with_fields(lower_is_positive=parent.lower_is_positive)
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
        same_choice = (
            twin.validation == run.validation
            and twin.decision.thresholds == run.decision.thresholds
        )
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
        if relate(rows, KnownSet.of(test), load.rows).match == "same" or _has_scores_of(run, test):
            name = quoted(test.test.name) if test.test.name else test.test.fingerprint
            raise Refused(
                f"Some or all of these rows are in the test set {name}, and a threshold must not "
                f"be chosen on test rows. Leave out {option('validation')} to use the kept "
                "validation rows, or give labelled rows that are not in that "
                f"set:\n  {_command(parent)}",
                "splits-overlap",
            )


def _has_scores_of(run: RunRecord, test: RunRecord | Submission) -> bool:
    """Return whether any one label of a multi-label run has that label's scores on a test set."""
    return any(
        scores_within(part.data, other.data) or scores_within(other.data, part.data)
        for label, part in run.parts.items()
        if (other := test.parts.get(label))
    )


def _same_rows_other_scores(before: DataSet, now: DataSet) -> bool:
    """Return whether two sets are the same rows, with scores that are shown to differ."""
    if before.by_label and now.by_label:
        pairs = zip(before.by_label.values(), now.by_label.values(), strict=True)
        return before.fingerprint == now.fingerprint and any(
            starmap(_same_rows_other_scores, pairs)
        )
    if before.fingerprint != now.fingerprint or before.summary or before.outputs == now.outputs:
        return False
    comparable = "scores" in before.sketches and "scores" in now.sketches
    return comparable and not scores_within(now, before)


def _command(parent: RunRecord) -> str:
    words = ["evallog", "retune", parent.id, "--validation", "VALIDATION_FILE", "--reason", "WHY"]
    return shlex.join(words)
