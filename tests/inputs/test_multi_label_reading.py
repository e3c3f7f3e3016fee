"""Every form of multi-label input gives the same labels and scores for each row."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from evallog import InputError
from evallog.inputs.multilabel.splits import read_label_splits
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose

NAMES = ["abuse", "spam", "self harm"]
ROWS = 40
RANDOM = np.random.default_rng(0)
TRUE = pd.DataFrame((RANDOM.random((ROWS, 3)) < 0.3).astype(int), columns=NAMES)
SCORES = pd.DataFrame(RANDOM.random((ROWS, 3)).round(4), columns=NAMES)
DECIDED = (SCORES > 0.6).astype(int)
IDS = pd.DataFrame({"id": [f"t{row}" for row in range(ROWS)]})
WIDE = TRUE.join(SCORES.add_suffix("_score"))
CHOOSING = Purpose(thresholded=True, choosing=True)
BATCH = Purpose(True, classes=("0", "1"), labels=NAMES, partly_labelled=True)


def as_lists(frame):
    return [[name for name in NAMES if row[name]] for row in frame.to_dict("records")]


LISTS, MAPPINGS = as_lists(TRUE), SCORES.to_dict("records")
CELLS = pd.DataFrame({"labels": LISTS, "scores": MAPPINGS})


def saved(frame, name="rows.csv", **how):
    if name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True)
    elif name.endswith(".parquet"):
        frame.to_parquet(name)
    else:
        frame.to_csv(name, index=False, **how)
    return name


def read(given, purpose=CHOOSING, **options):
    given = given if isinstance(given, dict) and "test" in given else {"test": given}
    return read_label_splits(given, FileOptions.of(options), purpose)


def table(found, what, split="test"):
    """One attribute of every label's part, with the rows in the order of their file."""
    parts = found.splits[split]
    places = next(iter(parts.values())).positions
    order = slice(None) if places is None else np.argsort(places)
    return {label: getattr(part, what)[order].tolist() for label, part in parts.items()}


def rejection(given, purpose=CHOOSING, **options):
    with pytest.raises(InputError) as caught:
        read(given, purpose, **options)
    return str(caught.value)


def as_parquet_map():
    kind = pa.map_(pa.string(), pa.float64())
    scores = pa.array([list(row.items()) for row in MAPPINGS], kind)
    pq.write_table(pa.table({"labels": LISTS, "scores": scores}), "map.parquet")
    return "map.parquet"


def shuffled_truth(frame=TRUE):
    return saved(IDS.join(frame).assign(text="hi").iloc[::-1, ::-1], "truth.csv")


PIPELINE = [[{"label": name, "score": row[name]} for name in NAMES] for row in MAPPINGS]
NAMED_FORMS = {
    "wide": lambda: read(saved(IDS.join(WIDE))),
    "prefixes": lambda: read(TRUE.join(SCORES.add_prefix("y_prob_"))),
    "scores before decisions": lambda: read(WIDE.join(DECIDED.add_suffix("_pred"))),
    "decimal commas": lambda: read(saved(WIDE, sep=";", decimal=",")),
    "yes and no": lambda: read(saved(WIDE.replace({0: "No", 1: "YES"}))),
    "minus one": lambda: read(WIDE.replace({0: -1})),
    "other words": lambda: read(WIDE.replace({0: "absent", 1: "seen"}), positive="seen"),
    "named": lambda: read(
        TRUE.join(SCORES.set_axis(list("abc"), axis=1)),
        label_score=dict(zip(NAMES, "abc", strict=True)),
    ),
    "truth": lambda: read(saved(IDS.join(SCORES).assign(text="hi")), truth=shuffled_truth()),
    "truth by line": lambda: read(saved(SCORES), truth=saved(TRUE, "truth.csv"), by_line=True),
    "truth of lists": lambda: read(IDS.join(SCORES), truth=shuffled_truth(CELLS[["labels"]])),
    "truth and mappings": lambda: read(IDS.join(CELLS[["scores"]]), truth=shuffled_truth()),
    "frames": lambda: read((TRUE, SCORES[NAMES[::-1]])),
    "frames with suffixes": lambda: read((TRUE, SCORES.add_suffix("_score"))),
    "dicts": lambda: read((TRUE.to_dict("list"), SCORES.to_dict("list"))),
    "frame and matrix": lambda: read((TRUE, SCORES.to_numpy())),
    "matrix and frame": lambda: read((TRUE.to_numpy(bool), SCORES)),
    "lists and frame": lambda: read((list(map(set, LISTS)), SCORES)),
    "lists and mappings": lambda: read((LISTS, MAPPINGS)),
    "cells": lambda: read(CELLS),
    "cells in csv": lambda: read(saved(CELLS)),
    "json in csv": lambda: read(saved(CELLS.map(json.dumps))),
    "cells in json lines": lambda: read(saved(CELLS, "rows.jsonl")),
    "cells in parquet": lambda: read(saved(CELLS, "rows.parquet")),
    "parquet map": lambda: read(as_parquet_map()),
    "pipeline": lambda: read(saved(CELLS.assign(scores=PIPELINE), "rows.jsonl")),
    "numpy lists": lambda: read(CELLS.assign(labels=[str(np.array(row)) for row in LISTS])),
    "bars": lambda: read(saved(CELLS.assign(labels=["|".join(row) for row in LISTS]))),
    "lists and columns": lambda: read(saved(SCORES.assign(tags=LISTS))),
    "mappings of labels": lambda: read(
        saved(CELLS.assign(labels=TRUE.astype(bool).to_dict("records")), "rows.jsonl")
    ),
}


