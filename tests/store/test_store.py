"""The chain, the database's own guards, and kept predictions."""

import hashlib
import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import COUNTS, REASON, execute, record_verified, refused, simulated
from sqlalchemy import CheckConstraint
from sqlalchemy.exc import IntegrityError

import evallog
from benchmarks.postgres import database_name
from evallog.basics import values
from evallog.entries.codec import KINDS, Entry
from evallog.entries.events import Refusal, Retraction, RunRecord
from evallog.entries.terms import METRICS
from evallog.store import schema
from evallog.store.database import Database
from evallog.store.prediction_files import Loader
from evallog.store.writer import PART_BYTES, link

TABLES = schema.metadata.tables


def rows(log, query):
    return log.sql_rows(query)[1]


def kept_bytes(log):
    return rows(log, "SELECT coalesce(sum(length(data)), 0) AS size FROM predictions")[0]["size"]


def fill(log):
    """An entry of every kind, and so a row in every table."""
    best = record_verified(log, params={"depth": 6, "rate": 0.1}, tags={"team": "저장소"})
    other = record_verified(log, "forest", data={"skill": 1.5})
    log.record("faults", model="draft", validation=simulated(1, 7))
    with refused("tuned-on-test"):
        log.record("faults", model="cheat", **COUNTS | {"threshold_source": "test"})
    log.compare("faults", save="Before the release.", draws=200)
    log.promote(best, reason=REASON)
    log.promote(other, reason=REASON, alias="shadow")
    log.demote("faults@shadow", reason=REASON)
    log.observe(best, events=9000, alerts=900, confirmed=500)
    log.retract(other, reason=REASON)
    late = log.record("faults", model="cheat", **COUNTS)
    log.waive(late, "refused-earlier", reason=REASON)
    log.attach(best, artifact="s3://models/gbm", artifact_sha256="ab" * 32)
    scores = simulated(3).drop(columns="label")
    log.submit("faults", model="gbm", test=scores, test_set="q2", threshold_from=best)
    log.prune("faults", split="validation")
    return best


@pytest.fixture
def full_log(any_log):
    fill(any_log)
    return any_log


def copy_of(table, **changes):
    """A SELECT of one of the table's rows, with some columns replaced."""
    columns = [
        str(changes.get(column.name, f'"{column.name}"')) for column in TABLES[table].columns
    ]
    return f"SELECT {', '.join(columns)} FROM {table} WHERE TRUE LIMIT 1"


def test_each_entry_is_canonical_json_chained_to_the_one_before(full_log):
    entries, previous = rows(full_log, "SELECT * FROM entries ORDER BY number"), "0" * 64
    assert {entry["kind"] for entry in entries} == set(KINDS)
    for number, entry in enumerate(entries, 1):
        facts = json.loads(entry["body"])
        tight = json.dumps(facts, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        previous = hashlib.sha256(f"{previous}\n{tight}".encode()).hexdigest()
        assert (entry["number"], entry["body"], entry["digest"]) == (number, tight, previous)
        assert (entry["recorded_at"], "tester") == (facts["at"], facts["by"])
    assert full_log.verify(recompute=True).head == previous


def test_a_write_that_fails_leaves_nothing(any_log, db):
    head, database = any_log.verify().head, Database(db)
    with pytest.raises(ZeroDivisionError), database.write() as writer:
        writer.keep({"a" * 64: b"data"})
        writer.append(Refusal(experiment="faults", action="record", code="x", message="x"))
        raise ZeroDivisionError
    assert (any_log.verify().head, kept_bytes(any_log)) == (head, 0)


def test_a_reader_keeps_its_view_and_does_not_block_a_writer(any_log, db):
    with Database(db).read() as reader:
        head = reader.head()
        any_log.record("faults", model="m", **COUNTS)
        assert (reader.head(), reader.events("faults", RunRecord)) == (head, [])
    assert len(any_log.runs()) == 1


def test_time_never_runs_backwards_after_a_writer_with_a_fast_clock(any_log, db):
    future = values.timestamp(datetime.now(UTC) + timedelta(days=1))
    facts = {"kind": "refusal", "experiment": "faults", "action": "plan", "code": "x"}
    body = values.canonical(facts | {"message": "x", "at": future, "by": "fast"})
    with Database(db).write() as writer:
        writer.adopt([Entry(2, body, link(writer.head().digest, body))])
    assert any_log.record("faults", model="m", **COUNTS).recorded_at == future


def test_threads_share_a_log_from_its_first_write(db, monkeypatch):
    monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "300")
    with evallog.connect(db) as log, ThreadPoolExecutor(6) as pool:
        plan = {"beta": 2, "rationale": REASON}
        runs = pool.map(lambda n: log.record("f", model="m", seed=n, **plan, **COUNTS), range(18))
        assert sorted(run.id for run in runs) == sorted(log.runs().id)
        assert (log.verify().ok, log.verify().entries) == (True, 19)


def test_threads_make_different_logs_at_once():
    def make(number):
        with evallog.connect(f"{number}.db") as log:
            log.plan("faults", beta=2, rationale=REASON)
            return log.verify().to_dict()

    with ThreadPoolExecutor(4) as pool:
        assert all(each["ok"] and not each["notes"] for each in pool.map(make, range(4)))


