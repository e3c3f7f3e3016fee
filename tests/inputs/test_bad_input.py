"""Input that cannot be read for certain: one clear message, exit 2, and nothing written."""

import gzip
import io
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import REASON
from input_helpers import AT_HALF, LABELS, SCORES, as_csv, by_score, rejection, sample, saved

GOOD = "label,score\n1,0.9\n0,0.2\n0,0.1\n"
CLASSES = "label,pred\ncat,cat\ndog,cat\nbird,bird\n"


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("test.csv"), GOOD)
    return buffer.getvalue()


# The file, further options, and what the message must say.
FILES = {
    "empty": ("", "", "is empty"),
    "blank": ("\n \n", "", "is empty"),
    "only a header": ("label,score\n", "", "no rows"),
    "only headers": ("label,score\n" * 3, "", "no rows"),
    "no header": ("1,0.9\n0,0.2\n", "", "--label-col"),
    "no score": ("label,risk\n1,0.9\n", "", "--score-col.*'label' and 'risk'"),
    "misspelt column": (GOOD, "--score-col scor", "Did you mean 'score'"),
    "two labels": ("label,target,score\n1,1,.9\n", "", "'label' and 'target'.*--label-col"),
    "two scores": ("label,score,score\n1,.9,.1\n", "", "several columns"),
    "a name twice": ("label,s,s\n1,.9,.1\n", "--score-col s", "2 columns named 's'"),
    "one column twice": (GOOD, "--label-col score --score-col score", "both as"),
    "unquoted decimal comma": (GOOD + "1,0,5\n", "", "line 5 has 3 fields.*decimal commas"),
    "all decimal commas": ('"id","y","score"\n"7",1,0,9\n"8",0,0,2\n', "", "line 2 has 4 fields"),
    "joined in another order": (CLASSES + "pred,label\ndog,cat\n", "", "line 5.*another order"),
    "several labels a row": ('{"y":["a","b"],"pred":"a"}\n', "", "'y' holds lists of labels"),
    "a list far down": ('{"y":"a","pred":"a"}\n{"y":["b"],"pred":"a"}\n', "", "line 2: 'y' holds"),
    "cut short": (GOOD + "1", "", "line 5 has 1 field"),
    "footnote": (GOOD + "\nSource: the warehouse\n", "", "line 6.*if it is a note"),
    "open quote": (GOOD + '1,"0.5\n0,0.3\n', "", "line 5.*quote"),
    "totals": (GOOD + "Total,1.2\n", "", "line 5.*totals row.*'Total' and '1.2'"),
    "totals of numbered classes": ("id,y,pred\na,2,2\nb,3,4\n합계,5,6\n", "", "line 4.*totals"),
    "sums without a word": (GOOD + "1,0.9\n2,2.1\n", "", "third label: '2'.*line 6"),
    "third label": (GOOD + "maybe,0.5\n", "", "'maybe'.*line 5.*'0', '1' and 'maybe'"),
    "third label beside a prediction": (
        "y,pred,score\n1,1,.9\n0,0,.1\n2,0,.2\n",
        "",
        "third label: '2'.*line 4",
    ),
    "NA among 0 and 1": ("y,pred\n1,1\n0,0\nNA,NA\n", "", "line 4.*--missing NA"),
    "other codes predicted": ("y,pred\n1,1\n0,-1\n", "", "third label: '-1'.*line 3"),
    "other words predicted": ("y,pred\ncat,0\ndog,1\nbird,2\n", "", "no value of 'pred'"),
    "case": (CLASSES + "Cat,cat\n", "", "'Cat'.*line 5.*'cat'.*line 2"),
    "punctuation": (CLASSES + "dog,dog.\n", "", "'dog'.*'dog.'.*line 5"),
    "unknown positive": ("y,score\nok,.1\nbad,.9\n", "", "'bad' and 'ok'.*--positive"),
    "one and two": ("y,score\n1,.1\n2,.9\n", "", "--positive"),
    "wrong positive": (GOOD, "--positive fraud", "'fraud' is not a label"),
    "empty label": (GOOD + ",0.5\n", "", "line 5, column 'label'.*--drop-missing"),
    "line below blank lines": ("\n" + GOOD + "\n\n1,\n", "", "line 8, column 'score'"),
    "nan": (GOOD + "1,nan\n", "", "line 5, column 'score'.*--drop-missing"),
    "infinite": (GOOD + "1,inf\n", "", "line 5.*'inf' is not a finite"),
    "error cell": (GOOD + "1,#DIV/0!\n", "", "line 5.*--missing '#DIV/0!'"),
    "words": (GOOD + "1,about 0.5\n", "", "line 5.*'about 0.5'"),
    "two decimal marks": (GOOD + '1,"0,5"\n', "", "line 5.*'0,5'.*'0.9'"),
    "some percentages": (GOOD + "1,50%\n", "", "line 5.*% sign"),
    "all dropped": ("label,score\n1,\n0,\n", "--drop-missing", "no rows left"),
    "negative weight": ("y,score,w\n1,.9,1\n0,.1,-2\n", "--weight-col w", "line 3.*'-2'"),
    "no weight at all": ("y,score,w\n1,.9,0\n0,.1,0\n", "--weight-col w", "every weight"),
    "a class without weight": ("y,score,w\n1,.9,0\n0,.1,1\n", "--weight-col w", "one class"),
    "half a count": ("y,score,n\n1,.9,1.5\n0,.1,2\n", "--count-col n", "line 2.*whole number"),
    "endless counts": ("y,score,n\n1,.9,9e15\n0,.1,9e15\n", "--count-col n", "add up"),
    "empty id": ("k,y,score\na,1,.9\n,0,.1\n", "--id-col k", "line 3.*the id is empty"),
    "a class without a score": (
        "y,a,b\na,1,0\nb,0,1\nc,0,1\n",
        "--class-score a=a --class-score b=b",
        "no score for the class 'c'",
    ),
    "no predicted class": (GOOD, "--score-is-confidence", "--prediction-col"),
    "confidence over 1": ("y,pred,score\n1,1,90\n0,0,70\n", "--score-is-confidence", "line 2"),
    "truth without ids": (GOOD, "--truth test.csv", "--id-col"),
    "unknown encoding": (GOOD, "--encoding klingon", "--encoding klingon"),
    "utf-16 without a mark": (GOOD.encode("utf-16-le"), "", "--encoding"),
    "cut gzip": (gzip.compress(GOOD.encode(), mtime=0)[:-9], "", "Cannot read"),
    "cut parquet": (sample().to_parquet()[:-20], "", "as Parquet"),
    "zip": (zipped(), "", "zip archive.*Unpack"),
    "xls": (b"\xd0\xcf\x11\xe0" + bytes(50), "", "Excel file.*xlsx"),
    "pickle": (pickle.dumps(SCORES, 4), "", "a pickle"),
    "broken json": ('{"y":1,"score":0.9}\n{"y":0,"sc', "", "line 2 is not a JSON object"),
    "repeated key": ('{"y":1,"score":0.9,"y":0}\n', "", "line 1.*repeated"),
    "null in json": ('{"y":1,"score":0.9}\n{"y":null}\n', "", "line 2, column 'y'"),
    "pandas' default json": (sample().to_json(), "", 'orient="records"'),
}


