"""Calibration and the areas' intervals, as a run keeps and shows them."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, record_verified

import evallog
from benchmarks.calibration import binormal
from evallog.evaluation import evaluate


def record(log, model, **spoiled):
    rows = binormal(np.random.default_rng(len(model)), 300, prevalence=0.05, **spoiled)
    test = {"label": rows.labels, "score": rows.scores}
    return log.record("faults", model=model, test=test, threshold=0.5, threshold_source="fixed")


def notes(run):
    return [each for each in run.findings if each["rule"] == "miscalibrated"]


def test_miscalibrated(log):
    assert not notes(record(log, "true"))
    for model, spoiled, said in [
        ("lifted", {"lift": 1.0}, "too high"),
        ("lowered", {"lift": -1.0}, "too low"),
        ("sharpened", {"tilt": 2.0}, "too extreme"),
    ]:
        (note,) = notes(record(log, model, **spoiled))
        assert note["severity"] == "info" and said in note["message"]


def test_they_outlast_prune(any_log):
    run = record_verified(any_log)
    low, high = run.intervals["average_precision"]
    assert low < run.metrics["average_precision"] < high and any_log.verify(recompute=True).ok
    any_log.retract(run, reason="Superseded.")
    assert any_log.prune("faults").to_dict()["runs"]
    after = any_log.show(run.id)
    assert (after.intervals, after.calibration) == (run.intervals, run.calibration)
    assert after.calibration["slope"]["value"] > 0


def test_verify_recomputes_them(log, monkeypatch):
    honest = evaluate.score_quality
    monkeypatch.setattr(
        evaluate,
        "score_quality",
        lambda rows, _: honest(replace(rows, scores=rows.scores.round(1))),
    )
    record_verified(log)
    fields = {each["field"] for each in log.verify(recompute=True).problems}
    assert fields == {"intervals", "calibration"}


def test_a_run_of_the_first_release_gets_them_from_its_predictions():
    folder = ROOT / "tests" / "frozen" / "0001"
    Path("old.db").write_bytes(gzip.decompress((folder / "log.db.gz").read_bytes()))
    with evallog.connect("old.db") as log:
        log.upgrade()
        old = log.show("faults@champion")
        files = {name: folder / f"simulated_{name}.csv" for name in ("validation", "test")}
        new = log.record("faults", model="again", **files)
        assert old.intervals["roc_auc"] == new.intervals["roc_auc"]
        assert old.calibration["slope"]["value"] == pytest.approx(new.calibration["slope"]["value"])
        assert notes(old)
