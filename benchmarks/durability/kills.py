"""Writers that die at random moments, a few at a time on one log."""

import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy

import evallog
from benchmarks.durability.harness import (
    PLAN,
    Child,
    on_write_steps,
    record_counts,
    record_scores,
    require_success,
    reveal_scores,
    submit_scores,
    tell,
    verified_ids,
)

_AT_ONCE = 3
_LOOP = 10


@dataclass(frozen=True)
class Job:
    # work(log, writer's number) yields the ids of runs as evallog acknowledges them.
    work: Callable
    new_db: Callable
    # How many runs whole writes can leave, where the job must have the log to itself.
    possible: tuple[int, ...] = ()


def _loop(log, number):
    for seed in range(number * _LOOP, (number + 1) * _LOOP):
        yield record_counts(log, seed, **PLAN).id


def _small_records(site, rows):
    return Job(_loop, site.planned_db)


def _large_records(site, rows):
    return Job(lambda log, number: [record_scores(log, number, rows).id], site.planned_db)


def _imports(site, rows):
    earlier, file = site.folder / "earlier.jsonl", site.folder / "export.jsonl"
    with evallog.connect(site.planned_db()) as log:
        ids = [record_scores(log, 2, 500).id]
        log.export(earlier)
        ids += [record_counts(log, seed).id for seed in range(rows // 1000)]
        ids += [record_scores(log, seed, rows // 10).id for seed in range(2)]
        log.export(file)

    def work(log, number):
        log.import_log(file)
        return ids

    def empty_or_behind():
        db = site.new_db()
        if site.rng.random() < 0.5:
            with evallog.connect(db) as log:
                log.import_log(earlier)
        return db

    return Job(work, empty_or_behind, (0, 1, len(ids)))


def _migrations(site, rows):
    def work(log, number):
        if number % 2:
            log.upgrade()
        yield record_counts(log, number, **PLAN).id

    return Job(work, site.new_db)


def _reveals(site, rows):
    def submitted():
        db = site.planned_db()
        with evallog.connect(db) as log:
            for seed in range(3):
                submit_scores(log, seed, rows // 10)
        return db

    return Job(lambda log, number: reveal_scores(log, rows // 10), submitted, (0, 3))


JOBS = {
    "small records": _small_records,
    "large records": _large_records,
    "imports": _imports,
    "migrations": _migrations,
    "reveals": _reveals,
}


@dataclass(frozen=True)
class Fate:
    """When a writer dies: before a step, or some seconds after its start or its first write."""

    step: int | None = None
    after_start: float | None = None
    after_write: float | None = None


def _write(db, work, number, fate):
    def at_step(step):
        tell({"step": step, "at": time.monotonic()})
        if step == fate.step:
            os.kill(os.getpid(), signal.SIGKILL)
        if step == 0 and fate.after_write:
            signal.setitimer(signal.ITIMER_REAL, fate.after_write)

    on_write_steps(at_step)
    tell({"at": time.monotonic()})
    if fate.after_start:
        # Nothing handles SIGALRM, so the kernel ends the process wherever it is, as for SIGKILL.
        signal.setitimer(signal.ITIMER_REAL, fate.after_start)
    with evallog.connect(db) as log:
        for run_id in work(log, number):
            tell({"run": run_id, "at": time.monotonic()})
    tell({"at": time.monotonic()})


def _fates(site, job):
    """Endless random fates, spread over what one undisturbed writer took."""
    db = job.new_db()
    trial = Child(_write, db, job.work, 0, Fate()).wait()
    require_success([trial])
    site.discard(db)
    told = trial.told
    steps = [each for each in told if "step" in each]
    start, first_write, end = told[0]["at"], steps[0]["at"], told[-1]["at"]
    while True:
        yield Fate(step=site.rng.randrange(len(steps)))
        yield Fate(after_write=site.rng.uniform(1e-5, end - first_write))
        yield Fate(after_start=site.rng.uniform(1e-5, end - start))


def _surviving_ids(db):
    try:
        return verified_ids(db)
    except evallog.DatabaseError as error:
        if error.code != "database-missing":
            raise
    if "://" not in db and not os.path.exists(db):
        return []
    engine = sqlalchemy.create_engine(db if "://" in db else f"sqlite:///{db}")
    tables = sqlalchemy.inspect(engine).get_table_names()
    engine.dispose()
    # A server may finish a dead client's commit after the first look.
    return verified_ids(db) if tables else []


def _acknowledged(children):
    return {each["run"] for child in children for each in child.told if "run" in each}


def _round(site, job, fates):
    """The writers that were killed, and how many runs had been acknowledged."""
    db = job.new_db()
    earlier = set(_surviving_ids(db))
    writers = [(job.work, number, fate) for number, fate in enumerate(fates)]
    if not job.possible:
        # A bystander, whose runs the deaths around it must not harm.
        writers.append((_loop, _AT_ONCE, Fate()))
    children = [Child(_write, db, *writer) for writer in writers]
    children = [child.wait() for child in children]
    killed = [child for child in children if child.code in (-signal.SIGKILL, -signal.SIGALRM)]
    require_success(child for child in children if child not in killed)
    acknowledged, survivors = earlier | _acknowledged(children), _surviving_ids(db)
    assert acknowledged <= set(survivors), f"lost {acknowledged - set(survivors)} after {fates}"
    assert not job.possible or len(survivors) in job.possible, f"half a write after {fates}"
    # Repeating all the work must complete the log, and add nothing twice.
    with evallog.connect(db) as log:
        expected = {each for work, number, _ in writers for each in work(log, number)}
    assert verified_ids(db) == sorted(expected), f"a retry went wrong after {fates}"
    site.discard(db)
    return killed, len(acknowledged)


def kill_writers(site, job_name, kills, rows):
    job = JOBS[job_name](site, rows)
    fates, killed, acknowledged = _fates(site, job), [], 0
    while len(killed) < kills:
        batch = [next(fates) for _ in range(min(_AT_ONCE, kills - len(killed)))]
        site.rng.shuffle(batch)
        dead, runs = _round(site, job, batch)
        killed, acknowledged = killed + dead, acknowledged + runs
    writing = sum("step" in child.told[-1] for child in killed if child.told)
    return (
        f"{len(killed)} killed, {writing} of them in mid-write; all {acknowledged:,} acknowledged "
        "runs kept"
    )
