"""Holds results that a comparison computes for a run's model on a larger or smaller set of rows.

`compare --across` adds up a model's counts over several sets, and `compare --shared-rows` measures
a run again on a part of its set. Such results are never stored in the log as runs.
"""

from dataclasses import dataclass
from typing import Self, TypeAlias

from evallog.basics.terms import Terms
from evallog.entries.events import DataSet, Fold, Measurement, RunRecord, Totals
from evallog.metrics.tally import summarize
from evallog.results.shapes import Clusters, Metrics


@dataclass(frozen=True, kw_only=True)
class Derived:
    """What one seed of a candidate scored on several pooled sets, or on a part of one set."""

    # The id of the latest run that the figures come from.
    id: str
    seed: int | None
    classes: list[str]
    measurement: Measurement
    totals: Totals
    metrics: Metrics
    floors_met: bool
    weighted: bool
    # The rows and the thresholds, by which a ranking can pair the figures row by row.
    data: DataSet
    cut: float | None = None
    folds: list[Fold] | None = None
    clusters: Clusters | None = None

    @classmethod
    def of(cls, run: RunRecord, measurement: Measurement, classes: list[str], terms: Terms) -> Self:
        """Work out the totals and metrics of a run's model from a confusion matrix on
        other rows.
        """
        totals, metrics, floors_met = summarize(measurement, classes, terms)
        return cls(
            id=run.id,
            seed=run.seed,
            classes=classes,
            measurement=measurement,
            totals=totals,
            metrics=metrics,
            floors_met=floors_met,
            weighted=run.weighted,
            data=DataSet(run.data.fingerprint, summary=True),
        )

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2 and not self.measurement.by_label

    @property
    def cross_validated(self) -> bool:
        return self.measurement.out_of_fold

    @property
    def focus(self) -> int:
        """Return the position of the positive class or, with many classes, of the rarest."""
        rarest = self.totals.minority_class
        return 1 if rarest is None else self.classes.index(rarest)


# The figures by which one seed of a candidate is ranked.
Measured: TypeAlias = RunRecord | Derived
