"""`plan --describe`: what an experiment's model is for, in words that are no terms of the plan."""

import shlex

import pytest
from helpers import REASON, record_verified

import evallog

POPULATION = "Adults in intensive care, where age = 18 or more."


def test_a_description_after_test_amends_nothing_and_splits_no_ranking(log, cli):
    record_verified(log, "gbm")
    before = log.audit("faults").findings
    shown = cli("plan", "faults", "--describe", f"population={POPULATION}")
    assert POPULATION in shown.prose and "nothing changed" not in shown.err
    assert log.audit("faults").findings == before
    record_verified(log, "forest")
    plan = log.plan("faults")
    assert (plan.version, plan.descriptions) == (1, {"population": POPULATION})
    assert len(log.compare("faults").models) == 2 and log.verify().ok


def test_a_later_text_replaces_an_earlier_one_and_an_empty_text_removes_it(log, cli):
    log.plan("faults", describe={"Contact": "Storage", "limits": "None.", "intended_use": "A."})
    plan = log.plan("faults", describe=["Intended-Use=B.", "limits="])
    assert list(plan.descriptions.items()) == [("Intended-Use", "B."), ("Contact", "Storage")]
    story = cli("history", "faults").prose
    assert "intended_use: A." in story and "limits: (removed)" in story


def test_repeating_a_description_adds_nothing(log, cli):
    for _ in range(2):
        said = cli("plan", "faults", "--describe", "outcome=Fails in 30 days.", "--describe", "x=")
    assert "nothing changed" in said.err and log.verify().entries == 2


def test_a_first_plan_may_describe(log):
    plan = log.plan("sepsis", beta=2, rationale=REASON, describe=f"population={POPULATION}")
    assert plan.descriptions == {"population": POPULATION}


@pytest.mark.parametrize(
    ("describe", "said"),
    [("adults", "KEY=TEXT"), ("=adults", "key"), (["a b=1", "a-b=2"], "two"), ({"a": 3}, "text")],
)
def test_a_malformed_description_is_an_error_and_writes_nothing(log, describe, said):
    with pytest.raises(evallog.InputError, match=said):
        log.plan("faults", describe=describe)
    assert log.verify().entries == 1


def test_the_way_on_from_a_refused_amendment_keeps_the_description(log, cli):
    refused = cli("plan", "faults", "--beta", 3, "--describe", "limits=Disks only.", expect=3)
    assert log.plan("faults").descriptions == {}
    advice = refused.err[refused.err.rindex("evallog plan") :].replace("WHY IT CHANGES", REASON)
    cli(*shlex.split(advice)[1:])
    assert log.plan("faults").descriptions == {"limits": "Disks only."}
