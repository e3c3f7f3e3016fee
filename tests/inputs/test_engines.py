"""Tables in DuckDB, Polars and Spark, held to their files and to scikit-learn.

The row limit is lowered, so that small tables are past it. `benchmarks/engines.py` passes the
real one.
"""

import os
import re
import shutil
import sys
from itertools import count

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import REASON, blocks, refused, simulated, unavailable
from input_helpers import by_class, by_score, notes, rejection
from sklearn import metrics

import evallog
from evallog.basics import limits
from evallog.inputs.engines import counts as engines_counts
from evallog.inputs.engines.grid import count_by_step, round_scores
from evallog.inputs.engines.table import EngineTable, collect

LIMIT = 1_500
VALIDATION, TEST = simulated(1, rows=4000), simulated(2, rows=4000)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        unavailable("pyspark is not installed")
    if not shutil.which("java") and "JAVA_HOME" not in os.environ:
        unavailable("Java is not installed")
    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect(config={"threads": 1}) as opened:
        yield opened


@pytest.fixture
def engine(request, tmp_path, connection):
    """Puts a DataFrame into the engine, by way of a Parquet file. DuckDB, unless parametrized."""
    kind, numbers = getattr(request, "param", "duckdb"), count()
    readers = {"duckdb": connection.read_parquet, "polars": pl.scan_parquet}
    read = readers.get(kind) or request.getfixturevalue("spark").read.parquet

    def put(frame):
        frame.to_parquet(path := str(tmp_path / f"{next(numbers)}.parquet"), index=False)
        return read(path)

    return put


SPARK = pytest.param("spark", marks=pytest.mark.heavy)
every_engine = pytest.mark.parametrize("engine", ["duckdb", "polars", SPARK], indirect=True)
quick_engines = pytest.mark.parametrize("engine", ["duckdb", "polars"], indirect=True)


@pytest.fixture
def past(monkeypatch):
    monkeypatch.setattr(limits, "ROWS", LIMIT)
    monkeypatch.setattr(engines_counts, "MOST_STEPS", 150)


def confusion(frame, threshold, weights=None):
    cells = metrics.confusion_matrix(frame.label, frame.score >= threshold, sample_weight=weights)
    return dict(zip(("tn", "fp", "fn", "tp"), cells.ravel(), strict=True))


def both_splits(**splits):
    return pd.concat(frame.assign(split=name) for name, frame in splits.items())


@every_engine
def test_within_the_limit_a_table_gives_the_run_of_its_file(log, engine):
    names = {"label": "the.label", "score": 'P(`x`) "1"'}
    frames = {"validation": VALIDATION, "test": TEST}
    frames = {
        s: each.rename(columns=names).assign(len=each.index % 3) for s, each in frames.items()
    }
    for split, frame in frames.items():
        frame.to_csv(f"{split}.csv", index=False)
    options = {"label_col": names["label"], "score_col": names["score"], "group_col": "len"}
    tables = {split: engine(frame) for split, frame in frames.items()}
    run = log.record("faults", model="m", **tables, **options)
    again = log.record("faults", model="m", validation="validation.csv", test="test.csv", **options)
    assert again.id == run.id and not run.notes


@pytest.mark.heavy
def test_the_manuals_way_with_the_vectors_of_spark(log, spark, past):
    from pyspark.ml.functions import array_to_vector, vector_to_array
    from pyspark.sql.functions import array, col

    table = spark.createDataFrame(pa.table(TEST[["label", "score"]].astype(float)))
    vectors = array_to_vector(array(1 - col("score"), "score")).alias("probability")
    table = table.select("label", vectors, (col("score") > 0.5).cast("double").alias("prediction"))
    assert "one score a row" in rejection(by_score, log, table)
    table = table.withColumn("p", vector_to_array("probability")[1])
    assert by_score(log, table, score_col="p", threshold=0.3).confusion == confusion(TEST, 0.3)


