"""JSON Lines, and one JSON array of such rows."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

import pyarrow.compute as pc

from evallog.basics import limits, progress
from evallog.basics.values import Json
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.inputs.formats.files import File
from evallog.inputs.formats.text_rows import Row, peek_at, to_columns
from evallog.inputs.table import PEEK, Place, Table, header_names

_OPENING = 1_000
_CHUNK = 2**18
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
        f"{file.name}, {place} is not a JSON object ({getattr(error, 'msg', error)}). JSON Lines "
        "has one whole object a line."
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
    """One at a time: a whole array takes twenty times its size in memory."""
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
            # The item may only go on in the next chunk.
            more = text.read(max(_CHUNK, len(held) - at))
            if not more or (len(held) - at > limits.LINE and not _is_cut(error, len(held))):
                raise _not_an_object(file, f"item {item + 1}", error) from None
            limits.check_line(len(held) - at, file.name)
            held, at = held[at:] + more, 0
            continue
        at, item = end, item + 1
        yield item, record


def _is_cut(error: Exception, end: int) -> bool:
    return getattr(error, "pos", 0) > end - 10 or "Unterminated" in str(error)


def _count_items(file: File, opening: list[Json]) -> int:
    """By their braces, of which an item is taken to have as many as any of the first."""
    braces, each = 0, max(json.dumps(record).count("{") for record in opening)
    for block in file.blocks():
        braces += block.count(b"{")
        limits.check_rows(braces // each, file.name, file.splits)
    return braces // each


def _opening(file: File, array: bool) -> list[Json]:
    if not array:
        return [record for _, record in _lines(file, file.head(_OPENING))]
    with file.text() as text:
        return [record for _, record in islice(_items(file, text), _OPENING)]


def json_table(file: File, array: bool) -> Table:
    opening = _opening(file, array)
    keys = list(dict.fromkeys(chain.from_iterable(opening)))
    if not keys:
        raise InputError(f"{file.name} is empty.")
    nested = {key for key, cell in opening[0].items() if isinstance(cell, dict | list)}
    if len(nested) == len(keys):
        raise InputError(
            f"{file.name} holds whole columns, where JSON Lines has one row a line. From pandas, "
            'write it with orient="records", lines=True.'
        )
    unit = "item" if array else "line"

    def records() -> Iterator[tuple[int, Json]]:
        total = _count_items(file, opening) if array else file.count_lines()[0]
        with file.text() as text:
            for line, record in (_items if array else _lines)(file, text):
                if line % 50_000 == 0:
                    progress.report(f"Reading {file.name}", line, max(line, total))
                yield line, record

    def rows(chosen: list[str]) -> Iterator[Row]:
        for line, record in records():
            cells = []
            for key in chosen:
                cell = record.get(key)
                if type(cell) in (dict, list) and key not in nested:
                    raise InputError(
                        f"{file.name}, {unit} {line}: {quoted(key)} holds several values, where "
                        "evallog needs one number or word."
                    )
                cells.append("" if cell is None else str(cell))
            # A record of nulls is a row with missing values, not a blank line.
            yield line, [*cells, "{}"]

    def fetch(wanted: list[int]) -> tuple[list[Any], Place]:
        chosen = [keys[at] for at in wanted]
        with file.reading():
            data, place = to_columns(rows(chosen), range(len(chosen)), file.name, unit, file.splits)
        # Typed as nested, such a column cannot pass for one of classes.
        for at, key in enumerate(chosen):
            if key in nested:
                data[at] = pc.make_struct(data[at], field_names=["json"])
        return data, place

    first = [[str(record.get(key) or "") for key in keys] for record in opening[:PEEK]]
    return Table(file.name, header_names(keys), fetch, peek_at(first))
