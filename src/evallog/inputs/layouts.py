"""Turns a table, a pair of arrays, or one table with both splits into columns for each split."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.messages import Placeholder, option
from evallog.basics.messages import options as spelled_options
from evallog.basics.values import as_number
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.predictions import Categories, Mask
from evallog.errors import InputError
from evallog.inputs import rounded_ids
from evallog.inputs.columns import cells, ids, label_lists
from evallog.inputs.columns.roles import Columns, Finder, open_with
from evallog.inputs.formats.memory import from_tensors, is_pair, length, memory_table, named_columns
from evallog.inputs.options import FileOptions
from evallog.inputs.split_names import SPLIT_OF
from evallog.inputs.table import Column, is_text

# The roles that describe a row and not a model, so that the file of labels may hold them too.
SHARED_ROLES = ("group", "weight", "count", "cluster", "time", "amount")


def find_columns(
    given: Any, role: str, options: FileOptions, *, labelled: bool, blind: bool = False
) -> Columns:
    """Open an input, and find and read the columns that a run needs from it.

    `role` is "validation", "test", "batch", or "predictions" for a table that holds both splits. A
    `blind` table has test rows whose labels come later. `cross_validate` and the engines hand over
    `Columns` whose roles are known already, and no option that names a column applies to those.
    """
    if isinstance(given, Columns):
        return replace(given, notes=list(given.notes))
    if is_pair(given):
        if blind:
            raise blind_pair(role)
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
    finder.remembered("score", "prediction", "class_score", "id", *SHARED_ROLES)
    if not joined:
        finder.remembered("label")
        if labelled and not blind:
            finder.require("label")
        finder.guess("label", insist=True)
    finder.outputs()
    finder.ids_and_split(by_id=blind or (joined and not options.by_line), both=both)
    finder.files_as_series()
    finder.mention_unused()
    return finder.read()


def blind_pair(role: str) -> InputError:
    """Return the error for a pair of arrays that is given as rows whose labels come later."""
    return InputError(
        f"{role} must be a table with ids and no labels, not a pair of arrays, because its "
        "labels are joined by id later. Pass a DataFrame, or a dict of arrays."
    )


def reject_table_options(role: str, options: FileOptions) -> None:
    """Raise an error if a pair of arrays is given with an option or a plan that needs a table."""
    if named := [name for name in options.in_use if name.endswith("_col") or name == "truth"]:
        raise InputError(
            f"{option(named[0])} needs a table, but {role} is a pair of arrays. Pass a DataFrame, "
            "or a dict of arrays."
        )
    if options.amounts:
        raise InputError(
            f"The plan prices each row by {listed(map(quoted, options.amounts))}, but {role} is a "
            "pair of arrays. Pass a DataFrame, or a dict of arrays, that has the amounts too."
        )


def _pair_columns(pair: Any, role: str, options: FileOptions) -> Columns:
    reject_table_options(role, options)
    labels, outputs = map(from_tensors, pair)
    named = named_columns(labels)
    if named and len(named) > 1:
        raise InputError(
            f"In the {role} data, 'labels' has {len(named):,} columns, but this experiment "
            f"needs one value a row. {label_lists.multi_label_advice()}"
        )
    if length(labels) and named is None and length(next(iter(labels))) is not None:
        # Predicted lists of labels would otherwise be rejected as a faulty table of scores.
        label_lists.reject(memory_table({"labels": labels}, role, 1).read([0])[0])
    by_class = _scores_by_class(outputs, role)
    data = {f"scores of {name}": scores for name, scores in by_class.items()} or {"scores": outputs}
    table = memory_table({"labels": labels, **data}, role, 1)
    output_roles = [("class_score", name) for name in by_class] or [("prediction", None)]
    roles = [("label", None), *output_roles]
    columns = table.read(range(len(roles))).values()
    return Columns(table.source, dict(zip(roles, columns, strict=True)), frozenset({"pair"}))


def _scores_by_class(outputs: Any, role: str) -> dict[Any, Any]:
    """Split the second array of a pair into a score column for each class.

    The keys are classes for a table, and positions for a matrix such as that of predict_proba. The
    result is empty if there is only one value a row.
    """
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
        raise InputError(
            f"The {role} scores are not a table of numbers. Give one number a row, or one for "
            "each class in every row."
        )
    return dict(enumerate(matrix.T))


def _as_lists(rows: Any) -> Any:
    methods = [name for name in ("to_pylist", "to_list") if hasattr(rows, name)]
    return getattr(rows, methods[0])() if methods else rows


def _split_names(column: Column) -> tuple[Categories, list[str | None]]:
    """Return the values of a split column, and the split that each value means, if any."""
    found = cells.categories(column, (), limits.GROUP_VALUES, "values")
    return found, [SPLIT_OF.get(cells.spelling_key(value)) for value in found.values]


def divide(columns: Columns) -> dict[str, Columns]:
    """Divide a table that holds several splits by split. Of training rows only the ids are kept."""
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
        name: np.flatnonzero(np.array([meaning == name for meaning in meanings])[found.codes])
        for name in ("validation", "test", "training")
    }
    parts = {}
    if len(training := rows.pop("training")):
        parts["train"] = columns.only("id").take(training)
        columns.notes.append(
            f"{counted(len(training), 'training row')} of {columns.source} left out."
        )
    if not any(map(len, rows.values())):
        raise InputError(
            f"{columns.source} has neither validation nor test rows. Add predictions for rows that "
            "the model was not trained on."
        )
    for name, split_rows in rows.items():
        if len(split_rows):
            unused = ("split", "fold", "repeat") if name == "test" else ("split",)
            part = columns.without(*unused).take(split_rows)
            parts[name] = replace(part, source=f"{columns.source} ({name} rows)")
    return parts


def require_one_split(columns: Columns, role: str) -> Columns:
    """Raise an error if a file that was given as one split has a column that names several."""
    column = columns.one("split")
    if column is None:
        return columns
    try:
        found, meanings = _split_names(column)
    except InputError:
        return columns.without("split")
    # Earlier releases accepted such a file if its splits had Korean names. It gets only the note.
    named = {
        split
        for split, word in zip(meanings, found.values, strict=True)
        if cells.spelling_key(word).isascii()
    }
    if len(named - {None}) > 1:
        raise InputError(
            f"{columns.source} is given as the {role} rows, but its column {quoted(column.name)} "
            f"has {listed(map(quoted, found.values))}. Pass it as "
            f"{spelled_options(predictions=Placeholder('FILE'), split_col=column.name)}."
        )
    if role != "batch" and set(meanings) not in ({None}, {role}):
        columns.notes.append(
            f"All of {columns.source} is taken as the {role} rows, though its column "
            f"{quoted(column.name)} says {listed(map(quoted, found.values))}."
        )
    return columns.without("split")


def without_labels(splits: dict[str, Columns], options: FileOptions) -> dict[str, Columns]:
    """Check the splits of a submission: validation must have labels, and test must have none.

    The test split is returned without its empty columns, which may come later with the labels.
    """
    if validation := splits.get("validation"):
        if not validation.all("label"):
            raise InputError(
                f"{validation.source} has no labels. Name them with {option('label_col')}."
            )
        for role, name in lacking_shared(validation, options):
            raise InputError(
                f"{validation.source} has no column {quoted(name)} "
                f"({option(options.keyword_for(role, name))}). The "
                "threshold is chosen on these rows, so add the column to them."
            )
    if (test := splits.get("test")) is None:
        return splits
    if label := test.one("label"):
        reject_test_labels(label, options)
    # Columns that only the validation rows fill may come with the labels.
    kept = {
        (role, key): column
        for (role, key), column in test.without("label").by_role.items()
        if role not in SHARED_ROLES or not cells.empty_rows(column, options.missing).all()
    }
    return splits | {"test": replace(test, by_role=kept, guessed=test.guessed - {"id"})}


def reject_test_labels(label: Column, options: FileOptions) -> None:
    """Raise an error if any cell is filled in a column of labels of rows that should be blind."""
    found = cells.categories(label, options.missing, limits.CLASSES, "classes")
    if (filled := np.array([bool(value) for value in found.values])[found.codes]).any():
        raise InputError(
            f"{label.at(int(filled.argmax()))}: the test rows have labels, so they are not "
            "blind. Record such a run with `evallog record`."
        )


def unique_hashes(columns: Columns) -> ids.Hashes:
    """Return the hashes of the rows' ids, or raise an error if any id is empty or repeated."""
    id_columns = list(columns.all("id").values())
    hashes, empty = ids.hash_ids(id_columns)
    cells.reject_missing(id_columns[0], empty, "id")
    repeat = columns.one("repeat")
    repeated, rows = ids.repeats(ids.hash_ids([*id_columns, repeat])[0] if repeat else hashes)
    if repeated:
        way_on = f"Ids must be unique; give several columns to {option('id_col')} to combine them."
        if rounded_ids.first_rounded(id_columns[0], np.array(rows)) is not None:
            way_on = rounded_ids.CAUSE
        elif columns.one("fold"):
            name_repeats = "" if repeat else f"Name the repeats with {option('repeat_col')}. "
            way_on = (
                f"A row is held out once in each repeat. {name_repeats}If the file holds several "
                "models or settings, record each as a run. If the column names a patient or "
                f"machine, give it as {option('cluster_col')}."
            )
        raise InputError(
            f"{columns.source} has {counted(repeated, 'repeated id')} in "
            f"{listed(quoted(column.name) for column in id_columns)}, such as "
            f"{shown_id(columns, rows[0])} ({listed(map(id_columns[0].place, rows))}). {way_on}"
        )
    return hashes


def shown_id(columns: Columns, row: int) -> str:
    """Return a row's id for a message, spelled as its file spells it."""
    parts = (
        str(column.data[row].as_py())
        if is_text(column.data) or pa.types.is_floating(column.data.type)
        else ids.id_text(column, row, 1)[0].as_py()
        for column in columns.all("id").values()
    )
    return quoted(", ".join(parts))


def lacking_ids(columns: Columns, options: FileOptions) -> Mask:
    """Return the rows in which every id column is empty or missing."""
    words = [token for token in options.missing if as_number(token) is None]
    lacking = [ids.empty_ids(column, words) for column in columns.all("id").values()]
    everywhere: Mask = np.all(lacking, axis=0)
    return everywhere


def lacking_shared(columns: Columns, options: FileOptions) -> list[tuple[str, str]]:
    """Return the role and name of each id, group or similar column that was named but is absent."""
    return [
        (role, name)
        for role in SHARED_ROLES
        for name in options.columns_for(role)
        if (role, name if role in ("group", "amount") else None) not in columns.by_role
    ]
