"""Checks the option by which a command is narrowed to one label of a multi-label run."""

from evallog.basics.messages import option
from evallog.basics.wording import listed, quoted, suggestion
from evallog.entries.events import RunRecord
from evallog.errors import InputError


def part_for(run: RunRecord, for_label: object) -> RunRecord:
    """Return the two-class part of a run for the label that the user named."""
    if not run.multi_label:
        raise InputError(f"Run {run.id} has one label a row, so leave out {option('for_label')}.")
    if (label := str(for_label)) not in run.parts:
        raise InputError(
            f"Run {run.id} has no label {quoted(label)}.{suggestion(label, run.parts)} Its labels "
            f"are {listed(map(quoted, run.parts))}."
        )
    return run.parts[label]
