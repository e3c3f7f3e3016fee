"""Answers that are no class, and advice that must not flatter a model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from input_helpers import LABELS, SCORES, by_class, by_score, notes, rejection, sample
from sklearn import metrics as sk

KINDS = ["billing", "bug", "other"]


def answered(seed, *silent):
    rng = np.random.default_rng(seed)
    labels = np.random.default_rng(0).choice(KINDS, 400)
    said = np.where(rng.random(400) < 0.2, rng.choice(KINDS, 400), labels).astype(object)
    said[rng.choice(400, 10 * len(silent), replace=False)] = silent * 10
    return pd.DataFrame({"id": [f"t{7 * at}" for at in range(400)], "label": labels, "pred": said})


def macro_f2(rows):
    return sk.fbeta_score(rows.label, rows.pred.fillna(""), beta=2, labels=KINDS, average="macro")


@pytest.mark.parametrize(
    ("silent", "options"),
    [
        (["unsure"], {"abstain": "unsure"}),
        (["unsure", None], {"abstain": ["unsure", ""], "drop_missing": True}),
        (["NA"], {"abstain": "NA", "missing": "NA", "drop_missing": True}),
        (["I cannot say", "0.5", None, "x" * 30_000], {"abstain": "*"}),
    ],
)
def test_with_many_classes_no_answer_is_wrong_and_no_class(log, silent, options):
    found = by_class(log, rows := answered(1, *silent), **options)
    assert (found.rows, sorted(found.classes)) == (400, KINDS)
    assert found.metrics["fbeta"] == pytest.approx(macro_f2(rows))
    assert f"No answer in {10 * len(silent)} rows" in notes(found)


def test_from_the_note_to_every_later_use(log, cli):
    rows = answered(1, "unsure")
    stray = by_class(log, rows, model="shy")
    assert 'abstain="unsure"' in notes(stray) and stray.metrics["fbeta"] < 0.8 * macro_f2(rows)
    by_class(log, answered(2), model="bold")
    assert "--abstain" in log.compare("faults").verdict
    found = by_class(log, rows, model="shy", abstain="unsure")
    assert "--abstain" not in log.compare("faults").verdict
    assert found.to_dict()["id"] != stray.id and "no answer" in cli("show", found.id, "--full").out
    seen = log.observe(found.id, batch=rows, abstain="unsure")
    assert seen.alerts == (rows.pred == found.minority_class).sum()
    # The run remembers which answer means no answer.
    assert log.observe(found.id, batch=rows).alerts == seen.alerts
    cli("report", "faults", "--output", "report.html")
    assert "shy" in Path("report.html").read_text(encoding="utf-8")
    cli("verify", "--recompute")


def test_with_two_classes_no_answer_is_no_alert(log):
    rows = sample(pred=["?", "0", "1", "?", "0", "1", "1", "0"]).drop(columns="score")
    message = rejection(by_class, log, rows)
    assert 'abstain="?"' in message and "missing" not in message
    assert by_class(log, rows, abstain="?").confusion == {"tp": 2, "fp": 1, "fn": 1, "tn": 4}
    assert by_class(log, rows.assign(pred="?"), abstain="?").metrics["recall"] == 0
    rows["score"] = [None, 0.9, 0.8, 0.99, 0.6, 0.7, 0.55, 0.8]
    found = by_score(log, rows, abstain="?", score_is_confidence=True, drop_missing=True)
    assert found.confusion == {"tp": 2, "fp": 1, "fn": 1, "tn": 4}
    scores = [0, 0.1, 0.8, 0, 0.4, 0.7, 0.55, 0.2]
    assert found.metrics["roc_auc"] == pytest.approx(sk.roc_auc_score(LABELS, scores))


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (answered(1), {"abstain": "other"}, "also a label"),
        (answered(1).assign(pred=np.arange(400) % 3), {"abstain": "*"}, "map_class"),
        (sample(pred=LABELS), {"abstain": "?"}, "prediction_col"),
        (sample(), {"map_class": {-1: 1}}, "prediction_col"),
        (answered(1), {"lower_is_positive": True}, "no score is used"),
        (
            sample(pred=LABELS),
            {"lower_is_positive": True, "score_is_confidence": True},
            "cannot be lower for positives",
        ),
    ],
)
def test_an_option_that_cannot_apply_is_an_error(log, rows, options, expected):
    assert expected in rejection(by_class, log, rows, **options)


def test_classes_may_be_swapped_and_merged(log):
    rows = answered(1)
    theirs = rows.assign(pred=rows.pred.map({"bug": "other", "other": "bug", "billing": "Fees"}))
    mapping = {"bug": "other", "other": "bug", "Fees": "billing", "Refund": "billing"}
    assert by_class(log, theirs, map_class=mapping).id == by_class(log, rows).id


def test_the_lowest_distance_wins(log):
    labels, distances = np.arange(60) % 3, np.random.default_rng(1).random((60, 3))
    found = by_class(log, (labels, distances), lower_is_positive=True)
    assert found.metrics["accuracy"] == pytest.approx(np.mean(distances.argmin(1) == labels))


def test_dropping_is_never_advised_where_it_would_flatter(log):
    empty = rejection(by_class, log, answered(1, None))
    assert 'abstain=""' in empty and "drop_missing" not in empty
    signed = sample(label=[2 * each - 1 for each in LABELS])
    codings = rejection(log.record, "faults", model="m", validation=sample(), test=signed)
    assert "codings differ" in codings and "missing" not in codings
    scores, truth = sample()[["id", "score"]], sample()[["id", "label"]]
    assert "drop_missing" not in rejection(by_score, log, scores, truth=truth.assign(id=range(8)))
    assert "may flatter" in rejection(by_score, log, scores[1:], truth=truth)
    unscored = sample(score=[None, *SCORES[1:]])
    assert "could flatter" in rejection(by_score, log, unscored)
    assert "nothing for 1 labelled row" in notes(by_score(log, unscored, drop_missing=True))
