"""Work that is shared between two threads, and quicker ways to sort, give the plain results."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import evallog
from benchmarks.multi_label import wide_table
from evallog.basics import progress
from evallog.basics.messages import on_command_line, option
from evallog.basics.threads import at_once, cached_property, each_at_once
from evallog.datasets.ordering import order_of_hashes, order_of_positions
from evallog.inputs import splits


def helpers_alive():
    return [thread for thread in threading.enumerate() if thread.name == "evallog"]


def fail(error):
    raise error


def test_both_pieces_run_together_with_the_callers_context():
    meeting = threading.Barrier(2)

    def spell():
        meeting.wait()
        return option("id_col")

    token = on_command_line.set(True)
    try:
        assert at_once(spell, spell, worthwhile=True) == ("--id-col", "--id-col")
    finally:
        on_command_line.reset(token)


def test_the_first_error_wins_even_if_the_second_comes_sooner():
    failed = threading.Event()

    def first():
        failed.wait()
        raise KeyError

    with pytest.raises(KeyError):
        at_once(first, lambda: fail(failed.set() or ValueError()), worthwhile=True)
    with pytest.raises(ValueError, match="second"):
        at_once(int, lambda: fail(ValueError("second")), worthwhile=True)


def test_ctrl_c_stops_the_other_thread():
    def endless():
        while True:
            progress.report("Reading")

    with pytest.raises(KeyboardInterrupt):
        at_once(lambda: fail(KeyboardInterrupt()), endless, worthwhile=True)
    assert not helpers_alive()


@pytest.mark.parametrize("size", [0, 1, 5])
def test_items_keep_their_order_and_the_earliest_error_wins(size):
    assert each_at_once(str, range(size), worthwhile=True) == list(map(str, range(size)))
    with pytest.raises(ValueError, match="'first'"):
        each_at_once(int, [*"1" * size, "first", "second", *"1" * size], worthwhile=True)


def test_items_start_no_further_threads():
    def threads_used(_=None):
        return len({*at_once(threading.current_thread, threading.current_thread, worthwhile=True)})

    assert each_at_once(threads_used, range(4), worthwhile=True) == [1] * 4
    assert threads_used() == 2


def test_ctrl_c_stops_the_other_threads_items():
    def work(item):
        if not item:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        each_at_once(work, range(10**15), worthwhile=True)
    assert not helpers_alive()


def test_two_objects_work_out_a_cached_property_together():
    meeting = threading.Barrier(2, timeout=30)

    class Guest:
        @cached_property
        def place(self):
            return meeting.wait()

    guests = [Guest(), Guest()]
    places = each_at_once(lambda guest: guest.place, guests, worthwhile=True)
    assert places == [guest.place for guest in guests] and sorted(places) == [0, 1]


def test_progress_is_shown_from_the_callers_thread():
    shown, seen = [], threading.Event()

    def watch(task, done, total):
        shown.append((task, threading.current_thread()))
        seen.set()

    token = progress.watcher.set(watch)
    try:
        at_once(int, lambda: progress.report("Reading") or seen.wait(), worthwhile=True)
    finally:
        progress.watcher.reset(token)
    assert set(shown) == {("Reading", threading.current_thread())}


@pytest.mark.parametrize("highest", [3, 5_000, 2**64 - 1])
@pytest.mark.parametrize("rows", [0, 1, 1_024])
def test_hashes_are_ordered_as_by_a_stable_sort(highest, rows):
    hashes = np.random.default_rng(0).integers(highest, size=rows, dtype=np.uint64)
    assert (order_of_hashes(hashes) == np.argsort(hashes, kind="stable")).all()


@pytest.mark.parametrize("kept", [100, 40])
def test_rows_return_to_their_files_order(kept):
    positions = np.random.default_rng(0).permutation(100)[:kept]
    assert (order_of_positions(positions) == np.argsort(positions)).all()


@pytest.fixture
def two_files():
    """Two files of 400 rows, each with an empty score."""
    rng = np.random.default_rng(0)
    for start, name in ((1_000, "validation"), (5_000, "test")):
        label = rng.integers(2, size=400)
        score = np.append(np.nan, label[1:] / 3 + rng.random(399) / 2)
        table = {"id": start + rng.permutation(400), "label": label, "score": score}
        pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
    return {"validation": "validation.csv", "test": "test.csv"}


def always_use_threads(monkeypatch):
    monkeypatch.setattr(splits, "_LEAST_BYTES_AT_ONCE", 1)
    modules = ["inputs.splits", "operations.record_files", "evaluation.evaluate"]
    modules += ["inputs.multilabel.splits", "datasets.labels", "operations.record_labels"]
    monkeypatch.setattr("evallog.datasets.labels._LABELS_WORTH_A_THREAD", 1)
    for module in modules:
        monkeypatch.setattr(f"evallog.{module}.ROWS_WORTH_A_THREAD", 1)


def test_threads_give_the_same_run_and_notes(two_files, monkeypatch):
    def recorded():
        with evallog.connect(":memory:") as log:
            plan = {"beta": 2, "rationale": "A miss costs far more than a false alarm."}
            run = log.record("faults", model="m", drop_missing=True, **two_files, **plan)
            assert not log.verify(recompute=True).problems
            return run.to_dict() | {"recorded_at": None}

    alone = recorded()
    always_use_threads(monkeypatch)
    assert recorded() == alone
    assert "validation.csv" in alone["notes"][0] and "test.csv" in alone["notes"][2]


def test_threads_give_the_same_multi_label_run(monkeypatch):
    rng = np.random.default_rng(0)
    given = {name: wide_table(name, 3, 1_500, rng) for name in ("validation", "test")}
    given["test"]["tag1"] = given["test"]["tag1"].where(rng.random(1_500) < 0.9)

    def entry():
        with evallog.connect(":memory:") as log:
            log.plan("tags", multi_label=True, beta=2, rationale="A miss costs far more.")
            run = log.record("tags", model="m", **given)
            return replace(run._source.run, at="")

    alone = entry()
    always_use_threads(monkeypatch)
    assert entry() == alone
    assert list(alone.parts) == ["tag0", "tag1", "tag2"]


def test_of_two_bad_files_validation_is_named(two_files, monkeypatch, log):
    always_use_threads(monkeypatch)
    with pytest.raises(evallog.InputError, match=r"^validation\.csv, line 2"):
        log.record("faults", model="m", **two_files)
    assert not helpers_alive()
