"""Measures the intervals, the paired gaps and the speed of runs by incidents, on simulated series.

Run it as `python -m benchmarks.incidents [coverage] [gaps] [speed]`.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import evallog
from benchmarks.tables import print_table, share
from evallog.basics.terms import Terms
from evallog.comparison.candidates import Candidate
from evallog.comparison.derived import Derived
from evallog.comparison.incident_figures import incident_figures
from evallog.comparison.incident_gaps import draw_by_incidents
from evallog.datasets.predictions import Predictions
from evallog.datasets.series import TICKS_PER_SECOND
from evallog.entries.events import DataSet
from evallog.metrics.intervals import interval
from evallog.metrics.measure import decided, measure_decided
from evallog.metrics.tally import summarize

TERMS = Terms(2.0, unit="incident")
FIGURES = ("fbeta", "precision", "recall", "false_alarms_per_day", "median_delay_seconds")
REASON = "A missed outage loses data; a false page costs ten minutes."
STEP_SECONDS, SMOOTHING = 300, 5
# A setting's true values are those of a set with this many incidents.
POPULATION = 15_000


class Setting(NamedTuple):
    """A population of series, and the size of the sets that are drawn from it."""

    series: int
    incidents: int
    # The standard deviation between series of the scores' level, and of the log of the signal.
    # In a lone series it is that between spells, each of which is a thirtieth of the series.
    unevenness: float
    signal: float = 3.0
    threshold: float = 2.6
    rows_per_incident: int = 150

    @property
    def name(self):
        series = "a lone series" if self.series == 1 else f"{self.series} series"
        kind = "uneven" if self.unevenness else "alike"
        strength = {3.0: "", 1.5: ", weak model", 6.0: ", strong model"}[self.signal]
        return f"{self.incidents} incidents, {series}, {kind}{strength}"


SETTINGS = [
    Setting(1, 20, 0),
    Setting(1, 20, 0.3),
    Setting(1, 100, 0.3),
    Setting(2, 20, 0.3),
    Setting(3, 60, 0.3),
    Setting(5, 20, 0),
    Setting(5, 100, 0.3),
    Setting(10, 20, 0.3),
    Setting(10, 200, 0.3),
    Setting(20, 20, 0),
    Setting(20, 40, 0.3, signal=1.5, threshold=2.0),
    Setting(20, 40, 0.3, signal=6.0, threshold=3.3),
    Setting(30, 60, 0.5),
    Setting(150, 150, 0.3),
]


def smooth_noise(rng, rows):
    """Return standard normal noise in which neighbouring rows resemble each other."""
    sums = np.cumsum(rng.standard_normal(rows + SMOOTHING))
    return (sums[SMOOTHING:] - sums[:-SMOOTHING]) / SMOOTHING**0.5


def simulate(setting, rng, models=1, copies=1):
    """Return each row's label and series, and the scores of some equally good models.

    `copies` makes the set so many times as large, with series or spells of the same size.
    """
    spells = (30 if setting.series == 1 else setting.series) * copies
    rows = setting.incidents * setting.rows_per_incident * copies
    spell = np.arange(rows) * spells // rows
    labels, signal = np.zeros(rows, np.int16), np.zeros(rows)
    count = rng.poisson(setting.incidents * copies)
    lengths = np.ceil(rng.lognormal(2.3, 0.7, count)).astype(int)
    starts, strengths = rng.integers(rows, size=count), rng.lognormal(-0.1, 0.4, count)
    for start, length, strength in zip(starts, lengths, strengths, strict=True):
        span = slice(start, min(start + length, rows))
        labels[span] = 1
        signal[span] = strength * np.linspace(0.3, 1, length)[: span.stop - start]
    shared, scores = smooth_noise(rng, rows), []
    for _ in range(models):
        level, gain = rng.normal(0, setting.unevenness, (2, spells))[:, spell]
        noise = 0.8 * shared + 0.6 * smooth_noise(rng, rows)
        scores.append(level + setting.signal * np.exp(gain) * signal + noise)
    return labels, None if setting.series == 1 else spell, scores


def measured(setting, labels, series, scores):
    places = np.arange(len(labels))
    rows = Predictions(
        ("0", "1"),
        labels,
        clusters=None if series is None else series.astype(np.uint64),
        times=places * STEP_SECONDS * TICKS_PER_SECOND,
        time_ranks=places.astype(np.int32),
        predicted=(scores >= setting.threshold).astype(np.int16),
    )
    return measure_decided(decided(rows, None, None), TERMS)


def true_figures(setting, rng, population=POPULATION):
    labels, series, [scores] = simulate(setting, rng, copies=population // setting.incidents)
    return incident_figures(measured(setting, labels, series, scores), TERMS)


def coverage(setting, repeats, rng, population=POPULATION):
    """Return how often each figure's interval covers the truth, and F2's mean width."""
    truth, covered, widths = true_figures(setting, rng, population), [], []
    for _ in range(repeats):
        labels, series, [scores] = simulate(setting, rng)
        ends = incident_figures(measured(setting, labels, series, scores), TERMS)["intervals"]
        # A figure without an interval claims nothing.
        covered.append([not ends[f] or ends[f][0] <= truth[f] <= ends[f][1] for f in FIGURES])
        widths.append(np.ptp(ends["fbeta"] or [0, 1]))
    return np.mean(covered, axis=0), float(np.mean(widths))


def gap_interval(setting, labels, series, scores):
    """Return the paired interval of the first model's F2 minus the second's."""
    candidates = []
    for name, model_scores in zip("ab", scores, strict=True):
        measurement = measured(setting, labels, series, model_scores)
        totals, metrics, _ = summarize(measurement, ["0", "1"], TERMS)
        seed = Derived(
            id=name,
            seed=None,
            classes=["0", "1"],
            measurement=measurement,
            totals=totals,
            metrics=metrics,
            floors_met=True,
            weighted=False,
            data=DataSet(""),
        )
        candidates.append(Candidate(name, [], TERMS, [seed]))
    first, second = draw_by_incidents(candidates, 2000)
    return interval(first.minus(second), first.value - second.value)


def gaps(setting, repeats, rng):
    """Return how often two equal models' gap covers 0, and how often a model beats pure noise."""
    covered = beaten = 0
    for _ in range(repeats):
        labels, series, scores = simulate(setting, rng, models=2)
        low, high = gap_interval(setting, labels, series, scores)
        covered += low <= 0 <= high
        beaten += (
            gap_interval(setting, labels, series, [scores[0], smooth_noise(rng, len(labels))])[0]
            > 0
        )
    return covered / repeats, beaten / repeats


