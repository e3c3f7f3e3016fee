"""Test rows without labels, the labels that come later, and the names of the columns used."""

import numpy as np
import pytest
from input_helpers import LABELS, SCORES, as_csv, rejection, sample, saved

from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.splits import read_splits
from evallog.inputs.truth import read_truth

BLIND = Purpose(thresholded=True, unlabelled_test=True)


def read(given, purpose=BLIND, **options):
    return read_splits(given, FileOptions.of(options), purpose)[0]


def truth(given, known=(), positive=None, **options):
    return read_truth(given, FileOptions.of(options), known, positive)[0]


def unlabelled(**more):
    return sample(**more).drop(columns="label")


def test_scores_and_later_labels_are_the_rows_of_one_file():
    whole = sample(site=list("aabbccdd"), w=range(1, 9), ward=list("xxxyyyzz"))
    options = {"group_col": "site", "weight_col": "w", "cluster_col": "ward"}
    expected = read({"test": whole}, Purpose(True), **options)["test"]
    early = read({"test": saved(as_csv(whole[["id", "score"]]))}, **options)["test"]
    late = truth(saved(as_csv(whole.drop(columns="score"))), **options)
    assert not early.labelled and not early.labels.any() and late.labelled
    assert early.classes == late.classes == expected.classes
    for name in ("ids", "scores"):
        assert np.array_equal(getattr(early, name), getattr(expected, name))
    for name in ("ids", "labels", "weights", "clusters", "positions"):
        assert np.array_equal(getattr(late, name), getattr(expected, name))
    assert np.array_equal(late.groups["site"].codes, expected.groups["site"].codes)


def test_one_table_holds_labelled_validation_and_unlabelled_test():
    words = ["bad", "ok", "bad", "ok", *[None] * 4]
    table = sample(label=words, split=["val"] * 4 + ["test"] * 4, w=[1] * 4 + [None] * 4)
    found = read({"predictions": table}, positive="bad", weight_col="w")
    assert [(each.classes, each.labelled) for each in found.values()] == [
        (("ok", "bad"), True),
        (("ok", "bad"), False),
    ]
    assert found["test"].weights is None
    assert "no column 'v'" in rejection(read, {"predictions": table}, weight_col="v")


@pytest.mark.parametrize(
    ("table", "options", "said"),
    [
        (sample(), {}, "evallog record"),
        (unlabelled(gold=LABELS), {"label_col": "gold"}, "evallog record"),
        (sample(), {"label_col": "gold"}, "evallog record"),
        (unlabelled().drop(columns="id"), {}, "--id-col"),
        (unlabelled(id=[1] * 8), {}, "repeated id"),
        (unlabelled(), {"truth": sample()}, "truth"),
        (unlabelled(n=1), {"count_col": "n"}, "count"),
        ((LABELS, SCORES), {}, "ids and no labels"),
    ],
)
def test_what_is_not_blind_is_an_error(table, options, said):
    assert said.strip("-").replace("-", "_") in rejection(read, {"test": table}, **options)


@pytest.mark.parametrize(
    ("predicted", "options", "classes"),
    [
        (None, {}, ("0", "1")),
        (None, {"positive": "spam"}, ("0", "spam")),
        (None, {"positive": 0}, ("1", "0")),
        (["no"] * 8, {}, ("no", "yes")),
        (["ham"] * 8, {"positive": "spam"}, ("ham", "spam")),
        (list("cabcabca"), {}, ("a", "b", "c")),
    ],
)
def test_classes_without_any_label(predicted, options, classes):
    table = unlabelled(pred=predicted).drop(columns="score") if predicted else unlabelled()
    assert read({"test": table}, **options)["test"].classes == classes


def test_later_labels_join_the_known_classes():
    assert truth(sample(label=np.array(LABELS, bool)), ("0", "1")).classes == ("0", "1")
    assert truth(sample(label=list("abcabcab")), ("a", "b", "x")).classes == tuple("abcx")
    assert truth(sample(label=list("abababab")), positive="a").classes == ("b", "a")
    gaps = sample(label=[*LABELS[:7], None])
    assert "empty or missing" in rejection(truth, gaps)
    assert (len(kept := truth(gaps, drop_missing=True)), kept.dropped) == (7, 1)
    assert "repeated id" in rejection(truth, sample(id=[1] * 8))


def test_the_columns_used_are_named():
    def used(given, **options):
        return read({"test": given}, Purpose(True), **options)["test"].columns

    assert used(sample(pred=LABELS, site="a"), group_col="site") == {
        "label": "label",
        "score": "score",
        "id": ["id"],
        "group": ["site"],
    }
    assert used(sample(id=1, p=0.5), class_score={0: "p", 1: "score"}) == {
        "label": "label",
        "class_score": {"0": "p", "1": "score"},
        "difference": ["score", "p"],
    }
    assert used((LABELS, SCORES)) == {}
