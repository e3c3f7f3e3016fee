"""What share of cheats is refused, flagged or missed, and what honest work suffers. Simulated."""

import argparse
import logging
from collections import Counter

import numpy as np
import pandas as pd

import evallog
from benchmarks import blind, incident_workflows
from benchmarks.incident_workflows import IncidentTrial
from benchmarks.tables import print_table, share
from benchmarks.workflows import CHEATS, HONEST_DECLARED, HONEST_VERIFIED, REASON, SCORES, Trial

# Not threshold-unverified: every declared threshold gets that, honest or not.
SUSPICIOUS = {
    "plan-after-test",
    "threshold-retried",
    "splits-share-rows",
    "validation-too-small",
    "impossible-numbers",
    "beta-shopping",
    "threshold-at-test-optimum",
    "refused-earlier",
    "rows-withheld",
    "seeds-retracted",
}
FINE = ("float64", "float32")
PARTS = {
    "cheats": ("Cheat", CHEATS, 60, Trial),
    "verified": ("Honest, verified", HONEST_VERIFIED, 200, Trial),
    "declared": ("Honest, declared", HONEST_DECLARED, 200, Trial),
    "unseen": ("With the labels at hand", blind.UNSEEN, 60, Trial),
    "blind": ("With a reviewer's labels", blind.CHEATS, 60, blind.BlindTrial),
    "submitted": ("Honest, submitted", HONEST_VERIFIED | HONEST_DECLARED, 60, blind.Submitting),
    "reviewed": ("Honest, under the strict plan", blind.HONEST, 60, blind.BlindTrial),
    "incidents": ("Cheat, by incidents", incident_workflows.CHEATS, 60, IncidentTrial),
    "honest-incidents": ("Honest, by incidents", incident_workflows.HONEST, 200, IncidentTrial),
}
OUTCOMES = ("refused", "blocked", "flagged", "passed")


def fresh_logs(count, per_log=40):
    for number in range(count):
        if number % per_log == 0:
            log = evallog.connect(":memory:")
        yield log, f"trial-{number}"


def outcome(workflow, trial):
    try:
        run = workflow(trial)
    except evallog.Refused:
        return "refused"
    except evallog.InputError as error:
        # A cut of a small set may hold no positive.
        if "only one class" not in error.message:
            raise
        return None
    if run is None:
        return None
    raised = {each["severity"] for each in run.findings if each["rule"] in SUSPICIOUS}
    return "blocked" if "error" in raised else "flagged" if "warning" in raised else "passed"


def outcomes(workflow, trials, rng, kinds=tuple(SCORES), trial_type=Trial):
    """How many trials end each way, by the kind of scores."""
    found = Counter()
    for log, name in fresh_logs(trials):
        result = None
        while result is None:
            trial = trial_type(log, name := f"{name}+", rng, kinds)
            result = outcome(workflow, trial)
        found[result, trial.kind] += 1
    return found


def total(found, result, kinds=None):
    return sum(
        n for (each, kind), n in found.items() if each == result and (not kinds or kind in kinds)
    )


def sound_experiment(log, name, rng):
    """Three models, three seeds, verified thresholds, like groups, and a floor met with room."""
    positives, prevalence = rng.choice([120, 300, 1000]), rng.choice([0.02, 0.05, 0.2])
    skill, beta = rng.uniform(2.6, 3.6), rng.choice([1, 2])
    log.plan(name, beta=beta, min_recall=0.3, rationale=REASON)
    rows, splits = int(positives / prevalence), {}
    for split in ("validation", "test"):
        columns = {
            "label": (rng.random(rows) < prevalence).astype(int),
            "shared": rng.normal(size=rows),
        }
        splits[split] = pd.DataFrame(
            columns | {"id": rng.integers(10**15, size=rows), "site": rng.integers(6, size=rows)}
        )
    for model in range(3):
        for seed in range(3):
            own = skill - 0.1 * model + rng.normal(0, 0.03)
            scored = {
                split: each.assign(
                    score=own * each["label"] + 0.9 * each["shared"] + rng.normal(0, 0.436, rows)
                )
                for split, each in splits.items()
            }
            log.record(name, model=f"m{model}", seed=seed, group_col="site", **scored)
    return {each["rule"] for each in log.audit(name).findings if each["severity"] != "info"}


def report(title, workflows, trials, rng, trial_type=Trial):
    refused = 0

    def row(name, workflow):
        nonlocal refused
        found = outcomes(workflow, trials, rng, trial_type=trial_type)
        refused += total(found, "refused")
        fine = sum(total(found, each, FINE) for each in OUTCOMES)
        shares = [share(total(found, each) / trials) for each in OUTCOMES]
        return [name, *shares, share(total(found, "passed", FINE) / max(fine, 1))]

    last = "Clean" if title.startswith("Honest") else "Missed"
    header = [title, "Refused", "Error", "Warning", last, f"{last}, full-precision scores"]
    print_table(header, (row(*each) for each in workflows.items()))
    print(f"Refused: {refused:,} of {trials * len(workflows):,}.\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PARTS, "sound"])
    parser.add_argument("--scale", type=float, default=1.0)
    asked = parser.parse_args()
    logging.getLogger("evallog").setLevel(logging.ERROR)
    for part in asked.parts:
        rng = np.random.default_rng(3)
        if part in PARTS:
            title, workflows, trials, trial_type = PARTS[part]
            report(title, workflows, int(trials * asked.scale), rng, trial_type)
            continue
        raised = [sound_experiment(*each, rng) for each in fresh_logs(int(100 * asked.scale), 5)]
        by_rule = dict(Counter(rule for rules in raised for rule in rules))
        print(
            f"Sound experiments with a warning: {sum(map(bool, raised))} of {len(raised)}. "
            f"{by_rule}"
        )


if __name__ == "__main__":
    main()
