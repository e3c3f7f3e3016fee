"""Estimates how many positives a model missed in service, where its non-alerts have no labels.

There are two methods. An *audit sample* labels some non-alerts at random and scales up what it
finds. The *adjusted count* (Forman 2008) infers the prevalence from the alert rate, assuming that
recall and the false-alarm rate are as they were on the test set.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evallog.basics.messages import option
from evallog.basics.tails import exact_share
from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.entries.events import ObservedCounts
from evallog.metrics.curves import Curve
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.metrics.intervals import SEED, interval
from evallog.metrics.sampling import sampled_by_score
from evallog.results.shapes import MissedEstimate

# Chi-squared at 95%, by degrees of freedom.
_CHI_SQUARED = {1: 3.841, 2: 5.991, 3: 7.815, 4: 9.488, 5: 11.070}
# A judgement: recall must be this far above the false-alarm rate, in all but this share of the
# draws, since the estimate divides by the gap between them.
_LEAST_GAP, _CHANCE = 0.05, 0.01
# A judgement: the scores are binned where these shares of the test set's negatives lie above.
_NEGATIVE_SHARES = (0.75, 0.5, 0.25, 0.1)
# numpy cannot draw a Poisson count with a mean much over this, and its noise is negligible there.
_LARGEST_POISSON_MEAN = 1e18

MOVED = "the scores differ from those of the test set by more than a change in the class ratio"
TOO_WEAK = "on the test set, recall is not clearly above the false-alarm rate"
UNCHECKED = "without scores it cannot be checked that only the class ratio moved"
_TOO_COARSE = "the scores have too few values to check that only the class ratio moved"
_SAMPLED = "the labels of the test set were sampled by score, which leaves its recall too uncertain"
_ASSUMED = {
    "audit-sample": "This assumes that the audited rows were drawn at random from all the "
    "non-alerts, and labelled rightly.",
    "adjusted-count": "This assumes that recall and the false-alarm rate are as on the test set, "
    "so it cannot show that recall held. The scores agree with that, but new positives that "
    "score like negatives would not show in them. Only an audit sample finds those.",
}


def estimated_misses(
    event: ObservedCounts, *, by_incident: bool
) -> tuple[MissedEstimate | None, str | None]:
    """Return an estimate of the positives that a model missed in service, and a note on it.

    The note says what the estimate assumes, or why no estimate is possible. If the misses were
    counted, both results are None.
    """
    if event.missed is not None:
        return None, None
    if by_incident:
        return None, (
            "The misses are not estimated: missed incidents cannot be told from the alarms alone. "
            f"Observe a batch with all its labels, or counts with {option('missed')}."
        )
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
        f"give the number labelled as {option('audited')} and the positives among them as "
        f"{option('audit_found')}."
    )


def from_audit(non_alerts: float, audited: int, found: int) -> MissedEstimate:
    """Estimate the misses among all non-alerts from the positives in a random sample of them."""
    low, high = exact_share(found, audited - found)
    # The audited rows themselves are known.
    ends = [max(low * non_alerts, found), min(high * non_alerts, non_alerts - audited + found)]
    return {
        "value": non_alerts * found / audited,
        "interval": [float(end) for end in ends],
        "method": "audit-sample",
    }


class _Histogram(NamedTuple):
    """The total weight of the rows in each bin of the scores, and the variance of that total."""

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
        """Return the factor by which clustering raises the variance of a histogram of scores.

        The factor is measured on the share of rows below each bin edge, and the greatest is
        returned.
        """
        size = len(self.mass)
        cells = np.bincount(clusters * size + bins, mass, (clusters.max() + 1) * size)
        under = np.cumsum(cells.reshape(-1, size), axis=1)
        sizes, shares = under[:, -1:], np.cumsum(self.shares)
        count = float(sizes.sum() ** 2 / (sizes**2).sum())
        between = ((under - sizes * shares) ** 2).sum(0) * count / max(count - 1, 0.1)
        squares = np.cumsum(self.squares)
        within = squares * (1 - shares) ** 2 + (squares[-1] - squares) * shares**2
        measurable = within > 1e-9 * squares[-1]
        return float(np.max(between[measurable] / within[measurable], initial=1.0))

    @property
    def shares(self) -> Floats:
        shares: Floats = self.mass / self.mass.sum()
        return shares

    @property
    def _typical(self) -> float:
        return float(self.squares.sum() / self.mass.sum())

    @property
    def covariance(self) -> Floats:
        """Return the covariance matrix of the bins' shares, with half a row added to each bin."""
        mass, squares = self.mass + self._typical / 2, self.squares + self._typical**2 / 2
        moves = (np.eye(len(mass)) - mass / mass.sum()) / mass.sum()
        covariance: Floats = moves.T @ (squares[:, None] * moves)
        return covariance

    def draw_share(self, bins: Mask, rng: np.random.Generator) -> Floats:
        """Draw plausible values of the share of rows in the given bins, under Jeffreys' prior."""
        sides = []
        for side in (bins, ~bins):
            mass = self.mass[side].sum() + self._typical / 2
            scale = (self.squares[side].sum() + self._typical**2 / 2) / mass
            sides.append(rng.gamma(mass / scale, scale, DEFAULT_DRAWS))
        shares: Floats = sides[0] / (sides[0] + sides[1])
        return shares


