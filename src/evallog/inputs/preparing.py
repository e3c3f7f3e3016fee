"""Checks the columns of one split and reads its labels and ids, before the classes are settled."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from evallog.basics import limits, progress
from evallog.basics.messages import option
from evallog.basics.numerals import as_number
from evallog.basics.wording import counted, quoted
from evallog.datasets.predictions import Floats, Mask
from evallog.errors import InputError
from evallog.inputs import folds, gaps, layouts
from evallog.inputs.columns import answers, cells, ids, label_lists, numbers, times
from evallog.inputs.columns.classes import Labels
from evallog.inputs.columns.outputs import read_labels, settle
from evallog.inputs.columns.roles import Columns
from evallog.inputs.formats.folders import FILE_COLUMN
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.table import Column

# The roles that hold numbers, and what a message calls one such number.
_NUMERIC_ROLES = {
    "score": "score",
    "class_score": "score",
    "weight": "weight",
    "count": "count",
    "amount": "amount",
}


@dataclass(frozen=True, eq=False)
class PreparedSplit:
    """One split whose labels are read and ids hashed, before the run's list of classes is
    decided.
    """

    # The columns without ids and clusters, whose text is freed once it is hashed.
    columns: Columns
    true: Labels | None
    predicted: Labels | None
    hashes: ids.Hashes | None
    # True if the ids merely number the rows.
    positional: bool
    # Functions that give the id hashes which earlier releases stored for these rows. A function
    # returns None if that release found no ids.
    former_ids: list[Callable[[], ids.Hashes | None]]
    formerly_positional: bool
    # The hashes of id columns whose values recur, and so may name clusters.
    recurring: dict[str, ids.Hashes]
    clusters: ids.Hashes | None
    times: times.Times | None
    # The names of the id, cluster and time columns, by role.
    names: dict[str, Any]


def prepare(columns: Columns, options: FileOptions, purpose: Purpose) -> PreparedSplit:
    """Check a split's columns, drop its incomplete rows if asked, and read its labels and ids."""
    limits.check_rows(len(columns), columns.source)
    progress.report(f"Checking {columns.source}")
    for column in columns.only("label", "prediction").by_role.values():
        label_lists.reject(column)
    columns, known = settle(columns, options, purpose), purpose.classes or ()
    answers.require_answers(columns, options)
    columns = answers.with_lowest_scores(columns, options, known)
    columns = gaps.with_advice(columns, options, purpose)
    if _guessed_id_is_the_cluster(columns):
        columns = columns.without("id")
    all_ids = list(folds.first_repeat(columns, options).all("id").values())
    positional = ids.are_positions(all_ids)
    if options.drop_missing:
        columns = _without_incomplete(columns, options, purpose)
    if columns.dropped:
        columns.notes.append(
            f"Dropped {counted(columns.dropped, 'row')} with missing values from {columns.source}."
        )
    counts = amounts(columns, "count", options)
    if counts is not None and counts.any() and not counts.all():
        # A line with the count 0 stands for no rows, so it must not add a class or a group.
        columns = columns.take(np.flatnonzero(counts))
    label, prediction, cluster = map(columns.one, ("label", "prediction", "cluster"))
    clusters = _clusters(cluster, options) if cluster else None
    time = columns.one("time")
    row_times = times.read_times(time, options.missing, columns.notes) if time else None
    if row_times is not None and not _has_series(columns, row_times, clusters):
        columns, clusters = columns.without("cluster"), None
    hashes = _hashes(columns)
    former_ids = [] if hashes is None or columns.one("fold") else _former_ids(columns)
    hashed_roles = ["cluster", "time"] if hashes is None else ["id", "cluster", "time"]
    return PreparedSplit(
        columns=columns.without("id", "cluster", "time"),
        true=read_labels(label, options, purpose) if label else None,
        predicted=answers.read_answers(columns, options, known) if prediction else None,
        hashes=hashes,
        positional=positional and hashes is not None,
        former_ids=former_ids,
        formerly_positional=bool(former_ids) and ids.were_positions(all_ids),
        recurring={} if cluster else _recurring(columns, hashes is not None),
        clusters=clusters,
        times=row_times,
        names={role: name for role, name in columns.names().items() if role in hashed_roles},
    )


def amounts(columns: Columns, role: str, options: FileOptions) -> Floats | None:
    """Return a split's weights or counts, or None if the split has no such column."""
    column = columns.one(role)
    return numbers.amounts(column, options.missing, role) if column else None


