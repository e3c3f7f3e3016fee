"""Reads a column's cells as scores, weights or counts, however the numbers are formatted."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evallog.basics import limits, numerals
from evallog.basics.messages import options
from evallog.basics.numerals import as_number
from evallog.basics.wording import counted, quoted
from evallog.datasets.arrays import to_arrow, to_numpy
from evallog.datasets.predictions import Floats, Mask
from evallog.errors import InputError
from evallog.inputs.columns.cells import (
    SCORE_ADVICE,
    as_text,
    drop_advice,
    empty_rows,
    is_number,
    reject_missing,
)
from evallog.inputs.table import DESCRIBING_ROWS, Column, is_text

_NAN = ("nan", "NaN", "NAN")
# A judgement: this many scores show which decimal mark a table uses.
_SAMPLE = 2_000
# A judgement: the square of a smaller weight, multiplied further, would underflow a float.
_SMALLEST_WEIGHT = 1e-60


def _matching(text: Any, pattern: str) -> Mask:
    return to_numpy(pc.match_substring_regex(text, pattern))


def compact(column: Column) -> Column:
    """Convert a text column of plain numbers to floats, which take far less memory.

    A column with any other cell is returned as it is.
    """
    if is_text(column.data):
        try:
            floats = to_arrow(to_numpy(column.data.cast(pa.float64())))
        except pa.ArrowInvalid:
            return column
        if not column.data.null_count:
            return replace(column, data=pa.chunked_array([floats]))
    return column


def decimal_mark(scores: Sequence[Column]) -> str | None:
    """Return the decimal mark that the score columns use, or None if they do not show it."""
    for column in scores:
        data = column.data[:_SAMPLE]
        if is_text(data) and pc.any(pc.match_substring_regex(data, r"^\s*-?0,[0-9]")).as_py():
            return ","
        if pa.types.is_float64(data.type) and pc.any(pc.not_equal(pc.floor(data), data)).as_py():
            return "."
    return None


def _parse(column: Column, what: str) -> Floats:
    if is_number(column.data):
        return to_numpy(column.data.cast(pa.float64(), safe=False))
    # In much of Europe 1.000 is a thousand, so a point may need a closer look.
    doubtful = is_text(column.data) and (what == "count" or column.decimal == ",")
    with suppress(pa.ArrowInvalid):
        plain = as_text(column).cast(pa.float64())
        if not doubtful or not pc.any(pc.match_substring(column.data, ".")).as_py():
            return to_numpy(plain)
    return _parse_formatted(column, what)


def _parse_formatted(column: Column, what: str) -> Floats:
    """Parse numbers as a spreadsheet shows them, with thousands separators or percent signs.

    The column as a whole decides whether the point or the comma is the decimal mark.
    """
    text = as_text(column)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    text = pc.ascii_trim_whitespace(text)
    by_point, by_comma = (_matching(text, numerals.pattern(mark)) for mark in ".,")
    if not (by_point | by_comma).all():
        _not_a_number(column, ~(by_point | by_comma), what)
    if not by_point.all() and not by_comma.all():
        first, second = sorted(int(fits.argmin()) for fits in (by_point, by_comma))
        raise InputError(
            f"{column.at(second)}: {quoted(text[second].as_py())} has another decimal mark than "
            f"{quoted(text[first].as_py())} ({column.place(first)}). Use one throughout."
        )
    decimal = "." if by_point.all() else ","
    if by_point.all() and by_comma.all():
        decimal = _resolve_decimal_mark(column, text, what)
    percent = to_numpy(pc.ends_with(text, "%"))
    if percent.any() and not percent.all():
        raise InputError(
            f"{column.at(int((percent != percent[0]).argmax()))}: some {what}s have a % sign and "
            "some have none. Write them all alike."
        )
    for old, new in numerals.rewrites(decimal):
        text = pc.replace_substring_regex(text, old, new)
    return to_numpy(text.cast(pa.float64()))


def _resolve_decimal_mark(column: Column, text: Any, what: str) -> str:
    """Return the decimal mark of a column in which 1,250 could be read in two ways.

    The decimal mark of the table's scores decides. If that does not help, the column is an error.
    """
    marked = _matching(text, "[.,]")
    if not marked.any():
        return "."
    row = int(marked.argmax())
    used = {mark for mark in ".," if pc.any(pc.match_substring(text, mark)).as_py()}
    if what == "count":
        # A count has no decimals, so a mark that the scores do not use separates its thousands.
        if column.decimal and column.decimal not in used:
            return column.decimal
    elif used == {column.decimal or "."}:
        return used.pop()
    raise InputError(
        f"{column.at(row)}: in {quoted(text[row].as_py())} the mark could be for decimals "
        "or thousands. Save the column without thousands separators, or with another number of "
        "decimals than three."
    )


def _not_a_number(column: Column, bad: Mask, what: str) -> NoReturn:
    """Raise an error for the first cell that is not a finite number, with advice that fits it."""
    row = int(bad.argmax())
    shown = str(column.data[row].as_py()).strip()
    dropping = options(missing=shown, drop_missing=True)
    # Some tools write each column's type and role in two or three rows under the header.
    only_first_rows = len(bad) > 5 and bad[:2].all() and not bad[3:].any()
    if not shown.startswith("#") and (any(map(str.isdigit, shown)) or "inf" in shown.lower()):
        advice = "Write it as one plain number."
    elif what == "score" and only_first_rows:
        advice = DESCRIBING_ROWS
    elif what == "score":
        advice = f"{SCORE_ADVICE}: {dropping} could flatter the model."
    elif instead := column.instead_of_dropping(bad):
        advice = instead
    elif shown.lower() == "nan":
        advice = f"Correct it, {drop_advice()}."
    else:
        advice = f"If it stands for a missing value, pass {dropping}."
    raise InputError(
        f"{column.at(row)}: the {what} {quoted(shown)} is not a finite number "
        f"({counted(int(bad.sum()), 'such row')}). {advice}"
    )


def _missing_codes(tokens: Collection[str], what: str) -> list[float]:
    """Return the numbers, such as -999, that the user declared to mean a missing value in this
    column.

    For weights and counts only negative numbers count: a missing label coded as 9 must not remove
    the rows whose weight is 9.
    """
    numbers = [number for number in map(as_number, tokens) if number is not None]
    return [number for number in numbers if what == "score" or number < 0]


def with_gaps(column: Column, tokens: Collection[str], what: str) -> tuple[Floats, Mask]:
    """Return a column's numbers, and a mask of the rows in which the number is missing."""
    absent = empty_rows(column, [*_NAN, *(token for token in tokens if as_number(token) is None)])
    if absent.any():
        found = np.zeros(len(absent))
        found[~absent] = _parse(column.take(np.flatnonzero(~absent)), what)
    else:
        found = _parse(column, what)
    return found, absent | np.isin(found, _missing_codes(tokens, what))


