"""A run remembers how its files were read, so that later files of its model are read alike."""

from collections.abc import Collection
from dataclasses import replace

from evallog.basics.messages import option
from evallog.basics.values import Json
from evallog.basics.wording import quoted
from evallog.entries.events import RunRecord
from evallog.inputs.options import FileOptions

# The options that say what a model's outputs mean, as opposed to how one file happens to be saved.
_ABOUT_OUTPUTS = ("score_is_confidence", "map_class", "abstain")


def output_options(options: FileOptions) -> Json | None:
    """Return the file options in use that say what a model's outputs mean, ready to be stored."""
    stored = options.to_json()
    return {name: stored[name] for name in _ABOUT_OUTPUTS if name in stored} or None


def options_as_run(
    options: FileOptions, run: RunRecord, without: Collection[str] = ()
) -> FileOptions:
    """Complete the user's file options with the columns and options that a run was read by.

    What the user gives comes first, and a remembered column is used only if the new table has it.
    `without` names roles, such as "group", whose columns are not wanted.
    """
    # The plan says which amounts are needed, and it may have changed since the run.
    without = (*without, "amount")
    columns = {role: names for role, names in (run.columns or {}).items() if role not in without}
    options = replace(options, remembered=columns)
    if options.score_col or options.class_score:
        # The user points to other outputs than the run's, which may mean something else.
        return options
    stored = FileOptions.of(run.output_options or {})
    return replace(
        options,
        score_is_confidence=options.score_is_confidence or stored.score_is_confidence,
        map_class=options.map_class or stored.map_class,
        abstain=options.abstain or stored.abstain,
    )


def changed_columns(run: RunRecord, columns: Json | None, options: FileOptions) -> list[str]:
    """Return a warning for each column that a run read, and that a new table had to do without.

    `columns` are those that were read from the new table, and `options` are the user's own.
    """
    before, now = run.columns or {}, columns or {}
    warnings = []
    for role in ("score", "prediction"):
        guessed = role in before and role in now and not options.columns_for(role)
        if guessed and before[role].casefold() != now[role].casefold():
            warnings.append(
                f"Run {run.id} read its {role}s from {quoted(before[role])}. This table has no "
                f"such column, so {quoted(now[role])} is read instead. If that is right, say so "
                f"with {option(f'{role}_col', now[role])}."
            )
    return warnings
