"""`record`: the work is done first, and the rules are held again under the write lock."""

import inspect
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, TypeVar

from evallog import operations
from evallog.basics.messages import inform, warn
from evallog.basics.wording import quoted
from evallog.comparison.looks import Looks, count_looks, trial_of
from evallog.datasets.identity import SizedSet, same_submitted_scores
from evallog.entries.events import DataSet, PlanVersion, Refusal, RunRecord, last_change
from evallog.entries.terms import Terms
from evallog.errors import InputError, Refused
from evallog.evaluation import refusals
from evallog.evaluation.planning import PlanRequest
from evallog.evaluation.requests import Files, Request, RunInfo, request_of
from evallog.evaluation.runs import Draft, identity_of, reported_run, run_id_of
from evallog.evaluation.threshold_rules import BorrowedThreshold
from evallog.inputs.options import FileOptions, passed_on
from evallog.operations.plan import mention_wording
from evallog.results.shapes import Git
from evallog.store import registry
from evallog.store.database import Database, NoLogYet
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader
from evallog.store.writer import Writer

Action = Literal["record", "submit"]
D = TypeVar("D")
R = TypeVar("R")


def record(
    database: Database,
    info: RunInfo,
    files: Files,
    numbers: Mapping[str, Any],
    asked: PlanRequest,
    git: Callable[[], Git | None],
) -> tuple[RunRecord, Terms]:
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
    try:
        yield
    except Refused as error:
        refusal = _with_command(action, error, info, files)
        with database.write(create=True) as writer:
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
        # Counts take less time to work out than a first look at the plan would.
        state = git()
        with suppress(NoLogYet), database.write() as writer:
            plans = _plans(writer, asked)
            draft = Draft(reported_run(info, plans[-1], request), {})
            return _commit_new(writer, info, plans, draft, state)
    plan, borrowed, info = look_up(database, info, asked)
    if isinstance(request, Files):
        draft_under = operations.record_files.read(database, info, request, borrowed)
    else:

        def draft_under(plan: PlanVersion) -> Draft:
            return Draft(reported_run(info, plan, request), {})

    state = git()
    return under_latest_plan(
        database, asked, plan, draft_under, lambda w, p, d: _commit_new(w, info, p, d, state)
    )


def under_latest_plan(
    database: Database,
    asked: PlanRequest,
    plan: PlanVersion,
    draft_under: Callable[[PlanVersion], D],
    commit: Callable[[Writer, list[PlanVersion], D], R],
) -> R:
    while True:
        draft = draft_under(plan)
        with database.write(create=True) as writer:
            plans = _plans(writer, asked)
            if (plans[-1].version, plans[-1].terms) == (plan.version, plan.terms):
                return commit(writer, plans, draft)
        # Someone made or amended the plan meanwhile.
        plan = plans[-1]


def _plans(reader: Reader, asked: PlanRequest) -> list[PlanVersion]:
    """Those on record, or the first one, which is then still to be written."""
    plans = (reader.plans if asked.says_anything else reader.require_plans)(asked.experiment)
    new = asked.next_version(plans[-1] if plans else None)
    return [new] if new else plans


def look_up(
    database: Database, info: RunInfo, asked: PlanRequest
) -> tuple[PlanVersion, BorrowedThreshold | None, RunInfo]:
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
                "too, given --beta and --rationale.",
                "not-found",
            ) from None
        return asked.first_version(), None, info


def _commit_new(
    writer: Writer, info: RunInfo, plans: list[PlanVersion], draft: Draft, git: Git | None
) -> tuple[RunRecord, Terms]:
    plan = plans[-1] if plans[-1].entry else writer.append(plans[-1])
    # A rewording of the plan does not make a retry a new run.
    identity = identity_of(draft.run, last_change(plans).version)
    twins = writer.twins(identity)
    for run_id, retracted in twins.items():
        if not retracted and (first := writer.run(run_id)):
            added = "nothing was added"
            if info.artifact and not operations.artifact.artifact_of(writer, first):
                added = "its artifact was attached"
            if info.artifact:
                operations.artifact.attach_once(writer, first, info.artifact)
            inform(f"Already on record as run {first.id}; {added}.")
            return first, plan.terms
    run = draft.run
    _check_against_log(writer, run, plan.terms, draft.doubt)
    if run.threshold_from:
        operations.borrowing.lender(writer, run.threshold_from, info, plan.terms)
    run = replace(run, validation=keep_files(writer, draft.files, run.validation))
    run_id = run_id_of(identity, len(twins))
    run = replace(run, id=run_id, identity=identity, beta_rationale=plan.rationale, git=git)
    return writer.append(run), plan.terms


