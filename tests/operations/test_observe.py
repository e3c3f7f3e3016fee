"""Floors and missed positives in service. scipy is the oracle of the intervals."""

import numpy as np
import pytest
from helpers import REASON, WHY, counted, record_counts, record_verified, simulated
from scipy import stats

import evallog
from evallog.basics.tails import exact_count, exact_share

BIG = {"rows": 20_000, "prevalence": 0.05, "ids": False}
WEEK = {"events": 100_000, "alerts": 2000, "confirmed": 1400}


def breaches(log, run):
    return [f for f in log.show(run).findings if f["rule"] == "floor-breached"]


def unlabelled(seed=7, **more):
    return simulated(seed, **BIG | more).drop(columns="label")


def champion_under(log, **floors):
    log.plan("faults", amend=WHY, **floors)
    run = record_counts(log, "m", 700, 300)
    log.promote(run, reason="The first.")
    return run


@pytest.mark.parametrize(("hits", "trials"), [(0, 40), (1, 500), (7, 9), (30, 30), (3302, 6500)])
def test_the_exact_intervals_are_scipys(hits, trials):
    share = stats.binomtest(hits, trials).proportion_ci()
    assert exact_share(hits, trials - hits) == pytest.approx(tuple(share), rel=1e-3)
    count = stats.gamma.ppf(0.025, hits) if hits else 0, stats.gamma.ppf(0.975, hits + 1)
    assert exact_count(hits) == pytest.approx(count, rel=1e-3)


def test_floor_breached(any_log):
    log, run = any_log, champion_under(any_log, min_recall=0.6)
    assert not log.observe(run, alerts=6000, confirmed=4400, missed=2100).floors_breached
    assert not breaches(log, run)
    (breach,) = log.observe(run, alerts=5000, confirmed=3302, missed=3198).floors_breached
    assert (breach["floor"], breach["observed"], breach["clear"]) == ("min_recall", 0.508, True)
    (finding,) = breaches(log, run)
    assert finding["severity"] == "warning" and "0.508 [0.496, 0.520]" in finding["message"]
    assert "floor-breached" in log.status().experiments[0]["attention"][0]
    log.observe(run, alerts=9, confirmed=4, missed=1)
    assert breaches(log, run)[0]["severity"] == "warning"
    log.observe(run, alerts=6000, confirmed=4500, missed=2000)
    (finding,) = breaches(log, run)
    assert finding["severity"] == "info" and "recovered" in finding["message"]


@pytest.mark.parametrize(
    ("floors", "seen", "value"),
    [
        ({"min_precision": 0.6}, {"alerts": 400, "confirmed": 100}, 0.25),
        (
            {"min_specificity": 0.99},
            {"events": 10_200, "alerts": 600, "confirmed": 100, "missed": 100},
            0.95,
        ),
        ({"max_alerts_per_day": 30, "events_per_day": 1000}, {"alerts": 700, "days": 7}, 100),
        ({"max_alerts_per_day": 30, "events_per_day": 1000}, {"alerts": 700, "events": 7000}, 100),
        ({"min_recall": 0.6}, WEEK | {"audited": 980, "audit_found": 42}, 0.25),
        # Even if every alert was real.
        ({"min_recall": 0.6}, WEEK | {"confirmed": None, "audited": 980, "audit_found": 60}, 0.25),
    ],
    ids=str,
)
def test_every_floor_can_be_breached(log, floors, seen, value):
    run = champion_under(log, **floors)
    (breach,) = log.observe(run, **seen).floors_breached
    assert breach["floor"] in floors and breach["observed"] == pytest.approx(value)
    assert [each["severity"] for each in breaches(log, run)] == ["warning"]


def test_a_breach_that_chance_explains_is_a_note(log):
    run = champion_under(log, min_recall=0.6)
    assert not log.observe(run, alerts=20, confirmed=11, missed=9).floors_breached[0]["clear"]
    assert breaches(log, run)[0]["severity"] == "info"


@pytest.mark.parametrize("column", ["weight_col", "cluster_col"])
def test_weights_and_clusters_are_not_more_cases(log, column):
    log.plan("faults", amend=WHY, min_recall=0.6)
    run = log.record(
        "faults", model="m", test=simulated(2), threshold=0.5, threshold_source="fixed"
    )
    few = {"label": [1] * 20 + [0] * 20, "score": [0.9] * 10 + [0.1] * 30}
    if column == "weight_col":
        batch = few | {"x": [100] * 40}
    else:
        batch = {name: np.repeat(each, 100) for name, each in (few | {"x": range(40)}).items()}
    seen = log.observe(run, batch=batch, **{column: "x"})
    assert (seen.missed, seen.floors_breached[0]["clear"]) == (1000, False)


def test_with_many_classes_the_floor_is_for_each(log):
    log.plan("faults", amend=WHY, min_recall=0.6)
    labels = ["a"] * 300 + ["b"] * 200 + ["c"] * 100
    run = log.record("faults", model="m", test=(labels, labels), threshold_source="fixed")
    seen = log.observe(run, batch=(labels, ["a"] * 450 + labels[450:]))
    assert [(b["observed"], b["clear"]) for b in seen.floors_breached] == [(0.25, True)]
    assert "two classes" in log.observe(run, batch={"prediction": labels}).missed_note


