"""How intervals and verdicts hold with clusters, folds, periods and many candidates. Simulated.

Everything goes through `Log`, on a log in memory.
"""

import argparse
import itertools
import logging
from collections import defaultdict
from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np
import pandas as pd

import evallog
from benchmarks.tables import print_table, share
from benchmarks.workflows import REASON
from evallog.metrics.cells import from_rates

PREVALENCE, THRESHOLD, SKILL, GAP = 0.1, 1.5, 2.0, 0.4
FIXED = {"threshold": THRESHOLD, "threshold_source": "external"}
DRAWS = 1000
NUMBERS = itertools.count()
cdf = NormalDist().cdf


@lru_cache(maxsize=1)
def shared_log(number):
    return evallog.connect(":memory:")


def new_experiment(**terms):
    """A log and a name. Making a log takes longer than a repeat, so ten share one."""
    number = next(NUMBERS)
    log = shared_log(number // 10)
    log.plan(f"e{number}", beta=2, rationale=REASON, **terms)
    return log, f"e{number}"


def true_f2(skill, threshold=THRESHOLD):
    return float(from_rates(PREVALENCE, cdf(skill - threshold), cdf(-threshold)).fbeta(2))


class Outcomes:
    """Collects intervals with their estimates and targets."""

    def __init__(self):
        self.seen = defaultdict(list)

    def interval(self, name, estimate, ends, truth):
        self.seen[name].append((ends[0] <= truth <= ends[1], ends[1] - ends[0], estimate - truth))

    def add(self, name, value):
        self.seen[name].append(value)

    def mean(self, name):
        return float(np.mean(self.seen[name]))

    def coverage(self, name):
        return float(np.mean([each[0] for each in self.seen[name]]))

    def bias(self, name):
        return float(np.mean([each[2] for each in self.seen[name]]))

    def widths(self, name):
        """The mean width, and that of the middle 95% of the errors."""
        _, widths, errors = np.array(self.seen[name]).T
        return float(widths.mean()), float(np.ptp(np.quantile(errors, [0.025, 0.975])))

    def cells(self, name):
        width, spread = self.widths(name)
        return [share(self.coverage(name)), f"{width:.2f} / {spread:.2f} = {width / spread:.2f}"]

    def compared(self, result, truths):
        """`truths` has each of the models a, b and c, of which a and b are equal."""
        for model in result.models:
            self.interval("value", model["value"], model["interval"], truths[model["model"]])
        for pair in result.pairs:
            sign = 1 if pair["a"] < pair["b"] else -1
            gap = sign * (truths[pair["a"]] - truths[pair["b"]])
            ends = sorted(sign * each for each in pair["interval"])
            self.interval("gap", sign * pair["difference"], ends, gap)
            if {pair["a"], pair["b"]} == {"a", "b"}:
                self.add("crowned", not ends[0] <= 0 <= ends[1])


# Clusters: each gives the labels, every row's cluster, and a way to draw standard normal noise.


def unequal(rng, count, correlation, with_positives=1.0):
    cluster = np.repeat(np.arange(count), np.ceil(rng.lognormal(3.5, 0.7, count)).astype(int))
    risky = rng.random(count) < with_positives
    label = risky[cluster] & (rng.random(len(cluster)) < PREVALENCE / with_positives)

    def noise():
        shared = rng.normal(size=(count, 2))[cluster, label * 1]
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.normal(size=len(label))

    return label, cluster, noise


def series(rng, count, memory=10, block=80):
    """Blocks of eight correlation times."""
    kernel = np.exp(-np.arange(8 * memory) / memory)
    kernel /= np.sqrt((kernel**2).sum())

    def noise():
        return np.convolve(rng.normal(size=count * block + len(kernel) - 1), kernel, "valid")

    label = noise() > NormalDist().inv_cdf(1 - PREVALENCE)
    return label, np.arange(len(label)) // block, noise


KINDS = {
    "Independent rows": lambda rng, count: unequal(rng, count, 0),
    "Patients": lambda rng, count: unequal(rng, count, 0.4),
    "Incidents": lambda rng, count: unequal(rng, 4 * count, 0.7, 0.25),
    "A series": lambda rng, count: series(rng, round(1.3 * count)),
}
SKILLS = {"a": SKILL, "b": SKILL, "c": SKILL - GAP}


def clustered(kind, count, rng):
    """A table of rows, and the scores of each model."""
    label = []
    while np.sum(label) < 3:
        label, cluster, noise = KINDS[kind](rng, count)
    shared = 0.7**0.5 * noise()
    scores = {name: skill * label + shared + 0.3**0.5 * noise() for name, skill in SKILLS.items()}
    return pd.DataFrame({"label": label * 1, "unit": cluster}), scores


def clusters(kind, count, repeats, rng, variant=None):
    """`variant` is None, weights (a third of the negatives are kept) or classes (three)."""
    found, truths = Outcomes(), {name: true_f2(skill) for name, skill in SKILLS.items()}
    truths = three_class_truths() if variant == "classes" else truths
    for _ in range(repeats):
        rows, scores = clustered(kind, count, rng)
        log, e = new_experiment()
        options = {"cluster_col": "unit", "test_set": e, **FIXED}
        tables = {name: rows.assign(score=each) for name, each in scores.items()}
        if variant == "weights":
            kept = (rows["label"] == 1) | (rng.random(len(rows)) < 1 / 3)
            tables = {name: t.assign(w=3 - 2 * t["label"])[kept] for name, t in tables.items()}
            options["weight_col"] = "w"
        elif variant == "classes":
            third = rng.random(len(rows)) < 0.3
            tables = {name: three_classes(each, third) for name, each in tables.items()}
            options |= {"threshold": None, "prediction_col": "said"}
        runs = [log.record(e, model=name, test=t, **options) for name, t in tables.items()]
        found.interval("run", runs[0].metrics["fbeta"], runs[0].intervals["fbeta"], truths["a"])
        found.add("effective", runs[0].clusters["effective"])
        found.compared(log.compare(e, draws=DRAWS), truths)
    return found


def three_classes(rows, third):
    """Some negatives become a class of their own, whose errors share their cluster's luck."""
    label = np.where((rows["label"] == 0) & third, 2, rows["label"])
    said = np.where(rows["score"] >= THRESHOLD, 1, np.where(third & (rows["score"] < 0.5), 2, 0))
    return rows.assign(label=label, said=said).drop(columns="score")


@cache
def three_class_truths():
    truths = {}
    for name, skill in SKILLS.items():
        table = np.zeros((3, 3))
        for label, chance, mean in ((0, 1 - PREVALENCE, 0), (1, PREVALENCE, skill)):
            for third, part in ((False, 0.7), (True, 0.3)):
                alert, low = cdf(mean - THRESHOLD), cdf(0.5 - mean) * third
                row = np.array([1 - alert - low, alert, low])
                table[2 if third and not label else label] += chance * part * row
        truths[name] = np.mean(5 * table.diagonal() / (4 * table.sum(1) + table.sum(0)))
    return truths


def recall_floor(kind, count, repeats, rng):
    """How often the true recall meets a floor of 0.7 at 95% confidence, and its mean."""
    found = Outcomes()
    for _ in range(repeats):
        rows, scores = clustered(kind, count, rng)
        log, e = new_experiment(min_recall=0.7, recall_confidence=0.95, metric="mcc")
        run = log.record(
            e, model="a", validation=rows.assign(score=scores["a"]), cluster_col="unit"
        )
        if run.threshold_choice["floors_feasible"]:
            found.add("recall", cdf(SKILL - run.threshold))
    recalls = np.array(found.seen["recall"])
    return float((recalls >= 0.7).mean()), float(recalls.mean()), len(recalls) / repeats


def folds(positives, times, repeats, rng):
    """Linear discriminants on five features, in five stratified folds.

    The target is the F2 of the model fitted to all rows, at the threshold to deploy.
    """
    found, size = Outcomes(), int(positives / PREVALENCE)
    for _ in range(repeats):
        label = np.zeros(size, int)
        while label.sum() < 5:
            label = (rng.random(size) < PREVALENCE) * 1
        fold = [stratified(label, rng) for _ in range(times)]
        shared, truths = 0.7**0.5 * rng.normal(size=(size, 5)), {}
        log, e = new_experiment()
        for name, skill in SKILLS.items():
            signal = np.full(5, skill / 5**0.5)
            x = label[:, None] * signal + shared + 0.3**0.5 * rng.normal(size=(size, 5))
            table = pd.concat(
                out_of_fold(x, label, each).assign(r=r) for r, each in enumerate(fold)
            )
            run = log.record(e, model=name, validation=table, fold_col="fold", repeat_col="r")
            truths[name] = true_f2(direction(x, label) @ signal, run.threshold)
            found.interval("run", run.metrics["fbeta"], run.intervals["fbeta"], truths[name])
            found.add("optimism", run.threshold_choice["value"] - truths[name])
        found.compared(log.compare(e, draws=DRAWS), truths)
    return found


def stratified(label, rng):
    fold = np.empty(len(label), int)
    fold[np.lexsort((rng.random(len(label)), label))] = np.arange(len(label)) % 5
    return fold


def direction(x, label):
    between = x[label == 1].mean(0) - x[label == 0].mean(0)
    return between / np.linalg.norm(between)


def out_of_fold(x, label, fold):
    score = np.empty(len(label))
    for each in range(5):
        score[fold == each] = x[fold == each] @ direction(x[fold != each], label[fold != each])
    return pd.DataFrame(
        {"id": 10 * np.arange(len(label)), "label": label, "score": score, "fold": fold}
    )


def periods(count, drift, repeats, rng):
    """1,000 rows a period. Skill drifts from period to period, partly for each model alone."""
    found, spread = Outcomes(), (1 + 2 * drift**2) ** 0.5
    truths = {
        name: float(
            from_rates(PREVALENCE, cdf((skill - THRESHOLD) / spread), cdf(-THRESHOLD)).fbeta(2)
        )
        for name, skill in SKILLS.items()
    }
    for _ in range(repeats):
        log, e = new_experiment()
        for period in range(count):
            positive, common = rng.random(1000) < PREVALENCE, drift * rng.normal()
            shared = 0.7**0.5 * rng.normal(size=1000)
            for name, skill in SKILLS.items():
                own = (skill + common + drift * rng.normal()) * positive
                alert = own + shared + 0.3**0.5 * rng.normal(size=1000) >= THRESHOLD
                cells = dict(
                    zip(("tn", "fp", "fn", "tp"), np.bincount(2 * positive + alert), strict=True)
                )
                log.record(
                    e, model=name, test_set=f"{e}-{period}", threshold_source="fixed", **cells
                )
        found.compared(log.compare(e, across=True, draws=DRAWS), truths)
    return found


def leader(positives, count, lead, repeats, rng):
    """`count` candidates on one test set, of which one is better by `lead` in skill."""
    found, size = Outcomes(), int(positives / PREVALENCE)
    for _ in range(repeats):
        label = (rng.random(size) < PREVALENCE) * 1
        log, e = new_experiment()
        shared = 0.7**0.5 * rng.normal(size=size)
        for at in range(count):
            score = (SKILL + lead * (at == 0)) * label + shared + 0.3**0.5 * rng.normal(size=size)
            log.record(e, model=str(at), test=(label, score >= THRESHOLD), threshold_source="fixed")
        result = log.compare(e, draws=DRAWS)
        truth = true_f2(SKILL + lead * (result.leader == "0"))
        found.add("raw", result.models[0]["value"] - truth)
        found.add("corrected", result.selection["corrected"] - truth)
        found.add("holds", result.selection["lower_bound"] <= truth)
    return found


ORDERS = {
    "as drawn": lambda rows: rows,
    "sorted by label": lambda rows: rows.sort_values("label", kind="stable"),
    "sorted by score": lambda rows: rows.sort_values("score"),
    "by site, then label": lambda rows: rows.sort_values(["site", "label"], kind="stable"),
    "by site and hour, as ids": lambda rows: rows.assign(hour=rows.groupby("site").cumcount()),
}


def noticed(make, repeats, rng):
    """How often `rows-dependent` fires on the tables that `make` draws."""
    fired = 0
    for _ in range(repeats):
        log, e = new_experiment()
        rows = make(rng)
        ids = ["site", "hour"] if "hour" in rows else None
        run = log.record(e, model="m", test=rows, id_col=ids, **FIXED)
        fired += any(each["rule"] == "rows-dependent" for each in run.findings)
    return fired / repeats


def independent(order):
    def make(rng):
        size, prevalence = [(300, 0.1), (2000, 0.02), (2000, 0.4), (10_000, 0.05)][rng.integers(4)]
        label = rng.permutation(size) < size * prevalence
        rows = {
            "label": label * 1,
            "score": rng.normal(SKILL * label),
            "site": rng.integers(20, size=size),
        }
        return ORDERS[order](pd.DataFrame(rows))

    return make


def dependent(kind, column):
    def make(rng):
        rows, scores = clustered(kind, 40, rng)
        return rows.assign(score=scores["a"]).rename(columns={"unit": column})

    return make


def interval_table(first, cases, repeats):
    header = [*first, "Value covered", "Width / spread", "Gap covered", "Width / spread"]
    rows = (
        [*labels(found), *found.cells("value"), *found.cells("gap"), share(found.mean("crowned"))]
        + ([share(found.coverage("run"))] if "run" in found.seen else [])
        for simulate, labels in cases
        for found in [simulate(repeats)]
    )
    print_table(
        [*header, "Winner among equals", *["One run covered"] * (first[0] != "Periods")], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["clusters", "floor", "folds", "periods", "leader", "noticed"]
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--repeats", type=int, default=300)
    asked = parser.parse_args()
    logging.getLogger("evallog").setLevel(logging.ERROR)
    for part in asked.parts:
        globals()[f"report_{part}"](asked.repeats, np.random.default_rng(12))


def report_clusters(repeats, rng):
    cases = [(kind, count, None) for kind in KINDS for count in (12, 45, 150)]
    cases += [("Patients", 45, "weights"), ("Patients", 45, "classes")]

    def case(kind, count, variant):
        name = {None: kind, "weights": f"{kind}, weighted", "classes": f"{kind}, three classes"}[
            variant
        ]
        return (
            lambda n: clusters(kind, count, n, rng, variant),
            lambda f: [name, f"{f.mean('effective'):.0f}"],
        )

    interval_table(["Rows", "Effective clusters"], [case(*each) for each in cases], repeats)


def report_floor(repeats, rng):
    rows = (
        [kind, str(count), share(possible), share(holds), f"{recall:.2f}"]
        for kind in KINDS
        for count in (45, 150)
        for holds, recall, possible in [recall_floor(kind, count, 2 * repeats, rng)]
    )
    print_table(
        ["Rows", "Clusters", "A threshold is found", "The floor holds", "Mean recall"], rows
    )


def report_folds(repeats, rng):
    def case(positives, times):
        def labels(found):
            biases = (found.mean("optimism"), found.bias("run"))
            return [str(positives), str(times), *(f"{each:+.3f}" for each in biases)]

        return lambda n: folds(positives, times, n, rng), labels

    cases = [case(positives, times) for positives in (20, 50, 200) for times in (1, 3)]
    interval_table(
        ["Positives", "Repeats", "Bias, tuned on all", "Bias, cross-fitted"], cases, repeats
    )


def report_periods(repeats, rng):
    def case(count, drift):
        return lambda n: periods(count, drift, n, rng), lambda _: [str(count), str(drift)]

    cases = [case(count, drift) for count in (3, 7, 15) for drift in (0, 0.3)]
    interval_table(["Periods", "Drift"], cases, repeats)


def report_leader(repeats, rng):
    cases = [(30, 20, 0), (30, 100, 0), (200, 40, 0), (200, 20, GAP)]
    rows = (
        [
            str(positives),
            str(count),
            "one better" if lead else "equal",
            f"{found.mean('raw'):+.3f}",
            f"{found.mean('corrected'):+.3f}",
            share(found.mean("holds")),
        ]
        for positives, count, lead in cases
        for found in [leader(positives, count, lead, repeats // 2, rng)]
    )
    print_table(["Positives", "Candidates", "Truth", "Bias", "Corrected", "The bound holds"], rows)


def report_noticed(repeats, rng):
    makers = {f"Independent, {order}": independent(order) for order in ORDERS}
    makers["Patients, with a recurring id"] = dependent("Patients", "id")
    makers["A series"] = dependent("A series", "unit")
    rows = ([name, share(noticed(make, repeats, rng))] for name, make in makers.items())
    print_table(["Rows", "`rows-dependent` fires"], rows)


if __name__ == "__main__":
    main()
