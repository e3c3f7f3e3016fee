"""The first screen, for a reader who must approve the model and has not built it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evallog.basics.blocks import Facts, Text
from evallog.basics.terms import Terms
from evallog.basics.wording import amount, by_weight, counted, listed, percent, quoted, rate
from evallog.comparison.looks import looks_at
from evallog.entries.events import Promotion, RunRecord, Submission
from evallog.report.data import Leaderboard, ReportData, run_name
from evallog.report.drawing import clipped
from evallog.report.parts import Part, Tile, Tiles
from evallog.results.shapes import Finding
from evallog.results.views.phrases import artifact_text, clusters_text, day, threshold_text, when

Fact = tuple[str, str]

_SERIOUS = ("error", "warning")
_NONE_OPEN = "no open warning of its own"
_MEANINGS = {
    "balanced_accuracy": "The share of each class that is got right, averaged over the classes, so "
    "that a rare class counts in full. 1 is perfect.",
    "gmean": "The geometric mean of the share of each class that is got right. 1 is perfect, and "
    "it is 0 if any class is always missed.",
    "mcc": "The correlation between the answers and the truth: 1 is perfect, and 0 is guessing.",
    "expected_cost": "What misses and false alarms cost for each event, at the plan's prices. "
    "Lower is better.",
}
_DECLARED = {
    "validation": "it was chosen on validation rows",
    "fixed": "it is a default, chosen without data",
    "external": "it came from elsewhere, such as training data or a vendor",
}


def verdict(report: ReportData) -> str:
    """That of `compare`."""
    if report.board:
        return str(report.board.comparison.verdict)
    if report.experiment.standing:
        return "No verdict: no run fits this choice of split and set."
    if report.experiment.runs:
        return "No verdict: every run has been retracted."
    if _waiting(report):
        return "No verdict yet: the scores are in, but their labels are not."
    return "No verdict yet: the plan is on record, but no run is."


def headline(report: ReportData) -> str:
    """The verdict without its figures."""
    board = report.board
    if not board or not board.ranking.rivals:
        return verdict(report)
    name, result = board.first.name, board.comparison
    if not result.winner:
        tied = board.first.value == board.ranking.rivals[0].value
        return (
            f"{name} {'ties for the lead, so' if tied else 'leads, but'} it is too close to call."
        )
    if board.optimistic or _dependent(board):
        return f"{name} wins, but its lead is less sure than it looks."
    eligible = len(board.ranking.rivals) + 1
    which = "that meet the floors" if eligible < len(board.rows) else "candidates"
    best = "better" if eligible == 2 else "best"
    return f"{name} is clearly the {best} of the {eligible:,} {which}."


def summary(report: ReportData) -> Iterator[Part]:
    board = report.board
    if report.as_of:
        yield Text(
            f"This is the experiment as it stood at {when(report.as_of.event.at)}. The audit and "
            "its findings are those of now.",
            "info",
        )
    if errors := sum(each["severity"] == "error" for each in report.open_findings):
        failure = f"The audit fails, with {counted(errors, 'open error')}."
        yield Text(f"{failure} Read the findings first.", "error")
    if board and board.comparison.cross_validated:
        yield Text("No test run is ranked here: the scores are cross-validated.", "info")
    elif board and board.optimistic:
        yield Text("No test run is ranked here, and validation scores are optimistic.", "warning")
    facts: list[Fact] = []
    if board:
        yield _tiles(board)
        facts += _how_sure(board)
        if pooled := report.pooled:
            facts.append(("All sets", f"The figures above are of one set. {pooled.verdict}"))
        facts += [(board.metric_title, _meaning(board)), _threshold(board)]
        facts += [*_deployed(board), _measured_on(report, board)]
    facts += [*_submissions(report), *_holders(report), _audit(report)]
    yield Facts(facts)
    if headline(report) != verdict(report):
        yield Text(f"In figures: {verdict(report)}", "quiet")


def _tiles(board: Leaderboard) -> Tiles:
    """All four are of the rows that were measured. Deployment has a line of its own."""
    row, run = board.rows[board.first], board.first.runs[-1]
    ends, weighted = row["interval"], by_weight(run.weighted)
    between = f"{rate(ends[0])} to {rate(ends[1])} (95%)" if ends else "no interval"
    tiles = [Tile(board.metric, rate(row["value"]), between)]
    if run.binary:
        positives = counted(run.totals.support, "positive") + weighted
        floor = board.terms.min_recall
        against = "" if floor is None else f" (floor {floor:g})"
        tiles += [
            Tile(f"recall{against}", rate(row["recall"]), f"of {positives} are caught"),
            Tile("precision", rate(row["precision"]), "of the alerts are right"),
            Tile(
                f"alerts{weighted}",
                amount(row["alerts"]),
                f"in {counted(board.comparison.rows, 'row')}",
            ),
        ]
    else:
        tiles += [
            Tile("macro recall", rate(row["recall"]), "of a class is found, on average"),
            Tile("macro precision", rate(row["precision"]), "of a class's answers are right"),
            Tile("accuracy", rate(row["accuracy"]), "of all answers are right"),
        ]
    seeds = "one seed" if len(row["seeds"]) == 1 else f"mean of {len(row['seeds'])} seeds"
    marks = [seeds, row["evidence"], *["blind"] * bool(row.get("blind"))]
    marks += ["misses a floor"] * bool(board.first.missed_floors)
    return Tiles(f"{row['candidate']} on {board.split}: {', '.join(marks)}", tiles)


def _dependent(board: Leaderboard) -> bool:
    runs = (run for each in board.ranked.candidates for run in each.runs)
    return not board.comparison.clusters and any(run.dependence for run in runs)


def _how_sure(board: Leaderboard) -> Iterator[Fact]:
    told = [_lead(board)] if board.ranking.rivals else _own_range(board)
    if picked := board.comparison.selection:
        told.append(
            f"The best of {picked['candidates']:,} is partly lucky: on new rows, expect about "
            f"{rate(picked['corrected'])}."
        )
    if board.optimistic:
        told.append("But a threshold that was chosen on these same rows flatters its model.")
    if _dependent(board):
        told.append("The rows depend on each other, so the true range is wider than this.")
    if told:
        yield "How sure", " ".join(told)


def _own_range(board: Leaderboard) -> list[str]:
    if not (ends := board.rows[board.first]["interval"]):
        return []
    return [
        f"With 95% confidence, the true {board.metric} of {board.first.name} is between "
        f"{rate(ends[0])} and {rate(ends[1])}."
    ]


def _lead(board: Leaderboard) -> str:
    ranking, first, clusters = board.ranking, board.first, board.comparison.clusters
    if clusters and board.comparison.cause == "clusters":
        return (
            "Not sure. Rows of one cluster share their luck, and the positives are worth only "
            f"{clusters['effective']:,.1f} clusters: too few to tell the candidates apart."
        )
    close = next((each for each in ranking.rivals if not ranking.beats(first, each)), None)
    rival = close or ranking.rivals[0]
    ends = ranking.gap(first, rival)[1]
    if ends is None:
        return f"Not sure. Its lead over {rival.name} has no interval."
    low, high = sorted(ranking.sign * end for end in ends)
    if close:
        return (
            f"Not sure. With 95% confidence, it is anywhere from {rate(abs(low))} behind to "
            f"{rate(high)} ahead of {rival.name}, so luck alone could explain the order."
        )
    one_seed = min(len(first.runs), len(rival.runs)) == 1
    return (
        f"With 95% confidence, its true lead over {rival.name} is between {rate(low)} and "
        f"{rate(high)}. Even the low end is a lead, so the luck of the rows"
        + (
            " is unlikely to explain it. The luck of training was not measured: that takes seeds."
            if one_seed
            else " and of training is unlikely to explain it."
        )
    )


def _meaning(board: Leaderboard) -> str:
    terms = board.terms
    if terms.metric != "fbeta":
        return _MEANINGS[terms.metric]
    by_class = "" if board.binary else " It is worked out for each class, and averaged."
    return f"One score from 0 to 1 that joins recall and precision. {_leaning(terms)}{by_class}"


def _leaning(terms: Terms) -> str:
    if terms.beta == 1:
        return "They count alike."
    if terms.beta > 1:
        return "Recall counts more: a miss lowers it more than a false alarm does."
    return "Precision counts more: a false alarm lowers it more than a miss does."


def _threshold(board: Leaderboard) -> Fact:
    """The evidence of a candidate is that of its weakest seed."""
    run = board.featured[0].run
    run = next((r for r in (run, *board.first.runs) if r.evidence == "declared"), run)
    if run.basis == "class_scores" and run.evidence == "verified":
        return "Threshold", (
            "None: a row goes to its highest-scoring class. Verified means that evallog worked "
            "that out itself, from the scores."
        )
    value = threshold_text(run.threshold, run.lower_is_positive)
    value += " or higher" * (not run.lower_is_positive)
    which = f" ({run_name(run)})" * (len(board.first.runs) > 1)
    told = f"A score of {value} raises an alert{which}."
    if run.threshold is None:
        told = "The log was given the model's answers or totals, and no threshold."
    if run.threshold_from:
        told += f" It was carried over from run {run.threshold_from}."
    if run.evidence == "verified":
        rows = "out-of-fold" if run.folds else "validation"
        untouched = ", without the test rows" * (run.split == "test")
        origin = f"Verified means that evallog chose it itself, on {rows} rows{untouched}."
    elif claim := _DECLARED.get(run.threshold_source):
        who = "that run's author" if run.threshold_from else (run.submitted or run).by
        origin = f"Declared, not verified: the log has only the word of {who} that {claim}."
    else:
        origin = "Declared, not verified: the log does not know where it came from."
    return "Threshold", f"{told} {origin}"


def _deployed(board: Leaderboard) -> Iterator[Fact]:
    if not (there := board.rows[board.first]["deployment"]):
        return
    told = [f"a precision of {rate(there['precision'])}"]
    if there["alerts_per_day"] is not None:
        alerts, missed = amount(there["alerts_per_day"]), amount(there["missed_per_day"])
        told.append(f"{alerts} alerts and {missed} misses a day")
    rarest = board.comparison.minority_class
    what = "positive" if rarest is None else f"of the rarest class, {quoted(rarest)}"
    yield (
        "In service",
        f"If {percent(there['prevalence'])} of events are {what}, expect {', with '.join(told)}.",
    )


def _measured_on(report: ReportData, board: Leaderboard) -> Fact:
    result, run = board.comparison, board.first.runs[-1]
    share = f"{amount(result.support)}{by_weight(result.weighted)} ({percent(result.prevalence)})"
    rarest = result.minority_class
    of = f"{share} positive" if rarest is None else f"{share} in the rarest class, {quoted(rarest)}"
    name = f"{result.test_set_name}: " if result.test_set_name else ""
    told = f"{name}{counted(result.rows, 'row')}, with {of}.{clusters_text(result.clusters)}"
    if run.tested:
        told += f" {_looks(report, run)}"
    if board.rows[board.first].get("blind"):
        told += (
            " Blind means that the log had the model's answers before it had these labels, not "
            "that nobody had them elsewhere."
        )
    return f"{result.split.title()} set", told


def _looks(report: ReportData, run: RunRecord) -> str:
    until = (report.as_of or report.head).event.at
    looks = [
        each
        for each in looks_at(report.now.reader, run.data)
        if not report.as_of or each["at"] <= until
    ]
    people = Counter(each["by"] for each in looks).most_common()
    by = listed((f"{name} ({n:,})" if len(people) > 1 else name for name, n in people), 4)
    elsewhere = sum(each["experiment"] != run.experiment for each in looks)
    budget = report.experiment.plans[-1].terms.max_test_looks
    return (
        f"It has had {counted(len(looks), 'look')}"
        + (f" of the {budget:,} allowed" if budget else "")
        + f", by {by}" * bool(by)
        + f"; {elsewhere:,} in other experiments" * bool(elsewhere)
        + ". A look is one candidate scored on it, and many looks flatter the best."
    )


def _waiting(report: ReportData) -> list[Submission]:
    """Those that were open at the time shown."""
    revealed = {run.submitted.id for run in report.experiment.runs if run.submitted}
    return [each for each in report.experiment.events(Submission) if each.id not in revealed]


def _submissions(report: ReportData) -> Iterator[Fact]:
    if waiting := _waiting(report):
        sets = listed(dict.fromkeys(quoted(each.test.name) for each in waiting), 4)
        models = listed(dict.fromkeys(each.model for each in waiting), 4)
        yield (
            "Unrevealed",
            f"{counted(len(waiting), 'submission')} of {models}, on {sets}: no labels yet.",
        )


def _holders(report: ReportData) -> Iterator[Fact]:
    promotions = sorted(report.promotions, key=lambda each: each.alias != "champion")
    if report.board and not any(each.alias == "champion" for each in promotions):
        yield "Champion", "No run holds that alias."
    for each in promotions:
        yield "Champion" if each.alias == "champion" else "Alias", _holder(report, each)
        if file := report.artifacts.get(each.run_id):
            yield "Its artifact", artifact_text(file)


def _holder(report: ReportData, promotion: Promotion) -> str:
    run, board = report.runs[promotion.run_id], report.board
    model = report.name_of(run)
    told = [f"The {promotion.alias} is {model}, run {run.id}."]
    if board:
        told += _standing(board, promotion.alias)
    ids = {run.id} | {each.id for each in report.now.runs if each.rescores == run.id}
    told.append(f"It has {_open_on(report, ids)}.")
    reason = clipped(promotion.reason, 600)
    return f"{' '.join(told)} Promoted by {promotion.by} on {day(promotion.at)}: {reason}"


def _standing(board: Leaderboard, alias: str) -> Iterator[str]:
    held = next((each for each in board.rows if alias in board.ranked.aliases_of(each)), None)
    if held is None:
        yield "It is not among the runs ranked here."
        return
    if (run := held.runs[-1]).rescores:
        yield f"Run {run.id} measures it again on this set, at its frozen threshold."
    if held is not board.first:
        floor = ", and misses a floor" * bool(held.missed_floors)
        yield f"It does not lead here: it has {board.metric} {rate(held.value)}{floor}."


def _audit(report: ReportData) -> Fact:
    findings, board = report.open_findings, report.board
    fails = any(each["severity"] == "error" for each in findings)
    errors, warnings = (_tally(findings, severity, severity) for severity in _SERIOUS)
    told = f"{'Fails' if fails else 'Passes'}: {errors}, {warnings}."
    # A holder has a line of its own.
    if board and not board.ranked.aliases_of(board.first):
        ids = {run.id for run in board.first.runs}
        which = "leader" if board.ranking.leader else "top scorer"
        told += f" The {which} has {_open_on(report, ids)}."
    return "Audit", told


def _open_on(report: ReportData, runs: set[str]) -> str:
    own = [each for each in report.open_findings if runs & set(each["runs"])]
    found = [s for s in _SERIOUS if any(each["severity"] == s for each in own)]
    return listed(_tally(own, s, f"open {s}") for s in found) if found else _NONE_OPEN


def _tally(findings: Sequence[Finding], severity: str, noun: str) -> str:
    rules = Counter(each["rule"] for each in findings if each["severity"] == severity)
    each = (f"{n:,} {rule}" if len(rules) > 1 else rule for rule, n in rules.most_common())
    return counted(rules.total(), noun) + (f" ({listed(each, 5)})" if rules else "")
