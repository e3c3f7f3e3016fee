"""The entry that says what a run's model did in service."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from evallog.basics.values import digest
from evallog.entries.base import Event
from evallog.entries.measurements import DataSet, Measurement
from evallog.results.shapes import MissedEstimate


@dataclass(frozen=True, kw_only=True)
class ObservedLabel:
    """The fields of `ObservedCounts` that each label of a multi-label model has for itself."""

    events: float | None
    alerts: float
    confirmed: float | None
    missed: float | None
    measurement: Measurement | None = field(default=None, compare=False)
    audited: int | None = None
    audit_found: int | None = None
    missed_estimate: MissedEstimate | None = field(default=None, compare=False)
    no_estimate: str | None = field(default=None, compare=False)
    all_events: float | None = None
    all_alerts: float | None = None


@dataclass(frozen=True, kw_only=True)
class ObservedCounts(Event):
    """One observation of a model in service: its events, alerts, confirmed alerts and misses."""

    run_id: str
    events: float | None
    alerts: float
    confirmed: float | None
    missed: float | None
    days: float | None = None
    note: str | None = None
    # The digest of the batch of predictions that the counts were taken from, if any.
    batch: str | None = None
    # The full confusion matrix of a labelled batch with many classes, weights or clusters.
    measurement: Measurement | None = field(default=None, compare=False)
    # How many random non-alerts were labelled, and how many of them were positive.
    audited: int | None = None
    audit_found: int | None = None
    # The remaining fields follow from the batch, and earlier versions did not store them. So they
    # are left out when a repeated observation is compared with those on record.
    missed_estimate: MissedEstimate | None = field(default=None, compare=False)
    no_estimate: str | None = field(default=None, compare=False)
    # A sketch of the ids that the batch had labels for.
    labelled_ids: str | None = field(default=None, compare=False)
    # What identifies a batch that had labels, so that it can count as a look at a test set.
    data: DataSet | None = field(default=None, compare=False)
    # For a multi-label model, the counts of each label that was observed. `events` then counts
    # rows, and the other counts are sums over those labels.
    by_label: dict[str, ObservedLabel] | None = None
    # Only one of the `parts` has these. Where its label was not assessed in some rows, the counts
    # above leave those rows out, and these are the events and alerts of the whole batch.
    all_events: float | None = None
    all_alerts: float | None = None

    @cached_property
    def parts(self) -> dict[str, "ObservedCounts"]:
        """Return each label's part as a two-class observation, or nothing if there is one label."""
        return {
            label: replace(self, by_label=None, **vars(own))
            for label, own in (self.by_label or {}).items()
        }

    def with_labels(self, parts: Mapping[str, "ObservedCounts"]) -> Self:
        """Return a copy that holds a two-class observation for each label, and their sums."""
        names = [own.name for own in fields(ObservedLabel)]
        by_label = {
            label: ObservedLabel(**{name: getattr(part, name) for name in names})
            for label, part in parts.items()
        }

        def total(counts: list[float | None]) -> float | None:
            return None if None in counts else sum(count or 0 for count in counts)

        only_of_labels: dict[str, Any] = dict.fromkeys(set(names) - set(self.counts))
        volumes = [part.volume for part in parts.values()]
        return replace(
            self,
            by_label=by_label,
            events=volumes[0][0],
            alerts=sum(alerts for _, alerts in volumes),
            confirmed=total([part.confirmed for part in parts.values()]),
            missed=total([part.missed for part in parts.values()]),
            **only_of_labels,
        )

    @property
    def volume(self) -> tuple[float | None, float]:
        """Return all events and alerts of the period, whether or not they were assessed."""
        if self.all_alerts is None:
            return self.events, self.alerts
        return self.all_events, self.all_alerts

    @property
    def id(self) -> str:
        """Return the id of a logged observation of a model in service. Export and import keep the
        id.
        """
        return digest(["observation", self.run_id, self.entry])[:12]

    @property
    def counts(self) -> dict[str, float | None]:
        """Return a model's counts in service by name: events, alerts, confirmed alerts, misses and
        days.
        """
        names = ("events", "alerts", "confirmed", "missed", "days")
        return {name: getattr(self, name) for name in names}
