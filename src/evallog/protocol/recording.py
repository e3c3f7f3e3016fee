"""Recording a run: the work is done first, and the rules are held again under the write lock."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from evallog import values
from evallog.errors import InputError, Refused
from evallog.protocol import planning
from evallog.protocol.drafts import Draft, draft_from_numbers, identity_of
from evallog.protocol.submission import Submission
from evallog.records import DataSet, Json, PlanVersion, RunRecord, Terms, last_change
from evallog.store.database import Database, NoLogYet
from evallog.store.reader import Reader
from evallog.store.writer import Writer
from evallog.wording import quoted

if TYPE_CHECKING:
    from evallog.protocol.from_files import Lender


def keep_refusal(
    writer: Writer, refusal: Refused, experiment: str, action: str, **facts: object
) -> None:
    facts |= {"action": action, "code": refusal.code, "message": refusal.message}
    writer.append("refusal", experiment, facts)


def keep_refused_run(
    writer: Writer, refusal: Refused, submission: Submission, beta: float | None = None
) -> None:
    plans = writer.plans(submission.experiment)
    source = submission.source
    if source is None and submission.files.keys() & {"validation", "predictions"}:
        source = "validation"
    if source is None and submission.threshold_from:
        source = writer.find_run(submission.threshold_from).threshold_source
    keep_refusal(
        writer,
        refusal,
        submission.experiment,
        "import" if submission.origin else "record",
        model=submission.model,
        seed=submission.seed,
        params=submission.params,
        origin=submission.origin,
        beta=beta or (plans[-1].terms.beta if plans else None),
        threshold_source=source,
    )


def commit(
    writer: Writer, submission: Submission, draft: Draft, terms: Terms
) -> tuple[RunRecord, bool]:
    """The run on record, and whether this call added it."""
    run = draft.run
    # A rewording of the plan does not make a retry a new run.
    version = 1 if run.plan_version == 1 else last_change(writer.plans(run.experiment)).version
    identity = identity_of(replace(run, plan_version=version))
    twins = writer.twins(identity)
    for run_id, retracted in twins.items():
        # A repeated import must not bring back what was retracted.
        if (not retracted or run.origin) and (first := writer.run(run_id)):
            return first, False
    if run.test and run.test.scores:
        plans, withdrawn = writer.plans(run.experiment), writer.retractions(run.experiment)
        standing = [
            each
            for each in writer.runs_with_scores(run.test.scores)
            if each.experiment == run.experiment and each.id not in withdrawn
        ]
        submission.attempt.check_retry(run, standing, plans)
    submission.attempt.check_evidence(run, terms, draft.doubt)
    if run.threshold_from:
        _check_lender(writer, run.threshold_from, submission, terms)
    for digest, data in draft.files.items():
        writer.keep(digest, data)
    if run.validation and not all(map(writer.is_kept, run.validation.kept)):
        # The lender's rows were pruned while this run was being worked out.
        run = replace(run, validation=replace(run.validation, rows=None, outputs=None))
    names = {"identity": identity, "id": values.digest([identity, len(twins)])[:12]}
    return RunRecord.from_entry(writer.append("run", run.experiment, run.to_facts() | names)), True


class Recording:
    def __init__(
        self, database: Database, submission: Submission, stated: Json, rationale: str | None
    ) -> None:
        self.database, self.submission = database, submission
        self.stated, self.rationale = stated, rationale

    def run(self, git: Callable[[], Json | None]) -> tuple[RunRecord, bool]:
        try:
            return self._run(git)
        except Refused as refusal:
            with self.database.write(create=True) as writer:
                keep_refused_run(writer, refusal, self.submission, self.stated.get("beta"))
            raise

    def _run(self, git: Callable[[], Json | None]) -> tuple[RunRecord, bool]:
        submission = self.submission
        if submission.source == "test":
            raise submission.attempt.tuned_on_test()
        submission.check_way()
        if submission.basis != "files":
            # Counts take less time to work out than a first look at the plan would.
            state = git()
            with suppress(NoLogYet), self.database.write() as writer:
                plan = self._plan(writer)
                return self._commit(writer, plan, draft_from_numbers(submission, plan), state)
        plan, lender = self._look_up()
        draft_under = self._drafter(lender)
        while True:
            draft, state = draft_under(plan), git()
            with self.database.write(create=True) as writer:
                latest = self._plan(writer)
                if (latest.version, latest.terms) == (plan.version, plan.terms):
                    return self._commit(writer, latest, draft, state)
            # Someone made or amended the plan meanwhile.
            plan = latest

    def _commit(
        self, writer: Writer, plan: PlanVersion, draft: Draft, git: Json | None
    ) -> tuple[RunRecord, bool]:
        if not plan.entry:
            writer.append("plan", plan.experiment, plan.to_facts())
        run = replace(draft.run, beta_rationale=plan.rationale, git=git)
        return commit(writer, self.submission, replace(draft, run=run), plan.terms)

    def _look_up(self) -> tuple[PlanVersion, "Lender | None"]:
        try:
            with self.database.read() as reader:
                plan = self._plan(reader)
                return plan, self._lender(reader, plan.terms)
        except NoLogYet as error:
            if not self._makes_plan or self.submission.threshold_from:
                raise InputError(
                    f"{quoted(self.submission.experiment)} has no plan. {error.message} "
                    "`record` makes the plan too, given --beta and --rationale.",
                    "not-found",
                ) from None
            return self._plan_after(None), None

    @property
    def _makes_plan(self) -> bool:
        return bool(self.stated) or self.rationale is not None

    def _plan(self, reader: Reader) -> PlanVersion:
        find = reader.plans if self._makes_plan else reader.require_plans
        plans = find(self.submission.experiment)
        return self._plan_after(plans[-1] if plans else None)

    def _plan_after(self, current: PlanVersion | None) -> PlanVersion:
        experiment = self.submission.experiment
        plan = (
            planning.next_version(experiment, current, self.stated, self.rationale, None) or current
        )
        assert plan is not None
        return plan

    def _lender(self, reader: Reader, terms: Terms) -> "Lender | None":
        if self.submission.threshold_from is None:
            return None
        from evallog.protocol.from_files import Lender
        from evallog.store.kept import Loader

        run = _check_lender(reader, self.submission.threshold_from, self.submission, terms)
        chain, ours = [run], self.submission.params
        while (source := chain[-1].threshold_from) and (earlier := reader.run(source)):
            chain.append(earlier)
        other = {name for each in chain for name in each.other_params(ours)}
        return Lender(run, Loader(reader)(run.validation), sorted(other))

    def _sets_on_record(self) -> list[DataSet]:
        with suppress(NoLogYet), self.database.read() as reader:
            return reader.data_sets()
        return []

    def _drafter(self, lender: "Lender | None") -> Callable[[PlanVersion], Draft]:
        if self.submission.basis != "files":
            return lambda plan: draft_from_numbers(self.submission, plan)
        # Arrow is imported only where there are files to read.
        from evallog.protocol.from_files import Evaluation

        return Evaluation(self.submission, lender, self._sets_on_record).draft


def _check_lender(
    reader: Reader, reference: str, submission: Submission, terms: Terms
) -> RunRecord:
    run = reader.find_run(reference)
    problem = None
    if run.experiment != submission.experiment:
        problem = f"belongs to the experiment {quoted(run.experiment)}"
    elif run.model != submission.model:
        problem = f"is of the model {quoted(run.model)}, not {quoted(submission.model)}"
    elif changes := terms.changes_from(reader.terms_of(run)):
        problem = f"was made under other plan terms ({planning.describe_changes(changes)})"
    elif run.id in reader.retractions(run.experiment):
        problem = "is retracted"
    if problem:
        raise InputError(
            f"Run {run.id} cannot lend its threshold: it {problem}. Give --validation instead."
        )
    return run
