"""When are two sets the same? One table of scenarios, asked of every policy and every source.

The sets are simulated, so the right answers are known from how each pair was made. The second set
is always scored by another model, so that equal scores never give the answer away.
"""

from itertools import count
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import REASON, WHY, refused, simulated

import evallog
from evallog.basics import limits
from evallog.datasets import fingerprints
from evallog.inputs.engines import counts as engine_counts

ROWS, LIMIT = 2000, 400
FIXED = {"threshold": 0.5, "threshold_source": "fixed"}


class Answers(NamedTuple):
    # Whether runs on the two sets are ranked together.
    ranked: bool
    # Whether a run on the second set draws on the first set's budget of looks.
    look: bool
    # Whether a submission on the second set is blind. None where it has no ids to be submitted by.
    blind: bool | None
    # Whether an amendment between the two runs is `plan-after-test`.
    seen: bool
    # With the first set as validation and the second as test: refused, error, warning or clean.
    overlap: str


class Scenario(NamedTuple):
    first: pd.DataFrame
    second: pd.DataFrame
    right: Answers
    # Where a source cannot know, the answers that it gives instead.
    pruned: dict | None = None
    engine: dict | None = None
    names: tuple = ("march", "april")


def rows(seed, model=0, ids=None, prevalence=0.08):
    frame = simulated(seed, model, ROWS, prevalence)
    return frame if ids is None else frame.assign(id=ids)


def without_ids(frame):
    return frame.drop(columns="id")


def quarter(frame):
    return frame.sample(frac=0.25, random_state=0)


def stratified(seed):
    """Return a set without ids that has 160 positives, whatever the seed."""
    pool = simulated(seed, rows=2 * ROWS, ids=False)
    picked = [pool[pool.label == 1].head(160), pool[pool.label == 0].head(ROWS - 160)]
    return pd.concat(picked).sort_index()


NUMBERS = np.arange(ROWS)
SERIALS = NUMBERS * 7 + 10_000
MACHINES = rows(1).id

SAME = Answers(ranked=True, look=True, blind=False, seen=True, overlap="refused")
PART = SAME._replace(ranked=False)
RECURRING = Answers(ranked=False, look=False, blind=True, seen=False, overlap="warning")
UNRELATED = RECURRING._replace(overlap="clean")
# Past the row limit the log keeps only counts, so a set under a new name passes for a new set.
COUNTS_ONLY = {"ranked": False, "look": False, "blind": True, "seen": False}

