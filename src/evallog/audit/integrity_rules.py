"""Rules about the order of work: was anything decided after looking at test?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

import numpy as np

from evallog.audit.context import AuditContext, Found
from evallog.audit.retries import is_default
from evallog.basics.wording import counted, listed, metric_name, percent, quoted
from evallog.comparison.candidates import candidates, leader
from evallog.datasets.identity import first_validated_on, shares_most
from evallog.entries.events import (
    DataSet,
    Optimum,
    PlanVersion,
    Refusal,
    RunRecord,
    accepted_choice,
    last_change,
)
from evallog.entries.terms import DEFAULT_THRESHOLD, Severity
from evallog.evaluation.optimum import ENOUGH_TO_CHOOSE
from evallog.evaluation.overlap import describe_overlap, is_refused
from evallog.evaluation.planning import describe_changes
from evallog.evaluation.refusals import TUNING_CODES
from evallog.metrics.tally import summarize

_EXPLAINED_BY_CHANCE = 0.12


def _leader_change(context: AuditContext, seen: RunRecord, plan: PlanVersion) -> str:
    """By the runs made since the amendment, and the older ones scored again under its terms."""
    experiment, old = context.experiment, context.terms(seen)
    on_set = [
        r for r in experiment.runs if r.tested and experiment.sets.of(r) == experiment.sets.of(seen)
    ]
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
    names = [each.name if each else "none" for each in (before, after)]
    if (before and before.runs[0].candidate) == (after and after.runs[0].candidate):
        return f"The leader did not change: it is {names[1]}."
    return f"The leader changed from {names[0]} to {names[1]}."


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
    if seen := context.seen_before_amendment(run):
        plans = context.experiment.plans[: run.plan_version]
        moved = context.terms(seen) != context.terms(run)
        found = _amended_after(context, seen, last_change(plans) if moved else plans[-1])
        yield found._replace(detail=found.detail + _how_known(seen.data, run.data))


def _how_known(then: DataSet, now: DataSet) -> str:
    """The way out for a set that is in fact fresh, where the evidence allows that."""
    if now.summary or then.summary:
        return "" if now.name else " It is known by its size alone; name a new set with --test-set."
    if now.fingerprint != then.fingerprint and shares_most(now, then, "ids"):
        return (
            " It has most of the same ids; if they are machines or customers seen in a later "
            "period, give the period as a second --id-col."
        )
    return ""


def amendment_awaits_fresh_test(context: AuditContext) -> Iterator[Found]:
    tested = [run for run in context.experiment.runs if run.tested]
    latest = last_change(context.experiment.plans)
    # A run that was revealed after the amendment had shown nothing by then.
    before = [r for r in tested if context.terms(r) != latest.terms and r.entry < latest.entry]
    since = (run for run in tested if context.terms(run) == latest.terms)
    if before and not any(map(context.made_under_its_plan, since)):
        yield _amended_after(context, before[-1], latest)


def splits_share_rows(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    if run.overlap:
        alike = run.overlap.evidence == "alike" or is_refused(run.overlap)
        yield Found("error" if alike else "warning", describe_overlap(run.overlap))
    elif (test := run.test) and not test.summary:
        found = context.runs_validated_on(test.fingerprint)
        if (earlier := first_validated_on(test, found)) and earlier.entry < run.decided:
            yield Found("warning", f"These test rows were the validation rows of run {earlier.id}.")


def _rounds_from(typed: str) -> tuple[float, float]:
    """The values that a typed rate may have been rounded from."""
    half = max(0.5 * 10.0 ** int(Decimal(typed).as_tuple().exponent), 1e-7) + 1e-12
    return max(float(typed) - half, 1e-300), float(typed) + half


def impossible_numbers(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    if not run.reported or not run.metrics["recall"]:
        return
    support = run.totals.support
    precision, recall, prevalence = (
        _rounds_from(run.reported[name]) for name in ("precision", "recall", "prevalence")
    )
    least_hits, most_hits = math.ceil(recall[0] * support), min(int(recall[1] * support), support)
    least_rows, most_rows = math.ceil(support / prevalence[1]), support / prevalence[0]
    hits = np.arange(least_hits, min(most_hits, least_hits + 100_000) + 1)
    least_alerts = np.maximum(np.ceil(hits / precision[1]), hits)
    most_alerts = np.minimum(hits / precision[0], most_rows - support + hits)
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
    terms = context.terms(run)
    seen = run.tested and context.seen_elsewhere(terms).first(run)
    if seen and seen.entry < run.decided:
        theirs = context.terms(seen)
        then, now = (f"{metric_name(t.metric, t.beta)} (β {t.beta:g})" for t in (theirs, terms))
        yield Found(
            "warning",
            f"This test set was seen earlier in {quoted(seen.experiment)} (run {seen.id}) under "
            f"{then}; here it is judged by {now}.",
        )
    elif run.tested and run.tested.scores and run.floors_met:
        yield from _floor_shopping(context, run, context.runs_with_scores(run.tested.scores))


def _floor_shopping(
    context: AuditContext, run: RunRecord, same_scores: list[RunRecord]
) -> Iterator[Found]:
    for each in same_scores:
        if each.entry < run.decided and each.experiment != run.experiment and not each.floors_met:
            theirs = context.terms(each)
            if theirs.floors != context.terms(run).floors:
                changes = describe_changes(context.terms(run).changes_from(theirs))
                yield Found(
                    "warning",
                    f"These test scores missed a floor in {quoted(each.experiment)} (run "
                    f"{each.id}), and pass under this plan ({changes}).",
                )
                return


def threshold_unverified(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    if run.evidence == "verified":
        lender = context.run(run.threshold_from) if run.threshold_from else None
        # Earlier versions took the next two for verified.
        severity: Severity = "error" if context.terms(run).require_verified else "warning"
        if run.choice and run.choice["hard_scores"]:
            yield Found(
                severity,
                "The validation scores are all 0 or 1, so the real threshold was applied before "
                "evallog saw them.",
            )
        elif lender and run.threshold is not None and (other := lender.other_params(run.params)):
            yield Found(severity, f"The threshold was chosen for other values of {listed(other)}.")
        elif lender and lender.id in context.experiment.retractions:
            yield Found("warning", f"The threshold comes from run {lender.id}, since retracted.")
        return
    threshold = (
        "The decision rule" if run.threshold is None else f"The threshold {run.threshold:.6g}"
    )
    if run.threshold_source == "unknown":
        yield Found("warning", f"{threshold} has no known source.")
    else:
        severity = "info" if is_default(run) else "warning"
        yield Found(severity, f"{threshold} has only a declared source: {run.threshold_source}.")


def threshold_at_test_optimum(context: AuditContext, run: RunRecord) -> Iterator[Found]:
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
    """The size of validation's smaller class, if evallog chose a threshold on so few."""
    if not (run.choice and _chosen(run)):
        return None
    rows, support = run.choice["rows"], run.choice["support"]
    # Older runs kept only the support, which says nothing of size where it is weighted.
    whole = support == int(support) and 0 < support < rows
    size = run.choice.get("smaller_class", min(support, rows - support) if whole else rows // 2)
    return int(size) if size < ENOUGH_TO_CHOOSE else None


def validation_too_small(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    if size := _too_small(run):
        rows = counted(size, "different row")
        seen = f"Validation's smaller class has only {rows} to choose a threshold on."
        # The smaller the set, the easier it is made to fit, and the less is left to chance.
        if run.optimum and (size <= 2 or run.optimum.chance < _EXPLAINED_BY_CHANCE / size):
            yield Found("error", f"{seen} {_at_optimum(run.optimum)}")
        else:
            yield Found("warning", seen)


def refused_earlier(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    if run.evidence == "verified" or not run.tested:
        return
    for refusal in context.events_with(Refusal, "model", run.model):
        if refusal.code in TUNING_CODES and refusal.entry < run.decided:
            yield Found(
                "warning",
                f"{quoted(run.model)} was refused as {refusal.code} on {refusal.at[:10]} "
                f"({refusal.by}), and its threshold is still only declared.",
            )
            return
