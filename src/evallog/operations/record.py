"""`record`: the work is done first, and the rules are held again under the write lock."""

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evallog import operations
from evallog.errors import InputError, Refused
from evallog.evaluation import refusals
from evallog.evaluation.planning import PlanRequest, describe_changes
from evallog.evaluation.requests import Files, Request, RunInfo, request_of
from evallog.evaluation.runs import Draft, identity_of, reported_run, run_id_of
from evallog.evaluation.threshold_rules import BorrowedThreshold
from evallog.events import PlanVersion, Refusal, RunRecord, last_change
from evallog.inputs.options import passed_on
from evallog.messages import inform, warn
from evallog.operations.plan import mention_wording
from evallog.results.shapes import Git
from evallog.store.database import Database, NoLogYet
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader
from evallog.store.writer import Writer
from evallog.terms import Terms
from evallog.wording import quoted


def record(
    database: Database,
    info: RunInfo,
    files: Files,
    numbers: Mapping[str, Any],
    asked: PlanRequest,
    git: Callable[[], Git | None],
) -> tuple[RunRecord, Terms]:
    try:
        if info.source == "test":
            raise refusals.tuned_on_test()
        run, terms = _write(database, info, request_of(info, files, numbers), asked, git)
    except Refused as error:
        refusal = _with_command(error, info, files)
        with database.write(create=True) as writer:
            source = info.source
            if source is None and files.by_role.keys() - {"test"}:
                source = "validation"
            elif source is None and info.threshold_from:
                source = writer.find_run(info.threshold_from).threshold_source
            keep_refusal(writer, refusal, replace(info, source=source), asked.stated.get("beta"))
        raise refusal from None
    mention_wording(asked.rationale, run.beta_rationale)
    for note in run.notes:
        warn(note)
    return run, terms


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
    plan, borrowed = _look_up(database, info, asked)
    if isinstance(request, Files):
        draft_under = operations.record_files.read(database, info, request, borrowed)
    else:

        def draft_under(plan: PlanVersion) -> Draft:
            return Draft(reported_run(info, plan, request), {})

    while True:
        draft, state = draft_under(plan), git()
        with database.write(create=True) as writer:
            plans = _plans(writer, asked)
            if (plans[-1].version, plans[-1].terms) == (plan.version, plan.terms):
                return _commit_new(writer, info, plans, draft, state)
        # Someone made or amended the plan meanwhile.
        plan = plans[-1]


def _plans(reader: Reader, asked: PlanRequest) -> list[PlanVersion]:
    """Those on record, or the first one, which is then still to be written."""
    plans = (reader.plans if asked.says_anything else reader.require_plans)(asked.experiment)
    new = asked.next_version(plans[-1] if plans else None)
    return [new] if new else plans


def _look_up(
    database: Database, info: RunInfo, asked: PlanRequest
) -> tuple[PlanVersion, BorrowedThreshold | None]:
    try:
        with database.read() as reader:
            plan = _plans(reader, asked)[-1]
            return plan, _borrow(reader, info, plan.terms) if info.threshold_from else None
    except NoLogYet as error:
        if not asked.says_anything or info.threshold_from:
            raise InputError(
                f"{quoted(info.experiment)} has no plan. {error.message} `record` makes the plan "
                "too, given --beta and --rationale.",
                "not-found",
            ) from None
        return asked.first_version(), None


def _borrow(reader: Reader, info: RunInfo, terms: Terms) -> BorrowedThreshold:
    chain = [_lender(reader, str(info.threshold_from), info, terms)]
    while (source := chain[-1].threshold_from) and (earlier := reader.run(source)):
        chain.append(earlier)
    other = sorted({name for each in chain for name in each.other_params(info.params)})
    validation = operations.record_files.Loader(reader)(chain[0].validation)
    return BorrowedThreshold(chain[0], validation, other)


def _lender(reader: Reader, reference: str, info: RunInfo, terms: Terms) -> RunRecord:
    run = reader.find_run(reference)
    experiment = Experiment(reader, run.experiment)
    if run.experiment != info.experiment:
        problem = f"belongs to the experiment {quoted(run.experiment)}"
    elif run.model != info.model:
        problem = f"is of the model {quoted(run.model)}, not {quoted(info.model)}"
    elif changes := terms.goals_moved_from(experiment.terms_of(run)):
        problem = f"was made under other plan terms ({describe_changes(changes)})"
    elif run.id in experiment.retractions:
        problem = "is retracted"
    else:
        return run
    raise InputError(
        f"Run {run.id} cannot lend its threshold: it {problem}. Give --validation instead."
    )


def _commit_new(
    writer: Writer, info: RunInfo, plans: list[PlanVersion], draft: Draft, git: Git | None
) -> tuple[RunRecord, Terms]:
    plan = plans[-1] if plans[-1].entry else writer.append(plans[-1])
    # A rewording of the plan does not make a retry a new run.
    identity = identity_of(draft.run, last_change(plans).version)
    twins = writer.twins(identity)
    for run_id, retracted in twins.items():
        if not retracted and (first := writer.run(run_id)):
            inform(f"Already on record as run {first.id}; nothing was added.")
            return first, plan.terms
    run = draft.run
    _check_against_log(writer, run, plan.terms, draft.doubt)
    if run.threshold_from:
        _lender(writer, run.threshold_from, info, plan.terms)
    for digest, data in draft.files.items():
        writer.keep(digest, data)
    if run.validation and not all(map(writer.is_kept, run.validation.kept)):
        # The lender's rows were pruned while this run was being worked out.
        run = replace(run, validation=replace(run.validation, rows=None, outputs=None))
    run_id = run_id_of(identity, len(twins))
    run = replace(run, id=run_id, identity=identity, beta_rationale=plan.rationale, git=git)
    return writer.append(run), plan.terms


def _check_against_log(writer: Writer, run: RunRecord, terms: Terms, doubt: str | None) -> None:
    found = writer.runs_with_scores(run.tested.scores) if run.tested and run.tested.scores else []
    if ours := [each for each in found if each.experiment == run.experiment]:
        experiment = Experiment(writer, run.experiment)
        standing = [each for each in ours if each.id not in experiment.retractions]
        refusals.check_retry(run, terms, [(each, experiment.terms_of(each)) for each in standing])
    refusals.check_evidence(run, terms, doubt)


def _with_command(refusal: Refused, info: RunInfo, files: Files) -> Refused:
    if refusal.code not in refusals.CODES:
        return refusal
    test = os.fspath(files.test) if isinstance(files.test, str | os.PathLike) else "TEST_FILE"
    words = ["evallog", "record", info.experiment, "--model", info.model]
    words += ["--validation", "VALIDATION_FILE"]
    if files.options.fold_col is None or files.by_role.keys() != {"validation"}:
        words += ["--test", test]
    words += passed_on(vars(files.options))
    return Refused(f"{refusal.message}\n  {shlex.join(words)}", refusal.code)


def keep_refusal(writer: Writer, refusal: Refused, info: RunInfo, beta: float | None) -> None:
    plans = writer.plans(info.experiment)
    writer.append(
        Refusal(
            experiment=info.experiment,
            action="import" if info.origin else "record",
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
