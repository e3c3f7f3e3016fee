"""Each rule, on a case that it must find and on a near one that it must not."""

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, ROOT, WHY, page, record_verified, refused, simulated
from helpers import record_counts as counts

import evallog
from evallog.audit.rules import RULES

TEST = simulated(2)


def found(log, rule, experiment="faults"):
    return [each for each in log.audit(experiment).findings if each["rule"] == rule]


def severities(log, rule, experiment="faults"):
    return [each["severity"] for each in found(log, rule, experiment)]


def severity(run, rule):
    return next((each["severity"] for each in run.findings if each["rule"] == rule), None)


def declare(log, threshold, test=TEST, experiment="faults", source="external", **more):
    return log.record(
        experiment, model="m", test=test, threshold=threshold, threshold_source=source, **more
    )


def test_every_rule_has_a_test():
    tests = "".join(map(page, (ROOT / "tests").rglob("test_*.py")))
    assert not [rule for rule in RULES if f"def test_{rule.replace('-', '_')}(" not in tests]


def test_a_sound_experiment_has_no_warnings(log, cli):
    log.plan("faults", min_recall=0.5, amend=WHY)
    for model, skill in (("gbm", 3.2), ("forest", 3.0)):
        for seed in range(3):
            record_verified(
                log, model, seed, data={"skill": skill, "rows": 8000, "prevalence": 0.02}
            )
    assert cli("audit", "--fail-on", "warning", "--json").json["ok"]
    # The simulated scores rank well, but are no true probabilities.
    assert [each["rule"] for each in log.audit().findings] == ["miscalibrated"]


def test_plan_after_test(any_log):
    counts(any_log, "precise", 420, 57)
    counts(any_log, "eager", 730, 410)
    any_log.plan("faults", beta=0.5, amend=WHY)
    (finding,) = found(any_log, "plan-after-test")
    assert "beta 2 → 0.5" in finding["message"]
    assert "leader changed from eager to precise" in finding["message"]
    again = counts(any_log, "precise", 420, 57)
    assert [each["run"] for each in found(any_log, "plan-after-test")] == [again.id]
    counts(any_log, "precise", 500, 70, support=1200)
    assert any_log.audit("faults").ok


def test_an_amendment_before_test_is_no_finding(log):
    log.record("faults", model="gbm", validation=simulated(1))
    log.plan("faults", beta=1, amend=WHY)
    record_verified(log)
    assert not found(log, "plan-after-test")


@pytest.mark.parametrize(
    "disguise",
    [
        {"test": TEST.iloc[100:]},
        {"test": TEST.assign(id=TEST["id"] + "x")},
        {"test": TEST.drop(columns="id")[::-1], "test_set": "fresh"},
        {"test": simulated(2, model_seed=9).iloc[100:]},
    ],
    ids=["trimmed", "new ids", "renamed", "rescored"],
)
def test_a_seen_set_is_known_whatever_it_is_called(log, disguise):
    log.retract(declare(log, 0.5), reason="Hiding it.")
    log.plan("faults", beta=1, amend=WHY)
    assert severity(declare(log, 0.5, **disguise), "plan-after-test") == "error"


@pytest.mark.parametrize("name", [None, "holdout"])
def test_a_seen_set_is_known_when_it_comes_back_as_counts(log, name):
    declare(log, 0.5, test_set=name)
    log.plan("faults", beta=1, amend=WHY)
    support = int(TEST["label"].sum())
    again = counts(log, "m", 100, 30, support=support, rows=len(TEST), test_set=name)
    assert severity(again, "plan-after-test") == "error"
    fresh = counts(log, "m", 100, 30, support=support, rows=len(TEST), test_set="june")
    assert severity(fresh, "plan-after-test") is None


