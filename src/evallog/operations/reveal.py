"""`reveal`: measure every open submission on a set against its labels, and append all the runs."""

import os
from dataclasses import replace
from typing import NamedTuple

from evallog.basics import progress
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.shell import shell_command
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, listed, quoted, suggestion
from evallog.datasets import fingerprints
from evallog.datasets.label_sets import any_label
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet
from evallog.entries.events import (
    Decision,
    PlanVersion,
    RevealedFrom,
    RunRecord,
    Submission,
    last_change,
)
from evallog.errors import DatabaseError, InputError
from evallog.evaluation import source_checks
from evallog.evaluation.blindness import Submitting, unsearchable_notes
from evallog.evaluation.evaluate import measure
from evallog.evaluation.label_decisions import LabelSplits
from evallog.evaluation.label_runs import measure_labels
from evallog.evaluation.runs import identity_of, run_id_of
from evallog.evaluation.same_amounts import other_amounts_notes
from evallog.evaluation.same_incidents import other_incidents_notes
from evallog.evaluation.threshold_rules import Splits
from evallog.inputs.corrections import correction_flags
from evallog.inputs.options import ABOUT_SCORES, FileOptions, passed_on
from evallog.operations import record_labels
from evallog.operations.known_labels import Compared, first_labels, labelled_sets
from evallog.operations.label_file import LabelFile
from evallog.operations.multi_label_file import MultiLabelFile
from evallog.operations.record_files import Packed, keep
from evallog.operations.reviewers import keeping_refusal, require_reviewer
from evallog.operations.sampled_labels import SampledLabelFile, refuse_other_sample
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader
from evallog.store.writer import Writer


class RevealedRun(NamedTuple):
    """A run that came from a submission, with its plan's terms and whether it is retracted."""

    run: RunRecord
    terms: Terms
    retracted: bool


def reveal(
    database: Database, experiment: str, test_set: str, options: FileOptions
) -> tuple[list[RevealedRun], list[str]]:
    """Turn every open submission on a set into a run, and return the runs and notes for the user.

    All the runs are appended in one transaction, so that none can be held back.
    """
    if options.truth is None:
        raise InputError(f"Give the labels with {option('truth', Placeholder('FILE'))}.")
    for keyword in set(options.in_use) & set(ABOUT_SCORES):
        raise InputError(f"{option(keyword)} is about predictions, so it goes with `submit`.")
    truth = (
        os.fspath(options.truth) if isinstance(options.truth, str | os.PathLike) else "LABELS_FILE"
    )
    command = ["evallog", "reveal", experiment, "--test-set", test_set, "--truth", truth]
    command += passed_on(vars(options) | {"truth": None})
    with keeping_refusal(database), database.read() as reader:
        require_reviewer(reader, experiment, "reveal", command)
        submissions = submissions_on_set(reader, experiment, test_set)
        samples = registry.samples(reader, experiment, test_set)
    if samples:
        labels: LabelFile = SampledLabelFile(options, submissions, samples)
    elif submissions[0].multi_label:
        labels = MultiLabelFile(options, submissions)
    else:
        labels = LabelFile(options, submissions)
    drafts: dict[str, RunRecord] = {}
    packed: Packed = {}
    compared: Compared = {}
    while True:
        with database.read() as reader:
            waiting = open_on_set(reader, experiment, test_set)
        # Each submission is read in a transaction of its own, so that no writer waits for them all.
        unmeasured = [submission for submission in waiting if submission.id not in drafts]
        for submission in progress.tracked(unmeasured, "Revealing"):
            drafts[submission.id] = _measured(database, submission, labels, packed, compared)
        with keeping_refusal(database), database.write() as writer:
            require_reviewer(writer, experiment, "reveal", command)
            waiting = open_on_set(writer, experiment, test_set)
            if not waiting:
                return _repeated(writer, experiment, test_set, labels.digest, options), []
            if registry.samples(writer, experiment, test_set) != samples:
                raise InputError(
                    f"Rows of {quoted(test_set)} were drawn for labelling while these labels were "
                    "being read. Nothing was revealed. Add the labels of those rows, and try again."
                )
            if all(submission.id in drafts for submission in waiting):
                runs = _commit(writer, [drafts[submission.id] for submission in waiting], packed)
                notes = labels.notes + _waiting_elsewhere(writer, waiting[0])
                notes += other_amounts_notes([revealed.run for revealed in runs])
                if any(revealed.terms.by_incident for revealed in runs):
                    standing = Experiment(writer, experiment).standing
                    notes += other_incidents_notes((revealed.run for revealed in runs), standing)
                break
        # Another submission came meanwhile, so the loop measures that one too.
    for note in notes:
        warn(note)
    return runs, notes


