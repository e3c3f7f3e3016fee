"""What naming clusters costs: a million simulated rows a split, in 100,000 clusters."""

import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import evallog
from benchmarks.tables import print_table
from benchmarks.workloads import PLAN, duration, predictions, process, record_words, side_by_side

ROWS, CLUSTERS = 1_000_000, 100_000


def with_clusters(split, model=0):
    numbers = np.random.default_rng(split == "test").integers(CLUSTERS, size=ROWS)
    names = pa.array([f"{split}-{number}" for number in range(CLUSTERS)]).take(numbers)
    return predictions(ROWS, split, model).append_column("machine", names)


def timings(folder):
    files = [folder / f"{split}.csv" for split in ("validation", "test")]
    for path in files:
        pyarrow.csv.write_csv(with_clusters(path.stem), path)
    with evallog.connect(folder / "planned.db") as log:
        log.plan("speed", **PLAN)
    columns = {"plain": None, "clusters": "machine"}

    def record(name):
        more = ["--cluster-col", columns[name]] if columns[name] else []
        path = folder / f"{name}.db"
        return lambda: process(
            *record_words(files, shutil.copy(folder / "planned.db", path)), *more
        )()

    yield "`record` from two CSVs", *side_by_side(*map(record, columns), repeats=5)
    logs = [evallog.connect(folder / f"{name}.db") for name in columns]
    splits = {split: with_clusters(split, 1) for split in ("validation", "test")}
    for log, column in zip(logs, columns.values(), strict=True):
        log.record("speed", model="n", cluster_col=column, **splits)
    yield (
        "A paired `compare`",
        *side_by_side(*(lambda log=log: log.compare("speed") for log in logs)),
    )


def main():
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        rows = ([work, *map(duration, times)] for work, *times in timings(Path(folder)))
        print_table(["Work", "Without clusters", "With"], rows)


if __name__ == "__main__":
    main()
