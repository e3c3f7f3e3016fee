"""`history`."""

import re
from collections.abc import Iterable
from typing import NamedTuple, get_args

from evallog.basics import values
from evallog.comparison.history import history as whole_history
from evallog.entries.events import Promotion
from evallog.errors import InputError
from evallog.results.shapes import HistoryRow, Kind
from evallog.store.database import Database
from evallog.store.reader import Reader


class _Start(NamedTuple):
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
    kinds = [values.choice(each, "--kind", get_args(Kind)) for each in values.several(kind)]
    model = values.optional(values.name, model, "--model")
    with database.read() as reader:
        start = _Start() if since is None else _start(reader, since)
        name = values.optional(values.experiment, experiment) or start.experiment
        names = [name] if name else reader.experiments()
        rows = [row for each in names for row in whole_history(reader, each)]
    return [
        row
        for row in sorted(rows, key=lambda row: row["entry"])
        if (not kinds or row["kind"] in kinds)
        and row["at"] >= start.at
        and row["entry"] >= start.entry
        and model in (None, row["model"])
    ]


def _start(reader: Reader, since: values.Moment) -> _Start:
    """A moment, a run, or the promotion that gave an alias its holder."""
    try:
        return _Start(values.moment(since, "--since"))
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
    given = [each for each in reader.events(run.experiment, Promotion) if each.alias == alias]
    return _Start("", given[-1].entry, run.experiment)
