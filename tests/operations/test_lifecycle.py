"""A model's life in the registry: versions, artifacts, challengers, service and review."""

import hashlib
import shlex
from pathlib import Path

import pytest
from helpers import COUNTS, REASON, WHY, record_counts, record_verified, refused, simulated

import evallog

DIGEST = "ab" * 32
ROWS = {"rows": 3000, "prevalence": 0.1}


def train(log, month, skill):
    """A month's retraining has the same name, params and seed as every other."""
    Path(f"{month}.bin").write_text(f"the model of month {month}")
    scoring = {"model_seed": month, "skill": skill, **ROWS}
    splits = {"validation": simulated(100 + month, **scoring), "test": simulated(month, **scoring)}
    version = {"model_version": f"2026-{month:02}", "artifact": f"{month}.bin"}
    same = {"model": "gbm", "seed": 0, "params": {"depth": 6}}
    return log.record("faults", test_set=f"month {month}", **same, **version, **splits)


def rescore(cli, db, refusal, month, skill):
    """By the command that the refusal gives."""
    simulated(month, 50, skill=skill, **ROWS).to_csv("SCORES_FILE", index=False)
    return cli(*shlex.split(refusal.message.splitlines()[-1])[1:], "--db", db, "--json").json


def test_a_simulated_year(db, cli):
    log = evallog.connect(db)
    log.plan("faults", beta=2, rationale=REASON, min_recall=0.6)
    holders = [train(log, 1, 2.5)]
    log.promote(holders[0], reason="The first.")
    # By month, the skill of the retraining and of the champion. In June the champion has decayed.
    skills = dict.fromkeys(range(2, 12), (2.3, 2.5)) | {6: (2.5, 0.9), 10: (3.8, 2.5)}
    for month, (new, old) in skills.items():
        challenger = train(log, month, new)
        with refused("not-promotable") as caught:
            log.promote(challenger, reason="Retrained.", require_better=True)
        again = rescore(cli, db, caught.value, month, old)
        holder = holders[-1]
        assert (again["rescores"], again["threshold"]) == (holder.id, holder.threshold)
        assert (again["model_version"], again["artifact"]) == (
            holder.model_version,
            holder.artifact,
        )
        ranked = log.compare("faults", draws=200).models
        assert {tuple(each["runs"]) for each in ranked} == {(challenger.id,), (again["id"],)}
        if month == 6:
            assert not again["floors_met"]
            log.observe(holder, events=65_000, alerts=9000, confirmed=3300, missed=3200)
            (row,) = log.status().experiments
            assert "floor-breached" in row["attention"][0] and "2026-06" in row["leader"]
        if month in (6, 10):
            log.promote(challenger, reason="Clearly better.", require_better=True)
            holders.append(challenger)
        else:
            with refused("not-promotable") as caught:
                log.promote(challenger, reason="Retrained.", require_better=True)
            assert "not clearly better" in caught.value.message
    log.promote(holders[1], reason="October's is too slow in service.")
    train(log, 12, 2.3)
    (alias,) = log.alias_rows()
    assert (alias["run"], alias["threshold"]) == (holders[1].id, holders[1].threshold)
    assert alias["artifact"]["sha256"] == hashlib.sha256(Path("6.bin").read_bytes()).hexdigest()
    cli("check-artifact", "faults@champion", "6.bin", "--db", db)
    cli("check-artifact", "faults@champion", "10.bin", "--db", db, expect=1)
    since = log.history_rows("faults", since="faults@champion")
    assert [row["kind"] for row in since if row["kind"] != "leader"][-1] == "run" and len(since) < 4
    assert log.verify(recompute=True).ok and log.audit().counts["error"] == 0
    log.close()


def test_a_folder_is_hashed_by_its_names_and_contents(log):
    for folder in ("model", "copy"):
        Path(folder, "weights").mkdir(parents=True)
        Path(folder, "weights", "0.bin").write_bytes(b"01")
        Path(folder, "config.json").write_text("{}")
    run = log.record("faults", model="gbm", artifact="model", **COUNTS)
    assert log.check_artifact(run).ok and log.check_artifact(run, "copy").ok
    Path("copy/config.json").rename("copy/other.json")
    Path("model/weights/0.bin").write_bytes(b"02")
    assert not any(log.check_artifact(run, each).ok for each in ("copy", "model", "nowhere"))


@pytest.mark.parametrize(
    "uri",
    [
        "https://user:SECRET@models.example/gbm.bin",
        "https://SECRET@models.example/gbm.bin",
        "https://models.example/gbm.bin?X-Amz-Signature=SECRET",
        "s3://key:SE/CRET@bucket/gbm.bin#token=SECRET",
    ],
)
def test_a_uri_keeps_no_secret(log, uri):
    with pytest.raises(evallog.InputError, match="sha256") as caught:
        log.record("faults", model="gbm", artifact=uri, **COUNTS)
    run = log.record("faults", model="gbm", artifact=uri, artifact_sha256=DIGEST, **COUNTS)
    assert "gbm.bin" in run.artifact["uri"] and "CRET" not in caught.value.message
    assert b"CRET" not in Path("evallog.db").read_bytes()


