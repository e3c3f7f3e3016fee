"""The report's section on the plan that the ranked runs were measured under, and who wrote it."""

from collections.abc import Iterator, Sequence

from evallog.audit.approval_rules import oversight_of
from evallog.basics.blocks import Facts, Grid, Text
from evallog.basics.sentences import paragraph
from evallog.basics.terms import Terms
from evallog.basics.wording import common_beta, cost_text, counted, listed, metric_name, percent
from evallog.entries.events import PlanVersion, last_change
from evallog.report.data import ReportData
from evallog.report.drawing import clipped
from evallog.report.leaderboard import Leaderboard
from evallog.report.parts import Part, Quote
from evallog.results.views.phrases import day, terms_text, when

# Judgements: how many versions are listed, and a reason's length such that two fit in one cell.
_MOST_VERSIONS, _LONGEST_CELL = 20, 450


def plan(report: ReportData) -> Iterator[Part]:
    plans, board = report.experiment.plans, report.board
    shown, latest = board.ranked.plan if board else plans[-1], plans[-1]
    worded = _last_worded(plans[: shown.version])
    yield Quote(shown.rationale, f"Version {worded.version}, by {worded.by}, {when(worded.at)}")
    facts = [*_terms(shown.terms), *_use_of_test(shown, latest)]
    if (amended := last_change(plans[: shown.version])).version > 1:
        facts.append(("Amended", f"In {_signed(amended)}: {clipped(amended.amendment or '')}"))
    oversight = oversight_of(report.state.context)
    if oversight.reviewers:
        protected = listed(oversight.protected_aliases)
        text = f"{listed(oversight.reviewers)}, whose approval is needed for {protected}"
        if not report.experiment.reader.on_server:
            text += ". In this SQLite log, names are the users' own word"
        facts.append(("Reviewers", text))
    yield Facts(facts)
    yield from _labels_with_own_terms(shown)
    if board and (seen := _tested_before(report, board, worded)):
        runs_then = counted(seen, "run")
        yield Text(f"This reason was written after {runs_then} on the same test set.", "warning")
    if board and shown.rationale != latest.rationale:
        reworded = _last_worded(plans)
        runs = [run for candidate in board.rows for run in candidate.runs]
        before = sum(run.plan_version < reworded.version for run in runs)
        yield Text(
            f"The reason was reworded after {counted(before, 'run')} of this ranking had been "
            f"measured, in {_signed(reworded)}. It now reads: {clipped(latest.rationale)}",
            "warning",
        )
    if shown.terms != latest.terms:
        later = f"Version {latest.version} has other terms."
        yield Text(
            f"The runs below were measured under version {shown.version}. {later}", "warning"
        )
    if len(plans) > 1:
        rows = [_version_row(plans[: version.version]) for version in plans[-_MOST_VERSIONS:]]
        yield Grid(["version", "date", "by", "reason", "terms"], rows, (2, 3, 4))


def _labels_with_own_terms(version: PlanVersion) -> Iterator[Grid]:
    """Yield a table of the labels that have their own terms or their own reason, if any do."""
    own_terms, reasons = version.terms.for_label or {}, version.label_rationales or {}
    rows = [
        [
            label,
            ", ".join(f"{name} {value:g}" for name, value in own_terms.get(label, {}).items()),
            clipped(reasons.get(label, ""), _LONGEST_CELL),
        ]
        for label in sorted(own_terms.keys() | reasons.keys())
    ]
    if rows:
        yield Grid(["label", "its own terms", "its own reason"], rows, range(3))


def _last_worded(plans: Sequence[PlanVersion]) -> PlanVersion:
    """Return the plan version that wrote the latest reason, which later amendments only inherit."""
    at = len(plans) - 1
    while at and plans[at - 1].rationale == plans[at].rationale:
        at -= 1
    return plans[at]


