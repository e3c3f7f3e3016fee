"""Many writers at once, each holding a rule that depends on what is already recorded."""

import os
import time
from collections import Counter
from itertools import pairwise

import evallog
from benchmarks.durability.harness import (
    PLAN,
    REASON,
    Child,
    record_counts,
    record_scores,
    require_success,
    reveal_scores,
    scored,
    submit_scores,
    tell,
    together,
    verified_ids,
)


def _race(db, attempt, writers):
    """Each writer's result, or the code of its refusal."""

    def work(number):
        with evallog.connect(db) as log:
            try:
                tell(attempt(log, number))
            except evallog.Error as error:
                if isinstance(error, evallog.DatabaseError):
                    raise
                tell(error.code)

    children = together(work, writers)
    require_success(children)
    return [child.told[0] for child in children]


def _query(db, query):
    with evallog.connect(db) as log:
        return [tuple(row.values()) for row in log.sql_rows(query)[1]]


def _read_until(db, done):
    seen, finished = 0, False
    while not finished:
        finished = done.exists()
        with evallog.connect(db) as log:
            runs = log.run_rows()
            assert len(runs) >= seen, "a run that was listed has gone"
            seen = len(runs)
            assert not runs or log.verify().ok, "a reader saw half a write"
        tell(seen)
        time.sleep(0.02)


def first_use(site, writers):
    db, done = site.new_db(), site.folder / "done"
    readers = [Child(_read_until, db, done) for _ in range(2)]

    def attempt(log, seed):
        run = (
            record_counts(log, seed, **PLAN) if seed % 4 else record_scores(log, seed, 999, **PLAN)
        )
        return run.id

    try:
        for reader in readers:
            reader.await_speech()
        ids = _race(db, attempt, writers)
    finally:
        done.touch()
        require_success([reader.wait() for reader in readers])
        done.unlink()
    assert verified_ids(db) == sorted(ids) and len(set(ids)) == writers, ids
    assert _query(db, "SELECT count(*) FROM plans") == [(1,)]
    assert all(reader.told[-1] == writers for reader in readers)
    reads = sum(len(reader.told) for reader in readers)
    return f"{writers} runs and one plan from {writers} first writers; {reads} reads meanwhile"


def one_plan(site, writers):
    db = site.new_db()
    results = _race(
        db, lambda log, n: log.plan("faults", beta=n + 2, rationale=REASON).beta, writers
    )
    accepted = [each for each in results if each != "plan-conflict"]
    assert len(accepted) == 1 and _query(db, "SELECT beta FROM plans") == [(accepted[0],)], results
    assert _query(db, "SELECT count(*) FROM refusals") == [(writers - 1,)]
    assert verified_ids(db) == []
    return f"one of {writers} rival plans accepted"


def one_threshold(site, writers):
    db, test = site.planned_db(), scored(2, 0, 2000)

    def attempt(log, number):
        declared = {"threshold": round(0.6 + number / 1000, 3), "threshold_source": "external"}
        return log.record("faults", model=f"m{number}", test=test, **declared).id

    results = _race(db, attempt, writers)
    accepted = [each for each in results if each != "threshold-retried"]
    assert len(accepted) == 1 and verified_ids(db) == accepted, results
    return f"one of {writers} thresholds for the same test scores accepted"


def no_duplicate(site, writers):
    db = site.new_db()
    ids = _race(db, lambda log, _: record_scores(log, 0, 2000, **PLAN).id, writers)
    assert len(set(ids)) == 1 and verified_ids(db) == ids[:1], ids
    return f"one run from {writers} identical records"


