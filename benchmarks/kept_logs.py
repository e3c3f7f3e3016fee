"""Simulated logs for the benchmarks of reading. Each is made once, and then kept in its folder."""

import shutil
from dataclasses import replace

import evallog
from benchmarks.workloads import PLAN, large_sweep, predictions, sweep, sweep_point
from evallog.evaluation.runs import identity_of, run_id_of
from evallog.store.database import Database


def kept(folder, fill, size):
    """Return the path of the log that `fill` makes at a size.

    If the other checkout has made that log, this one gets an upgraded copy, as a user would have.
    """
    path = folder / f"{fill.__name__}-{size}.db"
    others, unfinished = folder.with_name("other") / path.name, path.with_suffix(".part.db")
    if not path.exists():
        unfinished.unlink(missing_ok=True)
        if others.exists():
            with evallog.connect(shutil.copy(others, unfinished)) as log:
                log.upgrade()
        else:
            fill(unfinished, size)
        unfinished.rename(path)
    return path


def scored_sweep(path, runs):
    """Record a sweep on 10,000 rows in 8 groups, with five seeds a candidate and half on test."""
    with evallog.connect(path) as log:
        large_sweep(log, runs)


def counted_sweep(path, runs):
    """Record runs from counts, each a candidate of its own."""
    with evallog.connect(path) as log:
        log.plan("speed", **PLAN)
        sweep(log, range(runs))


def large_runs(path, rows):
    """Record two runs with so many rows in each split."""
    with evallog.connect(path) as log:
        log.plan("speed", **PLAN)
        for model in range(2):
            splits = {split: predictions(rows, split, model) for split in ("validation", "test")}
            log.record("speed", model=f"m{model}", **splits)


def overlapping_runs(path, rows):
    """Record two runs, of which the second was tested on nine tenths of the first one's rows."""
    with evallog.connect(path) as log:
        log.plan("speed", **PLAN)
        for model, tested in enumerate([rows, rows * 9 // 10]):
            validation, test = (predictions(rows, split, model) for split in ("validation", "test"))
            log.record("speed", model=f"m{model}", validation=validation, test=test[:tested])


def record_in(log, experiment, number):
    params, counts = sweep_point(number)
    name = f"sweep-{experiment}"
    return log.record(
        name, model="gbm", params=params, test_set=name, threshold_source="external", **counts
    )


def many_experiments(path, runs, experiments=100):
    """Record experiments that each have a test set, a champion, and runs from counts.

    Only the first experiment is recorded run by run, which would take ten minutes for 100,000. The
    others get the same entries under their own names, appended in one transaction each.
    """
    with evallog.connect(path) as log:
        for experiment in range(1, experiments + 1):
            log.plan(f"sweep-{experiment}", **PLAN)
            log.promote(record_in(log, experiment, 0), reason="The first of the sweep.")
        for number in range(1, runs // experiments):
            record_in(log, 1, number)
    database = Database(path)
    with database.read() as reader:
        _, *recorded = reader.runs_of_model("sweep-1", "gbm")
    for experiment in range(2, experiments + 1):
        with database.write() as writer, writer.batched():
            (first,) = writer.runs_of_model(f"sweep-{experiment}", "gbm")
            for run in recorded:
                copy = replace(run, experiment=first.experiment, test=first.test)
                identity = identity_of(copy, copy.plan_version)
                writer.append(replace(copy, identity=identity, id=run_id_of(identity)))
    database.close()