@pytest.mark.parametrize("form", NAMED_FORMS)
def test_forms_with_names(form):
    found = NAMED_FORMS[form]()
    assert table(found, "labels") == TRUE.to_dict("list")
    assert table(found, "scores") == SCORES.to_dict("list")
    assert list(found.splits["test"]) == sorted(NAMES)


Y, S = TRUE.to_numpy(), SCORES.to_numpy()
NUMBERED_FORMS = {
    "matrices": lambda: (Y, S),
    "nested lists": lambda: (Y.tolist(), S.tolist()),
    "sparse": lambda: (sparse.csr_matrix(Y), S),
    "dense from sparse": lambda: (sparse.csr_matrix(Y).todense(), S),
    "predict_proba": lambda: (Y, [np.c_[1 - column, column] for column in S.T]),
    "numbers of labels": lambda: ([np.flatnonzero(row).tolist() for row in Y], S),
    "dict with ids": lambda: {"id": IDS.id, "label": Y, "score": S},
    "vectors in csv": lambda: saved(pd.DataFrame({"label": Y.tolist(), "score": S.tolist()})),
}


@pytest.mark.parametrize("form", NUMBERED_FORMS)
def test_forms_without_names(form):
    found = read(NUMBERED_FORMS[form]())
    assert table(found, "labels") == dict(zip("012", Y.T.tolist(), strict=True))
    assert table(found, "scores") == dict(zip("012", S.T.tolist(), strict=True))


DECISIONS = {
    "columns": lambda: saved(TRUE.join(DECIDED.add_prefix("pred_"))),
    "frames": lambda: (TRUE, DECIDED.astype(bool)),
    "lists": lambda: (LISTS, as_lists(DECIDED)),
    "lists in csv": lambda: saved(pd.DataFrame({"labels": LISTS, "pred": as_lists(DECIDED)})),
}


@pytest.mark.parametrize("form", DECISIONS)
def test_decisions_without_scores(form):
    found = read(DECISIONS[form](), Purpose())
    assert table(found, "labels") == TRUE.to_dict("list")
    assert table(found, "predicted") == DECIDED.to_dict("list")
    assert "threshold_source" in rejection(DECISIONS[form](), Purpose(unsourced=True))


@pytest.mark.parametrize("written", [str, np.array, json.dumps])
@pytest.mark.parametrize("name", ["topic:tax", "self\xa0harm", "it's (not) spam"])
def test_a_listed_label_is_read_whatever_its_characters(name, written):
    lists = [[name, "spam"], ["spam"], [], [name]]
    cells = [str(written(row)) for row in lists]
    found = read(saved(pd.DataFrame({"labels": cells, "pred": cells[::-1]})), Purpose())
    assert table(found, "labels") == {name.replace("\xa0", " "): [1, 0, 0, 1], "spam": [1, 1, 0, 0]}


def test_an_empty_label_is_not_assessed_for_that_label_alone():
    frame = WIDE.astype({"spam": float})
    frame.loc[[3, 7], "spam"] = np.nan
    for options in ({}, {"drop_missing": True}):
        parts = read(saved(frame), **options).splits["test"]
        assert np.flatnonzero(~parts["spam"].has_label).tolist() == [3, 7]
        assert parts["abuse"].has_label is None and len(parts["abuse"]) == ROWS


def test_labels_share_their_rows():
    frame = IDS.join(WIDE).assign(w=np.arange(ROWS) + 1, site=list("ab") * 20, who=[*range(20)] * 2)
    found = read(frame, weight_col="w", group_col="site", cluster_col="who", missing="7.5")
    first, second, _ = found.splits["test"].values()
    assert first.ids is second.ids and first.weights is second.weights
    assert first.clusters is second.clusters and first.groups is second.groups
    assert table(found, "weights")["spam"] == frame.w.tolist()


