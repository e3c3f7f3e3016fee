"""What all pages share: the log, the caches, the page frame, and the downloads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from flask import Response, request
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evallog.basics import values
from evallog.basics.render import csv_text
from evallog.basics.wording import counted, json_text, visible
from evallog.errors import DatabaseError, Error
from evallog.results import Result
from evallog.results.shapes import StatusRow
from evallog.store.database import Database
from evallog.store.reader import Reader
from evallog.web import addresses
from evallog.web.cache import Cache

# A judgement: the report of a large sweep is some hundred kilobytes, so this many fit easily.
_MOST_REPORTS = 64


class Answer(NamedTuple):
    """The other ways to get what a page shows: a command, and addresses for CSV and JSON."""

    command: str
    csv: str
    json: str
    remark: str


class ReportView(NamedTuple):
    """An experiment's report as finished HTML, which is cached between requests."""

    body: Markup
    ranked: bool
    has_charts: bool
    # The set to name to `compare`, if it would otherwise rank on another set than the page does.
    set_for_command: str | None


class Site:
    """One running server's log and caches, and the helpers that its pages are built with."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.rows: Cache[StatusRow] = Cache()
        self.reports: Cache[ReportView] = Cache(_MOST_REPORTS)
        # Whether the log was ever there. This tells a lost log from one that is yet to be made.
        self.had_log = False
        with suppress(Error), self.read():
            pass

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self.database.read() as reader:
            self.had_log = True
            yield reader

    def command(self, name: str, *arguments: str, **options: Any) -> str:
        return addresses.command(name, arguments, options | {"db": str(self.database.location)})

    def answer(self, command: str, address: str, remark: str = "") -> Answer:
        start = f"{address}{'&' if '?' in address else '?'}format="
        return Answer(command, f"{start}csv", f"{start}json", remark)

    def page(
        self,
        template: str,
        title: str,
        answer: Answer | None = None,
        status: int = 200,
        **shown: Any,
    ) -> Response:
        text = markup(template, site=self, title=title, answer=answer, at=request.path, **shown)
        return Response(text, status)


def status_code(error: Error) -> int:
    if isinstance(error, DatabaseError):
        return 503
    return 404 if error.code == "not-found" else 400


def wanted_format() -> str | None:
    """Return the download format that the request asks for, or None if it asks for the page."""
    return values.optional(values.choice, addresses.one("format"), "The format", ("csv", "json"))


def download(
    name: str,
    data: Callable[[], Any],
    table: Callable[[], Sequence[Mapping[str, Any]]],
    columns: Sequence[str] = (),
) -> Response:
    """Answer with a file that holds what the matching command prints with --json or --csv."""
    form = wanted_format()
    if form == "json":
        response = Response(json_text(data()), mimetype="application/json")
    else:
        response = Response(csv_text(table(), columns), mimetype="text/csv")
    response.headers["Content-Disposition"] = f"attachment; filename={name}.{form}"
    return response


def download_result(name: str, result: Result) -> Response:
    return download(name, result.to_dict, result.table)


def markup(template: str, **shown: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(shown))


def _without_control_codes(value: Any) -> Any:
    return value if isinstance(value, Markup) else visible(str(value))


def _as_typed(value: str | None) -> Markup:
    """Escape a value for a form's field, so that the browser sends back exactly the same text."""
    return Markup.escape(value or "").replace("\r", Markup("&#13;"))


_TEMPLATES = Environment(
    loader=PackageLoader("evallog.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_without_control_codes,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {"as_typed": _as_typed, "counted": counted}
_TEMPLATES.globals |= {
    "address": addresses.address,
    "experiment_address": addresses.experiment_address,
    "run_address": addresses.run_address,
}
