"""The part of `relabel` that finds the live runs on a set, and measures each on the new labels."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from evallog.basics import progress
from evallog.basics.wording import listed, quoted, suggestion
from evallog.datasets.label_sets import with_order_of
from evallog.datasets.policies import is_part
from evallog.datasets.predictions import Codes, Predictions, Rows
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import PlanVersion, RunRecord, Sample
from evallog.errors import InputError
from evallog.evaluation.correcting import measure_again, measure_labels_again
from evallog.inputs.options import FileOptions
from evallog.operations import record_labels
from evallog.operations.correction_file import BriefLoader, Corrections, LabelCorrections
from evallog.operations.record_files import Packed, keep
from evallog.results.shapes import UnmeasuredRun
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader


@dataclass
class Remeasured:
    """The runs of one set after they were measured on corrected labels, before they are stored."""

    # By the id of each run whose labels changed, the run that will supersede it.
    successors: dict[str, RunRecord] = field(default_factory=dict)
    # By the fingerprint that a set had, and the label if it has several, the corrected labels.
    labels: dict[tuple[str, str | None], Rows] = field(default_factory=dict)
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


def remeasure(database: Database, runs: list[RunRecord], options: FileOptions) -> Remeasured:
    """Read the corrected labels, and measure each run whose labels they change."""
    load, result = BriefLoader(database), Remeasured()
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
    if len({run.multi_label for run in with_rows}) > 1:
        raise InputError(
            "Some runs on this set have several labels to a row and others have one, so one file "
            "cannot correct them all. Nothing was changed. Use `evallog retract` on those that "
            "the plan no longer fits."
        )
    file_type = LabelCorrections if with_rows[0].multi_label else Corrections
    corrections = file_type(with_rows, options, load, samples)
    for run in progress.tracked(with_rows, "Measuring again"):
        plan = plans[run.plan_version - 1]
        if isinstance(corrections, LabelCorrections):
            why = _correct_several_labels(run, plan, corrections, load, result)
        else:
            why = _correct_one_label(run, plan, corrections, load, result)
        if why:
            result.unmeasured.append(UnmeasuredRun(run=run.id, model=run.model, why=why))
    result.notes, result.label_column = corrections.notes, corrections.label_column
    return result


def _correct_one_label(
    run: RunRecord, plan: PlanVersion, file: Corrections, load: BriefLoader, result: Remeasured
) -> Literal["pruned", "no-ids"] | None:
    """Add a run's successor to `result` if its labels change, or return why that cannot be done."""
    if (rows := load(run.data)) is None:
        return "pruned"
    if (labels := file.labels_for(rows)) is None:
        return "no-ids"
    if changed := int(np.count_nonzero(labels != rows.labels)):
        _check_labels(run, rows, labels)
        rows = replace(rows, labels=labels, dropped=run.data.dropped)
        result.changed = max(result.changed, changed)
        result.labels[run.data.fingerprint, None] = Rows(rows.classes, labels, ids=rows.ids)
        data = keep(rows, run.data.name, result.packed, run.data.kept)
        data = data if rows.ids is None else with_order_of(data, None)
        validation = load(run.validation) if run.test else None
        result.successors[run.id] = measure_again(run, plan, rows, data, validation)
    return None


def _correct_several_labels(
    run: RunRecord, plan: PlanVersion, file: LabelCorrections, load: BriefLoader, result: Remeasured
) -> Literal["pruned", "no-ids"] | None:
    """Do for a multi-label run what `_correct_one_label` does. Each changed cell counts as one."""
    if (kept := load.labels(run.data)) is None:
        return "pruned"
    if (rows := file.applied_to(kept)) is None:
        return "no-ids"
    changed = sum(
        int(np.count_nonzero(own.labels != kept.by_label[label].labels))
        for label, own in rows.by_label.items()
    )
    if changed:
        rows = rows.with_fields(dropped=run.data.dropped)
        result.changed = max(result.changed, changed)
        for label in rows.labels:
            part = rows.part(label)
            result.labels[run.data.fingerprint, label] = Rows(part.classes, part.labels)
        data = record_labels.keep(rows, run.data.name, result.packed, run.data.kept)
        data = data if rows.shared.ids is None else with_order_of(data, None)
        validation = load.labels(run.validation) if run.test else None
        result.successors[run.id] = measure_labels_again(run, plan, rows, data, validation)
    return None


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
