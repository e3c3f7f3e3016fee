"""From the tables given to one set of columns a split: pairs, one file for both, a truth file."""

from collections.abc import Collection, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from evallog import limits
from evallog.errors import InputError
from evallog.inputs import cells, ids
from evallog.inputs.memory import is_pair, memory_table, named_columns
from evallog.inputs.options import FileOptions
from evallog.inputs.roles import Columns, Finder, open_with
from evallog.inputs.table import Column
from evallog.predictions import Categories
from evallog.wording import counted, flag, listed, quoted

_SPLIT_WORDS = {
    **dict.fromkeys(["validation", "valid", "validate", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
    **dict.fromkeys(["train", "training"], "train"),
}
_SHARED_ROLES = ("group", "weight", "count")


def find_columns(given: Any, role: str, options: FileOptions, *, labelled: bool) -> Columns:
    """`role` is validation, test, batch, or predictions for a table that holds both splits."""
    if is_pair(given):
        return _pair_columns(given, role, options)
    both = role == "predictions"
    finder = Finder(open_with(given, role, options, 2 if both else 1), options)
    joined = options.truth is not None
    finder.named("score", "prediction", "class_score", "id", "split")
    finder.named(*_SHARED_ROLES, optional=joined)
    if not joined:
        finder.named("label")
        if labelled:
            finder.require("label")
        finder.guess("label", insist=True)
    finder.outputs()
    for each, needed in (("id", joined), ("split", both)):
        (finder.require if needed else finder.guess)(each)
    finder.mention_unused()
    return finder.read()


def _pair_columns(pair: Any, role: str, options: FileOptions) -> Columns:
    if named := [name for name in options.in_use if name.endswith("_col") or name == "truth"]:
        raise InputError(
            f"{flag(named[0])} needs a table, but {role} is a pair of arrays. Pass a DataFrame, or "
            "a dict of arrays."
        )
    labels, outputs = pair
    by_class = _scores_by_class(outputs, role)
    data = {f"scores of {name}": each for name, each in by_class.items()} or {"scores": outputs}
    table = memory_table({"labels": labels, **data}, role, 1)
    output_roles = [("class_score", name) for name in by_class] or [("prediction", None)]
    roles = [("label", None), *output_roles]
    columns = table.read(range(len(roles))).values()
    return Columns(table.source, dict(zip(roles, columns, strict=True)), frozenset({"pair"}))


def _scores_by_class(outputs: Any, role: str) -> dict[Any, Any]:
    """By class for a table, by place for a matrix such as predict_proba's; else nothing."""
    if (columns := named_columns(outputs)) is not None:
        return {cells.canonical_label(name): data for name, data in columns}
    first = next(iter(outputs), None) if isinstance(outputs, Collection) else None
    if not isinstance(first, Sized) or isinstance(first, str | bytes) or len(first) < 2:
        return {}
    try:
        return dict(enumerate(np.asarray(outputs, float).T))
    except (ValueError, TypeError):
        raise InputError(f"The {role} scores are not a table of numbers.") from None


def _split_names(column: Column) -> tuple[Categories, list[str | None]]:
    found = cells.categories(column, (), limits.GROUP_VALUES, "values")
    return found, [_SPLIT_WORDS.get(cells.spelling_key(value)) for value in found.values]


def divide(columns: Columns) -> dict[str, Columns]:
    """The validation and test rows of a table that holds both."""
    column = columns.one("split")
    assert column is not None
    found, meanings = _split_names(column)
    if None in meanings:
        code = meanings.index(None)
        raise InputError(
            f"{column.at(int((found.codes == code).argmax()))}: {quoted(found.values[code])} is "
            f"not a split. The column has {listed(map(quoted, found.values))}; it may hold "
            "validation, test and train."
        )
    rows = {
        name: np.flatnonzero(np.array([each == name for each in meanings])[found.codes])
        for name in ("validation", "test", "train")
    }
    if len(training := rows.pop("train")):
        columns.notes.append(
            f"{counted(len(training), 'training row')} of {columns.source} left out."
        )
    if not any(map(len, rows.values())):
        raise InputError(f"{columns.source} has neither validation nor test rows.")
    return {
        name: replace(columns.without("split").take(ours), source=f"{columns.source} ({name} rows)")
        for name, ours in rows.items()
        if len(ours)
    }


def require_one_split(columns: Columns, role: str) -> Columns:
    """A file given as one split must not say that it holds several."""
    column = columns.one("split")
    if column is None:
        return columns
    try:
        found, meanings = _split_names(column)
    except InputError:
        return columns.without("split")
    if len(set(meanings) - {None}) > 1:
        raise InputError(
            f"{columns.source} is given as the {role} rows, but its column {quoted(column.name)} "
            f"has {listed(map(quoted, found.values))}. Pass it as --predictions FILE --split-col "
            f"{quoted(column.name)}."
        )
    return columns.without("split")


def unique_hashes(columns: Columns) -> tuple[ids.Hashes, list[Any]]:
    """The hashes of the ids and their text, or an error if any is empty or repeated."""
    id_columns = list(columns.all("id").values())
    texts = [ids.id_text(column) for column in id_columns]
    cells.reject_missing(id_columns[0], ids.empty_ids(texts), "id")
    hashes = ids.hash_ids(texts)
    repeated, rows = ids.repeats(hashes)
    if repeated:
        raise InputError(
            f"{columns.source} has {counted(repeated, 'repeated id')} in "
            f"{listed(quoted(column.name) for column in id_columns)}, such as "
            f"{_shown(texts, rows[0])} ({listed(map(id_columns[0].place, rows))}). Ids must be "
            "unique; repeat --id-col to combine columns."
        )
    return hashes, texts


def _shown(texts: list[Any], row: int) -> str:
    return quoted(", ".join(text[row].as_py() for text in texts))


def join_truth(splits: dict[str, Columns], options: FileOptions) -> dict[str, Columns]:
    """Adds the truth file's labels, and any groups or weights that only it has."""
    finder = Finder(open_with(options.truth, "truth", options, len(splits)), options)
    finder.named("label", "id")
    finder.named(*_SHARED_ROLES, optional=True)
    finder.require("label")
    finder.require("id")
    truth = finder.read()
    known, texts = unique_hashes(truth)
    order = np.argsort(known)
    used = np.zeros(len(known), bool)
    joined = {}
    for name, columns in splits.items():
        hashes, own_texts = unique_hashes(columns)
        rows = order[np.minimum(np.searchsorted(known, hashes, sorter=order), len(known) - 1)]
        unmatched = known[rows] != hashes
        _reject_unmatched(columns, own_texts, unmatched, f"no label in {truth.source}", options)
        used[rows[~unmatched]] = True
        from_truth = truth.without("id").take(rows[~unmatched]).by_role
        kept = columns.drop(unmatched)
        joined[name] = replace(kept, by_role=from_truth | kept.by_role)
        _require_shared(joined[name], finder)
    _reject_unmatched(truth, texts, ~used, "no prediction", options)
    # Labels without a prediction belong to no split; they count against the one that is reported.
    last = "test" if "test" in joined else next(iter(joined))
    joined[last] = replace(joined[last], dropped=joined[last].dropped + int((~used).sum()))
    return joined


def _require_shared(joined: Columns, finder: Finder) -> None:
    options = finder.options
    wanted: list[tuple[str, str | None, str | None]] = [
        ("group", name, name) for name in options.group_col
    ]
    wanted += [("weight", None, options.weight_col), ("count", None, options.count_col)]
    for role, key, name in wanted:
        if name is not None and (role, key) not in joined.by_role:
            finder.table.require(name, f"--{role}-col; nor has {joined.source}")


def _reject_unmatched(
    columns: Columns, texts: list[Any], unmatched: Any, lack: str, options: FileOptions
) -> None:
    if unmatched.any() and (not options.drop_missing or unmatched.all()):
        row = int(unmatched.argmax())
        raise InputError(
            f"{columns.source} has {counted(int(unmatched.sum()), 'unmatched id')} with {lack}, "
            f"such as {_shown(texts, row)} ({columns.all('id')[0].place(row)}). Complete the "
            "files, or leave such rows out with --drop-missing."
        )
