"""Formats numbers and users' text for messages, tables and pages."""

import json
import re
from collections.abc import Iterable, Sequence

from evallog.basics.terms import Terms

UNDEFINED = "n/a"
# A rate below this would print as 0.000, and a share from this one up as 100%.
_ROUNDS_TO_ZERO, _ROUNDS_TO_ALL = 0.0005, 0.999
# Judgements of what reads well: amounts from 100 up need no decimals, and a quote fits a line.
_LARGE_AMOUNT = 100
_LONGEST_QUOTE = 60

# Control codes, and the marks that reorder a line, would let text pose as something else.
_HIDDEN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Return text with its control codes spelled out, except for line feeds."""
    # Most text is printable, which is far quicker to find out than where its codes are.
    return text if text.isprintable() else _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


def json_text(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    # JSON escapes only the low control codes, and a terminal obeys others too.
    controls = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def _settled(value: float) -> float:
    """Drop a float's last digits, so that one figure prints alike however it was worked out.

    Otherwise rounding error decides which way a figure such as 5.075% is rounded.
    """
    return float(f"{value:.12g}")


def rate(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    value = _settled(value)
    return f"{value:.2g}" if 0 < abs(value) < _ROUNDS_TO_ZERO else f"{value:.3f}"


def percent(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    share = _settled(100 * value)
    return f"{share:.3g}%" if value < _ROUNDS_TO_ALL else f"{share:.6g}%"


def amount(value: float | None) -> str:
    """Format a count, a weight or a cost, with decimals only if it is small and not whole."""
    if value is None:
        return UNDEFINED
    if abs(value) >= _LARGE_AMOUNT or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.3g}"


def exact(value: float) -> str:
    """Format a number with the fewest digits that still read back as the very same float."""
    return repr(float(value)).removesuffix(".0")


def span(interval: Sequence[float] | None) -> str:
    return UNDEFINED if interval is None else f"[{rate(interval[0])}, {rate(interval[1])}]"


def estimate(value: float | None, interval: Sequence[float] | None) -> str:
    return f"{rate(value)} {span(interval)}" if interval else rate(value)


def counted(number: float, noun: str, plural: str | None = None) -> str:
    return f"{amount(number)} {noun if number == 1 else plural or noun + 's'}"


def by_weight(weighted: bool) -> str:
    """Return the words " by weight" for a count that is a sum of weights, or else nothing."""
    return " by weight" if weighted else ""


def quoted(value: object) -> str:
    text = str(value)
    if len(text) > _LONGEST_QUOTE:
        text = text[: _LONGEST_QUOTE - len("...")] + "..."
    return repr(text)


def listed(items: Iterable[str], most: int = 8) -> str:
    names = list(items)
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest known name, or nothing if none is close."""
    from difflib import get_close_matches

    by_folded = {word.casefold(): word for word in known}
    near = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {quoted(by_folded[near[0]])}?" if near else ""


def cost_text(cost: float | None, column: str | None) -> str | None:
    """Describe what one mistake costs under a plan, or return None if the plan does not say."""
    if column is None:
        return None if cost is None else f"{cost:,.10g}"
    factor = "" if cost in (None, 1) else f"{cost:,.10g} times "
    return f"{factor}the row's {quoted(column)}"


def metric_name(metric: str, beta: float | None, *, macro: bool = False) -> str:
    """Return a metric's name for readers. With `macro`, it is named as a mean over labels.

    `beta` is None where the labels may differ in β, so that no one β names their mean.
    """
    special = {
        "fbeta": "F-beta" if beta is None else f"F{beta:g}",
        "f1": "F1",
        "gmean": "G-mean",
        "mcc": "MCC",
        "npv": "NPV",
        "roc_auc": "ROC AUC",
    }
    name = special.get(metric, metric.replace("_", " "))
    return f"macro {name}" if macro else name


def plan_metric_name(terms: Terms) -> str:
    """Return the name of the metric by which a plan ranks, such as "F2" or "macro F2"."""
    return metric_name(terms.metric, common_beta(terms), macro=terms.multi_label)


def common_beta(terms: Terms) -> float | None:
    """Return a plan's β, or None if a label has a β of its own."""
    return None if terms.own_betas else terms.beta
