"""What a run must pass to be promoted."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from evallog.audit.context import AuditContext
from evallog.audit.rules import audit_run
from evallog.basics.values import setting_text, several
from evallog.basics.wording import listed
from evallog.comparison.candidates import Candidate, candidates, select
from evallog.comparison.filters import RunFilter
from evallog.comparison.ranking import Ranking
from evallog.entries.events import RunRecord
from evallog.entries.terms import direction
from evallog.errors import Refused
from evallog.evaluation.planning import describe_changes
from evallog.metrics.tally import Tally
from evallog.results.shapes import Finding, SavedRanking
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader


def _refused(run: RunRecord, why: str) -> Refused:
    return Refused(f"Run {run.id} cannot be promoted: {why}", "not-promotable")


def pass_gate(
    experiment: Experiment, run: RunRecord, holder_id: str | None, *, require_better: bool
) -> SavedRanking | None:
    """The comparison with the alias's holder, where the two can be compared."""
    _check_run(experiment, run)
    holder = experiment.reader.run(holder_id) if holder_id else None
    if holder is None:
        return None
    pair = _on_one_set(experiment, run, holder)
    if pair is None:
        if require_better:
            raise _refused(run, _how_to_rescore(experiment, run, holder))
        return None
    ranking, challenger = _against_holder(experiment, *pair)
    comparison = ranking.to_dict()
    if require_better and ranking.winner is not challenger:
        rescored = f", rescored as run {pair[1].id}" * (pair[1].id != holder.id)
        raise _refused(
            run,
            f"it is not clearly better than the holder, run {holder.id}{rescored}. "
            f"{comparison['verdict']} See `evallog compare`.",
        )
    return comparison


def _on_one_set(
    experiment: Experiment, run: RunRecord, holder: RunRecord
) -> tuple[RunRecord, RunRecord] | None:
    """The challenger and the holder on the latest set that both were measured on.

    Of several rescorings there the best counts, so that a poor one cannot be added to win.
    """
    theirs = [each for each in experiment.measurements_of(holder) if each.id != run.id]
    sign, metric = direction(experiment.terms_of(run).metric), experiment.terms_of(run).metric
    for ours in reversed(experiment.measurements_of(run)):
        key = experiment.ranking_key(ours)
        there = [e for e in theirs if experiment.ranking_key(e) == key and e.id != ours.id]
        if there:
            return ours, max(there, key=lambda e: (e.floors_met, sign * (e.metrics[metric] or 0)))
        if ours.id == run.id:
            break
    return None


def _how_to_rescore(experiment: Experiment, run: RunRecord, holder: RunRecord) -> str:
    needs = f"--require-better needs it and the holder, run {holder.id}, on one test set"
    if experiment.terms_of(run) != experiment.terms_of(holder):
        return (
            f"{needs} under the same plan terms, and the plan was amended in between. Compare "
            "them yourself, and promote without --require-better."
        )
    # To roll back, it is the older run that lacks the later set.
    lacking, later = (run, holder) if run.entry < holder.entry else (holder, run)
    blind = experiment.plans[-1].terms.require_blind
    words = ["evallog", "submit" if blind else "record", run.experiment, "--model", lacking.model]
    words += ["--seed", str(lacking.seed)] * (lacking.seed is not None)
    words += [w for k, v in lacking.params.items() for w in ("--param", f"{k}={setting_text(v)}")]
    words += ["--threshold-from", lacking.id, "--test", "SCORES_FILE"]
    words += ["--test-set", str(later.data.name)] * bool(later.data.name)
    words += _column_flags(later)
    way_on = f"Measure the model of run {lacking.id} on the rows of run {later.id}"
    if blind:
        way_on = "Measure both on a fresh set, since a revealed one takes no more submissions"
    return f"{needs}. {way_on}, at its frozen threshold:\n  {shlex.join(words)}"


def _column_flags(run: RunRecord) -> list[str]:
    """Those that make the same set of the same rows."""
    roles = [role for role in ("id", "weight", "count", "cluster") if role in (run.columns or ())]
    names = [(role, name) for role in roles for name in several((run.columns or {})[role])]
    return [word for role, name in names if name != "id" for word in (f"--{role}-col", name)]


def _check_run(experiment: Experiment, run: RunRecord) -> None:
    if run.id in experiment.retractions:
        raise _refused(run, "it is retracted.")
    if not run.tested:
        or_else = " Without a test set, the plan needs --promote-on cross-validation."
        if experiment.plans[-1].terms.promote_on_folds:
            or_else = " Or record it again: it is older than the plan that promotes on folds."
        raise _refused(
            run,
            "it is a validation run. Test it first: `evallog record ... --test FILE "
            f"--threshold-from {run.id}`.{or_else * run.cross_validated}",
        )
    if not run.floors_met:
        raise _refused(run, f"it misses a floor of the plan. `evallog show {run.id}` says which.")
    if experiment.terms_of(run).require_blind and not run.blind:
        raise _refused(run, "the plan has --require-blind, and the log had its labels first.")
    for error in _open_errors(experiment, [run]):
        raise _refused(
            run,
            f"it has the audit error {error['rule']}. {error['message']} To accept it on the "
            f"record:\n  evallog waive {run.id} {error['rule']} --reason WHY",
        )


def _open_errors(experiment: Experiment, runs: Sequence[RunRecord]) -> list[Finding]:
    context = AuditContext(experiment)
    findings = [each for run in runs for each in audit_run(context, run).findings()]
    return [each for each in findings if each["severity"] == "error" and not each["waived"]]


def superseded(experiment: Experiment, run: RunRecord) -> str | None:
    """The gate goes by the run's own plan, so that a rollback is always possible."""
    terms = experiment.plans[-1].terms
    if not (changes := terms.goals_moved_from(experiment.terms_of(run))):
        return None
    met = Tally.of(run.measurement, len(run.classes)).meets_floors(terms, run.focus)
    return (
        f"Run {run.id} was judged under version {run.plan_version} of the plan, which has since "
        f"been amended ({describe_changes(changes)})."
        + ("" if met else " It misses a floor of the latest version.")
    )


def doubts_about(experiment: Experiment, leader: Candidate) -> list[str]:
    """What a reader of a ranking should know about its leader."""
    name, runs = leader.name, leader.recorded
    errors = dict.fromkeys(each["rule"] for each in _open_errors(experiment, runs))
    if errors:
        return [f"{name} has an open audit error: {listed(errors)}. See `evallog audit`."]
    if any(run.test and run.evidence == "declared" for run in runs):
        return [f"The threshold of {name} is only declared, not verified."]
    return []


def _against_holder(
    experiment: Experiment, run: RunRecord, holder: RunRecord
) -> tuple[Ranking, Candidate]:
    """Each with all its seeds, unless they are seeds of one candidate."""
    pair = [holder, run]
    chosen = select(experiment, RunFilter(runs=pair))
    if run.candidate != holder.candidate:
        key, wanted = experiment.ranking_key(run), (run.candidate, holder.candidate)
        seeds = [
            r
            for r in experiment.standing
            if r.candidate in wanted and experiment.ranking_key(r) == key
        ]
        # These two count for their seeds, even where a later run has the same seed.
        chosen = replace(chosen, candidates=candidates(seeds + pair, chosen.plan.terms))
    challenger = next(each for each in chosen.candidates if run in each.runs)
    return Ranking.of(replace(chosen, left_out=[]), Loader(experiment.reader)), challenger
