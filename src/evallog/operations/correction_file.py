"""Reads the file of corrected labels that `relabel` is given, and matches it to kept rows."""

from dataclasses import replace

import numpy as np

from evallog.basics import values
from evallog.basics.label_notes import labels_text
from evallog.basics.messages import option
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.joins import shared_places
from evallog.datasets.label_sets import any_label
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Codes, Predictions, Rows
from evallog.entries.events import DataSet, RunRecord, Sample
from evallog.errors import InputError
from evallog.evaluation.correcting import labels_by_id, labels_by_line
from evallog.inputs.corrections import read_corrections
from evallog.inputs.multilabel.truth import read_label_truth
from evallog.inputs.options import FileOptions
from evallog.operations.sampled_labels import without_guards
from evallog.store.database import Database
from evallog.store.label_scores import two_class_runs
from evallog.store.prediction_files import Loader


class BriefLoader:
    """Loads each set of kept rows in a transaction of its own, so that no writer waits long."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __call__(self, data: DataSet | None) -> Predictions | None:
        with self._database.read() as reader:
            return Loader(reader)(data)

    def labels(self, data: DataSet | None) -> LabelPredictions | None:
        with self._database.read() as reader:
            return Loader(reader).labels(data)

    def rows(self, data: DataSet) -> Rows | None:
        with self._database.read() as reader:
            return Loader(reader).rows(data)


class Corrections:
    """The user's file of corrected labels, checked against the rows of the runs on one set."""

    def __init__(
        self, runs: list[RunRecord], options: FileOptions, load: BriefLoader, samples: list[Sample]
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
        self._by_line = options.by_line
        self._file, self.notes = self._read(runs, replace(options, remembered=remembered))
        self.label_column: str | None = self._file.columns.get("label")
        if ids:
            self._match_ids(np.concatenate(ids), id_columns, options)
        # A run that came later with the old labels must also get the earlier corrections.
        corrected = [run for run in runs if run.corrects]
        latest = max(corrected, key=_size_and_entry, default=None)
        self._earlier = {
            part.label: load.rows(part.data)
            for part in (two_class_runs([latest]) if latest else ())
        }

    def _read(self, runs: list[RunRecord], options: FileOptions) -> tuple[Predictions, list[str]]:
        classes = list(dict.fromkeys(name for run in runs for name in run.classes))
        return read_corrections(options.truth, options, classes)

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
            return labels_by_id(self._as_corrected_before(rows, None), self._file)
        if not self._by_line:
            return None
        self._check_length(rows)
        labels = labels_by_line(rows, self._file)
        _check_order(rows.labels, labels)
        return labels

    def _as_corrected_before(self, rows: Rows, label: str | None) -> Rows:
        earlier = self._earlier.get(label)
        if earlier is None or earlier.ids is None:
            return rows
        # The labels of one label are coded alike in every run, whatever their classes are called.
        earlier = earlier if label is None else replace(earlier, classes=rows.classes)
        return replace(rows, labels=labels_by_id(rows, earlier))

    def _check_length(self, rows: Rows) -> None:
        if len(rows) != len(self._file):
            raise InputError(
                f"The file has {counted(len(self._file), 'label')} and the set has "
                f"{counted(len(rows), 'row')}, so they cannot be paired line by line. Nothing was "
                "changed. Give one label for each row that was recorded, in the same order."
            )


class LabelCorrections(Corrections):
    """Corrections for multi-label runs. An empty cell, or a lacking column, changes nothing."""

    def _read(self, runs: list[RunRecord], options: FileOptions) -> tuple[Predictions, list[str]]:
        labels = sorted({label for run in runs for label in run.parts})
        self._labels, notes = read_label_truth(options, labels, runs[0].classes[1], in_part=True)
        self._drop_missing = options.drop_missing
        return any_label(self._labels), notes

    def applied_to(self, kept: LabelPredictions) -> LabelPredictions | None:
        """Return a run's rows with the corrected labels, or None if they cannot be matched."""
        if kept.shared.ids is not None:
            assert self._file.ids is not None
            in_rows, in_file = shared_places(kept.shared.ids, self._file.ids)
        elif self._by_line:
            self._check_length(kept.shared)
            in_rows, lines = np.arange(len(kept)), self._file.positions
            in_file = in_rows if lines is None else np.argsort(lines)
        else:
            return None
        corrected, added = {}, []
        for label, own in kept.by_label.items():
            labels = self._as_corrected_before(own, label).labels.copy()
            if (given := self._labels.by_label.get(label)) and given.labelled:
                filled = np.full(len(in_file), True)
                if given.has_label is not None:
                    filled = given.has_label[in_file]
                labels[in_rows[filled]] = given.labels[in_file[filled]]
                if own.has_label is not None and not own.has_label[in_rows[filled]].all():
                    added.append(label)
            if own.has_label is not None:
                labels[~own.has_label] = 0
            corrected[label] = replace(own, labels=labels)
        if added:
            self._reject_added(added)
        rows = LabelPredictions(corrected)
        if kept.shared.ids is None:
            _check_order(kept.pooled().labels, rows.pooled().labels)
        return rows

    def _reject_added(self, labels: list[str]) -> None:
        """Raise an error for cells that the set did not assess, unless they may be ignored."""
        cells = f"cells of {labels_text(labels)} that were not assessed when the set was recorded"
        if not self._drop_missing:
            raise InputError(
                f"The file fills in {cells}, and `relabel` cannot add rows to a label. Nothing was "
                f"changed. Ignore those cells with {option('drop_missing', True)}, or record the "
                "runs again with the fuller labels."
            )
        if (note := f"Ignored the {cells}.") not in self.notes:
            self.notes.append(note)


def _check_order(old: Codes, new: Codes) -> None:
    """Raise an error if labels that were paired by line seem to be in another order."""
    rare = old != np.bincount(old).argmax()
    if (new[rare] != old[rare]).mean() > 1 / 2:
        raise InputError(
            "Paired line by line, most rows outside the largest class would get another "
            "label, so the file seems to be in another order than the recorded rows. Nothing "
            "was changed. Restore the order, or record the runs again with the right labels."
        )


def _size_and_entry(run: RunRecord) -> tuple[float, int]:
    return run.measurement.rows, run.entry
