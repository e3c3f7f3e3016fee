"""A plan by incidents, from `record` to a champion in service, and with the other features."""

import pandas as pd
import pytest
from helpers import COUNTS, WHY, refused
from incident_helpers import TIMED, brute_force, figures, machines, plan, record

import evallog

TEST = machines(2)


@pytest.fixture
def planned(log):
    plan(log)
    return log


def rules(run):
    return {finding["rule"]: finding for finding in run.findings}


def test_a_run_goes_by_incidents_and_keeps_its_figures_by_row(any_log):
    plan(any_log)
    run = record(any_log, group_col="site")
    expected, alerts = brute_force(TEST, run.threshold), TEST["score"] >= run.threshold
    assert figures(run.incidents) == pytest.approx(expected)
    assert (run.unit, run.support, run.alerts) == (
        "incident",
        expected["count"],
        expected["alarms"],
    )
    for name in ("fbeta", "precision", "recall"):
        assert run.metrics[name] == pytest.approx(expected[name])
        assert run.intervals[name] == run.incidents["intervals"][name]
    assert run.metrics["accuracy"] is run.metrics["mcc"] is run.metrics["npv"] is None
    for name, (low, high) in run.incidents["intervals"].items():
        assert low <= run.incidents[name] <= high and low < high
    assert run.by_row["metrics"]["recall"] == pytest.approx(alerts[TEST["label"] == 1].mean())
    assert run.by_row["alerts"] == run.confusion["tp"] + run.confusion["fp"] == alerts.sum()
    for site, rows in TEST.groupby("site"):
        fbeta = brute_force(rows, run.threshold)["fbeta"]
        assert run.groups["site"][site]["metrics"]["fbeta"] == pytest.approx(fbeta)
    [listed] = any_log.run_rows("outages")
    assert (listed["unit"], listed["metrics"]) == ("incident", run.metrics)
    assert any_log.verify(recompute=True).ok


def test_the_terminal_gives_incidents_first(planned, cli):
    shown = cli("show", record(planned).id).prose
    names = ["incidents caught", "false alarms a day", "median time to detect", "F2 by rows"]
    places = [shown.index(name) for name in names]
    assert places == sorted(places)


@pytest.mark.parametrize("daily_rows", [None, 1440])
def test_the_cap_counts_alarms(log, daily_rows):
    cap = 1.5 if daily_rows is None else 15
    plan(log, max_alerts_per_day=cap, events_per_day=daily_rows)
    run = record(log, test=None)
    found = brute_force(machines(1), run.threshold)
    days = found["days"] if daily_rows is None else run.rows / daily_rows
    assert (
        run.floors_met and 0.7 * cap < found["alarms"] / days <= cap < run.by_row["alerts"] / days
    )


def test_recall_with_confidence_needs_incidents_and_not_rows(log):
    plan(log, min_recall=0.95, recall_confidence=0.95)
    assert any("59 independent incidents" in note for note in record(log).notes)


def test_a_threshold_that_nearly_always_alerts_is_mended_by_a_floor_on_specificity(planned):
    low = float(TEST["score"].quantile(0.05))
    run = record(planned, threshold=low, threshold_source="fixed")
    assert "--min-specificity" in rules(run)["no-better-than-trivial"]["message"]
    planned.plan("outages", min_specificity=0.95, amend=WHY)
    assert "no-better-than-trivial" not in rules(planned.retune(run.id, reason=WHY))


def test_a_real_detector_beats_a_random_one_also_after_pruning(planned):
    random, real = record(planned, "random", 1, skill=0), record(planned, skill=4)
    assert "no-better-than-trivial" in rules(random)
    assert not rules(real).keys() - {"low-support", "few-clusters"}
    before = planned.compare("outages")
    assert (before.winner, before.paired, before.unit) == ("lstm", True, "incident")
    assert before.models[0]["incidents"]["caught"] == real.incidents["caught"]
    assert planned.report("outages", "report.md").verdict == before.verdict
    planned.promote(real, reason=WHY)
    with pytest.raises(evallog.Refused):
        planned.promote(random, reason=WHY, require_better=True)
    gap = planned.diff(random, real).differences["fbeta"]
    assert gap["value"] == pytest.approx(before.pairs[0]["difference"])
    planned.prune("outages")
    assert planned.compare("outages").pairs == before.pairs
    assert planned.show(random.id).incidents == random.incidents


def test_sets_are_pooled_by_incidents(planned):
    runs = [record(planned, month=month, test_set=f"month {month}") for month in (2, 3, 4)]
    [model] = planned.compare("outages", across=True).models
    caught, count = (sum(run.incidents[name] for run in runs) for name in ("caught", "count"))
    assert model["recall"] == pytest.approx(caught / count)


