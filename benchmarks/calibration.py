"""Coverage of the intervals of average precision, ROC AUC and calibration, on simulated scores.

python -m benchmarks.calibration [repeats]
"""

import sys
import time
from dataclasses import replace

import numpy as np

from benchmarks.tables import print_table
from evallog.datasets.predictions import Predictions
from evallog.metrics.curves import Curve
from evallog.metrics.measure import measure
from evallog.metrics.quality import score_quality

FIGURES = ("average_precision", "roc_auc", "observed_expected", "slope", "brier_skill")
HEADER = ["Average precision", "ROC AUC", "Observed / expected", "Slope", "Brier skill"]


def binormal(
    rng, positives, *, apart=2.0, prevalence=0.02, hidden=0.0, tilt=1.0, lift=0.0, size=1, kept=1.0
):
    """Probabilities that are true ones unless `hidden`, `tilt` or `lift` spoil them.

    A share `hidden` of the positives looks like negatives. Rows come in clusters of `size` that
    share 40% of their variance and, by half, their label. A share `kept` of the negatives is kept.
    """
    count = round(positives / prevalence / size)
    clusters = np.repeat(np.arange(count), size)
    labels = rng.random(len(clusters)) < prevalence
    signal = rng.normal(size=len(clusters))
    if size > 1:
        struck = rng.random(count) < 2 * prevalence
        labels = struck[clusters] & (rng.random(len(clusters)) < 0.5)
        signal = 0.6**0.5 * signal + 0.4**0.5 * rng.normal(size=count)[clusters]
    signal += apart * (labels & (rng.random(len(labels)) >= hidden))
    odds = apart * (signal - apart / 2) + np.log(prevalence / (1 - prevalence))
    rows = Predictions(
        classes=("0", "1"),
        labels=labels.astype(np.int16),
        scores=1 / (1 + np.exp(-tilt * odds - lift)),
        clusters=clusters.astype(np.uint64) if size > 1 else None,
        weights=np.where(labels, 1, 1 / kept) if kept < 1 else None,
    )
    return rows.take(np.flatnonzero(labels | (rng.random(len(labels)) < kept)))


def votes(rng, positives):
    """The share of 20 trees: many ties, and scores of exactly 0 and 1."""
    rows = binormal(rng, positives)
    return replace(rows, scores=rng.binomial(20, rows.scores) / 20)


def many_classes(rng, positives, classes=5):
    """The rarest class has `positives` rows, and the commonest ten times as many."""
    sizes = positives * np.geomspace(10, 1, classes)
    labels = rng.choice(classes, round(sizes.sum()), p=sizes / sizes.sum())
    scores = rng.normal(size=(len(labels), classes)) + 1.5 * np.eye(classes)[labels]
    scores = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    names, decided = tuple(map(str, range(classes))), scores.argmax(1).astype(np.int16)
    return Predictions(
        classes=names, labels=labels.astype(np.int16), class_scores=scores, predicted=decided
    )


def case(**settings):
    return lambda rng, positives: binormal(rng, positives, **settings)


# How to draw rows, and the numbers of positives to try.
CASES = {
    "Weak (AUC 0.76)": (case(apart=1.0), (20, 50, 200)),
    "Good (AUC 0.92)": (case(), (20, 50, 200)),
    "Nearly perfect (AUC 0.993)": (case(apart=3.5), (20, 50, 200)),
    "A tenth of the positives look like negatives": (case(apart=3.5, hidden=0.1), (20, 50, 200)),
    "Overconfident and too high": (case(tilt=1.5, lift=2.0), (20, 50, 200)),
    "Balanced classes": (case(prevalence=0.5), (20, 50, 200)),
    "Votes of 20 trees": (votes, (20, 50, 200)),
    "A tenth of the negatives, weighted": (case(kept=0.1), (20, 50, 200)),
    "Clusters of 10 rows": (case(size=10, prevalence=0.05), (50, 200, 500)),
    "5 classes": (many_classes, (5, 20, 50)),
    "20 classes": (lambda rng, positives: many_classes(rng, positives, 20), (5, 20)),
}


def figures(rows):
    """By name: the value, and its interval."""
    quality, measured = score_quality(rows), measure(rows, 0.5)
    if quality is None:
        return {}
    found = {name: (getattr(measured, name), ends) for name, ends in quality.intervals.items()}
    return found | {
        name: (each["value"], each["interval"])
        for name, each in (quality.calibration or {}).items()
        if each["interval"]
    }


def coverage(draw, positives, truth, repeats, rng):
    held = {name: [] for name in truth}
    for _ in range(repeats):
        for name, (_, (low, high)) in figures(draw(rng, positives)).items():
            held[name].append(low <= truth[name][0] <= high)
    return {name: np.mean(each) for name, each in held.items()}


def coverage_rows(repeats):
    for name, (draw, sizes) in CASES.items():
        rng = np.random.default_rng(13)
        truth = figures(
            draw(rng, 400 * sizes[-1] if "classes" not in name[-8:] else 200 * sizes[-1])
        )
        cells = [coverage(draw, positives, truth, repeats, rng) for positives in sizes]
        spans = (
            " / ".join(f"{100 * each[figure]:.0f}" for each in cells) if figure in truth else ""
            for figure in FIGURES
        )
        yield [name, " / ".join(map(str, sizes)), *spans]


def speed_rows():
    for size in (10_000, 1_000_000, 10_000_000):
        rows = binormal(np.random.default_rng(13), size * 0.02)
        curve, times = Curve.of(rows), []
        for _ in range(5):
            start = time.process_time()
            score_quality(rows, curve)
            times.append(time.process_time() - start)
        yield [f"{size:,}", f"{1000 * min(times):.1f} ms"]


def main(repeats=1000):
    print_table(["Scores", "Positives", *HEADER], coverage_rows(repeats))
    print_table(["Rows", "Processor time"], speed_rows())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
