"""The commands that ask the log something."""

from typing import Annotated, Any

from evallog.cli.command import (
    AnyExperiment,
    AsOf,
    Call,
    Experiment,
    Many,
    Reason,
    RunName,
    Text,
    argument,
    command,
    option,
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
_Model = Annotated[Text, option("Options", "NAME", "Only this model.")]


@command("list", "Query", 'evallog list disk-faults --where "recall>=0.7" --sort fbeta --limit 10')
def list_runs(
    call: Call,
    experiment: AnyExperiment = None,
    model: _Model = None,
    split: Annotated[
        Text, option("Options", "SPLIT", "Only validation runs, or only test runs.", "--split")
    ] = None,
    where: Annotated[
        Many,
        option(
            "Options", "CONDITION", "= != < <= > >= in, on a field, params.K or tags.K. Repeatable."
        ),
    ] = None,
    sort: Annotated[
        Text, option("Options", "KEY", "Best first; -KEY reverses. By default, newest first.")
    ] = None,
    limit: Annotated[Text, option("Options", "N", "At most this many.")] = None,
    as_of: AsOf = None,
    retracted: Annotated[
        bool, option("Options", None, "Include retracted runs.", "--retracted")
    ] = False,
    columns: Annotated[Many, option("Options", "A,B", "Print these fields instead.")] = None,
) -> None:
    """List runs: filtered, sorted, or as they once stood."""
    from evallog.api.querying import column_list
    from evallog.report import views
    from evallog.store.where import FIELDS

    names = column_list(call.options.pop("columns"))
    runs = call.log.run_rows(**call.options)

    def table() -> list[dict[str, Any]]:
        from evallog.report.render import flattened

        rows = [flattened(run) for run in runs]
        return [{name: row.get(name) for name in names} for row in rows] if names else rows

    if names:
        call.out.show(table, lambda: views.table_blocks(table(), names), table, names)
        return
    extra = [key for key in column_list(sort and sort.removeprefix("-")) if key not in _SHOWN]
    call.out.show(
        lambda: runs,
        lambda: views.list_blocks(runs, extra, table() if extra else ()),
        table,
        () if runs else FIELDS,
    )


@command("show", "Query", "evallog show disk-faults@champion --json")
def show(call: Call, run: RunName) -> None:
    """Show one run, with its intervals and findings."""
    call.out.result(call.log.show(run))


@command(
    "compare", "Query", 'evallog compare disk-faults gbm forest --save "Before the March release."'
)
def compare(
    call: Call,
    experiment: Experiment,
    candidates: Annotated[
        Many, argument("[MODEL_OR_RUN]...", "By default, every candidate.")
    ] = None,
    split: Annotated[
        Text,
        option(
            "Options", "SPLIT", "By default test; validation while there is no test run.", "--split"
        ),
    ] = None,
    test_set: Annotated[
        Text, option("Options", "NAME", "A name or fingerprint. By default, the latest set.")
    ] = None,
    plan_version: Annotated[
        Text, option("Options", "N", "Under that version's terms. By default, the latest.")
    ] = None,
    as_of: AsOf = None,
    draws: Annotated[Text, option("Options", "N", "Resampling draws; 4,000 by default.")] = None,
    save: Annotated[Text, option("Options", "NOTE", "Keep the result in the history.")] = None,
) -> None:
    """Rank candidates: which one, how sure, and at what cost."""
    options = {k: v for k, v in call.options.items() if k not in ("experiment", "candidates")}
    call.out.result(call.log.compare(experiment, *candidates or (), **options))


@command("history", "Query", "evallog history disk-faults --kind promotion --since 2026-01-01")
def history(
    call: Call,
    experiment: Experiment,
    model: _Model = None,
    since: Annotated[Text, option("Options", "TIME", "An ISO date or time.")] = None,
    kind: Annotated[
        Many,
        option(
            "Options",
            "KIND",
            "plan, run, refusal, retraction, comparison, promotion, demotion, observation, "
            "waiver, prune or leader. Repeatable.",
            "--kind",
        ),
    ] = None,
) -> None:
    """Tell an experiment's story: who, when and why."""
    from evallog.comparison.history import COLUMNS
    from evallog.report.views import history_blocks

    items = call.log.history_rows(**call.options)
    call.out.show(lambda: items, lambda: history_blocks(items), lambda: items, COLUMNS)


@command("sql", "Query", 'evallog sql "SELECT model, avg(fbeta) FROM runs GROUP BY model"')
def sql(call: Call, query: Annotated[str, argument("QUERY", "One SELECT.")]) -> None:
    """Run a read-only query."""
    from evallog.report.views import table_blocks

    names, rows = call.log.sql_rows(query)
    call.out.show(lambda: rows, lambda: table_blocks(rows, names), lambda: rows, names)


@command("aliases", "Registry", "evallog aliases disk-faults")
def aliases(call: Call, experiment: AnyExperiment = None) -> None:
    """List which run holds each alias."""
    from evallog.api.registry import ALIAS_COLUMNS
    from evallog.report.views import alias_blocks

    items = call.log.alias_rows(experiment)
    call.out.show(lambda: items, lambda: alias_blocks(items), lambda: items, ALIAS_COLUMNS)


@command(
    "demote", "Registry", 'evallog demote disk-faults@champion --reason "Taken out of service."'
)
def demote(
    call: Call,
    alias: Annotated[str, argument("EXPERIMENT@ALIAS", "The alias to clear.")],
    reason: Reason,
) -> None:
    """Clear an alias."""
    call.out.result(call.log.demote(alias, reason=reason))
