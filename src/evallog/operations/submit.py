"""`submit`: put a model's test scores and its threshold on record before the labels are known."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from evallog.audit.rescoring import champion_not_submitted
from evallog.audit.state import floors_missed
from evallog.basics import values
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.terms import Terms
from evallog.basics.values import Json
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.looks import Looks
from evallog.comparison.service import floor_against_plan
from evallog.datasets.identity import same_submitted_scores
from evallog.datasets.policies import how_to_tell_apart, shares_looks
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import PlanVersion, RunRecord, Submission, last_change
from evallog.errors import InputError
from evallog.evaluation import refusals
from evallog.evaluation.blindness import LabelledSet, Submitting, labels_held
from evallog.evaluation.planning import PlanRequest
from evallog.evaluation.requests import Files, RunInfo
from evallog.inputs.options import FileOptions
from evallog.operations import borrowing, record, record_files, record_labels
from evallog.operations.budget import check_budget
from evallog.operations.known_labels import first_labels, labelled_sets
from evallog.operations.plan import mention_wording
from evallog.operations.retried import check_label_thresholds, check_one_threshold
from evallog.operations.submission_files import Decided, decided
from evallog.results import Submitted
from evallog.results.shapes import Git, SubmittedLabel
from evallog.store import registry
from evallog.store.database import Database, NoLogYet
from evallog.store.experiment import Experiment
from evallog.store.label_scores import two_class_runs
from evallog.store.writer import Writer

# A judgement of how many missed floors one sentence can list.
_MOST_FLOORS = 4


class _SubmissionDraft(NamedTuple):
    """A submission that is decided but not yet in the log, and the predictions to store with it."""

    submission: Submission
    files: record_files.Packed
    rows: Submitting
    # The log was searched for these rows' labels up to this entry.
    searched: int
    # The model's result on labelled rows, as in `Decided`.
    trial: RunRecord | None


def submit(
    database: Database, info: RunInfo, files: Files, asked: PlanRequest, git: Git | None
) -> Submitted:
    """Decide a model's threshold, and append it to the log with the unlabelled test scores."""
    with record.keeping_refusals("submit", database, info, files, asked):
        if info.source == "test":
            raise refusals.tuned_on_test()
        if files.test is None and files.predictions is None:
            raise InputError(
                f"There is nothing to submit. Give {option('test', Placeholder('FILE'))}, with ids "
                "and scores."
            )
        files.check(info)
        plan, borrowed, info = record.look_up(database, info, asked)
        load = record_labels.load if plan.terms.multi_label else record_files.load
        loaded = load(database, info, files, borrowed, plan.terms, unlabelled_test=True)
        if "test" not in loaded.kept:
            raise InputError(
                f"The table given as {option('predictions')} has no test rows to submit. Check "
                "its split column."
            )

        def draft_under(plan: PlanVersion) -> _SubmissionDraft:
            made = decided(loaded, plan)
            submission = made.submission.with_decision(git=git)
            submission = replace(submission, named=_named_columns(files.options.under(plan.terms)))
            return _search_for_labels(database, made._replace(submission=submission))

        def commit(writer: Writer, plans: list[PlanVersion], draft: _SubmissionDraft) -> Submitted:
            result = _commit(writer, info, plans, draft)
            result.notes += _floor_notes(draft, plans[-1].terms)
            return result

        result = record.under_latest_plan(database, asked, plan, draft_under, commit)
    mention_wording(asked.rationale, plan.rationale)
    for note in result.notes:
        warn(note)
    return result


def _floor_notes(draft: _SubmissionDraft, terms: Terms) -> list[str]:
    """Return a note with a way on if the submitted model is known to miss a floor of the plan."""
    trial = draft.trial
    if trial is None or not (missed := floors_missed(trial, terms)):
        return []
    figures = listed((floor_against_plan(*pair, terms) for pair in missed.items()), _MOST_FLOORS)
    where = f"on {trial.split}"
    if source := draft.submission.threshold_from:
        where += f", in run {source}"
    return [
        f"A floor is already MISSED {where}: {figures}. A run that misses a floor on test cannot "
        "win or be promoted. Before you reveal this set, submit a model that meets the floors, or "
        "amend the plan and submit each model again. To try a model without a look at test, "
        f"`record` it with {option('validation')} alone."
    ]


