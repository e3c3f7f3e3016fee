"""The page at /runs, which shows what `list` says, fifty runs at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flask import Response

from evallog.basics import values
from evallog.basics.render import flattened
from evallog.basics.wording import amount, percent, quoted, rate, suggestion
from evallog.errors import InputError
from evallog.results.shapes import RunRow
from evallog.results.views import tables
from evallog.results.views.phrases import SHORT_ID, minute
from evallog.store.listing import Listing, list_runs, run_row
from evallog.store.reader import Reader
from evallog.store.where import FIELDS, field_name
from evallog.web.addresses import address, allow_only, one, several
from evallog.web.site import Site, download, status_code, wanted_format

# A judgement of how many runs are read on one page.
PAGE_SIZE = 50
# This bound only keeps the offset of a page within what a database accepts.
_MOST_PAGES = 10**7


class ListColumn(NamedTuple):
    """One column of the list of runs. A column of words aligns left, and others align right."""

    # The column's name as --sort takes it.
    key: str
    title: str
    cells: Sequence[str]
    words: bool = False


def page(site: Site) -> Response:
    options: dict[str, Any] = {key: one(key) for key in ("experiment", "model", "split")}
    options |= {"where": several("where"), "sort": one("sort"), "as_of": one("as_of")}
    options["retracted"] = values.boolean(one("retracted"), "--retracted")
    allow_only(*options, "page")
    if wanted_format():
        rows = _all_runs(site, Listing(**options))
        table = (flattened(run) for run in rows)
        return download("runs", lambda: rows, lambda: list(table), () if rows else FIELDS)
    number = values.whole(one("page") or 1, "The page", 1, _MOST_PAGES)
    with site.read() as reader:
        form: dict[str, Any] = {"options": options, "experiments": reader.experiments()}
        try:
            listing = Listing(**options).checked()
            runs, more = _one_page(reader, listing, number)
            hint = "" if runs else _why_empty(reader, listing)
        except InputError as error:
            # The form stays, so that the mistake can be mended.
            return site.page("runs.html", "Runs", None, status_code(error), error=error, **form)
    sorted_by = listing.sort and field_name(listing.sort.removeprefix("-"), "--sort")
    flags = {key: value for key, value in options.items() if key != "experiment"}
    answer = site.answer(
        site.command("list", *values.several(listing.experiment), **flags),
        address("/runs", options),
        "The command and the downloads give every run that matches, from all pages.",
    )
    return site.page(
        "runs.html",
        "Runs",
        answer,
        error=None,
        runs=runs,
        marks=[list(tables.marks(run).values()) for run in runs],
        columns=list(_columns(runs, sorted_by, listing.experiment is None)),
        sorted_by=sorted_by,
        reverse=bool(listing.sort and listing.sort.startswith("-")),
        number=number,
        first=(number - 1) * PAGE_SIZE + 1,
        more=more,
        hint=hint,
        **form,
    )


def _all_runs(site: Site, listing: Listing) -> list[RunRow]:
    """Return every run that matches, for a download. A missing log is an error here."""
    with site.read() as reader:
        listing = listing.checked()
        stored = list_runs(reader, listing)
        if not stored["id"] and listing.experiment is not None:
            reader.require_plans(listing.experiment)
    rows = zip(*stored.values(), strict=True)
    return [run_row(dict(zip(stored, row, strict=True))) for row in rows]


def _one_page(reader: Reader, listing: Listing, number: int) -> tuple[list[RunRow], bool]:
    """Return the runs on one page of the list, and whether another page follows.

    The runs are not counted, because counting them all would take longer than reading the page.
    """
    end = number * PAGE_SIZE
    stored = list_runs(reader, replace(listing, limit=end + 1))
    rows = zip(*(cells[end - PAGE_SIZE : end] for cells in stored.values()), strict=True)
    return [run_row(dict(zip(stored, row, strict=True))) for row in rows], len(stored["id"]) > end


def _why_empty(reader: Reader, listing: Listing) -> str:
    """Return a hint if no run matches because the model is unknown. An unknown experiment is an
    error.
    """
    if listing.experiment is not None:
        reader.require_plans(listing.experiment)
        if listing.model and listing.model not in (known := reader.models(listing.experiment)):
            return f"There is no model {quoted(listing.model)}.{suggestion(listing.model, known)}"
    return ""


def _split(run: RunRow) -> str:
    return "cross-validation" if run["split"] == "validation" and run["folds"] else run["split"]


def _columns(
    runs: Sequence[RunRow], sorted_by: str | None, name_experiments: bool
) -> Iterator[ListColumn]:
    columns = [
        ListColumn("id", "run", [run["id"][:SHORT_ID] for run in runs], True),
        ListColumn("model", "model", list(tables.model_cells(runs)), True),
        ListColumn("fbeta", *tables.fbeta_column(runs)),
        ListColumn("precision", "precision", [rate(run["metrics"]["precision"]) for run in runs]),
        ListColumn("recall", "recall", [rate(run["metrics"]["recall"]) for run in runs]),
        ListColumn("alerts", "alerts", [amount(run["alerts"]) for run in runs]),
        ListColumn("support", "support", [amount(run["support"]) for run in runs]),
        ListColumn("prevalence", "prevalence", [percent(run["prevalence"]) for run in runs]),
        ListColumn(
            "seed", "seed", ["" if run["seed"] is None else str(run["seed"]) for run in runs]
        ),
        ListColumn("split", "split", [_split(run) for run in runs], True),
        ListColumn("recorded_at", "recorded, UTC", [minute(run["recorded_at"]) for run in runs]),
    ]
    if name_experiments:
        names = [run["experiment"] for run in runs]
        columns.insert(1, ListColumn("experiment", "experiment", names, True))
    yield from columns
    if sorted_by and sorted_by not in [column.key for column in columns]:
        cells = [tables.cell_text(sorted_by, flattened(run).get(sorted_by)) for run in runs]
        yield ListColumn(sorted_by, sorted_by, cells)