def adjusted_count(tested: Predictions, batch: Predictions, cut: float) -> MissedEstimate | str:
    """Estimate how many positives a model missed in a batch without labels, from its alert rate.

    This assumes that recall and the false-alarm rate are as on the test set. If no estimate can be
    trusted, return the reason as text.
    """
    curve = Curve.of(tested)
    if not curve.positives.above(cut) or not curve.negatives.total:
        return TOO_WEAK
    if sampled_by_score(tested):
        return _SAMPLED
    edges = _edges(curve, cut)
    positives, negatives = (_Histogram.of(tested, edges, tested.labels == code) for code in (1, 0))
    seen, alerts = _Histogram.of(batch, edges), np.append(False, edges >= cut)
    histograms, rng = (positives, negatives, seen), np.random.default_rng(SEED)
    recall, alarms, rate = (rows.shares[alerts].sum() for rows in histograms)
    recalls, false_alarms, rates = (rows.draw_share(alerts, rng) for rows in histograms)
    gaps = recalls - false_alarms
    if min(recall - alarms, np.quantile(gaps, _CHANCE)) < _LEAST_GAP:
        return TOO_WEAK
    prevalence = float(np.clip((rate - alarms) / (recall - alarms), 0, 1))
    if reason := _objection(positives, negatives, seen, prevalence):
        return reason
    rows = seen.mass.sum()
    prevalences = np.clip((rates - false_alarms) / np.maximum(gaps, _LEAST_GAP), 0, 1)
    most = float(seen.mass[~alerts].sum())
    value = min(float(rows * prevalence * max(1 - recall, 0)), most)
    means = rows * prevalences * (1 - recalls)
    counts = means if means.max() > _LARGEST_POISSON_MEAN else rng.poisson(means).astype(float)
    ends = interval(counts, value, (0, most))
    assert ends is not None
    return {"value": value, "interval": ends, "method": "adjusted-count"}


def _edges(curve: Curve, cut: float) -> Floats:
    """Return the edges of a histogram of scores, for comparing a batch with the test set.

    The edges are the threshold, four quantiles of the negatives' scores, and the median score of
    the positives that were caught.
    """
    wanted = [
        (curve.negatives, curve.negatives.total * np.array(_NEGATIVE_SHARES)),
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
    """Return why a batch's misses cannot be estimated from its alert rate, or None if they can.

    They can if some mixture of the test set's positives and negatives fits the batch's scores, by a
    chi-squared test at 5%.
    """
    used = positives.mass + negatives.mass + seen.mass > 0
    if used.sum() < 3:
        return _TOO_COARSE
    positives, negatives, seen = (
        _Histogram(rows.mass[used], rows.squares[used]) for rows in (positives, negatives, seen)
    )
    noise = seen.covariance + prevalence**2 * positives.covariance
    noise += (1 - prevalence) ** 2 * negatives.covariance
    # The shares add up to 1, so one bin is left out.
    precision = np.linalg.pinv(noise[1:, 1:])
    apart, moved = ((rows.shares - negatives.shares)[1:] for rows in (positives, seen))
    best = np.clip(apart @ precision @ moved / (apart @ precision @ apart), 0, 1)
    left = moved - best * apart
    return MOVED if left @ precision @ left > _CHI_SQUARED[int(used.sum()) - 2] else None
