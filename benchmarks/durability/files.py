"""What happens to a log that is a file: it is copied, linked, mounted, and inherited by forks."""

import gc
import itertools
import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import evallog
from benchmarks.durability.faults import (
    ENDLESS,
    RECORD,
    log_with_runs,
    obey_permissions,
    require_failure,
    require_recovery,
)
from benchmarks.durability.harness import (
    REASON,
    Child,
    command,
    on_write_steps,
    record_counts,
    record_scores,
    require_success,
    tell,
    together,
    verified_ids,
)
from evallog.store.adhoc import run_query
from evallog.store.database import Database

_SLOW = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1500000) "
    "SELECT count(*), floor(0.5), (SELECT count(*) FROM runs) FROM n"
)
_UNSHARE = ["unshare", "--map-root-user", "--mount"]


def into_wal_mode(db):
    """As earlier versions left its files."""
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("PRAGMA journal_mode = WAL").fetchall()


def _in_wal_mode(db):
    return Path(db).read_bytes()[18] == 2


def _alone(db):
    return os.listdir(Path(db).parent) == [Path(db).name]


def _record_elsewhere(db, seed):
    child = command(db, *RECORD, "--seed", seed)
    require_success([child])
    return json.loads(child.out)["id"]


def _copied_ids(site, db):
    return verified_ids(shutil.copy(db, site.new_db()))


class _Peer:
    """A process that lives on between steps, which are the stretches between work's yields."""

    def __init__(self, work):
        (orders, self._order), (self._answers, answer) = os.pipe(), os.pipe()

        def serve():
            os.close(self._order)
            for _ in work():
                os.write(answer, b".")
                os.read(orders, 1)

        self.child = Child(serve)
        os.close(orders)
        os.close(answer)
        assert os.read(self._answers, 1), self.child.wait().err

    def step(self):
        os.write(self._order, b".")
        assert os.read(self._answers, 1), self.child.wait().err

    def finish(self):
        os.close(self._order)
        require_success([self.child.wait()])
        os.close(self._answers)
        return self.child.told


def copy_of_an_idle_log(site, runs):
    db, ids = site.planned_db(), []
    into_wal_mode(db)
    with evallog.connect(db) as log:
        for seed in range(runs):
            ids.append(record_counts(log, seed).id)
            assert _copied_ids(site, db) == sorted(ids), "a copy lacks runs"
            assert _alone(db)
    return f"each of {runs} copies of an open log has every run"


def copy_between_writes(site, runs):
    db = site.planned_db()

    def copier():
        with evallog.connect(db) as log:
            for seed in range(runs + 1):
                tell(record_counts(log, seed).id)
                shutil.copy(db, site.folder / "backup.db")
                yield

    peer, ids = _Peer(copier), []
    for seed in range(runs):
        require_success([command(db, "list")])
        ids.append(_record_elsewhere(db, seed))
        peer.step()
    ids += peer.finish()
    assert verified_ids(db) == sorted(ids), "an acknowledged run is missing"
    return f"all {len(ids)} runs kept"


def _impatient():
    os.environ["EVALLOG_LOCK_TIMEOUT"] = "0.05"


def copy_within_a_write(site, runs):
    """At each step of a write the writer loses its POSIX locks, and two other commands arrive."""
    db, ids = log_with_runs(site)
    stopped, resumed = os.pipe(), os.pipe()

    def pause(_):
        Path(db).read_bytes()
        os.write(stopped[1], b".")
        os.read(resumed[0], 1)

    def work():
        on_write_steps(pause)
        tell(record_counts(evallog.connect(db), 1).id)

    writer = Child(work)
    os.close(stopped[1])
    try:
        while os.read(stopped[0], 1):
            require_failure(command(db, *RECORD, before=_impatient), "database-locked", "writer")
            assert command(db, "verify", before=_impatient).code in (0, 4)
            os.write(resumed[1], b".")
    except BaseException:
        writer.kill()
        raise
    finally:
        writer.wait()
        for end in (stopped[0], *resumed):
            os.close(end)
    require_success([writer])
    require_recovery(db, sorted(ids + writer.told))
    return "the other writer waits at every step"


@contextmanager
def _meanwhile(work):
    """Repeats work(0), work(1) and so on in a thread. The list of its results."""
    done, results = threading.Event(), []

    def repeat():
        while not done.is_set():
            results.append(work(len(results)))

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield results
        finally:
            done.set()
        future.result()


