"""The `list` and `sql` operations. pandas is slow to load, so only a DataFrame loads it."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from evallog.basics import values
from evallog.basics.messages import warn
from evallog.basics.terms import METRICS
from evallog.basics.values import Json
from evallog.entries.events import Refusal
from evallog.inputs.options import Names
from evallog.results.shapes import RunRow
from evallog.store.adhoc import run_query
from evallog.store.database import Database, NoLogYet
from evallog.store.listing import Columns, Listing, list_runs, run_row
from evallog.store.listing_hints import listing_hints
from evallog.store.where import FIELDS, column_list

if TYPE_CHECKING:
    import pandas as pd


def _list(database: Database, listing: Listing) -> Columns:
    """Return the runs that a listing asks for, column by column. A missing log has no runs."""
    try:
        with database.read() as reader:
            stored = list_runs(reader, listing := listing.checked())
            name = listing.experiment
            # An experiment whose every attempt was refused has no plan, and is no mistake.
            if not stored["id"] and name is not None and not reader.events(name, Refusal):
                reader.require_plans(name)
            for hint in listing_hints(reader, listing, stored):
                warn(hint)
            return stored
    except NoLogYet as missing:
        # This is no error, since a sweep's first writers may be making the log at this very moment.
        warn(missing.message)
        return {name: [] for name in (*FIELDS, "params", "tags")}


def run_rows(database: Database, listing: Listing) -> list[RunRow]:
    """Return the runs that a listing asks for, each as the dict that `list --json` prints."""
    stored = _list(database, listing)
    rows = zip(*stored.values(), strict=True)
    return [run_row(dict(zip(stored, row, strict=True))) for row in rows]


def runs_frame(database: Database, listing: Listing, columns: Names) -> "pd.DataFrame":
    """Return the listed runs as a DataFrame, with a column for each param and each tag."""
    import numpy as np
    import pandas as pd

    wanted, stored = column_list(columns), _list(database, listing)
    numeric = (*METRICS, "threshold", "rows", "support", "alerts", "tp", "fp", "fn", "tn")
    order = ["id", *(name for name in FIELDS if name not in ("id", "entry")), "entry"]
    table: Json = {n: np.array(stored[n], float) if n in numeric else stored[n] for n in order}
    table["seed"] = pd.array(table["seed"], "Int64")
    for group in ("params", "tags"):
        settings = json.loads(f"[{','.join(stored[group])}]")
        for key in sorted(set().union(*settings)):
            table[f"{group}.{key}"] = [of_run.get(key) for of_run in settings]
    return pd.DataFrame(table).reindex(columns=wanted) if wanted else pd.DataFrame(table)


def frame(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> "pd.DataFrame":
    """Return rows as a DataFrame that has the given columns even when there are no rows."""
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns))


def sql(database: Database, query: str) -> tuple[list[str], list[Json]]:
    """Run a user's read-only SQL query, and return its column names and its rows as JSON values."""
    with database.read() as reader:
        names, rows = run_query(reader, values.filled(query, "The query", 10**6))
    # Each row becomes a dict, so a repeated column name gets its position added.
    names = [n if n not in names[:at] else f"{n}_{at + 1}" for at, n in enumerate(names)]
    return names, [dict(zip(names, map(_json_cell, row), strict=True)) for row in rows]


def _json_cell(value: Any) -> Any:
    """Convert a value from the database to one that JSON can hold. NaN and infinity become None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int | dict):
        return value
    if isinstance(value, list):
        return list(map(_json_cell, value))
    if isinstance(value, bytes):
        return value.hex()
    if hasattr(value, "astimezone"):
        return values.timestamp(value)
    with suppress(TypeError, ValueError):
        return values.plain(values.defined(float(value)))
    return str(value)
