"""`cross_validate` and `record` with scikit-learn's multi-output estimators."""

import numpy as np
import pandas as pd
import pytest
from label_helpers import plan_tags, thresholds
from scipy import sparse
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GroupKFold, RepeatedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from evallog import InputError

# They are out of alphabetical order, so that a column that went by position would show.
NAMES = ["spam", "abuse", "scam"]
RANDOM = np.random.default_rng(0)
X, X_TEST = RANDOM.normal(size=(2, 300, 3))
Y, Y_TEST = (
    pd.DataFrame((x + RANDOM.normal(size=x.shape) > 1).astype(int), columns=NAMES)
    for x in (X, X_TEST)
)
ESTIMATORS = {
    "a matrix for each label": (MultiOutputClassifier(GaussianNB()), "predict_proba"),
    "one matrix": (OneVsRestClassifier(LogisticRegression()), "predict_proba"),
    "several outputs by itself": (
        DecisionTreeClassifier(max_depth=4, random_state=0),
        "predict_proba",
    ),
    "margins": (OneVsRestClassifier(RidgeClassifier()), "decision_function"),
}


def as_matrix(outputs):
    return np.column_stack([own[:, 1] for own in outputs]) if type(outputs) is list else outputs


def assert_areas(run, true, scores):
    areas = [run.by_label[name]["metrics"]["roc_auc"] for name in true]
    assert areas == pytest.approx(metrics.roc_auc_score(true, as_matrix(scores), average=None))


@pytest.fixture(autouse=True)
def planned(log):
    plan_tags(log)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_out_of_fold_scores_are_scikit_learns(log, kind):
    estimator, method = ESTIMATORS[kind]
    run = log.cross_validate("tags", estimator, X, Y, cv=3)
    folds = np.array_split(np.arange(len(X)), 3)
    fits = (estimator.fit(np.delete(X, fold, 0), Y.drop(fold)) for fold in folds)
    scores = [
        as_matrix(getattr(fit, method)(X[fold])) for fit, fold in zip(fits, folds, strict=True)
    ]
    assert_areas(run, Y, np.concatenate(scores))
    assert (run.evidence, run.cross_validation["folds"]) == ("verified", 3)


def test_an_estimator_without_scores_gives_its_decisions(log):
    estimator = MultiOutputClassifier(RidgeClassifier())
    run = log.cross_validate("tags", estimator, X, sparse.csr_matrix(Y.to_numpy()), cv=3)
    decided = cross_val_predict(estimator, X, Y, cv=3)
    expected = metrics.fbeta_score(Y, decided, beta=2, average="macro")
    assert run.metrics["fbeta"] == pytest.approx(expected)
    assert (run.evidence, list(run.by_label)) == ("declared", ["0", "1", "2"])


def test_clusters_stay_whole_and_repeats_are_kept(log):
    estimator, people = OneVsRestClassifier(GaussianNB()), np.arange(len(X)) % 50
    run = log.cross_validate("tags", estimator, X, Y, cv=3, groups=people)
    scores = np.zeros(Y.shape)
    for train, held_out in GroupKFold(3).split(X, Y, people):
        scores[held_out] = estimator.fit(X[train], Y.iloc[train]).predict_proba(X[held_out])
    assert_areas(run, Y, scores)
    assert run.clusters["count"] == 50
    twice = RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
    repeated = log.cross_validate("tags", estimator, X, Y, cv=twice, model="twice")
    assert (repeated.rows, repeated.cross_validation["repeats"]) == (len(X), 2)


@pytest.mark.parametrize("form", ["pair", "table", "record"])
def test_a_test_run_from_the_refitted_estimator(log, form):
    estimator = MultiOutputClassifier(GaussianNB()).fit(X, Y)
    test = Y_TEST, estimator.predict_proba(X_TEST)
    scores = pd.DataFrame(as_matrix(test[1]), columns=NAMES)
    if form == "record":
        validation = Y, estimator.predict_proba(X)
        run = log.record("tags", model="bayes", validation=validation, test=test)
    else:
        given = test if form == "pair" else Y_TEST.join(scores.add_suffix("_score"))
        run = log.cross_validate("tags", estimator, X, Y, cv=3, test=given)
    decided = scores >= pd.Series(thresholds(run))[NAMES]
    expected = metrics.fbeta_score(Y_TEST, decided, beta=2, average="macro")
    assert (run.split, run.metrics["fbeta"]) == ("test", pytest.approx(expected))


class NeverFitted(GaussianNB):
    def fit(self, X, y):
        raise AssertionError("A fit was spent before the error.")


BAD = {
    "one label": ({"y": Y.spam}, "a column for each of two or more labels"),
    "lists": ({"y": [["spam"], []] * 150}, "MultiLabelBinarizer"),
    "a gap": ({"y": Y.where(Y.index.to_series() > 0)}, "not assessed"),
    "too few rows": ({"y": Y[:10]}, "one value for each row of X"),
    "rare": ({"y": Y.assign(scam=[1] + [0] * 299)}, "'scam' never varies"),
    "other order": ({"test": (Y_TEST[NAMES[::-1]], X_TEST)}, "different orders"),
    "other labels": ({"test": (Y_TEST.add_prefix("x"), X_TEST)}, "has no scores for"),
    "one label a row": ({"experiment": "faults"}, "multi_label=True"),
}


@pytest.mark.parametrize("fault", BAD)
def test_bad_input_is_named_before_any_fit(log, fault):
    changes, cause = BAD[fault]
    given = {
        "experiment": "tags",
        "estimator": MultiOutputClassifier(NeverFitted()),
        "X": X,
        "y": Y,
    }
    with pytest.raises(InputError, match=cause):
        log.cross_validate(**given | changes)
