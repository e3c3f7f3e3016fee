"""Past the row limit no id comes back, so the engine checks them: repeated, or in both splits."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import pyarrow as pa

from evallog.basics import progress
from evallog.basics.tails import fisher_lower
from evallog.basics.wording import counted, listed, quoted
from evallog.entries.events import Overlap
from evallog.errors import InputError
from evallog.inputs.columns.cells import canonical_label
from evallog.inputs.engines.counts import EngineSplit
from evallog.inputs.engines.table import Frame, collect, engine_errors, rows_of
from evallog.inputs.options import FileOptions

# As for rows that are here: the chance below which agreement is no accident, and the share of the
# rare class whose labels may differ in what are still the same rows.
_SAME_CASES, _SAME_CASES_Z, _RELABELLED = 1e-6, 4.75, 0.05
_NOT_CHECKED = "so rows that validation and test share could pass unseen."


class _Split(NamedTuple):
    # With the columns id0, id1, ..., label, score and mass.
    frame: Frame
    ids: list[str]
    by_class: Counter[str]
    numbered: bool


def shared_ids(
    splits: Mapping[str, EngineSplit], both: bool, options: FileOptions, notes: list[str]
) -> Overlap | None:
    """With `both`, the run has two splits, though `splits` lacks one that is not in an engine."""
    found = {name: _identified(each, options, notes) for name, each in splits.items()}
    if not both:
        return None
    if len(splits) < 2 or len({each.table.frame.implementation for each in splits.values()}) > 1:
        notes.append(f"The splits are not in one engine, {_NOT_CHECKED}")
        return None
    first, second = found["validation"], found["test"]
    if not first or not second or first.ids != second.ids:
        notes.append(f"The splits have no ids to match (--id-col), {_NOT_CHECKED}")
        return None
    progress.report("Counting the ids that the splits share")
    with engine_errors("the ids of both splits, which need one connection or session"):
        pairs = collect(_pairs(first, second)).to_pylist()
    if not pairs:
        notes.append("The engine found no id in both splits.")
        return None
    overlap = _judge(pairs, first, second)
    if (first.numbered or second.numbered) and overlap.evidence != "ids":
        notes.append(f"The ids only number the rows, {_NOT_CHECKED}")
        return None
    return overlap


def _identified(split: EngineSplit, options: FileOptions, notes: list[str]) -> _Split | None:
    columns, source = split.columns, split.table.source
    if not (id_columns := list(columns.all("id").values())):
        return None
    progress.report(f"Checking the ids of {source}")
    ids = {f"id{at}": split.col(each) for at, each in enumerate(id_columns)}
    output, count = split.score or columns.by_role["prediction", None], columns.one("count")
    frame = split.table.frame.filter(~split.lacks_id).select(
        **ids,
        label=split.col(columns.by_role["label", None]),
        score=split.col(output).cast(nw.Float64 if split.score else nw.String),
        mass=split.col(count).cast(nw.Float64) if count else nw.lit(1),
    )
    dropping = options.drop_missing and options.id_col
    empty = 0 if dropping else rows_of(split.table.frame.filter(split.lacks_id))
    repeated = rows_of(frame.group_by(*ids).agg(nw.len()).filter(nw.col("len") > 1))
    if empty or repeated:
        what = counted(empty, "empty id") if empty else counted(repeated, "repeated id")
        names = listed(quoted(each.name) for each in id_columns)
        problem = f"The engine found {what} in {names} of {source}"
        way_on = "Repeat --id-col to combine columns."
        if options.id_col:
            raise InputError(f"{problem}. Ids must be unique. {way_on}")
        notes.append(f"{problem}, so it is ignored as an id. {way_on}")
        return None
    ends = {"low": nw.col("id0").min(), "high": nw.col("id0").max()}
    whole = len(ids) == 1 and pa.types.is_integer(id_columns[0].data.type)
    classes = frame.group_by("label").agg(nw.len(), nw.col("mass").sum(), **ends if whole else {})
    lines = collect(classes).to_pylist()
    by_class: Counter[str] = Counter()
    for line in lines:
        by_class[canonical_label(line["label"])] += int(line["mass"])
    return _Split(frame, list(ids), by_class, whole and _are_numbered(lines))


def _are_numbered(classes: list[dict[str, Any]]) -> bool:
    low = min((each["low"] for each in classes), default=None)
    rows = sum(each["len"] for each in classes)
    return low in (0, 1) and bool(max(each["high"] for each in classes) == low + rows - 1)


def _pairs(first: _Split, second: _Split) -> Frame:
    """For each pair of labels, the shared ids, and the sums that say how their scores agree."""
    ours, theirs = first.frame, second.frame
    types = ours.collect_schema(), theirs.collect_schema()
    for name in [*first.ids, "score"]:
        if types[0][name] != types[1][name]:
            whole = all(each[name].is_numeric() for each in types)
            same_type = nw.col(name).cast(nw.Int64 if whole else nw.String)
            ours, theirs = ours.with_columns(same_type), theirs.with_columns(same_type)
    theirs = theirs.select(*first.ids, other_label="label", other_score="score")
    x, y, mass = nw.col("score"), nw.col("other_score"), nw.col("mass")
    terms = {"same": (x == y).cast(nw.Int32) * mass}
    if all(each["score"].is_numeric() for each in types):
        # One of them may have been saved as float32.
        terms = {"same": ((x - y).abs() <= x.abs() * 2.0**-23).cast(nw.Int32) * mass}
        terms |= {"x": x, "y": y, "xx": x * x, "yy": y * y, "xy": x * y}
    joined = ours.join(theirs, on=first.ids).with_columns(**terms)
    sums = (nw.col(name).cast(nw.Float64).sum() for name in ("mass", *terms))
    return joined.group_by("label", "other_label").agg(nw.len(), *sums)


def _judge(pairs: list[dict[str, Any]], first: _Split, second: _Split) -> Overlap:
    for pair in pairs:
        pair |= {name: canonical_label(pair[name]) for name in ("label", "other_label")}
    classes = [name for name, _ in second.by_class.most_common() if name]
    usual, rare = classes[0], classes[-1]
    agreeing = [each for each in pairs if each["label"] == each["other_label"]]

    def total(among: list[dict[str, Any]], name: str = "mass") -> int:
        return round(sum(each[name] or 0 for each in among))

    def share(among: list[dict[str, Any]], name: str) -> float:
        rare_rows = total([each for each in among if each["label"] == rare], name)
        fewest = max(min(first.by_class[rare], second.by_class[rare]), 1)
        smaller = min(first.by_class.total(), second.by_class.total())
        return max(total(among, name) / smaller, rare_rows / fewest)

    rows, same = total(pairs), total(agreeing, "same")
    if same == rows:
        return Overlap("ids", rows, share(pairs, "mass"))
    ours, theirs = ([p for p in pairs if p[name] != usual] for name in ("label", "other_label"))
    size, both = total(ours), total([each for each in ours if each["other_label"] != usual])
    few_differ = rows - total(agreeing) <= max(1, _RELABELLED * min(size, rows - size))
    if few_differ and fisher_lower(total(theirs) - both, rows - size, both, size) < _SAME_CASES:
        return Overlap("labels", rows, share(pairs, "mass"), _scores_agree(agreeing))
    # Machines recur, and a healthy one may keep its score. A failing one seldom does.
    repeated = total([each for each in agreeing if each["label"] == rare], "same")
    if repeated > total([each for each in ours if each["label"] == rare]) / 2:
        return Overlap("scores", same, share(agreeing, "same"), False)
    return Overlap("recurring", rows, share(pairs, "mass"), False)


def _scores_agree(classes: list[dict[str, Any]]) -> bool:
    """Within classes, beyond chance. Files that are numbered and sorted by class share labels."""
    weighted, rows = 0.0, 0
    for each in classes:
        n = each["len"]
        x, y, xx, yy, xy = (each.get(name) or 0.0 for name in ("x", "y", "xx", "yy", "xy"))
        spreads = xx - x * x / n, yy - y * y / n
        if spreads[0] > 1e-9 * xx and spreads[1] > 1e-9 * yy:
            weighted += n * (xy - x * y / n) / math.sqrt(spreads[0]) / math.sqrt(spreads[1])
            rows += n
    return weighted > _SAME_CASES_Z * math.sqrt(rows)
