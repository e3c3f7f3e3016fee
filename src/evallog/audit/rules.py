"""The table of all audit rules, and the functions that run the rules and order the findings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from evallog.audit import (
    approval_rules,
    blind_rules,
    budget_rules,
    cluster_rules,
    correction_rules,
    incident_rules,
    inspection_rules,
    money_rules,
    retries,
    score_rules,
    service_rules,
)
from evallog.audit import experiment_rules as whole
from evallog.audit import integrity_rules as order
from evallog.audit import run_rules as single
from evallog.audit.baseline_rules import no_better_than_trivial
from evallog.audit.context import AuditContext, Found
from evallog.audit.incident_rules import by_unit
from evallog.audit.label_rules import numbers_by_label, run_by_label
from evallog.basics import progress
from evallog.basics.label_notes import labels_text
from evallog.basics.terms import SEVERITIES, Severity, Terms
from evallog.basics.wording import counted
from evallog.entries.events import Approval, Retraction, RunRecord, Waiver, last_change
from evallog.results.shapes import Finding, Signed

_VERIFY = "Record it with --validation and --test, so that evallog chooses the threshold."


@dataclass(frozen=True)
class Rule:
    """One audit rule: the functions that check it, and the advice that its findings give."""

    # What the rule finds, as a plain sentence without its full stop, for readers who know no codes.
    title: str
    advice: str
    of_run: Callable[[AuditContext, RunRecord], Iterator[Found]] | None = None
    of_experiment: Callable[[AuditContext], Iterator[Found]] | None = None
    # A term that `advice` asks for, and the advice to give instead if the plan has that term.
    if_set: tuple[str, str] | None = None
    # The findings of these severities come from the data or the plan, which many runs share.
    shared: tuple[Severity, ...] = ()
    # The check of a rule that needs only the run itself and its terms.
    of_numbers: Callable[[RunRecord, Terms], Iterator[Found]] | None = None
    # False for a rule that never gives an error. `status` skips such rules when it asks whether
    # the audit passes, so `_finding` lets none of them give an error.
    can_fail: bool = True


RULES = {
    "plan-after-test": Rule(
        "The plan was changed after the test set had been seen",
        "Measure the amended plan on a fresh test set.",
        order.plan_after_test,
        order.amendment_awaits_fresh_test,
    ),
    "unapproved": Rule(
        "Something was done without a reviewer's consent",
        "Have a reviewer look into these entries and undo what is wrong. A reviewer can then "
        "accept them with `evallog waive EXPERIMENT unapproved --reason WHY`.",
        approval_rules.holder_unapproved,
        approval_rules.entries_round_the_gate,
    ),
    "threshold-retried": Rule(
        "More than one threshold was tried on the same test scores",
        "Settle the threshold on one validation set, and confirm it on fresh test rows.",
        run_by_label(retries.threshold_retried),
    ),
    "splits-share-rows": Rule(
        "The threshold may have been chosen on rows that are also in test",
        "Split by row, or by machine or customer, so that nothing is on both sides.",
        run_by_label(order.splits_share_rows, whole_first=True),
        shared=("warning",),
    ),
    "validation-too-small": Rule(
        "The threshold was chosen on too few rows",
        "Choose it on more rows, such as out-of-fold scores for the training data.",
        run_by_label(order.validation_too_small),
        shared=("warning",),
    ),
    "impossible-numbers": Rule(
        "No counts can give the reported figures",
        "Check the source, or record the counts (--tp --fp --fn --tn).",
        order.impossible_numbers,
    ),
    "beta-shopping": Rule(
        "The test set was seen earlier under another objective",
        "Use a fresh test set for a new objective.",
        order.beta_shopping,
        can_fail=False,
    ),
    "threshold-unverified": Rule(
        "The threshold's source could not be checked",
        _VERIFY,
        run_by_label(order.threshold_unverified),
    ),
    "threshold-at-test-optimum": Rule(
        "The threshold is the very one that does best on test",
        "Have evallog choose it from the model's own validation scores (--validation).",
        run_by_label(order.threshold_at_test_optimum, whole_first=True),
    ),
    "rows-withheld": Rule(
        "Some rows of the set were not scored",
        "Score every row of the set, and submit on a fresh one.",
        of_numbers=blind_rules.rows_withheld,
        shared=("warning",),
    ),
    "sample-unweighted": Rule(
        "Sampled rows were counted without their weights",
        "Retract the run. Submit the model and its rivals on fresh rows, and sample those.",
        blind_rules.sample_unweighted,
    ),
    "not-blind": Rule(
        "The log had the labels before the scores were submitted",
        "Submit on rows whose labels the log has never had.",
        of_numbers=blind_rules.not_blind,
        shared=("warning",),
    ),
    "over-budget": Rule(
        "The test set had more looks than the plan allows",
        "Compare candidates on validation, and confirm the best on a fresh test set.",
        budget_rules.over_budget,
    ),
    "test-inspected": Rule(
        "Test rows were read before the model was measured on them",
        "Confirm it on a fresh test set, and study errors on validation rows.",
        inspection_rules.came_after_inspection,
        shared=("warning",),
        can_fail=False,
    ),
    "seeds-retracted": Rule(
        "Worse seeds of the model were retracted",
        "Check the reasons in `evallog history`; the mean of the rest is optimistic.",
        blind_rules.seeds_retracted,
        can_fail=False,
    ),
    "labels-corrected": Rule(
        "Test labels were corrected afterwards",
        "Check in `evallog history` who corrected the labels and why. Corrections should come from "
        "a review that did not depend on one model's alerts.",
        correction_rules.labels_corrected,
        shared=("warning", "info"),
        can_fail=False,
    ),
    "retuned-untested": Rule(
        "A new threshold has not been tested yet",
        "Measure it on later labels, with `record` or `submit` and --threshold-from, or `observe`.",
        correction_rules.retuned_untested,
        can_fail=False,
    ),
    "refused-earlier": Rule(
        "An earlier run of the model was refused for tuning on test",
        _VERIFY,
        order.refused_earlier,
        can_fail=False,
    ),
    "test-reuse": Rule(
        "Many candidates were tried on one test set",
        "Sweep on validation, and confirm the leader on a fresh test set.",
        of_experiment=whole.reused_test_set,
        can_fail=False,
    ),
    "no-operating-condition": Rule(
        "The plan does not say what the model must achieve",
        "State what the model must do: --min-recall, --min-precision, --max-alerts-per-day "
        "or costs.",
        of_experiment=whole.no_operating_condition,
    ),
    "beta-against-costs": Rule(
        "The plan's β and its costs disagree",
        "Correct whichever is wrong with `plan --amend`.",
        of_experiment=whole.beta_against_costs,
    ),
    "floor-missed": Rule(
        "A floor of the plan is missed, or not surely met",
        "Leave room on validation (--recall-confidence), improve the model, or test on more rows.",
        of_numbers=numbers_by_label(single.floor_missed, needs_both_classes=False),
        if_set=("recall_confidence", "Improve the model, or test on more rows."),
        shared=("info",),
        can_fail=False,
    ),
    "accuracy-illusion": Rule(
        "High accuracy hides a class that is mostly missed",
        "Judge it by recall and balanced accuracy, and set --min-recall.",
        of_numbers=numbers_by_label(single.accuracy_illusion),
        if_set=("min_recall", "Judge it by recall and balanced accuracy."),
        can_fail=False,
    ),
    "no-better-than-trivial": Rule(
        "The model is not shown to beat a trivial rule",
        "Check the score column and the model, or test on more rows if positives are few.",
        of_numbers=numbers_by_label(
            by_unit(no_better_than_trivial, incident_rules.no_better_than_random_alarms)
        ),
        can_fail=False,
    ),
    "metric-conflict": Rule(
        "The metrics disagree with each other",
        "Read precision, recall and alerts, and check that the plan's metric says what matters.",
        of_numbers=numbers_by_label(by_unit(single.metric_conflict)),
        of_experiment=whole.leader_in_dispute,
        can_fail=False,
    ),
    "group-collapse": Rule(
        "The model does much worse in one group",
        "Look into that group's data before deploying there.",
        of_numbers=single.group_collapse,
        can_fail=False,
    ),
    "alert-surge": Rule(
        "The leader raises far more alerts than a rival",
        "Check that the alerts can be reviewed, and set --max-alerts-per-day.",
        of_experiment=whole.alert_surge,
        if_set=("max_alerts_per_day", "Check that the extra alerts are worth their review."),
        can_fail=False,
    ),
    "prevalence-mismatch": Rule(
        "Positives are not as common here as in validation or in service",
        "Quote precision at the deployment prevalence, or weight the rows to it (--weight-col).",
        of_numbers=numbers_by_label(by_unit(single.prevalence_mismatch)),
        shared=("warning",),
        can_fail=False,
    ),
    "floor-breached": Rule(
        "A limit of the plan was breached in service",
        "Choose the threshold again on recent rows (`evallog retune`), retrain, or roll back.",
        service_rules.floor_breached,
        can_fail=False,
    ),
    "prior-shift": Rule(
        "The model behaved differently in service than on test",
        "Label a recent sample, then choose the threshold again or retrain.",
        service_rules.prior_shift,
        can_fail=False,
    ),
    "scores-inverted": Rule(
        "The scores seem to point the wrong way",
        "Check that --score-col is the positive class's score, and check --positive. A distance "
        "or a p-value needs --lower-is-positive.",
        of_numbers=numbers_by_label(score_rules.scores_inverted),
        can_fail=False,
    ),
    "folds-differ-in-scale": Rule(
        "Scores from different folds may not be comparable",
        "Use stratified folds that each hold every class, and judge the ranking by the folds' "
        "mean ROC AUC. Before relying on one threshold, calibrate the model inside each fold.",
        of_numbers=numbers_by_label(score_rules.folds_differ_in_scale),
        can_fail=False,
    ),
    "low-support": Rule(
        "There are too few cases of the rare kind to be sure",
        "Gather more rows of that class before concluding.",
        of_numbers=numbers_by_label(
            by_unit(single.low_support, incident_rules.few_incidents), needs_both_classes=False
        ),
        shared=("warning",),
        can_fail=False,
    ),
    "money-concentrated": Rule(
        "A few rows carry most of the money",
        "Check those rows' amounts and labels, and test on a longer period before concluding.",
        of_numbers=money_rules.money_concentrated,
        shared=("warning",),
    ),
    "rows-dependent": Rule(
        "The rows seem to depend on each other, so intervals are too narrow",
        "Name what the rows share with --cluster-col: a patient, a machine, or one of 20 to 40 "
        "long stretches of a series.",
        of_numbers=numbers_by_label(cluster_rules.rows_dependent),
        shared=("warning",),
        can_fail=False,
    ),
    "incidents-fit-better": Rule(
        "Counting incidents would fit this data better than counting rows",
        "If one alert is enough to catch an incident, amend the plan with --unit incident, or "
        "start an experiment that has it.",
        of_numbers=incident_rules.incidents_fit_better,
        shared=("info",),
    ),
    "few-clusters": Rule(
        "The positives come from too few clusters",
        "Gather positives from more clusters; more rows of the same ones add little.",
        of_numbers=numbers_by_label(cluster_rules.few_clusters),
        shared=("warning",),
        can_fail=False,
    ),
    "splits-share-clusters": Rule(
        "Some clusters have rows on both sides of a split",
        "Split by cluster, as scikit-learn's StratifiedGroupKFold does.",
        of_numbers=cluster_rules.splits_share_clusters,
        shared=("warning",),
        can_fail=False,
    ),
    "miscalibrated": Rule(
        "The scores cannot be read as probabilities",
        "Recalibrate on validation rows before anyone reads a score as a chance.",
        run_by_label(score_rules.miscalibrated),
        shared=("info",),
        can_fail=False,
    ),
    "single-seed": Rule(
        "The luck of training was not measured",
        "Record three seeds or more to measure training noise.",
        of_experiment=whole.single_seed,
        can_fail=False,
    ),
}
# These rules judge the order in which things were done, which no correction of labels can undo.
_ABOUT_ORDER = (
    "plan-after-test",
    "threshold-retried",
    "splits-share-rows",
    "beta-shopping",
    "over-budget",
    "test-inspected",
    "seeds-retracted",
)
_PLACES = {rule: position for position, rule in enumerate(RULES)}
_RULES_WITH_ERRORS = {name: rule for name, rule in RULES.items() if rule.can_fail}


def rule_sentence(rule: str) -> str:
    """Say what an audit rule finds, followed by its code. Pages make this sentence a link."""
    return f"{RULES[rule].title} ({rule})."


def rule_sentences(findings: Iterable[Finding]) -> list[str]:
    """Return one plain sentence for each audit rule that some findings come from.

    A sentence names the labels of a multi-label run, if all of that rule's findings are of labels.
    """
    by_rule: dict[str, list[list[str]]] = {}
    for finding in findings:
        by_rule.setdefault(finding["rule"], []).append(finding["labels"] or [])
    sentences = []
    for rule, of_findings in by_rule.items():
        labels = list(dict.fromkeys(label for own in of_findings for label in own))
        scope = f"For {labels_text(labels)}: " if all(of_findings) else ""
        sentences.append(scope + rule_sentence(rule))
    return sentences


def signed(event: Waiver | Retraction | Approval) -> Signed:
    """Return who made a waiver, retraction or approval, when, and why."""
    name = event.actor if isinstance(event, Approval) else event.by
    return Signed(by=name, at=event.at, reason=event.reason)


def _waivers(context: AuditContext, run: RunRecord | None) -> list[Waiver]:
    """Return the waivers of audit findings that apply to a run or to the experiment, oldest first.

    A waiver for the whole experiment covers only the runs and the plan that existed when it was
    made. When a run's labels are corrected, its waivers pass to the run that replaces it, but they
    do not waive the finding about that correction.
    """
    if not context.experiment.events(Waiver):
        return []
    since = run.first_entry if run else last_change(context.experiment.plans).entry
    waivers = context.events_with(Waiver, "run_id", None)
    if run:
        for run_id in run.ids:
            waivers = waivers + context.events_with(Waiver, "run_id", run_id)
        waivers = [
            waiver
            for waiver in waivers
            if waiver.rule != "labels-corrected" or waiver.entry > run.entry
        ]
    oversight = approval_rules.oversight_of(context)
    waivers = [waiver for waiver in waivers if oversight.lets_waive(waiver, run)]
    covering = (waiver for waiver in waivers if waiver.entry > since)
    return sorted(covering, key=lambda waiver: waiver.entry)


def _finding(
    experiment: str,
    terms: Terms,
    run: RunRecord | None,
    rule: str,
    found: Found,
    waivers: list[Waiver],
) -> Finding:
    """Complete what a rule found with the rule's advice, and with the first waiver to cover it."""
    assert found.severity != "error" or RULES[rule].can_fail, f"{rule} needs can_fail=True"
    covering = (event for event in waivers if event.rule == rule and event.entry > found.since)
    waiver = next(map(signed, covering), None)
    advice, if_set = RULES[rule].advice, RULES[rule].if_set
    if if_set:
        term, other_advice = if_set
        if getattr(terms, term) is not None:
            advice = other_advice
    advice = found.advice or advice
    return Finding(
        rule=rule,
        severity=found.severity,
        run=run.id if run else None,
        message=f"{found.detail} {advice}",
        waived=waiver is not None,
        experiment=experiment,
        model=run.model if run else None,
        detail=found.detail,
        advice=advice,
        waiver=waiver,
        count=1,
        runs=[run.id] if run else [],
        labels=list(found.labels) or None,
    )


