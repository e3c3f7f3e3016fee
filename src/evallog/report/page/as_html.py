"""A page as one HTML file, with its style and Plotly inside it."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from evallog.report.page.drawing import clipped
from evallog.report.page.parts import Page
from evallog.wording import visible


def page_html(page: Page) -> str:
    templates = Environment(
        loader=PackageLoader("evallog.report.page"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_without_control_codes,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"kind": lambda part: type(part).__name__, "clipped": clipped}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    scripts = [get_plotlyjs(), _asset("page.js")]
    return templates.get_template("page.html").render(
        page=page, style=_asset("page.css"), scripts=scripts, policy=_policy(scripts)
    )


def _asset(name: str) -> str:
    return (files("evallog.report.page") / "templates" / name).read_text(encoding="utf-8")


def _without_control_codes(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _policy(scripts: list[str]) -> str:
    """The browser itself then runs no other script, and fetches nothing."""
    digests = (base64.b64encode(hashlib.sha256(each.encode()).digest()) for each in scripts)
    allowed = " ".join(f"'sha256-{each.decode()}'" for each in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:"
    )
