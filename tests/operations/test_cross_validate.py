"""`cross_validate`, held to scikit-learn's own out-of-fold scores."""

import io
import re
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
from helpers import REASON, blocks
from sklearn import metrics
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import evallog
from evallog.operations.estimators.estimator_params import describe

ROWS = 400
X, Y = make_classification(ROWS, 6, n_informative=3, weights=[0.8], flip_y=0.1, random_state=0)
X3, Y3 = make_classification(ROWS, 6, n_informative=4, n_classes=3, random_state=0)
PATIENTS = np.random.default_rng(0).integers(60, size=ROWS)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
FROZEN = FrozenEstimator(GaussianNB().fit(X, Y))
WEIGHTS = 1.0 + 9 * (X[:, 0] > 0)
# The positive class, "fault", sorts first.
WORDS = np.array(["ok", "fault"])[Y]


def by_fold(run, metric="roc_auc"):
    return [fold["metrics"][metric] for fold in run.cross_validation["by_fold"]]


def areas(estimator, features=X, labels=Y, **how):
    found = selection.cross_val_score(estimator, features, labels, scoring="roc_auc", **how)
    return pytest.approx(list(found))


@pytest.fixture(scope="module")
def empty_log(tmp_path_factory):
    with evallog.connect(tmp_path_factory.mktemp("empty") / "log.db") as log:
        log.plan("faults", beta=2, rationale=REASON)
        yield log
        assert log.runs().empty


