"""The `errors` and `predictions` operations, which show a run's kept rows one by one.

Whoever reads test rows can build the next model around them, so such a reading goes on record
before any row is returned.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evallog.basics import values
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.terms import SPLITS, Split, Terms
from evallog.basics.values import Json
from evallog.basics.wording import listed, quoted
from evallog.comparison.looks import Looks
from evallog.comparison.mistakes import DecidedRows, Listed, kinds_of, most_confident_first
from evallog.comparison.slices import slice_rows
from evallog.datasets.predictions import Categories
from evallog.datasets.relation import KnownSet
from evallog.entries.events import DataSet, Inspection, RunRecord
from evallog.errors import InputError
from evallog.inputs.options import FileOptions
from evallog.inputs.user_table import ABSENT, JoinedTable, join_table, row_numbers
from evallog.metrics.money import row_costs
from evallog.results import WrongRows
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader
from evallog.store.writer import current_user

if TYPE_CHECKING:
    import pandas as pd


class ErrorsRequest(NamedTuple):
    """The arguments of `errors`, as the caller gave them."""

    run: str
    against: str | None
    split: str | None
    data: Any
    options: FileOptions
    by: Sequence[str]
    limit: int | None


def errors(database: Database, asked: ErrorsRequest) -> WrongRows:
    """Return the rows that a run's model gets wrong.

    If the user names a column with `by`, return the model's metrics for each value of that column
    instead.
    """
    split = _split(asked.split)
    limit = values.optional(values.whole, asked.limit, option("limit"))
    if asked.data is None and asked.options.in_use:
        raise InputError(
            f"{option(asked.options.in_use[0])} says how to read your own table. Give that table "
            f"with {option('data', Placeholder('FILE'))}."
        )
    with database.read() as reader:
        run = _find_run(reader, asked.run)
        judged, other = _decided_rows(reader, run, split), None
        if asked.against is not None:
            other = _decided_rows(reader, _find_run(reader, asked.against), split)
            _check_same_rows(judged, other, split)
        terms = Experiment(reader, run.experiment).terms_of(run)
        of_test = _are_test_rows(reader, run, split)
    joined = None
    if asked.data is not None:
        joined = join_table(asked.data, asked.options, judged.rows, split, run.columns or {})
    kinds = kinds_of(judged, other)
    found = most_confident_first(judged, kinds)
    if asked.by:
        columns = {name: _grouping(name, judged, joined) for name in asked.by}
        rows = slice_rows(judged, terms, columns, kinds)[:limit]
        names = []
    else:
        shown = Listed(*(column[:limit] for column in found))
        table = _listed_columns(shown, judged, other, joined, split, terms)
        names = list(table)
        rows = [dict(zip(names, row, strict=True)) for row in zip(*table.values(), strict=True)]
    if of_test:
        _put_on_record(database, run, split, other.run if other else None)
    counts = judged.rows.counts
    cases = np.ones(len(found.rows)) if counts is None else counts[found.rows]
    return WrongRows(
        run=run.id,
        model=run.model_name,
        against=other.run.id if other else None,
        split=split,
        metric=terms.metric,
        beta=terms.beta,
        unit=terms.unit,
        rows_read=judged.rows.rows,
        weighted=judged.rows.weights is not None,
        counts={kind: int(cases[found.kinds == kind].sum()) for kind in kinds},
        by=list(asked.by),
        joined=joined is not None,
        columns=names,
        rows=rows,
    )


def predictions(database: Database, reference: str, split_name: str | None) -> "pd.DataFrame":
    """Return a run's kept rows of one split as a DataFrame, once for each repeat of its folds."""
    import pandas as pd

    split = _split(split_name)
    with database.read() as reader:
        run = _find_run(reader, reference)
        judged = _decided_rows(reader, run, split)
        of_test = _are_test_rows(reader, run, split)
    kept = judged.rows
    lines, rows = np.indices(judged.predicted.shape).reshape(2, -1)
    given = _given_positions(judged, split)
    positions = pd.array([None] * len(rows) if given is None else given[rows], "Int64")
    columns: Json = {"position": positions, **judged.columns(lines, rows)}
    if kept.class_scores is not None:
        by_class = np.concatenate([np.asarray(part.class_scores) for part in judged.repeats])
        columns |= {f"score.{name}": by_class[:, code] for code, name in enumerate(kept.classes)}
    for name, hashes in (("id_hash", kept.ids), ("cluster_hash", kept.clusters)):
        if hashes is not None:
            columns[name] = hashes[rows]
    _add_columns(columns, _kept_columns(judged, rows))
    if of_test:
        _put_on_record(database, run, split, None)
    return pd.DataFrame(columns)


