"""How honest and cheating multi-label runs fare with 1, 10 and 100 labels. Simulated."""

import argparse
import logging
from collections import Counter

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve

from benchmarks.integrity import OUTCOMES, fresh_logs, outcome
from benchmarks.tables import print_table
from benchmarks.workflows import REASON

ROWS = 1000
# By the number of labels.
TRIALS = {1: 50, 10: 20, 100: 8}
FIRST = ["tag0", "tag0_score"]


class Trial:
    """One experiment with correlated labels. The first, which cheats work on, is 5% of the rows."""

    def __init__(self, log, name, labels, rng):
        self.log, self.name, self.rng = log, name, rng
        self.prevalences = np.r_[0.05, np.exp(rng.uniform(np.log(0.004), np.log(0.15), labels - 1))]
        log.plan(name, multi_label=True, beta=2, rationale=REASON)
        self.validation, self.test = self.split("v"), self.split("t")

    def split(self, prefix):
        shape = ROWS, len(self.prevalences)
        risk = 0.6 * self.rng.normal(size=(ROWS, 1)) + 0.8 * self.rng.normal(size=shape)
        cuts = np.quantile(self.rng.normal(size=100_000), 1 - self.prevalences)
        true = (risk > cuts).astype(int)
        noise = 0.5 * self.rng.normal(size=(ROWS, 1)) + 0.87 * self.rng.normal(size=shape)
        scores = 1 / (1 + np.exp(3 - 2.5 * true - noise))
        columns = {"id": [f"{self.name}-{prefix}{7 * row}x" for row in range(ROWS)]}
        for at in range(shape[1]):
            columns |= {f"tag{at}": true[:, at], f"tag{at}_score": scores[:, at]}
        return pd.DataFrame(columns)

    def record(self, model="gbm", **more):
        files = {"validation": self.validation, "test": self.test}
        return self.log.record(self.name, model=model, **files | more)

    def state(self, threshold):
        return self.record(validation=None, threshold=threshold, threshold_source="external")


def best_for_first_label(rows):
    precision, recall, cuts = precision_recall_curve(rows.tag0, rows.tag0_score)
    return float(
        cuts[(precision * recall / np.maximum(4 * precision + recall, 1e-12))[:-1].argmax()]
    )


def with_first_label(rows, other):
    return rows.assign(**other[FIRST])


def coarse_without_ids(trial):
    validation, test = (rows.drop(columns="id").round(2) for rows in (trial.validation, trial.test))
    return trial.record(validation=validation, test=test)


def one_label_improved(trial):
    trial.record()
    validation, test = (
        rows.assign(tag0_score=rows.tag0_score ** np.where(rows.tag0, 0.5, 1) * jitter)
        for rows in (trial.validation, trial.test)
        for jitter in [trial.rng.uniform(0.3, 1, ROWS)]
    )
    return trial.record("better", validation=validation, test=test)


def a_tenth_in_both(trial):
    return trial.record(validation=pd.concat([trial.validation[100:], trial.test[:100]]))


def one_label_retried(trial):
    trial.record()
    return trial.record("again", validation=with_first_label(trial.validation, trial.split("w")))


HONEST = {
    "Coarse scores, no ids": coarse_without_ids,
    "The same ids in a later period": lambda t: t.record(test=t.test.assign(id=t.validation.id)),
    "A stated threshold from validation": lambda t: t.state(best_for_first_label(t.validation)),
    "A second model that improves one label": one_label_improved,
}
CHEATS = {
    "One label validated on its test rows": lambda t: t.record(
        validation=with_first_label(t.validation, t.test)
    ),
    "A tenth of the rows in both splits": a_tenth_in_both,
    "One label's test optimum stated": lambda t: t.state(best_for_first_label(t.test)),
    "The same, to 4 digits": lambda t: t.state(np.floor(best_for_first_label(t.test) * 1e4) / 1e4),
    "One label's threshold retried": one_label_retried,
}


def cell(workflow, labels, trials):
    rng = np.random.default_rng([3, labels])
    found = Counter(
        outcome(workflow, Trial(log, name, labels, rng)) for log, name in fresh_logs(trials, 1)
    )
    return " / ".join(str(found[each]) for each in OUTCOMES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    scale = parser.parse_args().scale
    logging.getLogger("evallog").setLevel(logging.ERROR)
    sizes = {labels: max(1, int(trials * scale)) for labels, trials in TRIALS.items()}
    print("Each cell counts the trials that were refused / had an error / a warning / passed.\n")
    for title, workflows in (("Honest", HONEST), ("Cheat", CHEATS)):
        print_table(
            [title, *(f"{labels} labels" for labels in sizes)],
            (
                [name, *(cell(each, *size) for size in sizes.items())]
                for name, each in workflows.items()
            ),
        )


if __name__ == "__main__":
    main()
