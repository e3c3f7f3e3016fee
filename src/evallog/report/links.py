"""Turns plain text into HTML, with links on the runs and the findings that it mentions."""

import re
from collections.abc import Callable, Collection, Mapping

from markupsafe import Markup

from evallog.basics.wording import visible
from evallog.results.views.phrases import SHORT_ID

RunLink = Callable[[str], str]

# A command as messages quote it: whole, or only its name and flags, as in `errors --against`.
_COMMAND = r"`(?:evallog [^`\n]+|[a-z][a-z -]*)`"
_FLAG = r"(?<![^\s(])--[a-z]+(?:-[a-z]+){0,4}\b"
# A word that may be a run's id.
_WORD_IN_HEX = r"\b[0-9a-f]{8,}\b"


def finding_anchor(rule: str) -> str:
    """Return the id, within a page, of the card that holds an audit rule's findings."""
    return f"finding-{rule}"


def linker(
    run_link: RunLink | None, runs: Collection[str], sentences: Mapping[str, str]
) -> Callable[[str], Markup]:
    """Return a function that escapes text, and links the runs and the sentences in that text.

    A run may be named by its whole id or by the first eight digits. `sentences` gives an address
    for each sentence that is to be a link. Commands in backticks, and flags, are set as code.
    """
    known = {form: run for run in runs for form in (run[:SHORT_ID], run)} if run_link else {}
    patterns = [*map(re.escape, sentences), _COMMAND, _FLAG, _WORD_IN_HEX]
    notable = re.compile(f"({'|'.join(patterns)})")

    def marked_up(piece: str) -> str:
        if piece in sentences:
            return Markup('<a href="{}">{}</a>').format(sentences[piece], piece)
        if run_link and piece in known:
            return Markup('<a class="run" href="{}">{}</a>').format(run_link(known[piece]), piece)
        if piece.startswith("--"):
            return Markup('<code class="flag">{}</code>').format(piece)
        return Markup("<code>{}</code>").format(piece[1:-1]) if piece.startswith("`") else piece

    def link(text: str) -> Markup:
        pieces = notable.split(visible(text))
        pieces[1::2] = map(marked_up, pieces[1::2])
        return Markup().join(pieces)

    return link
