"""Scores in float32 or float16 that print as the threshold, and yet miss it."""

import re

import numpy as np
import pytest
from input_helpers import LABELS, by_score, notes

SCORES = [0.7, 0.1, 0.9, 0.7, 0.2, 0.3, 0.1, 0.4]


def alerts(run):
    return run.confusion["tp"] + run.confusion["fp"]


@pytest.mark.parametrize(
    ("kind", "threshold", "lower"),
    [(np.float32, 0.7, False), (np.float32, 0.1, True), (np.float16, 0.1, False)],
)
def test_the_note_gives_a_threshold_that_decides_as_numpy_does(log, kind, threshold, lower):
    scores = np.array(SCORES, kind)
    in_numpy = (scores <= kind(threshold) if lower else scores >= kind(threshold)).sum()
    run = by_score(log, (LABELS, scores), threshold=threshold, lower_is_positive=lower)
    assert alerts(run) == in_numpy - 2
    assert f"The scores are {kind.__name__}" in notes(run) and "in 2 rows" in notes(run)
    exact = scores.astype(np.float64)
    assert alerts(run) == (exact <= threshold if lower else exact >= threshold).sum()
    advised = float(re.search(r"threshold=([\d.]+\d)", notes(run))[1])
    later = ([*LABELS[::-1], 0], np.append(scores[::-1], kind(0.5 if lower else 0)))
    again = by_score(log, later, threshold=advised, lower_is_positive=lower)
    assert alerts(again) == in_numpy and "The scores are" not in notes(again)


@pytest.mark.parametrize(
    ("kind", "threshold"), [(np.float64, 0.7), (np.float32, 0.3), (np.float32, 0.65)]
)
def test_no_note_where_no_decision_changes(log, kind, threshold):
    run = by_score(log, (LABELS, np.array(SCORES, kind)), threshold=threshold)
    assert "The scores are" not in notes(run)


def test_a_source_run_s_threshold_and_a_submission_get_the_note(log):
    source = by_score(log, (LABELS, SCORES), threshold=0.7)
    later = {"id": list("abcdefgh"), "score": np.array(SCORES[::-1], np.float32)}
    run = log.record("faults", model="m", test=later | {"label": LABELS}, threshold_from=source)
    assert "The scores are float32" in notes(run)
    stated = {"threshold": 0.7, "threshold_source": "fixed"}
    made = log.submit(
        "faults", model="n", test=later | {"id": list("ijklmnop")}, test_set="q1", **stated
    )
    assert "The scores are float32" in notes(made)


def test_observe_warns(log, caplog):
    run = by_score(log, (LABELS, SCORES), threshold=0.7)
    observed = log.observe(run.id, batch={"score": np.array(SCORES, np.float32)})
    assert observed.to_dict()["alerts"] == 1 and "The scores are float32" in caplog.text
