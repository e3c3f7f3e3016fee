"""Audit rules about the order of work: was anything decided after looking at test?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import numpy as np

from evallog.audit.context import AuditContext, Found
from evallog.audit.retries import is_default
from evallog.basics.label_notes import term_and_label
from evallog.basics.messages import flag_of
from evallog.basics.terms import DEFAULT_THRESHOLD, Severity
from evallog.basics.wording import counted, exact, listed, metric_name, percent, quoted
from evallog.comparison.candidates import candidates, leader
from evallog.datasets.policies import how_to_tell_apart, reuses_rows
from evallog.datasets.relation import KnownSet, relate
from evallog.datasets.seen import SeenSets
from evallog.entries.events import (
    Optimum,
    PlanVersion,
    Refusal,
    RunRecord,
    accepted_choice,
    last_change,
)
from evallog.evaluation.optimum import ENOUGH_TO_CHOOSE
from evallog.evaluation.overlap import describe_overlap, is_refused
from evallog.evaluation.planning import describe_changes
from evallog.evaluation.refusals import TUNING_CODES
from evallog.metrics.tally import summarize
from evallog.store.experiment import Experiment

# A judgement, checked by benchmarks/integrity.py: where honest thresholds hit the test optimum more
# often than this, hitting it is only a note.
_EXPLAINED_BY_CHANCE = 0.12
# A validation class of so few rows can be made to give any threshold.
_ROWS_MADE_TO_FIT = 2
# Typed rates are trusted to 7 decimals at most, as float32 holds them.
_LEAST_ROUNDING = 1e-7
_FLOAT_SLACK = 1e-12
# Stands for a rate of 0, which is divided by.
_LEAST_RATE = 1e-300
# Bounds the search for whole counts. Among so many numbers of hits, one fits if any does.
_MOST_HITS_TRIED = 100_000
# The terms that describe the world in which a model serves, as opposed to how models are judged.
_OPERATING_CONDITIONS = {
    "min_recall",
    "recall_confidence",
    "min_precision",
    "min_specificity",
    "max_alerts_per_day",
    "events_per_day",
    "deploy_prevalence",
    "cost_fn",
    "cost_fp",
    "cost_fn_col",
    "cost_fp_col",
}
_RECORD_SCORES = (
    "Only a run with scores can be verified. If the model gives scores, record those in place of "
    "its classes, with --validation and --test."
)


def _leader_change(context: AuditContext, seen: RunRecord, plan: PlanVersion) -> str:
    """Say in a sentence whether an amendment changed the leader on a test set already seen.

    The older runs are scored again under the new terms, beside the runs that were made since.
    """
    experiment, old = context.experiment, context.terms(seen)
    if old.unit != plan.terms.unit:
        return "The unit changed, so the runs from before and after cannot be ranked together."
    if old.multi_label != plan.terms.multi_label:
        return "Runs with one label to a row cannot be ranked with runs that have several."
    seen_set = experiment.sets.of(seen)
    on_set = [run for run in experiment.runs if run.tested and experiment.sets.of(run) == seen_set]
    earlier = [run for run in on_set if context.terms(run) == old and run.entry < plan.entry]
    rescored = []
    for run in earlier:
        _, metrics, floors_met = summarize(run.measurement, run.classes, plan.terms)
        rescored.append(replace(run, metrics=metrics, floors_met=floors_met))
    since = [run for run in on_set if context.terms(run) == plan.terms and run.entry > plan.entry]
    before, after = (
        leader(candidates(earlier, old)),
        leader(candidates(rescored + since, plan.terms)),
    )
    old_name, new_name = (best.name if best else "none" for best in (before, after))
    if (before and before.runs[0].candidate) == (after and after.runs[0].candidate):
        return f"The leader did not change: it is {new_name}."
    return f"The leader changed from {old_name} to {new_name}."


def _amended_after(context: AuditContext, seen: RunRecord, plan: PlanVersion) -> Found:
    changes = describe_changes(plan.terms.changes_from(context.terms(seen)))
    change = context.once(
        ("leader", seen.id, plan.version), lambda: _leader_change(context, seen, plan)
    )
    return Found(
        "error",
        f"The plan was amended ({changes}; version {plan.version}) after run {seen.id} had seen "
        f"this test set. {change}",
    )


def plan_after_test(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a run whose plan was amended after an earlier run had seen the same test set."""
    if seen := context.seen_before_amendment(run):
        plans = context.experiment.plans[: run.plan_version]
        moved = context.terms(seen) != context.terms(run)
        found = _amended_after(context, seen, last_change(plans) if moved else plans[-1])
        relation = relate(KnownSet.of(run), KnownSet.of(seen))
        known_as = f"the set {quoted(seen.data.name or seen.data.fingerprint)}"
        yield found._replace(detail=found.detail + how_to_tell_apart(relation, known_as, flag_of))
    elif run.tested and run.plan_version > 1:
        earlier_sets = context.sets_before_amendment(run)
        if larger := earlier_sets.unsearchable_whole(run, context.kept_rows):
            yield Found(
                "info",
                f"Run {larger.id} saw a much larger test set before the plan was amended. Rows "
                "were pruned since, so evallog cannot tell whether this run's set is a part of it.",
                "If it is a part, measure the amended plan on a fresh test set.",
            )


