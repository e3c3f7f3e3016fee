import datetime

import numpy as np
import pandas as pd
import pytest
from helpers import simulated
from input_helpers import as_csv, by_class, by_score, notes, sample, saved
from sklearn import metrics as sk


def with_groups(seed):
    rng = np.random.default_rng(seed)
    more = {
        "site": rng.choice(["north", "south", "서울"], 2000),
        "shift": rng.integers(2, size=2000),
    }
    return simulated(seed).assign(**more, w=rng.uniform(0.5, 4, 2000))


def sizes(run, column):
    return {value: group["rows"] for value, group in run.groups[column].items()}


@pytest.mark.parametrize("weight", [None, "w"])
def test_each_group_is_measured_at_the_runs_threshold(log, weight):
    validation, test = with_groups(1), with_groups(2)
    given = {"validation": validation, "test": test, "weight_col": weight}
    run = log.record("faults", model="m", group_col=["site", "shift"], **given)
    assert run.threshold == log.record("faults", model="m", **given).threshold
    for column in ("site", "shift"):
        assert sizes(run, column) == test[column].astype(str).value_counts().to_dict()
        for value, rows in test.groupby(column):
            group, alerts = run.groups[column][str(value)], rows.score >= run.threshold
            weights = {"sample_weight": rows[weight] if weight else None}
            tn, fp, fn, tp = sk.confusion_matrix(rows.label, alerts, **weights).ravel()
            assert group["confusion"] == pytest.approx({"tp": tp, "fp": fp, "fn": fn, "tn": tn})
            assert group["support"] == pytest.approx(tp + fn)
            assert group["prevalence"] == pytest.approx((tp + fn) / (tp + fn + fp + tn))
            fbeta = sk.fbeta_score(rows.label, alerts, beta=2, **weights)
            area = sk.roc_auc_score(rows.label, rows.score, **weights)
            assert [group["metrics"][name] for name in ("fbeta", "roc_auc")] == pytest.approx(
                [fbeta, area]
            )
            low, high = group["intervals"]["fbeta"]
            assert low < fbeta < high and high - low > np.ptp(run.intervals["fbeta"])


def test_empty_values_are_a_group_that_is_never_dropped(log, cli):
    path = saved(as_csv(sample(site=["a", "", " ", "NA", "a", "a", None, "a"])))
    assert sizes(by_score(log, path, group_col="site"), "site") == {"": 3, "NA": 1, "a": 4}
    run = by_score(log, path, group_col="site", missing="NA", drop_missing=True)
    assert sizes(run, "site") == {"": 4, "a": 4}
    assert "(empty)" in cli("show", run.id, "--full").out


def test_a_group_that_weighs_nothing_stays_listed(log, cli):
    run = by_score(
        log, sample(site=[*"aaaaaaab"], w=[1] * 7 + [0]), group_col="site", weight_col="w"
    )
    group = cli("show", run.id, "--json").json["groups"]["site"]["b"]
    assert (group["rows"], group["support"], group["metrics"]["accuracy"]) == (1, 0, None)
    assert "site" in cli("show", run.id, "--full").out


def test_spellings_merge_and_near_twins_get_a_note(log):
    sites = ["São Paulo", "Sa\u0303o\u00a0Paulo ", "1", "1.0", "North", "north", "01", "1,000"]
    run = by_score(log, sample(site=sites), group_col="site")
    expected = {"São Paulo": 2, "1": 2, "North": 1, "north": 1, "01": 1, "1,000": 1}
    assert sizes(run, "site") == expected
    assert "'North' and 'north' differ only in case" in notes(run)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (pd.cut([5, 50] * 4, [0, 18, 99]), ["(0, 18]", "(18, 99]"]),
        (pd.PeriodIndex(["2026-01", "2026-02"] * 4, freq="M"), ["2026-01", "2026-02"]),
        ([datetime.date(2026, 1, day) for day in (1, 2)] * 4, ["2026-01-01", "2026-01-02"]),
        (pd.Categorical(["b", "a"] * 4, ["unused", "b", "a"]), ["a", "b"]),
        (pd.array([True, None] * 4, "boolean"), ["", "true"]),
        ([2.0, np.nan] * 4, ["", "2"]),
    ],
)
def test_pandas_types_as_groups(log, values, names):
    assert sizes(by_score(log, sample(g=values), group_col="g"), "g") == dict.fromkeys(names, 4)


def test_groups_of_many_classes(log):
    rows = {"label": list("abcaab"), "pred": list("abbaba"), "site": list("xxxyyy")}
    groups = by_class(log, rows, group_col="site").groups["site"]
    assert groups["x"]["metrics"]["balanced_accuracy"] == pytest.approx(2 / 3)
    assert groups["y"]["metrics"]["balanced_accuracy"] == pytest.approx(1 / 4)
    assert groups["x"]["confusion"]["c"]["b"] == 1
