"""Counts and rates from elsewhere, as a measurement."""

from typing import Any

from evallog import limits, values
from evallog.errors import InputError
from evallog.records import Json, Measurement
from evallog.wording import amount

COUNTS = ("tp", "fp", "fn", "tn")
RATES = ("precision", "recall", "support", "prevalence")
_PLACES = {"tn": (0, 0), "fp": (0, 1), "fn": (1, 0), "tp": (1, 1)}


def _cells(by_name: Json) -> list[list[Any]]:
    cells = [(place, values.plain(by_name[name])) for name, place in _PLACES.items()]
    return [[*place, size, size] for place, size in cells if size != 0]


def from_counts(given: Json) -> Measurement:
    counts = {name: values.whole(given[name], f"--{name}") for name in COUNTS}
    for kind, names in (("positives", ("tp", "fn")), ("negatives", ("fp", "tn"))):
        if not counts[names[0]] + counts[names[1]]:
            raise InputError(
                f"These counts have only one class: there are no {kind}, since --{names[0]} and "
                f"--{names[1]} are both 0."
            )
    return Measurement(sum(counts.values()), _cells(counts))


def read_rates(given: Json) -> dict[str, float]:
    rates = {name: values.number(given[name], f"--{name}", 0, 1) for name in RATES[:2]}
    rates["support"] = values.whole(given["support"], "--support", 1)
    rates["prevalence"] = values.number(given["prevalence"], "--prevalence", 0, 1, ends=False)
    if (rates["precision"] == 0) != (rates["recall"] == 0):
        raise InputError("--precision and --recall are 0 together or not at all: both count hits.")
    return rates


def from_rates(given: Json) -> Measurement:
    """Cells that are not rounded to whole counts. With no hits, the false alarms are unknown."""
    precision, recall, support, prevalence = read_rates(given).values()
    rows, tp = support / prevalence, recall * support
    if rows > limits.COUNT:
        raise InputError(f"--support and --prevalence imply more than {limits.COUNT:,} rows.")
    fp = tp * (1 - precision) / precision if precision else None
    negatives = rows - support
    # Rounded rates may overshoot a little where every row was flagged.
    if fp is not None and fp > negatives * 1.02:
        raise InputError(
            f"These rates are impossible together: they imply {amount(fp)} false alarms, but only "
            f"{amount(negatives)} negatives. Check --precision and --prevalence."
        )
    tn = None if fp is None else max(negatives - fp, 0.0)
    return Measurement(rows, _cells({"tp": tp, "fp": fp, "fn": support - tp, "tn": tn}))
