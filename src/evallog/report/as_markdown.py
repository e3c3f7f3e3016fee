"""Writes a report as Markdown. Charts are left out, since each has its numbers in a table too."""

import re
from collections.abc import Iterable, Iterator

from evallog.basics.blocks import Block, Facts, Grid, Heading, Text
from evallog.basics.render import markdown, markdown_text
from evallog.basics.wording import visible
from evallog.report import parts
from evallog.report.parts import HistoryList, Matrices, Page, Part, Tiles


def page_markdown(page: Page) -> str:
    pieces = [f"# {markdown_text(page.experiment)}\n", markdown([Text(page.headline, "strong")])]
    pieces += _pieces(page.summary)
    for section in page.sections:
        pieces += [markdown([Heading(section.title)]), *_pieces(section.parts)]
    return "\n".join(pieces)


def _pieces(content: Iterable[Part]) -> Iterator[str]:
    for part in content:
        match part:
            case parts.Figure():
                pass
            case Heading(text):
                yield f"### {markdown_text(text)}\n"
            case parts.Quote(text, source):
                yield f"> {markdown_text(text)}\n\n{markdown_text(source)}\n"
            case parts.Code(text):
                fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
                yield f"{fence}\n{visible(text)}\n{fence}\n"
            case parts.FindingCard(severity, rule, how_many, details, advice, title):
                items = "".join(f"- {markdown_text(detail)}\n" for detail in details)
                heading = f"**{severity}: {rule}** ({how_many}). {title}."
                yield f"{heading} {markdown_text(advice)}\n\n{items}"
            case parts.Details(title, blocks):
                yield markdown([Text(title, "strong"), *blocks])
            case Tiles() | Matrices() | HistoryList():
                yield markdown(_tabled(part))
            case Text() | Facts() | Grid():
                yield markdown([part])


def _tabled(part: Tiles | Matrices | HistoryList) -> Iterator[Block]:
    """Yield tiles, confusion matrices or a timeline as plain tables."""
    if isinstance(part, Tiles):
        yield Text(part.title)
        names, *rows = zip(*part.tiles, strict=True)
        yield Grid(names, rows, range(len(names)))
    elif isinstance(part, HistoryList):
        yield Grid(["when", "who", "kind", "what"], part.events, range(4))
    else:
        for matrix in part.matrices:
            yield Text(f"{matrix.title}: {matrix.remark}", "strong")
            counts = [
                [row.name, *(count for count, _ in row.cells), row.recall] for row in matrix.rows
            ]
            yield Grid(["actual \\ predicted", *matrix.columns, "recall"], counts)
        yield Text(part.caption)
