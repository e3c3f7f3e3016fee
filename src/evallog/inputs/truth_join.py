"""Joins the labels of a separate truth file to the predictions, by id or line by line."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evallog.basics.messages import Placeholder, option
from evallog.basics.wording import counted, quoted
from evallog.datasets.arrays import to_arrow
from evallog.datasets.predictions import Mask
from evallog.errors import InputError
from evallog.inputs import gaps, rounded_ids
from evallog.inputs.columns import doubts, ids
from evallog.inputs.columns.roles import Columns, Finder, open_with
from evallog.inputs.layouts import (
    SHARED_ROLES,
    lacking_ids,
    lacking_shared,
    shown_id,
    unique_hashes,
)
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.table import UNNAMED, Column, Table, name_key

# Judgements. At most this many columns that both files have are compared, to keep wide files
# quick. A column with fewer distinct values than the second number may hold classes, not ids.
_COLUMNS_COMPARED = 10
_FEWEST_IDS = 5


def truth_finder(given: Any, options: FileOptions, splits: int) -> Finder:
    """Open a truth file and find its labels and ids, and any groups or weights that it has."""
    finder = Finder(open_with(given, "truth", options, splits), options)
    finder.named("label")
    finder.named("id", optional=options.by_line)
    finder.named(*SHARED_ROLES, optional=True)
    finder.remembered("label", "id", *SHARED_ROLES)
    finder.require("label")
    if options.by_line:
        finder.guess("id")
    else:
        finder.require("id")
    return finder


def check_by_line(options: FileOptions, inputs: int) -> None:
    """Raise an error if rows are to be paired by line, but not one file's with a truth file's."""
    if options.by_line and (options.truth is None or inputs > 1):
        raise InputError(
            f"{option('by_line', True)} pairs one file of predictions with "
            f"{option('truth', Placeholder('FILE'))}. For two splits, put both in one file with a "
            f"split column, and pass it as {option('predictions')}."
        )


def by_line(columns: Columns, table: Table, finder: Finder) -> Columns:
    """Pair the rows of a file of labels with the rows of predictions by their order in the files.

    `table` is the whole table of predictions. Any sign that the two files list their rows in
    different orders is an error, because the labels would then be paired at random.
    """
    truth = finder.read()
    if len(truth) != len(columns):
        raise InputError(
            f"{columns.source} has {counted(len(columns), 'row')} and {truth.source} has "
            f"{len(truth):,}, so they cannot be paired line by line ({option('by_line')}). Blank "
            "lines are skipped. A header counts as a row, unless it has a usual name or the one "
            f"that {option('label_col')} gives."
        )
    predicted, true = (next(iter(side.by_role.values())) for side in (columns, truth))
    if (row := _first_row_after_unequal_gaps(predicted, true)) is not None:
        raise InputError(
            f"{columns.source} and {truth.source} have blank lines in different places, so "
            f"{predicted.place(row)} would be paired with {true.place(row)}. Fill them in."
        )
    if columns.all("id") and truth.all("id"):
        _reject_other_ids(columns, truth)
    else:
        _check_shared_columns(columns, table, finder)
    joined = _joined(columns, truth.without("id") if columns.all("id") else truth, finder)
    return replace(joined, guessed=columns.guessed | truth.guessed)


def _reject_other_ids(columns: Columns, truth: Columns) -> None:
    first, second = (ids.hash_ids([*side.all("id").values()])[0] for side in (columns, truth))
    if (first != second).any() and np.isin(first, second).any():
        row = int((first != second).argmax())
        raise InputError(
            f"{columns.source} has the id {_id_and_place(columns, row)} where {truth.source} has "
            f"{shown_id(truth, row)}. To join by id, leave out {option('by_line')}."
        )


def _check_shared_columns(columns: Columns, table: Table, truth: Finder) -> None:
    """Raise an error if both files have a column of the same ids, but in different orders."""
    decisive = columns.only("label", "score", "prediction", "class_score").by_role.values()
    skipped = {name_key(column.name) for column in decisive}
    labels = [at for (role, _), at in truth.found.items() if role == "label"]
    skipped.update(name_key(truth.table.names[at]) for at in labels)
    in_truth = {name_key(name): at for at, name in enumerate(truth.table.names)}
    shared = {
        at: in_truth[key]
        for at, key in enumerate(map(name_key, table.names))
        if key in in_truth and key not in skipped
    }
    shared = dict(list(shared.items())[:_COLUMNS_COMPARED])
    if not shared:
        return
    try:
        # A used column is read too, since a repeated header is recognised only in two columns.
        used = table.names.index(next(iter(decisive)).name)
        predicted = table.read([*shared, used])
        true = truth.table.read([*shared.values(), labels[0]])
    except InputError:
        # A column that is not used may hold anything.
        return
    for at, truth_at in shared.items():
        column, truth_column = predicted[at], true[truth_at]
        if (row := _first_row_out_of_order(column, truth_column)) is None:
            continue
        problem = (
            f"{column.source} and {truth_column.source} both have the column "
            f"{quoted(column.name)}, in different orders: {column.place(row)} has "
            f"{quoted(column.data[row].as_py())} in the first, and "
            f"{quoted(truth_column.data[row].as_py())} in the second. Pairing them line by line "
            f"would give rows the wrong labels. To join by this column, pass "
            f"{option('id_col', column.name)} in place of {option('by_line')}."
        )
        if not column.name.startswith(UNNAMED):
            raise InputError(f"{problem} If the lines do belong together, rename it in one file.")
        # pandas' index is often renumbered in one file while the rows keep their order.
        columns.notes.append(f"{problem} Ignore this if one file's index was merely renumbered.")


def _first_row_out_of_order(first: Column, second: Column) -> int | None:
    """Return the first row where two columns differ, if they hold mostly the same distinct ids."""
    if len(first.data) != len(second.data) or not (
        doubts.is_flat(first) and doubts.is_flat(second)
    ):
        return None
    (first_hashes, _), (second_hashes, _) = ids.hash_ids([first]), ids.hash_ids([second])
    common = len(np.intersect1d(first_hashes, second_hashes))
    differing = first_hashes != second_hashes
    if common < _FEWEST_IDS or common <= len(differing) / 2:
        return None
    # A value that is only spelled differently in the other file has not moved.
    moved = differing & np.isin(first_hashes, second_hashes[differing])
    return int(moved.argmax()) if moved.any() else None


def _first_row_after_unequal_gaps(first: Column, second: Column) -> int | None:
    """Return the first row before which two files have skipped unequal numbers of blank lines.

    Return None unless both files have blank lines between their rows.
    """

    def skipped(column: Column, row: int) -> int:
        start, line = (int(column.place(at).rpartition(" ")[2]) for at in (0, row))
        return line - start - row

    rows = len(first.data)
    if min(skipped(column, rows - 1) for column in (first, second)) <= 0:
        return None
    return next((row for row in range(rows) if skipped(first, row) != skipped(second, row)), None)


def by_id(splits: dict[str, Columns], finder: Finder, purpose: Purpose) -> dict[str, Columns]:
    """Give each row the truth file's label for its id, and any group or weight found only there."""
    training, options = splits.pop("train", None), finder.options
    truth = _identified(finder.read(), options, purpose)
    known = unique_hashes(truth)
    used = np.zeros(len(known), bool)
    if training is not None:
        used = np.isin(known, ids.hash_ids(list(training.all("id").values()))[0])
    order = np.argsort(known)
    known = known[order]
    joined = {}
    for name in list(splits):
        columns = _identified(splits.pop(name), options, purpose)
        hashes = unique_hashes(columns)
        places = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
        unmatched = known[places] != hashes
        rows = order[places[~unmatched]]
        used[rows] = True
        if unmatched.any():
            _reject_rounded_ids(columns, unmatched, truth, ~used)
            only_labels = not truth.without("id", "label").by_role
            if purpose.partly_labelled and only_labels and not unmatched.all():
                columns.notes.append(
                    _unmatched_ids(columns, unmatched, f"no label in {truth.source}")
                )
                labels = _with_empty_labels(truth.only("label").take(order[places]), unmatched)
                joined[name] = _joined(columns, labels, finder)
                continue
            _check_unlabelled(columns, unmatched, truth, options, purpose)
        joined[name] = _joined(columns.drop(unmatched), truth.without("id").take(rows), finder)
    # Labels without a prediction belong to no split. They count as dropped from the reported one.
    last = "test" if "test" in joined else next(iter(joined))
    if not used.all():
        joined[last].notes.extend(_check_unpredicted(truth, ~used, options))
    unused = truth.dropped + int((~used).sum())
    joined[last] = replace(joined[last], dropped=joined[last].dropped + unused)
    return joined


