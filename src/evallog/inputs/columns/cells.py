"""Turns a column's cells into text or into categories, and reports the cells that are empty."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evallog.basics import limits, values
from evallog.basics.messages import option
from evallog.basics.wording import counted, quoted
from evallog.datasets.arrays import text_array, to_numpy
from evallog.datasets.predictions import Categories, Mask
from evallog.errors import InputError
from evallog.inputs.table import Column, is_text, tidy

# Matches a whole number written as a float, such as 1.0 or 1e+05. It does not match 007, which is
# a code, or 5,000, which may be five thousand.
_WHOLE = re.compile(
    r"(?![1-9]\d{0,2},000$)[+-]?\d+[.,]0+|[+-]?\d([.,]\d+)?[eE][+-]\d\d?|\+\d+", re.ASCII
)
# A judgement: this many rows are enough to reject a column of ids early, as having too many values.
_FIRST_ROWS = 100_000
# A judgement: one value has at most this many spellings, such as 1, 1.0 and +1.
_SPELLINGS_OF_A_VALUE = 10
# Dropping is not advised for scores, because the rows that a model fails on are seldom easy ones.
SCORE_ADVICE = "Give such a row the score that it would get in service"


def drop_advice() -> str:
    """Return the end of a sentence that offers to leave out the rows with missing values."""
    return f"or leave such rows out with {option('drop_missing', True)}"


def is_number(data: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(is_kind(data.type) for is_kind in kinds)


def as_text(column: Column) -> Any:
    if is_text(column.data):
        return column.data
    if not pa.types.is_nested(column.data.type):
        with suppress(pa.ArrowException):
            return column.data.cast(pa.large_string())
    kind = column.data.type
    if pa.types.is_fixed_size_list(kind):
        kind = f"an array of shape ({len(column.data)}, {kind.list_size})"
    raise InputError(
        f"{column.source}: column {quoted(column.name)} holds {kind}, "
        "where evallog needs one number or word a row. Check that it is the right column."
    )


def canonical_label(value: Any) -> str:
    """Return a label in its standard spelling, so that 1 and 1.0, or TRUE and true, are equal.

    Accents are composed, and None and NaN become the empty text.
    """
    if value is None or value != value:
        return ""
    text = tidy(str(value))
    if text.lower() in ("true", "false"):
        return text.lower()
    plain = text.replace("\u2212", "-")
    if _WHOLE.fullmatch(plain):
        number = Decimal(plain.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    return plain if plain.removeprefix("-").isdigit() else text


def empty_rows(column: Column, words: Collection[str] = ()) -> Mask:
    """Return which cells are null, NaN, blank text, or one of the given `words`."""
    absent = pc.is_null(column.data, nan_is_null=True)
    if not is_number(column.data):
        text = pc.utf8_trim_whitespace(as_text(column))
        known = text_array(["", *map(str.strip, words)]).cast(text.type)
        absent = pc.or_(absent, pc.is_in(text, known))
    return to_numpy(absent)


def reject_missing(column: Column, absent: Mask, what: str) -> None:
    """Raise an error that points at the first missing value of a column, if there is any."""
    if not absent.any():
        return
    if what == "score":
        advice = f"{SCORE_ADVICE}: {option('drop_missing', True)} could flatter the model."
    else:
        advice = column.instead_of_dropping(absent) or f"Fill it in, {drop_advice()}."
    raise InputError(
        f"{column.at(int(absent.argmax()))}: the {what} is empty or missing "
        f"({counted(int(absent.sum()), 'such row')}). {advice}"
    )


def categories(
    column: Column, tokens: Collection[str], most: int, what: str, *, texts: bool = True
) -> Categories:
    """Return a column as its sorted distinct values and a code for each row.

    An empty cell, or a cell that equals one of the missing-value `tokens`, has the value "". More
    than `most` values are an error. With `texts`, so is a value that the log could not store.
    """
    data = column.data if is_number(column.data) else as_text(column)
    # Spellings may merge, so the limit is checked loosely before and exactly after.
    _check_variety(column, len(pc.unique(data[:_FIRST_ROWS])) // _SPELLINGS_OF_A_VALUE, most, what)
    encoded = pc.dictionary_encode(data, null_encoding="encode")
    found = encoded.chunk(encoded.num_chunks - 1).dictionary
    _check_variety(column, len(found) // _SPELLINGS_OF_A_VALUE, most, what)
    absent = {canonical_label(token) for token in tokens}
    spelled = [
        "" if value in absent else value for value in map(canonical_label, found.to_pylist())
    ]
    names = sorted(set(spelled), key=natural_order)
    _check_variety(column, len(names), most, what)
    code_of = {name: code for code, name in enumerate(names)}
    recode = np.array([code_of[value] for value in spelled], np.int16)
    codes = recode[to_numpy(pa.chunked_array([chunk.indices for chunk in encoded.chunks]))]
    for code, name in enumerate(names if texts else ()):
        if "\x00" in name or len(name) > limits.TEXT:
            values.text(name, column.at(int((codes == code).argmax())))
    return Categories(tuple(names), codes)


def _check_variety(column: Column, different: int, most: int, what: str) -> None:
    if different > most:
        raise limits.exceeded(
            f"{column.source}: column {quoted(column.name)} is over the limit of {most:,} {what}. "
            "Check that it is the right column, and not one of ids or measurements."
        )


def natural_order(label: str) -> tuple[bool, float, str]:
    """Return a sort key that puts numeric labels first, by value, and other labels after them."""
    number = values.as_number(label)
    return number is None, number or 0.0, label


def near_twins(names: Iterable[str]) -> tuple[str, str] | None:
    """Return two names that differ only in case or punctuation, or None if there are no such."""
    first_with: dict[str, str] = {}
    for name in names:
        if (twin := first_with.setdefault(spelling_key(name), name)) != name:
            return twin, name
    return None


def spelling_key(label: str) -> str:
    """Return a label without case and punctuation, so that near-identical labels compare equal.

    Marks that carry meaning are kept: a minus sign, the minus of a grade, the # of C#, and marks
    between digits.
    """
    folded = unicodedata.normalize("NFKC", label).casefold()

    def keep(found: re.Match[str]) -> str:
        mark, start, end = found[0], found.start(), found.end()
        before_digit = folded[end : end + 1].isdigit()
        meant = (
            mark in "#%*&@"
            or (mark == "-" and (start == 0 or end == len(folded)))
            or (before_digit and (start == 0 or folded[start - 1].isdigit()))
        )
        return mark if meant or unicodedata.category(mark)[0] not in "PZC" else ""

    return re.sub(r"[\W_]", keep, folded) or folded
