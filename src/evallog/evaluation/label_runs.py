"""Measures a multi-label decision: a two-class run for each label, joined in one run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from evallog.basics.label_notes import labels_text, merged_notes
from evallog.basics.terms import Terms
from evallog.datasets.labels import LabelPredictions
from evallog.entries.events import (
    DataSet,
    Decision,
    LabelDecision,
    LabelResult,
    Measurement,
    PlanVersion,
    RunRecord,
)
from evallog.errors import InputError
from evallog.evaluation import label_leaks
from evallog.evaluation.evaluate import measure, refuse_leaks, too_coarse_note
from evallog.evaluation.label_decisions import LabelSplits
from evallog.evaluation.label_refusals import check_each_label
from evallog.evaluation.runs import summarize_run
from evallog.inputs.gaps import lost_side_of_threshold
from evallog.metrics.label_measure import joined_on
from evallog.metrics.measure import rows_by_value
from evallog.metrics.tally import Tally


def measure_labels(
    decision: Decision,
    plan: PlanVersion,
    splits: LabelSplits,
    test_set: DataSet | None,
    notes: Sequence[str] = (),
) -> RunRecord:
    """Apply each label's frozen threshold to labelled rows, and return the run without its id.

    The arguments are those of `evaluate.measure`, and here too a leak is noted but not refused.
    """
    parts = {
        label: measure(own, plan.of_label(label), splits.part(label), None)
        for label, own in decision.parts.items()
    }
    if not any(part.totals.support for part in parts.values()):
        raise InputError(
            "No row has any of the labels, so there is nothing to measure. Check the label "
            "columns, or use more rows."
        )
    overlaps = label_leaks.weigh_overlaps(parts, splits)
    optima = label_leaks.weigh_optima(parts)
    weighed = {
        label: replace(part, overlap=overlaps.get(label), optimum=optima.get(label))
        for label, part in parts.items()
    }
    return replace(
        join_runs(decision, plan.terms, weighed, splits.measured),
        test=test_set,
        beta_rationale=plan.rationale,
        notes=[*notes, *_notes(parts), *_one_sided_gaps(decision, splits.measured)],
        overlap=label_leaks.overlap_of_rows(splits),
        optimum=label_leaks.pooled_optimum(decision, splits, plan.terms),
    )


def join_runs(
    decision: Decision, terms: Terms, parts: Mapping[str, RunRecord], rows: LabelPredictions
) -> RunRecord:
    """Return the run of a whole model on some rows, given its two-class run for each label."""
    measurement = joined_on(
        rows, {label: part.measurement for label, part in parts.items()}, decision, terms
    )
    first, *_ = parts.values()
    totals, metrics, floors_met = summarize_run(measurement, first.classes, decision.folds, terms)
    fullest = max(parts.values(), key=lambda part: (part.measurement.rows, part.totals.support))
    return replace(
        fullest,
        decision=replace(decision, by_label=_decisions_of(parts)),
        beta=terms.beta,
        measurement=measurement,
        totals=totals,
        metrics=metrics,
        floors_met=floors_met,
        groups=_joined_groups(parts, rows, decision, terms),
        dependence=None,
        score_quality=None,
        label_results={
            label: _result_of(part, terms.of_label(label)) for label, part in parts.items()
        },
    )


def with_parts(run: RunRecord, parts: Mapping[str, RunRecord]) -> RunRecord:
    """Return a multi-label run with the decisions and results of its labels taken from `parts`.

    The parts must have the run's own measurements, since no average is worked out again.
    """
    results = {
        label: LabelResult(*(getattr(part, name) for name in LabelResult._fields))
        for label, part in parts.items()
    }
    return replace(run.with_decision(by_label=_decisions_of(parts)), label_results=results)


def _decisions_of(parts: Mapping[str, RunRecord]) -> dict[str, LabelDecision]:
    return {
        label: LabelDecision(*(getattr(part.decision, name) for name in LabelDecision._fields))
        for label, part in parts.items()
    }


def _result_of(part: RunRecord, terms: Terms) -> LabelResult:
    result = LabelResult(*(getattr(part, name) for name in LabelResult._fields))
    return result._replace(floors_met=not Tally.of(part.measurement, 2).missed_floors(terms))


def _joined_groups(
    parts: Mapping[str, RunRecord], rows: LabelPredictions, decision: Decision, terms: Terms
) -> dict[str, dict[str, Measurement]]:
    """Return each group's measurement over the labels that were assessed in it."""
    groups: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for column, values in rows.shared.groups.items():
        for value, members in rows_by_value(values):
            by_label = {
                label: part.groups[column][value]
                for label, part in parts.items()
                if value in part.groups[column]
            }
            if by_label:
                groups[column][value] = joined_on(rows.take(members), by_label, decision, terms)
    return dict(groups)


def _notes(parts: Mapping[str, RunRecord]) -> list[str]:
    notes = {label: part.notes for label, part in parts.items()}
    coarse = too_coarse_note()
    if not all(coarse in own for own in notes.values()):
        # One label with fine scores is enough to show shared rows.
        notes = {label: [note for note in own if note != coarse] for label, own in notes.items()}
    merged = merged_notes(notes)
    if without := [label for label, part in parts.items() if not part.totals.support]:
        merged.append(
            f"No row is positive for {labels_text(without)}, which the macro averages leave out. "
            "No floor on recall or precision can be checked there."
        )
    return merged


def _one_sided_gaps(decision: Decision, rows: LabelPredictions) -> list[str]:
    """Return a note on labels that were assessed on hardly any row on one side of the threshold."""
    notes = {label: list[str]() for label in rows.labels}
    for label, own in rows.by_label.items():
        if own.has_label is not None and own.weights is None:
            alerts = own.decide(decision.parts[label].cut) == 1
            if loss := lost_side_of_threshold(alerts, ~own.has_label):
                notes[label].append(
                    f"Empty cells leave out {loss}, so the metrics do not describe the whole set. "
                    "Assess a random sample of those rows too."
                )
    return merged_notes(notes)


def refuse_label_leaks(run: RunRecord) -> None:
    """Raise `Refused` if a multi-label run, or any label of it, was tuned on its test rows."""
    check_each_label(run.parts, lambda label: refuse_leaks(run.parts[label]))
    refuse_leaks(run)
