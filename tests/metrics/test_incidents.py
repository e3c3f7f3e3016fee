"""Counts by incidents and the best threshold, against brute force."""

import numpy as np
import pandas as pd
import pytest
from incident_helpers import brute_force, figures

from evallog.basics.terms import Terms
from evallog.comparison.incident_figures import incident_figures
from evallog.evaluation.thresholds import choose_threshold
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.splits import read_splits
from evallog.metrics.curves import Curve
from evallog.metrics.incident_curve import IncidentCurve
from evallog.metrics.measure import decided, measure_decided

TERMS = Terms(2.0, unit="incident")


def awkward(seed):
    """A few short series with tied scores, and times that repeat, have gaps and are unordered."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(8, 60)
    label = (rng.random(rows) < rng.uniform(0.1, 0.7)).astype(int)
    label[:2] = 0, 1
    frame = pd.DataFrame(
        {
            "machine": rng.integers(rng.integers(1, 5), size=rows),
            "time": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(40, size=rows), "h"),
            "label": label,
            "score": (rng.normal(size=rows) + label).round(seed % 3),
        }
    )
    return frame.assign(id=[f"row-{row}" for row in range(rows)]) if seed % 2 else frame


def read(frame):
    options = FileOptions(time_col="time", cluster_col="machine")
    return read_splits({"test": frame}, options, Purpose())[0]["test"]


@pytest.mark.parametrize("seed", range(24))
def test_counts_equal_brute_force_at_every_threshold(seed):
    frame = awkward(seed)
    rows = read(frame)
    curve = IncidentCurve(rows, Curve.of(rows))
    thresholds = [*np.unique(frame["score"]), 99.0]
    for threshold in thresholds:
        expected, cells = brute_force(frame, threshold), curve.at(threshold)
        counts = [expected[name] for name in ("count", "caught", "alarms", "false_alarms")]
        assert [cells.support, cells.tp, cells.alerts, cells.fp] == counts
        assert cells.fbeta(2) == pytest.approx(expected["fbeta"])
    middle = thresholds[len(thresholds) // 2]
    found = incident_figures(measure_decided(decided(rows, middle, None), TERMS), TERMS)
    assert figures(found) == pytest.approx(brute_force(frame, middle))


@pytest.mark.parametrize("seed", range(24))
def test_the_threshold_is_the_best_that_meets_the_floors(seed):
    frame = awkward(seed)
    rows = read(frame)
    tried = [brute_force(frame, score) for score in np.unique(frame["score"])]
    for floors, meets in (
        ({}, lambda found: True),
        ({"min_recall": 0.9}, lambda found: found["recall"] >= 0.9),
        ({"min_precision": 0.7}, lambda found: found["precision"] >= 0.7),
        ({"max_alerts_per_day": 1.5}, lambda found: found["alarms"] <= 1.5 * found["days"]),
    ):
        best = choose_threshold(rows, Curve.of(rows), Terms(2.0, unit="incident", **floors))
        allowed, chosen = list(filter(meets, tried)), brute_force(frame, best.threshold)
        assert best.facts["floors_feasible"] == bool(allowed) == meets(chosen)
        assert chosen["fbeta"] == pytest.approx(max(found["fbeta"] for found in allowed or tried))
        assert best.facts["value"] == pytest.approx(chosen["fbeta"])


def series(labels, scores):
    times = pd.date_range("2025-01-01", periods=len(labels), freq="h")
    return pd.DataFrame({"machine": 0, "time": times, "label": labels, "score": scores})


def test_the_best_threshold_may_be_the_score_of_a_negative_that_joins_two_alarms():
    rows = read(series([1, 0, 0, 0, *[0] * 20], [0.8, 0.9, 0.5, 0.9, *[0.1] * 20]))
    assert choose_threshold(rows, Curve.of(rows), TERMS).threshold == pytest.approx(0.3)


def test_alerting_on_everything_scores_nothing():
    rows = read(series([0, 1, 1, 0, 0, 1], [0.2, 0.3, 0.4, 0.5, 0.6, 0.7]))
    found = incident_figures(measure_decided(decided(rows, 0.0, None), TERMS), TERMS)
    assert (found["recall"], found["false_alarms"]) == (1, 0)
    assert found["precision"] == found["fbeta"] == 0
