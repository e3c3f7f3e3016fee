"""A threshold that is copied from any output decides every row as its run did."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, simulated
from report_cases import Page
from ui_helpers import Client

NUMBER = r"(-?\d[\d.]*\d(?:e[+-]\d+)?)"


def crowded_near_one(seed):
    """Simulated scores of an overconfident model: all lie within a millionth of 1."""
    rows = simulated(seed)
    return rows.assign(score=1 - (1 - rows.score) * 1e-6)


def printed(pattern, text):
    return float(re.search(pattern.format(NUMBER), " ".join(text.split()))[1])


def test_every_output_has_the_very_threshold_of_the_run(log, cli):
    test = crowded_near_one(2)
    run = log.record("faults", model="m", validation=crowded_near_one(1), test=test)
    log.promote(run, reason=REASON)
    report = Path(log.report("faults", "report.md").file).read_text("utf-8")
    outputs = [
        ("Threshold {}", cli("show", run.id).out),
        (" m {}", cli("aliases").out),
        ("{}$", cli("list", "--columns", "threshold").out),
        ("cut {}", cli("sql", "select threshold as cut from runs").out),
        ("A score of {}", report),
        ("Threshold {}", Client()(f"/runs/{run.id}").text),
    ]
    for pattern, text in outputs:
        assert printed(pattern, text) == run.threshold, pattern
    assert (test.score >= run.threshold).sum() == run.alerts > 0


def test_the_thresholds_along_a_curve_are_scores_of_validation(log):
    validation = crowded_near_one(1)
    log.record("faults", model="m", validation=validation, test=crowded_near_one(2))
    traces = Page(log.report("faults", "report.html").file).charts["curves-validation"]["data"]
    (thresholds,) = [trace["customdata"] for trace in traces if "customdata" in trace]
    assert len(thresholds) > 50 and set(thresholds) <= set(validation.score)


def test_a_finding_and_a_fold_have_the_very_threshold(log, cli):
    stated = {"threshold": 0.99999974, "threshold_source": "fixed"}
    run = log.record("faults", model="m", test=crowded_near_one(2), **stated)
    assert "The threshold 0.99999974 has" in " ".join(f["detail"] for f in run.findings)
    rows = crowded_near_one(3).assign(fold=lambda frame: frame.index % 3)
    run = log.record("faults", model="folds", validation=rows, fold_col="fold")
    shown = cli("show", run.id).out
    assert all(repr(fold["threshold"]) in shown for fold in run.cross_validation["by_fold"])


@pytest.mark.parametrize("sign", [1, -1], ids=["higher", "lower"])
def test_a_threshold_lies_in_its_printed_range_whose_ends_meet_the_floors(log, cli, sign):
    # The best threshold catches all 20 positives, and any lower score is a false alarm too many.
    score = sign * np.concatenate([np.linspace(0.8, 0.99, 20), np.linspace(0.01, 0.4, 200)])
    rows = pd.DataFrame({"label": [1] * 20 + [0] * 200, "score": score})
    log.plan("strict", beta=2, rationale=REASON, min_precision=0.99)
    run = log.record("strict", model="m", validation=rows, lower_is_positive=sign < 0)
    shown = cli("show", run.id).out
    low, high = printed("thresholds from {}", shown), printed("from \\S+ to {} meet", shown)
    assert low <= printed("Threshold {}", shown) <= high
    in_json = run.threshold_choice["feasible_range"]
    assert in_json["low"] <= run.threshold <= in_json["high"]
    for end in (low, high):
        assert rows.label[sign * rows.score >= sign * end].mean() >= 0.99


@pytest.mark.parametrize("rows, longest", [(simulated(1), 8), (crowded_near_one(1), 13)])
def test_the_ends_of_a_range_are_short_and_still_meet_the_floors(log, cli, rows, longest):
    log.plan("strict", beta=2, rationale=REASON, min_recall=0.5, min_specificity=0.5)
    run = log.record("strict", model="m", validation=rows)
    shown = cli("show", run.id).out
    for end in printed("thresholds from {}", shown), printed("from \\S+ to {} meet", shown):
        correct = (rows.score >= end) == rows.label
        assert len(repr(end)) <= longest and correct.groupby(rows.label).mean().min() >= 0.5