class NeverFitted(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        pytest.fail("The input should have been rejected before any fit.")


def test_each_fold_is_judged_at_the_best_threshold_of_the_others(log):
    estimator = make_pipeline(StandardScaler(), LogisticRegression(C=0.1))
    run = log.cross_validate("faults", estimator, X, Y)
    scores = selection.cross_val_predict(estimator, X, Y, method="predict_proba")[:, 1]

    def best(rows):
        precision, recall, _ = metrics.precision_recall_curve(Y[rows], scores[rows])
        return np.max(5 * precision * recall / np.maximum(4 * precision + recall, 1e-12))

    alerts, splits = np.zeros(ROWS, int), selection.StratifiedKFold().split(X, Y)
    for fold, (others, own) in zip(run.cross_validation["by_fold"], splits, strict=True):
        reached = metrics.fbeta_score(Y[others], scores[others] >= fold["threshold"], beta=2)
        assert reached == pytest.approx(best(others))
        alerts[own] = scores[own] >= fold["threshold"]
    assert run.metrics["fbeta"] == pytest.approx(metrics.fbeta_score(Y, alerts, beta=2))
    assert (run.model, run.split, run.evidence) == ("LogisticRegression", "validation", "verified")
    assert run.params["logisticregression__C"] == 0.1 and not run.notes
    assert not hasattr(estimator[-1], "coef_")
    assert log.cross_validate("faults", estimator, X, Y).id == run.id


@pytest.mark.parametrize("estimator", [GaussianNB(), RidgeClassifier()], ids=["proba", "margin"])
@pytest.mark.parametrize(
    ("names", "positive"),
    [(["ok", "fault"], "fault"), ([10, 2], 2), ([1, 0], 0), ([-1, 1], None), ([False, True], None)],
)
def test_the_positive_class_is_found_wherever_it_sorts(log, estimator, names, positive):
    run = log.cross_validate("faults", estimator, X, np.array(names)[Y], positive=positive)
    assert by_fold(run) == areas(estimator) and run.support == Y.sum()


@pytest.mark.parametrize(
    "cv",
    [
        3,
        None,
        selection.KFold(4, shuffle=True, random_state=1),
        selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=1),
        selection.TimeSeriesSplit(3),
        selection.PredefinedSplit(np.arange(ROWS) % 4 - 1),
        list(selection.KFold(3).split(X)),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_gives_its_folds(log, cv):
    run = log.cross_validate("faults", GaussianNB(), X, Y, cv=cv)
    assert by_fold(run) == areas(GaussianNB(), cv=cv)
    held_out = {row for _, test in selection.check_cv(cv).split(X, Y) for row in test}
    assert run.rows == len(held_out)
    assert ("never holds out" in (run.note or "")) == (len(held_out) < ROWS)


def test_leaving_one_out_on_noise_gets_no_advice_to_flip_the_scores(log):
    noise, labels = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 4 == 0
    estimator = LogisticRegression(C=1e-3)
    run = log.cross_validate("faults", estimator, noise, labels, cv=selection.LeaveOneOut())
    rules = [finding["rule"] for finding in run.findings]
    assert "folds-differ-in-scale" in rules and "scores-inverted" not in rules


def test_rows_that_are_held_out_unevenly_count_once(log):
    cv = selection.ShuffleSplit(4, test_size=0.3, random_state=0)
    run = log.cross_validate("faults", GaussianNB(), X, Y, cv=cv)
    assert run.rows == len({row for _, test in cv.split(X) for row in test})
    assert "each row counts once" in run.note


@pytest.mark.parametrize(
    "groups", [PATIENTS, list(PATIENTS), pd.Series(PATIENTS).map("p{}".format)]
)
def test_groups_are_the_clusters_and_stay_whole(log, groups):
    run = log.cross_validate("faults", GaussianNB(), X, Y, groups=groups)
    assert by_fold(run) == areas(GaussianNB(), cv=selection.StratifiedGroupKFold(), groups=groups)
    assert run.clusters["count"] == len(set(PATIENTS))
    assert "splits-share-clusters" not in [each["rule"] for each in run.findings]


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_a_splitter_that_cuts_through_groups_is_flagged(log):
    run = log.cross_validate("faults", GaussianNB(), X, Y, groups=PATIENTS, cv=selection.KFold())
    assert "splits-share-clusters" in [each["rule"] for each in run.findings]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_of_x_can_be_named(log, frame):
    site, weights = np.where(np.arange(ROWS) % 3, "north", "south"), 1.0 + 4 * (Y == 0)
    more = {"patient": PATIENTS, "site": site, "w": weights, "key": np.arange(ROWS) * 7}
    table = frame({name: FRAME[name].to_numpy() for name in FRAME} | more)
    estimator = make_pipeline(make_column_transformer(("passthrough", list(FRAME))), GaussianNB())
    named = {"groups": "patient", "group_col": "site", "weight_col": "w", "id_col": "key"}
    cv = selection.GroupKFold(3)
    run = log.cross_validate("faults", estimator, table, Y, cv=cv, **named)
    assert by_fold(run) == areas(GaussianNB(), cv=cv, groups=PATIENTS)
    assert run.groups["site"]["south"]["support"] == Y[site == "south"].sum()
    assert run.prevalence == pytest.approx(np.average(Y, weights=weights))


@pytest.mark.parametrize(
    ("estimator", "features"),
    [
        (LogisticRegression(), scipy.sparse.csr_array(X)),
        (SVC(kernel="precomputed"), X @ X.T),
        (selection.GridSearchCV(RidgeClassifier(), {"alpha": [1, 100]}, cv=2), X.tolist()),
        (
            make_pipeline(CountVectorizer(), MultinomialNB()),
            [" ".join(f"w{at}x{int(value + 9)}" for at, value in enumerate(row)) for row in X],
        ),
    ],
    ids=["sparse", "kernel", "search", "text"],
)
def test_any_features_that_the_estimator_takes(log, estimator, features):
    with sklearn.config_context(enable_metadata_routing=True):
        run = log.cross_validate("faults", estimator, features, Y, cv=3)
    assert by_fold(run) == areas(estimator, features, cv=3)


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (GaussianNB(), np.array(["10", "9", "b"])[Y3]),
        (RidgeClassifier(), Y3),
        (KNeighborsClassifier(2), 2 - Y3),
        (SVC(decision_function_shape="ovo"), Y3),
        (OutputCodeClassifier(GaussianNB(), code_size=4, random_state=0), Y3),
        (OutputCodeClassifier(GaussianNB(), code_size=4, random_state=0), Y3 % 2),
    ],
    ids=["proba", "margin", "ties", "pairs", "classes", "two-classes"],
)
def test_many_classes_and_no_scores_go_by_the_predicted_class(log, estimator, labels):
    run = log.cross_validate("faults", estimator, X3, labels)
    predicted = selection.cross_val_predict(estimator, X3, labels)
    for name, found in run.classes.items():
        ours = labels.astype(str) == name
        assert found["recall"] == pytest.approx(np.mean(predicted[ours] == labels[ours]))


@pytest.mark.filterwarnings("ignore:Number of classes")
def test_a_class_that_training_lacks_has_no_probability(log):
    labels, cv = np.where(np.arange(ROWS) < 5, -1, Y3), selection.KFold(3)
    run = log.cross_validate("faults", GaussianNB(), X3, labels, cv=cv)
    predicted = selection.cross_val_predict(GaussianNB(), X3, labels, cv=cv)
    assert run.metrics["accuracy"] == pytest.approx(np.mean(predicted == labels))


