"""Turns what each label of a multi-label model is refused for into one refusal."""

from collections.abc import Callable, Collection

from evallog.basics.label_notes import said_once
from evallog.errors import Refused


def check_each_label(labels: Collection[str], check: Callable[[str], None]) -> None:
    """Run a check for each label, and raise one refusal that names the labels which fail it."""
    found: dict[str, Refused] = {}
    for label in labels:
        try:
            check(label)
        except Refused as refusal:
            found[label] = refusal
    if found:
        code = next(iter(found.values())).code
        messages = {label: own.message for label, own in found.items() if own.code == code}
        raise Refused(said_once(messages, len(labels)), code)
