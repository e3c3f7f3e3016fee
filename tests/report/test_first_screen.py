"""What an approver reads: the first screen and the plan, in HTML and in Markdown."""

import hashlib
import re
from pathlib import Path

import pytest
from helpers import COUNTS, REASON, record_counts, record_verified, simulated
from label_helpers import plan_tags, record_tags
from report_cases import prose

from evallog.basics.wording import amount, rate

REWORDED = "On reflection, recall was always what mattered most to us."


@pytest.fixture(params=["html", "md"])
def read(request, log):
    """Each section's words, from either format."""
    return lambda experiment="faults": prose(log.report(experiment, f"report.{request.param}").file)


def test_a_clear_lead_is_told_in_plain_words(log, read):
    record_counts(log, "keen", 900, 300)
    record_counts(log, "wary", 700, 300)
    top, (low, high) = read()["header"], log.compare("faults").pairs[0]["interval"]
    assert "keen is clearly the better of the 2 candidates." in top
    assert f"its true lead over wary is between {rate(low)} and {rate(high)}" in top
    assert "The luck of training was not measured" in top
    assert "joins recall and precision. Recall counts more" in top
    assert "Declared, not verified: the log has only the word of tester" in top


def test_a_close_call_says_how_far_behind_the_leader_may_be(log, read):
    record_counts(log, "keen", 805, 300)
    record_counts(log, "wary", 800, 300)
    top, (low, high) = read()["header"], log.compare("faults").pairs[0]["interval"]
    assert "keen leads, but it is too close to call." in top and "clearly" not in top
    assert f"from {rate(-low)} behind to {rate(high)} ahead of wary" in top


def test_a_lead_on_validation_is_not_called_clear(log, read):
    for model, skill in [("keen", 2.5), ("wary", 1.5)]:
        log.record("faults", model=model, validation=simulated(1, skill=skill))
    top = read()["header"]
    assert log.compare("faults").winner == "keen" and "clearly" not in top
    assert "chosen on these same rows flatters its model" in top


def test_a_win_on_the_latest_set_stands_beside_the_verdict_over_all(log, read):
    for month, tp in enumerate((600, 650, 900)):
        for model, hits in [("keen", tp), ("wary", 750)]:
            record_counts(log, model, hits, 300, 1000 + month, test_set=f"month-{month}")
    top, pooled = read()["header"], log.compare("faults", across=True)
    assert "keen is clearly the better" in top and pooled.winner is None and pooled.verdict in top


def test_a_lower_cost_is_told_as_a_lead(log, read):
    log.plan("cost", beta=2, rationale=REASON, metric="expected_cost", cost_fn=100, cost_fp=5)
    record_counts(log, "keen", 900, 300, experiment="cost")
    record_counts(log, "wary", 700, 300, experiment="cost")
    top, (low, high) = read("cost")["header"], log.compare("cost").pairs[0]["interval"]
    assert f"between {rate(-high)} and {rate(-low)}" in top and "Lower is better" in top


def test_the_threshold_and_every_look_at_test_are_told(log, read, monkeypatch):
    run = record_verified(log)
    monkeypatch.setenv("EVALLOG_USER", "ana")
    log.plan("aside", beta=1, rationale=REASON)
    record_verified(log, "forest", experiment="aside")
    log.retract(record_verified(log, "linear"), reason="It did not do well.")
    top = read()["header"]
    assert f"A score of {run.threshold!r} or higher raises an alert." in top
    assert "Verified means that evallog chose it itself, on validation rows, without the" in top
    assert "3 looks, by ana (2) and tester (1); 1 in other experiments" in top


def test_a_threshold_is_on_the_users_scale_and_in_its_direction(log, read):
    splits = {
        name: simulated(seed).assign(score=lambda rows: 900 - 600 * rows.score)
        for seed, name in enumerate(("validation", "test"), 1)
    }
    run = log.record("faults", model="credit", lower_is_positive=True, **splits)
    page = read()
    assert 300 < run.threshold < 900 and "calibration" not in page
    assert f"A score of {run.threshold!r} or lower raises an alert." in page["header"]
    assert f"{run.threshold!r} or lower" in page["curves"]


def test_a_blind_run_and_a_submission_that_waits_are_told(log, read, monkeypatch):
    rows = simulated(2)
    sent = {"validation": simulated(1), "test": rows.drop(columns="label"), "test_set": "q1"}
    log.submit("faults", model="gbm", **sent)
    top = read()["header"]
    assert "the scores are in, but their labels are not" in top
    assert "1 submission of gbm, on 'q1'" in top

    monkeypatch.setenv("EVALLOG_USER", "ana")
    log.reveal("faults", test_set="q1", truth=rows[["id", "label"]])
    record_verified(log, "sighted", data={"skill": 1.5}, test_set="q1")
    page = read()
    assert "gbm on test set 'q1': one seed, verified, blind" in page["header"]
    assert "Blind means" in page["header"] and "Unrevealed" not in page["header"]
    assert "2 looks, by tester (1) and ana (1)" in page["header"]
    assert re.search(r"1 gbm [^%]*% yes 2 sighted [^%]*% no", page["ranking"])
    assert re.search(r"submitted \S+ by tester, revealed \S+ by ana", page["ranking"])


