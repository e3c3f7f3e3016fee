"""Where a scenario runs, and the forked processes that it runs."""

import importlib
import itertools
import json
import os
import random
import select
import signal
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import sqlalchemy

import evallog
from benchmarks.postgres import Postgres
from evallog.cli.app import run

REASON = "A missed failure loses data; a false alarm costs ten minutes of review."
PLAN = {"beta": 2, "rationale": REASON}
COUNTS = {"tp": 73, "fp": 41, "fn": 27, "tn": 4859, "threshold_source": "validation"}
# Only a process that hangs takes this long.
_HUNG_SECONDS = 600
_CRASHED = 70


@dataclass
class Site:
    """SQLite files in `folder` or, given a server, databases there."""

    folder: Path
    server: Postgres | None = None
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def new_db(self):
        if self.server:
            return self.server.new_database()
        return os.path.join(tempfile.mkdtemp(dir=self.folder), "log.db")

    def planned_db(self, db=None):
        db = db or self.new_db()
        with evallog.connect(db) as log:
            log.plan("faults", **PLAN)
        return db

    def discard(self, db):
        if self.server:
            self.server.drop_database(db)
        else:
            for path in Path(db).parent.iterdir():
                path.unlink()


def warm_up(site):
    """Loads what writers need once, so that each fork starts at once."""
    importlib.import_module("evallog.transfer.archive")
    importlib.import_module("evallog.audit.gate")
    db = site.planned_db()
    with evallog.connect(db) as log:
        record_scores(log, 0, 500).to_dict()
    site.discard(db)


def scored(rows_seed, model_seed, rows):
    labels = np.random.default_rng(rows_seed).random(rows) < 0.1
    noise = np.random.default_rng([rows_seed, model_seed, 1]).normal(size=rows)
    return labels.astype(int), 1 / (1 + np.exp(2 - 2.5 * labels - noise))


def record_scores(log, seed, rows, **more):
    splits = {"validation": scored(1, seed, rows), "test": scored(2, seed, rows)}
    return log.record("faults", model="scores", seed=seed, **splits, **more)


def submit_scores(log, seed, rows, model="scores"):
    test = {"id": np.arange(rows), "score": scored(2, seed, rows)[1]}
    splits = {"validation": scored(1, seed, rows), "test": test}
    return log.submit("faults", model=model, seed=seed, test_set="q1", **splits)


def reveal_scores(log, rows):
    """The ids of the runs."""
    truth = {"id": np.arange(rows), "label": scored(2, 0, rows)[0]}
    return [run.id for run in log.reveal("faults", test_set="q1", truth=truth).runs]


def record_counts(log, seed, **more):
    params = {f"p{number}": number for number in range(8)}
    return log.record("faults", model="counts", seed=seed, params=params, **COUNTS | more)


def verified_ids(db):
    """The ids of all runs, once `verify` has passed."""
    with evallog.connect(db) as log:
        verification = log.verify()
        assert verification.ok and not verification.notes, verification.to_dict()
        return sorted(run["id"] for run in log.run_rows(retracted=True))


def on_write_steps(action):
    """Calls action(step) before each statement that writes, and before the commit after them."""
    steps, writing = itertools.count(), False

    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute")
    def statement(connection, cursor, text, *_):
        nonlocal writing
        if text.lstrip().upper().startswith(("INSERT", "WITH NEW_", "CREATE", "DELETE")):
            writing = True
            action(next(steps))

    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "commit")
    def commit(connection):
        nonlocal writing
        if writing:
            writing = False
            action(next(steps))


def tell(value):
    """From a child to its parent. Once this returns, a kill cannot take it back."""
    os.write(sys.stdout.fileno(), f"{json.dumps(value)}\n".encode())


class Child:
    """A forked process that runs work(*arguments). What that returns is its exit code."""

    def __init__(self, work, *arguments):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self._alive, held = os.pipe()
        self.code = self.out = self.err = None
        self.pid = os.fork()
        if not self.pid:
            self._be(work, arguments)
        os.close(held)

    def _be(self, work, arguments):
        code = _CRASHED
        try:
            sys.stdout, sys.stderr = (
                os.fdopen(file.fileno(), "w", 1, closefd=False) for file in self._files
            )
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            code = work(*arguments) or 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def has_ended(self, within=0):
        return bool(select.select([self._alive], [], [], within)[0])

    def has_spoken(self):
        return os.fstat(self._files[0].fileno()).st_size > 0

    def await_speech(self):
        while not self.has_spoken():
            assert not self.has_ended(0.01) or self.has_spoken(), self.wait().err

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def wait(self):
        hung = not self.has_ended(_HUNG_SECONDS)
        if hung:
            self.kill()
        self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        os.close(self._alive)
        self.out, self.err = map(_drained, self._files)
        assert not hung, f"a process hung: {self.err}"
        return self

    @property
    def told(self):
        # A kill may cut the last line short.
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


def _drained(file):
    with file:
        file.seek(0)
        return file.read().decode()


def together(work, count):
    """Starts work(0), work(1) and so on at one instant, and waits for them all."""
    gate, opener = os.pipe()

    def waiting(number):
        os.close(opener)
        os.read(gate, 1)
        return work(number)

    children = [Child(waiting, number) for number in range(count)]
    os.close(opener)
    os.close(gate)
    return [child.wait() for child in children]


def require_success(children):
    for child in children:
        assert child.code == 0, f"exit {child.code}: {child.err}"


def command(db, *words, before=None):
    """An evallog command with --json, in a process of its own that first calls `before`."""

    def work():
        if before:
            before()
        return run([*map(str, words), "--db", db, "--json"])

    return Child(work).wait()
