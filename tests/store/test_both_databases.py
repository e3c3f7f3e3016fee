"""SQLite and Postgres give the same results, whatever the server's settings."""

import json

import pandas as pd
import pytest
from helpers import COUNTS, REASON
from store_helpers import TABLES, fill, rows

import evallog
from benchmarks.postgres import database_name
from evallog.store.database import Database


def without_times(value):
    if isinstance(value, dict):
        return {k: without_times(v) for k, v in value.items() if k not in ("at", "recorded_at")}
    return list(map(without_times, value)) if isinstance(value, list) else value


def answers(log):
    runs = log.run_rows(retracted=True)
    return {
        "runs": runs,
        "shown": [log.show(run["id"][:8]).to_dict() for run in runs],
        "comparison": log.compare("faults", "gbm", draws=200).to_dict(),
        "rules": [(each["rule"], each["run"]) for each in log.audit().findings],
        "history": [each["kind"] for each in log.history_rows("faults")],
        "aliases": log.alias_rows(),
        "plan": log.plan("faults").to_dict(),
    }


def test_the_same_work_gives_the_same_results_on_both_databases(log, postgres):
    best = fill(log)
    with evallog.connect(postgres.new_database()) as server:
        server.plan("faults", beta=2, rationale=REASON)
        assert fill(server).id == best.id
        pd.testing.assert_frame_equal(
            *(each.runs().drop(columns="recorded_at") for each in (log, server))
        )
        assert without_times(server.alias_rows()) == without_times(log.alias_rows())
    log.export("log.jsonl")
    with evallog.connect(postgres.new_database()) as copy:
        copy.import_log("log.jsonl")
        assert answers(copy) == answers(log)
        for name, table in TABLES.items():
            query = f"SELECT * FROM {name}"
            key = table.primary_key.columns.keys()
            found = [sorted(rows(e, query), key=lambda r: [r[k] for k in key]) for e in (log, copy)]
            assert found[0] == found[1] != [], name


def test_values_on_which_the_databases_differ_come_back_unchanged(any_log):
    params = {"z": -0.0, "nan": float("nan"), "big": 2**70, "third": 1 / 3, "tiny": 5e-324}
    params |= {"nested": {"b": 1, "a": [None, "é"]}, "quote": "100% 'x' \\ :y 😀"}
    counts = {"tp": 2**33, "fp": 1, "fn": 2, "tn": 2**40, "threshold_source": "external"}
    name = "😀" * 200
    any_log.plan(name, beta=2, rationale=REASON)
    run = any_log.record(
        name, model=name, seed=2**63 - 1, params=params, threshold=-0.0, **counts
    ).to_dict()
    (listed,) = any_log.run_rows(name)
    assert json.dumps(listed, sort_keys=True) == json.dumps(
        {key: run[key] for key in listed}, sort_keys=True
    )
    assert listed["params"] == params | {"nan": "nan"}
    assert (listed["seed"], listed["confusion"]["tp"]) == (2**63 - 1, 2**33)
    assert any_log.verify().ok


@pytest.mark.parametrize("text", ["a\0b", "a\udc80b"], ids=["nul", "surrogate"])
def test_text_that_postgres_cannot_hold_is_turned_away_on_both(any_log, text):
    for given in ({"note": text}, {"params": {"k": [text]}}, {"tags": {text: 1}}):
        with pytest.raises(evallog.InputError, match="NUL or a byte"):
            any_log.record("faults", model="m", **COUNTS, **given)
    assert any_log.verify().entries == 1


def test_a_servers_own_defaults_change_no_value_and_no_promise(postgres):
    db = postgres.new_database()
    for setting in (
        "extra_float_digits = -3",
        "DateStyle = 'German, DMY'",
        "TimeZone = 'Asia/Seoul'",
        "default_transaction_isolation = 'serializable'",
        "synchronous_commit = off",
    ):
        postgres.execute(f"ALTER DATABASE {database_name(db)} SET {setting}")
    with evallog.connect(f"{db}&autocommit=true") as log:
        run = log.record("faults", model="m", beta=2, rationale=REASON, **COUNTS)
        (listed,) = log.run_rows()
        assert (listed["metrics"], listed["recorded_at"]) == (run.metrics, run.recorded_at)
        assert log.verify().ok
    with Database(f"{db}&autocommit=true").write() as writer:
        names = ("synchronous_commit", "transaction_isolation")
        found = [writer.connection.exec_driver_sql(f"SHOW {name}").scalar() for name in names]
    assert found == ["on", "read committed"]
