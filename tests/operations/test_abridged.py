"""`status` decodes only some runs of a sweep. Its answers must be those of the whole experiment."""

import random
from contextlib import suppress

import pytest
from helpers import REASON, WHY, record_verified, simulated

import evallog
from benchmarks.workloads import PLAN, sweep
from evallog.store.abridged import AbridgedExperiment

NAMES = ("first", "second")
AMENDMENTS = [
    {"beta": 1},
    {"beta": 2},
    {"min_recall": 0.9},
    {"min_precision": 0.7},
    {"metric": "expected_cost", "cost_fn": 10, "cost_fp": 1},
    {"metric": "savings", "cost_fn": 5, "cost_fp": 1},
    {"reviewer": "ana"},
    {"require_verified": True},
    {"max_test_looks": 20},
    {"unit": "incident"},
    {"multi_label": True},
]


def counts(rng):
    tp, fp = rng.choice([*range(40, 100), 99]), rng.randrange(0, 200, 20)
    return {"tp": tp, "fp": fp, "fn": 100 - tp, "tn": 5_000 - fp}


def random_sweep(log, rng, name):
    """Some candidates recur with other seeds, on other sets, or in the other experiment."""
    test_set, seeds = rng.choice(["march", "march", "april", None]), rng.choice([1, 1, 3])
    split = rng.choice(["test", "test", "test", "validation"])
    for _ in range(12 // seeds):
        params = {"depth": rng.randrange(60), "rate": rng.choice([0.1, 0.123456789, True, 1])}
        for seed in range(seeds):
            about = {"model": "gbm", "params": params, "seed": seed, "split": split}
            log.record(name, **about, test_set=test_set, threshold_source="fixed", **counts(rng))


def random_import(log, rng, name):
    dates = ["", "2020-01-01", "2021-06-01", "2019-03-01"]
    test_set = rng.choice(["march", "january"])
    rows = [
        [f"old-{rng.randrange(99)}", rng.choice(dates), test_set, *counts(rng).values()]
        for _ in range(8)
    ]
    lines = ["model,date,test_set,tp,fp,fn,tn", *(",".join(map(str, row)) for row in rows)]
    with open("past.csv", "w", encoding="utf-8") as file:
        file.write("\n".join(lines))
    log.import_table(name, "past.csv")


def random_step(log, rng):
    name = rng.choice([*NAMES, "first"])
    ids = [run["id"] for run in log.run_rows(name, sort="fbeta")] or ["0"]
    run = rng.choice([ids[0], rng.choice(ids)])
    corrected = simulated(2)[["id", "label"]].assign(
        label=lambda rows: rows.label.shift(1, fill_value=0)
    )
    impossible = {"precision": "0.5", "recall": "0.333", "support": 10, "prevalence": "0.1"}
    steps = [
        *[lambda: random_sweep(log, rng, name)] * 7,
        lambda: random_import(log, rng, name),
        lambda: record_verified(log, experiment=name, test_set=rng.choice(["march", "may"])),
        lambda: log.record(name, model="typed", threshold_source="fixed", **impossible),
        lambda: log.record(name, model="gbm", test_set="june", threshold_from=run, **counts(rng)),
        lambda: log.relabel(name, test_set="may", truth=corrected, reason=WHY),
        lambda: log.approve(run, reason=REASON),
        lambda: log.retract(run, reason=REASON),
        lambda: log.promote(run, reason=REASON),
        *[lambda: log.plan(name, amend=WHY, **rng.choice(AMENDMENTS))] * 2,
        lambda: log.waive(rng.choice([name, run]), "plan-after-test", reason=REASON),
        lambda: log.observe(run, events=5_000, alerts=900, confirmed=10),
    ]
    with suppress(evallog.Error):
        rng.choice(steps)()


def omissions_in_a_random_log(seed, monkeypatch, steps=14):
    """Fill a log at random, and check after each step that omitting runs changes nothing."""
    rng, omitted = random.Random(seed), 0
    with evallog.connect(":memory:") as log:
        for name in NAMES:
            log.plan(name, **PLAN)
        for _ in range(steps):
            monkeypatch.setenv("EVALLOG_USER", rng.choice(["ana", "bo"]))
            random_step(log, rng)
            as_of = rng.choice([None, *(run["recorded_at"] for run in log.run_rows()[::15])])
            for moment in {None, as_of}:
                abridged = log.status(as_of=moment).to_dict()
                with monkeypatch.context() as patch:
                    patch.setattr(AbridgedExperiment, "_routine_versions", lambda _: set())
                    assert repr(abridged) == repr(log.status(as_of=moment).to_dict())
            with log._database.read() as reader:
                omitted += len(AbridgedExperiment(reader, "first").omitted)
        for row in log.status().experiments:
            assert row["audit_ok"] == log.audit(row["experiment"]).ok
    return omitted


@pytest.mark.parametrize("seed", range(3))
def test_status_is_the_same_as_from_every_run(seed, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert omissions_in_a_random_log(seed, monkeypatch)


def test_a_sweep_is_summed_up_from_a_few_runs_under_the_name_that_compare_gives(log):
    log.plan("speed", **PLAN)
    sweep(log, range(60))
    with log._database.read() as reader:
        assert len(AbridgedExperiment(reader, "speed").runs) == 3
    (row,) = log.status("speed").experiments
    assert (row["runs"], row["looks"], row["leader"]) == (60, 60, log.compare("speed").leader)