def place(severity: Severity, rule: str) -> tuple[int, int]:
    """Return a finding's sort key: gravest first, then in the order of the table of rules."""
    return SEVERITIES.index(severity), _PLACES[rule]


def _in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: place(finding["severity"], finding["rule"]))


class RunAudit(NamedTuple):
    """The part of a run's audit that needs the log. `findings` completes it without the log."""

    run: RunRecord
    terms: Terms
    from_log: list[tuple[str, Found]]
    waivers: list[Waiver]

    def findings(self, rules: Mapping[str, Rule] = RULES) -> list[Finding]:
        """Return all of the run's findings, gravest first."""
        run, terms = self.run, self.terms
        from_numbers = [
            (name, found)
            for name, rule in rules.items()
            if rule.of_numbers
            for found in rule.of_numbers(run, terms)
        ]
        return _in_order(
            _finding(run.experiment, terms, run, name, found, self.waivers)
            for name, found in self.from_log + from_numbers
        )


def audit_run(context: AuditContext, run: RunRecord, rules: Mapping[str, Rule] = RULES) -> RunAudit:
    """Check one run against the rules that need the log."""
    from_log = [
        (name, found)
        for name, rule in rules.items()
        if rule.of_run
        for found in rule.of_run(context, run)
    ]
    for superseded in filter(None, map(context.run, run.ids[:-1])):
        for name in _ABOUT_ORDER:
            check = rules[name].of_run if name in rules else None
            if check and name not in dict(from_log):
                from_log += [(name, found) for found in check(context, superseded)]
    return RunAudit(run, context.terms(run), from_log, _waivers(context, run))