def _has_series(columns: Columns, row_times: times.Times, clusters: ids.Hashes | None) -> bool:
    """Return whether timed rows fall into several series, with a note where that is in doubt.

    Where no column names the series, a folder's files are series if their periods overlap.
    """
    if clusters is None:
        if not columns.one("repeat"):
            columns.notes.extend(times.lone_series_notes(row_times, columns.source))
        return False
    if "cluster" not in columns.guessed:
        return True
    if times.run_side_by_side(row_times, clusters):
        columns.notes.append(
            f"Each file in {columns.source} is read as one series. If a column names the series "
            f"instead, give that column as {option('cluster_col')}."
        )
        return True
    columns.notes.append(
        f"The files in {columns.source} follow one another in time, so they are read as one "
        f"series. If each file is a series of its own, give {option('cluster_col', FILE_COLUMN)}."
    )
    return False


def _guessed_id_is_the_cluster(columns: Columns) -> bool:
    """Return whether the column guessed to be the id is the cluster column, and has repeats."""
    cluster, first_id = columns.one("cluster"), columns.all("id").get(0)
    if "id" not in columns.guessed or not cluster or not first_id or cluster.name != first_id.name:
        return False
    with suppress(InputError):
        layouts.unique_hashes(columns)
        return False
    return True


def _clusters(column: Column, options: FileOptions) -> ids.Hashes:
    hashes, empty = ids.hash_ids([column])
    cells.reject_missing(column, _lacking(column, options) if options.missing else empty, "cluster")
    return hashes


def _lacking(column: Column, options: FileOptions) -> Mask:
    return ids.empty_ids(column, [token for token in options.missing if as_number(token) is None])


def _recurring(columns: Columns, unique: bool) -> dict[str, ids.Hashes]:
    """Return the hashes of id columns that may name clusters, such as patients or machines.

    Those are the parts of a combined id, and a guessed id whose values repeat.
    """
    id_columns = list(columns.all("id").values())
    if unique and len(id_columns) == 1:
        return {}
    found = {column.name: ids.hash_ids([column]) for column in id_columns}
    return {name: hashes for name, (hashes, empty) in found.items() if not empty.any()}


def _former_ids(columns: Columns) -> list[Callable[[], ids.Hashes | None]]:
    id_columns = list(columns.all("id").values())
    if id_columns[0].implied and "id" in columns.guessed:
        return [lambda: None]
    return [*ids.former_hashes(id_columns)]


def _without_incomplete(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    """Drop the rows that lack a needed value, with a note where that may bend the result."""
    known: Sequence[str] = purpose.classes or ()
    incomplete, stand_for = np.zeros(len(columns), bool), np.ones(len(columns))
    unanswered = incomplete.copy()
    for (role, _), column in columns.by_role.items():
        if role == "label" and not purpose.partly_labelled:
            found = cells.categories(column, options.missing, limits.CLASSES, "classes")
            incomplete |= Labels(column, found).rows_of("")
        elif role == "prediction":
            unanswered |= answers.lacking(columns, options, known)
        elif role in ("cluster", "fold", "repeat"):
            incomplete |= _lacking(column, options)
        elif role == "time":
            incomplete |= cells.empty_rows(column, options.missing)
        elif role in _NUMERIC_ROLES:
            values, absent = numbers.with_gaps(column, options.missing, _NUMERIC_ROLES[role])
            if _NUMERIC_ROLES[role] == "score":
                unanswered |= absent
            else:
                incomplete |= absent
            if role == "count":
                stand_for = np.where(absent | ~((values >= 0) & (values < limits.COUNT)), 1, values)
    if columns.all("id") and "id" not in columns.guessed:
        incomplete |= layouts.lacking_ids(columns, options)
    if columns.one("label") and (failed := unanswered & ~incomplete).any():
        columns.notes.append(
            f"The model gave nothing for {counted(int(stand_for[failed].sum()), 'labelled row')} "
            f"of {columns.source}. Leaving them out may flatter it."
        )
    incomplete |= unanswered
    if not incomplete.any():
        return columns
    if columns.one("repeat"):
        incomplete = folds.in_any_repeat(incomplete, columns, options)
    loss = gaps.lost_by_dropping(columns, options, purpose, incomplete)
    columns.notes.extend(gaps.loss_notes(columns, loss))
    return columns.drop(incomplete, int(stand_for[incomplete].sum()))


def _hashes(columns: Columns) -> ids.Hashes | None:
    """Return the hashes of the ids, or None if there are none or a guessed id is not unique."""
    if not columns.all("id"):
        return None
    try:
        return layouts.unique_hashes(columns)
    except InputError:
        if "id" not in columns.guessed or columns.one("fold"):
            raise
    columns.notes.append(
        f"The column {quoted(columns.all('id')[0].name)} of {columns.source} has repeated or empty "
        "values, so it is ignored as an id. To combine it with another column, give both to "
        f"{option('id_col')}."
    )
    return None
