"""What only the scores can tell, with 95% intervals: the two areas, and calibration.

Each figure's variance is the sum of the squared influences of its rows, or of its clusters.
docs/methods.md has the method, and `benchmarks/calibration.py` sets its constants.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evallog.basics.tails import Z, wilson
from evallog.datasets.predictions import Floats, Predictions
from evallog.entries.events import ScoreQuality
from evallog.metrics.areas import Areas
from evallog.metrics.calibration import Figures, are_probabilities
from evallog.metrics.clusters import design_effect, freedom_of, widening
from evallog.metrics.curves import BLOCK, Curve
from evallog.metrics.intervals import FOLD_WIDENING
from evallog.results.shapes import Calibration, Estimate, Interval

# The weight, in rows, of the belief that a row counts either wholly or not at all. It stands in
# for the rare bad case that a small sample lacks.
_PRIOR = 0.25
# The bias of average precision is this many times its first-order term, and that of this share
# of one heavy negative.
_FURTHER, _UNSEEN = 1.5, 0.25


class _Part(NamedTuple):
    """One class against the rest, in one repeat. A run's figures are the mean of its parts'."""

    code: int
    scores: Floats
    areas: Areas
    figures: Figures | None

    @property
    def values(self) -> Floats:
        return np.append(self.areas.values, self.figures.values if self.figures else [])

    def influence(self, positive: bool, scores: Floats) -> Floats:
        kinds = (self.areas, self.figures) if self.figures else (self.areas,)
        return np.concatenate([each.influence(positive, scores) for each in kinds])


class _Noise(NamedTuple):
    """Of one figure."""

    # As if the rows were independent.
    variance: float
    # How many times greater clusters and folds make it.
    effect: float

    def rows(self, grain: float, coarsest: float) -> float:
        """How many all-or-nothing rows tell as much. `coarsest` is the variance of one."""
        fineness = (self.variance / grain**2 + _PRIOR) / (coarsest / grain + _PRIOR)
        return 1 / (grain * fineness * self.effect)


def score_quality(rows: Predictions, curve: Curve | None = None) -> ScoreQuality | None:
    """None without scores, or with one class only. `curve` saves sorting the rows again."""
    if rows.scores is None and rows.class_scores is None:
        return None
    support, squares = _by_class(rows, rows.mass), _by_class(rows, rows.squares)
    present = np.flatnonzero(support)
    if len(present) < 2:
        return None
    if rows.class_scores is not None:
        codes = present
        parts = [
            _Part(code, scores, Areas(Curve(rows.labels == code, scores, rows.mass)), None)
            for code in map(int, present)
            for scores in _class_scores(rows, code)
        ]
        curve = None
    else:
        codes = np.array([1])
        parts, curve = _binary_parts(rows, curve)
    values = np.mean([part.values for part in parts], axis=0)
    noises = _noises(rows, parts, curve, support, squares)

    # The share of a figure that one row can be: one over the effective number of rows.
    own = squares[codes] / support[codes] ** 2
    rest = (squares.sum() - squares[codes]) / (support.sum() - support[codes]) ** 2
    grain = float((own + rest).sum() / len(codes) ** 2)
    flattery = float(np.mean([_flattery(part, support, squares) for part in parts]))
    return ScoreQuality(
        {
            "average_precision": _share(values[0], noises[0], grain, flattery),
            "roc_auc": _share(values[1], noises[1], grain),
        },
        _calibration(values[2:], noises[2:], float(own[0]), grain) if parts[0].figures else None,
    )


def _flattery(part: _Part, support: Floats, squares: Floats) -> float:
    """How far a sample's average precision may lie above the truth by its bias alone."""
    own, rest = np.arange(len(support)) == part.code, np.arange(len(support)) != part.code
    positive, negative = (squares[side].sum() / support[side].sum() for side in (own, rest))
    # Where negatives were thinned out, the few that outscore the top positives are often missing.
    unseen = part.areas.loss_to(_UNSEEN * max(negative - positive, 0))
    return float(_FURTHER * part.areas.flattery * positive + unseen)


def _by_class(rows: Predictions, amounts: Floats | None) -> Floats:
    sums = np.zeros(len(rows.classes))
    for block in _blocks(rows):
        weights = None if amounts is None else amounts[block]
        sums += np.bincount(rows.labels[block], weights, len(sums))
    return sums


def _blocks(rows: Predictions) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, len(rows), BLOCK))


def _class_scores(rows: Predictions, code: int) -> list[Floats]:
    repeats = rows.repeats.values() or [rows]
    return [each.class_scores[:, code] for each in repeats if each.class_scores is not None]


