"""What goes wrong around a command: each gets a message and an exit code, and loses nothing."""

import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import sqlalchemy

import evallog
from benchmarks.durability.harness import (
    REASON,
    Child,
    command,
    on_write_steps,
    record_counts,
    record_scores,
    require_success,
    scored,
    tell,
    verified_ids,
)
from benchmarks.postgres import database_name
from evallog.store.database import Database

_COUNTS = "record faults --model late --tp 7 --fp 4 --fn 3 --tn 486 --threshold-source fixed"
RECORD = _COUNTS.split()
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
# A record of counts inserts an entry and a run, and commits.
# On Postgres a run's rows go in one statement, which the commit follows.
_STEPS = 2


def log_with_runs(site, db=None):
    db = site.planned_db(db)
    with evallog.connect(db) as log:
        return db, sorted([record_counts(log, 0).id, record_scores(log, 0, 500).id])


def _record_files(site, rows):
    words = ["record", "faults", "--model", "large"]
    for seed, split in enumerate(("validation", "test"), 11):
        path = site.folder / f"{split}.csv"
        table = np.column_stack(scored(seed, 0, rows))
        np.savetxt(path, table, ["%d", "%.17g"], ",", header="label,score", comments="")
        words += [f"--{split}", path]
    return words


def _record_disturbed(db, step, disturb):
    return command(db, *RECORD, before=lambda: on_write_steps(lambda at: at == step and disturb()))


def require_failure(child, code, words):
    said = f"exit {child.code}: {child.err}"
    assert child.code == 4 and "Traceback" not in child.err and words in child.err, said
    assert json.loads(child.out)["error"]["code"] == code, child.out


def require_recovery(db, ids, words=RECORD):
    """Nothing was lost or added, and the same command now works."""
    assert verified_ids(db) == ids
    again = command(db, *words)
    require_success([again])
    assert verified_ids(db) == sorted([*ids, json.loads(again.out)["id"]])


def file_size_limit(site):
    """The disk gives out part of the way through a write, as under a quota."""
    (db, ids), words = log_with_runs(site), _record_files(site, 20_000)
    for size in (16_000, 100_000, 250_000):
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
        child = command(db, *words, before=limit)
        require_failure(child, "database-unusable", "disk")
        assert verified_ids(db) == ids
    require_recovery(db, ids, words)
    return "exit 4 at three limits; the repeat succeeds"


@contextmanager
def _filled(folder, spare):
    ballast = folder / "ballast"
    with ballast.open("wb", buffering=0) as file:
        with suppress(OSError):
            while file.write(bytes(65_536)):
                pass
        file.truncate(file.tell() - spare)
    try:
        yield
    finally:
        ballast.unlink()


def full_disk(site, small_disk):
    """`small_disk` is a folder on a file system that may be filled to the last byte."""
    folder, words = small_disk / "evallog-durability", _record_files(site, 100_000)
    folder.mkdir()
    try:
        db = str(folder / "log.db")
        if site.server:
            shutil.chown(folder, site.server.data.stat().st_uid)
            site.server.execute(f"CREATE TABLESPACE small LOCATION '{folder}'")
            db = site.server.new_database("TABLESPACE small")
        db, ids = log_with_runs(site, db)
        for spare in (0, 65_536, 600_000):
            with _filled(folder, spare):
                require_failure(command(db, *words), "database-full", "out of disk space")
            assert verified_ids(db) == ids
        require_recovery(db, ids, words)
        site.discard(db)
    finally:
        shutil.rmtree(folder)
    return "exit 4 with 0, 66 and 600 kB free; the repeat succeeds"


def obey_permissions():
    """Root ignores file modes until it gives up its capabilities."""
    if os.geteuid() == 0:
        version_3, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(version_3, none) == 0


def _require_only_reads(db, ids, export, before=None):
    require_failure(command(db, *RECORD, before=before), "database-read-only", "is read-only")
    readers = [["list"], ["verify"], ["show", ids[0]], ["sql", "SELECT 1"], ["export", export]]
    children = [command(db, *words, before=before) for words in readers]
    require_success(children)
    assert sorted(run["id"] for run in json.loads(children[0].out)) == ids


