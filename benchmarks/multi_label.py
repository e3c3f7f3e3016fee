"""How often the intervals of multi-label runs cover the truth, and how fast those runs record.

All data is simulated. A row that has one label tends to have others, and a hard row fools every
model on every label. With `--speed`, one run of many labels is timed against a run for each label.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

import evallog
from benchmarks.tables import print_table, share
from evallog.basics.terms import Terms
from evallog.comparison.candidates import CandidateSet, candidates
from evallog.comparison.label_ranking import label_reversals
from evallog.comparison.ranking import Ranking
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.entries.decisions import LabelDecision
from evallog.entries.events import DataSet, PlanVersion
from evallog.evaluation.deciding import decision_at
from evallog.evaluation.requests import RunInfo
from evallog.evaluation.runs import run_record
from evallog.evaluation.threshold_rules import OperatingPoint
from evallog.metrics.cells import Cells, from_rates
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.label_measure import joined_on
from evallog.metrics.measure import measure

TERMS = Terms(beta=2, multi_label=True)
PLAN = PlanVersion(experiment="simulated", version=1, terms=TERMS, rationale="Simulated.")
CLASSES = ("0", "1")
REASON = "A simulated miss costs more than a simulated false alarm."
# The share of the variance that a row's labels have in common, and that its errors have.
LABELS_SHARE, ERRORS_SHARE = 0.6, 0.5
# Of the errors' other variance, the share that two models have in common.
MODELS_SHARE = 0.5
# The share of a row's tendencies that is its cluster's.
CLUSTER_SHARE = 0.8
# The better model's positives score this much higher.
GAP = 0.3
DRAWS = 1000
above = np.vectorize(lambda z: 1 - NormalDist().cdf(z))
exceeded_by = np.vectorize(lambda share: -NormalDist().inv_cdf(share))


def mixed(common, own, common_share):
    return common_share**0.5 * common + (1 - common_share) ** 0.5 * own


@dataclass(frozen=True)
class Case:
    title: str
    labels: int
    rows: int
    # The expected positives of the rarest and of the commonest label.
    fewest: float
    most: float
    clusters: int | None = None
    # The share of the rows without any label that is kept, with weights to make up for the rest.
    kept: float = 1.0
    # How far a typical label's positives score above its threshold, which sets the recall.
    margin: float = 0.5

    @cached_property
    def prevalences(self):
        return np.geomspace(self.fewest, self.most, self.labels) / self.rows

    @cached_property
    def thresholds(self):
        return exceeded_by(self.prevalences / 2)

    @cached_property
    def names(self):
        return [f"label{place:03}" for place in range(self.labels)]

    def skills(self, gap):
        return self.thresholds + self.margin + gap + np.resize([0, 0.4, -0.4], self.labels)

    def true_cells(self, skills):
        return from_rates(self.prevalences, above(self.thresholds - skills), above(self.thresholds))

    def draw(self, all_skills, rng):
        """Each model's decisions on one fresh test set."""
        tendencies, clusters = rng.normal(size=(2, self.rows)), None
        if self.clusters:
            sizes = np.geomspace(1, 8, self.clusters)
            clusters = rng.choice(self.clusters, self.rows, p=sizes / sizes.sum())
            of_clusters = rng.normal(size=(2, self.clusters))[:, clusters]
            tendencies = mixed(of_clusters, tendencies, CLUSTER_SHARE)
        proneness, hardness = tendencies
        shape = self.labels, self.rows
        latent = mixed(proneness, rng.normal(size=shape), LABELS_SHARE)
        true = latent > exceeded_by(self.prevalences)[:, None]
        if not true.any():
            return self.draw(all_skills, rng)
        kept = true.any(0) | (rng.random(self.rows) < self.kept)
        shared = {
            "weights": None if self.kept == 1 else np.where(true.any(0), 1, 1 / self.kept)[kept],
            "clusters": None if clusters is None else clusters[kept],
        }
        common, models = rng.normal(size=shape), []
        for skills in all_skills:
            own = mixed(common, rng.normal(size=shape), MODELS_SHARE)
            noise = mixed(np.where(true, -hardness, hardness), own, ERRORS_SHARE)
            alerts = skills[:, None] * true + noise > self.thresholds[:, None]
            columns = (table[:, kept].astype(np.int16) for table in (true, alerts))
            by_label = {
                name: Predictions(CLASSES, labels, predicted=predicted, **shared)
                for name, labels, predicted in zip(self.names, *columns, strict=True)
            }
            models.append(LabelPredictions(by_label))
        return models


CASES = [
    Case("3 labels, 20 to 100 positives", 3, 1000, 20, 100),
    Case("10 labels, 10 to 200", 10, 2000, 10, 200),
    Case("10 labels, 100 to 400", 10, 2000, 100, 400),
    Case("30 labels, 3 to 100", 30, 1000, 3, 100),
    Case("10 labels, 1 to 5", 10, 500, 1, 5),
    Case("40 labels, 1 to 5", 40, 500, 1, 5),
    Case("10 labels, 3 to 30, recall near 0.95", 10, 500, 3, 30, margin=1.7),
    Case("10 labels, 3 to 30, recall near 0.25", 10, 500, 3, 30, margin=-0.7),
    Case("10 labels, 10 to 200, 200 clusters", 10, 2000, 10, 200, clusters=200),
    Case("10 labels, 10 to 200, 30 clusters", 10, 2000, 10, 200, clusters=30),
    Case("10 labels, 2 to 20, 100 clusters", 10, 1000, 2, 20, clusters=100),
    Case("10 labels, 10 to 100, weighted", 10, 4000, 10, 100, kept=0.2),
]


