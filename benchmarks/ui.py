"""`evallog ui` beside `mlflow ui`, both on SQLite and 127.0.0.1. Needs the `peers` group."""

import argparse
import json
import logging
import os
import signal
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import evallog
from benchmarks.tables import print_table
from benchmarks.workloads import PLAN, PROGRAMS, duration, seconds, side_by_side, sweep_point

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PAGE = 50


def record(log, experiment, number):
    params, counts = sweep_point(number)
    name = f"sweep-{experiment}"
    return log.record(
        name, model="gbm", params=params, test_set=name, threshold_source="external", **counts
    )


def fill_evallog(path, experiments, each):
    """Every experiment has its own test set and a champion, and every run is a candidate."""
    with evallog.connect(path) as log:
        for experiment in range(1, experiments + 1):
            log.plan(f"sweep-{experiment}", **PLAN)
            log.promote(record(log, experiment, 0), reason="The first of the sweep.")
            for number in range(1, each):
                record(log, experiment, number)


def fill_mlflow(path, experiments, each):
    """The same runs, straight into MLflow's tables: its client would take most of an hour."""
    with closing(sqlite3.connect(path)) as connection, connection:

        def insert(table, **row):
            marks = ", ".join("?" * len(row))
            query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})"
            connection.execute(query, list(row.values()))

        for at in range(experiments * each):
            params, counts = sweep_point(at % each)
            tp, fp, fn = counts["tp"], counts["fp"], counts["fn"]
            run = {"run_uuid": f"{at:032x}"}
            state = {"status": "FINISHED", "lifecycle_stage": "active", "source_type": "LOCAL"}
            about = {"name": "gbm", "user_id": "", "artifact_uri": "", "start_time": at + 1}
            insert("runs", **run, **state, **about, experiment_id=at // each + 1)
            for key, value in params.items():
                insert("params", **run, key=key, value=str(value))
            for key, value in (counts | {"fbeta": 5 * tp / (5 * tp + 4 * fn + fp)}).items():
                for table in ("metrics", "latest_metrics"):
                    insert(table, **run, key=key, value=value, timestamp=0, step=0, is_nan=0)
        connection.execute("ANALYZE")


@contextmanager
def serving(*words, ready):
    """Gives a function that makes requests, and the seconds until the first answer."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def request(path, body=None):
        data, kind = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        asked = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, kind)
        return lambda: DIRECT.open(asked, timeout=1800).read()

    def wait():
        for _ in range(3000):
            with suppress(OSError):
                return request(ready)()
            time.sleep(0.05)
        sys.exit(f"{words[0]} did not start.")

    command = list(map(str, [*words, "--host", "127.0.0.1", "--port", port]))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet) as server:
        try:
            yield request, seconds(wait)
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def measure(folder, mlflow, experiments, each):
    ours_db, their_db = folder / "evallog.db", folder / "mlflow.db"
    new = not their_db.exists()
    if not ours_db.exists():
        fill_evallog(ours_db, experiments, each)
    our_words = sys.executable, "-m", "evallog", "ui", "--no-browser", "--db", ours_db
    their_words = mlflow, "ui", "--workers", 1, "--backend-store-uri", f"sqlite:///{their_db}"
    api = "/ajax-api/2.0/mlflow"
    if new:
        with serving(*their_words, ready="/health") as (theirs, _):
            for experiment in range(1, experiments + 1):
                theirs(f"{api}/experiments/create", {"name": f"sweep-{experiment}"})()
        fill_mlflow(their_db, experiments, each)
    with (
        serving(*our_words, ready="/static/style.css") as (ours, our_start),
        serving(*their_words, ready="/health") as (theirs, their_start),
        evallog.connect(ours_db) as log,
    ):

        def search(ids, **more):
            asked = {"experiment_ids": list(map(str, ids)), "max_results": PAGE, **more}
            request = theirs(f"{api}/runs/search", asked)
            assert len(json.loads(request())["runs"]) == PAGE
            return request

        def after_a_run(request, experiment):
            times = []
            for _ in range(7):
                record(log, experiment, next(numbers))
                times.append(seconds(request))
            return statistics.median(times)

        numbers, every = count(time.time_ns() // 10**6), range(1, experiments + 1)
        home, report = ours("/"), ours("/experiments/sweep-1")
        best = {"filter": "params.depth = '3'", "order_by": ["metrics.fbeta DESC"]}
        yield "From the command to the first answer", our_start, their_start
        yield "Home, first view", seconds(home), None
        yield "An experiment, first view", seconds(report), None
        pairs = {
            "Home": [home, theirs(f"{api}/experiments/search", {"max_results": 1000})],
            "An experiment, again": [report],
            "The newest runs of one experiment": [ours("/runs?experiment=sweep-1"), search([1])],
            "The newest runs of all": [ours("/runs"), search(every)],
            "The best runs of all, by a param": [
                ours("/runs?where=params.depth%3D3&sort=fbeta"),
                search(every, **best),
            ],
            "All runs by recall, which has no index": [ours("/runs?sort=recall")],
            "One run": [
                ours("/runs/sweep-1@champion"),
                theirs(f"{api}/runs/get?run_id={0:032x}"),
            ],
        }
        for name, requests in pairs.items():
            yield name, *[*side_by_side(*requests, repeats=11), None][:2]
        yield "Home, after each new run", after_a_run(home, experiments), None
        if experiments > 1:
            yield "An experiment, after each new run in another", after_a_run(report, 2), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--experiments", type=int, default=100)
    parser.add_argument("--mlflow", default=PROGRAMS / "mlflow", help="its program")
    parser.add_argument("--folder", type=Path, help="keeps both databases for the next time")
    asked = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (asked.folder or Path(temporary)).resolve()
        os.chdir(folder)
        rows = measure(folder, asked.mlflow, asked.experiments, asked.runs // asked.experiments)
        print_table(
            ["Request", "`evallog ui`", "`mlflow ui`"],
            ([name, duration(ours), duration(peer) if peer else ""] for name, ours, peer in rows),
        )


if __name__ == "__main__":
    main()
