"""Joins users' own words, which may lack a full stop, to the sentences that follow them."""

import re
from collections.abc import Iterable

# The marks that end a sentence, with their full-width forms, and any closing quote or bracket.
_SENTENCE_END = re.compile("[.!?…\u3002\uff01\uff1f][\"')\u2019\u201d]*$")


def paragraph(sentences: Iterable[str]) -> str:
    """Join sentences with spaces, and with a full stop after any but the last that lacks one."""
    text = ""
    for sentence in filter(None, map(str.strip, sentences)):
        if text:
            text += " " if _SENTENCE_END.search(text) else ". "
        text += sentence
    return text
