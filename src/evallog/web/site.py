"""What all pages share: the log, the caches, the page frame, and the downloads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from flask import Response, request
from markupsafe import Markup

from evallog.audit.rules import RULES, rule_sentence
from evallog.basics import values
from evallog.basics.render import csv_text
from evallog.basics.wording import counted, json_text
from evallog.entries.codec import Entry
from evallog.errors import DatabaseError, Error
from evallog.report.links import finding_anchor, linker
from evallog.report.sections.verdict import set_name
from evallog.report.templating import Templates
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
        # The last entry when the log was first read. A log that lacks it is another log.
        self._first_head: Entry | None = None
        with suppress(Error), self.read():
            pass

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self.database.read() as reader:
            self.had_log = True
            self._first_head = self._first_head or reader.head()
            yield reader

    def _was_replaced(self) -> bool:
        """Return whether another log, or a backup, has taken the place of the one first read."""
        with suppress(Error), self.read() as reader:
            if first := self._first_head:
                now = reader.entry(first.number)
                return now is None or now.digest != first.digest
        return False

    def command(self, name: str, *arguments: str, **options: Any) -> str:
        # Stars in place of the password would be sent as one. Without them, the user's own is used.
        location = self.database.location
        db = str(location) if location.sqlite else str(location).replace(":***@", "@", 1)
        return addresses.command(name, arguments, options | {"db": db})

    def answer(self, command: str, address: str, remark: str = "") -> Answer:
        start = f"{address}{'&' if '?' in address else '?'}format="
        return Answer(command, f"{start}csv&bom=true", f"{start}json", remark)

    def page(
        self,
        template: str,
        title: str,
        answer: Answer | None = None,
        status: int = 200,
        **shown: Any,
    ) -> Response:
        # A log that has just failed to answer is not asked again.
        replaced = status != 503 and self._was_replaced()
        frame = {"title": title, "answer": answer, "at": request.path, "replaced": replaced}
        text = markup(template, site=self, status=status, **frame, **shown)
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
        # Excel takes a file for UTF-8 only if it has a byte order mark, which trips some scripts.
        text, marked = csv_text(table(), columns), values.boolean(addresses.one("bom"), "bom")
        encoding = "utf-8-sig" if marked and not text.isascii() else "utf-8"
        response = Response(text.encode(encoding), mimetype="text/csv")
    response.headers["Content-Disposition"] = f"attachment; filename={name}.{form}"
    return response


def download_result(name: str, result: Result) -> Response:
    return download(name, result.to_dict, result.table)


def markup(template: str, **shown: Any) -> Markup:
    return _TEMPLATES.render(
        template,
        address=addresses.address,
        experiment_address=addresses.experiment_address,
        run_address=addresses.run_address,
        **shown,
    )


def _as_typed(value: str | None) -> Markup:
    """Escape a value for a form's field, so that the browser sends back exactly the same text."""
    return Markup.escape(value or "").replace("\r", Markup("&#13;"))


def _linked_for(text: str, row: StatusRow) -> Markup:
    """Write a sentence of `status` as HTML, with links to its findings and its runs."""
    report = addresses.experiment_address(row["experiment"])
    findings = {
        rule_sentence(rule): f"{report}#{finding_anchor(rule)}" for rule in RULES if rule in text
    }
    runs = [*filter(None, [row["champion"]]), *row["awaiting_approval"]]
    return linker(addresses.run_address, runs, findings)(text)


_TEMPLATES = Templates(
    "evallog.web",
    {
        "as_typed": _as_typed,
        "counted": counted,
        "linked": linker(None, (), {}),
        "linked_for": _linked_for,
        "set_name": set_name,
    },
)