@pytest.mark.parametrize("form", ["pair", "matrix", "table", "file"])
def test_the_threshold_goes_on_to_test(log, form):
    labels = np.array(["ok", "fault"])[Y]
    both = GaussianNB().fit(X[:300], labels[:300]).predict_proba(X[300:])
    table = pd.DataFrame({"y_true": labels[300:], "proba": both[:, 0]})
    table.to_csv("test.csv", index=False)
    pairs = {"pair": (labels[300:], both[:, 0]), "matrix": (labels[300:], both)}
    test = {**pairs, "table": table, "file": "test.csv"}[form]
    given = "faults", GaussianNB(), X[:300], labels[:300]
    run = log.cross_validate(*given, positive="fault", test=test)
    assert run.threshold == log.cross_validate(*given, positive="fault").threshold
    expected = metrics.fbeta_score(Y[300:], both[:, 0] >= run.threshold, beta=2)
    assert run.split == "test" and run.metrics["fbeta"] == pytest.approx(expected)


@pytest.mark.parametrize("form", ["pair", "table"])
@pytest.mark.parametrize("scored", ["fault", "ok"])
@pytest.mark.parametrize("estimator", [GaussianNB(), RidgeClassifier()], ids=["proba", "margin"])
def test_one_column_of_test_scores_may_be_either_classes(log, estimator, scored, form):
    fitted = sklearn.clone(estimator).fit(X[:300], WORDS[:300])
    if hasattr(fitted, "predict_proba"):
        by_class = dict(zip(fitted.classes_, fitted.predict_proba(X[300:]).T, strict=True))
    else:
        margins = fitted.decision_function(X[300:])
        by_class = {"ok": margins, "fault": -margins}
    test = WORDS[300:], by_class[scored]
    if form == "table":
        test = pd.DataFrame({"label": WORDS[300:], "score": by_class[scored]})
    run = log.cross_validate("faults", estimator, X[:300], WORDS[:300], positive="fault", test=test)
    expected = metrics.fbeta_score(Y[300:], by_class["fault"] >= run.threshold, beta=2)
    assert run.metrics["fbeta"] == pytest.approx(expected)
    area = metrics.roc_auc_score(Y[300:], by_class["fault"])
    assert run.metrics["roc_auc"] == pytest.approx(area) and area > 0.5
    assert any("taken to be those of 'ok'" in note for note in run.notes) == (scored == "ok")


def test_a_model_that_fails_on_test_is_not_turned_into_a_good_one(log):
    margins = RidgeClassifier().fit(X[:300], WORDS[:300]).decision_function(X[300:])
    wrong = np.where(margins > np.quantile(margins, 0.8), "fault", "ok")
    given = "faults", RidgeClassifier(), X[:300], WORDS[:300]
    run = log.cross_validate(*given, positive="fault", test=(wrong, margins))
    assert run.metrics["roc_auc"] == 0


def test_many_classes_go_on_to_test(log):
    fitted = GaussianNB().fit(X3[:300], Y3[:300])
    test = Y3[300:], fitted.predict_proba(X3[300:])
    run = log.cross_validate("faults", GaussianNB(), X3[:300], Y3[:300], test=test)
    assert run.metrics["accuracy"] == pytest.approx(fitted.score(X3[300:], Y3[300:]))


def test_fit_params_reach_the_fits_and_make_another_candidate(log):
    estimator = make_pipeline(StandardScaler(), LogisticRegression())
    weights = {"logisticregression__sample_weight": WEIGHTS}
    plain = log.cross_validate("faults", estimator, X, Y)
    run = log.cross_validate("faults", estimator, X, Y, fit_params=weights)
    assert by_fold(run) == areas(estimator, params=weights) and by_fold(run) != by_fold(plain)
    assert run.support == Y.sum() and len(log.compare("faults").models) == 2
    assert log.cross_validate("faults", estimator, X, Y, fit_params=weights).id == run.id


