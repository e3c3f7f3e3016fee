"""What `plan`, `submit` and `status` say about floors, and that following it works."""

import pytest
from helpers import REASON, simulated
from label_helpers import plan_tags, record_tags, scores_of, truth_of, wide

from evallog.basics.wording import rate
from evallog.errors import InputError

RARE = {"spam": 0.2, "legal": 0.012}
WHY = "The floor cannot be met on these rows."


def floor_notes(submission):
    return [note for note in submission.notes if "already MISSED" in note]


def rare_label(rows_seed):
    """Rows in which the model never alerts on the label 'legal'."""
    rows = wide(rows_seed, labels=RARE)
    return rows.assign(legal_score=rows["legal_score"] / 1000)


def test_submit_names_a_label_that_misses_a_floor_and_the_way_on_gives_a_winner(log):
    plan_tags(log, min_recall=0.4, min_precision=0.3)
    test = rare_label(2)
    files = {"validation": rare_label(1), "test": scores_of(test), "test_set": "q4"}
    (note,) = floor_notes(log.submit("tags", model="gbm", **files))
    assert "on validation: recall 0.000 against the plan's 0.4 for 'legal'" in note
    assert "spam" not in note
    log.plan("tags", for_label="legal", min_recall=0, min_precision=0, amend=WHY)
    assert not floor_notes(log.submit("tags", model="gbm", **files))
    log.reveal("tags", test_set="q4", truth=truth_of(test))
    (model,) = log.compare("tags").models
    assert model["floors_met"]
    log.promote(model["runs"][0], reason=REASON)


def test_submit_says_what_record_says_of_two_classes_and_the_way_on_works(log):
    log.plan("faults", min_recall=0.95, min_precision=0.9, amend=REASON)
    tried, test = log.record("faults", model="gbm", validation=simulated(1)), simulated(2)
    sent = {"model": "gbm", "test": test.drop(columns="label"), "test_set": "q4"}
    assert not tried.floors_met
    for _ in range(2):
        (note,) = floor_notes(log.submit("faults", validation=simulated(1), **sent))
        assert f"recall {rate(tried.metrics['recall'])} against the plan's 0.95" in note
    (note,) = floor_notes(log.submit("faults", threshold_from=tried.id, seed=1, **sent))
    assert f"on validation, in run {tried.id}" in note
    log.plan("faults", min_recall=0.6, min_precision=0.55, amend=WHY)
    assert not floor_notes(log.submit("faults", validation=simulated(1), **sent))
    log.reveal("faults", test_set="q4", truth=test[["id", "label"]])
    (model,) = log.compare("faults").models
    assert model["floors_met"]
    log.promote(model["runs"][0], reason=REASON)


def test_unsetting_a_labels_floor_says_that_the_plans_holds_and_how_to_exempt_it(log, cli):
    plan_tags(log, min_recall=0.4)
    for_legal = ("plan", "tags", "--for-label", "legal", "--amend", WHY)
    said = cli(*for_legal, "--unset", "min-recall").err
    assert "min_recall of 0.4 still holds for label 'legal'" in said and "already" not in said
    assert "give --min-recall 0 in place of --unset" in said
    shown = " ".join(cli(*for_legal, "--min-recall", "0").out.split())
    assert "Add --recall-confidence 0.95 to leave room, with --amend WHY." in shown
    assert "leave room" not in cli("plan", "tags", "--recall-confidence", 0.95, "--amend", WHY).out
    run = log.record("tags", model="gbm", validation=rare_label(1))
    assert run.floors_met and run.by_label["legal"]["floors"] == {}


def test_the_plans_confidence_serves_a_floor_that_only_one_label_has(log):
    plan_tags(log, beta=0.5)
    assert "leave room" in log.plan("tags", for_label="spam", min_recall=0.9).notes[0]
    before = log.record("tags", model="gbm", validation=wide(1))
    assert not log.plan("tags", recall_confidence=0.95, amend=WHY).notes
    after = log.record("tags", model="gbm", validation=wide(1))
    assert after.by_label["spam"]["threshold"] < before.by_label["spam"]["threshold"]
    assert after.by_label["scam"]["threshold"] == before.by_label["scam"]["threshold"]
    assert log.verify(recompute=True).ok


def test_confidence_is_not_advised_where_a_label_rules_it_out_and_the_error_names_it(log):
    plan_tags(log, min_recall=0.4)
    assert not log.plan("tags", for_label="threat", min_recall=1).notes
    with pytest.raises(InputError, match=r"For label 'threat': .* above 0 and below 1"):
        log.plan("tags", recall_confidence=0.95, amend=WHY)


def test_status_names_the_label_that_each_warning_is_about(log):
    plan_tags(log, min_recall=0.5)
    run = record_tags(log)
    log.promote(run.id, reason=REASON)
    batch = wide(3, rows=2000)
    log.observe(run.id, batch=batch.assign(threat_score=batch["threat_score"] / 3))
    said = " ".join(log.status("tags").experiments[0]["attention"])
    assert "For label 'threat': A limit of the plan was breached in service" in said
    assert "For label 'threat': The model behaved differently in service" in said
