"""Recognises a column whose cells are lists of labels, as a multi-label model writes them.

Read as plain text, each combination of labels would silently become a class of its own.
"""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from evallog.basics.messages import option
from evallog.basics.values import as_number
from evallog.basics.wording import quoted
from evallog.errors import InputError
from evallog.inputs.table import Column, is_text

# A judgement: multi-label data shows a row with several labels, or with none, among this many.
SAMPLE = 2_000
# A list, tuple or set as Python, numpy, JSON, Spark or Postgres writes it.
_BRACKETED = re.compile(r"\s*(?:\[(.*)\]|\((.*)\)|\{(.*)\}|set\(\))\s*", re.S)
_QUOTED_ITEM = re.compile(r"""'[^']*'|"[^"]*\"""")
# Text whose backslashes all begin one of the escapes that Python's `repr` writes.
_ESCAPED = re.compile(r"(?:[^\\]|\\[\\nrtxuU])*")


def multi_label_advice() -> str:
    """Return the sentence that points to a multi-label plan."""
    return (
        "For several labels a row, record the run in an experiment whose plan has "
        f"{option('multi_label', True)}."
    )


def reject(column: Column) -> None:
    """Raise an error if a column of true or predicted classes holds a list of labels a row."""
    cells = _first_cells(column)
    lists = [listed_items(cell) for cell in cells]
    found = [items for items in lists if items is not None]
    if len(found) <= len(cells) / 2 or not _are_sets_of_labels(found):
        return
    longest = max(cells, key=lambda cell: len(listed_items(cell) or ()))
    raise InputError(
        f"{column.source}: the column {quoted(column.name)} holds lists of labels, such as "
        f"{quoted(longest)}, but this experiment has one label a row. {multi_label_advice()}"
    )


def _first_cells(column: Column) -> list[str]:
    """Return the distinct filled cells among a column's first rows, with lists written as text."""
    data = column.data[:SAMPLE]
    if pa.types.is_struct(data.type) and data.type.get_field_index("json") >= 0:
        data = pc.struct_field(data, "json")
    if not is_text(data) and not pa.types.is_nested(data.type):
        return []
    return list(dict.fromkeys(str(cell) for cell in data.to_pylist() if cell not in (None, "")))


def listed_items(cell: str) -> list[str] | None:
    """Return the items of a cell that is written as a list, or None for any other cell."""
    bracketed = _BRACKETED.fullmatch(cell)
    if bracketed is None or "':" in cell or '":' in cell:
        return None
    inside = "".join(bracketed.groups(""))
    if items := _QUOTED_ITEM.findall(inside):
        return list(map(_unquoted, items))
    words = inside.replace(",", " ").split()
    if all(as_number(word) is not None for word in words):
        return words
    return [item.strip() for item in inside.split(",") if item.strip()]


def _unquoted(item: str) -> str:
    """Return a quoted item's text. Python writes some characters as escapes, such as \\xa0."""
    if "\\" in item and _ESCAPED.fullmatch(item):
        with suppress(SyntaxError, ValueError):
            return str(ast.literal_eval(item))
    return item[1:-1]


def _are_sets_of_labels(lists: Sequence[list[str]]) -> bool:
    """Tell lists of labels from classes that have brackets, such as [spam] or the bin [0, 10]."""
    if len({len(items) for items in lists}) > 1:
        return True
    if all(len(items) < 2 for items in lists):
        return False
    numbers = [[as_number(item) for item in items] for items in lists]
    if all(number is None for row in numbers for number in row):
        return True
    # Zeros and ones mark which labels a row has. With a single 1 in each row, they are classes.
    are_marks = all(number in (0, 1) for row in numbers for number in row)
    return are_marks and any(row.count(1) != 1 for row in numbers)
