"""Ctrl-C at any moment leaves the log free and whole, even while the exception is kept.

Python raises KeyboardInterrupt when a function starts or a built-in returns. A profile function
raises it at each of those points in turn, so every run of these tests tries the same points.
"""

import itertools
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from helpers import COUNTS, REASON, execute

import evallog
from benchmarks.durability.files import into_wal_mode
from evallog.store import forks
from evallog.store.database import Database

# Python reports, and then drops, an interrupt that lands in a finalizer.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

NUMBERS = itertools.count()
CALLS = {
    "record": lambda log: log.record("faults", model="m", seed=next(NUMBERS), **COUNTS),
    "list": lambda log: log.run_rows(limit=1),
    "sql": lambda log: log.sql_rows("SELECT 1"),
}


def run_interrupted(call, place=None):
    """Return the places that `call` passed, and the exception of interrupting it at `place`.

    A place is a point in the code, with the three callers that led there.
    """
    passed = {}

    def profile(frame, event, _):
        if event in ("call", "c_return"):
            here, caller = [event], frame
            while caller and len(here) < 5:
                here.append((caller.f_code, caller.f_lasti))
                caller = caller.f_back
            passed[tuple(here)] = None
            if tuple(here) == place:
                raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        call()
        sys.setprofile(None)
    except BaseException as error:
        sys.setprofile(None)
        return list(passed), error
    return list(passed), None


def require_free(db):
    """Take the strongest lock that there is, as another program would."""
    assert not forks.process.holds
    if "://" in db:
        lock = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'evallog')})"
        execute(db, f"SET lock_timeout = '20s'; {lock}; LOCK TABLE entries, runs")
        return
    with closing(sqlite3.connect(db, timeout=0)) as connection:
        connection.executescript("BEGIN EXCLUSIVE; ROLLBACK")


def interrupt_everywhere(log, db, call, stride, prepare=lambda: None):
    kept = []
    for _ in range(2):
        prepare()
        places, _ = run_interrupted(lambda: call(log))
    other = Database(db)

    def write_nothing():
        with other.write():
            pass

    with ThreadPoolExecutor(1) as other_thread:
        for place in places[::stride]:
            prepare()
            passed, error = run_interrupted(lambda: call(log), place)
            # Not every call passes every place: the state of git, for one, is cached for a while.
            if place in passed:
                kept.append(error)
            cause = error
            while cause and not isinstance(cause, KeyboardInterrupt):
                cause = cause.__context__
            assert cause or not error, (place, error)
            require_free(db)
            other_thread.submit(write_nothing).result(timeout=60)
            call(log)
    other.close()
    assert sum(isinstance(error, KeyboardInterrupt) for error in kept) > 0.9 * len(kept) > 5
    assert log.verify().ok


@pytest.mark.parametrize("stride", [41, pytest.param(7, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_leaves_no_lock_and_the_log_usable(any_log, db, name, stride):
    interrupt_everywhere(any_log, db, CALLS[name], stride)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["record", "list"])
def test_an_interrupt_leaves_no_lock_on_a_file_in_wal_mode(log, name):
    def prepare():
        log.close()
        into_wal_mode("evallog.db")

    interrupt_everywhere(log, "evallog.db", CALLS[name], 17, prepare)


def test_an_interrupt_does_not_erase_or_block_a_log_in_memory():
    with evallog.connect(":memory:") as log, ThreadPoolExecutor(1) as other_thread:
        log.plan("faults", beta=2, rationale=REASON)
        first = CALLS["record"](log)
        places, _ = run_interrupted(lambda: CALLS["record"](log))
        kept = []
        for place in places[::23]:
            kept.append(run_interrupted(lambda: CALLS["record"](log), place))
            runs = other_thread.submit(log.run_rows).result(timeout=60)
            assert runs[-1]["id"] == first.id
        assert log.verify().ok and len(kept) > 20


def test_a_kept_error_does_not_keep_the_lock_of_a_half_read_query(log):
    log.plan("fraud", beta=1, rationale=REASON)
    with pytest.raises(ZeroDivisionError), Database().write() as writer:
        rows = writer.connection.exec_driver_sql("SELECT * FROM entries")
        rows.fetchone()
        raise ZeroDivisionError
    require_free("evallog.db")


def test_an_interrupt_while_waiting_leaves_the_other_writer_alone(any_log, db):
    holding, interrupted = threading.Event(), threading.Event()

    def hold_the_lock():
        with Database(db).write() as writer:
            holding.set()
            interrupted.wait(60)
            return writer.head().number

    def interrupt_the_wait(frame, event, argument):
        sleeps = event == "c_call" and argument.__name__ == "sleep"
        sends = event == "call" and "advisory" in str(frame.f_locals.get("query"))
        if sleeps or sends:
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool:
        holder = pool.submit(hold_the_lock)
        holding.wait(60)
        with pytest.raises(KeyboardInterrupt):
            sys.setprofile(interrupt_the_wait)
            CALLS["record"](any_log)
        interrupted.set()
        assert holder.result() == 1
    require_free(db)
    with evallog.connect(db) as other:
        assert [CALLS["record"](other).id] == list(any_log.runs().id)
