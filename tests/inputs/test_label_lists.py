"""Cells that hold several labels, which must not pass for classes."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from input_helpers import as_csv, by_class, rejection, saved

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
