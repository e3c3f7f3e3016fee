"""The `audit` command, which lists findings, and `waive`, which accepts a finding on record."""

from collections import Counter

from evallog.audit.context import AuditContext
from evallog.audit.rules import RULES, audit_run, experiment_findings, findings_for_gate
from evallog.basics import values
from evallog.basics.collector import seldom_collecting
from evallog.basics.messages import inform, option
from evallog.basics.terms import SEVERITIES
from evallog.basics.wording import listed, quoted
from evallog.entries.events import RunRecord, Waiver
from evallog.errors import InputError
from evallog.operations.reviewers import keeping_refusal, require_reviewer
from evallog.results import Audit, Run, Waived
from evallog.results.shapes import Finding
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader


@seldom_collecting()
def audit(
    database: Database, experiment: str | None, fail_on: str, reference: str | None = None
) -> Audit:
    """Check one run, one experiment, or by default every experiment, against all audit rules."""
    least = SEVERITIES.index(values.choice(fail_on, option("fail_on"), SEVERITIES[:2]))
    with database.read() as reader:
        wanted = values.optional(values.experiment, experiment)
        findings, blind = [], []
        if reference is not None:
            audited, asked = _run_to_audit(reader, wanted, reference)
            findings += findings_for_gate(AuditContext(audited), asked)
            blind += [asked.id] if asked.blind else []
        else:
            for name in [wanted] if wanted else reader.experiments():
                audited = Experiment(reader, name)
                findings += experiment_findings(AuditContext(audited))
                blind += [run.id for run in audited.standing if run.blind]
    tally = Counter(finding["severity"] for finding in findings if not finding["waived"])
    ok = not any(tally[severity] for severity in SEVERITIES[: least + 1])
    waived = len(findings) - tally.total()
    return Audit(
        findings=findings,
        ok=ok,
        counts={**{severity: tally[severity] for severity in SEVERITIES}, "waived": waived},
        blind_runs=blind,
    )


def _run_to_audit(reader: Reader, name: str | None, reference: str) -> tuple[Experiment, RunRecord]:
    """Return the single run that the user asked to audit, together with its experiment.

    If the experiment is named, an alias such as `champion` is enough to name the run. Raise an
    error if the run is retracted, superseded or of another experiment.
    """
    if name and reference in Experiment(reader, name).promotions_in_force:
        reference = f"{name}@{reference}"
    run = reader.find_run(reference)
    if name not in (None, run.experiment):
        raise InputError(
            f"Run {run.id} belongs to the experiment {quoted(run.experiment)}, not to "
            f"{quoted(name)}. Name that experiment, or none."
        )
    experiment = Experiment(reader, run.experiment)
    if run.id not in {standing.id for standing in experiment.standing}:
        raise InputError(
            f"Run {run.id} was retracted or superseded, so it cannot pass an audit. "
            f"`evallog show {run.id}` says why."
        )
    return experiment, run


def _gate_still_refuses(experiment: Experiment, findings: list[Finding]) -> list[str]:
    """Return a note that waiving the audit rule `floor-missed` does not allow a promotion.

    The note names the runs of the waived findings that miss a limit of the plan, such as a least
    recall. Return no note if there is no such run.
    """
    waived = {run_id for finding in findings for run_id in finding["runs"]}
    missing = [run.id for run in experiment.standing if run.id in waived and not run.floors_met]
    if not missing:
        return []
    return [
        f"This only quiets the audit. No waiver lifts a floor, so the gate still refuses to "
        f"promote {listed(missing, 3)}. Promote a run that meets the floors."
    ]


def waive(database: Database, target: Run | str, rule: str, reason: str) -> Waived:
    """Accept the findings of one rule on a run or an experiment, and record who did so and why."""
    rule, reason = (
        values.choice(rule, "The rule", list(RULES)),
        values.filled(reason, option("reason")),
    )
    name = target.id if isinstance(target, Run) else values.filled(target, "The run")
    with keeping_refusal(database), database.write() as writer:
        run = writer.find_run(name) if isinstance(target, Run) or not writer.plans(name) else None
        experiment, run_id = (run.experiment, run.id) if run else (name, None)
        command = ["evallog", "waive", run_id or experiment, rule, "--reason", reason]
        require_reviewer(writer, experiment, "waive", command)
        context = AuditContext(Experiment(writer, experiment))
        findings = audit_run(context, run).findings() if run else experiment_findings(context)
        of_rule = [finding for finding in findings if finding["rule"] == rule]
        if not of_rule:
            subject = f"run {run_id}" if run else quoted(name)
            present = listed(dict.fromkeys(finding["rule"] for finding in findings)) or "none"
            raise InputError(
                f"There is no {rule} finding to waive for {subject}; it has {present}. A finding "
                "about the plan or the ranking is waived on the experiment."
            )
        if rule == "unapproved":
            of_rule = _waivable_breaches(of_rule)
        notes = _gate_still_refuses(context.experiment, of_rule) if rule == "floor-missed" else []
        if all(finding["waived"] for finding in of_rule):
            inform(f"The {rule} finding is already waived; nothing changed.")
        else:
            details = [finding["detail"] for finding in of_rule]
            writer.append(
                Waiver(
                    experiment=experiment, run_id=run_id, rule=rule, reason=reason, findings=details
                )
            )
    return Waived(
        experiment=experiment,
        run=run_id,
        rule=rule,
        reason=reason,
        findings=sum(finding["count"] for finding in of_rule),
        notes=notes,
    )


def _waivable_breaches(findings: list[Finding]) -> list[Finding]:
    """Return the findings of the audit rule `unapproved` that concern no particular run.

    Only these findings can be waived. If there are none, raise an error that says to get a
    reviewer's approval for the run instead.
    """
    if breaches := [finding for finding in findings if finding["run"] is None]:
        return breaches
    raise InputError(
        "A waiver cannot stand in for an approval. A reviewer who did not make the run can give "
        f"one:\n  evallog approve {findings[0]['run']} --reason WHY"
    )