def test_the_manuals_example(log):
    both_splits(validation=VALIDATION, test=TEST).to_parquet("scores.parquet")
    code = next(code for _, code in blocks("docs/stack.md") if "import duckdb" in code)
    log.plan("disk-faults", beta=2, rationale=REASON)
    exec(code, names := {"log": log})
    assert names["run"].confusion == confusion(TEST, names["run"].threshold)


def test_labels_and_batches_may_be_in_an_engine_too(log, engine):
    scores, truth = nw.from_native(engine(TEST[["id", "score"]])), engine(TEST[["id", "label"]])
    run = by_score(log, scores, truth=truth)
    assert run.id == by_score(log, TEST).id
    observed = log.observe(run, batch=engine(VALIDATION), days=1)
    assert observed.alerts == (VALIDATION.score >= 0.5).sum()


@every_engine
def test_past_the_limit_only_counts_come_back(log, engine, past, monkeypatch):
    sent, real = [], nw.LazyFrame.collect

    def watched(frame, **how):
        sent.append((found := real(frame, **how)).to_native())
        return found

    monkeypatch.setattr(nw.LazyFrame, "collect", watched)
    run = log.record("faults", model="m", validation=engine(VALIDATION), test=engine(TEST))
    assert max(map(len, sent)) <= 2 * 150
    assert not any("s2-" in str(each.to_pylist()) for each in sent)
    assert (run.rows, run.support, run.evidence) == (4000, TEST.label.sum(), "verified")
    said = re.search(r"test data, with scores rounded by at most .* at most (\d+) rows", notes(run))
    exact = confusion(TEST, run.threshold)
    assert sum(abs(run.confusion[cell] - exact[cell]) for cell in ("tp", "fp")) <= int(said[1])
    area = metrics.roc_auc_score(TEST.label, TEST.score)
    assert run.metrics["roc_auc"] == pytest.approx(area, abs=0.001)
    precision, recall, _ = metrics.precision_recall_curve(VALIDATION.label, VALIDATION.score)
    best = np.max(5 * precision * recall / np.maximum(4 * precision + recall, 1e-12))
    assert run.threshold_choice["value"] == pytest.approx(best, abs=0.01)
    assert "no id in both splits" in notes(run) and "Give each row an id" not in notes(run)
    assert run.columns == {"label": "label", "score": "score", "id": ["id"]}
    assert {each["rule"] for each in run.findings} <= {"miscalibrated"}
    assert log.verify(recompute=True).ok


@every_engine
def test_rounding_keeps_order_and_cuts_at_any_scale(engine):
    rng = np.random.default_rng(0)
    powers = 2.0 ** np.arange(-30, 30)
    borders = [np.nextafter(powers, way) for way in (0, powers, np.inf)]
    tails = 1 / (1 + np.exp(rng.normal(0, 12, 2000)))
    wide = np.concatenate([*borders, tails, rng.normal(0, 9, 500), [0, 5e-324, 1e308, -1e308, 1]])
    for scores in (wide, 1000 + rng.random(2000) / 1000):
        scores = np.sort(scores)
        cuts = [scores[700], (scores[1500] + scores[1501]) / 2]
        table = EngineTable.of(engine(pd.DataFrame({"s": scores, "n": range(len(scores))})), "test")
        counts = collect(count_by_step(table.frame, "c0", ["c1"], nw.len(), 400, cuts))
        rounded = round_scores(counts.sort_by("c1"))
        different, sizes = np.unique(rounded.scores, return_counts=True)
        assert 100 < len(different) <= 400 + 4 and sizes.max() >= rounded.fullest
        assert (np.diff(rounded.scores) >= 0).all()
        assert np.abs(rounded.scores - scores).max() == pytest.approx(rounded.furthest)
        for cut in cuts:
            assert (np.sign(rounded.scores - cut) == np.sign(scores - cut)).all()