def submissions_on_set(reader: Reader, experiment: str, test_set: str) -> list[Submission]:
    """Return the open and revealed submissions on a set, or raise an error if there are none."""
    every = Experiment(reader, experiment).events(Submission)
    if on_set := [submission for submission in every if submission.test.name == test_set]:
        return on_set
    waiting = registry.open_submissions(reader, experiment)
    names = list(dict.fromkeys(str(submission.test.name) for submission in waiting))
    others = f" These wait for labels: {listed(map(quoted, names), 8)}." if names else ""
    raise InputError(
        f"{quoted(experiment)} has no submission on the set {quoted(test_set)}."
        + (suggestion(test_set, names) or others or " `evallog submit` makes one."),
        "not-found",
    )


def open_on_set(reader: Reader, experiment: str, test_set: str) -> list[Submission]:
    """Return the submissions on a set that still wait for their labels, oldest first."""
    waiting = registry.open_submissions(reader, experiment)
    return [submission for submission in waiting if submission.test.name == test_set]


def _measured(
    database: Database,
    submission: Submission,
    labels: LabelFile,
    packed: Packed,
    compared: Compared,
) -> RunRecord:
    """Measure a submission's decision on the revealed labels, under the plan it was made under."""
    with database.read() as reader:
        plans = reader.plans(submission.experiment)[: submission.plan_version]
        source = reader.run(submission.threshold_from) if submission.threshold_from else None
    if isinstance(labels, MultiLabelFile):
        run, test, withheld = _on_several_labels(database, submission, plans[-1], labels, packed)
    else:
        run, test, withheld = _on_one_label(database, submission, plans[-1], labels, packed)
    if source:
        run = source_checks.unmark_on_same_set(run, source)
    with database.read() as reader:
        earlier = [known for known in labelled_sets(reader) if known.entry <= submission.entry]
        where = first_labels(reader, _as_submitted(run, test, labels), earlier, compared)
        if where is None:
            unsearchable = unsearchable_notes(run.experiment, earlier, Loader(reader).rows)
            run = replace(run, notes=run.notes + unsearchable)
    stamps = submission.id, submission.entry, submission.at, submission.by
    sample = labels.facts(submission) if isinstance(labels, SampledLabelFile) else None
    return replace(
        run,
        identity=identity_of(run, last_change(plans).version),
        submitted=RevealedFrom(*stamps, labels.digest, withheld, where, sample),
        blind=where is None,
    )


def _on_one_label(
    database: Database, submission: Submission, plan: PlanVersion, labels: LabelFile, packed: Packed
) -> tuple[RunRecord, Predictions, int]:
    """Return a submission's run, its labelled rows, and how many labelled rows it did not score."""
    with database.read() as reader:
        load, samples = Loader(reader), registry.samples(reader)
        submitted, validation = load(submission.test), load(submission.validation)
    if submitted is None:
        raise _scores_missing(submission)
    if not isinstance(labels, SampledLabelFile):
        same_ids = [known for known in samples if known.fingerprint == submission.test.fingerprint]
        refuse_other_sample(same_ids, submitted, labels.truth)
    test, withheld = labels.join(submission, submitted, validation)
    del submitted
    test_set = keep(test, submission.test.name, packed, submission.kept)
    decision, notes = _with_columns(submission, labels), submission.notes + labels.notes
    run = measure(decision, plan, Splits(validation, test), test_set, notes)
    return run if validation else source_checks.note_reused_validation(run), test, withheld