def experiment_findings(context: AuditContext, *, errors_only: bool = False) -> list[Finding]:
    """Return the findings on an experiment and on its unretracted runs, gravest first."""
    experiment, waivers = context.experiment, _waivers(context, None)
    rules, terms = _RULES_WITH_ERRORS if errors_only else RULES, experiment.plans[-1].terms
    findings = [
        _finding(experiment.name, terms, None, name, found, waivers)
        for name, rule in rules.items()
        if rule.of_experiment
        for found in rule.of_experiment(context)
    ]
    if not errors_only:
        score_rules.spare_older_runs(context)
    runs = progress.tracked(experiment.standing, f"Auditing {experiment.name}")
    findings += _unfolded(context, runs, rules)
    if errors_only:
        findings = [finding for finding in findings if finding["severity"] == "error"]
    return folded(_in_order(findings), experiment.alias_holders)


def findings_for_gate(context: AuditContext, run: RunRecord) -> list[Finding]:
    """Return one run's findings, and any entries of its experiment that went round the reviewers.

    Such an entry may have changed the plan or the labels that the run was judged by. The holder of
    an alias also answers for its model's rescorings, as it does in `status`.
    """
    name, terms = context.experiment.name, context.experiment.plans[-1].terms
    waivers = _waivers(context, None)
    breaches = [
        _finding(name, terms, None, "unapproved", found, waivers)
        for found in approval_rules.entries_round_the_gate(context)
    ]
    findings = [*audit_run(context, run).findings(), *breaches]
    if run.id in context.experiment.alias_holders:
        measured = context.experiment.measurements_of(run)
        findings += findings_of_runs(context, (other for other in measured if other.id != run.id))
    return _in_order(findings)


