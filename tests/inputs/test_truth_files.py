"""Labels in another file, joined by id or line by line."""

import pandas as pd
import pytest
from helpers import ROOT
from input_helpers import (
    LABELS,
    SCORES,
    as_csv,
    assert_is_sample,
    by_class,
    by_score,
    from_two_tables,
    in_one_table,
    notes,
    rejection,
    sample,
    saved,
    three_splits,
)

REPORTS = ROOT / "tests/inputs/reports"


def test_files_in_different_orders_are_not_paired_by_line(log):
    scores, options = REPORTS / "shuffled.csv", {"truth": REPORTS / "shuffled_truth.csv"}
    message = rejection(by_score, log, scores, by_line=True, threshold=0.3, **options)
    assert 'pass id_col="image" in place of by_line' in message
    run = by_score(log, scores, id_col="image", threshold=0.3, **options)
    assert run.confusion == {"tp": 17, "fp": 7, "fn": 7, "tn": 169}


def test_a_shared_column_in_one_order_is_no_obstacle(log):
    rows = sample().rename(columns={"id": "image"})
    truth = rows[["image", "label"]]
    assert_is_sample(by_score(log, rows[["image", "score"]], truth=truth, by_line=True))


def test_a_renumbered_index_only_gets_a_note(log):
    truth = saved(pd.DataFrame({"label": LABELS}, [3, 1, 7, 0, 2, 6, 4, 5]).to_csv(), "truth.csv")
    run = by_score(log, saved(pd.DataFrame({"score": SCORES}).to_csv()), truth=truth, by_line=True)
    assert_is_sample(run)
    assert "in different orders" in notes(run)


def test_an_unnamed_index_does_not_hide_the_header(log):
    predictions, options = REPORTS / "indexed.csv", {"truth": REPORTS / "indexed_truth.csv"}
    message = rejection(by_class, log, predictions, by_line=True, **options)
    assert "Its columns are 'Unnamed: 0', 'rust', 'crack' and 'dent'" in message
    message = rejection(by_class, log, predictions, by_line=True, score_col="Unnamed: 0", **options)
    assert "no label column" in message and "Its columns are 'rust', 'crack' and 'dent'" in message
    run = by_class(
        log, predictions, by_line=True, label_col="rust", prediction_col="rust", **options
    )
    assert run.confusion == {"tp": 2, "fp": 4, "fn": 0, "tn": 54}


@pytest.mark.parametrize("drop_missing", [False, True])
def test_long_ids_that_went_through_floats(log, drop_missing):
    scores, truth = REPORTS / "float_ids.csv", REPORTS / "float_ids_truth.csv"
    message = rejection(by_score, log, scores, truth=truth, drop_missing=drop_missing)
    original = next(id for id in pd.read_csv(truth).id if float(id) == 1.5426584035350326e18)
    assert "'1.5426584035350326e+18' (line 2)" in message and f"'{original}'" in message
    assert "floating-point numbers" in message


@pytest.mark.parametrize("rounded", [float, lambda id: f"{id:.5E}"], ids=["float64", "Excel"])
@pytest.mark.parametrize("side", ["score", "label"])
def test_either_file_may_have_the_rounded_ids(log, rounded, side):
    rows = sample().assign(id=sample().id * 10**15 + 12345)
    files = {name: rows[["id", name]] for name in ("score", "label")}
    files[side] = files[side].assign(id=rows.id.map(rounded))
    assert "floating-point" in rejection(by_score, log, files["score"], truth=files["label"])


def test_ids_that_are_spelled_apart_are_shown_from_both_files(log):
    truth = sample()[["id", "label"]].assign(id=sample().id.map("{}.png".format))
    message = rejection(by_score, log, sample()[["id", "score"]], truth=truth)
    assert "'101' (row 1)" in message and "'101.png' (row 1)" in message


def test_labels_in_another_file(log):
    splits = three_splits()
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
