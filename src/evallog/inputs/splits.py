"""Reads all splits of one run together, so that they agree on the classes and the score."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import or_
from typing import Any

import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.messages import option
from evallog.basics.terms import ABSTAINED
from evallog.basics.threads import ROWS_WORTH_A_THREAD, at_once
from evallog.basics.values import name as checked_name
from evallog.basics.wording import listed, quoted
from evallog.datasets.ordering import order_of_hashes
from evallog.datasets.predictions import Categories, Predictions, class_totals
from evallog.datasets.series import time_ranks
from evallog.errors import InputError
from evallog.inputs import assumptions, folds, layouts, truth_join
from evallog.inputs.columns import cells, ids, label_lists, numbers
from evallog.inputs.columns.classes import (
    known_classes,
    one_class,
    resolve_classes,
    unlabelled_classes,
)
from evallog.inputs.columns.outputs import (
    model_outputs,
    name_class_scores,
    one_score_tells,
)
from evallog.inputs.columns.roles import Columns, open_with
from evallog.inputs.formats.memory import is_pair
from evallog.inputs.formats.opening import delimited_bytes
from evallog.inputs.options import FileOptions
from evallog.inputs.preparing import PreparedSplit, amounts, prepare
from evallog.inputs.purpose import Purpose
from evallog.inputs.table import Column

_BOTH_SPLITS = ("validation", "test")
# Judgements: a smaller file is read too quickly to gain from a thread, and the text of two larger
# files would take more memory than any later step of `record`.
_LEAST_BYTES_AT_ONCE, _MOST_BYTES_AT_ONCE = 2**20, 40 * 2**20


def read_splits(
    given: Mapping[str, Any], options: FileOptions, purpose: Purpose
) -> tuple[dict[str, Predictions], list[str]]:
    """Read the inputs of a run or batch, and return the rows by split and notes for the user.

    The keys of `given` are "validation", "test", "batch", or "predictions" for both splits in one
    table.
    """
    check_sources(given, options, purpose)
    if options.label_score:
        raise InputError(
            f"{option('label_score')} names one label of several, but this experiment has one "
            f"label a row. {label_lists.multi_label_advice()} For one label, name its columns "
            f"with {option('label_col')} and {option('score_col')}."
        )
    if _can_be_read_at_once(given, options, purpose):
        validation, test = (
            partial(_prepared, {role: given[role]}, options, purpose) for role in _BOTH_SPLITS
        )
        parts = or_(*at_once(validation, test, worthwhile=True))
    else:
        parts = _prepared(given, options, purpose)
    if purpose.unlabelled_test and "validation" in parts:
        purpose = replace(purpose, classes=None)
    notes: list[str] = []
    true = [part.true for part in parts.values() if part.true]
    for name, part in parts.items():
        named = name_class_scores(part.columns, true, purpose.classes or ())
        parts[name] = replace(part, columns=named)
    try:
        classes = _classes(list(parts.values()), options, purpose, notes)
    except InputError as error:
        doubts = dict.fromkeys(
            doubt for part in parts.values() for doubt in part.columns.doubts.get("label", ())
        )
        # A class may be missing only because its rows were dropped.
        dropped = [
            note for part in parts.values() if part.columns.dropped for note in part.columns.notes
        ]
        raise InputError(" ".join([error.message, *doubts, *dropped]), error.code) from None
    if len(classes) == 2:
        purpose = _with_scale([part.columns for part in parts.values()], classes, options, purpose)
    del part, true
    splits, split_notes = _built(parts, classes, options, purpose)
    notes += split_notes
    pa.default_memory_pool().release_unused()
    if options.positive is None and purpose.positive is None and not purpose.classes:
        notes += assumptions.positive_is_majority(next(iter(splits.values())))
    *_, measured = splits.values()
    notes += assumptions.threshold_off_scale(measured, purpose.threshold)
    notes += assumptions.threshold_between_floats(measured, purpose.threshold)
    return splits, list(dict.fromkeys(notes))


def _can_be_read_at_once(given: Mapping[str, Any], options: FileOptions, purpose: Purpose) -> bool:
    """Return whether the inputs are two large text files that are each read without the other."""
    if options.truth is not None or purpose.unlabelled_test or given.keys() != {*_BOTH_SPLITS}:
        return False
    return all(
        _LEAST_BYTES_AT_ONCE <= delimited_bytes(source) <= _MOST_BYTES_AT_ONCE
        for source in given.values()
    )


def _prepared(
    given: Mapping[str, Any], options: FileOptions, purpose: Purpose
) -> dict[str, PreparedSplit]:
    """Read the inputs one after another, and return their splits by name, validation first."""
    parts: dict[str, PreparedSplit] = {}
    for name, columns in _arrange(given, options, purpose):
        split_purpose = purpose
        if purpose.unlabelled_test and name == "validation":
            split_purpose = purpose = replace(purpose, classes=None)
        elif purpose.unlabelled_test and (known := parts.get("validation")) and known.true:
            split_purpose = replace(purpose, classes=known.true.values)
        parts[name] = prepare(columns, options, split_purpose)
        del columns
        pa.default_memory_pool().release_unused()
    return parts


def _built(
    parts: dict[str, PreparedSplit],
    classes: tuple[str, ...],
    options: FileOptions,
    purpose: Purpose,
) -> tuple[dict[str, Predictions], list[str]]:
    """Turn prepared splits into `Predictions`, and return those by split with the splits' notes.

    Each split is removed from `parts`, so that its columns are freed as soon as it is built.
    """

    def build_some(names: list[str]) -> dict[str, Predictions]:
        return {name: build(parts.pop(name), classes, options, purpose) for name in names}

    names, notes = list(parts), [part.columns.notes for part in parts.values()]
    smallest = min(len(part.columns) for part in parts.values())
    first, others = at_once(
        partial(build_some, names[:1]),
        partial(build_some, names[1:]),
        worthwhile=len(names) > 1 and smallest >= ROWS_WORTH_A_THREAD,
    )
    return first | others, [note for of_split in notes for note in of_split]


def check_sources(given: Mapping[str, Any], options: FileOptions, purpose: Purpose) -> None:
    """Raise an error if the inputs cannot be read together, or not for this purpose."""
    sources = (*given.values(), options.truth)
    if sum(isinstance(source, str) and source == "-" for source in sources) > 1:
        raise InputError(
            "Only one file can come from standard input (`-`). Give the rest as paths."
        )
    for name in ("truth", "count_col") if purpose.unlabelled_test else ():
        if name in options.in_use:
            raise InputError(
                f"{option(name)} does not go with test rows whose labels come later and are "
                "matched by id. Leave it out."
            )


def _with_scale(
    parts: list[Columns], classes: tuple[str, ...], options: FileOptions, purpose: Purpose
) -> Purpose:
    """Decide whether each row's two class scores are replaced by their difference, in
    every split.
    """
    paired = [part for part in parts if part.all("class_score")]
    if purpose.unsourced and not paired and not any(part.one("score") for part in parts):
        hint = parts[0].score_hint or f" Name one with {option('score_col')}."
        raise InputError(
            f"No score column was found in {parts[0].source}, so there is no threshold to choose."
            f"{hint} To record the predicted classes as they are, say where their threshold came "
            f"from with {option('threshold_source')}: validation, fixed (a default, chosen without "
            "data) or external."
        )
    apart = not all(one_score_tells(part, classes, options) for part in paired)
    if purpose.by_difference is None:
        purpose = replace(purpose, by_difference=apart)
    if paired and purpose.thresholded and apart != purpose.by_difference:
        taken = "the difference of two scores" if purpose.by_difference else "one score alone"
        kind = "not probabilities" if apart else "probabilities"
        paired[0].notes.append(
            f"The threshold was chosen on {taken}, and is applied so here, where the two scores "
            f"are {kind}. Check that the model gives the same kind of scores as it did then."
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
    """Yield the name and columns of each split, validation first, with any truth file joined.

    The splits are read one at a time, so that the text of one split's ids is freed before the next.
    """

    def read(role: str) -> dict[str, Columns]:
        blind = purpose.unlabelled_test and role != "validation"
        labelled = purpose.unlabelled_test or not purpose.classes
        source, split_count = given[role], 2 if role == "predictions" else 1
        if options.by_line and not is_pair(source):
            source = open_with(source, role, options, split_count)
        columns = layouts.find_columns(source, role, options, labelled=labelled, blind=blind)
        if options.by_line:
            truth = truth_join.truth_finder(options.truth, options, split_count)
            columns = truth_join.by_line(columns, source, truth)
        if role == "predictions":
            splits = layouts.divide(columns)
        else:
            splits = {role: layouts.require_one_split(columns, role)}
        return layouts.without_labels(splits, options) if blind else splits

    batches: Iterable[dict[str, Columns]] = map(
        read, sorted(given, key=lambda role: role != "validation")
    )
    truth_join.check_by_line(options, len(given))
    if options.truth is not None and not options.by_line:
        unjoined = {name: columns for batch in batches for name, columns in batch.items()}
        truth = truth_join.truth_finder(options.truth, options, len(unjoined.keys() - {"train"}))
        batches = [truth_join.by_id(unjoined, truth, purpose)]
    for splits in batches:
        splits.pop("train", None)
        for name in list(splits):
            yield name, splits.pop(name)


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


def _classes(
    parts: list[PreparedSplit], options: FileOptions, purpose: Purpose, notes: list[str]
) -> tuple[str, ...]:
    true = [part.true for part in parts if part.true]
    predicted = [part.predicted for part in parts if part.predicted]
    scored = list(dict.fromkeys(name for part in parts for name in part.columns.all("class_score")))
    if purpose.classes:
        if strays := [name for name in scored if name not in purpose.classes]:
            raise InputError(
                f"The run has no class {listed(map(quoted, strays))}. Give {option('class_score')} "
                f"only for its classes, {listed(map(quoted, purpose.classes))}."
            )
        return known_classes(true, predicted, purpose.classes)
    by_score = any(not part.predicted and not part.columns.all("class_score") for part in parts)
    positive = purpose.positive if options.positive is None else options.positive
    if not true:
        return unlabelled_classes(predicted, scored, positive, parts[0].columns.source)
    return resolve_classes(true, predicted, scored, positive, by_score=by_score, notes=notes)


def build(
    part: PreparedSplit, classes: tuple[str, ...], options: FileOptions, purpose: Purpose
) -> Predictions:
    """Turn a prepared split into `Predictions` with the given classes, in canonical row order."""
    columns = part.columns
    labels, has_label = np.zeros(len(columns), np.int16), None
    if part.true:
        labels = part.true.coded(classes)
        if (unlabelled := part.true.found.codes == ABSTAINED).any():
            labels[unlabelled], has_label = 0, ~unlabelled
    split = Predictions(
        classes=classes,
        labels=labels,
        has_label=has_label,
        labelled=part.true is not None,
        weights=amounts(columns, "weight", options),
        counts=amounts(columns, "count", options),
        groups={
            checked_name(name, option("group_col")): _group(columns, column, options)
            for name, column in columns.all("group").items()
        },
        amounts={
            name: numbers.amounts(column, options.missing, "amount")
            for name, column in columns.all("amount").items()
        },
        dropped=columns.dropped,
        ids=part.hashes,
        clusters=part.clusters,
        times=part.times,
        time_ranks=None if part.times is None else time_ranks(part.times, part.clusters),
        recurring=part.recurring,
        positions=None if part.hashes is None else np.arange(len(columns), dtype=np.int32),
        positional=part.positional,
        columns=_names(part, classes, purpose),
        **vars(model_outputs(columns, part.predicted, classes, options, purpose)),
    )
    columns.notes.extend(doubt for role in split.columns for doubt in columns.doubts.get(role, ()))
    present = np.flatnonzero(class_totals(split.labels, split.mass, len(classes)))
    if not len(present):
        raise InputError(f"In {columns.source} every weight or count is 0. Check that column.")
    if len(present) == 1 and split.labelled and not purpose.classes:
        raise one_class(columns.source, classes[present[0]])
    if columns.one("fold"):
        split = folds.by_repeat(split, columns, options)
    former = [
        partial(_with_ids, split, former_ids, part.formerly_positional)
        for former_ids in part.former_ids
    ]
    return replace(_in_canonical_order(split), former=former)


def _names(part: PreparedSplit, classes: tuple[str, ...], purpose: Purpose) -> dict[str, Any]:
    """Return the names of the columns that a split was read from, by role, for the run to keep."""
    names = (part.columns.without("score") if len(classes) > 2 else part.columns).names()
    if purpose.by_difference and (by_class := part.columns.all("class_score")):
        # A later run that uses this run's threshold must compute the same difference.
        names["difference"] = [by_class[name].name for name in classes[::-1] if name in by_class]
    return names | part.names


def _with_ids(
    split: Predictions, make: Callable[[], ids.Hashes | None], positional: bool
) -> Predictions:
    hashes = make()
    positional = positional and hashes is not None
    return _in_canonical_order(replace(split, ids=hashes, positional=positional))


def _in_canonical_order(split: Predictions) -> Predictions:
    """Sort rows by id, or counted rows by value, so that a fingerprint ignores the file's order.

    Other rows keep their order, which is all that identifies them.
    """
    if split.ids is not None:
        return split.take(order_of_hashes(split.ids))
    if split.counts is None:
        return split
    keys: list[Any] = [split.clusters, split.folds and split.folds.codes]
    keys += [split.counts, split.weights, *(group.codes for group in split.groups.values())]
    keys += split.amounts.values()
    keys += [] if split.class_scores is None else list(split.class_scores.T)
    keys += [split.predicted, split.scores, split.labels, split.has_label]
    return split.take(np.lexsort([key for key in keys if key is not None]))
