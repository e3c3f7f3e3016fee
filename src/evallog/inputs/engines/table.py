"""Wraps a table that lives in Spark, DuckDB or a lazy Polars query, by way of Narwhals."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals as nw
import pyarrow as pa

from evallog.basics import limits, progress
from evallog.errors import Error, InputError
from evallog.inputs.table import PEEK, Place, Table, first_cells, header_names, nth_row

Frame = nw.LazyFrame[Any]


@contextmanager
def engine_errors(source: str) -> Iterator[None]:
    """Turn any exception of an engine into an `InputError` that names the table it failed on."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # Each engine has exceptions of its own.
        reason = str(error).strip().partition("\n")[0][:500]
        raise InputError(
            f"The engine failed on {source}. Check that the query runs by itself. The engine says: "
            f"{reason}"
        ) from error


def collect(frame: Frame) -> Any:
    """Run a query in its engine, and return the result as an Arrow table."""
    return frame.collect(backend="pyarrow").to_native()


def rows_of(frame: Frame) -> int:
    """Have the engine count the rows of a query, without fetching them."""
    return int(collect(frame.select(nw.len()))[0][0].as_py())


@dataclass(frozen=True, eq=False)
class EngineTable:
    """A user's table in an engine, whose rows have not been fetched.

    In `frame` the columns have the keys c0, c1, ..., so that no engine has to quote a user's
    column name. `names` holds the user's names in the same order.
    """

    source: str
    frame: Frame
    names: list[str]

    @classmethod
    def of(cls, given: Any, role: str) -> Self:
        """Wrap a Spark DataFrame, DuckDB relation or Polars LazyFrame, named by its role."""
        source = f"the {role} data"
        native = given.to_native() if isinstance(given, nw.LazyFrame) else given
        with engine_errors(source):
            if hasattr(type(native), "toDF"):
                # Spark reads a dot in a name as a field, even through Narwhals.
                names = native.columns
                frame = nw.from_native(native.toDF(*(f"c{at}" for at in range(len(names)))))
            else:
                frame = nw.from_native(native)
                names = frame.collect_schema().names()
                frame = frame.select(nw.nth(at).alias(f"c{at}") for at in range(len(names)))
        return cls(source, frame, header_names(names))

    def key(self, name: str) -> str:
        """Return the key, such as c3, that a user's column has inside the engine."""
        return f"c{self.names.index(name)}"

    def where(self, condition: nw.Expr, source: str) -> Self:
        """Return the table of the rows that meet a condition. Messages call it `source`."""
        return replace(self, source=source, frame=self.frame.filter(condition))

    def _columns(self, wanted: list[int], rows: int) -> list[Any]:
        """Fetch the wanted columns in one query, so that they agree on the order of the rows."""
        with engine_errors(self.source):
            return list(collect(self.frame.select(f"c{at}" for at in wanted).head(rows)).columns)

    def with_rows(self, splits: int) -> Table:
        """Return a table that fetches its rows, or raise an error if they are over the limit."""
        with engine_errors(self.source):
            limits.check_rows(rows_of(self.frame), self.source, splits)

        def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
            progress.report(f"Fetching {self.source}")
            return self._columns(wanted, splits * limits.ROWS + 1), nth_row

        def peek(wanted: list[int]) -> list[list[str]]:
            # A column that is not used may be of a type that cannot leave the engine.
            with suppress(InputError):
                return [first_cells(column) for column in self._columns(wanted, PEEK)]
            return [[] for _ in wanted]

        return Table(self.source, self.names, fetch, peek)

    def without_rows(self) -> Table:
        """Return a table with the same column names and types and one empty row.

        It lets evallog find the label, score and other columns without fetching any data.
        """

        def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
            kinds = [column.type for column in self._columns(wanted, 0)]
            # The parts of a Spark vector may not be empty.
            kinds = [pa.list_(pa.float64()) if pa.types.is_nested(k) else k for k in kinds]
            return [pa.chunked_array([pa.nulls(1, kind)]) for kind in kinds], nth_row

        return Table(self.source, self.names, fetch)
