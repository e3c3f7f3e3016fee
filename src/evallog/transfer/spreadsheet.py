"""Reads a spreadsheet that has one past run in each row, for `import-table`."""

import os
from collections import Counter
from typing import Any

from evallog.basics.messages import option
from evallog.basics.wording import quoted, visible
from evallog.errors import InputError
from evallog.inputs.columns.cells import as_text
from evallog.inputs.formats.opening import is_path, open_table
from evallog.inputs.table import Column, Table, tidy
from evallog.transfer import spelling
from evallog.transfer.names import HEADER_WORDS, OUTCOMES, RATE_FIELDS, Layout, Naming, says_percent
from evallog.transfer.row_parser import NEEDED, Row, Source


def read_table(file: Any, naming: Naming, encoding: str | None, sheet: str | None) -> Source:
    wanted = [*HEADER_WORDS, *filter(None, naming.mapped.values())]
    table = open_table(file, "table", wanted, encoding=encoding or "utf-8", sheet=sheet)
    layout = _layout(table, naming)
    used = {name for names in layout.fields.values() for name in names}
    used |= {*layout.params.values(), *layout.tags.values()}
    columns = table.read(index for index, name in enumerate(table.names) if name in used).values()
    texts = {column.name: _texts(column) for column in columns}
    place = next(iter(columns)).place
    rows = [
        Row(place(index), dict(zip(texts, cells, strict=True)), layout)
        for index, cells in enumerate(zip(*texts.values(), strict=True))
        if any(cells)
    ]
    name = visible(table.source)
    if is_path(file) and not os.path.isdir(file):
        # The folder says nothing to whoever reads the log later.
        name = name.removeprefix(os.path.join(visible(os.path.dirname(file)), ""))
    for field in RATE_FIELDS:
        if not says_percent(naming.mapped.get(field, "")):
            _check_percentages(name, field, rows)
    return Source(name, rows, "column ")


def _layout(table: Table, naming: Naming) -> Layout:
    for name, count in Counter(table.names).items():
        if count > 1:
            raise InputError(
                f"{table.source} has {count} columns named {quoted(name)}. Give each its own name."
            )
    naming.require_mapped(table.names, table.source)
    layout = naming.layout(table.names)
    if not layout.fields.keys() & set(OUTCOMES):
        raise InputError(
            f"{table.source} has no counts or rates under a usual name. {NEEDED} Name the columns "
            f"with {option('map')}, such as {option('map', {'recall': 'Hits'})}. {table.contents}"
        )
    return layout


def _texts(column: Column) -> list[str]:
    return [tidy(cell or "") for cell in as_text(column).to_pylist()]


def _check_percentages(source: str, field: str, rows: list[Row]) -> None:
    """Raise if a column whose name ends in % could hold either percentages or shares of 1.

    Under "Recall (%)", 0.73 may be 0.73%, or a cell that Excel shows as 73%.
    """
    bare = [
        (row, name, text)
        for row in rows
        for name, text in row.stated(field).items()
        if says_percent(name) and not spelling.has_percent_sign(text)
    ]
    if bare and not any(spelling.is_over_one(text) for _, _, text in bare):
        row, name, text = bare[0]
        raise InputError(
            f"{source}, {row.place}, column {quoted(name)}: {quoted(text)} could be a percentage "
            f"or a share of 1. For percentages give {option('map', {field: name})}; for shares, "
            "take the % out of the column's name."
        )
