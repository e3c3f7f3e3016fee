"""A column's cells as text or as categories."""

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
from evallog.basics.wording import counted, quoted
from evallog.datasets.arrays import text_array, to_numpy
from evallog.datasets.predictions import Categories, Mask
from evallog.errors import InputError
from evallog.inputs.table import Column, is_text, tidy

# A whole number as a float column writes it. 007 is left alone as a code, and 5,000 as thousands.
_WHOLE = re.compile(
    r"(?![1-9]\d{0,2},000$)[+-]?\d+[.,]0+|[+-]?\d([.,]\d+)?[eE][+-]\d\d?|\+\d+", re.ASCII
)
_FIRST_ROWS = 100_000
DROP_ADVICE = "or leave such rows out with --drop-missing"
# The rows that a model fails on are seldom its easy ones.
SCORE_ADVICE = "Give such a row the score that it would get in service"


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
        "where evallog needs one number or word a row."
    )


def canonical_label(value: Any) -> str:
    """One spelling for 1 and 1.0, TRUE and true, and composed and decomposed accents."""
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
    """Nulls, NaNs, and text that is blank or one of `words`."""
    absent = pc.is_null(column.data, nan_is_null=True)
    if not is_number(column.data):
        text = pc.utf8_trim_whitespace(as_text(column))
        known = text_array(["", *map(str.strip, words)]).cast(text.type)
        absent = pc.or_(absent, pc.is_in(text, known))
    return to_numpy(absent)


def reject_missing(column: Column, absent: Mask, what: str) -> None:
    if absent.any():
        advice = f"Fill it in, {DROP_ADVICE}."
        if what == "score":
            advice = f"{SCORE_ADVICE}: --drop-missing could flatter the model."
        raise InputError(
            f"{column.at(int(absent.argmax()))}: the {what} is empty or missing "
            f"({counted(int(absent.sum()), 'such row')}). {advice}"
        )


def categories(
    column: Column, tokens: Collection[str], most: int, what: str, *, texts: bool = True
) -> Categories:
    """Sorted values. An empty cell, or one that is a `--missing` token, is the value "".

    With `texts`, each must be one that the log can keep.
    """
    data = column.data if is_number(column.data) else as_text(column)
    # Spellings may merge, so the limit is checked loosely before and exactly after.
    _check_variety(column, len(pc.unique(data[:_FIRST_ROWS])) // 10, most, what)
    encoded = pc.dictionary_encode(data, null_encoding="encode")
    found = encoded.chunk(encoded.num_chunks - 1).dictionary
    _check_variety(column, len(found) // 10, most, what)
    absent = {canonical_label(token) for token in tokens}
    spelled = ["" if each in absent else each for each in map(canonical_label, found.to_pylist())]
    names = sorted(set(spelled), key=natural_order)
    _check_variety(column, len(names), most, what)
    code_of = {name: code for code, name in enumerate(names)}
    recode = np.array([code_of[each] for each in spelled], np.int16)
    codes = recode[to_numpy(pa.chunked_array([chunk.indices for chunk in encoded.chunks]))]
    for code, name in enumerate(names if texts else ()):
        if "\x00" in name or len(name) > limits.TEXT:
            values.text(name, column.at(int((codes == code).argmax())))
    return Categories(tuple(names), codes)


def _check_variety(column: Column, different: int, most: int, what: str) -> None:
    if different > most:
        raise limits.exceeded(
            f"{column.source}: column {quoted(column.name)} is over the limit of {most:,} {what}. "
            "Is it the right column?"
        )


def natural_order(label: str) -> tuple[bool, float, str]:
    """Numbers by value, and then words."""
    number = values.as_number(label)
    return number is None, number or 0.0, label


def near_twins(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that differ only in case or punctuation, if there are any."""
    first_with: dict[str, str] = {}
    for name in names:
        if (twin := first_with.setdefault(spelling_key(name), name)) != name:
            return twin, name
    return None


def spelling_key(label: str) -> str:
    """Equal for labels that differ only in case or punctuation.

    Marks that carry meaning stay: a sign or a grade's minus, C#, and those between digits.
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
