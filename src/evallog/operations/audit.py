"""The `audit` command, which lists findings, and `waive`, which accepts a finding on record."""

from collections import Counter

from evallog.audit.context import AuditContext
from evallog.audit.rules import RULES, audit_run, experiment_findings
from evallog.basics import values
from evallog.basics.messages import inform, option
from evallog.basics.wording import listed, quoted
from evallog.entries.events import Waiver
from evallog.entries.terms import SEVERITIES
from evallog.errors import InputError
from evallog.results import Audit, Run, Waived
from evallog.store.database import Database
from evallog.store.experiment import Experiment


def audit(database: Database, experiment: str | None, fail_on: str) -> Audit:
    """Check one experiment, or every experiment if none is named, against all audit rules."""
    least = SEVERITIES.index(values.choice(fail_on, option("fail_on"), SEVERITIES[:2]))
    with database.read() as reader:
        names = reader.experiments() if experiment is None else [values.experiment(experiment)]
        findings, blind = [], []
        for name in names:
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


def waive(database: Database, target: Run | str, rule: str, reason: str) -> Waived:
    """Accept the findings of one rule on a run or an experiment, and record who did so and why."""
    rule, reason = (
        values.choice(rule, "The rule", list(RULES)),
        values.filled(reason, option("reason")),
    )
    name = target.id if isinstance(target, Run) else values.filled(target, "The run")
    with database.write() as writer:
        run = writer.find_run(name) if isinstance(target, Run) or not writer.plans(name) else None
        experiment, run_id = (run.experiment, run.id) if run else (name, None)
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
    )
