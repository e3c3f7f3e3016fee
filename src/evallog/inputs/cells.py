"""A column's cells as numbers or as categories."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evallog import limits, values
from evallog.arrays import to_numpy
from evallog.errors import InputError
from evallog.inputs.table import Column, tidy
from evallog.predictions import Categories, Floats, Mask
from evallog.wording import counted, quoted

_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$"
# A whole number as a float column writes it. "007" is left alone: it is a code.
_WHOLE = re.compile(r"[+-]?\d+[.,]0+|[+-]?\d([.,]\d+)?[eE][+-]\d\d?|\+\d+", re.ASCII)
_DROP = "or leave such rows out with --drop-missing"


def is_text(data: Any) -> bool:
    return bool(pa.types.is_string(data.type) or pa.types.is_large_string(data.type))


def _is_number(data: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(is_kind(data.type) for is_kind in kinds)


def as_text(column: Column) -> Any:
    try:
        return column.data if is_text(column.data) else column.data.cast(pa.large_string())
    except pa.ArrowException:
        raise InputError(
            f"{column.source}: column {quoted(column.name)} holds {column.data.type}, "
            "where evallog needs one number or word a row."
        ) from None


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


def missing_rows(column: Column, tokens: Collection[str], *, numeric: bool = False) -> Mask:
    absent = pc.is_null(column.data, nan_is_null=True)
    if tokens or not _is_number(column.data):
        words = ["", *map(str.strip, tokens), *(["nan", "NaN", "NAN"] if numeric else [])]
        words += [f"{word}.0" for word in words if word.removeprefix("-").isdigit()]
        text = pc.utf8_trim_whitespace(as_text(column))
        absent = pc.or_(absent, pc.is_in(text, pa.array(words, text.type)))
    return to_numpy(absent)


def reject_missing(column: Column, absent: Mask, what: str) -> None:
    if absent.any():
        raise InputError(
            f"{column.at(int(absent.argmax()))}: the {what} is empty or missing "
            f"({counted(int(absent.sum()), 'such row')}). Fill it in, {_DROP}."
        )


def categories(column: Column, tokens: Collection[str], most: int, what: str) -> Categories:
    """Sorted values. An empty cell, or one that is a `--missing` token, is the value ""."""
    data = column.data if _is_number(column.data) else as_text(column)
    if pa.types.is_float16(data.type):
        data = data.cast(pa.float64())
    encoded = pc.dictionary_encode(data, null_encoding="encode")
    found = encoded.chunk(encoded.num_chunks - 1).dictionary
    absent = {canonical_label(token) for token in tokens}
    # Spellings may merge, so the limit is checked loosely before and exactly after.
    spelled = [canonical_label(each) for each in found[: 10 * most].to_pylist()]
    spelled = ["" if each in absent else each for each in spelled]
    names = sorted(set(spelled), key=natural_order)
    if len(found) > 10 * most or len(names) > most:
        raise limits.exceeded(
            f"{column.source}: column {quoted(column.name)} has {len(found):,} different values, "
            f"over the limit of {most:,} {what}. Is it the right column?"
        )
    code_of = {name: code for code, name in enumerate(names)}
    recode = np.array([code_of[each] for each in spelled], np.int16)
    codes = recode[to_numpy(pa.chunked_array([chunk.indices for chunk in encoded.chunks]))]
    for code, name in enumerate(names):
        if "\x00" in name or len(name) > limits.TEXT:
            values.text(name, column.at(int((codes == code).argmax())))
    return Categories(tuple(names), codes)


def natural_order(label: str) -> tuple[bool, float, str]:
    """Numbers by value and then words: the order of scikit-learn's `classes_`."""
    number = values.as_number(label)
    return number is None, number or 0.0, label


def numbers(column: Column, tokens: Collection[str], what: str) -> Floats:
    if tokens or column.data.null_count:
        reject_missing(column, missing_rows(column, tokens), what)
    if _is_number(column.data):
        found = to_numpy(column.data.cast(pa.float64(), safe=False))
    else:
        try:
            found = to_numpy(as_text(column).cast(pa.float64()))
        except pa.ArrowInvalid:
            found = _typed_numbers(column, what)
    bad = ~np.isfinite(found)
    if bad.any():
        _not_a_number(column, bad, what)
    # Adding zero turns -0.0 into 0.0, so that equal scores hash alike.
    cleaned: Floats = found + 0.0
    return cleaned


def _typed_numbers(column: Column, what: str) -> Floats:
    """Numbers as people and their locales write them: spaces, a real minus, a decimal comma."""
    reject_missing(column, missing_rows(column, ()), what)
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(as_text(column), "NFKC"))
    text = pc.replace_substring(text, "\u2212", "-")
    pointed = pc.replace_substring(text, ",", ".")
    bad = ~to_numpy(pc.match_substring_regex(pointed, _NUMBER))
    if bad.any():
        _not_a_number(column, bad, what)
    commas = to_numpy(pc.match_substring(text, ","))
    could_be_thousands = to_numpy(pc.match_substring_regex(text, _THOUSANDS))[commas].all()
    if commas.any() and (could_be_thousands or pc.any(pc.match_substring(text, ".")).as_py()):
        row = int(commas.argmax())
        raise InputError(
            f"{column.at(row)}: in {quoted(text[row].as_py())} the comma could mark decimals or "
            "thousands. Save the column with decimal points and no thousands separators."
        )
    return to_numpy(pointed.cast(pa.float64()))


def _not_a_number(column: Column, bad: Mask, what: str) -> NoReturn:
    row = int(bad.argmax())
    shown = str(column.data[row].as_py()).strip()
    advice = f"If it stands for a missing value, pass --missing {quoted(shown)} --drop-missing."
    if shown.lower() == "nan":
        advice = f"Correct it, {_DROP}."
    elif any(map(str.isdigit, shown)) or "inf" in shown.lower():
        advice = "Write it as a plain number, without units or thousands separators."
    raise InputError(
        f"{column.at(row)}: the {what} {quoted(shown)} is not a finite number "
        f"({counted(int(bad.sum()), 'such row')}). {advice}"
    )


def amounts(column: Column, tokens: Collection[str], what: str, *, whole: bool) -> Floats:
    """Weights or counts."""
    found = numbers(column, tokens, what)
    # Outside this range a squared weight is no longer a usable float.
    bad = (found < 0) | (found > limits.COUNT) | ((found > 0) & (found < 1e-60))
    if whole:
        bad |= found != np.floor(found)
        if is_text(column.data):
            # In much of Europe 1.000 is a thousand.
            bad |= to_numpy(pc.match_substring_regex(column.data, r"^\s*[1-9]\d{0,2}\.000\s*$"))
    if bad.any():
        row = int(bad.argmax())
        kind = "a whole number without separators" if whole else "0, or a number from 1e-60"
        raise InputError(
            f"{column.at(row)}: the {what} {quoted(column.data[row].as_py())} must be {kind}, "
            "not negative and at most 9e15."
        )
    return found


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
