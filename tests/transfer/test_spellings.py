"""Numbers and splits are spelled alike in a file of predictions and in a table of past runs."""

import csv

import pytest
from input_helpers import as_csv, assert_is_sample, by_score, notes, sample, saved

from evallog.inputs.split_names import SPELLINGS


def imported(log, **cells):
    row = {"model": "m", "tp": "73", "fp": "41", "fn": "27", "tn": "4859"} | cells
    log.import_table("faults", {name: [text] for name, text in row.items()})
    return log.run_rows()[0]


@pytest.mark.parametrize("text", ["12000", "12 000", "12'000", "+12,000", "12,000.0", "１２０００"])
def test_a_count_is_read_alike_in_a_column_and_in_a_cell(log, text):
    assert imported(log, tn=text)["confusion"]["tn"] == 12_000
    assert by_score(log, saved(as_csv(sample(n=text))), count_col="n").rows == 8 * 12_000


@pytest.mark.parametrize(
    ("word", "split"), [(word, s) for s in ("test", "validation") for word in SPELLINGS[s]]
)
def test_every_word_for_a_split_is_known_to_both(log, word, split):
    assert imported(log, split=word)["split"] == split
    assert log.record("faults", model="m", **fixed(sample(split=word))).split == split


def fixed(table):
    return {"predictions": table, "threshold": 0.5, "threshold_source": "fixed"}


def test_korean_splits_in_a_test_file_get_a_note(log):
    run = by_score(log, sample(split=["검증", "테스트"] * 4))
    assert "is taken as the test rows" in notes(run)


def test_a_long_field_is_read_under_the_program_s_own_csv_limit(log):
    text = "a line\n" * 30_000
    before = csv.field_size_limit()
    assert before < len(text)
    assert_is_sample(by_score(log, saved(as_csv(sample(text=text)))))
    assert csv.field_size_limit() == before
