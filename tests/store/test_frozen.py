"""What each schema version stored must open, verify and take writes in every later one."""

import json

import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from helpers import COUNTS, ROOT, execute, simulated
from old_logs import FROZEN, KINDS_IN, thaw
from sqlalchemy import Column, Text
from sqlalchemy.exc import DBAPIError

import evallog
from evallog.entries.codec import KINDS
from evallog.store.database import Database
from evallog.store.schema import REVISIONS


def within(old, new):
    """Later versions may add keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    return old == new


def check_what_0003_added(log):
    retuned = log.show("team@champion")
    assert [approval["by"] for approval in retuned.approvals] == ["reviewer"]
    corrected = log.show(retuned.retuned_from)
    assert corrected.threshold < retuned.threshold and not corrected.observations
    assert log.show("money@champion").metrics["savings"] > 0
    assert log.show("outages@champion").incidents["caught"] > 0
    assert list(log.show("tags@champion").by_label) == ["rare", "spam", "threat"]
    for experiment in ("team", "sampled", "money", "outages", "tags"):
        log.report(experiment, "report.html")


def check(db, folder):
    facts = json.loads((folder / "facts.json").read_text())
    with evallog.connect(db) as log:
        verified = log.verify(recompute=True)
        assert (verified.problems, verified.head) == ([], facts["head"])
        assert all(within(run, log.show(run["id"]).to_dict()) for run in facts["runs"])
        assert all(map(within, facts["aliases"], log.alias_rows()))
        assert "trigger" not in str(verified.notes)
        kinds = set(log.sql("SELECT kind FROM entries")["kind"])
        assert kinds == KINDS_IN.get(folder.name, set(KINDS))
        if "submission" in kinds:
            labels = simulated(8, 0, 300, 0.15, 3)[["id", "label"]]
            assert log.reveal("payments", test_set="may", truth=labels).runs[0].blind
        if "approval" in kinds:
            check_what_0003_added(log)
        assert list(log.runs("faults", where="weighted=yes").model) == ["weighted"]
        assert log.compare("faults", "gbm", "forest").paired and log.audit().ok
        for experiment in ("faults", "parts"):
            log.report(experiment, "report.html")

        champion = log.show("faults@champion")
        files = {name: folder / f"simulated_{name}.csv" for name in ("validation", "test")}
        same = {"seed": 0, "params": champion.params, "group_col": "site", **files}
        assert log.record("faults", model="gbm", **same).id == champion.id
        assert log.record("faults", model="new", **files).test_set == champion.test_set
        log.record("faults", model="newer", **COUNTS)
        log.observe(champion, events=8000, alerts=1000, confirmed=650)
        ids = log.sql("SELECT id FROM observations")["id"]
        assert ids.is_unique and ids.str.fullmatch("[0-9a-f]{12}").all()
        assert log.verify(head=facts["head"]).ok
    for statement in ("DELETE FROM waivers", "UPDATE observations SET id = 'other'"):
        with pytest.raises(DBAPIError, match="append-only"):
            execute(db, statement)


@pytest.mark.parametrize("revision", FROZEN)
def test_a_frozen_database_is_upgraded_and_then_written_to(revision, db, cli):
    thaw(revision, db)
    if revision != REVISIONS[-1]:
        assert "`evallog db upgrade`" in cli("list", "--db", db, expect=4).err
    cli("db", "upgrade", "--db", db)
    check(db, ROOT / "tests" / "frozen" / revision)


@pytest.mark.parametrize("revision", FROZEN)
def test_a_frozen_export(revision, db):
    folder = ROOT / "tests" / "frozen" / revision
    with evallog.connect(db) as log:
        log.import_log(folder / "export.jsonl.gz")
    check(db, folder)


def test_every_earlier_version_is_frozen():
    assert set(REVISIONS[:-1]) <= set(FROZEN) <= set(REVISIONS)


def test_a_table_that_the_latest_migration_adds_is_guarded_and_granted(team):
    with Database(team["owner"]).migrating() as connection:
        add_example_table(connection)
    execute(team["writer"], "SELECT * FROM examples", "INSERT INTO examples SELECT * FROM examples")
    with pytest.raises(DBAPIError, match="permission denied"):
        execute(team["reader"], "INSERT INTO examples SELECT * FROM examples")
    with pytest.raises(DBAPIError, match="append-only"):
        execute(team["owner"], "TRUNCATE examples")


def test_a_table_that_the_latest_migration_adds_is_guarded_on_sqlite(log):
    run = log.record("faults", model="m", **COUNTS)
    with Database().migrating() as connection:
        add_example_table(connection)
    insert = f"INTO examples VALUES (1, 'faults', '{run.id}', '2026', 'ann')"
    execute("evallog.db", f"INSERT {insert}")
    for statement in (f"REPLACE {insert}", "DELETE FROM examples", "UPDATE examples SET entry = 2"):
        with pytest.raises(DBAPIError, match="append-only"):
            execute("evallog.db", statement)


def add_example_table(connection):
    migration = ScriptDirectory(str(ROOT / "migrations")).get_revision("0003").module
    with Operations.context(MigrationContext.configure(connection)):
        migration.create_event_table("examples", [Column("run_id", Text)])
