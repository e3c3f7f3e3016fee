"""Text as spreadsheets, R and other tools save it."""

import csv
import unicodedata

import numpy as np
import pytest
from input_helpers import (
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

PLAIN = as_csv(sample())
HEADER, *LINES = PLAIN.splitlines(keepends=True)
BODY = "".join(LINES)
ROWS = list(zip(LABELS, SCORES, strict=True))

SAVED = {
    "semicolons": as_csv(sample(), sep=";"),
    "pipes": as_csv(sample(), sep="|"),
    "spaces": as_csv(sample(), sep=" "),
    "decimal commas": as_csv(sample().astype(float).astype({"id": int}), sep=";", decimal=","),
    "quoted decimal commas": as_csv(sample(), decimal=","),
    "percentages": as_csv(sample().assign(score=[f"{100 * each:g}%" for each in SCORES])),
    "scientific": as_csv(sample().astype(float), float_format="%.18e"),
    "bom": "\ufeff" + PLAIN,
    "bom before a quote": "\ufeff" + as_csv(sample(), quoting=csv.QUOTE_ALL),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "cr cr lf": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN.rstrip(),
    "blank lines": "\n\n" + PLAIN.replace("\n", "\n\n"),
    "rows of separators": PLAIN.replace("\n307", "\n,,\n307") + ",,\n,,\n",
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "titles": 'Score and label by id\n"Exported 1 March, 2026",,\n\n' + PLAIN,
    "title with a known word": "Target,fraud\n" + PLAIN,
    "excel's sep line": "sep=;\n" + as_csv(sample(), sep=";"),
    "header case and spaces": " ID , Y True ,Y-Score\n" + BODY,
    "header cell on two lines": 'id,"True\nlabel",score\n' + BODY,
    "header repeated": HEADER + "".join(LINES[:3]) + "\ufeff" + HEADER + "".join(LINES[3:]),
    "header repeated in capitals": HEADER + LINES[0] + HEADER.upper() + "".join(LINES[1:]),
    "a rule under the header": HEADER + "--,-----,-----\n" + BODY,
    "comments": "# made by a script\n# columns: row, id, label, score\n" + PLAIN,
    "spaces after commas": as_csv(sample(), quoting=csv.QUOTE_ALL).replace(",", ", "),
    "padded cells": PLAIN.replace(",", "  ,\u00a0"),
    "text over several lines": as_csv(sample(text=['a, "b"\n1,1,0.9\n'] * 8)),
    "a merchant called Total": as_csv(sample(merchant=[*"abcdefg", "Total"])),
    "1 and 1.0": as_csv(sample().assign(label=["1", "0.0", "1.0", "0", "0", "1.00", "0", "0"])),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_same_run_however_it_was_saved(log, way):
    run = by_score(log, saved(SAVED[way]))
    assert_is_sample(run)
    assert run.id == by_score(log, sample()).id and not run.notes


@pytest.mark.parametrize(
    "spelled",
    [
        ("0", "1"),
        ("-1", "+1"),
        ("\u22121", "1"),
        ("FALSE", "TRUE"),
        ("false", "True"),
        ("No", "Yes"),
    ],
)
def test_the_usual_positive_labels(log, spelled):
    frame = sample().assign(label=[spelled[each] for each in LABELS])
    assert_is_sample(by_score(log, saved(as_csv(frame))))


def test_true_and_one_are_one_class_across_columns(log):
    run = by_class(log, saved("label,prediction\nTRUE,1\ntrue,0\nFalse,0\n"))
    assert run.confusion == {"tp": 1, "fp": 0, "fn": 1, "tn": 1}


def rows_of(header, line):
    return "\n".join([header, *(line(at, *row) for at, row in enumerate(ROWS, 1))]) + "\n"


def word(positive):
    return "poor" if positive else "good"


TOOLS = {
    "pandas": (rows_of(",y_true,y_pred,y_proba", lambda at, y, s: f"{at},{y},0,{s}"), {}),
    "write.csv": (rows_of('"","obs","prob"', lambda at, y, s: f'"{at}",{y},{s}'), {}),
    "write.csv2": (
        rows_of('"";"obs";"prob"', lambda at, y, s: f'"{at}";{y};{s}'.replace(".", ",")),
        {},
    ),
    "write.table": (rows_of('"obs" "prob"', lambda at, y, s: f'"{7 * at}" {y} {s}'), {}),
    "write.table with commas": (rows_of('"obs","prob"', lambda at, y, s: f'"r{at}",{y},{s}'), {}),
    "tidymodels": (
        rows_of(
            ".pred_class,.pred_good,.pred_poor,truth",
            lambda at, y, s: f"{word(s > 0.5)},{1 - s},{s},{word(y)}",
        ),
        {"positive": "poor"},
    ),
    "mlr3": (
        rows_of(
            "row_ids,truth,prob.good,prob.poor", lambda at, y, s: f"{at},{word(y)},{1 - s},{s}"
        ),
        {"positive": "poor"},
    ),
    "h2o": (rows_of('"predict","p0","p1","label"', lambda at, y, s: f"0,{1 - s},{s},{y}"), {}),
    "signed classes": (
        rows_of("y,prob_-1,prob_1", lambda at, y, s: f"{2 * y - 1},{1 - s},{s}"),
        {},
    ),
    "pycaret raw scores": (
        rows_of(
            "Purchase,prediction_label,prediction_score_0,prediction_score_1",
            lambda at, y, s: f"{y},{int(s > 0.5)},{1 - s},{s}",
        ),
        {"label_col": "Purchase"},
    ),
    "mljar": (rows_of("target,prediction", lambda at, y, s: f"{y},{s}"), {}),
    "postgres": (rows_of("label,score", lambda at, y, s: f"{'ft'[y]},{s}"), {"positive": "t"}),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_the_layouts_of_other_tools(log, tool):
    text, options = TOOLS[tool]
    assert_is_sample(by_score(log, saved(text), **options))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_numpy_savetxt(log, delimiter):
    np.savetxt("t.txt", sample(), delimiter=delimiter, header=delimiter.join(sample()))
    assert by_score(log, "t.txt").id == by_score(log, sample()).id


@pytest.mark.parametrize("big", ["1,250.5", "1.250,5", "1\u202f250,5", "1'250.5", "1250,5"])
def test_thousands_separators_where_they_are_certain(log, big):
    path = saved(as_csv(sample(w=[big] + ["1"] * 7)))
    assert by_score(log, path, weight_col="w").confusion == CONFUSION | {"tp": 1251.5}


@pytest.mark.parametrize(
    ("cell", "decimal", "option"),
    [("1,250", ".", "weight_col"), ("1.250", ",", "weight_col"), ("2.000", ".", "count_col")],
)
def test_a_mark_that_could_be_either_is_not_guessed(log, cell, decimal, option):
    path = saved(as_csv(sample(n=["3", cell] * 4), sep=";", decimal=decimal))
    message = rejection(by_score, log, path, **{option: "n"})
    assert "line 3" in message and cell in message and "decimals or thousands" in message


@pytest.mark.parametrize(
    ("cell", "decimal", "option", "value"),
    [
        ("1,250", ",", "weight_col", 1.25),
        ("1.250", ".", "weight_col", 1.25),
        ("1,250", ".", "count_col", 1250),
        ("1.000", ",", "count_col", 1000),
        ("12.0", ".", "count_col", 12),
    ],
)
def test_the_scores_decimal_mark_settles_the_other_columns(log, cell, decimal, option, value):
    path = saved(as_csv(sample(n=[cell] + ["1"] * 7), sep=";", decimal=decimal))
    assert by_score(log, path, **{option: "n"}).confusion == CONFUSION | {"tp": value + 1}


def test_classes_that_also_name_columns_are_no_header(log):
    text = "cat,dog,fox,truth,pred\n1,0,0,cat,dog\n0,1,0,dog,cat\n0,0,1,fox,fox\n"
    assert by_class(log, saved(text)).rows == 3
    assert by_class(log, saved("y,0,1\n0,0,1\n1,0,1\n"), class_score={0: "0", 1: "1"}).rows == 2


def test_one_label_however_its_accents_and_spaces_are_encoded(log):
    composed = ["café noir", "불량", "ok"]
    other = [unicodedata.normalize("NFD", each).replace(" ", "\u00a0") for each in composed]
    run = by_class(
        log,
        saved(as_csv(sample().head(3).assign(label=composed, score=other))),
        prediction_col="score",
    )
    assert (set(run.classes), run.metrics["accuracy"]) == (set(composed), 1)


def test_marks_that_carry_meaning_keep_labels_apart(log):
    labels = ["A", "A-", "A+", "C", "C#", "C++", "1.5", "15", "-15", "007", "7", "5", "5,000"]
    assert set(by_class(log, (labels, labels)).classes) == set(labels)


@pytest.mark.parametrize("encoding", ["cp949", "utf-16"])
def test_other_encodings_are_named_and_never_guessed(log, encoding):
    frame = sample().assign(label=[["정상", "불량"][each] for each in LABELS])
    path = saved(as_csv(frame).encode(encoding))
    assert "encoding" in rejection(by_score, log, path, positive="불량")
    assert_is_sample(by_score(log, path, positive="불량", encoding=encoding))


def test_a_byte_that_is_not_utf8_far_down_the_file(log):
    text = "label,score\n" + "ok,0.25\n" * 20_000 + "défaut,0.75\n" + "ok,0.25\n" * 20_000
    assert "encoding" in rejection(by_score, log, saved(text.encode("cp1252")), positive="défaut")


def test_a_repeated_header_is_no_class(log):
    part = "label,prediction\nlabel,b\nb,b\nc,c\n"
    run = by_class(log, saved(part * 2))
    assert {name: each["support"] for name, each in run.classes.items()} == dict.fromkeys(
        ["label", "b", "c"], 2
    )


def test_a_column_that_looks_like_counts_gets_a_note(log):
    run = by_score(log, sample(n=[5] * 8))
    assert run.rows == 8 and "'n' is not used" in notes(run) and "count_col" in notes(run)
