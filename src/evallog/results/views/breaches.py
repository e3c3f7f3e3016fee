"""Describes a floor that a model missed in service, for the views and for the audit."""

from evallog.basics.wording import amount, quoted, rate
from evallog.results.shapes import Breach

_QUANTITIES = {
    "min_recall": "recall",
    "min_precision": "precision",
    "min_specificity": "specificity",
    "max_alerts_per_day": "alerts a day",
}


def is_best_case(breach: Breach) -> bool:
    """Return whether a figure seen in service is only an upper bound, since some counts are
    unknown.
    """
    low, _ = breach["interval"]
    return low == 0 < breach["observed"]


def breach_text(breach: Breach, many_classes: bool) -> str:
    """Describe a missed floor, as in: recall was 0.508 [0.496, 0.520] against the plan's 0.6."""
    floor = breach["floor"]
    formatted, verb = (amount, "were") if floor.startswith("max") else (rate, "was")
    name = _QUANTITIES[floor]
    if breach["label"] is not None:
        name = f"the {name} of {quoted(breach['label'])}"
    elif many_classes and floor.startswith("min"):
        name = f"the lowest {name}" if floor == "min_recall" else f"macro {name}"
    value, (low, high) = formatted(breach["observed"]), map(formatted, breach["interval"])
    seen = f"at best {value}" if is_best_case(breach) else f"{value} [{low}, {high}]"
    return f"{name} {verb} {seen} against the plan's {breach['bound']:,g}"
