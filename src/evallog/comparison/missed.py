"""How many positives a model missed in service, where nobody labelled its non-alerts."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics.tails import exact_share
from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.entries.events import ObservedCounts
from evallog.metrics.curves import Curve
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.metrics.intervals import SEED, interval
from evallog.results.shapes import MissedEstimate

# Chi-squared at 95%, by degrees of freedom.
_CHI_SQUARED = {1: 3.841, 2: 5.991, 3: 7.815, 4: 9.488, 5: 11.070}
# Recall must be this far above the false-alarm rate, since the estimate divides by the gap.
_LEAST_GAP = 0.05

MOVED = "the scores differ from those of the test set by more than a change in the class ratio"
TOO_WEAK = "on the test set, recall is not clearly above the false-alarm rate"
UNCHECKED = "without scores it cannot be checked that only the class ratio moved"
_TOO_COARSE = "the scores have too few values to check that only the class ratio moved"
_ASSUMED = {
    "audit-sample": "This assumes that the audited rows were drawn at random from all the "
    "non-alerts, and labelled rightly.",
    "adjusted-count": "This assumes that recall and the false-alarm rate are as on the test set, "
    "so it cannot show that recall held. The scores agree with that, but new positives that "
    "score like negatives would not show in them. Only an audit sample finds those.",
}


def estimated_misses(event: ObservedCounts) -> tuple[MissedEstimate | None, str | None]:
    """With what the estimate assumes, or why there is none. Neither, where misses were counted."""
    if event.missed is not None:
        return None, None
    estimate = event.missed_estimate
    if event.audited and event.audit_found is not None and event.events is not None:
        estimate = from_audit(event.events - event.alerts, event.audited, event.audit_found)
    if estimate:
        return estimate, _ASSUMED[estimate["method"]]
    reason = event.no_estimate or (
        "this batch was observed before evallog estimated them" if event.batch else UNCHECKED
    )
    return None, (
        f"The misses are not estimated: {reason}. Label a random sample of the non-alerts, and "
        "give --audited and --audit-found."
    )


def from_audit(non_alerts: float, audited: int, found: int) -> MissedEstimate:
    low, high = exact_share(found, audited - found)
    # The audited rows themselves are known.
    ends = [max(low * non_alerts, found), min(high * non_alerts, non_alerts - audited + found)]
    return {
        "value": non_alerts * found / audited,
        "interval": [float(end) for end in ends],
        "method": "audit-sample",
    }


class _Histogram(NamedTuple):
    """By bin of the scores: the weights of the rows, and the variance that they add."""

    mass: Floats
    squares: Floats

    @classmethod
    def of(cls, rows: Predictions, edges: Floats, chosen: Mask | slice = slice(None)) -> Self:
        assert rows.scores is not None
        bins = np.searchsorted(edges, rows.scores[chosen], "right")
        weights, squared = (None if x is None else x[chosen] for x in (rows.mass, rows.squares))
        mass, squares = (
            np.bincount(bins, x, len(edges) + 1).astype(float) for x in (weights, squared)
        )
        plain = cls(mass, squares)
        if rows.cluster_codes is None:
            return plain
        return cls(mass, squares * plain._effect(rows.cluster_codes[chosen], bins, weights))

    def _effect(
        self, clusters: NDArray[np.intp], bins: NDArray[np.intp], mass: Floats | None
    ) -> float:
        """The design effect of the share above an edge, at the edge where it is greatest."""
        size = len(self.mass)
        cells = np.bincount(clusters * size + bins, mass, (clusters.max() + 1) * size)
        under = np.cumsum(cells.reshape(-1, size), axis=1)
        sizes, shares = under[:, -1:], np.cumsum(self.shares)
        count = float(sizes.sum() ** 2 / (sizes**2).sum())
        between = ((under - sizes * shares) ** 2).sum(0) * count / max(count - 1, 0.1)
        squares = np.cumsum(self.squares)
        within = squares * (1 - shares) ** 2 + (squares[-1] - squares) * shares**2
        told = within > 1e-9 * squares[-1]
        return float(np.max(between[told] / within[told], initial=1.0))

    @property
    def shares(self) -> Floats:
        shares: Floats = self.mass / self.mass.sum()
        return shares

    @property
    def _typical(self) -> float:
        return float(self.squares.sum() / self.mass.sum())

    @property
    def covariance(self) -> Floats:
        """Of the shares, with half a row added to each bin."""
        mass, squares = self.mass + self._typical / 2, self.squares + self._typical**2 / 2
        moves = (np.eye(len(mass)) - mass / mass.sum()) / mass.sum()
        covariance: Floats = moves.T @ (squares[:, None] * moves)
        return covariance

    def draw_share(self, bins: Mask, rng: np.random.Generator) -> Floats:
        """Jeffreys' Beta, with each side at its effective size."""
        sides = []
        for side in (bins, ~bins):
            mass = self.mass[side].sum() + self._typical / 2
            scale = (self.squares[side].sum() + self._typical**2 / 2) / mass
            sides.append(rng.gamma(mass / scale, scale, DEFAULT_DRAWS))
        shares: Floats = sides[0] / (sides[0] + sides[1])
        return shares


