"""The intervals of the two areas, and calibration, against scikit-learn and brute force."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from evallog.datasets.predictions import Categories, Outputs, Predictions
from evallog.metrics.areas import Areas
from evallog.metrics.calibration import CalibrationFigures, reliability
from evallog.metrics.curves import Curve
from evallog.metrics.measure import measure
from evallog.metrics.quality import score_quality


def given(labels, scores, **more):
    labels, scores = np.array(labels, np.int16), np.array(scores, float)
    return Predictions(classes=("0", "1"), labels=labels, scores=scores, **more)


def simulated(size=2_000, seed=0, digits=12, **more):
    rng = np.random.default_rng(seed)
    chances = 1 / (1 + np.exp(-rng.normal(-3, 1.8, size)))
    return given(rng.random(size) < chances, chances.round(digits), **more)


def intervals(rows):
    quality = score_quality(rows)
    calibration = [each["interval"] for each in quality.calibration.values()]
    return np.array([*quality.intervals.values(), *calibration])


def widths(rows):
    return np.diff(intervals(rows)).ravel()


@pytest.mark.parametrize("digits", [1, 12])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_figures_are_scikit_learns(digits, weighted):
    weights = np.random.default_rng(1).exponential(size=40_000) if weighted else None
    rows = simulated(40_000, digits=digits, weights=weights)
    y, p, w = rows.labels, rows.scores, np.ones(len(rows)) if weights is None else weights
    found = {name: each["value"] for name, each in score_quality(rows).calibration.items()}
    inside = (p > 0) & (p < 1)
    odds = np.log(p[inside] / (1 - p[inside]))[:, None]
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(odds, y[inside], w[inside])
    constant = brier_score_loss(y, np.full(len(y), np.average(y, weights=w)), sample_weight=w)
    assert found == pytest.approx(
        {
            "observed_expected": (w @ y) / (w @ p),
            "slope": fitted.coef_[0, 0],
            "brier_skill": 1 - brier_score_loss(y, p, sample_weight=w) / constant,
        },
        rel=1e-5,
    )
    areas = [score(y, p, sample_weight=w) for score in (average_precision_score, roc_auc_score)]
    assert Areas(Curve.of(rows)).values == pytest.approx(areas)


@pytest.mark.parametrize("kind", [Areas, CalibrationFigures])
def test_a_rows_influence_is_what_a_little_more_of_it_changes(kind):
    rows = simulated(120, digits=1, weights=np.random.default_rng(2).uniform(0.5, 2, 120))
    fitted = kind(Curve.of(rows))
    for at in range(len(rows)):
        nudged = replace(rows, weights=rows.weights + 1e-5 * (np.arange(len(rows)) == at))
        change = (kind(Curve.of(nudged)).values - fitted.values) / 1e-5
        influence = fitted.influence(bool(rows.labels[at]), rows.scores[at : at + 1])
        assert influence.ravel() == pytest.approx(change, rel=5e-3, abs=1e-5)


def test_with_many_rows_the_intervals_are_the_bootstraps():
    rows, rng = simulated(8_000), np.random.default_rng(3)
    curves = (Curve.of(replace(rows, weights=rng.exponential(size=8_000))) for _ in range(300))
    drawn = np.array([[*Areas(each).values, *CalibrationFigures(each).values] for each in curves])
    assert widths(rows) == pytest.approx(3.92 * drawn.std(0), rel=0.12)


@pytest.mark.parametrize("more", ["plain", "weights", "clusters"])
def test_counted_rows_equal_rows_written_out(more):
    rng = np.random.default_rng(4)
    extras = {
        "weights": rng.uniform(0, 3, 500).round(),
        "clusters": rng.integers(0, 60, 500).astype(np.uint64),
    }
    rows = simulated(500, digits=2, **{k: v for k, v in extras.items() if k == more})
    counts = rng.integers(0, 6, 500)
    written = rows.take(rng.permutation(np.repeat(np.arange(500), counts)))
    assert intervals(replace(rows, counts=counts * 1.0)) == pytest.approx(intervals(written), 1e-4)


@pytest.mark.parametrize("weight", [1e-6, 7.0, 1e9])
def test_the_unit_of_the_weights_does_not_matter(weight):
    rows = simulated()
    assert intervals(replace(rows, weights=np.full(2_000, weight))) == pytest.approx(
        intervals(rows)
    )


def test_copies_of_a_row_in_one_cluster_tell_no_more_than_the_row():
    rows = simulated(4_000, clusters=np.arange(4_000, dtype=np.uint64))
    alone, copied = replace(rows, clusters=None), rows.take(np.repeat(np.arange(4_000), 9))
    assert widths(rows) == pytest.approx(widths(alone), rel=0.06)
    assert (widths(copied) > 0.97 * widths(alone)).all()
    assert (widths(copied) < 1.2 * widths(alone)).all()
    assert (widths(replace(copied, clusters=None)) < 0.4 * widths(alone)).all()


def test_repeats_are_not_new_rows_and_folds_widen():
    rows = simulated(8_000)
    once = replace(rows, folds=Categories(("a", "b"), np.arange(8_000) % 2))
    thrice = replace(once, repeats=dict.fromkeys("123", once.outputs))
    assert intervals(thrice) == pytest.approx(intervals(once))
    assert widths(once) == pytest.approx(1.2 * widths(rows), rel=0.01)


def test_repeats_are_averaged():
    rows = simulated()
    other = Outputs(np.sqrt(rows.scores * np.random.default_rng(5).random(2_000)))
    both = replace(rows, repeats={"1": rows.outputs, "2": other})
    quality = score_quality(both, Curve.of(both))
    each = [roc_auc_score(rows.labels, scores) for scores in (rows.scores, other.scores)]
    assert np.mean(quality.intervals["roc_auc"]) == pytest.approx(np.mean(each), abs=0.005)
    ratios = [rows.labels.sum() / scores.sum() for scores in (rows.scores, other.scores)]
    assert quality.calibration["observed_expected"]["value"] == pytest.approx(np.mean(ratios))


def test_many_classes_get_macro_intervals_and_no_calibration():
    rng = np.random.default_rng(6)
    labels = rng.choice(4, 1_500, p=[0.6, 0.3, 0.1, 0]).astype(np.int16)
    scores = rng.normal(size=(1_500, 4)) + 1.5 * np.eye(4)[labels]
    rows = Predictions(tuple("abcd"), labels, class_scores=scores, predicted=scores.argmax(1))
    quality = score_quality(rows)
    drawn = [
        measure(replace(rows, weights=rng.exponential(size=1_500)), None)[2:4] for _ in range(200)
    ]
    expected = np.quantile(drawn, [0.025, 0.975], axis=0).T
    # The low end of average precision allows for its bias, and the bootstrap's does not.
    assert np.array(list(quality.intervals.values())) == pytest.approx(expected, abs=0.015)
    assert quality.calibration is None


@pytest.mark.filterwarnings("error")
def test_any_small_set_gives_numbers_or_none_and_holds_the_runs_own_values():
    rng = np.random.default_rng(7)
    pool = [0, 5e-324, 1e-300, 1e-9, 0.1, 0.5, 0.5 + 1e-16, 0.9, 1 - 1e-16, 1]
    for _ in range(500):
        size = rng.integers(2, 12)
        rows = given(
            rng.integers(0, 2, size),
            rng.choice(rng.choice(pool, 4), size),
            weights=rng.choice([0, 1e-3, 1, 1e4], size) if rng.random() < 0.4 else None,
            clusters=rng.integers(0, 3, size).astype(np.uint64) if rng.random() < 0.4 else None,
        )
        quality, measured = score_quality(rows), measure(rows, 0.5)
        assert (quality is None) == (measured.roc_auc is None)
        json.dumps(quality, allow_nan=False)
        for name, (low, high) in quality.intervals.items() if quality else ():
            assert 0 <= low <= getattr(measured, name) <= high <= 1 and low < high
        for each in quality.calibration.values() if quality and quality.calibration else ():
            assert each["value"] is None or each["interval"][0] <= each["value"]
            assert each["value"] is None or each["value"] <= each["interval"][1]


def test_perfect_separation_has_no_slope_and_is_no_certainty():
    quality = score_quality(given([0] * 200 + [1] * 10, np.linspace(0.01, 0.99, 210)))
    assert quality.calibration["slope"] == {"value": None, "interval": None}
    assert all(0.6 < low < 0.8 and high == 1 for low, high in quality.intervals.values())


@pytest.mark.parametrize("scores", [[0, 1, 0, 1], [-0.1, 0.2, 0.3, 0.9], [10, 20, 30, 90]])
def test_only_probabilities_are_calibrated(scores):
    assert score_quality(given([0, 0, 1, 1], scores)).calibration is None


@pytest.mark.parametrize("digits", [1, 12])
def test_the_reliability_curve_is_the_isotonic_regression(digits):
    rows = simulated(1_000, digits=digits, weights=np.random.default_rng(8).uniform(1, 3, 1_000))
    expected = IsotonicRegression().fit_transform(rows.scores, rows.labels, sample_weight=rows.mass)
    assert np.interp(rows.scores, *reliability(rows)) == pytest.approx(expected)


def test_the_reliability_curve_of_many_rows_has_few_points():
    scores, shares = reliability(simulated(300_000))
    assert len(scores) <= 400 and np.abs(scores - shares).mean() < 0.015
