"""No answer is a miss of the true class, and no class of its own."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON
from sklearn import metrics as sk

from evallog.basics.terms import ABSTAINED, Terms
from evallog.comparison.across import _recoded
from evallog.comparison.candidates import Candidate
from evallog.comparison.resampling import draw_candidates
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet, Decision, RunRecord
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.measure import measure, measure_decided
from evallog.metrics.tally import Tally, summarize

TERMS = Terms(2)
ORACLES = {
    "fbeta": lambda y, p, **k: sk.fbeta_score(y, p, beta=2, **macro(y), **k),
    "precision": lambda y, p, **k: sk.precision_score(y, p, **macro(y), **k),
    "recall": lambda y, p, **k: sk.recall_score(y, p, **macro(y), **k),
    "accuracy": sk.accuracy_score,
    "mcc": sk.matthews_corrcoef,
}


def macro(labels):
    return {"labels": np.unique(labels), "average": "macro", "zero_division": 0}


def answers(seed, classes=3, rows=900, **more):
    labels = np.random.default_rng(0).permutation(np.arange(rows) % classes).astype(np.int16)
    rng = np.random.default_rng(seed + 1)
    said = np.where(rng.random(rows) < 0.25, rng.integers(0, classes, rows), labels)
    said = np.where(rng.random(rows) < 0.2, ABSTAINED, said).astype(np.int16)
    return Predictions(tuple(map(str, range(classes))), labels, predicted=said, **more)


def as_run(name, rows):
    measured = measure_decided([rows], TERMS)
    totals, metrics, _ = summarize(measured, rows.classes, TERMS)
    return RunRecord(
        experiment="e",
        split="test",
        beta=2,
        beta_rationale="",
        basis="classes",
        id=name,
        decision=Decision(
            model=name, plan_version=1, threshold=None, threshold_source="", evidence="declared"
        ),
        classes=list(rows.classes),
        floors_met=True,
        measurement=measured,
        totals=totals,
        metrics=metrics,
        test=DataSet("set", rows="rows", outputs=name, pairable=True),
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [3, 7, 150])
def test_metrics_are_scikit_learns_over_the_real_classes(classes, weighted):
    weights = np.random.default_rng(5).uniform(0.1, 3, 900) if weighted else None
    rows = answers(classes, classes, weights=weights)
    run = as_run("a", rows)
    assert ABSTAINED in {cell.predicted for cell in run.measurement.cells}
    for name, oracle in ORACLES.items():
        theirs = oracle(rows.labels, rows.predicted, sample_weight=weights)
        assert run.metrics[name] == pytest.approx(theirs, abs=1e-12), name


@pytest.mark.parametrize("name", ORACLES)
def test_intervals_are_those_of_a_plain_bootstrap(name):
    rows, rng = answers(1), np.random.default_rng(2)
    resampled = (rows.take(rng.integers(0, 900, 900)) for _ in range(400))
    values = Tally.stack([Tally.of(measure(each, None), 3) for each in resampled]).metric(
        name, TERMS
    )
    ours = Uncertainty(measure(rows, None), 3).metric(name, TERMS)
    assert ours == pytest.approx(np.quantile(values, [0.025, 0.975]), abs=0.012)


def test_each_cluster_is_tallied_as_if_alone():
    rows, units = answers(1), np.arange(900) // 100
    parts = Tally.by_unit(units, rows.labels, rows.predicted, None, 3)
    alone = Tally.stack([Tally.of(measure(rows.take(units == at), None), 3) for at in range(9)])
    np.testing.assert_array_equal(parts.parts, alone.parts)


@pytest.mark.parametrize("clusters", [None, np.arange(900, dtype=np.uint64) // 3])
def test_a_paired_gap_is_that_of_a_plain_bootstrap(clusters):
    rows = {name: answers(seed, clusters=clusters) for seed, name in enumerate("ab")}
    ranked = [Candidate(name, [as_run(name, each)], TERMS) for name, each in rows.items()]
    first, second = draw_candidates(ranked, lambda data: rows[data.outputs], 2000)
    gaps = []
    for picked in np.random.default_rng(2).integers(0, 900, (400, 900)):
        a, b = (Tally.of(measure(each.take(picked), None), 3).fbeta(2) for each in rows.values())
        gaps.append(a - b)
    assert first.paired and second.paired
    assert first.minus(second).mean() == pytest.approx(np.mean(gaps), abs=0.004)
    assert first.minus(second).std() == pytest.approx(np.std(gaps), rel=0.25)


def test_pooling_sets_keeps_no_answer_apart():
    run = as_run("a", answers(1))
    turned = Tally.of(_recoded(run, run.classes[::-1]), 3)
    np.testing.assert_array_equal(np.flip(turned.parts, 1), Tally.of(run.measurement, 3).parts)


def test_the_verdict_points_to_abstain_where_a_class_is_never_true(log):
    log.plan("kinds", beta=1, rationale=REASON)
    labels = list("abc") * 30
    for model, said in {"bold": list("aac") * 30, "shy": ["unsure", "b", "c", *labels[3:]]}.items():
        test = pd.DataFrame({"label": labels, "predicted": said})
        log.record("kinds", model=model, test=test, threshold_source="fixed")
    assert "--abstain" not in log.compare("kinds", "bold").verdict
    verdict = log.compare("kinds").verdict
    assert "shy predicts" in verdict and "unsure" in verdict and "--abstain" in verdict