def test_an_audit_sample_estimates_the_misses(log, cli):
    run = record_counts(log, "m", 700, 300)
    words = [
        "--events",
        "100000",
        "--alerts",
        "2000",
        "--confirmed",
        "1400",
        "--audited",
        "1000",
        "--audit-found",
        "6",
    ]
    estimate = cli("observe", run.id, *words, "--json").json["missed_estimate"]
    ends = 98_000 * np.array(stats.binomtest(6, 1000).proportion_ci())
    assert (estimate["value"], estimate["method"]) == (588, "audit-sample")
    assert estimate["interval"] == pytest.approx(ends, rel=1e-3)
    assert "drawn at random" in cli("observe", run.id, *words).prose
    none_found = log.observe(run, **WEEK, audited=100, audit_found=0).missed_estimate
    assert none_found["value"] == 0 and none_found["interval"][1] > 3000


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (WEEK | {"audited": 10}, "go together"),
        (WEEK | {"audit_found": 0}, "go together"),
        (WEEK | {"audited": 0, "audit_found": 0}, "audited"),
        (WEEK | {"audited": 10, "audit_found": 11}, "cannot exceed `audited`"),
        (WEEK | {"audited": 98_001, "audit_found": 1}, "non-alerts, 98,000"),
        (WEEK | {"audited": 10, "audit_found": 1, "missed": 5}, "nothing for `audited`"),
        ({"alerts": 5, "audited": 10, "audit_found": 1}, "needs `events`"),
        ({"batch": simulated(7), "audited": 10, "audit_found": 1}, "has labels"),
    ],
)
def test_impossible_audits(log, given, said):
    with pytest.raises(evallog.InputError, match=said):
        log.observe(record_verified(log), **given)
    assert not len(log.history("faults", kind="observation"))


@pytest.mark.parametrize("prevalence", [0.025, 0.1])
def test_an_unlabelled_batch_estimates_the_misses(log, prevalence):
    run, batch = record_verified(log, data=BIG), simulated(7, **BIG | {"prevalence": prevalence})
    truth = ((batch.label == 1) & (batch.score < run.threshold)).sum()
    seen = log.observe(run, batch=batch[["score"]])
    tp, fp, fn, tn = (run.confusion[name] for name in ("tp", "fp", "fn", "tn"))
    recall, alarms = tp / (tp + fn), fp / (fp + tn)
    positives = (seen.alerts - alarms * len(batch)) / (recall - alarms)
    value, (low, high), method = (seen.missed_estimate[k] for k in ("value", "interval", "method"))
    assert value == pytest.approx(positives * (1 - recall)) and method == "adjusted-count"
    assert abs(value - truth) < high - low < truth
    assert "cannot show that recall held" in " ".join(str(seen._repr_html_()).split())
    assert seen.observed["recall"] is None
    short = log.observe(run, batch=counted(batch[["score"]]), count_col="n")
    assert short.missed_estimate["value"] == pytest.approx(value)


def test_no_estimate_where_it_would_mislead(log):
    run, batch = record_verified(log, data=BIG), unlabelled()
    shifted = 1 / (1 + np.exp(-0.2) * (1 / batch - 1))
    tuned = log.record("faults", model="v", validation=simulated(1, **BIG))
    weak = record_verified(log, "weak", test_rows=3, data=BIG | {"skill": 0})
    for seen, why in [
        (log.observe(run, batch=shifted), "more than a change in the class ratio"),
        (log.observe(run, events=1000, alerts=70), "without scores"),
        (log.observe(tuned, batch=batch), "no test set"),
        (log.observe(weak, batch=batch), "not clearly above"),
    ]:
        assert seen.missed_estimate is None and why in seen.missed_note
    audited = log.observe(run, batch=shifted, confirmed=700, audited=500, audit_found=4)
    assert audited.missed_estimate["value"] == (20_000 - audited.alerts) * 4 / 500


def test_an_estimate_outlasts_the_predictions(log):
    run = record_verified(log, data=BIG)
    before = log.observe(run, batch=unlabelled()).missed_estimate
    log.retract(run, reason="Superseded.")
    log.prune("faults")
    assert before and log.observe(run, batch=unlabelled()).missed_estimate == before
    assert "not kept" in log.observe(run, batch=unlabelled(8)).missed_note


def test_a_batch_is_read_in_its_runs_direction(log):
    def turned(frame):
        return frame.assign(score=-frame.score)

    log.plan("low", beta=2, rationale=REASON)
    splits = {"validation": simulated(1, **BIG), "test": simulated(2, **BIG)}
    high = log.record("faults", model="m", **splits)
    splits = {name: turned(each) for name, each in splits.items()}
    low = log.record("low", model="m", lower_is_positive=True, **splits)
    for batch in (simulated(7), unlabelled()):
        ours, theirs = log.observe(low, batch=turned(batch)), log.observe(high, batch=batch)
        assert (ours.observed, ours.missed_estimate) == (theirs.observed, theirs.missed_estimate)
    assert low.calibration is None and log.verify(recompute=True).ok
    with pytest.raises(evallog.InputError, match="alerts on high scores"):
        log.observe(high, batch=batch, lower_is_positive=True)


def test_rows_that_were_observed_with_labels_are_not_blind(log):
    run = record_verified(log)
    log.observe(run, batch=simulated(7))
    log.observe(run, batch=simulated(8).drop(columns="label"))
    for rows, blind in ((7, False), (8, True)):
        test, name = simulated(rows), f"set-{rows}"
        scores = test.drop(columns="label")
        log.submit("faults", model="next", validation=simulated(1), test=scores, test_set=name)
        revealed = log.reveal("faults", test_set=name, truth=test.drop(columns="score"))
        assert revealed.to_dict()["runs"][0]["blind"] is blind
