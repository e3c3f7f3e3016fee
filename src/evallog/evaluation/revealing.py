"""Checks a submission's rows while they have no labels, and later joins the labels to them."""

from dataclasses import replace

import numpy as np

from evallog.basics.terms import ABSTAINED
from evallog.basics.wording import counted
from evallog.datasets.joins import shared_places
from evallog.datasets.label_sets import any_label
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Codes, Predictions, Rows
from evallog.datasets.series import Places, time_ranks
from evallog.entries.events import Decision
from evallog.evaluation import refusals
from evallog.evaluation.label_leaks import scores_prove_overlap
from evallog.evaluation.label_refusals import check_each_label
from evallog.evaluation.overlap import OverlapCheck, is_refused


def check_overlap(validation: Predictions, test: Predictions, cut: float | None) -> None:
    """Refuse unlabelled test rows if ids and scores alone prove that they are validation rows.

    `reveal` checks again once the labels are known.
    """
    if validation.row_scores is None or test.row_scores is None:
        return
    check = OverlapCheck(_with_decisions(validation, cut), _with_decisions(test, cut))
    if not (found := check.run()) or not is_refused(found):
        return
    # Healthy machines may keep their scores from one period to the next, but not those that fail.
    rare = validation.labels != np.bincount(validation.labels).argmax()
    recurring = np.isin(validation.row_scores, test.row_scores)
    shared = found.evidence == "scores" and recurring[rare].mean() > recurring.mean() / 2
    if found.evidence == "ids" or ((shared or found.evidence == "copy") and check.scores_tell):
        raise refusals.splits_overlap(
            f"By ids and scores, validation and test share about {counted(found.rows, 'row')}."
        )


def check_label_overlap(
    validation: LabelPredictions, test: LabelPredictions, decision: Decision
) -> None:
    """Refuse unlabelled multi-label rows that are validation rows, by all labels or by one."""

    def with_any_alert(rows: LabelPredictions) -> Predictions:
        alerts = [rows.by_label[label].decide(own.cut) for label, own in decision.parts.items()]
        return replace(any_label(rows), predicted=np.max(alerts, axis=0))

    def check_label(label: str) -> None:
        splits = validation.part(label), test.part(label)
        if scores_prove_overlap(*splits):
            check_overlap(*splits, decision.parts[label].cut)

    check_each_label(test.labels, check_label)
    check_overlap(with_any_alert(validation), with_any_alert(test), None)


def _with_decisions(rows: Predictions, cut: float | None) -> Predictions:
    """Return rows in which the model's predicted classes stand in for the labels."""
    return replace(rows, labels=rows.decide(cut).clip(0))


def _recoded(codes: Codes, old: tuple[str, ...], new: tuple[str, ...]) -> Codes:
    """Convert positions in one list of class names to positions in another list."""
    # ABSTAINED is -1, so it picks the last item, and stays ABSTAINED.
    places = [*(new.index(name) if name in new else ABSTAINED for name in old), ABSTAINED]
    return np.array(places, np.int16)[codes]


def _in_time_order(rows: Predictions, truth: Rows, in_truth: Places) -> Predictions:
    """Order joined rows by series and time again, since the labels may have brought either.

    Equal times keep the order of the file that has the times.
    """
    times, ranks = rows.times, rows.time_ranks
    if truth.times is not None and truth.time_ranks is not None:
        times, ranks = truth.times[in_truth], truth.time_ranks[in_truth]
    if times is None:
        return rows
    return replace(rows, times=times, time_ranks=time_ranks(times, rows.clusters, ranks))


def with_labels(submitted: Predictions, truth: Rows, classes: tuple[str, ...]) -> Predictions:
    """Join submitted scores to their labels by id, and return the rows that have both.

    Where both files have groups, weights, clusters or amounts, those of the labels' file are used.
    """
    assert submitted.ids is not None and truth.ids is not None
    in_scores, in_truth = np.arange(len(truth)), np.arange(len(truth))
    if not np.array_equal(submitted.ids, truth.ids):
        in_scores, in_truth = shared_places(submitted.ids, truth.ids)
        submitted = submitted.take(in_scores)
    label_groups = {name: group.take(in_truth) for name, group in truth.groups.items()}
    label_amounts = {name: amounts[in_truth] for name, amounts in truth.amounts.items()}
    rows = replace(
        submitted,
        classes=classes,
        labels=_recoded(truth.labels[in_truth], truth.classes, classes),
        labelled=True,
        groups={**submitted.groups, **label_groups},
        amounts={**submitted.amounts, **label_amounts},
        weights=submitted.weights if truth.weights is None else truth.weights[in_truth],
        clusters=submitted.clusters if truth.clusters is None else truth.clusters[in_truth],
    )
    rows = _in_time_order(rows, truth, in_truth)
    if classes == submitted.classes or not set(submitted.classes) <= set(classes):
        # Scores alone did not say what the two classes are called.
        return rows
    if submitted.predicted is not None:
        rows = replace(rows, predicted=_recoded(submitted.predicted, submitted.classes, classes))
    if submitted.class_scores is None:
        return rows if rows.binary else replace(rows, scores=None)
    # A class that the model has no score for is one that it never picks.
    table = np.full((len(classes), len(rows)), submitted.class_scores.min())
    table[[classes.index(name) for name in submitted.classes]] = submitted.class_scores.T
    return replace(rows, class_scores=table.T)
