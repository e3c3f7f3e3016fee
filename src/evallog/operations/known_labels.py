"""The labels that a log holds, in any experiment, and whether a submission's rows have any."""

from collections.abc import Hashable, Iterator

from evallog.basics import progress
from evallog.datasets.identity import SizedSet, shares_most
from evallog.entries.events import DataSet
from evallog.evaluation.blindness import LabelledSet, Submitting, labels_held
from evallog.store import registry
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader

Compared = dict[Hashable, str | None]


def labelled_sets(reader: Reader) -> list[LabelledSet]:
    """Each at the entry that first brought it, oldest first."""
    firsts: dict[object, LabelledSet] = {}
    for each in sorted(_all_sets(reader), key=lambda each: each.entry):
        firsts.setdefault((each.data.fingerprint, each.data.rows, bool(each.tested)), each)
    return list(firsts.values())


def _all_sets(reader: Reader) -> Iterator[LabelledSet]:
    for run in registry.first_runs_on_sets(reader):
        for split, data in (("validation", run.validation), ("test", run.test)):
            if data:
                tested = SizedSet.of(run) if data is run.tested else None
                yield LabelledSet(run.entry, f"the {split} set of run {run.id}", data, tested)
    for each in registry.all_submissions(reader):
        if each.validation:
            where = f"the validation set of submission {each.id}"
            yield LabelledSet(each.entry, where, each.validation)
    for seen in registry.observations(reader):
        if seen.labelled_ids:
            batch = DataSet(str(seen.batch), sketches={"ids": seen.labelled_ids})
            yield LabelledSet(seen.entry, f"a batch observed for run {seen.run_id}", batch)


def first_labels(
    reader: Reader, ours: Submitting, sets: list[LabelledSet], compared: Compared | None = None
) -> str | None:
    """Where the log first had labels for some of these rows. `compared` saves reading twice."""
    load, compared = Loader(reader), {} if compared is None else compared
    for each in progress.tracked(sets, "Looking for these rows in the log"):
        if shares_most(ours.sized.data, each.data, "scores"):
            return f"these rows, in {each.where}"
        key = ours.sized.data.fingerprint, ours.orders, each.where
        if key not in compared:
            compared[key] = labels_held(ours, each, load.rows(each.data))
        if compared[key]:
            return compared[key]
    return None
