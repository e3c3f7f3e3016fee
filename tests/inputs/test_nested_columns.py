"""Dotted names, which reach the fields of nested JSON and of structs."""

import pandas as pd
import pytest
from helpers import ROOT
from input_helpers import by_score, rejection, saved

NESTED = ROOT / "tests/inputs/reports/nested.jsonl"


@pytest.mark.parametrize("form", ["lines", "array", "frame", "parquet"])
def test_a_dotted_name_reaches_a_nested_score(log, form):
    frame = pd.read_json(NESTED, lines=True)
    frame.to_parquet("nested.parquet")
    given = {
        "lines": NESTED,
        "array": saved(frame.to_json(orient="records"), "nested.json"),
        "frame": frame,
        "parquet": "nested.parquet",
    }[form]
    run = by_score(log, given, score_col="category_scores.hate")
    assert run.confusion == {"tp": 27, "fp": 9, "fn": 17, "tn": 67}
    assert run.columns["score"] == "category_scores.hate"
    assert "category_scores.love" in rejection(
        by_score, log, given, score_col="category_scores.love"
    )


@pytest.mark.parametrize("score_col", [None, "category_scores", "category_scores.hat"])
def test_errors_name_the_nested_fields(log, score_col):
    assert "'category_scores.hate'" in rejection(by_score, log, NESTED, score_col=score_col)


def test_every_column_may_be_nested_and_a_key_with_a_dot_wins(log):
    line = '{"gold": {"y": %d}, "out": {"a": {"p": %s}}, "out.a.p": %s}\n'
    path = saved(line % (1, 0.1, 0.9) + line % (0, 0.9, 0.1), "rows.jsonl")
    assert by_score(log, path, label_col="gold.y", score_col="out.a.p").metrics["accuracy"] == 1


def test_an_absent_field_is_a_missing_value(log):
    path = saved('{"y": 1, "out": {"p": 0.9}}\n{"y": 0, "out": null}\n', "rows.jsonl")
    message = rejection(by_score, log, path, score_col="out.p")
    assert "line 2, column 'out.p': the score is empty" in message
