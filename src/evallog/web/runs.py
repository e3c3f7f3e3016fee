"""The page at /runs, which shows what `list` says, fifty runs at a time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flask import Response, request
from markupsafe import Markup

from evallog.basics import values
from evallog.basics.messages import naming_fields, option
from evallog.basics.render import flattened
from evallog.basics.terms import METRICS
from evallog.entries.events import RunRecord
from evallog.errors import InputError
from evallog.results.shapes import RunRow
from evallog.results.views import tables
from evallog.store.listing import Columns, Listing, count_runs, list_runs, run_row
from evallog.store.listing_hints import listing_hints
from evallog.store.reader import Reader
from evallog.store.registry import runs_by_id
from evallog.store.where import FIELDS, field_name, named_beta
from evallog.web.addresses import FIELD_LABELS, address, allow_only, one, several
from evallog.web.run_table import ListColumn, Mark, list_columns, run_marks, set_cells
from evallog.web.site import Site, download, status_code, wanted_format

# A judgement of how many runs are read on one page.
PAGE_SIZE = 50
# This bound only keeps the offset of a page within what a database accepts.
_MOST_PAGES = 10**7
_SINGLE_OPTIONS = ("experiment", "model", "split", "sort", "as_of")
# Every option of the list's address. `run` gives the runs that are ticked.
_OPTIONS = (*_SINGLE_OPTIONS, "where", "retracted", "page", "run")


class RunsPage(NamedTuple):
    """One page of the list, with what the reader must be told about the whole list."""

    number: int
    total: int
    runs: Sequence[RunRow]
    marks: Sequence[Sequence[Mark]]
    columns: Sequence[ListColumn]
    sorted_by: str | None
    # Sentences on names that no run has, and on how to read the figures and their order.
    hints: Sequence[str]
    notes: Sequence[str]

    @property
    def first(self) -> int:
        return (self.number - 1) * PAGE_SIZE + 1

    @property
    def last(self) -> int:
        return self.first + len(self.runs) - 1

    @property
    def columns_with_classes(self) -> list[tuple[str, Sequence[str], Markup]]:
        """Return each column's key and cells, and the CSS classes that all its cells have."""
        return [(column.key, column.cells, self._classes(column)) for column in self.columns]

    def _classes(self, column: ListColumn) -> Markup:
        classes = [f"of-{column.key if column.key in FIELDS else 'setting'}"]
        if column.words:
            classes.append("words")
        if column.key == self.sorted_by:
            classes.append("sorted")
        return Markup(" ").join(classes)


def page(site: Site, complaint: str = "") -> Response:
    """Show a page of the list. `complaint` says why the runs that were ticked gave no diff."""
    if wanted_format():
        with naming_fields(**FIELD_LABELS):
            rows = _all_runs(site, _listing())
        table = (flattened(run) for run in rows)
        return download("runs", lambda: rows, lambda: list(table), () if rows else FIELDS)
    options, found, status = _options_as_typed(), None, 400 if complaint else 200
    with site.read() as reader, naming_fields(**FIELD_LABELS):
        experiments, ticked = reader.experiments(), _ticked(reader)
        try:
            found = _one_page(reader, _listing())
        except InputError as error:
            # The form stays, so that the mistake can be mended.
            complaint, status = error.message, status_code(error)
    flags = {key: value for key, value in options.items() if key != "experiment"}
    answer = site.answer(
        site.command("list", *values.several(options["experiment"]), **flags),
        address("/runs", options),
        "The command and the downloads give every run that matches, from all pages.",
    )
    return site.page(
        "runs.html",
        "Runs",
        answer if found else None,
        status,
        options=options,
        experiments=experiments,
        fields=FIELDS,
        ticked=ticked,
        found=found,
        complaint=complaint,
    )


def ticked(site: Site) -> Response:
    """Redirect from the two runs ticked in the list to their diff, the older run first."""
    allow_only(*_OPTIONS)
    if len(references := set(several("run"))) != 2:
        return page(site, f"A diff takes two runs, not {len(references)}. Tick exactly two.")
    with site.read() as reader:
        a, b = sorted(map(reader.find_run, references), key=lambda run: run.entry)
    return Response(status=303, headers={"Location": f"/diff/{a.id}/{b.id}"})


