"""The current set, the leader and the champion's health, as `status` and the gate see them."""

import shlex

import numpy as np
import pytest
from helpers import REASON, WHY, record_counts, record_verified, refused, simulated

from evallog.audit.state import state_of
from evallog.store.experiment import Experiment


def status(log, experiment="faults"):
    (row,) = log.status(experiment).experiments
    return row


def test_a_late_run_on_an_old_set_does_not_make_it_current(log, cli):
    record_counts(log, "old", 900, 100, test_set="september")
    record_counts(log, "new", 800, 100, rows=51_000, test_set="october")
    record_counts(log, "late", 950, 100, test_set="september")
    assert (status(log)["test_set"], status(log)["leader"]) == ("october", "new")
    comparison = log.compare("faults")
    assert comparison.leader == "late"
    (note,) = [note for note in comparison.notes if "not the current set" in note]
    assert cli(*shlex.split(note.splitlines()[-1])[1:], "--json").json["leader"] == "new"


def test_months_revealed_out_of_order_keep_the_later_month_current(log):
    months = {"september": simulated(2), "october": simulated(3)}
    for name, rows in months.items():
        test = rows.drop(columns="label")
        log.submit("faults", model=name, validation=simulated(1), test=test, test_set=name)
    for name in reversed(months):
        log.reveal("faults", test_set=name, truth=months[name][["id", "label"]])
        assert (status(log)["test_set"], status(log)["leader"]) == ("october", "october")


def test_health_takes_in_rescorings_and_the_current_floors(log):
    log.plan("busy", beta=2, rationale=REASON, max_alerts_per_day=400, events_per_day=2000)
    champion = record_verified(log, experiment="busy")
    log.promote(champion, reason=REASON)
    rescoring = log.record("busy", model="gbm", test=simulated(3), threshold_from=champion)
    seen = log.observe(rescoring, events=2000, alerts=250, confirmed=140, missed=20, days=1)
    assert status(log, "busy")["last_observation"]["id"] == seen.id
    assert [row["id"] for row in log.show(champion.id).observations] == [seen.id]
    assert status(log, "busy")["audit_ok"] and not seen.floors_breached
    log.plan("busy", max_alerts_per_day=100, amend=WHY)
    row = status(log, "busy")
    assert row["audit_ok"] and log.audit("busy").ok
    attention = " ".join(row["attention"])
    assert "floor-breached" in attention and "evallog retune" in attention
    assert "against the plan's 100" in attention
    assert log.observe(champion, alerts=260, days=1).floors_breached[0]["bound"] == 100
    log.plan("busy", beta=1, amend=WHY)
    row = status(log, "busy")
    assert not row["audit_ok"] and "audit fails" in " ".join(row["attention"])


def test_the_state_can_be_read_as_of_an_earlier_entry(log):
    first = record_counts(log, "first", 700, 100)
    log.promote(first, reason=REASON)
    second = record_counts(log, "second", 900, 100, rows=51_000)
    log.promote(second, reason=REASON)
    with log._database.read() as reader:
        state = state_of(Experiment(reader, "faults", second.entry - 1))
        assert (state.champion.run.id, state.leader.name) == (first.id, "first")
        assert state.leader_is_champion


def test_better_candidates_under_earlier_terms_are_named(log, cli):
    record_counts(log, "strong", 900, 100)
    log.plan("faults", min_recall=0.3, amend=WHY)
    record_counts(log, "weak", 400, 900)
    verdict = log.compare("faults").verdict
    assert "only candidate under these terms" in verdict and "strong has F2 0.900" in verdict
    assert "strong has F2" in " ".join(status(log)["attention"])
    assert cli(*shlex.split(verdict.split("`")[1])[1:], "--json").json["leader"] == "strong"


@pytest.mark.parametrize("skill", [0.5, 4])
def test_a_real_test_outweighs_cross_validation(log, skill):
    log.plan("folds", beta=2, rationale=REASON, min_recall=0.6, promote_on="cross-validation")
    rows = simulated(1).assign(fold=np.arange(2000) % 5)
    run = log.record("folds", model="gbm", validation=rows, fold_col="fold")
    log.record("folds", model="gbm", test=simulated(2, skill=skill), threshold_from=run)
    if skill > 1:
        assert log.promote(run, reason=REASON).run == run.id
    else:
        with refused("not-promotable") as caught:
            log.promote(run, reason=REASON)
        assert "missed a floor on a real test set" in caught.value.message
