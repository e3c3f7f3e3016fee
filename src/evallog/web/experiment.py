"""The page at /experiments/NAME, which shows an experiment's report for any set, split and date."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from flask import Response, request
from markupsafe import Markup

from evallog.basics import values
from evallog.basics.messages import naming_fields, option
from evallog.basics.terms import SPLITS, Split
from evallog.basics.wording import counted
from evallog.comparison.filters import NothingToCompare, RunFilter, eligible_runs
from evallog.comparison.looks import Looks
from evallog.datasets.relation import KnownSet
from evallog.errors import InputError
from evallog.operations.compare import compare
from evallog.report.as_html import body_html
from evallog.report.contents import build_page
from evallog.report.data import ReportData
from evallog.report.parts import Figure
from evallog.store.current_set import recency
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader
from evallog.web.addresses import (
    FIELD_LABELS,
    allow_only,
    experiment_address,
    name_in_path,
    one,
    run_address,
)
from evallog.web.cache import Snapshot
from evallog.web.site import ReportView, Site, download_result, markup, status_code, wanted_format


class ReportOptions(NamedTuple):
    """The set, split and date that the address of an experiment's page asks for."""

    test_set: str | None
    split: Split | None
    as_of: str | None

    @property
    def selection(self) -> RunFilter:
        return RunFilter(split=self.split, test_sets=values.several(self.test_set))


def page(site: Site, name: str | None = None) -> Response:
    options = ReportOptions._fields if name else (*ReportOptions._fields, "name")
    name = values.experiment(name or one("name"))
    try:
        allow_only(*options)
        return _chosen_page(site, name)
    except InputError as error:
        if "format" in request.args:
            raise
        # The form stays, so that the mistake can be mended. An unknown experiment raises again.
        typed: Any = (request.args.get(field) for field in ReportOptions._fields)
        with site.read() as reader:
            controls = _controls(Experiment(reader, name), ReportOptions(*typed))
        status, message = status_code(error), error.message
        return site.page("mistake.html", name, None, status, controls=controls, message=message)


def _chosen_page(site: Site, name: str) -> Response:
    with naming_fields(**FIELD_LABELS):
        choice = ReportOptions(
            values.optional(values.name, one("test_set"), option("test_set")),
            values.optional(values.choice, one("split"), option("split"), SPLITS),
            one("as_of"),
        )
    if wanted_format():
        ranking = compare(site.database, name, [], choice.selection, choice.as_of, None, None)
        return download_result("compare", ranking)
    with site.reports.turn((name, choice)), site.read() as reader:
        now = Snapshot(reader, Looks(reader))
        # If the date is today, any new entry moves the end of that day, so it is part of the key.
        with naming_fields(**FIELD_LABELS):
            until = reader.last_entry_at(choice.as_of)
        work = partial(_report, reader, name, choice, until)
        view = site.reports.get(now, name, work, (choice, until))
    command_options = choice._replace(test_set=choice.test_set or view.set_for_command)
    answer = site.answer(
        site.command("compare", name, **command_options._asdict(), full=True),
        experiment_address(name, choice._asdict()),
        "That and the downloads give the ranking. For a page to keep, run evallog report.",
    )
    return site.page("experiment.html", name, answer if view.ranked else None, view=view)


def _report(
    reader: Reader, name: str, choice: ReportOptions, until: int | None
) -> tuple[ReportView, list[KnownSet]]:
    """Build an experiment's report, and return it with the test sets whose looks it counts."""
    with naming_fields(**FIELD_LABELS), suppress(NothingToCompare):
        experiment = Experiment(reader, name, until)
        if choice.test_set:
            # A wrong set is met here, since the report's own advice must go on naming flags.
            eligible_runs(experiment, choice.selection)
    report = ReportData(experiment, choice.selection)
    sheet, board = build_page(report), report.board
    controls = _controls(report.now, choice)
    parts = [*sheet.summary, *(part for section in sheet.sections for part in section.parts)]
    charts = any(isinstance(part, Figure) for part in parts)
    view = ReportView(
        body_html(sheet, run_address, controls), board is not None, charts, _set_for_command(report)
    )
    return view, [KnownSet.of(run) for run in board.first.runs] if board else []


def _controls(experiment: Experiment, choice: ReportOptions) -> Markup:
    """Write the form that chooses the report's set, split and date."""
    return markup(
        "choice.html",
        name=experiment.name,
        name_in_path=name_in_path(experiment.name),
        choice=choice,
        sets=_sets(experiment),
        runs=len(experiment.standing),
    )


def _set_for_command(report: ReportData) -> str | None:
    """Return the page's test set if `compare` without options would pick another set, or
    else None.
    """
    if report.board is None or report.board.ranked.split != "test":
        return None
    latest_set, _ = report.experiment.sets.of(max(report.experiment.standing, key=recency))
    shown_set = report.board.ranked.fingerprint
    return None if shown_set == latest_set else shown_set


def _sets(experiment: Experiment) -> dict[str, dict[str, str]]:
    """Return the sets that the page offers for each split, newest first, as a value and a label."""
    found: dict[str, dict[str, str]] = {"test": {}, "validation": {}}
    named = {(run.split, experiment.sets.of(run)) for run in experiment.standing if run.data.name}
    for run in reversed(experiment.standing):
        if not run.data.name and (run.split, experiment.sets.of(run)) in named:
            continue
        fingerprint, _ = experiment.sets.of(run)
        unnamed = f"{fingerprint[:8]}, {counted(run.measurement.rows, 'row')}"
        found[run.split].setdefault(run.data.name or fingerprint, run.data.name or unnamed)
    return found
