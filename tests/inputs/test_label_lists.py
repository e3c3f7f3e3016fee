"""Cells that hold several labels, which must not pass for classes."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from input_helpers import as_csv, by_class, rejection, saved

from evallog import InputError

REPORTS = ROOT / "tests/inputs/reports"
LISTS = [["billing", "bug"], ["bug"], [], ["login"]] * 3


@pytest.mark.parametrize("name", ["label_lists.csv", "label_lists.jsonl"])
def test_files_with_lists_of_labels(log, name):
    assert "'labels' holds lists of labels" in rejection(by_class, log, REPORTS / name)


@pytest.mark.parametrize(
    "write",
    [
        list,
        tuple,
        lambda labels: str(np.array(labels)),
        lambda labels: "{" + ",".join(labels) + "}",
        lambda labels: [len(label) for label in labels],
        lambda labels: [int(name in labels) for name in ("billing", "bug", "login")],
    ],
    ids=["list", "tuple", "numpy", "postgres", "numbers", "zeros and ones"],
)
def test_however_the_lists_are_written(log, write):
    cells = [write(labels) for labels in LISTS]
    frame = pd.DataFrame({"label": cells, "pred": cells})
    for given in (frame, saved(as_csv(frame)), (cells, cells)):
        assert "lists of labels" in rejection(by_class, log, given)


@pytest.mark.parametrize(
    "classes",
    [["[spam]", "[not spam]", "[ad]"], ["[0, 10]", "(10, 20]", "[20, 30]"], ["(a)", "(b)", "c"]],
)
def test_classes_with_brackets_stay_classes(log, classes):
    run = by_class(log, {"label": classes * 3, "pred": classes * 3})
    assert run.metrics["accuracy"] == 1


@pytest.mark.parametrize("form", ["pair of tables", "scores and truth", "lists and scores"])
def test_other_multi_label_forms_point_to_the_plan(log, form):
    true = pd.DataFrame({"spam": [0, 1, 1, 0], "scam": [1, 1, 0, 0]})
    scores, ids = true.mul(0.6).add([0.11, 0.23, 0.32, 0.05], axis=0), list("abcd")
    given = {
        "pair of tables": {"test": (true, scores)},
        "scores and truth": {"test": scores.assign(id=ids), "truth": true.assign(id=ids)},
        "lists and scores": {"test": scores.assign(labels=["scam", "spam|scam", "spam", "[]"])},
    }
    with pytest.raises(InputError, match="multi_label=True"):
        log.record("faults", model="m", threshold=0.5, threshold_source="fixed", **given[form])
