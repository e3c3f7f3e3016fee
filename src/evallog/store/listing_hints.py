"""Finds the slips in a request for runs that are no errors, such as a param that no run has."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Select, select

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import listed, metric_name, quoted, suggestion
from evallog.store import where
from evallog.store.listing import Columns, Listing
from evallog.store.reader import Reader
from evallog.store.schema import plans, runs
from evallog.store.where_values import split_condition


def listing_hints(reader: Reader, listing: Listing, found: Columns) -> list[str]:
    """Return a sentence for each model, param, tag or F-score that was asked for and no run has.

    `found` is the start of the list. A name that its first run has needs no search of the log.
    """
    hints = [] if found["id"] else list(_unknown_model(reader, listing))
    typed = [listing.sort.removeprefix("-")] if listing.sort else []
    if not found["id"]:
        typed += [split_condition(condition).name for condition in values.several(listing.where)]
    for key in dict.fromkeys(typed):
        group, _, setting = where.field_name(key, option("where")).partition(".")
        if beta := where.named_beta(key):
            hints += _unknown_beta(reader, listing, beta)
        elif setting and not (found["id"] and setting in json.loads(found[group][0])):
            hints += _unknown_setting(reader, listing, group, setting)
    return hints


def _unknown_model(reader: Reader, listing: Listing) -> Iterator[str]:
    if listing.model is None:
        return
    known = _distinct(reader, listing, select(runs.c.model))
    if listing.model not in known:
        place = "the log" if listing.experiment is None else "this experiment"
        near = suggestion(listing.model, known)
        yield f"There is no model {quoted(listing.model)} in {place}.{near}"


def _unknown_setting(reader: Reader, listing: Listing, group: str, key: str) -> Iterator[str]:
    table = where.SETTINGS[group]
    query = select(table.c.key)
    if listing.experiment is not None:
        query = query.join(runs, runs.c.entry == table.c.entry)
    known = _distinct(reader, listing, query)
    if key not in known:
        others = f" The {group} are {listed(map(quoted, known))}." if known else ""
        noun = group.removesuffix("s")
        yield f"No run has the {noun} {quoted(key)}.{suggestion(key, known) or others}"


def _unknown_beta(reader: Reader, listing: Listing, beta: float) -> Iterator[str]:
    query = select(plans.c.beta).distinct().order_by(plans.c.beta)
    if listing.experiment is not None:
        query = query.where(plans.c.experiment == listing.experiment)
    known = [metric_name("fbeta", planned) for planned in reader.connection.scalars(query)]
    if known and (name := metric_name("fbeta", beta)) not in known:
        yield f"No run has an {name}: each has only the F-score of its plan, here {listed(known)}."


def _distinct(reader: Reader, listing: Listing, query: Select[Any]) -> list[str]:
    """Return the different texts that a query gives for the listed experiment, in order."""
    if listing.experiment is not None:
        query = query.where(runs.c.experiment == listing.experiment)
    return sorted(reader.connection.scalars(query.distinct()))
