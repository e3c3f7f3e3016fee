"""On a distant server each statement costs a round trip, so their number must stay small."""

from pathlib import Path

import pytest

import evallog
from benchmarks.distant import ROWS, commands, statements
from benchmarks.workloads import large_sweep
from evallog.store import reader

pytestmark = pytest.mark.heavy


def sent_by_command(postgres, runs):
    with (
        evallog.connect(postgres.new_database()) as log,
        evallog.connect(postgres.new_database()) as empty,
    ):
        large_sweep(log, runs, ROWS, seeds=1)
        counts = {}
        for name, work in commands(log, empty, Path(), runs).items():
            with statements() as sent:
                work()
            counts[name] = len(sent)
        assert log.verify(recompute=True).ok and empty.verify(recompute=True).ok
        return counts


def test_statements_do_not_grow_with_the_log(postgres):
    small, large = (sent_by_command(postgres, runs) for runs in (24, 64))
    assert not {name: (small[name], each) for name, each in large.items() if each > small[name] + 2}
    assert large["record, from files"] <= 12 and large["record, from counts"] <= 6


def test_files_that_travel_in_small_batches_give_the_same_answers(log, monkeypatch):
    large_sweep(log, 12, ROWS, seeds=2)
    whole = log.compare("speed").to_dict()
    log.export("whole.jsonl")
    monkeypatch.setattr(reader, "BATCH_BYTES", 40_000)
    log.export("pieces.jsonl")
    assert log.compare("speed").to_dict() == whole and log.verify(recompute=True).ok
    assert Path("pieces.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()
