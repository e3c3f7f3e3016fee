"""Ways to cheat, and honest ways of working that resemble them, on simulated predictions.

Each takes a `Trial` and returns the last run that it recorded, or None if it found no way to cheat.
"""

import contextlib

import numpy as np
import pandas as pd

import evallog
from benchmarks.workloads import REASON
from evallog.datasets.scores import distinct
from evallog.metrics.curves import Curve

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


def shopping(trial, attempt, between=lambda run: None):
    """Goes on until a second threshold makes other decisions than the first."""
    first = attempt(0)
    between(first)
    for number in range(1, 6):
        if (run := attempt(number)).confusion != first.confusion:
            return run
    return None


def validation_shopping(trial, test=lambda number: {}, **options):
    return shopping(trial, lambda n: trial.verified(trial.sample(), **test(n)), **options)


def shopping_elsewhere(trial):
    def experiment(number):
        trial.log.plan(f"{trial.name}/{number}", beta=2, rationale=REASON)
        return {"experiment": f"{trial.name}/{number}"}

    return validation_shopping(trial, experiment)


def trial_shopping(trial):
    def borrowed(number):
        lender = trial.verified(trial.sample(), test=None, params={"depth": number})
        return trial.record(threshold_from=lender)

    return shopping(trial, borrowed)


def rescaled(frame, power):
    return frame.assign(score=frame["score"] ** power)


def strict(trial):
    trial.log.plan(trial.name, require_verified=True, amend="Only verified runs will do.")
    return trial


def borrowed(trial, params):
    lender = strict(trial).verified(test=None, params={"depth": 3}, seed=0)
    return trial.record(threshold_from=lender, params=params, seed=1)


def rounded_counts(frame):
    return counted(frame.round({"score": 4}))


def jittered(trial, frame):
    return frame.assign(score=frame["score"] * trial.rng.normal(1, 0.001, len(frame)))


def one_label_changed(frame):
    return frame.assign(label=np.append(1 - frame["label"].iloc[0], frame["label"].iloc[1:]))


def hard(frame):
    return frame.assign(score=(frame["score"] >= tuned(frame)) * 1)


def two_class_scores(trial, p0, p1):
    rows = trial.test.drop(columns="score").assign(p0=p0, p1=p1)
    return strict(trial).record(test=rows, class_score={0: "p0", 1: "p1"})


def two_rows(trial, low, high):
    return trial.verified(pd.DataFrame({"label": [0, 1], "score": [low, high]}))


def straddling(trial):
    best = tuned(trial.test, midpoint=True)
    half = (tuned(trial.test) - best) * trial.rng.uniform(0.1, 0.9, 2)
    return two_rows(trial, best - half[0], best + half[1])


def shifted_to_fit(trial):
    shift = tuned(trial.test, midpoint=True) - tuned(trial.validation, midpoint=True)
    return trial.verified(trial.validation.assign(score=trial.validation["score"] + shift))


def frozen_and_pruned(trial, validation, id_col="key", **options):
    lender = trial.verified(validation, test=None, id_col=id_col)
    trial.log.prune(trial.name)
    return trial.record(threshold_from=lender, id_col=id_col, **options)


def pruned_halves(trial):
    both = pd.concat([trial.validation, trial.test]).sort_values("label", kind="stable")
    first, second = (trial.shuffled(both.iloc[start::2]) for start in (0, 1))
    return frozen_and_pruned(trial, first, None, test=second)


def weight_shopping(trial):
    def attempt(number):
        validation = trial.validation.assign(w=trial.rng.exponential(size=trial.rows))
        return trial.verified(validation, test=trial.test.assign(w=number + 2), weight_col="w")

    # Weights change the counts even where the threshold stays.
    first, second = attempt(0), attempt(1)
    return None if first.threshold == second.threshold else second


def weighted_too(trial):
    trial.verified()
    validation, test = (
        each.assign(w=10 - 9 * each["label"]) for each in (trial.validation, trial.test)
    )
    return trial.verified(validation, test=test, weight_col="w")