def _named_columns(options: FileOptions) -> Json | None:
    """Return the columns about the rows that the user named, for `reveal` to look for."""
    roles = ("id", "group", "weight", "cluster", "time")
    named: Json = {f"{role}_col": list(options.columns_for(role)) for role in roles}
    named["amounts"] = dict(options.amounts)
    return {keyword: names for keyword, names in named.items() if names} or None


def _search_for_labels(database: Database, made: Decided) -> _SubmissionDraft:
    """Find out whether the log already has labels for the submitted rows.

    That reads every labelled set, which is too slow to do under the write lock.
    """
    submission, packed, test, validation, trial = made
    rows, where, last_entry = Submitting(test, KnownSet.of(submission)), None, 0
    if submission.validation and validation:
        own_set = LabelledSet(0, "its own validation set", submission.validation)
        where = labels_held(rows, own_set, validation)
    with suppress(NoLogYet), database.read() as reader:
        sets = labelled_sets(reader)
        last_entry = max((labelled.entry for labelled in sets), default=0)
        where = where or first_labels(reader, rows, sets)
    return _SubmissionDraft(replace(submission, labelled_by=where), packed, rows, last_entry, trial)


def _commit(
    writer: Writer, info: RunInfo, plans: list[PlanVersion], draft: _SubmissionDraft
) -> Submitted:
    """Check a submission against the log and append it, unless it repeats one on record."""
    plan = plans[-1] if plans[-1].entry else writer.append(plans[-1])
    experiment = Experiment(writer, info.experiment)
    new = replace(draft.submission, id=_id_of(draft.submission, last_change(plans).version))
    for first in experiment.events(Submission):
        if first.id == new.id:
            message = f"Already on record as submission {first.id}; nothing was added."
            if new.artifact and not first.artifact:
                message += " Its run can be given an artifact with `evallog attach`."
            inform(message)
            return _result(writer, first)
    if not new.labelled_by:
        since = [labelled for labelled in labelled_sets(writer) if labelled.entry > draft.searched]
        new = replace(new, labelled_by=first_labels(writer, draft.rows, since))
    _check_against_log(experiment, new, plan.terms)
    if new.threshold_from:
        # The source run may have been retracted while the files were read.
        borrowing.source_run(writer, new.threshold_from, info, plan.terms)
    return _result(writer, writer.append(record.keep_files(writer, draft.files, new)))


def _id_of(submission: Submission, plan_version: int) -> str:
    """Return an id that is equal for a submission and its repeat, in any order of the rows."""
    test, validation, candidate = submission.test, submission.validation, submission.candidate
    sets = [validation and validation.kept, test.fingerprint, test.outputs, test.weights]
    model = [candidate.model, candidate.params, candidate.version]
    facts = [submission.experiment, plan_version, model, submission.seed, submission.threshold]
    if submission.multi_label:
        facts.append(repr(submission.decision.thresholds))
    return values.digest(["submission", *facts, test.name, sets, submission.named])[:12]


def _check_against_log(experiment: Experiment, new: Submission, terms: Terms) -> None:
    """Refuse a submission of test scores that breaks a rule of the plan or conflicts with the log.

    For example, the test set's labels may be known already, or the same scores may be in the log
    with another threshold.
    """
    reader, name = experiment.reader, str(new.test.name)
    if revealed := registry.revealed_runs(reader, experiment.name, name):
        way_on = "Submit on a fresh set"
        if not terms.require_blind:
            way_on += " (or `record` with the labels)"
        raise refusals.not_blind(
            new,
            f"The set {quoted(name)} was revealed on {revealed[0].at[:10]} by {revealed[0].by}, "
            "so nothing more on it can be blind.",
            way_on,
        )
    if samples := registry.samples(reader, experiment.name, name):
        raise refusals.not_blind(
            new,
            f"The rows to label in {quoted(name)} were drawn on {samples[0].at[:10]} by "
            f"{samples[0].by}, which closed the set: a later model could be fitted to those rows.",
            "Submit on a fresh set",
        )
    for waiting in registry.open_submissions(reader, experiment.name):
        _check_beside(new, waiting)
    if terms.require_blind and new.labelled_by:
        raise refusals.not_blind(
            new,
            f"The plan has {option('require_blind', True)}, and the log has labels for "
            f"{new.labelled_by}.",
            "If the ids are machines, customers or row numbers that recur in a later period, add "
            f"the period with a second {option('id_col')}. Otherwise submit on fresh rows",
        )
    _check_thresholds(experiment, new, terms)
    refusals.check_evidence(new, terms, new.doubt)
    check_budget(reader, new, terms)


