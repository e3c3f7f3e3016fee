"""Spreads a column whose cells each speak of several labels into one column for each label.

A cell is a list of the labels that a row has, a mapping from label to value, or a vector with one
value for each label. It may be nested data, or text as Python, JSON or a database writes it.
"""

import ast
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evallog.basics import limits
from evallog.basics.values import as_number
from evallog.basics.wording import quoted
from evallog.datasets.arrays import text_array, to_arrow, to_numpy
from evallog.datasets.predictions import Mask
from evallog.errors import InputError
from evallog.inputs.columns import cells, label_lists
from evallog.inputs.columns.numbers import compact
from evallog.inputs.table import Column, plain

# Labels in a cell without brackets are parted by the first of these that the column has.
_SEPARATORS = "|;,"
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)|np\.(True|False)_")
_NUMPY_ITEMS = re.compile(r"""\[(?:\s*(?:'[^']*'|"[^"]*"))+\s*\]""")
_NO_VALUE = ("", "nan", "NaN", "None", "null", "NULL")

# A parsed cell: the values by label, the items of a list, or None for an empty cell.
Cell = dict[str, str] | list[str] | None


class Spread(NamedTuple):
    """The columns, by label, that one column of cells was spread into."""

    by_label: dict[str, Column]
    # Where cells list the labels that a row has: the column of any label that no cell lists.
    unlisted: Column | None = None
    # True if the cells are vectors, whose labels are known only by their positions 0, 1, ...
    positional: bool = False
    # True if the lists have no brackets, so that an empty cell was read as an empty list.
    blank_is_none: bool = False
    # True if no cell is more than a single word, as in a table with one class a row.
    single_words: bool = False


def spread(column: Column, missing: Collection[str]) -> Spread:
    """Return a column for each label that the cells speak of, with nulls where a cell is empty."""
    data = column.data
    if pa.types.is_struct(data.type) and [part.name for part in data.type] == ["json"]:
        data = pc.struct_field(data, "json")
    if pa.types.is_struct(data.type):
        fields = {part.name: pc.struct_field(data, [at]) for at, part in enumerate(data.type)}
        return Spread(_columns(column, fields))
    if (matrix := _matrix(data)) is not None:
        vectors = {str(at): pa.chunked_array([to_arrow(part)]) for at, part in enumerate(matrix.T)}
        return Spread(_columns(column, vectors), positional=True)
    if pa.types.is_nested(data.type):
        parsed = [_from_nested(cell) for cell in data.to_pylist()]
        return _spread_cells(column, parsed, np.arange(len(parsed)))
    text = pc.fill_null(cells.as_text(replace(column, data=data)), "")
    encoded = pc.dictionary_encode(text.cast(pa.large_string()).combine_chunks())
    written = [cell.strip() for cell in encoded.dictionary.to_pylist()]
    return _spread_text(column, written, to_numpy(encoded.indices), missing)


def _matrix(data: Any) -> NDArray[np.float64] | None:
    """Return a column of numeric vectors as a matrix, or None for any other column."""
    kinds = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    if not any(is_kind(data.type) for is_kind in kinds) or data.null_count:
        return None
    values, lengths = pc.list_flatten(data), pc.unique(pc.list_value_length(data))
    if not cells.is_number(values) or len(lengths) > 1 or not len(values):
        return None
    floats = pc.fill_null(plain(values, "").cast(pa.float64(), safe=False), float("nan"))
    matrix = to_numpy(floats).reshape(len(data), -1)
    return matrix if _are_vectors(matrix) else None


def _are_vectors(matrix: NDArray[np.float64]) -> bool:
    """Tell vectors with a value for each label from equally long lists of labels' numbers."""
    if not np.isfinite(matrix).all() or (matrix % 1).any() or np.isin(matrix, (0, 1)).all():
        return True
    # A list names no label twice.
    return bool((np.diff(np.sort(matrix), axis=1) == 0).any())


def _columns(column: Column, by_name: Mapping[str, Any]) -> dict[str, Column]:
    limits.check_labels(len(by_name), column.source)
    found = {
        cells.canonical_label(name): compact(
            replace(column, name=f"{column.name}[{name}]", data=plain(data, column.source))
        )
        for name, data in by_name.items()
    }
    if len(found) < len(by_name):
        raise InputError(
            f"{column.source}: the column {quoted(column.name)} names one label in two spellings, "
            "such as 1 and 1.0. Spell it alike in every row."
        )
    return found


def _value(value: Any) -> str:
    return "" if value is None or str(value) in _NO_VALUE else str(value)


def _from_nested(cell: Any) -> Cell:
    """Return a Python value as a cell. A list of pairs, or of label and score, is a mapping."""
    if cell is None:
        return None
    if isinstance(cell, Mapping):
        return {str(label): _value(value) for label, value in cell.items()}
    items = list(cell)
    if items and all(isinstance(item, Mapping) and {"label", "score"} <= {*item} for item in items):
        return {str(item["label"]): _value(item["score"]) for item in items}
    if items and all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
        return {str(label): _value(value) for label, value in items}
    return ["" if item is None else str(item) for item in items]


