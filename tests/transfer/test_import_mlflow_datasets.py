"""Runs that were measured on several data sets, as MLflow's own functions log them."""

from contextlib import chdir, contextmanager
from importlib.util import find_spec

import pandas as pd
import pytest
from helpers import REASON, unavailable

import evallog

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:::mlflow")]

TEST = {"tp": 17, "fp": 20, "fn": 9, "tn": 154}
TRAIN = {"tp": 57, "fp": 2, "fn": 1, "tn": 340}
VALID = {"tp": 12, "fp": 5, "fn": 4, "tn": 79}
# As many rows as TEST.
TWIN = {"tp": 25, "fp": 1, "fn": 1, "tn": 173}
RATES = {"precision": 0.5, "recall": 0.75}
OTHER_RATES = {"precision": 0.9, "recall": 1.0}
SIZE = {"support": 40, "prevalence": 0.2}


def frame(cells):
    places = {"tp": (1, 1), "fp": (0, 1), "fn": (1, 0), "tn": (0, 0)}
    rows = [places[name] for name, count in cells.items() for _ in range(count)]
    return pd.DataFrame(rows, columns=["y", "p"]).astype(float)


def write_runs(mlflow):
    def data(cells, name=None):
        return mlflow.data.from_pandas(frame(cells), name=name, targets="y", predictions="p")

    def measure(cells, name, numbers=None, **more):
        mlflow.log_metrics(numbers or cells, dataset=data(cells, name), **more)

    def run(name):
        return mlflow.start_run(run_name=name)

    with run("test then train"):
        measure(TEST, "test")
        measure(TRAIN, "train")
    with run("unnamed"):
        measure(TEST, None)
        measure(TRAIN, None)
    with run("prefixed validation"):
        mlflow.log_metrics({f"val_{key}": value for key, value in VALID.items()})
        measure(TRAIN, "train")
    with run("autologged"):
        mlflow.log_input(mlflow.data.from_numpy(frame(TEST).to_numpy()), "eval")
        mlflow.log_input(mlflow.data.from_numpy(frame(TRAIN).to_numpy()), "train")
        measure(TEST, "test")
        measure(TRAIN, None)
    with run("borrowed size"):
        mlflow.log_metrics({f"test_{key}": value for key, value in (RATES | SIZE).items()})
        measure(TRAIN, "train", TRAIN | {"example_count": 400})
    with run("three splits"):
        for cells, name in ((VALID, "X_val"), (TEST, "faultsHoldout2"), (TRAIN, "X_train")):
            measure(cells, name)
        measure(TRAIN, "X_train", {"roc_auc": 0.99})
    with run("train only"):
        measure(TRAIN, "train")
    with run("validation"):
        measure(VALID, "validation")
        measure(TRAIN, "train")
    with run("unnamed beside train"):
        measure(TEST, "march")
        measure(TRAIN, "train")
    with run("unnamed beside validation"):
        measure(VALID, "val")
        measure(TRAIN, "march")
    with run("two test sets"):
        measure(TEST, "test-march")
        measure(VALID, "test-april")
    with run("contexts"):
        mlflow.log_input(data(TEST, "b"), "testing")
        mlflow.log_input(data(TRAIN, "a"), "training")
        measure(TEST, "b")
        measure(TRAIN, "a")
    with run("epochs"):
        for step, cells in enumerate((TWIN, TEST)):
            mlflow.log_metrics(cells, step, dataset=data(TEST, "test"))
            measure(TRAIN, "train", step=step)
    with run("one size"):
        measure(TEST, "test")
        measure(TWIN, "train")
    with run("one size, with a model"):
        model = mlflow.create_external_model(name="gbm").model_id
        measure(TEST, "test", model_id=model)
        measure(TWIN, "train", model_id=model)
    with run("rates"):
        mlflow.log_params(SIZE)
        measure(TEST, "test", RATES)
        measure(TRAIN, "train", OTHER_RATES)
    with run("halves"):
        mlflow.log_params(SIZE)
        measure(TEST, "test", {"precision": 0.5})
        measure(TRAIN, "train", {"recall": 1.0})
    with run("support apart"):
        measure(TEST, "test", RATES)
        mlflow.log_metrics(SIZE)
    with run("training input, counts"):
        mlflow.log_input(data(TRAIN), "training")
        mlflow.log_metrics(TEST)
    with run("both inputs, rates"):
        mlflow.log_input(data(TRAIN), "training")
        mlflow.log_input(data(TEST), "eval")
        mlflow.log_metrics(OTHER_RATES | SIZE, step=0)
        mlflow.log_metrics(RATES, step=1)
    with run("no inputs, two sizes"):
        mlflow.log_metrics(TEST)
        mlflow.log_metrics(TRAIN)
    with run("no inputs, one size"):
        mlflow.log_metrics(TWIN, timestamp=1)
        mlflow.log_metrics(TEST, timestamp=2)
    with run("tagged in order"):
        entries = '[{"name":"1a","hash":"1a","path":"data/test.csv"},{"name":"train","hash":"2b"}]'
        mlflow.set_tag("mlflow.datasets", entries)
        mlflow.log_metrics(TEST, timestamp=1)
        mlflow.log_metrics(TWIN, timestamp=2)
    with run("one millisecond"):
        mlflow.log_metrics(TWIN, timestamp=1)
        mlflow.log_metrics(TEST, timestamp=1)
    with run("one millisecond, equal hits"):
        mlflow.log_metrics(TEST | {"fp": 30, "tn": 144}, timestamp=1)
        mlflow.log_metrics(TEST, timestamp=1)
    with run("one millisecond, one data set"):
        measure(TWIN, "test", timestamp=1)
        mlflow.log_metrics(TEST, timestamp=1, dataset=data(TWIN, "test"))
    with run("one millisecond, and then later"):
        for rates, time in ((OTHER_RATES, 1), (RATES, 1), (RATES, 2)):
            mlflow.log_metrics(rates | SIZE, timestamp=time)
    with run("damaged tag"):
        mlflow.set_tag("mlflow.datasets", '[{"name":')
        mlflow.log_metrics(TEST)