def _options_as_typed() -> dict[str, Any]:
    """Return what the form's fields hold, unchecked, so that a mistake can be shown in them."""
    options: dict[str, Any] = {key: next(iter(several(key)), None) for key in _SINGLE_OPTIONS}
    retracted = request.args.get("retracted", "").strip().lower() in ("true", "yes", "1")
    return options | {"where": several("where"), "retracted": retracted}


def _listing() -> Listing:
    """Return the checked options of the request, or raise for a wrong one."""
    allow_only(*_OPTIONS)
    options: dict[str, Any] = {key: one(key) for key in _SINGLE_OPTIONS}
    retracted = values.boolean(one("retracted"), option("retracted"))
    return Listing(**options, where=several("where"), retracted=retracted).checked()


def _ticked(reader: Reader) -> dict[str, RunRecord]:
    ids = [text for text in several("run") if re.fullmatch("[0-9a-f]{12}", text)]
    return runs_by_id(reader, ids[:PAGE_SIZE])


def _all_runs(site: Site, listing: Listing) -> list[RunRow]:
    """Return every run that matches, for a download. A missing log is an error here."""
    with site.read() as reader:
        return _rows(_stored(reader, listing), 0)


def _stored(reader: Reader, listing: Listing) -> Columns:
    stored = list_runs(reader, listing)
    if not stored["id"] and listing.experiment is not None:
        reader.require_plans(listing.experiment)
    return stored


def _rows(stored: Columns, start: int) -> list[RunRow]:
    rows = zip(*(cells[start:] for cells in stored.values()), strict=True)
    return [run_row(dict(zip(stored, row, strict=True))) for row in rows]


def _one_page(reader: Reader, listing: Listing) -> RunsPage:
    number = values.whole(one("page") or 1, "The page", 1, _MOST_PAGES)
    stored = _stored(reader, replace(listing, limit=number * PAGE_SIZE))
    runs, by_split = _rows(stored, (number - 1) * PAGE_SIZE), count_runs(reader, listing)
    aliases = defaultdict(list)
    for held in reader.aliases(listing.experiment, reader.last_entry_at(listing.as_of)):
        aliases[held["run"]].append(held["alias"])
    sorted_by = listing.sort and field_name(listing.sort.removeprefix("-"), option("sort"))
    notes = list(_order_notes(listing.sort or "", by_split, runs)) if sorted_by in METRICS else []
    if any(run["labels"] for run in runs):
        notes.append(
            "With several labels to a row, a macro average gives every label the same weight. "
            "Alerts and support are then sums over the labels, and prevalence is that of them all."
        )
    if any(tables.is_macro(run) and not run["labels"] for run in runs):
        notes.append(
            "A macro average gives every class the same weight. Beside one, alerts, support and "
            "prevalence are those of the rarest class."
        )
    # Only a run's entry says whether its weights come from a sample.
    weighted = runs_by_id(reader, [run["id"] for run in runs if run.get("weighted")])
    sampled = {run_id for run_id, record in weighted.items() if record.sample}
    return RunsPage(
        number=number,
        total=sum(by_split.values()),
        runs=runs,
        marks=[run_marks(run, aliases, sampled=run["id"] in sampled) for run in runs],
        columns=list_columns(runs, sorted_by, listing.experiment is None),
        sorted_by=sorted_by,
        hints=listing_hints(reader, listing, stored),
        notes=notes,
    )


def _order_notes(sort: str, by_split: dict[str, int], runs: Sequence[RunRow]) -> Iterator[str]:
    """Yield sentences on why a list that is sorted by a metric is not one ranking."""
    beta = named_beta(sort.removeprefix("-"))
    if beta and any(f"{run['beta']:g}" != f"{beta:g}" for run in runs):
        yield f"Runs whose β is not {beta:g} have no such score, and come after all others."
    if len(by_split) > 1:
        yield (
            "Each split is sorted by itself: test runs come first, and then validation runs, whose "
            "scores are optimistic."
        )
    if len(set(set_cells(runs))) > len({run["split"] for run in runs}):
        yield "These runs are on different sets, so their order is no ranking."
