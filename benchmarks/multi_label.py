"""How often the intervals of multi-label runs cover the truth, and how fast those runs record.

All data is simulated. A row that has one label tends to have others, and a hard row fools every
model on every label. With `--speed`, one run of many labels is timed against a run for each label.
"""

import argparse
import os
import subprocess
import sys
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
from evallog.comparison.candidates import Candidate, CandidateSet, candidates
from evallog.comparison.derived import Derived
from evallog.comparison.label_draws import draw_by_label_sets
from evallog.comparison.label_ranking import label_reversals, values_by_label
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
from evallog.metrics.measure import joined, measure, pooled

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
# On a label where the order reverses, the other model's positives score this much higher.
REVERSAL = 0.6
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


def measured(rows):
    return {label: measure(rows.part(label), None) for label in rows.labels}


def as_run(model, rows):
    decision = decision_at(RunInfo(PLAN.experiment, model), PLAN, OperatingPoint(None, "external"))
    own = LabelDecision(None, "external", "declared")
    decision = replace(decision, by_label=dict.fromkeys(rows.labels, own))
    measurement = joined_on(rows, measured(rows), decision, TERMS)
    run = run_record(decision, PLAN, measurement, "test", "scores", list(CLASSES))
    return replace(run, id=model, test=DataSet("set", rows="set", outputs=model, pairable=True))


class Kept(dict):
    """Stands where a log's loader of kept predictions would."""

    def labels(self, data):
        return self[data.outputs]


def rank(case, skills, rng):
    kept = Kept(zip(skills, case.draw(skills.values(), rng), strict=True))
    ranked = candidates([as_run(model, rows) for model, rows in kept.items()], TERMS)
    return Ranking.of(CandidateSet(PLAN, "test", "set", None, ranked), kept, DRAWS), kept


def trial(case, gap, rng):
    """What one test set shows of two models, of which "a" is better by `gap` on every label."""
    skills = {"a": case.skills(gap), "b": case.skills(0)}
    ranking, kept = rank(case, skills, rng)
    by_name = {candidate.name: candidate for candidate in ranking.ranked}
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
        found["false_reversal"] = [bool(label_reversals(ranking, [ranking.ranked]))]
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


def pooled_trial(case, sets, gap, rng):
    """What `compare --across` shows of the same two models on several fresh test sets."""
    skills = {"a": case.skills(gap), "b": case.skills(0)}
    drawn = [case.draw(skills.values(), rng) for _ in range(sets)]
    on_sets = {}
    for model, own in zip(skills, zip(*drawn, strict=True), strict=True):
        parts, run = [joined(measured(rows), len(rows)) for rows in own], as_run(model, own[0])
        whole = Derived.of(run, pooled(parts), list(CLASSES), TERMS)
        on_sets[Candidate(model, [run], TERMS, [whole])] = [parts]
    ranked, draws = list(on_sets), draw_by_label_sets(on_sets, DRAWS)
    ranking = Ranking(CandidateSet(PLAN, "test", None, None, ranked), draws)
    present = [value is not None for value in values_by_label(ranked[0]).values()]
    first, second = (case.true_cells(own).fbeta(2)[present].mean() for own in skills.values())
    macro = held(draws[0].interval_of(ranked[0]), first)
    return macro, held(ranking.gap(*ranked)[1], first - second)


def reversal_found(case, label, rng):
    """Whether a label is reported on which the generally worse model is really far better."""
    skills = {"a": case.skills(GAP), "b": case.skills(0)}
    skills["b"][label] += GAP + REVERSAL
    ranking, _ = rank(case, skills, rng)
    pair = sorted(ranking.ranked, key=lambda candidate: candidate.name)
    return case.names[label] in [swap["label"] for swap in label_reversals(ranking, [pair])]


