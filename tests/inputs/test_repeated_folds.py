"""Fold names that also name the repeat, as caret writes them."""

import pandas as pd
import pytest
from helpers import ROOT
from input_helpers import rejection

CARET = ROOT / "tests/inputs/reports/caret_repeats.csv"


def record(log, rows, **options):
    options = {"fold_col": "Resample", "score_col": "yes"} | options
    return log.record("faults", model="m", validation=rows, **options)


@pytest.mark.parametrize("options", [{}, {"id_col": "rowIndex"}, {"repeat_col": "Resample"}])
def test_each_row_counts_once(log, options):
    run = record(log, CARET, **options)
    assert (run.rows, run.support) == (300, 48)
    assert (run.cross_validation["folds"], run.cross_validation["repeats"]) == (5, 3)
    assert run.metrics["roc_auc"] == pytest.approx(0.898148, abs=1e-6)


def test_it_is_the_run_that_two_columns_give(log):
    rows = pd.read_csv(CARET)
    rows[["fold", "repeat"]] = rows.Resample.str.split(".", expand=True)
    apart = record(log, rows, fold_col="fold", repeat_col="repeat", id_col="rowIndex")
    assert record(log, CARET).id == apart.id
    assert record(log, rows.assign(Resample=rows["repeat"] + "_" + rows.fold)).id == apart.id


def test_several_settings_in_one_file_are_an_error(log):
    rows = pd.read_csv(CARET)
    assert "several models or settings" in rejection(record, log, pd.concat([rows, rows]))


def test_without_row_numbers_the_error_asks_for_ids(log):
    rows = pd.read_csv(CARET).rename(columns={"rowIndex": "patient"})
    assert "name their ids with id_col" in rejection(record, log, rows)
    assert record(log, rows, id_col="patient").rows == 300
