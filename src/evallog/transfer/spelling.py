"""Parses single values as people type them into spreadsheets.

Each parser takes the cell's text, and `what`: the words that name the cell in an error message.
"""

import re
from decimal import Decimal
from typing import Any

from evallog.basics import numerals, values
from evallog.basics.messages import option
from evallog.basics.numerals import normalized
from evallog.basics.wording import listed, quoted
from evallog.errors import InputError
from evallog.inputs.split_names import SPELLINGS

_ABSENT = {"", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "none", "null", "nat", "<na>"}
_FILLER = {"set", "split", "data", "tuned", "chosen", "on", "from", "the"}
_SOURCES = {
    "validation": (*SPELLINGS["validation"], "cv", "crossvalidation"),
    "fixed": ("fixed", "default", "argmax", "고정", "기본값"),
    "external": ("external", *SPELLINGS["training"], "production", "vendor"),
    # A threshold that was tuned on "the holdout" may have seen either split.
    "test": tuple(word for word in SPELLINGS["test"] if word != "holdout"),
    "unknown": ("unknown",),
}


def is_absent(text: str) -> bool:
    return text.casefold() in _ABSENT


def _not_a_number(text: str, what: str) -> InputError:
    return InputError(
        f"{what}: {quoted(text)} is not a number. Write one number, without units or a margin."
    )


def _plain_decimal(text: str, what: str) -> str:
    """Return a number's digits without any % sign. A comma or a point is the decimal mark."""
    digits = normalized(text).removesuffix("%")
    for plain in numerals.readings(digits, formatted=False).values():
        return plain
    raise _not_a_number(text, what)


def _reject_ambiguous(text: str, mark: str, what: str) -> None:
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", text):
        raise InputError(
            f"{what}: in {quoted(text)} the mark could be for decimals or for thousands. Write it "
            "without thousands separators, and with a point if it has decimals."
        )


def number(text: str, what: str) -> float:
    _reject_ambiguous(normalized(text), ",", what)
    plain = _plain_decimal(text, what)
    return float(_as_share(plain) if has_percent_sign(text) else plain)


def whole(text: str, what: str, *, decimal_comma: bool, signed: bool = False) -> int:
    """Parse a whole number, whose thousands may be grouped by the mark not used for decimals."""
    mark = "," if decimal_comma else "."
    _reject_ambiguous(normalized(text), mark, what)
    # Python groups digits with underscores, and nobody groups them before an exponent.
    found = numerals.readings(
        re.sub(r"(?<=\d)_(?=\d)", " ", text), formatted="e" not in text.lower()
    )
    if not found or has_percent_sign(text):
        raise _not_a_number(text, what)
    limits = (-(2**63), 2**63 - 1) if signed else ()
    return values.whole(found.get(mark) or found.popitem()[1], what, *limits)


def has_decimal_comma(text: str) -> bool:
    return bool(re.fullmatch(r"-?(0,\d+|\d+,(\d\d?|\d{4,})) ?%?", normalized(text)))


def _as_share(percentage: str) -> str:
    """Turn a percentage into a share of 1, keeping the digits that show how it was rounded."""
    digits, _, exponent = percentage.lower().partition("e")
    return str(Decimal(f"{digits}e{int(exponent or 0) - 2}"))


def is_over_one(text: str) -> bool:
    return any(float(plain) > 1 for plain in numerals.readings(text, formatted=False).values())


def has_percent_sign(text: str) -> bool:
    return normalized(text).endswith("%")


def rate(text: str, what: str, *, percent: bool) -> str:
    """Parse a rate into a share from 0 to 1, returned as text so that it keeps its digits."""
    share = _plain_decimal(text, what)
    percent = percent or has_percent_sign(text)
    if not 0 <= float(share) <= (100 if percent else 1):
        hint = ""
        if 1 < float(share) <= 100:
            example = option("map", {"recall": "Recall%"})
            hint = f" If these are percentages, map their column with a final %, as in {example}."
        raise InputError(f"{what}: {quoted(text)} is not a rate from 0 to 1 (0% to 100%).{hint}")
    return _as_share(share) if percent else share


def _one_of(text: str, what: str, meanings: dict[str, tuple[str, ...]]) -> str:
    words = re.findall(r"[^\W_]+", normalized(text).casefold())
    phrase = "".join(word for word in words if word not in _FILLER).removesuffix("set")
    for meaning, spellings in meanings.items():
        if phrase in spellings:
            return meaning
    raise InputError(f"{what}: {quoted(text)} is none of {listed(meanings)}. Write one of those.")


def split(text: str, what: str) -> str:
    return _one_of(text, what, SPELLINGS)


def source(text: str, what: str) -> str:
    return _one_of(text, what, _SOURCES)


def param(text: str, *, decimal_comma: bool) -> Any:
    """Parse a param as `record --param` does, so that imported and recorded runs can match."""
    plain = normalized(text).replace(",", ".") if decimal_comma else normalized(text)
    typed = values.typed_param(plain)
    return text if isinstance(typed, str) else typed
