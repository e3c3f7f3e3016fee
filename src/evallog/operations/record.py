"""`record`: decide a model's threshold, measure it, and append the run to the log.

The slow work is done first, without a lock. The rules that depend on the log are then checked
under the write lock. `submit` shares these checks.
"""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeVar

from evallog import operations
from evallog.basics.messages import inform, option, warn
from evallog.basics.shell import joined_command, with_flags
from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.datasets.identity import same_submitted_scores
from evallog.entries.events import PlanVersion, RunRecord, Submission, last_change
from evallog.errors import InputError, Refused
from evallog.evaluation import refusals
from evallog.evaluation.planning import PlanRequest
from evallog.evaluation.requests import Files, Request, RunInfo, request_of
from evallog.evaluation.runs import identity_of, reported_run, run_id_of
from evallog.evaluation.same_incidents import check_same_incidents
from evallog.evaluation.threshold_rules import BorrowedThreshold
from evallog.inputs.options import FileOptions, passed_on
from evallog.operations.budget import check_budget
from evallog.operations.plan import mention_wording
from evallog.operations.refused import refusal_entry
from evallog.operations.retried import check_label_thresholds, check_one_threshold
from evallog.results.shapes import Git
from evallog.store import label_scores, registry
from evallog.store.database import Database, NoLogYet
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader
from evallog.store.writer import Writer

Action = Literal["record", "submit"]
DraftT = TypeVar("DraftT")
ResultT = TypeVar("ResultT")
EventT = TypeVar("EventT", RunRecord, Submission)

_NOT_BLIND = "This rescoring is not blind: it was recorded after the set's labels were revealed."


class RunDraft(NamedTuple):
    """A run that is measured but not yet in the log, and the predictions to store with it."""

    run: RunRecord
    # Parquet files by digest.
    files: dict[str, bytes]


def record(
    database: Database,
    info: RunInfo,
    files: Files,
    numbers: Mapping[str, Any],
    asked: PlanRequest,
    git: Callable[[], Git | None],
) -> tuple[RunRecord, Terms]:
    """Record one run from files, counts or rates, and return it with the terms of its plan."""
    with keeping_refusals("record", database, info, files, asked):
        if info.source == "test":
            raise refusals.tuned_on_test()
        run, terms = _write(database, info, request_of(info, files, numbers), asked, git)
    mention_wording(asked.rationale, run.beta_rationale)
    for note in run.notes:
        warn(note)
    return run, terms


@contextmanager
def keeping_refusals(
    action: Action, database: Database, info: RunInfo, files: Files, asked: PlanRequest
) -> Iterator[None]:
    """Write any refusal that the enclosed code raises into the log, and then raise it again."""
    try:
        yield
    except Refused as error:
        with database.write(create=True) as writer:
            plans = writer.plans(info.experiment)
            blind_plan = bool(plans) and plans[-1].terms.require_blind
            refusal = _with_command(action, error, info, files, blind_plan=blind_plan)
            source = info.source
            if source is None and files.by_role.keys() - {"test"}:
                source = "validation"
            elif source is None and info.threshold_from:
                source = writer.find_run(info.threshold_from).threshold_source
            beta = asked.stated.get("beta")
            keep_refusal(writer, refusal, replace(info, source=source), beta, action)
        raise refusal from None


def _write(
    database: Database,
    info: RunInfo,
    request: Request,
    asked: PlanRequest,
    git: Callable[[], Git | None],
) -> tuple[RunRecord, Terms]:
    if not isinstance(request, Files):
        # Counts are so quick to measure that doing it under the lock saves a read of the plan.
        git_state = git()
        with suppress(NoLogYet), database.write() as writer:
            plans = _plans(writer, asked)
            draft = RunDraft(reported_run(info, plans[-1], request), {})
            return commit_run(writer, info, plans, draft, git_state)
    plan, borrowed, info = look_up(database, info, asked)
    if isinstance(request, Files):
        steps = operations.record_labels if plan.terms.multi_label else operations.record_files
        loaded: Any = steps.load(database, info, request, borrowed, plan.terms)

    def draft_under(plan: PlanVersion) -> RunDraft:
        if isinstance(request, Files):
            return RunDraft(*steps.run_from_files(loaded, plan))
        return RunDraft(reported_run(info, plan, request), {})

    def commit(
        writer: Writer, plans: list[PlanVersion], draft: RunDraft
    ) -> tuple[RunRecord, Terms]:
        return commit_run(writer, info, plans, draft, git_state)

    git_state = git()
    return under_latest_plan(database, asked, plan, draft_under, commit)


