"""Reads the splits of one run together, so that they agree on the classes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from evallog.basics import limits, progress
from evallog.basics.numerals import as_number
from evallog.basics.values import name as checked_name
from evallog.basics.wording import counted, flag, listed, quoted
from evallog.datasets.predictions import Categories, Floats, Mask, Predictions
from evallog.errors import InputError
from evallog.inputs import assumptions, folds, layouts, truth_join
from evallog.inputs.columns import answers, cells, ids, numbers
from evallog.inputs.columns.classes import (
    Labels,
    known_classes,
    one_class,
    resolve_classes,
    unlabelled_classes,
)
from evallog.inputs.columns.outputs import (
    Purpose,
    model_outputs,
    name_class_scores,
    one_score_tells,
    read_labels,
    settle,
)
from evallog.inputs.columns.roles import Columns
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column

_NUMERIC_ROLES = {"score": "score", "class_score": "score", "weight": "weight", "count": "count"}


@dataclass(frozen=True, eq=False)
class Split:
    columns: Columns
    true: Labels | None
    predicted: Labels | None
    hashes: ids.Hashes | None
    positional: bool
    # Ways to the ids that earlier versions kept for these rows. None is for no ids.
    former_ids: list[Callable[[], ids.Hashes | None]]
    formerly_positional: bool
    recurring: dict[str, ids.Hashes]
    clusters: ids.Hashes | None
    # The names of the id and cluster columns, whose text is not held on to.
    names: dict[str, Any]


def read_splits(
    given: Mapping[str, Any], options: FileOptions, purpose: Purpose
) -> tuple[dict[str, Predictions], list[str]]:
    """The rows by split, and notes for the user. Keys of `given` are as in `find_columns`."""
    if sum(isinstance(each, str) and each == "-" for each in (*given.values(), options.truth)) > 1:
        raise InputError("Only one file can come from standard input (`-`).")
    for name in ("truth", "count_col") if purpose.unlabelled_test else ():
        if name in options.in_use:
            raise InputError(
                f"{flag(name)} does not go with test rows whose labels come later, matched by id."
            )
    parts: dict[str, Split] = {}
    for name, columns in _arrange(given, options, purpose):
        ours = purpose
        if purpose.unlabelled_test and name == "validation":
            ours = purpose = replace(purpose, classes=None)
        elif purpose.unlabelled_test and (known := parts.get("validation")) and known.true:
            ours = replace(purpose, classes=known.true.values)
        parts[name] = prepare(columns, options, ours)
        del columns
        pa.default_memory_pool().release_unused()
    notes: list[str] = []
    true = [part.true for part in parts.values() if part.true]
    for name, part in parts.items():
        named = name_class_scores(part.columns, true, purpose.classes or ())
        parts[name] = replace(part, columns=named)
    try:
        classes = _classes(list(parts.values()), options, purpose, notes)
    except InputError as error:
        doubts = dict.fromkeys(
            each for part in parts.values() for each in part.columns.doubts.get("label", ())
        )
        raise InputError(" ".join([error.message, *doubts]), error.code) from None
    if len(classes) == 2:
        purpose = _with_scale([part.columns for part in parts.values()], classes, options, purpose)
    splits = {}
    for name in list(parts):
        part = parts.pop(name)
        splits[name] = build(part, classes, options, purpose)
        notes += part.columns.notes
    del part, true
    pa.default_memory_pool().release_unused()
    if options.positive is None and purpose.positive is None and not purpose.classes:
        notes += assumptions.positive_is_majority(next(iter(splits.values())))
    notes += assumptions.threshold_off_scale([*splits.values()][-1], purpose.threshold)
    return splits, list(dict.fromkeys(notes))


def _with_scale(
    parts: list[Columns], classes: tuple[str, ...], options: FileOptions, purpose: Purpose
) -> Purpose:
    """Settles, for all splits at once, what one score a row is made of."""
    paired = [each for each in parts if each.all("class_score")]
    if purpose.unsourced and not paired and not any(each.one("score") for each in parts):
        raise InputError(
            f"No score column was found in {parts[0].source}, so there is no threshold to choose."
            f"{parts[0].score_hint or ' Name one with --score-col.'} To record the predicted "
            "classes as they are, say where their threshold came from with --threshold-source: "
            "validation, fixed (a default, chosen without data) or external."
        )
    apart = not all(one_score_tells(each, classes, options) for each in paired)
    if purpose.by_difference is None:
        purpose = replace(purpose, by_difference=apart)
    if paired and purpose.thresholded and apart != purpose.by_difference:
        taken = "the difference of two scores" if purpose.by_difference else "one score alone"
        paired[0].notes.append(
            f"The threshold was chosen on {taken}, and is applied so here, where the two scores "
            f"are {'not ' * apart}probabilities. Are they of the same kind as they were then?"
        )
    elif apart and purpose.thresholded:
        paired[0].notes.append(
            "The two scores of a row are not probabilities, so the threshold applies to the "
            "positive class's minus the other's. For logits, 0 there is 0.5 after softmax."
        )
    return purpose


def _arrange(
    given: Mapping[str, Any], options: FileOptions, purpose: Purpose
) -> Iterator[tuple[str, Columns]]:
    """One split at a time, so that the text of its ids is gone before the next is read."""

    def read(role: str) -> dict[str, Columns]:
        blind = purpose.unlabelled_test and role != "validation"
        labelled = purpose.unlabelled_test or not purpose.classes
        columns = layouts.find_columns(given[role], role, options, labelled=labelled, blind=blind)
        if options.by_line:
            columns = truth_join.by_line(columns, options, 2 if role == "predictions" else 1)
        if role == "predictions":
            splits = layouts.divide(columns)
        else:
            splits = {role: layouts.require_one_split(columns, role)}
        return layouts.without_labels(splits, options) if blind else splits

    batches: Iterable[dict[str, Columns]] = map(read, sorted(given, key="validation".__ne__))
    if options.by_line and (options.truth is None or len(given) > 1):
        raise InputError(
            "--by-line pairs one file of predictions with --truth FILE. For two splits, put both "
            "in one file with a split column, and pass it as --predictions."
        )
    if options.truth is not None and not options.by_line:
        batches = [truth_join.by_id({k: v for each in batches for k, v in each.items()}, options)]
    for splits in batches:
        splits.pop("train", None)
        for name in list(splits):
            yield name, splits.pop(name)


def prepare(columns: Columns, options: FileOptions, purpose: Purpose) -> Split:
    limits.check_rows(len(columns), columns.source)
    progress.report(f"Checking {columns.source}")
    columns, known = settle(columns, options, purpose), purpose.classes or ()
    answers.require_answers(columns, options)
    columns = answers.with_lowest_scores(columns, options, known)
    cluster, guessed_id = (
        columns.one("cluster"),
        "id" in columns.guessed and columns.all("id").get(0),
    )
    if cluster and guessed_id and cluster.name == guessed_id.name and not _are_unique(columns):
        columns = columns.without("id")
    all_ids = list(folds.first_repeat(columns, options).all("id").values())
    positional = ids.are_positions(all_ids)
    if options.drop_missing:
        columns = _without_incomplete(columns, options, known)
    if columns.dropped:
        columns.notes.append(
            f"Dropped {counted(columns.dropped, 'row')} with missing values from {columns.source}."
        )
    counts = _amounts(columns, "count", options)
    if counts is not None and counts.any() and not counts.all():
        # Written out, these rows would not be there, nor would a class or group of theirs.
        columns = columns.take(np.flatnonzero(counts))
    label, prediction = columns.one("label"), columns.one("prediction")
    hashes = _hashes(columns)
    used = ["cluster"] if hashes is None else ["id", "cluster"]
    return Split(
        columns.without("id", "cluster"),
        read_labels(label, options) if label else None,
        answers.read_answers(columns, options, known) if prediction else None,
        hashes,
        positional and hashes is not None,
        former := [] if hashes is None or columns.one("fold") else _former_ids(columns),
        bool(former) and ids.were_positions(all_ids),
        {} if cluster else _recurring(columns, hashes is not None),
        _clusters(cluster, options) if cluster else None,
        {role: name for role, name in columns.names().items() if role in used},
    )


def _are_unique(columns: Columns) -> bool:
    with suppress(InputError):
        return layouts.unique_hashes(columns) is not None
    return False


def _clusters(column: Column, options: FileOptions) -> ids.Hashes:
    hashes, empty = ids.hash_ids([column])
    cells.reject_missing(column, _lacking(column, options) if options.missing else empty, "cluster")
    return hashes


def _lacking(column: Column, options: FileOptions) -> Mask:
    return ids.empty_ids(column, [each for each in options.missing if as_number(each) is None])


def _recurring(columns: Columns, unique: bool) -> dict[str, ids.Hashes]:
    """Id columns that may name clusters: parts of a combined id, or a guess that has repeats."""
    id_columns = list(columns.all("id").values())
    found = (
        {} if unique and len(id_columns) == 1 else {c.name: ids.hash_ids([c]) for c in id_columns}
    )
    return {name: hashes for name, (hashes, empty) in found.items() if not empty.any()}


def _former_ids(columns: Columns) -> list[Callable[[], ids.Hashes | None]]:
    id_columns = list(columns.all("id").values())
    if id_columns[0].implied and "id" in columns.guessed:
        return [lambda: None]
    return [*ids.former_hashes(id_columns)]


def _without_incomplete(columns: Columns, options: FileOptions, known: Sequence[str]) -> Columns:
    incomplete, stand_for = np.zeros(len(columns), bool), np.ones(len(columns))
    unanswered = incomplete.copy()
    for (role, _), column in columns.by_role.items():
        if role == "label":
            found = cells.categories(column, options.missing, limits.CLASSES, "classes")
            incomplete |= Labels(column, found).rows_of("")
        elif role == "prediction":
            unanswered |= answers.lacking(columns, options, known)
        elif role in ("cluster", "fold", "repeat"):
            incomplete |= _lacking(column, options)
        elif role in _NUMERIC_ROLES:
            values, absent = numbers.with_gaps(column, options.missing, _NUMERIC_ROLES[role])
            (unanswered if role.endswith("score") else incomplete)[absent] = True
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
    if columns.one("repeat") and incomplete.any():
        incomplete = folds.in_any_repeat(incomplete, columns, options)
    return columns.drop(incomplete, int(stand_for[incomplete].sum()))


def _amounts(columns: Columns, role: str, options: FileOptions) -> Floats | None:
    column = columns.one(role)
    return numbers.amounts(column, options.missing, role) if column else None


def _group(columns: Columns, column: Column, options: FileOptions) -> Categories:
    found = cells.categories(
        column, options.missing, limits.GROUP_VALUES, "values in a group column"
    )
    if twins := cells.near_twins(found.values):
        columns.notes.append(
            f"In {quoted(column.name)}, {listed(map(quoted, twins))} differ only in case or "
            "punctuation, and are two groups."
        )
    return found


def _hashes(columns: Columns) -> ids.Hashes | None:
    if not columns.all("id"):
        return None
    try:
        return layouts.unique_hashes(columns)
    except InputError:
        if "id" not in columns.guessed or columns.one("fold"):
            raise
    columns.notes.append(
        f"The column {quoted(columns.all('id')[0].name)} of {columns.source} has repeated or empty "
        "values, so it is ignored as an id. Repeat --id-col to combine it with another column."
    )
    return None


def _classes(
    parts: list[Split], options: FileOptions, purpose: Purpose, notes: list[str]
) -> tuple[str, ...]:
    true = [part.true for part in parts if part.true]
    predicted = [part.predicted for part in parts if part.predicted]
    scored = list(dict.fromkeys(name for part in parts for name in part.columns.all("class_score")))
    if purpose.classes:
        if strays := [name for name in scored if name not in purpose.classes]:
            raise InputError(f"The run has no class {listed(map(quoted, strays))} (--class-score).")
        return known_classes(true, predicted, purpose.classes)
    by_score = any(not part.predicted and not part.columns.all("class_score") for part in parts)
    positive = purpose.positive if options.positive is None else options.positive
    if not true:
        return unlabelled_classes(predicted, scored, positive, parts[0].columns.source)
    return resolve_classes(true, predicted, scored, positive, by_score=by_score, notes=notes)


def build(
    part: Split, classes: tuple[str, ...], options: FileOptions, purpose: Purpose
) -> Predictions:
    columns = part.columns
    split = Predictions(
        classes=classes,
        labels=part.true.coded(classes) if part.true else np.zeros(len(columns), np.int16),
        labelled=part.true is not None,
        weights=_amounts(columns, "weight", options),
        counts=_amounts(columns, "count", options),
        groups={
            checked_name(name, "--group-col"): _group(columns, column, options)
            for name, column in columns.all("group").items()
        },
        dropped=columns.dropped,
        ids=part.hashes,
        clusters=part.clusters,
        recurring=part.recurring,
        positions=None if part.hashes is None else np.arange(len(columns), dtype=np.int32),
        positional=part.positional,
        columns=_names(part, classes, purpose),
        **vars(model_outputs(columns, part.predicted, classes, options, purpose)),
    )
    columns.notes.extend(e for role in split.columns for e in columns.doubts.get(role, ()))
    present = np.flatnonzero(np.bincount(split.labels, split.mass))
    if not len(present):
        raise InputError(f"In {columns.source} every weight or count is 0.")
    if len(present) == 1 and split.labelled and not purpose.classes:
        raise one_class(columns.source, classes[present[0]])
    if columns.one("fold"):
        split = folds.by_repeat(split, columns, options)
    former = [partial(_with_ids, split, each, part.formerly_positional) for each in part.former_ids]
    return replace(_in_canonical_order(split), former=former)


def _names(part: Split, classes: tuple[str, ...], purpose: Purpose) -> dict[str, Any]:
    names = (part.columns.without("score") if len(classes) > 2 else part.columns).names()
    if purpose.by_difference and (by_class := part.columns.all("class_score")):
        # Whoever borrows the threshold must make the same score.
        names["difference"] = [by_class[name].name for name in classes[::-1] if name in by_class]
    return names | part.names


def _with_ids(
    split: Predictions, make: Callable[[], ids.Hashes | None], positional: bool
) -> Predictions:
    hashes = make()
    positional = positional and hashes is not None
    return _in_canonical_order(replace(split, ids=hashes, positional=positional))


def _in_canonical_order(split: Predictions) -> Predictions:
    """The same rows in another order are the same data, wherever order says nothing."""
    if split.ids is not None:
        return split.take(np.argsort(split.ids))
    if split.counts is None:
        return split
    keys: list[Any] = [split.clusters, split.folds and split.folds.codes]
    keys += [split.counts, split.weights, *(group.codes for group in split.groups.values())]
    keys += [] if split.class_scores is None else list(split.class_scores.T)
    keys += [split.predicted, split.scores, split.labels]
    return split.take(np.lexsort([key for key in keys if key is not None]))
