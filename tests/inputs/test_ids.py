"""One set has one fingerprint, however its ids were typed, and sets on record stay known."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import REASON, ROOT

import evallog

SIZE = 60
HOURS = pd.date_range("2026-03-01", periods=SIZE, freq="h")
NUMBERS = range(1000, 1000 + SIZE)


def rows(ids=None, seed=0):
    rng = np.random.RandomState(seed)
    label = np.arange(SIZE) % 7 % 3 // 2
    frame = pd.DataFrame({"label": label, "score": (rng.normal(size=SIZE) + 2 * label).round(6)})
    return frame if ids is None else frame.assign(id=ids)


def saved(frame, name):
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(name)
    return name


def record(log, experiment, test, model="m", **more):
    fixed = {"threshold": 0.5, "threshold_source": "fixed"}
    return log.record(experiment, model=model, test=test, **fixed, **more)


def fingerprints(log, forms):
    return {record(log, "faults", each).test_set for each in forms}


@pytest.mark.parametrize("step", ["D", "h", "250ms"])
def test_times_are_one_id_in_any_unit_zone_or_file(log, step):
    times = pd.date_range("2026-03-01", periods=SIZE, freq=step)
    seoul = times.tz_localize("UTC").tz_convert("Asia/Seoul")
    pl.from_pandas(rows(times)).write_csv("polars.csv")
    forms = [rows(times.as_unit(unit)) for unit in ("ms", "us", "ns")]
    forms += [rows(seoul), saved(rows(seoul), "seoul.csv"), "polars.csv"]
    forms += [saved(rows(times), "times.csv"), saved(rows(times), "times.parquet")]
    alone = {
        record(evallog.connect(":memory:"), "e", f, beta=2, rationale=REASON).test_set
        for f in forms
    }
    assert len(alone) == 1
    assert fingerprints(log, [rows(times + pd.Timedelta("1ms"))]) != alone


def test_decimals_are_whole_ids(log):
    whole = range(0, 10 * SIZE, 10)
    forms = [
        rows(whole),
        rows([f"{n}.00" for n in whole]),
        rows([Decimal(f"{n}.00") for n in whole]),
    ]
    wide = pa.array(map(Decimal, whole), pa.decimal128(38, 10))
    forms.append(pa.table({"id": wide, **rows()}))
    alone = {
        record(evallog.connect(":memory:"), "e", f, beta=2, rationale=REASON).test_set
        for f in forms
    }
    assert len(alone) == 1


def test_section_numbers_stay_apart(log):
    assert record(log, "faults", rows([f"1.{n}" for n in range(SIZE)]), id_col="id").rows == SIZE


def test_a_named_range_index_survives_parquet(log):
    indexed = rows().set_axis(pd.RangeIndex(1000, 1000 + SIZE, name="id"))
    assert len(fingerprints(log, [saved(indexed, "test.parquet"), indexed, rows(NUMBERS)])) == 1
    rescored = saved(indexed.assign(score=rows(seed=1)["score"].to_numpy())[20:], "val.parquet")
    run = log.record("faults", model="m", validation=rescored, test="test.parquet")
    assert any("share 40 ids" in each["message"] for each in run.findings)


# The first release recorded these in this order, each in an experiment of its name.
FORMS = {
    "microseconds": lambda: rows(HOURS.as_unit("us")),
    "nanoseconds": lambda: rows(HOURS.as_unit("ns") + pd.Timedelta(days=10)),
    "csv": lambda: saved(rows(HOURS + pd.Timedelta(days=20)), "hours.csv"),
    "decimals": lambda: rows([Decimal(f"{n}.00") for n in NUMBERS]),
    "range": lambda: saved(rows().set_axis(pd.RangeIndex(5000, 5060, name="id")), "range.parquet"),
}


@pytest.fixture
def old_log(db):
    with evallog.connect(db) as log:
        log.import_log(ROOT / "tests" / "frozen" / "ids_0001.jsonl.gz")
        yield log


def test_a_retry_on_a_set_from_the_first_release_adds_nothing(old_log):
    before = {run["experiment"]: run["id"] for run in old_log.run_rows()}
    assert {name: record(old_log, name, form()).id for name, form in FORMS.items()} == before


def test_a_retry_adds_nothing_where_ids_only_now_number_the_rows(log, monkeypatch):
    padded = rows([f"{n + 1}.00" for n in range(SIZE)])
    with monkeypatch.context() as first_release:
        first_release.setattr("evallog.inputs.columns.ids._without_padding", lambda text: text)
        before = record(log, "faults", padded)
    assert record(log, "faults", padded).id == before.id


def test_such_a_set_is_known_in_another_unit_or_trimmed(old_log):
    record(old_log, "microseconds", saved(rows(HOURS, seed=1), "new.csv"), model="new")
    compared = old_log.compare("microseconds")
    assert compared.paired and len(compared.models) == 2
    old_log.plan("microseconds", beta=1, amend="Both mistakes now cost the same.")
    trimmed = record(old_log, "microseconds", rows(HOURS.as_unit("ns"), seed=2)[5:])
    assert "plan-after-test" in [each["rule"] for each in trimmed.findings]
