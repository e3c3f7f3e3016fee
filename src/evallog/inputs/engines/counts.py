"""Past the row limit: the engine counts the rows that are alike, once their scores are rounded."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import pyarrow as pa

from evallog.basics import limits, progress, values
from evallog.basics.numerals import as_number
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.arrays import to_arrow
from evallog.errors import InputError
from evallog.inputs.columns import cells
from evallog.inputs.columns.roles import Columns
from evallog.inputs.engines.grid import Rounded, count_by_step, round_scores
from evallog.inputs.engines.table import EngineTable, collect, rows_of
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column, Table

# How many lines of counts to aim for in a split, and the fewest and most steps of the score.
LINES, FEWEST_STEPS, MOST_STEPS = 1_000_000, 2_000, 200_000
_REQUIRED = ("label", "prediction", "score", "weight", "count", "cluster", "fold")


class EngineSplit(NamedTuple):
    table: EngineTable
    # Their names and types, without rows.
    columns: Columns

    def col(self, column: Column) -> nw.Expr:
        return nw.col(self.table.key(column.name))

    @property
    def score(self) -> Column | None:
        """A column called `prediction` may hold scores. Whole classes pass through unrounded."""
        prediction = self.columns.one("prediction")
        kind = prediction.data.type if prediction else pa.null()
        fractional = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        return self.columns.one("score") or (prediction if fractional else None)

    @property
    def kept(self) -> dict[str, str]:
        """The names of the columns whose values come back as they are, by their keys."""
        columns = self.columns.without("id", "count").by_role.values()
        return {self.table.key(c.name): c.name for c in columns if c is not self.score}

    @property
    def lacks_id(self) -> nw.Expr:
        empty = (self.col(each).is_null() for each in self.columns.all("id").values())
        return nw.all_horizontal(*empty, ignore_nulls=False)


class Counts(NamedTuple):
    columns: dict[str, Any]
    note: str
    # Of the scores before rounding, which a threshold's cut would change.
    digest: str | None


def as_table(source: str, columns: Mapping[str, Any]) -> Table:
    data = [pa.chunked_array([c]) if isinstance(c, pa.Array) else c for c in columns.values()]
    return Table(source, list(columns), lambda wanted: ([data[at] for at in wanted], _some_row))


def _some_row(_: int) -> str:
    return "a counted row"


def count_rows(
    split: EngineSplit, options: FileOptions, threshold: float | None, count_col: str
) -> Counts:
    """No score is rounded across `threshold`."""
    table, score, keys = split.table, split.score, list(split.kept)
    progress.report(f"Counting {table.source}")
    _reject_missing(split, options)
    frame, label = table.frame, table.key(split.columns.by_role["label", None].name)
    if options.drop_missing and options.id_col:
        # Without its label such a row is dropped, and counted as dropped, like any other.
        frame = frame.with_columns(nw.when(~split.lacks_id).then(nw.col(label)).alias(label))
    count = split.columns.one("count")
    mass = split.col(count).cast(nw.Float64).sum() if count else nw.len()
    lines = frame.group_by(keys).agg(rows=mass)
    variety = max(rows_of(lines), 1)
    if score and variety <= limits.ROWS:
        steps = min(max(LINES // variety, FEWEST_STEPS), MOST_STEPS)
        cuts = [threshold, *map(as_number, options.missing)]
        cuts += [1 - threshold] if threshold is not None and options.score_is_confidence else []
        exact = [each for each in cuts if each is not None]
        lines = count_by_step(frame, table.key(score.name), keys, mass, steps, exact)
    if variety > limits.ROWS or len(counts := collect(lines.head(limits.ROWS + 1))) > limits.ROWS:
        raise limits.exceeded(
            f"Even counted, {table.source} is over the limit of {limits.ROWS:,} rows, since "
            f"{listed(map(quoted, split.kept.values()))} have so many values together. Round the "
            "weights, or use fewer groups or larger clusters."
        )
    columns = {name: counts[key] for key, name in split.kept.items()} | {count_col: counts["rows"]}
    note = f"The engine sent only counts of {table.source}"
    if not score:
        return Counts(columns, f"{note}.", None)
    rounded = round_scores(counts)
    columns[score.name] = to_arrow(rounded.scores)
    if not rounded.fullest:
        return Counts(columns, f"{note}, and no score was rounded.", None)
    sums = counts.group_by(label).aggregate([("checksum", "sum")])["checksum_sum"].to_pylist()
    how = _how_rounded(rounded, threshold, options)
    return Counts(columns, f"{note}, with {how}.", values.digest(sorted(sums))[:16])


def _how_rounded(rounded: Rounded, threshold: float | None, options: FileOptions) -> str:
    # Two digits that are no less than the value.
    how = f"scores rounded by at most {rounded.furthest * 1.05:.2g}"
    if threshold is not None:
        return f"{how}. None crossed the threshold, so the counts at it are exact"
    # A threshold cuts the confidences of either predicted class in a step of its own.
    rows = counted(rounded.fullest * (2 if options.score_is_confidence else 1), "row")
    return f"{how}. Unrounded, at most {rows} would be on the other side of a threshold"


def _reject_missing(split: EngineSplit, options: FileOptions) -> None:
    """The reader would find these too, but could count only lines where the user has rows."""
    checks = {}
    for role in _REQUIRED:
        if column := split.columns.one(role):
            value = split.col(column)
            absent = value.is_null()
            if pa.types.is_floating(column.data.type):
                absent = absent | value.is_nan()
            spare = role == "prediction" and role in split.columns.guessed
            if role == "count":
                number = value.cast(nw.Float64)
                checks[role] = absent | (number < 0) | (number != number.floor())
            elif not options.drop_missing and not spare:
                checks[role] = absent
    if not checks:
        return
    sums = {role: check.cast(nw.Int64).sum() for role, check in checks.items()}
    for role, rows in collect(split.table.frame.select(**sums)).to_pylist()[0].items():
        if rows:
            name = split.columns.by_role[role, None].name
            problem, way_on = "empty or missing", f"Fill it in, {cells.DROP_ADVICE}"
            if role == "count":
                problem, way_on = "no whole number from 0", "Correct it"
            raise InputError(
                f"In {split.table.source}, column {quoted(name)}: the {role} is {problem} "
                f"({counted(int(rows), 'such row')}). {way_on}."
            )
