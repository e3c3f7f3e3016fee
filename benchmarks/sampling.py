"""Measures how often intervals cover the truth where labels were sampled by score. All simulated.

Two models score a population. Every row on which a model alerts is labelled, and so is a small
share of the other rows, which are weighted up. The truth is each figure on the whole population.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.tables import print_table, share
from evallog.basics.terms import Terms
from evallog.comparison.candidates import Candidate
from evallog.comparison.resampling import draw_candidates
from evallog.datasets.predictions import Categories, Predictions
from evallog.entries.events import DataSet
from evallog.evaluation.thresholds import choose_threshold
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.curves import Curve
from evallog.metrics.intervals import Uncertainty, interval
from evallog.metrics.measure import measure, measure_decided, measure_groups
from evallog.metrics.quality import score_quality
from evallog.metrics.tally import Tally

TERMS = Terms(beta=2)
FLOOR = Terms(beta=0.5, min_recall=0.6, recall_confidence=0.95)
POPULATION, ROWS, CLUSTER, DRAWS = 1_000_000, 50_000, 20, 1_000
FIGURES = ("recall", "precision", "fbeta", "group", "gap", "average_precision", "roc_auc")


@dataclass(frozen=True)
class Design:
    # The share of the rows without an alert that are labelled.
    rate: float = 0.01
    skill: float = 3.0
    threshold: float = 2.5
    prevalence: float = 0.01
    # The share of the positives that score like negatives.
    hidden: float = 0.0
    # Rows nearer the threshold are labelled more often.
    strata: bool = False
    # Without this, only the second model's alerts are all labelled, and the first is measured.
    both_models: bool = True
    clustered: bool = False
    classes: int = 2


DESIGNS = {
    "1% of the rest": Design(),
    "0.2% of the rest": Design(rate=0.002),
    "5% of the rest": Design(rate=0.05),
    "A weak model": Design(skill=2.0, prevalence=0.02),
    "A strong model": Design(skill=4.2),
    "A tenth of the positives score like negatives": Design(skill=4.0, hidden=0.1),
    "Four strata by score": Design(strata=True, rate=0.005),
    "Strata, and a tenth score like negatives": Design(strata=True, rate=0.005, hidden=0.1),
    "Clusters of 20 rows": Design(clustered=True),
    "Four classes": Design(classes=4),
    "Sampled by another model's alerts": Design(both_models=False),
}


@dataclass(frozen=True)
class SimulatedRun:
    """The few facts of a run that a comparison's draws read."""

    id: str
    classes: list
    measurement: object
    metrics: dict
    clusters: object
    data: DataSet
    cut = folds = None
    cross_validated, floors_met = False, True
    focus = 1

    @property
    def binary(self):
        return len(self.classes) == 2


