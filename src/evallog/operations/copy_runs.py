"""`copy`: records another log's runs again in this log, from their kept predictions.

No figure of the other log is trusted. Each threshold is chosen again under this log's plan, and
each run passes the same checks as in `record`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from evallog.basics import progress, values
from evallog.basics.messages import option
from evallog.basics.shell import shell_command
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.looks import Looks, candidate_behind, looks_among
from evallog.datasets.label_sets import with_order_of
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet
from evallog.entries.events import DataSet, PlanVersion, Refusal, RunRecord
from evallog.errors import InputError, Refused
from evallog.evaluation.label_runs import with_parts
from evallog.evaluation.planning import PlanRequest, describe_changes
from evallog.evaluation.requests import COUNTS, Rates, ReportedCounts, RunInfo
from evallog.evaluation.runs import reported_run
from evallog.operations import record, record_labels
from evallog.operations.artifact import artifact_of
from evallog.operations.record_files import Loaded, run_from_files
from evallog.results.shapes import NotCopied, Origin
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.oversight import Oversight
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader
from evallog.store.touches import Touch
from evallog.store.writer import Writer
from evallog.transfer.other_log import other_log

# The `key` of a copied run's origin, which tells it from a run that an importer brought in.
_COPIED = "copy"


class CopiedRun(NamedTuple):
    """The copy, in this log, of a run from another log, and whether it was added just now."""

    run: RunRecord
    terms: Terms
    retracted: bool
    # False if the run was on record before this call.
    added: bool


class CopyOutcome(NamedTuple):
    """What became of each run that `copy` was asked to bring in."""

    source: str
    runs: list[CopiedRun]
    refused: list[NotCopied]
    notes: list[str]


@dataclass(frozen=True)
class _Original:
    """A run of the other log, with everything that is needed to record it again."""

    run: RunRecord
    terms: Terms
    info: RunInfo
    # The kept rows by split. A split is missing if the run has none, or if they were pruned.
    rows: dict[str, Predictions]
    # What stands for `rows` where the run has several labels to a row.
    label_rows: dict[str, LabelPredictions]
    notes: list[str]


def copy(
    database: Database, experiment: str, source: values.PathLike, references: Sequence[str]
) -> CopyOutcome:
    """Copy the named runs of another log, or all live runs of its experiment, oldest first.

    Each run is written in a transaction of its own, so a refused run holds up no other.
    """
    asked = PlanRequest.of(experiment, {}, None)
    plan, _, _ = record.look_up(database, RunInfo(asked.experiment, "model"), asked)
    with database.read() as reader:
        copies = _copies_on_record(Experiment(reader, asked.experiment))
    with other_log(source, database) as other:
        outcome = CopyOutcome(other.name, [], [], [])
        with other.database.read() as reader:
            wanted = _wanted_runs(reader, other.name, asked.experiment, references)
            left_behind = _looks_left_behind(reader, wanted, copies)
        for run in progress.tracked(wanted, "Copying"):
            # A run whose labels were corrected may have been copied under an earlier id.
            if known := next((copies[id_] for id_ in reversed(run.ids) if id_ in copies), None):
                outcome.runs.append(known)
                outcome.notes.extend(_correction_left_behind(known, run, other.name))
                continue
            with other.database.read() as reader:
                original = _read_original(reader, run, asked.experiment, other.name)
            original.notes.extend(left_behind.get(run.id, ()))
            try:
                outcome.runs.append(_record_again(database, asked, plan, original))
            except (Refused, InputError) as error:
                if isinstance(error, Refused):
                    _keep_refusal_once(database, error, original)
                outcome.refused.append(
                    NotCopied(run=run.id, model=run.model, code=error.code, message=error.message)
                )
    notes = (note for copied in outcome.runs if copied.added for note in copied.run.notes)
    # Two runs that differed only by their thresholds are one run under this log's plan.
    distinct: dict[str, CopiedRun] = {}
    for copied in outcome.runs:
        distinct.setdefault(copied.run.id, copied)
    return outcome._replace(
        runs=list(distinct.values()), notes=list(dict.fromkeys([*notes, *outcome.notes]))
    )


def _copies_on_record(experiment: Experiment) -> dict[str, CopiedRun]:
    """Return the runs that were copied into an experiment earlier, keyed by their original ids."""
    # Runs come oldest first, so a copy that was measured again on corrected labels comes last.
    return {
        str(run.origin["id"]): CopiedRun(
            run, experiment.terms_of(run), run.id in experiment.retractions, added=False
        )
        for run in experiment.runs
        if run.origin and run.origin.get("key") == _COPIED
    }


def _correction_left_behind(copied: CopiedRun, original: RunRecord, log_name: str) -> list[str]:
    """Return a note if the other log has corrected the labels of a run since it was copied."""
    here = copied.run
    unchanged_there = here.origin is not None and here.origin["id"] == original.id
    if unchanged_there or copied.retracted or here.data.fingerprint == original.data.fingerprint:
        return []
    test_set = here.data.name or here.data.fingerprint
    flags = ["--test-set", test_set, "--truth", "FILE", "--reason", "WHY"]
    return [
        f"The labels of the set {quoted(test_set)} were corrected in {log_name} after its runs "
        "were copied. `copy` changes no labels here. To correct them in this log too:\n"
        f"  {shell_command('relabel', [here.experiment], *flags)}"
    ]


def _wanted_runs(
    reader: Reader, log_name: str, target: str, references: Sequence[str]
) -> list[RunRecord]:
    """Return the other log's runs that the user named, or else those of the matching experiment."""
    if references:
        named = {run.id: run for run in map(reader.find_run, references)}
        for run in named.values():
            if run not in Experiment(reader, run.experiment).standing:
                raise InputError(
                    f"Run {run.id} was withdrawn or superseded in {log_name}, so it is not copied. "
                    f"Leave it out of {option('run')}."
                )
        return sorted(named.values(), key=lambda run: run.entry)
    names = reader.experiments()
    if target not in names and len(names) != 1:
        raise InputError(
            f"{log_name} has no experiment {quoted(target)}. It has "
            f"{listed(map(quoted, names)) or 'none'}. Name the runs to copy with {option('run')}.",
            "not-found",
        )
    return Experiment(reader, target if target in names else names[0]).standing


