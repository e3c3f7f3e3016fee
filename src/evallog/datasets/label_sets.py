"""Makes the hashes by which a multi-label set, and each of its labels, is recognised later.

A label's set has the very hashes that the label would have in a two-class run on the same rows.
"""

from dataclasses import replace

import numpy as np

from evallog.basics import values
from evallog.basics.threads import each_at_once
from evallog.datasets import fingerprints
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet

_DIGEST_DIGITS = 16


def describe_labels(split: LabelPredictions, name: str | None, rows: str, outputs: str) -> DataSet:
    """Return the description of a multi-label set, which holds a two-class set for each label.

    `rows` and `outputs` are the hashes under which the set's predictions are stored.
    """

    def set_and_weight(label: str) -> tuple[DataSet, float]:
        part = split.part(label)
        weight = len(part) if part.mass is None else float(part.mass.sum())
        if not weight:
            return DataSet(_digest("not assessed"), name, rows=rows, outputs=outputs), 0
        return fingerprints.describe(part, name, rows, outputs), weight

    sets = each_at_once(set_and_weight, split.labels, worthwhile=split.worth_a_thread)
    by_label, positives, assessed = {}, 0.0, 0.0
    for label, (own, weight) in zip(split.labels, sets, strict=True):
        by_label[label] = replace(own, label=label)
        positives, assessed = positives + (own.prevalence or 0) * weight, assessed + weight
    # Without any label or score, this is what identifies the rows alone.
    bare = replace(split.shared, scores=None, has_label=None, labelled=False)
    shared = fingerprints.describe(bare, name, rows, outputs)
    sketches = {key: sketch for key, sketch in shared.sketches.items() if key != "order"}
    orders = {label: own.sketches.get("order") for label, own in by_label.items()}
    if any(orders.values()):
        sketches["order"] = _digest(orders)
    scores = {label: own.scores for label, own in by_label.items()}
    return replace(
        shared,
        fingerprint=_digest({label: own.fingerprint for label, own in by_label.items()}),
        prevalence=positives / assessed if split.shared.labelled else None,
        # The names are left out, so that renaming labels does not make scores new.
        scores=_digest(sorted(filter(None, scores.values()))) if any(scores.values()) else None,
        pairable=any(own.pairable for own in by_label.values()),
        sketches=sketches,
        by_label=by_label,
    )


def fingerprint_of_labels(split: LabelPredictions) -> str:
    """Return a hash that identifies a set by its ids and all its labels, whatever its name."""
    return _digest({label: fingerprints.of_labels(split.part(label)) for label in split.labels})


def _digest(facts: object) -> str:
    return values.digest(["labels", facts])[:_DIGEST_DIGITS]


def any_label(split: LabelPredictions) -> Predictions:
    """Return the rows as one two-class set: positive with any label, and scored by the highest."""
    columns = list(split.by_label.values())
    rows = replace(split.shared, has_label=None, repeats={})
    for own in columns:
        rows = replace(rows, labels=rows.labels | own.labels)
        if rows.scores is not None and own.scores is not None:
            rows = replace(rows, scores=np.maximum(rows.scores, own.scores))
        if rows.predicted is not None and own.predicted is not None:
            rows = replace(rows, predicted=rows.predicted | own.predicted)
    return rows


def with_order_of(data: DataSet, as_read: DataSet | None) -> DataSet:
    """Return a set with the hashes of its labels' order in a file taken from `as_read`, or none.

    Kept rows are sorted by their ids, so they cannot give those hashes.
    """
    sketches = {key: sketch for key, sketch in data.sketches.items() if key != "order"}
    if as_read and "order" in as_read.sketches:
        sketches["order"] = as_read.sketches["order"]
    parts_as_read = (as_read and as_read.by_label) or {}
    by_label = data.by_label and {
        label: with_order_of(own, parts_as_read.get(label)) for label, own in data.by_label.items()
    }
    return replace(data, sketches=sketches, by_label=by_label)
