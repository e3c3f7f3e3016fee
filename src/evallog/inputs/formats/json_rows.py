"""Reads JSON Lines, or one JSON array of objects, into a `Table`."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

import pyarrow.compute as pc

from evallog.basics import limits, progress
from evallog.basics.values import Json
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.inputs.formats.files import File
from evallog.inputs.formats.nested import KeyPath, inner_paths, value_at
from evallog.inputs.formats.text_rows import PROGRESS_LINES, Row, peek_at, to_columns
from evallog.inputs.table import PEEK, Place, Table, header_names, name_key

# The keys of this many first objects are the table's columns. A judgement: writers omit keys whose
# value is null, so one object is too few.
_OPENING = 1_000
# The characters read at a time from a JSON array. Any size gives the same rows.
_CHUNK = 2**18
# An error this near the end of a chunk may come from a cut word, of which -Infinity is the longest.
_LONGEST_WORD = len("-Infinity") + 1
_MARK = re.compile(r"\s*(\S?)\s*")


def _unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key is repeated")
    return record


# Numbers stay as they are spelled, so that they are read exactly as a CSV's are.
_JSON = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_unique_keys
)


def _not_an_object(file: File, place: str, error: Exception) -> InputError:
    return InputError(
        f"{file.name}, {place} is not a JSON object ({getattr(error, 'msg', error)}). Correct "
        "it: in JSON Lines, each line is one whole object."
    )


def _lines(file: File, lines: Iterable[str]) -> Iterator[tuple[int, Json]]:
    for line, content in enumerate(lines, 1):
        if not content.strip():
            continue
        try:
            record = _JSON.decode(content)
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            raise _not_an_object(file, f"line {line}", error) from None
        yield line, record


def _items(file: File, text: IO[str]) -> Iterator[tuple[int, Json]]:
    """Yield the numbered objects of a JSON array, reading the file a chunk at a time.

    Parsing the whole array at once would take about twenty times its size in memory.
    """
    held, at, item = "", 0, 0
    while True:
        try:
            mark: Any = _MARK.match(held, at)
            if item and mark[1] == "]":
                if mark.end() < len(held) or text.read(_CHUNK).strip():
                    raise _not_an_object(file, f"item {item + 1}", ValueError("the array is over"))
                return
            if mark[1] != ("," if item else "["):
                raise ValueError("a comma or the closing bracket is missing")
            record, end = _JSON.raw_decode(held, mark.end())
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
        except (ValueError, RecursionError) as error:
            # The item may be sound, and merely continue in the next chunk.
            more = text.read(max(_CHUNK, len(held) - at))
            if not more or (len(held) - at > limits.LINE and not _is_cut(error, len(held))):
                raise _not_an_object(file, f"item {item + 1}", error) from None
            limits.check_line(len(held) - at, file.name)
            held, at = held[at:] + more, 0
            continue
        at, item = end, item + 1
        yield item, record


def _is_cut(error: Exception, end: int) -> bool:
    """Return whether a JSON error may only mean that the text read so far ends too early."""
    return getattr(error, "pos", 0) > end - _LONGEST_WORD or "Unterminated" in str(error)


def _count_items(file: File, opening: list[Json]) -> int:
    """Estimate the number of objects in a JSON array by counting its opening braces.

    Every object is assumed to have as many braces as the most nested of the first objects.
    """
    braces, braces_per_item = 0, max(json.dumps(record).count("{") for record in opening)
    for block in file.blocks():
        braces += block.count(b"{")
        limits.check_rows(braces // braces_per_item, file.name, file.splits)
    return braces // braces_per_item


def _opening(file: File, array: bool) -> list[Json]:
    if not array:
        return [record for _, record in _lines(file, file.head(_OPENING))]
    with file.text() as text:
        return [record for _, record in islice(_items(file, text), _OPENING)]


def _first_value(records: list[Json], path: KeyPath) -> Any:
    """Return a column's first value that is not null, which shows what the column holds."""
    values = (value_at(record, path) for record in records)
    return next((value for value in values if value is not None), None)


def json_table(file: File, array: bool, dotted_names: Sequence[str] = ()) -> Table:
    """Open a JSON file as a table whose columns are the keys of its objects.

    A field of a nested object becomes a column only if it is among `dotted_names`, so that such a
    field is never guessed to be the label or the score.
    """
    opening = _opening(file, array)
    keys = list(dict.fromkeys(chain.from_iterable(opening)))
    if not keys:
        raise InputError(f"{file.name} is empty. Check that the export finished.")
    inner = inner_paths(opening[:PEEK])
    asked_for = set(map(name_key, dotted_names)) - set(map(name_key, keys))
    paths: list[KeyPath] = [(key,) for key in keys]
    paths += [path for name, path in inner.items() if name_key(name) in asked_for]
    nested = {path for path in paths if isinstance(_first_value(opening, path), dict | list)}
    if len(opening) == 1 and len(nested) == len(paths):
        raise InputError(
            f"{file.name} holds whole columns, where JSON Lines has one row a line. From pandas, "
            'write it with orient="records", lines=True.'
        )
    unit = "item" if array else "line"

    def records() -> Iterator[tuple[int, Json]]:
        total = _count_items(file, opening) if array else file.count_lines()[0]
        with file.text() as text:
            for line, record in (_items if array else _lines)(file, text):
                if line % PROGRESS_LINES == 0:
                    progress.report(f"Reading {file.name}", line, max(line, total))
                yield line, record

    def rows(chosen: list[KeyPath]) -> Iterator[Row]:
        for line, record in records():
            cells = []
            for path in chosen:
                cell = record.get(path[0]) if len(path) == 1 else value_at(record, path)
                if type(cell) in (dict, list) and path not in nested:
                    raise InputError(
                        f"{file.name}, {unit} {line}: {quoted('.'.join(path))} holds several "
                        "values, where evallog needs one number or word. Correct that row."
                    )
                cells.append("" if cell is None else str(cell))
            # The extra cell keeps an object of nulls from being skipped as a blank line.
            yield line, [*cells, "{}"]

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        chosen = [paths[at] for at in wanted]
        with file.reading():
            data, place = to_columns(rows(chosen), range(len(chosen)), file.name, unit, file.splits)
        # Nested values are wrapped in a struct, so that their text cannot be taken for classes.
        for at, path in enumerate(chosen):
            if path in nested:
                data[at] = pc.make_struct(data[at], field_names=["json"])
        return data, place

    first = [[str(value_at(record, path) or "") for path in paths] for record in opening[:PEEK]]
    names = header_names(".".join(path) for path in paths)
    return Table(file.name, names, fetch, peek_at(first), inner_names=list(inner))
