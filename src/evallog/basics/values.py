"""Checks the single values that users pass, and gives them the form in which they are stored.

Each check takes the value and `what`: the words that name the value in an error message.
"""

import hashlib
import json
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from typing import Any, TypeVar

from evallog.basics import limits
from evallog.basics.numerals import as_number as as_number
from evallog.basics.wording import listed, quoted, suggestion
from evallog.errors import InputError

Moment = str | date | datetime
PathLike = str | os.PathLike[str]
# Only for what is JSON through and through: params, tags, stored facts and charts.
Json = dict[str, Any]
T = TypeVar("T")
Word = TypeVar("Word", bound=str)

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][+-]?\d{1,2})?", re.ASCII)
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# A judgement: deeper than any real params, and it stops a value that contains itself.
_DEEPEST = 20
_WHOLE_FLOAT = re.compile(r"\.0[,}\]]")
_CANONICAL = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
)


def canonical(value: object) -> str:
    """Return a value as JSON text that is always the same: keys sorted, and no spaces."""
    return _CANONICAL.encode(value)


def digest(value: object) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def plain(value: Any) -> Any:
    """Turn whole floats into integers at any depth, so that 2.0 and 2 are stored alike."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= limits.COUNT else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def defined(value: Any) -> float | None:
    """Return a number as a float that JSON can hold, or None if it is NaN or infinite."""
    return None if value is None or not math.isfinite(value) else float(value) + 0.0  # No -0.0.


def text(value: object, what: str, limit: int = limits.TEXT) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be text, not {quoted(value)}.")
    if len(value) > limit:
        raise limits.exceeded(
            f"{what} has {len(value):,} characters; the limit is {limit:,}. Shorten it."
        )
    if _UNSTORABLE.search(value):
        raise InputError(
            f"{what} has a NUL or a byte that is not UTF-8, which cannot be stored: "
            f"{quoted(value)}. Type it again without that character."
        )
    return unicodedata.normalize("NFC", value)


def filled(value: object, what: str, limit: int = limits.TEXT) -> str:
    cleaned = "" if value is None else text(value, what, limit).strip()
    if not cleaned:
        raise InputError(f"{what} is needed and cannot be empty.")
    return cleaned


def name(value: object, what: str) -> str:
    return filled(value, what, limits.NAME)


def experiment(value: object) -> str:
    return name(value, "The experiment's name")


def optional(check: Callable[..., T], value: Any, *arguments: Any) -> T | None:
    return None if value is None else check(value, *arguments)


def choice(value: object, what: str, allowed: Sequence[Word]) -> Word:
    word = str(value).strip().lower()
    if word not in allowed:
        raise InputError(
            f"{what} cannot be {quoted(value)}; the choices are {listed(allowed, 30)}."
            + suggestion(word, allowed)
        )
    return allowed[allowed.index(word)]


def boolean(value: object, what: str) -> bool:
    """Read a switch from a boolean, or from text such as "false". None counts as false."""
    word = "false" if value is None else str(value).strip().lower()
    if word not in _BOOLEANS:
        raise InputError(f"{what} must be true or false (or yes, no, 1, 0), not {quoted(value)}.")
    return _BOOLEANS[word]


def number(
    value: object,
    what: str,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    ends: bool = True,
) -> float:
    """Return a finite number from `low` to `high`, or raise. `ends` allows the bounds too."""
    found = as_number(value)
    if found is not None and (low <= found <= high if ends else low < found < high):
        return found
    bounds = [
        f" {word} {bound:g}"
        for word, bound in [
            ("at least" if ends else "above", low),
            ("at most" if ends else "below", high),
        ]
        if math.isfinite(bound)
    ]
    raise InputError(f"{what} must be a finite number{' and'.join(bounds)}, not {quoted(value)}.")


def whole(value: object, what: str, low: int = 0, high: int = limits.COUNT) -> int:
    spelled = str(value).strip()
    found = int(spelled) if re.fullmatch(r"-?\d{1,30}", spelled) else as_number(value)
    if found is None or found != int(found) or not low <= found <= high:
        raise InputError(
            f"{what} must be a whole number from {low:,} to {high:,}, not {quoted(value)}."
        )
    return int(found)


def several(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return the values of a repeatable option, which Python callers may give as one value."""
    if value is None:
        return ()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (str(value),)
    return tuple(map(str, value))


