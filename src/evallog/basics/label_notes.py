"""Words what is said of the labels of a multi-label run, once for all labels that share it."""

import re
from collections.abc import Iterable, Mapping, Sequence

from evallog.basics.wording import listed, quoted

# A judgement: a sentence that names more labels is no longer read.
_LABELS_NAMED = 5
_FIGURE = re.compile(r"-?\d[\d,.]*(?:e-?\d+)?")


def labels_text(labels: Sequence[str]) -> str:
    """Name some labels in a phrase, such as "label 'spam'" or "2 labels ('spam' and 'scam')"."""
    names = listed(map(quoted, labels), _LABELS_NAMED)
    return f"label {names}" if len(labels) == 1 else f"{len(labels):,} labels ({names})"


def term_and_label(name: str) -> tuple[str, str | None]:
    """Split a name such as "min_recall of spam" into the term and the label, if it has one."""
    term, _, label = name.partition(" of ")
    return term, label or None


def said_once(texts: Mapping[str, str], label_count: int) -> str:
    """Return one text for several labels' texts on the same matter, of which the first is shown.

    A text that is the same for each of the run's `label_count` labels names none of them.
    """
    (first, text), *_ = texts.items()
    if len(set(texts.values())) > 1:
        return f"For {labels_text(list(texts))}, such as {quoted(first)}: {text}"
    return text if len(texts) == label_count else f"For {labels_text(list(texts))}: {text}"


def merged_notes(notes: Mapping[str, Iterable[str]]) -> list[str]:
    """Return every label's notes, with those that differ only in their figures said once."""
    alike: dict[str, dict[str, str]] = {}
    for label, own in notes.items():
        for note in own:
            alike.setdefault(_FIGURE.sub("", note), {}).setdefault(label, note)
    return [said_once(texts, len(notes)) for texts in alike.values()]
