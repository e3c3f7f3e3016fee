"""Times as people save them, and folders with one file for each series."""

from pathlib import Path

import pandas as pd
import pytest
from incident_helpers import TIMED, brute_force, figures, machines, plan

import evallog

FRAME = machines(2, count=3, rows=120, incidents=3)
EXPECTED = brute_force(FRAME, 0.2)
TIME = FRAME["time"]
IN_UTC = TIME.dt.tz_localize("UTC")
UNIX_SECONDS = (TIME - pd.Timestamp(0)) // pd.Timedelta("1s")
OFFSETS = ["-08:00", "+05:30", "+00:00"]
SPELLINGS = {
    "plain": TIME.astype(str),
    "with T and Z": TIME.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "a zone for each row": [
        time.tz_convert(OFFSETS[row % 3]).isoformat() for row, time in enumerate(IN_UTC)
    ],
    "BigQuery": TIME.dt.strftime("%Y-%m-%d %H:%M:%S.000000 UTC"),
    "slashes": [f"{t.year}/{t.month}/{t.day} {t.hour}:{t.minute:02}" for t in TIME],
    "dots": TIME.dt.strftime("%d.%m.%Y %H:%M"),
    "Unix seconds": UNIX_SECONDS,
    "Unix milliseconds": UNIX_SECONDS * 1000,
    "Unix nanoseconds": UNIX_SECONDS * 10**9,
}


@pytest.fixture
def measure(log):
    plan(log)

    def measured(test, **options):
        return log.record(
            "outages", model="m", test=test, threshold=0.2, threshold_source="external", **options
        )

    return measured


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_of_the_times_gives_the_same_incidents(measure, name):
    FRAME.assign(time=SPELLINGS[name]).sample(frac=1, random_state=0).to_csv("test.csv")
    assert figures(measure("test.csv", **TIMED).incidents) == pytest.approx(EXPECTED)


def test_zoned_timestamps_are_ordered_across_a_change_of_the_clocks(measure):
    moved = FRAME.assign(time=IN_UTC + (pd.Timestamp("2025-10-25 20:00") - TIME.min()))
    moved.assign(time=moved["time"].dt.tz_convert("Europe/Berlin")).to_parquet("test.parquet")
    assert figures(measure("test.parquet", **TIMED).incidents) == pytest.approx(EXPECTED)


def test_plain_numbers_are_seconds_with_a_note(measure):
    run = measure(FRAME.assign(time=UNIX_SECONDS - UNIX_SECONDS.min()), **TIMED)
    assert figures(run.incidents) == pytest.approx(EXPECTED)
    assert any("are read as seconds" in note for note in run.notes)


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("01/02/2025 10:00", "is not a time"),
        ("2025-02-01 00:40:00+01:00", "only some of the times have a zone"),
        ("", "the time is empty"),
    ],
)
def test_a_bad_time_is_named_with_its_line(measure, cell, problem):
    times = TIME.astype(str)
    times[4] = cell
    FRAME.assign(time=times).to_csv("test.csv", index=False)
    with pytest.raises(evallog.InputError, match=f"line 6, column 'time'.*{problem}"):
        measure("test.csv", **TIMED)


def test_dates_without_separators_are_not_taken_for_unix_times(measure):
    with pytest.raises(evallog.InputError, match="date without separators"):
        measure(FRAME.assign(time=TIME.dt.strftime("%Y%m%d%H%M")), **TIMED)


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(measure):
    with pytest.raises(evallog.InputError, match="spreadsheet's number for a date"):
        measure(FRAME.assign(time=25_569 + UNIX_SECONDS / 86_400), **TIMED)


def test_rows_without_a_time_can_be_dropped(measure):
    frame = FRAME.assign(time=TIME.mask(FRAME.index % 7 == 0))
    run = measure(frame, drop_missing=True, **TIMED)
    assert figures(run.incidents) == pytest.approx(brute_force(frame.dropna(), 0.2))


def write_folder(parts):
    Path("fleet").mkdir()
    for name, rows in parts:
        rows.drop(columns="machine").to_csv(f"fleet/{name}.csv", index=False)


def test_each_file_of_a_folder_is_a_series(measure):
    write_folder(
        zip(
            ["boiler", "east pump", "fan_2"],
            dict(list(FRAME.groupby("machine"))).values(),
            strict=True,
        )
    )
    run = measure("fleet", time_col="time", group_col="file")
    assert figures(run.incidents) == pytest.approx(EXPECTED)
    assert sorted(run.groups["file"]) == ["boiler", "east pump", "fan_2"]


def test_files_that_follow_one_another_are_one_series_unless_the_user_says_otherwise(measure, log):
    lone = FRAME[FRAME["machine"] == "pump-1"]
    write_folder(lone.groupby(lone["time"].dt.hour // 6))
    run = measure("fleet", time_col="time")
    assert figures(run.incidents) == pytest.approx(brute_force(lone, 0.2))
    assert any("cluster_col='file'" in note.replace('"', "'") for note in run.notes)
    log.retract(run, reason="Each file is a machine.")
    assert measure("fleet", time_col="time", cluster_col="file").incidents["series"] == 4


def test_several_machines_read_as_one_series_get_a_note(measure):
    assert any(
        "repeat another row's time" in note for note in measure(FRAME, time_col="time").notes
    )


def test_times_may_come_with_the_labels(measure):
    truth = FRAME[["id", "machine", "time", "label"]].sample(frac=1, random_state=0)
    run = measure(FRAME[["id", "score"]], truth=truth, **TIMED)
    assert figures(run.incidents) == pytest.approx(EXPECTED)
