"""The specificity floor, and findings that keep quiet where nothing is wrong."""

import numpy as np
import pytest
from helpers import REASON, record_counts, simulated
from sklearn.metrics import roc_curve

import evallog


def findings(run, rule):
    return [each for each in run.findings if each["rule"] == rule]


def test_the_threshold_is_the_best_that_meets_the_specificity_floor(any_log):
    any_log.plan("screen", beta=2, rationale=REASON, min_specificity=0.98)
    rows = simulated(1)
    run = any_log.record("screen", model="m", validation=rows)
    fpr, tpr, _ = roc_curve(rows["label"], rows["score"], drop_intermediate=False)
    positives = rows["label"].sum()
    tp, fp = tpr * positives, fpr * (len(rows) - positives)
    assert run.metrics["fbeta"] == pytest.approx(
        (5 * tp / (4 * positives + tp + fp))[fpr <= 0.02].max()
    )
    assert run.metrics["specificity"] >= 0.98
    assert not findings(run, "floor-missed")


def test_a_run_under_the_specificity_floor_misses_it(log):
    log.plan("screen", beta=2, rationale=REASON, min_specificity=0.99)
    run = record_counts(log, "m", 900, 980, experiment="screen")
    assert not run.floors_met
    assert "Specificity is 0.980" in findings(run, "floor-missed")[0]["detail"]
    with pytest.raises(evallog.InputError, match="min_specificity"):
        log.plan("other", beta=2, rationale=REASON, min_specificity=98)


def test_advice_names_no_term_that_is_set(log):
    log.plan("e", beta=2, rationale=REASON, min_recall=0.8, recall_confidence=0.9)
    run = record_counts(log, "m", 100, 10, experiment="e")
    assert findings(run, "floor-missed") and findings(run, "accuracy-illusion")
    assert not any(
        "recall-confidence" in f["advice"] or "min-recall" in f["advice"] for f in run.findings
    )


@pytest.mark.parametrize(("positives", "fires"), [(3, False), (100, True)])
def test_scores_look_inverted_only_beyond_chance(log, positives, fires):
    score = np.concatenate([np.linspace(0, 1, 200), np.linspace(0.1, 0.5, positives)])
    label = np.arange(len(score)) >= 200
    run = log.record(
        "faults", model="m", test=(label, score), threshold=0.5, threshold_source="fixed"
    )
    assert bool(findings(run, "scores-inverted")) == fires