@pytest.mark.parametrize("case", FILES)
def test_a_file(cli, case):
    content, options, expected = FILES[case]
    words = ["--test", saved(content), *AT_HALF, *options.split(), "--json"]
    plan = ["--beta", 2, "--rationale", REASON]
    outcome = cli("record", "faults", "--model", "m", *plan, *words, expect=2)
    assert re.search(expected, outcome.json["error"]["message"])
    assert [path.name for path in Path().iterdir()] == ["test.csv"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--test", "absent.csv", *AT_HALF], "absent.csv: No such file"),
        (["--test", "empty", *AT_HALF], "no Parquet files"),
        (["--validation", "-", "--test", "-"], "Only one file"),
        (["--predictions", "test.csv"], "--split-col"),
        (["--predictions", "test.csv", "--split-col", "fold"], "line 2, column 'fold': '3'"),
        (["--test", "test.csv"], "Scores need a threshold"),
    ],
)
def test_the_message_is_all_that_comes_of_it(log, cli, words, expected):
    saved(as_csv(sample(fold=3)))
    Path("empty").mkdir()
    before = log.verify().head
    outcome = cli("record", "faults", "--model", "m", *words, expect=2)
    assert expected in " ".join(outcome.err.split()) and outcome.err.count("Error:") == 1
    assert not outcome.out and log.verify().head == before


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((LABELS, SCORES[1:]), "labels has 8 and scores has 7"),
        (([], []), "no rows"),
        ((LABELS, 0.5), "not a list or an array"),
        ((LABELS, np.array(0.5)), "not a list or an array"),
        ((set(LABELS), SCORES), "not a list or an array"),
        ((LABELS, iter(SCORES)), "not a list or an array"),
        ((np.eye(2)[LABELS], SCORES), "shape (8, 2)"),
        ((sample(), SCORES), "has 3 columns"),
        ((LABELS, [[0.1, 0.9]] * 7 + [[1]]), "not a table of numbers"),
        ((LABELS, np.zeros((8, 2, 2))), "not a table of numbers"),
        ((LABELS, SCORES, SCORES), "a pair"),
        (sample().assign(score=[[0.1, 0.9]] * 7 + [[1]]), "several numbers a row"),
        (pd.DataFrame(), "no columns"),
        ("nul\x00.csv", "Cannot read"),
        (7, "a path, a DataFrame"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_an_object(log, given, expected):
    assert expected in rejection(by_score, log, given)
    assert log.runs("faults").empty


def test_options_in_python(log):
    assert "Did you mean 'label_col'" in rejection(by_score, log, sample(), label_column="y")
    assert "needs a table" in rejection(by_score, log, (LABELS, SCORES), weight_col="w")
    assert "must be a dict" in rejection(by_score, log, sample(), class_score=["a", "b"])
