"""Simulated files and runs for the speed benchmarks, and the clock."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

REASON = "A missed failure loses data; a false alarm costs ten minutes of review."
PROGRAMS = Path(sys.executable).parent
PLAN = {"beta": 2, "rationale": REASON}


def predictions(rows, split, model=0):
    """2% positives, with whole-number ids in no order."""
    rng = np.random.default_rng([rows, split == "test"])
    label = (rng.random(rows) < 0.02).astype(int)
    noise = 0.9 * rng.normal(size=rows)
    ids = 10**9 + 2 * rng.permutation(rows) + (split == "test")
    noise += np.random.default_rng([model, split == "test"]).normal(0, 0.436, rows)
    return pa.table({"id": ids, "label": label, "score": 1 / (1 + np.exp(2 - 3 * label - noise))})


def split_files(folder, rows):
    paths = [folder / f"{split}-{rows}.csv" for split in ("validation", "test")]
    for path in paths:
        pyarrow.csv.write_csv(predictions(rows, path.stem.split("-")[0]), path)
    return paths


def record_words(files, db):
    words = ["record", "speed", "--model", "m", "--beta", 2, "--rationale", REASON, "--db", db]
    return [PROGRAMS / "evallog", *words, "--validation", files[0], "--test", files[1]]


def sweep_point(number):
    """The eight params and four counts of one run in a sweep."""
    params = {"depth": number % 10, "rate": 0.01 * (number % 7 + 1), "trial": number}
    params |= {f"option_{at}": f"value-{(number + at) % 5}" for at in range(5)}
    tp, fp = 500 + number * 7919 % 400, 100 + number * 104_729 % 900
    return params, {"tp": tp, "fp": fp, "fn": 1000 - tp, "tn": 49_000 - fp}


def sweep(log, numbers):
    for number in numbers:
        params, counts = sweep_point(number)
        log.record("speed", model="gbm", params=params, threshold_source="external", **counts)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(*works, repeats=7):
    """Median seconds of each. They take turns, so that a slow spell of the machine hits all."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def process(*words):
    return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True)


def duration(value):
    return f"{value:.2f} s" if value >= 1 else f"{1000 * value:.3g} ms"


def large_sweep(log, runs=1_600, rows=10_000, seeds=5):
    """Half the runs choose a threshold on validation rows, and half test it. All have 8 groups."""
    log.plan("speed", min_recall=0.5, **PLAN)
    site = pa.array([f"site-{row % 8}" for row in range(rows)])
    for number in range(runs // 2):
        validation, test = (
            predictions(rows, split, number).append_column("site", site)
            for split in ("validation", "test")
        )
        params = sweep_point(number // seeds)[0]
        about = {"model": "gbm", "params": params, "seed": number % seeds, "group_col": "site"}
        chosen = log.record("speed", validation=validation, **about)
        log.record("speed", test=test, threshold_from=chosen.id, **about)
