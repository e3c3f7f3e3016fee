"""The report's first screen, written for a reader who must approve a model and did not build it."""

from collections import Counter
from collections.abc import Iterator

from evallog.basics.blocks import Facts, Heading, Text
from evallog.basics.terms import direction
from evallog.basics.wording import (
    amount,
    by_weight,
    counted,
    listed,
    metric_name,
    percent,
    quoted,
    rate,
)
from evallog.comparison.candidates import better_earlier_note
from evallog.comparison.deployment import deployment
from evallog.comparison.incident_figures import incident_figures
from evallog.comparison.looks import looks_at
from evallog.datasets.relation import KnownSet
from evallog.entries.events import RunRecord
from evallog.report.data import ReportData
from evallog.report.leaderboard import Leaderboard, run_name
from evallog.report.parts import Part, Tile, Tiles
from evallog.report.sections.card import development_facts
from evallog.report.sections.holders import (
    audit_facts,
    audit_outcome,
    correction_facts,
    holder_facts,
)
from evallog.report.sections.oversight import waiting_text
from evallog.report.sections.service import trouble
from evallog.report.sections.verdict import (
    how_sure,
    ranked_set_name,
    ranking_headline,
    set_name,
    verdict,
)
from evallog.results.shapes import Deployment, MeanIncidents
from evallog.results.views.incidents import duration, incidents_text
from evallog.results.views.phrases import (
    FEW_NAMES,
    SHORT_ID,
    clusters_text,
    day,
    positive_name,
    threshold_text,
    when,
)

_MEANINGS = {
    "balanced_accuracy": "The share of each class that is got right, averaged over the classes, so "
    "that a rare class counts in full. 1 is perfect.",
    "gmean": "The geometric mean of the share of each class that is got right. 1 is perfect, and "
    "it is 0 if any class is always missed.",
    "mcc": "The correlation between the answers and the truth: 1 is perfect, and 0 is guessing.",
    "expected_cost": "What misses and false alarms cost for each event, at the plan's prices. "
    "Lower is better.",
    "savings": "The share of the cost that the model saves, against the cheaper of alerting on "
    "nothing and alerting on everything. 1 is perfect, and under 0 the model loses money.",
}
_BY_LABEL = " It is worked out for each label, and averaged, so that a rare label counts in full."
# What a user claims by declaring each source of a threshold.
_DECLARED = {
    "validation": "it was chosen on validation rows",
    "fixed": "it is a default, chosen without data",
    "external": "it came from elsewhere, such as training data or a vendor",
}


def summary(report: ReportData) -> Iterator[Part]:
    """Yield everything that stands between the report's headline and its first section."""
    board = report.board
    if report.as_of:
        yield Text(
            f"This is the experiment as it stood at {when(report.as_of.event.at)}. The audit and "
            "its findings are those of now.",
            "info",
        )
    yield audit_outcome(report)
    if waiting := waiting_text(report):
        yield Text(waiting, "info")
    if champion := report.troubled_champion:
        yield from trouble(report, champion)
        # The trouble has taken the headline, so the outcome of the ranking stands here.
        if board:
            yield Heading(f"On {ranked_set_name(board)}")
        yield Text(ranking_headline(report), "strong")
    if board:
        yield from _cautions(report, board)
        yield _tiles(board)
    yield Facts(list(_facts(report)))
    if ranking_headline(report) != verdict(report):
        yield Text(f"In figures: {verdict(report)}", "quiet")


def _cautions(report: ReportData, board: Leaderboard) -> Iterator[Text]:
    """Yield what a reader must know about the ranking before trusting the leader's figures."""
    if board.comparison.cross_validated:
        yield Text("No test run is ranked here: the scores are cross-validated.", "info")
    elif board.optimistic:
        yield Text("No test run is ranked here, and validation scores are optimistic.", "warning")
    if board.ranked.split == "test" and not report.shows_current_set:
        current = quoted(report.state.current_set.title)
        yield Text(f"This ranking is not on the current test set, which is {current}.", "info")
    if _is_champion_at_other_threshold(report, board):
        yield Text(
            "The champion is this model at another threshold. The next figures were measured at a "
            "threshold that is not the one in service.",
            "warning",
        )
    # A headline that is the whole verdict says this already.
    if ranking_headline(report) != verdict(report) and (note := better_earlier_note(board.ranked)):
        yield Text(note, "warning")


