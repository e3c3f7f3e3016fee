"""`reveal`: the labels come, and every open submission on the set becomes a run at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evallog.basics import progress, values
from evallog.basics.messages import inform, warn
from evallog.basics.wording import counted, flag, listed, quoted, suggestion
from evallog.datasets import fingerprints
from evallog.datasets.identity import SizedSet, same_rows
from evallog.datasets.predictions import Predictions, Rows
from evallog.entries.events import (
    Overlap,
    PlanVersion,
    RunRecord,
    Submission,
    Submitted,
    last_change,
    own_scale,
)
from evallog.entries.terms import Terms
from evallog.errors import DatabaseError, InputError
from evallog.evaluation.blindness import Submitting, shared_places
from evallog.evaluation.evaluate import evaluate
from evallog.evaluation.requests import RunInfo
from evallog.evaluation.revealing import with_labels
from evallog.evaluation.runs import identity_of, run_id_of, run_record
from evallog.evaluation.threshold_rules import FrozenThreshold, OperatingPoint, Splits
from evallog.inputs.columns.cells import natural_order
from evallog.inputs.options import ABOUT_SCORES, FileOptions
from evallog.inputs.truth import read_truth
from evallog.operations.known_labels import Compared, first_labels, labelled_sets
from evallog.operations.record_files import keep
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader
from evallog.store.writer import Writer

# By option, the rows' field that it fills.
_FROM_EITHER_FILE = {"weight_col": "weights", "cluster_col": "clusters"}


class Outcome(NamedTuple):
    # Each with its terms, and whether it is retracted.
    runs: list[tuple[RunRecord, Terms, bool]]
    notes: list[str]


def reveal(database: Database, name: str, test_set: str, options: FileOptions) -> Outcome:
    if options.truth is None:
        raise InputError("Give the labels with --truth FILE.")
    for option in set(options.in_use) & set(ABOUT_SCORES):
        raise InputError(f"{flag(option)} is about predictions, so it goes with `submit`.")
    with database.read() as reader:
        submissions = _submissions(reader, name, test_set)
    labels = _Labels(options, submissions)
    drafts: dict[str, RunRecord] = {}
    while True:
        # Each has a read of its own, so that no writer waits for all of them.
        with database.read() as reader:
            waiting = _open(reader, name, test_set)
        for each in progress.tracked([e for e in waiting if e.id not in drafts], "Revealing"):
            drafts[each.id] = labels.run_of(database, each)
        with database.write() as writer:
            waiting = _open(writer, name, test_set)
            if not waiting:
                return _repeated(writer, name, test_set, labels.digest)
            if all(each.id in drafts for each in waiting):
                outcome = _commit(writer, [drafts[each.id] for each in waiting], labels.files)
                notes = labels.notes + _waiting_elsewhere(writer, waiting[0])
                break
        # Another submission came meanwhile.
    for note in notes:
        warn(note)
    return Outcome(outcome, notes)


def _submissions(reader: Reader, name: str, test_set: str) -> list[Submission]:
    every = Experiment(reader, name).events(Submission)
    if ours := [each for each in every if each.test.name == test_set]:
        return ours
    names = list(dict.fromkeys(str(e.test.name) for e in registry.open_submissions(reader, name)))
    others = f" These wait for labels: {listed(map(quoted, names), 8)}." if names else ""
    raise InputError(
        f"{quoted(name)} has no submission on the set {quoted(test_set)}."
        + (suggestion(test_set, names) or others or " `evallog submit` makes one."),
        "not-found",
    )


def _open(reader: Reader, name: str, test_set: str) -> list[Submission]:
    return [e for e in registry.open_submissions(reader, name) if e.test.name == test_set]


class _Labels:
    """The file of labels, read once and joined to one submission at a time."""

    def __init__(self, options: FileOptions, submissions: Sequence[Submission]) -> None:
        self._asked = options
        # A column that a submission named is looked for here too.
        named = [each.named or {} for each in submissions]
        groups = [*options.group_col, *(n for each in named for n in each.get("group_col", ()))]
        wider = {"group_col": tuple(dict.fromkeys(groups))}
        wider["id_col"] = options.id_col or tuple(named[0].get("id_col", ()))
        for option in _FROM_EITHER_FILE:
            names = [getattr(options, option), *(e[option][0] for e in named if option in e)]
            wider[option] = next(filter(None, names), None)  # type: ignore[arg-type]
        self._options = FileOptions(**vars(options) | wider)
        known = [each for each in submissions if each.classes_known]
        classes = list(dict.fromkeys(name for each in known for name in each.classes))
        first = (known or submissions)[0]
        # "1" is only what scores without any label are taken to be for.
        named_positive = len(classes) <= 2 and (first.classes_known or first.classes[1] != "1")
        positive = first.classes[1] if named_positive else None
        self._truth, self.notes = read_truth(options.truth, self._options, classes, positive)
        self.digest = fingerprints.of_labels(self._truth)
        self.files: dict[str, bytes] = {}
        self._compared: Compared = {}

    def run_of(self, database: Database, made: Submission) -> RunRecord:
        with database.read() as reader:
            load, plans = Loader(reader), reader.plans(made.experiment)[: made.plan_version]
            submitted, validation = load(made.test), load(made.validation)
            lender = reader.run(made.threshold_from) if made.threshold_from else None
        if submitted is None:
            raise DatabaseError(
                f"The scores of submission {made.id} are missing. Run `evallog verify`.",
                "database-damaged",
            )
        unlabelled, withheld = self._unmatched(submitted, made)
        test = with_labels(
            submitted, self._truth_for(made, submitted), self._classes(made, validation)
        )
        del submitted
        dropped = made.test.dropped + self._truth.dropped + unlabelled + withheld
        test = replace(test, dropped=dropped, lower_is_positive=made.lower_is_positive)
        if np.count_nonzero(np.bincount(test.labels, test.mass)) < 2:
            raise InputError("The rows that have both a score and a label are all of one class.")
        run = _measured(made, plans[-1], validation, test, self.notes)
        run = replace(run, test=keep(test, made.test.name, self.files, made.kept))
        if validation is None and made.validation and same_rows(run.data, made.validation):
            run = replace(run, overlap=Overlap("labels", test.rows, 1.0))
        if lender and not lender.rescores and lender.data.fingerprint == run.data.fingerprint:
            run = replace(run, rescores=None)
        held = self._labelled_before(database, made, test, run)
        return replace(
            run,
            identity=identity_of(run, last_change(plans).version),
            submitted=Submitted(made.id, made.entry, made.at, made.by, self.digest, withheld, held),
            blind=held is None,
            columns=(made.columns or {}) | self._truth.columns or None,
        )

    def _unmatched(self, submitted: Rows, made: Submission) -> tuple[int, int]:
        """How many submitted rows have no label, and how many labelled rows were not submitted."""
        assert submitted.ids is not None and self._truth.ids is not None
        shared = len(shared_places(submitted.ids, self._truth.ids)[0])
        unlabelled, withheld = len(submitted) - shared, len(self._truth) - shared
        if not shared:
            ids = listed(map(quoted, values.several((made.columns or {}).get("id"))))
            raise InputError(
                f"None of the {counted(len(submitted), 'submitted id')} is among the "
                f"{len(self._truth):,} that have labels. They were read from {ids or 'the id'}; "
                "check the file and --id-col. Nothing was revealed."
            )
        if (unlabelled or withheld) and not self._asked.drop_missing:
            told = [f"{counted(unlabelled, 'submitted id')} with no label"] * bool(unlabelled)
            told += [f"{counted(withheld, 'labelled id')} never submitted"] * bool(withheld)
            raise InputError(
                f"Some ids are unmatched: {listed(told)}. Nothing was revealed. Complete the "
                "labels, or leave such rows out of every run with --drop-missing; a set is "
                "revealed only once."
            )
        if unlabelled or withheld:
            note = (
                f"Left out of every run: {counted(unlabelled, 'submitted row')} with no label, and "
                f"{counted(withheld, 'labelled row')} with no score."
            )
            self.notes += [note] * (note not in self.notes)
        return unlabelled, withheld

    def _truth_for(self, made: Submission, submitted: Rows) -> Rows:
        """With the columns that `reveal` names, and those that the submission named and lacks."""
        named, truth = made.named or {}, self._truth
        wanted = [n for n in named.get("group_col", ()) if n not in submitted.groups]
        wanted += self._asked.group_col
        lacking = [("group_col", n) for n in wanted if n not in (*truth.groups, *submitted.groups)]
        truth = replace(truth, groups={n: each for n, each in truth.groups.items() if n in wanted})
        for option, field in _FROM_EITHER_FILE.items():
            asked, own = getattr(self._asked, option), getattr(submitted, field)
            name = asked or (named.get(option, [None])[0] if own is None else None)
            if name != getattr(self._options, option):
                truth = replace(truth, **{field: None})  # type: ignore[arg-type]
            if name and own is None and getattr(truth, field) is None:
                lacking.append((option, name))
        for option, name in lacking:
            raise InputError(
                f"Neither the labels nor submission {made.id} have the column {quoted(name)} "
                f"({flag(option)}). Add it to the labels. Nothing was revealed."
            )
        return truth

    def _classes(self, made: Submission, validation: Rows | None) -> tuple[str, ...]:
        """As `record` orders them. Two keep the submission's positive class."""
        truth = self._truth
        occurring = {truth.classes[code] for code in np.flatnonzero(np.bincount(truth.labels))}
        if made.classes_known and len(made.classes) == 2 and occurring <= set(made.classes):
            return tuple(made.classes)
        if made.threshold is not None:
            if not truth.binary:
                raise InputError(
                    f"Submission {made.id} has one score a row, so two classes, but the labels are "
                    f"{listed(map(quoted, sorted(occurring)), 6)}. Nothing was revealed."
                )
            return truth.classes
        if validation and not made.threshold_from:
            occurring |= {validation.classes[code] for code in np.unique(validation.labels)}
        return tuple(dict.fromkeys([*sorted(occurring, key=natural_order), *made.classes]))

    def _labelled_before(
        self, database: Database, made: Submission, test: Predictions, run: RunRecord
    ) -> str | None:
        orders = frozenset(filter(None, map(fingerprints.of_order, (test, self._truth))))
        ours = Submitting(test, SizedSet.of(run), orders)
        with database.read() as reader:
            sets = [each for each in labelled_sets(reader) if each.entry <= made.entry]
            return first_labels(reader, ours, sets, self._compared)


