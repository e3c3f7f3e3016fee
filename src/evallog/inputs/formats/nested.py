"""Lets a dotted name, such as `scores.hate`, reach a field inside a nested column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.inputs.table import Place, Table, name_key

# The keys that lead from a row to one value.
KeyPath = tuple[str, ...]
# A judgement: real outputs nest two or three levels deep.
_DEEPEST = 8


def inner_paths(records: Iterable[Mapping[str, Any]]) -> dict[str, KeyPath]:
    """Return the path of each value inside a nested object of these rows, by its dotted name."""
    paths = (path for record in records for path in _leaves(record, ()))
    return {".".join(path): path for path in paths if len(path) > 1}


def _leaves(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, Mapping) and len(path) < _DEEPEST:
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    else:
        yield path


def value_at(record: Any, path: KeyPath) -> Any:
    """Return the value at a path of keys in a JSON object, or None if any key is absent."""
    for key in path:
        if not isinstance(record, dict):
            return None
        record = record.get(key)
    return record


def with_struct_fields(table: Table, dotted_names: Sequence[str]) -> Table:
    """Add a column to a Parquet or in-memory table for each dotted name of a struct's field."""
    known = set(map(name_key, table.names))
    added = [
        name
        for name in dotted_names
        if name_key(name) not in known and name.partition(".")[0] in table.names
    ]
    if not added:
        return table
    width, names = len(table.names), [*table.names, *added]

    def outer(at: int) -> int:
        return at if at < width else table.names.index(names[at].partition(".")[0])

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        stored = sorted(set(map(outer, wanted)))
        data, place = table.fetch(stored)
        by_position = dict(zip(stored, data, strict=True))
        return [
            by_position[at] if at < width else _field(by_position[outer(at)], names[at], table)
            for at in wanted
        ], place

    def peek(wanted: list[int]) -> list[list[str]]:
        stored = [at for at in wanted if at < width]
        samples = dict(zip(stored, table.peek(stored), strict=True))
        return [samples.get(at, []) for at in wanted]

    return replace(table, names=names, fetch=fetch, peek=peek)


def _field(data: Any, dotted_name: str, table: Table) -> Any:
    for key in dotted_name.split(".")[1:]:
        if not pa.types.is_struct(data.type) or data.type.get_field_index(key) < 0:
            raise InputError(
                f"{table.source} has no column or nested field {quoted(dotted_name)}. The field "
                f"{quoted(key)} was looked for in values of the type {data.type}. Check the name."
            )
        data = pc.struct_field(data, key)
    return data
