"""The report as a model card: descriptions, params, each stage's figures, and approvals."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, record_counts, record_verified, simulated
from report_cases import class_splits, prose, splits
from sklearn.metrics import confusion_matrix, fbeta_score
from ui_helpers import Client

import evallog
from evallog.basics.wording import estimate, rate


@pytest.fixture
def read(log):
    """Each section's words."""
    return lambda **options: prose(log.report("faults", "report.md", **options).file)


def in_folds(skill):
    return {"validation": simulated(1, skill=skill).assign(k=np.arange(2000) % 4), "fold_col": "k"}


def test_descriptions_come_first_and_those_that_are_lacking_are_named(log, read):
    assert "Not described: intended use, population, outcome and limits" in read()["card"]
    log.plan("faults", describe={"limits": "Not for SSDs.", "intended-use": "Order <b>spares</b>."})
    card = read()["card"]
    assert card.index("Order <b>spares</b>.") < card.index("Not for SSDs.")
    assert "Written by tester" in card and "Not described: population and outcome" in card


def test_the_champion_has_its_params_specificity_and_npv(log, read):
    test = simulated(2)
    run = log.record(
        "faults", model="gbm", params={"depth": 6}, validation=simulated(1), test=test, seed=4
    )
    log.promote(run, reason=REASON)
    record_verified(log, "forest", data={"skill": 4}, params={"trees": 90})
    champion, leader = read()["card"].split("The leader: forest")
    tn, fp, fn, _ = confusion_matrix(test.label, test.score >= run.threshold).ravel()
    assert "The champion: gbm" in champion and "depth=6" in champion and "trees=90" in leader
    assert estimate(tn / (tn + fp), run.intervals["specificity"]) in champion
    assert estimate(tn / (tn + fn), run.intervals["npv"]) in champion


def test_validation_stands_beside_test(log, read):
    validation = simulated(1, skill=3.5)
    run = log.record("faults", model="gbm", validation=validation, test=simulated(2))
    before = fbeta_score(validation.label, validation.score >= run.threshold, beta=2)
    said = f"F2 was {rate(before)} on validation and {rate(run.metrics['fbeta'])} on test."
    page = read()
    assert said in page["card"] and said in page["header"] and "Some fall is usual" in page["card"]


def test_a_small_fall_from_validation_stays_off_the_first_screen(log, read):
    run = log.record("faults", model="gbm", validation=simulated(1, skill=2.3), test=simulated(2))
    assert run.metrics["fbeta"] < run.threshold_choice["value"] < run.intervals["fbeta"][1]
    page = read()
    assert "worse by" in page["card"] and "worse by" not in page["header"]


@pytest.mark.parametrize("how", ["borrowed", "together", "apart"])
def test_a_fall_from_cross_validation_is_on_the_first_screen(log, read, how):
    folds, test = in_folds(3), simulated(2, skill=1.5)
    with evallog.connect(":memory:") as elsewhere:
        elsewhere.plan("faults", beta=2, rationale=REASON)
        draft = (elsewhere if how == "together" else log).record("faults", model="gbm", **folds)
    threshold = {
        "borrowed": {"threshold_from": draft},
        "together": folds,
        "apart": {"validation": simulated(3, skill=1.5), "seed": 7},
    }
    run = log.record("faults", model="gbm", test=test, **threshold[how])
    top, before, after = read()["header"], draft.metrics["fbeta"], run.metrics["fbeta"]
    assert f"F2 was {rate(before)} in cross-validation" in top
    assert f"{rate(after)} on test. That is worse by {rate(before - after)}" in top
    assert "more than chance explains" in top


def test_the_cross_validation_of_other_params_is_not_taken_for_this_model(log, read):
    log.record("faults", model="gbm", params={"depth": 9}, **in_folds(4))
    record_verified(log, params={"depth": 2})
    assert "cross-validation" not in read()["card"]


def test_a_higher_cost_on_test_is_the_fall(log, read):
    log.plan("faults", metric="expected_cost", cost_fn=9, cost_fp=1, amend=REASON)
    log.record("faults", model="gbm", validation=simulated(1, skill=1.5), test=simulated(2))
    assert "worse by" not in read()["header"]
    log.record("faults", model="knn", validation=simulated(1, 5, skill=6), test=simulated(2, 5))
    log.promote(log.runs("faults", model="knn").id[0], reason=REASON)
    assert "For the champion, knn, expected cost was" in read()["header"]


def test_a_run_from_counts_claims_no_development(log, read):
    record_counts(log, "vendor", 800, 300)
    assert "validation" not in read()["card"]


def test_averages_over_classes_are_called_so(log, read):
    log.record("faults", model="net", **class_splits(["fan", "disk", "cable"], 0, rows=400))
    card = read()["card"]
    assert "macro F2" in card and "macro specificity" in card and "NPV" not in card


