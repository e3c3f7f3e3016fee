"""What the database itself refuses: bad values, and any change to a stored row."""

import pytest
from helpers import COUNTS, REASON, execute
from sqlalchemy import CheckConstraint
from sqlalchemy.exc import IntegrityError
from store_helpers import TABLES, fill

import evallog
from evallog.basics.terms import METRICS
from evallog.entries.events import Retraction
from evallog.store.database import Database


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