def amendment_awaits_fresh_test(context: AuditContext) -> Iterator[Found]:
    """Report a plan whose objective was amended after a test, and has had no test run since.

    Floors, capacities, costs and prevalences change with the world. Amending those is an error only
    in a run that uses a seen set under the new terms, which `plan_after_test` reports.
    """
    tested = [run for run in context.experiment.runs if run.tested and not run.corrects]
    latest = last_change(context.experiment.plans)
    # A run that was revealed after the amendment had shown nothing by then.
    shown = (run for run in tested if run.entry < latest.entry)
    before = [run for run in shown if context.terms(run) != latest.terms]
    if before and _only_conditions_moved(context, before, latest):
        return
    since = (run for run in tested if context.terms(run) == latest.terms)
    if before and not any(map(context.made_under_its_plan, since)):
        yield _amended_after(context, before[-1], latest)


def _only_conditions_moved(
    context: AuditContext, earlier_runs: list[RunRecord], latest: PlanVersion
) -> bool:
    """Return whether the plan has changed only in operating conditions since its newest test run.

    Operating conditions are floors such as a least recall, alert capacities, costs and prevalences,
    as opposed to the objective.
    """
    newest = max(earlier_runs, key=lambda run: run.plan_version)
    moved = latest.terms.goals_moved_from(context.terms(newest))
    return {term_and_label(name)[0] for name in moved} <= _OPERATING_CONDITIONS