def test_incidents_fit_better(log):
    run = record(log, name="faults")
    assert figures(run.incidents) == pytest.approx(brute_force(TEST, run.threshold))
    assert (run.unit, run.by_row, run.support) == ("row", None, TEST["label"].sum())
    assert (
        f"only {run.incidents['count']} incidents" in rules(run)["incidents-fit-better"]["detail"]
    )
    scattered = {
        split: frame.assign(time=frame["time"].sample(frac=1, random_state=0).to_numpy())
        for split, frame in (("validation", machines(1)), ("test", machines(3)))
    }
    assert "incidents-fit-better" not in rules(record(log, name="faults", **scattered))


@pytest.mark.parametrize("name", ["outages", "faults"])
def test_a_threshold_from_the_optimum_by_incidents_is_refused_under_either_unit(planned, name):
    plan(planned, "scratch")
    best = record(planned, name="scratch", validation=TEST, test=None).threshold
    with refused("threshold-is-test-optimum"):
        record(planned, name=name, validation=None, threshold=best, threshold_source="validation")


def test_runs_on_one_set_must_find_the_same_incidents(planned):
    record(planned)
    with pytest.raises(evallog.InputError, match=r"in 1 series.* in 6 series"):
        record(planned, "other", 1, cluster_col=None)


def test_a_revealed_run_that_finds_other_incidents_is_ranked_apart(planned):
    for number, (model, series) in enumerate([("right", "machine"), ("wrong", None)]):
        splits = {
            "validation": machines(1, number),
            "test": machines(2, number).drop(columns="label"),
        }
        submitted = planned.submit(
            "outages", model=model, test_set="s", time_col="time", cluster_col=series, **splits
        )
        assert "by rows; alarms are counted at reveal" in submitted._repr_html_()
    revealed = planned.reveal("outages", test_set="s", truth=TEST[["id", "label"]])
    right, wrong = revealed.runs
    assert any(f"Run {wrong.id} found" in note and right.id in note for note in revealed.notes)
    ranking = planned.compare("outages")
    assert len(ranking.models) == 1 and "other series or times" in ranking.left_out[0]["reason"]
    assert ranking.leader == "right"
    with pytest.raises(evallog.InputError, match="into different series"):
        planned.compare("outages", shared_rows=True)
    planned.retract(wrong.id, reason="Its series were not named.")
    assert [model["model"] for model in planned.compare("outages").models] == ["right"]


