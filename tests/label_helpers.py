"""Simulated multi-label predictions, and what scikit-learn makes of them."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON

LABELS = {"scam": 0.1, "spam": 0.2, "threat": 0.06}


def wide(rows_seed, model_seed=0, rows=600, labels=LABELS, skill=2.5):
    """A column of labels and one of scores for each of `labels`, which gives their prevalences."""
    columns = {"id": [f"s{rows_seed}-{1000 + row}" for row in range(rows)]}
    for label, prevalence in labels.items():
        rng = np.random.default_rng([rows_seed, *label.encode()])
        true = (rng.random(rows) < prevalence).astype(int)
        own = np.random.default_rng([rows_seed, model_seed, 1, *label.encode()])
        noise = 0.9 * rng.normal(size=rows) + 0.436 * own.normal(size=rows)
        columns[label] = true
        columns[f"{label}_score"] = 1 / (1 + np.exp(2 - skill * true - noise))
    return pd.DataFrame(columns)


def labels_of(frame):
    return [name.removesuffix("_score") for name in frame if name.endswith("_score")]


def scores_of(frame):
    return frame.drop(columns=labels_of(frame))


def truth_of(frame):
    return frame[["id", *labels_of(frame)]]


def plan_tags(log, experiment="tags", **terms):
    return log.plan(experiment, multi_label=True, **{"beta": 2, "rationale": REASON, **terms})


def record_tags(log, model="gbm", model_seed=0, test_rows=2, experiment="tags", **more):
    validation, test = wide(1, model_seed), wide(test_rows, model_seed)
    return log.record(experiment, model=model, **{"validation": validation, "test": test, **more})


def thresholds(run):
    return {label: row["threshold"] for label, row in run.by_label.items()}


def best_fbeta(true, scores, beta=2):
    """The highest F-beta of any threshold, and the lowest score that alerts at it."""
    from sklearn import metrics

    precision, recall, cuts = metrics.precision_recall_curve(true, scores)
    values = (1 + beta**2) * precision * recall / np.maximum(beta**2 * precision + recall, 1e-300)
    return values[:-1].max(), float(cuts[values[:-1].argmax()])


def assert_equals_sklearn(figures, frame, cuts, weight=None, betas=None):
    """Checks the macro, micro and per-label figures of a run on the rows that it measured."""
    from sklearn import metrics

    expected, pooled = {}, []
    for label, cut in cuts.items():
        rows = frame[frame[label].notna()]
        true, scores = rows[label].astype(int), rows[f"{label}_score"]
        weights = rows[weight] if weight else np.ones(len(rows))
        pooled.append((true, scores >= cut, weights))
        if true.any():
            expected[label] = _figures(true, scores >= cut, weights, (betas or {}).get(label, 2))
            expected[label]["average_precision"] = metrics.average_precision_score(
                true, scores, sample_weight=weights
            )
            own = figures.by_label[label]["metrics"]
            assert {name: own[name] for name in expected[label]} == pytest.approx(expected[label])
    for name, value in pd.DataFrame(expected).mean(axis=1).items():
        assert figures.metrics[name] == pytest.approx(value), name
    for name, value in _figures(*map(np.concatenate, zip(*pooled, strict=True)), 2).items():
        assert figures.micro[name] == pytest.approx(value), name


def _figures(true, predicted, weights, beta):
    from sklearn import metrics

    found = metrics.precision_recall_fscore_support(
        true, predicted, beta=beta, sample_weight=weights, average="binary", zero_division=0
    )
    return dict(zip(("precision", "recall", "fbeta"), found, strict=False))
