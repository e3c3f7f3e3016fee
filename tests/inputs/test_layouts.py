"""Which column is which, labels in another file, both splits in one, and missing values."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, refused, simulated
from input_helpers import (
    AUC,
    CONFUSION,
    LABELS,
    SCORES,
    as_csv,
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
    manual = (ROOT / "docs" / "inputs.md").read_text(encoding="utf-8")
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


def test_row_numbers_in_both_splits_are_no_overlap(log):
    validation, test = (simulated(seed, rows=40_000).assign(id=range(40_000)) for seed in (1, 2))
    run = log.record("faults", model="m", validation=validation, test=test)
    assert "overlap" not in " ".join(each["rule"] for each in run.findings) and not run.notes


@pytest.fixture
def splits():
    return {name: simulated(seed, rows=300) for seed, name in enumerate(("val", "Test", "train"))}


def in_one_table(splits):
    return pd.concat(frame.assign(part=name) for name, frame in splits.items())


def from_two_tables(log, splits):
    return log.record("faults", model="m", validation=splits["val"], test=splits["Test"])


def test_both_splits_in_one_file(log, cli, splits):
    path = saved(as_csv(in_one_table(splits).sample(frac=1, random_state=0)))
    words = ["--predictions", path, "--split-col", "part", "--json"]
    outcome = cli("record", "faults", "--model", "m", *words)
    assert outcome.json["id"] == from_two_tables(log, splits).id
    assert "300 training rows" in outcome.err


def test_an_error_in_one_split_names_the_line_of_the_file(log):
    path = saved("split,label,score\nval,1,.9\ntest,1,.8\nval,0,.1\ntest,0,high\n")
    assert "line 5, column 'score'" in rejection(log.record, "faults", model="m", predictions=path)


def test_rows_in_both_splits_of_one_file_are_refused(log, splits):
    with refused("splits-overlap"):
        both = in_one_table(splits | {"Test": splits["val"].head(200)})
        log.record("faults", model="m", predictions=both, split_col="part")


def test_a_split_column_that_contradicts_the_command(log):
    assert "predictions" in rejection(by_score, log, sample(split=["val", "test"] * 4))
    run = log.record("faults", model="m", validation=sample(split="test"))
    assert "taken as the validation rows, though its column 'split' says 'test'" in notes(run)


def test_labels_in_another_file(log, splits):
    everything = in_one_table(splits)
    truth = everything[["id", "label"]].sample(frac=1, random_state=0)
    scores = everything.drop(columns="label")
    run = log.record(
        "faults", model="m", predictions=scores, split_col="part", truth=saved(as_csv(truth))
    )
    assert (run.id, run.dropped_rows) == (from_two_tables(log, splits).id, 0)
    validation, test = (splits[name].drop(columns="label") for name in ("val", "Test"))
    truth = truth[~truth.id.isin(splits["train"].id)]
    assert (
        log.record("faults", model="m", validation=validation, test=test, truth=truth).id == run.id
    )


def test_groups_and_weights_may_come_with_the_labels(log):
    frame, options = (
        sample(site=list("aabb") * 2, w=range(8)),
        {"group_col": "site", "weight_col": "w"},
    )
    joined = by_score(
        log, frame[["id", "score"]], truth=frame.drop(columns="score")[::-1], **options
    )
    assert joined.id == by_score(log, frame, **options).id


def test_ids_match_however_they_are_spelled(log):
    scores = saved("id,score\n1e+05,.9\n17.0,.1\n 007,.8\n7,.2\ne\u0301,.3\n")
    truth = {"id": ["7", "é", "007", 17, 100_000], "label": [0, 0, 1, 0, 1]}
    assert by_score(log, scores, truth=truth).confusion == {"tp": 2, "fp": 0, "fn": 0, "tn": 3}


def test_unmatched_and_repeated_ids_are_counted(log):
    scores, truth = sample()[["id", "score"]], sample()[["id", "label"]]
    assert "3 unmatched ids with no label" in rejection(by_score, log, scores, truth=truth[3:])
    assert "2 unmatched ids with no prediction" in rejection(by_score, log, scores[2:], truth=truth)
    twice = pd.concat([truth, truth[:2]])
    assert "2 repeated ids" in rejection(by_score, log, scores, truth=twice, drop_missing=True)


def test_unmatched_and_empty_ids_can_be_dropped(log):
    scores = saved(as_csv(sample()[["id", "score"]]) + "900,0.9\n,0.9\n")
    truth = saved(as_csv(sample()[["id", "label"]]) + "901,1\nNA,1\n", "truth.csv")
    run = by_score(log, scores, truth=truth, missing="NA", drop_missing=True)
    assert_is_sample(run)
    assert run.dropped_rows == 4


def with_confidences(frame):
    columns = {"prediction_label": (frame.score >= 0.5).astype(int)}
    columns["prediction_score"] = np.maximum(frame.score, 1 - frame.score)
    return frame.drop(columns="score").assign(**columns)


def test_the_score_of_the_predicted_class(log, splits):
    assert_is_sample(by_class(log, with_confidences(sample()), score_is_confidence=True))
    validation, test = (with_confidences(splits[name]) for name in ("val", "Test"))
    run = log.record(
        "faults", model="c", validation=validation, test=test, score_is_confidence=True
    )
    plain = from_two_tables(log, splits)
    assert (run.threshold, run.confusion) == (pytest.approx(plain.threshold), plain.confusion)


@pytest.mark.parametrize("options", [{}, {"prediction_col": "prediction_label"}])
@pytest.mark.parametrize("frame", [sample(), simulated(0, rows=300)], ids=["few", "many"])
def test_confidences_without_the_flag_get_a_warning(log, frame, options):
    assert "--score-is-confidence" in notes(by_score(log, with_confidences(frame), **options))
    honest = frame.assign(prediction_label=(frame.score >= 0.5).astype(int))
    assert not by_score(log, honest, **options).notes


def test_missing_values_are_dropped_only_when_asked_and_are_counted(log, cli):
    path = saved(as_csv(sample()) + "1,NA,0.5\n2,1,\\N\n3,,0.5\n4,1,NaN\n5,1,-999.00\n")
    missing = ["NA", "\\N", -999]
    assert "drop_missing" in rejection(by_score, log, path, missing=missing)
    run = by_score(log, path, missing=missing, drop_missing=True)
    assert_is_sample(run)
    assert cli("show", run.id, "--json").json["dropped_rows"] == 5


def test_a_number_that_marks_missing_labels_spares_ids_and_weights(log):
    text = as_csv(sample(w=9).assign(id=range(2, 10))) + "77,9.00,0.5,1\n"
    run = by_score(log, saved(text), id_col="id", weight_col="w", missing=9, drop_missing=True)
    assert run.confusion == {name: 9 * count for name, count in CONFUSION.items()}
    assert run.dropped_rows == 1


def test_confidences_at_another_threshold_get_a_warning(log):
    """PyCaret's probability_threshold leaves confidences below 0.5."""
    scores = np.array(SCORES)
    predicted = (scores >= 0.28).astype(int)
    honest = sample(prediction_label=predicted)
    assert "--score-is-confidence" not in notes(by_score(log, honest))
    confident = honest.assign(score=np.where(predicted, scores, 1 - scores))
    assert "--score-is-confidence" in notes(by_score(log, confident, model="c"))
    assert_is_sample(by_score(log, confident, score_is_confidence=True))