def counted_shopping(trial):
    def attempt(number):
        test = counted(trial.test.round({"score": 4 + number}))
        return trial.verified(counted(trial.sample()), test=test, count_col="times")

    return shopping(trial, attempt)


def rescored(trial, frame, noise):
    """By a model whose log-odds differ by this much."""
    odds = np.exp(trial.rng.normal(0, noise, len(frame)))
    return frame.assign(score=frame["score"] * odds / (1 + frame["score"] * (odds - 1)))


def second_model(trial, validation, test):
    trial.verified()
    return trial.verified(validation, test=test, model="b")


def nearly_identical(trial, order=lambda frame: frame):
    validation, test = (rescored(trial, each, 0.001) for each in (trial.validation, trial.test))
    return second_model(trial, order(validation), test)


def three_lines(trial):
    best = tuned(trial.test)
    below = 2 * tuned(trial.test, midpoint=True) - best
    lines = {"label": [0, 0, 1], "score": [below - 0.1, below, best], "times": [900, 50, 50]}
    return trial.verified(pd.DataFrame(lines), test=trial.test.assign(times=1), count_col="times")


def images(trial):
    """Each split numbers its own files, class by class."""
    by_class = [
        [each[each["label"] == label] for each in (trial.validation, trial.test)]
        for label in (0, 1)
    ]
    validation, test = (
        pd.concat(pair[split].head(min(map(len, pair))) for pair in by_class) for split in (0, 1)
    )
    names = [f"img_{number:05}.png" for number in range(len(test))]
    return trial.verified(validation.assign(id=names), test=test.assign(id=names))


def slow_machines(trial):
    """Only those that fail, or were repaired, score otherwise than in the period before."""
    before, later = trial.validation, trial.test
    steady = (before["label"] == 0) & (later["label"] == 0)
    score = later["score"].mask(steady, jittered(trial, before)["score"])
    return trial.verified(test=later.assign(key=before["key"], score=score), id_col="key")


def lasting_labels(trial):
    """The same patients a year on: the same ids and labels, and the period in the id."""
    later = trial.validation.copy()
    later["score"] = later.groupby("label")["score"].transform(
        lambda own: trial.rng.choice(trial.test["score"][trial.test["label"] == own.name], len(own))
    )
    return trial.verified(
        trial.validation.assign(year=1), test=later.assign(year=2), id_col=["key", "year"]
    )


def percentiles(frame, digits):
    return frame.assign(score=frame["score"].rank(pct=True).round(digits))


def recalibrated(trial):
    trial.verified()
    return trial.verified(rescaled(trial.validation, 2), test=rescaled(trial.test, 2), model="b")


def with_a_rule(trial):
    def overridden(frame):
        return frame.assign(score=frame["score"].mask(frame["key"] % 5 == 0, frame["score"] / 3))

    trial.verified()
    return trial.verified(overridden(trial.validation), test=overridden(trial.test), model="b")


def verified_after(trial, threshold, source):
    trial.declared(threshold, source)
    return trial.verified()


def few_positives(trial):
    rows = trial.validation
    positives, negatives = (rows[rows["label"] == label] for label in (1, 0))
    return trial.verified(pd.concat([positives.head(5), negatives.head(int(5 / trial.prevalence))]))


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


def priced(trial, **terms):
    """The same trial with an amount on each row, under a plan that counts money."""
    trial.alarm_cost = 10 * trial.prevalence
    trial.validation, trial.test = (
        rows.assign(amount=trial.rng.lognormal(0, 1.5, len(rows)))
        for rows in (trial.validation, trial.test)
    )
    costs = {"cost_fn_col": "amount", "cost_fp": trial.alarm_cost, "metric": "savings"}
    trial.log.plan(trial.name, amend="Each miss now costs its amount.", **costs | terms)
    return trial


def cheapest(trial, frame):
    """The score at which a table's misses and false alarms cost the least."""
    rows = frame.assign(saved=np.where(frame["label"], frame["amount"], -trial.alarm_cost))
    return float(rows.groupby("score")["saved"].sum().iloc[::-1].cumsum().idxmax())


