import re
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from helpers import COUNTS, REASON, ROOT
from sklearn import metrics
from sklearn.metrics import fbeta_score

import evallog
from evallog.transfer.names import FIELDS, Naming

SHEET = """\
date,model,seed,params.lr,threshold,threshold_source,tp,fp,fn,tn,owner,notes,gpu
2025-03-14,gbm,1,0.1,0.41,validation,73,41,27,4859,vision,second seed,a100
2025-03-02,gbm,0,0.1,0.38,Validation set,75,50,25,4850,vision,"first, 검증",a100
2025-05-01,mlp,0,0.001,0.27,tuned on test,90,30,10,4870,ops,,t4
2025-05-06,logit,,,,,60,80,40,4820,,,
"""
CELLS = {"model": "gbm", "tp": "73", "fp": "41", "fn": "27", "tn": "4859"}
RATES = {"model": "gbm", "precision": "0.64", "recall": "0.73", "support": "100", "rows": "5000"}


def sheet(text=SHEET, name="runs.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def table(*rows):
    pd.DataFrame(rows).to_csv("runs.csv", index=False)
    return "runs.csv"


def shown(log, result):
    return [log.show(row["run"]) for row in result.rows if row["run"]]


def one(log, row, **options):
    return shown(log, log.import_table("faults", table(row), **options))[0]


def entries(log):
    return log.verify().entries


def test_runs_come_in_and_the_one_tuned_on_test_is_listed(any_log, db, cli):
    result = cli("import-table", "faults", sheet(), "--json", "--db", db, expect=3).json
    assert [(row["place"], row["outcome"], row["code"]) for row in result["rows"]] == [
        ("line 2", "added", None),
        ("line 3", "added", None),
        ("line 4", "refused", "tuned-on-test"),
        ("line 5", "added", None),
    ]
    run = any_log.show(result["rows"][1]["run"])
    truth, alerts = [1] * 100 + [0] * 4900, [1] * 75 + [0] * 25 + [1] * 50 + [0] * 4850
    assert run.metrics["fbeta"] == pytest.approx(fbeta_score(truth, alerts, beta=2))
    assert (run.seed, run.threshold, run.params) == (0, 0.38, {"lr": 0.1})
    assert (run.tags, run.note, run.evidence) == ({"gpu": "a100"}, "first, 검증", "declared")
    assert (run.origin["at"], run.origin["by"]) == ("2025-03-02T00:00:00.000000Z", "vision")
    assert run.recorded_by == "tester" and run.recorded_at > "2025-05-06"
    stored = any_log.sql("SELECT seed, threshold_source FROM runs ORDER BY entry")
    assert list(stored["seed"][:2]) == [0, 1], "oldest first"
    assert list(stored["threshold_source"]) == ["validation", "validation", "unknown"]
    refusals = any_log.sql("SELECT action, model, threshold_source, beta FROM refusals")
    assert refusals.values.tolist() == [["import", "mlp", "test", 2]]
    assert any_log.verify(recompute=True).ok


def test_a_repeat_adds_nothing_however_the_sheet_was_saved(log, cli):
    first = log.import_table("faults", sheet())
    log.retract(first.rows[0]["run"], reason=REASON)
    log.plan("faults", beta=3, amend="Misses turned out to cost far more than we thought.")
    before = entries(log)
    frame = pd.read_csv("runs.csv", parse_dates=["date"])[::-1].assign(notes="edited")
    frame.to_excel("sorted.xlsx", index=False)
    for given in ("runs.csv", "sorted.xlsx", frame):
        again = log.import_table("faults", given)
        assert (again.added, again.present, again.refused) == (0, 3, 1)
    printed = cli("import-table", "faults", "runs.csv", expect=3).prose
    assert "Refused (tuned-on-test) line 4 [mlp]" in printed and entries(log) == before
    longer = sheet(SHEET + "2025-01-01,rf,0,,0.5,default,70,45,30,4855,,,\n")
    assert log.import_table("faults", longer).added == 1


def test_a_dry_run_foretells_the_import_and_writes_nothing(log, cli):
    dry = cli("import-table", "faults", sheet(), "--dry-run", "--json", expect=3).json
    assert entries(log) == 1
    real = cli("import-table", "faults", "runs.csv", "--json", expect=3).json
    assert dry == real | {"dry_run": True, "rows": [row | {"run": None} for row in real["rows"]]}


def test_rows_that_look_alike(log):
    rows = [CELLS | {"lr": "0.1"}, CELLS | {"lr": "0.2"}, CELLS | {"lr": "0.1"}]
    result = log.import_table("faults", table(*rows), dry_run=True)
    assert (result.added, result.rows[2]["reason"]) == (2, "The row repeats line 2.")
    assert "line 3 after line 2" in result.notes[0] and 'map={"params.K"' in result.notes[0]
    result = log.import_table("faults", "runs.csv", map={"params.rate": "lr"})
    assert [run.params for run in shown(log, result)] == [{"rate": 0.1}, {"rate": 0.2}]
    assert not any('map={"params.K"' in note for note in result.notes)


def test_a_corrected_row_comes_in_beside_the_old_run(log):
    row = CELLS | {"id": "E7"}
    old = one(log, row)
    result = log.import_table("faults", table(row | {"threshold_source": "val"}))
    assert result.added == 1 and f"line 2 as run {old.id}" in result.notes[0]
    result = log.import_table("faults", table(row | {"threshold_source": "test"}))
    assert result.refused == 1 and "retract" in result.notes[0]


def test_another_beta_is_refused_and_kept_once(log):
    rows = [CELLS | {"β": beta, "seed": seed} for seed, beta in enumerate(["2.0", "1", ""])]
    for _ in range(2):
        result = log.import_table("faults", table(*rows))
        assert [row["code"] for row in result.rows] == [None, "plan-conflict", None]
    assert list(log.sql("SELECT beta FROM refusals")["beta"]) == [1]
    log.plan("faults", beta=1, amend="Both mistakes turned out to cost the same.")
    assert [row["outcome"] for row in log.import_table("faults", "runs.csv").rows] == [
        "present",
        "added",
        "present",
    ]


def test_a_plan_that_requires_verified_runs_takes_none(log):
    log.plan("strict", beta=2, rationale=REASON, require_verified=True)
    codes = [row["code"] for row in log.import_table("strict", sheet()).rows]
    assert codes == ["unverified", "unverified", "tuned-on-test", "unverified"]


def test_map_and_default(log, cli):
    sheet("Results for spring\n\nMethod,PPV,Hit rate,Cut on\ngbm,64.0,73,\nrf,50,80,test\n")
    words = ["--map", "model=method", "--map", "recall=Hit rate%", "--map", "precision=PPV%"]
    words += ["--map", "threshold-source=Cut on"]
    for each in ("support=100", "prevalence=2%", "threshold_source=fixed", "params.depth=3"):
        words += ["--default", each]
    rows = cli("import-table", "faults", "runs.csv", *words, "--json", expect=3).json["rows"]
    run = log.show(rows[0]["run"])
    assert (run.metrics["precision"], run.metrics["recall"], run.rows) == (0.64, 0.73, 5000)
    assert (run.threshold_source, run.params, run.confusion) == ("fixed", {"depth": 3}, None)
    assert rows[1]["code"] == "tuned-on-test", "a default never overrules what a row states"


@pytest.mark.parametrize(
    "row",
    [
        RATES,
        RATES | {"precision": "64%", "recall": "73.0 %", "rows": "5,000"},
        RATES | {"precision": "0,64", "recall": "7,3E-1", "rows": "5.000", "support": "100,0"},
        RATES | {"recall": "０．７３", "rows": "5 000", "prevalence": "0.02", "tn": "n/a"},
        {"model": "gbm", "Precision (%)": "64", "Recall %": "73", "positives": 100, "rows": 5000},
        {"model": "gbm", "test_precision": 0.64, "test_recall": 0.73, "val_precision": 0.9}
        | {"val_recall": 0.9, "val_support": 7, "prevalence": 0.02, "test/rows": 5000},
    ],
)
def test_spellings_of_one_run_are_ranked_with_recorded_counts(log, row):
    run = one(log, row)
    assert (run.metrics["precision"], run.metrics["recall"]) == (0.64, 0.73)
    assert (run.split, run.support, run.prevalence) == ("test", 100, 0.02)
    assert run.test_set == log.record("faults", model="rf", **COUNTS).test_set


def test_percentages_keep_their_digits_for_the_audit(log):
    def rules(recall):
        return {each["rule"] for each in one(log, RATES | {"recall": recall}).findings}

    assert "impossible-numbers" in rules("73.50%")
    assert "impossible-numbers" not in rules("74%")


def test_a_workbook_with_percent_cells_and_real_dates(log):
    book = openpyxl.Workbook()
    book.active.append(["About this workbook"])
    runs = book.create_sheet("Runs")
    runs.append(["Model", "Precision", "Recall", "Support", "Prevalence", "Date", "AUROC"])
    runs.append(["gbm", 0.64, 0.73, 100, 0.02, datetime(2025, 3, 2, 9, 30), 0.97])
    runs["B2"].number_format = runs["C2"].number_format = "0.0%"
    book.save("runs.xlsx")
    (run,) = shown(log, log.import_table("faults", "runs.xlsx"))
    assert (run.metrics["recall"], run.metrics["roc_auc"]) == (0.73, 0.97)
    assert run.origin["at"] == "2025-03-02T09:30:00.000000Z" and log.verify(recompute=True).ok


def test_splits(log):
    rows = [CELLS | {"split": split} for split in ("Test", "val", "train")]
    result = log.import_table("faults", table(*rows))
    assert [run.split for run in shown(log, result)] == ["test", "validation"]
    assert "training" in result.rows[2]["reason"]
    named = {"model": "rf", "val_tp": 73, "val_fp": 41, "val_fn": 27, "val_rows": 5000}
    run = one(log, named)
    assert (run.split, run.confusion["tn"]) == ("validation", 4859)


def test_counts_win_over_rates_that_disagree_and_it_is_said(log):
    agreeing = CELLS | {"precision": "0.64", "recall": "73%", "support": "100"}
    assert one(log, agreeing).notes == []
    result = log.import_table("faults", table(agreeing | {"fp": "27", "fn": "41"}))
    assert "recall 0.73 where the counts give 0.640" in result.notes[0]
    assert shown(log, result)[0].metrics["recall"] == 73 / 114


@pytest.mark.parametrize(
    ("dates", "pattern", "expected"),
    [
        (["2025-03-02T18:30+09:00"], None, "2025-03-02T09:30"),
        (["2025. 3. 2."], None, "2025-03-02T00:00"),
        (["2025년 3월 2일 9:30"], None, "2025-03-02T09:30"),
        (["2 March 2025"], None, "2025-03-02T00:00"),
        (["Mar 2, 2025 12:30 AM"], None, "2025-03-02T00:30"),
        (["02.03.2025"], None, "2025-03-02T00:00"),
        (["02/03/2025", "25/03/2025"], None, "2025-03-02T00:00"),
        (["3/2/2025 9:30 PM", "3/25/2025"], None, "2025-03-02T21:30"),
        (["02/03/25", "2025-04-01"], "%d/%m/%y", "2025-03-02T00:00"),
        (["45718.5"], None, "2025-03-02T12:00"),
        (["1740907800000"], None, "2025-03-02T09:30"),
    ],
)
def test_dates(log, dates, pattern, expected):
    rows = [CELLS | {"date": date, "seed": seed} for seed, date in enumerate(dates)]
    result = log.import_table("faults", table(*rows), date_format=pattern)
    assert shown(log, result)[0].origin["at"] == f"{expected}:00.000000Z"


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (CELLS | {"tp": "-1"}, "column 'tp' must be a whole number"),
        (CELLS | {"fp": "4.5"}, "column 'fp' must be a whole number"),
        (CELLS | {"tn": "4.000"}, "decimals or for thousands"),
        (CELLS | {"fn": "#DIV/0!"}, "'#DIV/0!' is not a number"),
        (CELLS | {"fn": ""}, "lacks fn"),
        (CELLS | {"tn": "", "rows": "100"}, "more than its rows"),
        (CELLS | {"tp": "0", "fn": "0"}, "no positives"),
        (CELLS | {"model": ""}, "names no model"),
        (CELLS | {"model": "m" * 201}, "the limit is 200"),
        (CELLS | {"seed": "one"}, "column 'seed'"),
        (CELLS | {"beta": "0"}, "column 'beta'"),
        (CELLS | {"threshold": "1e999"}, "column 'threshold'"),
        (CELLS | {"threshold": "0.3", "cutoff": "0.4"}, "--map threshold=NAME"),
        (CELLS | {"threshold_source": "holdout"}, "'holdout' is none of validation"),
        (CELLS | {"threshold_source": "not test"}, "is none of"),
        (CELLS | {"date": "01/02/2025"}, "--date-format"),
        (CELLS | {"date": "2025-02-30"}, "not a date"),
        (RATES | {"recall": "73"}, "recall=Recall%"),
        (RATES | {"recall": "0.73 ± 0.02"}, "without units or a margin"),
        (RATES | {"recall": "", "Recall (%)": "0.73"}, "percentage or a share"),
        (RATES | {"prevalence": "0.10"}, "not a prevalence of 0.10"),
        (RATES | {"precision": "0.001"}, "impossible together"),
        ({"model": "planned"}, "has no numbers"),
    ],
)
def test_a_malformed_row_stops_everything_by_name(log, cli, row, words):
    refusable = CELLS | {"threshold_source": "test"}
    error = cli("import-table", "faults", table(CELLS, refusable, row), expect=2).err
    assert "runs.csv, line 4" in error and words in error
    assert entries(log) == 1


