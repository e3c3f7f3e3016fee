"""Times pieces of work under this checkout of evallog and under another, and prints Markdown rows.

Each piece runs in a process of its own for each checkout, and the processes take turns, so that a
slow spell of the machine hits all. A time is the median of three rounds or more, which leaves out
the imports of the first round, but very slow work is timed once. Linux only, for the memory.
"""

import argparse
import logging
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.tables import print_table
from benchmarks.workloads import duration

ROOT = Path(__file__).parents[1]
# Quick work gets more rounds, until it has been timed for so many seconds or so many times.
ENOUGH_SECONDS, MOST_ROUNDS = 1.5, 25
# Work that takes longer is timed once: its imports then hardly count.
SLOW_SECONDS = 10
HEADER = ["Work", "Time", "Growth", "Memory", "Other's time", "Other's memory", "Times as fast"]


class Work(NamedTuple):
    """One row of the table."""

    name: str
    # Takes a folder and a size, makes whatever is missing there, and returns the function to time.
    # Each checkout has its own folder: `ours` or `other`, side by side.
    prepare: Callable
    size: int
    # False for work that the other checkout cannot do.
    in_other: bool = True
    # Whether to time a tenth of the size too, for the growth at ten times the size.
    grows: bool = True
    # Like `prepare`, for another tool that is timed in place of the other checkout.
    peer: Callable | None = None
    # False for work that starts a process, whose memory is not seen here.
    in_process: bool = True


def _processor_time():
    """Return the processor seconds of this process and of its finished children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _serve(prepare, folder, size, clock):
    """Time the work once for each line on standard input, and answer with seconds and megabytes."""
    logging.disable(logging.WARNING)
    timed = prepare(folder, size)
    print("ready", flush=True)
    for _ in sys.stdin:
        start = clock()
        timed()
        seconds = clock() - start
        kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        print(seconds, int(kilobytes) * 1024 / 1e6, flush=True)


@contextmanager
def _worker(words, checkout, folder, size):
    """Start a process under a checkout, and give a function that has it do the work once."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {"PYTHONPATH": os.pathsep.join([str(checkout / "src"), str(ROOT)])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, *words, "--size", str(size)]
    with subprocess.Popen(command, env=os.environ | paths, cwd=folder, **pipes) as process:

        def answer():
            return process.stdout.readline() or sys.exit("The work failed.")

        def once():
            print(file=process.stdin, flush=True)
            return tuple(map(float, answer().split()))

        answer()
        yield once


def _row(work, words, folder, other, repeats):
    # The other checkout goes first, so that ours can start from copies of its logs.
    sides = {}
    if work.peer:
        sides["other"] = [*words, "--peer"], ROOT, folder / "peer", work.size
    elif other and work.in_other:
        sides["other"] = words, other, folder / "other", work.size
    sides["ours"] = words, ROOT, folder / "ours", work.size
    if work.grows:
        sides["tenth"] = words, ROOT, folder / "ours", work.size // 10
    with ExitStack() as stack:
        workers = {name: stack.enter_context(_worker(*side)) for name, side in sides.items()}
        if not repeats:
            return [work.name, *[""] * (len(HEADER) - 1)]
        rounds, first, start = [], {}, time.perf_counter()
        while len(rounds) < repeats or (
            len(rounds) < MOST_ROUNDS and time.perf_counter() - start < ENOUGH_SECONDS
        ):
            slow = {name: done for name, done in first.items() if done[0] > SLOW_SECONDS}
            rounds.append({name: slow.get(name) or once() for name, once in workers.items()})
            first = rounds[0]
    seconds = {name: statistics.median(done[name][0] for done in rounds) for name in sides}
    memory = {name: f"{mb:,.0f} MB" if work.in_process else "" for name, (_, mb) in first.items()}
    growth = f"{seconds['ours'] / seconds['tenth']:.1f}" if work.grows else ""
    beside = ["", "", ""]
    if "other" in sides:
        ratio = seconds["other"] / seconds["ours"]
        beside = [duration(seconds["other"]), memory["other"], f"{ratio:.2f}"]
    return [work.name, duration(seconds["ours"]), growth, memory["ours"], *beside]


def run(module, works, description):
    """Read the command line of the benchmark `module`, and print the table of its works."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--other", type=Path, help="the other checkout")
    parser.add_argument("--folder", type=Path, help="keeps the logs and files for the next time")
    parser.add_argument("--only", default="", help="a pattern that the names of the rows must have")
    parser.add_argument("--repeats", type=int, default=3, help="0 only fills the folder")
    parser.add_argument("--cpu", action="store_true", help="count processor time instead")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--size", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.serve is not None:
        clock, work = _processor_time if asked.cpu else time.perf_counter, works[asked.serve]
        return _serve(work.peer if asked.peer else work.prepare, Path.cwd(), asked.size, clock)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (asked.folder or Path(temporary)).resolve()
        other = asked.other.resolve() if asked.other else None
        words = ["-m", module, *(["--cpu"] if asked.cpu else []), "--serve"]
        rows = (
            _row(work, [*words, str(number)], folder, other, asked.repeats)
            for number, work in enumerate(works)
            if re.search(asked.only, work.name)
        )
        return print_table(HEADER, rows)
