"""The commands that make something to look at."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from evallog.cli.command import Call, Experiment, command, option
from evallog.cli.output import say


@command("report", "Review", "evallog report disk-faults -o report.html")
def report(
    call: Call,
    experiment: Experiment,
    output: Annotated[
        str, option("Options", "FILE", "HTML, or Markdown if it ends in .md.", "-o", "--output")
    ],
) -> None:
    """Write a page for those who approve a model."""
    call.out.result(call.log.report(experiment, output))


@command("demo", "Review", "evallog demo")
def demo(
    call: Call,
    folder: Annotated[
        str, option("Options", "FOLDER", "For its files; by default ./evallog-demo.", "--dir")
    ] = "evallog-demo",
) -> None:
    """Take a tour on simulated data, in a log of its own.

    It never writes to --db or EVALLOG_DB, and never replaces a file.
    """
    from evallog.cli.demo import EXPERIMENT, Tour, empty_folder
    from evallog.report.blocks import Text

    if call.db is not None:
        say("The demo has a log of its own; --db is left alone. --dir says where it goes.")
    out = call.out
    aloud = not (out.json or out.csv or out.md)
    tour = Tour(empty_folder(Path(os.path.expanduser(folder))), aloud=aloud)
    tour.tell()
    data = {"experiment": EXPERIMENT, "database": str(tour.database), "report": str(tour.report)}
    onward = shlex.join(["evallog", "history", EXPERIMENT, "--db", str(tour.database)])
    ending = Text(f"\nOpen {tour.report} in a browser, or go on from here:\n  {onward}", "strong")
    out.show(lambda: data | {"commands": tour.commands}, lambda: [ending], lambda: tour.commands)
