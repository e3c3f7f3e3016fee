"""Has an engine check the ids of tables past the row limit, and match them between the splits.

This module only counts. What shared ids mean is decided by the rule that also judges fetched rows.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pyarrow as pa

from evallog.basics import limits, progress
from evallog.basics.messages import option
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.joins import IdJoin, LabelPair, ScoreAgreement, score_agreement
from evallog.datasets.predictions import Floats
from evallog.datasets.scores import SAME_SCORE_RTOL, rounding_between
from evallog.errors import InputError
from evallog.inputs.columns import ids, numbers
from evallog.inputs.columns.cells import canonical_label
from evallog.inputs.columns.classes import class_of
from evallog.inputs.columns.roles import Columns
from evallog.inputs.engines.counts import EngineSplit
from evallog.inputs.engines.evidence import SharedIds
from evallog.inputs.engines.grid import as_floats
from evallog.inputs.engines.table import Frame, collect, engine_errors, rows_of
from evallog.inputs.options import FileOptions

# How many of the shared rows have their two scores compared here, and how many ids of a split
# outside the engine are looked up in it. A judgement: enough to measure a share of 5% to within a
# tenth of itself, and few enough for the text of one query.
SAMPLED_IDS = 10_000


class _Side(NamedTuple):
    """One split's rows, ready for a join. The columns are id0, id1, ..., label, score and rows."""

    frame: Frame
    # Whether `score` holds scores. Otherwise it holds the predicted classes, as text.
    is_scored: bool


class _Numbering(NamedTuple):
    """Says whether a split's ids are just row numbers and, if so, whether its rows are sorted by
    class.
    """

    is_numbered: bool
    is_sorted_by_class: bool = False


def check_ids(split: EngineSplit, notes: list[str]) -> bool:
    """Return whether a split's ids tell its rows apart.

    Empty or repeated ids are an error if the user named the id column, and otherwise get a note.
    """
    if not split.ids:
        return False
    source = split.table.source
    progress.report(f"Checking the ids of {source}")
    empty = 0
    if not any(column.is_clean for column in split.ids):
        empty = rows_of(split.with_lacks_id(split.complete_rows).filter(nw.col("lacks_id")))
    keys = [f"id{at}" for at in range(len(split.ids))]
    rows = _side(split, [not column.is_clean for column in split.ids]).frame
    repeated = 0 if empty else rows_of(rows.group_by(keys).agg(nw.len()).filter(nw.col("len") > 1))
    if not empty and not repeated:
        return True
    names = listed(quoted(column.name) for column in split.columns.all("id").values())
    what = counted(empty, "empty id") if empty else counted(repeated, "repeated id")
    problem = f"The engine found {what} in {names} of {source}"
    way_on = f"Give every row an id, or name several columns in {option('id_col')} to combine them."
    if "id" not in split.columns.guessed:
        raise InputError(f"{problem}. Ids must be unique. {way_on}")
    notes.append(f"{problem}, so it is ignored as an id. {way_on}")
    return False


def _side(split: EngineSplit, as_text: list[bool]) -> _Side:
    """Select the columns for a join, with each id column as text or as the engine stores it."""
    frame = split.complete_rows
    for at, column in enumerate(split.ids):
        if as_text[at]:
            frame = column.with_text(frame, f"id{at}")
        else:
            frame = frame.with_columns(nw.col(column.key).alias(f"id{at}"))
    output = split.col(split.score or split.columns.by_role["prediction", None])
    frame = frame.select(
        *(f"id{at}" for at in range(len(split.ids))),
        label=split.col(split.label),
        score=output.cast(nw.Float64 if split.score else nw.String),
        rows=split.rows_in_line,
    )
    return _Side(frame, split.score is not None)


def join_in_engine(validation: EngineSplit, test: EngineSplit) -> SharedIds:
    """Join two splits that are in one engine on their ids, and sum up the shared rows."""
    progress.report("Counting the ids that the splits share")
    as_text = [
        not (first.is_clean and second.is_clean and first.dtype == second.dtype)
        for first, second in zip(validation.ids, test.ids, strict=True)
    ]
    with engine_errors("the ids of both splits, which need one connection or session"):
        join = _join(_side(validation, as_text), _side(test, as_text))
    if join.pairs:
        join = _with_numbering(join, _numbering(validation), _numbering(test))
    return SharedIds(join)


