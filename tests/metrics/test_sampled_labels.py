"""Intervals and floors where every alert was labelled, and only a sliver of the other rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, simulated
from scipy import stats

from evallog.basics.terms import Terms
from evallog.datasets.predictions import Predictions
from evallog.evaluation.thresholds import Floors, choose_threshold
from evallog.metrics.curves import Curve
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.measure import measure
from evallog.metrics.sampling import sampled_by_score

WEIGHTED = {"weight_col": "w"}
FIXED = {"threshold": 0.5, "threshold_source": "fixed", **WEIGHTED}


def reviewed(seed=0, hits=150, false_alarms=150, quiet=300, weight=100.0, false_alarm_weight=1.0):
    rng = np.random.default_rng(seed)
    sizes = [hits, false_alarms, quiet]
    scores = np.append(rng.uniform(0.5, 1, hits + false_alarms), rng.uniform(0, 0.5, quiet))
    return pd.DataFrame(
        {
            "id": [f"{seed}-{1000 + row}" for row in range(sum(sizes))],
            "label": np.repeat([1, 0, 0], sizes),
            "score": scores,
            "w": np.repeat([1.0, false_alarm_weight, weight], sizes),
        }
    )


def as_rows(frame):
    labels = frame["label"].to_numpy(np.int16)
    return Predictions(("0", "1"), labels, scores=frame["score"].values, weights=frame["w"].values)


def warnings(run, rule):
    return [f["detail"] for f in run.findings if (f["rule"], f["severity"]) == (rule, "warning")]


def test_a_sliver_with_no_miss_does_not_prove_recall(log):
    run = log.record("faults", model="gbm", test=reviewed(), **FIXED)
    # The mid-p limit for a count of 0 is -ln(0.05) rows, of weight 100 each.
    low = 150 / (150 - 100 * np.log(0.05))
    assert run.intervals["recall"] == pytest.approx([low, 1], abs=0.02)
    assert run.intervals["precision"] == pytest.approx([0.44, 0.56], abs=0.01)
    assert run.intervals["roc_auc"][0] < 0.7 and run.intervals["average_precision"][0] < 0.2
    assert run.classes["1"]["recall_interval"] == run.intervals["recall"]
    assert log.verify(recompute=True).ok
    log.prune("faults")
    assert log.show(run.id).intervals == run.intervals


def test_a_run_that_does_not_record_its_sampling_is_known_by_its_cells():
    measurement = measure(as_rows(reviewed()), 0.5)
    older = measurement._replace(sampled=False, heaviest_alert=None)
    assert measurement.sampled
    assert Uncertainty(older, 2).metrics(Terms(2)) == Uncertainty(measurement, 2).metrics(Terms(2))


def test_an_alert_in_the_sliver_widens_precision(log):
    frame = reviewed(hits=1500, false_alarms=1500)
    frame.loc[len(frame) - 1, "score"] = 0.9
    run = log.record("faults", model="other", test=frame, **FIXED)
    # One heavy false alarm allows for up to five, and none of them for up to three heavy hits.
    assert run.intervals["precision"] == pytest.approx([0.435, 0.535], abs=0.012)
    assert log.show(run.id).intervals == run.intervals


def test_weights_that_fit_both_ways_of_sampling_say_what_is_assumed(log):
    log.plan("floored", beta=2, rationale=REASON, min_recall=0.9)
    run = log.record("floored", model="gbm", test=reviewed(false_alarms=0), **FIXED)
    [finding] = [finding for finding in run.findings if finding["rule"] == "floor-missed"]
    assert finding["severity"] == "info" and "as low as 0.333" in finding["detail"]


def test_down_sampled_negatives_keep_their_narrow_recall(log):
    frame = reviewed(false_alarms=3, false_alarm_weight=100.0)
    run = log.record("faults", model="gbm", test=frame, **FIXED)
    expected = stats.beta.ppf(0.025, 150.5, 0.5)
    assert run.intervals["recall"] == pytest.approx([expected, 1], abs=0.003)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda labels, rng: np.where(labels, 1.0, 20.0),
        lambda labels, rng: np.where(labels, 20.0, 1.0),
        lambda labels, rng: np.where(labels, 1.0, rng.choice([10.0, 30.0], len(labels))),
        lambda labels, rng: np.where(labels, rng.lognormal(3, 2, len(labels)), 1.0),
        lambda labels, rng: rng.lognormal(0, 0.7, len(labels)),
    ],
    ids=["negatives", "positives", "two rates", "amounts", "unrelated"],
)
def test_other_weights_are_not_taken_for_sampling_by_score(weigh):
    frame = simulated(2)
    frame["w"] = weigh(frame["label"], np.random.default_rng(0))
    assert not sampled_by_score(as_rows(frame))


def test_a_group_with_only_alerts_takes_the_sampling_of_the_whole_set(log):
    frame = reviewed()
    frame["site"] = np.where(frame.index < 30, "small", "large")
    run = log.record("faults", model="gbm", test=frame, group_col="site", **FIXED)
    assert run.groups["site"]["small"]["intervals"]["recall"][0] == pytest.approx(0.09, abs=0.02)


def test_many_classes_allow_for_unseen_misses_of_each(log):
    cells = [("a", "a", 1, 150), ("b", "b", 1, 150), ("ok", "a", 1, 50), ("ok", "ok", 100, 300)]
    frame = pd.DataFrame(cells, columns=["label", "prediction", "w", "n"])
    run = log.record(
        "faults", model="gbm", test=frame, count_col="n", threshold_source="fixed", **WEIGHTED
    )
    for name in "ab":
        assert run.classes[name]["recall_interval"][0] == pytest.approx(1 / 3, abs=0.03)
    assert run.intervals["recall"][0] < 0.75


def test_misses_that_both_models_share_cancel_in_their_gap(log):
    frame = reviewed(hits=600)
    worse = frame.assign(score=frame["score"].mask(frame.index < 100, 0.4))
    log.record("faults", model="better", test=frame, **FIXED)
    log.record("faults", model="worse", test=worse, **FIXED)
    result = log.compare("faults")
    assert result.winner == "better"
    better, worse = (model["interval"] for model in result.models)
    assert better[0] < worse[1]


def test_a_floor_that_the_sample_cannot_support_gets_a_warning_whose_advice_works(log):
    log.plan("floored", beta=2, rationale=REASON, min_recall=0.9)
    run = log.record("floored", model="gbm", test=reviewed(), **FIXED)
    [detail] = warnings(run, "floor-missed")
    assert "cannot support the recall floor of 0.9" in detail and "at least 1 in 5 " in detail
    fuller = reviewed(1, quiet=6000, weight=5.0)
    run = log.record("floored", model="gbm", test=fuller, **FIXED)
    assert not warnings(run, "floor-missed") and run.intervals["recall"][0] > 0.9


def test_recall_confidence_is_not_claimed_from_a_sliver(log):
    log.plan("sure", beta=2, rationale=REASON, min_recall=0.9, recall_confidence=0.95)
    run = log.record("sure", model="thin", validation=reviewed(), **WEIGHTED)
    assert not run.threshold_choice["floors_feasible"]
    assert "Label more of the low-scoring rows" in " ".join(run.notes)
    fuller = reviewed(1, quiet=7500, weight=4.0)
    run = log.record("sure", model="fuller", validation=fuller, **WEIGHTED)
    assert run.threshold_choice["floors_feasible"] and log.verify(recompute=True).ok


@pytest.mark.parametrize("positives", [30, 100, 1000])
def test_with_equal_weights_the_rule_for_samples_is_the_binomial_rule(positives):
    rows = as_rows(reviewed(hits=positives, weight=1.0))
    terms = Terms(2, min_recall=0.7, recall_confidence=0.95)
    floors = Floors(terms, positives)
    floors.allow_for_sampling(rows, Curve.of(rows), 1.0)
    to_catch = stats.binom.ppf(0.95, positives, 0.7) + 1
    assert floors.bounds["min_recall"] == pytest.approx(to_catch / positives)


def test_counted_rows_choose_the_same_threshold_as_written_out():
    frame = reviewed(hits=600).round({"score": 2})
    counted = frame.drop(columns="id").value_counts().reset_index(name="n")
    both = as_rows(frame), replace(as_rows(counted), counts=counted["n"].to_numpy(float))
    terms = Terms(0.1, min_recall=0.5, recall_confidence=0.9)
    written_out, from_counts = (choose_threshold(rows, Curve.of(rows), terms) for rows in both)
    assert written_out.facts["sampled"] and written_out.facts["floors_feasible"]
    assert written_out.facts["recall_required"] == from_counts.facts["recall_required"]


def test_service_is_not_blamed_for_a_recall_that_the_sample_never_showed(log):
    run = log.record("faults", model="gbm", test=reviewed(), **FIXED)
    assert (
        log.observe(run.id, events=30_000, alerts=300, confirmed=150, missed=80).recall_lost
        is False
    )
