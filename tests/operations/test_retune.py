"""`retune`: a model in service gets a new threshold, and the plan may follow the world."""

import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, WHY, record_counts, record_verified, refused, simulated

import evallog

CAPACITY = {"max_alerts_per_day": 60, "events_per_day": 1000}


def gbm(rows_seed, **more):
    """The scores that `record_verified` gives its model `gbm`, on other rows too."""
    return simulated(rows_seed, 100 * sum(b"gbm"), **more)


def promote_and_amend(log):
    artifact = {"artifact": "s3://models/gbm", "artifact_sha256": "ab" * 32}
    run = record_verified(log, model_version="v1", params={"depth": 6}, test_set="q1", **artifact)
    log.promote(run, reason=REASON)
    log.plan("faults", **CAPACITY, amend=WHY)
    return run


def rules(result):
    return [found["rule"] for found in result.findings]


def follow(cli, outcome, **files):
    words = shlex.split(outcome.err.splitlines()[-1])[1:]
    return cli(*(files.get(word, word) for word in words), "--json").json


def test_a_retuned_run_takes_the_alias_and_lends_its_threshold(any_log):
    log = any_log
    parent = promote_and_amend(log)
    assert log.audit("faults").ok
    run = log.retune("faults@champion", reason=WHY)
    direct = log.record("faults", model="draft", validation=gbm(1))
    assert (run.threshold, run.metrics) == (direct.threshold, direct.metrics)
    assert run.alerts <= 0.06 * run.rows and run.threshold > parent.threshold
    assert (run.split, run.test_set, run.retuned_from) == ("validation", None, parent.id)
    assert (run.model_version, run.artifact, run.params) == ("v1", parent.artifact, {"depth": 6})
    assert log.retune(parent, reason=WHY).id == log.retune(run, reason=WHY).id == run.id
    log.promote(run, reason=WHY)
    (row,) = log.status("faults").experiments
    assert (row["looks"], row["leader_is_champion"], row["audit_ok"]) == (1, True, True)
    assert "retuned-untested" in rules(log.audit("faults"))
    later = log.record("faults", model="gbm", test=gbm(3), threshold_from="faults@champion")
    assert (later.threshold, later.rescores, later.model_version) == (run.threshold, run.id, "v1")
    assert "retuned-untested" not in rules(log.audit("faults"))
    assert log.status("faults").experiments[0]["looks"] == 0
    log.promote(parent, reason="A rollback to the old threshold.")
    assert log.verify(recompute=True).ok


def test_no_test_row_is_read(log, monkeypatch):
    from evallog.store.prediction_files import Loader

    parent, fetch, fetched = promote_and_amend(log), Loader._fetch, set()
    monkeypatch.setattr(Loader, "_fetch", lambda *args: fetched.add(args[1]) or fetch(*args))
    log.retune(parent, reason=WHY).to_dict()
    assert fetched == set(parent._source.run.validation.kept)


@pytest.mark.heavy
def test_newer_rows_are_read_as_the_parents_were(log):
    def distances(rows_seed):
        rows = gbm(rows_seed)
        return rows.assign(state=np.where(rows.label, "bad", "good"), gap=-rows.score)[
            ["id", "state", "gap"]
        ]

    reading = {
        "label_col": "state",
        "score_col": "gap",
        "positive": "bad",
        "lower_is_positive": True,
    }
    parent = log.record(
        "faults", model="gbm", validation=distances(1), test=distances(2), **reading
    )
    log.plan("faults", **CAPACITY, amend=WHY)
    for rows_seed, validation in ((1, None), (5, distances(5))):
        run = log.retune(parent, reason=WHY, validation=validation)
        expected = log.record("faults", model="draft", validation=gbm(rows_seed))
        assert (run.threshold, run.lower_is_positive) == (-expected.threshold, True)
    assert log.verify(recompute=True).ok


def test_test_rows_are_refused_as_validation(log, cli):
    parent = promote_and_amend(log)
    pd.concat([gbm(2).sample(frac=0.3, random_state=0), gbm(6)]).to_csv("test.csv", index=False)
    gbm(5).to_csv("newer.csv", index=False)
    refusal = cli("retune", parent.id, "--validation", "test.csv", "--reason", WHY, expect=3)
    assert "the test set 'q1'" in refusal.err and not refusal.out
    assert "Refused retune" in cli("history", "faults").out
    assert follow(cli, refusal, VALIDATION_FILE="newer.csv")["retuned_from"] == parent.id


@pytest.mark.heavy
def test_a_retired_test_set_may_serve_as_validation(log):
    parent = promote_and_amend(log)
    for month in (3, 4):
        log.record("faults", model="gbm", test=gbm(month), threshold_from=parent)
    assert log.retune(parent, reason=WHY, validation=gbm(3)).floors_met
    for month in (2, 4):
        with refused("splits-overlap"):
            log.retune(parent, reason=WHY, validation=gbm(month).drop(columns="id"))


def test_another_models_scores_are_no_retuning(log):
    parent = promote_and_amend(log)
    with pytest.raises(evallog.InputError, match="another model"):
        log.retune(parent, reason=WHY, validation=simulated(1, 7))


