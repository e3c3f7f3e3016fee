"""The part of `record` and `submit` that needs Arrow: reading predictions, and packing them."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from evallog.basics import progress
from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.threads import ROWS_WORTH_A_THREAD, at_once
from evallog.basics.values import Json
from evallog.datasets import fingerprints
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet, Decision, Overlap, PlanVersion, RunRecord
from evallog.errors import InputError
from evallog.evaluation import refusals, source_checks
from evallog.evaluation.counted_overlap import counted_overlap
from evallog.evaluation.deciding import decide
from evallog.evaluation.evaluate import measure, refuse_leaks, too_coarse_note
from evallog.evaluation.overlap import describe_overlap, is_refused
from evallog.evaluation.requests import Files, RunInfo
from evallog.evaluation.threshold_rules import BorrowedThreshold, Splits, rule_for
from evallog.inputs.formats.opening import is_engine, is_path
from evallog.inputs.purpose import Purpose, takes_difference
from evallog.inputs.splits import read_splits
from evallog.operations.remembering import changed_columns, options_as_run, output_options
from evallog.store.database import Database, NoLogYet
from evallog.store.prediction_files import Loader as Loader
from evallog.store.prediction_files import pack

if TYPE_CHECKING:
    from evallog.inputs.engines.evidence import EngineEvidence

# Predictions that are ready to be stored, as Parquet files by digest.
Packed = dict[str, bytes]


class Loaded(NamedTuple):
    """A model's files after reading. A run can be computed from them again if the plan changes."""

    info: RunInfo
    borrowed: BorrowedThreshold | None
    # By split, the rows with their ids spelled alike, so that the splits can be compared.
    compared: dict[str, Predictions]
    # By split, the rows with their ids spelled as the log already has them, to be stored.
    kept: dict[str, Predictions]
    same_source: bool
    notes: list[str]
    output_options: Json | None
    # Set where a table was too large to fetch, so that an engine counted its rows instead.
    counted: "EngineEvidence | None"
    # The rows that such a table's splits share, which its rounded counts no longer show.
    counted_overlap: Overlap | None

    def splits(self) -> Splits:
        """Return a model's validation rows and test rows.

        If the threshold is taken from an earlier run whose validation rows are stored, those
        validation rows are returned.
        """
        validation = self.borrowed.validation if self.borrowed else None
        validation = validation or self.compared.get("validation")
        return Splits(validation, self.compared.get("test"), self.same_source)


def load(
    database: Database,
    info: RunInfo,
    files: Files,
    borrowed: BorrowedThreshold | None,
    terms: Terms,
    *,
    unlabelled_test: bool = False,
) -> Loaded:
    """Read a model's prediction files.

    If the threshold is taken from an earlier run, the files are read with the columns and options
    that were used for that run's files.
    """
    purpose = replace(purpose_of(info, files, borrowed), unlabelled_test=unlabelled_test)
    given: Mapping[str, Any] = files.by_role
    options = options_as_run(files.options, borrowed.run) if borrowed else files.options
    options = options.under(terms)
    notes, counted, about_outputs = list[str](), None, output_options(options)
    if any(map(is_engine, given.values())):
        from evallog.inputs.engines.reducing import within_row_limit

        given, notes, counted = within_row_limit(
            given, options, purpose.threshold, terms, borrowing=borrowed is not None
        )
    as_read, reading_notes = read_splits(given, options, purpose)
    if len({rows.predicted is None for rows in as_read.values()}) > 1:
        raise InputError(
            "One split has scores and the other only predicted classes. Give both the same "
            f"columns, or name them with {option('score_col')} or {option('prediction_col')}."
        )
    notes += reading_notes
    overlap, validation = None, borrowed.validation if borrowed else as_read.get("validation")
    if counted and validation and "test" in as_read:
        overlap, overlap_notes = counted_overlap(
            counted, validation, as_read["test"], borrowed=borrowed is not None
        )
        notes += overlap_notes
        if overlap and is_refused(overlap):
            raise refusals.splits_overlap(describe_overlap(overlap))
    if borrowed and "test" in as_read:
        columns = counted.columns if counted else as_read["test"].columns
        notes += changed_columns(borrowed.run, columns, files.options)
    on_record = cache(lambda: _sets_on_record(database))
    kept = {
        split: fingerprints.as_on_record(rows, info.test_set, on_record) if rows.labelled else rows
        for split, rows in as_read.items()
    }
    # A source run's validation rows come from the log, so they have the log's spelling of ids.
    compared = kept if borrowed else as_read
    same = same_source(files.validation, files.test)
    return Loaded(info, borrowed, compared, kept, same, notes, about_outputs, counted, overlap)