def look_up_in_engine(
    fetched: Columns, split: EngineSplit, *, fetched_is_test: bool
) -> SharedIds | None:
    """Look up a sample of a fetched split's ids in a split that is in an engine.

    Return None if the fetched split has no usable ids.
    """
    id_columns = list(fetched.all("id").values())
    if len(id_columns) != len(split.ids):
        return None
    hashes, empty = ids.hash_ids(id_columns)
    if empty.all() or ids.repeats(hashes[~empty])[0]:
        return None
    progress.report("Looking up ids in the engine")
    # The rows with the smallest hashes are a random sample, and the same one every time.
    chosen = np.flatnonzero(~empty)[np.argsort(hashes[~empty])[:SAMPLED_IDS]]
    sample = _fetched_side(fetched.take(chosen), split.options, split.score is not None)
    sampled = collect(sample.frame)
    whole = _side(split, [True] * len(id_columns))
    wanted = [
        nw.col(f"id{at}").is_in(sampled[f"id{at}"].unique().to_pylist())
        for at in range(len(id_columns))
    ]
    matches = collect(whole.frame.filter(*wanted).head(limits.ROWS))
    found = whole._replace(frame=_local_frame(matches))
    join = _join(found, sample) if fetched_is_test else _join(sample, found)
    if join.pairs:
        classes = _rows_by_class(whole.frame)
        numbering = _Numbering(ids.are_positions(id_columns))
        if fetched_is_test:
            join = replace(join, first_classes=_respelled(classes, join.second_classes))
            join = _with_numbering(join, _numbering(split), numbering)
        else:
            join = replace(join, second_classes=classes)
            join = _with_numbering(join, numbering, _numbering(split))
    return SharedIds(join, np.count_nonzero(~empty) / len(chosen))


def _fetched_side(columns: Columns, options: FileOptions, as_scores: bool) -> _Side:
    """Convert rows that are already in memory to the table form used for joining two
    splits by id.
    """
    data = {
        f"id{at}": ids.id_text(column, 0, len(columns))
        for at, column in enumerate(columns.all("id").values())
    }
    output = columns.one("score") or columns.by_role["prediction", None]
    count = columns.one("count")
    data["label"] = columns.by_role["label", None].data
    data["rows"] = (
        numbers.amounts(count, options.missing, "count") if count else np.ones(len(columns))
    )
    if as_scores:
        data["score"] = numbers.with_gaps(output, options.missing, "score")[0]
    else:
        data["score"] = output.data.cast(pa.large_string())
    return _Side(_local_frame(pa.table(data)), as_scores)


def _local_frame(table: Any) -> Frame:
    """Wrap an Arrow table for a join, with one type for all its text."""
    is_text = (pa.types.is_string, pa.types.is_string_view, pa.types.is_dictionary)
    fields = [
        field.with_type(pa.large_string()) if any(test(field.type) for test in is_text) else field
        for field in table.schema
    ]
    frame: Frame = nw.from_native(table.cast(pa.schema(fields))).lazy()
    return frame