def _tested_before(report: ReportData, board: Leaderboard, version: PlanVersion) -> int:
    """Count the runs on the ranked test set that were recorded before a plan version.

    Runs that were retracted, replaced or measured under other terms count too, because their
    results were seen.
    """
    sets = report.experiment.sets
    earlier = [
        run for run in report.experiment.runs if run.tested and run.first_entry < version.entry
    ]
    return sum(sets.of(run)[0] == board.ranked.fingerprint for run in earlier)


def _signed(version: PlanVersion) -> str:
    return f"version {version.version}, by {version.by}, on {day(version.at)}"


def _version_row(plans: Sequence[PlanVersion]) -> list[str]:
    """Return the table row for the last of the given plan versions."""
    last = plans[-1]
    reason = clipped(last.amendment or last.rationale, _LONGEST_CELL)
    if last.amendment and _last_worded(plans) is last:
        reason = paragraph([reason, f"Reworded to: {clipped(last.rationale, _LONGEST_CELL)}"])
    return [str(last.version), day(last.at), last.by, reason, terms_text(vars(last.terms))]


def _use_of_test(shown: PlanVersion, latest: PlanVersion) -> Iterator[tuple[str, str]]:
    """Yield the plan's limits on the use of test, and say so if a later version changed them.

    These terms can change without splitting a ranking, so the two versions may differ in them.
    """

    def limits(terms: Terms) -> str:
        looks = terms.max_test_looks
        rules = [f"at most {counted(looks, 'look')} at a test set"] if looks else []
        if terms.require_blind:
            rules.append("blind runs only")
        return listed(rules)

    then, now = limits(shown.terms), limits(latest.terms)
    if then != now:
        yield (
            "Use of test",
            f"{then or 'unlimited'}; in version {latest.version}, {now or 'unlimited'}",
        )
    elif then:
        yield "Use of test", then


def _terms(terms: Terms) -> Iterator[tuple[str, str]]:
    """Yield a plan's terms as named facts, in words that a reviewer can read."""
    beta, macro = f"β = {terms.beta:g}", "macro " if terms.multi_label else ""
    if terms.metric != "fbeta":
        yield "Ranked by", f"{macro}{metric_name(terms.metric, terms.beta)}; {beta}"
    else:
        leaning = "recall" if terms.beta > 1 else "precision"
        meaning = "weighs recall and precision alike" if terms.beta == 1 else f"favours {leaning}"
        yield "Ranked by", f"{macro}{metric_name('fbeta', common_beta(terms))}; {beta} {meaning}"
    if terms.multi_label:
        yield (
            "Labels",
            "several to a row; the terms hold for each label alone",
        )
    if terms.by_incident:
        yield "Unit", "incidents and alarms, which are unbroken stretches of rows"
    alerts = "alerts a day"
    if terms.by_incident:
        alerts = "alarms a day" if terms.events_per_day else "alarms a day in each series"
    confidence = terms.recall_confidence
    with_confidence = f" (chosen with {percent(confidence)} confidence)" if confidence else ""
    forms: dict[str, list[tuple[object, str]]] = {
        "Floors": [
            (terms.min_recall, f"recall of at least {{:g}}{with_confidence}"),
            (terms.min_precision, "precision of at least {:g}"),
            (terms.min_specificity, "specificity of at least {:g}"),
            (terms.max_alerts_per_day, f"at most {{:,.10g}} {alerts}"),
        ],
        "Deployment": [
            (terms.events_per_day, "{:,.10g} events a day"),
            (terms.deploy_prevalence and percent(terms.deploy_prevalence), "a prevalence of {}"),
        ],
        "Costs": [
            (cost_text(terms.cost_fn, terms.cost_fn_col), "{} a miss"),
            (cost_text(terms.cost_fp, terms.cost_fp_col), "{} a false alarm"),
        ],
    }
    for name, pairs in forms.items():
        if stated := [form.format(value) for value, form in pairs if value is not None]:
            yield name, listed(stated)
    if terms.require_verified:
        yield "Evidence", "only thresholds that evallog chose itself"
    if terms.promote_on_folds:
        yield "Promoted on", "cross-validation, whose rows count as seen"
