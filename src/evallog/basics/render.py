"""Writes blocks as Markdown or as HTML for a notebook, and rows as CSV.

Text that users wrote is escaped, so that no medium reads it as markup or as a formula.
"""

import csv
import html
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from evallog.basics.blocks import Block, Facts, Grid, Heading
from evallog.basics.values import Json, as_number, canonical
from evallog.basics.wording import visible

# The characters that Markdown reads as markup.
_MARKDOWN = re.compile(r"[\\`*|~$\[\]]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?!\d)|#$")
_NUMBERED_ITEM = re.compile(r"^(\d+)(?=[.)](?: |$))")
# The characters that a site such as GitHub would turn into a link, a mention or a tag.
_LIVE = re.compile(r"[&<>@]|:(?=//)|(?<=www)\.|#(?=\d)")
# No text colour is set, since a notebook's theme may be dark.
_TONES = {
    "strong": ";font-weight:bold",
    "quiet": ";opacity:0.7",
    "error": ";border-left:3px solid #d55e00;padding-left:0.6em",
    "warning": ";border-left:3px solid #e69f00;padding-left:0.6em",
    "info": ";border-left:3px solid #8a94a3;padding-left:0.6em",
}


def markdown_text(text: str) -> str:
    """Escape text so that Markdown shows it as it was typed, on one line."""
    # An interval such as [0.1, 0.2] is not a link, so it is left without backslashes.
    parts = re.split(r"(\[-?[\d.e+-]+, -?[\d.e+-]+\](?![(\[:]))", visible(text).strip())
    parts[::2] = [
        _LIVE.sub(lambda found: f"&#{ord(found[0])};", _MARKDOWN.sub(r"\\\g<0>", part))
        for part in parts[::2]
    ]
    return _NUMBERED_ITEM.sub(r"\1\\", "".join(parts)).replace("\n", "<br>")


def markdown(blocks: Iterable[Block]) -> str:
    """Write blocks as a Markdown document."""
    return "\n\n".join(map(_markdown_block, blocks)) + "\n"


def _markdown_block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {markdown_text(block.text)}"
    if isinstance(block, Facts):
        return "\n".join(
            f"- **{markdown_text(name)}:** {markdown_text(value)}" for name, value in block.pairs
        )
    if isinstance(block, Grid):
        rule = [":--" if column in block.words else "--:" for column in range(len(block.header))]
        header, *rows = (list(map(markdown_text, row)) for row in (block.header, *block.rows))
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    text = markdown_text(block.text)
    return f"**{text}**" if block.tone == "strong" else text


def notebook_html(blocks: Iterable[Block]) -> str:
    """Write blocks as HTML that suits both the light and the dark theme of a notebook."""
    # The classes keep a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html_block, blocks))}</div>'


def _element(tag: str, text: str, align: str = "left", style: str = "") -> str:
    escaped = html.escape(visible(text))
    return f'<{tag} style="text-align:{align};white-space:pre-wrap{style}">{escaped}</{tag}>'


def _rows(rows: Iterable[str]) -> str:
    return "".join(f"<tr>{row}</tr>" for row in rows)


def _html_block(block: Block) -> str:
    if isinstance(block, Heading):
        return _element("h4", block.text)
    if isinstance(block, Facts):
        pairs = (_element("th", name) + _element("td", value) for name, value in block.pairs)
        return f"<table><tbody>{_rows(pairs)}</tbody></table>"
    if isinstance(block, Grid):
        sides = [
            "left" if column in block.words else "right" for column in range(len(block.header))
        ]
        header, *rows = (
            "".join(_element(tag, *cell) for cell in zip(row, sides, strict=True))
            for tag, row in [("th", block.header), *(("td", row) for row in block.rows)]
        )
        return f"<table><thead>{_rows([header])}</thead><tbody>{_rows(rows)}</tbody></table>"
    return _element("p", block.text, style=_TONES.get(block.tone, ""))


def flattened(item: Mapping[str, Any]) -> Json:
    """Flatten a row that holds dicts into plain columns.

    Metrics and the four counts of a confusion matrix keep their own names. Other nested keys become
    dotted names, such as params.depth.
    """
    flat: Json = {}
    for key, value in item.items():
        # With many classes the confusion matrix is nested, and a class may be called tp.
        binary = isinstance(value, dict) and not isinstance(value.get("tp", {}), dict)
        if key == "metrics" or (key == "confusion" and binary):
            flat |= value
        elif key == "confusion":
            flat |= dict.fromkeys(("tp", "fp", "fn", "tn"))
        elif key == "interval":
            flat["low"], flat["high"] = value or (None, None)
        elif isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            flat[key] = value
    return flat


def csv_text(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> str:
    """Write rows as CSV, with the given columns or else with every column that occurs."""
    names = columns or list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    table = [names, *([row.get(name) for name in names] for row in rows)] if names else []
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in table)
    return text.getvalue()


def csv_cell(value: Any) -> Any:
    """Return a value for a CSV file, guarding text that a spreadsheet would run as a formula."""
    if isinstance(value, bool | list | dict):
        value = canonical(value)
    if not isinstance(value, str):
        return value
    text = visible(value)
    formula = text.lstrip().startswith(tuple("=+-@＝＋－＠")) and as_number(text) is None
    return f"'{text}" if formula else text
