"""Shows what `copy` brought in from another log, and what it turned down."""

from collections.abc import Iterator
from typing import cast

from evallog.basics.blocks import Block, Text
from evallog.basics.wording import counted
from evallog.results import Copied
from evallog.results.shapes import RunRow
from evallog.results.views.tables import list_blocks


def copy_sentence(result: Copied) -> str:
    text = f"Copied {counted(result.added, 'run')} from {result.source} into {result.experiment}."
    if present := len(result.runs) - result.added:
        text += f" {counted(present, 'run was', 'runs were')} on record already."
    if result.refused:
        text += f" {counted(len(result.refused), 'run was', 'runs were')} not copied."
    return text


def copy_blocks(result: Copied) -> Iterator[Block]:
    yield Text(copy_sentence(result), "strong")
    if result.runs:
        yield from list_blocks([cast(RunRow, run._flat_row()) for run in result.runs])
    for refusal in result.refused:
        subject = f"run {refusal['run']} of {refusal['model']}"
        yield Text(f"Not copied ({refusal['code']}), {subject}: {refusal['message']}", "error")
    yield from (Text(note, "warning") for note in result.notes)
