"""The quicker draws for very many classes, against the plain draws and a bootstrap of rows."""

import numpy as np
import pytest
from scipy import stats

from evallog.basics.terms import ABSTAINED, PLAN_METRICS, Terms
from evallog.basics.wording import estimate
from evallog.entries.events import Cell, Measurement
from evallog.metrics import draws, intervals
from evallog.metrics.clusters import cluster_spread, tally_clusters
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.wide_draws import WideDraws

TERMS, CLASSES, DRAWS = Terms(2), 60, 100


def simulated(rows, codes, right=0.7):
    """Return true and predicted classes among `codes`. A few rows get no answer."""
    rng = np.random.default_rng(rows)
    true = rng.choice(codes, rows)
    wrong = rng.choice([*codes, ABSTAINED], rows)
    return true, np.where(rng.random(rows) < right, true, wrong)


def measured(true, predicted, weight=1.0):
    pairs, counts = np.unique([true, predicted], axis=1, return_counts=True)
    cells = zip(*pairs.tolist(), counts * weight, counts * weight**2, strict=True)
    return Measurement(len(true), [Cell(*cell) for cell in cells])


def spread_of(measurement, true, predicted, weight):
    """Return the spread between clusters that each hold a few rows with the same fate."""
    codes = np.argsort(np.lexsort([predicted, true])) // 3
    parts = tally_clusters(codes, true, [predicted], np.full(len(true), weight), CLASSES)
    return cluster_spread(parts, measurement, TERMS)


@pytest.mark.parametrize("rows", [900, 15_000], ids=["gamma noise", "normal noise"])
@pytest.mark.parametrize(("clustered", "folds"), [(False, False), (False, True), (True, True)])
def test_the_same_random_numbers_give_the_plain_draws(rows, clustered, folds, monkeypatch):
    classes = simulated(rows, range(CLASSES))
    measurement = measured(*classes, weight=2.5)._replace(out_of_fold=folds)
    assert draws.PatternDraws.are_exact(len(measurement.cells)) == (rows == 900)
    if clustered:
        measurement = measurement._replace(spread=spread_of(measurement, *classes, weight=2.5))
    monkeypatch.setattr("evallog.metrics.wide_draws._BLOCK_VALUES", 30 * CLASSES)
    monkeypatch.setattr("evallog.metrics.wide_draws._BLOCKS_WORTH_A_THREAD", 2)
    monkeypatch.setattr(draws, "_SPARSE_SHARE", 1)
    wide = Uncertainty(measurement, CLASSES, DRAWS)
    found, recalls = wide.metrics(TERMS), wide.drawn_recalls
    monkeypatch.setattr(intervals, "WIDE_CLASSES", CLASSES + 1)
    monkeypatch.setattr(draws, "_SPARSE_SHARE", 0)
    plain = Uncertainty(measurement, CLASSES, DRAWS)
    assert found["fbeta"] is not None
    for name, ends in plain.metrics(TERMS).items():
        assert found[name] == pytest.approx(ends, abs=1e-5), name
    # With normal noise, an effect for each class deals the random numbers out in another order.
    if rows == 900 or not clustered:
        np.testing.assert_allclose(recalls, plain.drawn_recalls, atol=1e-5)


def test_each_classs_recall_is_stretched_by_its_own_effect():
    true, predicted = simulated(15_000, range(CLASSES))
    effects, rows = np.linspace(1, 6, CLASSES), np.bincount(true)
    wide = WideDraws(measured(true, predicted), CLASSES, 1_500, lambda: np.random.default_rng(1))
    hits = np.bincount(true, true == predicted)
    expected = stats.beta(hits / effects + 0.5, (rows - hits) / effects + 0.5)
    assert wide.recalls(effects).std(axis=0) == pytest.approx(expected.std(), rel=0.1)


@pytest.mark.parametrize("codes", [range(5, 300, 15), [17, 200]])
def test_absent_classes_are_left_out_as_in_a_bootstrap_of_rows(codes):
    true, predicted = simulated(120, codes)
    weights = np.random.default_rng(0).exponential(size=(4_000, len(true)))
    is_true, is_predicted = (np.equal.outer(of, list(codes)) for of in (true, predicted))
    hits, support = weights @ (is_true & is_predicted), weights @ is_true
    expected = (5 * hits / (4 * support + weights @ is_predicted)).mean(axis=1)

    wide = WideDraws(measured(true, predicted), 300, 4_000, lambda: np.random.default_rng(1))
    ends = [0.025, 0.5, 0.975]
    found = np.quantile(wide.independent("fbeta", TERMS), ends)
    assert found == pytest.approx(np.quantile(expected, ends), abs=0.007)

    recalls = wide.recalls(np.ones(300))
    assert np.flatnonzero(np.isfinite(recalls).all(axis=0)).tolist() == list(codes)
    # Jeffreys' prior makes each recall a beta variable with this mean.
    means = ((is_true & is_predicted).sum(0) + 0.5) / (is_true.sum(0) + 1)
    assert recalls[:, list(codes)].mean(axis=0) == pytest.approx(means, abs=0.015)


@pytest.mark.parametrize(("classes", "full"), [(2, False), (2, True), (CLASSES, True)])
def test_a_table_of_groups_draws_only_its_own_intervals_and_they_are_the_jsons(log, classes, full):
    true, predicted = simulated(600, range(classes))
    test = {"label": true, "prediction": np.abs(predicted), "machine": np.arange(600) // 3}
    test["site"] = [f"s{row // 75}" for row in range(600)]
    columns = {"cluster_col": "machine"} if classes == 2 else {}
    options = {"group_col": "site", "threshold_source": "fixed", **columns}
    run = log.record("faults", model="m", test=test, **options)
    lines = {line.split()[0]: line for line in run.to_text(full=full).splitlines() if line.strip()}
    assert "groups" not in vars(run)
    shown = {value: group for value, group in run.groups["site"].items() if value in lines}
    assert len(shown) == 8 if full else 2 <= len(shown) < 8
    for value, group in shown.items():
        assert estimate(group["metrics"]["fbeta"], group["intervals"]["fbeta"]) in lines[value]


@pytest.mark.parametrize("metric", PLAN_METRICS)
def test_a_summary_draws_fewer_intervals_and_reads_the_same(log, metric, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    log.plan("any", metric=metric, beta=2, cost_fn=9, cost_fp=1, rationale="A miss costs far more.")
    counts = {"tp": 80, "fp": 40, "fn": 20, "tn": 860, "threshold_source": "external"}
    run = log.record("any", model="m", **counts)
    brief = run.to_text()
    assert ("intervals" in vars(run)) == (metric in ("gmean", "mcc"))
    assert estimate(run.metrics[metric], run.intervals[metric]) in run.to_text() == brief
