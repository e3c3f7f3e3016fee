"""The report's model card: what the model is for, what it is, and how it did at each stage."""

from collections.abc import Iterator
from typing import NamedTuple

from evallog.audit.approval_rules import oversight_of
from evallog.basics.blocks import Facts, Grid, Heading, Text
from evallog.basics.shell import shell_command
from evallog.basics.terms import Terms
from evallog.basics.wording import (
    listed,
    quoted,
    rate,
    span,
)
from evallog.comparison.development import Development, change_on_test
from evallog.entries.events import Description, RunRecord
from evallog.evaluation.descriptions import USUAL_TOPICS, Topic, topics_in_force
from evallog.metrics.intervals import Uncertainty
from evallog.report.data import ReportData
from evallog.report.drawing import clipped
from evallog.report.leaderboard import NOT_IN_SERVICE, Leaderboard
from evallog.report.parts import Code, Details, Part
from evallog.report.sections.card_figures import (
    figure_name,
    group_tables,
    measured_figures,
    validation_figures,
)
from evallog.results.views.phrases import day, settings_text, threshold_text

# Judgements: the tests that fit beside development in one table, the candidates in a folded table,
# and the params that can be read as one line.
_MOST_TESTS, _MOST_CANDIDATES, _LONGEST_PARAMS = 3, 30, 600
# A judgement of how many labels can be named on a few lines.
_MOST_LABELS = 12
_IN_STAGE = {"cross-validation": "in cross-validation", "validation": "on validation"}


class _Subject(NamedTuple):
    """A model that the card is about, with the runs that measure the model, oldest first."""

    role: str
    run: RunRecord
    measurements: list[RunRecord]


def card(report: ReportData) -> Iterator[Part]:
    """Yield the descriptions of the experiment, and then the champion and any other leader."""
    yield from _descriptions(report)
    for subject in _subjects(report):
        run = subject.run
        yield Heading(f"The {subject.role}: {report.name_of(run)}")
        yield from _identity(report, run)
        yield from _stages(report, subject)
        # The section on groups has only the ranked runs.
        latest = subject.measurements[-1]
        if not report.board or latest.id not in report.board.candidate_of:
            yield from group_tables(latest, report.experiment.terms_of(latest))
    if report.board:
        yield from _all_candidates(report, report.board)


def development_facts(report: ReportData) -> Iterator[tuple[str, str]]:
    """Yield the first screen's line on each model that did worse on test than in development."""
    for subject in _subjects(report):
        run, terms = subject.run, report.experiment.terms_of(subject.run)
        development = report.developments.of(run)
        change = development and change_on_test(development, run, terms)
        if development and change and change.gain < 0 and not _is_usual(development, run, terms):
            sentence = _change_text(development, run, terms)
            yield "Development", f"For the {subject.role}, {report.name_of(run)}, {sentence}"


def _is_usual(development: Development, run: RunRecord, terms: Terms) -> bool:
    """Return whether a fall is only from validation, and stays within the test's own interval.

    Most models fall that much, since their thresholds were chosen on validation.
    """
    ends = Uncertainty(run.measurement, len(run.classes)).metric(terms.metric, terms)
    if development.stage != "validation" or development.value is None or ends is None:
        return False
    return ends[0] <= development.value <= ends[1]


def _subjects(report: ReportData) -> Iterator[_Subject]:
    """Yield the champion, and the model at the top of the ranking if that is another model."""
    champion, board = report.state.champion, report.board
    if champion:
        yield _Subject("champion", champion.run, champion.measurements or [champion.run])
    if board is None:
        return
    known = {run.id for run in champion.measurements} if champion else set()
    if known.isdisjoint(run.id for run in board.first.runs):
        run = board.featured[0].run
        yield _Subject("leader" if board.ranking.leader else "top scorer", run, [run])


def _descriptions(report: ReportData) -> Iterator[Part]:
    """Yield what the users wrote about the experiment, and name the usual topics that it lacks."""
    topics = topics_in_force(report.experiment.events(Description))
    if topics:
        yield Facts([(_title(name, topic), topic.text) for name, topic in topics.items()])
        authors = (f"{topic.written.actor} on {day(topic.written.at)}" for topic in topics.values())
        yield Text(
            f"Written by {listed(dict.fromkeys(authors))}. evallog does not check these words.",
            "quiet",
        )
    if late := _changed_after_approval(report):
        yield Text(f"Changed after the champion was last approved: {listed(late)}.", "warning")
    if missing := [name for name in USUAL_TOPICS if name not in topics]:
        key = missing[0].replace(" ", "-")
        yield Text(f"Not described: {listed(missing)}. To add a text:", "quiet")
        yield Code(shell_command("plan", [report.experiment.name], "--describe", f"{key}=TEXT"))


def _title(name: str, topic: Topic) -> str:
    return name.capitalize() if name in USUAL_TOPICS else topic.key


def _changed_after_approval(report: ReportData) -> list[str]:
    """Return the keys whose texts were written or removed since the champion's last approval."""
    champion = report.state.champion
    approvals = oversight_of(report.state.context).approvals_of(champion.run) if champion else []
    if not approvals:
        return []
    last = max(approval.entry for approval in approvals)
    later = (entry for entry in report.experiment.events(Description) if entry.entry > last)
    return list(dict.fromkeys(key for entry in later for key in entry.texts))


