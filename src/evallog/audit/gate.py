"""What a run must pass to be promoted."""

from collections.abc import Sequence
from dataclasses import replace

from evallog.audit.case import Case
from evallog.audit.rules import run_findings
from evallog.comparison.field import Candidate, Selection, candidates, select
from evallog.comparison.ranking import Ranking
from evallog.errors import Refused
from evallog.metrics.tally import Tally
from evallog.protocol.planning import describe_changes
from evallog.records import Json, RunRecord
from evallog.store.kept import Loader
from evallog.store.reader import Reader
from evallog.wording import listed


def _refused(run: RunRecord, why: str) -> Refused:
    return Refused(f"Run {run.id} cannot be promoted: {why}", "not-promotable")


def pass_gate(
    reader: Reader, run: RunRecord, holder_id: str | None, *, require_better: bool
) -> Json | None:
    """The comparison with the alias's holder, where the two can be compared."""
    case = Case(reader, run.experiment)
    _check_run(case, run)
    holder = reader.run(holder_id) if holder_id else None
    if holder is None:
        return None
    if case.ledger.alike(holder) != case.ledger.alike(run):
        if require_better:
            raise _refused(
                run,
                f"--require-better needs it and the holder, run {holder.id}, on one test set under "
                "the same plan terms. Record the holder's model there and promote that run first.",
            )
        return None
    ranking, challenger = _duel(case, run, holder)
    comparison = ranking.to_dict()
    if require_better and ranking.winner is not challenger:
        raise _refused(
            run,
            f"it is not clearly better than the holder, run {holder.id}. See `evallog compare`.",
        )
    return comparison


def _check_run(case: Case, run: RunRecord) -> None:
    if run.id in case.retractions:
        raise _refused(run, "it is retracted.")
    if run.split != "test":
        raise _refused(
            run,
            "it is a validation run. Test it first: `evallog record ... --test FILE "
            f"--threshold-from {run.id}`.",
        )
    if not run.floors_met:
        raise _refused(run, f"it misses a floor of the plan. `evallog show {run.id}` says which.")
    for finding in run_findings(case, run):
        if finding["severity"] == "error" and not finding["waived"]:
            raise _refused(
                run,
                f"it has the audit error {finding['rule']}. {finding['message']} To accept "
                "it on the "
                f"record:\n  evallog waive {run.id} {finding['rule']} --reason WHY",
            )


def superseded(reader: Reader, run: RunRecord) -> str | None:
    """The gate goes by the run's own plan, so that a rollback is always possible."""
    plans = reader.plans(run.experiment)
    terms = plans[-1].terms
    if not (changes := terms.changes_from(plans[run.plan_version - 1].terms)):
        return None
    met = Tally.of(run.measurement, len(run.classes)).meets_floors(terms, run.focus)
    return (
        f"Run {run.id} was judged under version {run.plan_version} of the plan, which has since "
        f"been amended ({describe_changes(changes)})."
        + ("" if met else " It misses a floor of the latest version.")
    )


def doubts_about(case: Case, name: str, runs: Sequence[RunRecord]) -> list[str]:
    """What a reader of a ranking should know about its leader."""
    errors = {
        finding["rule"]: None
        for run in runs
        for finding in run_findings(case, run)
        if finding["severity"] == "error" and not finding["waived"]
    }
    if errors:
        return [f"{name} has an open audit error: {listed(errors)}. See `evallog audit`."]
    if any(run.test and run.evidence == "declared" for run in runs):
        return [f"The threshold of {name} is only declared, not verified."]
    return []


def _duel(case: Case, run: RunRecord, holder: RunRecord) -> tuple[Ranking, Candidate]:
    """Each with all its seeds, unless they are seeds of one candidate."""
    ledger, pair = case.ledger, [holder, run]
    field = select(ledger, Selection(runs=pair))
    if run.candidate != holder.candidate:
        key, wanted = ledger.alike(run), (run.candidate, holder.candidate)
        seeds = [r for r in ledger.standing if r.candidate in wanted and ledger.alike(r) == key]
        # These two count for their seeds, even where a later run has the same seed.
        field = replace(field, candidates=candidates(seeds + pair, field.plan.terms))
    challenger = next(each for each in field.candidates if run in each.runs)
    return Ranking(replace(field, left_out=[]), Loader(case.reader)), challenger
