"""Entries as typed events: the stored format is fixed, and a newer one is told from damage."""

import gzip
import json

import logs
import pytest
from helpers import COUNTS, ROOT
from old_logs import KINDS_IN

import evallog
from evallog.entries.codec import Entry, encode
from evallog.store.writer import link


def without_nulls(facts):
    """A refusal leaves out what it does not know."""
    return {key: value for key, value in facts.items() if value is not None}


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_every_released_entry_is_written_again_as_it_was(revision):
    export = ROOT / "tests" / "frozen" / revision / "export.jsonl.gz"
    lines = gzip.decompress(export.read_bytes()).splitlines()
    records = [each for each in map(json.loads, lines) if "body" in each]
    entries = [Entry(each["entry"], each["body"], each["digest"]) for each in records]
    assert {entry.facts["kind"] for entry in entries} == KINDS_IN[revision]
    for entry in entries:
        same = without_nulls if entry.facts["kind"] == "refusal" else dict
        assert same(encode(entry.event, entry.event.at, entry.event.by)) == same(entry.facts)


NEWER = {
    "a fact": lambda facts: facts.update(moons=3),
    "a nested fact": lambda facts: facts["test"].update(moons=5),
}


def rewrite_last(log, db, change, *, relink=True):
    (_, before), (body, digest) = log.sql("SELECT body, digest FROM entries ORDER BY number").values
    change(facts := json.loads(body))
    body = json.dumps(facts)
    digest = link(before, body) if relink else digest
    logs.tamper(db, f"UPDATE entries SET body = '{body}', digest = '{digest}' WHERE number = 2")


@pytest.mark.parametrize("change", NEWER)
def test_an_unknown_fact_is_from_a_newer_evallog(any_log, db, change):
    run = any_log.record("faults", model="m", **COUNTS)
    rewrite_last(any_log, db, NEWER[change])
    for ask in (lambda: any_log.show(run.id), any_log.audit, any_log.verify):
        with pytest.raises(evallog.DatabaseError, match="written by a newer evallog") as caught:
            ask()
        assert caught.value.code == "database-newer"
    any_log.export("newer.jsonl")
    with pytest.raises(evallog.InputError, match="written by a newer evallog"):
        evallog.connect("other.db").import_log("newer.jsonl")


def test_an_unknown_kind_is_from_a_newer_evallog(log):
    log.record("faults", model="m", **COUNTS)
    rewrite_last(log, "evallog.db", lambda facts: facts.update(kind="appeal"))
    with pytest.raises(evallog.DatabaseError, match=r"newer evallog.*appeal"):
        log.verify()


def test_an_unknown_fact_that_breaks_the_chain_is_damage(log):
    log.record("faults", model="m", **COUNTS)
    rewrite_last(log, "evallog.db", NEWER["a fact"], relink=False)
    assert {each["entry"] for each in log.verify().problems} == {2}