def test_the_champions_own_warnings_are_told_apart_from_others(log, read):
    champion = record_verified(log)
    record_verified(log, "weak", data={"skill": 0.9})
    log.promote(champion, reason="It is the better one.")
    assert "It has no open warning of its own." in read()["header"]
    log.observe(champion, events=100_000, alerts=90_000)
    assert re.search(
        r"It has \d open warnings?:\s[^:]*than on test \(prior-shift", read()["header"]
    )


def test_the_champions_line_says_whether_it_was_blind_and_on_which_set(log, read):
    rows = simulated(2)
    sent = {"validation": simulated(1), "test": rows.drop(columns="label"), "test_set": "q1"}
    log.submit("faults", model="gbm", **sent)
    (blind,) = log.reveal("faults", test_set="q1", truth=rows[["id", "label"]]).runs
    log.promote(blind, reason=REASON)
    top = read()["header"]
    assert "It was tested blind, on test set 'q1'." in top and "read one by one" not in top
    log.errors(blind, split="test")
    assert "Its rows were read one by one by tester" in read()["header"]
    log.promote(record_verified(log, "sighted", test_rows=3, test_set="q2"), reason=REASON)
    assert "It was tested on test set 'q2', not blind." in read()["header"]


def test_a_rescored_champion_is_shown_with_its_version_and_artifact(log, read):
    Path("model.bin").write_bytes(b"weights")
    march = record_verified(log, model_version="2026-03")
    log.promote(march, reason="It is the first one.")
    log.attach(march, artifact="model.bin")
    again = log.record("faults", model="gbm", threshold_from=march, test=simulated(3, skill=1.5))
    record_verified(log, model_version="2026-04", test_rows=3)
    page, digest = read(), hashlib.sha256(b"weights").hexdigest()
    assert f"The champion is gbm 2026-03, run {march.id}." in page["header"]
    assert f"Run {again.id} measures it again on test set {again.test_set[:8]}" in page["header"]
    assert f"It does not lead on test set {again.test_set[:8]}:" in page["header"]
    assert f"it has F2 {rate(again.metrics['fbeta'])}" in page["header"]
    assert f"(SHA-256 {digest})" in page["header"] and digest in page["ranking"]
    assert "gbm 2026-03 (rescored) @champion" in page["ranking"]
    assert f"rescores run {march.id}" in page["ranking"]


def test_the_tiles_are_all_of_test_and_deployment_stands_apart(log):
    log.plan("live", beta=2, rationale=REASON, deploy_prevalence=0.002, events_per_day=50_000)
    there = log.record("live", model="gbm", **COUNTS).deployment
    markup = Path(log.report("live", "report.html").file).read_text("utf-8")
    assert dict(re.findall('<dt>([^<]*)</dt><dd class="value">([^<]*)', markup)) == {
        "F2": rate(5 * 73 / (5 * 73 + 4 * 27 + 41)),
        "recall": "0.730",
        "precision": rate(73 / 114),
        "alerts": "114",
    }
    told = f"precision of {rate(there['precision'])}, with {amount(there['alerts_per_day'])} alerts"
    assert f"If 0.2% of events are positive, expect a {told}" in prose("report.html")["header"]


def test_an_amended_floor_leaves_the_reason_signed_by_its_author(log, read, monkeypatch):
    monkeypatch.setenv("EVALLOG_USER", "ana")
    log.plan("faults", min_recall=0.5, amend="Operations asked for a floor on recall.")
    log.record("faults", model="gbm", **COUNTS)
    plan = read()["plan"]
    assert f"{REASON} Version 1, by tester" in plan and "was written after" not in plan
    assert re.search(r"In version 2, by ana, on \S+: Operations asked for a floor", plan)


def test_a_reason_reworded_after_test_is_not_the_one_that_runs_had(log, read, monkeypatch):
    first = log.record("faults", model="gbm", **COUNTS)
    monkeypatch.setenv("EVALLOG_USER", "ana")
    log.plan("faults", rationale=REWORDED, amend="The old wording was unclear.")
    log.record("faults", model="late", **COUNTS)
    plan = read()["plan"]
    assert f"{REASON} Version 1, by tester" in plan
    assert "reworded after 1 run of this ranking had been measured, in version 2, by ana" in plan
    assert f"It now reads: {REWORDED}" in plan

    log.retract(first, reason="So that only the new wording shows.")
    plan = read()["plan"]
    assert f"{REWORDED} Version 2, by ana" in plan
    assert "This reason was written after 1 run on the same test set." in plan


def test_the_chance_of_being_best_is_among_those_that_meet_the_floors(log, read):
    log.plan("floored", beta=2, rationale=REASON, min_precision=0.7)
    for model, tp, fp in [("loud", 980, 600), ("keen", 800, 200), ("wary", 600, 100)]:
        record_counts(log, model, tp, fp, experiment="floored")
    page, keen = read("floored"), log.compare("floored").models[1]
    assert (keen["candidate"], keen["p_best"]) == ("keen", 0)
    assert re.search(r"1 loud [^%]* n/a MISSED 2 keen [^%]* 100% met", page["ranking"])
    assert "best among those that meet the floors" in page["ranking"]
    assert "keen is clearly the better of the 2 that meet the floors." in page["header"]


