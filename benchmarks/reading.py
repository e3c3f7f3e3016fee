"""The commands and pages that read a log, beside another checkout of evallog, on SQLite."""

import sys

import evallog
from benchmarks import beside
from benchmarks.beside import Work
from benchmarks.kept_logs import (
    counted_sweep,
    kept,
    large_runs,
    many_experiments,
    overlapping_runs,
    scored_sweep,
)
from benchmarks.workloads import process
from evallog.store.database import Database


def on(fill, action):
    """Return the preparation of some work: `action` is called with the log that `fill` makes."""

    def prepare(folder, size):
        log = evallog.connect(kept(folder, fill, size))
        return lambda: action(log)

    return prepare


def page(address, *, first_view=False):
    """Return the preparation of a request. For a first view, the server has kept nothing."""

    def prepare(folder, size):
        from evallog.web.app import create_app

        path = kept(folder, many_experiments, size)
        running = create_app(Database(path))

        def request():
            app = create_app(Database(path)) if first_view else running
            assert app.test_client().get(address).status_code == 200

        return request

    return prepare


def list_command(folder, size):
    words = ["list", "--sort", "fbeta", "--limit", 20, "--db", kept(folder, many_experiments, size)]
    return process(sys.executable, "-m", "evallog", *words)


def help_command(folder, size):
    return process(sys.executable, "-m", "evallog", "--help")


def show(folder, size):
    log = evallog.connect(kept(folder, scored_sweep, size))
    (best,) = log.run_rows(split="test", sort="fbeta", limit=1)
    return lambda: log.show(best["id"]).to_dict()


def audit_of_one_run(folder, size):
    log = evallog.connect(kept(folder, scored_sweep, size))
    (best,) = log.run_rows(split="test", sort="fbeta", limit=1)
    return lambda: log.audit(run=best["id"])


def status_as_of(folder, size):
    log = evallog.connect(kept(folder, many_experiments, size))
    halfway = log.run_rows(limit=size // 2)[-1]["recorded_at"]
    return lambda: log.status(as_of=halfway)


def compare(log):
    log.compare("speed")


def report(log):
    log.report("speed", "report.html")


def export(log):
    log.export("export.jsonl")


def top(log):
    log.runs("speed", where="params.depth=3", sort="fbeta", limit=20)


def shared_rows(log):
    log.compare("speed", shared_rows=True)


Log, SWEEP, COUNTS = evallog.Log, "a sweep of 1,600 runs", "10,000 runs from counts"
LARGE, MANY = "two runs of 1,000,000 rows", "runs in 100 experiments"
WORKS = [
    Work(f"`audit`, {SWEEP}", on(scored_sweep, Log.audit), 1_600),
    Work(f"`audit --run`, {SWEEP}", audit_of_one_run, 1_600, in_other=False),
    Work(f"`compare`, {SWEEP}", on(scored_sweep, compare), 1_600),
    Work(f"`report`, {SWEEP}", on(scored_sweep, report), 1_600),
    Work(f"`show`, {SWEEP}", show, 1_600),
    Work(f"`status`, {SWEEP}", on(scored_sweep, Log.status), 1_600),
    Work(f"`audit`, {COUNTS}", on(counted_sweep, Log.audit), 10_000),
    Work(f"`compare`, {COUNTS}", on(counted_sweep, compare), 10_000),
    Work(f"`verify`, {COUNTS}", on(counted_sweep, Log.verify), 10_000),
    Work(f"`export`, {COUNTS}", on(counted_sweep, export), 10_000),
    Work(f"The top 20 by a param, {COUNTS}", on(counted_sweep, top), 10_000),
    Work(f"A DataFrame, {COUNTS}", on(counted_sweep, Log.runs), 10_000),
    Work(f"`compare`, {LARGE}", on(large_runs, compare), 10**6),
    Work(
        f"`compare --shared-rows`, {LARGE}",
        on(overlapping_runs, shared_rows),
        10**6,
        in_other=False,
    ),
    Work(f"`report`, {LARGE}", on(large_runs, report), 10**6),
    Work(f"`verify`, {LARGE}", on(large_runs, Log.verify), 10**6),
    Work(f"`export`, {LARGE}", on(large_runs, export), 10**6),
    Work(f"`status`, 10,000 {MANY}", on(many_experiments, Log.status), 10_000),
    Work(f"`status --as-of`, 10,000 {MANY}", status_as_of, 10_000, in_other=False),
    Work("`--help` as a whole process", help_command, 1, grows=False, in_process=False),
    Work(
        f"`list` as a whole process, 100,000 {MANY}",
        list_command,
        100_000,
        grows=False,
        in_process=False,
    ),
    Work(f"The home page's first view, 100,000 {MANY}", page("/", first_view=True), 100_000),
    Work(f"A page by F-beta, 100,000 {MANY}", page("/runs?sort=fbeta"), 100_000),
    Work(f"A page by recall, 100,000 {MANY}", page("/runs?sort=recall"), 100_000),
    Work(f"A page by savings, 100,000 {MANY}", page("/runs?sort=savings"), 100_000, in_other=False),
]

if __name__ == "__main__":
    beside.run("benchmarks.reading", WORKS, __doc__)
