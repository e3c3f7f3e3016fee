"""Single values as people type them into spreadsheets. `what` names the cell in a message."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from evallog import values
from evallog.errors import InputError
from evallog.wording import listed, quoted

_ABSENT = {"", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "none", "null", "nat", "<na>"}
_GROUPED = r"[1-9]\d{{0,2}}([{} '’_])\d{{3}}(\1\d{{3}})*"
_FILLER = {"set", "split", "data", "tuned", "chosen", "on", "from", "the"}
_SPLITS = {
    "test": "test testing 테스트",
    "validation": "validation val valid dev 검증",
    "training": "train training 학습",
}
_SOURCES = {
    "validation": f"{_SPLITS['validation']} cv crossvalidation",
    "fixed": "fixed default argmax 고정 기본값",
    "external": f"external {_SPLITS['training']} production vendor",
    "test": _SPLITS["test"],
    "unknown": "unknown",
}


def is_absent(text: str) -> bool:
    return text.casefold() in _ABSENT


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def _pointed(text: str, what: str, shown: str) -> str:
    """A number with a decimal point where it had a decimal comma."""
    pointed = text.replace(",", ".")
    if values.as_number(pointed) is None:
        raise InputError(
            f"{what}: {quoted(shown)} is not a number. Write one number, without units or a margin."
        )
    return pointed


def _reject_ambiguous(text: str, mark: str, what: str) -> None:
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", text):
        raise InputError(
            f"{what}: in {quoted(text)} the mark could be for decimals or for thousands. Write it "
            "without thousands separators, and with a point if it has decimals."
        )


def number(text: str, what: str) -> float:
    plain = _plain(text)
    if plain.endswith("%"):
        return float(_shifted(_pointed(plain[:-1].rstrip(), what, text)))
    _reject_ambiguous(plain, ",", what)
    return float(_pointed(plain, what, text))


def whole(text: str, what: str, *, decimal_comma: bool, signed: bool = False) -> int:
    """The source's decimal mark says which other mark may group thousands."""
    point, grouping = (",", ".") if decimal_comma else (".", ",")
    plain = _plain(text)
    digits, _, decimals = plain.partition(point)
    several_groups = re.fullmatch(_GROUPED.format(".,"), plain) and len(plain) > 7
    if several_groups or (
        re.fullmatch(_GROUPED.format(grouping), digits) and not decimals.strip("0")
    ):
        plain = re.sub(r"\D", "", plain if several_groups else digits)
    _reject_ambiguous(plain, point, what)
    limits = (-(2**63), 2**63 - 1) if signed else ()
    return values.whole(_pointed(plain, what, text), what, *limits)


def has_decimal_comma(text: str) -> bool:
    return bool(re.fullmatch(r"-?(0,\d+|\d+,(\d\d?|\d{4,})) ?%?", _plain(text)))


def _shifted(percentage: str) -> str:
    """As a share, with the same digits: they tell the audit how far it was rounded."""
    digits, _, exponent = percentage.lower().partition("e")
    return str(Decimal(f"{digits}e{int(exponent or 0) - 2}"))


def is_over_one(text: str) -> bool:
    return (values.as_number(_plain(text).replace(",", ".")) or 0) > 1


def has_percent_sign(text: str) -> bool:
    return _plain(text).endswith("%")


def rate(text: str, what: str, *, percent: bool) -> str:
    """A share from 0 to 1, as text that keeps its digits."""
    share = _pointed(_plain(text).removesuffix("%").rstrip(), what, text)
    percent = percent or has_percent_sign(text)
    if not 0 <= float(share) <= (100 if percent else 1):
        hint = ""
        if 1 < float(share) <= 100:
            hint = " If these are percentages, end their name in --map with %: recall=Recall%."
        raise InputError(f"{what}: {quoted(text)} is not a rate from 0 to 1 (0% to 100%).{hint}")
    return _shifted(share) if percent else share


def _word(text: str, what: str, meanings: dict[str, str]) -> str:
    words = re.findall(r"[^\W_]+", _plain(text).casefold())
    said = "".join(word for word in words if word not in _FILLER).removesuffix("set")
    for meaning, spellings in meanings.items():
        if said in spellings.split():
            return meaning
    raise InputError(f"{what}: {quoted(text)} is none of {listed(meanings)}.")


def split(text: str, what: str) -> str:
    return _word(text, what, _SPLITS)


def source(text: str, what: str) -> str:
    return _word(text, what, _SOURCES)


def param(text: str, *, decimal_comma: bool) -> Any:
    """Typed as `record --param` types it, so that the runs are of one candidate."""
    plain = _plain(text).replace(",", ".") if decimal_comma else _plain(text)
    typed = values.typed_param(plain)
    return text if isinstance(typed, str) else typed
