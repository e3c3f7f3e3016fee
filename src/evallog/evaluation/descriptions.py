"""Checks what a user writes about an experiment for its model card, and finds the texts in force.

A description is no term of the plan. It moves no threshold and no ranking, so it may be written at
any time, and it makes no new version of the plan.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import quoted
from evallog.entries.events import Description
from evallog.errors import InputError

# The topics that a reviewer asks for, in the order in which a model card shows them.
USUAL_TOPICS = ("intended use", "population", "outcome", "limits")

Descriptions = Mapping[str, str] | Iterable[str] | str | None


class Topic(NamedTuple):
    """The text that now stands under one key, and the entry that wrote the text."""

    key: str
    text: str
    written: Description


def topic_of(key: str) -> str:
    """Return a key in the one spelling that intended-use, intended_use and Intended use share."""
    return re.sub(r"[\s_-]+", " ", key).strip().casefold()


def checked_descriptions(given: Descriptions) -> dict[str, str]:
    """Return the user's texts by key, whether they came as a dict or in the form KEY=TEXT."""
    what = option("describe")
    pairs = given.items() if isinstance(given, Mapping) else map(_split, values.several(given))
    texts: dict[str, tuple[str, str]] = {}
    for given_key, given_text in pairs:
        key = values.name(given_key, f"A key of {what}")
        text = values.text(given_text, f"The text for {quoted(key)} in {what}").strip()
        if texts.setdefault(topic_of(key), (key, text))[1] != text:
            raise InputError(f"{what} gives {quoted(key)} two different texts. Join them into one.")
    return dict(texts.values())


def _split(pair: str) -> tuple[str, str]:
    key, sign, text = values.text(pair, option("describe")).partition("=")
    if not sign:
        example = option("describe", "population=Adults in intensive care")
        raise InputError(f"{quoted(pair)} must have the form KEY=TEXT, as in {example}.")
    return key, text


def topics_in_force(entries: Iterable[Description]) -> dict[str, Topic]:
    """Return the latest text on each topic, the usual topics first. An empty text removes one."""
    latest = {
        topic_of(key): Topic(key, text, entry)
        for entry in entries
        for key, text in entry.texts.items()
    }
    order = dict.fromkeys([*USUAL_TOPICS, *latest])
    return {name: latest[name] for name in order if name in latest and latest[name].text}


def changed_texts(texts: Mapping[str, str], in_force: Mapping[str, Topic]) -> dict[str, str]:
    """Return those of the given texts that differ from what stands under their keys now."""
    standing = {name: topic.text for name, topic in in_force.items()}
    return {key: text for key, text in texts.items() if standing.get(topic_of(key), "") != text}
