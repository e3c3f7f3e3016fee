"""`submit`: test scores and a frozen threshold go on record before their labels do."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from evallog.basics import values
from evallog.basics.messages import inform, warn
from evallog.basics.values import Json
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.looks import Looks
from evallog.datasets import fingerprints
from evallog.datasets.identity import SizedSet, one_test_set, same_submitted_scores, shares_most
from evallog.datasets.predictions import Predictions
from evallog.entries.events import PlanVersion, Submission, last_change, own_scale
from evallog.entries.terms import Terms
from evallog.errors import InputError
from evallog.evaluation import refusals
from evallog.evaluation.blindness import LabelledSet, Submitting, labels_held
from evallog.evaluation.planning import PlanRequest
from evallog.evaluation.requests import Files, RunInfo
from evallog.evaluation.revealing import check_overlap
from evallog.evaluation.threshold_rules import (
    BorrowedThreshold,
    operating_point,
    rule_for,
    validation_behind,
)
from evallog.inputs.options import FileOptions
from evallog.operations import borrowing, record, record_files
from evallog.operations.known_labels import first_labels, labelled_sets
from evallog.operations.plan import mention_wording
from evallog.results import Submitted
from evallog.results.shapes import Git
from evallog.store import registry
from evallog.store.database import Database, NoLogYet
from evallog.store.experiment import Experiment
from evallog.store.writer import Writer

_SECOND_ID = (
    "If the ids are machines, customers or row numbers that recur in a later period, add the "
    "period with a second --id-col"
)


class _Draft(NamedTuple):
    submission: Submission
    files: dict[str, bytes]
    rows: Submitting
    # The log was searched for these rows' labels up to this entry.
    searched: int


def submit(
    database: Database, info: RunInfo, files: Files, asked: PlanRequest, git: Git | None
) -> Submitted:
    with record.keeping_refusals("submit", database, info, files, asked):
        if info.source == "test":
            raise refusals.tuned_on_test()
        if files.test is None and files.predictions is None:
            raise InputError("There is nothing to submit. Give --test FILE, with ids and scores.")
        files.check(info)
        plan, borrowed, info = record.look_up(database, info, asked)
        loaded = record_files.load(database, info, files, borrowed, unlabelled_test=True)
        if "test" not in loaded.kept:
            raise InputError("--predictions has no test rows to submit.")

        def draft_under(plan: PlanVersion) -> _Draft:
            packed: dict[str, bytes] = {}
            made = _freeze(info, plan, loaded, borrowed, packed)
            made = replace(made, git=git, named=_named(files.options))
            return _searched(database, made, packed, loaded)

        made = record.under_latest_plan(
            database, asked, plan, draft_under, lambda w, p, d: _commit(w, info, p, d)
        )
    mention_wording(asked.rationale, plan.rationale)
    for note in made.notes:
        warn(note)
    return made


def _named(options: FileOptions) -> Json | None:
    names = {
        name: getattr(options, name)
        for name in ("id_col", "group_col", "weight_col", "cluster_col")
    }
    return {name: list(values.several(each)) for name, each in names.items() if each} or None


def _freeze(
    info: RunInfo,
    plan: PlanVersion,
    loaded: record_files.Loaded,
    borrowed: BorrowedThreshold | None,
    packed: dict[str, bytes],
) -> Submission:
    splits = loaded.splits()
    test, rule = splits.measured, borrowed or rule_for(info, splits)
    point = operating_point(splits, rule, plan.terms)
    sets = {
        split: record_files.keep(rows, info.test_set if split == "test" else None, packed)
        for split, rows in loaded.kept.items()
    }
    data = replace(sets["test"], fingerprint=fingerprints.of_ids(test))
    validation = borrowed.run.validation if borrowed else sets.get("validation")
    if rows := validation_behind(rule, splits):
        check_overlap(rows, test, point.threshold)
    elif borrowed and validation:
        if shares_most(data, validation, "scores"):
            raise refusals.splits_overlap(
                f"Most test rows are among the validation rows of run {borrowed.run.id}."
            )
        validation = replace(validation, rows=None, outputs=None)
    return Submission(
        experiment=plan.experiment,
        model=info.model,
        plan_version=plan.version,
        threshold=own_scale(point.threshold, test.lower_is_positive),
        threshold_source=point.source,
        evidence=point.evidence,
        classes=list(test.classes),
        classes_known=bool(splits.validation) or test.predicted is not None,
        rows=test.rows,
        alerts=_alerts(test, point.threshold),
        test=data,
        validation=validation,
        threshold_from=point.lender,
        choice=point.choice,
        folds=point.folds,
        doubt=point.doubt,
        seed=info.seed,
        params=info.params,
        tags=info.tags,
        note=info.note,
        notes=loaded.notes + point.notes,
        model_version=info.model_version,
        artifact=info.artifact,
        rescores=info.rescores,
        columns=test.columns or None,
        lower_is_positive=test.lower_is_positive,
    )


def _alerts(test: Predictions, cut: float | None) -> float | None:
    if not test.binary:
        return None
    raised = test.decide(cut) == 1
    alerts: float = values.plain(float((raised if test.mass is None else test.mass[raised]).sum()))
    return alerts


def _searched(
    database: Database, made: Submission, packed: dict[str, bytes], loaded: record_files.Loaded
) -> _Draft:
    """Reads every labelled set, which is too slow to do under the write lock."""
    ours, held, last = Submitting(loaded.kept["test"], SizedSet.of(made)), None, 0
    if made.validation and (own := loaded.compared.get("validation")):
        held = labels_held(ours, LabelledSet(0, "its own validation set", made.validation), own)
    with suppress(NoLogYet), database.read() as reader:
        sets = labelled_sets(reader)
        last = max((each.entry for each in sets), default=0)
        held = held or first_labels(reader, ours, sets)
    return _Draft(replace(made, labelled_by=held), packed, ours, last)


def _commit(writer: Writer, info: RunInfo, plans: list[PlanVersion], draft: _Draft) -> Submitted:
    plan = plans[-1] if plans[-1].entry else writer.append(plans[-1])
    experiment = Experiment(writer, info.experiment)
    new = replace(draft.submission, id=_id_of(draft.submission, last_change(plans).version))
    for first in experiment.events(Submission):
        if first.id == new.id:
            later = " Its run can be given an artifact with `evallog attach`."
            later *= bool(new.artifact and not first.artifact)
            inform(f"Already on record as submission {first.id}; nothing was added.{later}")
            return _result(writer, first)
    if not new.labelled_by:
        since = [each for each in labelled_sets(writer) if each.entry > draft.searched]
        new = replace(new, labelled_by=first_labels(writer, draft.rows, since))
    _check_against_log(experiment, new, plan.terms)
    if new.threshold_from:
        borrowing.lender(writer, new.threshold_from, info, plan.terms)
    new = replace(new, validation=record.keep_files(writer, draft.files, new.validation))
    return _result(writer, writer.append(new))


def _id_of(made: Submission, plan_version: int) -> str:
    """Equal for a submission and its retry, also one with its rows in another order."""
    test = made.test
    sets = [made.validation and made.validation.kept, test.fingerprint, test.outputs, test.weights]
    facts = [made.experiment, plan_version, made.candidate[:3], made.seed, made.threshold]
    return values.digest(["submission", *facts, test.name, sets, made.named])[:12]


def _check_against_log(experiment: Experiment, new: Submission, terms: Terms) -> None:
    reader, name = experiment.reader, str(new.test.name)
    if revealed := registry.revealed_runs(reader, experiment.name, name):
        raise refusals.not_blind(
            new,
            f"The set {quoted(name)} was revealed on {revealed[0].at[:10]} by {revealed[0].by}, "
            "so nothing more on it can be blind.",
            "Submit on a fresh set" + " (or `record` with the labels)" * (not terms.require_blind),
        )
    waiting = registry.open_submissions(reader, experiment.name)
    for other in waiting:
        _check_beside(new, other)
    if terms.require_blind and new.labelled_by:
        raise refusals.not_blind(
            new,
            f"The plan has --require-blind, and the log has labels for {new.labelled_by}.",
            f"{_SECOND_ID}. Otherwise submit on fresh rows",
        )
    # A revealed submission is bound by its run, which may have been retracted.
    runs = {run.submitted.id: run for run in experiment.runs if run.submitted}
    same: list[refusals.Decided] = [
        runs.get(each.id, each)
        for each in experiment.events(Submission)
        if same_submitted_scores(new.test, each.test)
    ]
    same += [
        run for run in experiment.runs if run.test and same_submitted_scores(new.test, run.test)
    ]
    record.check_one_threshold(experiment, new, terms, same)
    refusals.check_evidence(new, terms, new.doubt)
    record.check_budget(reader, new, terms)


def _check_beside(new: Submission, other: Submission) -> None:
    """One file of labels must be able to reveal all that wait on a set, and none be left out."""
    name = quoted(other.test.name)
    if new.test.name != other.test.name:
        if "ids" in new.test.sketches and one_test_set(SizedSet.of(new), SizedSet.of(other)):
            raise InputError(
                f"These ids wait for their labels as the set {name}. Give --test-set {name}, so "
                f"that all are revealed together. {_SECOND_ID}."
            )
    elif new.test.fingerprint != other.test.fingerprint:
        raise InputError(
            f"All submissions on {name} cover the same ids. Submission {other.id} has "
            f"{counted(other.rows, 'row')}, and these {counted(new.rows, 'row')} have other ids. "
            "Score the same rows, and name the same --id-col."
        )
    elif not _classes_fit(new, other):
        theirs, ours = (listed(map(quoted, each.classes), 6) for each in (other, new))
        raise InputError(
            f"Submission {other.id} on {name} has the classes {theirs}, and this one has {ours}. "
            "One file of labels must fit both."
        )


def _classes_fit(*pair: Submission) -> bool:
    ours, theirs = (set(each.classes) for each in pair)
    if not all(each.classes_known for each in pair):
        return len(ours) == len(theirs)
    if any(each.threshold is not None for each in pair):
        return ours == theirs
    return len(ours & theirs) > 1


def _result(writer: Writer, made: Submission) -> Submitted:
    notes = list(made.notes)
    if made.labelled_by:
        notes.append(
            f"The log has labels for {made.labelled_by}. The run will be blind only if the "
            "revealed labels show these to be other cases under the same ids."
        )
    return Submitted(
        id=made.id,
        experiment=made.experiment,
        model=made.model,
        model_version=made.model_version,
        seed=made.seed,
        test_set_name=str(made.test.name),
        threshold=made.threshold,
        threshold_source=made.threshold_source,
        evidence=made.evidence,
        lower_is_positive=made.lower_is_positive,
        rows=made.rows,
        alerts=made.alerts,
        blind=not made.labelled_by,
        looks=Looks(writer).at(made),
        submitted_at=made.at,
        submitted_by=made.by,
        notes=notes,
    )
