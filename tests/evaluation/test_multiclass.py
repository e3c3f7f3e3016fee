import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from input_helpers import as_csv, assert_is_sample, by_class, rejection, sample, saved
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

NAMES = ["billing", "bug", "other", "réseau"]


def tickets(rows=400):
    rng = np.random.default_rng(0)
    true = rng.choice(4, rows, p=[0.3, 0.06, 0.5, 0.14])
    odds = np.exp(rng.normal(size=(rows, 4)) + 1.5 * np.eye(4)[true])
    frame = pd.DataFrame(odds / odds.sum(1, keepdims=True), columns=NAMES)
    decided = frame.idxmax(axis=1)
    return frame.assign(label=np.array(NAMES)[true], pred=decided, w=rng.uniform(0.5, 9, rows))


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_are_scikit_learns(log, weighted):
    frame = tickets()
    true, decided, weights = frame.label, frame.pred, frame.w if weighted else None
    by_name = {name: name for name in NAMES[::-1]}
    run = by_class(log, frame, class_score=by_name, weight_col="w" if weighted else None)
    macro = {"average": "macro", "sample_weight": weights}
    one_hot = pd.get_dummies(true)
    precision, recall, _, support = sk.precision_recall_fscore_support(
        true, decided, sample_weight=weights
    )
    expected = {
        "fbeta": sk.fbeta_score(true, decided, beta=2, **macro),
        "f1": sk.f1_score(true, decided, **macro),
        "precision": precision.mean(),
        "recall": recall.mean(),
        "accuracy": sk.accuracy_score(true, decided, sample_weight=weights),
        "balanced_accuracy": sk.balanced_accuracy_score(true, decided, sample_weight=weights),
        "gmean": recall.prod() ** 0.25,
        "mcc": sk.matthews_corrcoef(true, decided, sample_weight=weights),
        "average_precision": sk.average_precision_score(one_hot, frame[NAMES], **macro),
        "roc_auc": sk.roc_auc_score(one_hot, frame[NAMES], **macro),
    }
    assert {name: run.metrics[name] for name in expected} == pytest.approx(expected)
    matrix = [[run.confusion[row].get(column, 0) for column in NAMES] for row in NAMES]
    assert matrix == pytest.approx(sk.confusion_matrix(true, decided, sample_weight=weights))
    assert list(run.classes) == [NAMES[at] for at in np.argsort(recall)]
    for key, values in {"precision": precision, "recall": recall, "support": support}.items():
        assert [run.classes[name][key] for name in NAMES] == pytest.approx(values)
    assert (run.minority_class, run.support) == ("bug", pytest.approx(support[1]))
    for name in ("fbeta", "balanced_accuracy", "gmean", "mcc"):
        low, high = run.intervals[name]
        assert expected[name] - 0.15 < low < expected[name] < high < expected[name] + 0.15


def test_argmax_is_verified_and_predicted_classes_are_declared(log, cli):
    words = ["record", "faults", "--model", "m", "--test", saved(as_csv(tickets())), "--json"]
    taken = cli(*words, *(f"--class-score={name}={name}" for name in NAMES)).json
    given = cli(*words, "--threshold-source", "fixed").json
    assert (taken["evidence"], taken["threshold_source"]) == ("verified", "fixed")
    assert (given["evidence"], given["threshold"]) == ("declared", None)
    assert given["confusion"] == taken["confusion"] and given["metrics"]["roc_auc"] is None
    assert "the rarest is 'bug'" in cli("show", given["id"]).prose


@pytest.mark.parametrize(
    "classes",
    [[2, 10, 1], ["2", "10", "1"], ["True", "False", "Unsure"], ["b", "C", "a"], [False, True]],
    ids=str,
)
def test_predict_proba_is_in_the_order_of_classes_(log, classes):
    codes = np.arange(30) % len(classes)
    features, labels = np.eye(len(classes))[codes], np.array(classes)[codes]
    matrix = LogisticRegression().fit(features, labels).predict_proba(features)
    lists = matrix.tolist()
    for given in (
        matrix,
        lists,
        pd.DataFrame(matrix),
        pd.Series(lists),
        pl.Series(lists),
        pa.array(lists),
    ):
        assert by_class(log, (labels, given)).metrics["accuracy"] == 1


def test_a_table_of_scores_goes_by_its_column_names(log):
    frame = tickets()
    run = by_class(log, (frame.label, frame[NAMES[::-1]]))
    assert run.metrics["accuracy"] == pytest.approx((frame.label == frame.pred).mean())


def test_a_matrix_for_classes_of_which_one_is_absent(log):
    matrix = np.eye(3)[[0, 2, 2]]
    assert by_class(log, ([0, 2, 2], matrix)).metrics["accuracy"] == 1
    assert by_class(log, ([0, 1, 1], matrix)).confusion["1"]["2"] == 2
    for labels in ([1, 2, 2], list("abb")):
        assert "3 columns of scores for 2 classes" in rejection(by_class, log, (labels, matrix))


def test_two_columns_of_scores_can_be_thresholded(log):
    frame = sample()
    matrix = np.stack([1 - frame.score, frame.score], axis=1)
    assert_is_sample(by_class(log, (frame.label, matrix), threshold=0.5))


def test_in_a_tie_the_class_given_first_wins(log):
    rows = {"label": list("abc"), "a": [0.4] * 3, "b": [0.4] * 3, "c": [0.2] * 3}
    run = by_class(log, rows, class_score={name: name for name in "cba"})
    assert [run.classes[name]["recall"] for name in "abc"] == [0, 1, 0]


def test_the_confidence_beside_many_classes_is_not_needed(log):
    frame = tickets()[["label", "pred"]].assign(prediction_score=[None, 0.7] * 200)
    for options in ({}, {"prediction_col": "pred"}, {"score_is_confidence": True}):
        run = by_class(log, frame, drop_missing=True, **options)
        assert (run.rows, len(run.classes), run.metrics["roc_auc"]) == (400, 4, None)


def test_a_third_word_that_the_model_predicts_is_a_class(log):
    labels = ["true", "false", "neither"]
    assert set(by_class(log, (labels, labels)).classes) == set(labels)


def test_validation_may_lack_a_class_of_test(log):
    run = by_class(log, (list("abcc"), list("abca")), validation=(list("aab"), list("abb")))
    assert run.metrics["balanced_accuracy"] == pytest.approx(2.5 / 3)


def test_a_batch_shows_the_loss_of_any_class(log, cli):
    frame = tickets(3000)[["label", "pred"]]
    run = by_class(log, frame)
    assert log.observe(run, batch=frame.iloc[::2]).classes_lost == []
    broken = frame.assign(pred=frame["pred"].replace("billing", "other"))
    seen = log.observe(run, batch=broken)
    expected = sk.recall_score(frame.label, frame.pred, labels=["billing"], average="macro")
    assert seen.minority_class == "bug" and not seen.recall_lost
    assert seen.classes_lost == [
        {"class": "billing", "expected": pytest.approx(expected), "observed": 0}
    ]
    assert "recall of 'billing' was 0.000" in cli("audit").prose


def test_a_ranking_says_whose_support_it_gives_and_that_it_is_weighted(log, cli):
    by_class(log, tickets()[["label", "pred", "w"]], weight_col="w")
    assert "by weight for the rarest class, 'bug'" in cli("compare", "faults").prose