@contextmanager
def tracking(uri):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        patch.setenv("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        try:
            import mlflow
        except ImportError:
            unavailable("MLflow's client is not installed")
        patch.setenv("MLFLOW_EXPERIMENT_ID", mlflow.create_experiment("faults"))
        yield mlflow


@pytest.fixture(scope="module", params=["folder", "sqlite"])
def store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    uri = (folder / "mlruns").as_uri() if request.param == "folder" else f"sqlite:///{folder}/m.db"
    with chdir(folder), tracking(uri) as mlflow:
        write_runs(mlflow)
    return uri


def outcomes(log, uri, **options):
    """By run name: the split and numbers that came in, or why none did."""
    found = {}
    for row in log.import_mlflow("faults", uri, **options).rows:
        name = row["place"].partition("(")[2][:-1]
        found[name] = row["reason"]
        if row["run"]:
            run = log.show(row["run"])
            rates = {key: run.metrics[key] for key in RATES}
            assert run.metrics["roc_auc"] is None and (run.confusion or run.rows == 200)
            found[name] = run.split, run.confusion or rates
    return found


@pytest.fixture(scope="module")
def imported(store, tmp_path_factory):
    with evallog.connect(tmp_path_factory.mktemp("log") / "log.db") as log:
        log.plan("faults", beta=2, rationale=REASON)
        return outcomes(log, store)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "test then train": ("test", TEST),
        "prefixed validation": ("validation", VALID),
        "borrowed size": ("test", RATES),
        "three splits": ("test", TEST),
        "validation": ("validation", VALID),
        "unnamed beside train": ("test", TEST),
        "contexts": ("test", TEST),
        "autologged": ("test", TEST),
        "epochs": ("test", TEST),
        "one size, with a model": ("test", TEST),
        "support apart": ("test", RATES),
        "training input, counts": ("test", TEST),
        "both inputs, rates": ("test", RATES),
        "no inputs, one size": ("test", TEST),
        "tagged in order": ("test", TEST),
        "damaged tag": ("test", TEST),
        "one millisecond, and then later": ("test", RATES),
    }.items(),
)
def test_the_numbers_are_those_of_one_data_set(imported, name, expected):
    assert imported[name] == expected


@pytest.mark.parametrize(
    ("name", "words"),
    {
        "train only": "only on training data: 'train'",
        "unnamed": "unclear which is the test set. Name it, or its digest",
        "unnamed beside validation": "unclear which is the test set",
        "two test sets": "'test-april'",
        "halves": "evallog record",
        "one millisecond": "in the same millisecond",
        "one millisecond, equal hits": "in the same millisecond",
        "one millisecond, one data set": "in the same millisecond",
        "no inputs, two sizes": "unnamed data (200 rows) and unnamed data (400 rows)",
    }.items(),
)
def test_a_run_that_is_unclear_is_skipped_with_the_reason(imported, name, words):
    assert words in imported[name]


@pytest.mark.parametrize(("name", "numbers"), [("one size", TEST), ("rates", RATES)])
def test_a_sql_store_forgets_the_data_set_of_a_metric(store, imported, name, numbers):
    if store.startswith("file"):
        assert imported[name] == ("test", numbers)
    else:
        assert "does not say which of 'test'" in imported[name]


def test_evaluate_on_test_and_then_on_training_data(log, tmp_path):
    if not find_spec("matplotlib"):
        unavailable("MLflow's evaluator needs matplotlib")
    with tracking(f"sqlite:///{tmp_path}/m.db") as mlflow, mlflow.start_run(run_name="gbm"):
        for name, cells in (("test", TEST), ("train", TRAIN)):
            data = mlflow.data.from_pandas(frame(cells), name=name, targets="y", predictions="p")
            mlflow.models.evaluate(data=data, model_type="classifier")
    run = log.show(log.import_mlflow("faults", "m.db").rows[0]["run"])
    assert (run.split, round(run.metrics["precision"], 3), run.notes) == ("test", 0.459, [])


def test_the_test_set_can_be_named(store, imported, log):
    digest = imported["unnamed"].partition(", 200 rows")[0][-8:]
    found = outcomes(log, store, default={"test_set": digest})
    assert found["unnamed"] == found["two test sets"] == ("test", TEST)
    assert "training data" in found["train only"]
