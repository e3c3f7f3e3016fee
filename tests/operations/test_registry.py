"""Promotion, observation and history."""

import pandas as pd
import pytest
from helpers import COUNTS, WHY, record_verified, refused, simulated

import evallog


def good_and_poor(log):
    return [
        record_verified(log, name, data={"skill": s}) for name, s in (("good", 3.4), ("poor", 1.6))
    ]


def test_an_alias_names_a_run_anywhere(any_log, cli, db):
    good, poor = good_and_poor(any_log)
    any_log.promote(poor, reason="The first that works.")
    promotion = any_log.promote(good, reason="Clearly better.", require_better=True)
    assert (promotion.previous, promotion.comparison["winner"]) == (poor.id, "good")
    assert cli("show", "faults@champion", "--json", "--db", db).json["threshold"] == good.threshold
    assert len(any_log.compare("faults", "faults@champion", "poor").models) == 2
    assert any_log.history_rows("faults", kind="promotion")[1]["comparison"] == promotion.comparison
    any_log.promote(poor, reason="Rolled back.")
    any_log.promote(good, reason="Shadow traffic.", alias="challenger")
    held = any_log.aliases("faults")
    assert dict(zip(held["alias"], held["run"], strict=True)) == {
        "champion": poor.id,
        "challenger": good.id,
    }


def test_repeating_a_promotion_changes_nothing(log):
    run = record_verified(log)
    first, head = log.promote(run, reason="Best so far."), log.verify().head
    assert log.promote(run, reason="Best so far.", require_better=True).to_dict() == first.to_dict()
    assert log.verify().head == head


def test_a_holder_cannot_be_retracted_until_it_is_demoted(log):
    run = record_verified(log)
    log.promote(run, reason="Best so far.")
    with pytest.raises(evallog.InputError, match="evallog demote faults@champion"):
        log.retract(run, reason="A leak.")
    log.demote("faults@champion", reason="A leak.")
    assert log.retract(run, reason="A leak.").retracted and log.aliases().empty
    with pytest.raises(evallog.InputError, match="No run holds"):
        log.show("faults@champion")


def test_the_gate(log):
    def turned_down(run, why, **more):
        with refused("not-promotable") as caught:
            log.promote(run, reason="Looks good.", **more)
        assert why in caught.value.message

    good, poor = good_and_poor(log)
    turned_down(log.record("faults", model="daily", validation=simulated(1)), "validation run")
    turned_down(log.retract(record_verified(log, "gone"), reason="A leak."), "retracted")
    log.promote(good, reason="Best so far.", require_better=True)
    turned_down(poor, "not clearly better", require_better=True)
    turned_down(
        record_verified(log, "twin", data={"skill": 3.4}), "not clearly", require_better=True
    )
    turned_down(record_verified(log, test_rows=3), "on one test set", require_better=True)
    log.plan("faults", min_recall=0.8, amend=WHY)
    turned_down(log.record("faults", model="low", **COUNTS), "misses a floor")
    tainted = record_verified(log, "late", data={"skill": 5})
    turned_down(tainted, "plan-after-test")
    assert log.show("faults@champion").id == good.id
    assert len(log.history("faults", kind="refusal")) == 7
    log.waive(tainted, "plan-after-test", reason="The customer set the floor.")
    assert log.promote(tainted, reason="Meets the new floor.").run == tainted.id


@pytest.fixture
def deployed(log):
    """Recall 0.8 and a false-alarm rate of 0.01, at a prevalence of 2%."""
    cells = {"tp": 800, "fn": 200, "fp": 490, "tn": 48_510}
    return log.record("faults", model="m", threshold=0.5, threshold_source="fixed", **cells)


def test_a_change_in_class_ratio_alone_is_no_lost_recall(log, deployed):
    seen = log.observe(deployed, events=100_000, alerts=1395, confirmed=400, missed=100, days=5)
    assert seen.expected["alerts"] == pytest.approx(2580)
    assert seen.observed["alerts_per_day"] == 279
    fall = 400 / 1395 - 800 / 1290
    parts = {"class_ratio": fall, "recall": 0, "false_alarms": 0, "total": fall}
    assert seen.change["precision"] == pytest.approx(parts, abs=1e-12)
    assert (seen.recall_lost, seen.alert_rate_left) == (False, True)


