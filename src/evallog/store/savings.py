"""Works out the savings of a run that does not store them, in Python and in SQL alike.

A run stores its savings only if its plan counts money. For any other run they follow from its
expected cost and its plan's constant costs.
"""

from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, case, func, select

from evallog.basics.terms import Terms
from evallog.entries.events import RunRecord
from evallog.results.shapes import Metrics
from evallog.store.schema import plans, runs


def _cost_without_model(plan: Any, prevalence: Any, lesser: Callable[[Any, Any], Any]) -> Any:
    """Return the cost per row of alerting on nothing or on everything, whichever is cheaper.

    `plan` is either a plan's terms or the columns of the `plans` table, which have the same names.
    """
    return lesser(plan.cost_fn * prevalence, plan.cost_fp * (1 - prevalence))


def metrics_under(run: RunRecord, terms: Terms) -> Metrics:
    """Return all of a run's metrics, with the savings that follow from its plan's costs."""
    cost = run.metrics["expected_cost"]
    if run.multi_label:
        # The mean of the labels' savings does not follow from their mean cost, so it is stored.
        return run.metrics
    if terms.counts_money or cost is None or terms.cost_fn is None or terms.cost_fp is None:
        return run.metrics
    baseline = _cost_without_model(terms, terms.deploy_prevalence or run.totals.prevalence, min)
    return {**run.metrics, "savings": 1 - cost / baseline if baseline else None}


def savings_column() -> ColumnElement[Any]:
    """Return SQL for the savings that `metrics_under` gives."""
    prevalence = func.coalesce(plans.c.deploy_prevalence, runs.c.prevalence)
    baseline = _cost_without_model(plans.c, prevalence, _lesser_in_sql)
    saved = 1 - runs.c.expected_cost / func.nullif(baseline, 0, type_=baseline.type)
    from_plan = select(saved).where(
        plans.c.experiment == runs.c.experiment,
        plans.c.version == runs.c.plan_version,
        plans.c.cost_fn_col.is_(None),
        plans.c.cost_fp_col.is_(None),
    )
    has_cost = runs.c.expected_cost.is_not(None)
    return func.coalesce(runs.c.savings, case((has_cost, from_plan.scalar_subquery())))


def _lesser_in_sql(first: ColumnElement[Any], second: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((first < second, first), else_=second)
