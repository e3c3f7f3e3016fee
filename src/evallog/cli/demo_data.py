"""Simulates the demo's predictions. No real disk or model is behind any row."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evallog.results.shapes import Metrics

# Every number here was chosen so that the demo has a story: the ranking flips with β, and one
# model fails on one kind of drive.
SEEDS = range(5)
_STRENGTH = {"logistic": 3.0, "forest": 4.2, "gbm": 3.7}
MODELS = tuple(_STRENGTH)

_ROWS = 12_000
_PREVALENCE = 0.03
_DRIVES = {"hdd-8tb": 0.34, "hdd-16tb": 0.3, "sata-ssd": 0.22, "nvme": 0.14}
_BLIND_SPOT = "nvme"


def write_split(path: Path, first_id: int, labels: Path | None = None) -> None:
    """Write a simulated CSV with one row for each disk, and a score for each model and seed.

    If `labels` is given, the label column goes to that file instead.
    """
    # RandomState's stream is frozen, so every NumPy tells the same story.
    random = np.random.RandomState(first_id)
    failed = random.random_sample(_ROWS) < _PREVALENCE
    drive = random.choice(list(_DRIVES), _ROWS, p=list(_DRIVES.values()))
    wear = random.normal(size=_ROWS)
    columns = {
        "id": np.arange(first_id, first_id + _ROWS),
        "drive": drive,
        "label": failed.astype(int),
    }
    for model in MODELS:
        # The forest sets failures apart most sharply, but is blind to one drive.
        strength = np.where((model == "forest") & (drive == _BLIND_SPOT), 0.8, _STRENGTH[model])
        evidence = failed * strength + (0.8 * wear + 0.55 * random.normal(size=_ROWS))
        for seed in SEEDS:
            logit = 1.5 * (evidence + 0.24 * random.normal(size=_ROWS)) - 4.5
            columns[f"{model}_{seed}"] = (1 / (1 + np.exp(-logit))).round(5)
    if labels:
        _write(labels, {"id": columns["id"], "label": columns.pop("label")})
    _write(path, columns)


def _write(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    with path.open("x", newline="", encoding="utf-8") as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(columns)
        out.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def simulated_week(metrics: Metrics) -> dict[str, int]:
    """Simulate a week's counts in which the model does as on test, but half as many disks fail."""
    recall, specificity = metrics["recall"] or 0, metrics["specificity"] or 0
    random, events = np.random.RandomState(0), 140_000
    failed = int(random.binomial(events, _PREVALENCE / 2))
    caught = int(random.binomial(failed, recall))
    alerts = caught + int(random.binomial(events - failed, 1 - specificity))
    counts = {"events": events, "alerts": alerts, "confirmed": caught, "missed": failed - caught}
    return {"days": 7, **counts}