def decide_on_files(
    loaded: Loaded, plan: PlanVersion, splits: Splits, packed: Packed
) -> tuple[Decision, list[str]]:
    """Settle a model's threshold from its loaded files, and return the decision with notes for
    users.

    The model's validation rows are added to `packed`, the files that will be stored in the log.
    """
    if plan.terms.multi_label:
        raise InputError(
            "The plan changed to several labels to a row meanwhile. Record the run again."
        )
    info, borrowed = loaded.info, loaded.borrowed
    if borrowed:
        # The source run's folds belong to that run, so the rule sees only the new rows.
        splits = Splits(loaded.compared.get("validation"), splits.test)
        validation = borrowed.run.validation
        if validation and validation.scores and borrowed.validation is None:
            validation = validation.without_files()
    elif rows := loaded.kept.get("validation"):
        validation = keep(rows, None if splits.test else info.test_set, packed)
        validation = _with_counted_scores(validation, "validation", loaded)
    else:
        validation = None
    decision, notes = decide(info, plan, splits, borrowed or rule_for(info, splits), validation)
    columns = loaded.counted.columns if loaded.counted else decision.columns
    decision = replace(decision, columns=columns, output_options=loaded.output_options)
    return decision, loaded.notes + notes


def run_from_files(loaded: Loaded, plan: PlanVersion) -> tuple[RunRecord, Packed]:
    """Settle a model's threshold, measure the model, and return the run and the files to store.

    Raise `Refused` if the rows show that the threshold was tuned on the test set.
    """
    packed: Packed = {}
    packed_test: Packed = {}
    splits, test = loaded.splits(), loaded.kept.get("test")

    def keep_test() -> DataSet | None:
        if test is None:
            return None
        return _with_counted_scores(keep(test, loaded.info.test_set, packed_test), "test", loaded)

    decided, test_set = at_once(
        lambda: decide_on_files(loaded, plan, splits, packed),
        keep_test,
        worthwhile=len(test or ()) >= ROWS_WORTH_A_THREAD,
    )
    decision, notes = decided
    packed |= packed_test
    run = measure(decision, plan, splits, test_set, notes)
    refuse_leaks(run)
    if loaded.counted:
        # Rounded counts always look too coarse. `load` judged that by the ids and exact scores.
        notes = [note for note in run.notes if note != too_coarse_note() or note in loaded.notes]
        overlap = loaded.counted_overlap or run.overlap
        run = replace(run, notes=list(dict.fromkeys(notes)), overlap=overlap)
    if loaded.borrowed:
        source = loaded.borrowed.run
        run = source_checks.unmark_on_same_set(run, source)
        if loaded.borrowed.validation is None:
            run = source_checks.check_pruned_validation(run, source)
    return run, packed


def _with_counted_scores(data_set: DataSet, split: str, loaded: Loaded) -> DataSet:
    """Return a data set's description with the digest of its exact scores, if they were rounded.

    Scores are rounded where a query engine counts the rows. Any other description is returned
    unchanged.
    """
    if loaded.counted and split in loaded.counted.digests:
        return replace(data_set, scores=loaded.counted.digests[split])
    return data_set


def purpose_of(info: RunInfo, files: Files, borrowed: BorrowedThreshold | None) -> Purpose:
    """Return how a model's rows will be used, such as whether a threshold will be chosen on them.

    The reader of the files uses this to decide how to interpret an ambiguous table.
    """
    if borrowed:
        source = borrowed.run
        knows_positive = source.binary and source.basis not in ("counts", "rates")
        return Purpose(
            source.threshold is not None,
            positive=source.classes[1] if knows_positive else None,
            lower_is_positive=source.lower_is_positive,
            threshold=source.threshold,
            by_difference=None if source.threshold is None else takes_difference(source.columns),
        )
    choosing = files.by_role.keys() != {"test"} and info.source in (None, "validation")
    stated = info.threshold is not None
    return Purpose(
        choosing or stated,
        choosing and not stated,
        threshold=info.threshold,
        unsourced=info.source is None,
    )


def _sets_on_record(database: Database) -> list[DataSet]:
    with suppress(NoLogYet), database.read() as reader:
        return reader.data_sets()
    return []


def same_source(validation: Any, test: Any) -> bool:
    """Return whether the user gave one and the same file or object as validation and as test."""
    if is_path(validation) and is_path(test):
        paths = [os.path.expanduser(path) for path in (validation, test)]
        return all(map(os.path.isfile, paths)) and os.path.samefile(*paths)
    if isinstance(validation, tuple) and isinstance(test, tuple):
        return all(first is second for first, second in zip(validation, test, strict=False))
    # Where one table holds both splits, both arguments are None.
    return validation is not None and validation is test


def keep(
    rows: Predictions, name: str | None, packed: Packed, stored: Collection[str] = ()
) -> DataSet:
    """Pack one split's predictions for storing, and return the `DataSet` that identifies them.

    This makes one file of labels and ids and one of the model's outputs. Each is added to `packed`,
    unless it is there already or `stored` has its digest.
    """
    progress.report("Keeping the predictions")
    labels_file, outputs_file = pack(rows, submitted=not rows.labelled)
    for file in (labels_file, outputs_file):
        if file.digest not in packed and file.digest not in stored:
            packed[file.digest] = file.encode()
    return fingerprints.describe(rows, name, labels_file.digest, outputs_file.digest)
