"""`reveal` and `observe` where leaving out rows would remove one side of the threshold."""

import pytest
from helpers import record_verified, simulated

import evallog


def test_reveal_never_advises_dropping_all_rows_without_an_alert(log, caplog):
    test = simulated(2)
    blind = {"validation": simulated(1), "test": test.drop(columns="label")}
    submitted = log.submit("faults", model="m", test_set="q1", **blind)
    reviewed = test[test.score >= submitted.threshold][["id", "label"]]
    with pytest.raises(evallog.InputError, match="remove all rows that do not alert") as caught:
        log.reveal("faults", test_set="q1", truth=reviewed)
    assert "drop_missing" not in caught.value.message
    log.reveal("faults", test_set="q1", truth=reviewed, drop_missing=True)
    assert "That removed all rows that do not alert" in caplog.text


def test_observe_passes_on_what_was_noticed_in_reading_the_batch(log, caplog):
    run, batch = record_verified(log), simulated(3)
    gaps = batch.assign(score=batch.score.where(batch.label == 0))
    log.observe(run, batch=gaps, drop_missing=True)
    assert "removed all rows of the class '1'" in caplog.text
    log.observe(run, batch=batch.assign(score=1 + 99 * batch.score))
    assert "so every row alerts" in caplog.text
