import os

import pytest
from helpers import COUNTS, REASON, refused

import evallog

WHY = "The review team has doubled in size."


def test_a_plan_keeps_every_term(db):
    terms = {
        "beta": 2.0,
        "metric": "expected_cost",
        "min_recall": 0.7,
        "recall_confidence": 0.95,
        "min_precision": 0.1,
        "max_alerts_per_day": 500,
        "events_per_day": 100_000,
        "deploy_prevalence": 0.005,
        "cost_fn": 200,
        "cost_fp": 5,
        "require_verified": True,
    }
    with evallog.connect(db) as log:
        log.plan("faults", rationale=REASON, **terms)
        assert terms.items() <= log.plan("faults").to_dict().items()


@pytest.mark.parametrize(
    "rationale",
    [None, "", "use F2", "F2 사용", "TODO", "TODO TODO TODO TODO", "x" * 40, "1234567890123"],
)
def test_a_rationale_must_be_a_reason(log, rationale):
    with refused("rationale-missing") as caught:
        log.plan("other", beta=2, rationale=rationale)
    assert "evallog plan other --beta" in caught.value.message
    assert list(log.sql("SELECT code FROM refusals")["code"]) == ["rationale-missing"]


@pytest.mark.parametrize(
    "rationale",
    [
        "Misses cost more.",
        "미탐이 더 비싸다",
        "漏报代价更高",
        "見逃しは高くつく",
        "चूक ज़्यादा महंगी है",
    ],
)
def test_a_short_reason_will_do_in_any_script(log, rationale):
    assert log.plan("other", beta=2, rationale=rationale).rationale == rationale


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ({"beta": None}, "beta"),
        ({"min_recall": 70}, "min_recall"),
        ({"recall_confidence": 0.95}, "min_recall"),
        ({"max_alerts_per_day": 10}, "events_per_day"),
        ({"cost_fn": 10}, "cost_fp"),
        ({"cost_fn": -1, "cost_fp": 1}, "cost_fn"),
        ({"metric": "expected_cost"}, "cost_fn"),
        ({"metric": "accuracy"}, "balanced_accuracy"),
        ({"deploy_prevalence": 0}, "deploy_prevalence"),
        ({"amend": WHY}, "no plan to amend"),
    ],
)
def test_bad_terms_are_named_and_make_no_database(terms, named):
    with pytest.raises(evallog.InputError, match=named):
        evallog.connect().plan("faults", **{"beta": 2, "rationale": REASON} | terms)
    assert not os.listdir()


def test_repeating_a_plan_changes_nothing(log):
    head = log.verify().head
    log.plan("faults", beta=2.0, rationale=REASON)
    log.plan("faults", beta=2, rationale="The same terms, in some other words.")
    assert log.verify().head == head


def test_another_term_needs_an_amendment(log, cli):
    said = cli("plan", "faults", "--beta", 1, "--min-recall", 0.8, expect=3).err
    assert "plan-conflict" in said and "beta 2 → 1" in said
    assert "evallog plan faults --beta 1 --min-recall 0.8 --amend" in said
    with refused("plan-conflict"):
        log.record("faults", model="m", beta=1, rationale=REASON, **COUNTS)
    with refused("rationale-missing"):
        log.plan("faults", beta=1, amend="oops")
    assert log.plan("faults").version == 1


def test_an_amendment_is_a_new_version_that_keeps_the_other_terms(log):
    log.plan("faults", min_recall=0.8, amend=WHY)
    log.plan("faults", min_recall=0.8, amend=WHY)
    log.plan("faults", unset="min-recall", min_precision=0.2, amend=WHY)
    versions = log.plan("faults").versions
    assert [(v["beta"], v["min_recall"], v["min_precision"]) for v in versions] == [
        (2, None, None),
        (2, 0.8, None),
        (2, None, 0.2),
    ]
    assert [(v["rationale"], v["amendment"]) for v in versions[:2]] == [
        (REASON, None),
        (REASON, WHY),
    ]


def test_a_new_beta_does_not_inherit_the_old_ones_reason(log):
    log.plan("faults", beta=0.5, amend=WHY)
    assert log.record("faults", model="m", **COUNTS).beta_rationale == WHY


def test_rewording_changes_nothing_else(log):
    log.record("faults", model="before", **COUNTS)
    log.plan(
        "faults",
        rationale="Lost data is worse than a wasted review.",
        amend="Clearer wording for all.",
    )
    assert log.record("faults", model="after", **COUNTS).plan_version == 2
    assert len(log.compare("faults").models) == 2
    assert log.audit("faults").ok


def test_a_bare_recall_floor_gets_a_recommendation(cli):
    words = ["--beta", 2, "--rationale", REASON, "--min-recall", 0.7]
    assert "--recall-confidence 0.95" in cli("plan", "a", *words).prose
    assert "--recall-confidence" not in cli("plan", "b", *words, "--recall-confidence", 0.9).prose


def test_history_and_a_conflict_spell_a_change_alike(log, cli):
    words = ["plan", "faults", "--cost-fn-col", "Amount", "--cost-fp", 2, "--require-verified"]
    conflict = " ".join(cli(*words, expect=3).err.split())
    cli(*words, "--amend", "Each miss now has its own price.")
    summary = log.history_rows(kind="plan")[-1]["summary"]
    for change in ("cost_fn_col none → Amount", "cost_fp none → 2", "→ true"):
        assert change in conflict and change in summary
