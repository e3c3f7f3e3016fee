"""Several sets pooled, and the luck of the best of many."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, record_counts, simulated
from sklearn.metrics import fbeta_score

import evallog

MONTHS = ["2026-01", "2026-02", "2026-03", "2026-04"]
FIXED = {"threshold": 0.5, "threshold_source": "fixed"}


def backtest(log, model, months=MONTHS, skill=2.5):
    tables = [simulated(10 + MONTHS.index(m), sum(model.encode()), skill=skill) for m in months]
    for month, rows in zip(months, tables, strict=True):
        log.record("faults", model=model, test=rows, test_set=month, **FIXED)
    return pd.concat(tables)


def f2(rows):
    return fbeta_score(rows["label"], rows["score"] >= 0.5, beta=2)


def test_counts_are_pooled(any_log):
    strong, weak = backtest(any_log, "strong"), backtest(any_log, "weak", skill=1.5)
    result = any_log.compare("faults", across=True)
    assert [each["value"] for each in result.models] == pytest.approx([f2(strong), f2(weak)])
    assert (result.winner, result.rows, result.support) == ("strong", 8000, strong["label"].sum())
    assert [each["name"] for each in result.sets] == MONTHS
    assert result.sets[1]["values"]["weak"] == pytest.approx(f2(weak[2000:4000]))
    two = any_log.compare("faults", across=True, test_set=MONTHS[:2])
    assert two.models[0]["value"] == pytest.approx(f2(strong[:4000]))


def test_plain_compare_and_the_report_point_to_it(log, cli):
    backtest(log, "a"), backtest(log, "b")
    assert "evallog compare faults --across" in cli("compare", "faults").out
    assert "4 test sets, pooled" in cli("compare", "faults", "--across", "--save", "Q1").prose
    assert "over 4 sets" in cli("history", "faults").prose
    log.report("faults", "report.md")
    with open("report.md", encoding="utf-8") as file:
        assert "4 test sets, pooled" in file.read()


def test_variation_between_sets_widens_the_interval(log):
    for month, tp in zip(MONTHS, (900, 600, 880, 820), strict=True):
        record_counts(log, "erratic", tp, 100, test_set=month)
        record_counts(log, "steady", 750, 100, test_set=month)
    result = log.compare("faults", across=True)
    assert (result.leader, result.winner, result.cause) == ("erratic", None, "sets")
    assert "steady is ahead on 2026-02" in " ".join(result.notes)


def test_a_candidate_that_lacks_a_set_is_named(log):
    backtest(log, "a"), backtest(log, "late", MONTHS[1:])
    result = log.compare("faults", across=True)
    assert [each["model"] for each in result.models] == ["a"]
    assert "late has no run on 2026-01" in result.left_out[0]["reason"]


def test_sets_that_share_rows_are_not_pooled(log):
    rows = backtest(log, "a", MONTHS[:2])
    log.record("faults", model="a", test=rows[3000:], test_set="late February", **FIXED)
    result = log.compare("faults", across=True)
    assert result.rows == 3000
    assert "shares rows with" in result.left_out[0]["reason"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"across": True, "test_set": MONTHS[0]}, "two test sets"),
        ({"test_set": MONTHS[:2]}, "across"),
        ({"across": True, "test_set": [MONTHS[0], "2027-01"]}, "2027-01"),
    ],
)
def test_what_cannot_be_pooled_is_an_error(log, options, message):
    backtest(log, "a", MONTHS[:2])
    with pytest.raises(evallog.InputError, match=message):
        log.compare("faults", **options)


def sweep(log, count, lead=0.0):
    rng = np.random.default_rng(3)
    label = rng.random(600) < 0.1
    for at in range(count):
        alert = (2 + lead * (at == 0)) * label + rng.normal(size=600) > 1.5
        params = {"rate": float(rng.random()), "depth": 3}
        log.record(
            "faults", model="gbm", params=params, test=(label, alert), threshold_source="fixed"
        )
    return log.compare("faults")


def test_the_best_of_many_equals_is_corrected_towards_their_mean(log):
    result = sweep(log, 30)
    values, picked = [each["value"] for each in result.models], result.selection
    assert picked["candidates"] == 30
    assert picked["lower_bound"] < np.mean(values) < picked["corrected"] + 0.02
    assert picked["corrected"] - np.mean(values) < (values[0] - np.mean(values)) / 2
    (finding,) = (each for each in log.audit("faults").findings if each["rule"] == "test-reuse")
    assert f"{picked['corrected']:.3f}" in finding["detail"]


def test_a_clear_leader_keeps_its_value(log):
    result = sweep(log, 8, lead=3)
    assert result.selection["corrected"] == pytest.approx(result.models[0]["value"], abs=0.01)
    assert log.compare("faults", *(m["candidate"] for m in result.models[:2])).selection is None


def test_a_sweep_has_short_distinct_labels_and_one_finding_for_one_cause(log):
    names = [each["candidate"] for each in sweep(log, 12).models]
    assert len(set(names)) == 12 and max(map(len, names)) <= len("gbm rate=0.00123")
    for model in "abc":
        record_counts(log, model, 9, 5, support=12)
    (finding,) = (each for each in log.audit("faults").findings if each["rule"] == "low-support")
    assert (finding["count"], len(set(finding["runs"]))) == (3, 3)


def test_a_run_on_each_set_is_still_one_seed(log, cli):
    backtest(log, "a"), backtest(log, "b")
    assert "] | 1 | n/a |" in cli("compare", "faults", "--across", "--md").out


def test_pruned_sets_whose_ids_recur_only_may_share_rows(log):
    for at, month in enumerate(MONTHS[:2]):
        rows = simulated(at).assign(id=simulated(0)["id"])
        log.record("faults", model="a", test=rows, test_set=month, **FIXED)
    assert len(log.compare("faults", across=True).sets) == 2
    log.prune("faults")
    with pytest.raises(evallog.InputError, match=r"may share rows.*pruned"):
        log.compare("faults", across=True)


@pytest.mark.parametrize(("better", "winner"), [(1, None), (4, "a")])
def test_a_gap_that_is_alike_on_every_set_still_needs_rows(log, better, winner):
    """As in the sign test, three rows one way prove nothing, and twelve do."""
    for month in MONTHS[:3]:
        for model, tp in (("a", 15 + better), ("b", 15)):
            record_counts(log, model, tp, 5, support=20, rows=200, test_set=month)
    assert log.compare("faults", across=True).winner == winner


@pytest.mark.parametrize("promoted", [True, False])
def test_a_model_that_is_tested_again_without_its_params_is_the_same_candidate(log, cli, promoted):
    months = [simulated(10 + month, rows=500) for month in range(3)]
    splits = {"validation": simulated(1, rows=500), "test": months[0]}
    first = latest = log.record("faults", model="gbm", params={"depth": 6}, **splits)
    if promoted:
        log.promote(first, reason=REASON)
    for rows in months[1:]:
        latest = log.record("faults", model="gbm", threshold_from=latest, test=rows)
    retrained = {"validation": simulated(2, 1, rows=500), "test": simulated(12, 1, rows=500)}
    log.record("faults", model="gbm", model_version="v2", **retrained)
    assert "evallog compare faults --across" in cli("compare", "faults").out
    (pooled,), rows = (
        cli("compare", "faults", "--across", "--json").json["models"],
        pd.concat(months),
    )
    assert pooled["params"] == {"depth": 6} and log.show(latest).params == {}
    expected = fbeta_score(rows.label, rows.score >= first.threshold, beta=2)
    assert pooled["value"] == pytest.approx(expected)
    assert "since gbm v2 has no run" in log.compare("faults", across=True).left_out[0]["reason"]


@pytest.mark.parametrize("obstacle", ["no candidate on both", "shared rows"])
def test_pooling_is_not_advised_where_it_would_fail(log, cli, obstacle):
    rows = backtest(log, "a", MONTHS[:1])
    if obstacle == "shared rows":
        log.record("faults", model="a", test=rows[1000:], test_set="late January", **FIXED)
    else:
        backtest(log, "b", MONTHS[1:2])
    assert "--across" not in cli("compare", "faults", "--full").out
    cli("compare", "faults", "--across", expect=2)