def finite(column: Column, tokens: Collection[str], what: str) -> Floats:
    """Return a column's numbers, or raise an error if any is missing or infinite."""
    found, absent = with_gaps(column, tokens, what)
    reject_missing(column, absent, what)
    if not np.isfinite(found).all():
        _not_a_number(column, ~np.isfinite(found), what)
    # Adding zero turns -0.0 into 0.0, so that equal scores hash alike.
    cleaned: Floats = found + 0.0
    return cleaned


def amounts(column: Column, tokens: Collection[str], what: str) -> Floats:
    """Return a column's weights, counts or amounts, or raise an error if any is out of range."""
    found = finite(column, tokens, what)
    if what == "amount" and (negative := found < 0).any():
        row = int(negative.argmax())
        raise InputError(
            f"{column.at(row)}: the amount {quoted(column.data[row].as_py())} is negative "
            f"({counted(int(negative.sum()), 'such row')}), and a mistake cannot cost less than "
            "nothing. Write what a mistake on that row would cost, which for a refund may be 0."
        )
    bad = (found < 0) | (found > limits.COUNT) | ((found > 0) & (found < _SMALLEST_WEIGHT))
    if what == "count":
        bad |= found != np.floor(found)
    if bad.any():
        row = int(bad.argmax())
        kind = (
            "a whole number from 0"
            if what == "count"
            else f"0, or a number from {_SMALLEST_WEIGHT}"
        )
        raise InputError(
            f"{column.at(row)}: the {what} {quoted(column.data[row].as_py())} must be {kind} to "
            "9e15. Correct it, and check that this is the right column."
        )
    if what == "count" and found.sum() > limits.COUNT:
        raise limits.exceeded(
            f"{column.source}: the counts add up to over the limit of 9e15. Check that "
            f"{quoted(column.name)} is the right column."
        )
    return found