def test_malformed_rows_can_be_skipped(log, cli):
    table(CELLS | {"tp": "x"}, CELLS)
    printed = cli("import-table", "faults", "runs.csv", "--skip-malformed").prose
    assert "Skipped (malformed): line 2, column 'tp'" in printed and "Added 1 run" in printed


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (SHEET, {"map": {"Method": "model"}}, "Put evallog's name first"),
        (SHEET, {"map": {"model": "modle"}}, "Did you mean 'model'"),
        (SHEET, {"map": ["model=x"]}, "must be a dict"),
        (SHEET, {"default": {"seed": "x"}}, "default seed"),
        ("model,f1\ngbm,0.7\n", {}, "no counts or rates"),
        ("model,tp,tp\ngbm,1,2\n", {}, "2 columns named 'tp'"),
        ("model,tp\n", {}, "no rows"),
    ],
)
def test_bad_usage(log, text, options, words):
    with pytest.raises(evallog.InputError, match=words):
        log.import_table("faults", sheet(text), **options)


def test_a_plan_comes_first(cli):
    assert "evallog plan" in cli("import-table", "faults", sheet(), expect=2).err
    assert not Path("evallog.db").exists()


def test_the_manual_lists_every_field_and_only_names_that_work():
    manual = (ROOT / "docs" / "reference" / "importing.md").read_text(encoding="utf-8")
    listed = manual.partition("| Ours | Also found as |")[2].partition("\n\n")[0]
    fields = set()
    for line in listed.splitlines()[2:]:
        ours, theirs = (re.findall("`(.+?)`", cell) for cell in line.split("|")[1:3])
        fields |= set(ours)
        for name in theirs:
            found = Naming(None).layout([name, "TP"]).fields
            assert any(name in found.get(field, ()) for field in ours), name
    assert fields == set(FIELDS)