def under_latest_plan(
    database: Database,
    asked: PlanRequest,
    plan: PlanVersion,
    draft_under: Callable[[PlanVersion], DraftT],
    commit: Callable[[Writer, list[PlanVersion], DraftT], ResultT],
) -> ResultT:
    """Compute a draft without a lock, and commit it under the write lock.

    If someone made or amended the plan meanwhile, the draft is computed again under the new plan.
    """
    while True:
        draft = draft_under(plan)
        with database.write(create=True) as writer:
            plans = _plans(writer, asked)
            if (plans[-1].version, plans[-1].terms) == (plan.version, plan.terms):
                return commit(writer, plans, draft)
        plan = plans[-1]


def _plans(reader: Reader, asked: PlanRequest) -> list[PlanVersion]:
    """Return an experiment's plan versions, or just the new version that this command would add."""
    if asked.says_anything:
        plans = reader.plans(asked.experiment)
    else:
        plans = reader.require_plans(asked.experiment)
    new = asked.next_version(plans[-1] if plans else None)
    return [new] if new else plans


def look_up(
    database: Database, info: RunInfo, asked: PlanRequest
) -> tuple[PlanVersion, BorrowedThreshold | None, RunInfo]:
    """Read from the log what is needed to record a new run, and return it as three values.

    They are the current plan, the threshold that is taken from an earlier run (or None), and the
    new run's description, completed with whatever it inherits from that earlier run.
    """
    try:
        with database.read() as reader:
            plan = _plans(reader, asked)[-1]
            if info.threshold_from:
                return plan, *operations.borrowing.borrow(reader, info, plan.terms)
            return plan, None, info
    except NoLogYet as error:
        if not asked.says_anything or info.threshold_from:
            raise InputError(
                f"{quoted(info.experiment)} has no plan. {error.message} `record` makes the plan "
                f"too, given {option('beta')} and {option('rationale')}.",
                "not-found",
            ) from None
        return asked.first_version(), None, info


def commit_run(
    writer: Writer, info: RunInfo, plans: list[PlanVersion], draft: RunDraft, git: Git | None
) -> tuple[RunRecord, Terms]:
    """Check a run against the log and append it, or return the run on record that it repeats."""
    plan = plans[-1] if plans[-1].entry else writer.append(plans[-1])
    # A rewording of the plan does not make a repeated command a new run.
    identity = identity_of(draft.run, last_change(plans).version)
    twins = writer.twins(identity)
    for run_id, retracted in twins.items():
        if not retracted and (first := writer.run(run_id)):
            latest = Experiment(writer, first.experiment).latest_version(first)
            if latest.id != first.id and twins.get(latest.id):
                continue
            if latest.id != first.id and latest.id not in twins:
                warn(
                    f"These labels were corrected since, so run {latest.id} supersedes {first.id}."
                )
            first = latest
            added = "nothing was added"
            if info.artifact and not operations.artifact.artifact_of(writer, first):
                added = "its artifact was attached"
            if info.artifact:
                operations.artifact.attach_once(writer, first, info.artifact)
            inform(f"Already on record as run {first.id}; {added}.")
            return first, plan.terms
    run = draft.run
    _check_against_log(writer, run, plan.terms)
    if run.threshold_from:
        # The source run may have been retracted while this run was measured.
        operations.borrowing.source_run(writer, run.threshold_from, info, plan.terms)
    if _is_late_rescoring(writer, run):
        run = replace(run, notes=[*run.notes, _NOT_BLIND])
    run = keep_files(writer, draft.files, run)
    run = replace(
        run,
        id=run_id_of(identity, len(twins)),
        identity=identity,
        beta_rationale=plan.rationale,
        decision=replace(run.decision, git=git),
    )
    return writer.append(run), plan.terms


def keep_files(writer: Writer, files: Mapping[str, bytes], event: EventT) -> EventT:
    """Store the prediction files of a run or submission, and return that run or submission.

    Its validation rows may belong to the earlier run that its threshold was taken from. If those
    rows have been pruned in the meantime, the result no longer refers to their files.
    """
    validation = event.validation
    kept = writer.keep(files, also=validation.kept if validation else ())
    if validation and not kept.issuperset(validation.kept):
        return event.with_decision(validation=validation.without_files())
    return event


