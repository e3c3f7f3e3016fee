"""Writes a report as HTML: as one self-contained file, or as pieces for a server's own page.

A server reads a page with `build_page(ReportData(experiment, selection))`, and then needs:

- `body_html(page, run_link, controls)`: the header, the contents and the sections, to stand in a
  `<div class="sheet">`. `controls` is the server's own markup, put beneath the experiment's name.
- `parts_html(parts, run_link, runs)`: any parts in the same look, the terminal's blocks among
  them, so `parts_html(present.blocks(run))` shows a run.
- `style_sheet()`, `plotly_script()` and `page_script()`, to serve as files. The scripts go at the
  end of the body in that order, and only a page with charts needs them.
- `policy()`: the content security policy under which all this works, from the server's own files.

The markup has no script that runs, no style element and no style attribute: each chart's data is
in a JSON script element. Colours are variables on `:root`, for a light and a dark scheme:
`--paper`, `--ink`, `--quiet`, `--rule`, `--wash`, `--accent`, `--error` and `--warning`.

`run_link` gives the address of a run from its id. Wherever text holds the id of one of `runs` (for
a page, the experiment's), whole or as its first eight digits, that id becomes a link.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Collection, Iterable
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from evallog.audit.rules import rule_sentence
from evallog.report.drawing import clipped
from evallog.report.links import RunLink, linker
from evallog.report.parts import SEE_FINDINGS, FindingCard, Page, Part
from evallog.report.templating import Templates


def page_html(page: Page) -> str:
    """Write a report as one HTML file that holds its own style, data and scripts."""
    scripts = [plotly_script(), page_script()]
    # A file that is opened from a disk has no origin, so its scripts are known by their digests.
    file_policy = policy(scripts=" ".join(map(_digest, scripts)), styles=_digest(style_sheet()))
    return _render(
        "page.html",
        page=page,
        body=body_html(page),
        style=style_sheet(),
        scripts=scripts,
        policy=file_policy,
    )


def body_html(
    page: Page, run_link: RunLink | None = None, controls: Markup | None = None
) -> Markup:
    """Write the header, contents and sections of a report as HTML, for a server's own page."""
    link = _linker(
        run_link, page.runs, (part for section in page.sections for part in section.parts)
    )
    return _render("body.html", page=page, controls=controls, link=link)


def parts_html(
    parts: Iterable[Part], run_link: RunLink | None = None, runs: Collection[str] = ()
) -> Markup:
    """Write any parts or blocks as HTML in the report's look, linking the ids of `runs`."""
    parts = list(parts)
    return _render("blocks.html", parts=parts, link=_linker(run_link, runs, parts))


def style_sheet() -> str:
    return _asset("colours.css") + _asset("page.css")


def page_script() -> str:
    return _asset("page.js")


@cache
def plotly_script() -> str:
    """Return Plotly's JavaScript, prepared to run under the page's content security policy."""
    from plotly.offline import get_plotlyjs

    script = str(get_plotlyjs())
    # Plotly adds style sheets for maps, which the policy forbids. It skips each sheet whose id is
    # already in the page, so empty elements take those ids first.
    placeholders = "".join(
        f'document.head.appendChild(document.createElement("meta")).id = "{style_id}";\n'
        for style_id in re.findall(r'getElementById\("([0-9a-f]{64})"\)', script)
    )
    return placeholders + script


def policy(scripts: str = "'self'", styles: str = "'self'") -> str:
    """Return a content security policy that allows only the given scripts and styles.

    Under this policy, a browser fetches nothing from other sites.
    """
    # Plotly adds an empty style element, and fills it rule by rule.
    return (
        f"default-src 'none'; script-src {scripts}; style-src {styles} {_digest('')}; "
        "img-src data: blob:"
    )


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _asset(name: str) -> str:
    return (files("evallog.report") / "templates" / name).read_text(encoding="utf-8")


def _linker(
    run_link: RunLink | None, runs: Collection[str], parts: Iterable[Part]
) -> Callable[[str], Markup]:
    """Return the function that links runs, and each mention of a finding that has a card."""
    cards = [part for part in parts if isinstance(part, FindingCard) and part.anchor]
    sentences = {rule_sentence(card.rule): f"#{card.anchor}" for card in cards}
    return linker(run_link, runs, sentences | {SEE_FINDINGS: "#findings"})


def _render(template: str, **values: Any) -> Markup:
    return _templates().render(template, **values)


@cache
def _templates() -> Templates:
    filters: dict[str, Callable[..., Any]] = {
        "kind": lambda part: type(part).__name__,
        "clipped": clipped,
        "linked": _linked,
    }
    return Templates("evallog.report", filters)


@pass_context
def _linked(context: Context, text: str) -> Any:
    return context["link"](text)
