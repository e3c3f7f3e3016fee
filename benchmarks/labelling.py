"""Measures the intervals of runs whose rows `sample` chose, and how long it takes. All simulated.

Models score a set of 200,000 rows, and their thresholds are chosen on validation. The truth is each
figure on the whole set. Widths are compared with those from rows that are labelled at random.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.sampling import DRAWS, TERMS, gap_interval
from benchmarks.tables import print_table
from evallog.datasets.predictions import Predictions
from evallog.entries.events import Sample, Stratum
from evallog.evaluation.thresholds import choose_threshold
from evallog.evaluation.weighing import packed_places, weigh
from evallog.metrics import allocation
from evallog.metrics.curves import Curve
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.measure import measure
from evallog.metrics.quality import score_quality
from evallog.metrics.strata import Calibrating, ModelOutputs, divide
from evallog.metrics.tally import Tally

ROWS, VALIDATION_ROWS, DRAWS_OF_ONE_SET = 200_000, 30_000, 25
FIGURES = ("fbeta", "gap", "recall", "precision", "average_precision", "roc_auc")
# The widths of F2 and of the gap are compared with those of this many times as many random labels.
RANDOM_TIMES = {"fbeta": 2, "gap": 6}


@dataclass(frozen=True)
class Design:
    labels: int = 2_000
    prevalence: float = 0.01
    models: int = 2
    skill: float = 3.0
    # The share of the positives that score like negatives.
    hidden: float = 0.0
    # The share of the drawn rows whose labels never come back, at random.
    lost: float = 0.0
    validated: bool = True
    classes: int = 2


DESIGNS = {
    "Two models": Design(),
    "1,000 labels": Design(labels=1_000),
    "5,000 labels": Design(labels=5_000),
    "0.5% positive": Design(prevalence=0.005),
    "Weak models": Design(skill=2.2),
    "Strong models": Design(skill=4.0),
    "A tenth of the positives score like negatives": Design(skill=3.5, hidden=0.1),
    "Five candidates": Design(models=5),
    "Five candidates, and a tenth like negatives": Design(models=5, skill=3.5, hidden=0.1),
    "Five candidates, 1,000 labels": Design(models=5, labels=1_000),
    "No validation rows": Design(validated=False),
    "A fifth of the labels lost at random": Design(lost=0.2),
    "Four classes": Design(classes=4),
}


def scored_rows(design, rows, rng):
    """Return each model's predictions for some fresh rows. Each model is weaker than the last."""
    rare = rng.random(rows) < design.prevalence * (design.classes - 1)
    labels = np.where(rare, rng.integers(1, design.classes, rows), 0).astype(np.int16)
    visible = rare & (rng.random(rows) >= design.hidden)
    shared, classes = rng.normal(size=rows), tuple(map(str, range(design.classes)))
    return [
        Predictions(classes, labels, scores=scores)
        for skill in design.skill - 0.2 * np.arange(design.models)
        for scores in [skill * visible + 0.9 * shared + 0.19**0.5 * rng.normal(size=rows)]
    ]


class SimulatedSet:
    """A set with all its labels, the models that were submitted on it, and their allocation."""

    def __init__(self, design, rng):
        self.design, self.ids = design, rng.integers(2**64, size=ROWS, dtype=np.uint64)
        self.models, outputs = [], []
        splits = scored_rows(design, VALIDATION_ROWS, rng), scored_rows(design, ROWS, rng)
        for validation, test in zip(*splits, strict=True):
            if test.binary:
                threshold = choose_threshold(validation, Curve.of(validation), TERMS).threshold
                self.models.append(replace(test, predicted=test.decide(threshold)))
            else:
                right = (test.labels > 0) & (rng.random(ROWS) < 0.9)
                named = np.where(right, test.labels, rng.integers(1, design.classes, ROWS))
                predicted = np.where(test.scores >= 2.3, named, 0).astype(np.int16)
                self.models.append(replace(test, predicted=predicted, scores=None))
            calibrating = Calibrating(validation.scores, validation.labels == 1, None)
            known = calibrating if design.validated else None
            outputs.append(ModelOutputs("", self.models[-1].predicted, test.scores, known))
        self.strata = strata = divide(outputs, test.classes, design.labels)
        shares = allocation.shares_of_budget(strata, outputs, TERMS.beta, binary=test.binary)
        fewest = allocation.fewest_labels(strata)
        self.counts = allocation.allocate(shares, fewest, strata.sizes, design.labels)
        first, second = (measure(model, None) for model in self.models[:2])
        tallies = [Tally.of(measured, design.classes) for measured in (first, second)]
        self.truth = {name: tallies[0].metric(name, TERMS) for name in ("fbeta", *FIGURES[2:4])}
        self.truth["gap"] = self.truth["fbeta"] - tallies[1].metric("fbeta", TERMS)
        self.truth |= {"average_precision": first.average_precision, "roc_auc": first.roc_auc}

    def sampled(self, rng):
        """Return the two best models' weighed rows, from one draw with a fresh seed."""
        seed = int(rng.integers(2**63))
        strata = [
            Stratum(
                "", len(rows), count, packed_places(allocation.draw(rows, self.ids, seed, count))
            )
            for rows, count in zip(self.strata.members, self.counts, strict=True)
        ]
        drawn = Sample(experiment="", test_set="", fingerprint="", seed="", strata=strata)
        weighed = weigh([drawn], rng.random(ROWS) >= self.design.lost)
        return [weighed.apply(model.take(weighed.places)) for model in self.models[:2]]

    def at_random(self, times, rng):
        """Return the two best models' rows, from several times as many random labels."""
        labels = round(times * self.design.labels * (1 - self.design.lost))
        rows = rng.choice(ROWS, labels, replace=False)
        return [model.take(rows) for model in self.models[:2]]