def _binary_parts(rows: Predictions, curve: Curve | None) -> tuple[list[_Part], Curve | None]:
    """And their curve, if there is only one."""
    repeats = [each.scores for each in rows.repeats.values() or [rows]]
    probabilities, parts = are_probabilities(rows), []
    for scores in repeats:
        assert scores is not None
        if curve is None or len(repeats) > 1:
            curve = Curve(rows.labels == 1, scores, rows.mass)
        parts.append(_Part(1, scores, Areas(curve), Figures(curve) if probabilities else None))
    return parts, curve if len(repeats) == 1 else None


def _noises(
    rows: Predictions, parts: Sequence[_Part], curve: Curve | None, support: Floats, squares: Floats
) -> list[_Noise]:
    folds = FOLD_WIDENING**2 if rows.folds is not None else 1.0
    variances, clusters = np.zeros(len(parts[0].values)), rows.cluster_codes
    if curve and rows.weights is None and clusters is None:
        # Which row is which does not matter here, and sorted scores are looked up faster.
        for positive, scores, counts in curve.blocks():
            variances += parts[0].influence(positive, scores) ** 2 @ counts
        return [_Noise(each, folds) for each in variances.tolist()]

    masses, squared = rows.mass, rows.squares
    by_cluster = np.zeros((len(variances), 0 if clusters is None else clusters.max() + 1))
    for block in _blocks(rows):
        labels = rows.labels[block]
        moves = np.zeros((len(variances), len(labels)))
        for part in parts:
            scores, members = part.scores[block], np.flatnonzero(labels == part.code)
            own = part.influence(False, scores)
            own[:, members] = part.influence(True, scores[members])
            moves += own / len(parts)
        variances += (moves**2).sum(1) if squared is None else moves**2 @ squared[block]
        if clusters is not None:
            for sums, each in zip(by_cluster, moves, strict=True):
                np.add.at(sums, clusters[block], each if masses is None else each * masses[block])
    if clusters is None:
        return [_Noise(each, folds) for each in variances.tolist()]

    # Each cluster's share of the class that the fewest clusters make up.
    shares, grain = np.zeros(1), 1.0
    for code in np.flatnonzero(support):
        mine = rows.labels == code
        held = np.bincount(
            clusters[mine], None if masses is None else masses[mine], by_cluster.shape[1]
        )
        if (held @ held) / support[code] ** 2 > shares @ shares:
            shares, grain = held / support[code], squares[code] / support[code] ** 2
    size, effective = max(shares @ shares / grain, 1), 1 / float(shares @ shares)
    noises = []
    for variance, sums in zip(variances.tolist(), by_cluster, strict=True):
        # A large cluster pulls the figure towards itself, and so hides part of its own influence.
        left_out = sums / np.sqrt(np.maximum(1 - shares, 1e-3))
        told = variance > 0 and effective > 1.001
        measured = left_out @ left_out / variance if told else math.nan
        effect = design_effect(measured, size, freedom_of(np.nan_to_num(left_out), effective))
        noises.append(_Noise(variance, folds * float(effect)))
    return noises


def _share(value: float, noise: _Noise, grain: float, bias: float = 0.0) -> Interval:
    """For a figure from 0 to 1. Its upward bias is itself unsure, so only the low end moves."""
    value = min(max(value, 0.0), 1.0)
    rows = noise.rows(grain, value * (1 - value))
    low, high = wilson(max(value - bias, 0.0), rows)[0], wilson(value, rows)[1]
    # The last digits depend on the order of the sums, as do those of the run's own value.
    ends = max(min(low, value - 1e-9), 0.0), min(max(high, value + 1e-9), 1.0)
    return [round(float(end), 9) for end in ends]


def _amount(value: float, noise: _Noise, grain: float) -> Interval:
    """For a figure from 0 up: the score interval of a Poisson count."""
    rows = noise.rows(grain, value)
    root = math.sqrt(value * rows + Z * Z / 4)
    return [min((root - Z / 2) ** 2 / rows, value), max((root + Z / 2) ** 2 / rows, value)]


def _calibration(
    values: Floats, noises: Sequence[_Noise], positive_grain: float, grain: float
) -> Calibration:
    ratio, slope, loss = values.tolist()
    per_positive = noises[0]._replace(variance=noises[0].variance / ratio / ratio)
    error = math.sqrt(noises[1].variance * noises[1].effect)
    reach = Z * error * float(widening(1 / grain / 2))
    return {
        "observed_expected": _estimate(
            ratio, [ratio * end for end in _amount(1.0, per_positive, positive_grain)]
        ),
        "slope": _estimate(slope, [slope - reach, slope + reach]),
        "brier_skill": _estimate(1 - loss, [1 - end for end in _amount(loss, noises[2], grain)]),
    }


def _estimate(value: float, ends: Interval) -> Estimate:
    if not all(map(math.isfinite, (value, *ends))):
        return {"value": None, "interval": None}
    return {"value": value, "interval": sorted(ends)}
