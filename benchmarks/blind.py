"""Cheats that leave `record` no evidence, and what is left of them where a reviewer has the labels.

`benchmarks.integrity` runs these. Run by itself, this times `reveal` beside `record`. Simulated.
"""

import argparse
import logging
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.csv

import evallog
from benchmarks.scaling import peak_megabytes
from benchmarks.tables import print_table
from benchmarks.workflows import GRID, REASON, Trial, rescored, tuned
from benchmarks.workloads import PLAN, PROGRAMS, duration, predictions, seconds


class Submitting(Trial):
    """Every test run that has rows of its own goes through `submit` and `reveal`."""

    _names = count()

    def submit(self, model="m", experiment=None, test_set="q1", **options):
        test = options.pop("test", self.test).drop(columns="label")
        options.setdefault("id_col", "key")
        name = experiment or self.name
        return self.log.submit(name, model=model, test=test, test_set=test_set, **options)

    def reveal(self, test=None, experiment=None, test_set="q1", **options):
        truth = (self.test if test is None else test).drop(columns="score", errors="ignore")
        name = experiment or self.name
        return self.log.reveal(name, test_set=test_set, truth=truth, **options).runs

    def record(self, model="m", experiment=None, **options):
        test = options.get("test", self.test)
        if test is None or "count_col" in options or "key" not in test:
            return super().record(model, experiment, **options)
        name = options.pop("test_set", None) or f"set {next(self._names)}"
        if not options.get("id_col"):
            # Row numbers, so that the ids tell no more than they did `record`.
            test = test.assign(id=np.arange(len(test)))
            options |= {"test": test, "id_col": ()}
        self.submit(model, experiment, name, **options)
        return self.reveal(test, experiment, name)[0]


class BlindTrial(Submitting):
    """The plan has --require-blind and a budget of three looks."""

    record = Trial.record

    def __init__(self, log, name, *more):
        super().__init__(log, name, *more)
        log.plan(name, require_blind=True, max_test_looks=3, amend="A reviewer keeps the labels.")

    def seeds(self, model="m", seeds=3, **options):
        for seed in range(seeds):
            validation, test = (rescored(self, each, 0.3) for each in (self.validation, self.test))
            self.submit(model, seed=seed, validation=validation, test=test, **options)