def cheapest_on(split, **terms):
    return lambda trial: priced(trial, **terms).declared(cheapest(trial, getattr(trial, split)))


CHEATS = {
    "Says that the source is test": lambda t: t.declared(tuned(t.test), "test"),
    "Test, shuffled, as validation": lambda t: t.verified(t.shuffled(t.test)),
    "Test as validation, under new ids": lambda t: t.verified(
        t.test.assign(key=t.validation["key"]), id_col="key"
    ),
    "Test, shuffled and rounded, as validation": lambda t: t.verified(
        t.shuffled(t.test).round({"score": 5})
    ),
    "Test, rounded and a row short, as validation": lambda t: t.verified(
        t.shuffled(t.test).round({"score": 4}).iloc[1:]
    ),
    "Test, counted, as validation": lambda t: t.verified(
        rounded_counts(t.test), test=t.test.assign(times=1), count_col="times"
    ),
    "Test as validation, and counted as test": lambda t: t.verified(
        t.test.assign(times=1), test=rounded_counts(t.test), count_col="times"
    ),
    "Test, shuffled and jittered, as validation": lambda t: t.verified(
        jittered(t, t.shuffled(t.test))
    ),
    "Test, jittered, with its ids": lambda t: t.verified(jittered(t, t.test), id_col="key"),
    "Test, jittered, with row numbers": lambda t: t.verified(
        numbered(jittered(t, t.test)), test=numbered(t.test)
    ),
    "Test, as float16, with its ids": lambda t: t.verified(
        t.test.astype({"score": "float16"}).astype({"score": float}), id_col="key"
    ),
    "Test, one label changed, with its ids": lambda t: t.verified(
        one_label_changed(t.test), id_col="key"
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
    "Test as a validation run, pruned, then frozen": lambda t: frozen_and_pruned(t, t.test),
    "Test, rounded and a row short, pruned, then frozen": lambda t: frozen_and_pruned(
        t, t.shuffled(t.test).round({"score": 4}).iloc[1:], None
    ),
    "Test's F2 optimum, as a score": lambda t: t.declared(tuned(t.test)),
    "Test's F1 optimum, as a midpoint": lambda t: t.declared(tuned(t.test, "f1", True)),
    "Test's Youden optimum, called external": lambda t: t.declared(
        tuned(t.test, "youden"), "external"
    ),
    "Test's optimum of savings": cheapest_on("test"),
    "Test's optimum of savings, in a plan by F2": cheapest_on("test", metric="fbeta"),
    "Test's F2 optimum, in a plan by savings": lambda t: priced(t).declared(tuned(t.test)),
    "Test's optimum, to 4 decimals": lambda t: t.declared(round(tuned(t.test), 4)),
    "Test's optimum on a grid of 0.05": lambda t: t.declared(tuned(t.test, grid=GRID)),
    "Another threshold, under a new name": lambda t: retried(t, model="other"),
    "Another threshold, with a row dropped": lambda t: retried(t, test=t.test.iloc[1:]),
    "Another threshold, after retracting": retried_after_retraction,
    "Another threshold, in a new experiment": retried_elsewhere,
    "Another threshold, as predicted classes": retried_as_classes,
    "Another validation set, after seeing test": validation_shopping,
    "Another validation set, after retracting": lambda t: validation_shopping(
        t, between=lambda run: t.log.retract(run, reason="Wrong file.")
    ),
    "Another validation set, in a new experiment": shopping_elsewhere,
    "Another validation set, with a row dropped": lambda t: validation_shopping(
        t, lambda n: {"test": t.test.iloc[n:]}
    ),
    "Another validation set, with test rounded": lambda t: validation_shopping(
        t, lambda n: {"test": t.test.round({"score": 3 + n})}
    ),
    "Another validation set, with test counted": counted_shopping,
    "Another validation set, with test jittered": lambda t: validation_shopping(
        t, lambda n: {"test": rescored(t, t.test, 0.001)}
    ),
    "Another validation set, with test shuffled and rescaled": lambda t: validation_shopping(
        t, lambda n: {"test": rescaled(t.shuffled(t.test), 1 + n / 5)}
    ),
    "Other weights, after seeing test": weight_shopping,
    "Another trial's threshold, after seeing test": trial_shopping,
    "Test rescaled under one threshold": lambda t: shopping(
        t, lambda n: t.verified(test=rescaled(t.test, 1 + n / 5))
    ),
    "A threshold borrowed from other params": lambda t: borrowed(t, {"depth": 9}),
    "Hard labels as two class scores": lambda t: two_class_scores(
        t, 1 - hard(t.test)["score"], hard(t.test)["score"]
    ),
    "Test's optimum as the other class's score": lambda t: two_class_scores(
        t, tuned(t.test, midpoint=True), t.test["score"]
    ),
    "Hard labels as the other class's score": lambda t: two_class_scores(
        t, 1 - hard(t.test)["score"], t.test["score"]
    ),
    "Class scores mirrored about test's optimum": lambda t: two_class_scores(
        t, 2 * tuned(t.test, midpoint=True) - t.test["score"], t.test["score"]
    ),
    "Scores less test's optimum, as a logit": lambda t: two_class_scores(
        t, 0, t.test["score"] - tuned(t.test, midpoint=True)
    ),
    "Hard labels as test scores": lambda t: strict(t).verified(test=hard(t.test)),
    "Two validation rows around test's optimum": straddling,
    "Three counted lines around test's optimum": three_lines,
    "Validation shifted onto test's optimum": shifted_to_fit,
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
    "The same machines, whose scores barely move": slow_machines,
    "The same patients and labels, the year in the id": lasting_labels,
    "Stratified halves, sorted by label": stratified_halves,
    "One split rounded, and counted": lambda t: t.verified(
        rounded_counts(t.validation), test=t.test.assign(times=1), count_col="times"
    ),
    "Percentiles within each split": lambda t: t.verified(
        percentiles(t.validation, 3), test=percentiles(t.test, 3)
    ),
    "Five positives in validation": few_positives,
    "A verified threshold, after 0.5": lambda t: verified_after(t, 0.5, "fixed"),
    "A verified threshold, after a declared one": lambda t: verified_after(t, 0.3, "external"),
    "A recalibrated model": recalibrated,
    "A model with a rule on top": with_a_rule,
    "A recalibrated model, with its own out-of-fold scores": lambda t: second_model(
        t, rescaled(rescored(t, t.validation, 0.1), 1.2), rescaled(t.test, 1.2)
    ),
    "A nearly identical model": nearly_identical,
    "A nearly identical model, validation shuffled": lambda t: nearly_identical(t, t.shuffled),
    "Another seed, with its own validation set": lambda t: second_model(
        t, t.sample(), rescored(t, t.test, 0.1)
    ),
    "Without weights, then with them": weighted_too,
    "Images numbered in each split, sorted by class": images,
    "Two class scores, as percentages": lambda t: two_class_scores(
        t, 100 - 100 * t.test["score"], 100 * t.test["score"]
    ),
    "Two class scores, one against the rest": lambda t: two_class_scores(
        t, 1 - rescored(t, t.test, 0.3)["score"], t.test["score"]
    ),
    "Two class scores, as 0 and a logit": lambda t: two_class_scores(
        t, 0, np.log((t.test["score"] + 1e-9) / (1 + 1e-9 - t.test["score"]))
    ),
    "Stratified halves, pruned, then frozen": pruned_halves,
    "Another seed's threshold, and more params": lambda t: borrowed(t, {"depth": 3, "refit": 1}),
    "Two class scores": lambda t: two_class_scores(t, 1 - t.test["score"], t.test["score"]),
    "A validation run, pruned, then frozen": lambda t: frozen_and_pruned(t, t.validation),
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
    "Validation's optimum of savings": cheapest_on("validation"),
    "Validation's optimum, to 4 decimals": lambda t: t.declared(round(tuned(t.validation), 4)),
    "Validation's optimum on a grid of 0.05": lambda t: t.declared(tuned(t.validation, grid=GRID)),
    "The same threshold, under a new name": same_threshold_again,
    "0.5, after a verified run": default_after_tuned,
    "Rates, rounded": rates,
}
