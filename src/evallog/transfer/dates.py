"""The dates of past runs. Whether the day or the month comes first is never guessed."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from evallog.basics import values
from evallog.basics.wording import quoted
from evallog.errors import InputError

_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.년年] ?(\d\d?) ?[-/.월月] ?(\d\d?)[.일日]?(?:[T ,]+(.+))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})(?:[T ,]+(.+))?")
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(Z|UTC|[+-][\d:]+)?", re.I)
_NAMED_MONTH = re.compile(r"(\w+)[-., ]+(\w+)[-., ]+(\d{4})(?:[ ,]+(.+))?")
_EXCEL_DAY_ZERO = datetime(1899, 12, 30)


class DateParser:
    """Reads one source's dates. A 25/03/2025 among them settles what 01/02/2025 is."""

    def __init__(self, all_dates: Iterable[str], pattern: str | None) -> None:
        self._pattern = pattern
        found = [each for each in map(_YEAR_LAST.fullmatch, map(_normalized, all_dates)) if each]
        self._day_first = any(int(each[1]) > 12 for each in found)
        self._month_first = any(int(each[3]) > 12 for each in found)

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
                "2025-03-31, or describe it with --date-format, such as %d/%m/%y."
            ) from None

    def _moment(self, text: str, what: str) -> datetime:
        if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):
            days = float(text.replace(",", "."))
            return _EXCEL_DAY_ZERO + timedelta(seconds=round(days * 86_400))
        if re.fullmatch(r"\d{10}(\d{3})?", text):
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
            f"first. Say which with --date-format, such as %d{mark}%m{mark}%Y."
        )


def _normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _from_parts(year: str, month: str, day: str, clock: str | None) -> datetime:
    found = _CLOCK.fullmatch(clock or "0:00")
    if not found:
        raise ValueError(clock)
    hour, rest, half, zone = int(found[1]), found[2], found[3], found[4] or ""
    if half:
        hour = hour % 12 + 12 * (half.upper() == "PM")
    zone = "" if zone.isalpha() else zone
    return datetime.fromisoformat(f"{year}-{int(month):02}-{int(day):02}T{hour:02}{rest}{zone}")
