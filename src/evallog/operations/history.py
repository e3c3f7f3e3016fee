"""The `history` operation, which lists what happened in the log, oldest first."""

import re
from collections.abc import Iterable
from typing import NamedTuple, get_args

from evallog.basics import values
from evallog.basics.messages import option
from evallog.comparison.history import history as whole_history
from evallog.entries.events import Promotion
from evallog.errors import InputError
from evallog.results.shapes import HistoryRow, Kind
from evallog.store.database import Database
from evallog.store.reader import Reader


class _Start(NamedTuple):
    """The point from which `history` lists events: a time, or an entry of one experiment."""

    at: str = ""
    entry: int = 0
    experiment: str | None = None


def history(
    database: Database,
    experiment: str | None,
    model: str | None,
    since: values.Moment | None,
    kind: str | Iterable[str] | None,
) -> list[HistoryRow]:
    """Return the history of one experiment or of all, narrowed by model, start and kind."""
    kinds = [values.choice(word, option("kind"), get_args(Kind)) for word in values.several(kind)]
    model = values.optional(values.name, model, option("model"))
    with database.read() as reader:
        start = _Start() if since is None else _start(reader, since)
        chosen = values.optional(values.experiment, experiment) or start.experiment
        names = [chosen] if chosen else reader.experiments()
        rows = [row for name in names for row in whole_history(reader, name)]
    return [
        row
        for row in sorted(rows, key=lambda row: row["entry"])
        if (not kinds or row["kind"] in kinds)
        and row["at"] >= start.at
        and row["entry"] >= start.entry
        and model in (None, row["model"])
    ]


def _start(reader: Reader, since: values.Moment) -> _Start:
    """Return the point from which `history` lists events, given the user's `since` argument.

    The argument is a time, a run's id, or an alias, which means that alias's last promotion.
    """
    try:
        return _Start(values.moment(since, option("since")))
    except InputError as error:
        reference = str(since).strip()
        # Four digits are more likely a year than the start of an id.
        if not re.fullmatch(r"(?!\d{1,4}$)[0-9a-fA-F]+|.+@.+", reference, re.S):
            raise InputError(
                f"{error.message} It may also be a run, or EXPERIMENT@ALIAS."
            ) from None
    run = reader.find_run(reference)
    if "@" not in reference:
        return _Start("", run.submitted.entry if run.submitted else run.entry, run.experiment)
    alias = reference.rpartition("@")[2]
    promotions = reader.events(run.experiment, Promotion)
    entries = [promotion.entry for promotion in promotions if promotion.alias == alias]
    return _Start("", entries[-1], run.experiment)
