"""Gives average precision and ROC AUC within the folds of a cross-validation.

A cross-validated run's own areas are *pooled*: they rank all out-of-fold scores together, though
each fold's scores come from another model. If those models score on different scales, the pooled
areas are lower than any one model's (Forman and Scholz 2010). The folds' own areas are not.
"""

from evallog.basics.values import mean
from evallog.entries.events import RunRecord
from evallog.results.shapes import Metrics


def mean_of_folds(run: RunRecord) -> Metrics:
    """Return the mean average precision and ROC AUC of the folds that hold more than one class.

    Both are None if there is no such fold, as in leave-one-out.
    """
    folds = [fold.measurement for fold in run.folds or () if fold.measurement.roc_auc is not None]
    return {
        "average_precision": mean(f.average_precision for f in folds) if folds else None,
        "roc_auc": mean(fold.roc_auc for fold in folds) if folds else None,
    }