def intervals(models, figures):
    """Return the intervals that evallog gives for the first model, and for its gap to the next."""
    rows = models[0]
    uncertainty = Uncertainty(measure(rows, None), len(rows.classes), DRAWS)
    ends = uncertainty.metrics(
        TERMS, [name for name in figures if name in ("fbeta", *FIGURES[2:4])]
    )
    if "gap" in figures:
        ends["gap"] = gap_interval(models)
    if "roc_auc" in figures and rows.binary:
        ends |= score_quality(replace(rows, predicted=None)).intervals
    return ends


def simulate(design, repeats, rng):
    """Return, by figure: whether each interval held the truth, its width, and random's widths."""
    held, widths, random_widths = defaultdict(list), defaultdict(list), defaultdict(list)
    for repeat in range(repeats):
        if repeat % DRAWS_OF_ONE_SET == 0:
            simulated = SimulatedSet(design, rng)
        for figure, (low, high) in intervals(simulated.sampled(rng), FIGURES).items():
            held[figure].append(low <= simulated.truth[figure] <= high)
            widths[figure].append(high - low)
        # Mean widths settle sooner than coverage does.
        for figure, times in RANDOM_TIMES.items() if repeat % 5 == 0 else ():
            low, high = intervals(simulated.at_random(times, rng), [figure])[figure]
            random_widths[figure].append(high - low)
    return held, widths, random_widths


def coverage_row(number, name, repeats):
    held, widths, random_widths = simulate(DESIGNS[name], repeats, np.random.default_rng(number))
    cells = [f"{100 * np.mean(held[figure]):.1f}" if figure in held else "" for figure in FIGURES]
    for figure, times in RANDOM_TIMES.items():
        width, random_width = np.mean(widths[figure]), np.mean(random_widths[figure])
        # A width falls with the root of the labels.
        worth = times * (random_width / width) ** 2
        cells.append(f"{width:.3f} / {random_width:.3f} ({worth:.1f}×)")
    return [name, *cells]


def seconds(folder, *words):
    """Return the processor time of one command, which other work on the machine hardly changes."""
    before = os.times()
    command = [sys.executable, "-m", "evallog", *map(str, words)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system


def timing_row(rows, models, repeats):
    """Return the median seconds of `submit`, `sample` and `reveal` on CSV files with text ids."""
    rng, design, times = np.random.default_rng(0), Design(models=models), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for split, size in (("validation", VALIDATION_ROWS), ("test", rows)):
            ids = [f"{split[0]}-{number}" for number in range(size)]
            for number, model in enumerate(scored_rows(design, size, rng)):
                table = pd.DataFrame({"id": ids, "label": model.labels, "score": model.scores})
                kept = table if split == "validation" else table.drop(columns="label")
                kept.to_csv(Path(folder, f"{split}{number}.csv"), index=False)
        data = table[["id"]].assign(amount=rng.integers(1, 900, rows), text="A card payment")
        data.to_csv(Path(folder, "data.csv"), index=False)
        for repeat in range(repeats):
            log = "fraud", "--db", f"{repeat}.db"
            seconds(folder, "plan", *log, "--beta", 2, "--rationale", "A miss costs far more.")
            on_set = *log, "--test-set", "pool"
            for number in range(models):
                files = "--validation", f"validation{number}.csv", "--test", f"test{number}.csv"
                times["submit"].append(
                    seconds(folder, "submit", *on_set, "--model", number, *files)
                )
            files = "--data", "data.csv", "--output", f"drawn{repeat}.csv"
            times["sample"].append(seconds(folder, "sample", *on_set, "--labels", 2_000, *files))
            drawn = pd.read_csv(Path(folder, f"drawn{repeat}.csv"))[["id"]]
            drawn.merge(table[["id", "label"]]).to_csv(Path(folder, "labels.csv"), index=False)
            times["reveal"].append(seconds(folder, "reveal", *on_set, "--truth", "labels.csv"))
    return [f"{rows:,}", str(models), *(f"{statistics.median(s):.2f}" for s in times.values())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--speed", action="store_true", help="Time a million rows instead.")
    asked = parser.parse_args()
    if asked.speed:
        header = ["Rows", "Models", "One submit (s)", "sample (s)", "reveal (s)"]
        print_table(header, (timing_row(1_000_000, models, 3) for models in (2, 5)))
        return
    header = ["Design", "F2", "Gap", "Recall", "Precision", "Average precision", "ROC AUC"]
    header += ["Width of F2 / 2× random", "Width of the gap / 6× random"]
    rows = (coverage_row(number, name, asked.repeats) for number, name in enumerate(DESIGNS))
    print_table(header, rows)


if __name__ == "__main__":
    main()
