"""A champion that was not submitted with its challengers can still be compared with them."""

import pytest
from helpers import REASON, WHY, refused, simulated

ROWS = {"rows": 800}


def submit(log, model, period, **threshold):
    threshold = threshold or {"validation": simulated(period + 100, len(model), **ROWS)}
    scores = simulated(period, len(model), **ROWS).drop(columns="label")
    return log.submit("faults", model=model, test_set=f"q{period}", test=scores, **threshold)


def reveal(log, period):
    return log.reveal("faults", test_set=f"q{period}", truth=simulated(period, **ROWS)).runs


def says_missing(sentences):
    return any("The champion is missing" in sentence for sentence in sentences)


def attention(log):
    return log.status().experiments[0]["attention"]


@pytest.fixture
def champion(log):
    log.plan("faults", require_blind=True, max_test_looks=1, amend=WHY)
    assert not says_missing(submit(log, "old", 1).notes)
    (run,) = reveal(log, 1)
    log.promote(run, reason=REASON)
    assert not says_missing(attention(log))
    return run


def test_submit_and_status_say_so_until_the_champion_is_submitted(log, champion):
    assert says_missing(submit(log, "newer", 2).notes) and says_missing(attention(log))
    assert not says_missing(submit(log, "old", 2, threshold_from=champion).notes)
    assert not says_missing(attention(log))
    reveal(log, 2)
    assert not says_missing(attention(log))


def test_only_its_rescoring_may_follow_the_reveal_and_is_not_blind(log, champion):
    submit(log, "newer", 2)
    late = {"model": "old", "threshold_from": champion, "test": simulated(2, 3, **ROWS)}
    # Before the reveal, this would put the labels into the log while others still submit.
    with refused("not-blind"):
        log.record("faults", **late)
    (challenger,) = reveal(log, 2)
    assert says_missing(attention(log))
    with refused("not-blind"):
        log.record("faults", **late, model_version="retrained")
    rescored = log.record("faults", **late)
    assert (rescored.rescores, rescored.blind) == (champion.id, False)
    assert "not blind" in rescored.notes[-1] and not says_missing(attention(log))
    ranked = log.compare("faults", draws=200)
    assert {row["runs"][0] for row in ranked.models} == {challenger.id, rescored.id}
    assert ranked.paired and log.audit().ok
    with refused("not-promotable"):
        log.promote(rescored, reason=REASON)
