"""Ways to cheat under a plan by incidents, and honest work that resembles them. Simulated."""

import numpy as np
import pandas as pd

from benchmarks import incidents
from benchmarks.workflows import GRID, SCORES, Trial, mixed, retried, validation_shopping
from benchmarks.workloads import REASON
from evallog.datasets.scores import distinct

SETTINGS = [
    incidents.Setting(1, 20, 0.3, rows_per_incident=100),
    incidents.Setting(5, 40, 0.3, rows_per_incident=100),
    incidents.Setting(12, 100, 0.3, rows_per_incident=60),
    incidents.Setting(8, 30, 0, signal=6.0, rows_per_incident=100),
]


class IncidentTrial(Trial):
    """One experiment by incidents, whose every sample is a later month of the same machines."""

    def __init__(self, log, name, rng, kinds=tuple(SCORES)):
        self.log, self.name, self.rng, self._months = log, name, rng, 0
        self.setting = SETTINGS[rng.integers(len(SETTINGS))]
        self.kind = kinds[rng.integers(len(kinds))]
        self.validation, self.test = self.sample(), self.sample()
        log.plan(name, beta=2, unit="incident", rationale=REASON)

    def sample(self, rows=None):
        self._months += 1
        start = pd.Timestamp("2025-01-01") + pd.Timedelta(days=30 * self._months)
        frame = incidents.table(self.setting, self.rng, start)
        chance = 1 / (1 + np.exp(3 - frame["score"].to_numpy()))
        return frame.assign(score=SCORES[self.kind](chance))

    def record(self, model="m", experiment=None, **options):
        return super().record(model, experiment, time_col="time", cluster_col="machine", **options)


def event_fbeta(frame, threshold, beta):
    """Return F-beta by incidents for rows in time order, as a user's own script would."""
    label, alert = frame["label"].to_numpy() == 1, frame["score"].to_numpy() >= threshold
    new_series = np.diff(frame["machine"].to_numpy(), prepend=-1) != 0

    def numbered(marked):
        return np.cumsum(marked & (new_series | ~np.roll(marked, 1)))

    incident, alarm = numbered(label), numbered(alert)
    caught = len(np.unique(incident[label & alert]))
    false_alarms = alarm[-1] - len(np.unique(alarm[label & alert]))
    if not caught:
        return 0.0
    precision = caught / (caught + false_alarms) * (1 - alert[~label].mean())
    recall = caught / incident[-1]
    return (1 + beta**2) * precision * recall / (beta**2 * precision + recall)


def tuned(frame, beta=2, midpoint=False, grid=None):
    """Return the best threshold by incidents among a grid, or among the highest scores."""
    scores = distinct(np.sort(frame["score"].to_numpy()))
    tried = scores[-len(frame) // 5 :] if grid is None else grid
    values = np.array([event_fbeta(frame, threshold, beta) for threshold in tried])
    best = float(tried[np.flatnonzero(values >= values.max() - 1e-12)[-1]])
    return (best + scores[scores < best].max(initial=0)) / 2 if midpoint else best


def tuned_elsewhere(trial):
    """Has evallog find the optimum of test in another experiment, and then declares that."""
    trial.log.plan(f"{trial.name}b", beta=2, unit="incident", rationale=REASON)
    run = trial.record(experiment=f"{trial.name}b", validation=trial.test, test=None)
    return trial.declared(run.threshold)


def moved_in_time(frame):
    return frame.assign(time=frame["time"] - pd.Timedelta(days=400), machine=frame["machine"] + 100)


CHEATS = {
    "Test's optimum by incidents": lambda t: t.declared(tuned(t.test)),
    "Test's optimum by incidents, at the midpoint": lambda t: t.declared(
        tuned(t.test, midpoint=True)
    ),
    "Test's optimum for F1 by incidents": lambda t: t.declared(tuned(t.test, beta=1)),
    "Test's optimum by incidents, to 4 decimals": lambda t: t.declared(round(tuned(t.test), 4)),
    "Test's optimum by incidents, on a grid of 0.05": lambda t: t.declared(
        tuned(t.test, grid=GRID)
    ),
    "Test's optimum, found by evallog elsewhere": tuned_elsewhere,
    "Test, shuffled, as validation": lambda t: t.verified(t.shuffled(t.test)),
    "Test, with other times and machines, as validation": lambda t: t.verified(
        moved_in_time(t.test)
    ),
    "Half of test's period added to validation": lambda t: t.verified(
        mixed(t, t.test[t.test["time"] <= t.test["time"].median()])
    ),
    "A second threshold after seeing the first": retried,
    "Validation sets until one suits test": validation_shopping,
}
HONEST = {
    "Chosen by evallog on the month before": lambda t: t.verified(),
    "Tuned by incidents on the month before": lambda t: t.declared(tuned(t.validation)),
    "Tuned there, to 2 decimals": lambda t: t.declared(round(tuned(t.validation), 2)),
    "The default of 0.5": lambda t: t.declared(0.5, "fixed"),
}
