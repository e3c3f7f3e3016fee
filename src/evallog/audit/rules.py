"""The table of rules, and running them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evallog import progress
from evallog.audit import experiment_rules as whole
from evallog.audit import integrity_rules as order
from evallog.audit import retries
from evallog.audit import run_rules as single
from evallog.audit.case import Case, Found
from evallog.records import Json, RunRecord, last_change

SEVERITIES = ("error", "warning", "info")
_VERIFY = "Record it with --validation and --test, so that evallog chooses the threshold."


@dataclass(frozen=True)
class Rule:
    advice: str
    of_run: Callable[[Case, RunRecord], Iterator[Found]] | None = None
    of_experiment: Callable[[Case], Iterator[Found]] | None = None


RULES = {
    "plan-after-test": Rule(
        "Measure the amended plan on a fresh test set.",
        order.plan_after_test,
        order.amendment_awaits_fresh_test,
    ),
    "threshold-retried": Rule(
        "Settle the threshold on one validation set, and confirm it on fresh test rows.",
        retries.threshold_retried,
    ),
    "splits-share-rows": Rule(
        "Split by row, or by machine or customer, so that nothing is on both sides.",
        order.splits_share_rows,
    ),
    "validation-too-small": Rule(
        "Choose it on more rows, such as out-of-fold scores for the training data.",
        order.validation_too_small,
    ),
    "impossible-numbers": Rule(
        "Check the source, or record the counts (--tp --fp --fn --tn).", order.impossible_numbers
    ),
    "beta-shopping": Rule("Use a fresh test set for a new objective.", order.beta_shopping),
    "threshold-unverified": Rule(_VERIFY, order.threshold_unverified),
    "threshold-at-test-optimum": Rule(
        "Have evallog choose it from the model's own validation scores (--validation).",
        order.threshold_at_test_optimum,
    ),
    "refused-earlier": Rule(_VERIFY, order.refused_earlier),
    "test-reuse": Rule(
        "Sweep on validation, and confirm the leader on a fresh test set.",
        of_experiment=whole.reused_test_set,
    ),
    "no-operating-condition": Rule(
        "State what the model must do: --min-recall, --min-precision, --max-alerts-per-day "
        "or costs.",
        of_experiment=whole.no_operating_condition,
    ),
    "beta-against-costs": Rule(
        "Correct whichever is wrong with `plan --amend`.", of_experiment=whole.beta_against_costs
    ),
    "floor-missed": Rule(
        "Leave room on validation (--recall-confidence), improve the model, or test on more rows.",
        single.floor_missed,
    ),
    "accuracy-illusion": Rule(
        "Judge it by recall and balanced accuracy, and set --min-recall.", single.accuracy_illusion
    ),
    "metric-conflict": Rule(
        "Read precision, recall and alerts, and check that the plan's metric says what matters.",
        single.metric_conflict,
        whole.leader_in_dispute,
    ),
    "group-collapse": Rule(
        "Look into that group's data before deploying there.", single.group_collapse
    ),
    "alert-surge": Rule(
        "Check that the alerts can be reviewed, and set --max-alerts-per-day.",
        of_experiment=whole.alert_surge,
    ),
    "prevalence-mismatch": Rule(
        "Quote precision at the deployment prevalence, or weight the rows to it (--weight-col).",
        single.prevalence_mismatch,
    ),
    "prior-shift": Rule(
        "Label a recent sample, then choose the threshold again or retrain.", single.prior_shift
    ),
    "scores-inverted": Rule(
        "Check that --score-col is the positive class's score, and check --positive.",
        single.scores_inverted,
    ),
    "low-support": Rule("Gather more rows of that class before concluding.", single.low_support),
    "single-seed": Rule(
        "Record three seeds or more to measure training noise.", of_experiment=whole.single_seed
    ),
}


def _waiver(case: Case, rule: str, run: RunRecord | None) -> Json | None:
    """A waiver on the experiment covers the runs that it had then, and the plan as it was then."""
    since = run.entry if run else last_change(case.plans).entry
    for waiver in case.events_by("waiver", "rule").get(rule, ()):
        if waiver["run_id"] in (None, run and run.id) and waiver["entry"] > since:
            return {name: waiver[name] for name in ("by", "at", "reason")}
    return None


def _finding(case: Case, rule: str, found: Found, run: RunRecord | None) -> Json:
    waiver, advice = _waiver(case, rule, run), RULES[rule].advice
    return {
        "rule": rule,
        "severity": found.severity,
        "run": run and run.id,
        "message": f"{found.detail} {advice}",
        "waived": waiver is not None,
        "experiment": case.experiment,
        "model": run and run.model,
        "detail": found.detail,
        "advice": advice,
        "waiver": waiver,
    }


def _by_severity(findings: list[Json]) -> list[Json]:
    place = {rule: at for at, rule in enumerate(RULES)}
    return sorted(findings, key=lambda f: (SEVERITIES.index(f["severity"]), place[f["rule"]]))


def run_findings(case: Case, run: RunRecord) -> list[Json]:
    return _by_severity(
        [
            _finding(case, name, found, run)
            for name, rule in RULES.items()
            if rule.of_run
            for found in rule.of_run(case, run)
        ]
    )


def experiment_findings(case: Case) -> list[Json]:
    findings = [
        _finding(case, name, found, None)
        for name, rule in RULES.items()
        if rule.of_experiment
        for found in rule.of_experiment(case)
    ]
    cleared = _cleared_by_fresh_test(case)
    for run in progress.tracked(case.ledger.standing, f"Auditing {case.experiment}"):
        own = run_findings(case, run)
        findings += [f for f in own if f["rule"] != "plan-after-test" or run.id not in cleared]
    return _by_severity(findings)


def _cleared_by_fresh_test(case: Case) -> set[str]:
    """Runs that a later one, on a fresh test set, has replaced. They still cannot be promoted."""
    tested = [run for run in case.ledger.standing if run.test and run.plan_version > 1]
    # An old run that was only imported later is no fresh test.
    since = [run for run in tested if case.made_under_its_plan(run)]
    if not since or case.seen_before_amendment(since[-1]):
        return set()
    return {run.id for run in tested} - case.alias_holders