@quick_engines
def test_at_a_stated_threshold_groups_and_weights_are_exact(log, engine, past):
    frame = TEST.assign(site=TEST.index % 2, w=np.where(TEST.label, 1, 2.5), n=TEST.index % 3)
    threshold = frame.score[frame.label == 1].iloc[0]
    options = {"group_col": "site", "weight_col": "w", "count_col": "n", "threshold": threshold}
    run = by_score(log, engine(frame), **options)
    assert run.confusion == confusion(frame, threshold, frame.w * frame.n)
    site = frame[frame.site == 1]
    found = run.groups["site"]["1"]["confusion"]
    assert found == confusion(site, threshold, site.w * site.n) and "are exact" in notes(run)


def test_a_threshold_is_borrowed_or_stated_without_losing_its_standing(log, engine, past):
    validation, test = engine(VALIDATION), engine(TEST)
    lender = log.record("faults", model="m", validation=validation)
    borrowed = log.record("faults", model="m", test=test, threshold_from=lender)
    stated = log.record(
        "faults", model="n", validation=validation, test=test, threshold=lender.threshold
    )
    for run in (borrowed, stated):
        assert run.evidence == "verified" and run.confusion == confusion(TEST, lender.threshold)
    assert "could pass unseen" in notes(borrowed)


def test_thresholds_tried_on_test_are_refused_though_each_rounds_otherwise(log, engine, past):
    ranked = TEST.assign(score=TEST.score.rank() / 4001, site=TEST.index % 2)
    by_score(log, engine(ranked), threshold=0.91)
    with refused("threshold-retried"):
        by_score(log, engine(ranked[::-1]), threshold=0.93, group_col="site")
    other = ranked.assign(score=simulated(2, model_seed=1, rows=4000).score.rank() / 4001)
    assert by_score(log, engine(other), model="n", threshold=0.93).rows == 4000


@quick_engines
def test_classes_and_coarse_scores_are_not_rounded(log, engine, past):
    labels = TEST.index % 3
    frame = pd.DataFrame({"label": labels, "prediction": (labels + TEST.label) % 3.0})
    run = by_class(log, engine(frame))
    macro = metrics.f1_score(frame.label, frame.prediction, average="macro")
    assert run.metrics["f1"] == pytest.approx(macro)
    run = by_score(log, engine(coarse := TEST.round(1)))
    area = metrics.roc_auc_score(coarse.label, coarse.score)
    assert run.metrics["roc_auc"] == pytest.approx(area) and "no score was rounded" in notes(run)


@quick_engines
def test_one_table_may_hold_both_splits_with_folds(log, engine, past):
    folded = VALIDATION.assign(fold=VALIDATION.index % 3)
    table = both_splits(Valid=folded, test=TEST, train=simulated(3, rows=50))
    run = log.record("faults", model="m", predictions=engine(table), fold_col="fold")
    assert (run.rows, run.support) == (4000, TEST.label.sum())
    assert run.threshold_choice["support"] == VALIDATION.label.sum()
    assert "50 training rows" in notes(run)


@pytest.mark.parametrize("training", [100, 4000])
def test_the_limit_is_for_each_split_and_training_rows_are_none(log, engine, past, training):
    splits = {"validation": VALIDATION[:LIMIT], "test": TEST[:900]}
    table = engine(both_splits(**splits, train=simulated(3, rows=training)))
    run = log.record("faults", model="m", predictions=table)
    assert run.id == log.record("faults", model="m", **splits).id


def test_a_small_split_may_be_here_while_the_other_is_counted(log, engine, past):
    small = VALIDATION[:1000]
    run = log.record("faults", model="m", validation=(small.label, small.score), test=engine(TEST))
    assert run.threshold == log.record("faults", model="m", validation=small).threshold
    assert run.rows == 4000 and "not in one engine" in notes(run)


def outcome(record, **splits):
    try:
        run = record(**splits)
    except evallog.Refused as error:
        return error.code
    return sorted(each["rule"] for each in run.findings)


def numbered(frame):
    return frame.assign(id=range(len(frame)))


