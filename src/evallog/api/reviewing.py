"""`audit`, `waive` and `verify`."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from evallog import values
from evallog.api.base import Base, experiment_name, messages, reference
from evallog.api.results import Audit, Result, Run, Verification
from evallog.errors import DatabaseError, InputError
from evallog.records import Entry, PlanVersion, RunRecord
from evallog.store.reader import Reader
from evallog.store.writer import GENESIS
from evallog.wording import counted, listed, quoted

if TYPE_CHECKING:
    from evallog.store.integrity import Problem
    from evallog.store.kept import Loader

_MOST_PROBLEMS = 1_000


class Reviewing(Base):
    def audit(self, experiment: str | None = None, *, fail_on: str = "error") -> Audit:
        """Hold one experiment, or all, to every rule."""
        from evallog.audit.case import Case
        from evallog.audit.rules import SEVERITIES, experiment_findings

        failing = SEVERITIES[
            : SEVERITIES.index(values.choice(fail_on, "--fail-on", SEVERITIES[:2])) + 1
        ]
        with self._database.read() as reader:
            names = reader.experiments() if experiment is None else [experiment_name(experiment)]
            findings = [each for name in names for each in experiment_findings(Case(reader, name))]
        tally = Counter("waived" if each["waived"] else each["severity"] for each in findings)
        counts = {kind: tally[kind] for kind in (*SEVERITIES, "waived")}
        data = {
            "findings": findings,
            "ok": not any(counts[kind] for kind in failing),
            "counts": counts,
        }
        return Audit(data, counted(len(findings), "finding"))

    def waive(self, target: Run | str, rule: str, *, reason: str) -> Result:
        """Accept a run's finding, or an experiment's present findings of one rule."""
        from evallog.audit.case import Case
        from evallog.audit.rules import RULES, experiment_findings, run_findings

        rule, reason = (
            values.choice(rule, "The rule", list(RULES)),
            values.filled(reason, "--reason"),
        )
        name = reference(target)
        with self._database.write() as writer:
            run = (
                None
                if not isinstance(target, Run) and writer.plans(name)
                else writer.find_run(name)
            )
            case = Case(writer, run.experiment if run else name)
            findings = run_findings(case, run) if run else experiment_findings(case)
            ours = [each for each in findings if each["rule"] == rule]
            subject = f"run {run.id}" if run else quoted(name)
            if not ours:
                present = listed(dict.fromkeys(each["rule"] for each in findings)) or "none"
                raise InputError(
                    f"There is no {rule} finding to waive for {subject}; it has {present}. A "
                    "finding "
                    "about the plan or the ranking is waived on the experiment."
                )
            facts = {"run_id": run and run.id, "rule": rule, "reason": reason}
            if all(each["waived"] for each in ours):
                messages.info("That is already waived; nothing changed.")
            else:
                writer.append(
                    "waiver", case.experiment, facts | {"findings": [f["detail"] for f in ours]}
                )
        data = {
            "experiment": case.experiment,
            "run": run and run.id,
            "rule": rule,
            "reason": reason,
        }
        sentence = (
            f"Waived {counted(len(ours), 'finding')} of {rule} for {subject}. The audit still "
            "shows it."
        )
        return Result(data | {"findings": len(ours)}, sentence)

    def verify(self, *, head: str | None = None, recompute: bool = False) -> Verification:
        """Check the chain, every typed row and every kept prediction.

        `head` is a digest noted earlier, which must still be in the chain.
        """
        from evallog.store.integrity import Problem, Walk, unguarded_tables

        recompute = values.boolean(recompute, "--recompute")
        wanted = None if head is None else str(head).strip().lower()
        if wanted is not None and not re.fullmatch("[0-9a-f]{12,64}", wanted):
            raise InputError(
                f"--head {quoted(head)} is not a digest: give 12 to 64 hex digits of one."
            )
        problems: list[Problem] = []
        count, found_head = 0, GENESIS.startswith(wanted or "")
        with self._database.read() as reader:
            walk, replayer = Walk(reader), _Replayer(reader)
            for entries, wrong in walk.pages():
                found_head = found_head or any(
                    each.digest.startswith(wanted or "") for each in entries
                )
                if recompute:
                    wrong += [problem for entry in entries for problem in replayer.check(entry)]
                count += len(wrong)
                problems += wrong[: _MOST_PROBLEMS - len(problems)]
            unguarded = unguarded_tables(reader)
        if not found_head:
            message = (
                f"The digest {wanted} is not in the chain: the log was rewritten or shortened, or "
                "is another log."
            )
            problems, count = (
                [*problems, Problem("entries", "removed", message, field="digest")],
                count + 1,
            )
        notes = (
            [f"The append-only triggers are gone from {listed(unguarded)}."] if unguarded else []
        )
        notes += replayer.notes() if recompute else []
        data = {
            "ok": not count,
            "entries": walk.entries,
            "head": walk.head,
            "problems": list(map(vars, problems)),
        }
        return Verification(
            data | {"problem_count": count, "notes": notes}, counted(count, "problem")
        )


class _Replayer:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._plans: dict[tuple[str, int], PlanVersion] = {}
        self._runs: Counter[bool] = Counter()

    @cached_property
    def _load(self) -> "Loader":
        from evallog.store.kept import Loader

        return Loader(self._reader)

    def check(self, entry: Entry) -> Iterator["Problem"]:
        from evallog.protocol.replay import replay
        from evallog.store.integrity import Problem

        if entry.kind == "plan":
            plan = PlanVersion.from_entry(entry)
            self._plans[plan.experiment, plan.version] = plan
        if entry.kind != "run":
            return
        run = RunRecord.from_entry(entry)
        try:
            differences = list(
                replay(run, self._plans[run.experiment, run.plan_version], self._load)
            )
        except (DatabaseError, KeyError):
            # The walk reports damaged predictions and lost plans itself.
            return
        self._runs[bool(run.kept) and all(map(self._reader.is_kept, run.kept))] += 1
        for name, recorded, again in differences:
            message = (
                f"runs.{name} of run {run.id} is {quoted(recorded)}, but recomputes to "
                f"{quoted(again)}."
            )
            yield Problem("runs", "changed", message, entry.number, run.id, name)

    def notes(self) -> list[str]:
        return [
            f"Recomputed {counted(self._runs[True], 'run')} from kept predictions, and "
            f"{self._runs[False]:,} from their counts alone."
        ]
