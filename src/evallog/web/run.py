"""The pages at /runs/ID and /diff/A/B, which show what `show` and `diff` say."""

import re
from collections.abc import Iterable, Iterator, Sequence

from flask import Response
from markupsafe import Markup

from evallog import operations
from evallog.basics import values
from evallog.basics.blocks import Facts, Grid, Text
from evallog.errors import InputError
from evallog.report.as_html import parts_html
from evallog.report.parts import Part, Tile, Tiles
from evallog.results import Run
from evallog.results.views.diff import diff_body
from evallog.results.views.phrases import SHORT_ID
from evallog.results.views.run import detail_blocks, opening_blocks, score_rows
from evallog.store.listing import row_of
from evallog.store.reader import Reader
from evallog.store.registry import runs_by_id
from evallog.web.addresses import allow_only, run_address, several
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
    parts: list[Part] = [*opening_blocks(run), *_score_tiles(run), *detail_blocks(run)]
    with site.read() as reader:
        body, aliases = _linked(reader, parts), reader.aliases(run.experiment)
    answer = site.answer(site.command("show", run.id), run_address(run.id))
    others = [alias for alias in aliases if alias["run"] != run.id]
    return site.page("run.html", f"Run {run.id}", answer, run=run, body=body, others=others)


def _score_tiles(run: Run) -> Iterator[Tiles]:
    """Yield a run's scores as tiles. As tables they would scroll out of sight on a phone."""
    for cells in score_rows(run):
        yield Tiles(
            "",
            [Tile(cell.name, cell.value, cell.interval) for cell in cells],
        )


def ticked(site: Site) -> Response:
    """Redirect from the two runs ticked in the list to their diff, the older run first."""
    allow_only("run")
    if len(references := set(several("run"))) != 2:
        raise InputError(f"A diff takes two runs, not {len(references)}. Go back, and tick two.")
    with site.read() as reader:
        a, b = sorted(map(reader.find_run, references), key=lambda run: run.entry)
    return Response(status=303, headers={"Location": f"/diff/{a.id}/{b.id}"})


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
    answer = site.answer(site.command("diff", a, b), f"/diff/{a}/{b}")
    return site.page(
        "diff.html", f"From {a[:SHORT_ID]} to {b[:SHORT_ID]}", answer, runs=runs, body=body
    )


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
        elif isinstance(part, Grid):
            yield from (cell for row in part.rows for cell in row)
