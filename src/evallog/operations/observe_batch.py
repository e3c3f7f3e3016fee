"""The part of `observe` that needs Arrow: measuring a run's decision on a batch of predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from evallog.basics import values
from evallog.basics.messages import option, warn
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.missed import adjusted_count
from evallog.datasets.fingerprints import describe, id_sketch
from evallog.datasets.predictions import Mask, Predictions
from evallog.entries.events import DataSet, ObservedCounts, RunRecord, own_scale
from evallog.errors import InputError
from evallog.evaluation.series_checks import check_series
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose, takes_difference
from evallog.inputs.splits import read_splits
from evallog.metrics.cells import Cells
from evallog.metrics.incident_cells import IncidentCells
from evallog.metrics.measure import decided, measure_decided
from evallog.metrics.tally import Tally
from evallog.operations.remembering import changed_columns, options_as_run
from evallog.results.shapes import MissedEstimate
from evallog.store.database import Database
from evallog.store.prediction_files import Loader, pack


def count(
    database: Database, run: RunRecord, terms: Terms, batch: Any, options: FileOptions
) -> ObservedCounts:
    """Count a batch's alerts at a run's threshold, and its hits and misses as far as labels go.

    With many classes, the run's rarest class is taken against the rest.
    """
    rows = _read(run, terms, batch, options)
    # A run from counts has no direction of its own, so the direction of the rows is used.
    cut = own_scale(run.threshold, rows.lower_is_positive)
    check_series(rows, terms)
    if terms.by_incident and rows.has_label is not None and rows.has_label.any():
        raise InputError(
            "The run's plan goes by incidents, and with some labels empty it is unknown where an "
            "incident begins and ends. Complete the labels, or observe the batch without its label "
            "column."
        )
    labelled_rows = rows if rows.labelled else None
    if rows.has_label is not None:
        rows, labelled_rows = _use_partial_labels(rows, rows.decide(cut) == run.focus, options)
    return replace(
        count_rows(database, run, terms, rows, labelled_rows),
        batch=values.digest([file.digest for file in pack(rows)])[:16],
        labelled_ids=id_sketch(labelled_rows) if labelled_rows else None,
        data=_identify(rows) if labelled_rows else None,
    )


def count_rows(
    database: Database,
    run: RunRecord,
    terms: Terms,
    rows: Predictions,
    labelled_rows: Predictions | None,
) -> ObservedCounts:
    """Count the alerts among a batch's rows, and the hits and misses among `labelled_rows`.

    Those are either all the rows, or only the alerts, or None.
    """
    cut, complete = own_scale(run.threshold, rows.lower_is_positive), labelled_rows is rows
    measurement = measure_decided(decided(rows, cut, None), terms)
    if complete and terms.amount_columns and measurement.costs is None:
        warn(
            f"The plan prices each row by {listed(map(quoted, terms.amount_columns))}. The batch "
            "lacks that, so its savings and cost are not worked out."
        )
    cells = Tally.of(measurement, len(rows.classes)).against_rest(run.focus)
    counts_suffice = run.binary and rows.weights is None and rows.clusters is None
    counts_suffice &= measurement.incidents is None
    estimate = None if complete else _estimate_misses(database, run, rows)
    return ObservedCounts(
        experiment=run.experiment,
        run_id=run.id,
        events=values.plain(float(cells.total)),
        alerts=values.plain(float(cells.alerts)),
        confirmed=values.plain(float(cells.tp)) if labelled_rows else None,
        missed=values.plain(float(cells.fn)) if complete else None,
        days=_days_watched(cells, terms),
        measurement=measurement if complete and (measurement.costs or not counts_suffice) else None,
        missed_estimate=None if isinstance(estimate, str) else estimate,
        no_estimate=estimate if isinstance(estimate, str) else None,
    )


def _days_watched(cells: Cells, terms: Terms) -> float | None:
    """Return the days that a batch of timed rows covers, summed over all its time series.

    Return None if the batch is not scored by incidents, or if the plan states its own number of
    events per day.
    """
    if not isinstance(cells, IncidentCells) or terms.events_per_day is not None:
        return None
    return float(cells.sums.days) or None


def _read(run: RunRecord, terms: Terms, batch: Any, options: FileOptions) -> Predictions:
    """Read a batch with a run's columns, classes and direction, unless the options name others."""
    if options.lower_is_positive and run.basis == "scores" and not run.lower_is_positive:
        raise InputError(
            f"Run {run.id} alerts on high scores, so leave out "
            f"{option('lower_is_positive', True)}: a batch is read as its run was."
        )
    # A run from counts or rates never knew the names of its classes.
    classes_unknown = run.basis in ("counts", "rates") and options.positive is not None
    purpose = Purpose(
        run.threshold is not None,
        classes=None if classes_unknown else run.classes,
        lower_is_positive=run.lower_is_positive,
        threshold=run.threshold,
        by_difference=takes_difference(run.columns),
        partly_labelled=True,
    )
    # An observation is not measured by group, so the run's group columns are not read.
    as_run = options_as_run(options, run, without=("group",))
    # A batch may lack the amounts, so they are looked for like the run's other columns.
    as_run = replace(as_run, remembered={**as_run.remembered, "amount": terms.amount_columns})
    by_role, notes = read_splits({"batch": batch}, as_run, purpose)
    rows = by_role["batch"]
    if rows.predicted is None and (run.threshold is None or not run.binary):
        raise InputError(
            f"Run {run.id} has no threshold, so the batch needs predicted classes "
            f"({option('prediction_col')})."
        )
    for warning in changed_columns(run, rows.columns, options):
        warn(warning)
    for warning in notes:
        warn(warning)
    return rows


