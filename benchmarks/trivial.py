"""Measures how often `no-better-than-trivial` fires, on simulated noise and on useful models.

Run it as `python -m benchmarks.trivial`. Each threshold is chosen on validation for F2.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import evallog

ROWS, REPEATS = 2000, 30
PREVALENCES = (0.01, 0.08, 0.3)
# The distance between the classes' mean scores, in standard deviations, by ROC AUC.
SEPARATIONS = {0.5: 0.0, 0.76: 1.0, 0.92: 2.0}


def simulated(rng: np.random.Generator, prevalence: float, separation: float) -> pd.DataFrame:
    labels = (rng.random(ROWS) < prevalence).astype(int)
    return pd.DataFrame({"label": labels, "score": rng.normal(separation * labels)})


def fires(log: evallog.Log, rng: np.random.Generator, prevalence: float, separation: float) -> bool:
    validation, test = (simulated(rng, prevalence, separation) for _ in range(2))
    run = log.record("trivial", model=f"m{rng.integers(10**9)}", validation=validation, test=test)
    return any(finding["rule"] == "no-better-than-trivial" for finding in run.findings)


def main() -> None:
    rng = np.random.default_rng(0)
    for area, separation in SEPARATIONS.items():
        for prevalence in PREVALENCES:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "log.db"
                with evallog.connect(path) as log:
                    log.plan("trivial", beta=2, rationale="A miss costs more than a false alarm.")
                    count = sum(fires(log, rng, prevalence, separation) for _ in range(REPEATS))
            print(f"ROC AUC {area}, {prevalence:.0%} positive: {count} of {REPEATS}", flush=True)


if __name__ == "__main__":
    main()
