"""evallog beside MLflow and rapidstats, on SQLite. Needs the `peers` dependency group."""

import argparse
import logging
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import evallog
from benchmarks.tables import print_table
from benchmarks.workloads import (
    PLAN,
    PROGRAMS,
    duration,
    predictions,
    process,
    record_words,
    seconds,
    side_by_side,
    split_files,
    sweep,
    sweep_point,
)

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
EVALLOG, MLFLOW = PROGRAMS / "evallog", PROGRAMS / "mlflow"


def mlflow_sweep(client, numbers):
    from mlflow.entities import Metric, Param

    for number in numbers:
        params, counts = sweep_point(number)
        tp, fp, fn = counts["tp"], counts["fp"], counts["fn"]
        metrics = counts | {"fbeta": 5 * tp / (5 * tp + 4 * fn + fp)}
        run = client.create_run("0").info.run_id
        client.log_batch(
            run,
            [Metric(name, value, 0, 0) for name, value in metrics.items()],
            [Param(name, str(value)) for name, value in params.items()],
        )
        client.set_terminated(run)


def among_many_runs(folder, runs):
    import mlflow

    uri = os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
    client, log = mlflow.MlflowClient(), evallog.connect(folder / "many.db")
    log.plan("speed", **PLAN)
    client.search_experiments()
    ours, theirs, anew = (iter(range(10 * runs)) for _ in range(3))

    def tenth(numbers):
        return [next(numbers) for _ in range(runs // 10)]

    first, peer = (
        time / (runs // 10)
        for time in side_by_side(
            lambda: sweep(log, tenth(ours)),
            lambda: mlflow_sweep(client, tenth(theirs)),
            repeats=10,
        )
    )
    yield "A run from counts with 8 params, in a loop", first, "MLflow's client", peer

    with closing(sqlite3.connect(uri.removeprefix("sqlite:///"))) as connection:
        connection.execute("ANALYZE")
    top = side_by_side(
        lambda: log.runs("speed", where="params.depth=3", sort="fbeta", limit=20),
        lambda: client.search_runs(
            ["0"], "params.depth = '3'", max_results=20, order_by=["metrics.fbeta DESC"]
        ),
        repeats=21,
    )
    yield f"The top 20 of {runs:,} runs, by a param", top[0], "`search_runs`, analyzed", top[1]
    frames = side_by_side(lambda: log.runs("speed"), lambda: mlflow.search_runs(["0"]), repeats=3)
    yield f"{runs:,} runs to a DataFrame", frames[0], "`mlflow.search_runs`", frames[1]

    for _ in range(80):
        sweep(log, tenth(ours))
    with log, evallog.connect(folder / "young.db") as young:
        young.plan("speed", **PLAN)
        last, early = side_by_side(
            lambda: sweep(log, tenth(ours)), lambda: sweep(young, tenth(anew)), repeats=10
        )
    name = f"A run from counts, up to run {10 * runs:,}"
    yield name, last / (runs // 10), f"itself, up to run {runs:,}", early / (runs // 10)

    listing, peer, bare = side_by_side(
        process(EVALLOG, "list", "--sort", "fbeta", "--limit", 20, "--db", folder / "many.db"),
        process(MLFLOW, "runs", "list", "--experiment-id", 0),
        process(sys.executable, "-c", "import typer, sqlalchemy"),
    )
    name = f"`list --sort fbeta --limit 20` of {10 * runs:,} runs"
    yield name, listing, f"`mlflow runs list` of {runs:,}", peer
    yield name, listing, "importing Typer and SQLAlchemy", bare


def on_many_rows(folder, rows):
    import mlflow
    import rapidstats

    files, uri = split_files(folder, rows), f"sqlite:///{folder}/script.db"
    mlflow.MlflowClient(uri).search_experiments()
    with evallog.connect(folder / "planned.db") as log:
        log.plan("speed", **PLAN)

    def record():
        # A repeat in the same log would skip the write.
        process(*record_words(files, shutil.copy(folder / "planned.db", folder / "rows.db")))()

    script = Path(__file__).with_name("peer_record.py")
    ours, theirs = side_by_side(record, process(sys.executable, script, *files, uri))
    yield f"`record` from two CSVs of {rows:,} rows", ours, "pandas, scikit-learn, MLflow", theirs

    log, test = evallog.connect(folder / "rows.db"), predictions(rows, "test", 1)
    other = log.record("speed", model="n", validation=predictions(rows, "validation", 1), test=test)
    (ours,) = side_by_side(lambda: log.compare("speed", draws=1000))
    label, flagged = test["label"].to_numpy() == 1, test["score"].to_numpy() >= other.threshold
    theirs = seconds(lambda: rapidstats.Bootstrap(1000, seed=0).confusion_matrix(label, flagged, 2))
    yield f"A paired `compare` of two runs of {rows:,} rows", ours, "rapidstats, one run", theirs


def start_up(folder, _):
    ours, theirs = side_by_side(process(EVALLOG, "--help"), process(MLFLOW, "--help"))
    yield "`evallog --help`", ours, "`mlflow --help`", theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    asked = parser.parse_args()
    logging.disable(logging.WARNING)
    parts = [(start_up, None), (on_many_rows, asked.rows), (among_many_runs, asked.runs)]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print_table(
            ["Work", "evallog", "Beside", "Its time", "Times as fast"],
            (
                [work, duration(ours), peer, duration(theirs), f"{theirs / ours:.3g}"]
                for part, size in parts
                for work, ours, peer, theirs in part(Path(folder), size)
            ),
        )


if __name__ == "__main__":
    main()
