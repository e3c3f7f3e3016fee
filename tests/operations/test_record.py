"""The seven ways to record, and what a run holds."""

import subprocess

import numpy as np
import pytest
from helpers import COUNTS, REASON, record_verified, simulated
from sklearn import metrics as sk

import evallog

VALIDATION, TEST = simulated(1), simulated(2)


def confusion_at(rows, threshold):
    tn, fp, fn, tp = sk.confusion_matrix(rows["label"], rows["score"] >= threshold).ravel()
    return {"tp": tp, "fp": fp, "fn": fn, "tn": tn}


def test_validation_chooses_and_test_measures(cli, db):
    VALIDATION.to_csv("val.csv", index=False)
    TEST.to_parquet("test.parquet")
    cli("plan", "faults", "--beta", 2, "--rationale", REASON, "--db", db)
    words = ["--model", "gbm", "--seed", 3, "--validation", "val.csv", "--test", "test.parquet"]
    run = cli("record", "faults", *words, "--db", db, "--json").json
    precision, recall, scores = sk.precision_recall_curve(VALIDATION["label"], VALIDATION["score"])
    best = np.argmax(5 * precision * recall / (4 * precision + recall))
    assert run["threshold"] == pytest.approx(scores[best - 1 : best + 1].mean(), abs=1e-12)
    assert run["confusion"] == confusion_at(TEST, run["threshold"])
    flagged = TEST["score"] >= run["threshold"]
    assert run["metrics"]["fbeta"] == pytest.approx(sk.fbeta_score(TEST["label"], flagged, beta=2))
    expected = {
        "experiment": "faults",
        "model": "gbm",
        "seed": 3,
        "split": "test",
        "plan_version": 1,
        "beta": 2,
        "beta_rationale": REASON,
        "threshold_source": "validation",
        "evidence": "verified",
        "threshold_from": None,
        "rows": 2000,
        "support": TEST["label"].sum(),
        "prevalence": TEST["label"].mean(),
        "alerts": flagged.sum(),
        "floors_met": True,
        "retracted": False,
        "params": {},
        "tags": {},
        "recorded_by": "tester",
        "groups": {},
        "deployment": None,
        "git": None,
    }
    assert {key: run[key] for key in expected} == expected
    assert run["classes"]["0"]["recall"] == run["metrics"]["specificity"]
    assert cli("show", run["id"][:5], "--db", db, "--json").json == run


def test_a_validation_run_lends_its_threshold(any_log):
    daily = any_log.record("faults", model="gbm", validation=VALIDATION)
    assert (daily.split, daily.test_set) == ("validation", None)
    assert daily.confusion == confusion_at(VALIDATION, daily.threshold)
    assert "optimistic" in daily.to_markdown()
    final = any_log.record("faults", model="gbm", test=TEST, threshold_from=daily)
    assert (final.threshold, final.threshold_from) == (daily.threshold, daily.id)
    assert (final.threshold_source, final.evidence) == ("validation", "verified")
    assert final.confusion == confusion_at(TEST, daily.threshold)


def test_a_lent_threshold_is_no_better_than_its_lenders(log):
    source = log.record("faults", model="m", test=TEST, threshold=0.4, threshold_source="external")
    run = log.record("faults", model="m", test=simulated(3), threshold_from=source.id)
    assert (run.threshold, run.threshold_source, run.evidence) == (0.4, "external", "declared")


def test_only_a_standing_run_of_the_same_model_and_terms_lends(log):
    source = log.record("faults", model="gbm", validation=VALIDATION)

    def fails(why, experiment="faults", model="gbm"):
        with pytest.raises(evallog.InputError, match=why):
            log.record(experiment, model=model, test=TEST, threshold_from=source)

    fails("of the model 'gbm'", model="forest")
    log.plan("other", beta=2, rationale=REASON)
    fails("belongs to the experiment", experiment="other")
    log.retract(source, reason="A mistake.")
    fails("is retracted")
    log.plan("faults", beta=1, amend="Both mistakes now cost the same.")
    fails("other plan terms")


def test_a_given_threshold_is_verified_only_if_evallog_would_choose_it(log):
    own = log.record("faults", model="m", validation=VALIDATION).threshold
    both = {"validation": VALIDATION, "threshold_source": "validation"}
    assert log.record("faults", model="m", test=TEST, threshold=own, **both).evidence == "verified"
    other = log.record("faults", model="m", test=simulated(3), threshold=0.31, **both)
    assert (other.threshold, other.evidence) == (0.31, "declared")
    assert other.confusion == confusion_at(simulated(3), 0.31)


def test_predicted_classes(log):
    rows = TEST.assign(guess=(TEST["score"] >= 0.5) * 1)
    run = log.record(
        "faults", model="m", test=rows, prediction_col="guess", threshold_source="fixed"
    )
    assert (run.threshold, run.evidence) == (None, "declared")
    assert run.confusion == confusion_at(TEST, 0.5)


def test_counts(log):
    run = log.record("faults", model="m", split="validation", **COUNTS)
    assert (run.split, run.rows, run.support, run.alerts) == ("validation", 5000, 100, 114)
    assert run.metrics["fbeta"] == 365 / (365 + 108 + 41)
    assert (run.evidence, run.metrics["roc_auc"]) == ("declared", None)