def typed_param(spelled: str) -> Any:
    """Turn a param's text into the number, boolean or None that it spells. 007 stays text."""
    if _JSON_NUMBER.fullmatch(spelled):
        return json.loads(spelled)
    # A lower-case "none" is an option of its own in many libraries.
    return spelled if spelled == "none" else _CONSTANTS.get(spelled.lower(), spelled)


def settings(given: Mapping[str, Any] | None, what: str) -> dict[str, Any]:
    """Check a run's params or tags, and return them as JSON values."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f"{what}s must be a dict, not {quoted(given)}.")
    if len(given) > limits.PARAMS:
        raise limits.exceeded(
            f"{len(given):,} {what}s are over the limit of {limits.PARAMS}. Keep only those that "
            "tell runs apart."
        )
    kept = {}
    for key, value in given.items():
        clean = name(str(key), f"A {what}'s name")
        if clean in kept:
            raise InputError(f"The {what} {quoted(clean)} is given twice. Give it once.")
        label = f"The {what} {quoted(clean)}"
        kept[clean] = _json_value(value, label, 0)
        if isinstance(kept[clean], dict | list):
            text(canonical(kept[clean]), label)
    return kept


def _json_value(value: Any, what: str, depth: int) -> Any:
    if depth > _DEEPEST:
        raise InputError(f"{what} is nested more than {_DEEPEST} deep. Flatten it.")
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value + 0.0
    if isinstance(value, Mapping):
        return {text(str(k), what): _json_value(v, what, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item, what, depth + 1) for item in value]
    return text(str(value), what)


def timestamp(moment: datetime) -> str:
    """Format a time in UTC to the microsecond, in a form that sorts correctly as text."""
    utc = moment.astimezone(UTC) if moment.tzinfo else moment
    return utc.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def moment(value: Moment, what: str, *, end_of_day: bool = False) -> str:
    """Turn a date, a time or their ISO text into a timestamp. Without a zone it is UTC."""
    try:
        if isinstance(value, str):
            is_date = len(value.strip()) <= len("2026-03-01")
            parse = date.fromisoformat if is_date else datetime.fromisoformat
            value = parse(value.strip())
        if not isinstance(value, datetime):
            value = datetime.combine(value, time.max if end_of_day else time.min)
        return timestamp(value)
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"{what} must be a date or time such as 2026-03-01 or 2026-03-01T09:30+09:00, "
            f"not {quoted(value)}."
        ) from None


def setting_text(value: Any) -> str:
    """Return a param's or tag's value as queries see it: text unchanged, all else as JSON."""
    if type(value) is int:
        return str(value)
    return value if isinstance(value, str) else canonical(plain(value))


def change_text(old: Any, new: Any) -> str:
    """Return the change of one term of a plan, such as "2 → 1" or "none → 0.7"."""
    return " → ".join("none" if value is None else setting_text(value) for value in (old, new))


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of some numbers, or None if any of them is None."""
    found = list(values)
    return None if None in found else math.fsum(value or 0 for value in found) / len(found)


def one_spelling(settings: str) -> str:
    """Rewrite stored params with whole floats as integers, so that equal params are equal text."""
    return canonical(plain(json.loads(settings))) if _WHOLE_FLOAT.search(settings) else settings


def in_one_spelling(settings: Sequence[str]) -> Sequence[str]:
    """Return `one_spelling` of each text. Few logs need a change, so one search comes first."""
    return list(map(one_spelling, settings)) if _WHOLE_FLOAT.search("".join(settings)) else settings


def short_text(value: Any, digits: int = 3) -> str:
    """Format a param's value for a label, rounding a long float to `digits` significant digits.

    A float that is not much longer than its rounding was probably typed, and stays whole.
    """
    if isinstance(value, str):
        return value
    whole = setting_text(value)
    is_long = isinstance(value, float) and len(whole) > digits + len("0.e-00")
    return f"{value:.{digits}g}" if is_long else whole
