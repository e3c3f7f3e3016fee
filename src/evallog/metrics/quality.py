"""Gives 95% intervals for average precision, ROC AUC and the measures of calibration.

A row's *influence* on a figure is how far a unit of its weight moves the figure. The figure's
variance is the sum of the squared influences of the rows, or of the clusters (the infinitesimal
jackknife; for ROC AUC this is the method of DeLong and others 1988).
See docs/background/methods.md.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evallog.basics.tails import Z, wilson
from evallog.datasets.predictions import Floats, Predictions, class_totals
from evallog.entries.events import ScoreQuality
from evallog.metrics.areas import Areas
from evallog.metrics.calibration import CalibrationFigures, are_probabilities
from evallog.metrics.clusters import MORE_THAN_ONE_CLUSTER, design_effect, freedom_of, widening
from evallog.metrics.curves import BLOCK, Curve
from evallog.metrics.intervals import FOLD_WIDENING
from evallog.metrics.sampling import UNSEEN_ROWS, sampled_by_score
from evallog.results.shapes import Calibration, Estimate, Interval

# These three constants were chosen on `benchmarks/calibration.py`.
# The weight, in rows, of the belief that a row counts either wholly or not at all. That belief
# stands in for the rare bad case that a small sample lacks.
_PRIOR_ROWS = 0.25
# The upward bias of average precision is taken to be this many times its first-order term.
_BIAS_FACTOR = 1.5
# Where negatives were down-sampled, this share of one may be missing from the top of the ranking.
_MISSING_NEGATIVE = 0.25
# Unseen positives are spread over this many scores. A judgement: more would change little.
_UNSEEN_SCORES = 50


class _OneAgainstRest(NamedTuple):
    """The scores for one class against all others, with the metrics that follow from them.

    A run's average precision, ROC AUC and calibration are means over its classes, and over the
    repeats of a cross-validation.
    """

    code: int
    scores: Floats
    areas: Areas
    calibration: CalibrationFigures | None

    @property
    def values(self) -> Floats:
        """Return average precision and ROC AUC, followed by any calibration figures."""
        return np.append(self.areas.values, self.calibration.values if self.calibration else [])

    def influence(self, positive: bool, scores: Floats) -> Floats:
        """Return how much a row added at each score moves average precision, ROC AUC and
        calibration.

        The change is for each unit of the row's weight.
        """
        kinds = (self.areas, self.calibration) if self.calibration else (self.areas,)
        return np.concatenate([kind.influence(positive, scores) for kind in kinds])


class _Noise(NamedTuple):
    """The sampling variance of one figure."""

    # The variance if the rows were independent.
    variance: float
    # How many times greater clusters and folds make the variance.
    effect: float

    def rows(self, row_share: float, one_row_variance: float) -> float:
        """Return the sample size at which a simple proportion would be as uncertain as this metric.

        A binomial or Poisson interval can then be used for the metric. `row_share` is one over the
        effective number of rows, and `one_row_variance` is the variance of a single trial.
        """
        seen = self.variance / row_share**2 + _PRIOR_ROWS
        fineness = seen / (one_row_variance / row_share + _PRIOR_ROWS)
        return 1 / (row_share * fineness * self.effect)


def score_quality(
    rows: Predictions, curve: Curve | None = None, *, sampled: bool | None = None
) -> ScoreQuality | None:
    """Return the intervals of average precision and ROC AUC, and the calibration of the scores.

    Return None if the rows have no scores or only one class. Giving `curve` saves sorting the
    rows again. `sampled` says whether the labels were sampled by score; by default the weights
    decide.
    """
    if rows.scores is None and rows.class_scores is None:
        return None
    support, squares = _by_class(rows, rows.mass), _by_class(rows, rows.squares)
    present = np.flatnonzero(support)
    if len(present) < 2:
        return None
    if sampled is None:
        sampled = sampled_by_score(rows)
    if rows.class_scores is not None:
        codes, curve = present, None
        parts = [
            _OneAgainstRest(
                code, scores, Areas(Curve(rows.labels == code, scores, rows.mass)), None
            )
            for code in map(int, present)
            for scores in _class_scores(rows, code)
        ]
    else:
        codes = np.array([1])
        parts, curve = _binary_parts(rows, curve)
    values = np.mean([part.values for part in parts], axis=0)
    noises = _noises(rows, parts, curve, support, squares)

    # The share of a figure that one row can be: one over the effective number of rows.
    positive_shares = squares[codes] / support[codes] ** 2
    negative_shares = (squares.sum() - squares[codes]) / (support.sum() - support[codes]) ** 2
    row_share = float((positive_shares + negative_shares).sum() / len(codes) ** 2)
    bias = float(np.mean([_upward_bias(part, support, squares, sampled) for part in parts]))
    ends = [
        _share_interval(values[0], noises[0], row_share, bias),
        _share_interval(values[1], noises[1], row_share),
    ]
    if parts[0].calibration:
        ends += _calibration_intervals(values[2:], noises[2:], float(positive_shares[0]), row_share)
    if sampled:
        shifts = np.mean([_with_unseen_positives(rows, p) - p.values for p in parts], axis=0)
        ends = list(map(_stretched, ends, values.tolist(), shifts.tolist()))
        # One heavy positive that scores low may be a fluke, and Wilson's interval does not reach
        # high enough for that (`benchmarks/sampling.py`).
        (low, high), error = ends[1], math.sqrt(noises[1].variance * noises[1].effect)
        ends[1] = [low, max(high, float(values[1]) + Z * error)]
    precision_ends, auc_ends = (
        [round(min(max(end, 0.0), 1.0), 9) for end in both] for both in ends[:2]
    )
    return ScoreQuality(
        {"average_precision": precision_ends, "roc_auc": auc_ends},
        _calibration(values[2:], ends[2:]) if parts[0].calibration else None,
    )


def _upward_bias(part: _OneAgainstRest, support: Floats, squares: Floats, sampled: bool) -> float:
    """Return how far a sample's average precision may lie above the truth through bias alone."""
    in_class = np.arange(len(support)) == part.code
    positive_weight = squares[in_class].sum() / support[in_class].sum()
    negative_weight = squares[~in_class].sum() / support[~in_class].sum()
    bias = _BIAS_FACTOR * part.areas.self_credit * positive_weight
    if not sampled:
        # Where negatives were down-sampled, the few that outscore the top positives are often
        # missing. Sampling by score keeps the top rows, whatever their labels.
        bias += part.areas.loss_to(_MISSING_NEGATIVE * max(negative_weight - positive_weight, 0))
    return float(bias)


