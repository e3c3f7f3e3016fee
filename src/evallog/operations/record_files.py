"""The part of `record` that needs Arrow: reading predictions, and packing them to be kept."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from evallog.basics import progress
from evallog.datasets import fingerprints
from evallog.datasets.identity import same_rows, shares_most
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet, Overlap, PlanVersion, RunRecord
from evallog.errors import InputError
from evallog.evaluation import refusals
from evallog.evaluation.evaluate import TOO_COARSE, evaluate
from evallog.evaluation.overlap import describe_overlap, is_refused
from evallog.evaluation.requests import Files, RunInfo
from evallog.evaluation.runs import Draft, run_record
from evallog.evaluation.threshold_rules import BorrowedThreshold, Splits, rule_for
from evallog.inputs.columns.outputs import Purpose, takes_difference
from evallog.inputs.formats.opening import is_engine, is_path
from evallog.inputs.splits import read_splits
from evallog.store.database import Database, NoLogYet
from evallog.store.prediction_files import Loader as Loader
from evallog.store.prediction_files import pack

if TYPE_CHECKING:
    from evallog.inputs.engines.reducing import Counted


class Loaded(NamedTuple):
    """A run's files, read once."""

    # Ids are compared in one spelling: as they were read, or as the lender's are on record.
    compared: dict[str, Predictions]
    kept: dict[str, Predictions]
    same_source: bool
    notes: list[str]
    counted: "Counted | None"

    def splits(self) -> Splits:
        return Splits(self.compared.get("validation"), self.compared.get("test"), self.same_source)


def load(
    database: Database,
    info: RunInfo,
    files: Files,
    borrowed: BorrowedThreshold | None,
    *,
    unlabelled_test: bool = False,
) -> Loaded:
    purpose = replace(_purpose(info, files, borrowed), unlabelled_test=unlabelled_test)
    given: Mapping[str, Any] = files.by_role
    options, notes, counted = files.options, list[str](), None
    if any(map(is_engine, given.values())):
        from evallog.inputs.engines.reducing import bring

        given, options, notes, counted = bring(
            given, options, purpose.threshold, borrowing=borrowed is not None
        )
    if counted and counted.overlap and is_refused(counted.overlap):
        raise refusals.splits_overlap(describe_overlap(counted.overlap))
    as_read, more = read_splits(given, options, purpose)
    if len({each.predicted is None for each in as_read.values()}) > 1:
        raise InputError(
            "One split has scores and the other only predicted classes. Give both the same "
            "columns, or name them with --score-col or --prediction-col."
        )
    on_record = cache(lambda: _sets_on_record(database))
    kept = {
        split: fingerprints.as_on_record(rows, info.test_set, on_record) if rows.labelled else rows
        for split, rows in as_read.items()
    }
    same = _same_source(files.validation, files.test)
    return Loaded(kept if borrowed else as_read, kept, same, notes + more, counted)


def read(
    database: Database, info: RunInfo, files: Files, borrowed: BorrowedThreshold | None
) -> Callable[[PlanVersion], Draft]:
    """Reads the files once. The run can then be worked out again, if the plan moves meanwhile."""
    loaded = load(database, info, files, borrowed)

    def draft(plan: PlanVersion) -> Draft:
        splits = loaded.splits()
        evaluation = evaluate(splits, borrowed or rule_for(info, splits), plan.terms)
        columns = splits.measured.columns or None
        del splits
        run = run_record(info, plan, replace(evaluation, notes=loaded.notes + evaluation.notes))
        packed: dict[str, bytes] = {}
        names = {str(run.split): info.test_set}
        sets = {s: keep(rows, names.get(s), packed) for s, rows in loaded.kept.items()}
        run = replace(run, validation=sets.get("validation"), test=sets.get("test"))
        run = replace(run, columns=columns)
        run = _as_counted(run, loaded.counted) if loaded.counted else run
        return Draft(
            _with_lent_set(run, borrowed) if borrowed else run, packed, evaluation.point.doubt
        )

    return draft


def _as_counted(run: RunRecord, counted: "Counted") -> RunRecord:
    sets = {s: replace(getattr(run, s), scores=digest) for s, digest in counted.digests.items()}
    # The engine's own notes say what the ids showed.
    notes = [each for each in run.notes if each != TOO_COARSE]
    overlap = counted.overlap or run.overlap
    return replace(run, **sets, notes=notes, overlap=overlap, columns=counted.columns)


def _purpose(info: RunInfo, files: Files, borrowed: BorrowedThreshold | None) -> Purpose:
    if borrowed:
        lender = borrowed.run
        named = lender.binary and lender.basis not in ("counts", "rates")
        return Purpose(
            lender.threshold is not None,
            positive=lender.classes[1] if named else None,
            lower_is_positive=lender.lower_is_positive,
            threshold=lender.threshold,
            by_difference=None if lender.threshold is None else takes_difference(lender.columns),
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


def _same_source(validation: Any, test: Any) -> bool:
    if is_path(validation) and is_path(test):
        paths = [os.path.expanduser(each) for each in (validation, test)]
        return all(map(os.path.isfile, paths)) and os.path.samefile(*paths)
    if isinstance(validation, tuple) and isinstance(test, tuple):
        return all(ours is theirs for ours, theirs in zip(validation, test, strict=False))
    # Where one table holds both splits, neither is given.
    return validation is not None and validation is test


def keep(
    rows: Predictions, name: str | None, packed: dict[str, bytes], stored: Collection[str] = ()
) -> DataSet:
    """Adds the files to `packed`, unless they are there or among those already `stored`."""
    progress.report("Keeping the predictions")
    shared, own = pack(rows, submitted=not rows.labelled)
    new = [each for each in (shared, own) if each.digest not in (*packed, *stored)]
    packed |= {each.digest: each.encode() for each in new}
    return fingerprints.describe(rows, name, shared.digest, own.digest)


def _with_lent_set(run: RunRecord, borrowed: BorrowedThreshold) -> RunRecord:
    lender, lent = borrowed.run, borrowed.run.validation
    if run.data.fingerprint == lender.data.fingerprint and not lender.rescores:
        # On the holder's own test set it is another run of the same candidate.
        run = replace(run, rescores=None)
    if lent is None or lent.scores is None or borrowed.validation is not None:
        return replace(run, validation=lent)
    if same_rows(run.data, lent):
        same_scores = run.data.scores == lent.scores or shares_most(run.data, lent, "scores")
        if same_scores or "ids" not in lent.sketches:
            raise refusals.splits_overlap(
                f"Most test rows are among the validation rows of run {lender.id}."
            )
        # Only the pruned scores could have told whether these ids are the same cases.
        run = replace(run, overlap=Overlap("labels", int(run.measurement.rows), 1.0))
    note = (
        f"The validation rows of run {lender.id} were pruned, so only a large overlap with test "
        "could have been seen."
    )
    return replace(run, validation=replace(lent, rows=None, outputs=None), notes=[*run.notes, note])
