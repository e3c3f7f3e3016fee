"""Words and short phrases that several views, the report and the pages share."""

import json
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from evallog.basics.terms import stated_terms
from evallog.basics.values import Json, setting_text, several
from evallog.basics.wording import counted, exact, listed, quoted, visible
from evallog.results.shapes import Artifact, Clusters

ASSUMPTION = "This assumes that only the class ratio moves."
# A judgement: the first eight digits of a run's id tell it apart, and fit a narrow table.
SHORT_ID = 8
# A judgement of how many names a sentence can list before it says "and 5 more".
FEW_NAMES = 4
# Judgements: a start that two values share is cut once it is longer than about two lines, and
# half a line of it is kept to show where the difference lies.
_LONGEST_SHARED_START, _KEPT_BEFORE_DIFFERENCE = 200, 40
# Seventeen significant digits tell any two floats apart.
_ALL_DIGITS = 17


def day(timestamp: str) -> str:
    """Return the date of a stored timestamp, as in 2026-03-02."""
    return timestamp.partition("T")[0]


def minute(timestamp: str) -> str:
    """Return a stored timestamp to the minute and without its zone, as in 2026-03-02 09:30."""
    return timestamp[: len("2026-03-02T09:30")].replace("T", " ")


def when(timestamp: str) -> str:
    """Return a stored timestamp to the minute and with its zone, as in 2026-03-02 09:30 UTC."""
    return f"{minute(timestamp)} UTC"


def model_text(model: str, version: str | None) -> str:
    """Return a model's name, followed by its version if it has one."""
    return f"{model} {version}" if version else model


def group_name(value: str) -> str:
    """Return the name under which a group is shown: its value, or "(empty)" for empty cells."""
    return value or "(empty)"


def settings_text(settings: Json) -> str:
    """Format params or tags on one line, as in depth=6, rate=0.1."""
    return ", ".join(f"{key}={setting_text(value)}" for key, value in settings.items())


def terms_text(terms: Mapping[str, Any]) -> str:
    """Format the terms that a plan states on one line, as in beta 2, min_recall 0.7."""
    return ", ".join(f"{name} {setting_text(value)}" for name, value in stated_terms(terms).items())


def clusters_text(
    clusters: Clusters | None, rarest: str | None, columns: Json | None = None
) -> str:
    """Return a sentence on how many clusters hold the positives, or "" if there are no clusters.

    `rarest` is the class that stands for the positives among many, and `columns` are those that a
    run read, by role. The sentence begins with a space, so that it can be added to a paragraph.
    """
    if clusters is None:
        return ""
    cases = "The positives" if rarest is None else "That class's rows"
    text = f" {cases} come from {clusters['with_positives']:,} of {clusters['count']:,} clusters"
    if names := several((columns or {}).get("cluster")):
        text += f" (rows with the same {listed(map(quoted, names), FEW_NAMES)})"
    return f"{text}."


def positive_name(name: str | None) -> str:
    """Return the positive class in brackets after a space, or "" if it is only called 1."""
    return "" if name in (None, "1") else f" ({quoted(name)})"


def threshold_text(threshold: float | None, lower_is_positive: bool = False) -> str:
    """Format a threshold with all its digits, adding "or lower" if low scores raise the alerts.

    People copy a printed threshold into their service, and a rounded threshold could decide some
    rows differently from the run.
    """
    if threshold is None:
        return "none"
    return f"{exact(threshold)} or lower" if lower_is_positive else exact(threshold)


def artifact_text(artifact: Artifact) -> str:
    """Return the address of a model's file together with its SHA-256 digest."""
    return f"{artifact['uri']} (SHA-256 {artifact['sha256']})"


def looks_text(looks_by_person: Mapping[str, int]) -> str:
    """Say how many looks a test set has had and who took them, as in 3 looks (ann 2 and bo 1)."""
    total = counted(sum(looks_by_person.values()), "look")
    if not looks_by_person:
        return total
    if len(looks_by_person) == 1:
        return f"{total} ({listed(looks_by_person)})"
    people = (f"{name} {count}" for name, count in looks_by_person.items())
    return f"{total} ({listed(people, FEW_NAMES)})"


def distinct_numbers(
    first: float | None,
    second: float | None,
    formatted: Callable[[float | None], str],
    unit: str = "",
) -> tuple[str, str]:
    """Format two numbers as usual, but with more digits if they differ and would print alike.

    `unit` is "%" if `formatted` prints shares as percentages.
    """
    texts = formatted(first), formatted(second)
    if first is None or second is None or first == second or len(set(texts)) > 1:
        return texts
    scale = 100 if unit == "%" else 1
    whole_digits = len(str(int(abs(first * scale))))
    for digits in range(whole_digits + 3, _ALL_DIGITS):
        texts = f"{first * scale:,.{digits}g}{unit}", f"{second * scale:,.{digits}g}{unit}"
        if len(set(texts)) > 1:
            return texts
    return exact(first), exact(second)


def distinct_settings(first: Any, second: Any) -> tuple[str, str]:
    """Format two different values of a setting so that a reader can see how they differ.

    Values that would look alike, such as the number 1 and the text "1", or texts that differ only
    in their spaces, are written as JSON. A long start that both values share is cut.
    """
    before, after = ("none" if value is None else setting_text(value) for value in (first, second))
    if _appearance(before) == _appearance(after):
        before, after = (json.dumps(value, sort_keys=True) for value in (first, second))
    if _appearance(before) == _appearance(after):
        before, after = before.replace(" ", "␣"), after.replace(" ", "␣")
    differing = (at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b)
    shared = next(differing, min(len(before), len(after)))
    if shared > _LONGEST_SHARED_START:
        start = shared - _KEPT_BEFORE_DIFFERENCE
        return f"…{before[start:]}", f"…{after[start:]}"
    return before, after


def _appearance(text: str) -> str:
    """Reduce text to what a reader sees, ignoring spacing, invisible marks and composed forms."""
    letters = unicodedata.normalize("NFKC", visible(text))
    shown = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
    return " ".join(shown.split())