def _from_text(text: str) -> Cell:
    """Parse a list or mapping as JSON, Python, numpy or Postgres writes it, or return None."""
    text = _NUMPY_SCALAR.sub(r"\1\2", text)
    # JSON's parser is far quicker than Python's, and reads what Python wrote once quotes change.
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text if '"' in text else text.replace("'", '"'), parse_float=str)
        if isinstance(parsed, dict | list):
            return _from_nested(parsed) or []
    # numpy puts no commas between items, which Python would then read as one long text.
    if (":" in text or "(" in text[1:]) and not _NUMPY_ITEMS.fullmatch(text):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(parsed := ast.literal_eval(text), dict | list | tuple):
                return _from_nested(parsed)
    return label_lists.listed_items(text)


def _spread_text(
    column: Column, written: list[str], codes: NDArray[Any], missing: Collection[str]
) -> Spread:
    """Spread a column of text, given as its distinct cells and each row's index into them."""
    filled = [text for text in written if text and text not in missing]
    if not filled or any(text[0] in "[{(" and text[-1] in "]})" for text in filled):
        parsed = [_from_text(text) if text and text not in missing else None for text in written]
        unread = [at for at, text in enumerate(written) if parsed[at] is None and text]
        unread = [at for at in unread if written[at] not in missing]
        # Lists without brackets may still say "none" as [].
        if any(parsed) or not unread:
            if unread:
                raise InputError(
                    f"{column.at(int((codes == unread[0]).argmax()))}: "
                    f"{quoted(written[unread[0]])} is not a list or mapping like the column's "
                    'other cells. Write it as JSON, such as ["a", "b"] or {"a": 0.9, "b": 0.1}.'
                )
            return _spread_cells(column, parsed, codes)
    separator = next((mark for mark in _SEPARATORS if any(mark in text for text in filled)), None)
    blank_is_none = "" in written and "" not in missing and "[]" not in written
    lists: list[Cell] = []
    for text in written:
        if text == "[]" or (not text and blank_is_none):
            lists.append([])
        elif not text or text in missing:
            lists.append(None)
        else:
            lists.append(text.split(separator) if separator else [text])
    found = _spread_cells(column, lists, codes)
    single_words = separator is None and [] not in lists
    return found._replace(blank_is_none=blank_is_none, single_words=single_words)


def _spread_cells(column: Column, parsed: Sequence[Cell], codes: NDArray[Any]) -> Spread:
    """Spread parsed cells, of which each row has the one that its code points to."""
    lists = [cell for cell in parsed if isinstance(cell, list)]
    if any(isinstance(cell, dict) for cell in parsed):
        if any(lists):
            raise InputError(
                f"{column.source}: the column {quoted(column.name)} has lists in some rows and "
                "mappings in others. Write every row alike."
            )
        mappings = [cell if isinstance(cell, dict) else {} for cell in parsed]
        return Spread(_by_key(column, mappings, codes))
    if _are_written_vectors(lists):
        vectors = [{str(at): _value(item) for at, item in enumerate(cell or ())} for cell in parsed]
        return Spread(_by_key(column, vectors, codes), positional=True)
    empty: Mask = np.array([cell is None for cell in parsed])[codes]
    spelled = {item: cells.canonical_label(item) for cell in lists for item in cell}
    limits.check_labels(len(set(spelled.values()) - {""}), column.source)
    listing: dict[str, list[int]] = {}
    for code, cell in enumerate(parsed):
        for item in cell or ():
            listing.setdefault(spelled[item], []).append(code)
    listing.pop("", None)

    def marks(listed_in: Iterable[int]) -> Column:
        has = np.zeros(len(parsed), bool)
        has[list(listed_in)] = True
        return replace(column, data=booleans(has[codes], empty))

    return Spread({label: marks(listed_in) for label, listed_in in listing.items()}, marks(()))


def booleans(values: Mask, empty: Mask) -> Any:
    """Return an Arrow column of booleans that is null in the `empty` rows."""
    buffers = [pa.py_buffer(np.packbits(bits, bitorder="little")) for bits in (~empty, values)]
    return pa.chunked_array([pa.Array.from_buffers(pa.bool_(), len(values), buffers)])


def _are_written_vectors(lists: Sequence[list[str]]) -> bool:
    if len({len(items) for items in lists}) != 1 or not lists[0]:
        return False
    number_of: dict[str, float | None] = {"True": 1, "False": 0} | dict.fromkeys(_NO_VALUE, np.nan)
    # The first rows show what the lists are, and spare a pass over millions of scores.
    first = lists[: label_lists.SAMPLE]
    rows = [[number_of.get(item, as_number(item)) for item in items] for items in first]
    return all(None not in row for row in rows) and _are_vectors(np.array(rows, float))


def _by_key(
    column: Column, mappings: Sequence[Mapping[str, str]], codes: NDArray[Any]
) -> dict[str, Column]:
    names = dict.fromkeys(name for mapping in mappings for name in mapping)
    limits.check_labels(len(names), column.source)
    rows = to_arrow(codes)
    by_name = {
        name: pa.chunked_array([text_array([cell.get(name, "") for cell in mappings]).take(rows)])
        for name in names
    }
    return _columns(column, by_name)
