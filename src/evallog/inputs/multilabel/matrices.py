"""Reads a pair (labels, scores) of matrices, tensors, DataFrames or lists into columns by label."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from evallog.basics import limits
from evallog.basics.wording import counted, quoted
from evallog.errors import InputError
from evallog.inputs.columns.roles import Columns
from evallog.inputs.formats.memory import (
    columns_table,
    from_tensors,
    is_pair,
    length,
    named_columns,
    reject_misaligned,
)
from evallog.inputs.layouts import reject_table_options
from evallog.inputs.multilabel import pairing
from evallog.inputs.multilabel.label_cells import Spread, spread
from evallog.inputs.multilabel.roles import as_roles
from evallog.inputs.options import FileOptions
from evallog.inputs.table import Column, nth_row, tidy

# In `Columns.guessed`, this says that a bare matrix took its labels' names from its partner.
BY_POSITION = "labels by position"


def is_label_pair(given: object) -> bool:
    """Return whether an input is a pair (labels, scores), of which either may be a dict."""
    return is_pair(given) or (isinstance(given, tuple) and len(given) == 2)


def pair_columns(pair: Any, role: str, options: FileOptions) -> Columns:
    """Return the labels and outputs of a pair by label.

    Where both sides name their columns, the names pair them. A bare matrix goes by position.
    """
    reject_table_options(role, options)
    source = f"the {role} data"
    reject_misaligned(list(zip(("labels", "scores"), pair, strict=True)), source)
    labels = _side(pair[0], "labels", source, options)
    scores = _side(pair[1], "scores", source, options)
    label_rows, score_rows = map(_rows, (labels, scores))
    if label_rows != score_rows:
        raise InputError(
            f"In {source} the labels have {counted(label_rows, 'row')} and the scores have "
            f"{score_rows:,}. Each needs one row for every case, and one column for every label."
        )
    guessed = {"pair"}
    if labels.positional != scores.positional and not (labels.unlisted or scores.unlisted):
        labels, scores = _named_alike(labels, scores, source)
        guessed.add(BY_POSITION)
    elif not scores.unlisted:
        scores = scores._replace(by_label=_by_label_name(labels, scores, source, options))
        if options.label_score:
            named = {k: v for k, v in labels.by_label.items() if k in options.label_score}
            labels = labels._replace(by_label=named)
    by_role = as_roles("label", labels) | as_roles("score", scores)
    return Columns(source, by_role, frozenset(guessed))


def _rows(side: Spread) -> int:
    return len((side.unlisted or next(iter(side.by_label.values()))).data)


def _named_alike(labels: Spread, scores: Spread, source: str) -> tuple[Spread, Spread]:
    """Give the columns of a bare matrix the names that the other side has in the same places."""
    if len(labels.by_label) != len(scores.by_label):
        raise InputError(
            f"In {source} the labels have {counted(len(labels.by_label), 'column')} and the "
            f"scores have {len(scores.by_label):,}. Give both one column for every label."
        )
    names = list((scores if labels.positional else labels).by_label)
    first, second = (
        Spread(dict(zip(names, side.by_label.values(), strict=True))) for side in (labels, scores)
    )
    return first, second


def _by_label_name(
    labels: Spread, scores: Spread, source: str, options: FileOptions
) -> dict[str, Column]:
    """Return the columns of outputs under the names of the labels that they belong to."""
    found, names = scores.by_label, list(scores.by_label)
    for name in options.label_score.values():
        if name not in found:
            raise InputError(
                f"In {source} the scores have no column {quoted(name)}. Correct "
                f"{pairing.label_score_form()}."
            )
    if options.label_score:
        return {label: found[name] for label, name in options.label_score.items()}
    if labels.by_label.keys() <= found.keys():
        return found
    paired = pairing.pairs(list(labels.by_label), names, names)
    if labels.unlisted:
        paired = pairing.outputs_alone(names)
    label_of = {name: label for label, name in paired.items()}
    return {label_of.get(name, name): column for name, column in found.items()}


def _side(values: Any, what: str, source: str, options: FileOptions) -> Spread:
    """Return one half of a pair as a column for each label."""
    shape: Any = getattr(values, "shape", ())
    if len(shape) == 2:
        limits.check_labels(shape[1], source)
        limits.check_rows(shape[0], source)
    if hasattr(values, "toarray"):
        values = values.toarray()
    elif getattr(values, "is_sparse", False) is True:
        values = values.to_dense()
    values = from_tensors(values)
    if (named := named_columns(values)) is not None:
        # pd.DataFrame(matrix) numbers its columns, whatever the labels are.
        numbered = type(getattr(values, "columns", None)).__name__ == "RangeIndex"
        return _from_columns(named, what, source)._replace(positional=numbered)
    if not length(values):
        raise InputError(
            f"In {source} the {what} are not a matrix with rows. Give one row for every case, and "
            "one column for every label."
        )
    if getattr(next(iter(values)), "ndim", 0) == 2 and not isinstance(values, np.matrix):
        named = list(enumerate(_positive_scores(values, what, source)))
    elif len(shape) == 2:
        named = list(enumerate(np.asanyarray(values).T.view(_plain_kind(values))))
    else:
        return spread(_cell_column(values, what, source), options.missing)
    return _from_columns(named, what, source)._replace(positional=True)


def _plain_kind(values: Any) -> type:
    """Return the type of array to read a matrix as. The rows of an np.matrix are not vectors."""
    return np.ma.MaskedArray if np.ma.isMaskedArray(values) else np.ndarray


def _from_columns(named: list[tuple[Any, Any]], what: str, source: str) -> Spread:
    limits.check_labels(len(named), source)
    names = [tidy(str(name)) for name, _ in named]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"In {source} the {what} have two columns {quoted(twice)}. Rename one.")
    titled = [(f"{what} of {name}", _dense(data)) for name, data in named]
    columns = columns_table(titled, source, 1).read(range(len(named)))
    return Spread({name: columns[at] for at, name in enumerate(names)})


def _dense(column: Any) -> Any:
    return column.sparse.to_dense() if hasattr(column, "sparse") else column


def _positive_scores(matrices: Any, what: str, source: str) -> list[Any]:
    """Return the second column of each matrix in scikit-learn's list from `predict_proba`."""
    for at, matrix in enumerate(matrices):
        if (shape := np.shape(matrix))[1:] != (2,):
            raise InputError(
                f"In {source} the {what} are a list of matrices, of which number {at} has the "
                f"shape {shape}. Each must have two columns, for a label's absence and presence. "
                "(`predict_proba` gives one column for a label that never varied in training.) "
                "Give one matrix instead, with a row for every case and a column for every label."
            )
    return [np.asarray(matrix)[:, 1] for matrix in matrices]


def _cell_column(values: Any, what: str, source: str) -> Column:
    """Return a sequence of lists, sets or mappings as one column of cells."""
    rows = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
    column = Column(what, source, None, nth_row)
    if not any(
        isinstance(row, Mapping | set | frozenset) or length(row) is not None for row in rows
    ):
        raise InputError(
            f"In {source} the {what} have one value a row, but the plan is multi-label. Give a "
            "matrix with a column for every label, or a list of labels for every row."
        )
    cells = [_as_cell(row) for row in rows]
    try:
        data = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(
            f"In {source} the {what} mix kinds of values ({error}). Write every row alike."
        ) from None
    return replace(column, data=pa.chunked_array([data]))


def _as_cell(row: Any) -> Any:
    if isinstance(row, Mapping):
        return {str(label): value for label, value in row.items()}
    if isinstance(row, set | frozenset):
        return sorted(map(str, row))
    return row if length(row) is None else list(row)