def _with_empty_labels(truth: Columns, rows: Mask) -> Columns:
    emptied = to_arrow(rows.astype(np.uint8)).cast(pa.bool_())
    by_role = {
        role: replace(label, data=pc.if_else(emptied, pa.scalar(None, label.data.type), label.data))
        for role, label in truth.by_role.items()
    }
    return replace(truth, by_role=by_role)


def _identified(columns: Columns, options: FileOptions, purpose: Purpose) -> Columns:
    """Drop the rows without an id, if the user asked to drop rows with missing values."""
    if options.drop_missing:
        return columns.drop(lacking_ids(columns, options))
    return gaps.with_advice(columns, options, purpose)


def _joined(columns: Columns, truth: Columns, finder: Finder) -> Columns:
    columns.notes.extend(truth.notes)
    joined = replace(
        columns, by_role=truth.by_role | columns.by_role, doubts=truth.doubts | columns.doubts
    )
    for role, name in lacking_shared(joined, finder.options):
        finder.table.require(
            name, finder.options.keyword_for(role, name), f"; nor has {joined.source}"
        )
    return joined


def _reject_rounded_ids(columns: Columns, unmatched: Mask, truth: Columns, unused: Mask) -> None:
    """Raise an error if ids fail to match because one file's ids were rounded to floats.

    Dropping such rows is never right, since the ids that still match do so by chance.
    """
    if not unused.any():
        return
    for side, rows, other in ((columns, unmatched, truth), (truth, unused, columns)):
        for key, column in side.all("id").items():
            row = rounded_ids.first_rounded(column, np.flatnonzero(rows))
            if row is None:
                continue
            other_column = other.all("id")[key]
            other_row = rounded_ids.nearest_row(other_column, column.data[row].as_py())
            # Where both files went through floats alike, their ids still match.
            if rounded_ids.first_rounded(other_column, np.array([other_row])) is None:
                raise InputError(
                    f"{columns.source} has {counted(int(unmatched.sum()), 'unmatched id')}, "
                    f"because {side.source} writes ids as floats, such as "
                    f"{_id_and_place(side, row)}, where {other.source} has "
                    f"{_id_and_place(other, other_row)}. {rounded_ids.CAUSE}"
                )


