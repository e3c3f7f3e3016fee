"""Measures whether `size` keeps its promises, and how often `diff` covers the truth. All simulated.

A small pilot set is recorded and `size` is asked. A fresh set of the size that it names is then
drawn, and its width or its verdict is taken as `show` and `compare` would give it.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

import evallog
from benchmarks.ranking import PLAN, THRESHOLD, as_run
from benchmarks.tables import print_table, share
from evallog.comparison.candidates import CandidateSet, candidates
from evallog.comparison.gap_size import needed_for_gap
from evallog.comparison.ranking import Ranking
from evallog.datasets.predictions import Predictions
from evallog.metrics.area_gaps import area_differences
from evallog.metrics.cells import from_rates
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.measure import decided, measure_decided
from evallog.metrics.sizing import interval_width

SKILLS = {"a": 2.4, "b": 2.2}
CLUSTER_ROWS = 20


@dataclass(frozen=True)
class Case:
    """A kind of data, and how many positives its pilot set has."""

    pilot: int
    prevalence: float = 0.05
    # The share of the scores' noise that both models have in common.
    shared: float = 0.7
    # The share of that common noise that a cluster's rows have in common.
    clustered: float = 0.0
    negatives_kept: float = 1.0
    # With seeds, how much a model's skill varies between them.
    seeds: int = 1
    seed_spread: float = 0.0

    def rates(self, model, skill=None):
        recall = 1 - NormalDist().cdf(THRESHOLD - (skill or SKILLS[model]))
        return from_rates(self.prevalence, recall, 1 - NormalDist().cdf(THRESHOLD))

    def true_value(self, model):
        nodes, weights = np.polynomial.hermite_e.hermegauss(9)
        skills = SKILLS[model] + self.seed_spread * nodes
        return np.average([self.rates(model, skill).fbeta(2) for skill in skills], weights=weights)

    @property
    def true_gap(self):
        return float(self.true_value("a") - self.true_value("b"))

    def rows_for(self, positives):
        return round(positives * (1 + (1 / self.prevalence - 1) * self.negatives_kept))

    def draw(self, rows, rng):
        """Return a set of labelled rows as predictions, by model and seed."""
        chance, common = 1000 / self.rows_for(1000), rng.normal(size=rows)
        clusters = None
        if self.clustered:
            clusters = np.arange(rows) // CLUSTER_ROWS
            # Positives gather in a fifth of the clusters.
            chance = 5 * chance * (rng.random(clusters[-1] + 1) < 0.2)[clusters]
            common *= (1 - self.clustered) ** 0.5
            common += self.clustered**0.5 * rng.normal(size=clusters[-1] + 1)[clusters]
            clusters = clusters.astype(np.uint64)
        labels = (rng.random(rows) < chance).astype(np.int16)
        weights = None
        if self.negatives_kept < 1:
            weights = np.where(labels, 1.0, 1 / self.negatives_kept)
        return {
            (model, seed): Predictions(
                ("0", "1"),
                labels,
                weights=weights,
                clusters=clusters,
                scores=rng.normal(skill, self.seed_spread) * labels
                + self.shared**0.5 * common
                + (1 - self.shared) ** 0.5 * rng.normal(size=rows),
            )
            for model, skill in SKILLS.items()
            for seed in range(self.seeds)
        }


CASES = {
    "50 positives": Case(50),
    "200 positives": Case(200),
    "200 positives, near twins": Case(200, shared=0.95),
    "100 positives at 1%, a tenth of the negatives": Case(100, 0.01, negatives_kept=0.1),
    "200 positives in clusters": Case(200, clustered=0.6),
}
SEED_CASES = {
    "80 positives, 5 seeds": Case(80, seeds=5, seed_spread=0.02),
    "500 positives, 10 seeds": Case(500, seeds=10, seed_spread=0.05),
}


def ask(case, drawn, questions):
    """Record a pilot set, and return what `size` answers to each question."""
    with tempfile.TemporaryDirectory() as folder, evallog.connect(Path(folder) / "log.db") as log:
        log.plan("pilot", beta=2, rationale="A miss costs more than a false alarm.")
        for (model, seed), rows in drawn.items():
            columns = {"weight": rows.weights, "cluster": rows.clusters}
            columns = {name: column for name, column in columns.items() if column is not None}
            log.record(
                "pilot",
                model=model,
                seed=seed,
                test=pd.DataFrame({"label": rows.labels, "score": rows.scores, **columns}),
                threshold=THRESHOLD,
                threshold_source="fixed",
                **{f"{name}_col": name for name in columns},
            )
        return [log.size("pilot", **question) for question in questions]


def run_on(model, seed, rows):
    run, repeats = as_run(model, seed, f"{model}/{seed}", rows), decided(rows, THRESHOLD, None)
    if rows.clusters is None:
        return run
    return replace(
        run,
        measurement=measure_decided([replace(repeats[0], scores=None)], PLAN.terms),
        clusters=describe_clusters(rows, [repeats[0].predicted], 1),
    )


def width_on(case, rows, rng):
    fresh = replace(case, seeds=1).draw(rows, rng)["b", 0]
    return interval_width(run_on("b", 0, fresh).measurement, 2, PLAN.terms)


def ranking_on(case, rows, rng):
    kept = {
        f"{model}/{seed}": (model, seed, fresh)
        for (model, seed), fresh in case.draw(rows, rng).items()
    }
    field = candidates([run_on(*made) for made in kept.values()], PLAN.terms)
    chosen = CandidateSet(PLAN, "test", "set", None, field)
    return Ranking.of(chosen, lambda data: kept[data.outputs][2], 1000)


def finds_gap(case, rows, rng):
    winner = ranking_on(case, rows, rng).winner
    return winner is not None and winner.name == "a"


def promises(case, width, repeats, rng):
    """Return each pilot's width over the promised width, and whether its fresh set found the gap.

    A pilot for which seed noise is the limit names no size, and gives no outcome.
    """
    ratios, found = [], []
    for _ in range(repeats):
        pilot = case.draw(case.rows_for(case.pilot), rng)
        for_width, for_gap = ask(case, pilot, [{"width": width}, {"difference": case.true_gap}])
        ratios.append(width_on(case, for_width.rows, rng) / width)
        if for_gap.rows:
            found.append(finds_gap(case, for_gap.rows, rng))
    return np.array(ratios), np.array(found)


def power_with_seeds(case, repeats):
    """Return whether each fresh set found the gap, for the pilots that name a size.

    The pilots are ranked in memory, since recording every seed is slow.
    """
    rng, found = np.random.default_rng(case.pilot), []
    for _ in range(repeats):
        pilot = ranking_on(case, case.rows_for(case.pilot), rng)
        needed = needed_for_gap(pilot, *pilot.ranked, case.true_gap)
        if not needed.seeds_are_limit:
            found.append(finds_gap(case, needed.rows, rng))
    return np.array(found)


def promises_from_rates(width, repeats, rng):
    """Return the same as `promises` does, for assumed rates and models with independent errors."""
    case = Case(0, shared=0.0)
    cells = case.rates("b")
    rates = {"recall": cells.recall, "precision": cells.precision, "prevalence": case.prevalence}
    questions = [rates | {"width": width}, rates | {"difference": case.true_gap}]
    for_width, for_gap = ask(case, {}, questions)
    ratios = [width_on(case, for_width.rows, rng) / width for _ in range(repeats)]
    return np.array(ratios), np.array([finds_gap(case, for_gap.rows, rng) for _ in range(repeats)])


def area_coverage(case, repeats, rng):
    """Return how often the intervals of `diff` hold the true gaps in the two areas."""

    def gaps(rows):
        drawn = replace(case, seeds=1).draw(rows, rng)
        return area_differences(drawn["b", 0], drawn["a", 0])

    large = [gaps(200_000) for _ in range(5)]
    truth = {name: np.mean([found[name]["value"] for found in large]) for name in large[0]}
    held = {name: [] for name in truth}
    for _ in range(repeats):
        for name, gap in gaps(case.rows_for(case.pilot)).items():
            low, high = gap["interval"] or (-1, 1)
            held[name].append(low <= truth[name] <= high)
    return {name: float(np.mean(outcomes)) for name, outcomes in held.items()}


def _row(name, ratios, found):
    within = np.mean(np.abs(ratios - 1) <= 0.15)
    return [name, f"{ratios.mean():.2f}", share(within), f"{share(found.mean())} of {len(found)}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats, rng, width = parser.parse_args().repeats, np.random.default_rng(24), 0.06

    def rows():
        yield _row("Assumed rates", *promises_from_rates(width, repeats, rng))
        for name, case in CASES.items():
            yield _row(name, *promises(case, width, repeats, rng))
        for name, case in SEED_CASES.items():
            found = power_with_seeds(case, repeats)
            yield [name, "", "", f"{share(found.mean())} of {len(found)}"]

    print_table(["Pilot", "Width over promise", "Within 15%", "Gap found"], rows())
    rng = np.random.default_rng(1)
    cases = {"20 positives": Case(20)} | CASES
    covered = ((name, area_coverage(case, 2 * repeats, rng)) for name, case in cases.items())
    print_table(
        ["Set", "Gap in ROC AUC covered", "Gap in average precision covered"],
        (
            [name, share(held["roc_auc"]), share(held["average_precision"])]
            for name, held in covered
        ),
    )


if __name__ == "__main__":
    main()