def print_pooling(repeats):
    def row(case, sets):
        rng = np.random.default_rng([26, sets])
        trials = [pooled_trial(case, sets, gap, rng) for gap in (0, GAP) * (repeats // 2)]
        return [case.title, sets, *map(covered_text, np.mean(trials, axis=0))]

    header = ["Each set", "Sets pooled", "Macro covered (width)", "Gap covered (width)"]
    print_table(header, (row(CASES[place], sets) for place in (0, 4) for sets in (3, 8)))


def print_reversals(repeats):
    def row(label):
        found = [reversal_found(case, label, rng) for _ in range(repeats // 3)]
        values = (case.true_cells(case.skills(gap)).fbeta(2) for gap in (GAP, GAP + REVERSAL))
        lead = -np.subtract(*values)[label]
        return [round(case.prevalences[label] * case.rows), f"{lead:.2f}", share(np.mean(found))]

    case, rng = CASES[1], np.random.default_rng(26)
    print_table(
        ["Positives of the label", "True lead in F2", "Reversal shown"], map(row, (3, 6, 9))
    )


def covered_text(found):
    return f"{share(found[0])} ({found[1]:.3f})"


def print_coverage(repeats):
    def row(place):
        found = simulate(CASES[place], repeats, np.random.default_rng([26, place]))
        covers = (covered_text(found[key]) for key in intervals)
        return [CASES[place].title, *covers, *(share(found[key]) for key in rates)]

    intervals, rates = ("macro", "micro", "gap"), ("false_winner", "false_reversal", "power")
    header = ["Case", *(f"{key.title()} covered (width)" for key in intervals)]
    print_table(
        [*header, "Winner among equals", "Reversal among equals", "Power"],
        map(row, range(len(CASES))),
    )


def wide_table(name, labels, rows, rng):
    columns = {"id": [f"{name}{row}" for row in range(rows)]}
    for place, prevalence in enumerate(np.geomspace(0.002, 0.1, labels)):
        true = (rng.random(rows) < prevalence).astype(int)
        columns[f"tag{place}"] = true
        columns[f"tag{place}_score"] = 1 / (1 + np.exp(4 - 3 * true - rng.normal(size=rows)))
    return pd.DataFrame(columns)


def seconds():
    """The time on the clock, and the CPU time of this process and its finished children."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def record_in_python(database, experiment, splits):
    with evallog.connect(database) as log:
        start = seconds()
        log.record(experiment, model="gbm", **splits)
        return seconds() - start


def record_by_command(database, experiment, splits):
    words = [sys.executable, "-m", "evallog", "record", experiment, "--model", "gbm"]
    for split, table in splits.items():
        file = database.with_name(f"{split}.csv")
        table.to_csv(file, index=False)
        words += [f"--{split}", file]
    start = seconds()
    subprocess.run([*words, "--db", database], check=True, capture_output=True)
    return seconds() - start


def time_both(record, labels, rows):
    """The seconds for one run of all labels, and for a run of each label from its own columns."""
    rng = np.random.default_rng(26)
    splits = {name: wide_table(name, labels, rows, rng) for name in ("validation", "test")}
    tags = [f"tag{place}" for place in range(labels)]

    def only(tag):
        names = {"id": "id", tag: "label", f"{tag}_score": "score"}
        return {split: table[list(names)].rename(columns=names) for split, table in splits.items()}

    with tempfile.TemporaryDirectory() as folder:
        whole, alone = Path(folder, "whole.db"), Path(folder, "alone.db")
        for database, experiments in ((whole, ["tags"]), (alone, tags)):
            with evallog.connect(database) as log:
                for name in experiments:
                    log.plan(name, multi_label=database == whole, beta=2, rationale=REASON)
        return record(whole, "tags", splits), sum(record(alone, tag, only(tag)) for tag in tags)


def print_speed(labels, rows):
    # The first run of a process pays for its imports.
    time_both(record_in_python, 2, 20_000)
    ways = {"Command, CSV files": record_by_command, "Python, DataFrames": record_in_python}
    print(f"Validation and test have {rows:,} rows each.\n")
    print_table(
        ["How", "Seconds", f"One run of {labels} labels", f"{labels} two-class runs", "Ratio"],
        (
            [how, kind, f"{one:.2f}", f"{many:.2f}", f"{one / many:.2f}"]
            for how, record in ways.items()
            for kind, one, many in zip(
                ("Clock", "CPU"), *time_both(record, labels, rows), strict=True
            )
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--labels", type=int, default=30)
    parser.add_argument("--rows", type=int, default=100_000)
    asked = parser.parse_args()
    if asked.speed:
        print_speed(asked.labels, asked.rows)
    else:
        print_coverage(asked.repeats)
        print_pooling(asked.repeats)
        print_reversals(asked.repeats)


if __name__ == "__main__":
    main()