def as_frame(found: WrongRows) -> "pd.DataFrame":
    """Return the rows of `errors` as a DataFrame, which has its columns even without any row."""
    import pandas as pd

    return pd.DataFrame(found.table(), columns=found.columns or None)


def _split(name: str | None) -> Split:
    return values.choice(name or "validation", option("split"), SPLITS)


def _find_run(reader: Reader, reference: str) -> RunRecord:
    """Return the run that a user named, or explain why an open submission cannot be shown."""
    try:
        return reader.find_run(reference)
    except InputError as error:
        for submission in registry.open_submissions(reader):
            if error.code == "not-found" and submission.id.startswith(reference.lower()):
                raise InputError(
                    f"{quoted(reference)} is a submission that still waits for its labels, so its "
                    "rows are not shown. `evallog reveal` turns it into a run.",
                    "not-found",
                ) from None
        raise


def _set_of(run: RunRecord, split: Split) -> DataSet | None:
    return run.test if split == "test" else run.validation


def _decided_rows(reader: Reader, run: RunRecord, split: Split) -> DecidedRows:
    """Load a run's kept rows of one split, or raise an error that says why there are none."""
    data = _set_of(run, split)
    if rows := Loader(reader)(data):
        if withdrawn := Experiment(reader, run.experiment).why_withdrawn(run):
            warn(f"Run {run.id} {withdrawn}.")
        return DecidedRows(run, replace(rows, lower_is_positive=run.lower_is_positive))
    if run.basis in ("counts", "rates"):
        raise InputError(
            f"Run {run.id} was recorded from {run.basis}, so the log has none of its rows. Record "
            "the model from its predictions to see them."
        )
    if data and (data.rows or run.threshold_from):
        problem = f"The {split} rows of run {run.id} are no longer kept, because they were pruned."
    else:
        problem = f"Run {run.id} has no {split} rows."
    if split == "test" and data is None:
        advice = f"Leave out {option('split')} to read its validation rows."
    elif split == "validation" and run.test and Loader(reader)(run.test):
        advice = (
            f"To read its test rows, pass {option('split', 'test')}. That goes on record, because "
            "what you see there can leak into the next model."
        )
    else:
        advice = "Choose a later run, or one that holds an alias: pruning leaves its rows."
    raise InputError(f"{problem} {advice}")


def _check_same_rows(judged: DecidedRows, other: DecidedRows, split: Split) -> None:
    """Raise an error unless two runs' kept rows are the same cases in the same order."""
    first, second = (_set_of(side.run, split) for side in (judged, other))
    assert first and second
    runs = f"Runs {judged.run.id} and {other.run.id}"
    if first.fingerprint != second.fingerprint:
        raise InputError(
            f"{runs} have different {split} sets, so their rows cannot be compared. Give "
            f"{option('against')} a run on the same rows, or choose the other {option('split')}."
        )
    if not (first.pairable and second.pairable):
        raise InputError(
            f"{runs} have {split} rows that cannot be matched one to one, because they were "
            f"counted, or are sorted by label and have no ids. Record both with {option('id_col')}."
        )
    if len(judged.repeats) != len(other.repeats):
        raise InputError(
            f"{runs} have different numbers of repeats, so their rows cannot be compared. "
            "Cross-validate both with the same splitter."
        )


def _are_test_rows(reader: Reader, run: RunRecord, split: Split) -> bool:
    """Return whether a run's rows of one split are test rows.

    Validation rows count too if this run, another run or a submission uses them as a test set.
    """
    if split == "test" or run.stands_for_test:
        return True
    validation = KnownSet.validation_of(run)
    return validation is not None and Looks(reader).is_test_set(validation)


def _put_on_record(
    database: Database, run: RunRecord, split: Split, other: RunRecord | None
) -> None:
    """Append an entry that says that this user has read a run's test rows, unless one says so."""
    inspection = Inspection(
        experiment=run.experiment, run_id=run.id, split=split, against=other.id if other else None
    )
    with database.write() as writer:
        earlier = writer.events(run.experiment, Inspection)
        if not any(known == inspection and known.by == current_user() for known in earlier):
            writer.append(inspection)
    rows = "test rows" if split == "test" else "validation rows, which also serve as a test set,"
    inform(
        f"Reading these {rows} is on record. New candidates on that set will get the warning "
        "test-inspected, so confirm the next model on fresh rows."
    )


