"""Reads a column of times as whole microseconds since 1970, in UTC where the times have a zone."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evallog.basics.messages import option
from evallog.basics.numerals import as_number
from evallog.basics.wording import counted, quoted
from evallog.datasets.arrays import to_numpy
from evallog.datasets.series import TICKS_PER_SECOND
from evallog.errors import InputError
from evallog.inputs.columns import cells
from evallog.inputs.table import Column

Times = NDArray[np.int64]

# A number from 1e8 to 1e11 is a year from 1973 on if it counts seconds. The same years in
# milliseconds, microseconds and nanoseconds are each a thousand times as large again.
_EARLIEST_UNIX_SECONDS, _LATEST_UNIX_SECONDS = 1e8, 1e11
_TICKS_PER_UNIX_UNIT = (1e6, 1e3, 1.0, 1e-3)
# Dates that were written as one number, such as 20250331 or 20250331140500.
_DIGITS_OF_A_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-5]\d){0,3}")
# A judgement: Unix times do not pass for such dates this many times in a row.
_NUMBERS_TRIED = 200
# A spreadsheet keeps a time as a number of days. These are the years from 1982 to 2064.
_EARLIEST_SHEET_DAY, _LATEST_SHEET_DAY = 30_000, 60_000
_TEXT_TYPES = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")]
# Patterns and replacements that turn common spellings into ISO 8601: slashes or dots in the date,
# a one-digit month, day or hour, a decimal comma, and a zone that is set off or named.
_RESPELLINGS = (
    # Nobody writes the month first with dots.
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)($|[ T])", r"\1-0\2\3"),
    (r"[ T](\d):", r" 0\1:"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r" ?(UTC|GMT)$", "Z"),
    (r" ([+-]\d\d(:?\d\d)?)$", r"\1"),
)


def read_times(column: Column, tokens: Collection[str], notes: list[str]) -> Times:
    """Return a column's times as microseconds since 1970, or raise an error that names a bad cell.

    The column may hold timestamps, dates, ISO 8601 text or Unix times. `tokens` are the words that
    stand for a missing value.
    """
    data = column.data
    if pa.types.is_temporal(data.type) and not pa.types.is_time(data.type):
        cells.reject_missing(column, to_numpy(pc.is_null(data)), "time")
        return _ticks(data)
    if not cells.is_number(data) and not data.null_count and (times := _parsed(column)) is not None:
        return times
    cells.reject_missing(column, cells.empty_rows(column, tokens), "time")
    if not cells.is_number(data):
        data = pc.utf8_trim_whitespace(cells.as_text(column))
    with suppress(pa.ArrowInvalid):
        return _from_numbers(column, data, notes)
    for pattern, replacement in _RESPELLINGS:
        data = pc.replace_substring_regex(data, pattern, replacement)
    times = _from_text(data)
    return _reject(column, data) if times is None else times


def _ticks(data: Any) -> Times:
    """Convert Arrow's timestamps, dates or durations to microseconds."""
    if pa.types.is_duration(data.type):
        kind = pa.duration("us")
    else:
        kind = pa.timestamp("us", getattr(data.type, "tz", None))
    return to_numpy(data.cast(kind, safe=False).cast(pa.int64()))


def _parsed(column: Column) -> Times | None:
    """Return the times of a column of clean ISO 8601 text, or None for any other column."""
    text = cells.as_text(column)
    return None if as_number(text[0].as_py()) is not None else _from_text(text)


def _from_text(text: Any) -> Times | None:
    """Parse ISO 8601 times that all have a zone or all lack one, or else return None."""
    for kind in _TEXT_TYPES:
        with suppress(pa.ArrowInvalid):
            # Arrow reads a whole column before it fails, so one cell is tried first.
            text[:1].cast(kind)
            return _ticks(text.cast(kind))
    return None