def test_plan_after_test_says_how_to_tell_a_fresh_set_apart(log):
    declare(log, 0.5)
    log.plan("faults", beta=1, amend=WHY)
    later = simulated(3).assign(id=TEST["id"])
    assert severity(declare(log, 0.5, later), "plan-after-test") is None
    # With one positive in each month, the labels cannot show that these are other cases.
    months = [simulated(seed, rows=40).assign(id=TEST["id"][:40] + "x") for seed in (5, 6)]
    months = [rows.assign(label=(rows.index == at) * 1) for at, rows in enumerate(months)]
    declare(log, 0.5, months[0], test_set="may")
    log.plan("faults", beta=3, amend=WHY)
    declare(log, 0.5, months[1])
    message = found(log, "plan-after-test")[0]["message"]
    assert "the set 'may'" in message and "second --id-col" in message
    by_month = declare(log, 0.5, simulated(4).assign(id=TEST["id"], m=6), id_col=["id", "m"])
    assert severity(by_month, "plan-after-test") is None


def test_an_old_run_imported_later_is_no_fresh_test(log):
    counts(log, "m", 800, 300)
    log.plan("faults", beta=1, amend=WHY)
    old = pd.DataFrame([COUNTS | {"model": "old", "date": "2021-03-14"}])
    log.import_table("faults", old)
    assert severities(log, "plan-after-test") == ["error"]


def test_rewording_the_plan_keeps_waivers_and_adds_no_run(log):
    run = counts(log, "m", 800, 300)
    log.waive("faults", "no-operating-condition", reason="Only a pilot.")
    log.plan("faults", rationale=f"{REASON} Agreed with operations.", amend="Said who agreed.")
    assert found(log, "no-operating-condition")[0]["waived"]
    assert counts(log, "m", 800, 300).id == run.id


def test_one_set_of_scores_has_one_default(log):
    def by_classes(cut, model):
        rows = TEST.assign(pred=(TEST["score"] >= cut).astype(int))
        options = {"prediction_col": "pred", "threshold_source": "fixed"}
        return log.record("faults", model=model, test=rows, **options)

    runs = [by_classes(0.5, "a"), by_classes(0.5, "b"), by_classes(0.3, "c")]
    assert [severity(run, "threshold-retried") for run in runs] == [None, None, "error"]


def test_threshold_retried(log):
    log.retract(declare(log, 0.3), reason="Did not like it.")
    assert severity(declare(log, 0.4), "threshold-retried") == "error"
    elsewhere = declare(log, 0.45, experiment="other", beta=2, rationale=REASON)
    assert severity(elsewhere, "threshold-retried") == "error"
    assert severity(declare(log, 0.5), "threshold-retried") is None


def test_another_validation_set_under_other_terms_warns(log):
    log.record("faults", model="m", validation=simulated(1), test=TEST)
    other = {"beta": 1, "rationale": REASON, "validation": simulated(3), "test": TEST}
    assert severity(log.record("other", model="m", **other), "threshold-retried") == "warning"


def test_validation_too_small(log):
    def with_positives(number):
        rows = simulated(1).sort_values("label")
        few = pd.concat([rows.head(200), rows.tail(number)])
        return log.record("faults", model="m", validation=few, test=simulated(100 + number))

    assert [severity(with_positives(n), "validation-too-small") for n in (9, 10)] == [
        "warning",
        None,
    ]


def test_splits_share_rows(log):
    log.record("faults", model="m", validation=pd.concat([simulated(1), TEST[:3]]), test=TEST)
    assert "share 3 rows" in found(log, "splits-share-rows")[0]["message"]


def test_test_rows_that_were_validated_on_earlier(log):
    swept = log.record("faults", model="sweep", validation=simulated(2, model_seed=5))
    run = log.record("faults", model="m", validation=simulated(1), test=TEST)
    assert swept.id in found(log, "splits-share-rows")[0]["message"]
    assert [each["run"] for each in found(log, "splits-share-rows")] == [run.id]


def test_impossible_numbers(log):
    def rates(precision, recall):
        given = {"precision": precision, "recall": recall, "support": 20, "prevalence": 0.02}
        run = log.record("faults", model=precision + recall, threshold_source="fixed", **given)
        return severity(run, "impossible-numbers")

    possible = {f"{15 / alerts:.2f}" for alerts in range(15, 1000)}
    for precision in (f"{hundredths / 100:.2f}" for hundredths in range(40, 101, 3)):
        assert (rates(precision, "0.75") is None) == (precision in possible), precision
    assert rates("0.5", "0.73") == "error"


