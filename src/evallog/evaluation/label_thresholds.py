"""Chooses each label's threshold: its own, or the one that is best for all labels pooled."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from evallog.basics.terms import Terms
from evallog.basics.values import defined, plain
from evallog.basics.wording import quoted
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions, class_totals
from evallog.entries.events import Fold
from evallog.errors import InputError
from evallog.evaluation.folds import measure_folds
from evallog.evaluation.optimum import ENOUGH_TO_CHOOSE
from evallog.evaluation.threshold_rules import OperatingPoint, Splits
from evallog.evaluation.thresholds import BestThreshold, choose_threshold
from evallog.metrics.curves import Curve
from evallog.results.shapes import ThresholdChoice


def can_choose(rows: Predictions) -> bool:
    """Return whether a label's validation rows are enough to choose its own threshold on.

    With fewer positives, a threshold of its own would follow the luck of a few rows.
    """
    weighing = rows.counts
    if rows.weights is not None:
        weighing = np.where(rows.weights > 0, 1.0 if rows.counts is None else rows.counts, 0.0)
    negatives, positives = class_totals(rows.labels, weighing, 2)
    return bool(negatives and positives >= ENOUGH_TO_CHOOSE)


class PooledThresholds:
    """The thresholds that are best for all labels' validation rows together, each found once."""

    def __init__(self, validation: LabelPredictions) -> None:
        self._validation = validation
        self._found: dict[tuple[Terms, tuple[str, str] | None], BestThreshold] = {}

    @cached_property
    def _rows(self) -> Predictions:
        return self._validation.pooled()

    def best(self, terms: Terms, held_out: tuple[str, str] | None = None) -> BestThreshold:
        """Return the pooled threshold by some terms. `held_out` is a repeat and a fold to omit."""
        if (terms, held_out) not in self._found:
            rows, where = self._rows, "The validation rows"
            if held_out:
                repeat, fold = held_out
                rows = _without_fold(rows.with_outputs(rows.repeats[repeat]), fold)
                where = f"The folds other than {quoted(fold)}"
            if not class_totals(rows.labels, rows.mass, 2).all():
                raise InputError(
                    f"{where} have only positives or only negatives over all the labels, so no "
                    "threshold can be chosen on them. Check the label columns, or use more rows."
                )
            self._found[terms, held_out] = choose_threshold(rows, Curve.of(rows), terms)
        return self._found[terms, held_out]


def _without_fold(repeat: Predictions, fold: str) -> Predictions:
    assert repeat.folds
    return repeat.take(np.flatnonzero(repeat.folds.codes != repeat.folds.values.index(fold)))


class LabelThreshold(NamedTuple):
    """The rule by which evallog chooses one label's threshold on multi-label validation rows."""

    pooled: PooledThresholds

    def apply(self, splits: Splits, terms: Terms) -> OperatingPoint:
        rows = splits.validation
        assert rows is not None
        if can_choose(rows):
            threshold, choice, notes = choose_threshold(rows, Curve.of(rows), terms)
        else:
            shared = self.pooled.best(terms)
            threshold, choice, notes = shared.threshold, _facts_at(shared, rows, terms), []
        folds = self.cross_fit(rows, terms) if rows.repeats else None
        return OperatingPoint(threshold, "validation", "verified", choice, notes=notes, folds=folds)

    def cross_fit(self, rows: Predictions, terms: Terms) -> list[Fold]:
        """Measure each fold at the threshold that the same rule gives on the other folds."""

        def on_other_folds(name: str, repeat: Predictions, fold: str) -> float:
            others = _without_fold(repeat, fold)
            if can_choose(others):
                return choose_threshold(others, Curve.of(others), terms).threshold
            return self.pooled.best(terms, (name, fold)).threshold

        folds = []
        for name, outputs in rows.repeats.items():
            one_repeat = replace(rows, repeats={name: outputs})
            folds += measure_folds(one_repeat, partial(on_other_folds, name), terms)
        return folds


def _facts_at(shared: BestThreshold, rows: Predictions, terms: Terms) -> ThresholdChoice:
    """Return what the pooled threshold gives on one label's validation rows."""
    cells = Curve.of(rows).at(shared.threshold)
    return {
        "rows": rows.rows,
        "support": plain(float(cells.support)),
        "smaller_class": shared.facts["smaller_class"],
        "value": defined(cells.metric(terms.metric, terms)),
        "precision": defined(cells.precision),
        "recall": defined(cells.recall),
        "floors_feasible": shared.facts["floors_feasible"],
        "hard_scores": shared.facts["hard_scores"],
        "recall_required": None,
        "feasible_range": None,
    }
