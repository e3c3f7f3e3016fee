"""The commands that write to a log, and wide runs, beside another checkout of evallog, on SQLite.

The rows named "beside" take another tool as the other, and need the `peers` dependency group.
"""

import io
import itertools
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import evallog
import evallog.cli.app
from benchmarks import beside
from benchmarks.beside import Work
from benchmarks.kept_logs import kept
from benchmarks.speed import mlflow_sweep
from benchmarks.workloads import PLAN, predictions, process, sweep

SPLITS = ("validation", "test")
LABELS = ("a", "b", "c", "d", "e")


def plain(rows, split):
    return predictions(rows, split)


def with_amounts(rows, split):
    amounts = np.random.default_rng(split == "test").lognormal(4, 1, rows).round(2)
    return predictions(rows, split).append_column("amount", pa.array(amounts))


def with_incidents(rows, split):
    """Simulate machines with 1,000 readings each, where a failure lasts for ten readings."""
    rng = np.random.default_rng([rows, split == "test"])
    label = np.repeat(rng.random(rows // 10) < 0.02, 10).astype(int)
    score = 1 / (1 + np.exp(2 - 3 * label - rng.normal(size=rows)))
    machine, minute = np.divmod(np.arange(rows), 1_000)
    time = np.datetime64("2025-01-01T00:00:00") + 60 * minute
    machine += rows * (split == "test")
    return pa.table({"machine": machine, "time": time, "label": label, "score": score})


def with_labels(rows, split):
    """Simulate rows with ids, and a label column and a score column for each of the `LABELS`."""
    rng = np.random.default_rng([rows, split == "test"])
    columns = {"id": predictions(rows, split)["id"]}
    for name in LABELS:
        label = (rng.random(rows) < 0.02).astype(int)
        score = 1 / (1 + np.exp(2 - 3 * label - rng.normal(size=rows)))
        columns |= {name: label, f"{name}_score": score}
    return pa.table(columns)


def many_classes(rows, classes, **columns):
    """Simulate predicted classes of which 70% are right, with columns of so many values each."""
    rng = np.random.default_rng(rows)
    label = rng.integers(classes, size=rows)
    predicted = np.where(rng.random(rows) < 0.7, label, rng.integers(classes, size=rows))
    further = {name: rng.integers(values, size=rows) for name, values in columns.items()}
    return pa.table({"id": 7 * np.arange(rows), "label": label, "prediction": predicted} | further)


def classes_in_groups(rows, split):
    return many_classes(rows, 300, site=rows // 120)


def csv_file(folder, table, rows, split):
    """Return the path of a simulated CSV file, which both checkouts share."""
    path = folder.parent / f"{table.__name__}-{split}-{rows}.csv"
    if not path.exists():
        pyarrow.csv.write_csv(table(rows, split), path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def planned(folder, name="planned", **terms):
    """Return the path of a new log that holds only a plan."""
    path = folder / f"{name}.db"
    path.unlink(missing_ok=True)
    with evallog.connect(path) as log:
        log.plan("speed", **PLAN, **terms)
    return path


def on_copies(path, action):
    """Return work that calls `action` with a fresh copy of a log, since a repeat writes nothing."""

    def work():
        with evallog.connect(shutil.copy(path, path.with_suffix(".copy.db"))) as log:
            action(log)

    return work


def command(*words):
    """Run a command in this process."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        assert evallog.cli.app.run(list(map(str, words))) == 0


def record_of(table, terms=None, **options):
    """Return the preparation of a `record` from two CSV files."""

    def prepare(folder, rows):
        files = {split: csv_file(folder, table, rows, split) for split in SPLITS}
        path = planned(folder, f"planned-{rows}", **(terms or {}))
        return on_copies(path, lambda log: log.record("speed", model="m", **files, **options))

    return prepare


def loop_of_counts(folder, runs):
    log, numbers = evallog.connect(planned(folder, f"loop-{runs}")), itertools.count()
    return lambda: sweep(log, itertools.islice(numbers, runs))


def read_and_sort(folder, rows):
    """Return the least that any `record` must do: read both files, and sort their scores."""
    files = [csv_file(folder, plain, rows, split) for split in SPLITS]
    return lambda: [np.argsort(pyarrow.csv.read_csv(path)["score"].to_numpy()) for path in files]


def record_as_process(folder, rows):
    validation, test = (csv_file(folder, plain, rows, split) for split in SPLITS)
    words = [*RECORD, "--validation", validation, "--test", test]
    return process_on_copies(planned(folder, f"process-{rows}"), words)


def process_on_copies(path, words):
    """Return work that runs a command as a whole process, on a fresh copy of a log."""
    db = path.with_suffix(".copy.db")
    work = process("env", f"EVALLOG_DB={db}", sys.executable, "-m", "evallog", *words)

    def on_a_copy():
        shutil.copy(path, db)
        work()

    return on_a_copy


def mlflow_store(folder):
    """Return the address of an MLflow store, and a client that has made its tables."""
    import mlflow

    uri = f"sqlite:///{folder}/mlflow.db"
    client = mlflow.MlflowClient(uri)
    client.search_experiments()
    return uri, client


def peer_script(folder, rows):
    files, (uri, _) = [csv_file(folder, plain, rows, s) for s in SPLITS], mlflow_store(folder)
    return process(sys.executable, Path(__file__).with_name("peer_record.py"), *files, uri)


def mlflow_loop(folder, runs):
    (_, client), numbers = mlflow_store(folder), itertools.count()
    return lambda: mlflow_sweep(client, itertools.islice(numbers, runs))


def record_as_json(folder, rows):
    test, path = csv_file(folder, classes_in_groups, rows, "test"), planned(folder, f"json-{rows}")
    words = ["record", "speed", "--model", "m", "--test", test, "--group-col", "site", "--json"]
    words += ["--threshold-source", "fixed"]
    return lambda: command(*words, "--db", shutil.copy(path, path.with_suffix(".copy.db")))


def groups_with_clusters(path, rows):
    """Record one run on rows in clusters of 10 and groups of 200, with 2% positives."""
    cluster = np.arange(rows) // 10
    columns = {"machine": pa.array(cluster), "site": pa.array(cluster // 20)}
    test = pa.table(predictions(rows, "test").to_pydict() | columns)
    with evallog.connect(path) as log:
        source = {"threshold": 0.5, "threshold_source": "fixed"}
        columns = {"cluster_col": "machine", "group_col": "site"}
        log.record("speed", model="m", test=test, **columns, **source, **PLAN)


def classes_with_clusters(path, rows):
    """Record one run with a class for every 60 rows and a cluster for every 15."""
    test = many_classes(rows, rows // 60, machine=rows // 15)
    with evallog.connect(path) as log:
        options = {"cluster_col": "machine", "threshold_source": "fixed"}
        log.record("speed", model="m", test=test, **options, **PLAN)


def only_run(path):
    with evallog.connect(path) as log:
        return log.runs("speed")["id"].iloc[0]


def show_of(fill):
    def prepare(folder, rows):
        path = kept(folder, fill, rows)
        run = only_run(path)
        return lambda: command("show", run, "--db", path)

    return prepare


def one_run(path, rows):
    with evallog.connect(path) as log:
        splits = {split: predictions(rows, split) for split in SPLITS}
        log.record("speed", model="m", test_set="march", **splits, **PLAN)


def relabel(folder, rows):
    def corrections(rows, split):
        first = predictions(rows, split).slice(0, rows // 1_000)
        return pa.table({"id": first["id"], "label": 1 - first["label"].to_numpy()})

    asked = {"truth": csv_file(folder, corrections, rows, "test"), "reason": "A second review."}
    path = kept(folder, one_run, rows)
    return on_copies(path, lambda log: log.relabel("speed", test_set="march", **asked))


def retune(folder, rows):
    path = shutil.copy(kept(folder, one_run, rows), folder / f"amended-{rows}.db")
    with evallog.connect(path) as log:
        log.plan("speed", beta=1, amend="Reviews now take longer, so false alarms cost more.")
    run = only_run(path)
    return on_copies(path, lambda log: log.retune(run, reason="The plan was amended."))


def copy(folder, rows):
    source = kept(folder, one_run, rows)
    return on_copies(planned(folder, f"copy-{rows}"), lambda log: log.copy("speed", source=source))


def two_submissions(path, rows):
    with evallog.connect(path) as log:
        for model in range(2):
            test = predictions(rows, "test", model).drop_columns("label")
            splits = {"validation": predictions(rows // 10, "validation", model), "test": test}
            log.submit("speed", model=f"m{model}", test_set="pool", **splits, **PLAN)


def sample(folder, rows):
    def cases(rows, split):
        return with_amounts(rows, split).select(["id", "amount"])

    data, output = csv_file(folder, cases, rows, "test"), folder / f"drawn-{rows}.csv"

    def draw(log):
        output.unlink(missing_ok=True)
        log.sample("speed", test_set="pool", data=data, labels=2_000, output=output)

    return on_copies(kept(folder, two_submissions, rows), draw)


def errors(folder, rows):
    path, data = kept(folder, one_run, rows), csv_file(folder, with_amounts, rows, "validation")
    log, run = evallog.connect(path), only_run(path)
    return lambda: log.errors(run, data=data)


def size(folder, rows):
    log = evallog.connect(kept(folder, one_run, rows))
    return lambda: log.size("speed", width=0.05)


def start_of(*words):
    """Return the preparation of a whole process, which does little but start."""

    def prepare(folder, rows):
        path = kept(folder, one_run, rows)
        given = [csv_file(folder, plain, rows, word) if word in SPLITS else word for word in words]
        return process_on_copies(path, given)

    return prepare


MILLION, RECORD = "1,000,000 rows", ["record", "speed", "--model", "n"]
COUNTS = ["--tp", 80, "--fp", 40, "--fn", 20, "--tn", 4_860, "--threshold-source", "external"]
COSTS, SERIES = {"cost_fn_col": "amount", "cost_fp": 5}, {"cluster_col": "machine"}
WORKS = [
    Work(f"`record`, two CSVs of {MILLION} with ids", record_of(plain), 10**6),
    Work("`record`, a loop of 100 runs from counts", loop_of_counts, 100, grows=False),
    Work("`record --json`, 300 classes in 500 groups, 60,000 rows", record_as_json, 60_000),
    Work("`show`, 1,000 groups with 20,000 clusters", show_of(groups_with_clusters), 200_000),
    Work("`show`, 1,000 classes with 4,000 clusters", show_of(classes_with_clusters), 60_000),
]
WORKS += [
    Work(name, ours, size, grows=False, peer=peer, in_process=ours is not record_as_process)
    for name, ours, size, peer in [
        (
            f"`record` of {MILLION}, beside reading and sorting",
            record_of(plain),
            10**6,
            read_and_sort,
        ),
        (
            f"`record` of {MILLION} as a process, beside a script",
            record_as_process,
            10**6,
            peer_script,
        ),
        ("A loop of 100 runs from counts, beside MLflow", loop_of_counts, 100, mlflow_loop),
    ]
]
WORKS += [
    Work(f"{name}, {MILLION}", prepare, 10**6, in_other=False)
    for name, prepare in {
        "`record` with costs by row": record_of(with_amounts, COSTS),
        "`record` by incidents": record_of(
            with_incidents, {"unit": "incident"}, time_col="time", **SERIES
        ),
        f"`record` with {len(LABELS)} labels a row": record_of(
            with_labels, {"multi_label": True}, label_score={at: f"{at}_score" for at in LABELS}
        ),
        "`relabel` of a row in 1,000": relabel,
        "`retune`": retune,
        "`copy` of one run": copy,
        "`sample` for two submissions": sample,
        "`errors` with `--data`": errors,
        "`size`": size,
    }.items()
]
WORKS += [
    Work(f"{name}, as a whole process", start_of(*words), 1_000, grows=False, in_process=False)
    for name, words in {
        "`--help`": ["--help"],
        "`list` of one run": ["list"],
        "`record` from counts": [*RECORD, *COUNTS],
        "`record` of 1,000 rows": [*RECORD, "--validation", "validation", "--test", "test"],
    }.items()
]

if __name__ == "__main__":
    beside.run("benchmarks.recording", WORKS, __doc__)
