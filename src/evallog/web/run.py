"""`/runs/ID` and `/diff/A/B`: what `show` and `diff` say."""

import re
from collections.abc import Sequence

from flask import Response
from markupsafe import Markup

from evallog import operations
from evallog.basics import values
from evallog.basics.blocks import Block, Grid
from evallog.errors import InputError
from evallog.report.as_html import parts_html
from evallog.report.parts import Part, Tile, Tiles
from evallog.results import Run
from evallog.store.listing import row_of
from evallog.store.reader import Reader
from evallog.store.registry import runs_by_id
from evallog.web.addresses import allow_only, run_address, several
from evallog.web.site import Site, download_result, wanted_format

_MOST_LINKS = 500


def page(site: Site, reference: str) -> Response:
    allow_only()
    record, terms, retracted = operations.show.find(
        site.database, values.filled(reference, "The run")
    )
    rest = operations.show.LazyRun(site.database, record, terms, retracted)
    run = Run(row_of(record, retracted=retracted), rest)
    if wanted_format():
        return download_result(f"run-{run.id}", run)
    # The page has a heading of its own.
    _, *blocks = run.blocks()
    with site.read() as reader:
        body, aliases = _linked(reader, _with_tiles(blocks)), reader.aliases(run.experiment)
    answer = site.answer(site.command("show", run.id), run_address(run.id))
    others = [each for each in aliases if each["run"] != run.id]
    return site.page("run.html", f"Run {run.id}", answer, run=run, body=body, others=others)


def _with_tiles(blocks: Sequence[Block]) -> list[Part]:
    """A terminal's rows of scores would scroll on a phone, with recall out of sight."""
    parts: list[Part] = []
    for block in blocks:
        if (
            isinstance(block, Grid)
            and len(block.rows) == 1
            and len(block.words) == len(block.header)
        ):
            cells = (cell.partition(" ")[::2] for cell in block.rows[0])
            tiles = [Tile(name, *cell) for name, cell in zip(block.header, cells, strict=True)]
            parts.append(Tiles("", tiles))
        else:
            parts.append(block)
    return parts


def ticked(site: Site) -> Response:
    """Where the list's form leads."""
    allow_only("run")
    if len(references := set(several("run"))) != 2:
        raise InputError(f"A diff takes two runs, not {len(references)}. Go back, and tick two.")
    with site.read() as reader:
        a, b = sorted(map(reader.find_run, references), key=lambda run: run.entry)
    return Response(status=303, headers={"Location": f"/diff/{a.id}/{b.id}"})


def diff(site: Site, a: str, b: str) -> Response:
    allow_only()
    result = operations.diff.diff(site.database, *(values.filled(e, "The run") for e in (a, b)))
    a, b = result.a, result.b
    if wanted_format():
        return download_result(f"diff-{a}-{b}", result)
    _, *blocks = result.blocks()
    with site.read() as reader:
        body, runs = _linked(reader, blocks), [reader.find_run(each) for each in (a, b)]
    answer = site.answer(site.command("diff", a, b), f"/diff/{a}/{b}")
    return site.page("diff.html", f"From {a[:8]} to {b[:8]}", answer, runs=runs, body=body)


def _linked(reader: Reader, blocks: Sequence[Part]) -> Markup:
    """Only what is in fact the id of a run becomes a link."""
    like_ids = sorted(set(re.findall(r"[0-9a-f]{12}\b", str(blocks))))[:_MOST_LINKS]
    return parts_html(blocks, run_address, runs_by_id(reader, like_ids))
