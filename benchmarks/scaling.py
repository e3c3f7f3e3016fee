"""Time, memory and space as rows and runs grow tenfold, on SQLite. Linux only, for the memory."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import evallog
from benchmarks.tables import print_table
from benchmarks.ui import fill_evallog
from benchmarks.workloads import (
    PLAN,
    PROGRAMS,
    duration,
    predictions,
    process,
    record_words,
    side_by_side,
    split_files,
    sweep,
)

REPEATS = 5
# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peak_megabytes(*words):
    command = [sys.executable, "-c", _MEASURE, *map(str, words)]
    return int(subprocess.run(command, check=True, capture_output=True).stdout) * 1024 / 1e6


def readers(log, folder):
    return {
        "compare": lambda: log.compare("speed"),
        "audit": log.audit,
        "verify": log.verify,
        "export": lambda: log.export(folder / "export.jsonl"),
        "report": lambda: log.report("speed", folder / "report.html"),
    }


def by_rows(log, rows):
    """Each call records one more run of this size."""
    splits = [
        {split: predictions(rows, split, model) for split in ("validation", "test")}
        for model in range(REPEATS)
    ]
    return lambda: log.record("speed", model=f"m{len(splits)}", **splits.pop())


def by_runs(log, runs):
    """Each call records an equal share of the runs, every one a candidate of its own."""
    numbers = iter(range(runs))
    return lambda: sweep(log, islice(numbers, runs // REPEATS))


def growth(unit, recorder, folder, size):
    with ExitStack() as stack:
        works = []
        for each in (size // 10, size):
            log = stack.enter_context(evallog.connect(folder / f"{unit}-{each}.db"))
            log.plan("speed", **PLAN)
            works.append({"record": recorder(log, each)} | readers(log, folder))

        def row(name):
            small, large = side_by_side(*(each[name] for each in works), repeats=REPEATS)
            return [f"`{name}`", duration(small), duration(large), f"{large / small:.1f}"]

        header = ["In process", f"{size // 10:,} {unit}", f"{size:,} {unit}", "Growth"]
        print_table(header, map(row, works[0]))


def status(folder, runs):
    path = folder / "status.db"
    fill_evallog(path, 50, runs // 50)
    with evallog.connect(path) as log:
        works = log.status, process(PROGRAMS / "evallog", "status", "--db", path)
        inner, whole = map(duration, side_by_side(*works, repeats=REPEATS))
    print(f"`status` of {runs:,} runs in 50 experiments takes {inner}; as a process, {whole}.\n")


def bytes_a_row(folder, rows):
    path = folder / f"rows-{rows}.db"
    before = path.stat().st_size
    with evallog.connect(path) as log:
        splits = {split: predictions(rows, split, 9) for split in ("validation", "test")}
        log.record("speed", model="another", **splits)
    return (path.stat().st_size - before) / (2 * rows)


def memory(folder, rows, runs):
    for name in (f"runs-{runs // 10}", f"runs-{runs}", f"rows-{rows // 10}", f"rows-{rows}"):
        unit, size = name.split("-")
        for words in (["verify"], ["export", folder / "export.jsonl"]):
            peak = peak_megabytes(PROGRAMS / "evallog", *words, "--db", folder / f"{name}.db")
            yield f"`{words[0]}` at {int(size):,} {unit}", f"{peak:,.0f} MB"
    peak = peak_megabytes(*record_words(split_files(folder, 10 * rows), folder / "largest.db"))
    yield f"`record` from two CSVs of {10 * rows:,} rows with ids", f"{peak:,.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    asked = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        os.chdir(folder := Path(name))
        growth("rows", by_rows, folder, asked.rows)
        growth("runs", by_runs, folder, asked.runs)
        status(folder, asked.runs)
        print_table(["Whole process", "Peak memory"], memory(folder, asked.rows, asked.runs))
        print(f"Another run adds {bytes_a_row(folder, asked.rows):.1f} bytes a row.")


if __name__ == "__main__":
    main()