def table(setting, rng, start="2025-01-01"):
    """Return a simulated set as a user would have it, with a time and a machine for each row."""
    labels, series, [scores] = simulate(setting, rng)
    machine = np.zeros(len(labels), int) if series is None else series
    step = np.arange(len(labels)) - np.searchsorted(machine, machine)
    times = pd.Timestamp(start) + pd.to_timedelta(step * STEP_SECONDS, "s")
    return pd.DataFrame({"machine": machine, "time": times, "label": labels, "score": scores})


def speed(rng):
    """Yield the seconds that `record` takes on a million rows in each split, in both units."""
    setting = Setting(100, 4000, 0.3)
    splits = {"validation": table(setting, rng), "test": table(setting, rng, "2025-06-01")}
    columns = {"row": {}, "incident": {"time_col": "time"}}
    with tempfile.TemporaryDirectory() as folder:
        for form in ("parquet", "csv", "shuffled.csv"):
            paths = {split: Path(folder, f"{split}.{form}") for split in splits}
            for split, frame in splits.items():
                if form == "parquet":
                    frame.to_parquet(paths[split])
                else:
                    rows = frame if form == "csv" else frame.sample(frac=1, random_state=0)
                    rows.to_csv(paths[split], index=False)
            seconds = {unit: [] for unit in columns}
            for attempt in range(3):
                for unit, more in columns.items():
                    with evallog.connect(Path(folder, f"{form}-{unit}-{attempt}.db")) as log:
                        log.plan("speed", beta=2, unit=unit, rationale=REASON)
                        began = time.process_time()
                        log.record("speed", model="m", cluster_col="machine", **paths, **more)
                        seconds[unit].append(time.process_time() - began)
            by_rows, by_incidents = map(min, seconds.values())
            yield [form, f"{by_rows:.2f}", f"{by_incidents:.2f}", f"{by_incidents / by_rows:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["coverage", "gaps", "speed"])
    parser.add_argument("--repeats", type=int, default=1000)
    asked = parser.parse_args()
    logging.getLogger("evallog").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)

    def coverage_row(setting):
        covered, width = coverage(setting, asked.repeats, rng)
        return [setting.name, *map(share, covered), f"{width:.2f}"]

    if "coverage" in asked.parts:
        header = ["Setting", "F2", "Precision", "Recall", "False alarms", "Delay", "F2's width"]
        print_table(header, map(coverage_row, SETTINGS))
    if "gaps" in asked.parts:
        rows = ([s.name, *map(share, gaps(s, asked.repeats // 2, rng))] for s in SETTINGS)
        print_table(["Setting", "Equal models' gap covers 0", "A model beats noise"], rows)
    if "speed" in asked.parts:
        print_table(["File", "By rows (CPU s)", "By incidents", "Ratio"], speed(rng))


if __name__ == "__main__":
    main()
