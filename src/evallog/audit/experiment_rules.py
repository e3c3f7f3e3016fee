"""Audit rules about an experiment's plan, and about the ranking on its current set."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import numpy as np

from evallog.audit.context import AuditContext, Found
from evallog.audit.run_rules import RIVAL_METRICS
from evallog.basics.terms import MONEY_METRICS, Metric
from evallog.basics.wording import (
    amount,
    common_beta,
    counted,
    listed,
    metric_name,
    plan_metric_name,
    rate,
)
from evallog.comparison.candidates import Candidate, CandidateSet, candidates, leader
from evallog.comparison.luck import MANY
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.tally import effective_support

# These limits are judgements, which docs/reference/audit.md states with each rule.
# A test set is overused once so many candidates were tried on it, and so many of them lie within
# so many standard errors of the leader.
_MANY_CANDIDATES, _CLOSE_CANDIDATES, _CLOSE_ERRORS = 10, 3, 3
# Resampling more runs than this for the leader's luck would be most of an audit's work, and is left
# to `compare`.
_MOST_RUNS_RESAMPLED = 100
# The leader is clearly behind on another metric by this gap and by so many standard errors.
_CLEAR_GAP, _CLEAR_ERRORS = 0.03, 2
# A leader with so many times another candidate's alerts is a surge.
_SURGE = 2
# So many draws give a standard error to within about 2%.
_NOISE_DRAWS = 1000


def _noise(candidate: Candidate, metric: Metric) -> float:
    """Return the standard error that the test set's size leaves in a candidate's metric."""
    run = candidate.runs[-1]
    if metric == "average_precision":
        value = run.metrics[metric]
        if value is None:
            return math.inf
        if run.multi_label:
            # The labels' errors are added as if they moved together, which is the worst case.
            parts = (part for part in run.parts.values() if part.metrics[metric] is not None)
            alone = (Candidate(candidate.name, [part], candidate.terms) for part in parts)
            return fmean(_noise(of_label, metric) for of_label in alone)
        positives = effective_support(run.measurement, len(run.classes), run.focus)
        return math.sqrt(value * (1 - value) / positives)
    draws = Uncertainty(run.measurement, len(run.classes), _NOISE_DRAWS).draws(
        metric, candidate.terms
    )
    return float(np.std(draws[np.isfinite(draws)])) if np.isfinite(draws).any() else math.inf


def _leader(context: AuditContext) -> Candidate | None:
    return leader(context.ranked.candidates) if context.ranked else None


def no_operating_condition(context: AuditContext) -> Iterator[Found]:
    """Report a plan that has no floor, cost or alert capacity."""
    plan = context.experiment.plans[-1]
    of_labels = map(plan.terms.of_label, plan.terms.for_label or ())
    if not any(terms.floors for terms in (plan.terms, *of_labels)) and not plan.terms.has_costs:
        yield Found(
            "warning", f"Version {plan.version} of the plan has no floor, cost or alert capacity."
        )


def beta_against_costs(context: AuditContext) -> Iterator[Found]:
    """Report a plan whose β favours one kind of error while its costs favour the other kind."""
    terms = context.experiment.plans[-1].terms
    # Beside a column of amounts, a cost is only a factor, and says nothing by itself.
    if terms.cost_fn is None or terms.cost_fp is None or terms.amount_columns:
        return
    if (terms.beta - 1) * (terms.cost_fn - terms.cost_fp) < 0:
        yield Found(
            "warning",
            f"β is {terms.beta:g}, which favours "
            f"{'recall' if terms.beta > 1 else 'precision'}, but a "
            f"miss costs {amount(terms.cost_fn)} and a false alarm {amount(terms.cost_fp)}.",
        )


def reused_test_set(context: AuditContext) -> Iterator[Found]:
    """Report a test set on which so many similar models were tried that the best result is
    inflated.
    """
    best, experiment = _leader(context), context.experiment
    if not best or not context.ranked or not best.runs[0].tested:
        return
    # Retracted runs were tried too.
    rows = experiment.sets.of(best.runs[0])
    tried = [run for run in experiment.runs if run.tested and experiment.sets.of(run) == rows]
    count = len({run.candidate for run in tried})
    if count < _MANY_CANDIDATES:
        return
    noise = _noise(best, best.terms.metric)
    ranked = context.ranked.candidates
    alike = [run for run in tried if context.terms(run) == best.terms]
    if len(alike) != sum(len(candidate.runs) for candidate in ranked):
        ranked = candidates(alike, best.terms)
    close = [
        candidate for candidate in ranked if candidate.merit > best.merit - _CLOSE_ERRORS * noise
    ]
    if len(close) < _CLOSE_CANDIDATES:
        return
    yield Found(
        "warning",
        f"{count} candidates were tried on this test set, {len(close)} of them within noise of "
        f"the leader.{_luck(context, replace(context.ranked, candidates=ranked))}",
    )


def _luck(context: AuditContext, tried: CandidateSet) -> str:
    """Return a sentence, after a space, on how much of the leader's value is luck."""
    if sum(not candidate.missed_floors for candidate in tried.candidates) < MANY:
        return ""
    if len(tried.data) > _MOST_RUNS_RESAMPLED:
        return " `evallog compare` corrects the leader's value for having been picked."
    ranking = context.ranking(tried)
    if not (first := ranking.leader) or not (picked := ranking.selection):
        return ""
    return (
        f" Corrected for having been picked, the {ranking.metric} of {first.name} is "
        f"{rate(picked['corrected'])} rather than {rate(first.value)}, and no worse than "
        f"{rate(picked['lower_bound'])} with 95% confidence."
    )