def _is_champion_at_other_threshold(report: ReportData, board: Leaderboard) -> bool:
    """Return whether the leader is the champion's model, with no run at its threshold."""
    champion, runs = report.state.champion, board.first.runs
    if champion is None or not all(map(report.has_other_threshold, runs)):
        return False
    return (champion.run.model_name, champion.run.params) == (runs[0].model_name, runs[0].params)


def _facts(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield the first screen's lines: the verdict's weight, the champion, and then the details."""
    if board := report.board:
        if sureness := how_sure(board):
            yield "How sure", sureness
        if pooled := report.pooled:
            yield "All sets", f"The figures above are of one set. {pooled.verdict}"
    yield from holder_facts(report, list(_champion_facts(report)))
    yield from development_facts(report)
    yield from audit_facts(report)
    if board:
        yield board.metric_title, _meaning(board)
        yield from _leader_facts(report, board)
        yield f"{board.comparison.split.title()} set", _measured_on(report, board)
    if waiting := report.state.current_set.open_submissions:
        sets = listed(dict.fromkeys(quoted(sent.test.name) for sent in waiting), FEW_NAMES)
        models = listed(dict.fromkeys(sent.model for sent in waiting), FEW_NAMES)
        submissions = counted(len(waiting), "submission")
        yield "Unrevealed", f"{submissions} of {models}, on {sets}: no labels yet."
    yield from correction_facts(report)


def _champion_facts(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield the champion's threshold and forecast, unless the lines on the leader give them."""
    champion, board = report.state.champion, report.board
    if champion is None or (board and not report.has_other_threshold(_described_run(board))):
        return
    run, latest = champion.run, champion.latest_measurement
    if run.multi_label and run.basis == "scores":
        command = f"`evallog show {run.id} --full`"
        yield "Its threshold", f"Each label has its own. {command} gives those in service."
    elif run.threshold is not None:
        yield "Its threshold", f"This is the one in service. {_alert_rule(run)}."
    if forecast := deployment(latest, report.experiment.terms_of(latest)):
        text = _forecast(forecast, latest, report.contradiction([run]))
        yield "Its forecast", f"Going by {set_name(latest)}. {text}"


def _leader_facts(report: ReportData, board: Leaderboard) -> Iterator[tuple[str, str]]:
    """Yield the leader's threshold and forecast, marked as such if they are not in service."""
    leader, run = board.first, _described_run(board)
    if report.has_other_threshold(run):
        ranked = f"It is for {leader.name} as ranked here."
        yield "Other threshold", f"Not the one in service. {ranked} {_threshold(board)}"
    else:
        yield "Threshold", f"For {leader.name}. {_threshold(board)}"
    if forecast := board.rows[leader]["deployment"]:
        text = f"For {leader.name}, going by {ranked_set_name(board)}. "
        text += _forecast(forecast, run, report.contradiction(leader.runs))
        if all(map(report.has_other_threshold, leader.runs)):
            yield "Other forecast", f"Not at the threshold in service. {text}"
        else:
            yield "Forecast", text


def _tiles(board: Leaderboard) -> Tiles:
    """Return the tiles with the leading model's main figures, as measured on the set that is
    ranked.
    """
    row, run = board.rows[board.first], board.first.runs[-1]
    weighted, between = by_weight(run.weighted), "no interval"
    if row["interval"]:
        low, high = map(rate, row["interval"])
        between = f"{low} to {high} (95%)"
    tiles = [Tile(board.metric, rate(row["value"]), between)]
    seeds = "one seed" if len(row["seeds"]) == 1 else f"mean of {len(row['seeds'])} seeds"
    marks = [seeds, row["evidence"]]
    if board.terms.by_incident and (figures := row.get("incidents")):
        tiles += _incident_tiles(figures, row["recall"], board.terms.min_recall)
    elif run.multi_label:
        tiles += _label_tiles(board)
    elif run.binary:
        positives = counted(run.totals.support, "positive") + weighted
        size = board.comparison.sampled_from or board.comparison.rows
        if board.comparison.sampled_from:
            positives, weighted = f"about {counted(round(run.totals.support), 'positive')}", ""
            marks.append("estimated from a sample")
        rows, floor = counted(size, "row"), board.terms.min_recall
        against = "" if floor is None else f" (floor {floor:g})"
        tiles += [
            Tile(f"recall{against}", rate(row["recall"]), f"of {positives} are caught"),
            Tile("precision", rate(row["precision"]), "of the alerts are right"),
            Tile(f"alerts{weighted}", amount(row["alerts"]), f"in {rows}"),
        ]
    else:
        tiles += [
            Tile("macro recall", rate(row["recall"]), "of a class is found, on average"),
            Tile("macro precision", rate(row["precision"]), "of a class's answers are right"),
            Tile("accuracy", rate(row["accuracy"]), "of all answers are right"),
        ]
    if row.get("blind"):
        marks.append("blind")
    if board.first.missed_floors:
        marks.append("misses a floor")
    return Tiles(f"{row['candidate']} on {ranked_set_name(board)}: {', '.join(marks)}", tiles)


def _label_tiles(board: Leaderboard) -> list[Tile]:
    """Return the tiles for a multi-label model's micro score, its worst label and its alerts."""
    terms, row = board.terms, board.rows[board.first]
    by_label = row["by_label"]
    values = {label: value for label, value in by_label.items() if value is not None}
    worst = min(values, key=lambda label: direction(terms.metric) * values[label])
    micro = f"micro {metric_name(terms.metric, terms.beta)}"
    alerts = f"alerts{by_weight(board.comparison.weighted)}"
    return [
        Tile(micro, rate(row["micro"]), "with all labels' counts summed"),
        Tile("worst label", rate(values[worst]), quoted(worst)),
        Tile(alerts, amount(row["alerts"]), f"over {counted(len(by_label), 'label')}"),
    ]


def _incident_tiles(
    figures: MeanIncidents, recall: float | None, floor: float | None
) -> list[Tile]:
    """Return the tiles for the incidents caught, false alarms a day and the time to detect."""
    against = "" if floor is None else f" (floor {floor:g})"
    incidents = counted(figures["count"], "incident")
    return [
        Tile(f"recall{against}", rate(recall), f"of {incidents} are caught"),
        Tile("false alarms", amount(figures["false_alarms_per_day"]), "a day, in each series"),
        Tile("time to detect", duration(figures["median_delay_seconds"]), "the median"),
    ]


def _meaning(board: Leaderboard) -> str:
    """Explain the metric that the plan ranks by, to a reader who does not know the metric."""
    terms = board.terms
    if terms.metric != "fbeta":
        return _MEANINGS[terms.metric] + (_BY_LABEL if terms.multi_label else "")
    if terms.beta == 1:
        leaning = "They count alike."
    elif terms.beta > 1:
        leaning = "Recall counts more: a miss lowers it more than a false alarm does."
    else:
        leaning = "Precision counts more: a false alarm lowers it more than a miss does."
    by_class = "" if board.binary else " It is worked out for each class, and averaged."
    if terms.multi_label:
        by_class = _BY_LABEL + (" Some labels have a β of their own." if terms.own_betas else "")
    if terms.by_incident:
        by_class = " Both count incidents and alarms, not rows."
    return f"One score from 0 to 1 that joins recall and precision. {leaning}{by_class}"


def _described_run(board: Leaderboard) -> RunRecord:
    """Return the leader's typical seed, or else any seed whose threshold is only declared."""
    typical = board.featured[0].run
    declared = (run for run in (typical, *board.first.runs) if run.evidence == "declared")
    return next(declared, typical)


def _alert_rule(run: RunRecord) -> str:
    """Say which scores raise an alert in a run that has a threshold, without a full stop."""
    side = "lower" if run.lower_is_positive else "higher"
    return f"A score of {threshold_text(run.threshold)} or {side} raises an alert"


def _threshold(board: Leaderboard) -> str:
    """Give the leader's threshold, and say who chose it."""
    run = _described_run(board)
    if run.basis == "class_scores" and run.evidence == "verified":
        return (
            "None: a row goes to its highest-scoring class. Verified means that evallog worked "
            "that out itself, from the scores."
        )
    if run.multi_label and run.basis == "scores":
        text = "Each label has its own, which the table by label gives."
    elif run.threshold is None:
        text = "The log was given the model's answers or totals, and no threshold."
    else:
        which = f" ({run_name(run)})" if len(board.first.runs) > 1 else ""
        text = f"{_alert_rule(run)}{which}."
    if run.threshold_from:
        text += f" It was carried over from run {run.threshold_from}."
    return f"{text} {_evidence(run)}"


def _evidence(run: RunRecord) -> str:
    """Explain what it means that a run's threshold is verified, or that it is only declared."""
    if run.evidence == "verified":
        rows = "out-of-fold" if run.folds else "validation"
        untouched = ", without the test rows" if run.split == "test" else ""
        it = "them" if run.multi_label else "it"
        return f"Verified means that evallog chose {it} itself, on {rows} rows{untouched}."
    if claim := _DECLARED.get(run.threshold_source):
        who = "that run's author" if run.threshold_from else (run.submitted or run).by
        return f"Declared, not verified: the log has only the word of {who} that {claim}."
    return "Declared, not verified: the log does not know where it came from."


def _forecast(forecast: Deployment, run: RunRecord, contradiction: str | None) -> str:
    """Say what a run's model is expected to do in service, unless observations contradict that."""
    figures = f"a precision of {rate(forecast['precision'])}"
    if forecast["alerts_per_day"] is not None:
        alerts, missed = amount(forecast["alerts_per_day"]), amount(forecast["missed_per_day"])
        figures += f", with {alerts} alerts and {missed} misses a day"
    what = "positive" if run.binary else f"of the rarest class, {quoted(run.classes[run.focus])}"
    share = f"{percent(forecast['prevalence'])} of events are {what}"
    if contradiction:
        return f"{contradiction} The forecast, if {share}, was {figures}."
    return f"If {share}, expect {figures}."


def _measured_on(report: ReportData, board: Leaderboard) -> str:
    """Describe the set that the ranking is on: its size and, for a test set, how it has
    been used.
    """
    result, run = board.comparison, board.first.runs[-1]
    support = f"{amount(result.support)}{by_weight(result.weighted)} ({percent(result.prevalence)})"
    rarest = result.minority_class
    what = f"in the rarest class, {quoted(rarest)}"
    if rarest is None:
        what = f"positive{positive_name(run.classes[1])}"
    name = f"{result.test_set_name or run.data.fingerprint[:SHORT_ID]}: "
    text = f"{name}{counted(result.rows, 'row')}, with {support} {what}."
    if run.multi_label:
        positives = counted(result.support, "positive") + by_weight(result.weighted)
        labels = counted(len(run.parts), "label")
        text = f"{name}{counted(result.rows, 'row')}, with {positives} over {labels}."
    if result.sampled_from and run.submitted and (sample := run.submitted.sample):
        text = (
            f"{name}{sample['rows']:,} rows, with about {round(result.support):,} "
            f"({percent(result.prevalence)}) {what}. The figures are estimated from a sample of "
            f"{counted(result.rows, 'labelled row')}, which evallog drew and weighed."
        )
        if sample["missing"]:
            text += f" Of the drawn rows, {sample['missing']:,} got no label; this assumes "
            text += "that they are like the other rows of their strata."
    if figures := board.terms.by_incident and incident_figures(run.measurement, board.terms):
        text = f"{name}{counted(result.rows, 'row')}, with {incidents_text(figures)}."
    elif result.clusters:
        if not run.multi_label:
            text += clusters_text(result.clusters, rarest, run.columns)
        text += " The intervals allow for rows of one cluster being alike."
    if run.tested:
        text += f" {_looks(report, run)}{_inspections(report, run)}"
    if board.rows[board.first].get("blind"):
        text += (
            " Blind means that the log had the model's answers before it had these labels, not "
            "that nobody had them elsewhere."
        )
    return text


def _looks(report: ReportData, run: RunRecord) -> str:
    """Say how many candidates had been tried on a run's test set by the time shown, and by whom."""
    looks = looks_at(report.now.reader, run.data)
    if report.as_of:
        looks = [look for look in looks if look["at"] <= report.as_of.event.at]
    text = f"It has had {counted(len(looks), 'look')}"
    if budget := report.experiment.plans[-1].terms.max_test_looks:
        text += f" of the {budget:,} allowed"
    if people := Counter(look["by"] for look in looks).most_common():
        names = (f"{name} ({count:,})" if len(people) > 1 else name for name, count in people)
        text += f", by {listed(names, FEW_NAMES)}"
    if elsewhere := sum(look["experiment"] != run.experiment for look in looks):
        text += f"; {elsewhere:,} in other experiments"
    return f"{text}. A look is one candidate scored on it, and many looks flatter the best."


def _inspections(report: ReportData, run: RunRecord) -> str:
    """Return a sentence, after a space, on who has read a test set row by row, or else ""."""
    readings = report.looks.inspections(KnownSet.of(run))
    readings = [reading for reading in readings if reading.entry <= report.experiment.last_entry]
    if not readings:
        return ""
    people = listed(dict.fromkeys(reading.by for reading in readings), FEW_NAMES)
    return f" Its rows were read one by one by {people}, first on {day(readings[0].at)}."
