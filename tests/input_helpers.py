"""A small table with known answers, and short ways to record files."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import simulated

import evallog

LABELS = [1, 0, 1, 0, 0, 1, 0, 0]
SCORES = [0.9, 0.25, 0.375, 0.75, 0.125, 0.625, 0.0625, 0.3]
# At the threshold 0.5.
CONFUSION = {"tp": 2, "fp": 1, "fn": 1, "tn": 4}
AUC = 13 / 15
AT_HALF = ("--threshold", "0.5", "--threshold-source", "fixed")


def sample(**more):
    ids = [101, 205, 307, 411, 503, 617, 709, 811]
    return pd.DataFrame({"id": ids, "label": LABELS, "score": SCORES, **more})


def as_csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def saved(content, name="test.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def by_score(log, test, **options):
    options = {"model": "m", "threshold": 0.5, "threshold_source": "fixed"} | options
    return log.record("faults", test=test, **options)


def by_class(log, test, **options):
    return log.record("faults", test=test, **{"model": "m", "threshold_source": "fixed"} | options)


def assert_is_sample(run):
    assert (run.rows, run.confusion) == (8, CONFUSION)
    assert run.metrics["roc_auc"] == pytest.approx(AUC)


def rejection(record, *arguments, **options):
    """The message of the InputError that the call must raise."""
    with pytest.raises(evallog.InputError) as caught:
        record(*arguments, **options)
    return caught.value.message


def notes(run):
    return " ".join(run.notes)


def three_splits():
    return {name: simulated(seed, rows=300) for seed, name in enumerate(("val", "Test", "train"))}


def in_one_table(splits):
    return pd.concat(frame.assign(part=name) for name, frame in splits.items())


def from_two_tables(log, splits):
    return log.record("faults", model="m", validation=splits["val"], test=splits["Test"])