def leader_in_dispute(context: AuditContext) -> Iterator[Found]:
    """Report a leader that is clearly behind another candidate on a metric besides the plan's."""
    best = _leader(context)
    if not best or not context.ranked:
        return
    eligible = [candidate for candidate in context.ranked.candidates if not candidate.missed_floors]
    disputes = []
    # The other metrics count rows, which a plan by incidents has chosen not to go by.
    for metric in () if best.terms.by_incident else RIVAL_METRICS:
        scored = {rival: value for rival in eligible if (value := rival.metric(metric)) is not None}
        if best not in scored:
            continue
        other = max(scored, key=scored.__getitem__)
        gap = scored[other] - scored[best]
        if gap >= _CLEAR_GAP and gap > _CLEAR_ERRORS * math.hypot(
            _noise(best, metric), _noise(other, metric)
        ):
            name = metric_name(metric, common_beta(best.terms))
            disputes.append(
                f"{other.name} on {name} ({rate(scored[other])} against {rate(scored[best])})"
            )
    if disputes:
        name = plan_metric_name(best.terms)
        detail = f"{best.name} leads on {name}, but is clearly behind {listed(disputes)}."
        if best.terms.metric in MONEY_METRICS:
            advice = "Nothing needs doing: the plan ranks by money, and those metrics count rows."
            yield Found("info", detail, advice)
        else:
            yield Found("warning", detail)


def alert_surge(context: AuditContext) -> Iterator[Found]:
    """Report a top-ranked model that raises far more alerts than the runner-up or a
    promoted run.
    """
    best = _leader(context)
    if not best or not context.ranked or best.alerts is None:
        return
    behind = [candidate for candidate in context.ranked.candidates if candidate.merit < best.merit]
    serving = [candidate for candidate in behind if context.ranked.aliases_of(candidate)]
    alerts = "alarms" if best.terms.by_incident else "alerts"
    for other in [*serving, *behind[:1]]:
        if other.alerts and best.alerts >= _SURGE * other.alerts:
            yield Found(
                "warning",
                f"{best.name} has {plan_metric_name(best.terms)} "
                f"{rate(best.value)} "
                f"against {rate(other.value)} for {other.name}, with "
                f"{best.alerts / other.alerts:.1f} "
                f"times the {alerts} ({amount(best.alerts)} against {amount(other.alerts)}).",
            )
            return


def single_seed(context: AuditContext) -> Iterator[Found]:
    """Report the ranked candidates that have only one seed."""
    ranked = context.ranked.candidates if context.ranked else ()
    if single := [candidate.name for candidate in ranked if len(candidate.runs) == 1]:
        yield Found(
            "info", f"Only one seed for {counted(len(single), 'candidate')}: {listed(single, 5)}."
        )
