"""Has an engine count the rows that are alike once their scores are rounded.

This is how a table past the row limit is measured: only the counts are fetched.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import pyarrow as pa

from evallog.basics import limits, progress, values
from evallog.basics.numerals import as_number
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import to_arrow
from evallog.datasets.predictions import Categories, Floats
from evallog.errors import InputError
from evallog.inputs.columns import cells
from evallog.inputs.columns.roles import Columns
from evallog.inputs.engines.grid import Rounded, as_floats, count_by_step, round_scores
from evallog.inputs.engines.id_spelling import IdColumn
from evallog.inputs.engines.table import EngineTable, Frame, collect, rows_of
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column, plain

# How many lines of counts to aim for in a split, and the fewest and most steps of the score. These
# are judgements, and benchmarks/engines.py measures what the rounding then costs in accuracy.
LINES, FEWEST_STEPS, MOST_STEPS = 1_000_000, 2_000, 200_000
# The roles in which every row needs a value.
_REQUIRED = ("label", "prediction", "score", "weight", "count", "cluster", "fold")


@dataclass(frozen=True, eq=False)
class EngineSplit:
    """One split's table in an engine, with the role of each of its columns."""

    table: EngineTable
    # These have the columns' names and types, but no rows.
    columns: Columns
    options: FileOptions

    def col(self, column: Column) -> nw.Expr:
        """Return the query expression that reads a user's column inside Spark, DuckDB or Polars."""
        return nw.col(self.table.key(column.name))

    @property
    def label(self) -> Column:
        """Return the column of true classes."""
        return self.columns.by_role["label", None]

    @property
    def score(self) -> Column | None:
        """Return the column of scores, which may be a column of fractions called `prediction`."""
        prediction = self.columns.one("prediction")
        kind = prediction.data.type if prediction else pa.null()
        fractional = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        return self.columns.one("score") or (prediction if fractional else None)

    @property
    def unrounded(self) -> dict[str, str]:
        """Return the key and name of each column that the engine groups by without rounding, as a
        label.
        """
        columns = self.columns.without("id", "count").by_role.values()
        return {self.table.key(c.name): c.name for c in columns if c is not self.score}

    @property
    def rows_in_line(self) -> nw.Expr:
        """Return the expression for how many rows each line of the table stands for."""
        count = self.columns.one("count")
        return self.col(count).cast(nw.Float64) if count else nw.lit(1.0, nw.Float64)

    @cached_property
    def ids(self) -> list[IdColumn]:
        """Return a split's id columns, after scanning each once for empty ids and unusual
        spellings.
        """
        names = [column.name for column in self.columns.all("id").values()]
        return [IdColumn.of(self.table.frame, self.table.key(name)) for name in names]

    @property
    def drops_empty_ids(self) -> bool:
        """Return whether rows with an empty id are dropped, which needs the user to have named the
        id column.
        """
        return bool(self.options.drop_missing and self.ids and "id" not in self.columns.guessed)

    def with_lacks_id(self, frame: Frame) -> Frame:
        """Add the column `lacks_id`, which says whether all the parts of a row's id are empty."""
        words = []
        if self.drops_empty_ids:
            words = [word for word in self.options.missing if as_number(word) is None]
        if not words and any(column.is_clean for column in self.ids):
            return frame.with_columns(lacks_id=nw.lit(False))
        for column in self.ids:
            frame = column.with_text(frame, f"{column.key}_text")
        empty = (nw.col(f"{column.key}_text").is_in(["", *words]) for column in self.ids)
        return frame.with_columns(lacks_id=nw.all_horizontal(*empty, ignore_nulls=False))

    def missing_by_role(self) -> dict[str, nw.Expr]:
        """Return, for each role that needs a value in every row, whether a row lacks the value."""
        missing = {}
        for role in _REQUIRED:
            column = self.columns.one(role)
            is_spare = role == "prediction" and role in self.columns.guessed
            if column is None or is_spare:
                continue
            value = self.col(column)
            missing[role] = value.is_null()
            if pa.types.is_floating(column.data.type):
                missing[role] = missing[role] | value.is_nan()
        return missing

    @cached_property
    def complete_rows(self) -> Frame:
        """Return the table without the rows that the run leaves out as incomplete."""
        frame = self.table.frame
        if self.drops_empty_ids:
            frame = self.with_lacks_id(frame).filter(~nw.col("lacks_id"))
        if self.options.drop_missing:
            missing = self.missing_by_role().values()
            frame = frame.filter(~nw.any_horizontal(*missing, ignore_nulls=True))
        return frame.filter(self.rows_in_line > 0) if self.columns.one("count") else frame

    def labels_of(self, data: Any) -> Categories:
        """Return labels that the query engine gave, in evallog's standard spelling, so that 1.0 is
        1.
        """
        column = _counted_column(self.label, data)
        return cells.categories(column, self.options.missing, limits.CLASSES, "classes")


class CountedRows(NamedTuple):
    """One split after the query engine has grouped it: each distinct row once, with its count."""

    columns: Columns
    # Tells the user how far the scores were rounded.
    note: str
    # A digest of the scores before rounding, or None if no score was rounded. Another threshold
    # rounds the same scores in another way, and the log must still recognise them.
    digest: str | None

    def column(self, original: Column) -> Column:
        """Return the column of the grouped result that corresponds to a column of the
        user's table.
        """
        return next(c for c in self.columns.by_role.values() if c.name == original.name)

    @property
    def sizes(self) -> Floats:
        """Return how many original rows each line of the grouped table represents."""
        return as_floats(self.columns.by_role["count", None].data)


