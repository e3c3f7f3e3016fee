import json
import os
import shutil
import subprocess
import sys
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import execute, unavailable

import evallog

MARCH = 1_740_907_800_000
# What mlflow.models.evaluate logged for a logistic regression; scikit-learn gives an F2 of 30/53.
EVALUATED = {
    "true_negatives": 908,
    "false_positives": 13,
    "false_negatives": 37,
    "true_positives": 42,
    "example_count": 1000,
    "accuracy_score": 0.95,
    "recall_score": 0.5316455696202531,
    "precision_score": 0.7636363636363637,
    "f1_score": 0.6268656716417911,
    "roc_auc": 0.9160653664838714,
    "precision_recall_auc": 0.673992378810263,
}
CELLS = {"tp": 73, "fp": 41, "fn": 27, "tn": 4859}


class Store:
    """A real store, written by MLflow's own client."""

    def __init__(self, uri):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
            patch.setenv("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
            try:
                from mlflow import MlflowClient
            except ImportError:
                unavailable("MLflow's client is not installed")
            self.uri, self.client, self.runs = uri, MlflowClient(uri), 0

    def experiment(self, name):
        self.current = self.client.create_experiment(name)
        return self

    def run(self, name, metrics=(), params=(), tags=(), status="FINISHED"):
        from mlflow.entities import Metric, Param

        started, self.runs = MARCH + self.runs, self.runs + 1
        run = self.client.create_run(self.current, started, dict(tags), name).info.run_id
        logged = [Metric(key, value, started, 0) for key, value in dict(metrics).items()]
        self.client.log_batch(run, logged, [Param(k, str(v)) for k, v in dict(params).items()])
        self.client.set_terminated(run, status)
        return run


@pytest.fixture(scope="module", autouse=True)
def no_telemetry_from_the_tests():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        yield


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db").experiment("faults")
    tags = {"mlflow.user": "ops", "mlflow.source.git.commit": "c0ffee", "team": "vision"}
    tags |= {"mlflow.source.git.repoURL": "https://ci:t0ken@git.invalid/repo"}
    tags |= {"estimator_name": "logit", "mlflow.note.content": "baseline"}
    params = {"C": 0.5, "random_state": 7, "seed": 7, "class_weight": None, "precision": 16}
    store.run("evaluated", EVALUATED, params, tags)
    child = {"mlflow.parentRunId": store.run("sweep"), "threshold_source": "validation"}
    rates = {"test_precision": 0.64, "test_recall": 0.73, "val_precision": 0.9, "val_recall": 0.9}
    store.run("child", rates, {"support": 100, "prevalence": 0.02, "threshold": 0.41}, child)
    store.run("peeked", CELLS, {"threshold_source": "test"})
    store.run("f1", CELLS, {"beta": 1})
    store.client.delete_run(store.run("deleted", CELLS))
    store.run("crashed", {"tp": 3, "recall": float("nan")}, status="FAILED")
    store.run("left open", CELLS, status="RUNNING")
    training = {"loss": 0.1, "val_loss": 0.2} | dict.fromkeys(CELLS, 1000)
    store.run("keras", training | {f"val_{name}": count for name, count in CELLS.items()})
    store.experiment("odd names").run("a", {"hits": 73, "fp": 41, "fn": 27, "tn": 4859})
    store.experiment("no numbers").run("b", {"rmse": 2})
    store.experiment("malformed").run("sound", CELLS)
    store.run("negative", CELLS | {"fp": -1})
    return store


def by_name(result):
    return {row["place"].partition("(")[2][:-1]: row for row in result["rows"]}


def test_what_a_store_holds(store, any_log, db, cli):
    rows = by_name(cli("import-mlflow", "faults", store.uri, "--db", db, "--json", expect=3).json)
    assert {name: row["code"] or row["outcome"] for name, row in rows.items()} == {
        "evaluated": "added",
        "sweep": "skipped",
        "child": "added",
        "peeked": "tuned-on-test",
        "f1": "plan-conflict",
        "deleted": "skipped",
        "crashed": "skipped",
        "left open": "added",
        "keras": "added",
    }
    run = any_log.show(rows["evaluated"]["run"])
    assert run.metrics["fbeta"] == pytest.approx(30 / 53)
    assert run.metrics["average_precision"] == EVALUATED["precision_recall_auc"]
    assert (run.model, run.seed, run.threshold_source, run.notes) == ("logit", 7, "unknown", [])
    assert run.params == {"C": 0.5, "class_weight": None, "precision": 16}
    assert (run.tags, run.note) == ({"run_name": "evaluated", "team": "vision"}, "baseline")
    assert (run.origin["at"], run.origin["by"]) == ("2025-03-02T09:30:00.000000Z", "ops")
    assert run.git["commit"] == "c0ffee"
    child = any_log.show(rows["child"]["run"])
    assert (child.metrics["recall"], child.threshold, child.params) == (0.73, 0.41, {})
    keras = any_log.show(rows["keras"]["run"])
    assert (keras.split, keras.confusion) == ("validation", CELLS)
    assert any_log.show(rows["left open"]["run"]).tags["mlflow_status"] == "RUNNING"
    assert any_log.verify(recompute=True).ok
    any_log.export("all.jsonl")
    assert "t0ken" not in Path("all.jsonl").read_text(encoding="utf-8")


def test_a_repeat_adds_nothing_even_from_a_moved_store(store, log):
    path = Path(store.uri.removeprefix("sqlite:///"))
    original, environment = path.read_bytes(), dict(os.environ)
    assert log.import_mlflow("faults", store.uri, dry_run=True).added == 4
    assert log.verify().entries == 1
    log.import_mlflow("faults", store.uri)
    head = log.verify().head
    again = log.import_mlflow("faults", shutil.copy(path, "moved.db"))
    assert (again.added, again.present, again.refused, log.verify().head) == (0, 4, 2, head)
    assert path.read_bytes() == original and dict(os.environ) == environment


def test_map_names_a_metric_or_frees_a_param(store, log):
    options = {"from_experiment": "odd names", "map": {"tp": "hits", "model": ""}}
    result = log.import_mlflow("faults", store.uri, **options, default={"model": "gbm"})
    run = log.show(result.rows[0]["run"])
    assert (run.model, run.confusion) == ("gbm", CELLS)
    freed = by_name(log.import_mlflow("faults", store.uri, map={"beta": ""}).to_dict())["f1"]
    assert log.show(freed["run"]).params == {"beta": 1}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"from_experiment": "odd name"}, "Did you mean 'odd names'"),
        ({"from_experiment": "odd names"}, r"\(a\) has fp, fn and tn, but lacks tp"),
        ({"from_experiment": "no numbers"}, "Its metrics are 'metrics.rmse'"),
        ({"from_experiment": 0}, "'Default' has no runs"),
        ({"from_experiment": "malformed"}, r"\(negative\), 'metrics.fp' must be a whole number"),
        ({"map": {"tp": "hits"}}, "nothing named 'hits'"),
        ({"map": {"precision": "val_precision", "recall": "test_recall"}}, "mixes test and"),
    ],
)
def test_what_cannot_be_imported_is_named(store, log, options, words):
    with pytest.raises(evallog.InputError, match=words):
        log.import_mlflow("faults", store.uri, **options)
    assert log.verify().entries == 1