def test_each_group_has_intervals_for_recall_and_precision(log, read):
    run = log.record("faults", model="gbm", **splits(0))
    groups = read()["groups"]
    for group in run.groups["site"].values():
        for metric in ("recall", "precision"):
            assert estimate(group["metrics"][metric], group["intervals"][metric]) in groups


def test_approvals_and_corrections_have_a_section(log, read, monkeypatch):
    log.plan("faults", reviewer="rita", amend=REASON, describe={"limits": "Disks only."})
    run = record_verified(log, test_set="march")
    assert "Waiting for the approval of rita: gbm" in read()["approvals"]
    monkeypatch.setenv("EVALLOG_USER", "rita")
    log.approve(run, reason="The figures hold at both sites.")
    log.promote(run, reason=REASON)
    corrected = simulated(2)[["id", "label"]][:9].assign(label=1)
    log.relabel("faults", test_set="march", truth=corrected, reason="The vendor's returns came in.")
    log.retune("faults@champion", reason="Fresher rows are here.", validation=simulated(5))
    assert "Changed after" not in read()["card"]
    log.plan("faults", describe={"limits": ""})
    page = read()
    for said in ("hold at both sites", "returns came in", "Fresher rows are here"):
        assert said in page["approvals"]
    assert "Changed after the champion was last approved: limits." in page["card"]


def test_validation_has_its_alerts_specificity_and_npv_unless_it_is_weighted(log, read):
    validation = simulated(1)
    run = log.record("faults", model="gbm", validation=validation, test=simulated(2))
    tn, fp, fn, tp = confusion_matrix(validation.label, validation.score >= run.threshold).ravel()
    card = read()["card"]
    assert f"alerts {tp + fp} " in card and f"specificity {rate(tn / (tn + fp))} " in card
    assert f"NPV {rate(tn / (tn + fn))} " in card and "not kept" not in card
    log.retract(run, reason=REASON)
    weighted = {
        name: simulated(seed).assign(w=2) for name, seed in (("validation", 3), ("test", 4))
    }
    log.record("faults", model="gbm", weight_col="w", **weighted)
    card = read()["card"]
    assert "NPV not kept" in card and card.count("by weight") == 2


def test_a_champion_outside_the_ranking_keeps_its_groups_and_its_correction(log, read, monkeypatch):
    data = {name: simulated(seed) for name, seed in (("validation", 1), ("test", 2))}
    data = {name: rows.assign(site=np.arange(2000) % 2) for name, rows in data.items()}
    first = log.record("faults", model="gbm", test_set="march", group_col="site", **data)
    log.promote(first, reason=REASON)
    monkeypatch.setenv("EVALLOG_USER", "rita")
    corrected = data["test"][["id", "label"]][:9].assign(label=1)
    (run,) = log.relabel("faults", test_set="march", truth=corrected, reason="Late returns.").runs
    assert "by site" not in read()["card"]
    record_verified(log, "forest", test_rows=7)
    page = read()
    assert "Late returns." in page["header"]
    assert f"{run.id}, by tester on" in page["card"] and "labels rita corrected" in page["card"]
    for group in run.groups["site"].values():
        for metric in ("recall", "precision"):
            assert estimate(group["metrics"][metric], group["intervals"][metric]) in page["card"]


def test_figures_from_a_sample_are_called_estimates_of_the_whole_set(log, read):
    rows = simulated(2, rows=6000)
    scores = {"validation": simulated(1), "test": rows.drop(columns="label")}
    log.submit("faults", model="gbm", test_set="april", **scores)
    log.sample("faults", test_set="april", data=rows[["id"]], labels=600, output="drawn.csv")
    truth = pd.read_csv("drawn.csv").merge(rows[["id", "label"]])
    (run,) = log.reveal("faults", test_set="april", truth=truth).runs
    page = read()
    assert "6,000 (600 labelled)" in page["card"] and "by weight" not in page["card"]
    assert f"about {round(run.support)} positives" in page["header"]
    assert "estimated from a sample" in Client()("/runs").row(run.id)


def test_under_costs_by_row_the_card_has_the_money(log, read):
    log.plan("faults", metric="savings", cost_fn_col="amount", cost_fp=15, amend=REASON)
    validation, test = (simulated(seed).assign(amount=np.arange(2000) % 300) for seed in (1, 2))
    run = log.record("faults", model="gbm", validation=validation, test=test)
    frauds = test[test.label == 1]
    caught = frauds.amount[frauds.score >= run.threshold].sum() / frauds.amount.sum()
    assert estimate(caught, run.intervals["amount_recall"]) in read()["card"]


def test_a_retracted_observation_is_set_apart_with_its_reason(log, read):
    run = record_verified(log)
    log.retract(log.observe(run, events=1000, alerts=987), reason="The feed was doubled.")
    section = read()["observations"]
    assert "1 retracted observation" in section and "expected" not in section
    assert section.index("987 alerts") < section.index("The feed was doubled.")
