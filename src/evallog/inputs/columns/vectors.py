"""A column with a score for each class in every cell, such as Spark's `probability`."""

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

# The last list of a cell: [0.1,0.9], numpy's [0.1 0.9], or the values of a vector in JSON.
_WRITTEN = r"(?s)^[^\[(]*(?:\(\s*)?\[\s*(?P<items>[^\[\]]*?)\s*\][^\[]*$"


def is_vector(column: Column) -> bool:
    data = column.data
    if not is_text(data):
        return bool(pa.types.is_nested(data.type))
    return bool(pc.any(pc.match_substring_regex(data[:10], _WRITTEN)).as_py())


def by_class(column: Column, classes: Collection[str]) -> dict[str, Column] | None:
    """The score of class 0 comes first. None if it is ragged, or classes are not numbered."""
    try:
        places = _places(column.data)
    except (pa.ArrowException, KeyError, IndexError):
        return None
    names = [str(at) for at in range(len(places))]
    if len(places) == 2 and classes and set(classes) <= {"false", "true"}:
        names = ["false", "true"]
    if not places or (len(places) > 1 and not set(classes) <= set(names)):
        return None
    return {
        name: compact(replace(column, name=f"{column.name}[{at}]", data=data))
        for at, (name, data) in enumerate(zip(names, places, strict=True))
    }


def _places(data: Any) -> list[Any]:
    if pa.types.is_struct(data.type):
        fields = {each.name: pc.struct_field(data, each.name) for each in data.type}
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
    """Spark leaves out the zeros of a sparse vector, and says where the others stand."""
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
    return [pa.chunked_array([to_arrow(each)]) for each in table]
