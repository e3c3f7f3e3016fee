"""How often one run's 95% intervals cover the truth, and a recall floor holds. All simulated."""

import argparse
from statistics import NormalDist

import numpy as np

from benchmarks.tables import print_table, share
from evallog.basics.terms import Terms
from evallog.datasets.predictions import Predictions
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.curves import Curve
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.measure import measure
from evallog.metrics.tally import Tally

TERMS = Terms(beta=2)
METRICS = ("fbeta", "balanced_accuracy", "gmean", "mcc")


def population(shares, recalls, rng):
    """The chance of each (true, predicted) pair. Errors go unevenly to the other classes."""
    size = len(shares)
    errors = rng.dirichlet(np.full(size, 0.5), size) * np.sqrt(shares) * (1 - np.eye(size))
    errors *= ((1 - recalls) / errors.sum(1))[:, None]
    return (errors + np.diag(recalls)) * (shares / shares.sum())[:, None]


def two_classes(positives, recall=0.75):
    return np.array(
        [[0.95 * 0.98, 0.95 * 0.02], [0.05 * (1 - recall), 0.05 * recall]]
    ), 20 * positives


def many_classes(classes, rarest, imbalance, recall, rng):
    shares = np.geomspace(1, imbalance, classes)
    recalls = np.clip(recall + rng.uniform(-0.08, 0.08, classes), 0, 0.99)
    return population(shares, recalls, rng), int(rarest * shares.sum())


def unweighted(true, rng):
    return None


def downsampled(true, rng):
    """The negatives kept one time in twenty."""
    return np.where(true == 0, 20.0, 1.0)


def uneven(true, rng):
    """Weights that vary from row to row, by about a factor of two."""
    return rng.lognormal(0, 0.7, len(true))


def coverage(chances, rows, weigh, repeats, rng):
    """The share of samples whose interval holds the truth, and the mean width, by metric."""
    size, hits = len(chances), np.diag(chances)
    truth = Tally(hits, chances.sum(1) - hits, chances.sum(0) - hits)
    sampled = chances.copy()
    if weigh is downsampled:
        sampled[0] /= 20
        rows = int(rows * sampled.sum())
    covered, widths = [], []
    while len(covered) < repeats:
        drawn = rng.choice(size * size, rows, p=sampled.ravel() / sampled.sum())
        true, predicted = (each.astype(np.int16) for each in np.divmod(drawn, size))
        if len(np.unique(true)) < size:
            continue
        split = Predictions(
            tuple(map(str, range(size))), true, predicted=predicted, weights=weigh(true, rng)
        )
        found = Uncertainty(measure(split, None), size, 1000).metrics(TERMS, METRICS)
        ends = np.array([found[name] or [np.nan, np.nan] for name in METRICS])
        targets = np.array([truth.metric(name, TERMS) for name in METRICS])
        covered.append((ends[:, 0] <= targets) & (targets <= ends[:, 1]))
        widths.append(ends[:, 1] - ends[:, 0])
    return np.mean(covered, axis=0), np.nanmean(widths, axis=0)


def cases(rng):
    for positives in (10, 30, 100, 1000):
        for weigh in (unweighted, downsampled, uneven):
            yield f"2 classes, {positives} positives", weigh, *two_classes(positives)
    for classes in (3, 10, 50):
        for rarest, imbalance, recall in ((30, 1, 0.9), (10, 30, 0.7), (10, 5, 0.9)):
            name = f"{classes} classes of {rarest} to {rarest * imbalance} rows, recall {recall}"
            yield name, unweighted, *many_classes(classes, rarest, imbalance, recall, rng)
        yield (
            f"{classes} classes of 30 to 300 rows, recall 0.8",
            uneven,
            *many_classes(classes, 30, 10, 0.8, rng),
        )


def floor_holds(positives, confidence, repeats, rng, floor=0.7):
    """The share of chosen thresholds whose true recall meets the floor, where the floor binds."""
    terms = Terms(beta=0.5, min_recall=floor, recall_confidence=confidence)
    labels = np.repeat([1, 0], [positives, 10 * positives]).astype(np.int16)
    held = 0
    for _ in range(repeats):
        split = Predictions(("0", "1"), labels, scores=rng.normal(1.5 * labels))
        threshold = choose_threshold(split, Curve.of(split), terms).threshold
        held += 1 - NormalDist(1.5).cdf(threshold) >= floor
    return held / repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats, rng = parser.parse_args().repeats, np.random.default_rng(1)

    def row(name, weigh, chances, rows):
        covered, widths = coverage(chances, rows, weigh, repeats, rng)
        return [
            name,
            weigh.__name__,
            *(f"{share(c)} ({w:.2f})" for c, w in zip(covered, widths, strict=True)),
        ]

    header = ["Case", "Weights", "F2", "Balanced accuracy", "G-mean", "MCC"]
    print_table(header, (row(*case) for case in cases(rng)))
    print_table(
        ["Positives", "Floor alone", "With 95% confidence"],
        (
            [
                positives,
                *(share(floor_holds(positives, level, 4 * repeats, rng)) for level in (None, 0.95)),
            ]
            for positives in (10, 30, 100, 1000)
        ),
    )


if __name__ == "__main__":
    main()