def copying_threads(site, runs):
    db = site.planned_db()

    def work(number):
        with evallog.connect(db) as log, _meanwhile(lambda _: len(Path(db).read_bytes())):
            for seed in range(number * runs, (number + 1) * runs):
                tell(record_counts(log, seed).id)
                assert seed % 10 or log.verify().ok, "a reader saw half a write"

    children = together(work, 4)
    require_success(children)
    ids = sorted(each for child in children for each in child.told)
    assert verified_ids(db) == ids, "an acknowledged run is missing"
    return f"all {len(ids)} runs kept, from 4 writers that each read the file without pause"


def fork_within_a_query(site, runs):
    """The parent closes its log when the child is halfway. The second query has no end."""
    db = site.planned_db()

    def parent(query, first_seed):
        log = evallog.connect(db)
        thread = threading.Thread(target=log.sql_rows, args=[query], daemon=True)
        thread.start()
        time.sleep(0.1)

        def child():
            for seed in range(runs):
                tell(record_counts(log, first_seed + seed).id)
                if seed == runs // 2:
                    yield

        peer = _Peer(child)
        if query == _SLOW:
            thread.join()
        log.close()
        gc.collect()
        for each in peer.finish():
            tell(each)

    parents = [Child(parent, _SLOW, 0).wait(), Child(parent, f"{ENDLESS}, plans", runs).wait()]
    require_success(parents)
    ids = sorted(each for process in parents for each in process.told)
    assert verified_ids(db) == ids, "an acknowledged run is missing"
    return f"all {len(ids)} runs of the two children kept"


def forks_beside_threads(site, runs):
    db = site.planned_db()
    with (
        evallog.connect(db) as log,
        _meanwhile(lambda seed: record_counts(log, -1 - seed).id) as ids,
        _meanwhile(lambda _: len(log.run_rows(limit=5))),
    ):
        children = [
            Child(lambda seed: tell(record_counts(log, seed).id), seed).wait()
            for seed in range(runs)
        ]
    require_success(children)
    ids += [child.told[0] for child in children]
    assert verified_ids(db) == sorted(ids), "an acknowledged run is missing"
    return f"{runs} forks beside a writing and a reading thread; all {len(ids):,} runs kept"


