"""A submission's rows before their labels, and joining the labels to them."""

from dataclasses import replace

import numpy as np

from evallog.basics.wording import counted
from evallog.datasets.joins import shared_places
from evallog.datasets.predictions import Codes, Predictions, Rows
from evallog.entries.terms import ABSTAINED
from evallog.evaluation import refusals
from evallog.evaluation.overlap import OverlapCheck, is_refused


def check_overlap(validation: Predictions, test: Predictions, cut: float | None) -> None:
    """Refuses what ids and scores alone can prove. `reveal` looks again, with the labels."""
    if validation.row_scores is None or test.row_scores is None:
        return
    # Decisions stand in for the labels.
    sides = [replace(each, labels=each.decide(cut).clip(0)) for each in (validation, test)]
    check = OverlapCheck(sides[0], sides[1])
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


def _recoded(codes: Codes, old: tuple[str, ...], new: tuple[str, ...]) -> Codes:
    # The last place takes the code of an abstention.
    places = [*(new.index(name) if name in new else ABSTAINED for name in old), ABSTAINED]
    return np.array(places, np.int16)[codes]


def with_labels(submitted: Predictions, truth: Rows, classes: tuple[str, ...]) -> Predictions:
    """The rows that both have. Groups, weights and clusters of the labels' file come first."""
    assert submitted.ids is not None and truth.ids is not None
    here, there = np.arange(len(truth)), np.arange(len(truth))
    if not np.array_equal(submitted.ids, truth.ids):
        here, there = shared_places(submitted.ids, truth.ids)
        submitted = submitted.take(here)
    rows = replace(
        submitted,
        classes=classes,
        labels=_recoded(truth.labels[there], truth.classes, classes),
        labelled=True,
        groups={**submitted.groups, **{n: each.take(there) for n, each in truth.groups.items()}},
        weights=submitted.weights if truth.weights is None else truth.weights[there],
        clusters=submitted.clusters if truth.clusters is None else truth.clusters[there],
    )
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