def _check_unlabelled(
    columns: Columns, unmatched: Mask, truth: Columns, options: FileOptions, purpose: Purpose
) -> None:
    """Raise an error for predictions without a label, or note what dropping them loses."""
    loss = None
    if not unmatched.all():
        nothing = np.zeros(len(truth), bool)
        loss = gaps.lost_by_dropping(truth, options, purpose, nothing)
        loss = loss or gaps.lost_by_dropping(columns, options, purpose, unmatched)
        if options.drop_missing:
            columns.notes.extend(gaps.loss_notes(columns, loss))
            return
    if loss:
        advice = (
            f"They cannot be left out, because that would remove {loss}. Add their labels to "
            f"{truth.source}."
        )
    elif unmatched.mean() > 0.5:
        advice = (
            f"An id in {truth.source} is {_id_and_place(truth, 0)}. Check that both files hold the "
            "same rows, and write their ids alike."
        )
    else:
        advice = f"Complete the files, or leave such rows out with {option('drop_missing', True)}."
    raise InputError(
        f"{_unmatched_ids(columns, unmatched, f'no label in {truth.source}')} {advice}"
    )


def _check_unpredicted(truth: Columns, unpredicted: Mask, options: FileOptions) -> list[str]:
    """Raise an error for labels without a prediction, or return notes on dropping them."""
    # The truth file may hold other splits too, so only a class that is lost entirely counts.
    loss = gaps.lost_class(truth, options, unpredicted)
    if options.drop_missing:
        return gaps.loss_notes(truth, loss)
    if loss:
        advice = f"They cannot be left out, because that would remove {loss}. Predict them too."
    elif unpredicted.mean() > 0.5:
        advice = "Check that both files hold the same rows, and write their ids alike."
    else:
        advice = (
            f"Predict them too: if they are of this split, {option('drop_missing', True)} may "
            "flatter the model."
        )
    raise InputError(f"{_unmatched_ids(truth, unpredicted, 'no prediction')} {advice}")


def _unmatched_ids(columns: Columns, unmatched: Mask, lack: str) -> str:
    return (
        f"{columns.source} has {counted(int(unmatched.sum()), 'unmatched id')} with {lack}, such "
        f"as {_id_and_place(columns, int(unmatched.argmax()))}."
    )


def _id_and_place(columns: Columns, row: int) -> str:
    return f"{shown_id(columns, row)} ({columns.all('id')[0].place(row)})"