def test_beta_shopping(log):
    record_verified(log)
    for experiment, beta, rows, expected in (
        ("a", 2, 2, []),
        ("b", 1, 3, []),
        ("c", 1, 2, ["warning"]),
    ):
        record_verified(log, experiment=experiment, test_rows=rows, beta=beta, rationale=REASON)
        assert severities(log, "beta-shopping", experiment) == expected
    assert not found(log, "beta-shopping")


@pytest.mark.parametrize("terms", [{"beta": 0.5}, {"beta": 2, "min_recall": 0.2}])
def test_two_plans_written_before_the_set_was_seen_are_no_shopping(log, terms):
    log.plan("review", beta=2, min_recall=0.99, rationale=REASON)
    log.plan("block", rationale=REASON, **terms)
    declare(log, 0.5, experiment="review")
    declare(log, 0.5, experiment="block")
    assert not found(log, "beta-shopping", "block")
    log.plan("block", beta=0.25, amend=REASON)
    declare(log, 0.5, experiment="block")
    assert severities(log, "beta-shopping", "block") == ["warning"]


def test_a_floor_lowered_in_a_new_experiment_is_shopping(log):
    for name, floor in (("strict", 0.99), ("lax", 0.2)):
        log.plan(name, beta=2, rationale=REASON, min_recall=floor)
        declare(log, 0.5, experiment=name)
    assert "missed a floor in 'strict'" in found(log, "beta-shopping", "lax")[0]["message"]


def test_a_threshold_from_a_retracted_run_is_unverified(log):
    lender = log.record("faults", model="m", validation=simulated(1))
    log.record("faults", model="m", test=TEST, threshold_from=lender)
    assert not found(log, "threshold-unverified")
    log.retract(lender, reason="Its labels were wrong.")
    assert "since retracted" in found(log, "threshold-unverified")[0]["message"]


def test_threshold_unverified(log):
    runs = [declare(log, 0.3), declare(log, 0.5, source="fixed"), record_verified(log)]
    assert [severity(run, "threshold-unverified") for run in runs] == ["warning", "info", None]


def test_threshold_at_test_optimum(log):
    best = log.record("scratch", model="m", beta=2, rationale=REASON, validation=TEST).threshold
    assert severity(declare(log, round(best, 4)), "threshold-at-test-optimum") == "warning"
    assert severity(declare(log, 0.9, simulated(3)), "threshold-at-test-optimum") is None


def test_refused_earlier(log):
    with refused("tuned-on-test"):
        declare(log, 0.3, source="test")
    assert severity(declare(log, 0.3), "refused-earlier") == "warning"
    assert severity(record_verified(log, "m"), "refused-earlier") is None


def test_test_reuse(log):
    for depth in range(25):
        counts(log, "gbm", 700 + depth, 300, params={"depth": depth})
        assert depth != 5 or not found(log, "test-reuse")
    assert "25 candidates" in found(log, "test-reuse")[0]["message"]


def test_no_operating_condition(log):
    assert severities(log, "no-operating-condition") == ["warning"]
    log.plan("faults", cost_fn=9, cost_fp=1, amend=WHY)
    assert not found(log, "no-operating-condition")


def test_beta_against_costs(log):
    log.plan("faults", cost_fn=1, cost_fp=9, amend=WHY)
    assert severities(log, "beta-against-costs") == ["warning"]
    log.plan("faults", beta=0.5, amend=WHY)
    assert not found(log, "beta-against-costs")


def test_floor_missed(log):
    log.plan("faults", min_recall=0.7, amend=WHY)
    runs = [counts(log, f"m{tp}", tp, 300) for tp in (699, 700, 800)]
    assert [severity(run, "floor-missed") for run in runs] == ["warning", "info", None]


def test_accuracy_illusion(log):
    assert severity(counts(log, "lazy", 100, 10), "accuracy-illusion") == "warning"
    assert severity(counts(log, "good", 850, 900), "accuracy-illusion") is None


def test_metric_conflict(log):
    assert severity(counts(log, "a", 98, 4000, support=100), "metric-conflict") == "warning"
    assert severity(counts(log, "b", 800, 300), "metric-conflict") is None
    assert [each["run"] for each in found(log, "metric-conflict")].count(None) == 0
    counts(log, "eager", 990, 1000)
    (dispute,) = [each for each in found(log, "metric-conflict") if each["run"] is None]
    assert "eager leads on F2, but is clearly behind b on MCC" in dispute["message"]


