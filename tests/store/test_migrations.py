"""Upgrading a log's schema, and logs that are older or newer than this evallog."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy
from alembic.script import ScriptDirectory
from helpers import COUNTS, PLAN, ROOT, execute
from store_helpers import failure, layout

import evallog
from evallog.store import database, schema

NEXT_REVISION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", {head!r}


def upgrade():
    op.add_column("runs", sa.Column("extra", sa.Text))
    op.execute({then!r})
"""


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
