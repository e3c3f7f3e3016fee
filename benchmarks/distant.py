"""Every command on a Postgres that is 20 ms away, and MLflow through the same proxy.

With --mlflow it needs the `peers` group.
"""

import argparse
import logging
import os
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import sqlalchemy

import evallog
from benchmarks.postgres import Postgres
from benchmarks.proxy import Proxy
from benchmarks.tables import print_table
from benchmarks.workloads import (
    duration,
    large_sweep,
    predictions,
    seconds,
    side_by_side,
    sweep,
    sweep_point,
)

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
ROWS = 2_000


@contextmanager
def statements():
    """Gives a list that grows with each statement sent. A batch of rows counts one for each."""
    sent = []

    def note(connection, cursor, text, parameters, context, many):
        sent.extend([text] * (len(parameters) if many else 1))

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", note)
    try:
        yield sent
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", note)


def commands(log, empty, folder, runs):
    """In an order that works once, on a log of `large_sweep`. `empty` is a log without entries."""
    first, second = (run["id"] for run in log.run_rows(split="test", sort="fbeta", limit=2))
    table, archive = folder / "past.csv", folder / "export.jsonl"
    counts = (sweep_point(number)[1].values() for number in range(runs))
    lines = (f"old-{at},{','.join(map(str, each))}" for at, each in enumerate(counts))
    table.write_text("\n".join(["model,tp,fp,fn,tn", *lines]))
    splits = {split: predictions(ROWS, split, runs) for split in ("validation", "test")}
    later = predictions(ROWS + 1, "test").slice(0, ROWS)
    later = later.set_column(0, "id", [range(ROWS)])
    blind = {"test": later.drop_columns("label"), "threshold_from": first, "test_set": "later"}
    return {
        "record, from files": lambda: log.record("speed", model="new", **splits),
        "list": lambda: log.run_rows("speed", sort="fbeta", limit=20),
        "show": lambda: log.show(first).to_dict(),
        "compare": lambda: log.compare("speed"),
        "diff": lambda: log.diff(first, second),
        "audit": log.audit,
        "promote": lambda: log.promote(first, reason="The best of the sweep."),
        "observe": lambda: log.observe(first, events=10_000, alerts=300, confirmed=150),
        "status": log.status,
        "history": lambda: log.history("speed"),
        "report": lambda: log.report("speed", folder / "report.html"),
        "submit": lambda: log.submit("speed", model="gbm", **blind),
        "reveal": lambda: log.reveal("speed", test_set="later", truth=later.drop_columns("score")),
        "verify": log.verify,
        "verify --recompute": lambda: log.verify(recompute=True),
        "export": lambda: log.export(archive),
        "import, of that export": lambda: empty.import_log(archive),
        "record, from counts": lambda: sweep(log, [runs]),
        "import, of a table": lambda: log.import_table("speed", table),
        "prune": lambda: log.prune("speed"),
    }


def ours(server, proxy, folder, runs):
    urls = [server.new_database() for _ in range(2)]
    with evallog.connect(urls[0]) as log, evallog.connect(urls[1]) as empty:
        large_sweep(log, runs, ROWS)
        empty.upgrade()
    with evallog.connect(proxy.url(urls[0])) as log, evallog.connect(proxy.url(urls[1])) as empty:
        empty.run_rows()
        for name, work in commands(log, empty, folder, runs).items():
            before = proxy.round_trips
            with statements() as sent:
                took = seconds(work)
            yield name, len(sent), proxy.round_trips - before, duration(took)


def beside_mlflow(server, proxy, folder, runs):
    import mlflow
    from mlflow.entities import Metric, Param

    def client(url):
        return mlflow.MlflowClient(url.replace("postgresql:", "postgresql+psycopg:"))

    def write(to, number):
        params, counts = sweep_point(number)
        run = to.create_run(experiment).info.run_id
        fbeta = 5 * counts["tp"] / (5 * counts["tp"] + 4 * counts["fn"] + counts["fp"])
        metrics = [Metric(key, value, 0, 0) for key, value in (counts | {"fbeta": fbeta}).items()]
        to.log_batch(run, metrics, [Param(key, str(value)) for key, value in params.items()])
        to.set_terminated(run)

    our_url, their_url = server.new_database(), server.new_database()
    near = client(their_url)
    experiment = near.create_experiment("speed", str(folder))
    with evallog.connect(our_url) as log:
        large_sweep(log, runs=0)
        sweep(log, range(runs))
    for number in range(runs):
        write(near, number)
    far, numbers = client(proxy.url(their_url)), count(runs)
    with evallog.connect(proxy.url(our_url)) as log:
        pairs = {
            "A run from counts with 8 params": (
                lambda: sweep(log, [next(numbers)]),
                lambda: write(far, next(numbers)),
            ),
            "The top 20, by a param": (
                lambda: log.run_rows("speed", where="params.depth=3", sort="fbeta", limit=20),
                lambda: far.search_runs(
                    [experiment], "params.depth = '3'", 1, 20, ["metrics.fbeta DESC"]
                ),
            ),
            "Every run": (lambda: log.run_rows("speed"), lambda: far.search_runs([experiment])),
        }
        for name, pair in pairs.items():
            mine, theirs = side_by_side(*pair)
            yield name, duration(mine), duration(theirs), f"{theirs / mine:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--mlflow", action="store_true")
    asked = parser.parse_args()
    logging.disable(logging.WARNING)
    with (
        tempfile.TemporaryDirectory() as name,
        Postgres(durable=True) as server,
        Proxy(server, 0.02) as proxy,
    ):
        os.chdir(name)
        place = server, proxy, Path(name), asked.runs
        print_table(["In process", "Statements", "Round trips", "Time"], ours(*place))
        if asked.mlflow:
            print_table(["Work", "evallog", "MLflow", "Times as fast"], beside_mlflow(*place))


if __name__ == "__main__":
    main()