class Population:
    def __init__(self, design, rng):
        self.design = design
        self.classes = tuple(map(str, range(design.classes)))

        def by_cluster():
            return np.repeat(rng.normal(size=POPULATION // CLUSTER), CLUSTER)

        risk = np.full(POPULATION, design.prevalence * (design.classes - 1))
        if design.clustered:
            risk = risk * np.exp(by_cluster() - 0.5)
        rare = rng.integers(1, design.classes, POPULATION)
        labels = np.where(rng.random(POPULATION) < risk, rare, 0).astype(np.int16)
        visible = (labels > 0) & (rng.random(POPULATION) >= design.hidden)
        shared = rng.normal(size=POPULATION)
        if design.clustered:
            shared = 0.6 * by_cluster() + 0.8 * shared
        self.models, self.scores = [], []
        for skill in (design.skill, design.skill - 0.3):
            scores = skill * visible + 0.9 * shared + 0.19**0.5 * rng.normal(size=POPULATION)
            guess = rng.integers(1, design.classes, POPULATION)
            named = np.where(visible & (rng.random(POPULATION) < 0.9), labels, guess)
            predicted = np.where(scores >= design.threshold, named, 0).astype(np.int16)
            self.scores.append(scores)
            self.models.append(Predictions(self.classes, labels, predicted=predicted))
        self.rates = self._labelling_rates()
        self.truth = self._truth()

    def _labelling_rates(self):
        design = self.design
        rates = np.full(POPULATION, design.rate)
        if design.strata:
            cuts = np.quantile(self.scores[0], [0.5, 0.8, 0.93])
            rates *= np.array([1, 2, 6, 20])[np.searchsorted(cuts, self.scores[0])]
        for model in self.models if design.both_models else self.models[1:]:
            rates[model.predicted > 0] = 1
        return rates

    def _truth(self):
        first, second = (Tally.of(measure(m, None), len(self.classes)) for m in self.models)
        truth = {name: first.metric(name, TERMS) for name in ("recall", "precision", "fbeta")}
        truth["group"] = truth["fbeta"]
        truth["gap"] = truth["fbeta"] - second.metric("fbeta", TERMS)
        self.curve = Curve(self.models[0].labels > 0, self.scores[0])
        truth["average_precision"] = self.curve.average_precision()
        truth["roc_auc"] = self.curve.roc_auc()
        return truth

    def sample(self, rng):
        """Return each model's labelled rows from one fresh test set, and the first one's scores."""
        starts = rng.integers(0, POPULATION // CLUSTER, ROWS // CLUSTER) * CLUSTER
        rows = (starts[:, None] + np.arange(CLUSTER)).ravel()
        labelled = np.flatnonzero(rng.random(ROWS) < self.rates[rows])
        rows = rows[labelled]
        facts = {
            "weights": 1 / self.rates[rows],
            "clusters": (labelled // CLUSTER).astype(np.uint64) if self.design.clustered else None,
            "groups": {"site": Categories(("a", "b"), (labelled < ROWS // 4).astype(np.int16))},
        }
        return [replace(model.take(rows), **facts) for model in self.models], self.scores[0][rows]


def gap_interval(models):
    candidates = []
    for number, rows in enumerate(models):
        measurement = measure_decided([rows], TERMS)
        metrics = {"fbeta": float(Tally.of(measurement, len(rows.classes)).metric("fbeta", TERMS))}
        data = DataSet("set", rows="set", outputs=str(number), pairable=True)
        clusters = describe_clusters(rows, [rows.predicted], 1)
        run = SimulatedRun(str(number), list(rows.classes), measurement, metrics, clusters, data)
        candidates.append(Candidate(run.id, [run], TERMS))
    first, second = draw_candidates(candidates, lambda data: models[int(data.outputs)], DRAWS)
    return interval(first.minus(second), first.value - second.value)


def simulate(design, repeats, rng):
    """Return, by figure, whether each sample's interval held the truth, and each width.

    `floor_found` says whether a threshold was claimed to meet the recall floor with confidence,
    and `floor_false` whether such a claim was made and was wrong.
    """
    population = Population(design, rng)
    held, widths = defaultdict(list), defaultdict(list)
    for _ in range(repeats):
        models, scores = population.sample(rng)
        whole = measure_decided(models[:1], TERMS)
        ends = Uncertainty(whole, design.classes, DRAWS).metrics(TERMS, FIGURES[:3])
        group = measure_groups(models[:1], TERMS)["site"]["b"]
        ends["group"] = Uncertainty(group, design.classes, DRAWS, within=whole).metric(
            "fbeta", TERMS
        )
        ends["gap"] = gap_interval(models)
        if design.classes == 2:
            scored = replace(models[0], scores=scores, predicted=None)
            ends |= score_quality(scored).intervals
            threshold, facts, _ = choose_threshold(scored, Curve.of(scored), FLOOR)
            too_low = population.curve.at(threshold).recall < FLOOR.min_recall
            held["floor_found"].append(facts["floors_feasible"])
            held["floor_false"].append(facts["floors_feasible"] and too_low)
        for figure, (low, high) in ends.items():
            held[figure].append(low <= population.truth[figure] <= high)
            widths[figure].append(high - low)
    return held, widths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    repeats = parser.parse_args().repeats

    def row(number, name):
        held, widths = simulate(DESIGNS[name], repeats, np.random.default_rng(number))
        cells = [
            f"{100 * np.mean(held[figure]):.1f} ({np.mean(widths[figure]):.2f})"
            if figure in held
            else ""
            for figure in FIGURES
        ]
        if "floor_found" not in held:
            return [name, *cells, "", ""]
        return [
            name,
            *cells,
            *(share(np.mean(held[key])) for key in ("floor_found", "floor_false")),
        ]

    header = ["Design", "Recall", "Precision", "F2", "A group's F2", "Gap in F2"]
    header += ["Average precision", "ROC AUC", "Floor claimed", "Claimed falsely"]
    print_table(header, (row(number, name) for number, name in enumerate(DESIGNS)))


if __name__ == "__main__":
    main()