SCENARIOS = {
    "the same rows": Scenario(rows(1), rows(1, 9), SAME, {"overlap": "error"}, COUNTS_ONLY),
    "the same rows, under one name": Scenario(
        rows(1), rows(1, 9), SAME, {"overlap": "error"}, names=("march", "march")
    ),
    "the same rows, with ids and without": Scenario(
        rows(1),
        without_ids(rows(1, 9)),
        SAME._replace(blind=None, overlap="warning"),
        {"overlap": "error"},
        COUNTS_ONLY | {"blind": None, "overlap": "clean"},
    ),
    "a part": Scenario(rows(1), quarter(rows(1, 9)), PART, {"overlap": "error"}, COUNTS_ONLY),
    "a part, with row numbers on one side": Scenario(
        rows(1, ids=NUMBERS), quarter(rows(1, 9, NUMBERS)), PART, {}, COUNTS_ONLY
    ),
    "a part, with row numbers on both sides": Scenario(
        rows(1, ids=NUMBERS), rows(1, 9, NUMBERS)[: ROWS // 4], PART, {}, COUNTS_ONLY
    ),
    "ids of two types": Scenario(
        rows(1, ids=SERIALS.astype(float)),
        rows(1, 9, SERIALS.astype(str)),
        SAME,
        {"overlap": "error"},
        COUNTS_ONLY,
    ),
    "recurring machines": Scenario(rows(1), rows(2, 9, MACHINES), RECURRING, {"overlap": "clean"}),
    "another target on the same ids": Scenario(
        rows(1, prevalence=0.01),
        rows(2, 9, MACHINES, prevalence=0.01),
        RECURRING,
        {"overlap": "clean"},
    ),
    "unrelated, with row numbers on one side": Scenario(
        rows(1, ids=NUMBERS), rows(2, 9, NUMBERS + 500), UNRELATED
    ),
    "unrelated, with row numbers on both sides": Scenario(
        rows(1, ids=NUMBERS), rows(2, 9, NUMBERS), UNRELATED
    ),
    "unrelated, of one name and size": Scenario(
        stratified(1).assign(id=SERIALS),
        stratified(2).assign(id=SERIALS + 1),
        UNRELATED,
        engine={"ranked": True, "look": True, "blind": False, "seen": True},
        names=("test", "test"),
    ),
}


class Trial:
    """Asks each question of one scenario in a log of its own, with the sets in one source."""

    def __init__(self, scenario, source, connection):
        self.scenario, self.source, self._connection = scenario, source, connection
        self._tables = count()
        self.runs = []

    def table(self, frame):
        if self.source != "engine":
            return frame
        name = f"rows_{next(self._tables)}"
        self._connection.register(name, pa.Table.from_pandas(frame, preserve_index=False))
        return self._connection.table(name)

    def log_with_first(self, split="test", **terms):
        log = evallog.connect(":memory:")
        log.plan("faults", beta=2, rationale=REASON, **terms)
        given = {split: self.table(self.scenario.first), **(FIXED if split == "test" else {})}
        self.first = log.record("faults", model="a", test_set=self.scenario.names[0], **given)
        if self.source == "pruned":
            assert log.prune("faults").runs
        return log

    def record_second(self, log, model="b", **options):
        test, name = self.table(self.scenario.second), self.scenario.names[1]
        run = log.record("faults", model=model, test=test, test_set=name, **options or FIXED)
        self.runs.append(run)
        return run

    def ranked(self):
        with self.log_with_first() as log:
            self.record_second(log)
            return len(log.compare("faults").models) == 2

    def look(self):
        with self.log_with_first(max_test_looks=1) as log:
            try:
                self.record_second(log)
            except evallog.Refused as refusal:
                assert refusal.code == "test-budget-spent"
                return True
            return False

    def blind(self):
        second, name = self.scenario.second, self.scenario.names[1]
        if "id" not in second:
            return None
        with self.log_with_first() as log, pytest.MonkeyPatch.context() as patch:
            # A submission's rows must be within the limit, wherever the first set's rows were.
            patch.setattr(limits, "ROWS", ROWS)
            scores = second.drop(columns="label")
            log.submit("faults", model="b", test=scores, test_set=name, **FIXED)
            (run,) = log.reveal("faults", test_set=name, truth=second[["id", "label"]]).runs
            if run.blind:
                self.runs.append(run)
            return run.blind

    def seen(self):
        with self.log_with_first() as log:
            log.plan("faults", beta=1, amend=WHY)
            return "plan-after-test" in severities(self.record_second(log))

    def overlap(self):
        with self.log_with_first("validation") as log:
            given = {"validation": self.table(self.scenario.first)}
            if self.source == "pruned":
                given = {"threshold_from": self.first}
            try:
                run = self.record_second(log, "a", **given)
            except evallog.Refused as refusal:
                assert refusal.code == "splits-overlap"
                return "refused"
            return severities(run).get("splits-share-rows", "clean")


def severities(run):
    return {finding["rule"]: finding["severity"] for finding in run.findings}


SLOW_SOURCES = [pytest.param(source, marks=pytest.mark.heavy) for source in ("pruned", "engine")]


@pytest.mark.parametrize("source", ["kept", *SLOW_SOURCES])
@pytest.mark.parametrize("name", SCENARIOS)
def test_the_table_of_scenarios(name, source, monkeypatch):
    scenario = SCENARIOS[name]
    unknowable = getattr(scenario, source, None) or {}
    if source == "engine":
        monkeypatch.setattr(limits, "ROWS", LIMIT)
        monkeypatch.setattr(engine_counts, "MOST_STEPS", 150)
    with duckdb.connect(config={"threads": 1}) as connection:
        trial = Trial(scenario, source, connection)
        answers = Answers(*(getattr(trial, question)() for question in Answers._fields))
    assert answers == scenario.right._replace(**unknowable)
    if source == "engine":
        assert all("name and size" in " ".join(run.notes) for run in trial.runs)
    if source == "pruned":
        borrowed = [run for run in trial.runs if run.threshold_from]
        assert all("were pruned" in " ".join(run.notes) for run in borrowed)


def submit(log, experiment, test, name="2026-q1", model="gbm", **options):
    scores = test.drop(columns="label")
    return log.submit(experiment, model=model, test=scores, test_set=name, **options or FIXED)


def reveal(log, experiment, test, name="2026-q1"):
    (run,) = log.reveal(experiment, test_set=name, truth=test.drop(columns="score")).runs
    return run


def plan_strictly(log, *experiments):
    for name in experiments:
        log.plan(name, beta=2, rationale=REASON, max_test_looks=1, require_blind=True)


@pytest.mark.parametrize("pruned", [False, True])
def test_a_model_cross_validated_on_all_rows_cannot_be_tested_on_some(log, pruned):
    folds = rows(1, ids=NUMBERS).assign(fold=NUMBERS % 5)
    test = quarter(rows(1, 9, NUMBERS))
    with refused("splits-overlap"):
        log.record("faults", model="gbm", validation=folds, test=test, fold_col="fold")
    source = log.record("faults", model="gbm", validation=folds, fold_col="fold")
    if pruned:
        log.prune("faults")
    with refused("splits-overlap"):
        log.record("faults", model="gbm", test=test, threshold_from=source)
    submit(log, "faults", test, threshold_from=source)
    run = reveal(log, "faults", test)
    assert not run.blind and severities(run)["splits-share-rows"] == "error"


@pytest.mark.parametrize("order", [["label"], ["score"], ["label", "score"]])
@pytest.mark.parametrize("size", [ROWS, ROWS // 2])
def test_numbered_files_that_are_sorted_alike_share_no_rows(log, order, size):
    validation, test = (
        simulated(seed, rows=rows_in_split, skill=8).sort_values(order, ascending=size == ROWS)
        for seed, rows_in_split in ((1, ROWS), (2, size))
    )
    validation, test = (frame.assign(id=range(len(frame))) for frame in (validation, test))
    run = log.record("faults", model="gbm", validation=validation, test=test)
    assert "splits-share-rows" not in severities(run)


@pytest.mark.parametrize("ids", [None, MACHINES, NUMBERS], ids=["fresh", "recurring", "numbers"])
def test_last_months_test_set_is_this_months_validation(log, ids):
    log.plan("faults", max_test_looks=1, amend=WHY)
    for month in (1, 2, 3):
        validation, test = rows(month, month, ids), rows(month + 1, month, ids)
        given = {"validation": validation, "test": test, "model_version": str(month)}
        run = log.record("faults", model="gbm", test_set=f"month {month}", **given)
        log.promote(run, reason=REASON)
    assert log.audit("faults").ok


def test_unrelated_experiments_may_number_and_name_their_sets_alike(log):
    tests = {name: rows(seed, ids=NUMBERS) for seed, name in enumerate(("fraud", "churn", "spam"))}
    plan_strictly(log, *tests)
    for name in ("fraud", "churn"):
        assert len(submit(log, name, tests[name]).looks) == 1
    assert reveal(log, "fraud", tests["fraud"]).blind
    assert submit(log, "spam", tests["spam"]).blind
    assert all(reveal(log, name, tests[name]).blind for name in ("churn", "spam"))
    assert [log.status(name).experiments[0]["looks"] for name in tests] == [1, 1, 1]
    assert log.audit().ok


def test_rare_targets_on_the_same_ids_each_have_their_own_budget(log):
    targets = {"fraud": 10, "churn": 20, "default": 30}
    plan_strictly(log, *targets)
    tests = {name: rows(seed, ids=MACHINES, prevalence=0.01) for name, seed in targets.items()}

    def submitted(name):
        validation = rows(targets[name] + 1, ids=SERIALS, prevalence=0.01)
        return submit(log, name, tests[name], validation=validation)

    assert [len(submitted(name).looks) for name in ("fraud", "churn")] == [1, 1]
    assert reveal(log, "fraud", tests["fraud"]).blind
    assert submitted("default").blind
    assert all(reveal(log, name, tests[name]).blind for name in ("churn", "default"))
    assert [log.status(name).experiments[0]["looks"] for name in targets] == [1, 1, 1]


def test_a_made_up_validation_set_does_not_make_a_seen_set_blind(log):
    plan_strictly(log, "first", "second")
    for seed, name in enumerate(("first", "second")):
        submit(log, name, rows(1, seed), validation=rows(10 + seed, ids=SERIALS))
        run = reveal(log, name, rows(1))
    assert not run.blind and severities(run)["not-blind"] == "error"


def test_the_same_customers_in_a_new_month(log):
    log.plan("faults", max_test_looks=1, amend=WHY)
    march, april, may = (rows(seed, ids=MACHINES) for seed in (1, 2, 3))
    log.record("faults", model="a", test=march, test_set="march", **FIXED)
    log.plan("faults", beta=1, amend=WHY)
    run = log.record("faults", model="b", test=april, test_set="april", **FIXED)
    assert "plan-after-test" not in severities(run) and log.audit("faults").ok
    # Without labels, only the month can show that May is neither March nor April.
    with refused("test-budget-spent") as caught:
        submit(log, "faults", may, "may")
    assert "'march'" in caught.value.message or "'april'" in caught.value.message
    assert "second id_col" in caught.value.message
    may = may.assign(month=5)
    submit(log, "faults", may, "may", id_col=["id", "month"], **FIXED)
    assert reveal(log, "faults", may, "may").blind


@pytest.mark.parametrize("name", [None, "t"])
def test_the_same_rows_with_ids_and_without_are_one_set(log, name):
    runs = [
        log.record("faults", model=model, test=test, test_set=name, **FIXED)
        for model, test in (("a", rows(1)), ("b", without_ids(rows(1, 9))), ("c", rows(1, 5)))
    ]
    counts = log.record("faults", model="d", test_set=name, **runs[0].confusion, **FIXED)
    ranking = log.compare("faults")
    assert {model["model"]: model["value"] for model in ranking.models} == {
        run.model: pytest.approx(run.metrics["fbeta"]) for run in (*runs, counts)
    }
    assert not ranking.left_out and not ranking.paired
    assert "on the same set" in " ".join(log.diff(runs[0], runs[1]).notes)
    assert log.status("faults").experiments[0]["leader"] == ranking.models[0]["candidate"]


def test_a_part_is_a_look_at_the_same_rows_without_ids(log):
    log.plan("faults", max_test_looks=2, amend=WHY)
    log.record("faults", model="a", test=rows(1), **FIXED)
    log.record("faults", model="b", test=quarter(rows(1, 9)), **FIXED)
    with refused("test-budget-spent"):
        log.record("faults", model="c", test=without_ids(rows(1, 5)), **FIXED)


@pytest.mark.parametrize(
    ("months", "why"),
    [((2, 3, 4), "Most of these rows are also in"), (range(1, 8), "These rows include most of")],
)
def test_a_moving_window_is_told_which_set_it_overlaps(log, months, why):
    def window(months, model):
        return pd.concat(simulated(month, model, rows=300) for month in months)

    log.plan("faults", max_test_looks=1, amend=WHY)
    log.record("faults", model="a", test=window((1, 2, 3), 0), test_set="q1", **FIXED)
    with refused("test-budget-spent") as caught:
        log.record("faults", model="b", test=window(months, 1), **FIXED)
    assert f"{why} the set 'q1' in 'faults'" in caught.value.message
    assert "only the rows that are new" in caught.value.message
    log.record("faults", model="b", test=window([m for m in months if m > 3], 1), **FIXED)
    assert log.audit("faults").ok


def test_rows_of_the_size_of_nameless_counts_get_advice_that_works(log):
    log.plan("other", beta=2, rationale=REASON, max_test_looks=1)
    log.record("faults", model="a", tp=100, fn=60, fp=40, tn=ROWS - 200, **FIXED)
    given = {"model": "b", "test": stratified(1), "test_set": "new", **FIXED}
    with refused("test-budget-spent") as caught:
        log.record("other", **given)
    assert "raise max_test_looks" in caught.value.message
    log.plan("other", max_test_looks=2, amend=WHY)
    log.record("other", **given)
    assert log.audit("other").ok


def test_numbered_rows_are_taken_for_an_open_submission_unless_they_are_named(log):
    log.plan("faults", max_test_looks=1, amend=WHY)
    submit(log, "faults", rows(1, ids=NUMBERS))
    with refused("test-budget-spent") as caught:
        log.record("faults", model="gbm", test=rows(1, 9, NUMBERS), **FIXED)
    assert "'2026-q1'" in caught.value.message and "new name" in caught.value.message
    log.record("faults", model="gbm", test=rows(2, 9, NUMBERS), test_set="april", **FIXED)


def test_a_later_numbered_submission_is_no_look_at_a_set_on_record(log):
    log.plan("faults", max_test_looks=2, amend=WHY)
    log.record("faults", model="a", test=rows(1, ids=NUMBERS), **FIXED)
    assert len(submit(log, "faults", rows(2, ids=NUMBERS)).looks) == 1
    log.record("faults", model="b", test=rows(1, 9, NUMBERS), **FIXED)
    assert log.audit("faults").ok


@pytest.mark.parametrize("pruned", [False, True])
def test_a_blind_run_says_when_old_row_numbers_could_not_be_searched(log, pruned):
    sketches = fingerprints._sketches

    def as_under_schema_0002(split):
        return {key: kept for key, kept in sketches(split).items() if "numbers" not in key}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprints, "_sketches", as_under_schema_0002)
        log.record("faults", model="a", test=rows(1, ids=NUMBERS), **FIXED)
    if pruned:
        log.prune("faults")
    part = quarter(rows(1, 9, NUMBERS))
    submit(log, "faults", part)
    run = reveal(log, "faults", part)
    assert run.blind == pruned
    assert ("no sample of their row numbers" in " ".join(run.notes)) == pruned


@pytest.mark.parametrize(
    ("seed", "pruned", "severity"), [(1, False, "error"), (1, True, "info"), (2, False, None)]
)
def test_a_small_part_of_a_seen_set_is_plan_after_test(log, seed, pruned, severity):
    log.record("faults", model="a", test=simulated(1, rows=5000), **FIXED)
    if pruned:
        log.prune("faults")
    log.plan("faults", beta=1, amend=WHY)
    run = log.record("faults", model="b", test=simulated(seed, 9, rows=5000)[:150], **FIXED)
    assert severities(run).get("plan-after-test") == severity