def read_only(site):
    (db, ids), export = log_with_runs(site), site.folder / "copy.jsonl"
    if site.server:
        setting = f"ALTER DATABASE {database_name(db)} SET default_transaction_read_only ="
        site.server.execute(f"{setting} on")
        _require_only_reads(db, ids, export)
        site.server.execute(f"{setting} off")
    else:
        path = Path(db)
        content = path.read_bytes()
        for file_mode, folder_mode in ((0o444, 0o755), (0o444, 0o555), (0o644, 0o555)):
            path.chmod(file_mode)
            path.parent.chmod(folder_mode)
            _require_only_reads(db, ids, export, obey_permissions)
            path.parent.chmod(0o755)
            assert list(path.parent.iterdir()) == [path] and path.read_bytes() == content
    require_recovery(db, ids)
    return "a write exits 4; list, show, verify, sql and export work"


def no_database(site):
    db, content = site.new_db(), site.rng.randbytes(5000)
    if site.server:
        site.discard(db)
        expected = "database-unreachable", "does not exist"
    else:
        Path(db).write_bytes(content)
        expected = "database-foreign", "is not a SQLite database"
    plan = ["plan", "faults", "--beta", 2, "--rationale", REASON]
    for words in (plan, RECORD, ["list"], ["db", "upgrade"]):
        require_failure(command(db, *words), *expected)
    if not site.server:
        assert os.listdir(Path(db).parent) == ["log.db"] and Path(db).read_bytes() == content
    return "exit 4; nothing is touched"


def _record_until_cut_off(db, number):
    with evallog.connect(db) as log:
        try:
            for seed in range(number * 10**6, (number + 1) * 10**6):
                tell(record_counts(log, seed).id)
        except evallog.DatabaseError as error:
            assert error.code == "database-unreachable", error.message


def server_stopped(site, crashes=1):
    server, (db, ids) = site.server, log_with_runs(site)
    last = _STEPS - 1
    for step in sorted({last, site.rng.randrange(last)}):
        child = _record_disturbed(db, step, server.stop)
        server.start()
        require_failure(child, "database-unreachable", "Cannot reach")
    require_recovery(db, ids)
    acknowledged = set()
    for crash in range(crashes):
        writers = [Child(_record_until_cut_off, db, 3 * crash + n + 1) for n in range(3)]
        try:
            for writer in writers:
                writer.await_speech()
            time.sleep(site.rng.uniform(0, 0.2))
        finally:
            server.stop()
            writers = [writer.wait() for writer in writers]
            server.start()
        require_success(writers)
        acknowledged |= {each for writer in writers for each in writer.told}
    assert acknowledged <= set(verified_ids(db)), "an acknowledged run is missing"
    return f"exit 4; all {len(acknowledged):,} runs acknowledged before {crashes} crashes kept"


def wrong_password(site):
    role = site.server.new_role("right-horse")
    bare = site.server.new_database(user=role)
    db, ids = log_with_runs(site, bare.replace("@", ":right-horse@"))
    for wrong in (bare.replace("@", ":wrong-horse@"), f"{bare}&password=wrong-horse", bare):
        child = command(wrong, *RECORD)
        require_failure(child, "database-unreachable", "password")
        assert "horse" not in child.out + child.err, child.err
    require_recovery(db, ids)
    return "exit 4; the password is not printed"


def _interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def _interrupt_soon():
    os.environ["EVALLOG_LOCK_TIMEOUT"] = "3600"
    timer = threading.Timer(0.4, _interrupt)
    sqlalchemy.event.listen(sqlalchemy.Engine, "begin", lambda _: timer.start(), once=True)


def _hold_lock(db):
    with Database(db).write():
        tell("holding")
        signal.pause()


def ctrl_c(site):
    db, ids = log_with_runs(site)
    children = [_record_disturbed(db, step, _interrupt) for step in range(_STEPS)]
    children.append(command(db, "sql", ENDLESS, before=_interrupt_soon))
    holder = Child(_hold_lock, db)
    holder.await_speech()
    try:
        children.append(command(db, *RECORD, before=_interrupt_soon))
    finally:
        holder.kill()
        holder.wait()
    for child in children:
        assert child.code == 130 and child.err.strip().startswith("Interrupted."), child.err
    require_recovery(db, ids)
    return "exit 130 at each step of a write, in a long query and while waiting for the lock"


def closed_pipe(site):
    db, ids = log_with_runs(site)
    for words in (["list"], RECORD):
        reading, writing = os.pipe()
        os.close(reading)
        line = [sys.executable, "-m", "evallog", *words, "--db", db]
        done = subprocess.run(line, stdout=writing, stderr=subprocess.PIPE, text=True)
        os.close(writing)
        assert (done.returncode, done.stderr) == (141, ""), done
    assert len(set(verified_ids(db)) - set(ids)) == 1
    return "exit 141 in silence; the run is kept"


ON_BOTH = [read_only, no_database, ctrl_c, closed_pipe]
