"""Splits a column with a vector of scores in each cell, as Spark writes, into one per class."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evallog.basics import limits
from evallog.datasets.arrays import to_arrow, to_numpy
from evallog.inputs.columns.numbers import compact
from evallog.inputs.table import Column, is_text

# A judgement: among this many first cells, a column of vectors has one that is not empty.
_SAMPLE = 10
# Matches the last list in a cell: [0.1,0.9], numpy's [0.1 0.9], or a JSON vector's values.
_WRITTEN = r"(?s)^[^\[(]*(?:\(\s*)?\[\s*(?P<items>[^\[\]]*?)\s*\][^\[]*$"


def is_vector(column: Column) -> bool:
    data = column.data
    if not is_text(data):
        return bool(pa.types.is_nested(data.type))
    return bool(pc.any(pc.match_substring_regex(data[:_SAMPLE], _WRITTEN)).as_py())


def by_class(column: Column, classes: Collection[str]) -> dict[str, Column] | None:
    """Return a score column for each class, taking a vector's elements as the classes 0, 1, ...

    Return None if the vectors differ in length, or if the classes are not numbered.
    """
    try:
        elements = _elements(column.data)
    except (pa.ArrowException, KeyError, IndexError):
        return None
    names = [str(at) for at in range(len(elements))]
    if len(elements) == 2 and classes and set(classes) <= {"false", "true"}:
        names = ["false", "true"]
    if not elements or (len(elements) > 1 and not set(classes) <= set(names)):
        return None
    return {
        name: compact(replace(column, name=f"{column.name}[{at}]", data=data))
        for at, (name, data) in enumerate(zip(names, elements, strict=True))
    }


def _elements(data: Any) -> list[Any]:
    """Return one array for each position in the vectors, or no arrays if their lengths differ."""
    if pa.types.is_struct(data.type):
        fields = {field.name: pc.struct_field(data, field.name) for field in data.type}
        if "indices" in fields and pc.count(fields["indices"]).as_py():
            return _with_zeros(fields)
        data = fields["json" if "json" in fields else "values"]
    if is_text(data):
        items = pc.struct_field(pc.extract_regex(data, _WRITTEN), "items")
        if items.null_count > data.null_count + pc.sum(pc.equal(pc.binary_length(data), 0)).as_py():
            return []
        data = pc.split_pattern_regex(pc.replace_substring(items, "'", ""), r"[\s,]+")
    ends = pc.min_max(pc.list_value_length(data)).as_py()
    if not ends["min"] or ends["min"] != ends["max"]:
        return []
    limits.check_classes(ends["max"])
    return [pc.list_element(data, at) for at in range(ends["max"])]


def _with_zeros(vector: dict[str, Any]) -> list[Any]:
    """Return one array for each position in Spark's sparse vectors, with their zeros filled in."""
    values = vector["values"].combine_chunks()
    lengths = pc.list_value_length(values)
    sizes = pc.unique(pc.coalesce(vector["size"], lengths)).to_pylist()
    if len(sizes) > 1 or values.null_count:
        return []
    limits.check_classes(sizes[0])
    limits.check_unpacked(8 * sizes[0] * len(values), values.nbytes, "A column of vectors")
    rows = to_numpy(pc.list_parent_indices(values))
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    places[to_numpy(pc.is_valid(vector["indices"]))[rows]] = to_numpy(
        pc.list_flatten(vector["indices"])
    )
    table = np.zeros((sizes[0], len(values)))
    table[places, rows] = to_numpy(values.flatten().cast(pa.float64()))
    return [pa.chunked_array([to_arrow(scores)]) for scores in table]
