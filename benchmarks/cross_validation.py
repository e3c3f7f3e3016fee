"""`cross_validate` and `compare` beside skore, on the same estimators and folds, less the fits."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import skore
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import evallog
from benchmarks.tables import print_table
from benchmarks.workloads import PLAN, duration

X, Y = make_classification(100_000, 20, n_informative=5, weights=[0.97], random_state=0)
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
ROUNDS = 5
fit_times = []


class TimedFit:
    def fit(self, X, y):
        start = time.process_time()
        super().fit(X, y)
        fit_times.append(time.process_time() - start)
        return self


class Linear(TimedFit, LogisticRegression):
    pass


class Bayes(TimedFit, GaussianNB):
    pass


def with_evallog(log, estimators):
    found = [log.cross_validate("speed", each, X, Y, cv=FOLDS).to_dict() for each in estimators]
    return log.compare("speed").to_dict() if len(found) > 1 else found


def predictions_alone(_, estimators):
    return [cross_val_predict(each, X, Y, cv=FOLDS, method="predict_proba") for each in estimators]


def with_skore(_, estimators, checks=False):
    reports = [skore.evaluate(each, X, Y, splitter=FOLDS, pos_label=1) for each in estimators]
    report = skore.compare(reports) if len(reports) > 1 else reports[0]
    return report.metrics.summarize().frame(), checks and report.checks.summarize(fast_mode=True)


TOOLS = {
    "evallog": with_evallog,
    "`cross_val_predict` alone": predictions_alone,
    "skore's metrics": with_skore,
    "With its fast checks": partial(with_skore, checks=True),
}


def added_seconds(tool, estimators):
    with tempfile.TemporaryDirectory() as folder, evallog.connect(Path(folder) / "log.db") as log:
        log.plan("speed", **PLAN)
        fit_times.clear()
        start = time.process_time()
        tool(log, estimators)
        return time.process_time() - start - sum(fit_times)


def timings():
    works = {"One model": [Linear()], "Two models, compared": [Linear(), Bayes()]}
    for work, estimators in works.items():
        rounds = [[added_seconds(t, estimators) for t in TOOLS.values()] for _ in range(ROUNDS)]
        yield work, *(duration(statistics.median(each)) for each in zip(*rounds, strict=True))


if __name__ == "__main__":
    skore.configuration.show_progress = False
    print_table(["CPU time, less the fits", *TOOLS], timings())
