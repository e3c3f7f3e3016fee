"""Finding a log, making and upgrading it, and the databases that cannot be used."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy
from alembic.script import ScriptDirectory
from helpers import COUNTS, PLAN, REASON, ROOT, execute

import evallog
from benchmarks.durability.faults import obey_permissions
from benchmarks.durability.files import into_wal_mode
from benchmarks.durability.harness import Child, require_success, tell
from benchmarks.postgres import database_name
from evallog.store import database, schema
from evallog.store.database import Database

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
NEXT_REVISION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", {head!r}


def upgrade():
    op.add_column("runs", sa.Column("extra", sa.Text))
    op.execute({then!r})
"""


def layout(db):
    """Each table's columns."""
    engine = sqlalchemy.create_engine(db if "://" in db else f"sqlite:///{db}")
    try:
        found = sqlalchemy.inspect(engine).get_multi_columns()
    finally:
        engine.dispose()
    return {table: [each["name"] for each in columns] for (_, table), columns in found.items()}


def failure(cli, db, *words):
    outcome = cli(*words, "--db", db, "--json", expect=4)
    assert outcome.json["error"]["message"] in outcome.err
    return outcome.json["error"]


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


def test_the_flag_comes_before_the_variable_and_that_before_the_default(cli, monkeypatch):
    cli(*PLAN)
    monkeypatch.setenv("EVALLOG_DB", "sqlite:///variable.db")
    cli(*PLAN)
    cli(*PLAN, "--db", "odd ?#%41 한글.db")
    assert sorted(os.listdir()) == ["evallog.db", "odd ?#%41 한글.db", "variable.db"]


def test_a_log_stays_where_it_was_opened_and_can_be_pickled(log, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pickle.loads(pickle.dumps(log)) as twin:
        run = twin.record("faults", model="m", **COUNTS)
    assert list(log.runs().id) == [run.id] and os.listdir() == []


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2"])
def test_other_spellings_of_a_postgres_url(cli, postgres, scheme):
    db = postgres.new_database()
    cli(*PLAN, "--db", db.replace("postgresql", scheme))
    assert cli("verify", "--db", db, "--json").json["entries"] == 1


@pytest.mark.parametrize(
    "target",
    [
        "",
        "sqlite://log.db",
        "a\0b",
        "mysql://ann:hunter2@/log",
        "postgresql://ann:hunter2",
        "postgresql:/ann:hunter2@/log",
        "postgresql://ann:x@hunter2@/log",
        "postgresql://ann:x@hunter2?y@/log",
        "postgresql://ann:hunter2@a..b/log",
        "postgresql://ann:hunter2@/log?host=/absent&port=abc",
        "ann:hunter2@server/log",
        "dbname=log password=hunter2",
    ],
)
def test_a_target_that_cannot_be_read_is_bad_input_and_is_not_repeated(target):
    with pytest.raises(evallog.InputError) as caught:
        evallog.connect(target)
    assert "hunter2" not in caught.value.message and os.listdir() == []


def test_a_password_is_neither_printed_nor_stored(cli, postgres):
    bare = postgres.new_database(user=postgres.new_role("hunter2"))
    for db in (bare.replace("@", ":hunter2@"), f"{bare}&password=hunter2"):
        refused = "record faults --model m --tp 5 --fp 5 --fn 5 --tn 99 --threshold-source test"
        outcomes = [
            cli("list", "--db", db),
            cli(*PLAN, "--db", db),
            cli(*refused.split(), "--db", db, expect=3),
            cli("db", "upgrade", "--db", db, "--json"),
            cli("export", "log.jsonl", "--db", db),
            cli("verify", "--db", f"{db}&no_such_option=1", expect=4),
        ]
        said = "".join(each.out + each.err for each in outcomes) + repr(evallog.connect(db))
        assert database_name(bare) in said
        assert "hunter2" not in said + Path("log.jsonl").read_text()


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


def test_a_locked_log_says_so_and_can_be_read(any_log, cli, db, monkeypatch):
    with Database(db).write():
        monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "0.1")
        error = failure(cli, db, "plan", "other", *PLAN[2:])
        assert cli("verify", "--db", db, "--json").json["entries"] == 1
    assert error["code"] == "database-locked" and "EVALLOG_LOCK_TIMEOUT" in error["message"]
    monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "soon")
    assert "EVALLOG_LOCK_TIMEOUT must be" in cli(*PLAN, "--db", db, expect=2).err


def test_a_damaged_file_says_so(log, cli, tmp_path):
    log.close()
    path = tmp_path / "evallog.db"
    path.write_bytes(path.read_bytes()[:20_000])
    for words in (PLAN, ["list"], ["sql", "SELECT * FROM runs"]):
        assert failure(cli, path, *words)["code"] == "database-damaged"


