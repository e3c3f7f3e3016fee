"""The gate: the checks that a run must pass before it may be promoted to an alias."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from evallog.audit.approval_rules import NEEDS_APPROVAL, how_to_approve
from evallog.audit.context import AuditContext
from evallog.audit.rescoring import rescoring_command
from evallog.audit.rules import audit_run
from evallog.audit.state import Health, floors_missed
from evallog.basics.label_notes import labels_text
from evallog.basics.messages import option
from evallog.basics.shell import joined_command, shell_command
from evallog.basics.terms import direction, floors_unchecked
from evallog.basics.wording import listed
from evallog.comparison.candidates import Candidate, candidates, select
from evallog.comparison.filters import RunFilter
from evallog.comparison.ranking import Ranking
from evallog.comparison.service import floor_against_plan
from evallog.entries.events import Promotion, RunRecord
from evallog.errors import Refused
from evallog.evaluation.planning import describe_changes
from evallog.results.shapes import Finding, SavedRanking
from evallog.store.current_set import newest_set
from evallog.store.experiment import Experiment, is_same_model
from evallog.store.oversight import Oversight
from evallog.store.prediction_files import Loader


class _Match(NamedTuple):
    """Two runs on the same test set: one of a model up for promotion, one of the model to
    replace.
    """

    challenger: RunRecord
    holder: RunRecord


def _refused(run: RunRecord, why: str) -> Refused:
    return Refused(f"Run {run.id} cannot be promoted: {why}", "not-promotable")


def pass_gate(
    experiment: Experiment,
    run: RunRecord,
    holder_id: str | None,
    *,
    alias: str,
    require_better: bool,
) -> SavedRanking | None:
    """Raise `Refused` unless a run may be promoted to an alias, such as `champion`.

    Return the run's comparison with the run that has the alias now. Return None if no run has the
    alias, or if the two models were never measured on the same set.
    """
    check_run(experiment, run)
    if run.retuned_from:
        _check_retuned(experiment, run, alias)
    holder = experiment.reader.run(holder_id) if holder_id else None
    if holder is None:
        return None
    match = _on_one_set(experiment, run, holder)
    if match is None:
        if require_better:
            raise _refused(run, _how_to_rescore(experiment, run, holder))
        return None
    ranking, challenger = _against_holder(experiment, match.challenger, match.holder)
    comparison = ranking.to_dict()
    if require_better and ranking.winner is not challenger:
        rescored = "" if match.holder.id == holder.id else f", rescored as run {match.holder.id}"
        see = shell_command("diff", [match.holder.id, match.challenger.id])
        raise _refused(
            run,
            f"it is not clearly better than the holder, run {holder.id}{rescored}. "
            f"{comparison['verdict']} To see the two side by side:\n  {see}",
        )
    return comparison


def _on_one_set(experiment: Experiment, run: RunRecord, holder: RunRecord) -> _Match | None:
    """Return a run of each of two models on the newest test set where both were measured, or None.

    One model is up for promotion, and the other has the alias now. If the second model has several
    runs on that set, its best run counts, so that nobody can win by adding a poor run of the rival.
    """
    key, metric = experiment.ranking_key, experiment.terms_of(run).metric
    of_holder = [other for other in experiment.measurements_of(holder) if other.id != run.id]

    def opponents(measurement: RunRecord) -> list[RunRecord]:
        return [
            other
            for other in of_holder
            if key(other) == key(measurement) and other.id != measurement.id
        ]

    def merit(opponent: RunRecord) -> tuple[bool, float]:
        return opponent.floors_met, direction(metric) * (opponent.metrics[metric] or 0)

    opposed = [
        measurement
        for measurement in experiment.measurements_of(run)
        if measurement.first_entry >= run.first_entry and opponents(measurement)
    ]
    newest = newest_set(experiment, opposed)
    if newest is None:
        return None
    return _Match(newest.latest_run, max(opponents(newest.latest_run), key=merit))


def _how_to_rescore(experiment: Experiment, run: RunRecord, holder: RunRecord) -> str:
    """Explain that two runs share no test set and so cannot be compared, and say what to
    do next.
    """
    require_better = option("require_better", True)
    needs = f"{require_better} needs it and the holder, run {holder.id}, on one test set"
    if run.multi_label != holder.multi_label or run.parts.keys() != holder.parts.keys():
        return (
            f"{needs} with the same labels, and the two differ in their labels. Compare them "
            f"label by label, and promote without {require_better}:\n"
            f"  {shell_command('diff', [holder.id, run.id])}"
        )
    if run.retuned_from:
        return f"{needs}, and a retuned run has no test yet. Promote it without {require_better}."
    # To roll back, it is the older run that lacks the later set.
    rolls_back = run.first_entry < holder.first_entry and not holder.retuned_from
    lacking, later = (run, holder) if rolls_back else (holder, run)
    # A holder can be rescored after an amendment, but only under the current terms.
    can_rescore = not rolls_back and experiment.terms_of(run) == experiment.plans[-1].terms
    if experiment.terms_of(run) != experiment.terms_of(holder) and not can_rescore:
        return (
            f"{needs} under the same plan terms, and the plan was amended in between. Compare "
            f"them yourself, and promote without {require_better}."
        )
    was_promoted = any(
        is_same_model(lacking, promoted)
        for promotion in experiment.events(Promotion)
        if (promoted := experiment.reader.run(promotion.run_id))
    )
    if experiment.plans[-1].terms.require_blind and not (later.submitted and was_promoted):
        commands = (rescoring_command("submit", model, "NAME", later) for model in (holder, run))
        return (
            f"{needs}. Submit both models on a fresh set, at their frozen thresholds, and then "
            "`reveal` it:\n  " + "\n  ".join(commands)
        )
    way_on = f"Measure the model of run {lacking.id} on the rows of run {later.id}"
    labels = " (with the labels, so not blind)" if later.submitted else ""
    command = rescoring_command("record", lacking, later.data.name, later)
    return f"{needs}. {way_on}{labels}, at its frozen threshold:\n  {command}"


def check_run(experiment: Experiment, run: RunRecord) -> None:
    """Raise `Refused` if a run may not hold an alias, whichever run holds that alias now."""
    if run.id in experiment.retractions:
        raise _refused(
            run,
            "it is retracted. Promote a run that is not. To list those:\n"
            f"  {shell_command('list', [run.experiment])}",
        )
    if run.id in experiment.successors:
        latest = experiment.latest_version(run)
        raise _refused(
            run,
            f"it {experiment.why_withdrawn(run)}. Promote that run instead:\n"
            f"  evallog promote {latest.id} --reason WHY",
        )
    if not run.tested and not run.retuned_from:
        raise _refused(run, _how_to_test(experiment, run))
    if not run.floors_met:
        failing = [label for label, part in run.parts.items() if not part.floors_met]
        where = f" for {labels_text(failing)}" if failing else ""
        raise _refused(
            run,
            f"it misses a floor of the plan{where}, and no waiver lifts a floor. Promote a run "
            "that meets the floors. To see which floor this run misses:\n"
            f"  evallog show {run.id}",
        )
    if run.stands_for_test:
        _check_real_tests(experiment, run)
    if experiment.terms_of(run).require_blind and not run.blind and not run.retuned_from:
        raise _refused(
            run,
            f"the plan has {option('require_blind', True)}, and the log had its labels first. "
            f"Submit the model's scores on a fresh set:\n  {_test_command(experiment, run)}",
        )
    reviewers = Oversight(experiment).reviewers
    who = f", ask {' or '.join(reviewers)} to run" if reviewers else ""
    for error in _open_errors(experiment, [run]):
        # That error is about an alias which the run holds already, and `check_approval` decides.
        if error["rule"] != "unapproved":
            raise _refused(
                run,
                f"it has the audit error {error['rule']}. {error['message']} To accept it on the "
                f"record{who}:\n  evallog waive {run.id} {error['rule']} --reason WHY",
            )


def check_approval(oversight: Oversight, run: RunRecord, alias: str) -> None:
    """Raise `Refused` if an alias is protected, and no approval holds for the run as it is now."""
    if alias not in oversight.protected_aliases or oversight.approvals_of(run):
        return
    lacking = "the run has none"
    if oversight.approvals_ever_given(run):
        lacking = "the run's artifact was attached after it was approved"
    raise _refused(
        run,
        f"the alias {alias} {NEEDS_APPROVAL}, and {lacking}. {how_to_approve(oversight, run)}",
    )


def _check_retuned(experiment: Experiment, run: RunRecord, alias: str) -> None:
    """Refuse to promote a run with a retuned threshold, unless its model has held this same alias.

    A run made by `retune` has no test result, so it relies on the test of the run that held the
    alias. If the model has lost the alias since, that run must still pass the checks for promotion.
    """
    in_force = experiment.promotions_in_force.get(alias)
    of_model = experiment.at_any_threshold(run)
    if in_force and in_force.run_id in {other.id for other in of_model}:
        return
    held = {event.run_id for event in experiment.events(Promotion) if event.alias == alias}
    for other in of_model:
        if other.tested and not held.isdisjoint(other.ids):
            with suppress(Refused):
                check_run(experiment, other)
                return
    words = ["evallog", "record", run.experiment, "--model", run.model, "--threshold-from", run.id]
    if experiment.plans[-1].terms.require_blind:
        words = ["evallog", "submit", *words[2:], "--test-set", "NAME"]
    raise _refused(
        run,
        f"its threshold is retuned and untested, and no promotable run of its model has held "
        f"{alias}. "
        "Measure it on a fresh test set, and promote the run that this gives:\n"
        f"  {joined_command([*words, '--test', 'SCORES_FILE'])}",
    )


def _how_to_test(experiment: Experiment, run: RunRecord) -> str:
    """Explain that a run has no test yet, with the command that measures it on a test set."""
    why = "it is a validation run."
    if run.cross_validated and experiment.plans[-1].terms.promote_on_folds:
        why += " It is older than the plan that promotes on folds, so you could record it again."
    elif run.cross_validated:
        why += f" Without a test set, the plan needs {option('promote_on', 'cross-validation')}."
    return f"{why} Test it first, at its frozen threshold:\n  {_test_command(experiment, run)}"


def _test_command(experiment: Experiment, run: RunRecord) -> str:
    """Return the command that measures a run's model on a new test set, as the plan allows."""
    if experiment.plans[-1].terms.require_blind:
        return rescoring_command("submit", run, "NAME", run)
    return rescoring_command("record", run, None, run)


