"""The examples of the manual's schema.md and postgres.md, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COUNTS, REASON, blocks, execute, page, record_verified, refused
from sqlalchemy.exc import ProgrammingError

import evallog
from benchmarks.postgres import server_programs
from evallog.entries.codec import KINDS
from evallog.store import schema


def examples(name, language):
    return [code for written_in, code in blocks(f"docs/reference/{name}") if written_in == language]


def test_every_table_column_and_kind_is_documented():
    tables = schema.metadata.tables
    names = {*tables, *KINDS, *(column.name for each in tables.values() for column in each.columns)}
    assert not names - set(re.findall(r"`(\w+)`", page("docs/reference/schema.md")))


def test_the_example_queries_answer_their_questions(db):
    with evallog.connect(db) as log:
        log.plan("disk-faults", beta=2, rationale=REASON)
        first, second, withdrawn = (
            record_verified(log, seed=seed, experiment="disk-faults", params={"depth": 6 - seed})
            for seed in range(3)
        )
        log.retract(withdrawn, reason=REASON)
        log.promote(first, reason=REASON)
        log.promote(second, reason=REASON)
        with refused("tuned-on-test"):
            log.record("disk-faults", model="m", **COUNTS | {"threshold_source": "test"})
        means, depths, aliases, refusals, space = (
            [list(row.values()) for row in log.sql_rows(query)[1]]
            for query in examples("schema.md", "sql")
        )
    mean = pytest.approx((first.metrics["fbeta"] + second.metrics["fbeta"]) / 2)
    assert means == [[first.test_set, "gbm", 2, mean]]
    assert [row[:2] for row in depths] == [[withdrawn.id, 4], [second.id, 5], [first.id, 6]]
    assert aliases == [["disk-faults", "champion", "gbm", second.threshold]]
    assert refusals == [["tester", "tuned-on-test", 1]]
    assert space[0][0] == 8 and space[0][1] > 6 * 2000 * 6


def test_the_script_finds_the_head(log, capsys):
    log.record("faults", model="모델", **COUNTS)
    exec(examples("schema.md", "python")[0])
    assert capsys.readouterr().out.strip() == log.verify().head


def test_each_role_can_do_what_is_documented_and_no_more(team, cli):
    with evallog.connect(team["writer"]) as log:
        log.plan("faults", beta=2, rationale=REASON)
        run, other = record_verified(log), record_verified(log, "forest")
        log.compare("faults", save="Both.", draws=200)
        log.promote(run, reason=REASON)
        log.observe(run, events=9000, alerts=900, confirmed=500)
        log.demote("faults@champion", reason=REASON)
        log.retract(other, reason=REASON)
        with refused("tuned-on-test"):
            log.record("faults", model="m", **COUNTS | {"threshold_source": "test"})
        log.waive(log.record("faults", model="m", **COUNTS), "refused-earlier", reason=REASON)
        head = log.verify().head
    reads = f"list; show {run.id}; compare faults; history faults; aliases; audit; export log.jsonl"
    for words in [*map(str.split, reads.split(";")), ["sql", "SELECT * FROM entries"]]:
        cli(*words, "--db", team["reader"])
    for role, words in [
        ("reader", ["retract", run.id, "--reason", REASON]),
        ("writer", ["prune", "faults"]),
    ]:
        assert "Check its grants" in cli(*words, "--db", team[role], expect=4).err
    for statement in ("ALTER TABLE runs DISABLE TRIGGER runs_guard", "DROP TABLE waivers"):
        with pytest.raises(ProgrammingError, match="must be owner"):
            execute(team["writer"], statement)
    assert cli("verify", "--db", team["reader"], "--json").json["head"] == head
    assert cli("prune", "faults", "--db", team["owner"], "--json").json["bytes"] > 0


def test_a_readers_dump_restores_to_the_same_guarded_log(team, postgres):
    with evallog.connect(team["writer"]) as log:
        log.plan("faults", beta=2, rationale=REASON)
        record_verified(log)
        before = log.verify().to_dict()
    restored = postgres.new_database(user=re.search("//(.*)@", team["owner"])[1])
    path = os.pathsep.join([str(server_programs()), str(Path(sys.executable).parent), os.defpath])
    variables = os.environ | {"PATH": path, "EVALLOG_DB": team["reader"], "RESTORED_DB": restored}
    script = "".join(each for each in examples("postgres.md", "sh") if each.startswith("pg_"))
    done = subprocess.run(["sh", "-ec", script], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with evallog.connect(restored) as log:
        assert log.verify().to_dict() == before
        assert log.prune("faults").bytes > 0
