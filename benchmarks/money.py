"""How often the intervals of money hold the truth, on simulated rows with lognormal amounts.

The runs are measured and ranked by evallog's own code, at fixed thresholds. The true values are
known exactly, since a lognormal amount has a closed form on either side of a normal score.
"""

import argparse
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from benchmarks.tables import print_table, share
from evallog.basics.terms import Terms
from evallog.comparison.candidates import Candidate
from evallog.comparison.derived import Derived
from evallog.comparison.resampling import draw_candidates
from evallog.datasets.predictions import Predictions
from evallog.entries.events import DataSet
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.intervals import Uncertainty, interval
from evallog.metrics.measure import decided, measure_decided
from evallog.metrics.tally import summarize

MONEY = ("savings", "amount_recall", "expected_cost")
# How far the positives' scores lie above the negatives', for a first and a second model.
SKILLS = (2.5, 2.2)
THRESHOLD = 1.8
DRAWS = 2000
# The correlation between the two models' errors.
ALIKE = 0.8


@dataclass(frozen=True)
class Setting:
    """One way of simulating payments, and of pricing the mistakes on them."""

    positives: int
    sigma: float
    # The correlation between a positive's log amount and its score. Under 0, large frauds hide.
    tie: float = 0.0
    prevalence: float = 0.05
    # What alerting on everything costs, as a multiple of what alerting on nothing costs.
    review: float = 2.0
    # Whether a false alarm also costs a share of its row's amount, and not a constant.
    alarms_by_row: bool = False
    deploy_prevalence: float | None = None
    cluster_size: int = 1
    # The share of the negatives that is kept, each with the weight that makes up for the rest.
    kept: float = 1.0

    @property
    def mean_amount(self):
        return np.exp(self.sigma**2 / 2)

    @property
    def alarm_cost(self):
        prevalence = self.deploy_prevalence or self.prevalence
        return self.review * self.mean_amount * prevalence / (1 - prevalence)

    def plan(self):
        terms = {"cost_fn_col": "amount", "cost_fp": self.alarm_cost}
        if self.alarms_by_row:
            terms |= {"cost_fp_col": "amount", "cost_fp": self.alarm_cost / self.mean_amount}
        return terms | {"metric": "savings", "deploy_prevalence": self.deploy_prevalence}

    def truth(self, skill):
        prevalence = self.deploy_prevalence or self.prevalence
        caught = NormalDist().cdf(skill + self.tie * self.sigma - THRESHOLD)
        never, always = prevalence * self.mean_amount, (1 - prevalence) * self.alarm_cost
        cost = never * (1 - caught) + always * NormalDist().cdf(-THRESHOLD)
        savings = 1 - cost / min(never, always)
        return {"savings": savings, "amount_recall": caught, "expected_cost": cost}

    def predictions(self, rng):
        """Return the two models' scores for one sample of rows."""
        clusters = round(self.positives / self.prevalence / self.cluster_size)
        cluster = np.repeat(np.arange(clusters), self.cluster_size)
        label = (rng.random(clusters) < self.prevalence)[cluster]

        def normal():
            # Half of the variance belongs to the cluster.
            return (rng.normal(size=clusters)[cluster] + rng.normal(size=len(label))) / 2**0.5

        shared = normal()
        tie = self.tie * label / ALIKE**0.5
        amount = np.exp(self.sigma * (tie * shared + np.sqrt(1 - tie**2) * normal()))
        rows = Predictions(
            ("0", "1"),
            label.astype(np.int16),
            amounts={"amount": amount},
            weights=np.where(label, 1, 1 / self.kept) if self.kept < 1 else None,
            clusters=cluster.astype(np.uint64) if self.cluster_size > 1 else None,
        )
        kept = label | (rng.random(len(label)) < self.kept)
        scores = [s * label + ALIKE**0.5 * shared + (1 - ALIKE) ** 0.5 * normal() for s in SKILLS]
        return [replace(rows, scores=score).take(kept) for score in scores]


SETTINGS = {
    **{
        f"{positives:,} positives, σ {sigma:g}": Setting(positives, sigma, prevalence=prevalence)
        for sigma in (1, 1.5, 2)
        for positives, prevalence in ((50, 0.05), (200, 0.05), (1000, 0.2))
    },
    "200, σ 1.5, large frauds score lower": Setting(200, 1.5, tie=-0.4),
    "200, σ 1.5, large frauds score higher": Setting(200, 1.5, tie=0.4),
    "200, σ 1.5, reviewing all is cheaper than none": Setting(200, 1.5, review=0.4),
    "200, σ 1.5, false alarms by row too": Setting(200, 1.5, alarms_by_row=True),
    "200, σ 1.5, deployed at 0.5%": Setting(200, 1.5, deploy_prevalence=0.005),
    "200, σ 1.5, clusters of 5": Setting(200, 1.5, cluster_size=5),
    "200, σ 1.5, a fifth of the negatives": Setting(200, 1.5, kept=0.2),
}


def candidate(name, rows, terms):
    """Return a model as a ranking holds it, without the time that a log would take."""
    repeats = decided(rows, THRESHOLD, None)
    measurement = measure_decided(repeats, terms)
    totals, metrics, floors_met = summarize(measurement, rows.classes, terms)
    figures = Derived(
        id=name,
        seed=None,
        classes=list(rows.classes),
        measurement=measurement,
        totals=totals,
        metrics=metrics,
        floors_met=floors_met,
        weighted=rows.weights is not None,
        data=DataSet("simulated", name, pairable=True),
        cut=THRESHOLD,
        clusters=describe_clusters(rows, [repeats[0].predicted], 1),
    )
    return Candidate(name, [], terms, [figures])


def simulate(setting, repeats, rng):
    """Return how often each interval holds the truth, and the median widths of savings and gap."""
    terms, (truth, rival_truth) = Terms(1, **setting.plan()), map(setting.truth, SKILLS)
    truth["gap"] = truth["savings"] - rival_truth["savings"]
    held, widths = [], []
    for _ in range(repeats):
        sets = dict(zip("ab", setting.predictions(rng), strict=True))
        first, second = (candidate(name, rows, terms) for name, rows in sets.items())
        uncertainty = Uncertainty(first.measured[0].measurement, 2, DRAWS)
        ends = uncertainty.metrics(terms, MONEY)
        drawn, rival = draw_candidates([first, second], lambda data, s=sets: s[data.name], DRAWS)
        ends["gap"] = interval(drawn.minus(rival), first.value - second.value)
        held.append([low <= truth[name] <= high for name, (low, high) in ends.items()])
        widths.append([np.ptp(ends["savings"]), np.ptp(ends["gap"])])
    return dict(zip(ends, np.mean(held, 0), strict=True)), np.median(widths, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    repeats = parser.parse_args().repeats

    def row(number, name):
        held, widths = simulate(SETTINGS[name], repeats, np.random.default_rng(number))
        return [name, *map(share, held.values()), *(f"{width:.2f}" for width in widths)]

    header = ["Rows", "Savings", "Amount recall", "Expected cost", "Paired gap"]
    header += ["Width: savings", "Width: gap"]
    print_table(header, (row(*numbered) for numbered in enumerate(SETTINGS)))


if __name__ == "__main__":
    main()