def test_an_artifact_is_attached_once(log):
    run = log.record("faults", model="gbm", **COUNTS)
    assert not log.check_artifact(run, "evallog.db").ok
    for _ in range(2):
        log.attach(run, artifact="s3://models/gbm", artifact_sha256=DIGEST)
    with pytest.raises(evallog.InputError, match="already has"):
        log.attach(run, artifact="s3://models/gbm", artifact_sha256="cd" * 32)
    assert log.show(run).artifact == {"uri": "s3://models/gbm", "sha256": DIGEST}
    assert [row["kind"] for row in log.history_rows()].count("attachment") == 1


def test_a_version_is_inherited_only_from_a_test_run(log):
    named = {"model_version": "1", "artifact": "s3://m/1", "artifact_sha256": DIGEST}
    tested = record_verified(log, **named)
    tried = log.record("faults", model="gbm", validation=simulated(1, 3), **named)

    def borrow(lender, rows, **more):
        run = log.record("faults", model="gbm", test=simulated(rows), threshold_from=lender, **more)
        return run.model_version, run.artifact

    assert borrow(tested, 3) == ("1", tested.artifact)
    assert borrow(tested, 4, model_version="2") == ("2", None)
    assert borrow(tried, 5) == (None, None)


def test_diff_counts_the_rows_that_changed(log):
    first = record_verified(log, params={"depth": 3})
    second = record_verified(log, seed=1, params={"depth": 5})
    diff = log.diff(first, second)
    tests = [simulated(2, seed + 100 * sum(b"gbm")) for seed in (0, 1)]
    before, after = (
        t.score >= run.threshold for t, run in zip(tests, (first, second), strict=True)
    )
    positive = tests[0].label == 1
    assert diff.rows == {
        "newly_caught": (positive & after & ~before).sum(),
        "newly_missed": (positive & before & ~after).sum(),
        "new_false_alarms": (~positive & after & ~before).sum(),
        "cleared_false_alarms": (~positive & before & ~after).sum(),
    }
    assert diff.changed["params.depth"] == [3, 5] and "model" not in diff.changed
    assert diff.metrics["fbeta"] == [first.metrics["fbeta"], second.metrics["fbeta"]]
    log.plan("faults", min_recall=0.5, amend=WHY)
    later = log.diff(first, record_verified(log, test_rows=3))
    assert later.rows is None and later.changed["plan.min_recall"] == [None, 0.5]


def test_status_puts_first_what_needs_attention(log, cli):
    log.plan("a calm one", beta=2, rationale=REASON)
    log.promote(record_verified(log, data={"skill": 2}), reason=REASON)
    record_verified(log, "rf", data={"skill": 3})
    first, second = cli("status", "--json").json["experiments"]
    assert (first["experiment"], first["looks"], second["attention"]) == ("faults", 2, [])
    assert first["leader"] == log.compare("faults").models[0]["candidate"] == "rf"


def test_history_folds_a_sweep_and_leaves_the_json_whole(log, cli):
    runs = [record_counts(log, "gbm", 700 - at, 400, params={"n": at}) for at in range(30)]
    log.retract(runs[3], reason=REASON)
    with refused("not-promotable"):
        log.promote(runs[3], reason=REASON)
    shown = cli("history", "faults")
    assert "30 runs" in shown.prose and len(shown.out.splitlines()) < 20
    assert runs[3].id in shown.prose.partition("Refused")[2] and "retracted" in shown.prose
    assert [row["kind"] for row in log.history_rows()].count("run") == 30
    log.record("second", model="rf", beta=2, rationale=REASON, **COUNTS)
    assert {"faults", "second"} <= set(cli("list").out.split())


def test_a_threshold_travels_with_its_direction(log):
    validation, test, later = (simulated(at) for at in (1, 2, 3))
    usual = log.record("faults", model="p", validation=validation, test=test)
    distances = [each.assign(score=3 - each.score) for each in (validation, test, later)]
    options = {"validation": distances[0], "test": distances[1], "lower_is_positive": True}
    run = log.record("faults", model="d", **options)
    assert (run.threshold, run.confusion) == (3 - usual.threshold, usual.confusion)
    assert run.metrics == pytest.approx(usual.metrics)
    assert log.record("faults", model="d", threshold=run.threshold, **options).id == run.id
    lent = log.record("faults", model="d", test=distances[2], threshold_from=run)
    assert lent.lower_is_positive and lent.alerts == (distances[2].score <= run.threshold).sum()
    assert log.observe(run, batch=distances[2]).observed["recall"] == lent.metrics["recall"]
    assert log.diff(usual, run).rows["newly_missed"] == 0
    assert len({each["value"] for each in log.compare("faults", usual, run).models}) == 1
    with pytest.raises(evallog.InputError, match="higher scores are positive"):
        log.record("faults", model="p", test=later, threshold_from=usual, lower_is_positive=True)
    assert log.verify(recompute=True).ok
