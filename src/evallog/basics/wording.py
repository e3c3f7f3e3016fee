"""How numbers and users' text are put into sentences."""

import json
import re
from collections.abc import Iterable, Sequence

UNDEFINED = "n/a"

# Control codes, and the marks that reorder a line, would let text pose as something else.
_HIDDEN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """The text with its control codes spelled out. Line feeds stay."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


def json_text(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    # JSON escapes only the low control codes, and a terminal obeys others too.
    controls = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def rate(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return f"{value:.2g}" if 0 < abs(value) < 0.0005 else f"{value:.3f}"


def percent(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return f"{100 * value:.3g}%" if value < 0.999 else f"{100 * value:.6g}%"


def amount(value: float | None) -> str:
    """A count, a weight or a cost: whole where it is whole or large."""
    if value is None:
        return UNDEFINED
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def span(interval: Sequence[float] | None) -> str:
    return UNDEFINED if interval is None else f"[{rate(interval[0])}, {rate(interval[1])}]"


def estimate(value: float | None, interval: Sequence[float] | None) -> str:
    return f"{rate(value)} {span(interval)}" if interval else rate(value)


def counted(number: float, noun: str, plural: str | None = None) -> str:
    return f"{amount(number)} {noun if number == 1 else plural or noun + 's'}"


def by_weight(weighted: bool) -> str:
    """What follows a count that is a sum of weights."""
    return " by weight" if weighted else ""


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Iterable[str], most: int = 8) -> str:
    names = list(items)
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known name; or nothing."""
    from difflib import get_close_matches

    by_folded = {each.casefold(): each for each in known}
    near = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {quoted(by_folded[near[0]])}?" if near else ""


def metric_name(metric: str, beta: float) -> str:
    special = {
        "fbeta": f"F{beta:g}",
        "f1": "F1",
        "gmean": "G-mean",
        "mcc": "MCC",
        "roc_auc": "ROC AUC",
    }
    return special.get(metric, metric.replace("_", " "))
