"""Sums up what each label of a multi-label model did in service, as one observation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from evallog.basics.terms import Terms
from evallog.entries.events import ObservedCounts
from evallog.results import Observation
from evallog.results.shapes import Rate

_SUMMED: tuple[Rate, ...] = ("alerts", "alerts_per_day")
# As in a run's macro averages, these leave out the labels that have no positives.
_NEED_POSITIVES: tuple[Rate, ...] = ("fbeta", "precision", "recall")


def over_labels(
    by_label: Mapping[str, Observation], event: ObservedCounts, terms: Terms
) -> Observation:
    """Return the observation of a whole model, which warns of whatever any label warns of."""
    parts = list(by_label.values())
    expected, observed = {}, {}
    for name in parts[0].observed:
        # The forecast is averaged over the same labels, so that the two can be compared.
        counted = _labels_for(name, parts)
        observed[name] = _combined(name, [part.observed[name] for part in counted])
        forecast = counted or parts
        if name in _NEED_POSITIVES:
            forecast = [part for part in forecast if part.expected["recall"] is not None]
        expected[name] = _combined(name, [part.expected[name] for part in forecast])
    whole = vars(parts[0]) | event.counts
    fields: dict[str, Any] = (
        whole
        | {
            "beta": terms.beta,
            "expected": expected,
            "observed": observed,
            "change": None,
            "recall_lost": _any(part.recall_lost for part in parts),
            "precision_lost": _any(part.precision_lost for part in parts),
            "alert_rate_left": _any(part.alert_rate_left for part in parts),
            "floors_breached": [breach for part in parts for breach in part.floors_breached],
            "by_label": dict(by_label),
        }
        | dict.fromkeys(("audited", "audit_found", "missed_estimate", "missed_note"))
        | dict.fromkeys(("loses_money", "savings_interval"))
    )
    return Observation(**fields)


def _labels_for(name: Rate, parts: Sequence[Observation]) -> list[Observation]:
    """Return the labels over which a figure in service is averaged."""
    if name not in _NEED_POSITIVES:
        return [part for part in parts if part.observed[name] is not None]
    with_positives = [part for part in parts if part.observed["recall"] is not None]
    if name != "precision":
        return with_positives
    only_alerts_known = [
        part for part in parts if part.missed is None and part.observed[name] is not None
    ]
    return with_positives + only_alerts_known


def _combined(name: Rate, figures: list[float | None]) -> float | None:
    if name == "precision":
        # A label that never alerts must not raise the mean, so it counts as 0.
        figures = [figure or 0 for figure in figures]
    known = [figure for figure in figures if figure is not None]
    if not known:
        return None
    return sum(known) if name in _SUMMED else sum(known) / len(known)


def _any(findings: Iterable[bool | None]) -> bool | None:
    known = [finding for finding in findings if finding is not None]
    return any(known) if known else None