def test_every_named_check_rejects_a_bad_value(any_log, db):
    any_log.record("faults", model="m", **COUNTS)
    any_log.record("faults", model="n", **COUNTS)
    rates = {*METRICS, "prevalence", "min_recall", "min_precision", "recall_confidence"}
    too_high = rates - {"expected_cost"} | {"deploy_prevalence"}
    words = {"split": "'train'", "evidence": "'hearsay'", "rationale": "''", "beta_rationale": "''"}
    fresh = {"runs": {"entry": 1, "id": "'new'"}, "plans": {"entry": 2, "version": 2}}
    checked = 0
    for table, keys in fresh.items():
        for check in TABLES[table].constraints:
            if not isinstance(check, CheckConstraint):
                continue
            column = str(check.sqltext).split()[0]
            bad = "'test'" if column == "threshold_source" else words.get(column, -1.01)
            for value in [bad, 1.01] if column in too_high else [bad]:
                with pytest.raises(IntegrityError, match=rf"{check.name}\b"):
                    execute(db, f"INSERT INTO {table} {copy_of(table, **keys, **{column: value})}")
            checked += 1
        execute(db, f"INSERT INTO {table} {copy_of(table, **keys)}")
    assert checked == 32


def test_no_table_can_be_changed_emptied_or_overwritten(full_log, db):
    before = full_log.verify().to_dict()
    for name, table in TABLES.items():
        key, last = ", ".join(table.primary_key.columns.keys()), table.columns.keys()[-1]
        upsert = f"ON CONFLICT ({key}) DO UPDATE SET {last} = excluded.{last}"
        statements = [
            f"UPDATE {name} SET {last} = {last}",
            f"DELETE FROM {name}",
            f"INSERT INTO {name} {copy_of(name)} {upsert}",
            f"TRUNCATE {name} CASCADE" if "://" in db else f"REPLACE INTO {name} {copy_of(name)}",
        ]
        for statement in statements:
            with pytest.raises(IntegrityError, match=f"evallog: {name} is append-only"):
                execute(db, statement)
    assert full_log.verify().to_dict() == before


def test_insert_or_replace_cannot_get_in_by_a_second_key(log):
    fill(log)
    for statement in (
        f"INTO runs {copy_of('runs', entry=999)}",
        f"INTO plans {copy_of('plans', entry=999)}",
        f"INTO retractions {copy_of('retractions', entry=999)}",
        "INTO predictions (rowid, digest, part, data) SELECT rowid, 'x', 0, data FROM predictions",
        "INTO entries (rowid, kind, experiment, recorded_at, digest, body) VALUES (1,1,1,1,1,1)",
    ):
        with pytest.raises(IntegrityError, match="append-only"):
            execute("evallog.db", f"INSERT OR REPLACE {statement}")
    assert log.verify().ok


def test_evallogs_own_connections_enforce_foreign_keys(any_log, db):
    with (
        pytest.raises(evallog.DatabaseError, match=r"(?i)foreign key"),
        Database(db).write() as writer,
    ):
        writer.append(Retraction(experiment="faults", run_id="absent", reason=REASON))


def test_a_new_sqlite_file_has_a_rollback_journal_and_commits_are_flushed(log):
    with Database().write() as writer:
        pragmas = ("journal_mode", "synchronous", "fullfsync")
        found = [writer.connection.exec_driver_sql(f"PRAGMA {each}").scalar() for each in pragmas]
    assert found == ["delete", 3, 1]


def test_only_the_needed_columns_are_kept_and_scores_exactly(any_log, db):
    test = simulated(2).assign(site=["north", "south"] * 1000, email="private@example.org")
    validation = simulated(1).assign(site="north")
    run = any_log.record("faults", model="m", validation=validation, test=test, group_col="site")
    with Database(db).read() as reader:
        data = reader.run(run.id).test
        kept = Loader(reader)(data)
        files = [pq.read_table(io.BytesIO(b"".join(reader.parts(each)))) for each in data.kept]
    assert [file.column_names for file in files] == [["label", "id", "group:site"], ["score"]]
    assert files[0]["id"].type == "uint64"
    sites = [kept.groups["site"].values[code] for code in kept.groups["site"].codes]
    assert sorted(zip(kept.scores, kept.labels, sites, strict=True)) == sorted(
        zip(test.score, test.label, test.site, strict=True)
    )


def test_a_further_run_adds_about_8_bytes_a_row_and_prune_frees_them(any_log):
    record_verified(any_log, data={"rows": 20_000})
    first = kept_bytes(any_log)
    record_verified(any_log, seed=1, data={"rows": 20_000})
    assert 6 < (kept_bytes(any_log) - first) / 40_000 < 8.3
    assert first / 40_000 < 17
    total = kept_bytes(any_log)
    assert (any_log.prune("faults").bytes, kept_bytes(any_log)) == (total, 0)
    assert any_log.verify(recompute=True).ok


def test_prune_shrinks_a_sqlite_file(log, tmp_path):
    record_verified(log, data={"rows": 50_000})
    log.close()
    before = (tmp_path / "evallog.db").stat().st_size
    freed = log.prune("faults").bytes
    log.close()
    assert before - (tmp_path / "evallog.db").stat().st_size > 0.9 * freed > 10**6


def test_a_large_file_is_kept_in_parts_and_once(any_log, db):
    data, database = np.random.default_rng(0).bytes(2 * PART_BYTES + 1), Database(db)
    for _ in range(2):
        with database.write() as writer:
            writer.keep({"a" * 64: data})
    with database.read() as reader:
        parts = list(reader.parts("a" * 64))
    assert len(parts) == 3 and b"".join(parts) == data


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