def test_retuning_is_no_way_round_the_gate(log, cli):
    promote_and_amend(log)
    draft = log.record("faults", model="forest", validation=simulated(1, 7))
    run = log.retune(draft, reason=WHY)
    simulated(3, 7).to_csv("fresh.csv", index=False)
    refusal = cli("promote", run.id, "--reason", WHY, expect=3)
    assert follow(cli, refusal, SCORES_FILE="fresh.csv")["threshold"] == run.threshold
    with refused("not-promotable"):
        log.promote(log.retune("faults@champion", reason=WHY), reason=WHY, alias="shadow")


def test_retuned_untested(log):
    """Only new rows with their misses measure a threshold. A seen set is an error instead."""
    run = log.retune(promote_and_amend(log), reason=WHY)
    log.promote(run, reason=WHY)
    again = log.record("faults", model="gbm", test=gbm(2), threshold_from=run)
    assert "plan-after-test" in rules(again)
    log.observe(run, batch=gbm(2))
    log.observe(run, batch=gbm(1))
    log.observe(run, events=9000, alerts=500, confirmed=400)
    assert "retuned-untested" in rules(log.show(run))
    measured = log.observe(run, batch=gbm(4))
    assert "retuned-untested" not in rules(log.show(run))
    log.retract(measured, reason=WHY)
    assert "retuned-untested" in rules(log.show(run))


@pytest.mark.parametrize(
    ("amendments", "passes"),
    [
        ([{"min_recall": 0.5}], True),
        ([{"cost_fn": 10, "cost_fp": 1}, {"deploy_prevalence": 0.01}], True),
        ([{"beta": 1}], False),
        ([{"metric": "mcc"}], False),
        ([{"beta": 1}, {"min_recall": 0.5}], False),
    ],
)
def test_only_amending_the_objective_fails_the_audit_at_once(log, amendments, passes):
    record_counts(log, "gbm", 700, 400)
    for terms in amendments:
        log.plan("faults", **terms, amend=WHY)
    assert log.audit("faults").ok == passes


def test_the_champion_is_rescored_after_an_amendment_but_no_other_model_is(log, cli):
    other = record_verified(log, "forest", test_set="q1")
    champion = promote_and_amend(log)
    log.plan("faults", max_alerts_per_day=100, amend=WHY)
    challenger = record_verified(log, "net", test_rows=3, test_set="q2", data={"skill": 5})
    gbm(3).to_csv("scores.csv", index=False)
    refusal = cli("promote", challenger.id, "--reason", WHY, "--require-better", expect=3)
    rescoring = follow(cli, refusal, SCORES_FILE="scores.csv")
    assert (rescoring["threshold"], rescoring["rescores"]) == (champion.threshold, champion.id)
    assert rescoring["plan_version"] == 3 and not rescoring["floors_met"]
    assert log.retune(rescoring["id"], reason=WHY).params == {"depth": 6}
    assert log.verify(recompute=True).ok and log.audit("faults").ok
    for source, more in ((other, {}), (champion, {"params": {"depth": 7}})):
        with pytest.raises(evallog.InputError, match="other plan terms"):
            log.record("faults", model=source.model, test=gbm(4), threshold_from=source, **more)


@pytest.mark.heavy
def test_a_retuned_champion_survives_a_correction_of_its_parents_labels(log):
    parent = promote_and_amend(log)
    run = log.retune(parent, reason=WHY)
    corrections = gbm(2)[["id", "label"]][:30].assign(label=0)
    assert len(log.relabel("faults", test_set="q1", truth=corrections, reason=WHY).runs) == 1
    log.promote(run, reason=WHY)
    assert log.audit("faults").ok and log.status("faults").experiments[0]["leader_is_champion"]


@pytest.mark.heavy
def test_folds_and_a_plan_that_requires_blind_runs(log):
    log.plan("faults", require_blind=True, amend=WHY)
    folds = gbm(1).assign(fold=np.arange(2000) % 4)
    files = {"validation": folds, "fold_col": "fold", "test": gbm(2).drop(columns="label")}
    log.submit("faults", model="gbm", test_set="q1", **files)
    (parent,) = log.reveal("faults", test_set="q1", truth=gbm(2)[["id", "label"]]).runs
    log.promote(parent, reason=REASON)
    log.plan("faults", max_alerts_per_day=80, events_per_day=1000, amend=WHY)
    run = log.retune(parent, reason=WHY)
    assert run.folds == 4 and not run.blind
    log.promote(run, reason=WHY)
    assert log.verify(recompute=True).ok and log.audit("faults").ok


def test_without_kept_scores_newer_rows_are_asked_for(log):
    run = record_counts(log, "rules", 700, 400)
    with pytest.raises(evallog.InputError, match=r"keeps no validation scores.*validation="):
        log.retune(run, reason=WHY)
    assert log.retune(run, reason=WHY, validation=gbm(5)).evidence == "verified"


def test_a_former_champion_returns_retuned_only_if_it_could_return_as_it_was(log):
    parent = promote_and_amend(log)
    run = log.retune(parent, reason=WHY)
    log.demote("faults@champion", reason=WHY)
    log.promote(run, reason=WHY)
    log.demote("faults@champion", reason=WHY)
    log.retract(parent, reason="The features leaked the label.")
    with refused("not-promotable"):
        log.promote(run, reason=WHY)
    assert "has been retracted" in log.show(run).findings[0]["message"]