def _check_against_log(writer: Writer, run: RunRecord, terms: Terms) -> None:
    """Refuse a new run that breaks a rule which depends on the plan or on earlier runs.

    The run may not try another threshold on test scores that are already in the log, or exceed the
    plan's limit of candidates on a test set. It must be blind or have a verified threshold if the
    plan says so.
    """
    if run.tested and run.tested.scores:
        _check_thresholds(writer, run, terms)
    if terms.by_incident:
        check_same_incidents(run, Experiment(writer, run.experiment).standing)
    late = _is_late_rescoring(writer, run)
    refusals.check_evidence(run, terms, run.doubt, late_rescoring=late)
    if run.tested:
        check_budget(writer, run, terms)


def _check_thresholds(reader: Reader, run: RunRecord, terms: Terms) -> None:
    """Refuse a test run whose scores, or those of any label, are on record at another threshold."""
    digests = {part.data.scores for part in label_scores.two_class_runs([run]) if part.data.scores}
    earlier: list[refusals.Decided] = [
        *label_scores.with_scores_in(reader, run.experiment, digests)
    ]
    waiting = registry.open_submissions(reader, run.experiment) if run.test else []
    if run.multi_label:
        check_label_thresholds(Experiment(reader, run.experiment), run, terms, [*earlier, *waiting])
        return
    earlier += [
        part
        for submission in waiting
        for part in submission.parts.values() or [submission]
        if same_submitted_scores(run.data, part.test)
    ]
    if earlier:
        check_one_threshold(Experiment(reader, run.experiment), run, terms, earlier)


def _is_late_rescoring(reader: Reader, run: RunRecord) -> bool:
    """Return whether a run measures a promoted model on a set whose labels were revealed before."""
    if not run.rescores or not run.test:
        return False
    revealed = registry.revealed_runs(reader, run.experiment)
    return any(other.data.fingerprint == run.test.fingerprint for other in revealed)


def _with_command(
    action: Action, refusal: Refused, info: RunInfo, files: Files, *, blind_plan: bool
) -> Refused:
    """Return a refusal with a shell command added that the user can run instead.

    The command repeats the user's options for reading the files, such as the names of columns.
    """
    file_flags = passed_on(vars(files.options))
    without_labels = passed_on(vars(files.options) | {"truth": None})
    if refusal.code in ("not-blind", "test-budget-spent") and "\n  " in refusal.message:
        # These messages end in a command already, which lacks only the flags for the files.
        flags = without_labels if refusal.code == "not-blind" else file_flags
        return Refused(with_flags(refusal.message, info.experiment, flags), refusal.code)
    if refusal.code not in refusals.CODES:
        return refusal
    test = os.fspath(files.test) if isinstance(files.test, str | os.PathLike) else "TEST_FILE"
    test_set = info.test_set
    threshold_flags = ["--validation", "VALIDATION_FILE"]
    if refusal.message.endswith(f"{refusals.ON_FRESH_ROWS}:"):
        test, test_set = "FRESH_TEST_FILE", None
        if refusal.code == "threshold-retried" and info.threshold_from:
            threshold_flags = ["--threshold-from", str(info.threshold_from)]
    has_test = files.options.fold_col is None or files.by_role.keys() != {"validation"}
    if blind_plan and has_test and action == "record":
        action, test, file_flags = "submit", "SCORES_FILE", without_labels
    words = ["evallog", action, info.experiment, "--model", info.model]
    words += threshold_flags
    if has_test:
        words += ["--test", test]
    if action == "submit":
        words += ["--test-set", test_set or "NAME"]
    return Refused(f"{refusal.message}\n  {joined_command(words + file_flags)}", refusal.code)


def keep_refusal(
    writer: Writer, refusal: Refused, info: RunInfo, beta: float | None, action: str = "record"
) -> None:
    """Append to the log that a run or submission was refused, with its model and the reason."""
    plans = writer.plans(info.experiment)
    beta = beta or (plans[-1].terms.beta if plans else None)
    entry = refusal_entry(refusal, info.experiment, "import" if info.origin else action, beta=beta)
    writer.append(
        replace(
            entry,
            model=info.model,
            seed=info.seed,
            params=info.params,
            origin=info.origin,
            threshold_source=info.source,
        )
    )


def check_before_fits(
    database: Database, experiment: str, keywords: Mapping[str, Any], record: Callable[..., object]
) -> Terms:
    """Raise now for keywords or a plan that `record` would reject only after hours of fitting.

    Return the terms of the plan.
    """
    parameters = inspect.signature(record).parameters
    FileOptions.of({name: value for name, value in keywords.items() if name not in parameters})
    plan = PlanRequest.of(experiment, {"beta": keywords.get("beta")}, keywords.get("rationale"))
    current, _, _ = look_up(database, RunInfo(plan.experiment, "model"), plan)
    return current.terms
