"""Reading a later batch with an earlier run's columns, and with labels for only some rows."""

from dataclasses import replace

import pytest
from input_helpers import LABELS, SCORES, sample

from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.splits import read_splits

OBSERVING = Purpose(thresholded=True, classes=("0", "1"), threshold=0.5, partly_labelled=True)


def read(batch, remembered=None, **keywords):
    options = replace(FileOptions.of(keywords), remembered=remembered or {})
    return read_splits({"batch": batch}, options, OBSERVING)[0]["batch"]


def test_options_survive_being_stored():
    options = FileOptions.of({"id_col": "id", "positive": 0, "map_class": {-1: 1}, "by_line": "no"})
    assert options.to_json() == {"id_col": ["id"], "positive": "0", "map_class": {"-1": "1"}}
    assert FileOptions.of(options.to_json()) == options


def test_remembered_columns_beat_usual_names_but_not_options():
    batch, remembered = sample(calibrated=0.5), {"score": "calibrated", "weight": "absent"}
    assert read(batch, remembered).columns["score"] == "calibrated"
    assert read(batch, remembered, score_col="score").columns["score"] == "score"
    assert read(sample(), remembered).columns["score"] == "score"


def test_a_run_that_went_by_predicted_classes_still_does():
    batch = sample(verdict=LABELS).drop(columns="id")
    assert read(batch, {"prediction": "verdict"}).predicted.tolist() == LABELS


@pytest.mark.parametrize("apart", [False, True])
def test_rows_without_a_label_are_kept(apart):
    batch = sample()
    reviewed = batch.score >= 0.5
    if apart:
        rows = read(batch[["id", "score"]], truth=batch.loc[reviewed, ["id", "label"]])
    else:
        rows = read(batch.assign(label=batch.label.where(reviewed)), drop_missing=True)
    assert sorted(rows.scores) == sorted(SCORES)
    assert (rows.has_label == (rows.scores >= 0.5)).all() and rows.labels.sum() == 2


def test_a_label_column_that_is_all_empty_is_no_labels():
    assert not read(sample().assign(label=None)).labelled