def test_each_repeat_keeps_its_scores_and_folds():
    first = IDS.join(WIDE).assign(repeat=0, fold=[0, 1] * 20)
    second = first.assign(repeat=1, fold=[0] * 20 + [1] * 20, spam_score=SCORES.spam / 2)
    options = FileOptions(fold_col="fold", repeat_col="repeat")
    given = {"validation": pd.concat([first, second[::-1]])}
    spam = read_label_splits(given, options, CHOOSING).splits["validation"]["spam"]
    assert spam.scores.tolist() == SCORES.spam[spam.positions].tolist()
    assert spam.repeats["1"].scores.tolist() == (spam.scores / 2).tolist()
    assert spam.repeats["1"].folds.codes.tolist() == second.fold[spam.positions].tolist()
    given = {"validation": pd.concat([first, second.assign(abuse=1 - TRUE.abuse)])}
    with pytest.raises(InputError, match="other labels for 'abuse'"):
        read_label_splits(given, options, CHOOSING)


def test_counted_lines_have_one_order():
    frame = WIDE.assign(n=np.arange(ROWS) + 1)
    forward, backward = (read(rows, count_col="n") for rows in (frame, frame[::-1]))
    assert table(forward, "scores") == table(backward, "scores")
    spam = forward.splits["test"]["spam"]
    assert spam.scores.tolist() == SCORES.spam[spam.counts - 1].tolist()


def test_columns_in_another_order_in_the_two_splits():
    found = read({"validation": WIDE, "test": WIDE.iloc[:, ::-1]})
    assert table(found, "scores", "validation") == table(found, "scores") == SCORES.to_dict("list")
    by_position = {"validation": (TRUE, S), "test": (TRUE[NAMES[::-1]], S)}
    assert "different orders" in rejection(by_position)


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_label_missing_from_one_split(split):
    given = {"validation": WIDE, "test": WIDE} | {split: WIDE.drop(columns=["spam", "spam_score"])}
    assert f"the {split} data has no scores for 'spam'" in rejection(given)
    chosen = read(given, label_score={name: f"{name}_score" for name in ("abuse", "self harm")})
    assert list(chosen.splits[split]) == ["abuse", "self harm"]


def test_a_label_that_one_split_never_lists_has_no_positives_there():
    without = [[name for name in row if name != "spam"] for row in LISTS]
    found = read({"validation": CELLS, "test": CELLS.assign(labels=without)})
    assert table(found, "labels") == TRUE.assign(spam=0).to_dict("list")


def test_blind_rows_have_no_labels():
    blind = Purpose(True, True, unlabelled_test=True)
    found = read({"validation": WIDE, "test": IDS.join(SCORES.add_suffix("_score"))}, blind)
    assert table(found, "scores") == SCORES.to_dict("list")
    assert not any(part.labelled for part in found.splits["test"].values())
    for labelled in (WIDE, CELLS):
        assert "not blind" in rejection({"validation": WIDE, "test": IDS.join(labelled)}, blind)


def test_a_batch_may_have_labels_for_some_labels():
    found = read(WIDE.drop(columns="spam"), BATCH)
    assert [part.labelled for part in found.splits["test"].values()] == [True, True, False]
    assert table(found, "scores") == SCORES.to_dict("list")
    # Labels alone must not pass for a model's decisions.
    assert "were not found" in rejection(TRUE, BATCH)


def test_columns_without_a_partner_are_named():
    found = read(WIDE.rename(columns={"spam": "spma"}))
    assert "'spma' and 'spam_score'" in found.notes[0]


BAD = {
    "two scores": (WIDE.assign(p_spam=0.5), "could be in any of 'spam_score' and 'p_spam'"),
    "uncertain": (WIDE.assign(spam=[0, 1, -1, 0] * 10), 'pass missing="-1"'),
    "ticks": (WIDE.assign(spam=[1, None] * 20), "does not have the label, write 0"),
    "never assessed": (WIDE.assign(spam=None), "'spam' is empty in every row"),
    "empty score": (WIDE.assign(spam_score=[0.5, None] * 20), "row 2, column 'spam_score'"),
    "one label a row": (pd.DataFrame({"label": [0, 1], "score": [0.1, 0.9]}), "one label a row"),
    "flat pair": (([0, 1], [0.1, 0.9]), "one value a row"),
    "transposed": ((Y, S.T), "the labels have 40 rows and the scores have 3"),
    "unnamed scores": ((LISTS, S), "a bare matrix has only the names"),
    "unscored label": (CELLS.assign(labels=[["scam"], []] * 20), "no scores for 'scam'"),
    "constant in training": ((Y, [np.ones((ROWS, 1))] * 3), "never varied"),
    "cut short": (CELLS.assign(labels=["['spam']", "['spam"] * 20), "row 2, column 'labels'"),
    "too many": ((np.zeros((2, 1001)), np.zeros((2, 1001))), "over the limit of 1,000"),
}


@pytest.mark.parametrize("fault", BAD)
def test_bad_input_names_its_cause(fault):
    given, cause = BAD[fault]
    assert cause in rejection(given)
