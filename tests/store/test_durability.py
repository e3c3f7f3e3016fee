"""A short cut of benchmarks/durability. Each scenario holds its own assertions."""

import subprocess
import sys

import pytest
from helpers import ROOT

from benchmarks.durability import faults, files, kills, races
from benchmarks.durability.harness import Site, warm_up
from benchmarks.postgres import Postgres

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(sys.platform != "linux", reason="the scenarios are for Linux"),
]


def name_of(scenario):
    return scenario.__name__


@pytest.fixture(scope="module", autouse=True)
def warm(tmp_path_factory):
    warm_up(Site(tmp_path_factory.mktemp("warm")))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setenv("EVALLOG_LOCK_TIMEOUT", "300")


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path):
    server = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return Site(tmp_path, server)


def test_24_processes_record_into_a_new_database_while_others_list(site):
    races.first_use(site, writers=24)


@pytest.mark.parametrize("race", [r for r in races.RACES if r is not races.first_use], ids=name_of)
def test_rules_hold_under_a_race(site, race):
    race(site, writers=4)


@pytest.mark.parametrize("job", kills.JOBS)
def test_killed_writers_lose_nothing_acknowledged_and_leave_nothing_partial(site, job):
    kills.kill_writers(site, job, kills=3, rows=10_000)


@pytest.mark.parametrize("fault", faults.ON_BOTH, ids=name_of)
def test_a_fault_gets_its_message_and_loses_nothing(site, fault):
    fault(site)


def test_a_disk_that_gives_out_in_mid_write(tmp_path):
    faults.file_size_limit(Site(tmp_path))


@pytest.mark.parametrize("case", files.CASES, ids=name_of)
def test_what_is_done_to_a_sqlite_file_loses_nothing(tmp_path, case):
    case(Site(tmp_path), runs=4)


def test_long_readers_give_way_and_keep_their_view(tmp_path):
    files.long_readers(Site(tmp_path), rows=2000)


def test_a_file_that_is_mounted_alone(tmp_path):
    if not files.can_mount():
        pytest.skip("this user cannot make a mount namespace")
    files.mounted_alone(Site(tmp_path))


def test_a_wrong_password(tmp_path, postgres):
    faults.wrong_password(Site(tmp_path, postgres))


@pytest.mark.usefixtures("postgres")
def test_postgres_stopped_in_mid_write(tmp_path):
    # Other tests share the fixture's server, so the one that crashes is this test's own.
    with Postgres() as server:
        faults.server_stopped(Site(tmp_path, server))


def test_the_program_runs_the_scenarios_asked_for():
    line = "-m benchmarks.durability --database sqlite --only duplicate --writers 2"
    done = subprocess.run([sys.executable, *line.split()], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("ok: one run from 2 identical records\n")