def test_writes_follow_a_file_that_was_deleted_or_replaced(log):
    for name in os.listdir():
        os.remove(name)
    log.record("faults", model="first", beta=2, rationale=REASON, **COUNTS)
    for name in os.listdir():
        os.remove(name)
    with evallog.connect() as new:
        new.plan("faults", beta=2, rationale=REASON)
        run = log.record("faults", model="second", **COUNTS)
        assert list(new.runs().id) == [run.id]


@pytest.mark.skipif(sys.platform != "linux", reason="gives up Linux capabilities")
def test_a_reader_without_write_rights_of_a_wal_file_is_told_to_retry(log, tmp_path):
    path = tmp_path / "evallog.db"
    into_wal_mode(path)

    def read():
        obey_permissions()
        path.chmod(0o444)
        restricted = Database(path)
        with pytest.raises(evallog.DatabaseError, match="changed while"), restricted.read():
            path.chmod(0o644)
            log.record("faults", model="a", **COUNTS)
            log.close()
        log.record("faults", model="b", **COUNTS)
        path.chmod(0o444)
        with restricted.read() as reader:
            tell(reader.models("faults"))

    child = Child(read).wait()
    require_success([child])
    assert child.told == [["a", "b"]]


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


def test_a_newer_log_is_left_untouched_even_by_a_log_that_was_open(any_log, cli, db):
    execute(db, "UPDATE evallog_version SET version_num = '9999'")
    for words in (PLAN, ["list"], ["db", "upgrade"]):
        error = failure(cli, db, *words)
        assert error["code"] == "database-newer" and "Upgrade evallog" in error["message"]
    with pytest.raises(evallog.DatabaseError, match="newer evallog"):
        any_log.record("faults", model="m", **COUNTS)
    execute(db, f"UPDATE evallog_version SET version_num = '{schema.REVISIONS[-1]}'")
    assert any_log.verify().entries == 1


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Makes this evallog a later one, whose migration adds a column and then runs some SQL."""
    known = schema.REVISIONS

    def install(then):
        folder = shutil.copytree(ROOT / "migrations", tmp_path / f"migrations{len(then)}")
        (folder / "versions/9999.py").write_text(NEXT_REVISION.format(head=known[-1], then=then))
        monkeypatch.setattr(database, "migrations_folder", lambda: folder)
        monkeypatch.setattr(schema, "REVISIONS", (*known, "9999"))

    return install


def test_an_older_log_asks_for_an_upgrade_and_survives_a_failed_one(any_log, cli, db, release):
    any_log.record("faults", model="old", **COUNTS)
    before, head, old = layout(db), any_log.verify().head, schema.REVISIONS[-1]
    release("SELECT * FROM no_such_table")
    assert "no_such_table" in failure(cli, db, "db", "upgrade")["message"]
    assert layout(db) == before
    for words in (PLAN, ["list"]):
        error = failure(cli, db, *words)
        assert error["code"] == "database-older" and "`evallog db upgrade`" in error["message"]
    release("SELECT 1")
    upgraded = cli("db", "upgrade", "--db", db, "--json").json
    assert (upgraded["from"], upgraded["to"], layout(db)["runs"][-1]) == (old, "9999", "extra")
    any_log.record("faults", model="new", **COUNTS)
    verification = any_log.verify(head=head)
    assert verification.ok and not verification.notes
    with pytest.raises(sqlalchemy.exc.IntegrityError, match="append-only"):
        execute(db, "DELETE FROM runs")


def test_a_first_write_that_fails_in_its_migration_leaves_no_table(cli, db, release):
    release("SELECT * FROM no_such_table")
    failure(cli, db, *PLAN)
    assert layout(db) == {}
    release("SELECT 1")
    assert "Created a new log" in cli(*PLAN, "--db", db).err


def test_db_upgrade_makes_a_log_and_then_changes_nothing(cli, db):
    assert "Created a new log" in cli("db", "upgrade", "--db", db).prose
    assert "is up to date" in cli("db", "upgrade", "--db", db).prose
    assert cli("verify", "--db", db, "--json").json["entries"] == 0


def test_the_known_revisions_are_those_of_the_migrations_which_import_no_live_code():
    scripts = list(ScriptDirectory(str(database.migrations_folder())).walk_revisions())
    assert tuple(script.revision for script in reversed(scripts)) == schema.REVISIONS
    for script in scripts:
        lines = Path(script.path).read_text().splitlines()
        assert not [line for line in lines if line.startswith(("from evallog", "import evallog"))]


def test_alembic_upgrades_and_checks_in_the_checkout(cli, db):
    for words in (["upgrade", "head"], ["check"]):
        line = [sys.executable, "-m", "alembic", "-x", f"db={db}", *words]
        done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "No new upgrade operations" in done.stdout
    assert "Created" not in cli(*PLAN, "--db", db).err
