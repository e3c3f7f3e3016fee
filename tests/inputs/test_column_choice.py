"""Which column is the score, the prediction or the id, and the notes on doubtful guesses."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from input_helpers import (
    AUC,
    LABELS,
    SCORES,
    assert_is_sample,
    by_class,
    by_score,
    notes,
    rejection,
    sample,
    saved,
)

from evallog.inputs.columns.roles import USUAL_NAMES


def test_the_manual_lists_the_usual_names():
    manual = (ROOT / "docs" / "reference" / "inputs.md").read_text(encoding="utf-8")
    for role, names in USUAL_NAMES.items():
        row = re.search(rf"^\| `--{role}-col` \|(.*)", manual, re.M)[1]
        assert re.findall(r"`(\w+)`", row) == names.split()


def test_the_score_is_used_unless_the_prediction_is_named(log):
    frame = sample(prediction=LABELS)
    assert_is_sample(by_score(log, frame))
    run = by_class(log, frame, prediction_col="prediction")
    assert (run.metrics["accuracy"], run.metrics["roc_auc"]) == (1, pytest.approx(AUC))


def test_an_unnamed_index_is_an_id_only_when_asked_for(log):
    frame = sample().set_index("id").rename_axis(None)
    path = saved(frame.to_csv())
    assert by_score(log, path).id == by_score(log, (LABELS, SCORES)).id
    assert by_score(log, path, id_col="Unnamed: 0").id == by_score(log, sample()).id


def test_repeated_ids(log):
    frame = sample(day=[1] * 4 + [2] * 4).assign(id=list("abcd") * 2)
    assert "ignored as an id" in notes(by_score(log, frame))
    assert "4 repeated ids in 'id', such as 'a' (row 1 and row 5)" in rejection(
        by_score, log, frame, id_col="id"
    )
    combined = by_score(log, frame, id_col=["id", "day"])
    assert combined.id == by_score(log, frame[::-1], id_col=["id", "day"]).id


@pytest.mark.parametrize(("classes", "prefix"), [(["no", "yes"], ""), (["1", "2"], "p")])
def test_a_threshold_is_not_credited_with_h2o_s_own_predictions(log, classes, prefix):
    scores, names = np.array(SCORES), [prefix + name for name in classes]
    frame = pd.DataFrame({"label": np.take(classes, LABELS), names[0]: 1 - scores})
    frame = frame.assign(predict=np.take(classes, scores > 0.2), **{names[1]: scores})
    options = {"positive": classes[1]}
    assert f"scores in '{names[0]}' and '{names[1]}'" in rejection(by_score, log, frame, **options)
    assert_is_sample(by_score(log, frame, score_col=names[1], **options))
    assert by_score(log, frame, prediction_col="predict", **options).confusion["fp"] == 3
    assert "class_score=" in notes(by_class(log, frame, model="own", **options))


def test_a_threshold_that_meets_no_score_gets_a_note(log):
    frame = sample(pred=[1, 0, 1, 1, 0, 1, 0, 1]).rename(columns={"score": "risk"})
    assert "name them with score_col" in notes(by_score(log, frame))
    assert "--score-col" not in notes(by_score(log, frame, model="n", prediction_col="pred"))


def test_a_mistyped_label_that_makes_a_third_class_gets_a_note(log):
    run = by_class(log, saved("label,pred\nfraud,fraud\nok,ok\nokk,ok\nok,fraud\n"))
    assert "'okk' (1 row, first at test.csv, line 4" in notes(run)
