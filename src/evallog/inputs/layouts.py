"""From the tables given to one set of columns a split: pairs of arrays, or one file for both."""

from dataclasses import replace
from typing import Any

import numpy as np

from evallog.basics import limits
from evallog.basics.values import as_number
from evallog.basics.wording import counted, flag, listed, quoted
from evallog.datasets.predictions import Categories, Mask
from evallog.errors import InputError
from evallog.inputs.columns import cells, ids
from evallog.inputs.columns.roles import Columns, Finder, open_with
from evallog.inputs.formats.memory import from_tensors, is_pair, length, memory_table, named_columns
from evallog.inputs.options import FileOptions
from evallog.inputs.split_names import SPLIT_OF
from evallog.inputs.table import Column

SHARED_ROLES = ("group", "weight", "count", "cluster")


def find_columns(
    given: Any, role: str, options: FileOptions, *, labelled: bool, blind: bool = False
) -> Columns:
    """`role` is validation, test, batch, or predictions for a table that holds both splits.

    A `blind` table has test rows whose labels come later. `cross_validate` and the engines hand
    over `Columns` whose roles are known already, and no option that names a column applies to them.
    """
    if isinstance(given, Columns):
        return replace(given, notes=list(given.notes))
    if is_pair(given):
        if blind:
            raise InputError(
                f"{role} must be a table with ids and no labels, not a pair of arrays."
            )
        return _pair_columns(given, role, options)
    both = role == "predictions"
    finder = Finder(open_with(given, role, options, 2 if both else 1), options)
    joined = options.truth is not None
    finder.named("score", "prediction", "class_score", "id", "split")
    finder.named(*SHARED_ROLES, optional=joined or blind)
    if role in ("validation", "predictions"):
        finder.named("fold", "repeat")
    if not joined:
        finder.named("label", optional=blind)
        if labelled and not blind:
            finder.require("label")
        finder.guess("label", insist=True)
    finder.outputs()
    for each, needed in (("id", (joined and not options.by_line) or blind), ("split", both)):
        (finder.require if needed else finder.guess)(each)
    finder.mention_unused()
    return finder.read()


def _pair_columns(pair: Any, role: str, options: FileOptions) -> Columns:
    if named := [name for name in options.in_use if name.endswith("_col") or name == "truth"]:
        raise InputError(
            f"{flag(named[0])} needs a table, but {role} is a pair of arrays. Pass a DataFrame, or "
            "a dict of arrays."
        )
    labels, outputs = map(from_tensors, pair)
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
        limits.check_classes(len(columns))
        if len(columns) == 1:
            return {}
        # pd.DataFrame(matrix) numbers its columns, whatever the classes are.
        numbered = type(getattr(outputs, "columns", None)).__name__ == "RangeIndex"
        if numbered and [name for name, _ in columns] == list(range(len(columns))):
            return dict(enumerate(data for _, data in columns))
        return {cells.canonical_label(name): data for name, data in columns}
    width = length(next(iter(outputs))) if length(outputs) else None
    if width is None or width < 2:
        return {}
    limits.check_classes(width)
    limits.check_rows(len(outputs), f"the {role} data")
    try:
        matrix = np.asarray(_as_lists(outputs), float)
    except (ValueError, TypeError, RuntimeError):
        matrix = None
    if matrix is None or matrix.ndim != 2:
        raise InputError(f"The {role} scores are not a table of numbers.")
    return dict(enumerate(matrix.T))


def _as_lists(rows: Any) -> Any:
    methods = [name for name in ("to_pylist", "to_list") if hasattr(rows, name)]
    return getattr(rows, methods[0])() if methods else rows


def _split_names(column: Column) -> tuple[Categories, list[str | None]]:
    found = cells.categories(column, (), limits.GROUP_VALUES, "values")
    return found, [SPLIT_OF.get(cells.spelling_key(value)) for value in found.values]