def _from_numbers(column: Column, data: Any, notes: list[str]) -> Times:
    """Read numbers as Unix times, whose size tells their unit, or else as plain seconds."""
    numbers = to_numpy(data.cast(pa.float64(), safe=False))
    cells.reject_missing(column, ~np.isfinite(numbers), "time")
    spread_out = numbers[:: len(numbers) // _NUMBERS_TRIED + 1]
    if all(_DIGITS_OF_A_DATE.fullmatch(f"{number:.0f}") for number in spread_out):
        raise InputError(
            f"{column.at(0)}: {numbers[0]:.0f} looks like a date without separators, which could "
            "also be a Unix time. Write the times like 2025-03-31 14:05:00."
        )
    if numbers.min() >= _EARLIEST_SHEET_DAY and numbers.max() <= _LATEST_SHEET_DAY:
        raise InputError(
            f"{column.at(0)}: {numbers[0]:g} could be a spreadsheet's number for a date, or a "
            "number of seconds. Format the column like 2025-03-31 14:05:00, or count the seconds "
            "from 0."
        )
    for ticks in _TICKS_PER_UNIX_UNIT:
        seconds = np.abs(numbers).max() * ticks / TICKS_PER_SECOND
        if seconds >= _LATEST_UNIX_SECONDS:
            continue
        if seconds < _EARLIEST_UNIX_SECONDS:
            notes.append(
                f"The numbers in {quoted(column.name)} are read as seconds. If they count steps or "
                "another unit, false alarms a day and times to detect are on the wrong scale: "
                f"give {option('time_col')} real times, or seconds."
            )
        times: Times = np.rint(numbers * ticks).astype(np.int64)
        return times
    raise InputError(
        f"{column.at(int(np.abs(numbers).argmax()))}: this number is too large to be a time. Check "
        f"that {option('time_col')} names the right column."
    )


def _reject(column: Column, text: Any) -> NoReturn:
    """Raise an error naming the first cell of a time column whose format differs from earlier
    cells.
    """
    readable, unreadable = 0, len(text)
    while unreadable - readable > 1:
        middle = (readable + unreadable) // 2
        if _from_text(text[:middle]) is None:
            unreadable = middle
        else:
            readable = middle
    row = readable
    if row == 0 and as_number(text[0].as_py()) is not None:
        numeric = to_numpy(pc.match_substring_regex(text, r"^[-+]?[\d.]+([eE][-+]?\d+)?$"))
        row = int(numeric.argmin())
    cell = f"{column.at(row)}: {quoted(column.data[row].as_py())}"
    if row and row == readable and _from_text(text[row : row + 1]) is not None:
        raise InputError(
            f"{cell} cannot be ordered with the times before it, because only some of the times "
            "have a zone. Give every time its zone, such as +02:00, or write them all in UTC."
        )
    raise InputError(
        f"{cell} is not a time that evallog can read. Write all times with the year first, like "
        "2025-03-31 14:05:00 or 2025-03-31T14:05:00+02:00, or all as Unix times."
    )


def run_side_by_side(times: Times, files: NDArray[np.uint64]) -> bool:
    """Return whether any two files cover overlapping periods, as those of two machines do.

    `files` holds a hash of each row's file, and the rows of one file are next to each other.
    """
    starts = np.flatnonzero(np.append(True, files[1:] != files[:-1]))
    first, last = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    order = np.argsort(first)
    return bool((first[order][1:] < last[order][:-1]).any())


def lone_series_notes(times: Times, source: str) -> list[str]:
    """Return a note if most rows share their time, as when several series are read as one."""
    repeated = int(np.count_nonzero(np.diff(np.sort(times)) == 0))
    # Two series on one clock repeat half of the times. A judgement: half of that is suspicious.
    if repeated < len(times) / 4:
        return []
    return [
        f"All of {source} is read as one series, yet {counted(repeated, 'row')} repeat another "
        f"row's time. If the rows come from several machines, name those with "
        f"{option('cluster_col')}, or the incidents and alarms are miscounted."
    ]