def keep_files(
    writer: Writer, files: Mapping[str, bytes], validation: DataSet | None
) -> DataSet | None:
    """Returns the validation set, without its rows if they were a lender's and just got pruned."""
    kept = writer.keep(files, also=validation.kept if validation else ())
    if validation and not kept.issuperset(validation.kept):
        return replace(validation, rows=None, outputs=None)
    return validation


def _check_against_log(writer: Writer, run: RunRecord, terms: Terms, doubt: str | None) -> None:
    found = writer.runs_with_scores(run.tested.scores) if run.tested and run.tested.scores else []
    ours: list[refusals.Decided] = [each for each in found if each.experiment == run.experiment]
    if run.test and run.test.scores:
        waiting = registry.open_submissions(writer, run.experiment)
        ours += [each for each in waiting if same_submitted_scores(run.test, each.test)]
    if ours:
        check_one_threshold(Experiment(writer, run.experiment), run, terms, ours)
    refusals.check_evidence(run, terms, doubt)
    if run.tested:
        check_budget(writer, run, terms)


def check_one_threshold(
    experiment: Experiment, new: refusals.Decided, terms: Terms, same: Iterable[refusals.Decided]
) -> None:
    standing = [each for each in same if each.id not in experiment.retractions]
    refusals.check_retry(new, terms, [(each, experiment.terms_of(each)) for each in standing])


def check_budget(reader: Reader, new: refusals.Decided, terms: Terms) -> None:
    if terms.max_test_looks is None:
        return
    trials = Looks(reader).trials(SizedSet.of(new))
    taken, then = count_looks(trials), count_looks([*trials, trial_of(new)])
    if len(then) > max(len(taken), terms.max_test_looks):
        raise refusals.budget_spent(new, taken, terms.max_test_looks)


def _with_command(action: Action, refusal: Refused, info: RunInfo, files: Files) -> Refused:
    if refusal.code not in refusals.CODES:
        return refusal
    test = os.fspath(files.test) if isinstance(files.test, str | os.PathLike) else "TEST_FILE"
    words = ["evallog", action, info.experiment, "--model", info.model]
    words += ["--validation", "VALIDATION_FILE"]
    if files.options.fold_col is None or files.by_role.keys() != {"validation"}:
        words += ["--test", test]
    words += ["--test-set", info.test_set or "NAME"] * (action == "submit")
    words += passed_on(vars(files.options))
    return Refused(f"{refusal.message}\n  {shlex.join(words)}", refusal.code)


def keep_refusal(
    writer: Writer, refusal: Refused, info: RunInfo, beta: float | None, action: Action = "record"
) -> None:
    plans = writer.plans(info.experiment)
    writer.append(
        Refusal(
            experiment=info.experiment,
            action="import" if info.origin else action,
            code=refusal.code,
            message=refusal.message,
            model=info.model,
            seed=info.seed,
            params=info.params,
            origin=info.origin,
            beta=beta or (plans[-1].terms.beta if plans else None),
            threshold_source=info.source,
        )
    )


def check_before_fits(
    database: Database, experiment: str, keywords: Mapping[str, Any], record: Callable[..., object]
) -> None:
    """What `record` would object to, found before hours of fitting rather than after."""
    own = inspect.signature(record).parameters
    FileOptions.of({name: value for name, value in keywords.items() if name not in own})
    plan = PlanRequest.of(experiment, {"beta": keywords.get("beta")}, keywords.get("rationale"))
    look_up(database, RunInfo(plan.experiment, "model"), plan)