def test_params_may_repeat_or_describe_the_estimator(log):
    estimator = make_pipeline(StandardScaler(), LogisticRegression(C=0.1))
    params = {"C": np.float32(0.1), "standardscaler": "z-scores", "sample_weight": "by cost"}
    weights = {"logisticregression__sample_weight": WEIGHTS}
    run = log.cross_validate("faults", estimator, X, Y, params=params, fit_params=weights)
    assert run.params["sample_weight"] == "by cost"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_nested_search_gets_the_groups(log, in_pipeline, weighted):
    estimator = selection.GridSearchCV(
        RidgeClassifier(), {"alpha": [1, 300, 3000]}, cv=selection.GroupKFold(3)
    )
    prefix = ""
    if in_pipeline:
        estimator, prefix = make_pipeline(StandardScaler(), estimator), "gridsearchcv__"
    weights = {f"{prefix}sample_weight": WEIGHTS} if weighted else {}
    run = log.cross_validate("faults", estimator, X, Y, cv=3, groups=PATIENTS, fit_params=weights)
    outer = {"cv": selection.StratifiedGroupKFold(3), "groups": PATIENTS}
    params = weights | {f"{prefix}groups": PATIENTS}
    assert by_fold(run) == areas(estimator, params=params, **outer)


def test_a_run_that_replaces_another_says_so_and_how_to_keep_both(log, caplog):
    first = log.cross_validate("faults", GaussianNB(), X, Y)
    log.cross_validate("faults", GaussianNB(), X, Y)
    log.cross_validate("faults", GaussianNB(), X[:300], Y[:300])
    assert "replaces" not in caplog.text
    fewer = log.cross_validate("faults", GaussianNB(), X[:, :2], Y)
    assert re.search(f"Run {fewer.id} .* replaces run {first.id}", caplog.text)
    assert f'log.retract("{fewer.id}"' in caplog.text
    caplog.clear()
    log.retract(fewer.id, reason="Recorded again with its features.")
    again = log.cross_validate("faults", GaussianNB(), X[:, :2], Y, params={"features": "fewer"})
    values = [candidate["value"] for candidate in log.compare("faults").models]
    assert sorted(values) == sorted(run.metrics["fbeta"] for run in (first, again))
    assert "replaces" not in caplog.text


def fixed_at(threshold, **more):
    return selection.FixedThresholdClassifier(LogisticRegression(), threshold=threshold, **more)


@pytest.mark.parametrize(
    ("estimator", "labels", "threshold"),
    [
        (fixed_at(0.1), Y, 0.1),
        (fixed_at("auto"), Y, 0.5),
        (make_pipeline(StandardScaler(), fixed_at(0.6)), Y, 0.6),
        (fixed_at(-1, response_method="decision_function"), Y, -1),
        (fixed_at(0.1, pos_label="fault"), WORDS, 0.1),
        (fixed_at(0.9), WORDS, None),
        (selection.TunedThresholdClassifierCV(GaussianNB(), cv=2, thresholds=20), Y, None),
    ],
    ids=["fixed", "auto", "pipeline", "margins", "named", "on the other class", "tuned"],
)
def test_a_threshold_wrapper_is_measured_as_it_predicts(log, estimator, labels, threshold):
    positive = labels[Y == 1][0]
    run = log.cross_validate("faults", estimator, X, labels, positive=positive)
    alerts = selection.cross_val_predict(estimator, X, labels) == positive
    assert run.metrics["fbeta"] == pytest.approx(metrics.fbeta_score(Y, alerts, beta=2))
    assert (run.threshold, run.evidence) == (threshold, "declared")
    assert by_fold(run) == areas(estimator, labels=labels) and "its wrapper" in run.notes[0]
    assert not any("`threshold`" in note for note in run.notes)


def test_a_fixed_threshold_goes_on_to_test(log):
    fitted = fixed_at(0.1).fit(X[:300], Y[:300])
    test = Y[300:], fitted.predict_proba(X[300:])
    run = log.cross_validate("faults", fixed_at(0.1), X[:300], Y[:300], test=test)
    expected = metrics.fbeta_score(Y[300:], fitted.predict(X[300:]), beta=2)
    assert run.metrics["fbeta"] == pytest.approx(expected)


class RawScores(LogisticRegression):
    """Gives one margin a row from predict_proba, as LightGBM does under a custom objective."""

    def predict_proba(self, X):
        return self.decision_function(X)


@pytest.mark.parametrize(("labels", "positive"), [(Y, None), (WORDS, "fault")])
def test_raw_scores_from_predict_proba_are_margins(log, labels, positive):
    run = log.cross_validate("faults", RawScores(), X, labels, positive=positive)
    assert by_fold(run) == areas(LogisticRegression())


SITE, SHIFT = np.arange(ROWS) % 2, np.arange(ROWS) % 3


