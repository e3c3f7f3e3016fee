"""100 million simulated rows in DuckDB: what `record` takes, and what rounding changes."""

import logging
import resource
import sys
import tempfile
import time
from pathlib import Path

import duckdb

import evallog
from benchmarks.tables import print_table
from benchmarks.workloads import PLAN, duration

ENGINE_MEMORY = "500MB"
# 2% positives, with whole-number ids in no order, and logistic noise on the logit.
SIMULATED = """
    select hash(i) as id, (hash(i, 1) % 50 = 0)::int as label,
        1 / (1 + exp(5 - 5 * label) * (2::double ** 53 / ((hash(-i - 1) >> 11) + 0.5) - 1)) as score
    from range({start}, {end}) as numbers(i)
"""
COUNTS = """
    select count_if(label = 1 and score >= {0!r}), count_if(label = 0 and score >= {0!r}),
        count_if(label = 1) from test
"""


def main(rows):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, evallog.connect(Path(folder) / "log.db") as log:
        engine = duckdb.connect(config={"memory_limit": ENGINE_MEMORY, "temp_directory": folder})
        engine.execute("set enable_progress_bar = false")
        splits = {}
        for at, name in enumerate(("validation", "test")):
            query = SIMULATED.format(start=at * rows // 2, end=(at + 1) * rows // 2)
            engine.sql(query).write_parquet(path := f"{folder}/{name}.parquet")
            splits[name] = engine.read_parquet(path)
        log.plan("speed", **PLAN)
        start, cpu = time.perf_counter(), time.process_time()
        run = log.record("speed", model="m", **splits)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        tp, fp, support = splits["test"].query("test", COUNTS.format(run.threshold)).fetchall()[0]
        ours = run.confusion
        print_table(
            [f"{rows:,} rows", "evallog", "Unrounded, by SQL"],
            [
                ["Time (CPU time)", f"{duration(seconds)} ({duration(cpu)})", ""],
                [f"Peak memory, with DuckDB's {ENGINE_MEMORY}", f"{peak / 1e6:.0f} MB", ""],
                ["True positives", f"{ours['tp']:,}", f"{tp:,}"],
                ["False positives", f"{ours['fp']:,}", f"{fp:,}"],
                ["F2", f"{run.metrics['fbeta']:.6f}", f"{5 * tp / (4 * support + tp + fp):.6f}"],
            ],
        )
        print(*run.notes, *(each["message"] for each in run.findings), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000_000)