def findings_of_runs(context: AuditContext, runs: Iterable[RunRecord]) -> list[Finding]:
    """Return what the experiment's audit says of some of its runs, gravest first."""
    return folded(_in_order(_unfolded(context, runs, RULES)), context.experiment.alias_holders)


def _unfolded(
    context: AuditContext, runs: Iterable[RunRecord], rules: Mapping[str, Rule]
) -> list[Finding]:
    cleared = context.once("cleared", lambda: _cleared_by_fresh_test(context))
    return [
        finding
        for run in runs
        for finding in audit_run(context, run, rules).findings(rules)
        if finding["rule"] != "plan-after-test" or run.id not in cleared
    ]


def folded(findings: list[Finding], alias_holders: set[str]) -> list[Finding]:
    """Merge the audit findings that several runs have for one cause into a single finding.

    The merged finding describes a run that has an alias if there is such a run, and counts the
    other runs.
    """
    by_cause: dict[object, list[Finding]] = defaultdict(list)
    for position, finding in enumerate(findings):
        shared = finding["run"] and finding["severity"] in RULES[finding["rule"]].shared
        cause = finding["rule"], finding["severity"], finding["advice"], str(finding["waiver"])
        if finding["rule"] == "labels-corrected":
            # Each correction of labels is a cause of its own.
            by_cause[cause, finding["detail"]].append(finding)
            continue
        by_cause[cause if shared else position].append(finding)
    return [
        _as_one(sorted(group, key=lambda finding: finding["run"] not in alias_holders))
        for group in by_cause.values()
    ]


def _as_one(group: list[Finding]) -> Finding:
    first, runs = group[0], [run for finding in group for run in finding["runs"]]
    if len(group) == 1:
        return first
    detail = f"{first['detail']} The like holds for {counted(len(group) - 1, 'more run')}."
    return {
        **first,
        "detail": detail,
        "message": f"{detail} {first['advice']}",
        "count": len(group),
        "runs": runs,
    }


def _cleared_by_fresh_test(context: AuditContext) -> set[str]:
    """Return the ids of the runs whose `plan-after-test` finding no longer fails the whole audit.

    That finding says that the plan was amended after the test set was seen. It stops failing the
    experiment once the latest test run uses a fresh test set, except for runs that have an alias.
    The runs with the finding still cannot be promoted.
    """
    tested = [run for run in context.experiment.standing if run.tested and run.plan_version > 1]
    # An old run that was only imported later is no fresh test.
    since = [run for run in tested if context.made_under_its_plan(run)]
    if not since or context.seen_before_amendment(since[-1]):
        return set()
    return {run.id for run in tested} - context.experiment.alias_holders
