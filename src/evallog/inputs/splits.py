"""Reads the splits of one run together, so that they agree on the classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from evallog import limits, progress
from evallog.errors import InputError
from evallog.inputs import cells, ids, layouts
from evallog.inputs.classes import Labels, known_classes, one_class, resolve_classes
from evallog.inputs.options import FileOptions
from evallog.inputs.outputs import Purpose, model_outputs, name_class_scores, read_labels, settle
from evallog.inputs.roles import Columns
from evallog.predictions import Predictions
from evallog.records import Json
from evallog.values import name as checked_name
from evallog.wording import counted, listed, quoted

_NUMERIC_ROLES = ("score", "class_score", "weight", "count")


@dataclass(frozen=True, eq=False)
class _Split:
    columns: Columns
    true: Labels | None
    predicted: Labels | None
    identity: Json


def read_splits(
    given: Mapping[str, Any], options: FileOptions, purpose: Purpose
) -> tuple[dict[str, Predictions], list[str]]:
    """The rows by split, and notes for the user. Keys of `given` are as in `find_columns`."""
    if sum(isinstance(each, str) and each == "-" for each in (*given.values(), options.truth)) > 1:
        raise InputError("Only one file can come from standard input (`-`).")
    parts = {
        name: _prepare(columns, options, purpose)
        for name, columns in _arrange(given, options, purpose)
    }
    notes = [note for part in parts.values() for note in part.columns.notes]
    true = [part.true for part in parts.values() if part.true]
    occurring = sorted({value for each in true for value in each.values}, key=cells.natural_order)
    for name, part in parts.items():
        parts[name] = replace(
            part, columns=name_class_scores(part.columns, purpose.classes or occurring)
        )
    classes = _classes(list(parts.values()), options, purpose, notes)
    splits = {}
    for name in list(parts):
        part = parts.pop(name)
        splits[name] = _build(part, classes, options, purpose)
        notes += part.columns.notes
    del part, true
    pa.default_memory_pool().release_unused()
    return splits, list(dict.fromkeys(notes))


def _arrange(given: Mapping[str, Any], options: FileOptions, purpose: Purpose) -> Any:
    def each_split() -> Any:
        for role, source in given.items():
            columns = layouts.find_columns(source, role, options, labelled=not purpose.classes)
            if role == "predictions":
                yield from layouts.divide(columns).items()
            else:
                yield role, layouts.require_one_split(columns, role)

    if options.truth is None:
        return each_split()
    return layouts.join_truth(dict(each_split()), options).items()


def _prepare(columns: Columns, options: FileOptions, purpose: Purpose) -> _Split:
    limits.check_rows(len(columns), columns.source)
    progress.report(f"Checking {columns.source}")
    columns = settle(columns, options, purpose)
    texts = [ids.id_text(column) for column in columns.all("id").values()]
    positional = bool(texts) and ids.are_positions(texts)
    del texts
    if options.drop_missing:
        columns = columns.drop(_incomplete_rows(columns, options))
    if columns.dropped:
        columns.notes.append(
            f"Dropped {counted(columns.dropped, 'row')} with missing values from {columns.source}."
        )
    label, prediction = columns.one("label"), columns.one("prediction")
    return _Split(
        columns.without("id"),
        read_labels(label, options, "label") if label else None,
        read_labels(prediction, options, "predicted class") if prediction else None,
        {"ids": (hashes := _hashes(columns)), "positional": positional and hashes is not None},
    )


def _incomplete_rows(columns: Columns, options: FileOptions) -> Any:
    optional = {"group", *({"id"} & columns.guessed)}
    return np.any(
        [
            cells.missing_rows(column, options.missing, numeric=role in _NUMERIC_ROLES)
            for (role, _), column in columns.by_role.items()
            if role not in optional
        ],
        axis=0,
    )


def _hashes(columns: Columns) -> ids.Hashes | None:
    if not columns.all("id"):
        return None
    try:
        return layouts.unique_hashes(columns)[0]
    except InputError:
        if "id" not in columns.guessed:
            raise
    columns.notes.append(
        f"The column {quoted(columns.all('id')[0].name)} of {columns.source} has repeated or empty "
        "values, so it is ignored as an id. Repeat --id-col to combine it with another column."
    )
    return None


def _classes(
    parts: list[_Split], options: FileOptions, purpose: Purpose, notes: list[str]
) -> tuple[str, ...]:
    true = [part.true for part in parts if part.true]
    predicted = [part.predicted for part in parts if part.predicted]
    scored = list(dict.fromkeys(name for part in parts for name in part.columns.all("class_score")))
    if purpose.classes:
        if strays := [name for name in scored if name not in purpose.classes]:
            raise InputError(f"The run has no class {listed(map(quoted, strays))} (--class-score).")
        return known_classes([*true, *predicted], purpose.classes)
    by_score = any(not part.predicted and not part.columns.all("class_score") for part in parts)
    positive = purpose.positive if options.positive is None else options.positive
    return resolve_classes(true, predicted, scored, positive, by_score=by_score, notes=notes)


def _build(
    part: _Split, classes: tuple[str, ...], options: FileOptions, purpose: Purpose
) -> Predictions:
    columns, tokens = part.columns, options.missing
    weight, count = columns.one("weight"), columns.one("count")
    split = Predictions(
        classes=classes,
        labels=part.true.coded(classes) if part.true else np.zeros(len(columns), np.int16),
        labelled=part.true is not None,
        weights=cells.amounts(weight, tokens, "weight", whole=False) if weight else None,
        counts=cells.amounts(count, tokens, "count", whole=True) if count else None,
        groups={
            checked_name(name, "--group-col"): cells.categories(
                column, tokens, limits.GROUP_VALUES, "values in a group column"
            )
            for name, column in columns.all("group").items()
        },
        dropped=columns.dropped,
        **part.identity,
        **model_outputs(columns, part.predicted, classes, options, purpose),
    )
    present = np.flatnonzero(np.bincount(split.labels, split.mass))
    if not len(present):
        raise InputError(f"In {columns.source} every weight or count is 0.")
    if len(present) == 1 and not purpose.classes:
        raise one_class(columns.source, classes[present[0]])
    return _in_canonical_order(split)


def _in_canonical_order(split: Predictions) -> Predictions:
    """The same rows in another order are the same data, wherever order says nothing."""
    if split.ids is not None:
        return split.take(np.argsort(split.ids))
    if split.counts is None:
        return split
    keys = [split.counts, split.weights, *(group.codes for group in split.groups.values())]
    keys += [split.predicted, split.scores, split.labels]
    return split.take(np.lexsort([key for key in keys if key is not None]))
