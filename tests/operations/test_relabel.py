"""`relabel`: runs are measured again on corrected labels, and nothing can be won by it."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, WHY, record_counts, refused, simulated
from sklearn.metrics import fbeta_score
from ui_helpers import Client

import evallog
from evallog.comparison.favour import siding

MODELS = {"gbm": 2.5, "forest": 2.0}


def scores(model, rows_seed=2, **more):
    return simulated(
        rows_seed, sum(model.encode()), skill=MODELS.get(model, 2.5), rows=1200, **more
    )


def record(log, model, test=None, experiment="faults", **more):
    test = scores(model) if test is None else test
    more.setdefault("test_set", "q1")
    return log.record(experiment, model=model, validation=scores(model, 1), test=test, **more)


def flipped(frame, rows=range(0, 1200, 150)):
    frame = frame.copy()
    frame.loc[list(rows), "label"] ^= 1
    return frame


def relabel(log, labels, **more):
    truth = labels[[name for name in ("id", "label") if name in labels]]
    return log.relabel("faults", **{"test_set": "q1", "truth": truth, "reason": WHY, **more})


def findings(log, rule):
    return [found for found in log.audit("faults").findings if found["rule"] == rule]


def test_runs_are_measured_again_at_their_thresholds_and_aliases_follow(any_log, tmp_path):
    log = any_log
    old = {model: record(log, model, model_version="v1") for model in MODELS}
    log.attach(old["gbm"], artifact="s3://models/gbm", artifact_sha256="ab" * 32)
    promoted = log.promote(old["gbm"], reason=REASON)
    log.observe(old["gbm"], events=9000, alerts=900, confirmed=500)
    result = relabel(log, flipped(scores("gbm")))
    assert result.changed == 8
    for run in result.runs:
        before, rows = old[run.model], flipped(scores(run.model))
        assert (run.threshold, run.supersedes) == (before.threshold, before.id)
        expected = fbeta_score(rows.label, rows.score >= run.threshold, beta=2)
        assert run.metrics["fbeta"] == pytest.approx(expected)
        assert log.show(before.id).superseded_by == run.id
    champion = log.show("faults@champion")
    assert champion.id == result.runs[0].id == result.aliases["champion"]
    assert (champion.model_version, champion.artifact["sha256"]) == ("v1", "ab" * 32)
    assert len(champion.observations) == 1
    assert set(log.runs("faults").id) == {run.id for run in result.runs}
    assert log.runs("faults", retracted=True).superseded_by.notna().sum() == 2
    assert log.compare("faults", draws=200).support == flipped(scores("gbm")).label.sum()
    (row,) = log.status("faults").experiments
    assert (row["looks"], row["runs"], row["leader_is_champion"]) == (2, 2, True)
    assert row["champion_since"] == promoted.at and row["audit_ok"]
    (found,) = findings(log, "labels-corrected")
    assert found["severity"] == "info" and "corrected 8 labels of the 1,200" in found["message"]
    assert WHY in log.history("faults", kind="relabelling").summary[0]
    assert log.verify(recompute=True).ok
    log.export(tmp_path / "all.jsonl")
    with evallog.connect(tmp_path / "copy.db") as copy:
        copy.import_log(tmp_path / "all.jsonl")
        assert copy.show(old["gbm"].id).superseded_by == champion.id


def test_only_the_corrected_labels_will_do_and_a_repeat_adds_nothing(log):
    record(log, "gbm")
    late = scores("gbm").query("label == 0").index[:5]
    corrected = flipped(scores("gbm"), late)
    first = relabel(log, corrected.loc[late])
    entries = log.verify().entries
    again = relabel(log, corrected)
    assert (first.changed, again.changed, again.runs) == (5, 0, [])
    assert record(log, "gbm", corrected).id == record(log, "gbm").id == first.runs[0].id
    assert log.verify().entries == entries
    (undone,) = relabel(log, scores("gbm")).runs
    assert undone.support == scores("gbm").label.sum() and record(log, "gbm").id == undone.id
    assert list(log.runs("faults").id) == [undone.id]
    assert log.status("faults").experiments[0]["looks"] == 1


def test_already_revealed_prints_a_command_that_works_and_keeps_runs_blind(log, cli):
    log.plan("faults", require_blind=True, max_test_looks=2, amend=WHY)
    for model in MODELS:
        test = scores(model).drop(columns="label")
        log.submit("faults", model=model, validation=scores(model, 1), test=test, test_set="q1")
    log.reveal("faults", test_set="q1", truth=scores("gbm")[["id", "label"]])
    flipped(scores("gbm")).rename(columns={"label": "failed"}).to_csv("new.csv", index=False)
    reveal = ["reveal", "faults", "--test-set", "q1", "--truth", "new.csv", "--label-col", "failed"]
    advice = shlex.split(cli(*reveal, expect=2).err.splitlines()[-1])
    assert "Corrected 8 labels in q1, and measured 2 runs again" in cli(*advice[1:]).out
    runs = cli(*reveal, "--json").json["runs"]
    assert [(run["blind"], bool(run["supersedes"])) for run in runs] == [(True, True)] * 2
    assert log.status("faults").experiments[0]["looks"] == 2 and log.audit("faults").ok
    log.promote(runs[0]["id"], reason=REASON)


def test_a_superseded_run_points_to_its_successor(log, cli):
    old = record(log, "gbm")
    (new,) = relabel(log, flipped(scores("gbm"))).runs
    with pytest.raises(evallog.InputError, match=new.id):
        log.compare("faults", old.id)
    assert new.id in cli("show", old.id).out
    for command, code in (("promote", 3), ("retract", 2)):
        advice = cli(command, old.id, "--reason", WHY, expect=code).err.splitlines()[-1]
        assert new.id in cli(*shlex.split(advice)[1:]).out
        if command == "promote":
            log.demote("faults@champion", reason=WHY)


@pytest.mark.heavy
def test_an_old_set_does_not_become_current_and_rescorings_keep_their_champion(log):
    champion = record(log, "gbm")
    log.promote(champion, reason=REASON)
    rescore = {"model": "gbm", "threshold_from": "faults@champion"}
    log.record("faults", test=scores("gbm", 3), test_set="q2", **rescore)
    relabel(log, flipped(scores("gbm")))
    (row,) = log.status("faults").experiments
    assert (row["test_set"], row["looks"], row["leader_is_champion"]) == ("q2", 0, True)
    assert log.compare("faults", draws=200).test_set_name == "q2"
    assert log.record("faults", test=scores("gbm", 4), test_set="q3", **rescore).rescores
    log.prune("faults")
    assert log.verify(recompute=True).ok and log.status("faults").experiments[0]["looks"] == 0


@pytest.mark.heavy
def test_runs_and_experiments_that_keep_the_old_labels_are_named(log):
    pruned = record(log, "forest")
    log.prune("faults")
    counts = record_counts(log, "rules", 40, 60, pruned.support, 1200, test_set="q1")
    record(log, "gbm")
    log.plan("other", beta=2, rationale=REASON)
    record(log, "gbm", experiment="other", test_set="spring")
    result = relabel(log, flipped(scores("gbm")))
    why = {row["run"]: row["why"] for row in result.unmeasured}
    assert why == {pruned.id: "pruned", counts.id: "counts"}
    assert result.other_experiments == ["other"]
    text = " ".join(found["message"] for found in findings(log, "labels-corrected"))
    assert pruned.id in text and "'other'" in text
    assert [row["model"] for row in log.compare("faults", draws=200).models] == ["gbm"]


def test_a_run_that_comes_later_with_the_old_labels_is_flagged_and_can_be_corrected(log):
    record(log, "forest")
    relabel(log, flipped(scores("gbm"), [0, 1]).loc[[0, 1]])
    stale = record(log, "gbm")
    assert "labels-corrected" in [found["rule"] for found in stale.findings]
    assert log.status("faults").experiments[0]["leader"] == "forest"
    runs = relabel(log, flipped(scores("gbm"), [2]).loc[[2]]).runs
    assert len({run.test_set for run in runs}) == 1 and len(runs) == 2


@pytest.mark.heavy
def test_labels_picked_for_one_model_are_reported_even_in_small_steps(log):
    runs = {model: record(log, model) for model in MODELS}
    alerts = {model: scores(model).score >= run.threshold for model, run in runs.items()}
    labels = scores("gbm")
    picked = labels.index[alerts["forest"] & ~alerts["gbm"] & (labels.label == 0)][:12]
    results = [relabel(log, flipped(labels, step).loc[step]) for step in np.split(picked, 4)]
    assert results[-1].favour["candidate"] == "forest" and results[-1].favour["sided"] == 12
    warnings = [f for f in findings(log, "labels-corrected") if f["severity"] == "warning"]
    assert any("The changes favour forest" in found["message"] for found in warnings)


def test_labels_corrected(log):
    """A change of leader is a warning, which an earlier waiver does not cover."""
    runs = {model: record(log, model) for model in MODELS}
    relabel(log, flipped(scores("gbm")))
    log.waive("faults", "labels-corrected", reason=WHY)
    labels = scores("forest").assign(
        label=lambda rows: (rows.score >= runs["forest"].threshold) * 1
    )
    result = relabel(log, labels)
    assert (result.leader_before, result.leader_after) == ("gbm", "forest")
    found = findings(log, "labels-corrected")[0]
    assert found["severity"] == "warning" and not found["waived"]


def test_honest_corrections_are_seldom_called_one_sided():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        true = (rng.random(3000) < 0.1).astype(np.int16)
        better, worse = ((skill * true + rng.normal(size=3000) > 1.5) * 1 for skill in (3, 1.5))
        first_labels = np.where(rng.random(3000) < 0.2, 0, true)
        sides = siding(first_labels, true, better, worse)
        alarms += min(sides.first_chance, sides.second_chance) < 0.005
    assert alarms <= 5


@pytest.mark.heavy
def test_the_chance_of_one_class_is_fishers():
    from scipy.stats import fisher_exact

    first = np.repeat([1, 0, 1, 0], [9, 2, 20, 25])
    old, new = np.repeat([0, 1], [11, 45]), np.ones(56, int)
    expected = fisher_exact([[9, 2], [20, 25]], alternative="greater").pvalue
    assert siding(old, new, first, 1 - first).first_chance == pytest.approx(expected)


def test_a_threshold_cannot_be_retried_on_either_labels(log):
    record(log, "gbm")
    relabel(log, flipped(scores("gbm")))
    for test in (scores("gbm"), flipped(scores("gbm"))):
        with refused("threshold-retried"):
            log.record("faults", model="gbm", validation=scores("gbm", 5), test=test)


@pytest.mark.heavy
def test_errors_and_their_waivers_outlast_a_correction(log):
    log.retract(record(log, "gbm"), reason=WHY)
    retry = log.record(
        "faults", model="gbm", validation=scores("gbm", 5), test=scores("gbm"), test_set="q1"
    )
    (retry,) = relabel(log, flipped(scores("gbm"))).runs
    with refused("not-promotable"):
        log.promote(retry, reason=REASON)
    log.waive(retry, "threshold-retried", reason=WHY)
    relabel(log, flipped(scores("gbm"), [7]))
    assert log.audit("faults").ok


def test_looks_taken_under_made_up_labels_count_once_the_labels_are_right(log):
    log.plan("faults", max_test_looks=1, amend=WHY)
    record(log, "gbm")
    made_up = scores("forest").assign(label=scores("forest", 9).label)
    record(log, "forest", made_up, test_set="hidden")
    relabel(log, scores("gbm"), test_set="hidden")
    assert [found["model"] for found in findings(log, "over-budget")] == ["forest"]


@pytest.mark.parametrize("column", ["weight_col", "cluster_col", "group_col"])
@pytest.mark.heavy
def test_the_result_is_what_recording_on_the_right_labels_gives(log, column):
    def with_column(frame):
        return frame.assign(extra=1 + np.arange(len(frame)) % 25)

    files = {"model": "gbm", "validation": with_column(scores("gbm", 1)), column: "extra"}
    test = with_column(scores("gbm"))
    log.record("faults", test=test, test_set="q1", **files)
    (run,) = relabel(log, flipped(test)).runs
    with evallog.connect("fresh.db") as fresh:
        direct = fresh.record("faults", test=flipped(test), beta=2, rationale=REASON, **files)
        for key in ("test_set", "metrics", "intervals", "groups", "clusters"):
            assert getattr(run, key) == getattr(direct, key)


def test_many_classes(log):
    rng, names = np.random.default_rng(0), np.array(["cat", "dog", "fox"])
    codes = rng.integers(3, size=300)
    table = rng.random((300, 3)) + 0.5 * np.eye(3)[codes]
    test = pd.DataFrame({"id": [f"r{row}" for row in range(300)], "label": names[codes]})
    test[list(names)] = table
    log.record("faults", model="net", test=test, test_set="q1", class_score={n: n for n in names})
    test.loc[:9, "label"] = "fox"
    (run,) = relabel(log, test[:10]).runs
    expected = fbeta_score(test.label, names[table.argmax(1)], beta=2, average="macro")
    assert run.metrics["fbeta"] == pytest.approx(expected) and log.verify(recompute=True).ok


def test_folds_keep_their_thresholds(log):
    log.plan("faults", promote_on="cross-validation", amend=WHY)
    rows = scores("gbm").assign(fold=np.arange(1200) % 4)
    old = log.record("faults", model="gbm", validation=rows, fold_col="fold", test_set="q1")
    log.promote(old, reason=REASON)
    (run,) = relabel(log, flipped(rows, range(0, 1200, 30))).runs
    assert (run.threshold, run.alerts) == (old.threshold, old.alerts) and run.support != old.support
    log.record("faults", model="gbm", test=scores("gbm", 3), threshold_from=run)
    assert log.verify(recompute=True).ok and log.show("faults@champion").id == run.id


def test_rows_without_ids_are_corrected_by_line(log):
    test = scores("gbm", ids=False)
    old = record(log, "gbm", test, test_set=None)
    with pytest.raises(evallog.InputError, match="by_line=True"):
        relabel(log, flipped(test), test_set=old.test_set)
    with pytest.raises(evallog.InputError, match="another order"):
        relabel(log, test[::-1], test_set=old.test_set, by_line=True)
    assert relabel(log, flipped(test), test_set=old.test_set, by_line=True).changed == 8


@pytest.mark.parametrize(
    ("truth", "more", "message"),
    [
        ({"id": ["s2-1000", "typo"], "label": [1, 1]}, {}, "1 id that no run.*drop_missing=True"),
        ({"id": ["typo"], "label": [1]}, {}, "None of the file's"),
        ({"id": ["s2-1000"], "label": ["fraud"]}, {}, "the label 'fraud'"),
        ({"id": ["s2-1000"] * 2, "label": [0, 1]}, {}, "s2-1000"),
        ({"id": scores("gbm").id, "label": 0}, {}, "all rows of run .* are of one class"),
        ({"id": ["s2-1000"], "label": [1]}, {"test_set": "q9"}, "no live run.*'q1'"),
        ({"id": ["s2-1000"], "label": [1]}, {"weight_col": "w"}, "changes only labels"),
    ],
)
def test_bad_corrections_change_nothing(log, truth, more, message):
    record(log, "gbm")
    with pytest.raises(evallog.InputError, match=message):
        relabel(log, pd.DataFrame(truth), **more)
    assert log.verify().entries == 2


def test_unknown_ids_can_be_ignored(log):
    record(log, "gbm")
    truth = pd.concat([flipped(scores("gbm")), scores("gbm", 3)[:2]])
    assert relabel(log, truth, drop_missing=True).changed == 8


@pytest.mark.heavy
def test_the_report_and_the_pages_show_the_correction(log):
    old = record(log, "gbm")
    log.promote(old, reason=REASON)
    log.observe(old, events=9000, alerts=900, confirmed=500)
    (new,) = relabel(log, flipped(scores("gbm"))).runs
    retuned = log.retune(new, reason=WHY, validation=scores("gbm", 5))
    log.promote(retuned, reason=WHY)
    pages = Client()
    log.report("faults", output="report.md")
    for text in (Path("report.md").read_text(encoding="utf-8"), pages("/experiments/faults").text):
        assert "corrected 8 labels of the 1,200" in text and "retuned on validation" in text
    assert (
        new.id in pages(f"/runs/{old.id}").text and "Retuned" in pages(f"/runs/{retuned.id}").text
    )
    assert (
        log.run_rows("faults", where=f"superseded_by={new.id}", retracted=True)[0]["id"] == old.id
    )
    assert log.run_rows("faults", sort="superseded_by", retracted=True)[0]["id"] == old.id
    assert [run["id"] for run in log.run_rows("faults", as_of=old.recorded_at)] == [old.id]


@pytest.mark.heavy
def test_a_run_that_comes_while_the_labels_are_read_is_measured_too(log, monkeypatch):
    from evallog.operations import relabel as operation

    record(log, "gbm")
    remeasure = operation.remeasure

    def remeasure_then_record(*arguments):
        remeasured = remeasure(*arguments)
        record(log, "forest")
        return remeasured

    monkeypatch.setattr(operation, "remeasure", remeasure_then_record)
    assert [run.model for run in relabel(log, flipped(scores("gbm"))).runs] == ["gbm", "forest"]


def test_a_column_that_is_blank_where_the_label_stays(log):
    record(log, "gbm")
    sheet = scores("gbm").assign(corrected=None)
    sheet.loc[sheet.query("label == 0").index[:4], "corrected"] = 1
    sheet.to_csv("sheet.csv", index=False)
    asked = {"test_set": "q1", "truth": "sheet.csv", "reason": WHY, "label_col": "corrected"}
    with pytest.raises(evallog.InputError, match="drop_missing=True"):
        log.relabel("faults", **asked)
    assert log.relabel("faults", **asked, drop_missing=True).changed == 4


def test_parts_and_other_names_of_the_set_are_corrected_too(log):
    first = record(log, "gbm")
    record(log, "forest", test_set="spring")
    record(log, "linear", scores("linear")[:500], test_set=None)
    result = relabel(log, flipped(scores("gbm")))
    assert (len(result.runs), result.changed, result.test_set_name) == (3, 8, "q1")
    attached = log.attach(first.id, artifact="s3://models/gbm", artifact_sha256="ab" * 32)
    assert attached.run == result.runs[0].id


def test_a_corrected_set_is_as_old_as_its_first_run_even_if_that_one_was_retracted(log):
    first = record(log, "gbm")
    log.record(
        "faults", model="gbm", validation=scores("gbm", 1), test=scores("gbm", 3), test_set="q2"
    )
    record(log, "forest")
    log.retract(first, reason=REASON)
    relabel(log, flipped(scores("gbm")))
    assert log.status("faults").experiments[0]["test_set"] == "q2"