def splits_share_rows(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report test rows that are also in this run's validation set, or were in an earlier run's."""
    if run.overlap:
        alike = run.overlap.evidence == "alike" or is_refused(run.overlap)
        yield Found("error" if alike else "warning", describe_overlap(run.overlap, flag_of))
    elif (test := run.test) and not test.summary and run.label is None:
        for earlier in context.runs_validated_on(test.fingerprint):
            validation = KnownSet.validation_of(earlier)
            if earlier.entry >= run.decided or validation is None:
                return
            if reuses_rows(relate(KnownSet.of(run), validation)):
                detail = f"These test rows were the validation rows of run {earlier.id}."
                yield Found("warning", detail)
                return


class _Range(NamedTuple):
    low: float
    high: float


def _rounds_from(typed: str) -> _Range:
    """Return the lowest and the highest value that a typed rate may have been rounded from."""
    last_digit = 10.0 ** int(Decimal(typed).as_tuple().exponent)
    half = max(last_digit / 2, _LEAST_ROUNDING) + _FLOAT_SLACK
    return _Range(max(float(typed) - half, _LEAST_RATE), float(typed) + half)


def impossible_numbers(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a typed precision, recall and prevalence that no whole counts could have given."""
    if not run.reported or not run.metrics["recall"]:
        return
    support = run.totals.support
    precision, recall, prevalence = (
        _rounds_from(run.reported[name]) for name in ("precision", "recall", "prevalence")
    )
    least_hits, most_hits = (
        math.ceil(recall.low * support),
        min(int(recall.high * support), support),
    )
    least_rows, most_rows = math.ceil(support / prevalence.high), support / prevalence.low
    hits = np.arange(least_hits, min(most_hits, least_hits + _MOST_HITS_TRIED) + 1)
    least_alerts = np.maximum(np.ceil(hits / precision.high), hits)
    most_alerts = np.minimum(hits / precision.low, most_rows - support + hits)
    if not len(hits):
        culprit = f"a recall of {run.reported['recall']}"
    elif least_rows > most_rows:
        culprit = f"a prevalence of {run.reported['prevalence']}"
    elif not (least_alerts <= most_alerts).any():
        culprit = (
            f"a precision of {run.reported['precision']} at a recall of {run.reported['recall']}"
        )
    else:
        return
    yield Found("error", f"With {support:,} positives, no whole counts give {culprit}.")


def beta_shopping(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a test set that another experiment has already judged by another metric or floor."""
    terms = context.terms(run)
    seen = run.tested and context.seen_elsewhere(terms).first(run)
    if seen and seen.entry < run.decided and not _both_planned_first(context, run, seen):
        then, now = (
            f"{metric_name(goal.metric, goal.beta)} (β {goal.beta:g})"
            for goal in (context.terms(seen), terms)
        )
        yield Found(
            "warning",
            f"This test set was seen earlier in {quoted(seen.experiment)} (run {seen.id}) under "
            f"{then}; here it is judged by {now}.",
        )
    elif run.tested and run.tested.scores and run.floors_met:
        yield from _floor_shopping(context, run, context.runs_with_scores(run.tested.scores))


def _both_planned_first(context: AuditContext, run: RunRecord, other: RunRecord) -> bool:
    """Return whether two experiments' plans were written before either of them saw their test set.

    The two are then separate decisions on one score, such as blocking and reviewing a payment, and
    neither objective can have been picked to suit the results.
    """

    def experiment_of(name: str) -> tuple[Experiment, SeenSets]:
        experiment = Experiment(context.reader, name)
        versions = [plan.version for plan in experiment.plans]
        return experiment, SeenSets(context.reader.sightings_under(name, versions))

    plans, sightings = [], [other]
    for tested in (run, other):
        name = tested.experiment
        experiment, seen = context.once(("sightings", name), partial(experiment_of, name))
        plans.append(last_change(experiment.plans[: tested.plan_version]))
        sightings.append(seen.first(tested) or tested)
    # A copied or imported run saw the set at its original time, before it came into this log.
    return all(
        plan.entry < sighting.entry and plan.at <= sighting.made_at
        for plan in plans
        for sighting in sightings
    )


def _floor_shopping(
    context: AuditContext, run: RunRecord, same_scores: list[RunRecord]
) -> Iterator[Found]:
    """Report test scores that meet this plan's limits, but missed another experiment's limits
    earlier.

    The limits are floors such as a least recall. They may have been picked to let the model pass.
    """
    for other in same_scores:
        elsewhere = other.experiment != run.experiment
        if elsewhere and other.entry < run.decided and not other.floors_met:
            other_terms = context.terms(other)
            differ = other_terms.floors != context.terms(run).floors
            if differ and not _both_planned_first(context, run, other):
                changes = describe_changes(context.terms(run).changes_from(other_terms))
                yield Found(
                    "warning",
                    f"These test scores missed a floor in {quoted(other.experiment)} (run "
                    f"{other.id}), and pass under this plan ({changes}).",
                )
                return


def threshold_unverified(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a threshold that evallog cannot confirm was chosen on validation for this model.

    Either the user only declared the threshold, or something undermines evallog's choice, such as
    the retraction of the run that the threshold was taken from.
    """
    if run.evidence == "verified":
        source = context.run(run.threshold_from) if run.threshold_from else None
        # Earlier versions took the next two for verified.
        severity: Severity = "error" if context.terms(run).require_verified else "warning"
        if run.choice and run.choice["hard_scores"] and run.label is None:
            yield Found(
                severity,
                "The validation scores are all 0 or 1, so the real threshold was applied before "
                "evallog saw them.",
                _RECORD_SCORES,
            )
        elif source and run.threshold is not None and (other := source.other_params(run.params)):
            yield Found(severity, f"The threshold was chosen for other values of {listed(other)}.")
        elif source and source.id in context.experiment.retractions:
            yield Found("warning", f"The threshold comes from run {source.id}, since retracted.")
        return
    threshold = (
        "The decision rule" if run.threshold is None else f"The threshold {exact(run.threshold)}"
    )
    if run.threshold_source == "unknown":
        yield Found("warning", f"{threshold} has no known source.", _advice_for_classes(run))
    else:
        severity = "info" if is_default(run) else "warning"
        detail = f"{threshold} has only a declared source: {run.threshold_source}."
        yield Found(severity, detail, _advice_for_classes(run))


def _advice_for_classes(run: RunRecord) -> str | None:
    """Return how a run of predicted classes can be verified, or None for any other run."""
    return _RECORD_SCORES if run.basis == "classes" else None


def threshold_at_test_optimum(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a threshold that gives the best result possible on its own test set."""
    if run.optimum and _chosen(run):
        if not _too_small(run):
            yield Found("error", _at_optimum(run.optimum))
    elif run.optimum:
        chance = run.optimum.chance
        # Predicted classes may not be what the stated 0.5 gives.
        default = run.threshold == DEFAULT_THRESHOLD and run.basis == "scores"
        explained = chance > _EXPLAINED_BY_CHANCE or default
        severity: Severity = "error" if run.optimum.refused else "info" if explained else "warning"
        yield Found(severity, _at_optimum(run.optimum, "declared "))


def _at_optimum(optimum: Optimum, kind: str = "") -> str:
    chance = float(f"{optimum.chance:.1g}")
    return (
        f"The {kind}threshold is at this test set's optimum for {optimum.objective}. An honest "
        f"one would come so close about {percent(chance)} of the time."
    )


def _chosen(run: RunRecord) -> bool:
    return accepted_choice(run.choice) is not None


def _too_small(run: RunRecord) -> int | None:
    """Return the size of validation's smaller class if it is too small to choose on, or None."""
    if not (run.choice and _chosen(run)):
        return None
    rows, support = run.choice["rows"], run.choice["support"]
    # Older runs kept only the support, which says nothing of size where it is weighted.
    whole = support == int(support) and 0 < support < rows
    size = run.choice.get("smaller_class", min(support, rows - support) if whole else rows // 2)
    return int(size) if size < ENOUGH_TO_CHOOSE else None


def validation_too_small(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a threshold that was chosen on too few validation rows of one class."""
    if size := _too_small(run):
        rows = counted(size, "different row")
        seen = f"Validation's smaller class has only {rows} to choose a threshold on."
        if run.measurement.by_incident:
            seen = f"Validation has only {counted(size, 'incident')} to choose a threshold on."
        # The smaller the set, the easier it is made to fit, and the less is left to chance.
        explained = _EXPLAINED_BY_CHANCE / size
        if run.optimum and (size <= _ROWS_MADE_TO_FIT or run.optimum.chance < explained):
            yield Found("error", f"{seen} {_at_optimum(run.optimum)}")
        else:
            yield Found("warning", seen)


def refused_earlier(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a declared threshold of a model that was earlier refused for tuning on test."""
    if run.evidence == "verified" or not run.tested:
        return
    for refusal in context.events_with(Refusal, "model", run.model):
        if refusal.code in TUNING_CODES and refusal.entry < run.decided:
            yield Found(
                "warning",
                f"{quoted(run.model)} was refused as {refusal.code} on {refusal.at[:10]} "
                f"({refusal.by}), and its threshold is still only declared.",
                _advice_for_classes(run),
            )
            return
