"""`audit` and `waive`."""

from collections import Counter

from evallog.audit.context import AuditContext
from evallog.audit.rules import RULES, audit_run, experiment_findings
from evallog.basics import values
from evallog.basics.messages import inform
from evallog.basics.wording import listed, quoted
from evallog.entries.events import Waiver
from evallog.entries.terms import SEVERITIES
from evallog.errors import InputError
from evallog.results import Audit, Run, Waived
from evallog.store.database import Database
from evallog.store.experiment import Experiment


def audit(database: Database, experiment: str | None, fail_on: str) -> Audit:
    least = SEVERITIES.index(values.choice(fail_on, "--fail-on", SEVERITIES[:2]))
    with database.read() as reader:
        names = reader.experiments() if experiment is None else [values.experiment(experiment)]
        findings, blind = [], []
        for each in (Experiment(reader, name) for name in names):
            findings += experiment_findings(AuditContext(each))
            blind += [run.id for run in each.standing if run.blind]
    tally = Counter(each["severity"] for each in findings if not each["waived"])
    ok = not any(tally[severity] for severity in SEVERITIES[: least + 1])
    waived = len(findings) - tally.total()
    return Audit(
        findings=findings,
        ok=ok,
        counts={**{s: tally[s] for s in SEVERITIES}, "waived": waived},
        blind_runs=blind,
    )


def waive(database: Database, target: Run | str, rule: str, reason: str) -> Waived:
    rule, reason = values.choice(rule, "The rule", list(RULES)), values.filled(reason, "--reason")
    name = target.id if isinstance(target, Run) else values.filled(target, "The run")
    with database.write() as writer:
        run = writer.find_run(name) if isinstance(target, Run) or not writer.plans(name) else None
        experiment, run_id = (run.experiment, run.id) if run else (name, None)
        context = AuditContext(Experiment(writer, experiment))
        findings = audit_run(context, run).findings() if run else experiment_findings(context)
        ours = [each for each in findings if each["rule"] == rule]
        if not ours:
            subject = f"run {run_id}" if run else quoted(name)
            present = listed(dict.fromkeys(each["rule"] for each in findings)) or "none"
            raise InputError(
                f"There is no {rule} finding to waive for {subject}; it has {present}. A finding "
                "about the plan or the ranking is waived on the experiment."
            )
        if all(each["waived"] for each in ours):
            inform("That is already waived; nothing changed.")
        else:
            details = [each["detail"] for each in ours]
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
        findings=sum(each["count"] for each in ours),
    )
