"""Rules about the order of work: was anything decided after looking at test?"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from decimal import Decimal

import numpy as np

from evallog.audit.case import Case, Found
from evallog.comparison.field import candidates, leader
from evallog.metrics.tally import Tally, all_metrics
from evallog.protocol.planning import describe_changes
from evallog.records import DEFAULT_THRESHOLD, PlanVersion, RunRecord
from evallog.wording import metric_name, percent, quoted

_EXPLAINED_BY_CHANCE = 0.12
_TUNING = ("tuned-on-test", "threshold-is-test-optimum", "threshold-retried", "splits-overlap")


def _is_default(run: RunRecord) -> bool:
    if run.threshold is None:
        return run.threshold_source == "fixed" and not run.origin
    return run.threshold == DEFAULT_THRESHOLD and run.threshold_source == "fixed"


def _leader_change(case: Case, seen: RunRecord, plan: PlanVersion) -> str:
    """By the runs made since the amendment, and the older ones scored again under its terms."""
    ledger, old = case.ledger, case.terms(seen)
    on_set = [r for r in ledger.runs if r.test and ledger.set_of(r) == ledger.set_of(seen)]
    earlier = [run for run in on_set if case.terms(run) == old and run.entry < plan.entry]
    rescored = []
    for run in earlier:
        tally = Tally.of(run.measurement, len(run.classes))
        metrics = all_metrics(tally, run.measurement, plan.terms)
        rescored.append(
            replace(run, metrics=metrics, floors_met=tally.meets_floors(plan.terms, run.focus))
        )
    since = [run for run in on_set if case.terms(run) == plan.terms and run.entry > plan.entry]
    before, after = (
        leader(candidates(earlier, old)),
        leader(candidates(rescored + since, plan.terms)),
    )
    names = [each.name if each else "none" for each in (before, after)]
    if (before and before.runs[0].candidate) == (after and after.runs[0].candidate):
        return f"The leader did not change: it is {names[1]}."
    return f"The leader changed from {names[0]} to {names[1]}."


def _amended_after(case: Case, seen: RunRecord, plan: PlanVersion) -> Found:
    changes = describe_changes(plan.terms.changes_from(case.terms(seen)))
    change = case.once(("leader", seen.id, plan.version), lambda: _leader_change(case, seen, plan))
    return Found(
        "error",
        f"The plan was amended ({changes}; version {plan.version}) after run {seen.id} had seen "
        f"this test set. {change}",
    )


def plan_after_test(case: Case, run: RunRecord) -> Iterator[Found]:
    if seen := case.seen_before_amendment(run):
        yield _amended_after(case, seen, case.plans[run.plan_version - 1])


def amendment_awaits_fresh_test(case: Case) -> Iterator[Found]:
    tested = [run for run in case.ledger.runs if run.test]
    latest = case.plans[-1]
    if tested and all(case.terms(run) != latest.terms for run in tested):
        yield _amended_after(case, tested[-1], latest)


def _operating_point(run: RunRecord) -> Hashable:
    """Predicted classes have no threshold, but on the same scores their alerts stand for it."""
    return ("alerts", run.totals["alerts"]) if run.threshold is None else run.threshold


def _same_scores(case: Case, run: RunRecord) -> list[RunRecord]:
    """The earlier runs on these test scores, one for each way they were used."""
    assert run.test and run.test.scores
    digest = run.test.scores

    def distinct() -> list[RunRecord]:
        firsts: dict[Hashable, RunRecord] = {}
        for each in case.reader.runs_with_scores(digest):
            source = each.validation and each.validation.scores
            firsts.setdefault((_operating_point(each), each.evidence, source), each)
        return list(firsts.values())

    found = case.once(("scores", digest), distinct)
    if run.evidence == "declared" and "scores" in run.test.sketches:
        # Dropping a row changes the digest, but not most of the scores.
        everything = case.seen_under(plan.version for plan in case.plans)
        near = everything.sharing(run.test, "scores")
        found = found + [each for each in near if each.test and each.test.scores != digest]
    return [each for each in found if each.entry < run.entry]


def threshold_retried(case: Case, run: RunRecord) -> Iterator[Found]:
    if not run.test or not run.binary or run.threshold == DEFAULT_THRESHOLD:
        return
    if not run.test.scores:
        yield from _totals_retried(case, run)
        return
    earlier = _same_scores(case, run)
    if any(e.evidence == "verified" and e.threshold == run.threshold for e in earlier):
        return
    for each in earlier:
        if _operating_point(each) == _operating_point(run) or each.confusion == run.confusion:
            continue
        where = "" if each.experiment == run.experiment else f" in {quoted(each.experiment)}"
        seen = (
            f"Run {each.id}{where} used these test scores at {_point(each)}, and this one at "
            f"{_point(run)}"
        )
        if run.evidence == "declared" and not (run.threshold is None and _is_default(run)):
            yield Found("error", f"{seen}.")
            return
        other = (
            each.validation and run.validation and each.validation.scores != run.validation.scores
        )
        if other and run.evidence == each.evidence == "verified":
            yield Found("warning", f"{seen}, chosen on another validation set.")
            return


def _point(run: RunRecord) -> str:
    return (
        f"{run.totals['alerts']} alerts"
        if run.threshold is None
        else f"threshold {run.threshold:.6g}"
    )


def _totals_retried(case: Case, run: RunRecord) -> Iterator[Found]:
    """Without scores it cannot be shown that the model was the same, so this only warns."""

    def key(each: RunRecord) -> Hashable:
        return each.candidate, each.seed, each.split, each.data.fingerprint

    def by_key() -> dict[Hashable, dict[float, RunRecord]]:
        firsts: dict[Hashable, dict[float, RunRecord]] = defaultdict(dict)
        for each in case.reader.runs_of_model(run.experiment, run.model):
            if each.threshold is not None:
                firsts[key(each)].setdefault(each.threshold, each)
        return firsts

    if run.threshold is None:
        return
    for each in case.once(("model", run.model), by_key)[key(run)].values():
        if each.entry < run.entry and each.threshold != run.threshold:
            yield Found(
                "warning",
                f"Run {each.id} has the same model, params, seed and test set at {_point(each)}; "
                f"this one has {_point(run)}.",
            )
            return


def splits_share_rows(case: Case, run: RunRecord) -> Iterator[Found]:
    if run.overlap:
        from evallog.protocol.overlap import Overlap, describe_overlap

        yield Found("warning", describe_overlap(Overlap(**run.overlap)))


def _rounds_from(typed: str) -> tuple[float, float]:
    """The values that a typed rate may have been rounded from."""
    half = max(0.5 * 10.0 ** int(Decimal(typed).as_tuple().exponent), 1e-7) + 1e-12
    return max(float(typed) - half, 1e-300), float(typed) + half


def impossible_numbers(case: Case, run: RunRecord) -> Iterator[Found]:
    if not run.reported or not run.metrics["recall"]:
        return
    support = run.totals["support"]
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


def beta_shopping(case: Case, run: RunRecord) -> Iterator[Found]:
    terms = case.terms(run)
    seen = run.test and case.seen_elsewhere(terms).first(run.test)
    if seen and seen.entry < run.entry:
        theirs = case.once(("terms", seen.id), lambda: case.reader.terms_of(seen))
        then, now = (f"{metric_name(t.metric, t.beta)} (β {t.beta:g})" for t in (theirs, terms))
        yield Found(
            "warning",
            f"This test set was seen earlier in {quoted(seen.experiment)} (run {seen.id}) under "
            f"{then}; here it is judged by {now}.",
        )


def threshold_unverified(case: Case, run: RunRecord) -> Iterator[Found]:
    if run.evidence == "verified":
        if run.choice and run.choice["hard_scores"]:
            yield Found(
                "warning",
                "The validation scores are all 0 or 1, so the real threshold was applied before "
                "evallog saw them.",
            )
        return
    threshold = (
        "The decision rule" if run.threshold is None else f"The threshold {run.threshold:.6g}"
    )
    if run.threshold_source == "unknown":
        yield Found("warning", f"{threshold} has no known source.")
    else:
        severity = "info" if _is_default(run) else "warning"
        yield Found(severity, f"{threshold} has only a declared source: {run.threshold_source}.")


def threshold_at_test_optimum(case: Case, run: RunRecord) -> Iterator[Found]:
    if run.optimum:
        chance = run.optimum["chance"]
        explained = chance > _EXPLAINED_BY_CHANCE or run.threshold == DEFAULT_THRESHOLD
        yield Found(
            "info" if explained else "warning",
            f"The declared threshold is at this test set's optimum for {run.optimum['objective']}. "
            f"An honest one would come so close about {percent(float(f'{chance:.1g}'))} of "
            "the time.",
        )


def refused_earlier(case: Case, run: RunRecord) -> Iterator[Found]:
    if run.evidence == "verified" or not run.test:
        return
    for refusal in case.events_by("refusal", "model").get(run.model, ()):
        if refusal["code"] in _TUNING and refusal["entry"] < run.entry:
            yield Found(
                "warning",
                f"{quoted(run.model)} was refused as {refusal['code']} on {refusal['at'][:10]} "
                f"({refusal['by']}), and its threshold is still only declared.",
            )
            return