def _join(first: _Side, second: _Side) -> IdJoin:
    """Count the shared ids for each pair of labels, and see how their scores agree."""
    keys = [name for name in first.frame.collect_schema().names() if name.startswith("id")]
    other = second.frame.select(*keys, other_label="label", other_score="score")
    joined = first.frame.join(other, on=keys)
    sample = collect(joined.select("label", "score", "other_score").head(SAMPLED_IDS))
    if not len(sample):
        return IdJoin([], {}, {}, ScoreAgreement())
    score, other_score = nw.col("score"), nw.col("other_score")
    if first.is_scored and second.is_scored:
        scores = as_floats(sample["score"]), as_floats(sample["other_score"])
        tolerance = rounding_between(*scores) + SAME_SCORE_RTOL * other_score.abs()
        is_same = (score - other_score).abs() <= tolerance
    else:
        scores = _class_codes(sample["score"], sample["other_score"])
        is_same = score.cast(nw.String) == other_score.cast(nw.String)
    joined = joined.with_columns(same=is_same.cast(nw.Int32).cast(nw.Float64) * nw.col("rows"))
    sums = (nw.col(name).sum() for name in ("rows", "same"))
    lines = collect(joined.group_by("label", "other_label").agg(*sums)).to_pylist()

    second_classes = _rows_by_class(second.frame)
    pairs = [
        LabelPair(
            class_of(canonical_label(line["label"]), list(map(str, second_classes))),
            canonical_label(line["other_label"]),
            round(line["rows"]),
            round(line["same"] or 0),
        )
        for line in lines
    ]
    first_classes = _respelled(_rows_by_class(first.frame), second_classes)
    labels = np.array([canonical_label(label) for label in sample["label"].to_pylist()])
    return IdJoin(pairs, first_classes, second_classes, score_agreement(labels, *scores))


def _class_codes(first: Any, second: Any) -> tuple[Floats, Floats]:
    """Return two columns of predicted classes as numbers, with one number for each class."""
    names = [canonical_label(name) for column in (first, second) for name in column.to_pylist()]
    codes = np.unique(names, return_inverse=True)[1].astype(float)
    return codes[: len(first)], codes[len(first) :]


def _rows_by_class(frame: Frame) -> dict[Hashable, int]:
    lines = collect(frame.group_by("label").agg(nw.col("rows").sum()))
    by_class: Counter[Hashable] = Counter()
    for line in lines.to_pylist():
        if name := canonical_label(line["label"]):
            by_class[name] += round(line["rows"])
    return by_class


def _respelled(
    by_class: Mapping[Hashable, int], like: Mapping[Hashable, int]
) -> dict[Hashable, int]:
    """Return one split's row counts by class, with class names respelled to match the other split.

    For example, true becomes 1.
    """
    spellings = list(map(str, like))
    return {class_of(str(name), spellings): rows for name, rows in by_class.items()}


def _with_numbering(join: IdJoin, first: _Numbering, second: _Numbering) -> IdJoin:
    """Return the result of joining two splits by id, marked with which splits' ids are just row
    numbers.
    """
    return replace(
        join,
        first_numbered=first.is_numbered,
        second_numbered=second.is_numbered,
        sorted_by_class=first.is_sorted_by_class or second.is_sorted_by_class,
    )


def _numbering(split: EngineSplit) -> _Numbering:
    """Find out whether a split's ids number its rows from 0 or 1, bare or after one prefix."""
    if len(split.ids) != 1:
        return _Numbering(False)
    (column,) = split.ids
    frame, label = split.table.frame, split.col(split.label)
    if column.dtype.is_integer():
        frame = frame.select(label=label, number=nw.col(column.key), prefix=nw.lit(""))
    else:
        text = nw.col("text")
        digits = text.str.replace_all("^.*[^0-9]", "")
        frame = column.with_text(frame, "text").select(
            label=label,
            number=nw.when(digits.str.contains("^[0-9]{1,18}$")).then(digits).cast(nw.Int64),
            prefix=text.str.replace_all("[0-9]+$", ""),
        )
    number, prefix = nw.col("number"), nw.col("prefix")
    by_label = frame.group_by("label").agg(
        lines=nw.len(),
        numbers=number.count(),
        low=number.min(),
        high=number.max(),
        first_prefix=prefix.min(),
        last_prefix=prefix.max(),
    )
    classes = collect(by_label).to_pylist()
    prefixes = {found[end] for found in classes for end in ("first_prefix", "last_prefix")}
    if len(prefixes) > 1 or any(found["numbers"] != found["lines"] for found in classes):
        return _Numbering(False)
    low, high = min(found["low"] for found in classes), max(found["high"] for found in classes)
    if low not in (0, 1) or high - low + 1 != sum(found["lines"] for found in classes):
        return _Numbering(False)
    stretches = (found["high"] - found["low"] + 1 == found["lines"] for found in classes)
    return _Numbering(True, all(stretches))
