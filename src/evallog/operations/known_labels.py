"""Searches every experiment of a log for labels of a submission's rows."""

from collections.abc import Hashable, Iterator

from evallog.basics import progress
from evallog.basics.wording import quoted
from evallog.datasets.relation import KnownSet, scores_within
from evallog.datasets.sketches import id_sketches
from evallog.entries.events import DataSet
from evallog.evaluation.blindness import LabelledSet, Submitting, labels_held
from evallog.store import registry
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader

# The answers of `labels_held` so far, which the submissions of one reveal share.
Compared = dict[Hashable, str | None]


def labelled_sets(reader: Reader) -> list[LabelledSet]:
    """Return every set whose labels the log holds, once each, in the order in which they came."""
    firsts: dict[Hashable, LabelledSet] = {}
    for labelled in sorted(_all_sets(reader), key=lambda labelled: labelled.entry):
        tested_in = labelled.tested and labelled.tested.experiment
        firsts.setdefault((labelled.data.fingerprint, labelled.data.rows, tested_in), labelled)
    return list(firsts.values())


def _all_sets(reader: Reader) -> Iterator[LabelledSet]:
    """Yield the labelled sets of runs, submissions and observed batches. Some come repeatedly."""
    for run in registry.first_runs_on_sets(reader):
        for split, data in (("validation", run.validation), ("test", run.test)):
            if data:
                name = f" {quoted(data.name)}" if data.name else ""
                tested = KnownSet.of(run) if data is run.tested else None
                where = f"the {split} set{name} of run {run.id}"
                had_ids = "id" in (run.columns or {}) and not data.summary
                unsampled = had_ids and id_sketches(data) is None
                yield LabelledSet(run.entry, where, data, tested, unsampled)
    for submission in registry.all_submissions(reader):
        if submission.validation:
            where = f"the validation set of submission {submission.id}"
            yield LabelledSet(submission.entry, where, submission.validation)
    for observed in registry.observations(reader):
        if observed.labelled_ids:
            batch = DataSet(str(observed.batch), sketches={"ids": observed.labelled_ids})
            yield LabelledSet(observed.entry, f"a batch observed for run {observed.run_id}", batch)


def first_labels(
    reader: Reader,
    submitting: Submitting,
    sets: list[LabelledSet],
    compared: Compared | None = None,
) -> str | None:
    """Return a phrase that names where the log first held labels for a submission's rows.

    Return None if the log holds no labels for them. `compared` is a cache: pass the same dict for
    all submissions on one test set, so that no stored rows are read twice.
    """
    load = Loader(reader)
    compared = {} if compared is None else compared
    data = submitting.known.data
    for labelled in progress.tracked(sets, "Looking for these rows in the log"):
        if scores_within(data, labelled.data) or scores_within(labelled.data, data):
            # The answer rests on this submission's own scores, and needs no rows.
            return labels_held(submitting, labelled, None)
        key = data.fingerprint, submitting.orders, labelled.where
        if key not in compared:
            compared[key] = labels_held(submitting, labelled, load.rows(labelled.data))
        if compared[key]:
            return compared[key]
    return None