def _on_several_labels(
    database: Database,
    submission: Submission,
    plan: PlanVersion,
    labels: MultiLabelFile,
    packed: Packed,
) -> tuple[RunRecord, Predictions, int]:
    """Do for a multi-label submission what `_on_one_label` does. The rows come as a whole."""
    with database.read() as reader:
        load = Loader(reader).labels
        submitted, validation = load(submission.test), load(submission.validation)
    if submitted is None:
        raise _scores_missing(submission)
    test, withheld = labels.join_labels(submission, submitted)
    test_set = record_labels.keep(test, submission.test.name, packed, submission.kept)
    decision, notes = _with_columns(submission, labels), submission.notes + labels.notes
    run = measure_labels(decision, plan, LabelSplits(validation, test), test_set, notes)
    if validation is None:
        run = source_checks.note_reused_validation(run)
    return run, any_label(test), withheld


def _with_columns(submission: Submission, labels: LabelFile) -> Decision:
    columns = (submission.columns or {}) | labels.truth.columns
    return replace(submission.decision, columns=columns or None)


def _scores_missing(submission: Submission) -> DatabaseError:
    return DatabaseError(
        f"The scores of submission {submission.id} are missing from the log. Run `evallog "
        "verify` to see what else is damaged.",
        "database-damaged",
    )


def _as_submitted(run: RunRecord, test: Predictions, labels: LabelFile) -> Submitting:
    """Return a revealed submission's rows in the form for searching the log for earlier labels.

    The result includes digests of the labels' order in the file of scores and in the file of
    labels.
    """
    orders = frozenset(filter(None, map(fingerprints.of_order, (test, labels.truth))))
    return Submitting(test, KnownSet.of(run), orders)


def _commit(writer: Writer, runs: list[RunRecord], packed: Packed) -> list[RevealedRun]:
    experiment = Experiment(writer, runs[0].experiment)
    writer.keep(packed)
    written = [
        writer.append(replace(run, id=run_id_of(run.identity, len(writer.twins(run.identity)))))
        for run in runs
    ]
    return [RevealedRun(run, experiment.terms_of(run), retracted=False) for run in written]


def _repeated(
    reader: Reader, name: str, test_set: str, digest: str, options: FileOptions
) -> list[RevealedRun]:
    """Return the runs of a set that is already revealed, or raise an error if the labels differ."""
    runs, experiment = registry.revealed_runs(reader, name, test_set), Experiment(reader, name)
    done = f"The set {quoted(test_set)} was revealed on {runs[0].at[:10]} by {runs[0].by}"
    first_labels = runs[0].submitted.truth if runs[0].submitted else digest
    runs = [run for run in runs if run.id not in experiment.successors]
    if digest not in (first_labels, *(run.data.fingerprint for run in runs if run.corrects)):
        truth = options.truth if isinstance(options.truth, str) else "LABELS_FILE"
        flags = ["--test-set", test_set, "--truth", truth, *correction_flags(options)]
        raise InputError(
            f"{done}, with other labels, and a set is revealed once. If those labels were wrong, "
            "correct them. The runs are then measured again, and stay blind:\n"
            f"  {shell_command('relabel', [name], *flags, '--reason', 'WHY')}",
            "already-revealed",
        )
    inform(f"{done}; nothing was added.")
    return [
        RevealedRun(run, experiment.terms_of(run), run.id in experiment.retractions) for run in runs
    ]


def _waiting_elsewhere(reader: Reader, revealed: Submission) -> list[str]:
    """Return a note that names other sets where submissions on the same ids still await labels."""
    same_ids = [
        submission
        for submission in registry.open_submissions(reader)
        if submission.test.fingerprint == revealed.test.fingerprint
    ]
    if not same_ids:
        return []
    places = dict.fromkeys(
        f"{quoted(submission.test.name)} in {quoted(submission.experiment)}"
        for submission in same_ids
    )
    waiting = counted(len(same_ids), "more submission")
    return [f"Still open, with the same ids: {waiting} on {listed(places, 4)}."]
