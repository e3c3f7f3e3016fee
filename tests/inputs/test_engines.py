"""Tables in DuckDB, Polars and Spark, held to their files and to scikit-learn.

The row limit is lowered, so that small tables are past it. `benchmarks/engines.py` passes the
real one.
"""

import os
import re
import shutil
import sys
from decimal import Decimal
from functools import partial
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
from evallog.inputs.engines import ids as engines_ids
from evallog.inputs.engines import score_windows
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
    monkeypatch.setattr(score_windows, "SAMPLED_ROWS", LIMIT)
    monkeypatch.setattr(engines_ids, "SAMPLED_IDS", 1_000)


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
    code = next(code for _, code in blocks("docs/reference/stack.md") if "import duckdb" in code)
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
    *counts, first_sample, second_sample = sorted(map(len, sent))
    assert max(counts) <= 2 * 150 and max(first_sample, second_sample) <= 1.2 * LIMIT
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
    assert "only as counts" in notes(borrowed) and "could not be matched" in notes(borrowed)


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
    assert run.rows == 4000 and "could not be matched" in notes(run)


def outcome(record, **splits):
    try:
        run = record(**splits)
    except evallog.Refused as error:
        return error.code
    return sorted(each["rule"] for each in run.findings)


def numbered(frame):
    return frame.assign(id=range(len(frame)))


RESCORED = simulated(1, model_seed=1, rows=4000)
# Three tenths of these rows are validation's.
PART = pd.concat([TEST[1200:], VALIDATION[:1200]], ignore_index=True)
SHARING = {
    "none": (VALIDATION, TEST),
    "a tenth": (VALIDATION, pd.concat([TEST[400:], VALIDATION[:400]])),
    "a few": (VALIDATION, pd.concat([TEST[40:], VALIDATION[:40]])),
    "positives": (VALIDATION, pd.concat([TEST, VALIDATION[VALIDATION.label == 1][:60]])),
    "rescored": (VALIDATION, RESCORED),
    "float32": (VALIDATION, VALIDATION.astype({"score": "float32"})),
    "machines recur": (VALIDATION, TEST.assign(id=VALIDATION.id)),
    "row numbers": (numbered(VALIDATION), numbered(TEST)),
    "sorted": (numbered(VALIDATION.sort_values("label")), numbered(TEST.sort_values("label"))),
    "numbered copy": (numbered(VALIDATION), numbered(VALIDATION)),
    "copy without ids": (VALIDATION.drop(columns="id"), VALIDATION.drop(columns="id")[::-1]),
    "a part without ids": (VALIDATION.drop(columns="id"), PART.drop(columns="id")),
    "a part under new ids": (VALIDATION, PART.assign(id=TEST.id)),
    "a part under row numbers": (numbered(VALIDATION), numbered(PART)),
    "a part as float32": (numbered(VALIDATION), numbered(PART.astype({"score": "float32"}))),
    "a part with 6 decimals": (numbered(VALIDATION), numbered(PART.round(6))),
    "positives without ids": (
        VALIDATION.drop(columns="id"),
        pd.concat([TEST, VALIDATION[VALIDATION.label == 1]]).drop(columns="id"),
    ),
    "none without ids": (VALIDATION.drop(columns="id"), TEST.drop(columns="id")),
    "none with 2 decimals": (numbered(VALIDATION.round(2)), numbered(TEST.round(2))),
    "row numbers as text": (
        VALIDATION.assign(id="row-" + VALIDATION.index.astype(str)),
        TEST.assign(id="row-" + TEST.index.astype(str)),
    ),
    "labels in two spellings": (VALIDATION, RESCORED.astype({"label": bool})),
}


def outcome_in_new_log(name, **tables):
    with evallog.connect(f"{name}.db") as log:
        return outcome(partial(log.record, "faults", model="m", beta=2, rationale=REASON), **tables)


@pytest.mark.heavy
@quick_engines
@pytest.mark.parametrize("case", SHARING)
def test_shared_rows_are_judged_as_they_are_in_files(engine, case, request):
    splits = dict(zip(("validation", "test"), SHARING[case], strict=True))
    expected = outcome_in_new_log("files", **splits)
    request.getfixturevalue("past")
    tables = {name: engine(frame) for name, frame in splits.items()}
    assert outcome_in_new_log("engine", **tables) == expected


@every_engine
def test_a_copied_part_is_found_by_its_scores_alone(log, engine, past):
    tables = {"validation": engine(numbered(VALIDATION)), "test": engine(numbered(PART))}
    with refused("splits-overlap") as caught:
        log.record("faults", model="m", **tables)
    rows = re.search(r"about ([\d,]+) rows", caught.value.message)[1].replace(",", "")
    assert int(rows) == pytest.approx(1200, rel=0.2)


def test_copied_positives_are_not_counted_as_a_share_of_all_rows(log, engine, past):
    copied = VALIDATION[VALIDATION.label == 1].sample(200, random_state=0)
    splits = {"validation": VALIDATION, "test": pd.concat([TEST, copied])}
    tables = {name: engine(frame.drop(columns="id")) for name, frame in splits.items()}
    with refused("splits-overlap") as caught:
        log.record("faults", model="m", **tables)
    rows = re.search(r"about ([\d,]+) rows", caught.value.message)[1].replace(",", "")
    assert int(rows) == pytest.approx(len(copied), rel=0.25)