SHARING = {
    "none": (VALIDATION, TEST),
    "a tenth": (VALIDATION, pd.concat([TEST[400:], VALIDATION[:400]])),
    "a few": (VALIDATION, pd.concat([TEST[40:], VALIDATION[:40]])),
    "positives": (VALIDATION, pd.concat([TEST, VALIDATION[VALIDATION.label == 1][:60]])),
    "rescored": (VALIDATION, simulated(1, model_seed=1, rows=4000)),
    "float32": (VALIDATION, VALIDATION.astype({"score": "float32"})),
    "machines recur": (VALIDATION, TEST.assign(id=VALIDATION.id)),
    "row numbers": (numbered(VALIDATION), numbered(TEST)),
    "sorted": (numbered(VALIDATION.sort_values("label")), numbered(TEST.sort_values("label"))),
    "numbered copy": (numbered(VALIDATION), numbered(VALIDATION)),
    "copy without ids": (VALIDATION.drop(columns="id"), VALIDATION.drop(columns="id")[::-1]),
}


@pytest.mark.heavy
@pytest.mark.parametrize("case", SHARING)
def test_shared_rows_are_judged_as_they_are_in_files(engine, case, request):
    splits = dict(zip(("validation", "test"), SHARING[case], strict=True))

    def record(**tables):
        with evallog.connect(f"{type(tables['test']).__name__}.db") as log:
            return log.record("faults", model="m", beta=2, rationale=REASON, **tables)

    expected = outcome(record, **splits)
    request.getfixturevalue("past")
    assert outcome(record, **{name: engine(each) for name, each in splits.items()}) == expected


@every_engine
def test_the_engine_counts_shared_ids_of_another_type(log, engine, past):
    validation = VALIDATION.assign(id=VALIDATION.index + 10_000)
    test = pd.concat([TEST.assign(id=TEST.index + 20_000), validation[:400]]).astype({"id": str})
    with refused("splits-overlap") as caught:
        log.record("faults", model="m", validation=engine(validation), test=engine(test))
    assert "share 400 rows" in caught.value.message


@quick_engines
def test_incomplete_rows_are_dropped_by_their_true_number(log, engine, past):
    frame = TEST.copy()
    frame.loc[:9, "score"], frame.loc[10:29, "score"], frame.loc[30:34, "id"] = None, -0.5, None
    run = by_score(log, engine(frame), drop_missing=True, missing="-0.5", id_col="id")
    assert run.dropped_rows == 35 and run.confusion == confusion(frame[35:], 0.5)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"score": TEST.score.where(TEST.index > 6)}, {}, "7 such rows"),
        ({"score": TEST.score.where(TEST.index > 0, np.inf)}, {}, "a counted row, column 'score'"),
        ({"score": "high"}, {}, "The engine failed on the test data"),
        ({"score": [[0.5, 0.5]] * 4000}, {}, "one score a row"),
        ({"id": TEST.index // 2}, {"id_col": "id"}, "2,000 repeated ids"),
        ({"n": 0.5}, {"count_col": "n"}, "no whole number"),
        ({"w": TEST.score}, {"weight_col": "w"}, "Round the weights"),
        ({}, {"truth": TEST[:10]}, "join them in the engine"),
        ({}, {"score_col": "scroe"}, "Did you mean 'score'"),
        ({"split": ["test", "valid"] * 2000}, {}, "Pass it as"),
    ],
)
def test_bad_input_past_the_limit_is_named(log, engine, past, change, options, message):
    assert message in rejection(by_score, log, engine(TEST.assign(**change)), **options)


def test_tables_that_cannot_be_read_get_a_message(log, engine, past):
    assert "no rows" in rejection(by_score, log, engine(TEST[:0]))
    assert "engine failed" in rejection(by_score, log, pl.scan_parquet("gone.parquet"))
    table = engine(both_splits(validation=VALIDATION, oops=TEST))
    assert "'oops' in 'split'" in rejection(log.record, "faults", model="m", predictions=table)
    with duckdb.connect() as other:
        splits = {"validation": engine(VALIDATION), "test": other.from_arrow(pa.table(TEST))}
        assert "one connection" in rejection(log.record, "faults", model="m", **splits)
