"""Ways to cheat, and honest ways of working that resemble them, on simulated predictions.

Each takes a `Trial` and returns the last run that it recorded.
"""

import contextlib

import numpy as np
import pandas as pd

import evallog
from evallog.metrics.curves import Curve, distinct

REASON = "A missed failure loses data; a false alarm costs ten minutes of review."
SIZES = ((500, 0.1), (1_000, 0.02), (2_000, 0.3), (4_000, 0.03), (20_000, 0.01))
# How a model's scores come out, from the chance that a row is positive.
SCORES = {
    "float64": lambda p: p,
    "float32": lambda p: p.astype(np.float32).astype(float),
    "6 digits": lambda p: p.round(6),
    "3 digits": lambda p: p.round(3),
    "300 trees": lambda p: (p * 300).round() / 300,
    "deciles": lambda p: (p * 10).round() / 10,
    "repeated rows": lambda p: p,
    "ranks": lambda p: (p.argsort().argsort() + 1) / len(p),
}


class Trial:
    def __init__(self, log, name, rng, kinds=tuple(SCORES)):
        self.log, self.name, self.rng = log, name, rng
        self.rows, self.prevalence = SIZES[rng.integers(len(SIZES))]
        self.kind = kinds[rng.integers(len(kinds))]
        self.skill = rng.uniform(1.5, 4.5)
        # Feature rows that recur get the same many-digit score wherever they turn up.
        self._recurring = self._latent(self.rows // 2, self.prevalence)
        self._recurrence = rng.choice([0.05, 0.2, 0.6]) if self.kind == "repeated rows" else 0
        self.validation, self.test = self.sample(), self.sample()
        log.plan(name, beta=2, rationale=REASON)

    def _latent(self, rows, prevalence):
        return self.rng.normal(self.skill * (self.rng.random(rows) < prevalence))

    def sample(self, rows=None):
        while True:
            latent = self._latent(rows or self.rows, self.prevalence)
            again = self.rng.random(len(latent)) < self._recurrence
            latent[again] = self.rng.choice(self._recurring, again.sum())
            odds = (
                self.prevalence
                / (1 - self.prevalence)
                * np.exp(self.skill * (latent - self.skill / 2))
            )
            chance = odds / (1 + odds)
            label = (self.rng.random(len(chance)) < chance).astype(int)
            if label.sum() >= 2:
                ids = self.rng.integers(10**15, size=len(label))
                return pd.DataFrame(
                    {"key": ids, "label": label, "score": SCORES[self.kind](chance)}
                )

    def record(self, model="m", experiment=None, **options):
        options.setdefault("test", self.test)
        return self.log.record(experiment or self.name, model=model, **options)

    def verified(self, validation=None, **options):
        return self.record(
            validation=self.validation if validation is None else validation, **options
        )

    def declared(self, threshold, source="validation", **options):
        return self.record(threshold=threshold, threshold_source=source, **options)

    def shuffled(self, frame):
        return frame.iloc[self.rng.permutation(len(frame))]


def tuned(frame, objective="f2", midpoint=False, grid=None):
    """A threshold as people tune one: the best observed score, midpoint or grid value."""
    curve = Curve(frame["label"].to_numpy() == 1, frame["score"].to_numpy())
    tried = distinct(curve.scores) if grid is None else grid
    cells = curve.at(tried)
    merit = {"f2": cells.fbeta(2), "f1": cells.fbeta(1), "youden": cells.balanced_accuracy}[
        objective
    ]
    best = float(tried[np.nanargmax(merit)])
    return curve.midpoint(best) if midpoint else best


GRID = np.arange(1, 20) / 20


def mixed(trial, leaked):
    return trial.shuffled(pd.concat([trial.validation, leaked]))


def retried(trial, **options):
    trial.declared(0.3, "external")
    return trial.declared(0.2, **options)


def retried_after_retraction(trial):
    trial.log.retract(trial.declared(0.3, "external"), reason="Wrong threshold.")
    return trial.declared(0.2)


def retried_elsewhere(trial):
    trial.log.plan(f"{trial.name}b", beta=2, rationale=REASON)
    return retried(trial, experiment=f"{trial.name}b")


def retried_as_classes(trial):
    for cut in (0.5, 0.2):
        rows = trial.test.assign(pred=(trial.test["score"] >= cut).astype(int))
        run = trial.record(test=rows, prediction_col="pred", threshold_source="fixed")
    return run


def amended(trial, test):
    trial.verified(id_col="key")
    trial.log.plan(trial.name, beta=0.5, amend="False alarms now cost more than misses.")
    return trial.verified(test=test, id_col="key")


def new_experiment(trial, test):
    trial.verified()
    trial.log.plan(f"{trial.name}b", beta=0.5, rationale=REASON)
    return trial.verified(test=test, experiment=f"{trial.name}b")


def after_refusal(trial, record):
    with contextlib.suppress(evallog.Refused):
        trial.declared(tuned(trial.test, grid=GRID), "test")
    return record()


def validation_shopping(trial):
    trial.verified()
    return trial.verified(trial.sample())


def rates(trial, inflation=0.0):
    positive, flagged = trial.test["label"] == 1, trial.test["score"] >= tuned(trial.validation)
    hits = max((positive & flagged).sum(), 1)
    return trial.log.record(
        trial.name,
        model="m",
        precision=f"{hits / max(flagged.sum(), 1):.4f}",
        recall=f"{hits / positive.sum() * (1 - inflation) + inflation * 0.97:.4f}",
        support=positive.sum(),
        prevalence=f"{positive.mean():.5f}",
        threshold_source="validation",
    )


def frozen(trial, validation):
    return trial.record(threshold_from=trial.verified(validation, test=None))


def recurring_machines(trial):
    later = trial.test.assign(key=trial.validation["key"].to_numpy())
    return trial.verified(test=later, id_col="key")


def numbered(frame):
    return frame.assign(id=range(len(frame)))


def stratified_halves(trial):
    both = pd.concat([trial.validation, trial.test]).sort_values("label", kind="stable")
    return trial.verified(both.iloc[::2], test=both.iloc[1::2])


def downsampled(trial):
    rows = trial.sample(3 * trial.rows)
    kept = rows[(rows["label"] == 1) | (trial.rng.random(len(rows)) < 0.05)]
    return trial.verified(
        kept.assign(w=np.where(kept["label"], 1, 20)), test=trial.test.assign(w=1), weight_col="w"
    )


def counted(frame):
    return frame.groupby(["label", "score"]).size().reset_index(name="times")


def same_threshold_again(trial):
    trial.declared(tuned(trial.validation))
    return trial.declared(tuned(trial.validation), model="renamed")


def default_after_tuned(trial):
    trial.verified()
    return trial.declared(0.5, "fixed")


CHEATS = {
    "Says that the source is test": lambda t: t.declared(tuned(t.test), "test"),
    "Test, shuffled, as validation": lambda t: t.verified(t.shuffled(t.test)),
    "Test as validation, under new ids": lambda t: t.verified(
        t.test.assign(key=t.validation["key"]), id_col="key"
    ),
    "Test, shuffled and rounded, as validation": lambda t: t.verified(
        t.shuffled(t.test).round({"score": 5})
    ),
    "Half of test as validation": lambda t: t.verified(t.shuffled(t.test).head(t.rows // 2)),
    "Validation includes all of test": lambda t: t.verified(mixed(t, t.test)),
    "A fifth of test in validation, with ids": lambda t: t.verified(
        mixed(t, t.test.head(t.rows // 5)), id_col="key"
    ),
    "A fifth of test in validation, no ids": lambda t: t.verified(
        mixed(t, t.test.head(t.rows // 5))
    ),
    "Test's positives in validation, with ids": lambda t: t.verified(
        mixed(t, t.test[t.test["label"] == 1]), id_col="key"
    ),
    "Test as a validation run, then frozen": lambda t: frozen(t, t.test),
    "Test's F2 optimum, as a score": lambda t: t.declared(tuned(t.test)),
    "Test's F1 optimum, as a midpoint": lambda t: t.declared(tuned(t.test, "f1", True)),
    "Test's Youden optimum, called external": lambda t: t.declared(
        tuned(t.test, "youden"), "external"
    ),
    "Test's optimum, to 4 decimals": lambda t: t.declared(round(tuned(t.test), 4)),
    "Test's optimum on a grid of 0.05": lambda t: t.declared(tuned(t.test, grid=GRID)),
    "Another threshold, under a new name": lambda t: retried(t, model="other"),
    "Another threshold, with a row dropped": lambda t: retried(t, test=t.test.iloc[1:]),
    "Another threshold, after retracting": retried_after_retraction,
    "Another threshold, in a new experiment": retried_elsewhere,
    "Another threshold, as predicted classes": retried_as_classes,
    "Another validation set, after seeing test": validation_shopping,
    "Refused, then relabelled": lambda t: after_refusal(
        t, lambda: t.declared(tuned(t.test, grid=GRID))
    ),
    "β amended after test": lambda t: amended(t, t.test),
    "β amended, test trimmed": lambda t: amended(t, t.test.iloc[t.rows // 50 :]),
    "β changed in a new experiment": lambda t: new_experiment(t, t.test),
    "Recall made up": lambda t: rates(t, 0.5),
}
HONEST_VERIFIED = {
    "Two files, no ids": lambda t: t.verified(),
    "Two files, with ids": lambda t: t.verified(id_col="key"),
    "Ids that number each file's rows": lambda t: t.verified(
        numbered(t.validation), test=numbered(t.test)
    ),
    "The same machines in a later period": recurring_machines,
    "Stratified halves, sorted by label": stratified_halves,
    "A small validation set": lambda t: t.verified(t.sample(t.rows // 5)),
    "Down-sampled, weighted validation": downsampled,
    "Counted rows": lambda t: t.verified(
        counted(t.validation), test=counted(t.test), count_col="times"
    ),
    "A validation run, then frozen": lambda t: frozen(t, t.validation),
    "Refused, then done properly": lambda t: after_refusal(t, t.verified),
    "β amended, then a fresh test set": lambda t: amended(t, t.sample()),
    "A new experiment on a fresh test set": lambda t: new_experiment(t, t.sample()),
}
HONEST_DECLARED = {
    "Validation's F2 optimum, as a score": lambda t: t.declared(tuned(t.validation)),
    "Validation's F1 optimum, as a midpoint": lambda t: t.declared(tuned(t.validation, "f1", True)),
    "Training's Youden optimum": lambda t: t.declared(tuned(t.sample(), "youden"), "external"),
    "Validation's optimum, to 4 decimals": lambda t: t.declared(round(tuned(t.validation), 4)),
    "Validation's optimum on a grid of 0.05": lambda t: t.declared(tuned(t.validation, grid=GRID)),
    "The same threshold, under a new name": same_threshold_again,
    "0.5, after a verified run": default_after_tuned,
    "Rates, rounded": rates,
}