def test_rates_are_kept_as_given(log):
    rates = {"precision": 0.64, "recall": 0.73, "support": 37, "prevalence": 0.021}
    run = log.record("faults", model="m", threshold_source="external", **rates)
    assert (run.metrics["precision"], run.metrics["recall"]) == (0.64, 0.73)
    assert (run.support, run.prevalence, run.confusion) == (37, 0.021, None)
    assert run.alerts == pytest.approx(37 * 0.73 / 0.64)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "nothing to record"),
        ({**COUNTS, "fp": -1}, "`fp` must be a whole number"),
        ({**COUNTS, "fp": 1.5}, "`fp` must be a whole number"),
        ({**COUNTS, "tn": None}, "also needs `tn`"),
        ({**COUNTS, "tp": 0, "fn": 0}, "only one class"),
        ({**COUNTS, "threshold_source": None}, "threshold_source"),
        ({**COUNTS, "threshold_source": "unknown"}, "choices are"),
        ({**COUNTS, "test": TEST}, "Both counts and files"),
        ({**COUNTS, "group_col": "site"}, "needs prediction files"),
        ({"test": TEST}, "need a threshold"),
        ({"test": TEST, "threshold": 0.3}, "threshold_source"),
        ({"test": TEST, "threshold": float("nan"), "threshold_source": "fixed"}, "finite"),
        ({"validation": VALIDATION, "split": "test"}, "`split` is for counts"),
        (
            {"precision": 0.01, "recall": 0.9, "support": 50, "prevalence": 0.5}
            | {"threshold_source": "fixed"},
            "impossible together",
        ),
    ],
)
def test_a_way_that_is_not_whole_writes_nothing(log, given, said):
    with pytest.raises(evallog.InputError, match=said):
        log.record("faults", model="m", **given)
    assert log.verify().entries == 1


def test_record_makes_the_plan_only_with_its_reason():
    log = evallog.connect()
    with pytest.raises(evallog.InputError, match="has no plan"):
        log.record("new", model="m", **COUNTS)
    assert log.record("new", model="m", beta=0.5, rationale=REASON, **COUNTS).beta == 0.5
    assert log.plan("new").rationale == REASON


def test_a_retry_adds_nothing(any_log, monkeypatch):
    first = record_verified(any_log, params={"depth": 2})
    monkeypatch.setenv("EVALLOG_USER", "ci")
    again = record_verified(any_log, params={"depth": 2.0}, tags={"job": "2"}, note="Retried.")
    assert again.to_dict() == first.to_dict()
    assert record_verified(any_log, params={"depth": 3}).id != first.id
    any_log.retract(first, reason="Wrong features.")
    assert record_verified(any_log, params={"depth": 2}).id != first.id


def test_the_order_of_rows_with_ids_does_not_matter(log):
    first = log.record("faults", model="m", validation=VALIDATION, test=TEST)
    again = log.record("faults", model="m", validation=VALIDATION[::-1], test=TEST[::-1])
    assert again.id == first.id


def test_a_test_set_is_known_by_ids_and_labels(log):
    first, other_model = record_verified(log, "a"), record_verified(log, "b")
    relabelled = TEST.assign(label=np.append(1 - TEST["label"][0], TEST["label"][1:]))
    changed = log.record("faults", model="c", validation=VALIDATION, test=relabelled)
    assert first.test_set == other_model.test_set != changed.test_set


def test_a_model_that_misses_the_floors_is_still_logged(log):
    log.plan("faults", min_recall=0.99, min_precision=0.99, amend="A very strict contract.")
    run = record_verified(log)
    assert not run.floors_met
    assert "no validation threshold meets them" in run.to_markdown()


def test_params_keep_their_types(log, cli):
    pairs = ["depth=6", "rate=1e-3", "code=007", "bias=true", "rule=a=b"]
    words = [word for pair in pairs for word in ("--param", pair)]
    words += [
        word for name, value in COUNTS.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    run = cli("record", "faults", "--model", "m", "--tag", "job=12", *words, "--json").json
    assert run["params"] == {"depth": 6, "rate": 0.001, "code": "007", "bias": True, "rule": "a=b"}
    assert run["tags"] == {"job": "12"}


def test_git_state(log, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=tester", "-c", "user.email=tester@example.com"]
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    (tmp_path / "train.py").write_text("depth = 2")
    git("init", "-q", "-b", "trunk")
    git("add", "train.py")
    git("commit", "-q", "-m", "Train")
    state = {"commit": git("rev-parse", "HEAD"), "branch": "trunk", "dirty": False}
    assert evallog.connect().record("faults", model="a", **COUNTS).git == state
    (tmp_path / "train.py").write_text("depth = 3")
    assert evallog.connect().record("faults", model="b", **COUNTS).git == state | {"dirty": True}


def test_a_run_is_shown_in_reading_order(log, cli):
    shown = cli("show", record_verified(log).id).out
    order = [
        "prevalence",
        "F2",
        "precision",
        "alerts",
        "majority baseline",
        "no alert",
        "Threshold",
    ]
    places = [shown.index(words) for words in order]
    assert places == sorted(places)
    assert max(map(len, shown.splitlines())) <= 80


def test_a_retracted_run_stays_with_its_reason(any_log):
    run = record_verified(any_log)
    any_log.retract(run.id, reason="The features leaked.")
    any_log.retract(run.id, reason="Once more.")
    shown = any_log.show(run.id)
    assert shown.retracted and shown.retraction["reason"] == "The features leaked."
    assert any_log.runs().empty