def test_steady_accuracy_cannot_hide_lost_recall(log, deployed, cli):
    words = ["--events", 100_000, "--alerts", 1390, "--confirmed", 400, "--missed", 600]
    assert "Recall has fallen" in cli("observe", deployed.id, *words).prose
    seen = cli("observe", deployed.id, *words, "--json").json
    assert abs(seen["change"]["accuracy"]["total"]) < 0.003
    assert seen["change"]["recall"]["recall"] == pytest.approx(-0.4)
    assert len(log.history("faults", kind="observation")) == 1


def test_a_batch_is_judged_at_the_frozen_threshold(any_log):
    run, batch = record_verified(any_log), simulated(7)
    flagged = batch["score"] >= run.threshold
    labelled = any_log.observe(run, batch=batch)
    assert labelled.observed["recall"] == pytest.approx(flagged[batch["label"] == 1].mean())
    assert not labelled.recall_lost and not labelled.alert_rate_left
    blind = any_log.observe(run, batch=batch.drop(columns="label"))
    assert (blind.alerts, blind.observed["recall"], blind.change) == (flagged.sum(), None, None)
    quiet = any_log.observe(run, batch=batch[batch["label"] == 0])
    assert (quiet.confirmed, quiet.missed, quiet.observed["recall"]) == (0, 0, None)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "Give `alerts`"),
        ({"alerts": -1}, "whole number"),
        ({"alerts": 5, "confirmed": 6}, "cannot exceed `alerts`"),
        ({"alerts": 5, "events": 4}, "cannot exceed `events`"),
        ({"alerts": 5, "missed": 1}, "needs `confirmed`"),
        ({"alerts": 5, "days": 0}, "days"),
        ({"alerts": 5, "batch": "new.csv"}, "not both"),
    ],
)
def test_impossible_observations(log, deployed, given, said):
    with pytest.raises(evallog.InputError, match=said):
        log.observe(deployed, **given)


def test_history_tells_who_when_and_why(any_log, monkeypatch):
    poor = record_verified(any_log, "poor", data={"skill": 1.6})
    with refused("tuned-on-test"):
        any_log.record("faults", model="good", **COUNTS | {"threshold_source": "test"})
    good = record_verified(any_log, "good", data={"skill": 3.4})
    monkeypatch.setenv("EVALLOG_USER", "reviewer")
    any_log.compare("faults", save="Before the release.")
    any_log.retract(good, reason="The features leaked.")
    any_log.promote(poor, reason="The only sound one.")
    any_log.observe("faults@champion", alerts=40)
    story = any_log.history("faults")
    assert " ".join(story["kind"]) == (
        "plan run leader refusal run leader comparison retraction leader promotion observation"
    )
    assert story["at"].is_monotonic_increasing
    assert list(story["by"]) == ["tester"] * 6 + ["reviewer"] * 5
    assert "good wins" in story["summary"][6] and "Before the release." in story["summary"][6]
    assert story["summary"][8].startswith("poor takes the lead on test from good")
    assert list(any_log.history("faults", model="good", kind="refusal")["entry"]) == [3]
    assert len(any_log.history("faults", since=story["at"][9])) == 2


def test_promoting_under_superseded_terms_says_so(log, cli):
    run = record_verified(log)
    log.plan("faults", min_recall=0.99, amend=WHY)
    said = " ".join(cli("promote", run.id, "--reason", "Rolled back.").err.split())
    assert "version 1 of the plan" in said and "misses a floor of the latest" in said


def test_a_ranking_names_the_doubts_about_its_leader(log):
    record_verified(log)
    assert not any("audit" in note or "declared" in note for note in log.compare("faults").notes)
    log.plan("faults", beta=1, amend=WHY)
    record_verified(log)
    assert "open audit error: plan-after-test" in log.compare("faults").notes[-1]
    log.record("faults", model="vendor", **COUNTS)
    assert "vendor is only declared" in log.compare("faults").notes[-1]


def test_an_import_of_old_runs_does_not_change_what_is_compared(log):
    record_verified(log)
    old = pd.DataFrame([COUNTS | {"model": "old", "date": "2021-03-14"}])
    log.import_table("faults", old)
    assert [each["model"] for each in log.compare("faults").models] == ["gbm"]
