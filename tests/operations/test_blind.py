"""`submit` and `reveal`. The oracle is `record` of the same rows, in a log of its own."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, WHY, refused, simulated
from sklearn.metrics import fbeta_score

import evallog

SMALL = {"rows": 600, "prevalence": 0.15}
OWN = {"blind", "submission", "recorded_at", "recorded_by", "entry", "findings", "columns"}


def pair(seed=0, rows=2):
    return simulated(1, seed, **SMALL), simulated(rows, seed, **SMALL)


def truth(rows=2):
    return simulated(rows, **SMALL)[["id", "label"]]


def submit(log, model="gbm", seed=0, rows=2, experiment="faults", test_set="q1", **more):
    validation, test = pair(seed + sum(model.encode()), rows)
    given = {"validation": validation, "test": test.drop(columns="label")} | more
    return log.submit(experiment, model=model, seed=seed, test_set=test_set, **given)


def reveal(log, experiment="faults", test_set="q1", **more):
    return log.reveal(experiment, test_set=test_set, **{"truth": truth()} | more).runs


def rules(run):
    return {each["rule"]: each["severity"] for each in run.findings}


@pytest.mark.parametrize(("prefix", "blind"), [("march", False), ("april", True)])
def test_row_numbers_after_another_prefix_are_other_rows(log, prefix, blind):
    def numbered(rows, month):
        return rows.assign(id=[f"{month}-{row}" for row in range(len(rows))])

    validation, march = pair()
    log.record("faults", model="first", validation=validation, test=numbered(march, "march"))
    later = numbered(simulated(3, 5, **SMALL), prefix).drop(columns="label")
    assert submit(log, test=later).blind is blind


def three_classes(seed):
    rng, kinds = np.random.default_rng(seed), np.array(["fan", "disk", "cable"])
    codes = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    scores = pd.DataFrame(rng.dirichlet(np.ones(3), 300) + 0.5 * np.eye(3)[codes], columns=kinds)
    ids = [f"{seed}-{500 + at}" for at in range(300)]
    return (scores / 1.5).assign(id=ids, label=kinds[codes])


def shapes():
    validation, test = (each.assign(site=["a", "b"] * 300) for each in pair())
    both = {"validation": validation, "test": test}

    def changed(**columns):
        return {name: each.assign(**columns) for name, each in both.items()}

    fixed, kinds = {"threshold_source": "fixed"}, {k: k for k in ("fan", "disk", "cable")}
    words = changed(label=lambda f: f.label.map({0: "ok", 1: "fail"}))
    decided = test.assign(prediction=(test.score > 0.3) * 1).drop(columns="score")
    many = three_classes(2)
    guessed = many[["id", "label"]].assign(prediction=many[list(kinds)].idxmax(axis=1))
    return {
        "chosen": both,
        "words": words | {"positive": "fail"},
        "declared": {"test": test, "threshold": 0.5, **fixed},
        "declared words": {"test": words["test"], "threshold": 0.5, "positive": "fail", **fixed},
        "decided": {"test": decided, **fixed},
        "groups": both | {"group_col": "site"},
        "weights": changed(w=1 + np.arange(600) % 3 / 2) | {"weight_col": "w"},
        "clusters": changed(m=lambda f: f.id.str[:-1]) | {"cluster_col": "m"},
        "lower": changed(score=lambda f: 5 - f.score) | {"lower_is_positive": True},
        "folds": both | {"validation": validation.assign(f=np.arange(600) % 3), "fold_col": "f"},
        "class scores": {"test": many, "class_score": kinds},
        "classes": {"test": guessed, **fixed},
        "a class never predicted": {
            "test": guessed.replace({"prediction": {"cable": "fan"}}),
            **fixed,
        },
        "in runs": both
        | {"test": pd.concat([test[:100]] * 6).sort_index().assign(id=list(test.id))},
    }


@pytest.mark.parametrize("shape", shapes())
@pytest.mark.parametrize("with_labels", [["label"], ["label", "site", "w", "m"]], ids=len)
def test_a_revealed_run_is_the_one_that_record_gives(log, shape, with_labels):
    given = shapes()[shape]
    with evallog.connect("other.db") as other:
        other.plan("faults", beta=2, rationale=REASON)
        recorded = other.record("faults", model="m", test_set="q1", **given).to_dict()
    test = given.pop("test")
    later = [name for name in with_labels if name in test]
    if shape == "a class never predicted":
        # Nothing tells the two that are predicted from two classes.
        given["positive"] = "disk"
    made = log.submit("faults", model="m", test_set="q1", test=test.drop(columns=later), **given)
    assert made.blind and made.rows == len(test) and log.run_rows() == []
    (run,) = reveal(log, truth=test[["id", *later]].sample(frac=1, random_state=0))
    revealed = run.to_dict()
    if shape in ("declared words", "a class never predicted"):
        recorded["notes"] = revealed["notes"]
    assert {k: revealed[k] for k in recorded.keys() - OWN} == {
        k: recorded[k] for k in recorded.keys() - OWN
    }
    assert rules(run) == {each["rule"]: each["severity"] for each in recorded["findings"]}
    assert run.blind and log.verify(recompute=True).ok


def test_a_reviewer_keeps_the_labels(any_log, monkeypatch):
    log = any_log
    made = [submit(log, model, seed) for model in ("gbm", "rf") for seed in (0, 1)]
    assert submit(log, "rf", 1).id == made[-1].id
    assert (len(made[-1].looks), log.status().experiments[0]["open_submissions"]) == (2, 4)
    before = datetime.now(UTC)
    monkeypatch.setenv("EVALLOG_USER", "reviewer")
    runs = reveal(log)
    for each, run in zip(made, runs, strict=True):
        test = pair(run.seed + sum(run.model.encode()))[1]
        alerts = test.score >= each.threshold
        assert run.metrics["fbeta"] == pytest.approx(fbeta_score(test.label, alerts, beta=2))
        assert (run.alerts, run.blind, run.recorded_by) == (each.alerts, True, "reviewer")
        assert run.submission == {"id": each.id, "by": "tester", "at": each.submitted_at}
    head = log.verify(recompute=True).head
    assert [run.id for run in reveal(log)] == [run.id for run in runs]
    assert submit(log, "rf", 1).id == made[-1].id and log.verify().head == head
    with pytest.raises(evallog.InputError, match="revealed once"):
        reveal(log, truth=truth().assign(label=lambda f: f.label[::-1].to_numpy()))
    with refused("not-blind"):
        submit(log, "late")
    assert log.run_rows(as_of=before) == [] and log.audit().blind_runs == [r.id for r in runs]
    assert log.status().experiments[0]["looks_by"] == {"tester": 2}
    assert all(each["blind"] for each in log.compare("faults").models)
    kinds = [row["kind"] for row in log.history_rows("faults")]
    assert (kinds.count("submission"), kinds.count("run")) == (4, 4)


def test_open_submissions_outlast_prune_and_export(any_log):
    validation, test = pair()
    lender = any_log.record("faults", model="gbm", validation=validation)
    scores = test.drop(columns="label")
    any_log.submit("faults", model="gbm", test=scores, test_set="q1", threshold_from=lender)
    assert any_log.prune("faults").digests == []
    any_log.export("all.jsonl")
    with evallog.connect("copy.db") as copy:
        copy.import_log("all.jsonl")
        (copied,) = reveal(copy)
    (run,) = reveal(any_log)
    assert (run.id, run.evidence, run.threshold) == (copied.id, "verified", lender.threshold)
    any_log.prune("faults")
    assert any_log.sql_rows("SELECT digest FROM predictions")[1] == [] and any_log.verify().ok


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda test: {"test": test}, "evallog record"),
        (lambda test: {"test": test[["score"]]}, "id"),
        (lambda test: {"test": test[["id", "score"]][1:]}, "cover the same ids"),
        (lambda test: {"test_set": "another"}, "revealed together"),
        (lambda test: {"test": None}, "nothing to submit"),
        (lambda test: {"truth": test}, "truth"),
        (
            lambda test: {"validation": pair()[0].replace({"label": {0: "no", 1: "yes"}})},
            "must fit both",
        ),
    ],
)
def test_what_cannot_be_submitted(log, change, said):
    submit(log)
    head = log.verify().head
    with pytest.raises(evallog.InputError, match=said):
        submit(log, "rf", **change(pair()[1]))
    assert log.verify().head == head


def test_the_rules_that_need_no_labels(log):
    validation, test = pair()
    scores = test.drop(columns="label")
    leaks = [validation, pd.concat([validation[:100], test]), validation.assign(id=test.id)]
    leaks += [pd.concat([validation[:300], test[300:]]).assign(id=list(test.id))]
    for leaked in leaks:
        with refused("splits-overlap"):
            submit(log, validation=validation, test=leaked.drop(columns="label"))
    with refused("tuned-on-test") as caught:
        submit(log, validation=None, threshold=0.3, threshold_source="test")
    assert "evallog submit faults" in caught.value.message
    submit(log, validation=validation, test=scores)
    with refused("threshold-retried"):
        submit(log, "renamed", validation=validation[:300], test=scores[::-1])
    with refused("threshold-retried"):
        log.record("faults", model="gbm", validation=validation[:300], test=test)
    assert submit(log, validation=None, test=scores, threshold=0.5, threshold_source="fixed").blind
    assert [row["kind"] for row in log.history_rows()].count("refusal") == 7


def test_what_only_the_labels_show_is_an_error_and_hides_nothing(log):
    test = pair()[1]
    best = max(
        test.score,
        key=lambda t: fbeta_score(test.label, test.score >= t, beta=2) if 0.2 < t < 0.45 else 0,
    )
    tuned = {"threshold": best, "threshold_source": "external"}
    submit(log, validation=None, test=test.drop(columns="label"), **tuned)
    submit(log, "rf", validation=pair(7)[1], test=pair(8)[1].drop(columns="label"))
    optimum, overlapping = reveal(log)
    assert rules(optimum)["threshold-at-test-optimum"] == "error"
    assert rules(overlapping)["splits-share-rows"] == "error" and not overlapping.blind
    for run in (optimum, overlapping):
        with refused("not-promotable"):
            log.promote(run, reason=REASON)


def test_seeds_retracted(log):
    for seed in range(3):
        submit(log, seed=seed)
    worst, middle, best = sorted(reveal(log), key=lambda run: run.metrics["fbeta"])
    log.retract(middle, reason=REASON)
    assert ["seeds-retracted" in rules(log.show(run)) for run in (worst, best)] == [False, True]


def test_rows_withheld(log):
    for model in ("gbm", "rf"):
        submit(log, model, test=pair(len(model))[1].drop(columns="label")[:580])
    with pytest.raises(evallog.InputError, match="5 submitted ids with no label and 20 labelled"):
        reveal(log, truth=truth()[5:])
    with pytest.raises(evallog.InputError, match="None of the 580"):
        reveal(log, truth=truth(3), drop_missing=True)
    with pytest.raises(evallog.InputError, match="the column 'site'"):
        reveal(log, group_col="site", drop_missing=True)
    for run in reveal(log, truth=truth()[5:], drop_missing=True):
        assert (run.rows, run.dropped_rows, rules(run)["rows-withheld"]) == (575, 25, "warning")
        assert run.support == truth().label[5:580].sum()
    assert log.compare("faults").paired


def _earlier(log, **given):
    fixed = {"threshold": 0.5, "threshold_source": "fixed"} if "test" in given else {}
    return log.record("other", model="old", beta=2, rationale=REASON, **fixed, **given)


SEEN = {
    "as test": lambda log, rows: _earlier(log, test=rows, test_set="another name"),
    "as validation": lambda log, rows: _earlier(log, validation=rows),
    "a tenth of them": lambda log, rows: _earlier(log, test=pd.concat([rows[:60], pair(0, 5)[1]])),
    "retracted": lambda log, rows: log.retract(_earlier(log, test=rows), reason=REASON),
    "pruned": lambda log, rows: (_earlier(log, test=rows), log.prune("other")),
    "flipped": lambda log, rows: _earlier(log, test=rows, positive=0),
    "without ids": lambda log, rows: _earlier(log, validation=rows.drop(columns="id")),
    "under other ids": lambda log, rows: _earlier(log, test=rows.assign(id="x" + rows.id)),
    "observed": lambda log, rows: log.observe(_earlier(log, test=pair(0, 5)[1]), batch=rows),
    "by a submission": lambda log, rows: submit(log, rows=5, test_set="q0", validation=rows),
    "as counts": lambda log, rows: log.record(
        "faults",
        model="old",
        test_set="q1",
        **COUNTS | {"tp": 50, "fn": rows.label.sum() - 50, "fp": 9, "tn": 591 - rows.label.sum()},
    ),
}


@pytest.mark.parametrize("way", SEEN)
def test_not_blind(log, way):
    SEEN[way](log, pair(9)[1])
    assert submit(log).blind == (way in ("without ids", "under other ids"))
    (run,) = reveal(log)
    assert not run.blind and rules(run)["not-blind"] == "warning"


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("ids", [list(truth().id), range(600)], ids=["machines", "row numbers"])
def test_ids_that_recur_with_other_labels_are_other_rows(log, ids, pruned):
    _earlier(log, test=pair(0, 5)[1].assign(id=ids))
    if pruned:
        log.prune("other")
    submit(log, test=pair()[1].drop(columns="label").assign(id=ids))
    assert reveal(log, truth=truth().assign(id=ids))[0].blind


def test_labels_that_come_after_the_submission_leave_it_blind(log):
    submit(log)
    _earlier(log, test=pair(9)[1])
    assert reveal(log)[0].blind


def test_require_blind(log):
    log.plan("faults", require_blind=True, amend=WHY)
    validation, test = pair(0, 5)
    for given in ({"validation": validation, "test": test}, COUNTS):
        with refused("not-blind"):
            log.record("faults", model="gbm", **given)
    log.record("faults", model="gbm", validation=validation)
    _earlier(log, test=test)
    with refused("not-blind"):
        submit(log, rows=5)
    submit(log)
    champion = reveal(log)[0]
    log.promote(champion, reason=REASON)
    submit(log, rows=3, test_set="q2", validation=None, threshold_from="faults@champion")
    submit(log, "rf", rows=3, test_set="q2")
    rescoring, _ = reveal(log, test_set="q2", truth=truth(3))
    assert (rescoring.rescores, rescoring.blind) == (champion.id, True)
    assert log.status("faults").experiments[0]["looks"] == 1 and log.audit("faults").ok


def test_an_amendment_before_the_labels_is_not_after_test(log):
    submit(log)
    log.plan("faults", beta=1, rationale=REASON, amend=WHY)
    submit(log, "rf")
    assert [(run.plan_version, run.beta) for run in reveal(log)] == [(1, 2), (2, 1)]
    assert log.audit().ok
    log.plan("faults", beta=3, rationale=REASON, amend=WHY)
    assert not log.audit().ok


def test_the_budget_counts_submissions_and_runs_under_any_name(log):
    log.plan("faults", max_test_looks=3, amend=WHY)
    _earlier(log, test=pair(9)[1])
    for model, seed in (("gbm", 0), ("gbm", 1), ("rf", 0)):
        submit(log, model, seed)
    with refused("test-budget-spent") as caught:
        submit(log, "svm")
    assert "--validation" in caught.value.message
    log.retract(reveal(log)[-1], reason=REASON)
    validation, test = pair(5)
    for again in (test, test[3:], test.drop(columns="id")):
        with refused("test-budget-spent"):
            log.record("faults", model="svm", validation=validation, test=again, test_set="new")
    log.record("faults", model="gbm", seed=2, validation=validation, test=test)
    log.record("faults", model="svm", validation=validation, test=pair(5, 3)[1])


def test_on_the_command_line(log, cli):
    validation, test = pair()
    validation.to_csv("val.csv", index=False)
    test.drop(columns="label").to_csv("scores.csv", index=False)
    test[["id", "label"]].to_csv("labels.csv", index=False)
    words = [
        "submit",
        "faults",
        "--model",
        "gbm",
        "--validation",
        "val.csv",
        "--test",
        "scores.csv",
    ]
    assert "--test-set" in cli(*words, expect=2).err
    made = cli(*words, "--test-set", "q1", "--json").json
    assert made["alerts"] == (test.score >= made["threshold"]).sum() and "metrics" not in made
    assert "1 submission waits for labels" in cli("status").prose
    assert (
        "'q1'" in cli("reveal", "faults", "--test-set", "q2", "--truth", "labels.csv", expect=2).err
    )
    revealed = cli("reveal", "faults", "--test-set", "q1", "--truth", "labels.csv", "--json").json
    assert [run["blind"] for run in revealed["runs"]] == [True]
    for command in ("list", "compare", "audit", "history"):
        assert "blind" in cli(command, "faults").prose
