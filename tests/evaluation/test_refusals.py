"""Each refusal of `record`, beside the honest work that resembles it."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, refused, simulated
from sklearn import metrics as sk

VALIDATION, TEST = simulated(1), simulated(2)
BARE_VALIDATION, BARE_TEST = (each.drop(columns="id") for each in (VALIDATION, TEST))


def optimum(rows, beta=2):
    """The best score and the one below it, as scikit-learn users find them."""
    precision, recall, scores = sk.precision_recall_curve(rows["label"], rows["score"])
    best = np.argmax(precision * recall / (beta**2 * precision + recall + 1e-300))
    return scores[best], scores[best - 1]


def youden(rows):
    false_alarms, recall, scores = sk.roc_curve(rows["label"], rows["score"])
    return scores[np.argmax(recall - false_alarms)]


def declare(log, threshold, test=TEST, model="m", experiment="faults", **more):
    more.setdefault("threshold_source", "validation")
    return log.record(experiment, model=model, test=test, threshold=threshold, **more)


def verify(log, validation, test, **more):
    return log.record("faults", model="m", validation=validation, test=test, **more)


def rules(run):
    return {each["rule"]: each["severity"] for each in run.findings}


@pytest.mark.parametrize(
    "way",
    [
        COUNTS,
        {"precision": 0.6, "recall": 0.7, "support": 100, "prevalence": 0.02},
        {"test": TEST, "threshold": 0.3},
        {"test": TEST, "validation": VALIDATION},
        {"test": TEST, "prediction_col": "label"},
    ],
)
def test_the_source_test_is_refused_and_kept(any_log, way):
    with refused("tuned-on-test"):
        any_log.record("faults", model="m", **way | {"threshold_source": "test"})
    kept = any_log.sql("SELECT model, beta, threshold_source, code, recorded_by FROM refusals")
    assert kept.to_numpy().tolist() == [["m", 2, "test", "tuned-on-test", "tester"]]
    assert any_log.runs().empty


def test_the_command_that_a_refusal_offers_works(log, cli):
    for name, rows in (("val.csv", VALIDATION), ("my test.csv", TEST)):
        rows.rename(columns={"label": "failed"}).to_csv(name, index=False)
    words = ["--model", "big gbm", "--test", "my test.csv", "--label-col", "failed", "--json"]
    tuned = ["--threshold", 0.3, "--threshold-source", "test"]
    error = cli("record", "faults", *words, *tuned, expect=3).json["error"]
    assert error["code"] == "tuned-on-test"
    offered = error["message"].splitlines()[-1].replace("VALIDATION_FILE", "val.csv")
    assert cli(*shlex.split(offered)[1:], "--json").json["evidence"] == "verified"


def test_of_several_refusals_the_first_is_given(log):
    log.plan("faults", require_verified=True, amend="Regulators ask for evidence.")
    declared = {"threshold": optimum(TEST)[0], "validation": TEST.iloc[:500]}
    with refused("tuned-on-test"):
        declare(log, **declared, beta=1, rationale="TODO", threshold_source="test")
    with refused("rationale-missing"):
        declare(log, **declared, beta=1, rationale="TODO")
    with refused("plan-conflict"):
        declare(log, **declared, beta=1, rationale=REASON)
    with refused("splits-overlap"):
        declare(log, **declared)
    with refused("threshold-is-test-optimum"):
        declare(log, declared["threshold"])
    with refused("unverified"):
        declare(log, 0.3)
    assert verify(log, VALIDATION, TEST).evidence == "verified"
    with refused("threshold-retried"):
        declare(log, 0.3)


LEAKS = {
    "a copy": lambda validation, test: test.copy(),
    "shuffled": lambda validation, test: test.sample(frac=1, random_state=0),
    "half": lambda validation, test: test.iloc[::2],
    "the union": lambda validation, test: pd.concat([validation, test]),
    "a fifth": lambda validation, test: pd.concat([validation, test.iloc[:400]]),
    "the positives": lambda validation, test: pd.concat([validation, test[test["label"] == 1]]),
}


@pytest.mark.parametrize(
    "splits", [(VALIDATION, TEST), (BARE_VALIDATION, BARE_TEST)], ids=["ids", "bare"]
)
@pytest.mark.parametrize("leak", LEAKS)
def test_shared_rows_are_refused(log, leak, splits):
    with refused("splits-overlap"):
        verify(log, LEAKS[leak](*splits), splits[1])
    lender = verify(log, LEAKS[leak](*splits), None)
    with refused("splits-overlap"):
        log.record("faults", model="m", test=splits[1], threshold_from=lender)


def test_new_ids_do_not_hide_shared_rows(log):
    with refused("splits-overlap"):
        verify(log, TEST.assign(id=VALIDATION["id"]).iloc[:1500], TEST)


def test_one_small_file_as_both_splits(log):
    pd.DataFrame({"label": [0, 1], "score": [0.2, 0.7]}).to_csv("both.csv", index=False)
    with refused("splits-overlap"):
        verify(log, "both.csv", "./both.csv")


def test_five_percent_of_rows_is_the_line(log):
    negatives = TEST[TEST["label"] == 0]
    with refused("splits-overlap") as caught:
        verify(log, pd.concat([VALIDATION, negatives.iloc[:100]]), TEST)
    assert "100 rows" in caught.value.message and "5%" in caught.value.message
    run = verify(log, pd.concat([VALIDATION, negatives.iloc[:99]]), TEST)
    assert rules(run)["splits-share-rows"] == "warning"


def test_weights_and_counts_do_not_hide_shared_rows(log):
    weighted = BARE_TEST.assign(w=np.where(BARE_TEST["label"], 1, 20))
    with refused("splits-overlap"):
        verify(log, weighted.iloc[:900], weighted, weight_col="w")
    counted = BARE_TEST.round(2).value_counts().reset_index(name="n")
    with refused("splits-overlap"):
        verify(log, counted[::-1], counted, count_col="n")


def ranks(rows):
    return rows.assign(score=rows["score"].rank(pct=True))


HONEST = {
    "row numbers": lambda rows: rows.assign(id=range(len(rows))),
    "prefixed row numbers": lambda rows: rows.assign(id=[f"row-{n + 1}" for n in range(len(rows))]),
    "sorted by label": lambda rows: rows.sort_values("label").iloc[[*range(900), *range(-90, 0)]],
    "deciles": lambda rows: rows.round(1),
    "three digits": lambda rows: rows.round(3),
    "hard scores": lambda rows: rows.round(0),
    "ranks": ranks,
}


@pytest.mark.parametrize("form", HONEST)
def test_honest_splits_that_look_alike_are_recorded(log, form):
    run = verify(log, HONEST[form](BARE_VALIDATION), HONEST[form](BARE_TEST))
    assert "splits-share-rows" not in rules(run)


@pytest.mark.parametrize("thinned", [["validation"], ["test"], ["validation", "test"]])
def test_ranks_with_the_negatives_down_sampled_are_recorded(log, thinned):
    rng, splits = np.random.default_rng(0), {}
    for name in ("validation", "test"):
        label = rng.permutation(2000) < 200
        rows = ranks(pd.DataFrame({"label": label.astype(int), "score": rng.normal(9.0 * label)}))
        splits[name] = rows[label | (rng.random(2000) < 0.2)] if name in thinned else rows
    assert "splits-share-rows" not in rules(verify(log, *splits.values()))


def test_a_sample_of_ranked_test_rows_is_known_by_its_labels(log):
    test = ranks(BARE_TEST)
    with refused("splits-overlap"):
        verify(log, test.sample(frac=0.5, random_state=0), test)


def test_machines_that_recur_only_warn(log):
    run = verify(log, VALIDATION.assign(id=TEST["id"]), TEST)
    assert rules(run)["splits-share-rows"] == "warning"


def test_coarse_scores_ask_for_ids(log):
    assert "(id_col)" in " ".join(verify(log, BARE_VALIDATION.round(1), BARE_TEST.round(1)).notes)
    assert not verify(log, VALIDATION.round(1), TEST.round(1)).notes


@pytest.mark.parametrize(
    "threshold",
    [
        optimum(TEST)[0],
        np.mean(optimum(TEST)),
        round(optimum(TEST)[0], 9),
        float(np.float32(optimum(TEST)[0])),
        optimum(TEST)[0] - 1e-9,
        optimum(TEST, beta=1)[0],
        youden(TEST),
    ],
    ids=["score", "midpoint", "nine digits", "float32", "epsilon", "f1", "youden"],
)
@pytest.mark.parametrize("source", ["validation", "external", "fixed"])
def test_the_test_optimum_is_refused_and_not_revealed(log, threshold, source):
    with refused("threshold-is-test-optimum") as caught:
        declare(log, threshold, threshold_source=source)
    assert "`validation` settles" in caught.value.message
    assert not re.search(r"\d", caught.value.message)
    assert f"{threshold:.4f}"[:-1] not in log.sql("SELECT body FROM entries").to_csv()


def test_a_validation_file_does_not_launder_the_test_optimum(log):
    with refused("threshold-is-test-optimum"):
        declare(log, optimum(TEST)[0], validation=VALIDATION)


def test_a_rounded_optimum_is_left_to_the_audit(log):
    run = declare(log, np.floor(optimum(TEST)[0] * 1e4) / 1e4)
    assert rules(run)["threshold-at-test-optimum"] == "warning"


def test_scores_that_repeat_explain_many_digits(log):
    def leaves(rows):
        return rows.assign(score=(rows["score"] * 7).round() / 7.3)

    run = declare(log, optimum(leaves(TEST))[0], leaves(TEST))
    assert rules(run)["threshold-at-test-optimum"] == "info"


def test_ranks_are_no_evidence_of_tuning(log):
    assert declare(log, optimum(ranks(TEST))[0], ranks(TEST)).evidence == "declared"


def test_a_second_threshold_on_the_same_scores(any_log):
    first = declare(any_log, 0.3)
    with refused("threshold-retried") as caught:
        declare(any_log, 0.35, BARE_TEST.sample(frac=1, random_state=0), model="renamed")
    assert first.id in caught.value.message
    assert declare(any_log, 0.3, model="renamed").threshold == 0.3
    assert declare(any_log, 0.5, threshold_source="fixed").threshold == 0.5
    assert declare(any_log, 0.35, simulated(2, model_seed=1)).threshold == 0.35
    assert verify(any_log, VALIDATION, TEST).evidence == "verified"


@pytest.mark.parametrize(
    "resave", [lambda s: s.round(4), lambda s: s.astype("float32")], ids=["rounded", "float32"]
)
def test_a_copy_with_fewer_digits_is_still_a_copy(log, resave):
    copy = BARE_TEST.assign(score=resave(BARE_TEST["score"])).sample(frac=1, random_state=0)
    with refused("splits-overlap"):
        verify(log, copy, BARE_TEST)
    honest = BARE_VALIDATION.assign(score=resave(BARE_VALIDATION["score"]))
    assert "splits-share-rows" not in rules(verify(log, honest, BARE_TEST))


def test_the_same_rows_scored_twice_get_a_warning(log):
    rescored = simulated(2, model_seed=7, ids=False)
    assert rules(verify(log, rescored, BARE_TEST))["splits-share-rows"] == "warning"


def test_the_same_order_of_labels_alone_is_no_evidence(log):
    labels = BARE_TEST["label"]
    other_rows = BARE_TEST.assign(score=np.random.default_rng(0).normal(2.5 * labels))
    assert "splits-share-rows" not in rules(verify(log, other_rows, BARE_TEST))