def test_an_mlruns_folder_past_one_page(log):
    store = Store(Path("mlruns").absolute().as_uri()).experiment("the only one")
    oldest = Path("mlruns", store.current, store.run("oldest", CELLS))
    # Copies, because MLflow's client takes far longer to write a thousand runs than to read them.
    described = (oldest / "meta.yaml").read_text().replace(str(MARCH), str(MARCH + 1))
    for number in range(1_000):
        folder = oldest.with_name(f"a{number:031x}")
        for part in ("metrics", "params", "artifacts"):
            (folder / part).mkdir(parents=True)
        (folder / "meta.yaml").write_text(described.replace(oldest.name, folder.name))
    result = log.import_mlflow("faults", "mlruns")
    assert (result.added, result.skipped, result.rows[0]["model"]) == (1, 1_000, "oldest")
    store.experiment("another").run("run", CELLS)
    with pytest.raises(evallog.InputError, match="'another' and 'the only one' with from_exp"):
        log.import_mlflow("faults", store.uri)


@pytest.mark.parametrize(
    "uri", ["mlrun", "sqlite:///new/mlflow.db", "file:mlruns", ".", "empty.db", "sqlite://"]
)
def test_a_mistyped_place_creates_no_store(log, cli, uri):
    Path("empty.db").touch()
    before = sorted(Path().rglob("*"))
    assert "There is no MLflow store at" in cli("import-mlflow", "faults", uri, expect=2).err
    assert sorted(Path().rglob("*")) == before and not Path("empty.db").read_bytes()


def test_a_store_of_another_version_is_left_untouched(store, log):
    shutil.copy(store.uri.removeprefix("sqlite:///"), "newer.db")
    execute("newer.db", "UPDATE alembic_version SET version_num = 'ffffffffffff'")
    before = Path("newer.db").read_bytes()
    with pytest.raises(evallog.InputError, match="another version"):
        log.import_mlflow("faults", "newer.db")
    assert Path("newer.db").read_bytes() == before


def test_a_postgres_store_is_only_read_and_its_password_is_not_kept(postgres, log, cli):
    plain = postgres.new_database()
    uri = plain.replace("postgres@", "postgres:s3cret@")
    failed = cli("import-mlflow", "faults", uri, expect=2).err
    assert "is no MLflow store" in failed
    execute(plain, "CREATE TABLE experiments ()", "DROP TABLE experiments")
    Store(plain).experiment("faults").run("gbm", CELLS)
    done = cli("import-mlflow", "faults", f"{uri}&password=s3cret")
    assert "Added 1 run" in done.out
    log.export("all.jsonl")
    assert "s3cret" not in failed + done.out + done.err + Path("all.jsonl").read_text()


def test_a_servers_password_reaches_it_and_is_never_printed(log, cli):
    received = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.headers["Authorization"])
            self.send_error(401, "wrong password s3@cret")

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        for password in ("s3%40cret", "s3@cret", "s3/cret"):
            uri = f"http://ops:{password}@{address}"
            outcome = cli("import-mlflow", "faults", uri, "--json", expect=2)
            assert "cret" not in outcome.out + outcome.err
        server.shutdown()
    assert set(received) == {f"Basic {b64encode(b'ops:s3@cret').decode()}"}


def test_telemetry_is_off(store, log):
    # In a bare environment, since MLflow turns its telemetry off by itself under pytest and CI.
    script = """
import json, sys
attempts = []
def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        attempts.append(event)
        raise OSError("no network in this test")
sys.addaudithook(forbid)
import evallog
added = evallog.connect().import_mlflow("faults", sys.argv[1]).added
from mlflow.telemetry import get_telemetry_client
print(json.dumps([added, attempts, get_telemetry_client() is None]))
"""
    command = [sys.executable, "-c", script, store.uri]
    done = subprocess.run(command, env={"HOME": os.getcwd()}, capture_output=True, check=True)
    assert json.loads(done.stdout) == [4, [], True]