def promotion_gate(site, writers):
    db = site.planned_db()
    with evallog.connect(db) as log:
        caught = [50_000 + 40_000 * number // writers for number in range(writers)]
        site.rng.shuffle(caught)
        ids = [
            log.record(
                "faults",
                model=f"m{tp}",
                tp=tp,
                fn=100_000 - tp,
                fp=40_000,
                tn=4_000_000,
                threshold_source="validation",
            ).id
            for tp in caught
        ]

    def attempt(log, number):
        return log.promote(ids[number], reason=REASON, require_better=True).run

    results = _race(db, attempt, writers)
    steps = _query(
        db,
        "SELECT run_id, previous_run_id, tp FROM promotions JOIN runs ON runs.id = run_id "
        "ORDER BY promotions.entry",
    )
    assert {step[0] for step in steps} == set(results) - {"not-promotable"}, results
    assert steps[0][1] is None and steps[-1][2] == max(caught), steps
    for old, new in pairwise(steps):
        assert new[1] == old[0] and new[2] > old[2], "a promotion was judged on a stale holder"
    assert verified_ids(db) == sorted(ids)
    return f"{len(steps)} of {writers} promotions passed, each better than the holder it replaced"


def promote_or_retract(site, writers):
    db = site.planned_db()
    with evallog.connect(db) as log:
        ids = [record_counts(log, seed).id for seed in range(writers // 2)]

    def attempt(log, number):
        if number % 2:
            log.retract(ids[number // 2], reason=REASON)
            return "retracted"
        log.promote(ids[number // 2], reason=REASON, alias=f"alias{number}")
        return "promoted"

    results = _race(db, attempt, 2 * len(ids))
    outcomes = Counter(zip(results[::2], results[1::2], strict=True))
    assert outcomes.keys() <= {("promoted", "holds-alias"), ("not-promotable", "retracted")}, (
        results
    )
    assert verified_ids(db) == sorted(ids)
    return f"each of {len(ids)} runs was promoted or retracted, never both"


def last_look(site, writers):
    db = site.planned_db()
    with evallog.connect(db) as log:
        log.plan("faults", max_test_looks=2, amend=REASON)
        submit_scores(log, writers, 2000)
    results = _race(db, lambda log, n: submit_scores(log, n, 2000, f"m{n}").id, writers)
    assert results.count("test-budget-spent") == writers - 1, results
    assert verified_ids(db) == [] and _query(db, "SELECT count(*) FROM submissions") == [(2,)]
    return f"one of {writers} rivals took the last look"


def submit_or_reveal(site, writers):
    db = site.planned_db()
    with evallog.connect(db) as log:
        submit_scores(log, writers, 2000)
    results = _race(
        db,
        lambda log, n: submit_scores(log, n, 2000).id if n % 4 else reveal_scores(log, 2000),
        writers,
    )
    ids = verified_ids(db)
    in_time = sum(each != "not-blind" for n, each in enumerate(results) if n % 4)
    assert all(sorted(each) == ids for each in results[::4]) and len(ids) == in_time + 1, results
    assert _query(db, "SELECT count(*) FROM submissions") == [(len(ids),)]
    return f"{in_time} submissions came before the one reveal and are runs; the rest were refused"


def inherited_log(site, writers):
    """A sweep forks its workers from an open log, and closes it while they are still at work."""
    db = site.planned_db()
    gate, opener = os.pipe()

    def work(number):
        os.close(opener)
        tell(record_counts(log, 2 * number).id)
        os.read(gate, 1)
        tell(record_counts(log, 2 * number + 1).id)

    with evallog.connect(db) as log:
        ids = [record_counts(log, -1).id]
        children = [Child(work, number) for number in range(writers)]
        try:
            for child in children:
                child.await_speech()
            ids.append(record_counts(log, -2).id)
            log.close()
        finally:
            os.close(opener)
            os.close(gate)
    require_success([child.wait() for child in children])
    ids += [each for child in children for each in child.told]
    assert verified_ids(db) == sorted(ids), "an acknowledged run is missing"
    return f"{len(ids)} runs from a parent and {writers} forked workers that share its Log"


RACES = [
    first_use,
    one_plan,
    one_threshold,
    no_duplicate,
    promotion_gate,
    promote_or_retract,
    last_look,
    submit_or_reveal,
    inherited_log,
]