def test_the_cards_add_up_to_the_count_of_warnings_and_a_sweep_is_one_line(log, read):
    for at in range(30):
        record_counts(log, f"m{at}", 100 + at, 50)
    page, total = read(), log.audit("faults").counts["warning"]
    cards = [int(n) for n in re.findall(r"(\d+) warnings?\b", page["findings"])]
    assert len(cards) > 1 and sum(cards) == total > 30
    assert f"The audit passes, with {total} open warnings." in page["header"]
    assert "30 runs of m0, m1" in page["history"] and page["history"].count("takes the lead") == 1


def test_a_term_of_zero_is_shown(log, cli):
    log.plan("free", beta=2, rationale=REASON, min_recall=0, cost_fn=5, cost_fp=0)
    log.record("free", model="a", seed=0, **COUNTS)
    terms = "beta 2, metric fbeta, min_recall 0, cost_fn 5, cost_fp 0"
    assert f"({terms})" in log.history_rows("free")[0]["summary"]
    assert terms in cli("plan", "free").prose
    log.report("free", "report.md")
    page = Path("report.md").read_text("utf-8")
    assert all(each in page for each in ("floor 0", "at least 0", "0 a false alarm", "seed 0"))


def test_the_threshold_in_service_comes_first_and_others_are_marked(log, read):
    log.plan("faults", events_per_day=2000, amend=REWORDED)
    old = record_verified(log)
    log.promote(old.id, reason=REASON)
    assert "the one in service" not in read()["header"]
    log.plan("faults", max_alerts_per_day=100, amend="The team can review only so many.")
    new = log.retune(old.id, reason=REASON)
    log.promote(new.id, reason=REASON)
    sections = read()
    top = sections["header"]
    assert top.index(repr(new.threshold)) < top.index(repr(old.threshold))
    assert f"This is the one in service. A score of {new.threshold!r} or higher" in top
    assert "Not the one in service. It is for gbm as ranked here." in top
    assert top.index("at a threshold that is not the one in service") < top.index("are caught")
    now, before = (f"with {amount(run.deployment['alerts_per_day'])} alerts" for run in (new, old))
    assert top.index(now) < top.index("Not at the threshold in service") < top.index(before)
    for name in ("card", "ranking", "curves"):
        marked = sections[name].count(f"{old.threshold!r} (not in service)")
        assert marked == sections[name].count(repr(old.threshold)) > 0


def test_a_leader_that_is_not_the_champion_does_not_lend_it_a_threshold(log, read):
    champion = record_verified(log, "old", data={"skill": 1.5})
    log.promote(champion.id, reason=REASON)
    record_verified(log, "new")
    top = read()["header"]
    assert f"This is the one in service. A score of {champion.threshold!r} or higher" in top
    assert "Not the one in service. It is for new" in top and "is this model at" not in top


def test_the_first_screen_names_the_positive_class_and_the_cluster_column(log, read):
    def visits(seed):
        rows = simulated(seed, rows=600)
        patients = [f"{seed}-{row // 6}" for row in range(600)]
        return rows.assign(mrn=patients, label=rows["label"].map({0: "well", 1: "AKI"}))

    test = visits(2)
    files = {"validation": visits(1), "test": test, "positive": "AKI", "cluster_col": "mrn"}
    log.record("faults", model="panel", **files)
    top, ill = read()["header"], test[test["label"] == "AKI"]["mrn"].nunique()
    assert "positive ('AKI')." in top
    assert f"The positives come from {ill} of 100 clusters (rows with the same 'mrn')." in top


@pytest.mark.parametrize(
    ("reason", "shown"), [("Sensitivity ok", "Sensitivity ok."), ("Why not?", "Why not?")]
)
def test_a_reason_ends_before_the_next_sentence_begins(log, read, monkeypatch, reason, shown):
    log.plan("faults", reviewer="ann", amend=REWORDED)
    run = record_verified(log)
    with monkeypatch.context() as as_reviewer:
        as_reviewer.setenv("EVALLOG_USER", "ann")
        log.approve(run.id, reason=reason)
    log.promote(run.id, reason=REASON)
    assert f"{shown} No server vouches" in read()["header"]


def test_a_retuned_multi_label_champion_says_where_its_thresholds_are(log, cli, read):
    plan_tags(log)
    old = record_tags(log)
    log.promote(old.id, reason=REASON)
    log.plan("tags", for_label="spam", min_precision=0.9, amend=REWORDED)
    new = log.retune(old.id, reason=REASON)
    log.promote(new.id, reason=REASON)
    sections = read("tags")
    assert f"evallog show {new.id} --full" in sections["header"]
    assert "These are not the thresholds in service" in sections["labels"]
    assert repr(new.by_label["spam"]["threshold"]) in cli("show", new.id, "--full").out
