import os

import pytest
from helpers import REASON, record_verified, simulated
from logs import SMALL, tamper

import evallog


def kept(log):
    return len(log.sql("SELECT DISTINCT digest FROM predictions"))


def record(log, model="gbm", **more):
    return record_verified(log, model, data=SMALL, **more)


def test_runs_stay_and_the_log_stays_whole(any_log):
    runs = [record(any_log), record(any_log, "rf")]
    head = any_log.verify().head
    size = any_log.sql("SELECT sum(length(data)) AS size FROM predictions")["size"][0]
    result = any_log.prune("faults")
    assert (result.runs, result.bytes, kept(any_log)) == ([run.id for run in runs], size, 0)
    assert any_log.verify(head=head, recompute=True).ok
    assert any_log.show(runs[0].id).metrics == runs[0].metrics
    assert not any_log.compare("faults", draws=100).paired
    entries = any_log.verify().entries
    assert any_log.prune("faults").runs == []
    assert record(any_log).id == runs[0].id
    assert any_log.verify().entries == entries == 4


def test_split_and_date_narrow_it(any_log):
    daily = any_log.record("faults", model="daily", validation=simulated(9, **SMALL))
    first, second = record(any_log), record(any_log, "rf")
    assert any_log.prune("faults", before="2000-01-01").runs == []
    assert any_log.prune("faults", split="test", before=second.recorded_at).runs == [first.id]
    assert any_log.prune("faults", split="validation").runs == [daily.id]
    # The labels that the first shared with the second are still there.
    assert kept(any_log) == 4
    assert "Recomputed 1 run from kept" in any_log.verify(recompute=True).notes[0]


def test_a_file_that_another_experiment_uses_stays(any_log):
    any_log.plan("other", beta=2, rationale=REASON)
    record(any_log), record(any_log, experiment="other")
    assert (any_log.prune("faults").digests, kept(any_log)) == ([], 4)
    assert (len(any_log.prune("other").digests), kept(any_log)) == (4, 0)
    assert any_log.verify().ok


def test_an_alias_keeps_its_run_and_the_other_seeds(any_log):
    seeds = [record(any_log, seed=seed) for seed in (0, 1)]
    other = record(any_log, "rf")
    any_log.promote(seeds[0], reason=REASON)
    result = any_log.prune("faults")
    assert (result.runs, result.kept_for_aliases, kept(any_log)) == ([other.id], 2, 6)
    any_log.demote("faults@champion", reason=REASON)
    assert any_log.prune("faults").runs == [run.id for run in seeds]


def test_an_alias_keeps_files_that_outlived_a_prune_of_its_run(log):
    log.plan("other", beta=2, rationale=REASON)
    run, _ = record(log), record(log, experiment="other")
    log.prune("faults")
    log.promote(run, reason=REASON)
    assert (log.prune("other").digests, kept(log)) == ([], 4)
    log.demote("faults@champion", reason=REASON)
    assert (len(log.prune("faults").digests), kept(log)) == (4, 0)
    assert log.verify().ok


def test_a_later_run_on_the_same_rows_brings_them_back(any_log):
    record(any_log)
    any_log.prune("faults")
    record(any_log, "rf")
    assert kept(any_log) == 4 and any_log.verify(recompute=True).ok


def test_lost_predictions_can_be_given_up_but_stray_ones_stay_visible(any_log, db):
    record(any_log)
    tamper(db, "DELETE FROM predictions", "INSERT INTO predictions VALUES ('stray', 0, 'x')")
    assert len(any_log.prune("faults").digests) == 4
    assert [problem["change"] for problem in any_log.verify().problems] == ["added"]


def test_a_sqlite_file_shrinks(log, cli):
    record_verified(log, data={"rows": 30_000})
    log.close()
    before = os.path.getsize("evallog.db")
    freed = cli("prune", "faults", "--json").json["bytes"]
    assert before - os.path.getsize("evallog.db") > 0.9 * freed > 500_000


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"experiment": "fault"}, "'faults'"),
        ({"split": "train"}, "split"),
        ({"before": "May"}, "May"),
    ],
)
def test_bad_input_prunes_nothing(log, options, named):
    record(log)
    with pytest.raises(evallog.InputError, match=named):
        log.prune(**{"experiment": "faults"} | options)
    assert kept(log) == 4
