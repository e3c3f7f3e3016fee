"""Runs every scenario and prints what each found. The exit code is 1 if any failed."""

import argparse
import logging
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks.durability import faults, files, kills, races
from benchmarks.durability.harness import Site, warm_up
from benchmarks.postgres import Postgres

_DATABASES = ["sqlite", "postgres"]
_SMALL_DISK_BYTES = 256 * 2**20


def options():
    parser = argparse.ArgumentParser("python -m benchmarks.durability", description=__doc__)
    parser.add_argument("--database", choices=_DATABASES, help="by default, both")
    parser.add_argument("--only", default="", help="the scenarios with this in their name")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--writers", type=int, default=32, help="processes in each race")
    parser.add_argument("--kills", type=int, default=500, help="on each database")
    parser.add_argument("--rows", type=int, default=600_000, help="in a split of a large record")
    parser.add_argument("--small-disk", type=Path, help="a folder on a file system to fill")
    parser.add_argument("--runs", type=int, default=100, help="by a writer beside copies and forks")
    parser.add_argument("--network-disk", type=Path, help="a folder whose locks are not shared")
    given = parser.parse_args()
    if given.small_disk and shutil.disk_usage(given.small_disk).total > _SMALL_DISK_BYTES:
        parser.error("--small-disk is filled completely, so it must hold 256 MB or less")
    return given


def scenarios(database, given):
    for race in races.RACES:
        yield race.__name__, partial(race, writers=given.writers)
    share = -(-given.kills // len(kills.JOBS))
    for job in kills.JOBS:
        yield f"kill {job}", partial(kills.kill_writers, job_name=job, kills=share, rows=given.rows)
    for fault in faults.ON_BOTH:
        yield fault.__name__, fault
    if database == "sqlite":
        yield "file size limit", faults.file_size_limit
        for case in files.CASES:
            yield case.__name__, partial(case, runs=given.runs)
        yield "long readers", partial(files.long_readers, rows=given.rows)
        if files.can_mount():
            yield "mounted alone", files.mounted_alone
        if given.network_disk:
            yield "network disk", partial(files.network_disk, folder=given.network_disk.resolve())
    else:
        yield "wrong password", faults.wrong_password
        yield "server stopped", partial(faults.server_stopped, crashes=10)
    if given.small_disk:
        yield "full disk", partial(faults.full_disk, small_disk=given.small_disk.resolve())


def failures_on(database, given):
    failures = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(durable=True) if database == "postgres" else nullcontext() as server,
    ):
        warm_up(Site(Path(folder), server))
        for name, scenario in scenarios(database, given):
            name = name.replace("_", " ")
            if given.only not in name:
                continue
            site = Site(Path(folder), server, random.Random(f"{given.seed} {name}"))
            start = time.monotonic()
            try:
                outcome = f"ok: {scenario(site)}"
            except Exception:
                outcome, failures = f"FAILED\n{traceback.format_exc()}", failures + 1
            print(f"{database:9}{name:24}{time.monotonic() - start:5.0f} s  {outcome}", flush=True)
    return failures


def main():
    given = options()
    logging.getLogger("evallog").addHandler(logging.NullHandler())
    os.environ["EVALLOG_USER"] = "durability"
    databases = [given.database] if given.database else _DATABASES
    sys.exit(1 if sum(failures_on(database, given) for database in databases) else 0)


if __name__ == "__main__":
    main()
