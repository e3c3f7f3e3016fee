"""`history`."""

from collections.abc import Iterable
from typing import get_args

from evallog import values
from evallog.comparison.history import history as whole_history
from evallog.results.shapes import HistoryRow, Kind
from evallog.store.database import Database


def history(
    database: Database,
    experiment: str,
    model: str | None,
    since: values.Moment | None,
    kind: str | Iterable[str] | None,
) -> list[HistoryRow]:
    kinds = [values.choice(each, "--kind", get_args(Kind)) for each in values.several(kind)]
    start = values.optional(values.moment, since, "--since") or ""
    model = values.optional(values.name, model, "--model")
    with database.read() as reader:
        rows = whole_history(reader, values.experiment(experiment))
    return [
        row
        for row in rows
        if (not kinds or row["kind"] in kinds)
        and row["at"] >= start
        and model in (None, row["model"])
    ]
