"""The home page, which shows what `status` says about every experiment."""

from functools import partial

from flask import Response

from evallog.basics.collector import seldom_collecting
from evallog.datasets.relation import KnownSet
from evallog.operations.status import Overview, in_order
from evallog.results import Status
from evallog.results.shapes import StatusRow
from evallog.results.views.status import status_cells
from evallog.web.addresses import allow_only
from evallog.web.cache import Snapshot
from evallog.web.site import Site, download_result, wanted_format


def page(site: Site) -> Response:
    allow_only()
    as_file, status = wanted_format(), _status(site)
    if as_file:
        return download_result("status", status)
    if not status.experiments:
        return site.page("begin.html", "No experiments yet", message="")
    rows = [(row, status_cells(row)) for row in status.experiments]
    return site.page("home.html", "Status", site.answer(site.command("status"), "/"), rows=rows)


@seldom_collecting()
def _status(site: Site) -> Status:
    with site.rows.turn("all"), site.read() as reader:
        overview = Overview(reader)
        now = Snapshot(reader, overview.looks)
        names = reader.experiments()
        return in_order([site.rows.get(now, name, partial(_row, overview, name)) for name in names])


def _row(overview: Overview, name: str) -> tuple[StatusRow, list[KnownSet]]:
    row, current = overview.row(name), overview.current_sets.get(name)
    return row, [current] if current else []