@pytest.mark.parametrize(
    ("group_col", "names"),
    [
        ([SITE, SHIFT], ["group", "group2"]),
        (np.column_stack([SITE, SHIFT]), ["group", "group2"]),
        ([pd.Series(SITE, name="site"), list(SHIFT)], ["site", "group"]),
        ({"site": SITE, "shift": SHIFT}, ["site", "shift"]),
        (pd.DataFrame({"site": SITE, "shift": SHIFT}), ["site", "shift"]),
        (["site", SHIFT], ["site", "group"]),
        (list(SITE), ["group"]),
    ],
)
def test_groups_may_be_several_arrays(log, group_col, names):
    run = log.cross_validate(
        "faults", GaussianNB(), FRAME.assign(site=SITE), Y, group_col=group_col
    )
    assert sorted(run.groups) == sorted(names)
    for name, values in zip(names, (SITE, SHIFT), strict=False):
        assert run.groups[name]["1"]["support"] == Y[values == 1].sum()


def test_only_real_columns_are_named_in_the_run(log):
    assert log.cross_validate("faults", GaussianNB(), X, Y, weight_col=WEIGHTS).columns is None
    table = FRAME.assign(label=PATIENTS)
    run = log.cross_validate("faults", GaussianNB(), table, Y, groups="label")
    assert run.columns == {"cluster": "label"}


def test_runs_on_other_folds_are_paired_even_with_sorted_labels(log):
    order = np.argsort(Y)
    for seed, estimator in enumerate([GaussianNB(), RidgeClassifier()]):
        cv = selection.StratifiedKFold(shuffle=True, random_state=seed)
        log.cross_validate("faults", estimator, X[order], Y[order], cv=cv)
    assert [pair["paired"] for pair in log.compare("faults").pairs] == [True]


def test_the_keywords_of_record_pass_through():
    about = {"model": "tree", "tags": {"team": "a"}, "note": "First try.", "model_version": "v1"}
    plan = {"beta": 2, "rationale": REASON, "threshold": 0.5, "threshold_source": "fixed"}
    tree = DecisionTreeClassifier(max_depth=3, random_state=7)
    with evallog.connect() as log:
        run = log.cross_validate("new", tree, X, Y, params={"features": 2}, **about, **plan)
    assert {name: getattr(run, name) for name in about} == about
    assert (run.params, run.seed, run.threshold) == ({"max_depth": 3, "features": 2}, 7, 0.5)


def test_params_are_what_differs_from_the_defaults():
    default_as_float = float(LogisticRegression().max_iter)
    assert describe(LogisticRegression(max_iter=default_as_float, verbose=1)).params == {}
    weighted = LogisticRegression(C=np.float64(2), class_weight={0: 1, 1: np.inf})
    assert describe(weighted).params == {"C": 2, "class_weight": {"0": 1, "1": "inf"}}
    nested = describe(CalibratedClassifierCV(DecisionTreeClassifier(max_depth=2, random_state=3)))
    assert nested.params == {"estimator": "DecisionTreeClassifier", "estimator__max_depth": 2}
    assert nested.seed == 3


