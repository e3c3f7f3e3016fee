"""Measures how often the audit finds that folds differ in scale, or that scores look inverted.

A linear discriminant is cross-validated on simulated rows. Its folds share one scale, so any
finding is false, unless an offset is added to each fold's scores.
"""

import argparse
from types import SimpleNamespace

import numpy as np

from benchmarks.tables import print_table, share
from evallog.audit.score_rules import folds_differ_in_scale, scores_inverted
from evallog.datasets.predictions import Predictions
from evallog.entries.events import Fold
from evallog.metrics.measure import measure

FEATURES, ROWS_PER_POSITIVE = 5, 10


def cross_validated(positives, folds, stratified, skill, offset, rng):
    """Return the facts of a cross-validated run that the two rules read."""
    labels = np.repeat([1, 0], [positives, (ROWS_PER_POSITIVE - 1) * positives]).astype(np.int16)
    features = rng.normal(size=(len(labels), FEATURES)) + labels[:, None] * skill / FEATURES**0.5
    fold_of = np.arange(len(labels)) % folds
    if not stratified:
        rng.shuffle(fold_of)
    scores = np.empty(len(labels))
    for fold in range(folds):
        train, held_out = fold_of != fold, fold_of == fold
        high, low = (features[train & (labels == label)].mean(0) for label in (1, 0))
        prior = np.log(labels[train].mean() / (1 - labels[train].mean()))
        scores[held_out] = (features[held_out] - (high + low) / 2) @ (high - low) + prior
    scores += offset * scores.std() * rng.normal(size=folds)[fold_of]
    rows = Predictions(("0", "1"), labels, scores=scores)
    whole = measure(rows, 0)
    return SimpleNamespace(
        cross_validated=True,
        lower_is_positive=False,
        classes=rows.classes,
        focus=1,
        measurement=whole,
        metrics={"roc_auc": whole.roc_auc},
        folds=[
            Fold("", str(fold), 0, measure(rows.take(np.flatnonzero(fold_of == fold)), 0))
            for fold in range(folds)
        ],
    )


def rates(positives, skill, offset, repeats, rng):
    """Return how often each rule fires, over 5 and 10 folds that are stratified or not."""
    fired = []
    for repeat in range(repeats):
        folds, stratified = [(5, True), (5, False), (10, True), (10, False)][repeat % 4]
        run = cross_validated(positives, folds, stratified, skill, offset, rng)
        fired.append([any(rule(run, None)) for rule in (folds_differ_in_scale, scores_inverted)])
    return np.mean(fired, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    repeats, rng = parser.parse_args().repeats, np.random.default_rng(1)
    cases = {
        "No signal": (0, 0),
        "AUC 0.76": (1, 0),
        "AUC 0.92": (2, 0),
        "AUC 0.92, with offsets of one standard deviation": (2, 1),
    }

    def row(name):
        found = np.array([rates(size, *cases[name], repeats, rng) for size in (20, 50, 200)])
        return [name, *(" / ".join(map(share, by_size)) for by_size in found.T)]

    print_table(["Scores", "`folds-differ-in-scale`", "`scores-inverted`"], map(row, cases))


if __name__ == "__main__":
    main()
