"""What `record_files` does for one label to a row, done for a multi-label plan."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from evallog.basics import progress
from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.threads import ROWS_WORTH_A_THREAD, at_once
from evallog.basics.values import Json
from evallog.datasets.label_sets import describe_labels
from evallog.datasets.labels import LabelPredictions
from evallog.entries.events import DataSet, Decision, PlanVersion, RunRecord
from evallog.errors import InputError
from evallog.evaluation import source_checks
from evallog.evaluation.label_decisions import LabelSplits, decide_labels
from evallog.evaluation.label_runs import measure_labels, refuse_label_leaks
from evallog.evaluation.requests import Files, RunInfo
from evallog.evaluation.threshold_rules import BorrowedThreshold
from evallog.inputs.formats.opening import is_engine
from evallog.inputs.multilabel.splits import read_label_splits
from evallog.inputs.purpose import Purpose
from evallog.operations.record_files import Packed, purpose_of, same_source
from evallog.operations.remembering import changed_columns, options_as_run, output_options
from evallog.store.database import Database
from evallog.store.prediction_files import pack_labels


class Loaded(NamedTuple):
    """A multi-label model's files after reading."""

    info: RunInfo
    borrowed: BorrowedThreshold | None
    # By split, the rows that were read.
    kept: dict[str, LabelPredictions]
    same_source: bool
    notes: list[str]
    columns: Json
    output_options: Json | None

    def splits(self) -> LabelSplits:
        """Return the model's rows. The validation rows are those of any source run, if kept."""
        validation = self.borrowed.label_validation if self.borrowed else None
        validation = validation or self.kept.get("validation")
        return LabelSplits(validation, self.kept.get("test"), self.same_source)


def load(
    database: Database,
    info: RunInfo,
    files: Files,
    borrowed: BorrowedThreshold | None,
    terms: Terms,
    *,
    unlabelled_test: bool = False,
) -> Loaded:
    """Read a multi-label model's prediction files, as those of any source run were read."""
    purpose = replace(_purpose(info, files, borrowed), unlabelled_test=unlabelled_test)
    options = options_as_run(files.options, borrowed.run) if borrowed else files.options
    options = options.under(terms)
    given: Mapping[str, Any] = files.by_role
    engine_notes: list[str] = []
    if any(map(is_engine, given.values())):
        from evallog.inputs.engines.reducing import within_row_limit

        given, engine_notes, _ = within_row_limit(given, options, None, terms, borrowing=False)
    read, columns, reading_notes = read_label_splits(given, options, purpose)
    notes = engine_notes + reading_notes
    kept = {split: LabelPredictions(by_label) for split, by_label in read.items()}
    if len({rows.shared.predicted is None for rows in kept.values()}) > 1:
        raise InputError(
            "One split has scores and the other only 0/1 decisions. Give both the same columns, "
            f"or name them with {option('label_score')}."
        )
    if borrowed and "test" in kept:
        notes += changed_columns(borrowed.run, columns, files.options)
    same = same_source(files.validation, files.test)
    return Loaded(info, borrowed, kept, same, notes, columns, output_options(options))


def _purpose(info: RunInfo, files: Files, borrowed: BorrowedThreshold | None) -> Purpose:
    if borrowed is None:
        return purpose_of(info, files, None)
    first, *_ = borrowed.run.parts.values()
    of_one_label = purpose_of(info, files, borrowed._replace(run=first))
    return replace(of_one_label, threshold=None, labels=tuple(borrowed.run.parts))


def decide_on_files(
    loaded: Loaded, plan: PlanVersion, splits: LabelSplits, packed: Packed
) -> tuple[Decision, list[str]]:
    """Settle each label's threshold, and return the decision with notes for the user.

    The model's validation rows are added to `packed`, the files that will be stored in the log.
    """
    info, borrowed, validation = loaded.info, loaded.borrowed, None
    if not plan.terms.multi_label:
        raise InputError("The plan changed to one label to a row meanwhile. Record the run again.")
    if borrowed:
        # The source run's folds belong to that run, so the rules see only the new rows.
        splits = LabelSplits(loaded.kept.get("validation"), splits.test)
        validation = borrowed.run.validation
        if validation and borrowed.label_validation is None:
            validation = validation.without_files()
    elif rows := loaded.kept.get("validation"):
        validation = keep(rows, None if splits.test else info.test_set, packed)
    decision, notes = decide_labels(info, plan, splits, validation, borrowed)
    how_read = replace(
        decision, columns=loaded.columns or None, output_options=loaded.output_options
    )
    return how_read, loaded.notes + notes


def run_from_files(loaded: Loaded, plan: PlanVersion) -> tuple[RunRecord, Packed]:
    """Settle each label's threshold, measure the model, and return the run and the files to store.

    Raise `Refused` if the rows show that a threshold was tuned on the test set.
    """
    packed: Packed = {}
    splits = loaded.splits()
    decision, notes = decide_on_files(loaded, plan, splits, packed)
    test = splits.test
    # Measuring is many short steps, which hold Python's lock. Hashing and packing release it.
    run, test_set = at_once(
        lambda: measure_labels(decision, plan, splits, None, notes),
        lambda: keep(test, loaded.info.test_set, packed) if test else None,
        worthwhile=test is not None and test.worth_a_thread,
        alone=True,
    )
    run = replace(run, test=test_set)
    refuse_label_leaks(run)
    if loaded.borrowed:
        source = loaded.borrowed.run
        run = source_checks.unmark_on_same_set(run, source)
        if loaded.borrowed.label_validation is None:
            source_checks.check_pruned_labels(decision, run.data, source)
            run = source_checks.check_pruned_validation(run, source)
    return run, packed


def keep(
    rows: LabelPredictions, name: str | None, packed: Packed, stored: Collection[str] = ()
) -> DataSet:
    """Pack one multi-label split for storing, and return the `DataSet` that identifies it.

    Each of its two files is added to `packed`, unless it is there already or in `stored`.
    """
    progress.report("Keeping the predictions")
    labels_file, outputs_file = pack_labels(rows, submitted=not rows.shared.labelled)
    files = {file.digest: file for file in (labels_file, outputs_file)}
    new = [digest for digest in files if digest not in packed and digest not in stored]
    data_set, encoded = at_once(
        lambda: describe_labels(rows, name, labels_file.digest, outputs_file.digest),
        lambda: {digest: files[digest].encode() for digest in new},
        worthwhile=len(rows) * len(rows.labels) >= ROWS_WORTH_A_THREAD,
    )
    packed.update(encoded)
    return data_set
