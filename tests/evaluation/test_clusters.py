"""Clusters: what is stored, what they do to intervals, and dependence that nobody named."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, counted
from sklearn.metrics import fbeta_score

import evallog

FIXED = {"threshold": 1.2, "threshold_source": "external"}


def patients(seed=0, model=0, count=60, skill=2.0, prefix="p"):
    """Simulated. A patient's rows share their label, and most of their score."""
    rng, own = np.random.default_rng(seed), np.random.default_rng([seed, model, 1])
    patient = np.repeat(np.arange(count), rng.integers(10, 40, count))
    label = (np.arange(count) % 3 == 0)[patient] * 1
    score = skill * label + own.normal(size=count)[patient] + 0.3 * own.normal(size=len(label))
    frame = pd.DataFrame({"label": label, "score": score, "patient": patient})
    frame["patient"] = prefix + frame["patient"].astype(str)
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def record(log, rows, model="m", **more):
    return log.record(
        "faults", model=model, test=rows, **{"cluster_col": "patient", **FIXED} | more
    )


def width(ends):
    return ends[1] - ends[0]


def rules(run):
    return {each["rule"] for each in run.findings}


def test_a_run_counts_its_clusters(any_log):
    rows = patients()
    run = record(any_log, rows)
    positives = rows[rows["label"] == 1].groupby("patient")["score"]
    sizes = positives.size()
    assert run.clusters == pytest.approx(
        {
            "count": 60,
            "with_positives": 20,
            "effective": sizes.sum() ** 2 / (sizes**2).sum(),
            "caught": (positives.max() >= 1.2).mean(),
        }
    )
    assert run.metrics["fbeta"] == pytest.approx(fbeta_score(rows.label, rows.score >= 1.2, beta=2))
    assert "The positives come from 20 of 60 clusters" in run._repr_html_()
    assert any_log.verify(recompute=True).ok


def test_the_interval_is_near_that_of_a_cluster_bootstrap(log):
    rows = patients(count=240)
    alert = rows["score"] >= 1.2
    cells = pd.DataFrame({"tp": alert & rows.label, "p": rows.label, "alerts": alert})
    sums = cells.groupby(rows["patient"]).sum().to_numpy()
    drawn = sums[np.random.default_rng(0).integers(240, size=(4000, 240))].sum(1)
    expected = np.quantile(5 * drawn[:, 0] / (4 * drawn[:, 1] + drawn[:, 2]), [0.025, 0.975])
    ends = record(log, rows).intervals["fbeta"]
    assert 0.95 < width(ends) / width(expected) < 1.3
    assert width(record(log, rows, "plain", cluster_col=None).intervals["fbeta"]) < width(ends) / 3


def test_one_cluster_a_row_is_like_none(log):
    rows = patients().assign(patient=lambda frame: frame.index)
    ends = record(log, rows).intervals["fbeta"]
    assert ends == pytest.approx(
        record(log, rows, "b", cluster_col=None).intervals["fbeta"], abs=0.006
    )


def test_counted_rows_and_pruned_runs_keep_their_intervals(log):
    rows = patients().round(1)
    whole, summary = record(log, rows), record(log, counted(rows), "counted", count_col="n")
    assert summary.clusters == pytest.approx(whole.clusters)
    assert summary.intervals["fbeta"] == pytest.approx(whole.intervals["fbeta"], abs=0.005)
    record(log, patients(model=1), "other")
    log.prune("faults")
    assert log.show(whole.id).intervals == whole.intervals
    result = log.compare("faults", "m", "other")
    assert not result.paired
    assert width(result.pairs[0]["interval"]) > width(whole.intervals["fbeta"])


def test_equal_models_are_not_told_apart_by_repeated_rows(log):
    log.plan("plain", beta=2, rationale=REASON)
    for model in (1, 2):
        record(log, patients(model=model), f"m{model}")
        log.record("plain", model=f"m{model}", test=patients(model=model), **FIXED)
    assert log.compare("plain").winner
    result = log.compare("faults")
    assert (result.winner, result.cause, result.paired) == (None, "clusters", True)


def test_a_run_that_names_no_clusters_is_judged_by_those_of_its_rivals(log):
    record(log, patients(model=1), "named")
    record(log, patients(model=2), "silent", cluster_col=None)
    result = log.compare("faults")
    assert result.winner is None
    assert min(width(each["interval"]) for each in result.models) > 0.15


def test_the_gate_is_held_by_clusters(log):
    first, second = sorted(
        (record(log, patients(model=model), f"m{model}") for model in (1, 2)),
        key=lambda run: -run.metrics["fbeta"],
    )
    log.promote(first, reason="The best so far.")
    # Row by row it is clearly worse; patient by patient it is not.
    assert log.promote(second, reason="It is cheaper to run.").comparison["cause"] == "clusters"


def test_a_group_of_one_unlucky_cluster_is_no_collapse(log):
    rows = patients(skill=3)
    rows["site"] = np.where(rows["patient"].isin(["p0", "p1"]), "small", "large")
    rows.loc[rows["patient"] == "p0", "score"] = 0.0
    assert "group-collapse" in rules(record(log, rows, "a", cluster_col=None, group_col="site"))
    assert "group-collapse" not in rules(record(log, rows, "b", group_col="site"))


