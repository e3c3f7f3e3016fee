"""The limits, and the progress bar."""

import gzip
import io
import os
import select
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from input_helpers import AT_HALF, as_csv, by_class, by_score, sample, saved

import evallog
from evallog.basics import limits, progress


def over_the_limit(record, *arguments, **options):
    with pytest.raises(evallog.InputError) as caught:
        record(*arguments, **options)
    assert caught.value.code == "limit-exceeded", caught.value.message
    return caught.value.message


def too_many_rows(kind):
    if kind == "arrays":
        return np.broadcast_to(1, limits.ROWS + 1), np.broadcast_to(0.5, limits.ROWS + 1)
    if kind == "matrix":
        return np.broadcast_to(1, limits.ROWS + 1), np.broadcast_to(1, (limits.ROWS + 1, 3))
    if kind == "parquet":
        million = pa.table(dict.fromkeys(["label", "score"], pa.nulls(10**6, pa.int8())))
        pq.write_table(pa.concat_tables([million] * 21), "big.parquet")
        return "big.parquet"
    header, line = (b"y,score\n", b"1,1\n") if kind == "csv" else (b"", b'{"y":1,"prob":1}\n')
    return saved(gzip.compress(header) + gzip.compress(line * 10**6) * 21, "big.gz")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "arrays", "matrix"])
def test_too_many_rows_are_refused_before_they_are_loaded(log, kind):
    given, tasks = too_many_rows(kind), []
    by_score(log, sample())
    token = progress.watcher.set(lambda task, *_: tasks.append(task))
    tracemalloc.start()
    try:
        message = over_the_limit(by_score, log, given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        progress.watcher.reset(token)
    assert "20,000,000 rows" in message and "GROUP BY" in message and "count_col" in message
    assert peak < 40e6 and all(task.startswith("Reading") for task in tasks)


def test_a_pipe_is_not_read_to_its_end(log, monkeypatch):
    pipe = io.BytesIO(b"y,score\n" + b"1\n" * 30_000_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    assert "20,000,000 rows" in over_the_limit(by_score, log, "-")
    assert pipe.read(1)


def test_the_limit_on_rows_is_exact_and_for_each_split(log, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 8)
    text = as_csv(sample(split="test"))
    assert by_score(log, saved(text)).rows == 8
    over_the_limit(by_score, log, saved(text + "1,1,0.5,test\n"))
    both = text + "1,1,0.7,val\n2,0,0.2,val\n"
    assert log.record("faults", model="m", predictions=saved(both)).rows == 8
    over_the_limit(log.record, "faults", model="m", predictions=saved(both + "3,1,0.5,test\n"))


def test_classes(log):
    most = np.arange(limits.CLASSES)
    assert by_class(log, (most, most)).metrics["accuracy"] == 1
    for labels in (np.arange(limits.CLASSES + 1), np.arange(200_000)):
        assert "5,000 classes" in over_the_limit(by_class, log, (labels, labels))
    assert "5,001 classes" in over_the_limit(by_class, log, (most, most + 1))
    matrix = np.broadcast_to(0.5, (10**6, limits.CLASSES + 1))
    assert "5,001 classes" in over_the_limit(by_class, log, (np.zeros(10**6), matrix))


def test_values_in_a_group_column(log):
    rows = np.arange(2002)
    table = {"label": rows % 2, "score": rows / 2002, "most": rows % 1000, "over": rows % 1001}
    assert by_score(log, table, group_col="most").rows == 2002
    message = over_the_limit(by_score, log, table, group_col="over")
    assert "'over' is over the limit of 1,000 values" in message


@pytest.mark.parametrize("kind", ["params", "tags"])
def test_params_and_tags(log, kind):
    most = {f"k{at}": "v" for at in range(limits.PARAMS)}
    assert getattr(by_score(log, sample(), **{kind: most}), kind) == most
    assert "500" in over_the_limit(by_score, log, "unread.csv", **{kind: most | {"one": "more"}})


def test_text(log):
    most = "x" * limits.TEXT
    assert by_score(log, sample(unused=[most * 10] * 8), note=most).note == most
    assert "20,000" in over_the_limit(by_score, log, "unread.csv", note=most + "x")
    path = saved(as_csv(sample(site=["a"] * 7 + [most + "x"])))
    assert "line 9" in over_the_limit(by_score, log, path, group_col="site")


def test_a_progress_bar_on_a_terminal_while_work_goes_on(log):
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    words = ["record", "faults", "--model", "m", "--test", "-", *AT_HALF, "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "evallog", *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        # The work lasts for as long as its input is held back.
        shown = b""
        while b"Reading standard input" not in shown and select.select([screen], [], [], 60)[0]:
            shown += os.read(screen, 4096)
            assert len(shown) < 200_000, shown[-300:]
        process.stdin.write(as_csv(sample()).encode())
        process.stdin.close()
        os.close(terminal)
        while select.select([screen], [], [], 60)[0] and (more := _read(screen)):
            shown += more
        result = process.stdout.read()
    os.close(screen)
    assert b"Reading standard input" in shown and "━".encode() in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l"), "the cursor stays hidden"
    assert process.returncode == 0 and result.startswith(b"{") and b"\x1b" not in result


def _read(screen):
    try:
        return os.read(screen, 4096)
    except OSError:  # Linux's way to say that the other end has closed.
        return b""