def _with_unseen_positives(rows: Predictions, part: _OneAgainstRest) -> Floats:
    """Return average precision, ROC AUC and any calibration figures with extra positives added.

    The extra positives stand for those that may lie among unlabelled rows, where only a sample
    chosen by score was labelled. As many are added as a 95% interval allows where none was seen.
    They get the scores and weights of the heavily weighted negative rows.
    """
    assert rows.mass is not None and rows.squares is not None
    positive = rows.labels == part.code
    scores, squares = part.scores[~positive], rows.squares[~positive]
    order = np.argsort(scores)
    levels = (np.arange(_UNSEEN_SCORES) + 0.5) / _UNSEEN_SCORES * squares.sum()
    unseen_scores = scores[order[np.searchsorted(np.cumsum(squares[order]), levels)]]
    weight = UNSEEN_ROWS * squares.sum() / rows.mass[~positive].sum() / _UNSEEN_SCORES
    curve = Curve(
        np.append(positive, np.ones(_UNSEEN_SCORES, bool)),
        np.append(part.scores, unseen_scores),
        np.append(rows.mass, np.full(_UNSEEN_SCORES, weight)),
    )
    calibration = CalibrationFigures(curve) if part.calibration else None
    return part._replace(areas=Areas(curve), calibration=calibration).values


