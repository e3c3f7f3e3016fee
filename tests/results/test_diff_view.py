"""Two values that differ never print alike in a diff."""

import pytest
from helpers import COUNTS, record_counts, simulated
from ui_helpers import Client

from evallog.basics.blocks import Grid


def cells(diff, name):
    grids = [block for block in diff.blocks() if isinstance(block, Grid)]
    (row,) = [row for grid in grids for row in grid.rows if row[0] == name]
    return row[1:]


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        (0.12345671, 0.12345672, ["0.12345671", "0.12345672"]),
        (1, "1", ["1", '"1"']),
        (True, "true", ["true", '"true"']),
        (None, "none", ["null", '"none"']),
        ("a b", "a  b", ['"a␣b"', '"a␣␣b"']),
        ("a", "a\u200b", ['"a"', '"a\\u200b"']),
    ],
)
def test_settings_that_look_alike_are_told_apart(log, first, second, shown):
    runs = [log.record("faults", model="m", params={"p": p}, **COUNTS) for p in (first, second)]
    assert cells(log.diff(*runs), "params.p") == shown


def test_long_prompts_show_the_place_where_they_differ(log):
    start = "Decide whether the ticket is urgent. " * 40
    a, b = (log.record("faults", model="m", params={"p": start + end}, **COUNTS) for end in "XY")
    page = Client()(f"/diff/{a.id}/{b.id}").text
    assert "urgent. X" in page and "urgent. Y" in page


def test_close_thresholds_are_told_apart(log):
    runs = [
        log.record("faults", model="m", test=simulated(2), threshold=cut, threshold_source="fixed")
        for cut in (0.99999974, 0.99999975)
    ]
    assert cells(log.diff(*runs), "threshold") == ["0.99999974", "0.99999975"]


def test_close_metrics_and_totals_get_more_digits(log):
    a = record_counts(log, "a", 80_000, 300, support=100_000, rows=5_000_000)
    b = record_counts(log, "b", 80_001, 300, support=100_000, rows=5_000_001)
    diff = log.diff(a, b)
    assert cells(diff, "recall") == ["0.8", "0.80001", "+1e-05"]
    assert cells(diff, "prevalence")[:2] == ["2%", "1.9999996%"]
    assert cells(log.diff(a, a), "recall") == ["0.800", "0.800", "+0.000"]
