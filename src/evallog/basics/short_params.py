"""Shortens the names and values of params for a label, in such a way that they still differ."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

# Judgements: a value of a few words is read whole, and a longer value is cut to about two words.
_LONGEST_VALUE, _EXCERPT = 26, 20
# scikit-learn joins the name of a pipeline's step to the name of its param with this.
_STEP_SEPARATOR = "__"
CUT = "…"
# The param that lists a pipeline's steps, each as its name and its class. A label shows the classes
# alone, joined by this sign.
STEPS, STEP_JOIN = "steps", "+"


def key_spellings(key: str) -> list[str]:
    """Return a param's name with ever more of its pipeline prefixes: C, svc__C, clf__svc__C."""
    parts = key.split(_STEP_SEPARATOR)
    endings = (_STEP_SEPARATOR.join(parts[start:]) for start in reversed(range(len(parts))))
    return [ending for ending in endings if ending] or [key]


def initials(key: str) -> str:
    """Return the initials of a name of several words, so that learning_rate becomes lr."""
    words = [word for word in key.split("_") if word]
    return "".join(word[0] for word in words) if len(words) > 1 else key


def short_keys(keys: Collection[str]) -> dict[str, str]:
    """Return each param's name with only those pipeline prefixes that tell it from the others."""
    uses = Counter(spelling for key in keys for spelling in key_spellings(key))
    return {
        key: next((spelling for spelling in key_spellings(key) if uses[spelling] == 1), key)
        for key in keys
    }


def step_classes(params: Mapping[str, Any]) -> list[str]:
    """Return the class of each step of a pipeline, or nothing if the params list no steps."""
    steps = params.get(STEPS)
    if not isinstance(steps, list):
        return []
    if not all(
        isinstance(step, list) and len(step) == 2 and type(step[1]) is str for step in steps
    ):
        return []
    return [name.removesuffix("Classifier") or name for _, name in steps]


def short_steps(pipelines: Sequence[list[str]]) -> list[str]:
    """Return each pipeline's classes as one word, without early steps that most of them have."""
    uses = Counter(name for classes in pipelines for name in set(classes))
    for usual_above in (len(pipelines) / 2, len(pipelines) - 1, len(pipelines)):
        words = [
            STEP_JOIN.join([*(name for name in own[:-1] if uses[name] <= usual_above), *own[-1:]])
            for own in pipelines
        ]
        if len(set(words)) == len(set(map(tuple, pipelines))):
            break
    return words


def one_line(text: str) -> str:
    """Return text with each run of spaces and line breaks as one space."""
    return " ".join(text.split())


def short_values(texts: Iterable[str]) -> dict[str, str]:
    """Return a short form on one line for each value of one param."""
    whole = {text: text for text in texts}
    return whole | shortened_values(whole)


def shortened_values(texts: Iterable[str]) -> dict[str, str]:
    """Return a short form for those values of one param that are long or have several lines.

    A long value, such as a prompt, is shown from the word at which it parts from the values that
    are most like it.
    """
    lines = {
        text: one_line(text) if "\n" in text else text
        for text in texts
        if "\n" in text or len(text) > _LONGEST_VALUE
    }
    excerpts = _excerpts({line for line in lines.values() if len(line) > _LONGEST_VALUE})
    return {text: excerpts.get(line, line) for text, line in lines.items()}


def _excerpts(texts: Collection[str]) -> dict[str, str]:
    """Return an excerpt of each text, moving on to a later place while some excerpts are equal."""
    excerpts: dict[str, str] = {}
    groups = [list(texts)] if texts else []
    while groups:
        group = groups.pop()
        start = _start_of_difference(group)
        alike = defaultdict(list)
        for text in group:
            alike[text[start : start + _EXCERPT]].append(text)
            before, after = CUT if start else "", CUT if len(text) > start + _EXCERPT else ""
            excerpts[text] = f"{before}{text[start : start + _EXCERPT].strip()}{after}"
        groups += [twins for twins in alike.values() if len(twins) > 1]
    return excerpts


def _start_of_difference(texts: list[str]) -> int:
    """Return where the word begins in which some texts first differ, or 0 for a single text."""
    # Whatever the first and the last text in sorted order begin with, all the others do too.
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(min(texts), max(texts), strict=False))
    shared = "".join(character for character, _ in pairs)
    if len(texts) == 1 or len(shared) < _EXCERPT // 2:
        return 0
    # The excerpt must reach past the difference, also in text without spaces. Where one text is
    # only the start of the others, it keeps its last word.
    earliest = len(shared) - _EXCERPT // 2
    return max(shared.rstrip().rfind(" ", earliest) + 1, earliest)