def _looks_left_behind(
    reader: Reader, wanted: Sequence[RunRecord], copies: dict[str, CopiedRun]
) -> dict[str, list[str]]:
    """Return notes on copied runs that had more rivals on their test set than are being copied.

    The rivals are the other candidate models that were tried on the set in the original log.
    Without a note, the best of fifty candidates would pass for the only one that was tried.
    """
    ledger, notes = Looks(reader), {}
    earlier = filter(None, map(reader.run, copies))
    coming = {candidate_behind(Touch.of(run)) for run in (*wanted, *earlier)}
    by_set: dict[str, int] = {}
    for run in wanted:
        if not run.tested:
            continue
        if (key := run.data.fingerprint) not in by_set:
            looks = looks_among(ledger.touches(KnownSet.of(run)))
            by_set[key] = sum(candidate_behind(look) not in coming for look in looks)
        if by_set[key]:
            notes[run.id] = [
                f"In the log that this run was copied from, its test set had "
                f"{counted(by_set[key], 'more look')} by candidates that were not copied. If the "
                "run was picked among them, its scores are too high."
            ]
    return notes


def _read_original(reader: Reader, run: RunRecord, target: str, log_name: str) -> _Original:
    """Load a run's stored predictions from the log being copied from, with the run's description.

    The description has the form that `record` takes, so that the run can be recorded again.
    """
    load, rows, label_rows = Loader(reader), {}, {}
    for split, data in (("validation", run.validation), ("test", run.test)):
        if data and (labels := load.labels(data)):
            label_rows[split] = labels.with_fields(
                lower_is_positive=run.lower_is_positive, dropped=data.dropped
            )
        elif data and not run.multi_label and (kept := load(data)):
            rows[split] = replace(
                kept,
                lower_is_positive=run.lower_is_positive,
                columns=run.columns or {},
                dropped=data.dropped,
                cut_given=kept.argmax and run.evidence == "declared",
            )
    # The other log's clock is only its owner's word, and a future date would outrank later runs.
    made_at = min(run.made_at or run.at, values.timestamp(datetime.now(UTC)))
    experiment = Experiment(reader, run.experiment)
    # A copy of a copy still names whoever first made the run, who must not approve it.
    maker = run.origin["by"] if run.origin else None
    maker = maker or min(Oversight(experiment).authors_of(run))
    # A rescoring need not repeat the params and the seed of the run that it measures again.
    promoted = (reader.run(run.rescores) if run.rescores else None) or run
    origin: Origin = {"source": log_name, "id": run.id, "at": made_at, "by": maker, "key": _COPIED}
    # Only one threshold can be stated for all labels. Where they differ, evallog chose them.
    threshold, *others = set(run.decision.thresholds.values())
    stated = run.evidence == "declared" and not others
    info = RunInfo(
        target,
        run.model,
        seed=promoted.seed if run.seed is None else run.seed,
        params=promoted.params | run.params,
        tags=run.tags,
        note=run.note,
        split=run.split,
        test_set=run.data.name,
        threshold=threshold if stated else None,
        source=run.threshold_source if stated else None,
        origin=origin,
        model_version=run.model_version,
        artifact=artifact_of(reader, run),
    )
    return _Original(run, experiment.terms_of(run), info, rows, label_rows, _notes_on_labels(run))