def _measured(
    made: Submission,
    plan: PlanVersion,
    validation: Predictions | None,
    test: Predictions,
    notes: list[str],
) -> RunRecord:
    point = OperatingPoint(
        own_scale(made.threshold, made.lower_is_positive),
        made.threshold_source,
        made.evidence,
        made.choice,
        made.threshold_from,
        made.notes + notes,
        folds=made.folds,
    )
    splits = Splits(None if made.threshold_from else validation, test)
    evaluation = evaluate(splits, FrozenThreshold(point, validation), plan.terms)
    info = RunInfo(
        made.experiment,
        made.model,
        made.seed,
        made.params,
        made.tags,
        made.note,
        model_version=made.model_version,
        artifact=made.artifact,
        rescores=made.rescores,
    )
    return replace(run_record(info, plan, evaluation), validation=made.validation, git=made.git)


def _commit(
    writer: Writer, runs: list[RunRecord], files: dict[str, bytes]
) -> list[tuple[RunRecord, Terms, bool]]:
    experiment = Experiment(writer, runs[0].experiment)
    writer.keep(files)
    written = [
        writer.append(replace(run, id=run_id_of(run.identity, len(writer.twins(run.identity)))))
        for run in runs
    ]
    return [(run, experiment.terms_of(run), False) for run in written]


def _repeated(reader: Reader, name: str, test_set: str, digest: str) -> Outcome:
    runs, experiment = registry.revealed_runs(reader, name, test_set), Experiment(reader, name)
    done = f"The set {quoted(test_set)} was revealed on {runs[0].at[:10]} by {runs[0].by}"
    if runs[0].submitted and runs[0].submitted.truth != digest:
        raise InputError(
            f"{done}, with other labels, and a set is revealed once. If those were wrong, retract "
            "its runs and `record` them with the right ones; they are then not blind.",
            "already-revealed",
        )
    inform(f"{done}; nothing was added.")
    return Outcome([(r, experiment.terms_of(r), r.id in experiment.retractions) for r in runs], [])


def _waiting_elsewhere(reader: Reader, made: Submission) -> list[str]:
    same = [
        e for e in registry.open_submissions(reader) if e.test.fingerprint == made.test.fingerprint
    ]
    places = dict.fromkeys(f"{quoted(e.test.name)} in {quoted(e.experiment)}" for e in same)
    waiting = counted(len(same), "more submission")
    return [f"Still open, with the same ids: {waiting} on {listed(places, 4)}."] * bool(same)