def _given_positions(judged: DecidedRows, split: Split) -> NDArray[np.intp] | None:
    """Return each kept row's place among the rows that the user gave, if the log knows that."""
    data, kept = _set_of(judged.run, split), judged.rows
    if data is None or data.dropped or kept.counts is not None:
        return None
    if kept.ids is None:
        return np.arange(len(kept))
    return None if "id" in (judged.run.columns or {}) else row_numbers(kept, len(kept))


def _grouping(name: str, judged: DecidedRows, joined: JoinedTable | None) -> Categories:
    """Return each kept row's value in a column of the user's table, or in a group of the run."""
    groups = judged.rows.groups
    if joined and (name not in groups or joined.table.find(name) is not None):
        return joined.groups(name)
    if name not in groups:
        kept = f"only the groups {listed(map(quoted, groups))}" if groups else "no groups"
        raise InputError(
            f"The log has no column {quoted(name)}: it keeps {kept} for run {judged.run.id}. Give "
            f"a table that has the column with {option('data', Placeholder('FILE'))}."
        )
    return groups[name]


def _kept_columns(judged: DecidedRows, rows: Any) -> Json:
    """Return the user's own columns that the log keeps for some rows: groups and amounts."""
    groups = {
        name: np.array(group.values, object)[group.codes[rows]]
        for name, group in judged.rows.groups.items()
    }
    return groups | {name: amounts[rows] for name, amounts in judged.rows.amounts.items()}


def _add_columns(table: Json, columns: Json) -> None:
    """Add a user's columns to a table. A name that is taken gets "data." before it."""
    for name, column in columns.items():
        while name in table:
            name = f"data.{name}"
        table[name] = column


def _cells(column: Any) -> list[Any]:
    """Return an array as a list of values that JSON can hold, with None in place of NaN."""
    return list(map(values.defined, column) if column.dtype.kind == "f" else column.tolist())


def _listed_columns(
    shown: Listed,
    judged: DecidedRows,
    other: DecidedRows | None,
    joined: JoinedTable | None,
    split: Split,
    terms: Terms,
) -> dict[str, list[Any]]:
    """Return the columns of the rows that `errors` lists: the log's first, and then the user's."""
    unknown = [None] * len(shown.rows)
    if joined:
        positions = [None if at == ABSENT else at for at in joined.places[shown.rows].tolist()]
    else:
        given = _given_positions(judged, split)
        positions = unknown if given is None else given[shown.rows].tolist()
    arrays = {"kind": shown.kinds, **judged.columns(shown.lines, shown.rows)}
    arrays |= judged.peaks(shown.lines, shown.rows)
    if (costs := row_costs(judged.rows, terms)) is not None:
        arrays["cost"] = costs[shown.rows]
    if len(judged.repeats) > 1:
        arrays["repeats"] = shown.times
    if other:
        of_other = other.columns(shown.lines, shown.rows)
        arrays |= {f"against_{name}": of_other[name] for name in ("predicted", "score")}
    table: Json = {"position": positions} | {name: _cells(array) for name, array in arrays.items()}
    table["id"] = joined.ids(shown.rows) if joined and joined.id_columns else unknown
    user_columns = {
        name: _cells(group) for name, group in _kept_columns(judged, shown.rows).items()
    }
    if joined:
        user_columns |= joined.cells(shown.rows)
    if joined and not joined.id_columns and "id" in user_columns:
        table["id"] = [None if cell is None else str(cell) for cell in user_columns["id"]]
    # The user's table is often the very file of predictions, whose columns are here already.
    _add_columns(
        table,
        {
            name: cells
            for name, cells in user_columns.items()
            if name not in table or not _same_cells(cells, table[name])
        },
    )
    return table


def _same_cells(first: list[Any], second: list[Any]) -> bool:
    """Return whether two columns say the same, taking 1 for "1" and skipping empty cells."""
    pairs = zip(first, second, strict=True)
    return all(cell in (None, kept) or str(cell) == str(kept) for cell, kept in pairs)