def _stretched(ends: Interval, value: float, shift: float) -> Interval:
    """Widen a confidence interval on one side, to allow for a further error of size `shift`.

    The sign of `shift` picks the side. The errors are independent, so their squares are added.
    """
    low, high = ends
    if shift < 0:
        low = value - math.hypot(value - low, shift)
    elif shift > 0:
        high = value + math.hypot(high - value, shift)
    return [low, high]


def _by_class(rows: Predictions, amounts: Floats | None) -> Floats:
    """Return the sum of a per-row value in each class, or each class's row count if it is None."""
    sums = np.zeros(len(rows.classes))
    for block in _blocks(rows):
        weights = None if amounts is None else amounts[block]
        sums += class_totals(rows.labels[block], weights, len(sums))
    return sums


def _blocks(rows: Predictions) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, len(rows), BLOCK))


def _class_scores(rows: Predictions, code: int) -> list[Floats]:
    repeats = rows.repeats.values() or [rows]
    return [repeat.class_scores[:, code] for repeat in repeats if repeat.class_scores is not None]


def _binary_parts(
    rows: Predictions, curve: Curve | None
) -> tuple[list[_OneAgainstRest], Curve | None]:
    """Return average precision, ROC AUC and calibration for each repeat of a two-class run.

    A run without cross-validation has one repeat. With one repeat the sorted scores (a `Curve`) are
    returned too, for reuse.
    """
    repeats = [repeat.scores for repeat in rows.repeats.values() or [rows]]
    probabilities, parts = are_probabilities(rows), []
    for scores in repeats:
        assert scores is not None
        if curve is None or len(repeats) > 1:
            curve = Curve(rows.labels == 1, scores, rows.mass)
        calibration = CalibrationFigures(curve) if probabilities else None
        parts.append(_OneAgainstRest(1, scores, Areas(curve), calibration))
    return parts, curve if len(repeats) == 1 else None


def _noises(
    rows: Predictions,
    parts: Sequence[_OneAgainstRest],
    curve: Curve | None,
    support: Floats,
    squares: Floats,
) -> list[_Noise]:
    """Return each figure's variance, with the factor by which clusters and folds raise it."""
    fold_effect = FOLD_WIDENING**2 if rows.folds is not None else 1.0
    variances, clusters = np.zeros(len(parts[0].values)), rows.cluster_codes
    if curve and rows.weights is None and clusters is None:
        # Which row is which does not matter here, and sorted scores are looked up faster.
        for positive, scores, counts in curve.blocks():
            variances += parts[0].influence(positive, scores) ** 2 @ counts
        return [_Noise(variance, fold_effect) for variance in variances.tolist()]

    masses, squared = rows.mass, rows.squares
    by_cluster = np.zeros((len(variances), 0 if clusters is None else clusters.max() + 1))
    for block in _blocks(rows):
        labels = rows.labels[block]
        influences = np.zeros((len(variances), len(labels)))
        for part in parts:
            scores, members = part.scores[block], np.flatnonzero(labels == part.code)
            on_part = part.influence(False, scores)
            on_part[:, members] = part.influence(True, scores[members])
            influences += on_part / len(parts)
        variances += (influences**2).sum(1) if squared is None else influences**2 @ squared[block]
        if clusters is not None:
            weighted = influences if masses is None else influences * masses[block]
            for sums, by_row in zip(by_cluster, weighted, strict=True):
                np.add.at(sums, clusters[block], by_row)
    effects = [1.0] * len(variances)
    if clusters is not None:
        effects = list(_cluster_effects(rows, variances, by_cluster, support, squares))
    return [
        _Noise(variance, fold_effect * effect)
        for variance, effect in zip(variances.tolist(), effects, strict=True)
    ]


