"""Prints a result to stdout, as text for a terminal or as JSON, CSV or Markdown."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from evallog.basics.wording import json_text
from evallog.cli.messages import clear_progress, lines_said, say
from evallog.errors import Error, InputError, Refused

if TYPE_CHECKING:
    from evallog.basics.blocks import Block
    from evallog.results import Result


def _write(text: str) -> None:
    clear_progress()
    sys.stdout.write(text)
    sys.stdout.flush()


def report_error(error: Error, *, as_json: bool) -> None:
    label = f"Refused ({error.code})" if isinstance(error, Refused) else "Error"
    say(f"{label}: {error.message}")
    if as_json:
        _write(json_text(error.to_dict()))


class Output:
    """Prints results in the one format that the user chose with --json, --csv or --md."""

    def __init__(self, *, json: bool, csv: bool, md: bool, full: bool = False) -> None:
        if json + csv + md > 1:
            raise InputError("A command prints one format. Choose one of --json, --csv and --md.")
        self.json, self.csv, self.md, self.full = json, csv, md, full
        # These forms have no room for remarks, which then go to stderr.
        self.data_only = json or csv

    def result(
        self, result: "Result", *, notes: bool = True, advice: "Sequence[Block]" = ()
    ) -> None:
        """Print a result and then any advice. Pass `notes=False` if stderr has had its notes."""
        if self.data_only or self.md:
            self.show(result.to_dict, lambda: [*result.blocks(notes=notes), *advice], result.table)
            return
        from evallog.cli.terminal import coloured
        from evallog.results.views.summaries import screen_lines

        lines = screen_lines(result, full=self.full, notes=notes, advice=advice, taken=lines_said())
        _write(coloured(lines))

    def show(
        self,
        data: Callable[[], Any],
        blocks: "Callable[[], Iterable[Block]]",
        table: Callable[[], Sequence[Mapping[str, Any]]],
        columns: Sequence[str] = (),
    ) -> None:
        """Print a result in the chosen format, calling only the function that builds it."""
        if self.json:
            _write(json_text(data()))
        elif self.csv or self.md:
            from evallog.basics.render import csv_text, markdown

            _write(csv_text(table(), columns) if self.csv else markdown(blocks()))
        else:
            from evallog.cli.terminal import terminal_text

            _write(terminal_text(blocks()))