def _identity(report: ReportData, run: RunRecord) -> Iterator[Part]:
    """Yield the facts that say which trained model a run is of, with all of its params."""
    params = settings_text(run.params)
    facts = [("Model", run.model_name), ("Run", _provenance(run))]
    if run.seed is not None:
        facts.append(("Seed", str(run.seed)))
    facts.append(("Params", clipped(params, _LONGEST_PARAMS) or "The run has no params on record."))
    if run.threshold is not None:
        mark = NOT_IN_SERVICE if report.has_other_threshold(run) else ""
        facts.append(("Threshold", threshold_text(run.threshold, run.lower_is_positive) + mark))
    if run.multi_label:
        facts.append(("Labels", listed(map(quoted, run.parts), _MOST_LABELS)))
    if run.git and run.git["commit"]:
        changed = ", with changes that were not committed" if run.git["dirty"] else ""
        facts.append(("Code", f"commit {run.git['commit']}{changed}"))
    yield Facts(facts)
    if len(params) > _LONGEST_PARAMS:
        yield Details("All params, in full", [Text(params)])


def _provenance(run: RunRecord) -> str:
    """Say who recorded a run and when, and whether it was copied, retuned or measured again."""
    first = run.corrects or run
    sentences = [f"{run.id}, by {first.by} on {day(first.at)}."]
    if origin := run.origin:
        how = "copied" if origin.get("key") == "copy" else "imported"
        sentences.append(f"It was {how} from another record, so its results were first seen there.")
    if run.retuned_from:
        sentences.append(f"It is the model of run {run.retuned_from}, at a new threshold.")
    if run.corrects:
        sentences.append(
            f"It supersedes run {run.corrects.ids[-1]}, whose labels {run.by} corrected on "
            f"{day(run.at)}."
        )
    return " ".join(sentences)


def _stages(report: ReportData, subject: _Subject) -> Iterator[Part]:
    """Yield one table with a model's figures in development and in its latest tests."""
    run, terms = subject.run, report.experiment.terms_of(subject.run)
    development = report.developments.of(run)
    columns: list[tuple[str, dict[str, str]]] = []
    if development and development.measurement:
        figures = measured_figures(development.run, development.measurement, terms)
        columns.append((development.stage, figures))
    elif development and development.summary:
        columns.append((development.stage, validation_figures(run, development.summary, terms)))
    shown = subject.measurements[-_MOST_TESTS:]
    if run not in shown:
        shown = [run, *shown[1:]]
    for measured in shown:
        columns.append(
            (_stage_name(report, measured), measured_figures(measured, measured.measurement, terms))
        )
    names = dict.fromkeys(name for _, figures in reversed(columns) for name in figures)
    rows = [[name, *(figures.get(name, "not kept") for _, figures in columns)] for name in names]
    yield Grid(["", *(title for title, _ in columns)], rows)
    notes = ["The brackets are 95% intervals."]
    if "NPV" in names:
        notes.append(
            "Specificity is the share of negatives that get no alert. NPV is the share of rows "
            "without an alert that are negative, and like precision it holds only at the "
            "prevalence above it."
        )
    if run.measurement.by_incident:
        notes.append("Prevalence and specificity are shares of rows.")
    if any(measured.sample for measured in shown):
        notes.append("Where only some rows are labelled, the figures are estimates for all rows.")
    if "amount recall" in names:
        notes.append(
            "Amount recall is the share of the money at stake that is caught, and the expected "
            "cost is that of one row."
        )
    if hidden := len(subject.measurements) - len(shown):
        notes.append(f"Earlier tests that are not shown: {hidden:,}.")
    yield Text(" ".join(notes), "quiet")
    if development and (change := change_on_test(development, run, terms)):
        sentence = _change_text(development, run, terms)
        yield Text(sentence[0].upper() + sentence[1:], "warning" if change.is_clear_fall else "")


def _stage_name(report: ReportData, run: RunRecord) -> str:
    """Return the title of a run's column: its split, and the name or date of a test set."""
    if run.split == "validation":
        return "cross-validation" if run.cross_validated else "validation"
    name, board = run.data.name, report.board
    if name is None and board and run.id in board.candidate_of:
        # Another run on the same rows may have named them.
        name = board.comparison.test_set_name
    return f"test: {name}" if name else f"test, {day(run.made_at or run.at)}"


def _change_text(development: Development, run: RunRecord, terms: Terms) -> str:
    """Say how a model's result changed from development to test, and what may explain a fall."""
    change = change_on_test(development, run, terms)
    assert change is not None
    source = "" if development.run is run else f" (run {development.run.id})"
    text = (
        f"{figure_name(run, terms.metric, terms)} was {rate(development.value)} "
        f"{_IN_STAGE[development.stage]}{source} and {rate(run.metrics[terms.metric])} on test."
    )
    if change.gain >= 0:
        return text
    text += f" That is worse by {rate(-change.gain)}"
    if change.interval:
        low, high = change.interval
        chance = "more than chance explains" if change.is_clear_fall else "which may be chance"
        text += f" {span([-high, -low])}, {chance}"
    if development.stage == "validation" and development.run.threshold_source == "validation":
        return f"{text}. Some fall is usual, since the threshold was chosen on validation."
    return f"{text}."


def _all_candidates(report: ReportData, board: Leaderboard) -> Iterator[Part]:
    """Yield a folded table of the ranked candidates' results in development and on test."""
    if len(board.rows) < 2:
        return
    shown, rows = board.top(_MOST_CANDIDATES), []
    for candidate in shown:
        run = board.typical_run(candidate)
        if development := report.developments.of(run):
            figures = development.value, run.metrics[board.terms.metric]
            rows.append([candidate.name, development.stage, *map(rate, figures)])
    if rows:
        header = ["candidate", "developed on", f"{board.metric} there", "on test"]
        note = Text("One run of each candidate whose development is on record.", "quiet")
        title = board.titled("Development beside test", rows)
        yield Details(title, [Grid(header, rows, (0, 1)), note])
