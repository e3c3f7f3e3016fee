"""`compare`, `audit` and `report` after a large sweep, beside another checkout of evallog.

Each checkout records its own logs, and is timed in a process of its own, less the imports.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tables import print_table
from benchmarks.workloads import PLAN, duration, large_sweep, seconds, sweep

ROOT = Path(__file__).parents[1]
WORKS = [("rows", "compare"), ("rows", "audit"), ("rows", "report"), ("counts", "compare")]


def read_predictions(path):
    from evallog.store.database import Database
    from evallog.store.experiment import Experiment
    from evallog.store.prediction_files import Loader

    with Database(path).read() as reader:
        sets = [run.test for run in Experiment(reader, "speed").runs if run.test]
        load = Loader(reader).expect(sets)
        for each in sets:
            load(each)


def work_here(path, work):
    import evallog

    logging.disable(logging.WARNING)
    with evallog.connect(path) as log:
        if not path.exists() and path.stem.endswith("rows"):
            large_sweep(log)
        elif not path.exists():
            log.plan("speed", **PLAN)
            sweep(log, range(10_000))
        works = {
            "compare": lambda: log.compare("speed"),
            "audit": log.audit,
            "report": lambda: log.report("speed", path.with_suffix(".html")),
            "read": lambda: read_predictions(path),
        }
        # A small log loads the modules.
        with evallog.connect(":memory:") as small:
            large_sweep(small, runs=4, rows=1000, seeds=1)
            small.report("speed", path.with_suffix(".html"))
        print(seconds(works[work]))


def timed(checkout, path, work):
    command = [sys.executable, "-m", "benchmarks.sweeps", "--here", path, work]
    paths = {"PYTHONPATH": os.pathsep.join([str(checkout / "src"), str(ROOT)])}
    done = subprocess.run(
        command, env=os.environ | paths, cwd=path.parent, check=True, stdout=subprocess.PIPE
    )
    return float(done.stdout)


def rows(folder, other, repeats):
    for log, work in WORKS:
        sides = [(ROOT, folder / f"ours-{log}.db"), (other, folder / f"other-{log}.db")]
        rounds = [[timed(*side, work) for side in sides] for _ in range(repeats)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        yield f"`{work}`", log, duration(ours), duration(theirs), f"{theirs / ours:.1f}"
    reads = [timed(ROOT, folder / "ours-rows.db", "read") for _ in range(repeats)]
    yield "Reading runs and test predictions", "rows", duration(statistics.median(reads)), "", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", type=Path, default=ROOT, help="the other checkout")
    parser.add_argument("--folder", type=Path, help="keeps the logs for the next time")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.here:
        return work_here(Path(asked.here[0]), asked.here[1])
    with tempfile.TemporaryDirectory() as temporary:
        folder = (asked.folder or Path(temporary)).resolve()
        header = ["Work", "Runs from", "This checkout", "The other", "Times as fast"]
        return print_table(header, rows(folder, asked.other.resolve(), asked.repeats))


if __name__ == "__main__":
    main()
