"""Both splits in one table, and what a split column may say."""

import pytest
from helpers import refused, simulated
from input_helpers import (
    as_csv,
    by_score,
    from_two_tables,
    in_one_table,
    notes,
    rejection,
    sample,
    saved,
    three_splits,
)


def test_row_numbers_in_both_splits_are_no_overlap(log):
    validation, test = (simulated(seed, rows=40_000).assign(id=range(40_000)) for seed in (1, 2))
    run = log.record("faults", model="m", validation=validation, test=test)
    assert "overlap" not in " ".join(each["rule"] for each in run.findings) and not run.notes


@pytest.fixture
def splits():
    return three_splits()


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