def _cluster_effects(
    rows: Predictions, variances: Floats, by_cluster: Floats, support: Floats, squares: Floats
) -> Iterator[float]:
    """Yield, for each metric, the factor by which clustering raises its variance.

    `by_cluster` says how far the rows of each cluster together move each metric.
    """
    clusters, masses = rows.cluster_codes, rows.mass
    assert clusters is not None
    # Find the class that the fewest clusters make up, and each cluster's share of that class.
    shares, row_share = np.zeros(1), 1.0
    for code in np.flatnonzero(support):
        members = rows.labels == code
        weights = None if masses is None else masses[members]
        held = np.bincount(clusters[members], weights, by_cluster.shape[1])
        if (held @ held) / support[code] ** 2 > shares @ shares:
            shares, row_share = held / support[code], squares[code] / support[code] ** 2
    size, effective = max(shares @ shares / row_share, 1), 1 / float(shares @ shares)
    for variance, sums in zip(variances.tolist(), by_cluster, strict=True):
        # A large cluster pulls the figure towards itself, and so hides part of its own influence.
        left_out = sums / np.sqrt(np.maximum(1 - shares, 1e-3))
        measurable = variance > 0 and effective > MORE_THAN_ONE_CLUSTER
        measured = left_out @ left_out / variance if measurable else math.nan
        yield float(design_effect(measured, size, freedom_of(np.nan_to_num(left_out), effective)))


def _share_interval(value: float, noise: _Noise, row_share: float, bias: float = 0.0) -> Interval:
    """Return Wilson's 95% interval for a metric that lies from 0 to 1, such as ROC AUC.

    `bias` is how much too high the estimate may be. It is uncertain, so it lowers only the low end.
    """
    value = min(max(value, 0.0), 1.0)
    rows = noise.rows(row_share, value * (1 - value))
    low, high = wilson(max(value - bias, 0.0), rows)[0], wilson(value, rows)[1]
    # The last digits depend on the order of the sums, as do those of the run's own value.
    return [float(min(low, value - 1e-9)), float(max(high, value + 1e-9))]


def _amount_interval(value: float, noise: _Noise, row_share: float) -> Interval:
    """Return a 95% interval for a metric that cannot be negative and has no upper limit.

    The metric is treated like a Poisson rate, and gets the score interval of such a rate.
    """
    rows = noise.rows(row_share, value)
    root = math.sqrt(value * rows + Z * Z / 4)
    return [min((root - Z / 2) ** 2 / rows, value), max((root + Z / 2) ** 2 / rows, value)]


def _calibration_intervals(
    values: Floats, noises: Sequence[_Noise], positive_share: float, row_share: float
) -> list[Interval]:
    """Return the 95% intervals of three measures of calibration.

    They are observed over expected positives, the calibration slope, and the Brier score relative
    to that of always predicting the prevalence.
    """
    (ratio, slope, loss), (ratio_noise, slope_noise, loss_noise) = values.tolist(), noises
    per_positive = ratio_noise._replace(variance=ratio_noise.variance / ratio / ratio)
    error = math.sqrt(slope_noise.variance * slope_noise.effect)
    reach = Z * error * float(widening(1 / row_share / 2))
    return [
        [ratio * end for end in _amount_interval(1.0, per_positive, positive_share)],
        [slope - reach, slope + reach],
        _amount_interval(loss, loss_noise, row_share),
    ]


def _calibration(values: Floats, ends: Sequence[Interval]) -> Calibration:
    (ratio, slope, loss), (ratio_ends, slope_ends, loss_ends) = values.tolist(), ends
    return {
        "observed_expected": _estimate(ratio, ratio_ends),
        "slope": _estimate(slope, slope_ends),
        "brier_skill": _estimate(1 - loss, [1 - end for end in loss_ends]),
    }


def _estimate(value: float, ends: Interval) -> Estimate:
    if not all(map(math.isfinite, (value, *ends))):
        return {"value": None, "interval": None}
    return {"value": value, "interval": sorted(ends)}
