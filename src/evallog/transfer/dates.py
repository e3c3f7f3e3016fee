"""Reads the dates of past runs. Whether the day or the month comes first is never guessed."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.errors import InputError

_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.년年] ?(\d\d?) ?[-/.월月] ?(\d\d?)[.일日]?(?:[T ,]+(.+))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})(?:[T ,]+(.+))?")
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(Z|UTC|[+-][\d:]+)?", re.I)
_NAMED_MONTH = re.compile(r"(\w+)[-., ]+(\w+)[-., ]+(\d{4})(?:[ ,]+(.+))?")
# Excel counts days. These five-digit numbers are the years from 1954 to 2119.
_EXCEL_DAYS = re.compile(r"[2-7]\d{4}([.,]\d+)?")
# Seconds or milliseconds since 1970.
_UNIX_TIME = re.compile(r"\d{10}(\d{3})?")
_MONTHS = 12
_EXCEL_DAY_ZERO = datetime(1899, 12, 30)


class DateParser:
    """Reads all dates of one spreadsheet or store in the same way.

    A date such as 25/03/2025 shows that the day comes first, and so settles what 01/02/2025 means.
    """

    def __init__(self, all_dates: Iterable[str], pattern: str | None) -> None:
        self._pattern = pattern
        matches = list(filter(None, map(_YEAR_LAST.fullmatch, map(_normalized, all_dates))))
        self._day_first = any(int(match[1]) > _MONTHS for match in matches)
        self._month_first = any(int(match[3]) > _MONTHS for match in matches)

    def read(self, text: str, what: str) -> str:
        if self._pattern:
            # A sheet may mix typed dates with real ones, which arrive in ISO form.
            with suppress(ValueError, OverflowError, re.error):
                return values.timestamp(datetime.strptime(text, self._pattern))
        try:
            return values.timestamp(self._moment(_normalized(text), what))
        except (ValueError, OverflowError):
            raise InputError(
                f"{what}: {quoted(text)} is not a date that evallog can read. Write it like "
                f"2025-03-31, or describe it with {option('date_format')}, such as %d/%m/%y."
            ) from None

    def _moment(self, text: str, what: str) -> datetime:
        if _EXCEL_DAYS.fullmatch(text):
            days = float(text.replace(",", "."))
            return _EXCEL_DAY_ZERO + timedelta(seconds=round(days * 86_400))
        if _UNIX_TIME.fullmatch(text):
            return datetime.fromtimestamp(int(text) / 10 ** (len(text) - 10), UTC)
        if found := _YEAR_FIRST.fullmatch(text):
            return _from_parts(found[1], found[2], found[3], found[4])
        if not self._pattern and (found := _YEAR_LAST.fullmatch(text)):
            first, mark, second, year, clock = found.groups()
            if self._is_day_first(int(first) == int(second), mark, text, what):
                return _from_parts(year, second, first, clock)
            return _from_parts(year, first, second, clock)
        if found := _NAMED_MONTH.fullmatch(text):
            day, month = (found[1], found[2]) if found[1].isdigit() else (found[2], found[1])
            number = datetime.strptime(month[:3], "%b").month
            return _from_parts(found[3], str(number), day, found[4])
        return datetime.fromisoformat(text)

    def _is_day_first(self, either_way: bool, mark: str, text: str, what: str) -> bool:
        if self._day_first != self._month_first:
            return self._day_first
        # Nobody writes the month first with dots.
        if either_way or (mark == "." and not self._month_first):
            return True
        raise InputError(
            f"{what}: the dates do not show whether {quoted(text)} has the day or the month "
            f"first. Say which with {option('date_format')}, such as %d{mark}%m{mark}%Y."
        )


def _normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _from_parts(year: str, month: str, day: str, clock: str | None) -> datetime:
    found = _CLOCK.fullmatch(clock or "0:00")
    if not found:
        raise ValueError(clock)
    hour, rest, half, zone = int(found[1]), found[2], found[3], found[4] or ""
    if half:
        hour = hour % 12 + (12 if half.upper() == "PM" else 0)
    zone = "" if zone.isalpha() else zone
    return datetime.fromisoformat(f"{year}-{int(month):02}-{int(day):02}T{hour:02}{rest}{zone}")
