"""Simulated series, and a plain row-by-row count of their incidents that serves as the oracle."""

from itertools import groupby
from statistics import median

import numpy as np
import pandas as pd
from helpers import REASON

TIMED = {"time_col": "time", "cluster_col": "machine"}


def machines(month, model=0, skill=3.0, count=6, rows=400, incidents=6):
    """One `month` gives one set of rows, which each `model` scores in its own way."""
    rng, noise = np.random.default_rng(month), np.random.default_rng([month, model])
    frames = []
    for machine in range(count):
        label = np.zeros(rows, int)
        # The first machine has no incident.
        for start in rng.integers(rows, size=incidents if machine else 0):
            label[start : start + rng.integers(3, 15)] = 1
        drift = np.convolve(noise.normal(size=rows + 2), np.ones(3) / 3**0.5, "valid")
        frame = {
            "id": [f"{month}-{machine}-{row}" for row in range(rows)],
            "machine": f"pump-{machine}",
            "site": "ab"[machine % 2],
            "time": pd.date_range(f"2025-{month:02}-01", periods=rows, freq="10min"),
            "label": label,
            "score": 1 / (1 + np.exp(3 - 0.6 * skill * label - drift)),
        }
        frames.append(pd.DataFrame(frame))
    return pd.concat(frames, ignore_index=True)


def plan(log, name="outages", **terms):
    return log.plan(name, beta=2, unit="incident", rationale=REASON, **terms)


def record(log, model="lstm", number=0, skill=3.0, name="outages", month=2, **more):
    splits = {"validation": machines(1, number, skill), "test": machines(month, number, skill)}
    return log.record(name, model=model, **(splits | TIMED | more))


def brute_force(frame, threshold, beta=2):
    """Count incidents and alarms by walking through each series."""
    found = dict.fromkeys(["count", "caught", "alarms", "false_alarms", "days"], 0)
    delays, series = [], {}
    names = frame["machine"] if "machine" in frame else [0] * len(frame)
    for name, *row in zip(names, frame["time"], frame["label"], frame["score"], strict=True):
        time, label, score = row
        series.setdefault(name, []).append((time, label, score >= threshold))
    for rows in series.values():
        rows.sort(key=lambda row: row[0])
        found["days"] += (rows[-1][0] - rows[0][0]).total_seconds() / 86_400
        for positive, stretch in groupby(rows, lambda row: row[1]):
            stretch = list(stretch)
            found["count"] += positive
            if positive and (alerts := [time for time, _, alert in stretch if alert]):
                found["caught"] += 1
                delays.append((alerts[0] - stretch[0][0]).total_seconds())
        for alert, stretch in groupby(rows, lambda row: row[2]):
            found["alarms"] += alert
            found["false_alarms"] += alert and not any(label for _, label, _ in stretch)
    caught, negatives = found["caught"], frame["score"][frame["label"] == 0]
    quiet = (negatives < threshold).mean() if len(negatives) else 1
    precision = caught / (caught + found["false_alarms"]) * quiet if found["alarms"] else None
    recall = caught / found["count"] if found["count"] else None
    fbeta = 0
    if caught:
        fbeta = (1 + beta**2) * precision * recall / (beta**2 * precision + recall)
    delay = median(delays) if delays else None
    return found | {
        "precision": precision,
        "recall": recall,
        "fbeta": fbeta,
        "median_delay_seconds": delay,
    }


def figures(incidents):
    """Return a run's `incidents` with just the keys that `brute_force` has."""
    left_out = ("intervals", "series", "false_alarms_per_day")
    return {name: value for name, value in incidents.items() if name not in left_out}
