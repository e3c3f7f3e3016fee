"""Writes the two example files. The data is simulated: no real disk is behind any row."""

import csv
import math
import random
from pathlib import Path

ROWS = 4000
PREVALENCE = 0.03
SITES = ("north", "south", "west")
# The mean of a warning sign in disks that fail and in sound disks, and its spread in both.
FAILING, SOUND, SPREAD = 0.6, -3.6, 1.4


def chance_of_failure(sign):
    """Return the true chance of failure by Bayes' rule, so that the scores are calibrated."""
    evidence = (FAILING - SOUND) / SPREAD**2 * (sign - (FAILING + SOUND) / 2)
    return 1 / (1 + (1 - PREVALENCE) / PREVALENCE * math.exp(-evidence))


def write(path, first_id, rng):
    with path.open("w", newline="", encoding="utf-8") as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(["id", "site", "label", "score"])
        for number in range(first_id, first_id + ROWS):
            failed = rng.random() < PREVALENCE
            score = chance_of_failure(rng.gauss(FAILING if failed else SOUND, SPREAD))
            out.writerow([f"sim-{number}", rng.choice(SITES), int(failed), f"{score:.6g}"])


def main(folder=Path(__file__).parent):
    rng = random.Random(7)
    write(folder / "simulated_validation.csv", 10_000, rng)
    write(folder / "simulated_test.csv", 20_000, rng)


if __name__ == "__main__":
    main()
