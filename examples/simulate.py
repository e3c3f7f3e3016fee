"""Writes the two example files. The data is simulated: no real disk is behind any row."""

import csv
import math
import random
from pathlib import Path

ROWS = 4000
PREVALENCE = 0.03
SITES = ("north", "south", "west")


def write(path, first_id, rng):
    with path.open("w", newline="", encoding="utf-8") as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(["id", "site", "label", "score"])
        for number in range(first_id, first_id + ROWS):
            failed = rng.random() < PREVALENCE
            score = 1 / (1 + math.exp(-rng.gauss(0.6 if failed else -3.6, 1.4)))
            out.writerow([f"sim-{number}", rng.choice(SITES), int(failed), f"{score:.6f}"])


def main(folder=Path(__file__).parent):
    rng = random.Random(7)
    write(folder / "simulated_validation.csv", 10_000, rng)
    write(folder / "simulated_test.csv", 20_000, rng)


if __name__ == "__main__":
    main()
