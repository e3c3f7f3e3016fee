"""Gives single labels of a multi-label plan their own terms and reason (`plan --for-label`)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evallog.basics.label_notes import labels_text
from evallog.basics.messages import Placeholder, option
from evallog.basics.terms import LABEL_TERMS, Terms
from evallog.basics.values import plain
from evallog.basics.wording import listed
from evallog.errors import InputError


def check_label_terms(names: Iterable[str]) -> None:
    """Raise an error if one of the named terms can only be set for the whole plan."""
    for name in names:
        if name not in LABEL_TERMS:
            raise InputError(
                f"{option(name)} holds for every label, so give it without {option('for_label')}. "
                f"A label can have its own {listed(map(option, ('rationale', *LABEL_TERMS)))}."
            )


def with_label_terms(terms: Terms, labels: Iterable[str], stated: Mapping[str, Any]) -> Terms:
    """Return a plan's terms with some labels' own terms set, or removed where they are None."""
    if not terms.multi_label:
        raise needs_multi_label_plan()
    for_label = dict(terms.for_label or {})
    for label in labels:
        own = for_label.get(label, {}) | dict(stated)
        for_label[label] = {name: value for name, value in own.items() if value is not None}
    return replace(terms, for_label={label: own for label, own in for_label.items() if own} or None)


def inherited_floor_notes(
    terms: Terms, labels: Sequence[str], stated: Mapping[str, Any]
) -> Iterator[str]:
    """Yield a note on each of the plan's floors that was unset for some labels, but still holds."""
    for name, bound in terms.floors.items():
        if name not in stated or stated[name] is not None:
            continue
        way_on = f"For no such floor, give {option(name, 0)}"
        if name == "max_alerts_per_day":
            way_on = f"For another limit, give {option(name, Placeholder('N'))}"
        yield (
            f"The plan's {name} of {plain(bound)} still holds for {labels_text(labels)}, because "
            f"{option('unset')} only takes back a label's own terms. {way_on} in place of "
            f"{option('unset')}."
        )


def needs_multi_label_plan() -> InputError:
    """Return the error for a label's own terms in an experiment with no multi-label plan."""
    return InputError(
        f"{option('for_label')} changes a multi-label plan, and this experiment has none. First "
        f"write the terms of all labels, with {option('multi_label', True)} and without "
        f"{option('for_label')}."
    )
