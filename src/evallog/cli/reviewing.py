"""Declares the commands for people who review a model, such as `audit` and `report`."""

import os
import shlex
from pathlib import Path

from evallog.basics.blocks import Text
from evallog.cli.command import (
    ANY_EXPERIMENT,
    EXPERIMENT,
    REASON,
    RUN,
    Argument,
    Call,
    Option,
    command,
)
from evallog.cli.messages import say

_FOUND_SOMETHING = 1


@command(
    "report",
    "Review",
    "disk-faults -o report.html",
    EXPERIMENT,
    Option("-o, --output FILE", "HTML, or Markdown if it ends in .md.", required=True),
    Option("--test-set NAME", "A name or fingerprint. By default, the current set."),
)
def report(call: Call) -> None:
    """Write a page for those who approve a model."""
    output, test_set = call.options["output"], call.options.get("test_set")
    call.out.result(call.log.report(call.args[0], output, test_set=test_set))


@command("demo", "Review", "", Option("--dir FOLDER", "For its files; by default ./evallog-demo."))
def demo(call: Call) -> None:
    """Take a tour on simulated data, in a log of its own.

    It never writes to --db or EVALLOG_DB, and never replaces a file.
    """
    from evallog.cli.demo import EXPERIMENT, Tour, empty_folder

    if call.db is not None:
        say("The demo has a log of its own; --db is left alone. --dir says where it goes.")
    out = call.out
    folder = empty_folder(Path(os.path.expanduser(call.options.get("dir", "evallog-demo"))))
    tour = Tour(folder, call.run, narrate=not (out.data_only or out.md))
    tour.play()
    data = {"experiment": EXPERIMENT, "database": str(tour.database), "report": str(tour.report)}
    onward = shlex.join(["evallog", "ui", "--db", str(tour.database)])
    ending = Text(
        f"\nOpen {tour.report} in a browser, or browse the whole log:\n  {onward}", "strong"
    )
    out.show(lambda: data | {"commands": tour.commands}, lambda: [ending], lambda: tour.commands)


@command(
    "audit",
    "Review",
    "disk-faults --fail-on warning",
    ANY_EXPERIMENT,
    Option("--fail-on LEVEL", "Exit with 1 on an error (default), or on a warning too."),
    Option("--run RUN", "Check only this run, or the holder of EXPERIMENT@ALIAS."),
)
def audit(call: Call) -> int:
    """Check whether the results can be trusted."""
    result = call.log.audit(*call.args, **call.options)
    call.out.result(result)
    return 0 if result.ok else _FOUND_SOMETHING


@command("approve", "Review", '3f9a1c --reason "Checked the report and the groups."', RUN, REASON)
def approve(call: Call) -> None:
    """Let a run take a protected alias. For the plan's reviewers."""
    call.out.result(call.log.approve(*call.args, **call.options))


@command(
    "waive",
    "Review",
    '3f9a1c low-support --reason "No more faults exist yet."',
    Argument("RUN_OR_EXPERIMENT", "What the finding is about."),
    Argument("RULE", "The rule's name, as `audit` prints it."),
    REASON,
)
def waive(call: Call) -> None:
    """Accept an audit finding. It stays visible, with who and why."""
    call.out.result(call.log.waive(*call.args, **call.options))


@command(
    "verify",
    "Review",
    "--recompute",
    Option("--head DIGEST", "A head digest noted earlier, which must still be in the chain."),
    Option("--recompute", "Replay thresholds and metrics from the kept predictions."),
)
def verify(call: Call) -> int:
    """Check that nothing in the log was changed."""
    result = call.log.verify(**call.options)
    call.out.result(result)
    return 0 if result.ok else _FOUND_SOMETHING
