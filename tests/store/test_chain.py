"""The hash chain of entries, and the transactions that append to it."""

import hashlib
import json
import os
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from helpers import COUNTS, PLAN, REASON
from store_helpers import failure, fill, kept_bytes, rows

import evallog
from evallog.basics import values
from evallog.entries.codec import KINDS, Entry
from evallog.entries.events import Refusal, RunRecord
from evallog.store.database import Database
from evallog.store.writer import link


@pytest.fixture
def full_log(any_log):
    fill(any_log)
    return any_log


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


@pytest.mark.parametrize("question", ["os.access", "os.path.exists"])
def test_a_file_that_another_writer_has_just_created_is_not_read_only(question, monkeypatch):
    path, ask = os.path.abspath("new.db"), pkgutil.resolve_name(question)

    def ask_and_lose_the_race(name, *arguments, **keywords):
        answer = ask(name, *arguments, **keywords)
        if name == path:
            open(path, "a").close()
        return answer

    with evallog.connect(path) as log:
        monkeypatch.setattr(question, ask_and_lose_the_race)
        assert log.plan("faults", beta=2, rationale=REASON).version == 1


def test_threads_make_different_logs_at_once():
    def make(number):
        with evallog.connect(f"{number}.db") as log:
            log.plan("faults", beta=2, rationale=REASON)
            return log.verify().to_dict()

    with ThreadPoolExecutor(4) as pool:
        assert all(each["ok"] and not each["notes"] for each in pool.map(make, range(4)))


def test_a_locked_log_says_so_and_can_be_read(any_log, cli, db, monkeypatch):
    with Database(db).write():
        monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "0.1")
        error = failure(cli, db, "plan", "other", *PLAN[2:])
        assert cli("verify", "--db", db, "--json").json["entries"] == 1
    assert error["code"] == "database-locked" and "EVALLOG_LOCK_TIMEOUT" in error["message"]
    monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "soon")
    assert "EVALLOG_LOCK_TIMEOUT must be" in cli(*PLAN, "--db", db, expect=2).err
