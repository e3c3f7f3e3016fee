"""The plan that the ranked runs were measured under, each part signed by whoever wrote it."""

from collections.abc import Iterator, Sequence

from evallog.basics.blocks import Facts, Grid, Text
from evallog.basics.terms import Terms
from evallog.basics.wording import counted, listed, metric_name, percent
from evallog.entries.events import PlanVersion, last_change
from evallog.report.data import Leaderboard, ReportData
from evallog.report.drawing import clipped
from evallog.report.parts import Part, Quote
from evallog.results.views.tables import terms_text, when

_MOST_VERSIONS = 20


def plan(report: ReportData) -> Iterator[Part]:
    plans, board = report.experiment.plans, report.board
    shown, latest = board.ranked.plan if board else plans[-1], plans[-1]
    worded = _last_worded(plans[: shown.version])
    yield Quote(shown.rationale, f"Version {worded.version}, by {worded.by}, {when(worded.at)}")
    facts = [*_terms(shown.terms), *_use_of_test(shown, latest)]
    if (amended := last_change(plans[: shown.version])).version > 1:
        facts.append(
            ("Amended", f"In {_signed(amended)}: {clipped(amended.amendment or '', 1000)}")
        )
    yield Facts(facts)
    if board and (seen := _tested_before(report, board, worded)):
        runs_then = counted(seen, "run")
        yield Text(f"This reason was written after {runs_then} on the same test set.", "warning")
    if board and shown.rationale != latest.rationale:
        reworded = _last_worded(plans)
        runs = [run for each in board.rows for run in each.runs]
        before = sum(run.plan_version < reworded.version for run in runs)
        yield Text(
            f"The reason was reworded after {counted(before, 'run')} of this ranking had been "
            f"measured, in {_signed(reworded)}. It now reads: {clipped(latest.rationale, 1000)}",
            "warning",
        )
    if shown.terms != latest.terms:
        later = f"Version {latest.version} has other terms."
        yield Text(
            f"The runs below were measured under version {shown.version}. {later}", "warning"
        )
    if len(plans) > 1:
        rows = [_version_row(plans[: each.version]) for each in plans[-_MOST_VERSIONS:]]
        yield Grid(["version", "by", "terms", "reason"], rows, (1, 2, 3))


def _last_worded(plans: Sequence[PlanVersion]) -> PlanVersion:
    """The version that wrote the last one's reason. An amendment only inherits it."""
    at = len(plans) - 1
    while at and plans[at - 1].rationale == plans[at].rationale:
        at -= 1
    return plans[at]


def _tested_before(report: ReportData, board: Leaderboard, version: PlanVersion) -> int:
    """Runs that are retracted, replaced or under other terms were seen all the same."""
    sets = report.experiment.sets
    earlier = [run for run in report.experiment.runs if run.tested and run.entry < version.entry]
    return sum(sets.of(run)[0] == board.ranked.fingerprint for run in earlier)


def _signed(version: PlanVersion) -> str:
    return f"version {version.version}, by {version.by}, on {version.at[:10]}"


def _version_row(plans: Sequence[PlanVersion]) -> list[str]:
    last = plans[-1]
    reason = clipped(last.amendment or last.rationale, 450)
    if last.amendment and _last_worded(plans) is last:
        reason += f" Reworded to: {clipped(last.rationale, 450)}"
    return [str(last.version), f"{last.by}, {last.at[:10]}", terms_text(vars(last.terms)), reason]


def _use_of_test(shown: PlanVersion, latest: PlanVersion) -> Iterator[tuple[str, str]]:
    """These terms may change without parting the runs of a ranking."""

    def told(terms: Terms) -> str:
        looks = terms.max_test_looks
        rules = [f"at most {counted(looks, 'look')} at a test set"] if looks else []
        return listed(rules + ["blind runs only"] * terms.require_blind)

    then, now = told(shown.terms), told(latest.terms)
    if then != now:
        yield (
            "Use of test",
            f"{then or 'unlimited'}; in version {latest.version}, {now or 'unlimited'}",
        )
    elif then:
        yield "Use of test", then


def _terms(terms: Terms) -> Iterator[tuple[str, str]]:
    beta = f"β = {terms.beta:g}"
    if terms.metric != "fbeta":
        yield "Ranked by", f"{metric_name(terms.metric, terms.beta)}; {beta}"
    else:
        leaning = "recall" if terms.beta > 1 else "precision"
        meaning = "weighs recall and precision alike" if terms.beta == 1 else f"favours {leaning}"
        yield "Ranked by", f"{metric_name('fbeta', terms.beta)}; {beta} {meaning}"
    confidence = terms.recall_confidence
    with_confidence = f" (chosen with {percent(confidence)} confidence)" if confidence else ""
    forms: dict[str, list[tuple[object, str]]] = {
        "Floors": [
            (terms.min_recall, f"recall of at least {{:g}}{with_confidence}"),
            (terms.min_precision, "precision of at least {:g}"),
            (terms.min_specificity, "specificity of at least {:g}"),
            (terms.max_alerts_per_day, "at most {:,.10g} alerts a day"),
        ],
        "Deployment": [
            (terms.events_per_day, "{:,.10g} events a day"),
            (terms.deploy_prevalence and percent(terms.deploy_prevalence), "a prevalence of {}"),
        ],
        "Costs": [(terms.cost_fn, "{:,.10g} a miss"), (terms.cost_fp, "{:,.10g} a false alarm")],
    }
    for name, pairs in forms.items():
        if stated := [form.format(value) for value, form in pairs if value is not None]:
            yield name, listed(stated)
    if terms.require_verified:
        yield "Evidence", "only thresholds that evallog chose itself"
    if terms.promote_on_folds:
        yield "Promoted on", "cross-validation, whose rows count as seen"
