"""Settles which labels a run has, and checks that every split has labels and outputs for each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evallog.basics import limits, values
from evallog.basics.wording import listed, quoted
from evallog.errors import InputError
from evallog.inputs.columns import cells
from evallog.inputs.columns.roles import Columns, Role
from evallog.inputs.multilabel.matrices import BY_POSITION
from evallog.inputs.multilabel.pairing import label_score_form
from evallog.inputs.multilabel.roles import Key, by_label
from evallog.inputs.options import FileOptions
from evallog.inputs.purpose import Purpose
from evallog.inputs.table import Column


def settle_labels(
    splits: Mapping[str, Columns], options: FileOptions, purpose: Purpose
) -> list[str]:
    """Return the labels of a run in sorted order.

    They are those of an earlier run, or those that the user named, or else every label that any
    split speaks of.
    """
    _reject_other_orders(list(splits.values()))
    found = {
        label
        for columns in splits.values()
        for role in ("label", "score")
        for label in by_label(columns, role)
    }
    labels = sorted(purpose.labels or options.label_score or found)
    first = next(iter(splits.values()))
    if not labels:
        raise InputError(
            f"No row of {first.source} has any label. Check that it is the right file."
        )
    limits.check_labels(len(labels), first.source)
    for label in labels:
        values.name(label, "A label's name")
    if twins := cells.near_twins(labels):
        raise InputError(
            f"The labels {listed(map(quoted, twins))} differ only in case or punctuation. Spell "
            "them alike everywhere, or rename one if they are two labels."
        )
    if others := sorted(found - set(labels)):
        first.notes.append(left_out_note(others, of_run=bool(purpose.labels)))
    return labels


def left_out_note(labels: Sequence[str], *, of_run: bool) -> str:
    """Return a note on labels that a table has, but an earlier run or the user did not name."""
    whose = "the run's labels" if of_run else "the labels that were named"
    return f"Not among {whose}, and so left out: {listed(map(quoted, labels))}."


def _reject_other_orders(splits: Sequence[Columns]) -> None:
    """Raise an error if a bare matrix is paired by position with labels whose order changes."""
    first, *others = splits
    for other in others:
        orders = [list(by_label(columns, "label")) for columns in (first, other)]
        by_position = BY_POSITION in first.guessed | other.guessed
        if by_position and orders[0] != orders[1] and set(orders[0]) == set(orders[1]):
            raise InputError(
                f"The labels of {first.source} and {other.source} come in different orders, so "
                "it is not clear which column of a bare matrix belongs to which label. Pass labels "
                "and scores both as DataFrames whose columns are the labels."
            )


def for_labels(columns: Columns, labels: Sequence[str], purpose: Purpose) -> Columns:
    """Return a split's columns with exactly the given labels, or raise an error if one is lacking.

    A split without any labels, or without any outputs, stays so. In a batch, a label that has no
    column was not assessed.
    """
    by_role: dict[Role, Column] = columns.without("label", "score").by_role
    for role in ("score", "label"):
        found, unlisted = by_label(columns, role), columns.all(role).get(Key.UNLISTED)
        if not found and not unlisted:
            continue
        if unlisted:
            found = {label: found.get(label, unlisted) for label in labels}
        lacking = listed(quoted(label) for label in labels if label not in found)
        if lacking and role == "label" and purpose.partly_labelled:
            columns.notes.append(f"{columns.source} has no labels for {lacking}.")
        elif lacking:
            raise InputError(
                f"{columns.source} has no {role}s for {lacking}, only for "
                f"{listed(map(quoted, found))}. {_way_on(purpose)}"
            )
        by_role |= {(role, label): found[label] for label in labels if label in found}
    return replace(columns, by_role=by_role)


def _way_on(purpose: Purpose) -> str:
    advice = "Every label needs both, under one name; a bare matrix has only the names 0, 1, ..."
    if purpose.labels:
        return f"{advice} Add what is lacking, or name the columns with {label_score_form()}."
    return (
        f"{advice} Add what is lacking, or choose the labels to measure with {label_score_form()}."
    )
