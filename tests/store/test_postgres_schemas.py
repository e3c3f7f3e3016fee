"""Which log is meant when a Postgres database has several schemas."""

import pytest
from helpers import COUNTS, PLAN, execute

import evallog
from benchmarks.postgres import database_name


def schemas_with_a_log(log):
    query = "SELECT schemaname AS name FROM pg_tables WHERE tablename = 'entries' ORDER BY 1"
    return [row["name"] for row in log.sql_rows(query)[1]]


@pytest.fixture
def team(postgres):
    """The administrator's URL of a new database, the role of a job, and that role's URL."""
    db, role = postgres.new_database(), postgres.new_role("secret")
    return db, role, db.replace(db[: db.index("@")], f"postgresql://{role}:secret")


def grant(db, role, schema):
    execute(
        db,
        f"GRANT USAGE ON SCHEMA {schema} TO {role}",
        f"GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA {schema} TO {role}",
    )


def test_a_role_with_a_schema_of_its_own_uses_the_log_on_its_path(team, cli):
    db, role, theirs = team
    cli(*PLAN, "--db", db)
    grant(db, role, "public")
    execute(db, f"CREATE SCHEMA AUTHORIZATION {role}")
    execute(theirs, "CREATE TABLE runs (note TEXT)", "CREATE TABLE notes (note TEXT)")
    assert "Created" not in cli("plan", "other", *PLAN[2:], "--db", theirs).err
    with evallog.connect(theirs) as job, evallog.connect(db) as admin:
        run = job.record("faults", model="m", **COUNTS)
        assert list(job.runs().id) == list(admin.runs().id) == [run.id]
        assert job.verify().to_dict() == admin.verify().to_dict() and job.verify().ok
        assert schemas_with_a_log(job) == ["public"] and job.sql("SELECT * FROM notes").empty


def test_a_log_in_one_roles_schema_is_not_doubled_by_another(team, cli):
    db, role, theirs = team
    execute(db, f"CREATE SCHEMA AUTHORIZATION {role}")
    cli(*PLAN, "--db", theirs)
    way_on = f"options=-csearch_path={role}"
    assert way_on in cli("verify", "--db", db, expect=4).err
    for words in (PLAN, ["db", "upgrade"]):
        error = cli(*words, "--db", db, "--json", expect=4).json["error"]
        assert error["code"] == "database-ambiguous" and way_on in error["message"]
    assert cli("verify", "--db", f"{db}&{way_on}", "--json").json["entries"] == 1
    assert "a second log" in cli(*PLAN, "--db", f"{db}&options=-csearch_path=public").err
    assert schemas_with_a_log(evallog.connect(db)) == sorted([role, "public"])


def test_a_role_that_cannot_read_the_other_log_gets_its_own_and_is_told(team, cli):
    db, role, theirs = team
    execute(db, 'CREATE SCHEMA "Team A"', f"CREATE SCHEMA AUTHORIZATION {role}")
    execute(db, f'ALTER DATABASE {database_name(db)} SET search_path = "$user", "Team A"')
    cli(*PLAN, "--db", db)
    assert 'The schema "Team A" has a log' in cli(*PLAN, "--db", theirs).err
    assert cli("verify", "--db", db, "--json").json["ok"]
