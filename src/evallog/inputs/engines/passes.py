"""Makes sure that every pass over a table in an engine sees the same rows.

A table past the row limit is queried many times. If its query samples rows or draws a random split,
each pass would see other rows, and the checks would not be about the rows that were measured.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import narwhals as nw

from evallog.basics import progress
from evallog.inputs.engines.table import EngineTable


def changes_between_passes(table: EngineTable, keys: Sequence[str]) -> bool:
    """Return whether two passes over a table give other values in the columns with these keys."""
    progress.report(f"Checking that {table.source} stays the same")
    return _checksum(table, keys) != _checksum(table, keys)


def _checksum(table: EngineTable, keys: Sequence[str]) -> list[Any]:
    """Return the number of rows and the sum of their hashes, which no order of rows changes."""
    # Narwhals has no hash function, so this speaks to each engine directly.
    native, engine = table.frame.select(*keys).to_native(), table.frame.implementation
    if engine.is_polars():
        polars = engine.to_native_namespace()
        hashes = (polars.struct(*keys).hash() % 2**32).sum()
        return list(native.select(polars.len(), hashes).collect().row(0))
    sums = "count(*)", f"sum(hash({', '.join(keys)}))"
    if engine.is_duckdb():
        return list(native.aggregate(", ".join(sums)).fetchall()[0])
    return list(native.selectExpr(*sums).first())


@contextmanager
def temporary_copy(table: EngineTable) -> Iterator[EngineTable]:
    """Give a block a snapshot of a query's rows, which the query engine holds until the
    block ends.
    """
    progress.report(f"Copying {table.source} inside the engine")
    native, engine = table.frame.to_native(), table.frame.implementation
    if engine.is_polars():
        yield replace(table, frame=nw.from_native(native.collect().lazy()))
    elif engine.is_duckdb():
        # A relation does not give away its connection, but runs SQL on it under a view's name.
        copy = f"evallog_{uuid.uuid4().hex}"
        view = f"{copy}_source"
        try:
            native.query(view, f"create temporary table {copy} as select * from {view}")
            yield replace(table, frame=nw.from_native(native.query(view, f"select * from {copy}")))
        finally:
            # After a failed query, the first error is the one to report.
            with suppress(Exception):
                native.query(view, f"drop table if exists {copy}")
                native.query(view, f"drop view {view}")
    else:
        yield replace(table, frame=nw.from_native(native.localCheckpoint()))