def divide(columns: Columns) -> dict[str, Columns]:
    """The rows of a table that holds several splits, by split. Training rows keep only ids."""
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
        for name in ("validation", "test", "training")
    }
    parts = {}
    if len(training := rows.pop("training")):
        only_ids = {role: each for role, each in columns.by_role.items() if role[0] == "id"}
        parts["train"] = replace(columns, by_role=only_ids).take(training)
        columns.notes.append(
            f"{counted(len(training), 'training row')} of {columns.source} left out."
        )
    if not any(map(len, rows.values())):
        raise InputError(f"{columns.source} has neither validation nor test rows.")
    return parts | {
        name: replace(
            columns.without("split", *("fold", "repeat") * (name == "test")).take(ours),
            source=f"{columns.source} ({name} rows)",
        )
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
    # Released versions took a file whose splits have Korean names, so that only gets the note.
    named = {
        split
        for split, word in zip(meanings, found.values, strict=True)
        if cells.spelling_key(word).isascii()
    }
    if len(named - {None}) > 1:
        raise InputError(
            f"{columns.source} is given as the {role} rows, but its column {quoted(column.name)} "
            f"has {listed(map(quoted, found.values))}. Pass it as --predictions FILE --split-col "
            f"{quoted(column.name)}."
        )
    if role != "batch" and set(meanings) not in ({None}, {role}):
        columns.notes.append(
            f"All of {columns.source} is taken as the {role} rows, though its column "
            f"{quoted(column.name)} says {listed(map(quoted, found.values))}."
        )
    return columns.without("split")


def without_labels(splits: dict[str, Columns], options: FileOptions) -> dict[str, Columns]:
    """The splits of a blind table: validation has all that it needs, and test has no label."""
    if validation := splits.get("validation"):
        if validation.one("label") is None:
            raise InputError(f"{validation.source} has no labels. Name them with --label-col.")
        for role, name in lacking_shared(validation, options):
            raise InputError(f"{validation.source} has no column {quoted(name)} (--{role}-col).")
    if (test := splits.get("test")) is None:
        return splits
    if label := test.one("label"):
        found = cells.categories(label, options.missing, limits.CLASSES, "classes")
        if (filled := np.array([bool(each) for each in found.values])[found.codes]).any():
            raise InputError(
                f"{label.at(int(filled.argmax()))}: the test rows have labels, so they are not "
                "blind. Record such a run with `evallog record`."
            )
    # Columns that only the validation rows fill may come with the labels.
    kept = {
        role: column
        for role, column in test.without("label").by_role.items()
        if role[0] not in SHARED_ROLES or not cells.empty_rows(column, options.missing).all()
    }
    return splits | {"test": replace(test, by_role=kept, guessed=test.guessed - {"id"})}


def unique_hashes(columns: Columns) -> ids.Hashes:
    """The hashes of the ids, or an error if any is empty or repeated."""
    id_columns = list(columns.all("id").values())
    hashes, empty = ids.hash_ids(id_columns)
    cells.reject_missing(id_columns[0], empty, "id")
    repeat = columns.one("repeat")
    repeated, rows = ids.repeats(ids.hash_ids([*id_columns, repeat])[0] if repeat else hashes)
    way_on = "Ids must be unique; repeat --id-col to combine columns."
    if columns.one("fold"):
        way_on = (
            "A row is held out once in each repeat. Name the repeats with --repeat-col or, if this "
            "is a patient or machine, give it as --cluster-col."
        )
    if repeated:
        raise InputError(
            f"{columns.source} has {counted(repeated, 'repeated id')} in "
            f"{listed(quoted(column.name) for column in id_columns)}, such as "
            f"{shown_id(columns, rows[0])} ({listed(map(id_columns[0].place, rows))}). {way_on}"
        )
    return hashes


def shown_id(columns: Columns, row: int) -> str:
    parts = (ids.id_text(column, row, 1)[0].as_py() for column in columns.all("id").values())
    return quoted(", ".join(parts))


def lacking_ids(columns: Columns, options: FileOptions) -> Mask:
    words = [token for token in options.missing if as_number(token) is None]
    lacking = [ids.empty_ids(column, words) for column in columns.all("id").values()]
    everywhere: Mask = np.all(lacking, axis=0)
    return everywhere


def lacking_shared(columns: Columns, options: FileOptions) -> list[tuple[str, str]]:
    """The role and name of each group, weight, count or cluster column that is named in vain."""
    wanted: list[tuple[str, str | None, str | None]] = [
        ("group", name, name) for name in options.group_col
    ]
    wanted += [(role, None, getattr(options, f"{role}_col")) for role in SHARED_ROLES[1:]]
    return [
        (r, name) for r, key, name in wanted if name is not None and (r, key) not in columns.by_role
    ]
