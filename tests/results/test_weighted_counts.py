"""A count that is a sum of weights is called so wherever it is shown."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import counted
from ui_helpers import Client

FIXED = {"threshold": 0.5, "threshold_source": "fixed"}


def rows(prefix, seed=0):
    """1,000 rows with 200 positives, whatever the prefix of their ids."""
    label = (np.arange(1000) % 5 == 0).astype(int)
    score = np.random.default_rng(seed).normal(0.3 + 0.4 * label, 0.2).round(2)
    return pd.DataFrame(
        {"id": [f"{prefix}-{n}" for n in range(1000)], "label": label, "score": score}
    )


def balanced(frame):
    return frame.assign(w=np.where(frame.label == 1, 2.5, 0.625))


def scored(log, model, frame, **more):
    columns = {option: c for option, c in (("weight_col", "w"), ("count_col", "n")) if c in frame}
    return log.record("faults", model=model, test=frame, **FIXED, **columns, **more)


@pytest.mark.parametrize("form", [lambda frame: frame, counted], ids=["rows", "counted"])
def test_weights_that_add_up_to_the_rows_are_weights(log, cli, form):
    validation, test = (form(balanced(rows(p, n)).assign(site="a")) for n, p in enumerate("vt"))
    columns = {"weight_col": "w", "group_col": "site", "count_col": "n" if "n" in test else None}
    for model in "ab":
        run = log.record("faults", model=model, validation=validation, test=test, **columns)
    assert (run.rows, run.support, run.to_dict()["weighted"]) == (1000, 500, True)
    shown = cli("show", run.id).prose
    assert shown.count("500 positives") == shown.count("500 positives by weight") == 2
    result = log.compare("faults", draws=100)
    assert result.to_dict()["weighted"]
    assert "too few positives (500 by weight, worth 200 unweighted rows)" in result.verdict
    assert "support 500 by weight" in log.history_rows("faults", kind="run")[0]["summary"]
    page = Path(log.report("faults", "report.md").to_dict()["file"]).read_text("utf-8")
    assert page.count("500 positives") == page.count("500 positives by weight") > 0
    assert "| positives by weight |" in page


def test_weights_of_one_are_no_weights(log):
    assert not scored(log, "ones", rows("m").assign(w=1.0)).to_dict()["weighted"]
    assert not scored(log, "counted", counted(rows("m"))).to_dict()["weighted"]


def test_a_list_marks_a_weighted_support(log, cli):
    scored(log, "plain", rows("m"))
    assert "by weight" not in cli("list").out
    scored(log, "weighted", balanced(rows("m")))
    lines = cli("list").out.splitlines()
    marks = {line.split()[1]: line.split()[-1] for line in lines[1:3]}
    assert (
        marks == {"weighted": "dw", "plain": "d"} and "w support and alerts by weight" in lines[-1]
    )
    assert Client()("/runs").text.count("support and alerts by weight") == 1
