"""The part of `observe` that needs Arrow: counting a batch of predictions."""

from typing import Any

from evallog.basics import values
from evallog.comparison.missed import adjusted_count
from evallog.datasets.fingerprints import id_sketch
from evallog.datasets.predictions import Predictions
from evallog.entries.events import ObservedCounts, RunRecord, own_scale
from evallog.entries.terms import Terms
from evallog.errors import InputError
from evallog.inputs.columns.outputs import Purpose, takes_difference
from evallog.inputs.options import FileOptions
from evallog.inputs.splits import read_splits
from evallog.metrics.measure import decided, measure_decided
from evallog.metrics.tally import Tally
from evallog.results.shapes import MissedEstimate
from evallog.store.database import Database
from evallog.store.prediction_files import Loader, pack


def count(
    database: Database, run: RunRecord, terms: Terms, batch: Any, options: FileOptions
) -> ObservedCounts:
    """At the run's frozen threshold. With many classes, the rarest against the rest."""
    # A run from counts or rates never knew its classes' names.
    unnamed = run.basis in ("counts", "rates") and options.positive is not None
    if options.lower_is_positive and run.basis == "scores" and not run.lower_is_positive:
        raise InputError(
            f"Run {run.id} alerts on high scores, so leave out --lower-is-positive: a batch is "
            "read as its run was."
        )
    purpose = Purpose(
        run.threshold is not None,
        classes=None if unnamed else run.classes,
        lower_is_positive=run.lower_is_positive,
        threshold=run.threshold,
        by_difference=takes_difference(run.columns),
    )
    rows = read_splits({"batch": batch}, options, purpose)[0]["batch"]
    if rows.predicted is None and (run.threshold is None or not run.binary):
        raise InputError(
            f"Run {run.id} has no threshold, so the batch needs predicted classes "
            "(--prediction-col)."
        )
    # A run from counts has no direction of its own.
    cut = own_scale(run.threshold, rows.lower_is_positive)
    measurement = measure_decided(decided(rows, cut, None), terms)
    cells = Tally.of(measurement, len(rows.classes)).against_rest(run.focus)
    plain = run.binary and rows.weights is None and rows.clusters is None
    estimate = None if rows.labelled else _misses(database, run, rows)
    return ObservedCounts(
        experiment=run.experiment,
        run_id=run.id,
        events=values.plain(float(cells.total)),
        alerts=values.plain(float(cells.alerts)),
        confirmed=values.plain(float(cells.tp)) if rows.labelled else None,
        missed=values.plain(float(cells.fn)) if rows.labelled else None,
        batch=values.digest([each.digest for each in pack(rows)])[:16],
        measurement=measurement if rows.labelled and not plain else None,
        missed_estimate=None if isinstance(estimate, str) else estimate,
        no_estimate=estimate if isinstance(estimate, str) else None,
        labelled_ids=id_sketch(rows) if rows.labelled else None,
    )


def _misses(database: Database, run: RunRecord, batch: Predictions) -> MissedEstimate | str:
    """Or why there is no estimate."""
    if not run.binary:
        return "without labels that takes a run with two classes"
    if run.basis != "scores" or run.cut is None or batch.predicted is not None:
        return "that takes scores and a threshold, both in the run and in the batch"
    if run.split == "validation" and run.choice and not run.cross_validated:
        return "the run has no test set, and its recall is from the rows that chose its threshold"
    with database.read() as reader:
        tested = Loader(reader)(run.data)
    if tested is None:
        return "the run's predictions are not kept, so the batch cannot be checked against them"
    return adjusted_count(tested, batch, run.cut)