def test_the_recall_floor_leaves_more_room_for_clusters(log):
    log.plan("floor", beta=0.5, rationale=REASON, min_recall=0.7, recall_confidence=0.95)
    plain, clustered = (
        log.record("floor", model=str(column), validation=patients(count=150), cluster_col=column)
        for column in (None, "patient")
    )
    assert 0.7 < plain.metrics["recall"] < 0.75 < clustered.metrics["recall"]


def test_naming_clusters_later_is_no_retry(log):
    log.plan("floor", beta=0.5, rationale=REASON, min_recall=0.7, recall_confidence=0.95)
    splits = {"validation": patients(1, count=150), "test": patients(2, prefix="q")}
    plain = log.record("floor", model="m", **splits)
    named = log.record("floor", model="m", cluster_col="patient", **splits)
    assert named.threshold < plain.threshold
    assert "threshold-retried" not in rules(named)


def test_weights_and_many_classes(log):
    rows = patients()
    weighted = record(log, rows.assign(w=np.where(rows["label"], 1, 3)), weight_col="w")
    assert width(weighted.intervals["recall"]) > 0.25
    number = rows["patient"].str[1:].astype(int)
    many = pd.DataFrame({"label": number % 3, "said": np.where(number % 5, number % 3, 0)})
    options = {"prediction_col": "said", "threshold": None}
    wide = record(log, many.assign(patient=number), "classes", **options)
    narrow = record(log, many, "rows", cluster_col=None, **options)
    assert width(wide.intervals["fbeta"]) > 3 * width(narrow.intervals["fbeta"])
    assert log.verify(recompute=True).ok


def test_few_clusters(log):
    assert "few-clusters" not in rules(record(log, patients()))
    for model, skill in enumerate((0.0, 6.0)):
        run = record(log, patients(1, model, count=12, skill=skill), f"m{model}")
        assert "few-clusters" in rules(run)
    result = log.compare("faults")
    assert (result.winner, result.cause) == (None, "clusters")


def test_splits_share_clusters(log):
    options = {"validation": patients(1), "cluster_col": "patient"}
    shared = log.record("faults", model="a", test=patients(2, count=45), **options)
    (finding,) = (each for each in shared.findings if each["rule"] == "splits-share-clusters")
    assert finding["detail"].startswith("45 clusters have rows in both")
    apart = log.record("faults", model="b", test=patients(3, prefix="q"), **options)
    assert "splits-share-clusters" not in rules(apart)


def test_rows_dependent(log):
    def fires(rows, **more):
        run = record(log, rows, f"m{len(log.runs())}", **{"cluster_col": None} | more)
        return "rows-dependent" in rules(run)

    rows = patients()
    assert fires(rows.sort_values("patient"))
    assert "rows-dependent" in log.compare("faults").verdict
    assert fires(rows.rename(columns={"patient": "id"}))
    assert not fires(rows.sort_values("patient"), cluster_col="patient")
    for order in (rows, rows.sort_values("score"), rows.sort_values(["label", "score"])):
        assert not fires(order)


def test_classes_sorted_within_sites_are_not_dependence(log):
    rng = np.random.default_rng(0)
    label = rng.choice(3, 3000, p=[0.5, 0.4, 0.1])
    said = np.where(rng.random(3000) < np.array([0.02, 0.7, 0.3])[label], (label + 1) % 3, label)
    rows = pd.DataFrame({"label": label, "prediction": said, "site": rng.integers(5, size=3000)})
    run = record(log, rows.sort_values(["site", "label"]), cluster_col=None, threshold=None)
    assert "rows-dependent" not in rules(run)


def test_an_empty_cluster_is_an_error(log, cli):
    rows = patients()
    rows.loc[7, "patient"] = None
    rows.to_csv("rows.csv", index=False)
    options = ["--threshold", 1, "--threshold-source", "external", "--cluster-col", "patient"]
    failed = cli("record", "faults", "--model", "m", "--test", "rows.csv", *options, expect=2)
    assert "line 9" in failed.err and "'patient'" in failed.err
    assert log.verify().entries == 1


def test_an_export_keeps_the_clusters(log, db):
    for model in (1, 2):
        record(log, patients(model=model), f"m{model}")
    log.export("all.jsonl")
    with evallog.connect(db) as copy:
        copy.import_log("all.jsonl")
        assert copy.verify(recompute=True).ok
        assert json.dumps(copy.compare("faults").to_dict()) == json.dumps(
            log.compare("faults").to_dict()
        )


def test_a_source_runs_clusters_are_remembered_or_their_absence_is_mentioned(log):
    source = log.record("faults", model="m", validation=patients(), cluster_col="patient")
    for seed, has_column in ((1, False), (2, True)):
        test = patients(seed, prefix="t").drop(columns=[] if has_column else ["patient"])
        run = log.record("faults", model="m", test=test, threshold_from=source)
        assert any("has clusters" in note for note in run.notes) != has_column
        assert (run.clusters is not None) == has_column


def test_finer_clusters_are_judged_by_the_coarsest_after_prune(log):
    rows = patients(model=1)
    record(log, rows.assign(row=range(len(rows))), "fine", cluster_col="row")
    record(log, patients(model=2), "coarse")
    log.prune("faults")
    widths = {m["model"]: np.ptp(m["interval"]) for m in log.compare("faults").models}
    assert widths["fine"] > 0.6 * widths["coarse"]
