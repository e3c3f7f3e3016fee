"""Works out the savings of a run whose entry does not hold them.

An entry holds a run's savings only if its plan counts money. For any other run they follow from its
expected cost and its plan's constant costs.
"""

from evallog.basics.terms import Terms
from evallog.entries.events import RunRecord
from evallog.results.shapes import Metrics


def metrics_under(run: RunRecord, terms: Terms) -> Metrics:
    """Return all of a run's metrics, with the savings that follow from its plan's costs."""
    cost = run.metrics["expected_cost"]
    if run.multi_label:
        # The mean of the labels' savings does not follow from their mean cost, so it is stored.
        return run.metrics
    if terms.counts_money or cost is None or terms.cost_fn is None or terms.cost_fp is None:
        return run.metrics
    prevalence = terms.deploy_prevalence or run.totals.prevalence
    # The cost per row of alerting on nothing or on everything, whichever is cheaper.
    baseline = min(terms.cost_fn * prevalence, terms.cost_fp * (1 - prevalence))
    return {**run.metrics, "savings": 1 - cost / baseline if baseline else None}
