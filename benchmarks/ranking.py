"""How often `compare` covers the truth, crowns one of equals, and finds a real gap. All simulated.

A run flags a row when `skill * label + noise` passes a fixed threshold. Most of the noise belongs
to the row, so runs make the same mistakes, as real models do. Skill varies from seed to seed.
"""

import argparse
import functools
import itertools
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from benchmarks.tables import print_table, share
from evallog.basics.terms import Terms
from evallog.comparison.candidates import CandidateSet, candidates
from evallog.comparison.ranking import Ranking
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet, PlanVersion
from evallog.evaluation.deciding import decision_at
from evallog.evaluation.requests import RunInfo
from evallog.evaluation.runs import run_record
from evallog.evaluation.threshold_rules import OperatingPoint
from evallog.metrics.cells import from_rates
from evallog.metrics.intervals import interval
from evallog.metrics.measure import measure

PLAN = PlanVersion(experiment="simulated", version=1, terms=Terms(beta=2), rationale="Simulated.")
PREVALENCE, THRESHOLD, SKILL, GAP, SHARED = 0.1, 1.7, 2.2, 0.4, 0.7
# How much skill varies between seeds, for the first model and for the others.
SEED_NOISE = {"steady": (0.02, 0.02), "noisy": (0.2, 0.2), "mixed": (0.2, 0.04)}
above = np.vectorize(lambda z: 1 - NormalDist().cdf(z))


def true_value(skill, spread=0.0):
    """F2 in the population, averaged over the skills that seeds can have."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    cells = from_rates(PREVALENCE, above(THRESHOLD - skill - spread * nodes), above(THRESHOLD))
    return float(cells.fbeta(2) @ weights / weights.sum())


@functools.cache
def skill_for(skill, spread):
    """The mean skill at which a model with this spread is exactly as good as a steady one."""
    tried = np.linspace(skill - 0.1, skill + 0.1, 41)
    return np.interp(true_value(skill), [true_value(each, spread) for each in tried], tried)


@dataclass(frozen=True)
class Cell:
    positives: int
    seeds: int
    models: int
    training: str

    def rank(self, gap, rng):
        """A ranking on one fresh test set, and each model's target. Model 0 is better by `gap`."""
        labels = np.zeros(2, np.int16)
        while not labels.any():
            labels = (rng.random(int(self.positives / PREVALENCE)) < PREVALENCE).astype(np.int16)
        shared = SHARED**0.5 * rng.normal(size=len(labels))
        runs, kept, targets = [], {}, {}
        for model in map(str, range(self.models)):
            # With one seed the target is that seed's own value, so equal models have equal skill.
            spread = SEED_NOISE[self.training][model != "0"] if self.seeds > 1 else 0.0
            skill = skill_for(SKILL + gap * (model == "0"), spread)
            targets[model] = true_value(skill, spread)
            for seed in range(self.seeds):
                scores = rng.normal(skill, spread) * labels + shared
                scores += (1 - SHARED) ** 0.5 * rng.normal(size=len(labels))
                key = f"{model}/{seed}"
                kept[key] = Predictions(("0", "1"), labels, scores=scores)
                runs.append(as_run(model, seed, key, kept[key]))
        field = CandidateSet(PLAN, "test", "set", None, candidates(runs, PLAN.terms))
        return Ranking.of(field, lambda data: kept[data.outputs], 1000), targets


def as_run(model, seed, key, rows):
    measurement = measure(replace(rows, scores=None, predicted=rows.decide(THRESHOLD)), None)
    point = OperatingPoint(THRESHOLD, "external")
    decision = decision_at(RunInfo(PLAN.experiment, model, seed), PLAN, point)
    run = run_record(decision, PLAN, measurement, "test", "scores", ["0", "1"])
    return replace(run, id=key, test=DataSet("set", rows="set", outputs=key, pairable=True))


def simulate(cell, repeats, rng):
    """Half the repeats have equal models and half a real gap; coverage is taken over both."""
    values, gaps, crowned = [], [], {0: [], GAP: []}
    for gap in (0, GAP) * repeats:
        ranking, targets = cell.rank(gap, rng)
        by_name = {each.name: each for each in ranking.ranked}
        for name in "01":
            low, high = interval(ranking.draws[by_name[name]].both, by_name[name].value, (0, 1))
            values.append((low <= targets[name] <= high, high - low))
        low, high = ranking.gap(by_name["0"], by_name["1"])[1]
        gaps.append((low <= targets["0"] - targets["1"] <= high, high - low))
        winner = ranking.winner
        crowned[gap].append(winner is not None and (not gap or winner.name == "0"))
    return {
        "value": np.mean(values, axis=0),
        "difference": np.mean(gaps, axis=0),
        "false_winners": np.mean(crowned[0]),
        "power": np.mean(crowned[GAP]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats, rng = parser.parse_args().repeats, np.random.default_rng(2)
    kinds = [(1, "steady"), *itertools.product((2, 3, 10), SEED_NOISE)]
    cells = [
        Cell(positives, seeds, models, training)
        for positives, (seeds, training), models in itertools.product(
            (10, 30, 200, 1000), kinds, (2, 10)
        )
        if models == 2 or training != "mixed"
    ]

    def row(cell):
        found = simulate(cell, repeats, rng)
        covers = (
            f"{share(found[key][0])} ({found[key][1]:.3f})" for key in ("value", "difference")
        )
        return [*vars(cell).values(), *covers, share(found["false_winners"]), share(found["power"])]

    print(f"The real gap is {true_value(SKILL + GAP) - true_value(SKILL):.3f} in F2.\n")
    header = ["Positives", "Seeds", "Models", "Training", "Value covered (width)"]
    print_table(
        [*header, "Difference covered (width)", "Winner among equals", "Power"], map(row, cells)
    )


if __name__ == "__main__":
    main()