def _check_real_tests(experiment: Experiment, run: RunRecord) -> None:
    """Refuse a cross-validated run if its model missed a floor on the newest real test set.

    Folds only stand in for a test set. Where the model has a real test, that test decides.
    """
    tests = [
        other
        for other in experiment.standing
        if other.test and (other.candidate == run.candidate or is_same_model(other, run))
    ]
    newest = newest_set(experiment, tests)
    if newest is None:
        return
    terms, rows = experiment.terms_of(run), experiment.sets.of(newest.latest_run)
    on_set = [test for test in tests if experiment.sets.of(test) == rows]
    # The test of this very seed decides if there is one, and otherwise the latest test.
    test = next((test for test in reversed(on_set) if test.seed == run.seed), newest.latest_run)
    if missed := floors_missed(test, terms):
        figures = listed(floor_against_plan(floor, value, terms) for floor, value in missed.items())
        raise _refused(
            run,
            f"its model missed a floor on a real test set, in run {test.id}: {figures}. A real "
            "test outweighs cross-validation. Improve the model, or test it on a fresh set:\n"
            f"  {_test_command(experiment, run)}",
        )


def _open_errors(experiment: Experiment, runs: Sequence[RunRecord]) -> list[Finding]:
    context = AuditContext(experiment)
    findings = [finding for run in runs for finding in audit_run(context, run).findings()]
    return [found for found in findings if found["severity"] == "error" and not found["waived"]]


