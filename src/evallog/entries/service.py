"""The entry that says what a run's model did in service."""

from dataclasses import dataclass, field

from evallog.basics.values import digest
from evallog.entries.base import Event
from evallog.entries.measurements import DataSet, Measurement
from evallog.results.shapes import MissedEstimate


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
