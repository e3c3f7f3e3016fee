"""How well `observe` estimates the missed positives, on simulated scores.

python -m benchmarks.service [repeats]
"""

import sys

import numpy as np

from benchmarks.tables import print_table, share
from evallog.comparison.missed import adjusted_count, from_audit
from evallog.datasets.predictions import Predictions

APART, CUT, PREVALENCE, BATCH = 2.5, 2.0, 0.02, 50_000
# How the batch differs from the test set, and how both are drawn.
CHANGES = {
    "None": ({}, {}),
    "Prevalence halves": ({"prevalence": PREVALENCE / 2}, {}),
    "Prevalence doubles": ({"prevalence": PREVALENCE * 2}, {}),
    "None, in clusters of 10 rows": ({}, {"size": 10}),
    "All scores rise by 0.2 SD": ({"shift": 0.2}, {}),
    "As many new positives, which score like negatives": ({"hidden": PREVALENCE}, {}),
}


def scored(rng, rows, prevalence=PREVALENCE, shift=0.0, hidden=0.0, size=1):
    """Rows of one cluster share 40% of their variance."""
    luck, scores = rng.random(rows), rng.normal(size=rows)
    clusters = np.arange(rows) // size
    if size > 1:
        scores = 0.6**0.5 * scores + 0.4**0.5 * rng.normal(size=rows)[clusters]
    return Predictions(
        classes=("0", "1"),
        labels=(luck < prevalence + hidden).astype(np.int16),
        scores=scores + shift + APART * (luck < prevalence),
        clusters=clusters.astype(np.uint64) if size > 1 else None,
    )


def holds(estimate, truth):
    return estimate["interval"][0] <= truth <= estimate["interval"][1]


def simulate(change, positives, repeats, rng):
    """For each adjusted count given, its ratio to the truth and whether it held; and the audits."""
    (moved, both), ratios, held, audits = CHANGES[change], [], [], []
    for _ in range(repeats):
        tested = scored(rng, round(positives / PREVALENCE), **both)
        batch = scored(rng, BATCH, **moved, **both)
        quiet = batch.labels[batch.scores < CUT]
        found = rng.choice(quiet, 1000, replace=False).sum()
        audits.append(holds(from_audit(len(quiet), 1000, int(found)), quiet.sum()))
        if not isinstance(estimate := adjusted_count(tested, batch, CUT), str):
            ratios.append(estimate["value"] / quiet.sum())
            held.append(holds(estimate, quiet.sum()))
    return ratios, held, audits


def main(repeats=1000):
    rng = np.random.default_rng(13)
    rows = (
        [
            change,
            positives,
            share(1 - len(held) / repeats),
            *([f"{np.mean(ratios):.2f}", share(np.mean(held))] if held else ["", ""]),
            share(np.mean(audits)),
        ]
        for change in CHANGES
        for positives in (50, 500)
        for ratios, held, audits in [simulate(change, positives, repeats, rng)]
    )
    header = ["Change", "Test positives", "No estimate", "Estimate / truth", "Covered"]
    print_table([*header, "Audit sample covered"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
