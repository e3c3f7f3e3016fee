"""Simulated predictions, and other things that many tests need."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

import evallog

ROOT = Path(__file__).resolve().parents[1]
REASON = "A missed failure loses data; a false alarm costs ten minutes of review."
WHY = "The contract was changed this quarter."
PLAN = ["plan", "faults", "--beta", "2", "--rationale", REASON]
COUNTS = {"tp": 73, "fp": 41, "fn": 27, "tn": 4859, "threshold_source": "validation"}


def unavailable(reason):
    """Skips, except in CI, where a part that is missing is a failure."""
    (pytest.fail if os.environ.get("EVALLOG_REQUIRE_ALL_TESTS") else pytest.skip)(reason)


def simulated(rows_seed, model_seed=0, rows=2000, prevalence=0.08, skill=2.5, ids=True):
    """One `rows_seed` gives one set of rows, which each `model_seed` scores in its own way."""
    rng = np.random.default_rng(rows_seed)
    label = (rng.random(rows) < prevalence).astype(int)
    noise = 0.9 * rng.normal(size=rows)
    noise += 0.436 * np.random.default_rng([rows_seed, model_seed, 1]).normal(size=rows)
    frame = pd.DataFrame({"label": label, "score": 1 / (1 + np.exp(2 - skill * label - noise))})
    if ids:
        frame.insert(0, "id", [f"s{rows_seed}-{1000 + row}" for row in range(rows)])
    return frame


def record_verified(log, model="gbm", seed=0, experiment="faults", test_rows=2, data=None, **more):
    """A run whose threshold evallog chooses. `data` holds options of `simulated`."""
    scoring = {"model_seed": seed + 100 * sum(model.encode()), **(data or {})}
    validation, test = simulated(1, **scoring), simulated(test_rows, **scoring)
    return log.record(experiment, model=model, seed=seed, validation=validation, test=test, **more)


def record_counts(log, model, tp, fp, support=1000, rows=50_000, experiment="faults", **more):
    cells = {"tp": tp, "fp": fp, "fn": support - tp, "tn": rows - support - fp}
    return log.record(experiment, model=model, threshold_source="external", **cells, **more)


def counted(frame):
    """Each different row once, with its count in `n`. Ids are left out."""
    return frame.drop(columns="id", errors="ignore").value_counts().reset_index(name="n")


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name):
    """The language and the code of each fenced block on a page."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page(name), re.M | re.S)


@contextmanager
def refused(code):
    with pytest.raises(evallog.Refused) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message


def execute(db, *statements):
    """Runs SQL behind evallog's back."""
    engine = sqlalchemy.create_engine(db if "://" in db else f"sqlite:///{db}")
    try:
        with engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)
    finally:
        engine.dispose()
