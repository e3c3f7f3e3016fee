"""A seeded random walk over the interface, after each step of which all views must agree.

To add an operation, write a method of `Walk` whose name begins with `step_`.
"""

import contextlib
import random

import pytest
from helpers import REASON, WHY, simulated
from ui_helpers import Client

import evallog

SKILL = {"linear": 1.5, "forest": 2.2, "boosted": 2.8}
MONTHS = (2, 3, 4)


class Walk:
    def __init__(self, log, seed):
        self.log, self.random, self.pages = log, random.Random(seed), Client()

    def scores(self, month, model, seed=0):
        model_seed = seed + 10 * list(SKILL).index(model)
        return simulated(month, model_seed, rows=600, prevalence=0.1, skill=SKILL[model])

    def any_run(self):
        runs = self.log.run_rows("faults")
        if not runs:
            raise evallog.InputError("There is no run yet.")
        return self.random.choice(sorted(runs, key=lambda run: run["entry"]))["id"]

    def any_set(self):
        """Return a month, and the name by which it is given this time, which may be none."""
        month = self.random.choice(MONTHS)
        return month, self.random.choice([f"month-{month}", None])

    def record(self, cut=lambda rows: rows):
        model, seed = self.random.choice(list(SKILL)), self.random.randrange(2)
        month, name = self.any_set()
        validation, test = self.scores(1, model, seed), self.scores(month, model, seed)
        part = cut(test)
        name = name if len(part) == len(test) else None
        self.log.record(
            "faults", model=model, seed=seed, validation=validation, test=part, test_set=name
        )

    def step_record(self):
        self.record()

    def step_record_a_part(self):
        self.record(lambda rows: rows.head(250))

    def step_record_counts(self):
        month, name = self.any_set()
        support, hits = int(self.scores(month, "linear").label.sum()), self.random.randrange(20, 45)
        cells = {"tp": hits, "fn": support - hits, "fp": 30, "tn": 570 - support}
        self.log.record(
            "faults", model="vendor", threshold_source="external", test_set=name, **cells
        )

    def step_rescore(self):
        champion, (month, name) = self.log.show("faults@champion"), self.any_set()
        if champion.model in SKILL:
            test = self.scores(month, champion.model, champion.seed or 0)
            self.log.record(
                "faults", model=champion.model, test=test, test_set=name, threshold_from=champion
            )

    def step_submit(self):
        model, month = self.random.choice(list(SKILL)), self.random.choice([5, 6])
        validation, test = self.scores(1, model), self.scores(month, model).drop(columns="label")
        self.log.submit(
            "faults", model=model, validation=validation, test=test, test_set=f"month-{month}"
        )

    def step_sample(self):
        month, labels = self.random.choice([5, 6]), self.random.choice([200, 300])
        data, looks = (
            self.scores(month, "linear")[["id"]],
            self.log.status().experiments[0]["looks"],
        )
        self.log.sample(
            "faults", test_set=f"month-{month}", data=data, labels=labels, output=f"{month}.csv"
        )
        assert self.log.status().experiments[0]["looks"] == looks

    def step_reveal(self):
        month = self.random.choice([5, 6])
        truth = self.scores(month, "linear")[["id", "label"]]
        self.log.reveal("faults", test_set=f"month-{month}", truth=truth)

    def step_promote(self):
        self.log.promote(self.any_run(), reason=REASON)

    def step_demote(self):
        self.log.demote("faults@champion", reason=REASON)

    def step_retract(self):
        self.log.retract(self.any_run(), reason=REASON)

    def step_observe(self):
        run = self.random.choice([self.any_run(), "faults@champion"])
        missed = self.random.choice([20, 400])
        self.log.observe(run, events=6000, alerts=700, confirmed=400, missed=missed)

    def step_retract_an_observation(self):
        if observations := self.log.show("faults@champion").observations:
            self.log.retract(self.random.choice(observations)["id"], reason=REASON)

    def step_relabel(self):
        month, looks = (
            self.random.choice([*MONTHS, 5, 6]),
            self.log.status().experiments[0]["looks"],
        )
        truth = self.scores(month, "linear")[["id", "label"]].sample(6, random_state=month)
        truth = truth.assign(label=self.random.randrange(2))
        self.log.relabel("faults", test_set=f"month-{month}", truth=truth, reason=WHY)
        assert self.log.status().experiments[0]["looks"] == looks

    def step_retune(self):
        self.log.promote(self.log.retune("faults@champion", reason=WHY), reason=WHY)

    def step_read_test_rows(self):
        looks = self.log.status().experiments[0]["looks"]
        self.log.wrong_rows(self.any_run(), split="test", limit=1)
        assert self.log.status().experiments[0]["looks"] == looks

    def step_amend(self):
        self.log.plan("faults", min_recall=self.random.choice([0.4, 0.7]), amend=WHY)

    def step_waive(self):
        if findings := self.log.audit("faults").findings:
            finding = self.random.choice(findings)
            self.log.waive(finding["run"] or "faults", finding["rule"], reason=REASON)

    def step_prune(self):
        self.log.prune("faults")

    def step_cross_validate(self):
        model = self.random.choice(list(SKILL))
        out_of_fold = self.scores(1, model).assign(fold=lambda rows: rows.index % 3)
        self.log.record("faults", model=model, validation=out_of_fold, fold_col="fold")

    def take_a_step(self):
        steps = [name for name in dir(self) if name.startswith("step_")]
        step = self.random.choice([*steps, "step_record", "step_promote", "step_rescore"])
        with contextlib.suppress(evallog.InputError, evallog.Refused):
            getattr(self, step)()

    def check(self):
        (row,) = self.log.status().experiments
        audit = self.log.audit("faults")
        assert self.pages("/?format=json").response.json["experiments"] == [row]
        assert row["audit_ok"] == audit.ok and (audit.ok or row["attention"])
        if row["champion"]:
            self.check_warnings(row, audit)
        if row["runs"]:
            self.check_ranking(row)

    def check_warnings(self, row, audit):
        champion = self.log.show(row["champion"])
        first = champion
        while first.supersedes:
            first = self.log.show(first.supersedes)
        original = champion.rescores or first.id
        latest = self.log.show(original)
        while latest.superseded_by:
            latest = self.log.show(latest.superseded_by)
        same_model = {champion.id, latest.id} | {
            run["id"]
            for run in self.log.run_rows("faults")
            if run["seed"] in (None, champion.seed)
            # On the champion's own test set, a run at its threshold has no mark as a rescoring.
            and (run["rescores"] or run["threshold_from"]) in (original, champion.id)
        }
        severities = [
            finding["severity"]
            for finding in audit.findings
            if same_model & set(finding["runs"]) and not finding["waived"]
        ]
        assert row["warnings"] == severities.count("warning")
        assert row["errors"] == severities.count("error")
        assert row["last_observation"] == next(reversed(champion.observations), None)

    def check_ranking(self, row):
        on_page = self.pages("/experiments/faults?format=json").response.json
        assert on_page["leader"] == row["leader"]
        bare = self.log.compare("faults")
        elsewhere = any("not the current set" in note for note in bare.notes)
        assert elsewhere == (bare.test_set != on_page["test_set"])
        assert elsewhere or bare.leader == row["leader"]
        if not row["open_submissions"]:
            assert len(on_page["looks"]) == row["looks"]
            assert elsewhere or len(bare.looks) == row["looks"]


@pytest.mark.parametrize(
    "seed, steps",
    [(0, 20), (1, 20), *(pytest.param(seed, 40, marks=pytest.mark.heavy) for seed in range(2, 8))],
)
def test_status_compare_the_audit_and_the_pages_agree(log, seed, steps):
    walk = Walk(log, seed)
    walk.step_record()
    walk.step_promote()
    for _ in range(steps):
        walk.take_a_step()
        walk.check()
    (row,) = log.status().experiments
    page = walk.pages("/experiments/faults").text
    assert (row["leader"] or "") in page
    if row["champion"]:
        assert row["champion"] in page
        assert not row["warnings"] or f"{row['warnings']} open warning" in page
    assert log.verify(recompute=True).ok
