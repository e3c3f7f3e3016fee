"""The part of `relabel` that finds the live runs on a set, and measures each on the new labels."""

from dataclasses import dataclass, field, replace

import numpy as np

from evallog.basics import progress, values
from evallog.basics.messages import option
from evallog.basics.wording import counted, listed, quoted, suggestion
from evallog.datasets.policies import is_part
from evallog.datasets.predictions import Codes, Predictions, Rows
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import DataSet, PlanVersion, RunRecord, Sample
from evallog.errors import InputError
from evallog.evaluation.correcting import labels_by_id, labels_by_line, measure_again
from evallog.inputs.corrections import read_corrections
from evallog.inputs.options import FileOptions
from evallog.operations.record_files import Packed, keep
from evallog.operations.sampled_labels import without_guards
from evallog.results.shapes import UnmeasuredRun
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader


@dataclass
class Remeasured:
    """The runs of one set after they were measured on corrected labels, before they are stored."""

    # By the id of each run whose labels changed, the run that will supersede it.
    successors: dict[str, RunRecord] = field(default_factory=dict)
    # By the fingerprint that a set had, its corrected labels.
    labels: dict[str, Rows] = field(default_factory=dict)
    # The most labels that changed for any one run.
    changed: int = 0
    # The column of the user's file that the labels were read from.
    label_column: str | None = None
    unmeasured: list[UnmeasuredRun] = field(default_factory=list)
    packed: Packed = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def runs_on_set(experiment: Experiment, test_set: str) -> list[RunRecord]:
    """Return the live runs that were measured on a set or on a part of it, under any name.

    The set is given by its name, or by the start of a fingerprint that it has or had.
    """
    measured = [run for run in experiment.runs if run.tested or run.cross_validated]
    named = [run for run in measured if run.data.name == test_set]
    if not named:
        named = [run for run in measured if run.data.fingerprint.startswith(test_set)]
        if len({run.data.fingerprint for run in named}) > 1:
            named = []
    named += [experiment.latest_version(run) for run in named]
    known = {run.data.fingerprint: KnownSet.of(run) for run in named}
    load = Loader(experiment.reader)
    belongs = dict.fromkeys(known, True)

    def is_on_set(run: RunRecord) -> bool:
        fingerprint = run.data.fingerprint
        if fingerprint not in belongs:
            relations = (relate(KnownSet.of(run), whole, load.rows) for whole in known.values())
            belongs[fingerprint] = experiment.sets.of(run)[0] in known or any(
                is_part(relation) and relation.match == "same" for relation in relations
            )
        return belongs[fingerprint]

    live = [run for run in experiment.standing if run.tested or run.cross_validated]
    if runs := [run for run in live if not run.retuned_from and is_on_set(run)]:
        return runs
    raise _no_runs(experiment, test_set, live)


def _no_runs(experiment: Experiment, test_set: str, live: list[RunRecord]) -> InputError:
    if any(waiting.test.name == test_set for waiting in experiment.current_set.open_submissions):
        return InputError(
            f"The set {quoted(test_set)} has no labels to correct yet. Give them with "
            "`evallog reveal`.",
            "not-found",
        )
    names = list(dict.fromkeys(run.data.name or run.data.fingerprint for run in live))
    others = f" Its test sets are {listed(map(quoted, names))}." if names else ""
    return InputError(
        f"{quoted(experiment.name)} has no live run on a test set {quoted(test_set)}."
        f"{suggestion(test_set, names)}{others}",
        "not-found",
    )


class _BriefLoader:
    """Loads each set of kept rows in a transaction of its own, so that no writer waits long."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __call__(self, data: DataSet | None) -> Predictions | None:
        with self._database.read() as reader:
            return Loader(reader)(data)

    def rows(self, data: DataSet) -> Rows | None:
        with self._database.read() as reader:
            return Loader(reader).rows(data)


def remeasure(database: Database, runs: list[RunRecord], options: FileOptions) -> Remeasured:
    """Read the corrected labels, and measure each run whose labels they change."""
    load, result = _BriefLoader(database), Remeasured()
    with database.read() as reader:
        plans = reader.plans(runs[0].experiment)
        samples = reader.events(runs[0].experiment, Sample)
        kept = reader.kept_among({digest for run in runs for digest in run.data.kept})
    with_rows = []
    for run in runs:
        if run.data.summary:
            result.unmeasured.append(UnmeasuredRun(run=run.id, model=run.model, why="counts"))
        elif not kept.issuperset(run.data.kept):
            result.unmeasured.append(UnmeasuredRun(run=run.id, model=run.model, why="pruned"))
        else:
            with_rows.append(run)
    if not with_rows:
        raise InputError(
            "No run on this set can be measured again: each was recorded as counts, or its "
            "predictions were pruned. Nothing was changed. Use `evallog retract` on those runs, "
            "and `evallog record` them with the right labels."
        )
    corrections = _Corrections(with_rows, options, load, samples)
    for run in progress.tracked(with_rows, "Measuring again"):
        rows = load(run.data)
        if rows is None:
            result.unmeasured.append(UnmeasuredRun(run=run.id, model=run.model, why="pruned"))
            continue
        labels = corrections.labels_for(rows)
        if labels is None:
            result.unmeasured.append(UnmeasuredRun(run=run.id, model=run.model, why="no-ids"))
        elif changed := int(np.count_nonzero(labels != rows.labels)):
            _check_labels(run, rows, labels)
            rows = replace(rows, labels=labels, dropped=run.data.dropped)
            result.changed = max(result.changed, changed)
            result.labels[run.data.fingerprint] = Rows(rows.classes, labels, ids=rows.ids)
            plan = plans[run.plan_version - 1]
            result.successors[run.id] = _successor(run, plan, rows, load, result.packed)
    result.notes, result.label_column = corrections.notes, corrections.label_column
    return result


def _successor(
    run: RunRecord, plan: PlanVersion, rows: Predictions, load: _BriefLoader, packed: Packed
) -> RunRecord:
    """Pack a run's corrected rows for storing, and return the run that is measured on them."""
    corrected_set = keep(rows, run.data.name, packed, run.data.kept)
    if rows.ids is not None:
        # Kept rows are sorted by their ids, so the order that they had in a file is not known.
        sketches = {kind: text for kind, text in corrected_set.sketches.items() if kind != "order"}
        corrected_set = replace(corrected_set, sketches=sketches)
    validation = load(run.validation) if run.test else None
    return measure_again(run, plan, rows, corrected_set, validation)


