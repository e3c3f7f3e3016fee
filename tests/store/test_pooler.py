"""A log behind a real PgBouncer in transaction mode, where clients share the server's sessions."""

import os
import shutil
import subprocess
from urllib.parse import quote

import psycopg
import pytest
from helpers import COUNTS, REASON, execute, record_verified, unavailable

import evallog
from benchmarks.postgres import database_name

SETTINGS = """
[databases]
* = host={folder} user=postgres
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 6432
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""


@pytest.fixture
def pooled(postgres):
    """The URLs of a new database: the server's own, and the pooler's, on a private socket."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if program is None:
        unavailable("PgBouncer is not installed")
    settings = postgres.folder / "pgbouncer.ini"
    settings.write_text(SETTINGS.format(folder=postgres.folder))
    user = "postgres" if os.geteuid() == 0 else None
    direct = postgres.new_database()
    with subprocess.Popen([program, settings], user=user, stderr=subprocess.PIPE) as pooler:
        try:
            assert any(b"process up" in line for line in pooler.stderr)
            yield direct, f"{direct}&port=6432"
        finally:
            pooler.kill()


@pytest.mark.heavy
def test_two_teams_share_one_session_and_keep_their_own_schemas(pooled):
    direct, url = pooled
    execute(direct, "CREATE SCHEMA team_a", "CREATE SCHEMA team_b")
    with pytest.raises(psycopg.OperationalError, match="unsupported startup parameter"):
        psycopg.connect(url, options="-cno.such_setting=1")
    with (
        evallog.connect(f"{url}&options=-csearch_path=team_a") as first,
        evallog.connect(f"{url}&options=-csearch_path=team_b") as second,
    ):
        for log in (first, second):
            log.plan("faults", beta=2, rationale=REASON)
        runs = [record_verified(first), second.record("faults", model="m", **COUNTS)]
        for log, run in zip((first, second), runs, strict=True):
            assert list(log.sql("SELECT id FROM runs").id) == [run.id]
            assert log.verify(recompute=True).ok
    with pytest.raises(evallog.DatabaseError, match="options=-csearch_path=team_a"):
        evallog.connect(url).verify()


@pytest.mark.parametrize(
    "options",
    [
        r'-csearch_path="Team\ 100%\'s"',
        r'-c statement_timeout=7s -c search_path=absent,"Team\ 100%\'s" -c work_mem=5MB',
        r'-csearch_path=public --search-path="Team\ 100%\'s"',
    ],
)
def test_a_search_path_in_the_url_means_what_it_does_to_libpq(postgres, options):
    db = postgres.new_database()
    postgres.execute('''CREATE SCHEMA "Team 100%'s"''', database_name(db))
    query = "SELECT current_schema() AS name, current_setting('work_mem') AS memory"
    with psycopg.connect(db, options=options) as connection:
        expected = connection.execute(query).fetchone()
    with evallog.connect(f"{db}&options={quote(options)}") as log:
        log.plan("faults", beta=2, rationale=REASON)
        assert tuple(log.sql(query).iloc[0]) == expected and expected[0] == "Team 100%'s"
