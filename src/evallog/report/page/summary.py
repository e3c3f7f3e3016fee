"""The top of the page: the verdict's figures, the plan and the findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evallog.audit.rules import place
from evallog.report.blocks import Facts, Grid, Text
from evallog.report.comparison_view import scope_sentence
from evallog.report.page.data import Leaderboard, ReportData
from evallog.report.page.drawing import clipped
from evallog.report.page.parts import Details, Finding, Part, Quote, Tile, Tiles
from evallog.report.views import terms_text, when
from evallog.results import shapes
from evallog.terms import Severity, Terms
from evallog.wording import amount, by_weight, counted, listed, metric_name, percent, rate, span

_MOST_DETAILS = 4
_MOST_VERSIONS = 20


def verdict(report: ReportData) -> str:
    if report.board:
        return str(report.board.comparison.verdict)
    if report.experiment.standing:
        return "No verdict: no run fits this choice of split and set."
    if report.experiment.runs:
        return "No verdict: every run has been retracted."
    return "No verdict yet: the plan is on record, but no run is."


def summary(report: ReportData) -> Iterator[Part]:
    board = report.board
    counts = Counter(each["severity"] for each in report.findings if not each["waived"])
    if report.as_of:
        yield Text(
            f"This is the experiment as it stood at {when(report.as_of.event.at)}. The audit and "
            "its findings are those of now.",
            "info",
        )
    if counts["error"]:
        errors = counted(counts["error"], "open error")
        yield Text(f"The audit fails, with {errors}. Read the findings first.", "error")
    if board and board.comparison.cross_validated:
        yield Text("No test run is ranked here: the scores are cross-validated.", "info")
    elif board and board.ranked.split == "validation":
        yield Text("No test run is ranked here, and validation scores are optimistic.", "warning")
    if board:
        yield _tiles(board)
    tally = [counted(counts["error"], "error"), counted(counts["warning"], "warning")]
    facts = [("Audit", f"{'Fails' if counts['error'] else 'Passes'}: {', '.join(tally)}.")]
    facts += [("Measured on", scope_sentence(board.comparison))] if board else []
    for each in report.promotions:
        holder = f"{each.alias} is {report.runs[each.run_id].model}, run {each.run_id}"
        promoted = f"promoted by {each.by} on {each.at[:10]}"
        facts.append(("Alias", f"{holder}, {promoted}: {clipped(each.reason, 600)}"))
    yield Facts(facts)


def _tiles(board: Leaderboard) -> Tiles:
    row, run = board.rows[board.first], board.first.runs[-1]
    floor, deployed = board.terms.min_recall, row["deployment"]
    weighted = by_weight(run.weighted)
    positives = counted(run.totals.support, "positive") + weighted
    over = f"of {positives}" if run.binary else "macro average"
    against = f"floor {floor:g}" if floor is not None and run.binary else over
    at = f"at {percent(run.totals.prevalence)} prevalence" if run.binary else over
    tiles = [
        Tile(board.metric, rate(row["value"]), f"95% {span(row['interval'])}"),
        Tile("recall", rate(row["recall"]), against),
        Tile("precision", rate(row["precision"]), at),
    ]
    if deployed and deployed["alerts_per_day"] is not None:
        at = f"at {percent(deployed['prevalence'])} prevalence"
        tiles.append(Tile("alerts a day", amount(deployed["alerts_per_day"]), at))
    elif run.binary:
        rows = counted(board.comparison.rows, "row")
        tiles.append(Tile(f"alerts{weighted}", amount(row["alerts"]), f"in {rows}"))
    else:
        classes = counted(len(run.classes), "class", "classes")
        tiles.append(Tile("accuracy", rate(row["accuracy"]), f"over {classes}"))
    seeds = "one seed" if len(row["seeds"]) == 1 else f"mean of {len(row['seeds'])} seeds"
    missed = ", misses a floor" if board.first.missed_floors else ""
    return Tiles(f"{row['candidate']}: {seeds}, {row['evidence']}{missed}", tiles)


def plan(report: ReportData) -> Iterator[Part]:
    """The version that the ranked runs were measured under."""
    plans = report.experiment.plans
    shown = report.board.ranked.plan if report.board else plans[-1]
    yield Quote(shown.rationale, f"Version {shown.version}, by {shown.by}, {when(shown.at)}")
    yield Facts(list(_terms(shown.terms)))
    if shown.version != plans[-1].version:
        later = f"Version {plans[-1].version} has other terms."
        yield Text(f"The runs below were measured under this version. {later}", "warning")
    if len(plans) > 1:
        rows = [
            [
                str(each.version),
                f"{each.by}, {each.at[:10]}",
                terms_text(vars(each.terms)),
                clipped(each.amendment or each.rationale, 1000),
            ]
            for each in plans[-_MOST_VERSIONS:]
        ]
        yield Grid(["version", "by", "terms", "reason"], rows, (1, 2, 3))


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


def findings(report: ReportData) -> Iterator[Part]:
    alike: dict[tuple[Severity, str], list[shapes.Finding]] = defaultdict(list)
    waived: Counter[tuple[str, str, str]] = Counter()
    # Where a rule has many findings, those about the champion and the leader are the ones shown.
    leading = {run.id for run in report.board.first.runs} if report.board else set()
    holders = report.experiment.alias_holders
    for each in sorted(
        report.findings, key=lambda f: (f["run"] not in holders, f["run"] not in leading)
    ):
        if waiver := each["waiver"]:
            by = f"{waiver['by']}, {waiver['at'][:10]}"
            waived[each["rule"], by, clipped(waiver["reason"], 1000)] += each["count"]
        else:
            alike[each["severity"], each["rule"]].append(each)
    for (severity, rule), group in sorted(alike.items(), key=lambda item: place(*item[0])):
        yield Finding(severity, rule, _details(group), group[0]["advice"])
    if waived:
        rows = [[rule, str(count), by, reason] for (rule, by, reason), count in waived.items()]
        grid = Grid(["rule", "findings", "waived by", "reason"], rows, (0, 2, 3))
        yield Details(counted(waived.total(), "waived finding"), [grid])


def _details(group: Sequence[shapes.Finding]) -> list[str]:
    """Seeds mostly repeat each other, so one finding speaks for each model."""
    by_model: dict[str | None, list[shapes.Finding]] = defaultdict(list)
    for each in group:
        by_model[each["model"]].append(each)
    lines = [each["detail"] for each in by_model.pop(None, [])]
    for model, (first, *rest) in list(by_model.items())[:_MOST_DETAILS]:
        also = f" Also in {counted(len(rest), 'more run')} of this model." if rest else ""
        lines.append(f"{model}, run {first['run']}: {first['detail']}{also}")
    if others := [str(model) for model in by_model][_MOST_DETAILS:]:
        lines.append(f"Also in runs of {listed(others, 6)}.")
    return lines
