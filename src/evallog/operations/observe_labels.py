"""Measures a multi-label run's thresholds on a batch, as one two-class batch for each label."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from evallog.basics import values
from evallog.basics.messages import option, warn
from evallog.basics.tails import fisher_lower
from evallog.basics.terms import Terms
from evallog.basics.wording import listed, quoted
from evallog.datasets.fingerprints import id_sketch
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Mask, Predictions
from evallog.entries.events import ObservedCounts, RunRecord
from evallog.errors import InputError
from evallog.inputs.multilabel.splits import read_label_splits
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.operations.observe_batch import count_rows, reviewed_for_alerting
from evallog.operations.remembering import changed_columns, options_as_run
from evallog.store.database import Database
from evallog.store.prediction_files import pack_labels

# Which rows of a batch can be used with one label's true values.
Coverage = Literal["all", "assessed", "alerts", "lopsided", "none"]

# A judgement: gaps that fall this unevenly on alerts and other rows are not taken as random.
_CHANCE_OF_UNEVEN_GAPS = 0.01
# A judgement: so many times as often as other rows, alerts were assessed because they are alerts.
_REVIEWED_FAR_MORE = 2
_WARNINGS: dict[Coverage, str] = {
    "assessed": "Precision and recall of {} are measured on the rows in which each was assessed, "
    "which assumes that the other rows are like them. The alerts count all rows.",
    "alerts": "For {}, the rows that were assessed are mostly alerts, so only precision is "
    "measured. Leaving out the other rows would hide the misses and overstate recall.",
    "lopsided": "For {}, only the alerts are counted: some alerts were not assessed, and alerts "
    "were assessed more or less often than other rows. Assess every alert to measure precision.",
}


def count(
    database: Database,
    run: RunRecord,
    terms: Terms,
    batch: Any,
    options: FileOptions,
    only_label: str | None,
) -> ObservedCounts:
    """Count each label's alerts in a batch, and its hits and misses as far as its labels go."""
    rows = _read(run, batch, options, [only_label] if only_label else list(run.parts))
    parts, labels_with = {}, defaultdict(list)
    for label, own in rows.by_label.items():
        part = run.parts[label]
        is_alert = own.decide(part.cut) == 1
        coverage = _coverage(own, is_alert)
        parts[label] = _counted(database, part, terms.of_label(label), own, is_alert, coverage)
        labels_with[coverage].append(quoted(label))
    for coverage, warning in _WARNINGS.items():
        if coverage in labels_with:
            warn(warning.format(listed(labels_with[coverage])))
    assessed = np.any([_assessed(own) for own in rows.by_label.values()], axis=0)
    seen = rows.shared.take(np.flatnonzero(assessed))
    return replace(
        parts[rows.labels[0]].with_labels(parts),
        batch=values.digest([file.digest for file in pack_labels(rows)])[:16],
        labelled_ids=id_sketch(seen) if len(seen) else None,
    )


def _read(run: RunRecord, batch: Any, options: FileOptions, labels: list[str]) -> LabelPredictions:
    """Read a batch with a run's labels, columns and direction, unless the options name others."""
    by_scores = run.basis == "scores"
    if options.lower_is_positive and by_scores and not run.lower_is_positive:
        raise InputError(
            f"Run {run.id} alerts on high scores, so leave out "
            f"{option('lower_is_positive', True)}: a batch is read as its run was."
        )
    purpose = Purpose(
        by_scores,
        classes=run.classes,
        labels=labels,
        lower_is_positive=run.lower_is_positive,
        partly_labelled=True,
    )
    # An observation is not measured by group, so the run's group columns are not read.
    as_run = options_as_run(options, run, without=("group",))
    read = read_label_splits({"batch": batch}, as_run, purpose)
    rows = LabelPredictions(read.splits["batch"])
    if rows.shared.predicted is None and not by_scores:
        raise InputError(
            f"Run {run.id} has no thresholds, so the batch needs each label's decisions, as 0 or "
            f"1. Name their columns with {option('label_score')}."
        )
    for warning in (*changed_columns(run, read.columns, options), *read.notes):
        warn(warning)
    return rows


def _assessed(rows: Predictions) -> Mask:
    return np.full(len(rows), rows.labelled) if rows.has_label is None else rows.has_label


def _coverage(rows: Predictions, is_alert: Mask) -> Coverage:
    """Return which rows can be used with one label's true values, without bending its figures.

    A reviewer who looks only at rows that alerted leaves gaps that hide the misses.
    """
    if rows.has_label is None:
        return "all" if rows.labelled else "none"
    on_alerts, on_others = (
        (int(side.sum()), len(side))
        for side in (rows.has_label[is_alert], rows.has_label[~is_alert])
    )
    chance = min(fisher_lower(*on_alerts, *on_others), fisher_lower(*on_others, *on_alerts))
    # Where a random half was assessed, chance alone often puts the alerts just over a half.
    share_of_alerts, share_of_others = (
        part / max(whole, 1) for part, whole in (on_alerts, on_others)
    )
    far_more_often = share_of_alerts >= _REVIEWED_FAR_MORE * share_of_others
    is_review = far_more_often and reviewed_for_alerting(rows.has_label, is_alert)
    if not is_review and chance > _CHANCE_OF_UNEVEN_GAPS:
        return "assessed"
    return "alerts" if rows.has_label[is_alert].all() else "lopsided"


def _counted(
    database: Database,
    run: RunRecord,
    terms: Terms,
    rows: Predictions,
    is_alert: Mask,
    coverage: Coverage,
) -> ObservedCounts:
    """Count one label's alerts, and its hits and misses on the rows that `coverage` allows."""
    assessed, rows = _assessed(rows), replace(rows, has_label=None)
    if coverage == "all":
        return count_rows(database, run, terms, rows, rows)
    if coverage == "alerts":
        return count_rows(database, run, terms, rows, rows.take(np.flatnonzero(is_alert)))
    if coverage != "assessed":
        return count_rows(database, run, terms, replace(rows, labelled=False), None)
    mass = np.ones(len(rows)) if rows.mass is None else rows.mass
    usable = rows.take(np.flatnonzero(assessed))
    return replace(
        count_rows(database, run, terms, usable, usable),
        all_events=values.plain(float(mass.sum())),
        all_alerts=values.plain(float(mass[is_alert].sum())),
    )
