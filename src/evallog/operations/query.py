"""`list` and `sql`. pandas loads only where a DataFrame is wanted."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from evallog.basics import values
from evallog.basics.messages import warn
from evallog.basics.values import Json
from evallog.basics.wording import quoted, suggestion
from evallog.entries.events import Refusal
from evallog.entries.terms import METRICS
from evallog.inputs.options import Names
from evallog.results.shapes import RunRow
from evallog.store.adhoc import run_query
from evallog.store.database import Database, NoLogYet
from evallog.store.listing import Columns, Listing, list_runs, run_row
from evallog.store.reader import Reader
from evallog.store.where import FIELDS, column_list

if TYPE_CHECKING:
    import pandas as pd


def _list(database: Database, listing: Listing) -> Columns:
    try:
        with database.read() as reader:
            stored = list_runs(reader, listing := listing.checked())
            if not stored["id"] and listing.experiment is not None:
                _explain_emptiness(reader, listing.experiment, listing.model)
            return stored
    except NoLogYet as missing:
        # A sweep's first writers may be making it at this very moment.
        warn(missing.message)
        return {name: [] for name in (*FIELDS, "params", "tags")}


def _explain_emptiness(reader: Reader, experiment: str, model: str | None) -> None:
    """A mistyped experiment is an error, and a mistyped model gets a suggestion."""
    if not reader.plans(experiment) and reader.events(experiment, Refusal):
        return
    reader.require_plans(experiment)
    if model is not None and model not in (known := reader.models(experiment)):
        warn(f"There is no model {quoted(model)}.{suggestion(model, known)}")


def run_rows(database: Database, listing: Listing) -> list[RunRow]:
    stored = _list(database, listing)
    rows = zip(*stored.values(), strict=True)
    return [run_row(dict(zip(stored, row, strict=True))) for row in rows]


def runs_frame(database: Database, listing: Listing, columns: Names) -> "pd.DataFrame":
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
            table[f"{group}.{key}"] = [each.get(key) for each in settings]
    return pd.DataFrame(table).reindex(columns=wanted) if wanted else pd.DataFrame(table)


def frame(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns))


def sql(database: Database, query: str) -> tuple[list[str], list[Json]]:
    with database.read() as reader:
        names, rows = run_query(reader, values.filled(query, "The query", 10**6))
    names = [n if n not in names[:at] else f"{n}_{at + 1}" for at, n in enumerate(names)]
    return names, [dict(zip(names, map(_json_cell, row), strict=True)) for row in rows]


def _json_cell(value: Any) -> Any:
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