def test_a_later_period_of_the_same_machines_is_a_fair_test(planned):
    assert "splits-share-clusters" not in rules(record(planned))
    same_period = machines(3).assign(time=machines(1)["time"])
    assert "splits-share-clusters" in rules(record(planned, test=same_period))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"time_col": None}, "need each row's time"),
        ({"weight_col": "weight"}, "every row of a series is needed"),
        ({"group_col": "shift"}, "'shift' changes within a series"),
        ({"fold_col": "shift"}, "a fold must hold whole series"),
    ],
)
def test_rows_that_cannot_go_by_incidents_are_an_error(planned, options, problem):
    frame = TEST.assign(weight=2.0, shift=TEST["time"].dt.hour // 8)
    with pytest.raises(evallog.InputError, match=problem):
        record(planned, validation=frame, test=None, **options)


def test_bare_counts_are_an_error(planned):
    with pytest.raises(evallog.InputError, match="how many incidents were caught"):
        planned.record("outages", model="m", **COUNTS)


def test_folds_of_whole_series(planned):
    number = TEST["machine"].str[-1].astype(int)
    repeats = [
        machines(2, model).assign(repeat=model, fold=fold)
        for model, fold in enumerate([number % 3, number // 2])
    ]
    run = record(
        planned, validation=pd.concat(repeats), test=None, fold_col="fold", repeat_col="repeat"
    )
    caught = 0
    for fold in run.cross_validation["by_fold"]:
        rows = repeats[int(fold["repeat"])]
        expected = brute_force(rows[rows["fold"] == int(fold["fold"])], fold["threshold"])
        assert (fold["support"], fold["alerts"]) == (expected["count"], expected["alarms"])
        caught += expected["caught"]
    assert run.incidents["caught"] == caught / 2
    assert planned.verify(recompute=True).ok


@pytest.mark.parametrize("with_scores", [["machine", "time"], ["time"], []])
def test_a_blind_run_equals_a_recorded_one(planned, with_scores):
    scores = TEST[["id", "score", *with_scores]].sample(frac=1, random_state=0)
    planned.submit("outages", model="m", validation=machines(1), test=scores, test_set="s", **TIMED)
    [run] = planned.reveal(
        "outages", test_set="s", truth=TEST.drop(columns=["score", *with_scores])
    ).runs
    run = planned.show(run.id)
    assert run.blind and figures(run.incidents) == pytest.approx(brute_force(TEST, run.threshold))


def test_observations_go_by_incidents(log):
    plan(log, min_recall=0.7)
    run = record(log, skill=4)
    batch = machines(3, skill=4)
    seen, expected = log.observe(run, batch=batch), brute_force(batch, run.threshold)
    assert figures(seen.incidents) == pytest.approx(expected)
    assert (seen.alerts, seen.confirmed) == (expected["alarms"], expected["caught"])
    assert seen.observed["precision"] == pytest.approx(expected["precision"])
    assert seen.days == pytest.approx(expected["days"])
    assert not (seen.recall_lost or seen.precision_lost or seen.floors_breached)
    unlabelled = log.observe(run, batch=batch.drop(columns="label"))
    assert unlabelled.observed["alerts_per_day"] == seen.observed["alerts_per_day"]
    assert unlabelled.observed["recall"] is unlabelled.missed_estimate is None
    assert "audited" not in unlabelled.missed_note and "all its labels" in unlabelled.missed_note
    broken = log.observe(run, batch=machines(4, skill=0))
    assert broken.recall_lost and broken.floors_breached[0]["floor"] == "min_recall"
    assert log.observe(run, alerts=12, confirmed=9, missed=1).observed["recall"] == 0.9
    with pytest.raises(evallog.InputError, match="some labels empty"):
        log.observe(run, batch=batch.assign(label=batch["label"].where(batch["score"] > 0.1)))
    with pytest.raises(evallog.InputError, match="need each row's time"):
        log.observe(run, batch=batch.drop(columns="time"))


def test_errors_and_diff_count_each_incident_and_alarm_once(planned):
    weak, strong = record(planned, "weak", 1, skill=1), record(planned)
    found = planned.errors(weak, split="test", data=TEST, limit=1000)
    missed = weak.incidents["count"] - weak.incidents["caught"]
    kinds = {"missed": missed, "false-alarm": weak.incidents["false_alarms"]}
    assert found["kind"].value_counts().to_dict() == kinds
    moved = planned.diff(weak, strong).rows
    gained = strong.incidents["caught"] - weak.incidents["caught"]
    assert moved["newly_caught"] - moved["newly_missed"] == gained
    changed = planned.errors(strong, against=weak, split="test", limit=1000)
    fixed = moved["newly_caught"] + moved["cleared_false_alarms"]
    assert (changed["kind"] == "fixed").sum() == fixed
    with pytest.raises(evallog.InputError, match="changes within a series"):
        planned.errors(weak, split="test", data=TEST.assign(odd=TEST.index % 2), by="odd")


def test_corrected_labels_and_a_new_cap_are_measured_by_incidents(planned):
    run = record(planned, test_set="february")
    corrected = TEST.assign(label=TEST["label"].mask(TEST.index.isin([50, 51, 52, 200]), 1))
    planned.relabel("outages", test_set="february", truth=corrected[["id", "label"]], reason=WHY)
    again = planned.show(planned.show(run.id).superseded_by)
    assert figures(again.incidents) == pytest.approx(brute_force(corrected, run.threshold))
    assert again.support == run.support + 2
    planned.plan("outages", max_alerts_per_day=1, amend=WHY)
    retuned = planned.retune(again, reason=WHY)
    found = brute_force(machines(1), retuned.threshold)
    assert retuned.alerts == found["alarms"] <= found["days"]
    assert planned.verify(recompute=True).ok


def test_a_champion_by_rows_is_retuned_when_the_plan_turns_to_incidents(log):
    champion = record(log, name="faults")
    log.promote(champion, reason=WHY)
    log.plan("faults", unit="incident", max_alerts_per_day=2, amend=WHY)
    assert log.status("faults").experiments[0]["audit_ok"] is False
    [amended] = [f for f in log.audit("faults").findings if f["rule"] == "plan-after-test"]
    assert "The unit changed" in amended["detail"]
    assert log.observe(champion, batch=machines(3)).unit == "row"
    retuned = log.retune(champion, reason=WHY)
    assert retuned.alerts == brute_force(machines(1), retuned.threshold)["alarms"]


def test_a_run_survives_export_and_copy(planned):
    run = record(planned)
    planned.export("log.jsonl")
    with evallog.connect("team.db") as team:
        plan(team)
        [copied] = team.copy("outages", source="evallog.db").runs
        assert (copied.incidents, copied.threshold) == (run.incidents, run.threshold)
    with evallog.connect("restored.db") as restored:
        restored.import_log("log.jsonl")
        assert restored.show(run.id).incidents == run.incidents
        assert restored.verify(recompute=True).ok


def test_the_report_draws_a_timeline(planned, cli):
    run = record(planned, group_col="machine")
    marks = [trace for trace in run.plot("timeline").data if trace.mode == "markers"]
    drawn = {trace.hovertext[0].split("<br>")[0]: len(trace.x) for trace in marks if trace.x}
    assert drawn["incident caught"] == run.incidents["caught"]
    assert "pump-3" in run.plot("timeline").layout.yaxis.ticktext
    cli("report", "outages", "--output", "report.md")
    with open("report.md", encoding="utf-8") as report:
        assert "median time to detect" in report.read()
