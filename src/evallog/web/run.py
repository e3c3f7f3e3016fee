"""The pages at /runs/ID and /diff/A/B, which show what `show` and `diff` say."""

import re
from collections.abc import Iterable, Iterator, Sequence

from flask import Response
from markupsafe import Markup

from evallog import operations
from evallog.audit.approval_rules import oversight_of
from evallog.audit.rules import rule_sentences
from evallog.audit.state import state_of
from evallog.basics import values
from evallog.basics.blocks import Facts, Grid, Heading, Text
from evallog.comparison.history import story_of_run
from evallog.entries.events import RunRecord
from evallog.report.as_html import parts_html
from evallog.report.parts import FindingCard, HistoryList, Part, Tile, Tiles
from evallog.report.sections.findings import run_cards
from evallog.report.sections.history import timeline
from evallog.results import Run
from evallog.results.views.diff import diff_body
from evallog.results.views.phrases import SHORT_ID
from evallog.results.views.run import detail_blocks, opening_blocks, score_rows
from evallog.store.experiment import Experiment
from evallog.store.listing import Listing, list_runs, row_of
from evallog.store.reader import Reader
from evallog.store.registry import runs_by_id
from evallog.web.addresses import allow_only, run_address
from evallog.web.run_table import Mark, run_marks
from evallog.web.site import Site, download_result, wanted_format

# A judgement that keeps the query for linked runs well within the limits of any database.
_MOST_LINKS = 500
_RUN_ID = re.compile(r"\b[0-9a-f]{12}\b")


def page(site: Site, reference: str) -> Response:
    allow_only()
    found = operations.show.find(site.database, values.filled(reference, "The run"))
    rest = operations.show.LazyRun(site.database, found.run, found.terms, found.retracted)
    run = Run(
        row_of(
            found.run, found.terms, retracted=found.retracted, superseded_by=found.superseded_by
        ),
        rest,
    )
    if wanted_format():
        return download_result(f"run-{run.id}", run)
    parts: list[Part] = [*opening_blocks(run), *_findings_line(run), *_score_tiles(run)]
    parts += detail_blocks(run)
    if run.findings:
        parts += [Heading("Findings"), *run_cards(run.findings)]
    with site.read() as reader:
        experiment = Experiment(reader, run.experiment)
        parts += _history(experiment, found.run)
        body, aliases = _linked(reader, parts), reader.aliases(run.experiment)
        reviewers, marks = _reviewers_awaited(experiment, found.run), _marks(experiment, found.run)
        retunings = list_runs(
            reader, Listing(run.experiment, run.model, where=f"retuned_from={run.id}")
        )
    answer = site.answer(site.command("show", run.id, full=True), run_address(run.id))
    others = [alias for alias in aliases if alias["run"] != run.id]
    return site.page(
        "run.html",
        f"Run {run.id}",
        answer,
        run=run,
        body=body,
        marks=marks,
        others=others,
        reviewers=reviewers,
        retunings=retunings["id"],
    )


def _findings_line(run: Run) -> Iterator[Text]:
    """Yield a line on a run's open errors and warnings, whose cards stand at the page's end."""
    serious = [
        found for found in run.findings if found["severity"] != "info" and not found["waived"]
    ]
    if serious:
        yield Text(" ".join(rule_sentences(serious)), serious[0]["severity"])


def _history(experiment: Experiment, run: RunRecord) -> Iterator[Part]:
    """Yield a timeline of what was done to a run, such as approvals, or nothing if nothing was."""
    if rows := story_of_run(experiment, run):
        yield Heading("History")
        yield from timeline(rows)


def _reviewers_awaited(experiment: Experiment, run: RunRecord) -> Sequence[str]:
    """Return the reviewers who may approve a run if `status` says that it waits, or else none."""
    state = state_of(experiment)
    if any(waiting.id == run.id for waiting in state.awaiting_approval):
        return oversight_of(state.context).reviewers
    return ()


def _score_tiles(run: Run) -> Iterator[Tiles]:
    """Yield a run's scores as tiles. As tables they would scroll out of sight on a phone."""
    for cells in score_rows(run):
        yield Tiles(
            "",
            [Tile(cell.name, cell.value, cell.interval) for cell in cells],
        )


def diff(site: Site, a: str, b: str) -> Response:
    allow_only()
    result = operations.diff.diff(
        site.database, *(values.filled(reference, "The run") for reference in (a, b))
    )
    a, b = result.a, result.b
    if wanted_format():
        return download_result(f"diff-{a}-{b}", result)
    blocks = list(diff_body(result))
    with site.read() as reader:
        body, runs = _linked(reader, blocks), [reader.find_run(run_id) for run_id in (a, b)]
        marks = {run.id: _marks(Experiment(reader, run.experiment), run) for run in runs}
    answer = site.answer(site.command("diff", a, b, full=True), f"/diff/{a}/{b}")
    title = f"From {a[:SHORT_ID]} to {b[:SHORT_ID]}"
    return site.page("diff.html", title, answer, runs=runs, marks=marks, body=body)


def _marks(experiment: Experiment, run: RunRecord) -> list[Mark]:
    """Return the marks that the list of runs puts beside a run, such as champion or retracted."""
    row = row_of(
        run,
        experiment.terms_of(run),
        retracted=run.id in experiment.retractions,
        superseded_by=experiment.successors.get(run.id),
    )
    return run_marks(row, experiment.aliases_by_run, sampled=run.sample is not None)


def _linked(reader: Reader, blocks: Sequence[Part]) -> Markup:
    """Write parts as HTML, with a link on each word that is the id of a run in the log."""
    mentioned = {word for text in _texts(blocks) for word in _RUN_ID.findall(text)}
    return parts_html(blocks, run_address, runs_by_id(reader, sorted(mentioned)[:_MOST_LINKS]))


def _texts(parts: Iterable[Part]) -> Iterator[str]:
    """Yield the text of every paragraph, fact and table cell, any of which may mention a run."""
    for part in parts:
        if isinstance(part, Text):
            yield part.text
        elif isinstance(part, Facts):
            yield from (value for _, value in part.pairs)
        elif isinstance(part, FindingCard):
            yield from part.details
        elif isinstance(part, HistoryList):
            yield from (item.summary for item in part.events)
        elif isinstance(part, Grid):
            yield from (cell for row in part.rows for cell in row)
