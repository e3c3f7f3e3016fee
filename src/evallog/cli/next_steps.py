"""Declares the commands that say what to do next: which rows to look at, and how many to label."""

from evallog.cli.command import EXPERIMENT, RUN, Call, Option, command


@command(
    "errors",
    "Query",
    "disk-faults@champion --data disks.csv --limit 20",
    RUN,
    Option("--data FILE", "Your own table, whose columns are shown beside each row."),
    Option("--id-col NAME", "Its ids; by default, named as in the run.", repeatable=True),
    Option("--label-col NAME", "Its labels, which are checked against the log's."),
    Option("--encoding NAME", "Of a text file, if not UTF-8."),
    Option("--sheet NAME", "The sheet of a workbook that has several."),
    Option("--by COLUMN", "Give the metrics for each of its values instead.", repeatable=True),
    Option("--against RUN", "List the rows that were fixed and broken since this run."),
    Option("--split SPLIT", "By default validation. Reading test rows goes on record."),
    Option("--limit N", "At most this many rows."),
    Option("--for-label NAME", "Only this label of a multi-label run."),
)
def errors(call: Call) -> None:
    """List the rows that a run gets wrong, most confident first."""
    from evallog.results.views.wrong_rows import wrong_rows_blocks

    found = call.log.wrong_rows(*call.args, **call.options)
    blocks = wrong_rows_blocks(found, shortened="limit" not in call.options and not call.out.full)
    call.out.show(lambda: found.rows, lambda: blocks, found.table, found.columns)


@command(
    "size",
    "Query",
    "disk-faults --width 0.05",
    EXPERIMENT,
    Option("--width W", "For a 95% interval of the plan's metric that is W from end to end."),
    Option("--difference D", "To show a gap of D between two models four times in five."),
    Option("--recall R", "Assumed, in place of the latest run."),
    Option("--precision P", "Assumed, in place of the latest run."),
    Option("--prevalence P", "The assumed share of positives; by default, the plan's."),
)
def size(call: Call) -> None:
    """Say how many labelled rows a test set needs."""
    call.out.result(call.log.size(*call.args, **call.options))