def cautions_on_promoting(experiment: Experiment, run: RunRecord) -> list[str]:
    """Return warnings about a run that may be promoted, although things have changed since its
    test.

    For example, the plan was amended, or the model missed one of the plan's limits in a later test.
    The warnings do not stop a promotion, because a rollback must always be possible.
    """
    health, terms = Health(AuditContext(experiment), run), experiment.plans[-1].terms
    cautions = []
    if changes := terms.goals_moved_from(experiment.terms_of(run)):
        cautions.append(
            f"Run {run.id} was judged under version {run.plan_version} of the plan, which has "
            f"since been amended ({describe_changes(changes)})."
        )
    if missed := health.floors_missed:
        figures = listed(floor_against_plan(floor, value, terms) for floor, value in missed.items())
        cautions.append(
            f"In its latest test (run {health.latest_measurement.id}) this model misses a floor "
            f"of the latest version of the plan: {figures}."
        )
    unchecked = [
        label
        for label, part in health.latest_measurement.parts.items()
        if floors_unchecked(terms.of_label(label).floors, part.totals.support)
    ]
    if unchecked:
        cautions.append(
            f"Run {health.latest_measurement.id} has no positives for {labels_text(unchecked)}, "
            "so nothing shows that the floors on recall or precision hold there."
        )
    cautions += [
        finding["detail"]
        for finding in (health.findings if run.retuned_from or experiment.successors else ())
        if finding["rule"] in ("labels-corrected", "retuned-untested")
        and finding["severity"] != "info"
    ]
    if experiment.observations_of(run):
        cautions += [
            f"This model has had trouble in service. {finding['detail']}"
            for finding in health.trouble_in_service
        ]
    return cautions