def _notes_on_labels(run: RunRecord) -> list[str]:
    """Return what only the other log knows of a run's labels: any sampling and any correction."""
    notes = []
    if run.submitted and (sample := run.submitted.sample):
        notes.append(
            f"In the log that this run was copied from, {run.measurement.rows:,.0f} of its "
            f"{sample['rows']:,.0f} test rows were sampled and labelled. Its figures are estimates "
            "for all of those rows."
        )
    if run.corrects:
        notes.append(
            "In the log that this run was copied from, its labels were corrected after its results "
            "were seen. The copy has the corrected labels, and that log says who changed them."
        )
    return notes


def _record_again(
    database: Database, asked: PlanRequest, plan: PlanVersion, original: _Original
) -> CopiedRun:
    """Measure a run of the other log under this log's plan, and append it unless it is refused."""

    def commit(writer: Writer, plans: list[PlanVersion], draft: record.RunDraft) -> CopiedRun:
        head = writer.head()
        run, terms = record.commit_run(writer, original.info, plans, draft, original.run.git)
        return CopiedRun(run, terms, False, added=head is None or run.entry > head.number)

    return record.under_latest_plan(
        database, asked, plan, lambda latest: _draft(original, latest), commit
    )


def _draft(original: _Original, plan: PlanVersion) -> record.RunDraft:
    """Work out a copied run under a plan, from its predictions or from its counts or rates."""
    old, info, notes = original.run, original.info, list(original.notes)
    if old.multi_label != plan.terms.multi_label:
        raise InputError(
            f"This run has {'several labels' if old.multi_label else 'one label'} to a row, so "
            f"copy it to an experiment whose plan {'has' if old.multi_label else 'lacks'} "
            f"{option('multi_label', True)}."
        )
    if changes := plan.terms.goals_moved_from(original.terms):
        notes.append(
            "This run was first measured in another log, under other plan terms "
            f"({describe_changes(changes)}). Its results were seen there."
        )
    if old.basis in ("counts", "rates"):
        numbers = (
            Rates.of(old.reported)
            if old.reported
            else ReportedCounts.of({name: (old.confusion or {})[name] for name in COUNTS})
        )
        return record.RunDraft(replace(reported_run(info, plan, numbers), notes=notes), {})
    _require_rows(original)
    if old.multi_label:
        run, files = record_labels.run_from_files(
            record_labels.Loaded(
                info, None, original.label_rows, False, notes, old.columns or {}, old.output_options
            ),
            plan,
        )
        parts = {label: _doubted_as(part, old.parts[label]) for label, part in run.parts.items()}
        run = with_parts(run, parts)
    else:
        loaded = Loaded(
            info, None, original.rows, original.rows, False, notes, old.output_options, None, None
        )
        run, files = run_from_files(loaded, plan)
    run = _doubted_as(run, old)
    run = run.with_decision(validation=_as_first_read(run.validation, old.validation))
    run = replace(run, test=_as_first_read(run.test, old.test), origin=info.origin)
    return record.RunDraft(run, files)


def _doubted_as(run: RunRecord, old: RunRecord) -> RunRecord:
    """Return a copied run with the doubts of its original, which kept rows may not show."""
    if old.evidence == "declared":
        run = run.with_decision(evidence="declared", doubt=old.doubt)
    return replace(run, overlap=run.overlap or old.overlap, dependence=old.dependence)


def _require_rows(original: _Original) -> None:
    """Raise an error if a run cannot be measured again because the other log pruned its rows."""
    old = original.run
    needed = {old.split}
    if original.info.source is None and old.basis == "scores":
        needed.add("validation")
    if missing := sorted(needed - original.rows.keys() - original.label_rows.keys()):
        raise InputError(
            f"The other log no longer keeps this run's {listed(missing)} predictions, so the run "
            "cannot be measured again. Give its files to `evallog record` instead.",
            "predictions-pruned",
        )


def _as_first_read(new: DataSet | None, old: DataSet | None) -> DataSet | None:
    """Carry two digests of a copied run's data over from the original log, without recomputing.

    They are the digest of the labels' order in the user's file, and the digest of the exact scores.
    Stored rows cannot give them: those rows are sorted by id, and their scores are rounded if a
    query engine counted them.
    """
    if new is None or old is None:
        return new
    return replace(with_order_of(new, old), scores=old.scores if new.summary else new.scores)


def _keep_refusal_once(database: Database, refusal: Refused, original: _Original) -> None:
    """Put the refusal of a copied run on record, unless an earlier call has done so."""
    with database.write() as writer:
        for earlier in writer.events(original.info.experiment, Refusal):
            origin = earlier.origin
            if origin and (origin["id"], earlier.code) == (original.run.id, refusal.code):
                return
        record.keep_refusal(writer, refusal, original.info, None)
