"""Labels from another file, joined to the predictions by id or by position."""

from dataclasses import replace
from typing import Any

import numpy as np

from evallog.basics.wording import counted
from evallog.datasets.predictions import Mask
from evallog.errors import InputError
from evallog.inputs.columns import ids
from evallog.inputs.columns.roles import Columns, Finder, open_with
from evallog.inputs.layouts import (
    SHARED_ROLES,
    lacking_ids,
    lacking_shared,
    shown_id,
    unique_hashes,
)
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column


def _identified(columns: Columns, options: FileOptions) -> Columns:
    return columns.drop(lacking_ids(columns, options)) if options.drop_missing else columns


def truth_finder(given: Any, options: FileOptions, splits: int) -> Finder:
    finder = Finder(open_with(given, "truth", options, splits), options)
    finder.named("label")
    finder.named("id", optional=options.by_line)
    finder.named(*SHARED_ROLES, optional=True)
    finder.require("label")
    (finder.guess if options.by_line else finder.require)("id")
    return finder


def by_line(columns: Columns, options: FileOptions, splits: int) -> Columns:
    finder = truth_finder(options.truth, options, splits)
    truth = finder.read()
    if len(truth) != len(columns):
        raise InputError(
            f"{columns.source} has {counted(len(columns), 'row')} and {truth.source} has "
            f"{len(truth):,}, so they cannot be paired --by-line. A blank line is no row, and a "
            "header is one unless it has a usual name or one that --label-col gives."
        )
    ours, theirs = (next(iter(each.by_role.values())) for each in (columns, truth))
    if (row := _parting(ours, theirs)) is not None:
        raise InputError(
            f"{columns.source} and {truth.source} have blank lines in different places, so "
            f"{ours.place(row)} would be paired with {theirs.place(row)}. Fill them in."
        )
    if columns.all("id") and truth.all("id"):
        first, second = (ids.hash_ids([*each.all("id").values()])[0] for each in (columns, truth))
        if (first != second).any() and np.isin(first, second).any():
            row = int((first != second).argmax())
            raise InputError(
                f"{columns.source} has the id {shown_id(columns, row)} ({ours.place(row)}) where "
                f"{truth.source} has {shown_id(truth, row)}. To join by id, leave out --by-line."
            )
    joined = _joined(columns, truth.without("id") if columns.all("id") else truth, finder)
    return replace(joined, guessed=columns.guessed | truth.guessed)


def _parting(ours: Column, theirs: Column) -> int | None:
    """Where both files skip lines, the first row at which they do not skip the same."""

    def skipped(column: Column, row: int) -> int:
        first, line = (int(column.place(each).rpartition(" ")[2]) for each in (0, row))
        return line - first - row

    rows = len(ours.data)
    if min(skipped(each, rows - 1) for each in (ours, theirs)) <= 0:
        return None
    return next((row for row in range(rows) if skipped(ours, row) != skipped(theirs, row)), None)


def by_id(splits: dict[str, Columns], options: FileOptions) -> dict[str, Columns]:
    """Adds the truth file's labels, and any groups or weights that only it has."""
    training = splits.pop("train", None)
    finder = truth_finder(options.truth, options, len(splits))
    truth = _identified(finder.read(), options)
    known = unique_hashes(truth)
    used = np.zeros(len(known), bool)
    if training is not None:
        used = np.isin(known, ids.hash_ids(list(training.all("id").values()))[0])
    order = np.argsort(known)
    known = known[order]
    joined = {}
    for name in list(splits):
        columns = _identified(splits.pop(name), options)
        hashes = unique_hashes(columns)
        places = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
        unmatched = known[places] != hashes
        _reject_unmatched(columns, unmatched, f"no label in {truth.source}", options)
        rows = order[places[~unmatched]]
        used[rows] = True
        joined[name] = _joined(columns.drop(unmatched), truth.without("id").take(rows), finder)
    _reject_unmatched(truth, ~used, "no prediction", options)
    # Labels without a prediction belong to no split; they count against the one that is reported.
    last = "test" if "test" in joined else next(iter(joined))
    unused = truth.dropped + int((~used).sum())
    joined[last] = replace(joined[last], dropped=joined[last].dropped + unused)
    return joined


def _joined(columns: Columns, truth: Columns, finder: Finder) -> Columns:
    columns.notes.extend(truth.notes)
    joined = replace(
        columns, by_role=truth.by_role | columns.by_role, doubts=truth.doubts | columns.doubts
    )
    for role, name in lacking_shared(joined, finder.options):
        finder.table.require(name, f"--{role}-col; nor has {joined.source}")
    return joined


def _reject_unmatched(columns: Columns, unmatched: Mask, lack: str, options: FileOptions) -> None:
    if unmatched.any() and (not options.drop_missing or unmatched.all()):
        row = int(unmatched.argmax())
        advice = "Complete the files, or leave such rows out with --drop-missing."
        if unmatched.mean() > 0.5:
            advice = "Do both files hold the same rows, and write their ids alike?"
        elif lack == "no prediction":
            advice = (
                "Predict them too: if they are of this split, --drop-missing may flatter the model."
            )
        raise InputError(
            f"{columns.source} has {counted(int(unmatched.sum()), 'unmatched id')} with {lack}, "
            f"such as {shown_id(columns, row)} ({columns.all('id')[0].place(row)}). {advice}"
        )
