"""`compare --shared-rows`: ranks runs on just the rows that all of them scored.

It serves a costly model that scored only a part of a test set. Every run is measured again on that
part, from its kept predictions and at its own frozen threshold. Nothing is recorded.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.candidates import (
    Candidate,
    CandidateSet,
    anchor_run,
    candidates,
    left_out,
    notes_on,
)
from evallog.comparison.derived import Derived
from evallog.comparison.filters import RunFilter, eligible_runs
from evallog.comparison.label_draws import decide_labels
from evallog.comparison.pairing import Load
from evallog.datasets.joins import shared_places
from evallog.datasets.label_sets import any_label
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.policies import is_part
from evallog.datasets.predictions import Predictions
from evallog.datasets.relation import KnownSet, relate
from evallog.entries.events import DataSet, RunRecord
from evallog.errors import InputError
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.label_measure import measure_at
from evallog.metrics.measure import decided, measure_decided
from evallog.store.current_set import recency
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader


class SharedRows(NamedTuple):
    """The candidates measured on their shared rows, and a function that loads just those rows."""

    chosen: CandidateSet
    load: Load


def on_shared_rows(experiment: Experiment, asked: RunFilter, loader: Loader) -> SharedRows:
    """Rank runs that scored a whole test set with runs that scored a subset, on the
    subset's rows.
    """
    if asked.across:
        raise InputError(
            f"{option('across', True)} pools sets that share no rows, so it cannot go with "
            f"{option('shared_rows', True)}. Give one of the two."
        )
    named, eligible = eligible_runs(experiment, asked)
    anchor = anchor_run(experiment, eligible, asked)
    key = experiment.ranking_key(anchor)
    if asked.test_sets:
        # The named set is the part, and the runs on the whole set are wanted too.
        _, eligible = eligible_runs(experiment, replace(asked, test_sets=()))
    alike = [run for run in eligible if experiment.ranking_key(run).without_set == key.without_set]
    alike = [run for run in alike if run.parts.keys() == anchor.parts.keys()]
    part, runs = _part_and_runs(alike, anchor, loader)
    for run in asked.runs:
        if run not in runs:
            raise InputError(
                f"Run {run.id} cannot be ranked on the rows of run {part.id}: it is under other "
                "plan terms, or their ids and labels do not show shared rows. Leave it out."
            )
    ranked = candidates(runs, key.terms)
    if len(ranked) == 1 and len(asked.runs) > 1:
        ranked = candidates(runs, key.terms, apart=True)
    runs = [run for candidate in ranked for run in candidate.runs]
    cutter = _Cutter(runs, part, loader)
    measured = [
        replace(candidate, derived=[cutter.measure(run, key.terms) for run in candidate.runs])
        for candidate in ranked
    ]
    measured.sort(key=lambda candidate: -candidate.merit)
    plan = [plan for plan in experiment.plans if plan.terms == key.terms][-1]
    chosen = CandidateSet(plan, part.split, part.data.fingerprint, part.data.name, measured)
    chosen = replace(
        chosen,
        left_out=left_out(experiment, named, chosen, part),
        notes=notes_on(experiment, chosen, asked) + _notes(measured, len(cutter.ids)),
        aliases_by_run=experiment.aliases_by_run,
    )
    return SharedRows(chosen, cutter)


def _part_and_runs(
    runs: Sequence[RunRecord], anchor: RunRecord, loader: Loader
) -> tuple[RunRecord, list[RunRecord]]:
    """Choose the subset of a test set on which runs are to be ranked.

    Return one run on that subset, and all runs whose sets contain the subset. The subset is the set
    of the run `anchor`, if another set contains it. Otherwise it is the most recently used subset
    of that set, or the whole set if there is none.
    """
    latest = {run.data.fingerprint: run for run in sorted(runs, key=recency)}
    others = [run for run in latest.values() if run.data.fingerprint != anchor.data.fingerprint]

    def within(part: RunRecord, whole: RunRecord) -> bool:
        return is_part(relate(KnownSet.of(part), KnownSet.of(whole), loader.rows))

    part = anchor
    if not any(within(anchor, other) for other in others):
        part = max((other for other in others if within(other, anchor)), key=recency, default=part)
    holding = {fingerprint for fingerprint, run in latest.items() if within(part, run)}
    holding.add(part.data.fingerprint)
    return part, [run for run in runs if run.data.fingerprint in holding]


class _Cutter:
    """Cuts the kept predictions of several runs down to the rows that all of the runs have."""

    def __init__(self, runs: Sequence[RunRecord], part: RunRecord, loader: Loader) -> None:
        self._loader, self._part = loader, part
        one_per_set = {run.data.fingerprint: run for run in runs}.values()
        all_ids = [rows.ids for rows in map(self._whole, one_per_set) if rows.ids is not None]
        self.ids = reduce(lambda ids, more: ids[shared_places(ids, more)[0]], all_ids)
        self._reference = self._cut(self._whole(part))
        if len(np.unique(self._reference.labels)) < 2:
            raise InputError(
                f"The runs share {counted(len(self.ids), 'row')}, with fewer than two classes, so "
                "nothing can be measured there. Name fewer runs, or score more rows."
            )

    def _whole(self, run: RunRecord) -> Predictions:
        rows = self._loader(run.data) if not run.multi_label else self._with_any_label(run)
        if rows is None or rows.ids is None:
            lacking, way_on = "no ids", f"Record it with {option('id_col')}"
            if rows is None:
                lacking, way_on = "no kept predictions", "Record it again from its predictions"
            raise InputError(
                f"Run {run.id} has {lacking}, and {option('shared_rows', True)} matches kept rows "
                f"by their ids. {way_on}, or name only the other runs."
            )
        return rows

    def _with_any_label(self, run: RunRecord) -> Predictions | None:
        rows = self._loader.labels(run.data)
        return any_label(rows) if rows else None

    def _cut(self, rows: Predictions) -> Predictions:
        assert rows.ids is not None
        _, places = shared_places(self.ids, rows.ids)
        return rows.take(places)

    def labels(self, data: DataSet) -> LabelPredictions | None:
        """Return one multi-label run's kept predictions on the shared rows only."""
        rows = self._loader.labels(data)
        if rows is None or rows.shared.ids is None:
            return None
        return rows.take(shared_places(self.ids, rows.shared.ids)[1])

    def __call__(self, data: DataSet) -> Predictions | None:
        """Return one run's kept predictions on the shared rows only."""
        rows = self._loader(data)
        return self._cut(rows) if rows else None

    def measure(self, run: RunRecord, terms: Terms) -> Derived:
        """Measure a run on the shared rows, at the threshold that the run was recorded with."""
        rows = self._cut(self._whole(run))
        if run.multi_label:
            self._check_same_gaps(run)
        self._check_same_truth(run, rows)
        if run.multi_label:
            return self._measure_labels(run, terms)
        repeats = decided(rows, run.cut, run.folds)
        derived = Derived.of(run, measure_decided(repeats, terms), run.classes, terms)
        return replace(
            derived,
            data=replace(run.data, fingerprint=self._part.data.fingerprint, pairable=True),
            cut=run.cut,
            folds=run.folds,
            clusters=describe_clusters(
                rows, [repeat.predicted for repeat in repeats], derived.focus
            ),
        )

    def _measure_labels(self, run: RunRecord, terms: Terms) -> Derived:
        rows, reference = self.labels(run.data), self.labels(self._part.data)
        assert rows is not None and reference is not None
        for label in rows.labels:
            own = rows.part(label)
            if not len(own):
                raise InputError(
                    f"No shared row was assessed for the label {quoted(label)}, so the macro "
                    "average cannot be taken there. Name fewer runs, or score more rows."
                )
            if not np.array_equal(own.labels, reference.part(label).labels):
                raise InputError(
                    f"Runs {run.id} and {self._part.id} differ in the label {quoted(label)} of "
                    "some shared rows, so they cannot be ranked on those rows. Record both with "
                    "the same labels."
                )
        derived = Derived.of(run, measure_at(rows, run.decision, terms), run.classes, terms)
        commonest = max(rows.labels, key=lambda label: rows.by_label[label].labels.sum())
        alerts = decide_labels(run, rows)[commonest]
        return replace(
            derived,
            data=replace(run.data, fingerprint=self._part.data.fingerprint, pairable=True),
            clusters=describe_clusters(rows.by_label[commonest], alerts, 1),
        )

    def _check_same_gaps(self, run: RunRecord) -> None:
        """Raise an error if a label was assessed on other shared rows than in the subset's run."""
        rows, reference = self.labels(run.data), self.labels(self._part.data)
        assert rows is not None and reference is not None
        for label in rows.labels:
            own, other = (side.part(label).ids for side in (rows, reference))
            assert own is not None and other is not None
            if not np.array_equal(own, other):
                raise InputError(
                    f"Runs {run.id} and {self._part.id} differ in which shared rows were assessed "
                    f"for the label {quoted(label)}, so they cannot be ranked on those rows. "
                    "Record both with the same labels, and the same empty cells."
                )

    def _check_same_truth(self, run: RunRecord, rows: Predictions) -> None:
        """Raise an error if two runs give the rows that they share other labels, weights,
        amounts or series.

        The given run is checked against the run whose subset of rows the ranking uses.
        """
        labels, reference_labels = _label_names(rows), _label_names(self._reference)
        weights, reference_weights = _weights(rows), _weights(self._reference)
        if differing := int((labels != reference_labels).sum()):
            what = f"{counted(differing, 'shared row')} different labels"
        elif not np.allclose(weights, reference_weights):
            what = "the shared rows different weights"
        elif not _same_amounts(rows, self._reference):
            what = "the shared rows different amounts"
        elif run.measurement.by_incident and _series_in(rows) != _series_in(self._reference):
            raise InputError(
                f"Runs {run.id} and {self._part.id} divide the shared rows into different series, "
                "and so into different incidents. Retract the run that was read wrongly."
            )
        else:
            return
        raise InputError(
            f"Runs {run.id} and {self._part.id} give {what}, so they cannot be ranked on those "
            "rows. Record both with the same labels, weights and amounts."
        )


def _label_names(rows: Predictions) -> NDArray[Any]:
    """Return each row's label in a form that can be compared between two runs."""
    return rows.labels if rows.binary else np.array(rows.classes)[rows.labels]


def _series_in(rows: Predictions) -> int:
    return 1 if rows.clusters is None else len(np.unique(rows.clusters))


def _same_amounts(rows: Predictions, other: Predictions) -> bool:
    shared = rows.amounts.keys() & other.amounts.keys()
    return all(np.allclose(rows.amounts[name], other.amounts[name]) for name in shared)


def _weights(rows: Predictions) -> NDArray[Any]:
    return np.ones(len(rows)) if rows.weights is None else rows.weights


def _notes(ranked: Sequence[Candidate], shared: int) -> list[str]:
    """Return a note that says which candidates were measured on fewer rows than they scored."""
    cut = [found.name for found in ranked if found.runs[-1].measurement.rows > shared]
    if not cut:
        return ["These runs scored the same rows, so no row was left out."]
    return [
        f"Only the {counted(shared, 'row')} that all these runs scored count here, so the figures "
        f"of {listed(cut, 4)} differ from those on record. They speak for the whole set only if "
        "those rows were picked at random."
    ]