def reviewed_for_alerting(has_label: Mask, is_alert: Mask) -> bool:
    """Return whether a batch has labels on most alerts and on few other rows, or on alerts only."""
    on_alerts, on_others = has_label[is_alert], has_label[~is_alert]
    return not on_others.any() or bool(
        2 * on_alerts.sum() > len(on_alerts) and 2 * on_others.sum() < len(on_others)
    )


def _use_partial_labels(
    rows: Predictions, is_alert: Mask, options: FileOptions
) -> tuple[Predictions, Predictions | None]:
    """Return the rows to count and the rows whose labels to use, for a partly labelled batch.

    Usually only the alerts were reviewed. All rows are then counted, and the alerts' labels give
    precision. Dropping the unlabelled rows instead would drop the missed positives, and give a
    recall of 1.
    """
    has_label = rows.has_label
    assert has_label is not None
    rows = replace(rows, has_label=None)
    if not has_label.any():
        return replace(rows, labelled=False), None
    alerts, non_alerts = int(is_alert.sum()), int((~is_alert).sum())
    labelled_alerts = int(has_label[is_alert].sum())
    labelled_others = int(has_label[~is_alert].sum())
    chosen_by_alert = reviewed_for_alerting(has_label, is_alert)
    if chosen_by_alert and labelled_alerts == alerts:
        if labelled_others:
            warn(
                f"The labels of {counted(labelled_others, 'non-alert')} are not used, because most "
                "non-alerts have none. If those rows were drawn at random, give their counts as "
                f"{option('audited')} and {option('audit_found')} to estimate the misses."
            )
        return rows, rows.take(np.flatnonzero(is_alert))
    found = (
        f"In this batch {labelled_alerts:,} of {counted(alerts, 'alert')} and {labelled_others:,} "
        f"of {counted(non_alerts, 'non-alert')} have a label."
    )
    if chosen_by_alert:
        raise InputError(
            f"{found} Leaving out the unlabelled rows would hide the misses and overstate recall. "
            "Label the remaining alerts, or observe the batch without its label column."
        )
    if not options.drop_missing or labelled_alerts == 0 < alerts:
        way_on = "Complete the labels, or observe the batch without its label column."
        if labelled_alerts or not alerts:
            way_on += (
                f" If the labels are missing at random, {option('drop_missing', True)} leaves "
                "those rows out."
            )
        raise InputError(f"{found} {way_on}")
    rows = rows.take(np.flatnonzero(has_label))
    return rows, rows


def _identify(rows: Predictions) -> DataSet:
    """Return the hashes by which a labelled batch is recognised later, without storing its rows.

    Rows without a label count as negatives here. The confirmed alerts are then the rare class. That
    class shows whether a test set with the same ids has the same rows, or covers the same machines
    in another period.
    """
    return replace(describe(rows, None, "", ""), rows=None, outputs=None)


def _estimate_misses(
    database: Database, run: RunRecord, batch: Predictions
) -> MissedEstimate | str:
    """Estimate the positives that an unlabelled batch missed, or return why that is impossible."""
    if not run.binary:
        return "without labels that takes a run with two classes"
    if run.measurement.by_incident:
        return "missed incidents cannot be told from the scores alone"
    if run.label and not run.totals.support:
        return "the run's test set has no positives of this label"
    if run.basis != "scores" or run.cut is None or batch.predicted is not None:
        return "that takes scores and a threshold, both in the run and in the batch"
    if run.split == "validation" and run.choice and not run.cross_validated:
        return "the run has no test set, and its recall is from the rows that chose its threshold"
    with database.read() as reader:
        tested = Loader(reader)(run.data)
    if tested is None:
        return "the run's predictions are not kept, so the batch cannot be checked against them"
    return adjusted_count(tested, batch, run.cut)
