"""Making a log, and the errors for databases that cannot be used."""

import os
from pathlib import Path

from helpers import COUNTS, PLAN, REASON, execute
from store_helpers import failure, layout

import evallog
from benchmarks.postgres import database_name

READERS = [
    ["show", "abc"],
    ["plan", "faults"],
    ["compare", "faults"],
    ["history", "faults"],
    ["aliases"],
    ["audit"],
    ["verify"],
    ["export", "out.jsonl"],
    ["sql", "SELECT 1"],
]


def test_commands_that_only_read_create_nothing(cli, db, tmp_path):
    for words in [*READERS, ["retract", "abc", "--reason", REASON], ["prune", "faults"]]:
        assert failure(cli, db, *words)["code"] == "database-missing", words
    listing = cli("list", "--db", db, "--json")
    assert listing.json == [] and "There is no log at" in listing.err
    cli("plan", "faults", "--beta", "-1", "--rationale", REASON, "--db", db, expect=2)
    assert os.listdir(tmp_path) == [] and layout(db) == {}


def test_the_first_write_says_where_the_log_was_made(cli, db):
    assert f"Created a new log at {db}\n" in cli(*PLAN, "--db", db).err
    assert "Created" not in cli(*PLAN, "--db", db).err


def test_a_server_that_is_not_there(cli, tmp_path):
    db = f"postgresql://ann:hunter2@/log?host={tmp_path}"
    for words in (PLAN, ["list"]):
        error = failure(cli, db, *words)
        assert error["code"] == "database-unreachable" and "hunter2" not in error["message"]


def test_a_connection_lost_between_calls_is_made_again(postgres):
    db = postgres.new_database()
    with evallog.connect(db) as log:
        log.plan("faults", beta=2, rationale=REASON)
        ours = f"FROM pg_stat_activity WHERE datname = '{database_name(db)}'"
        postgres.execute(f"SELECT pg_terminate_backend(pid, 60000) {ours}")
        assert log.record("faults", model="m", **COUNTS).id == log.runs().id[0]


def test_a_path_that_cannot_hold_a_log(cli, tmp_path):
    (tmp_path / "file").touch()
    for db, words in {
        "absent/log.db": "there is no folder",
        "file/log.db": "there is no folder",
        ".": "is not a file",
        "x" * 300: "too long",
    }.items():
        assert words in failure(cli, db, *PLAN)["message"]
    assert os.listdir() == ["file"]


def test_a_damaged_file_says_so(log, cli, tmp_path):
    log.close()
    path = tmp_path / "evallog.db"
    path.write_bytes(path.read_bytes()[:20_000])
    for words in (PLAN, ["list"], ["sql", "SELECT * FROM runs"]):
        assert failure(cli, path, *words)["code"] == "database-damaged"


def test_another_tools_database_is_left_untouched(cli, db):
    theirs = ["CREATE TABLE alembic_version (version_num TEXT)", "CREATE TABLE runs (uuid TEXT)"]
    execute(db, *theirs, "INSERT INTO runs VALUES ('theirs')")
    content = None if "://" in db else Path(db).read_bytes()
    for words in (PLAN, ["list"], ["db", "upgrade"]):
        error = failure(cli, db, *words)
        assert error["code"] == "database-foreign" and "named runs" in error["message"]
    assert layout(db) == {"alembic_version": ["version_num"], "runs": ["uuid"]}
    assert content is None or Path(db).read_bytes() == content


def test_tables_with_other_names_can_share_the_database(cli, db):
    execute(db, "CREATE TABLE alembic_version (version_num TEXT)")
    execute(db, "INSERT INTO alembic_version VALUES ('theirs')")
    cli(*PLAN, "--db", db)
    found = cli("sql", "SELECT * FROM alembic_version", "--db", db, "--json").json
    assert found == [{"version_num": "theirs"}]