def adjusted_count(tested: Predictions, batch: Predictions, cut: float) -> MissedEstimate | str:
    """From the batch's alert rate and the test set's two rates; or why there is no estimate."""
    curve = Curve.of(tested)
    if not curve.positives.above(cut) or not curve.negatives.total:
        return TOO_WEAK
    edges = _edges(curve, cut)
    positives, negatives = (_Histogram.of(tested, edges, tested.labels == code) for code in (1, 0))
    seen, alerts = _Histogram.of(batch, edges), np.append(False, edges >= cut)
    three, rng = (positives, negatives, seen), np.random.default_rng(SEED)
    recall, alarms, rate = (each.shares[alerts].sum() for each in three)
    recalls, false_alarms, rates = (each.draw_share(alerts, rng) for each in three)
    gaps = recalls - false_alarms
    if min(recall - alarms, np.quantile(gaps, 0.01)) < _LEAST_GAP:
        return TOO_WEAK
    prevalence = float(np.clip((rate - alarms) / (recall - alarms), 0, 1))
    if reason := _objection(positives, negatives, seen, prevalence):
        return reason
    rows = seen.mass.sum()
    prevalences = np.clip((rates - false_alarms) / np.maximum(gaps, _LEAST_GAP), 0, 1)
    most = float(seen.mass[~alerts].sum())
    value = min(float(rows * prevalence * max(1 - recall, 0)), most)
    ends = interval(rng.poisson(rows * prevalences * (1 - recalls)) * 1.0, value, (0, most))
    assert ends is not None
    return {"value": value, "interval": ends, "method": "adjusted-count"}


def _edges(curve: Curve, cut: float) -> Floats:
    """Four points of the negatives, the threshold, and the median of the caught positives."""
    wanted = [
        (curve.negatives, curve.negatives.total * np.array([0.75, 0.5, 0.25, 0.1])),
        (curve.positives, np.array([curve.positives.above(cut) / 2])),
    ]
    edges = [cut]
    for side, masses in wanted:
        # The highest scores with more than these weights at or above them.
        places = np.searchsorted(-side.above(side.scores), -masses) - 1
        edges += side.scores[np.maximum(places, 0)].tolist()
    return np.unique(edges)


def _objection(
    positives: _Histogram, negatives: _Histogram, seen: _Histogram, prevalence: float
) -> str | None:
    """Unless the batch's scores are some mixture of the test set's positives and negatives."""
    used = positives.mass + negatives.mass + seen.mass > 0
    if used.sum() < 3:
        return _TOO_COARSE
    positives, negatives, seen = (
        _Histogram(each.mass[used], each.squares[used]) for each in (positives, negatives, seen)
    )
    noise = seen.covariance + prevalence**2 * positives.covariance
    noise += (1 - prevalence) ** 2 * negatives.covariance
    # The shares add up to 1, so one bin is left out.
    precision = np.linalg.pinv(noise[1:, 1:])
    apart, moved = ((each.shares - negatives.shares)[1:] for each in (positives, seen))
    best = np.clip(apart @ precision @ moved / (apart @ precision @ apart), 0, 1)
    left = moved - best * apart
    return MOVED if left @ precision @ left > _CHI_SQUARED[int(used.sum()) - 2] else None
