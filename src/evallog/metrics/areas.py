"""Works out average precision and ROC AUC, and how far each row moves these two areas."""

import numpy as np

from evallog.datasets.predictions import Floats
from evallog.metrics.curves import Curve


class Areas:
    """Average precision and ROC AUC of scores with both classes, and each row's influence on them.

    A row matters only by where its score lies among the positives' scores, here called steps.
    """

    def __init__(self, curve: Curve) -> None:
        self._steps = curve.positive_scores
        cells = curve.at(self._steps)
        positives, negatives = curve.positives.total, curve.negatives.total
        shares = -np.diff(cells.tp, append=0.0) / positives
        precision = cells.precision
        beaten = (
            1 - (cells.fp + curve.negatives.above(self._steps, inclusive=False)) / 2 / negatives
        )
        self.values = np.array([shares @ precision, shares @ beaten])

        # A row is an alert at every positive's score up to its own.
        pull = shares / cells.alerts
        gained = np.cumsum(pull * (1 - precision))
        self._of_positive = np.array(
            [
                (precision - self.values[0]) / positives + gained,
                (beaten - self.values[1]) / positives,
            ]
        )
        # A negative lies under the first step, on that step, between two steps, and so on.
        under = np.append(0.0, np.repeat(np.cumsum(shares), 2))
        under[1::2] -= shares / 2
        lost = np.append(0.0, np.repeat(np.cumsum(pull * precision), 2))
        self._of_negative = np.array([-lost, (1 - under - self.values[1]) / negatives])
        # Each positive counts towards its own precision, which lifts the average by this much
        # for each unit of the positive's weight.
        self.self_credit = float(gained[-1])
        self._hits, self._alerts = shares * cells.tp, cells.alerts

    def loss_to(self, weight: float) -> float:
        """Return how far average precision would fall if one more negative row scored highest.

        `weight` is the weight of that added row.
        """
        return float(self._hits @ (1 / self._alerts - 1 / (self._alerts + weight)))

    def influence(self, positive: bool, scores: Floats) -> Floats:
        """Return how much average precision and ROC AUC change if a row is added at each score.

        The change is for each unit of the row's weight. `positive` gives the class of the added
        rows.
        """
        # Scores often come in order, a block at a time, and then lie among only a few steps.
        ends = scores.min(initial=np.inf), scores.max(initial=-np.inf)
        first, last = np.searchsorted(self._steps, ends, "right")
        passed = first + np.searchsorted(self._steps[first:last], scores, "right")
        if positive:
            # A positive that weighs nothing has no step. Any influence will do for it.
            return np.asarray(self._of_positive.take(passed - 1, axis=1))
        tied = self._steps[passed - 1] == scores
        moves: Floats = self._of_negative.take(2 * passed - tied, axis=1)
        return moves