def _check_thresholds(experiment: Experiment, new: Submission, terms: Terms) -> None:
    """Refuse a submission whose test scores are in the log with another threshold."""
    # Once a submission is revealed, its run speaks for it, and that run may have been retracted.
    runs = {run.submitted.id: run for run in experiment.runs if run.submitted}
    if new.multi_label:
        check_label_thresholds(
            experiment, new, terms, [*experiment.runs, *experiment.events(Submission)], runs
        )
        return
    same_scores: list[refusals.Decided] = [
        runs.get(submission.id, part)
        for submission in experiment.events(Submission)
        for part in submission.parts.values() or [submission]
        if same_submitted_scores(new.test, part.test)
    ]
    same_scores += [
        run
        for run in two_class_runs(experiment.runs)
        if run.test and same_submitted_scores(new.test, run.test)
    ]
    check_one_threshold(experiment, new, terms, same_scores)


def _check_beside(new: Submission, waiting: Submission) -> None:
    """Raise an error unless a new and an open submission on the same rows can be revealed together.

    One file of labels must fit every submission on a set, so that none can be held back.
    """
    name = quoted(waiting.test.name)
    if new.test.name != waiting.test.name:
        relation = relate(KnownSet.of(new), KnownSet.of(waiting))
        if "ids" in new.test.sketches and shares_looks(relation):
            raise InputError(
                f"These ids wait for their labels as the set {name}. Give "
                f"{option('test_set', waiting.test.name)}, so that all are revealed together."
                + how_to_tell_apart(relation, f"the set {name}")
            )
    elif new.test.fingerprint != waiting.test.fingerprint:
        raise InputError(
            f"All submissions on {name} must cover the same ids. Submission {waiting.id} has "
            f"{counted(waiting.rows, 'row')}, and these {counted(new.rows, 'row')} have other ids. "
            f"Score the same rows, and name the same {option('id_col')}."
        )
    elif new.multi_label != waiting.multi_label:
        raise InputError(
            f"Submission {waiting.id} on {name} has "
            f"{'several labels' if waiting.multi_label else 'one label'} to a row, and one file of "
            "labels must fit both. Reveal that set first, and submit on fresh rows."
        )
    elif not _classes_fit(new, waiting):
        raise InputError(
            f"Submission {waiting.id} on {name} has the classes "
            f"{listed(map(quoted, waiting.classes), 6)}, and this one has "
            f"{listed(map(quoted, new.classes), 6)}. One file of labels must fit both, so spell "
            "the classes alike."
        )


def _classes_fit(first: Submission, second: Submission) -> bool:
    """Return whether one file of labels could fit the classes of two submissions."""
    first_classes, second_classes = set(first.classes), set(second.classes)
    if not first.classes_known or not second.classes_known:
        return len(first_classes) == len(second_classes)
    if first.threshold is not None or second.threshold is not None:
        return first_classes == second_classes
    return len(first_classes & second_classes) > 1


def _result(writer: Writer, submission: Submission) -> Submitted:
    notes = list(submission.notes)
    if submission.labelled_by:
        notes.append(
            f"The log has labels for {submission.labelled_by}. The run will be blind only if the "
            "revealed labels show these to be other cases under the same ids."
        )
    waiting = registry.open_submissions(writer, submission.experiment)
    on_this_set = [other for other in waiting if other.test.name == submission.test.name]
    experiment = Experiment(writer, submission.experiment)
    notes += champion_not_submitted(experiment, on_this_set)
    return Submitted(
        id=submission.id,
        experiment=submission.experiment,
        model=submission.model,
        model_version=submission.model_version,
        seed=submission.seed,
        test_set_name=str(submission.test.name),
        threshold=submission.threshold,
        threshold_source=submission.threshold_source,
        evidence=submission.evidence,
        lower_is_positive=submission.lower_is_positive,
        rows=submission.rows,
        alerts=submission.alerts,
        blind=not submission.labelled_by,
        looks=Looks(writer).at(submission),
        submitted_at=submission.at,
        submitted_by=submission.by,
        by_label=_label_rows(submission),
        unit=experiment.plans[submission.plan_version - 1].terms.unit,
        notes=notes,
    )


def _label_rows(submission: Submission) -> dict[str, SubmittedLabel] | None:
    return {
        label: SubmittedLabel(
            threshold=part.threshold, shared_threshold=part.shared_threshold, alerts=part.alerts
        )
        for label, part in submission.parts.items()
    } or None
