"""Declares the commands that only read the log, such as `list`, `show` and `compare`."""

from typing import Any

from evallog.cli.command import (
    ANY_EXPERIMENT,
    AS_OF,
    EXPERIMENT,
    RUN,
    Argument,
    Call,
    Option,
    command,
)

_SHOWN = (
    "id",
    "model",
    "seed",
    "split",
    "fbeta",
    "precision",
    "recall",
    "alerts",
    "support",
    "prevalence",
)
_MODEL = Option("--model NAME", "Only this model.")


@command(
    "list",
    "Query",
    'disk-faults --where "recall>=0.7" --sort fbeta --limit 10',
    ANY_EXPERIMENT,
    _MODEL,
    Option("--split SPLIT", "Only validation runs, or only test runs."),
    Option(
        "--where CONDITION", "= != < <= > >= in, on a field, params.K or tags.K.", repeatable=True
    ),
    Option("--sort KEY", "Best first; -KEY reverses. By default, newest first."),
    Option("--limit N", "At most this many."),
    AS_OF,
    Option("--retracted", "Include retracted and superseded runs."),
    Option("--columns A,B", "Print these fields instead.", repeatable=True),
)
def list_runs(call: Call) -> None:
    """List runs: filtered, sorted, or as they once stood."""
    from evallog.results.views import tables
    from evallog.store.where import FIELDS, column_list

    names = column_list(call.options.pop("columns", None))
    runs = call.log.run_rows(*call.args, **call.options)

    def table() -> list[dict[str, Any]]:
        from evallog.basics.render import flattened

        rows = [flattened(run) for run in runs]
        return [{name: row.get(name) for name in names} for row in rows] if names else rows

    if names:
        call.out.show(table, lambda: tables.table_blocks(table(), names), table, names)
        return
    sort = call.options.get("sort")
    extra = [key for key in column_list(sort and sort.removeprefix("-")) if key not in _SHOWN]
    call.out.show(
        lambda: runs,
        lambda: tables.list_blocks(runs, extra, table() if extra else ()),
        table,
        () if runs else FIELDS,
    )


@command("status", "Query", "", ANY_EXPERIMENT, AS_OF)
def status(call: Call) -> None:
    """Sum up the log, with what needs attention first."""
    call.out.result(call.log.status(*call.args, **call.options))


@command("diff", "Query", "disk-faults@champion 3f9a1c", RUN, Argument("RUN", "The later one."))
def diff(call: Call) -> None:
    """Show what changed from one run to another."""
    call.out.result(call.log.diff(*call.args))


@command("show", "Query", "disk-faults@champion --json", RUN, AS_OF)
def show(call: Call) -> None:
    """Show one run, with its intervals and findings."""
    call.out.result(call.log.show(*call.args, **call.options))


@command(
    "compare",
    "Query",
    'disk-faults gbm forest --save "Before the March release."',
    EXPERIMENT,
    Argument("[MODEL_OR_RUN]...", "By default, every candidate."),
    Option("--split SPLIT", "By default test; validation while there is no test run."),
    Option(
        "--test-set NAME", "A name or fingerprint. By default, the latest set.", repeatable=True
    ),
    Option("--across", "Pool every set under the plan's terms, or those that are named."),
    Option("--plan-version N", "Under that version's terms. By default, the latest."),
    AS_OF,
    Option("--shared-rows", "Rank runs on a part of a set with runs on the whole, on that part."),
    Option("--draws N", "Resampling draws; 4,000 by default."),
    Option("--save NOTE", "Keep the result in the history."),
)
def compare(call: Call) -> None:
    """Rank candidates: which one, how sure, and at what cost."""
    call.out.result(call.log.compare(*call.args, **call.options))


@command(
    "history",
    "Query",
    "--since disk-faults@champion",
    Argument("[EXPERIMENT]", "By default, that of the run in --since, or else all."),
    _MODEL,
    Option("--since WHEN", "An ISO date or time, a run, or EXPERIMENT@ALIAS for its promotion."),
    Option(
        "--kind KIND",
        "plan, run, refusal, retraction, relabelling, "
        "comparison, promotion, demotion, observation, waiver, "
        "approval, prune, attachment, submission, inspection or leader.",
        repeatable=True,
    ),
)
def history(call: Call) -> None:
    """Tell an experiment's story: who, when and why."""
    from evallog.comparison.history import folded
    from evallog.results.shapes import HISTORY_COLUMNS as COLUMNS
    from evallog.results.views.tables import history_blocks

    items = call.log.history_rows(*call.args, **call.options)
    # Asking for a kind is the way to see its lines one by one.
    lines = items if "kind" in call.options else folded(items)
    call.out.show(lambda: items, lambda: history_blocks(lines, len(items)), lambda: items, COLUMNS)


@command(
    "sql",
    "Query",
    '"SELECT model, avg(fbeta) FROM runs GROUP BY model"',
    Argument("QUERY", "One SELECT."),
)
def sql(call: Call) -> None:
    """Run a read-only query."""
    from evallog.results.views.tables import table_blocks

    names, rows = call.log.sql_rows(*call.args)
    call.out.show(lambda: rows, lambda: table_blocks(rows, names), lambda: rows, names)