def fork_within_a_write(site, runs):
    """This fork cannot wait. Its child is refused, and leaves the parent's write alone at exit."""
    db, ids = log_with_runs(site)
    script = f"""
import os, sys, evallog
from evallog.store.database import Database
with Database({db!r}).write() as writer:
    from evallog.entries.events import Retraction
    writer.append(Retraction(experiment="faults", run_id={ids[0]!r}, reason={REASON!r}))
    if not os.fork():
        try:
            evallog.connect({db!r}).verify()
        except evallog.DatabaseError as error:
            print(error.code)
        sys.exit()
    os.wait()
    print(os.path.exists({db!r} + "-journal"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "database-unsafe\nTrue\n", ""), done
    assert len(evallog.connect(db).run_rows()) == len(ids) - 1 and verified_ids(db) == ids
    return "the child is refused, and the parent's write lands"


def _require_only_reads(site, db, ids, words):
    require_failure(command(db, *RECORD), "database-unsafe", words)
    require_success([command(db, "export", site.folder / "export.jsonl")])
    assert verified_ids(db) == ids and _alone(db)


def hard_link(site, runs):
    for released in (False, True):
        (db, ids), other = log_with_runs(site), site.new_db()
        if released:
            into_wal_mode(db)
        os.link(db, other)
        for name in (db, other):
            _require_only_reads(site, name, ids, "2 names (hard links)")
        os.remove(other)
        require_recovery(db, ids)
    return "a write by either name exits 4; verify and export work"


def _die_in_mid_commit(db):
    """The kernel ends the writer when the file first grows, after old pages were overwritten."""

    def work():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(db),) * 2)
        record_scores(evallog.connect(db), 1, 5000)

    before = Path(db).read_bytes()
    assert Child(work).wait().code == -signal.SIGXFSZ and Path(db).read_bytes() != before


def symbolic_link(site, runs):
    (db, ids), link = log_with_runs(site), site.new_db()
    os.symlink(db, link)
    for seed, (crashing, other) in enumerate(itertools.permutations([db, link])):
        _die_in_mid_commit(crashing)
        os.chmod(db, 0o444)
        child = command(other, "list", before=obey_permissions)
        require_failure(child, "database-read-only", "was cut off")
        os.chmod(db, 0o644)
        assert verified_ids(other) == sorted(ids) and _alone(db)
        ids.append(_record_elsewhere(other, seed))
    assert verified_ids(db) == sorted(ids)
    return "a commit cut off under one name is undone under the other"


def can_mount():
    return shutil.which("unshare") and not subprocess.run([*_UNSHARE, "true"]).returncode


def mounted_alone(site):
    """As by `docker run -v ./log.db:/data/log.db`."""
    (db, ids), inside = log_with_runs(site), Path(tempfile.mkdtemp(" x", dir=site.folder), "log.db")
    into_wal_mode(db)
    inside.touch()

    def mounted(source, target, *words):
        script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        program = [sys.executable, "-m", "evallog", *words, "--db", inside, "--json"]
        line = [*_UNSHARE, "sh", "-c", script, "sh", source, target, *program]
        return json.loads(subprocess.run(line, capture_output=True).stdout)

    error = mounted(db, inside, *RECORD)["error"]
    assert error["code"] == "database-unsafe" and f"{inside} is mounted alone" in error["message"]
    assert sorted(run["id"] for run in mounted(db, inside, "list")) == ids and _alone(inside)
    ids.append(mounted(Path(db).parent, inside.parent, *RECORD)["id"])
    assert verified_ids(db) == sorted(ids)
    return "a write exits 4 and list works; with the folder mounted, the write lands"


def network_disk(site, folder):
    """`folder` is on a file system whose locks other machines do not see."""
    source, ids = log_with_runs(site)
    into_wal_mode(source)
    with tempfile.TemporaryDirectory(dir=folder) as place:
        db = shutil.copyfile(source, f"{place}/log.db")
        _require_only_reads(site, db, ids, "EVALLOG_ONE_MACHINE")
        child = command(db, *RECORD, before=lambda: os.environ.update(EVALLOG_ONE_MACHINE="1"))
        require_success([child])
        assert verified_ids(db) == sorted([*ids, json.loads(child.out)["id"]])
    return "a write exits 4 unless one machine is declared; verify and export work"


def older_program(site, runs):
    """It keeps the file open in WAL mode, and has lost its lock by copying it."""
    db, ids = log_with_runs(site)

    def older():
        with closing(sqlite3.connect(db, isolation_level=None)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("CREATE TABLE theirs (number)")
            Path(db).read_bytes()
            for number in range(runs):
                yield
                connection.execute("INSERT INTO theirs VALUES (?)", [number])
            yield

    peer = _Peer(older)
    with evallog.connect(db) as log:
        for seed in range(runs):
            assert len(log.run_rows()) == len(ids)
            ids.append(record_counts(log, seed + 1).id)
            assert _copied_ids(site, db) == sorted(ids), "a copy lacks runs"
            peer.step()
        peer.finish()
        ids.append(record_counts(log, -1).id)
        assert len(log.sql_rows("SELECT * FROM theirs")[1]) == runs
    assert verified_ids(db) == sorted(ids) and _alone(db) and not _in_wal_mode(db)
    return f"all {runs} writes of each kept; the file leaves WAL mode once it is free"


def other_reader(site, runs):
    db, ids = log_with_runs(site)

    def reader():
        with closing(sqlite3.connect(db)) as connection:
            connection.executescript("BEGIN; SELECT * FROM runs")
            yield

    peer = _Peer(reader)
    require_failure(command(db, *RECORD, before=_impatient), "database-locked", "by a reader")
    peer.finish()
    require_recovery(db, ids)
    return "exit 4 while another program holds a read open; the repeat succeeds"


def long_readers(site, rows):
    """One rests and one is in a slow query, while runs are recorded and pruned."""
    db = site.planned_db()
    with evallog.connect(db) as log:
        ids = [record_scores(log, seed, rows).id for seed in range(max(2, rows // 30_000))]
    size = os.path.getsize(db)

    def resting():
        with Database(db).read() as reader:
            before = reader.head(), reader.kept_sizes()
            Path(db).read_bytes()
            yield
            assert (reader.head(), reader.kept_sizes()) == before, "a reader's view changed"

    def querying():
        with Database(db).read() as reader:
            tell("reading")
            tell(run_query(reader, _SLOW)[1])

    peer, query = _Peer(resting), Child(querying)
    query.await_speech()
    with evallog.connect(db) as log:
        start = time.monotonic()
        late = record_counts(log, 0).id
        waited = time.monotonic() - start
        assert log.prune("faults").bytes
    peer.finish()
    require_success([query.wait()])
    assert query.told[1] == [[1_500_000, 0, len(ids)]], query.told
    assert verified_ids(db) == sorted([*ids, late])
    return (
        f"a writer waited {waited:.2f} s for two readers of {size / 1e6:.0f} MB; their views held"
    )


CASES = [
    copy_of_an_idle_log,
    copy_between_writes,
    copy_within_a_write,
    copying_threads,
    fork_within_a_query,
    forks_beside_threads,
    fork_within_a_write,
    hard_link,
    symbolic_link,
    older_program,
    other_reader,
]