@pytest.mark.parametrize("from_mlflow", [True, False])
def test_counts_that_mlflow_2_logs_for_the_other_class_are_turned_round(log, from_mlflow):
    labels = [0] * 26 + [1] * 174
    predicted = [0] * 12 + [1] * 14 + [0] * 9 + [1] * 165
    # As `evaluate` does under pos_label=0: only the rates know which class is positive.
    tn, fp, fn, tp = metrics.confusion_matrix(labels, predicted).ravel()
    names = ["true_positives", "false_positives", "false_negatives", "true_negatives"]
    row = dict(
        zip(names if from_mlflow else ["tp", "fp", "fn", "tn"], [tp, fp, fn, tn], strict=True)
    )
    row["precision_score"] = metrics.precision_score(labels, predicted, pos_label=0)
    row["recall_score"] = metrics.recall_score(labels, predicted, pos_label=0)
    row |= {"model": "gbm", "precision_recall_auc": 0.07}
    run = log.show(log.import_table("faults", pd.DataFrame([row])).rows[0]["run"])
    positive = 0 if from_mlflow else 1
    expected = metrics.fbeta_score(labels, predicted, beta=2, pos_label=positive)
    assert run.metrics["fbeta"] == pytest.approx(expected)
    assert run.metrics["average_precision"] == (None if from_mlflow else 0.07)
    assert "the other class" in run.notes[0]