def doubts_about(experiment: Experiment, leader: Candidate) -> list[str]:
    """Return a note if a ranking's leader has an open audit error or only a declared threshold."""
    name, runs = leader.name, leader.runs
    if errors := _open_errors(experiment, runs):
        rules = listed(dict.fromkeys(finding["rule"] for finding in errors))
        # A fresh test clears some errors from the experiment's audit, but not from the run's.
        command = f"evallog audit --run {errors[0]['run']}"
        return [f"{name} has an open audit error: {rules}. See `{command}`."]
    if any(run.test and run.evidence == "declared" for run in runs):
        return [f"The threshold of {name} is only declared, not verified."]
    return []


def _against_holder(
    experiment: Experiment, run: RunRecord, holder: RunRecord
) -> tuple[Ranking, Candidate]:
    """Rank a run that is up for promotion against the run that has the alias now.

    Return the ranking, and the candidate in it that the first run belongs to. Both models are taken
    with all their seeds, unless the two runs are just two seeds of one model.
    """
    pair = [holder, run]
    chosen = select(experiment, RunFilter(runs=pair))
    if run.candidate != holder.candidate:
        key, wanted = experiment.ranking_key(run), (run.candidate, holder.candidate)
        seeds = [
            other
            for other in experiment.standing
            if other.candidate in wanted and experiment.ranking_key(other) == key
        ]
        # The two runs count for their seeds, even where a later run has the same seed.
        chosen = replace(chosen, candidates=candidates(seeds + pair, chosen.plan.terms))
    challenger = next(candidate for candidate in chosen.candidates if run in candidate.runs)
    return Ranking.of(replace(chosen, left_out=[]), Loader(experiment.reader)), challenger