def _counted_column(original: Column, data: Any) -> Column:
    data = pa.chunked_array([data]) if isinstance(data, pa.Array) else data
    data = plain(data, f"{original.source}, column {quoted(original.name)},")
    return replace(original, data=data, place=lambda _: "a counted row")


def with_counts(columns: Columns, sizes: Any) -> Columns:
    """Return the columns of a grouped table without ids, and with each line's number of original
    rows.
    """
    count = columns.one("count") or replace(columns.by_role["label", None], name="rows counted")
    by_role = columns.without("id").by_role | {("count", None): _counted_column(count, sizes)}
    return replace(columns, by_role=by_role, guessed=columns.guessed - {"id"})


def count_rows(split: EngineSplit, threshold: float | None) -> CountedRows:
    """Count a split's rows in its engine, with scores rounded but never across `threshold`."""
    table, score, options = split.table, split.score, split.options
    progress.report(f"Counting {table.source}")
    _reject_missing(split)
    counts = _collect_counts(split, threshold)
    if not len(counts):
        raise InputError(f"{table.source} has no rows of data.")
    data = {name: counts[key] for key, name in split.unrounded.items()}
    note, digest = f"The engine sent only counts of {table.source}", None
    if score:
        rounded = round_scores(counts)
        data[score.name] = to_arrow(rounded.scores)
        if rounded.fullest:
            note += f", with {_how_rounded(rounded, threshold, options)}"
            by_label = counts.group_by(table.key(split.label.name)).aggregate([("checksum", "sum")])
            digest = values.digest(sorted(by_label["checksum_sum"].to_pylist()))[:16]
        else:
            note += ", and no score was rounded"
    return CountedRows(
        with_counts(_filled(split.columns, data), counts["rows"]), f"{note}.", digest
    )


def _filled(columns: Columns, data_by_name: Mapping[str, Any]) -> Columns:
    """Return a table's columns, filled with the values of the grouped query in place of
    empty data.
    """
    by_role = {
        role: _counted_column(column, data_by_name[column.name])
        for role, column in columns.without("id", "count").by_role.items()
    }
    return replace(columns, by_role=columns.by_role | by_role)


def _collect_counts(split: EngineSplit, threshold: float | None) -> Any:
    """Return an Arrow table that counts the rows for each rounded score, label and group."""
    table, options, keys = split.table, split.options, list(split.unrounded)
    frame, label = table.frame, table.key(split.label.name)
    if split.drops_empty_ids:
        # Once its label is gone, the reader drops such a row and counts it as dropped.
        frame = split.with_lacks_id(frame)
        frame = frame.with_columns(nw.when(~nw.col("lacks_id")).then(nw.col(label)).alias(label))
    rows = split.rows_in_line.sum() if split.columns.one("count") else nw.len()
    lines = frame.group_by(keys).agg(rows=rows)
    combinations = max(rows_of(lines), 1)
    if split.score and combinations <= limits.ROWS:
        steps = min(max(LINES // combinations, FEWEST_STEPS), MOST_STEPS)
        # A number that stands for a missing score must stay apart from real scores too.
        cuts = [threshold, *map(as_number, options.missing)]
        if threshold is not None and options.score_is_confidence:
            cuts.append(1 - threshold)
        exact = [cut for cut in cuts if cut is not None]
        lines = count_by_step(frame, table.key(split.score.name), keys, rows, steps, exact)
    if combinations <= limits.ROWS:
        counts = collect(lines.head(limits.ROWS + 1))
        if len(counts) <= limits.ROWS:
            return counts
    raise limits.exceeded(
        f"Even with equal rows counted together, {table.source} is over the limit of "
        f"{limits.ROWS:,} rows, since {listed(map(quoted, split.unrounded.values()))} have so many "
        "different values. Round the weights, or use fewer groups or larger clusters."
    )


def _how_rounded(rounded: Rounded, threshold: float | None, options: FileOptions) -> str:
    """Return the words that tell the user how far scores were rounded, and what that can change."""
    # Raised by a twentieth, so that the two digits shown are never less than the true value.
    how = f"scores rounded by at most {rounded.furthest * 1.05:.2g}"
    if threshold is not None:
        return f"{how}. None crossed the threshold, so the counts at it are exact"
    # On confidences, a threshold cuts through one step for each of the two predicted classes.
    rows = counted(rounded.fullest * (2 if options.score_is_confidence else 1), "row")
    return f"{how}. Unrounded, at most {rows} would be on the other side of a threshold"


def _reject_missing(split: EngineSplit) -> None:
    """Raise an error for rows that lack a value, or whose count is no whole number.

    The reader would find these rows too, but could only say how many counted lines they make.
    """
    missing = split.missing_by_role()
    checks = {} if split.options.drop_missing else missing
    if "count" in missing:
        count = split.rows_in_line
        checks["count"] = missing["count"] | (count < 0) | (count != count.floor())
    if not checks:
        return
    sums = {role: check.cast(nw.Int64).sum() for role, check in checks.items()}
    for role, rows in collect(split.table.frame.select(**sums)).to_pylist()[0].items():
        if not rows:
            continue
        problem, way_on = "empty or missing", "Fill it in, or leave such rows out in the query"
        if role == "count":
            problem, way_on = "no whole number from 0", "Correct it"
        elif role == "score":
            way_on = "Give such a row the score that it would get in service"
        raise InputError(
            f"In {split.table.source}, column {quoted(split.columns.by_role[role, None].name)}: "
            f"the {role} is {problem} ({counted(int(rows), 'such row')}). {way_on}."
        )