def _check_labels(run: RunRecord, rows: Predictions, labels: Codes) -> None:
    """Raise an error if a run cannot be measured on the corrected labels."""
    if (labels < 0).any():
        raise InputError(
            f"The corrections have a class that run {run.id} does not have. Nothing was changed. "
            "Retract that run, correct the labels, and then record the run again."
        )
    if np.count_nonzero(np.bincount(labels, rows.mass)) < 2:
        raise InputError(
            f"With these corrections all rows of run {run.id} are of one class, so nothing could "
            "be measured. Nothing was changed. Check the labels."
        )


class _Corrections:
    """The user's file of corrected labels, checked against the rows of the runs on one set."""

    def __init__(
        self, runs: list[RunRecord], options: FileOptions, load: _BriefLoader, samples: list[Sample]
    ) -> None:
        self._samples = samples
        largest = max(runs, key=lambda run: ("id" in (run.columns or {}), run.measurement.rows))
        id_columns = values.several((largest.columns or {}).get("id"))
        sets = [load.rows(data) for data in {run.data.rows: run.data for run in runs}.values()]
        ids = [rows.ids for rows in sets if rows is not None and rows.ids is not None]
        if not ids and not options.by_line:
            raise InputError(
                "The rows of this set were recorded without ids, so corrections cannot be matched "
                "by id. Give all of the labels in their original order, and add "
                f"{option('by_line', True)}."
            )
        remembered = {
            role: name for role, name in (largest.columns or {}).items() if role in ("id", "label")
        }
        classes = list(dict.fromkeys(name for run in runs for name in run.classes))
        self._by_line = options.by_line
        self._file, self.notes = read_corrections(
            options.truth, replace(options, remembered=remembered), classes
        )
        self.label_column: str | None = self._file.columns.get("label")
        if ids:
            self._match_ids(np.concatenate(ids), id_columns, options)
        # A run that came later with the old labels must also get the earlier corrections.
        corrected = [run for run in runs if run.corrects]
        self._earlier = load.rows(max(corrected, key=_size_and_entry).data) if corrected else None

    def _match_ids(self, known: np.ndarray, columns: tuple[str, ...], options: FileOptions) -> None:
        """Spell the file's ids as the log has them, and raise an error for ids that it lacks."""
        if self._file.ids is None:
            raise InputError(
                "The rows of this set have ids, so the corrections need them too. Nothing was "
                f"changed. Add the column {listed(map(quoted, columns))} to the file."
            )

        def unknown_ids(rows: Rows) -> int:
            assert rows.ids is not None
            return int(np.count_nonzero(~np.isin(rows.ids, known)))

        if unknown_ids(self._file):
            forms = [self._file, *(former() for former in self._file.former)]
            forms.append(without_guards(self._file, self._samples))
            self._file = min(forms, key=unknown_ids)
        unknown = unknown_ids(self._file)
        if unknown == len(self._file):
            raise InputError(
                f"None of the file's {counted(unknown, 'id')} is in this set, whose ids were read "
                f"from {listed(map(quoted, columns))}. Nothing was changed. Check the file, "
                f"{option('test_set')} and {option('id_col')}."
            )
        if unknown and not options.drop_missing:
            raise InputError(
                f"The file has {counted(unknown, 'id')} that no run on this set has, and `relabel` "
                "cannot add rows. Nothing was changed. Check those ids, or ignore them with "
                f"{option('drop_missing', True)}."
            )
        if unknown:
            self.notes.append(f"Ignored {counted(unknown, 'id')} that no run on this set has.")

    def labels_for(self, rows: Rows) -> Codes | None:
        """Return the corrected labels of a run's rows, or None if its rows cannot be matched."""
        if rows.ids is not None:
            if self._earlier is not None and self._earlier.ids is not None:
                rows = replace(rows, labels=labels_by_id(rows, self._earlier))
            return labels_by_id(rows, self._file)
        if not self._by_line:
            return None
        if len(rows) != len(self._file):
            raise InputError(
                f"The file has {counted(len(self._file), 'label')} and the set has "
                f"{counted(len(rows), 'row')}, so they cannot be paired line by line. Nothing was "
                "changed. Give one label for each row that was recorded, in the same order."
            )
        labels = labels_by_line(rows, self._file)
        rare = rows.labels != np.bincount(rows.labels).argmax()
        if (labels[rare] != rows.labels[rare]).mean() > 1 / 2:
            raise InputError(
                "Paired line by line, most rows outside the largest class would get another "
                "label, so the file seems to be in another order than the recorded rows. Nothing "
                "was changed. Restore the order, or record the runs again with the right labels."
            )
        return labels


def _size_and_entry(run: RunRecord) -> tuple[float, int]:
    return run.measurement.rows, run.entry
