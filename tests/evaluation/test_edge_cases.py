"""Small inputs that have broken other tools."""

import math

import pytest
from helpers import REASON
from input_helpers import AT_HALF, by_class, by_score, notes, rejection, saved

approx = pytest.approx


def warns_of_inversion(run):
    return any(each["rule"] == "scores-inverted" for each in run["findings"])


def test_nothing_predicted_positive(log):
    metrics = by_class(log, ([1, 1, 0, 0, 0], [0] * 5)).metrics
    names = ("precision", "recall", "fbeta", "balanced_accuracy", "mcc")
    assert [metrics[name] for name in names] == [None, 0, 0, 0.5, None]


def test_everything_wrong(log):
    metrics = by_class(log, ([1, 1, 0, 0], [0, 0, 1, 1])).metrics
    assert (metrics["fbeta"], metrics["mcc"]) == (0, -1)


def test_one_class_in_a_whole_split(log):
    alone, both = ([0, 0, 0], [0.1, 0.2, 0.7]), ([0, 1, 0], [0.3, 0.8, 0.4])
    assert "only one class, '0'" in rejection(by_score, log, alone)
    message = rejection(log.record, "faults", model="m", validation=alone, test=both)
    assert "validation data has only one class" in message


def test_one_class_in_a_group(log):
    rows = {"y": [1, 0, 0, 0], "score": [0.8, 0.1, 0.1, 0.2], "site": list("AABB")}
    groups = by_score(log, rows, group_col="site").groups["site"]
    assert groups["A"]["metrics"]["recall"] == groups["A"]["metrics"]["roc_auc"] == 1
    assert groups["B"]["metrics"]["recall"] is groups["B"]["metrics"]["roc_auc"] is None


@pytest.mark.parametrize("beta", ["0", "-1", "inf", "nan"])
def test_beta_at_the_ends(cli, beta):
    assert "above 0" in cli("plan", "x", "--beta", beta, "--rationale", REASON, expect=2).err


def test_a_class_that_is_only_predicted(log):
    run = by_class(log, (list("aaab"), list("aacb")))
    assert run.metrics["balanced_accuracy"] == approx(0.833333)
    assert "never a label: 'c'" in notes(run)


def test_binary_gmean(log):
    assert by_class(log, ([1] * 4 + [0] * 5, [1] + [0] * 8)).metrics["gmean"] == 0.5


def test_multiclass_gmean(log):
    run = by_class(log, (list("aaaabbcc"), list("aaaabaca")))
    assert run.metrics["gmean"] == approx(0.629961, abs=1e-6)


@pytest.mark.parametrize("labels", [[1, 0, 0, 0], [0, 0, 0, 1]])
def test_all_scores_tied(log, labels):
    metrics = by_score(log, (labels, [0.3] * 4)).metrics
    assert (metrics["average_precision"], metrics["roc_auc"]) == (0.25, 0.5)


def test_a_weight_of_zero(log):
    rows = {"y": [0, 1, 0, 1], "score": [0.9, 0.8, 0.4, 0.2], "w": [0, 2, 1, 1]}
    log.plan("careful", beta=0.1, rationale=REASON)
    for experiment, threshold in (("faults", 0.2), ("careful", 0.6)):
        run = log.record(experiment, model="m", validation=rows, weight_col="w")
        assert run.metrics["average_precision"] == approx(0.916667)
        assert run.threshold == approx(threshold)


def test_a_score_equal_to_the_threshold(log):
    assert by_score(log, ([1, 0, 1, 0], [0.9, 0.2, 0.5, 0.1])).metrics["recall"] == 1


def test_no_threshold_helps(log, cli):
    path = saved("y,score\n1,.1\n0,.9\n")
    outcome = cli("record", "faults", "--model", "m", "--validation", path, "--json")
    assert math.isfinite(outcome.json["threshold"])
    assert warns_of_inversion(outcome.json) and "look inverted" in outcome.err


def test_the_other_classes_score_column(log, cli):
    path = saved("y,score\nfraud,.1\nok,.8\nok,.9\nok,.7\n")
    words = ["--test", path, "--positive", "fraud", *AT_HALF, "--json"]
    run = cli("record", "faults", "--model", "m", *words).json
    assert warns_of_inversion(run)
    assert run["confusion"] == {"tp": 0, "fp": 3, "fn": 1, "tn": 0}


def test_labels_that_look_missing(log):
    path = saved("y,pred\nNA,NA\nEU,NA\nNone,None\n")
    run = by_class(log, path)
    assert set(run.classes) == {"NA", "EU", "None"}
    assert run.metrics["accuracy"] == approx(2 / 3)
    assert "line 2, column 'y': the label is empty or missing" in rejection(
        by_class, log, path, missing="NA"
    )


def test_one_label_in_two_spellings(log):
    assert by_class(log, saved("y,pred\n1,1.0\n0,0.0\n")).metrics["accuracy"] == 1


def test_mixed_labels(log):
    run = by_class(log, (["cat", 7, "dog"], ["cat", 7, "dog"]))
    assert (set(run.classes), run.metrics["accuracy"]) == ({"cat", "7", "dog"}, 1)