def test_pipelines_that_differ_have_other_params_and_equal_ones_the_same():
    def variants():
        functions = [np.abs, np.sqrt, lambda x: x + 1, lambda x: x + 2, lambda x: x * 2]
        functions += map(lambda by: lambda x: x * by, (3, 4))
        functions += [lambda x, by=by: x * by for by in (3, 4)]
        steps = [*map(FunctionTransformer, functions), StandardScaler(), "passthrough"]
        return [str(describe(make_pipeline(step, GaussianNB())).params) for step in steps]

    assert len(set(variants())) == len(variants()) and variants() == variants()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"experiment": "fualts"}, "no experiment"),
        ({"estimator": LogisticRegression}, "must be a scikit-learn classifier"),
        ({"estimator": LinearRegression()}, "no classifier"),
        ({"estimator": FROZEN}, "FrozenEstimator"),
        ({"estimator": make_pipeline(StandardScaler(), FROZEN)}, "FrozenEstimator"),
        ({"estimator": CalibratedClassifierCV(FROZEN)}, "FrozenEstimator"),
        ({"estimator": VotingClassifier([("a", GaussianNB()), ("b", FROZEN)])}, "Frozen"),
        (
            {"estimator": selection.GridSearchCV(fixed_at(0.5), {"estimator": [FROZEN]})},
            "FrozenEstimator",
        ),
        ({"params": {"sample_weight": WEIGHTS}}, "fit_params"),
        ({"params": {"clf__sample_weight": "balanced"}}, "fit_params"),
        ({"params": {"groups": PATIENTS}}, "fit_params"),
        ({"estimator": LogisticRegression(), "params": {"C": 1e-6}}, "has C=1.0"),
        ({"estimator": make_pipeline(SVC()), "params": {"C": 1e-6}}, "has svc__C=1.0"),
        ({"estimator": SVC(), "params": {"class_weight": {0: 1, 1: 9}}}, "class_weight=None"),
        ({"fit_params": WEIGHTS}, "must be a dict"),
        ({"estimator": fixed_at(0.1), "threshold": 0.5}, "another threshold"),
        (
            {
                "estimator": selection.TunedThresholdClassifierCV(NeverFitted()),
                "test": (Y, X[:, 0]),
            },
            "no single threshold",
        ),
        ({"group_col": [SITE, SHIFT[1:]]}, "group_col needs one value"),
        ({"y": Y[1:]}, "It has 399, and X has 400"),
        ({"y": np.column_stack([Y, Y])}, "one class for each row"),
        ({"y": np.array(["ok", "fault"])[Y]}, "positive"),
        ({"y": np.where(Y, np.nan, 0), "cv": selection.KFold()}, "missing"),
        ({"y": np.arange(ROWS) < 20, "cv": selection.KFold()}, "trains on one class"),
        ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "different orders"),
        ({"groups": PATIENTS[1:]}, "groups needs one value"),
        ({"groups": np.where(Y, np.nan, PATIENTS)}, "groups has no value"),
        ({"groups": "patient"}, "no named columns"),
        ({"groups": "patient", "X": FRAME}, "no column 'patient'"),
        ({"cv": 1}, "cannot split"),
        ({"cv": "five"}, "cv must be"),
        ({"cv": selection.GroupKFold()}, "groups"),
        ({"cv": iter([])}, "no splits"),
        ({"cv": [(range(300), range(200, 400))]}, "trains on 100 rows that it also holds out"),
        ({"cv": [(range(300), range(300, 401))]}, "not a pair"),
        ({"sede": 1}, "no option"),
        ({"seed": "one"}, "seed"),
        ({"fold_col": "fold"}, "takes no fold_col"),
        ({"validation": "oof.csv"}, "makes the predictions itself"),
        ({"threshold": "half"}, "threshold"),
        ({"threshold": 0.5}, "threshold_source"),
        ({"split": "test"}, "split"),
        ({"artifact": "no-such-model.pkl"}, "no-such-model.pkl"),
        ({"test": "no-such-file.csv"}, "no-such-file.csv"),
        ({"test": (X, Y)}, "not its features"),
        ({"test": (Y, X[:, 0]), "groups": PATIENTS}, "Pass a DataFrame"),
    ],
)
def test_bad_input_is_rejected_before_any_fit(empty_log, change, message):
    given = {"experiment": "faults", "estimator": NeverFitted(), "X": X, "y": Y} | change
    with pytest.raises(evallog.InputError, match=message):
        empty_log.cross_validate(**given)


def test_the_estimators_own_error_comes_through(log):
    with pytest.raises(ValueError, match="NaN"):
        log.cross_validate("faults", GaussianNB(), np.where(X > 3, np.nan, X), Y)
    assert log.runs().empty


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_the_progress_bar(log, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    log.cross_validate("faults", GaussianNB(), X, Y)
    assert ("3 of 5 fits" in stream.getvalue()) == terminal


def test_scikit_learn_is_optional(log, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "evallog.operations.cross_validate", raising=False)
    monkeypatch.delitem(vars(evallog.operations), "cross_validate", raising=False)
    with pytest.raises(evallog.InputError, match="pip install scikit-learn"):
        log.cross_validate("faults", GaussianNB(), X, Y)


@pytest.mark.heavy
def test_the_manuals_sweep_ends_in_a_champion():
    with evallog.connect() as log:
        log.plan("disk-faults", beta=2, rationale=REASON)
    [recipe] = [code for language, code in blocks("docs/recipes/sweep.md") if language == "python"]
    exec(recipe, names := {})
    with names["log"] as log:
        champion, best = log.show("disk-faults@champion"), names["best"]
        assert champion.evidence == "verified" and champion.threshold == best.threshold
        assert best.metrics["fbeta"] == names["study"].best_value
        assert champion.params == best.params and list(log.runs().split).count("test") == 1
        alerts = names["scores"] >= best.threshold
        expected = metrics.fbeta_score(names["y_test"], alerts, beta=2)
        assert champion.metrics["fbeta"] == pytest.approx(expected)