def test_group_collapse(log):
    rows = simulated(2, rows=10_000, skill=3).assign(site=np.arange(10_000) % 40)
    assert severity(declare(log, 0.5, rows, group_col="site"), "group-collapse") is None
    rows.loc[(rows["site"] == 7) & (rows["label"] == 1), "score"] /= 10
    declare(log, 0.5, rows, group_col="site")
    assert "recall is 0.000 where site is '7'" in found(log, "group-collapse")[0]["message"]


def test_alert_surge(log):
    counts(log, "calm", 600, 100)
    counts(log, "busier", 800, 500)
    assert not found(log, "alert-surge")
    counts(log, "flood", 1000, 1600)
    assert "2.0 times the alerts" in found(log, "alert-surge")[0]["message"]


def test_prevalence_mismatch(log):
    balanced = log.record("faults", model="m", validation=simulated(1, prevalence=0.5), test=TEST)
    assert severity(balanced, "prevalence-mismatch") == "warning"
    for prevalence, expected in ((0.021, None), (0.002, "warning")):
        log.plan("faults", deploy_prevalence=prevalence, amend=WHY)
        assert severity(counts(log, "m", 800, 300), "prevalence-mismatch") == expected


def test_prior_shift(log):
    run = counts(log, "m", 800, 300)
    log.observe(run, events=50_000, alerts=1120, confirmed=790, missed=205)
    assert not found(log, "prior-shift")
    log.observe(run, events=50_000, alerts=1100, confirmed=500, missed=500)
    log.observe(run, events=50_000, alerts=3000)
    (finding,) = found(log, "prior-shift")
    assert "recall was 0.500" in finding["message"] and "alert rate was 6%" in finding["message"]


def test_lost_precision_shows_without_an_estimate_of_misses(log):
    run = counts(log, "m", 800, 300)
    assert not log.observe(run, alerts=200, confirmed=140).precision_lost
    assert log.observe(run, alerts=200, confirmed=40).precision_lost
    assert "precision was 0.200" in found(log, "prior-shift")[0]["message"]


def test_scores_inverted(log):
    flipped = declare(log, 0.5, TEST.assign(score=1 - TEST["score"]))
    assert severity(flipped, "scores-inverted") == "warning"
    assert severity(declare(log, 0.5, simulated(2, skill=0)), "scores-inverted") is None


def test_low_support(log):
    runs = [counts(log, "m", 20, 5, support=support) for support in (29, 30)]
    assert [severity(run, "low-support") for run in runs] == ["warning", None]


def test_single_seed(log):
    counts(log, "m", 800, 300, seed=0)
    assert severities(log, "single-seed") == ["info"]
    counts(log, "m", 810, 300, seed=1)
    assert not found(log, "single-seed")


def test_exit_codes_and_waivers(log, cli):
    run = log.record("faults", model="m", **COUNTS)
    assert "threshold-unverified" in cli("show", run.id).out
    cli("audit")
    cli("audit", "faults", "--fail-on", "warning", expect=1)
    cli("waive", run.id, "threshold-unverified", "--reason", "The vendor chose it.")
    cli("waive", "faults", "no-operating-condition", "--reason", "Only a pilot.")
    assert "Waived by tester: The vendor chose it." in cli("audit", "--fail-on", "warning").prose
    log.plan("faults", beta=1, amend=WHY)
    assert cli("audit", "--json", expect=1).json["findings"][0]["severity"] == "error"


def test_a_waiver_does_not_cover_later_runs(any_log):
    counts(any_log, "before", 800, 300)
    any_log.waive("faults", "threshold-unverified", reason="Old vendor models.")
    counts(any_log, "after", 800, 300)
    assert [each["waived"] for each in found(any_log, "threshold-unverified")] == [True, False]


def test_only_a_present_finding_can_be_waived(log):
    with pytest.raises(evallog.InputError, match="no low-support finding"):
        log.waive("faults", "low-support", reason="Just in case.")
    with pytest.raises(evallog.InputError, match="Did you mean 'low-support'"):
        log.waive("faults", "low-suport", reason="A typo.")