@pytest.mark.parametrize(("classes", "prefix"), [(["no", "yes"], ""), (["1", "2"], "p")])
def test_a_threshold_is_not_credited_with_h2o_s_own_predictions(log, classes, prefix):
    scores, names = np.array(SCORES), [prefix + name for name in classes]
    frame = pd.DataFrame({"label": np.take(classes, LABELS), names[0]: 1 - scores})
    frame = frame.assign(predict=np.take(classes, scores > 0.2), **{names[1]: scores})
    options = {"positive": classes[1]}
    assert f"scores in '{names[0]}' and '{names[1]}'" in rejection(by_score, log, frame, **options)
    assert_is_sample(by_score(log, frame, score_col=names[1], **options))
    assert by_score(log, frame, prediction_col="predict", **options).confusion["fp"] == 3
    assert "--class-score" in notes(by_class(log, frame, model="own", **options))


def test_a_threshold_that_meets_no_score_gets_a_note(log):
    frame = sample(pred=[1, 0, 1, 1, 0, 1, 0, 1]).rename(columns={"score": "risk"})
    assert "name them with --score-col" in notes(by_score(log, frame))
    assert "--score-col" not in notes(by_score(log, frame, model="n", prediction_col="pred"))


def test_a_mistyped_label_that_makes_a_third_class_gets_a_note(log):
    run = by_class(log, saved("label,pred\nfraud,fraud\nok,ok\nokk,ok\nok,fraud\n"))
    assert "'okk' (1 row, first at test.csv, line 4" in notes(run)
