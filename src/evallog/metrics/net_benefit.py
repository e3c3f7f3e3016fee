"""Works out decision curves: the net benefit of acting on a risk (Vickers and Elkin 2006)."""

from evallog.datasets.predictions import Floats
from evallog.metrics.cells import Cells, Value


def net_benefit(cells: Cells, risks: Floats) -> Value:
    """Return the net benefit of a model at each risk threshold t, for a decision curve.

    Net benefit is (TP − FP · t / (1 − t)) / rows: someone who acts from a risk of t on holds a
    false alarm to be worth t / (1 − t) of a hit. `cells` has the confusion matrix at each of the
    risks, which must be under 1.
    """
    return (cells.tp - cells.fp * risks / (1 - risks)) / cells.total


def of_alerting_on_all(prevalence: float, risks: Floats) -> Value:
    """Return the net benefit of alerting on every row, at each risk threshold."""
    return net_benefit(Cells(prevalence, 1 - prevalence, 0.0, 0.0), risks)
