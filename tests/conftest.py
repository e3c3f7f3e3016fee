import gc
import json
import logging
import os
import re
import shutil
import uuid
from dataclasses import dataclass

import pytest
from helpers import REASON, blocks, execute, unavailable
from logs import fill

import evallog
from benchmarks.postgres import Postgres, server_programs
from evallog.basics.messages import on_command_line
from evallog.cli.app import run


def pytest_addoption(parser):
    parser.addoption(
        "--first-case",
        action="store_true",
        help="run only the first case of each parametrized test, for a wide but quick cut",
    )
    parser.addoption(
        "--later-cases", action="store_true", help="run only the cases that --first-case leaves out"
    )


def pytest_collection_modifyitems(config, items):
    first_cases = {}
    for item in items:
        # A heavy case must not stand in for a test's ordinary cases.
        key = item.nodeid.partition("[")[0], bool(item.get_closest_marker("heavy"))
        first_cases.setdefault(key, item)
    if config.getoption("--first-case"):
        items[:] = first_cases.values()
    elif config.getoption("--later-cases"):
        left_out = set(first_cases.values())
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    # The imported libraries hold millions of objects, which every full collection would visit.
    gc.freeze()


def pytest_configure():
    # Workers, which start later, would otherwise each spin a thread on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Without bytecode, each of the hundreds of processes that tests start compiles evallog anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in an empty folder, as the user `tester`, at 80 columns."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EVALLOG_DB", raising=False)
    monkeypatch.setenv("EVALLOG_USER", "tester")
    monkeypatch.setenv("COLUMNS", "80")
    # MLflow 2's migrations leave a handler that writes to the closed stderr of an earlier test.
    for handler in list(logging.root.handlers):
        if type(handler) is logging.StreamHandler:
            logging.root.removeHandler(handler)
    # A page that an earlier test served on this thread would leave messages naming flags.
    on_command_line.set(False)


@pytest.fixture(scope="session")
def postgres():
    if server_programs() is None:
        unavailable("no PostgreSQL server is installed")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    """Where a new log can be made, on each database in turn."""
    if request.param == "sqlite":
        return str(tmp_path / "log.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def team(postgres):
    """A URL for each documented role. Names get an ending, since a server's roles are global."""
    ending = uuid.uuid4().hex
    names = r"\b(evallog(_owner|_reader|_writer)?|ci|dashboard)\b"
    written = [code for language, code in blocks("docs/reference/postgres.md") if language == "sql"]
    setup, grants = (re.sub(names, rf"\1_{ending}", each) for each in written)
    for statement in setup.split(";")[:-1]:
        postgres.execute(statement)
    logins = {"owner": "evallog_owner", "writer": "ci", "reader": "dashboard"}
    urls = {k: postgres.url(f"evallog_{ending}", f"{name}_{ending}") for k, name in logins.items()}
    with evallog.connect(urls["owner"]) as log:
        log.upgrade()
    execute(urls["owner"], grants)
    return urls


def plan_faults(db):
    with pytest.MonkeyPatch.context() as patch, evallog.connect(db) as opened:
        patch.setenv("EVALLOG_USER", "tester")
        opened.plan("faults", beta=2, rationale=REASON)
    return db


@pytest.fixture(scope="session")
def planned_file(tmp_path_factory):
    """A SQLite log with one plan. Copying it is far quicker than running the migrations."""
    return plan_faults(tmp_path_factory.mktemp("planned") / "log.db")


@pytest.fixture
def log(planned_file):
    """./evallog.db, which `cli` also uses, with the experiment `faults` planned at β = 2."""
    shutil.copy(planned_file, "evallog.db")
    with evallog.connect() as opened:
        yield opened


@pytest.fixture
def any_log(db, planned_file):
    """The same as `log`, on each database in turn."""
    if "://" in db:
        plan_faults(db)
    else:
        shutil.copy(planned_file, db)
    with evallog.connect(db) as opened:
        yield opened


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """The export of a filled log, and its runs' ids by name."""
    folder = tmp_path_factory.mktemp("export")
    with evallog.connect(folder / "full.db") as log:
        log.plan("faults", beta=2, rationale=REASON)
        ids = {name: run.id for name, run in fill(log).items()}
        log.export(folder / "full.jsonl")
    return folder / "full.jsonl", ids


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} in JSON"))

    @property
    def prose(self):
        """The output with its wrapping undone."""
        return " ".join(self.out.split())


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit code unless `expect` is None."""

    def call(*words, expect=0):
        capsys.readouterr()
        outcome = Outcome(run([str(word) for word in words]), *capsys.readouterr())
        assert expect in (None, outcome.code), outcome.err + outcome.out
        return outcome

    return call
