"""The Flask application: its routes, the hosts that it answers to, and its error pages."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from ipaddress import ip_address
from socket import gethostname
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed
from werkzeug.routing import BaseConverter

from evallog.basics.messages import on_command_line
from evallog.basics.wording import json_text
from evallog.errors import DatabaseError, Error
from evallog.report import as_html
from evallog.store.database import Database, NoLogYet
from evallog.web import experiment, home, run, runs
from evallog.web.site import Site, status_code

LOCAL_NAMES = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": (
        f"{as_html.policy()}; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
_DATABASE_TITLES = {
    "database-older": "The log needs an upgrade",
    "database-newer": "evallog needs an upgrade",
}
_LOST_LOG = (
    "This log could be read earlier. If its file was overwritten, put it back or restore a backup; "
    "if its server is down, start it. Then try again. These pages need no restart."
)


class _AnyText(BaseConverter):
    """A route converter that accepts any text, since a name may hold slashes and line feeds."""

    regex, part_isolating = r"[\s\S]+", False


def create_app(database: Database, host: str = "127.0.0.1") -> Flask:
    app, site = Flask(__name__, static_folder=None), Site(database)
    # Flask logs under this name. It must not be evallog's own logger, which prints no tracebacks.
    app.name = "evallog-ui"
    app.url_map.merge_slashes = False
    app.url_map.converters["text"] = _AnyText
    routes: dict[str, Callable[..., Response]] = {
        "/": home.page,
        "/experiments/": experiment.page,
        "/experiments/<text:name>": experiment.page,
        "/runs": runs.page,
        "/runs/<text:reference>": run.page,
        "/diff": runs.ticked,
        "/diff/<a>/<b>": run.diff,
    }
    for rule, view in routes.items():
        app.add_url_rule(rule, rule, partial(view, site))
    app.add_url_rule("/static/<name>", "static", _static)
    app.before_request(partial(_admit, host))
    app.after_request(_with_headers)
    app.register_error_handler(Error, partial(_explain, site))
    app.register_error_handler(HTTPException, partial(_explain_http, site))
    return app


def is_wildcard(host: str) -> bool:
    """Return whether a host, such as 0.0.0.0, stands for every address of this machine."""
    return _is_address(host) and ip_address(host).is_unspecified


def _is_address(name: str) -> bool:
    try:
        return bool(ip_address(name))
    except ValueError:
        return False


def _names_this_server(header: str, host: str) -> bool:
    """Return whether a request's Host header names this server.

    Without this check, another site could point its own name at this machine and read the pages
    (DNS rebinding).
    """
    try:
        name = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    on_every_address = is_wildcard(host) and (_is_address(name) or name == gethostname().lower())
    return name in (*LOCAL_NAMES, host) or on_every_address


def _admit(host: str) -> Response | None:
    """Turn a request away if it names another host or could write, or else return None."""
    # Advice then names options as flags, like the command at the foot of each page. Only what a
    # form's fields hold is checked under `naming_fields`.
    on_command_line.set(True)
    if not _names_this_server(request.headers.get("Host", ""), host):
        # The answer is plain text, because a page would reveal where the log is.
        message = (
            "This server answers only to its own host names. Use the address that it printed.\n"
        )
        return Response(message, 400, mimetype="text/plain")
    if request.method not in ("GET", "HEAD"):
        raise MethodNotAllowed(["GET", "HEAD"], "These pages only read the log, so they take GET.")
    return None


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _asset(name: str) -> str:
    return (files("evallog.web") / "templates" / name).read_text("utf-8")


_STATIC: dict[str, Callable[[], str]] = {
    "style.css": lambda: as_html.style_sheet() + _asset("ui.css"),
    "ui.js": partial(_asset, "ui.js"),
    "plotly.js": as_html.plotly_script,
    "page.js": as_html.page_script,
}


@cache
def _file(name: str) -> tuple[bytes, str]:
    content = _STATIC[name]().encode()
    return content, hashlib.sha256(content).hexdigest()


def _static(name: str) -> Response:
    content, digest = _file(name) if name in _STATIC else abort(404)
    response = Response(content, mimetype="text/css" if name.endswith("css") else "text/javascript")
    response.set_etag(digest)
    response.make_conditional(request)
    return response


def _explain(site: Site, error: Error) -> Response:
    """Answer a request that failed with one of evallog's errors, as a page or as JSON."""
    status, message = status_code(error), error.message
    if isinstance(error, NoLogYet) and site.had_log:
        message = (
            f"The log at {site.database.location} is gone. Was it moved or deleted? Put it back "
            "and reload this page, or start evallog ui again with --db at its new place."
        )
    if request.args.get("format") == "json":
        answer = {"error": {"code": error.code, "message": message}}
        return Response(json_text(answer), status, mimetype="application/json")
    title = "Not found" if status == 404 else "That cannot be shown"
    if isinstance(error, NoLogYet) and not site.had_log and "format" not in request.args:
        return site.page("begin.html", "No log yet", message=message)
    next_step = ""
    if isinstance(error, DatabaseError):
        title = _DATABASE_TITLES.get(error.code, "The log cannot be read")
        if site.had_log and not isinstance(error, NoLogYet) and error.code not in _DATABASE_TITLES:
            next_step = _LOST_LOG
    return site.page("problem.html", title, status=status, message=message, next_step=next_step)


def _explain_http(site: Site, error: HTTPException) -> Response:
    """Answer a request that failed with an HTTP error, such as an unknown address, as a page."""
    messages = {
        404: "There is no page at this address.",
        500: "This is a fault in evallog. The terminal that runs the server has the details.",
    }
    status = error.code or 500
    message = messages.get(status, error.description)
    response = site.page(
        "problem.html", error.name.capitalize(), status=status, message=message, next_step=""
    )
    response.headers.update(error.get_headers())
    return response
