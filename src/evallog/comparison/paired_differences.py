"""Gives `diff` the paired differences between two runs on the same rows, with 95% intervals."""

from collections.abc import Sequence
from dataclasses import replace

from evallog.basics.terms import MONEY_METRICS, Metric, PlanMetric
from evallog.comparison.candidates import Candidate, CandidateSet
from evallog.comparison.pairing import Load
from evallog.comparison.ranking import Ranking
from evallog.entries.events import PlanVersion, RunRecord
from evallog.metrics.area_gaps import area_differences
from evallog.results.shapes import Estimate


def paired_differences(
    first: RunRecord, second: RunRecord, plans: Sequence[PlanVersion], load: Load
) -> dict[Metric, Estimate | None] | None:
    """Return the second run's ROC AUC, average precision and F-beta minus the first run's.

    If the plan ranks by a metric of money, the result also has the difference in that metric. Both
    runs must have stored predictions for the same rows. Return None if the runs take different
    classes as positive. `plans` holds each run's plan. Multi-label runs get no areas.
    """
    plan, second_plan = plans
    areas: dict[Metric, Estimate] = {}
    if not first.multi_label:
        rows, other = load(first.data), load(second.data)
        assert rows is not None and other is not None
        if first.binary != second.binary or (first.binary and (rows.labels != other.labels).any()):
            return None
        # The areas' intervals take rows as independent, which those of a lone series are not.
        lone_series = plan.terms.by_incident and rows.clusters is None
        areas = {} if lone_series else area_differences(rows, other) or {}
    same_unit = first.measurement.by_incident == second.measurement.by_incident
    same_betas = first.beta == second.beta and plan.terms.own_betas == second_plan.terms.own_betas
    comparable = same_betas and same_unit
    differences: dict[Metric, Estimate | None] = {
        "roc_auc": areas.get("roc_auc"),
        "average_precision": areas.get("average_precision"),
        "fbeta": _gap(first, second, plan, "fbeta", load) if comparable else None,
    }
    if plan.terms.metric in MONEY_METRICS:
        prices = {(run.experiment, run.plan_version, run.data.amounts) for run in (first, second)}
        metric = plan.terms.metric
        differences[metric] = _gap(first, second, plan, metric, load) if len(prices) == 1 else None
    return differences


def _gap(
    first: RunRecord, second: RunRecord, plan: PlanVersion, metric: PlanMetric, load: Load
) -> Estimate | None:
    """Return the gap in a metric from one run to another, exactly as `compare` gives it."""
    if first.id == second.id:
        return Estimate(value=0.0, interval=[0.0, 0.0])
    plan = replace(plan, terms=replace(plan.terms, metric=metric))
    before, after = (Candidate(run.id, [run], plan.terms) for run in (first, second))
    ranked = sorted((before, after), key=lambda candidate: -candidate.merit)
    chosen = CandidateSet(plan, first.split, first.data.fingerprint, first.data.name, ranked)
    value, ends = Ranking.of(chosen, load).gap(after, before)
    return None if value is None else Estimate(value=value, interval=ends)
