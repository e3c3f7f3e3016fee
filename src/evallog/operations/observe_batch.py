"""The part of `observe` that needs Arrow: counting a batch of predictions."""

from typing import Any

from evallog import values
from evallog.errors import InputError
from evallog.events import ObservedCounts, RunRecord
from evallog.inputs.options import FileOptions
from evallog.inputs.outputs import Purpose
from evallog.inputs.splits import read_splits
from evallog.metrics.measure import measure
from evallog.metrics.tally import Tally
from evallog.store.prediction_files import pack


def count(run: RunRecord, batch: Any, options: FileOptions) -> ObservedCounts:
    """At the run's frozen threshold. With many classes, the rarest against the rest."""
    # A run from counts or rates never knew its classes' names.
    unnamed = run.basis in ("counts", "rates") and options.positive is not None
    purpose = Purpose(run.threshold is not None, classes=None if unnamed else run.classes)
    rows = read_splits({"batch": batch}, options, purpose)[0]["batch"]
    if rows.predicted is None and (run.threshold is None or not run.binary):
        raise InputError(
            f"Run {run.id} has no threshold, so the batch needs predicted classes "
            "(--prediction-col)."
        )
    measurement = measure(rows, run.threshold)
    cells = Tally.of(measurement, len(rows.classes)).against_rest(run.focus)
    return ObservedCounts(
        experiment=run.experiment,
        run_id=run.id,
        events=values.plain(float(cells.total)),
        alerts=values.plain(float(cells.alerts)),
        confirmed=values.plain(float(cells.tp)) if rows.labelled else None,
        missed=values.plain(float(cells.fn)) if rows.labelled else None,
        batch=values.digest([each.digest for each in pack(rows)])[:16],
        measurement=measurement if rows.labelled and not run.binary else None,
    )