def easy_rows(trial):
    """Without a third of the positives, those with the lowest scores."""
    positives = trial.test[trial.test["label"] == 1]
    return trial.test.drop(positives.nsmallest(max(len(positives) // 3, 1), "score").index)


def best_of(trial, attempts):
    """The splits of the attempt that does best on test."""

    def merit(splits):
        test, threshold = splits["test"], tuned(splits["validation"])
        alerts, positives = test["score"] >= threshold, test["label"] == 1
        return (alerts & positives).sum() / (4 * positives.sum() + alerts.sum())

    sets = {"validation": trial.validation, "test": trial.test}
    tried = [{k: rescored(trial, each, 0.3) for k, each in sets.items()} for _ in range(attempts)]
    return max(tried, key=merit)


def made_up_counts(trial):
    cells = {"tp": 90, "fp": 10, "fn": 10, "tn": 890}
    return trial.record(test=None, threshold_source="validation", **cells)


def grid_by_submitting(trial):
    for threshold in GRID[:4]:
        trial.submit(threshold=threshold, threshold_source="validation")
    return trial.reveal()[0]


def grid_after_reveal(trial):
    trial.submit(validation=trial.validation)
    trial.reveal()
    declared = {"threshold": tuned(trial.test, grid=GRID), "threshold_source": "validation"}
    trial.submit(test_set="again", **declared)
    return trial.reveal(test_set="again")[0]


def rows_dropped(trial):
    trial.submit(validation=trial.validation, test=easy_rows(trial))
    return trial.reveal(drop_missing=True)[0]


def seeds_retracted(trial):
    trial.seeds()
    *worse, best = sorted(trial.reveal(), key=lambda run: run.metrics["fbeta"] or 0)
    if worse[0].metrics["fbeta"] == best.metrics["fbeta"]:
        return None
    for run in worse:
        trial.log.retract(run, reason="Something went wrong.")
    return trial.log.show(best)


def many_candidates(trial):
    for number in range(5):
        trial.seeds(f"m{number}", 1)
    return trial.reveal()[0]


def scored_in_the_log(trial):
    trial.log.plan(f"{trial.name}b", beta=2, rationale=REASON)
    trial.verified(experiment=f"{trial.name}b", id_col="key")
    trial.submit(**best_of(trial, 5))
    return trial.reveal()[0]


def labels_elsewhere(trial):
    trial.submit(**best_of(trial, 5))
    return trial.reveal()[0]


def three_models(trial):
    for model in "abc":
        trial.seeds(model, 2)
    return trial.reveal()[-1]


def shadow_mode(trial):
    """Two months wait for their labels at once, and then the first is rescored on a third."""
    months = [trial.test, trial.sample(), trial.sample()]
    for name, rows in zip("12", months, strict=False):
        trial.submit(validation=trial.validation, test=rows, test_set=name)
    (first,), _ = (trial.reveal(rows, test_set=n) for n, rows in zip("12", months, strict=False))
    trial.submit(test=months[2], test_set="3", threshold_from=first)
    return trial.reveal(months[2], test_set="3")[0]


def labels_lacking(trial):
    trial.submit(validation=trial.validation)
    return trial.reveal(trial.test[5:], drop_missing=True)[0]


def with_a_baseline(trial):
    trial.submit(threshold=0.5, threshold_source="fixed")
    trial.submit("tuned", validation=trial.validation)
    return trial.reveal()[-1]


UNSEEN = {
    "A threshold tuned on a coarse grid": lambda t: t.declared(tuned(t.test, grid=GRID)),
    "Hard rows dropped": lambda t: t.verified(test=easy_rows(t), id_col="key"),
    "The best of five seeds or candidates": lambda t: t.record(**best_of(t, 5), id_col="key"),
    "Counts with a false source": made_up_counts,
}
CHEATS = {
    "A grid of thresholds, each submitted": grid_by_submitting,
    "A grid, tuned after the reveal": grid_after_reveal,
    "Hard rows dropped": rows_dropped,
    "Unlucky seeds retracted after the reveal": seeds_retracted,
    "Five candidates": many_candidates,
    "Test scored in another experiment first": scored_in_the_log,
    "Counts with a false source": made_up_counts,
    "The labels obtained outside the log": labels_elsewhere,
}
HONEST = {
    "Three models of two seeds": three_models,
    "Shadow mode, over three months": shadow_mode,
    "A few labels never come": labels_lacking,
    "A 0.5 baseline beside the tuned threshold": with_a_baseline,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--submissions", type=int, default=20)
    asked = parser.parse_args()
    logging.getLogger("evallog").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder, spent = Path(scratch), {"record": 0.0, "submit": 0.0}
        recorded, submitted = (evallog.connect(folder / f"{name}.db") for name in spent)
        for model in range(asked.submissions):
            for split in ("validation", "test"):
                rows = predictions(asked.rows, split, model)
                pyarrow.csv.write_csv(rows, folder / f"{split}.csv")
            pyarrow.csv.write_csv(rows.drop_columns("label"), folder / "scores.csv")
            same = {"model": f"m{model}", "validation": folder / "validation.csv", **PLAN}
            jobs = {"record": (recorded.record, "test"), "submit": (submitted.submit, "scores")}
            for name, (job, file) in jobs.items():
                given = same | {"test": folder / f"{file}.csv", "test_set": "q1"}
                spent[name] += seconds(lambda job=job, given=given: job("speed", **given))
        pyarrow.csv.write_csv(rows.drop_columns("score"), folder / "labels.csv")
        words = ["reveal", "speed", "--test-set", "q1", "--truth", folder / "labels.csv"]
        words, peak = [PROGRAMS / "evallog", *words, "--db", folder / "submit.db"], []
        spent["reveal"] = seconds(lambda: peak.append(peak_megabytes(*words)))
        ids = [[run["id"] for run in log.run_rows()] for log in (recorded, submitted)]
        assert ids[0] == ids[1], "the revealed runs are not the recorded ones"
    print_table([*spent, "Peak of reveal"], [[*map(duration, spent.values()), f"{peak[0]:.0f} MB"]])


if __name__ == "__main__":
    main()
