"""Rules about the plan, and about the ranking as a whole."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evallog.audit.context import AuditContext, Found
from evallog.audit.run_rules import RIVAL_METRICS
from evallog.basics.wording import amount, counted, listed, metric_name, rate
from evallog.comparison.candidates import Candidate, candidates, leader
from evallog.entries.terms import Metric
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.tally import effective_support

_MANY_CANDIDATES = 10
_MOST_RIVALS = 300


def _noise(candidate: Candidate, metric: Metric) -> float:
    """The standard error that the test set's size leaves in a candidate's metric."""
    run = candidate.runs[-1]
    if metric == "average_precision":
        value = run.metrics[metric] or 0.5
        return math.sqrt(
            value * (1 - value) / effective_support(run.measurement, len(run.classes), run.focus)
        )
    draws = Uncertainty(run.measurement, len(run.classes), 1000).draws(metric, candidate.terms)
    return float(np.std(draws[np.isfinite(draws)])) if np.isfinite(draws).any() else math.inf


def _leader(context: AuditContext) -> Candidate | None:
    return leader(context.ranked.candidates) if context.ranked else None


def no_operating_condition(context: AuditContext) -> Iterator[Found]:
    plan = context.experiment.plans[-1]
    if not plan.terms.floors and plan.terms.cost_fn is None:
        yield Found(
            "warning", f"Version {plan.version} of the plan has no floor, cost or alert capacity."
        )


def beta_against_costs(context: AuditContext) -> Iterator[Found]:
    terms = context.experiment.plans[-1].terms
    if terms.cost_fn is None or terms.cost_fp is None:
        return
    if (terms.beta - 1) * (terms.cost_fn - terms.cost_fp) < 0:
        yield Found(
            "warning",
            f"β is {terms.beta:g}, which favours "
            f"{'recall' if terms.beta > 1 else 'precision'}, but a "
            f"miss costs {amount(terms.cost_fn)} and a false alarm {amount(terms.cost_fp)}.",
        )


def reused_test_set(context: AuditContext) -> Iterator[Found]:
    best, experiment = _leader(context), context.experiment
    if not best or not context.ranked or not best.runs[0].tested:
        return
    # Retracted runs were tried too.
    rows = experiment.sets.of(best.runs[0])
    tried = [run for run in experiment.runs if run.tested and experiment.sets.of(run) == rows]
    count = len({run.candidate for run in tried})
    if count < _MANY_CANDIDATES:
        return
    metric, noise = best.terms.metric, _noise(best, best.terms.metric)
    ranked = context.ranked.candidates
    alike = [run for run in tried if context.terms(run) == best.terms]
    if len(alike) != sum(len(each.runs) for each in ranked):
        ranked = candidates(alike, best.terms)
    close = [each for each in ranked if each.merit > best.merit - 3 * noise]
    if len(close) < 3:
        return
    # The figure of `compare`, but that those far behind in a long sweep are spared.
    ranking = context.ranking(replace(context.ranked, candidates=ranked[:_MOST_RIVALS]))
    detail = (
        f"{count} candidates were tried on this test set, {len(close)} of them within noise of "
        "the leader."
    )
    if (first := ranking.leader) and (picked := ranking.selection):
        detail += (
            f" Corrected for having been picked, the {metric_name(metric, best.terms.beta)} of "
            f"{first.name} is {rate(picked['corrected'])} rather than {rate(first.value)}, "
            f"and no worse than {rate(picked['lower_bound'])} with 95% confidence."
        )
    yield Found("warning", detail)


def leader_in_dispute(context: AuditContext) -> Iterator[Found]:
    best = _leader(context)
    if not best or not context.ranked:
        return
    eligible, told = [c for c in context.ranked.candidates if not c.missed_floors], []
    for metric in RIVAL_METRICS:
        scored = {c: value for c in eligible if (value := c.metric(metric)) is not None}
        if best not in scored:
            continue
        other = max(scored, key=scored.__getitem__)
        gap = scored[other] - scored[best]
        if gap >= 0.03 and gap > 2 * math.hypot(_noise(best, metric), _noise(other, metric)):
            name = metric_name(metric, best.terms.beta)
            told.append(
                f"{other.name} on {name} ({rate(scored[other])} against {rate(scored[best])})"
            )
    if told:
        name = metric_name(best.terms.metric, best.terms.beta)
        yield Found(
            "warning", f"{best.name} leads on {name}, but is clearly behind {listed(told)}."
        )


def alert_surge(context: AuditContext) -> Iterator[Found]:
    """The leader against the runner-up, and against any candidate that holds an alias."""
    best = _leader(context)
    if not best or not context.ranked or best.alerts is None:
        return
    behind = [each for each in context.ranked.candidates if each.merit < best.merit]
    serving = [
        c for c in behind if any(run.id in context.experiment.alias_holders for run in c.runs)
    ]
    for other in [*serving, *behind[:1]]:
        if other.alerts and best.alerts >= 2 * other.alerts:
            yield Found(
                "warning",
                f"{best.name} has {metric_name(best.terms.metric, best.terms.beta)} "
                f"{rate(best.value)} "
                f"against {rate(other.value)} for {other.name}, with "
                f"{best.alerts / other.alerts:.1f} "
                f"times the alerts ({amount(best.alerts)} against {amount(other.alerts)}).",
            )
            return


def single_seed(context: AuditContext) -> Iterator[Found]:
    ranked = context.ranked.candidates if context.ranked else ()
    if single := [each.name for each in ranked if len(each.runs) == 1]:
        yield Found(
            "info", f"Only one seed for {counted(len(single), 'candidate')}: {listed(single, 5)}."
        )
