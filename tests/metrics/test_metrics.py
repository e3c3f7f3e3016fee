"""Metrics and the chosen operating point, held to scikit-learn, scipy and brute force."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import REASON
from scipy import stats
from sklearn import metrics as sk

from evallog.basics import tails
from evallog.basics.terms import METRICS, PLAN_METRICS, Terms
from evallog.datasets.predictions import Predictions
from evallog.entries.events import Cell, Measurement
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.curves import Curve
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.measure import measure
from evallog.metrics.tally import Tally, all_metrics

ORACLES = {
    "fbeta": lambda y, p, s: sk.fbeta_score(y, p, beta=1.7),
    "f1": lambda y, p, s: sk.f1_score(y, p),
    "precision": lambda y, p, s: sk.precision_score(y, p, zero_division=np.nan),
    "recall": lambda y, p, s: sk.recall_score(y, p),
    "specificity": lambda y, p, s: sk.recall_score(y, p, pos_label=0),
    "accuracy": lambda y, p, s: sk.accuracy_score(y, p),
    "balanced_accuracy": lambda y, p, s: sk.balanced_accuracy_score(y, p),
    "gmean": lambda y, p, s: stats.gmean(sk.recall_score(y, p, average=None)),
    "mcc": lambda y, p, s: sk.matthews_corrcoef(y, p) if 0 < p.mean() < 1 else np.nan,
    "average_precision": lambda y, p, s: sk.average_precision_score(y, s),
    "roc_auc": lambda y, p, s: sk.roc_auc_score(y, s),
    "expected_cost": lambda y, p, s: np.mean(9 * (y > p) + 2 * (y < p)),
    "npv": lambda y, p, s: sk.precision_score(y, p, pos_label=0, zero_division=np.nan),
    "savings": lambda y, p, s: (
        1 - np.sum(9 * (y > p) + 2 * (y < p)) / min(9 * y.sum(), 2 * (1 - y).sum())
    ),
    # Constant costs have no amounts. test_money.py holds this metric to brute force.
    "amount_recall": lambda y, p, s: np.nan,
}


def sample(rng):
    """From 4 to 120 rows; rounding makes ties, and the scores are no probabilities."""
    size = rng.integers(2, 119)
    labels = np.append([0, 1], rng.random(size) < rng.uniform(0.05, 0.6)).astype(np.int16)
    scores = rng.normal(labels * rng.uniform(-0.5, 3)).round(rng.choice([0, 1, 15])) + 0.0
    return Predictions(("0", "1"), labels, scores=scores)


def chosen(labels, scores, **terms):
    rows = Predictions(("0", "1"), np.array(labels, np.int16), scores=np.array(scores, float))
    return choose_threshold(rows, Curve.of(rows), Terms(**{"beta": 1} | terms))


def test_no_metric_lacks_an_oracle():
    assert set(ORACLES) == set(METRICS)


@pytest.mark.parametrize("seed", range(40))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    rows = sample(rng)
    threshold = rng.choice([*rng.choice(rows.scores, 4), rng.normal(), 99, -99])
    measured = measure(rows, threshold)
    ours = all_metrics(Tally.of(measured, 2), measured, Terms(1.7, cost_fn=9, cost_fp=2))
    for name, oracle in ORACLES.items():
        theirs = oracle(rows.labels, (rows.scores >= threshold) * 1, rows.scores)
        assert ours[name] == (None if np.isnan(theirs) else pytest.approx(theirs, abs=1e-12)), name


@pytest.mark.parametrize("seed", range(40))
def test_the_threshold_is_the_best_point_of_scikit_learns_curve(seed):
    rng = np.random.default_rng(seed)
    rows, beta = sample(rng), rng.choice([0.5, 1, 2])
    precision, recall, scores = sk.precision_recall_curve(rows.labels, rows.scores)
    with np.errstate(invalid="ignore"):
        merit = np.nan_to_num((1 + beta**2) * precision * recall / (beta**2 * precision + recall))
    best = np.flatnonzero(merit[:-1] >= merit[:-1].max() - 1e-13)[-1]
    choice = chosen(rows.labels, rows.scores, beta=beta)
    assert choice.threshold == pytest.approx(scores[max(best - 1, 0) : best + 1].mean(), abs=1e-12)
    assert choice.facts["value"] == pytest.approx(merit[best], abs=1e-12)


def by_brute_force(rows, terms):
    """The best distinct score, in exact fractions, and the scores that meet the floors."""
    found = []
    for score in np.unique(rows.scores):
        flagged, positive = rows.scores >= score, rows.labels == 1
        tp, fp = int((flagged & positive).sum()), int((flagged & ~positive).sum())
        fn, tn = int(positive.sum()) - tp, int((~positive).sum()) - fp
        tpr, fpr = Fraction(tp, tp + fn), Fraction(fp, fp + tn)
        prior = Fraction(str(terms.deploy_prevalence or Fraction(tp + fn, len(flagged))))
        alerts = prior * tpr + (1 - prior) * fpr
        agreement, spread = tp * tn - fp * fn, (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
        merit = {
            "fbeta": Fraction(5 * tp, 5 * tp + 4 * fn + fp),
            "balanced_accuracy": tpr - fpr,
            "gmean": tpr * (1 - fpr),
            "mcc": Fraction(agreement * abs(agreement), spread) if spread else -2,
            "expected_cost": -9 * prior * (1 - tpr) - 2 * (1 - prior) * fpr,
            "savings": -9 * prior * (1 - tpr) - 2 * (1 - prior) * fpr,
        }[terms.metric]
        met = (
            tpr >= Fraction(str(terms.min_recall or 0))
            and prior * tpr / alerts >= Fraction(str(terms.min_precision or 0))
            and alerts * 1000 <= (terms.max_alerts_per_day or 1000)
        )
        found.append((met, merit, score))
    return max(found)[2], [score for met, _, score in found if met]


@pytest.mark.parametrize("metric", PLAN_METRICS)
def test_the_threshold_is_the_best_within_the_floors(metric):
    rng = np.random.default_rng(PLAN_METRICS.index(metric))
    optional = {
        "min_recall": 0.75,
        "min_precision": 0.5,
        "max_alerts_per_day": 300,
        "deploy_prevalence": 0.1,
    }
    for _ in range(120):
        rows = sample(rng)
        stated = {name: value for name, value in optional.items() if rng.random() < 0.4}
        terms = Terms(2, metric, cost_fn=9, cost_fp=2, events_per_day=1000, **stated)
        best, feasible = by_brute_force(rows, terms)
        choice = choose_threshold(rows, Curve.of(rows), terms)
        assert ((rows.scores >= choice.threshold) == (rows.scores >= best)).all(), terms
        assert choice.facts["floors_feasible"] == bool(feasible) != bool(choice.notes)
        if feasible and terms.floors:
            ends = choice.facts["feasible_range"]
            assert (ends["low"], ends["high"]) == (feasible[0], feasible[-1])


@pytest.mark.parametrize(
    ("scores", "threshold"),
    [
        ([0.2, 0.8], 0.5),
        ([0.9, 0.1], 0.1),
        ([0.3, np.nextafter(0.3, 1)], np.nextafter(0.3, 1)),
        ([1e308, 1.5e308], 1.25e308),
        ([-7, -3], -5),
    ],
)
def test_the_threshold_is_a_midpoint_where_there_is_one(scores, threshold):
    assert chosen([0, 1], scores).threshold == threshold


@pytest.mark.parametrize(("positives", "caught"), [(30, 26), (100, 78), (1000, 725)])
def test_recall_confidence_catches_the_published_number(positives, caught):
    # Each positive costs three false alarms, so only the floor pushes the threshold down.
    labels = [1] * 5 + [1, 0, 0, 0] * (positives - 5)
    scores = -np.arange(len(labels))
    choice = chosen(labels, scores, beta=0.01, min_recall=0.7, recall_confidence=0.95)
    assert choice.facts["recall"] == caught / positives


def test_too_few_positives_for_the_confidence_are_named():
    choice = chosen([0, 1, 1], [0, 1, 2], min_recall=0.7, recall_confidence=0.95)
    assert "at least 9 positives" in choice.notes[0] and not choice.facts["floors_feasible"]
    assert tails.positives_to_catch(8, 0.7, 0.95) is None
    assert tails.positives_to_catch(9, 0.7, 0.95) == 9


def test_tails_agree_with_scipy():
    rng = np.random.default_rng(0)
    for _ in range(200):
        trials, other = rng.integers(1, 10 ** rng.integers(1, 6), 2)
        chance = rng.random()
        hits, other_hits = rng.binomial(trials, chance**1.1), rng.binomial(other, chance)
        pairs = [
            (
                tails.binomial_at_least(hits, trials, chance),
                stats.binom.sf(hits - 1, trials, chance),
            ),
            (
                tails.poisson_at_most(hits, trials * chance),
                stats.poisson.cdf(hits, trials * chance),
            ),
            (
                tails.fisher_lower(hits, trials, other_hits, other),
                stats.hypergeom.cdf(hits, trials + other, hits + other_hits, trials),
            ),
        ]
        for ours, theirs in pairs:
            assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-30)


def counts(tp, fp, fn, tn):
    cells = [Cell(1, 1, tp, tp), Cell(0, 1, fp, fp), Cell(1, 0, fn, fn), Cell(0, 0, tn, tn)]
    return Measurement(tp + fp + fn + tn, [cell for cell in cells if cell.weight])


def test_the_interval_of_a_rate_is_jeffreys():
    found = Uncertainty(counts(30, 15, 10, 900), 2, 200_000).metrics(Terms(2))
    assert found["recall"] == pytest.approx(stats.beta.interval(0.95, 30.5, 10.5), abs=0.002)
    assert found["precision"] == pytest.approx(stats.beta.interval(0.95, 30.5, 15.5), abs=0.002)


@pytest.mark.parametrize("cells", [(10, 0, 0, 90), (0, 5, 10, 85), (1, 0, 0, 1), (3, 2, 1, 10**9)])
def test_an_interval_holds_its_estimate(cells):
    run, terms = Uncertainty(counts(*cells), 2), Terms(2, cost_fn=9, cost_fp=2)
    intervals = run.metrics(terms)
    assert intervals.pop("amount_recall") is None
    for name, (low, high) in intervals.items():
        assert low <= run.point.metric(name, terms) <= high and low < high, name


@pytest.mark.parametrize(
    ("precision", "recall", "expected"),
    [(0.88, 0.42, (0.722, 0.569, 0.469)), (0.64, 0.73, (0.656, 0.682, 0.710))],
)
def test_models_a_and_b(log, precision, recall, expected):
    rates = {"precision": precision, "recall": recall, "support": 100, "prevalence": 0.02}
    for beta, value in zip((0.5, 1, 2), expected, strict=True):
        run = log.record(
            f"beta-{beta}",
            model="m",
            beta=beta,
            rationale=REASON,
            threshold_source="fixed",
            **rates,
        )
        assert round(run.metrics["fbeta"], 3) == value
