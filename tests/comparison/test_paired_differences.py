"""The paired differences of `diff`, against DeLong's test and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, record_verified, simulated
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

import evallog

FIXED = {"threshold": 0.4, "threshold_source": "fixed"}


@pytest.fixture
def log():
    with evallog.connect() as opened:
        opened.plan("faults", beta=2, rationale=REASON)
        yield opened


def tables(**more):
    return [simulated(2, seed, 800, skill=1.5 + seed / 2, **more).round(2) for seed in range(2)]


def differences(log, name, pair, **reading):
    runs = [
        log.record("faults", model=f"{name}{at}", test=table, **reading)
        for at, table in enumerate(pair)
    ]
    return log.diff(*runs).differences


def delong(first, second):
    """The interval of DeLong, DeLong and Clarke-Pearson (1988), from every pair of rows."""

    def wins(table):
        positives, negatives = (table.score[table.label == label].to_numpy() for label in (1, 0))
        return (np.sign(positives[:, None] - negatives) + 1) / 2

    gap = wins(second) - wins(first)
    variance = sum(gap.mean(axis).var(ddof=1) / len(gap.mean(axis)) for axis in (0, 1))
    return norm.interval(0.95, gap.mean(), variance**0.5)


def width(estimate):
    return estimate["interval"][1] - estimate["interval"][0]


def test_roc_auc_is_delongs_test_and_fbeta_is_the_gap_of_compare(log):
    first, second = tables()
    found = differences(log, "m", [first, second.sample(frac=1, random_state=0)], **FIXED)
    assert found["roc_auc"]["interval"] == pytest.approx(delong(first, second), abs=1e-5)
    before, after = (average_precision_score(t.label, t.score) for t in (first, second))
    assert found["average_precision"]["value"] == pytest.approx(after - before)
    [pair] = log.compare("faults").pairs
    assert pair["a"] == "m1"
    assert found["fbeta"] == {"value": pair["difference"], "interval": pair["interval"]}
    low = [table.assign(score=-2 * table.score) for table in (first, second)]
    flipped = differences(log, "low", low, lower_is_positive=True, **FIXED | {"threshold": -0.8})
    assert flipped["roc_auc"] == found["roc_auc"]


def test_copies_of_rows_add_no_certainty_as_weights_or_as_clusters(log):
    pair = tables(ids=False)
    plain = differences(log, "m", pair, **FIXED)
    heavy = differences(log, "w", [t.assign(w=5) for t in pair], weight_col="w", **FIXED)
    copies = [pd.concat([table.assign(patient=table.index)] * 4) for table in pair]
    clustered = differences(log, "c", copies, cluster_col="patient", **FIXED)
    for name in ("roc_auc", "average_precision"):
        assert 0.99 < width(heavy[name]) / width(plain[name]) < 1.1
        assert 1 < width(clustered[name]) / width(plain[name]) < 1.25
    uneven = [table.assign(w=1 + table.index % 4) for table in pair]
    before, after = (roc_auc_score(t.label, t.score, sample_weight=t.w) for t in uneven)
    found = differences(log, "u", uneven, weight_col="w", **FIXED)
    assert found["roc_auc"]["value"] == pytest.approx(after - before)


def test_many_classes_differ_by_their_macro_averages(log):
    rng, names = np.random.default_rng(0), ["a", "b", "c"]
    labels = rng.integers(3, size=300)
    pair = [
        pd.DataFrame(rng.normal(size=(300, 3)) + skill * np.eye(3)[labels], columns=names).assign(
            label=np.array(names)[labels]
        )
        for skill in (1, 2)
    ]
    found = differences(log, "m", pair, class_score={name: name for name in names})
    before, after = (np.mean([roc_auc_score(t.label == n, t[n]) for n in names]) for t in pair)
    assert found["roc_auc"]["value"] == pytest.approx(after - before)
    assert found["roc_auc"]["interval"][0] > 0


def test_runs_that_cannot_be_paired_have_no_differences(log, cli):
    first, second = record_verified(log), record_verified(log, "forest")
    assert "beyond chance" in cli("diff", first.id, second.id).out
    assert log.diff(first, first).differences["roc_auc"] == {"value": 0, "interval": [0, 0]}
    assert log.diff(first, record_verified(log, "late", test_rows=3)).differences is None
    log.prune("faults")
    assert log.diff(first, second).differences is None