def as_run(model, rows):
    decision = decision_at(RunInfo(PLAN.experiment, model), PLAN, OperatingPoint(None, "external"))
    own = LabelDecision(None, "external", "declared")
    decision = replace(decision, by_label=dict.fromkeys(rows.labels, own))
    by_label = {label: measure(rows.part(label), None) for label in rows.labels}
    measurement = joined_on(rows, by_label, decision, TERMS)
    run = run_record(decision, PLAN, measurement, "test", "scores", list(CLASSES))
    return replace(run, id=model, test=DataSet("set", rows="set", outputs=model, pairable=True))


class Kept(dict):
    """Stands where a log's loader of kept predictions would."""

    def labels(self, data):
        return self[data.outputs]


def trial(case, gap, rng):
    """What one test set shows of two models, of which "a" is better by `gap` on every label."""
    skills = {"a": case.skills(gap), "b": case.skills(0)}
    kept = Kept(zip(skills, case.draw(skills.values(), rng), strict=True))
    ranked = candidates([as_run(model, rows) for model, rows in kept.items()], TERMS)
    ranking = Ranking.of(CandidateSet(PLAN, "test", "set", None, ranked), kept, DRAWS)
    by_name = {candidate.name: candidate for candidate in ranked}
    # A label without positives is left out of the estimate, and so of its target too.
    present = np.array([rows.labels.any() for rows in kept["a"].by_label.values()])
    found, targets = {"macro": [], "micro": []}, {}
    for model, candidate in by_name.items():
        cells = case.true_cells(skills[model])
        targets[model] = cells.fbeta(2)[present].mean()
        run = Uncertainty(candidate.runs[0].measurement, 2, DRAWS, rng)
        found["macro"].append(held(run.metric("fbeta", TERMS), targets[model]))
        found["micro"].append(held(run.micro("fbeta", TERMS), Cells(*map(sum, cells)).fbeta(2)))
    found["gap"] = [held(ranking.gap(by_name["a"], by_name["b"])[1], targets["a"] - targets["b"])]
    if gap:
        found["power"] = [ranking.winner is by_name["a"]]
    else:
        found["false_winner"] = [ranking.winner is not None]
        found["false_reversal"] = [bool(label_reversals(ranking, [tuple(ranked)]))]
    return found


def held(ends, target):
    low, high = ends
    return low <= target <= high, high - low


def simulate(case, repeats, rng):
    """Half the trials have equal models and half a real gap; coverage is taken over both."""
    found = {}
    for gap in (0, GAP) * (repeats // 2):
        for key, values in trial(case, gap, rng).items():
            found.setdefault(key, []).extend(values)
    return {key: np.mean(values, axis=0) for key, values in found.items()}


def print_coverage(repeats, places):
    def row(place):
        found = simulate(CASES[place], repeats, np.random.default_rng([26, place]))
        covers = (f"{share(found[key][0])} ({found[key][1]:.3f})" for key in intervals)
        return [CASES[place].title, *covers, *(share(found[key]) for key in rates)]

    intervals, rates = ("macro", "micro", "gap"), ("false_winner", "false_reversal", "power")
    header = ["Case", *(f"{key.title()} covered (width)" for key in intervals)]
    print_table(
        [*header, "Winner among equals", "Reversal among equals", "Power"], map(row, places)
    )


def wide_table(name, labels, rows, rng):
    columns = {"id": [f"{name}{row}" for row in range(rows)]}
    for place, prevalence in enumerate(np.geomspace(0.002, 0.1, labels)):
        true = (rng.random(rows) < prevalence).astype(int)
        columns[f"tag{place}"] = true
        columns[f"tag{place}_score"] = 1 / (1 + np.exp(4 - 3 * true - rng.normal(size=rows)))
    return pd.DataFrame(columns)


def timed(work):
    """The seconds that some work takes on the clock, and of the CPU."""
    start = time.perf_counter(), time.process_time()
    work()
    return np.subtract((time.perf_counter(), time.process_time()), start)


def record_whole(log, experiment, splits):
    log.plan(experiment, multi_label=True, beta=2, rationale=REASON)
    return timed(lambda: log.record(experiment, model="gbm", **splits))


def record_alone(log, label, splits):
    names = {"id": "id", label: "label", f"{label}_score": "score"}
    own = {split: table[list(names)].rename(columns=names) for split, table in splits.items()}
    log.plan(label, beta=2, rationale=REASON)
    return timed(lambda: log.record(label, model="gbm", **own))


def print_speed(labels, rows):
    """Both ways record the same DataFrames in one warm process, each into a new log."""
    rng = np.random.default_rng(26)
    splits, small = (
        {name: wide_table(name, *size, rng) for name in ("validation", "test")}
        for size in ((labels, rows), (2, 20_000))
    )
    with tempfile.TemporaryDirectory() as folder:
        with evallog.connect(Path(folder, "warm.db")) as log:
            record_whole(log, "tags", small)
        with evallog.connect(Path(folder, "whole.db")) as log:
            whole = record_whole(log, "tags", splits)
        with evallog.connect(Path(folder, "alone.db")) as log:
            alone = sum(record_alone(log, f"tag{place}", splits) for place in range(labels))
    print(f"Validation and test have {rows:,} rows each.\n")
    print_table(
        ["Seconds", f"One run of {labels} labels", f"{labels} two-class runs", "Ratio"],
        [
            [kind, f"{one:.2f}", f"{many:.2f}", f"{one / many:.2f}"]
            for kind, one, many in zip(("Clock", "CPU"), whole, alone, strict=True)
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--case", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--labels", type=int, default=30)
    parser.add_argument("--rows", type=int, default=100_000)
    asked = parser.parse_args()
    if asked.speed:
        print_speed(asked.labels, asked.rows)
    else:
        print_coverage(asked.repeats, asked.case)


if __name__ == "__main__":
    main()
