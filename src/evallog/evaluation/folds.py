"""Judges each fold of a cross-validation at a threshold that was chosen on the other folds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.datasets.predictions import Predictions
from evallog.entries.events import Fold
from evallog.errors import InputError
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.curves import Curve
from evallog.metrics.incidents import count_incidents
from evallog.metrics.measure import decided, measure, rows_by_value
from evallog.metrics.sampling import sampled_by_score


def cross_fit(rows: Predictions, terms: Terms, *, notice_sampling: bool = True) -> list[Fold]:
    """Choose each fold's threshold on the other folds of its repeat, and measure the fold at it."""
    # The whole set decides, so that the run need record the answer only once.
    notice_sampling = notice_sampling and sampled_by_score(rows)

    def on_other_folds(repeat: Predictions, fold: str) -> float:
        assert repeat.folds
        others = repeat.take(np.flatnonzero(repeat.folds.codes != repeat.folds.values.index(fold)))
        sizes = np.bincount(others.labels, others.mass, 2)
        if not sizes.all():
            raise InputError(
                f"Fold {quoted(fold)} holds all the {'negatives' if sizes[1] else 'positives'}, so "
                "the other folds have too few to choose its threshold from. Use stratified folds."
            )
        return choose_threshold(
            others, Curve.of(others), terms, notice_sampling=notice_sampling
        ).threshold

    return measure_folds(rows, on_other_folds, terms)


def measure_folds(
    rows: Predictions, threshold_of: Callable[[Predictions, str], float | None], terms: Terms
) -> list[Fold]:
    """Measure every fold of every repeat, at the threshold that `threshold_of` gives for it."""
    folds = []
    for name, outputs in rows.repeats.items():
        assert outputs.folds
        repeat = replace(rows.with_outputs(outputs), groups={}, ids=None, recurring={})
        for fold, held_out in rows_by_value(outputs.folds):
            threshold = threshold_of(repeat, fold)
            part = repeat.take(held_out)
            measurement = measure(part, threshold, terms=terms)
            if terms.by_incident:
                counts = count_incidents(decided(part, threshold, None), is_unit=True)
                measurement = measurement._replace(incidents=counts)
            folds.append(Fold(name, fold, threshold, measurement))
    return folds


def measure_folds_again(rows: Predictions, folds: Sequence[Fold], terms: Terms) -> list[Fold]:
    """Measure every fold of every repeat at the threshold that the fold had before."""
    again = []
    for name, outputs in rows.repeats.items():
        frozen = {fold.name: fold.threshold for fold in folds if fold.repeat == name}
        again += measure_folds(
            replace(rows, repeats={name: outputs}), partial(_frozen, frozen), terms
        )
    return again


def _frozen(thresholds: dict[str, float | None], _: Predictions, fold: str) -> float | None:
    return thresholds[fold]


def clusters_in_several_folds(rows: Predictions) -> int:
    """Return how many clusters have rows in more than one fold of the same repeat."""
    codes = rows.cluster_codes
    if codes is None:
        return 0
    spanning = np.zeros(codes.max() + 1, bool)
    for outputs in rows.repeats.values():
        assert outputs.folds
        one_fold = np.empty(len(spanning), np.int16)
        one_fold[codes] = outputs.folds.codes
        spanning[codes[one_fold[codes] != outputs.folds.codes]] = True
    return int(spanning.sum())