@pytest.mark.parametrize("lower", [False, True])
def test_a_copied_part_is_found_among_rows_that_are_not_in_the_engine(log, engine, past, lower):
    def turned(frame):
        return frame.assign(score=-frame.score if lower else frame.score).drop(columns="id")

    small, how = turned(VALIDATION[:LIMIT]), {"model": "m", "lower_is_positive": lower}
    with refused("splits-overlap"):
        log.record("faults", validation=small, test=engine(turned(PART)), **how)
    source = log.record("faults", validation=small, **how)
    with refused("splits-overlap"):
        log.record("faults", test=engine(turned(PART)), threshold_from=source, **how)
    assert log.record("faults", validation=small, test=engine(turned(TEST)), **how).rows == 4000


@every_engine
@pytest.mark.parametrize("fetched", ["validation", "test"])
def test_the_ids_of_a_small_split_are_looked_up_in_the_engine(log, engine, past, fetched):
    other = "test" if fetched == "validation" else "validation"
    with refused("splits-overlap") as caught:
        log.record("faults", model="m", **{fetched: VALIDATION[:LIMIT], other: engine(RESCORED)})
    assert "share 1,500 ids" in caught.value.message
    run = log.record("faults", model="m", **{fetched: VALIDATION[:LIMIT], other: engine(TEST)})
    assert "Of 1,000 ids that were sampled" in notes(run)


NUMBERS = pd.Series(np.arange(4000) * 25_000 + 10**7)
HUGE = NUMBERS.astype("uint64") + np.uint64(2**63)
TIMES = pd.Series(pd.date_range("2026-01-01", periods=4000, freq="6h"))
SPELLINGS = {
    "doubles and text": (NUMBERS.astype(float), NUMBERS.astype(str)),
    "integers and doubles": (NUMBERS, NUMBERS.astype(float)),
    "text with .0": (NUMBERS.astype(str), NUMBERS.map(" {}.0".format)),
    "scientific": (NUMBERS, NUMBERS.map("{:.18e}".format)),
    "decimals": (NUMBERS.map(lambda number: Decimal(f"{number}.00")), NUMBERS.astype(str)),
    "fractions": (NUMBERS / 10**5 + 0.125, (NUMBERS / 10**5 + 0.125).astype(str)),
    "unsigned and text": (HUGE, HUGE.astype(str)),
    "unsigned and signed": (NUMBERS.astype("uint64").mask(NUMBERS.index == 0, HUGE), NUMBERS),
    "times and text": (TIMES, TIMES.dt.strftime("%Y-%m-%dT%H:%M:%SZ")),
    "categories": (NUMBERS.astype(str).astype("category"), NUMBERS),
}


@every_engine
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ids_match_in_any_type_as_they_do_in_files(log, engine, spelling, request):
    first, second = SPELLINGS[spelling]
    splits = {"validation": VALIDATION.assign(id=first), "test": RESCORED.assign(id=second)}
    with refused("splits-overlap") as in_files:
        log.record("faults", model="m", **splits)
    request.getfixturevalue("past")
    with refused("splits-overlap") as in_engine:
        log.record("faults", model="m", **{name: engine(rows) for name, rows in splits.items()})
    assert in_engine.value.message == in_files.value.message


@quick_engines
@pytest.mark.parametrize("ids", [TEST.id.mask(TEST.index < 3, " "), NUMBERS.mask(TEST.index < 3)])
def test_empty_ids_are_an_error_or_dropped_or_ignored(log, engine, past, ids):
    table = engine(TEST.assign(id=ids))
    assert "3 empty ids" in rejection(by_score, log, table, id_col="id")
    run = by_score(log, table, id_col="id", drop_missing=True)
    assert run.dropped_rows == 3 and run.confusion == confusion(TEST[3:], 0.5)
    run = by_score(log, table, model="n")
    assert run.rows == 4000 and "ignored as an id" in notes(run)


@quick_engines
def test_an_id_may_lack_one_of_its_parts(log, engine, past):
    part = pd.Series([1, None] * 2000, dtype="Int64")
    splits = {"validation": VALIDATION.assign(part=part), "test": RESCORED.assign(part=part)}
    tables = {name: engine(rows) for name, rows in splits.items()}
    with refused("splits-overlap") as caught:
        log.record("faults", model="m", id_col=["id", "part"], **tables)
    assert "share 4,000 ids" in caught.value.message


def with_random_split(table):
    """Adds a split that the engine draws afresh on each pass."""
    if isinstance(table, duckdb.DuckDBPyRelation):
        return table.project("*, case when random() < 0.5 then 'valid' else 'test' end as split")
    passes = count()

    def draw(ids):
        return pl.Series(np.random.default_rng(next(passes)).choice(["valid", "test"], len(ids)))

    if isinstance(table, pl.LazyFrame):
        return table.with_columns(split=pl.col("id").map_batches(draw, pl.String))
    drawn = "case when reflect('java.lang.Math', 'random') < 0.5 then 'valid' else 'test' end"
    return table.selectExpr("*", f"{drawn} as split")


@every_engine
def test_a_query_that_gives_other_rows_on_each_pass_is_read_once(log, engine, past, connection):
    rows = pd.concat([VALIDATION, TEST])
    run = log.record("faults", model="m", predictions=with_random_split(engine(rows)))
    assert run.rows + run.threshold_choice["rows"] == len(rows)
    assert run.support + run.threshold_choice["support"] == rows.label.sum()
    assert "no id in both splits" in notes(run) and "kept one result" in notes(run)
    assert not [name for (name,) in connection.sql("show tables").fetchall() if "evallog" in name]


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
